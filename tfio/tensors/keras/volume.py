"""The bytes of one HDF5 file: a whole file, or a member of a zip."""

from __future__ import annotations

import contextlib
import functools
import mmap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy

from tfio.core.checksum import Checksum
from tfio.core.errors import DataLossError
from tfio.io.read.file_version import FileVersion
from tfio.io.read.ranges import Range, read_ranges
from tfio.io.read.reader import Reader
from tfio.io.read.running_checksum import RunningChecksum
from tfio.io.runtime.buffers import allocate, transfer_budget
from tfio.io.runtime.pool import Task, run_all

_BLOCK_BYTES = 16 << 10  # Metadata lies in small pieces between the tensors.


@dataclass(frozen=True)
class Volume:
    """`size` bytes from `start`. Only its tensors' entries count from the start of `file`."""

    file: Reader
    start: int
    size: int
    zip_crc: int | None = None

    def new_checksum(self) -> RunningChecksum | None:
        """A checksum to add this volume's bytes to, if there may be one to compare with."""
        if self.zip_crc is None:
            return self.file.new_checksum()
        expected = Checksum("crc32", self.zip_crc.to_bytes(4))
        return RunningChecksum(self.size, lambda: expected, self.start)

    def complete(
        self,
        checksum: RunningChecksum,
        counted: Iterable[tuple[int, int]],
        see: Callable[[int, memoryview], None] = lambda offset, data: None,
    ) -> None:
        """Read all but the (offset, size) ranges that are counted already, and compare.

        `see` is shown the bytes, in order.
        """

        def read(ranges: list[Range]) -> None:
            read_ranges([(self.file, ranges)], {self.file.source: checksum})
            for each in ranges:
                see(each.offset, each.buffer)

        if self.zip_crc is None and self.file.source.expect_checksum().result() is None:
            return
        step = max(1 << 20, transfer_budget() // 2)
        batch: list[Range] = []
        position, held = self.start, 0
        for offset, size in [*sorted(counted), (self.start + self.size, 0)]:
            for at in range(position, offset, step):
                if held + (length := min(step, offset - at)) > step:
                    read(batch)
                    batch, held = [], 0
                batch.append(Range(at, allocate(length)))
                held += length
            position = offset + size
        read(batch)
        self._compare(checksum)

    def _compare(self, checksum: RunningChecksum) -> None:
        if self.zip_crc is None:
            self.file.check(checksum)
        elif not checksum.matches(self.file.views):
            self.file.drop_cached()
            raise DataLossError("the weights do not match the zip's CRC-32", self.file.uri)

    def downloaded(self, verify: bool) -> Volume:
        """A copy in memory, checked if `verify` is set."""
        data, checksum = allocate(self.size), self.new_checksum() if verify else None
        if checksum and self.zip_crc is None:
            self.file.source.expect_checksum()
        checksums = {self.file.source: checksum} if checksum else None
        read_ranges([(self.file, [Range(self.start, data)])], checksums)
        if checksum:
            self._compare(checksum)
        return replace(self, file=Reader(Download(self.file.source, data)), start=0, zip_crc=None)


class Download(FileVersion):
    """Downloaded bytes, as a local file. Once `read_once` is set, each can be read only once."""

    def __init__(self, origin: FileVersion, data: memoryview) -> None:
        super().__init__(origin.location, len(data), origin.version, None)
        self.is_remote = self.read_once = False
        self._data = data

    def may_have_checksum(self) -> bool:
        return False  # It was checked as it arrived.

    def close(self) -> None:
        self._data = memoryview(b"")

    def fill(self, offset: int, buffers: Sequence[memoryview]) -> None:
        end = offset
        for buffer in buffers:
            # Unlike a memoryview's, NumPy's assignment lets other threads run.
            numpy.asarray(buffer)[:] = self._data[end : end + len(buffer)]
            end += len(buffer)
        if self.read_once:
            self.release(offset, end)

    def release(self, offset: int, end: int) -> None:
        """Free the whole pages of a span that will not be read again."""
        if isinstance(pages := self._data.obj, mmap.mmap):
            base = _address(self._data) - _address(memoryview(pages))
            first, last = base + offset + -offset % mmap.PAGESIZE, base + end - end % mmap.PAGESIZE
            if first < last:
                with contextlib.suppress(OSError):  # as for locked memory
                    pages.madvise(mmap.MADV_DONTNEED, first, last - first)


def _address(buffer: memoryview) -> int:
    return numpy.asarray(buffer).ctypes.data


class MetadataCache:
    """Small blocks of a volume, each fetched once. The block cache's would fetch far more."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._blocks: dict[int, Task[bytes]] = {}

    def read(self, offset: int, size: int) -> bytes:
        if size > _BLOCK_BYTES or not self._volume.file.source.is_remote:
            return self._fetch(offset, size)
        first, skip = divmod(offset, _BLOCK_BYTES)
        data = self._block(first)[skip : skip + size]
        return data + self._block(first + 1)[: size - len(data)] if len(data) < size else data

    def expect(self, offsets: list[int]) -> None:
        if self._volume.file.source.is_remote:
            run_all(self._block, {at // _BLOCK_BYTES for at in offsets if at < self._volume.size})

    def _block(self, number: int) -> bytes:
        if number not in self._blocks:
            fetch = functools.partial(self._fetch, number * _BLOCK_BYTES, _BLOCK_BYTES)
            self._blocks.setdefault(number, Task(fetch))
        return self._blocks[number].result()

    def _fetch(self, offset: int, size: int) -> bytes:
        data = bytearray(min(size, self._volume.size - offset))
        self._volume.file.source.fill(self._volume.start + offset, [memoryview(data)])
        return bytes(data)
