"""Fetches ahead of sequential readers, outside the cache and within the transfer budget."""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass
from functools import partial

from tfio.core.fork import reset_after_fork
from tfio.core.settings import CONCURRENCY
from tfio.io.read.file_version import FileVersion
from tfio.io.runtime.buffers import transfer_budget, try_borrow
from tfio.io.runtime.context import clock, current_context
from tfio.io.runtime.pool import Task, submit

_SLACK = 1 << 20  # Buffered readers step back, or skip forward, about this much.
_STARTS_AFTER = 128 << 10
_GROWTH = 8  # Bytes fetched ahead for each byte read in a row.
# Skipping this many bytes undoes one read in a row. A reader that wants more than a fifth of a
# file, such as the weights among an optimizer's slots, is served sooner by fetching it all.
_SKIPS_PER_BYTE = 4
_SMALLEST_CHUNK = 1 << 20
LARGEST_CHUNK = 8 << 20
_IDLE_SECONDS = 2.0
_MOST_WINDOWS = 10  # TensorFlow restores large tensors on eight threads, beside its main scan.


@dataclass(frozen=True, slots=True)
class Chunk:
    offset: int
    end: int
    data: memoryview
    fetch: Task[None]


class ReadAhead:
    """Threads that share a file read at different places, so each place has its own window."""

    def __init__(self, source: FileVersion) -> None:
        self._source = source
        self._concurrency = source.location.setting(CONCURRENCY)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._windows: list[_Window] = []  # The one used last comes first.

    def advance(self, offset: int, end: int, promised_end: int = 0) -> list[Chunk]:
        """Note a read, and return the chunks that hold parts of it.

        A reader that will go on to `promised_end` gets chunks for this read too.
        """
        with self._lock:
            return self._window_at(offset).advance(offset, end, promised_end)

    def expect_scan(self) -> None:
        """Start fetching for a reader that will go through the whole file."""
        with self._lock:
            window = self._window_at(0)
            window.streak = self._source.size
            window.advance(0, 0)

    def release(self) -> None:
        with self._lock:
            for window in self._windows:
                window.release()

    def _window_at(self, offset: int) -> _Window:
        near = [window for window in self._windows if abs(window.position - offset) <= _SLACK]
        if near:
            window = min(near, key=lambda window: abs(window.position - offset))
            self._windows.remove(window)
        else:
            window = _Window(self._source, self._concurrency, self._lock, offset)
            if passed := next((other for other in self._windows if other.holds(offset)), None):
                passed.hand_over(window)
        self._windows.insert(0, window)
        if len(self._windows) > _MOST_WINDOWS:
            spent = (other for other in reversed(self._windows[1:]) if not other.chunks)
            self._windows.remove(oldest := next(spent, self._windows[-1]))
            oldest.release()
        return window


class _Window:
    def __init__(
        self, source: FileVersion, concurrency: int, lock: threading.RLock, position: int
    ) -> None:
        self._source = source
        self._concurrency = concurrency
        self._lock = lock
        self.position = position
        self.streak = 0  # Bytes read in a row.
        self._first_read = 0  # The part of `streak` that began it.
        self.chunks: list[Chunk] = []
        self.held = 0  # Bytes in `chunks`, for other files' windows to read without the lock.
        self._used_at = 0.0
        self._now, self._open = clock().monotonic, current_context().shared(_OpenWindows)
        self._reference = weakref.ref(self, self._open.discard)

    def holds(self, offset: int) -> bool:
        return bool(self.chunks) and self.position < offset <= self.chunks[-1].end

    def hand_over(self, other: _Window) -> None:
        """Give a reader that jumped ahead what lies there. Another may still want the rest."""
        other.chunks = [chunk for chunk in self.chunks if chunk.end > other.position]
        self.chunks = [chunk for chunk in self.chunks if chunk.offset < other.position]
        other.streak, self.streak = self.streak, 0
        other.note_skip(other.position - self.position)
        self._count_held()

    def note_skip(self, size: int) -> None:
        self.streak = max(0, self.streak - size // _SKIPS_PER_BYTE)

    def _count_held(self) -> None:
        self.held = self.chunks[-1].end - self.chunks[0].offset if self.chunks else 0

    def advance(self, offset: int, end: int, promised_end: int = 0) -> list[Chunk]:
        self._used_at = self._now()
        self._drop_before(offset - _SLACK)
        self.note_skip(max(0, offset - self.position))
        fresh = max(0, end - max(offset, self.position))
        # A single read does not show sequential access, even if it is made in steps, or ends
        # with a buffered file filling its buffer. So it counts only as far as others match it.
        shown = min(self.streak, self.streak - self._first_read + fresh)
        ahead = _GROWTH * shown if shown >= _STARTS_AFTER else 0
        if end >= promised_end:
            self._first_read = self._first_read if self.streak else fresh
            self.streak = min(self.streak + fresh, self._concurrency * LARGEST_CHUNK)
        self.position = max(self.position, end)
        if goal := max(promised_end, end + ahead if ahead else 0):
            start = max(self.chunks[-1].end if self.chunks else 0, offset if promised_end else end)
            self._extend(start, end, min(goal, self._source.size), exact=not ahead)
        wanted = [chunk for chunk in self.chunks if chunk.offset < end and offset < chunk.end]
        if self.chunks and self.chunks[-1].end > end:
            self._open.add(self._reference)
        else:
            self.chunks = []  # Nothing lies ahead, so the other windows can have this one's share.
            self._open.discard(self._reference)
        self._count_held()
        return wanted

    def _extend(self, start: int, read_end: int, goal: int, *, exact: bool) -> None:
        if start >= goal:
            return
        self._open.add(self._reference)
        reach = min(goal, read_end + min(self._share(), self._concurrency * LARGEST_CHUNK))
        size = 1 << ((reach - read_end) // self._concurrency).bit_length()
        size = max(_SMALLEST_CHUNK, min(size, LARGEST_CHUNK))
        while start < reach:
            end = min(self._source.aligned(start + size), goal if exact else self._source.size)
            data = try_borrow(end - start)
            if data is None:
                break
            fetch = submit(partial(self._source.fill, start, [data]))
            self.chunks.append(Chunk(start, end, data, fetch))
            start = end
        if reach < goal or start < reach:
            self._open.release_idle()

    def _share(self) -> int:
        """An equal part of the budget, or all that the other windows leave unused."""
        total = transfer_budget() * 3 // 4  # A quarter stays free for uploads.
        others = [w for reference in self._open.copy() if (w := reference()) and w is not self]
        return max(total // (len(others) + 1), total - sum(window.held for window in others))

    def _drop_before(self, offset: int) -> None:
        # A reader that still waits for one of these then fetches the bytes itself.
        while self.chunks and self.chunks[0].end <= offset:
            self.chunks.pop(0).fetch.cancel()

    def release(self, idle_for: float = 0.0) -> None:
        """Give the buffers back, unless a read is under way or was made lately."""
        if self._lock.acquire(blocking=False):
            try:
                if self._now() - self._used_at >= idle_for:
                    self._drop_before(self._source.size)
                    self._open.discard(self._reference)
                    self.streak = self.held = 0
            finally:
                self._lock.release()


class _OpenWindows(set[weakref.ref[_Window]]):
    """A context's windows that hold chunks, and so share its budget."""

    def release_idle(self) -> None:
        for reference in self.copy():
            if window := reference():
                window.release(_IDLE_SECONDS)
