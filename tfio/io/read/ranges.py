"""Bulk reads into the caller's buffers. Nearby ranges are merged, and large ones split."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import NamedTuple, Protocol

from tfio.core.defaults import LARGEST_PRIVATE_READ
from tfio.core.errors import OutOfRangeError
from tfio.core.settings import CONCURRENCY
from tfio.io.layers.bucket import folder_of, limit_for
from tfio.io.read.file_version import FileVersion
from tfio.io.read.running_checksum import RunningChecksum
from tfio.io.runtime.buffers import DISCARDED
from tfio.io.runtime.context import current_context
from tfio.io.runtime.pool import run_adaptively, run_all

_SMALLEST_REQUEST = 2 << 20
_FIRST_REQUEST = 12 << 20
_LAST_REQUEST = 32 << 20  # At most, since the whole read waits for the slowest of these.
_LARGEST_REQUEST = 128 << 20
_STORE_BLOCK = 1 << 20  # Stores read and verify whole blocks, so requests should not share one.
_USUAL_PARTS = 4  # into which a waiting request is split, at most
_LOCAL_REQUEST = 4 << 20
# Reading across a gap this small costs less than another request.
REMOTE_GAP = 128 << 10
_LOCAL_GAP = 4 << 10
_MOST_SKIPPED = 16 << 20  # In one request. Where blocks are checked, the gaps need memory too.

Checksums = Mapping[FileVersion, RunningChecksum]


class _RemoteReads(set[int]):
    """The bulk reads that are under way in a context."""


class Range(NamedTuple):
    offset: int
    buffer: memoryview
    done: Callable[[], None] | None = None
    """Called, on any thread, once the buffer is full."""


class _HasSource(Protocol):
    source: FileVersion


@dataclass(slots=True)
class _Request:
    source: FileVersion
    offset: int
    buffers: list[memoryview] = field(default_factory=list)
    callbacks: list[Callable[[], None]] = field(default_factory=list)

    def run(self, checksums: Checksums) -> None:
        self.source.fill(self.offset, self.buffers)
        if checksum := checksums.get(self.source):
            offset = self.offset
            for is_gap, group in itertools.groupby(self.buffers, lambda b: b.obj is DISCARDED.obj):
                buffers = list(group)
                if not is_gap:
                    checksum.add(offset, buffers, lent=True)
                offset += sum(map(len, buffers))
        self._finish()

    def _finish(self) -> None:
        for callback in self.callbacks:
            callback()

    @property
    def size(self) -> int:
        return sum(map(len, self.buffers))

    def split(self, count: int) -> list[_Request]:
        """So many equal parts, or fewer if they would be too small."""
        count = min(count, max(1, self.size // _SMALLEST_REQUEST))
        offsets = itertools.accumulate(map(len, self.buffers), initial=self.offset)
        ranges = list(map(Range, offsets, self.buffers))
        parts = _plan(self.source, ranges, itertools.repeat(-(-self.size // count)), gap=0)
        done = _Countdown(self._finish, len(parts))
        for part in parts:
            part.callbacks.append(done)
        return parts


class _Backlog:
    """Requests that wait. They are split when the limit rises, to give each connection work."""

    def __init__(self, requests: list[_Request], limit: Callable[[], int]) -> None:
        self._waiting, self._limit, self._planned_for = deque(requests), limit, limit()
        self._lock = threading.Lock()

    def run(self, work: Callable[[_Request], None]) -> None:
        def run_next(_: int) -> None:
            if request := self._take():
                work(request)

        while self._waiting:
            run_adaptively(run_next, range(_USUAL_PARTS * len(self._waiting)), self._limit)

    def _take(self) -> _Request | None:
        limit = self._limit()
        with self._lock:
            if (factor := limit // self._planned_for) > 1:
                # One for each new connection, since the old ones are still busy.
                self._planned_for, count = limit, max(2, factor - 1)
                self._waiting = deque(part for each in self._waiting for part in each.split(count))
            return self._waiting.popleft() if self._waiting else None


class _Countdown:
    """Runs a callback once every piece of a split range has landed."""

    def __init__(self, callback: Callable[[], None], pieces: int) -> None:
        self._callback = callback
        self._tickets = list(range(pieces))

    def __call__(self) -> None:
        if self._tickets.pop() == 0:
            self._callback()


def read_ranges(
    reader_ranges: Iterable[tuple[_HasSource, list[Range]]], checksums: Checksums | None = None
) -> None:
    """Fill every range, in parallel and bypassing the cache. Add the bytes to `checksums`."""
    checksums = checksums or {}
    try:
        if jobs := [(reader.source, ranges) for reader, ranges in reader_ranges if ranges]:
            _read(jobs, partial(_Request.run, checksums=checksums))
    finally:
        for checksum in checksums.values():
            checksum.release()


def _read(jobs: list[tuple[FileVersion, list[Range]]], run: Callable[[_Request], None]) -> None:
    concurrency = min(source.location.setting(CONCURRENCY) for source, _ in jobs)
    if not any(source.is_remote for source, _ in jobs):
        threads = min(concurrency, os.cpu_count() or 1)
        run_all(run, _plan_all(jobs, itertools.repeat(_LOCAL_REQUEST), _LOCAL_GAP), threads)
        return
    uris = {source.location.uri for source, _ in jobs if source.is_remote}
    limits = {(limit_for(uri), folder_of(uri)) for uri in uris}
    # A scheme may have set it by a variable or a spelling of its own.
    ceiling = sys.maxsize if concurrency == CONCURRENCY.default else concurrency

    def limit() -> int:
        return min(ceiling, *(each.value(folder) for each, folder in limits))

    total = sum(len(item.buffer) for _, ranges in jobs for item in ranges)
    under_way = current_context().shared(_RemoteReads)
    under_way.add(id(jobs))
    try:
        # Concurrent reads share the bandwidth, so each needs fewer requests.
        share = -(-limit() // max(1, len(under_way)))
        if all(source.location.filesystem.cooperative for source, _ in jobs):
            sizes = _tapering(total, share, all(each.are_connections_fast for each, _ in limits))
        else:
            sizes = _even(total, share, LARGEST_PRIVATE_READ)
        requests = _plan_all(jobs, sizes, REMOTE_GAP)
        if len(requests) > limit():
            _Backlog(requests, limit).run(run)
        else:
            run_adaptively(run, requests, limit)
    finally:
        under_way.discard(id(jobs))


def _plan_all(
    jobs: list[tuple[FileVersion, list[Range]]], sizes: Iterator[int], gap: int
) -> list[_Request]:
    return [request for job in jobs for request in _plan(*job, sizes, gap)]


def _even(total: int, concurrency: int, largest: int) -> Iterator[int]:
    """Sizes that give every connection as many requests, so that they finish together."""
    rounds = max(1, -(-total // (concurrency * largest)))
    size = max(_SMALLEST_REQUEST, -(-total // (concurrency * rounds)))
    return itertools.repeat(size + -size % _STORE_BLOCK if size > _FIRST_REQUEST else size)


def _tapering(total: int, concurrency: int, are_connections_fast: bool) -> Iterator[int]:
    """Sizes for few requests, since each holds the GIL for a while. A round takes half of the rest.

    A short round comes first unless the connections are known to be fast. If they turn out slow,
    more are opened, and those can share only the later rounds.
    """
    if not are_connections_fast and total > concurrency * (_FIRST_REQUEST + 2 * _SMALLEST_REQUEST):
        yield from itertools.repeat(_FIRST_REQUEST, concurrency)
        total -= concurrency * _FIRST_REQUEST
    size = _LAST_REQUEST // 2
    while total > concurrency * _LAST_REQUEST:
        half = total // (2 * concurrency * _STORE_BLOCK) * _STORE_BLOCK
        size = min(half, 2 * size, _LARGEST_REQUEST)  # Gradually, so that a digest is never idle.
        yield from itertools.repeat(size, concurrency)
        total -= concurrency * size
    yield from _even(total, concurrency, _LAST_REQUEST)


def _plan(
    source: FileVersion, ranges: list[Range], sizes: Iterator[int], gap: int
) -> list[_Request]:
    """Each request takes the next of `sizes`, which is the most that it may have."""
    requests: list[_Request] = []
    request = None
    end = limit = 0  # Where the request ends so far, and where it must.
    skipped = 0
    for offset, buffer, done in sorted(ranges, key=itemgetter(0)):
        stop = offset + len(buffer)
        if offset == stop:
            if done:
                done()
            continue
        if offset < 0 or stop > source.size:
            message = f"bytes {offset:,} to {stop:,} are outside the file's {source.size:,}"
            raise OutOfRangeError(message, source.location.uri)
        # A block that two requests share would be fetched and checked twice.
        reach = max(end + gap, source.aligned(end))
        skipped += offset - end
        is_full = offset >= limit or skipped > _MOST_SKIPPED
        if request is None or not end <= offset <= reach or is_full:
            requests.append(request := _Request(source, offset))
            limit, skipped = source.aligned(offset + next(sizes)), 0
        elif offset > end:
            skips = range(end, offset, len(DISCARDED))
            request.buffers += [DISCARDED[: offset - at] for at in skips]
        cuts = []
        while limit < stop:
            cuts.append(limit)
            limit = source.aligned(limit + next(sizes))
        if cuts and done:
            done = _Countdown(done, len(cuts) + 1)
        for cut in cuts:
            request.buffers.append(buffer[: cut - offset])
            if done:
                request.callbacks.append(done)
            offset, buffer, skipped = cut, buffer[cut - offset :], 0
            requests.append(request := _Request(source, offset))
        request.buffers.append(buffer)
        if done:
            request.callbacks.append(done)
        end = stop
    return requests
