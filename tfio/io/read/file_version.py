"""One version of one file, and the only place where a plugin is asked for bytes."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any

from tfio.core.checksum import Checksum
from tfio.core.defaults import LARGEST_PRIVATE_READ
from tfio.core.errors import (
    AbortedError,
    DataLossError,
    FailedPreconditionError,
    InternalError,
)
from tfio.core.interface import Capability, RandomAccessFile
from tfio.core.location import Location, resolve
from tfio.core.uri import absolute
from tfio.io.layers.calls import look_up
from tfio.io.layers.readable import OpenFile, close_file
from tfio.io.read.blocks import AlteredError, Blocks, fill_checked
from tfio.io.read.disk_cache.cached_file import cached_file
from tfio.io.read.stored_checksum import offers_checksum, stored_checksum
from tfio.io.runtime.pool import Task, run_all, submit
from tfio.io.runtime.stats import count

# Uploaders also put other things there, such as `utf-8` and `aws-chunked`.
_COMPRESSED = r"\b(gzip|deflate|br|zstd|compress)\b"
_MAPPED_STEP = 16 << 20


class FileVersion:
    def __init__(
        self, location: Location, size: int, version: str | None, file: RandomAccessFile | None
    ) -> None:
        self.location = location
        self.size = size
        self.version = version
        self.is_remote = location.mount.has(Capability.REMOTE)
        # Without a version, nothing says that the next open sees the same bytes.
        self.cache_version: Hashable = object() if version is None else (version, size)
        self.blocks: Blocks | None = None
        self.alignment = getattr(file, "alignment", 1)
        self.on_disk = cached_file(location, size, version)
        self._handle = self._handle_for(file) if file is not None else None
        self._checksum: Task[Checksum | None] | None = None
        self.closed = False

    @classmethod
    def of(cls, location: Location, file: RandomAccessFile) -> FileVersion:
        size = getattr(file, "size", None)
        if not isinstance(size, int) or size < 0:
            close_file(location, file)
            raise InternalError(f"the plugin gave {size!r} as the file's size", location.uri)
        return cls(location, size, file.version, file)

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.alignment, self.blocks
        return _unopened, (absolute(self.location.uri), self.size, self.version), state

    def expect(self, blocks: Blocks) -> None:
        """Check every read against `blocks`. Call it before the first."""
        self.blocks, self.alignment = blocks, blocks.block_bytes
        self.cache_version = self.cache_version, blocks  # Others may have cached unchecked bytes.

    def __setstate__(self, state: tuple[int, Blocks | None]) -> None:
        self.alignment, blocks = state
        if blocks:
            self.expect(blocks)

    def aligned(self, offset: int) -> int:
        """The next place, from `offset` on, at which it costs least for a read to end."""
        return offset + -offset % self.alignment

    def close(self) -> None:
        self.closed = True
        handle, self._handle = self._handle, None
        if self._checksum:
            self._checksum.cancel()
        if handle:
            handle.close()

    def _handle_for(self, file: RandomAccessFile) -> OpenFile:
        count("bytes_read", len(file.leading_bytes) if self.is_remote else 0)
        if file.is_fetched:
            self.on_disk = None
        return OpenFile(self.location, file)

    def _open_handle(self) -> OpenFile:
        handle = self._handle
        if self.closed:
            raise FailedPreconditionError("the file is closed", self.location.uri)
        if handle is None:
            handle = self._handle_for(look_up(self.location, lambda fs, at: fs.open_read(at)))
            if (handle.file.size, handle.file.version) != (self.size, self.version):
                handle.close()
                raise AbortedError("the file was replaced after it was opened", self.location.uri)
            self._handle = handle
        return handle

    @property
    def leading_bytes(self) -> bytes:
        return self._open_handle().file.leading_bytes

    @property
    def is_fetched_by_ranges(self) -> bool:
        """Whether each read goes to a remote store, and not to a copy or another open file."""
        return self.is_remote and not self._open_handle().file.is_fetched

    @property
    def content_encoding(self) -> str | None:
        encoding = self._open_handle().file.content_encoding
        return encoding if encoding and re.search(_COMPRESSED, encoding, re.IGNORECASE) else None

    def drop_cached(self) -> None:
        """Forget the blocks on disk, and the bytes that came with opening the file."""
        if on_disk := self.on_disk:
            on_disk.drop()
        # An archive's member is read from another file, which has the damaged bytes.
        if drop_container := getattr(self._handle and self._handle.file, "drop_cached", None):
            drop_container()
        if self.version is not None:  # It shows that the next open gives the same file.
            self._handle = None

    def may_have_checksum(self) -> bool:
        """False if the store is known to keep no checksum of this file, or none is needed."""
        if self.blocks:
            return False
        if (task := self._checksum) and task.done() and not task.failed():
            return task.result() is not None
        return offers_checksum(self._open_handle())

    def expect_checksum(self) -> Task[Checksum | None]:
        """Ask in the background, once, for the checksum that the store keeps of this version."""
        if self._checksum is None or self._checksum.failed():
            self._checksum = submit(partial(stored_checksum, self._open_handle()))
        return self._checksum

    def stored_checksum(self) -> Checksum | None:
        return self.expect_checksum().result()

    def fill(self, offset: int, buffers: Sequence[memoryview]) -> None:
        """Fill the buffers with consecutive bytes that lie within the file, or raise."""
        if self.blocks is None:
            self._fill(offset, buffers)
            return
        with self._dropping_if_altered():
            fill_checked(self.blocks, self.size, offset, buffers, self._fill)

    def check_mapped(self, pages: memoryview) -> None:
        """What `fill` checks, for a mapping of the whole file."""
        if blocks := self.blocks:
            step = self.aligned(_MAPPED_STEP)
            starts = range(0, self.size, step)
            with self._dropping_if_altered():
                run_all(
                    lambda at: blocks.check(at, [pages[at : at + step]]), starts, os.cpu_count()
                )

    @contextlib.contextmanager
    def _dropping_if_altered(self) -> Iterator[None]:
        try:
            yield
        except AlteredError as error:
            self.drop_cached()
            error.uri = error.uri or self.location.uri
            raise

    def _fill(self, offset: int, buffers: Sequence[memoryview]) -> None:
        handle = self._open_handle()
        end = offset + sum(map(len, buffers))
        if end <= len(handle.file.leading_bytes):
            for buffer in buffers:
                buffer[:] = handle.file.leading_bytes[offset : offset + len(buffer)]
                offset += len(buffer)
        elif on_disk := self.on_disk:
            on_disk.fill(offset, buffers, partial(self._fetch, handle))
        else:
            self._fetch(handle, offset, buffers)

    def _fetch(self, handle: OpenFile, offset: int, buffers: Sequence[memoryview]) -> None:
        """Like `fill`, but always from the store."""
        end = offset + sum(map(len, buffers))
        while offset < end:
            read = handle.read_some(offset, buffers)
            if read == 0:
                message = f"the file ends at byte {offset:,} of {self.size:,}"
                raise DataLossError(message, self.location.uri)
            if self.is_remote and not handle.file.is_fetched:
                count("bytes_read", read)
            offset += read
            if offset < end:
                buffers = _after(buffers, read)
                count("retries", self.is_remote and read != LARGEST_PRIVATE_READ)


def _unopened(uri: str, size: int, version: str | None) -> FileVersion:
    return FileVersion(resolve(uri), size, version, None)


def _after(buffers: Sequence[memoryview], filled: int) -> list[memoryview]:
    index = 0
    while filled >= len(buffers[index]):
        filled -= len(buffers[index])
        index += 1
    return [buffers[index][filled:], *buffers[index + 1 :]]
