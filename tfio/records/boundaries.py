"""Finding the first record that begins in a stretch of a plain file.

Only an index, or a walk over the headers from the file's start, proves where a record begins. Where
there is no index and the walk would cost too much, the stretch is searched for a header. That may
be one inside a payload, which shows when the records from there break off, at the payload's end at
the latest. So only a payload that outlasts the search's window can mislead it, and the worker that
reads such a payload checks for that.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tfio.core.errors import DataLossError
from tfio.formats import native, records
from tfio.formats.checksum import Bytes, masked_crc32c
from tfio.formats.records import FOOTER_BYTES, HEADER_BYTES
from tfio.io.read.reader import Reader
from tfio.records import index
from tfio.records.pinned import fetch

WINDOW_BYTES = 64 << 20
_WALKED_LOCAL_BYTES, _WALKED_REMOTE_BYTES = 1 << 30, 256 << 10  # Such files are never searched.
_SPARE = 16  # A walk may fetch this part of the stretch that it leads to,
_SPARE_BYTES = 4 << 20  # and no more than this.
_FREE_REQUESTS, _FEW_REQUESTS, _MOST_REQUESTS = 16, 64, 1024
_LARGE_RECORD_BYTES, _LARGE_REMOTE_RECORD_BYTES = 32 << 10, 1 << 20
_PEEK_BYTES = 256
_LOOK_BACK_BYTES, _MOST_FALSE_HEADERS = 16 << 20, 8
# A payload of 8 bytes and its checksum look like a header. If it is the number 8, they look like
# its own, and a series of such records reads just as well from the middle of one.
_AMBIGUOUS = records.encode((8).to_bytes(8, "little")) * 4


class Start(NamedTuple):
    offset: int
    number: int | None = None  # of the record, if that is known
    fetched: tuple[memoryview, ...] = ()  # the bytes from `offset` that are at hand


def is_always_walked(file: Reader) -> bool:
    return file.size <= (_WALKED_REMOTE_BYTES if file.source.is_remote else _WALKED_LOCAL_BYTES)


def find_start(file: Reader, start: int, stop: int) -> Start:
    """The first record that begins from `start` on. One from `stop` on need not be exact."""
    if not start:
        return Start(0, 0)
    if indexed := _by_index(file, start):
        return indexed
    walk = _Walk(file, start)
    if not is_always_walked(file):
        walk.go_while_cheap(stop - start)
        may_search = walk.at < start and not walk.has_passed_a_record_file()
        if may_search and (found := _search(file, start, stop)):
            return found
    return walk.finish()


def begins_record(file: Reader, offset: int) -> bool:
    """Whether a valid header is there, or the file's end."""
    header = bytes(fetch(file, offset, offset + HEADER_BYTES))
    return offset == file.size or records.starts_plain(header)


def find_header(data: Bytes, start: int = 0) -> int:
    """The first place from `start` on that looks like a header, or -1."""
    return int(native.library().tfio_find_header(native.pointer_to(data), len(data), start))


def _skip_records(data: Bytes, stop: int) -> tuple[int, int]:
    """How far the headers lead, up to the first record from `stop` on, and past how many."""
    count = ctypes.c_int64(0)
    end = native.library().tfio_skip_records(native.pointer_to(data), len(data), 0, stop, count)
    return end, count.value


def _end_of(header: Bytes, offset: int) -> int:
    return offset + HEADER_BYTES + int.from_bytes(header[:8], "little") + FOOTER_BYTES


def _by_index(file: Reader, offset: int) -> Start | None:
    with contextlib.suppress(*index.UNUSABLE):
        if stored := index.find(file):
            number, start, end = stored.record_before(offset)
            header = bytes(fetch(file, start, start + HEADER_BYTES))
            if records.starts_plain(header) and _end_of(header, start) == end:
                return Start(end, number + 1)
    return None


