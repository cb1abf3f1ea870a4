"""Exact ranges of files that are pinned to a version, and need not stay open."""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from tfio.core.errors import AbortedError
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.core.uri import absolute
from tfio.io.read.ranges import Range, read_ranges
from tfio.io.read.reader import Reader
from tfio.io.runtime.buffers import allocate
from tfio.io.runtime.context import current_context
from tfio.tensors.pins import REPLACED

_SMALL_BYTES = 1 << 20  # Up to here, a `Reader` would fetch whole blocks of its cache.
_MOST_DESCRIPTORS = 64
_MOST_OBJECTS = 8192  # An open object in a bucket costs only memory, and opening it a request.


class PinnedFile:
    """One version of a file. It pickles, and threads may share it."""

    def __init__(self, uri: str, size: int, version: str | None) -> None:
        self.uri, self.size, self.version = uri, size, version
        self._reader: Reader | None = None

    @classmethod
    def of(cls, file: Reader) -> PinnedFile:
        return cls(absolute(file.uri), file.size, file.version)

    def __reduce__(self) -> tuple[Any, ...]:
        return PinnedFile, (self.uri, self.size, self.version)

    @property
    def is_remote(self) -> bool:
        return resolve(self.uri).mount.has(Capability.REMOTE)

    def open(self) -> Reader:
        """A reader for the caller to close."""
        file = Reader.find(self.uri, prefetch=0)
        if file and (file.size, file.version) == (self.size, self.version):
            file.skip_disk_cache()
            return file
        if file:
            file.close()
        raise AbortedError(REPLACED, self.uri)

    def shared(self) -> Reader:
        """A reader not to be closed. Only those that the process used last stay open."""
        file = self._reader or self.open()
        source = file.source
        is_object = source.location.filesystem.cooperative and source.is_fetched_by_ranges
        most = _MOST_OBJECTS if is_object else _MOST_DESCRIPTORS
        current_context().shared(_RecentlyUsed, most).keep(self, file)
        return file


class _RecentlyUsed:
    """A reader that is dropped here closes once the reads that are under way have ended."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._files = collections.OrderedDict[weakref.ref[PinnedFile], None]()

    def keep(self, pinned: PinnedFile, file: Reader) -> None:
        with self._lock:
            pinned._reader = file
            self._files[key := weakref.ref(pinned)] = None
            self._files.move_to_end(key)
            if len(self._files) > self._most and (oldest := self._files.popitem(last=False)[0]()):
                oldest._reader = None


def fetch(file: Reader, start: int, end: int) -> memoryview:
    """Just these bytes, or those of them that the file has."""
    size = max(0, min(end, file.size) - start)
    if size > _SMALL_BYTES:
        read_ranges([(file, [Range(start, buffer := allocate(size))])])
        return buffer
    buffer = memoryview(bytearray(size))
    if size:
        file.source.fill(start, [buffer])
    return buffer


def stream(file: Reader, start: int, end: int) -> Iterator[memoryview]:
    """The same bytes in pieces, fetched ahead."""
    if end - start <= _SMALL_BYTES:
        yield fetch(file, start, end)
        return
    fresh = Reader(file.source)  # It knows of no earlier reads, so it stops reading ahead at `end`.
    fresh.skip_checksum()
    yield from fresh.views(start, end - start)
