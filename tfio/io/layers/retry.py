"""The one retry policy: exponential backoff with full jitter, until the deadline."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from tfio.core.errors import (
    DeadlineExceededError,
    Error,
    UnavailableError,
    as_error,
    release_frames,
)
from tfio.core.settings import DEADLINE
from tfio.io.layers.bucket import bucket_for, folder_of
from tfio.io.layers.deadline import Deadline, current_deadline, time_left
from tfio.io.layers.slots import Slot
from tfio.io.runtime import jobs
from tfio.io.runtime.context import clock
from tfio.io.runtime.stats import count

T = TypeVar("T")
TRANSIENT = (ConnectionError, TimeoutError)
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 5.0

_log = logging.getLogger("tfio")


class Request:
    """The attempts at one thing. Those of a remote store count in `tfio.stats`."""

    def __init__(self, uri: str, seconds: float, *, is_remote: bool = True) -> None:
        self.uri, self.bucket = uri, bucket_for(uri)
        self._is_remote, self._clock, self._job = is_remote, clock(), jobs.current_job.get()
        self._outer = outer = current_request.get()
        # A task has a deadline of its own, since it may outlast the request that started it.
        outer_deadline = outer.deadline if outer and outer._job is self._job else None
        self._started_at = self._clock.monotonic()
        self.deadline: Deadline = Deadline(self._started_at, seconds, outer_deadline)
        self._slot: Slot | None = None
        self._attempts = 0
        self._give_up_at = math.inf

    def run(self, attempt: Callable[[], T], *, may_repeat: bool = True) -> T:
        tokens = current_request.set(self), current_deadline.set(self.deadline)
        try:
            while True:
                jobs.raise_if_stopped()
                self._attempts += 1
                try:
                    if self.bucket.slots.are_limited():
                        return self._in_slot(attempt)
                    count("requests", self._is_remote)
                    return attempt()
                except Exception as cause:
                    error = as_error(cause)
                    if not (
                        may_repeat and isinstance(error, UnavailableError | DeadlineExceededError)
                    ):
                        try:
                            raise error
                        finally:
                            del error  # It and this frame would hold each other.
                    pause = self._pause_after(error, cause)
                    # Its frames lead back to it, and would hold the buffers until a collection.
                    release_frames(error)
                    del error
                with jobs.waiting() as wake:
                    jobs.raise_if_stopped(is_retry=True)
                    count("retries")
                    self._clock.sleep(pause, wake)
                jobs.raise_if_stopped(is_retry=True)
        finally:
            self.deadline.is_over = True
            current_request.reset(tokens[0])
            current_deadline.reset(tokens[1])
            jobs.note_progress()

    def _in_slot(self, attempt: Callable[[], T]) -> T:
        slots, limit, outer = self.bucket.slots, self.bucket.limit, self._outer
        outer_slot = outer._slot if outer and outer.bucket is self.bucket else None
        self._slot = slot = Slot(folder_of(self.uri), outer_slot)
        queued_at, answers, was_answered = self._clock.monotonic(), slots.answers, True
        try:
            slots.acquire(slot, max(0, self.deadline.ends_at - queued_at))
            if self._attempts == 1 or slots.answers > answers:  # The bucket is busy, not dead.
                self.deadline.ends_at += self._clock.monotonic() - queued_at
            count("requests", self._is_remote)
            result = attempt()
            limit.succeeded(slot.folder)
            return result
        except TRANSIENT:
            was_answered = False
            raise
        finally:
            slots.release(slot, was_answered=was_answered)

    def _pause_after(self, error: Error, cause: Exception) -> float:
        """The seconds until the next attempt. Raises if there is no time for one."""
        self.deadline.end_attempt()
        now = self._clock.monotonic()
        delay = max(0, self.deadline.not_before - now)
        # `retry_for` counts from the first such error; any other error resets it.
        window = getattr(error, "retry_for", math.inf)
        self._give_up_at = min(self._give_up_at, now + window) if window < math.inf else math.inf
        remaining = min(time_left() - delay, self._give_up_at - now)
        if remaining < 4 * _FIRST_PAUSE:
            summary = f"gave up after {self._attempts} attempts in {now - self._started_at:.1f} s"
            if delay:
                summary += f"; the server asks for a wait of {delay:.0f} s"
            raise type(error)(f"{error.message} ({summary})", error.uri) from cause
        ceiling = min(_FIRST_PAUSE * 2 ** min(self._attempts - 1, 10), _LONGEST_PAUSE)
        pause = delay + self._clock.random.uniform(0, min(ceiling, remaining / 2))
        _log.info("retrying in %.2f s: %r", pause, str(as_error(error, self.uri)))
        return pause


current_request: ContextVar[Request | None] = ContextVar("request", default=None)


def retry(request: Callable[[], T], uri: str, *, deadline: float | None = None) -> T:
    """Call `request()`, retry transient errors with backoff, and return its result.

    Args:
        request: Makes one attempt, and must be safe to repeat. `ConnectionError` and
            `TimeoutError` are transient.
        uri: Selects the `deadline` and `concurrency` settings, and appears in the log.
        deadline: Seconds to keep trying, in place of the setting.

    Raises:
        UnavailableError: Time ran out. It is `DeadlineExceededError` after a timeout.
        Error: The request raised any other error, which is converted and not retried.
    """
    jobs.stop_after_ctrl_c()
    return Request(uri, DEADLINE.value(uri) if deadline is None else deadline).run(request)


def report_progress(size: int, seconds: float) -> None:
    """Say that the current call is not stuck, and has moved `size` bytes in the last `seconds`.

    Both may be 0. Called about 20 times a second while a body moves, up or down, it also lets the
    bucket's `current_concurrency` follow its throughput. On a fast connection 5 times will do.
    """
    jobs.note_progress()
    if seconds > 0 and (request := current_request.get()):
        request.bucket.limit.moved(size, seconds)


def report_throttling() -> None:
    """Say that the store answered the current request by asking for fewer, as with a 429 or 503.

    The process then sends that prefix fewer at once, until requests succeed again, and does not
    hedge. Outside a request it does nothing.
    """
    if request := current_request.get():
        request.bucket.limit.throttled(folder_of(request.uri))
        request.bucket.hedging.throttled()
