"""Calls that can't be interrupted run on another thread, so that their caller can leave them.

Nothing shows whether such a call is slow or stuck, unless it reports progress or makes requests
through `retry`. So its timeouts grow with the bytes that it moves, and a repeat races with it
instead of replacing it.
"""

from __future__ import annotations

import contextlib
import contextvars
import logging
import os
import queue
import sys
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, TypeVar, cast

from tfio.core import defaults
from tfio.core.errors import DeadlineExceededError, ResourceExhaustedError
from tfio.core.interface import MemoryRegion, RandomAccessFile, WritableFile
from tfio.core.location import Location
from tfio.core.settings import DEADLINE, HEDGING, STALL_TIMEOUT
from tfio.io.layers.bucket import Bucket, bucket_for
from tfio.io.layers.deadline import current_deadline, time_left
from tfio.io.layers.hedge import CREDIT_PER_REPLY, MAX_REPEATS, HedgeTimer
from tfio.io.layers.stall import CHECK_SECONDS
from tfio.io.runtime import jobs
from tfio.io.runtime.clock import Event
from tfio.io.runtime.collector import is_collecting
from tfio.io.runtime.context import clock
from tfio.io.runtime.stats import count

T = TypeVar("T")
BYTES_PER_TIMEOUT = 4 << 20
_MAX_ABANDONED = 256  # For each bucket. Past half of it, no call is repeated.
_GRACE_SECONDS = 0.25  # For a plugin that keeps the deadline itself, and has a better message.
_INTERRUPTED_WRITE_SECONDS = 1.5

_log = logging.getLogger("tfio")


