"""A reader that follows a file as it grows, as TensorBoard expects, but not into a replacement."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from fastcrc import crc32

from tfio.bridge.helper.operations import OpenReader, Wrapper
from tfio.core import uri as uris
from tfio.core.defaults import ABSENT, find_file, ignoring
from tfio.core.errors import AbortedError, NotFoundError
from tfio.core.interface import Filesystem, RandomAccessFile
from tfio.io.layers.calls import look_up
from tfio.io.read.block_cache import BlockCache
from tfio.io.read.file_version import FileVersion
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_all

# Following a file means reading again what was read, so larger ones just stay as they were.
_LARGEST_FOLLOWED = 64 << 20
_MOST_EXTENTS = 256
_SAMPLE = 4096
# Each version of an event file is read only near its end, so it gets a cache of small blocks.
_TAIL_BLOCK, _TAIL_BYTES = 1 << 10, 256 << 10
_RECHECK_SECONDS = 1.0  # How often a read that is only partly past the end looks for growth.


def is_event_file(uri: str) -> bool:
    return "tfevents" in uris.basename(uri)


def _find_unread(filesystem: Filesystem, path: str) -> RandomAccessFile | None:
    """Opening a file in a bucket fetches its first bytes too, which a poll has no use for."""
    return find_file(filesystem, path, prefetch=False)


@dataclass(frozen=True, slots=True)
class _Extent:
    """Bytes that TensorFlow has been given."""

    offset: int
    size: int = 0
    checksum: int = 0

    def plus(self, data: memoryview) -> _Extent:
        return _Extent(self.offset, self.size + len(data), crc32.iscsi(data, self.checksum))

    def is_in(self, reader: Reader) -> bool:
        found = _Extent(self.offset)
        for view in reader.views(self.offset, self.size):
            found = found.plus(view)
        return found == self


class GrowingReads(Wrapper):
    def open_read(self, uri: str) -> OpenReader:
        file = self.inner.open_read(uri)
        # Every load reads this file past its end, and would pay a round trip to look for more.
        is_final = uris.basename(uri) == "fingerprint.pb" or file.reader.source.blocks
        return file if is_final else GrowingReader(file.reader)


class GrowingReader(OpenReader):
    """It looks for longer versions in the plugin that opened it, even if that was replaced."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self._is_event_file = is_event_file(reader.uri)
        self._lock = threading.Lock()
        self._given: list[_Extent] | None = []  # None once there is too much to check.
        self._has_reached_end = False
        self._is_measured = False
        self._checked_at = time.monotonic()

    def measure(self) -> int:
        """The size of the version being read. Reads below that size then keep to that version."""
        reader = self.reader
        if self._is_measured or self._given != []:  # Otherwise it has only just been opened.
            with ignoring(*ABSENT):
                if look_up(reader.source.location, lambda fs, at: fs.stat(at)).size > reader.size:
                    self._follow(reader)
        self._is_measured = True
        return self.reader.size

    def views(self, offset: int, size: int) -> Iterator[memoryview]:
        end = offset + size
        # A caller that knows the size stops there, which would cut a longer version short.
        may_switch = self._is_event_file or not self._is_measured
        # Every scan reaches the end once. Only a caller that comes back is waiting for more.
        if self._has_reached_end and end > self.reader.size:
            is_due = time.monotonic() - self._checked_at > _RECHECK_SECONDS
            if (is_due and may_switch) or offset >= self.reader.size:
                self._checked_at = time.monotonic()
                self._follow(self.reader)
        while offset < min(end, (reader := self.reader).size):
            try:
                for view in reader.views(offset, end - offset):
                    if not self._record(reader, offset, view):
                        break
                    yield view
                    offset += len(view)
            except AbortedError:
                if not (may_switch and self._follow(reader)):
                    raise
        self._has_reached_end |= offset < end

    def _record(self, reader: Reader, offset: int, view: memoryview) -> bool:
        """Checksum bytes that are about to be returned. False if their version is outdated."""
        with self._lock:
            given = self._given
            if reader is not self.reader or given is None:
                return reader is self.reader
            if self._is_event_file:
                # These only ever grow, and start with the time of their creation.
                tail = view[-_SAMPLE:]
                latest = _Extent(offset + len(view) - len(tail)).plus(tail)
                self._given = [given[0] if given else _Extent(offset).plus(view[:_SAMPLE]), latest]
            elif reader.size > _LARGEST_FOLLOWED or len(given) > _MOST_EXTENTS:
                self._given = None
            elif given and given[-1].offset + given[-1].size == offset:
                given[-1] = given[-1].plus(view)
            else:
                given.append(_Extent(offset).plus(view))
            return True

    def _follow(self, old: Reader) -> bool:
        """Switch to the current version, if it is longer and has all the bytes returned so far."""
        with self._lock:
            if old is not self.reader or self._given is None:
                return old is not self.reader
            location = old.source.location
            file = look_up(location, _find_unread)
            if file is None:
                return False
            cache = BlockCache(_TAIL_BLOCK, 2 * _TAIL_BYTES) if self._is_event_file else None
            new = Reader(FileVersion.of(location, file), cache)
            try:
                has_grown = new.size > old.size and self._starts_with(new, self._given)
            except (AbortedError, NotFoundError):
                has_grown = False
            if has_grown:
                self.reader = new
            return has_grown

    def _starts_with(self, new: Reader, given: list[_Extent]) -> bool:
        if self._is_event_file and given:  # One round trip gets both samples and what was added.
            first, latest = given
            wanted = [(first.offset, first.size), (latest.offset, _TAIL_BYTES)]
            run_all(lambda extent: new.expect_read(*extent), wanted)
        return all(seen.is_in(new) for seen in given)
