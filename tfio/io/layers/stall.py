"""Stall detection, and with it the layers that a cooperative plugin checks by itself."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Hashable, Iterator

from tfio.io.layers.deadline import extend_deadline, time_left
from tfio.io.layers.hedge import HedgeTimer, LaggingError, are_writes_repeatable
from tfio.io.layers.retry import current_request, report_progress
from tfio.io.runtime.context import clock
from tfio.io.runtime.jobs import raise_if_stopped

CHECK_SECONDS = 0.05  # How long a socket call waits, so that a stall is noticed soon.
_FLOWING_SECONDS = 0.2
_STALL_CHECK_SECONDS = 0.25
_MIN_PROGRESS_BYTES = 1024  # Less than this in a stall timeout counts as a stall.
_MAX_HEADER_BYTES = 16 << 10
_LARGE_UPLOAD_BYTES = 1 << 20
_MAX_DRAIN_TIMEOUTS = 10
_MAX_KEEP_ALIVE_TIMEOUTS = 30


class Transfer:
    """One request of a `cooperative` plugin, which tfio stops by raising from `check`.

    The plugin counts bytes in `sent` and `received`, waits for the network at most `wait_seconds`
    at a time, and calls `check` in between. So a request has stopped before its repeat starts, and
    can read straight into the caller's memory.

    Args:
        stall_timeout: The setting of that name.
        kind: Equal for requests that should take equally long. None turns hedging off.
        upload: The size of the body to send, or None if the request changes nothing.
    """

    def __init__(self, stall_timeout: float, kind: Hashable, upload: int | None) -> None:
        if upload is not None:
            raise_if_stopped()  # Its attempt may have begun long ago, with a look or a lock.
        self._now = clock().monotonic
        self._timeout = max(CHECK_SECONDS, min(stall_timeout, time_left()))
        self._kind, self._upload = kind, upload
        # A large upload takes long, and is never stopped, so frequent checks would only cost time.
        # But on a slow link, the limit needs their reports to tell what its trials change.
        request, is_large = current_request.get(), (upload or 0) >= _LARGE_UPLOAD_BYTES
        is_long = is_large and request and request.bucket.limit.are_connections_fast
        self.wait_seconds = min(_FLOWING_SECONDS if is_long else CHECK_SECONDS, self._timeout / 2)
        self.sent = self.received = self._repeats = 0
        self._timer = self._new_timer()
        self._is_connecting_briefly = False

    def _new_timer(self) -> HedgeTimer | None:
        request = current_request.get()
        if request and self._kind is not None and (self._upload is None or are_writes_repeatable()):
            return HedgeTimer(request.bucket.hedging, self._kind, self._upload or 0, self._repeats)
        return None

    def connect_timeout(self, setting: float) -> float:
        """Return how long a new connection may take: less than `setting`, if others are quick."""
        most = max(CHECK_SECONDS, min(setting, time_left()))
        timeout = min(most, self._timer.connect_timeout()) if self._timer else most
        self._is_connecting_briefly = timeout < most
        return timeout

    def should_repeat(self, error: BaseException) -> bool:
        """Return whether `error` only means that it lagged, so that it is sent again at once."""
        timer = self._timer
        if timer and not timer.has_begun and self._is_connecting_briefly:
            error = timer.give_up() if isinstance(error, TimeoutError) else error
        if not isinstance(error, LaggingError):
            return False
        logging.getLogger("tfio").info("repeating a request that lags: %s", self._kind)
        self._repeats += 1
        self._timer = self._new_timer()
        return True

    @property
    def is_slow(self) -> bool:
        """Whether its connection is much slower than others, and should not be used again."""
        return self._timer is not None and self._timer.is_slow

    @property
    def flowing_seconds(self) -> float:
        """How long a body that arrives quickly may go between checks, since each takes the GIL."""
        request = current_request.get()
        is_measured = request and request.bucket.limit.is_measured
        return min(_FLOWING_SECONDS, self._timeout / 2) if is_measured else self.wait_seconds

    def start(self) -> None:
        """Note that it is connected, and about to send."""
        self._started_at = self._checked_at = self._progressed_at = self._reported_at = self._now()
        self.sent = self.received = self._moved = self._reported = 0
        self._keep_alive_until = 0.0
        if self._timer:
            self._timer.begin()

    def answered(self) -> None:
        """Note that the reply's headers have arrived."""
        self._progressed_at = self._reported_at = self._now()
        self._reported = self.sent + self.received
        if self._timer:
            self._timer.answered()

    @contextlib.contextmanager
    def resumable(self, size: int) -> Iterator[None]:
        """Receive `size` bytes for a caller that can ask again for any that are missing."""
        if self._timer:
            self._timer.begin_body(self.received, size)
        yield
        self._report(self._now(), self.sent + self.received, is_moving=True)
        if self._timer:
            self._timer.end_body()

    @staticmethod
    def is_trickle(size: int) -> bool:
        """Return whether so few bytes before a stall are not worth resuming from.

        Resuming would start a new deadline for every few bytes.
        """
        return size < 2 * _MIN_PROGRESS_BYTES

    def allow_keep_alive(self) -> None:
        """Count any byte as progress: a store may send spaces during a long copy or join."""
        self._keep_alive_until = self._now() + _MAX_KEEP_ALIVE_TIMEOUTS * self._timeout

    def is_check_due(self) -> bool:
        """Return whether it is time to call `check`."""
        return self._now() - self._reported_at >= 0.8 * self.wait_seconds

    def check(self, unacknowledged: int = 0, unread: int = 0) -> None:
        """Raise `TimeoutError` if it has stalled, or another `OSError` if it lags.

        The arguments are the bytes in the socket's two queues.
        """
        if self._upload is None:
            raise_if_stopped()  # A write is left to finish, so that its outcome is known.
        now, sent = self._now(), self.sent - unacknowledged
        # The wait for a reply says nothing of the link's throughput.
        is_uploading = self.sent > _MAX_HEADER_BYTES and bool(
            unacknowledged or sent > self._reported
        )
        self._report(now, sent + self.received, is_moving=is_uploading or self.received > 0)
        # Bytes that wait to be read show a busy client, not a slow connection.
        if self._timer and self._timer.should_hedge(
            sent, self.received + unread, self._longest_gap
        ):
            raise self._timer.give_up()
        if now - self._checked_at >= min(_STALL_CHECK_SECONDS, self._timeout / 2):
            self._check_for_stall(now, sent + self.received)

    @property
    def _longest_gap(self) -> float:
        """Between checks. A step may begin just before one is due, and then wait twice."""
        flowing = self.flowing_seconds + CHECK_SECONDS if self.received else 0
        return max(3 * self.wait_seconds, flowing) + CHECK_SECONDS

    def _report(self, now: float, moved: int, *, is_moving: bool) -> None:
        if is_moving:
            report_progress(max(0, moved - self._reported), now - self._reported_at)
        self._reported_at, self._reported = now, moved

    def _check_for_stall(self, now: float, moved: int) -> None:
        previous, self._checked_at = self._checked_at, now
        if moved - self._moved >= (1 if now < self._keep_alive_until else _MIN_PROGRESS_BYTES):
            # The first check can't tell a steady flow from a burst followed by silence.
            if previous > self._started_at:
                extend_deadline(now - self._progressed_at)
            self._moved, self._progressed_at = moved, now
        elif now - self._progressed_at >= self._timeout + self._drain_seconds():
            raise TimeoutError

    def _drain_seconds(self) -> float:
        """A relay acknowledges bytes that it has yet to pass on. A slow upload earns it time."""
        uploading = self._progressed_at - self._started_at - _STALL_CHECK_SECONDS - CHECK_SECONDS
        if self.received:
            return 0
        return max(0, min(uploading, _MAX_DRAIN_TIMEOUTS * self._timeout))