class Call(Generic[T]):
    """One call into a plugin, which starts at once."""

    def __init__(
        self,
        bucket: Bucket,
        work: Callable[[], T],
        ended: Event,
        observer: jobs.Job,
        thread: _ReservedThread | None = None,
    ) -> None:
        if len(bucket.abandoned) >= _MAX_ABANDONED:
            raise ResourceExhaustedError(f"{_MAX_ABANDONED} earlier calls to the plugin are stuck")
        self.job, self.began_at = jobs.Job(observer), clock().monotonic()
        self.has_ended = False
        self._bucket, self._ended, self._work = bucket, ended, [work]
        self._value: T | None = None
        self._error: BaseException | None = None
        self._afterwards: list[Callable[[], object]] = []
        run: Callable[[], None] = partial(contextvars.copy_context().run, self._run)
        with contextlib.suppress(RuntimeError):  # No thread can start.
            # The collector may have interrupted this thread while it holds the plugin's lock.
            if not (sys.is_finalizing() or is_collecting()):
                (thread or clock()).start(run)
                return
        run()

    def _run(self) -> None:
        self.job.enter()
        defaults.between_steps.set(_between_steps)
        try:
            self._value = self._work.pop()()
        except BaseException as error:
            self._error = error
        self.has_ended = True
        self._ended.set()
        self._run_afterwards()

    def result(self) -> T:
        value, error, self._value, self._error = self._value, self._error, None, None
        try:
            if error is not None:
                raise error
        finally:
            del error  # Or the error and this frame would keep each other, and buffers, alive.
        return cast("T", value)

    def abandon(self) -> None:
        """Let it send no more, and close what it may yet open."""
        self.job.stop()
        self._bucket.abandoned.add(self)
        self.afterwards(self._discard)

    def afterwards(self, step: Callable[[], object]) -> None:
        """Run `step` once the call has ended: on its thread, or now."""
        self._afterwards.append(step)
        if self.has_ended:
            self._run_afterwards()

    def _run_afterwards(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                step = self._afterwards.pop(0)
                token = jobs.current_job.set(None)  # This is clean-up.
                try:
                    step()
                except Exception as error:
                    _log.warning("could not clean up after a call: %s", type(error).__name__)
                finally:
                    jobs.current_job.reset(token)

    def _discard(self) -> None:
        value, self._value, self._error = self._value, None, None
        try:
            if isinstance(value, WritableFile):
                value.abort()
            elif isinstance(value, RandomAccessFile | MemoryRegion):
                value.close()
        finally:
            self._bucket.abandoned.discard(self)


def _between_steps() -> None:
    jobs.note_progress()
    jobs.raise_if_stopped()


def _timeouts_for(size: int) -> float:
    return max(1, size / BYTES_PER_TIMEOUT)


def _stuck(seconds: float, consequence: str = "") -> DeadlineExceededError:
    return DeadlineExceededError(
        f"the plugin showed no progress for {seconds:.1f} s{consequence}; if it is only slow,"
        " raise the deadline setting"
    )


def run_read(location: Location, work: Callable[[], T], kind: Hashable, size: int = 0) -> T:
    """Run a read or lookup, and again if it lags or stalls. The first to end gives the result.

    Calls of one `kind` should take equally long. None turns hedging off.
    """
    jobs.raise_if_stopped()
    bucket, ended, timer = bucket_for(location.uri), clock().event(), None
    observer = jobs.Job()
    if kind is not None and location.setting(HEDGING) and not bucket.slots.are_limited():
        timer = HedgeTimer(bucket.hedging, (kind, size.bit_length()))
        timer.begin()
    calls, winner = [Call(bucket, work, ended, observer)], None
    try:
        if not ended.wait(CHECK_SECONDS):
            race = _Race(location, bucket, calls, observer, timer, size)
            while not ended.is_set():
                if race.check():
                    count("retries")
                    calls.append(Call(bucket, work, ended, observer))
                ended.wait(CHECK_SECONDS)
        winner = next(call for call in calls if call.has_ended)
        if winner is not calls[0]:
            bucket.hedging.refund()
        elif timer:
            timer.answered()
        else:
            bucket.hedging.refund(CREDIT_PER_REPLY)
        return winner.result()
    finally:
        for call in calls:
            if call is not winner:
                call.abandon()


class _Race:
    """Decides when a read that takes its time is repeated, and when it is given up."""

    def __init__(
        self,
        location: Location,
        bucket: Bucket,
        calls: list[Call[T]],
        observer: jobs.Job,
        timer: HedgeTimer | None,
        size: int,
    ) -> None:
        self._bucket, self._calls, self._observer, self._timer = bucket, calls, observer, timer
        deadline, scale = location.setting(DEADLINE), _timeouts_for(size)
        self._deadline = deadline * scale
        self._stall_timeout = location.setting(STALL_TIMEOUT) * scale
        # Earlier attempts may have used some of the time.
        ends_at = min(calls[0].began_at + deadline, time_left() + clock().monotonic())
        self._ends_at = ends_at + self._deadline - deadline

    def check(self) -> bool:
        """Whether to repeat it now. Raises if its time is over."""
        jobs.raise_if_stopped()
        now, progressed_at = clock().monotonic(), self._observer.progressed_at
        if now > max(self._ends_at, progressed_at + self._deadline) + _GRACE_SECONDS:
            raise _stuck(now - max(progressed_at, self._calls[0].began_at))
        repeats, stats = len(self._calls) - 1, self._bucket.hedging
        if repeats >= MAX_REPEATS or 2 * len(self._bucket.abandoned) >= _MAX_ABANDONED:
            return False
        silent_since = max(progressed_at, self._calls[-1].began_at)
        if self._timer:
            self._timer.waits_since(silent_since, repeats)
        lags = self._timer is not None and self._timer.should_hedge()
        # If a slow link stalls them all, repeating each would make that worse.
        if lags or (now - silent_since >= self._stall_timeout and stats.has_credit()):
            stats.spend()
            _log.info(
                "repeating a call to %r that %s", self._bucket.scope, "lags" if lags else "stalled"
            )
            return True
        return False


class _ReservedThread:
    """Keeps one worker to itself, from its first call until it is dropped."""

    def __init__(self) -> None:
        self._pid = 0
        self._release: weakref.finalize[..., _ReservedThread] | None = None

    def start(self, run: Callable[[], None]) -> None:
        # The worker is gone after a fork, and once the collector has found the file unreachable.
        if self._pid != os.getpid() or not (self._release and self._release.alive):
            self._inbox = queue.SimpleQueue[Callable[[], None] | None]()
            clock().start(partial(self._serve, self._inbox))
            self._release = weakref.finalize(self, self._inbox.put, None)
            self._release.atexit = False
            self._pid = os.getpid()
        self._inbox.put(run)

    @staticmethod
    def _serve(inbox: queue.SimpleQueue[Callable[[], None] | None]) -> None:
        while run := inbox.get():
            run()
            del run


class Writes:
    """Runs changes, each once and one at a time. One that is stuck fails by the deadline.

    They share one thread, since a writer may keep its transaction in a thread-local connection.
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        self._observer = jobs.Job()  # It also sees the tasks that an earlier call has started.
        self._thread = _ReservedThread()
        self.unfinished: Call[object] | None = None

    def release_thread(self) -> None:
        self._thread = _ReservedThread()

    def run(self, work: Callable[[], T], size: Callable[[], int] = lambda: 0) -> T:
        """`size` gives the bytes that the call may have to move. It is asked only if it is late."""
        ended = clock().event()
        token = current_deadline.set(None)  # It may take longer, so `time_left` must not run out.
        try:
            call = Call(bucket_for(self._location.uri), work, ended, self._observer, self._thread)
        finally:
            current_deadline.reset(token)
        try:
            if not ended.wait(CHECK_SECONDS):
                self._wait(call, ended, size)
        except BaseException as error:
            self.unfinished = cast("Call[object]", call)
            call.abandon()
            if not isinstance(error, Exception):  # So that the clean-up comes after it.
                jobs.stop_after_ctrl_c()
                ended.wait(_INTERRUPTED_WRITE_SECONDS)
            raise
        return call.result()

    def _wait(self, call: Call[T], ended: Event, size: Callable[[], int]) -> None:
        allowed, is_scaled = self._location.setting(DEADLINE), False
        silence = 0.0
        while not ended.wait(min(allowed - silence, 3600) + _GRACE_SECONDS):
            silence = clock().monotonic() - max(call.began_at, self._observer.progressed_at)
            if silence >= allowed and not is_scaled:
                allowed, is_scaled = allowed * _timeouts_for(size()), True
            if silence >= allowed and not call.has_ended:
                raise _stuck(silence, ", and may still make the change")
            silence = min(silence, allowed)