class _Walk:
    """Follows the headers from the file's start, to the first record from `goal` on."""

    def __init__(self, file: Reader, goal: int) -> None:
        self._file, self._goal = file, goal
        self.at = self._count = 0
        self._mean = self._size = 0  # of the records that the last request passed, and of itself
        self._in_large_payload: int | None = None

    def go_while_cheap(self, stretch: int) -> None:
        """Go on while the end is near, or the records are so large that a search would be worse."""
        spare, goal = min(stretch // _SPARE, _SPARE_BYTES), self._goal
        stride = max(min(goal // _FEW_REQUESTS, stretch // _SPARE), goal // _MOST_REQUESTS)
        for requests in itertools.count(-_FREE_REQUESTS):
            if self.at >= goal or self.at < requests * stride:
                return
            before = self.at
            fetched = self._step(spare, min(spare // _SPARE, _LARGE_RECORD_BYTES))
            spare -= fetched
            if self.at - (before + fetched) > min(stretch, WINDOW_BYTES) // 2:
                self._in_large_payload = before + fetched

    def has_passed_a_record_file(self) -> bool:
        """Whether the file is seen to have the kind of payload that misleads a search."""
        at = self._in_large_payload
        return at is not None and find_header(fetch(self._file, at, at + _PEEK_BYTES)) >= 0

    def finish(self) -> Start:
        if self._file.source.is_remote:
            most, large = WINDOW_BYTES, _LARGE_REMOTE_RECORD_BYTES
        else:
            most, large = 1 << 20, _LARGE_RECORD_BYTES
        while self.at < self._goal:
            self._step(most, large)
        return Start(self.at, self._count)

    def _step(self, most: int, large: int) -> int:
        """One request, for many small records or the header of a large one. Returns its size."""
        left, size = self._goal - self.at, HEADER_BYTES
        if self._mean < large and self._mean * _FREE_REQUESTS < left and self._count:
            size = max(size, min(max(4 * self._size, 8 * self._mean), most, left + HEADER_BYTES))
        step, count = _skip_records(fetch(self._file, self.at, self.at + size), left)
        if not count:
            problem = "its header is damaged or cut short"
            raise DataLossError(f"record {self._count} at offset {self.at}: {problem}")
        self.at, self._count = self.at + step, self._count + count
        self._mean, self._size = step // count, size
        return size


def _search(file: Reader, start: int, stop: int) -> Start | None:
    """The first header in the stretch that is in no payload, or None if only a walk can tell."""
    for at in range(start, stop, WINDOW_BYTES):
        limit = min(at + WINDOW_BYTES, stop)
        window = fetch(file, at, limit + HEADER_BYTES - 1)
        if (found := find_header(window)) >= 0:
            break
    else:
        return Start(stop)
    if _AMBIGUOUS.startswith(window[found : found + len(_AMBIGUOUS)]):
        return None
    first, enclosing = at + found, _ends_of_enclosing(file, at, window)
    while first < limit:
        if fetched := _if_intact(file, first, limit, window[first - at :]):
            return Start(first, None, fetched)
        # Unless an intact record holds this one, it may be damage, which must not be passed over.
        if not (first := next((end for end in enclosing if end > first), 0)):
            return None
    return Start(stop) if first >= stop else None


def _if_intact(file: Reader, first: int, limit: int, data: memoryview) -> tuple[memoryview, ...]:
    """The bytes of the records from `first` that begin before `limit`, or none if one is bad."""
    end = first + _skip_records(data, limit - first)[0]
    if end >= limit and begins_record(file, end):
        chunks = data, fetch(file, first + len(data), end)
        part = records.Part(first, limit, None, lambda _: b"")
        with contextlib.suppress(DataLossError):
            collections.deque(records.runs(chunks, file.size, None, part=part), maxlen=0)
            return chunks
    return ()


def _ends_of_enclosing(file: Reader, at: int, window: memoryview) -> Iterator[int]:
    """The ends of intact records that begin before the window and reach it, the nearest first."""
    before, false_headers = b"", 0
    while len(before) < min(at, _LOOK_BACK_BYTES):
        high = at - len(before)
        low = max(0, high - max(len(before) // 2, _PEEK_BYTES))
        before = bytes(fetch(file, low, high)) + before
        fresh = (before + window[:HEADER_BYTES])[: high - low + HEADER_BYTES - 1]
        found, reaching = -1, []
        while (found := find_header(fresh, found + 1)) >= 0:
            if at < (end := _end_of(fresh[found : found + 8], low + found)) <= file.size:
                reaching.append((found, end))
        for found, end in reversed(reaching):
            if _is_intact(file, [memoryview(before)[found:], window[: end - at]], end):
                yield end
            elif (false_headers := false_headers + 1) > _MOST_FALSE_HEADERS:
                return


def _is_intact(file: Reader, pieces: list[memoryview], end: int) -> bool:
    """Whether the record that begins with these pieces matches its checksum."""
    if lacking := _end_of(b"".join(piece[:8] for piece in pieces), 0) - sum(map(len, pieces)):
        if not begins_record(file, end):  # A false header may claim gigabytes.
            return False
        pieces.append(fetch(file, end - lacking, end))
    record = memoryview(b"".join(pieces))
    footer = int.from_bytes(record[-FOOTER_BYTES:], "little")
    return masked_crc32c(record[HEADER_BYTES:-FOOTER_BYTES]) == footer
