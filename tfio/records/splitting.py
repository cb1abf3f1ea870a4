"""Reading the records that begin in one stretch of a plain file.

A record's start is certain only to one who has followed the headers from the file's start, and
that is done where it is cheap. Otherwise the first valid header in the stretch is taken, unless
the records from there break off, as those of a record file inside a payload do at its end. A
payload that is too long for that to show is noticed by the worker that reads it.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfio.core.errors import DataLossError, FailedPreconditionError
from tfio.formats import records
from tfio.formats.checksum import masked_crc32c
from tfio.formats.examples import native
from tfio.formats.records import FOOTER_BYTES, HEADER_BYTES, Run
from tfio.io.read.ranges import Range, read_ranges
from tfio.io.read.reader import Reader
from tfio.io.runtime.buffers import allocate

_LOOKAHEAD_BYTES = 64 << 20
_SMALL_BYTES = 1 << 20  # Up to here, `Reader.views` would fetch whole blocks of the cache.
_LOCAL_WALK_BYTES = 1 << 30
_REMOTE_WALK_BYTES = 1 << 20
_WALK_SHARE = 25  # A walk fetches at most this part of the stretch that it leads to.
_FEW_REQUESTS, _MOST_REQUESTS = 8, 64
_FIRST_LOOK_BACK = 1 << 10


class Start(NamedTuple):
    offset: int
    number: int | None = None  # of the record, if that is known
    fetched: memoryview = memoryview(b"")  # the bytes from `offset` that are at hand


def runs_between(file: Reader, cuts: Sequence[int], start: Start | None = None) -> Iterator[Run]:
    """The records that begin between the first two cuts. `start` is the first, if it is known."""
    is_known, stop = start is not None, cuts[1]
    end, number, fetched = start or find_start(file, cuts[0], stop)
    if end >= stop:
        return
    position = max(stop, end + len(fetched))

    def overhang(size: int) -> memoryview:
        nonlocal position
        data = _fetch(file, position, position + size)
        position += len(data)
        return data

    chunks = itertools.chain([fetched], _exactly(file, end + len(fetched), stop))
    del fetched
    for run in records.runs(
        chunks, file.size, None, part=records.Part(end, stop, number, overhang)
    ):
        end = run.end
        if end >= stop and not is_known:
            _check_handover(file, run, cuts)
        yield run


def find_start(file: Reader, start: int, stop: int) -> Start:
    """The first record that begins from `start` on. One from `stop` on need not be exact."""
    if walked := _walk(file, start, stop):
        return walked
    for at in range(start, stop, _LOOKAHEAD_BYTES):
        window = _fetch(file, at, min(at + _LOOKAHEAD_BYTES, stop) + HEADER_BYTES - 1)
        if (found := _find_header(window, 0)) >= 0:
            first = _outside_payloads(file, start, at + found, at, window)
            return Start(first, None, window[first - at :])
    return Start(stop)


def _walk(file: Reader, goal: int, stop: int) -> Start | None:
    """Follow the headers from the file's start, unless that costs too much."""
    is_remote = file.source.is_remote
    budget = (
        min((stop - goal) // _WALK_SHARE, _REMOTE_WALK_BYTES) if is_remote else _LOCAL_WALK_BYTES
    )
    budget = max(budget, _MOST_REQUESTS * HEADER_BYTES)
    at, size, count = 0, HEADER_BYTES, ctypes.c_int64(0)
    for requests in itertools.count():
        if at >= goal:
            return Start(at, count.value)
        may_arrive = requests * goal <= _MOST_REQUESTS * at
        if budget < HEADER_BYTES or (is_remote and requests >= _FEW_REQUESTS and not may_arrive):
            break
        window, before = _fetch(file, at, at + min(size, budget)), count.value
        step = native.library().tfio_skip_records(*_data(window), 0, goal - at, count)
        if not step:
            break  # Damage, which the worker that meets it reports.
        at, budget = at + step, budget - len(window)
        # One request can pass many small records, and needs only the header of a large one.
        passes_many = step // (count.value - before) * 16 < min(budget, _SMALL_BYTES)
        size = min(max(4 * size, 4 * step), _SMALL_BYTES) if passes_many else HEADER_BYTES
    return None


def _outside_payloads(file: Reader, start: int, first: int, at: int, window: memoryview) -> int:
    """The record at `first`, or else the end of the record whose payload that lies in."""
    while first < at + len(window):
        count = ctypes.c_int64(0)
        end = native.library().tfio_skip_records(*_data(window), first - at, len(window), count)
        is_whole = at + end == file.size or (
            at + end < file.size and end + HEADER_BYTES > len(window)
        )
        if is_whole and file.size - (at + end) not in range(1, HEADER_BYTES + FOOTER_BYTES):
            break
        if (enclosing := _end_of_enclosing(file, start, first, at, window)) is None:
            break  # So it is damage, which reading will report.
        first = enclosing
    return first


def _end_of_enclosing(
    file: Reader, start: int, inner: int, at: int, window: memoryview
) -> int | None:
    """The end of the nearest intact record that begins before `start` and holds `inner`."""
    high, size = start, _FIRST_LOOK_BACK
    while high:
        low = max(0, high - size)
        before, found, ends = _fetch(file, low, high + HEADER_BYTES - 1), -1, {}
        while (found := _find_header(before, found + 1)) >= 0:
            length = int.from_bytes(before[found : found + 8], "little")
            ends[low + found] = low + found + HEADER_BYTES + length + FOOTER_BYTES
        for header, end in reversed(ends.items()):
            if inner < end <= file.size and _is_intact(file, header, end, at, window):
                return end
        high, size = low, min(2 * size, _LOOKAHEAD_BYTES)
    return None


def _is_intact(file: Reader, header: int, end: int, at: int, window: memoryview) -> bool:
    inside = window[: end - at]
    parts = _fetch(file, header, at), inside, _fetch(file, at + len(inside), end)
    record = memoryview(b"".join(parts))
    footer = int.from_bytes(record[-FOOTER_BYTES:], "little")
    return masked_crc32c(record[HEADER_BYTES:-FOOTER_BYTES]) == footer


def _check_handover(file: Reader, last: Run, cuts: Sequence[int]) -> None:
    """Raise unless the workers after this one will begin where its last record ends."""
    header = bytes(_fetch(file, last.end, last.end + HEADER_BYTES))
    if header and not records.starts_plain(header):  # The next worker would pass over it.
        raise DataLossError(f"the record at offset {last.end}: its header is damaged or cut short")
    payload = memoryview(last.data)[last.starts[-1] : last.ends[-1]]
    for start, stop in itertools.pairwise(cuts[1:]):
        if last.end + HEADER_BYTES <= min(start + _LOOKAHEAD_BYTES, stop):
            break
        within = max(0, len(payload) - (last.end - FOOTER_BYTES - start))
        if _find_header(payload, within) < 0:
            break
        if min(find_start(file, start, stop).offset, stop) != min(last.end, stop):
            raise FailedPreconditionError(
                "a large record holds a record file, whose records another worker would take for"
                " this file's; run `tfio index` on it first"
            )


def _data(view: memoryview) -> tuple[object, int]:
    return native.pointer_to(view), len(view)


def _find_header(view: memoryview, start: int) -> int:
    return int(native.library().tfio_find_header(*_data(view), start))


def _fetch(file: Reader, start: int, end: int) -> memoryview:
    """Just these bytes, or those of them that the file has."""
    buffer = allocate(max(0, min(end, file.size) - start))
    read_ranges([(file, [Range(start, buffer)])])
    return buffer


def _exactly(file: Reader, start: int, end: int) -> Iterator[memoryview]:
    if end - start > _SMALL_BYTES:
        yield from file.views(start, end - start)
    else:
        yield _fetch(file, start, end)
