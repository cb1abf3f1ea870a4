"""The read engine's entry point: picks read-ahead, the cache or a bulk read for each request."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import Any, Self

from tfio.core.defaults import find_file
from tfio.core.errors import DataLossError, InvalidArgumentError
from tfio.core.fork import cached_property
from tfio.core.interface import RandomAccessFile
from tfio.core.location import Location, resolve
from tfio.core.options import invoke
from tfio.core.uri import PathArg
from tfio.io.layers.calls import look_up
from tfio.io.read.block_cache import BlockCache, cache_for, forget
from tfio.io.read.blocks import expectation
from tfio.io.read.file_version import FileVersion
from tfio.io.read.mapping import map_file
from tfio.io.read.ranges import Range, read_ranges
from tfio.io.read.read_ahead import LARGEST_CHUNK, Chunk, ReadAhead
from tfio.io.read.running_checksum import ReadAgain, RunningChecksum
from tfio.io.read.scan_checksums import ScanChecksums
from tfio.io.runtime.buffers import borrow
from tfio.io.runtime.pool import StoppedTaskError

# Reads this large are tensors and scans, which are read once and would only displace the cache.
_BULK = 1 << 20
MISMATCH = "it does not match the checksum that the store keeps"
_COMPRESSED_NAME = re.compile(r"\.(gz|gzip|tgz|tar|zst|br)(\?.*)?\Z", re.IGNORECASE)


class EncodedFileError(InvalidArgumentError):
    """The store holds the file compressed. That is no sign of damage."""


def _hints(prefetch: int | None) -> dict[str, Any]:
    if prefetch is None:
        return {}
    # Some plugins open a file by reading from it, and take 0 for their usual amount.
    return {"prefetch": prefetch > 0, "prefetch_bytes": max(prefetch, 1)}


class Reader:
    """A file pinned to the version that was opened. Threads may share it, and it pickles.

    Reads that go from its first byte to its last, at once or in order, are checked against the
    store's checksum if there is one. The read that reaches the end then raises DataLossError.
    """

    def __init__(self, source: FileVersion, cache: BlockCache | None = None) -> None:
        """Small reads go through `cache` if it is given, and otherwise the shared one."""
        self._own_cache = cache
        self.source = source
        self.uri = source.location.uri
        self.size = source.size
        self.version = source.version
        self._ahead = ReadAhead(source) if source.is_remote else None
        self._scans: ScanChecksums | None = ScanChecksums(source)

    @classmethod
    def open(cls, path: PathArg, *, prefetch: int | None = None) -> Reader:
        """`prefetch` is how many bytes to bring along if the plugin can, for its usual few."""
        location, hints = resolve(path), _hints(prefetch)
        return cls._of(
            location, look_up(location, lambda fs, at: invoke(fs, "open_read", at, **hints))
        )

    @classmethod
    def find(cls, path: PathArg, *, prefetch: int | None = None) -> Reader | None:
        """The file, or None if there is none, for the price of one request."""
        location, file = resolve(path), None
        try:
            file = look_up(location, lambda fs, at: find_file(fs, at, **_hints(prefetch)))
        finally:
            if file is None and (expected := expectation.get()):
                expected.note_missing(location.uri)
        return None if file is None else cls._of(location, file)

    @classmethod
    def _of(cls, location: Location, file: RandomAccessFile) -> Reader:
        source, expected = FileVersion.of(location, file), expectation.get()
        if expected and (blocks := expected.blocks_of(location.uri, source.size, source.version)):
            source.expect(blocks)
        return cls(source)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.source,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.source.close()
        self._stop_reading_ahead()

    def _stop_reading_ahead(self) -> None:
        if self._ahead:
            self._ahead.release()

    def refuse_encoded(self) -> None:
        """Raise if reads give the file compressed, although its name does not say so."""
        if (encoding := self.source.content_encoding) and not _COMPRESSED_NAME.search(self.uri):
            raise EncodedFileError(
                f"it is stored compressed (Content-Encoding: {encoding}), and tfio reads files as"
                " they are stored; upload it without compression",
                self.uri,
            )

    def expect_scan(self) -> None:
        """Start fetching now, for a pass over the whole file."""
        if self._ahead:
            self._ahead.expect_scan()

    def expect_read(self, offset: int, size: int) -> None:
        """Fetch a small range into the cache now. This does not count as a step of a scan."""
        if self._ahead and (size := self._clamp(offset, size) - offset):
            self._fetch(offset, borrow(size))

    def skip_checksum(self) -> None:
        """Leave whole reads unchecked, for a caller that verifies the bytes itself."""
        self._scans = None

    def skip_disk_cache(self) -> None:
        """Keep this file out of the cache on disk, for a caller that reads it only once."""
        self.source.on_disk = None

    @cached_property
    def mapping(self) -> memoryview | None:
        """The file as shared, read-only memory, if there is such. It outlives this reader."""
        if pages := map_file(self.source):
            self.source.check_mapped(pages)
        return pages

    def new_checksum(self) -> RunningChecksum | None:
        """A checksum to add the file's bytes to, unless the store is known to keep none."""
        if not self.source.may_have_checksum():
            return None
        return RunningChecksum(self.size, self.source.stored_checksum)

    def check(self, running: RunningChecksum, read_again: ReadAgain | None = None) -> None:
        """Raise DataLossError unless the whole file, which has been added, matches.

        Bytes that came too early for a digest are fetched again, or taken from `read_again`.
        """
        if not running.matches(read_again or (lambda at, size: self._views(at, at + size))):
            self.drop_cached()
            raise DataLossError(MISMATCH, self.uri)

    def drop_cached(self) -> None:
        """Forget all that was fetched, since some of it arrived damaged."""
        forget(self.source.location)
        if self._own_cache:
            self._own_cache.flush()
        self.source.drop_cached()
        vars(self).pop("mapping", None)
        self._stop_reading_ahead()

    def read_into(self, offset: int, buffer: memoryview) -> int:
        """Fill a byte buffer, and return the count, which is short only at the end of the file.

        After Ctrl-C, workers may still write to the buffer, so it must own its memory.
        """
        end = self._clamp(offset, len(buffer))
        return sum(map(len, self._checked(offset, end, self._fill(offset, end, buffer))))

    def _fill(self, offset: int, end: int, buffer: memoryview) -> Iterator[memoryview]:
        for start, stop, chunk in self._parts(offset, end):
            target = buffer[start - offset : stop - offset]
            if chunk:
                target[:] = self._from_chunk(chunk, start, stop)
            else:
                self._fetch(start, target)
            yield target

    def views(self, offset: int, size: int) -> Iterator[memoryview]:
        """The bytes of a range of any size, in order and uncopied, fetched ahead in parallel.

        A view stays valid, and counts against the transfer budget, for as long as it is held.
        """
        end = self._clamp(offset, size)
        return self._checked(offset, end, self._views(offset, end))

    def _checked(self, offset: int, end: int, views: Iterator[memoryview]) -> Iterator[memoryview]:
        return self._scans.follow(offset, end, views, self.check) if self._scans else views

    def _views(self, offset: int, end: int) -> Iterator[memoryview]:
        promised_end = end if end - offset > _BULK else 0
        step = LARGEST_CHUNK if self._ahead else _BULK
        for position in range(offset, end, step):
            for start, stop, chunk in self._parts(
                position, min(position + step, end), promised_end
            ):
                if chunk:
                    yield self._from_chunk(chunk, start, stop)
                    continue
                for at in range(start, stop, 2 * _BULK):
                    buffer = borrow(min(stop - at, 2 * _BULK))
                    self._fetch(at, buffer)
                    yield buffer

    def read(self, offset: int, size: int) -> bytes:
        gathered = io.BytesIO()
        for view in self.views(offset, size):
            gathered.write(view)
        return gathered.getvalue()

    def read_all(self) -> bytes:
        return self.read(0, self.size)

    def _clamp(self, offset: int, size: int) -> int:
        if offset < 0 or size < 0:
            raise InvalidArgumentError(f"can't read {size} bytes at {offset}", self.uri)
        return max(offset, min(offset + size, self.size))

    def _parts(
        self, offset: int, end: int, promised_end: int = 0
    ) -> Iterator[tuple[int, int, Chunk | None]]:
        """The range, cut into what read-ahead has and what it lacks."""
        if self._ahead and offset < end:
            for chunk in self._ahead.advance(offset, end, promised_end):
                if offset < chunk.offset:
                    yield offset, chunk.offset, None
                yield max(offset, chunk.offset), min(end, chunk.end), chunk
                offset = chunk.end
        if offset < end:
            yield offset, end, None

    def _from_chunk(self, chunk: Chunk, start: int, stop: int) -> memoryview:
        try:
            if not chunk.fetch.failed():
                chunk.fetch.result()
        except StoppedTaskError:
            pass
        except BaseException:
            self._stop_reading_ahead()  # Or it would go on retrying for nobody.
            raise
        if not chunk.fetch.failed():
            return chunk.data[start - chunk.offset : stop - chunk.offset]
        # It was cancelled, or failed before this read began. A retry may succeed.
        buffer = borrow(stop - start)
        self._fetch(start, buffer)
        return buffer

    def _fetch(self, offset: int, buffer: memoryview) -> None:
        if not self._ahead or offset + len(buffer) <= len(self.source.leading_bytes):
            self.source.fill(offset, [buffer])
        elif len(buffer) >= _BULK:
            read_ranges([(self, [Range(offset, buffer)])])
        else:
            cache = self._own_cache or cache_for(self.source.location)
            cache.read_into(self.source, offset, buffer)
