"""When a request lags so far behind its peers that it is better sent again.

Its peers are the bucket's requests of the same kind: a slow link or a busy client slows them all,
and none stands out.
"""

from __future__ import annotations

import contextlib
import math
import statistics
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar

from tfio.io.layers.deadline import time_left
from tfio.io.runtime.context import clock

_PEERS = 128
_MIN_PEERS = 2
_MIN_DELAY_SECONDS = 0.25
_LATE_FACTOR = 3  # Times the wait within which three replies in four begin.
MAX_REPEATS = 3
_MIN_WINDOW_SECONDS = 0.14
_MIN_RATED_BYTES = 256 << 10  # A smaller body's rate is that of the socket's buffer.
_SLOW_FACTOR = 4
_RISING_FACTOR = 1.5
# In the long run, one request in ten may be a repeat.
_FIRST_CREDIT, _MAX_CREDIT, CREDIT_PER_REPLY = 8.0, 16.0, 0.1
_THROTTLED_SECONDS = 10.0
_MIN_SECONDS_LEFT = 2.0

_is_write_harmless: ContextVar[Callable[[], bool] | None] = ContextVar("harmless", default=None)


@contextlib.contextmanager
def repeatable(is_harmless: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Let a `Transfer` in this block that writes be hedged, as one that reads is.

    The server may carry out both, and the first one last, so that must be harmless. The answer
    may come while the write is under way, so `is_harmless` is asked when it lags.
    """
    token = _is_write_harmless.set(is_harmless)
    try:
        yield
    finally:
        _is_write_harmless.reset(token)


def are_writes_repeatable() -> bool:
    return _is_write_harmless.get() is not None


class LaggingError(OSError):
    """The request was given up. It is not the server's failure."""


class _Recent:
    """The latest requests of one kind."""

    def __init__(self) -> None:
        self.timers: deque[HedgeTimer] = deque(maxlen=_PEERS)
        self.latencies: deque[float] = deque(maxlen=_PEERS)
        self.top_rate = 0.0  # No timer's is higher.


class HedgeStats:
    """One bucket's recent requests, and its credit for repeats. A lost update is harmless."""

    def __init__(self) -> None:
        self._recent: dict[Hashable, _Recent] = {}
        self._credit = _FIRST_CREDIT
        self._throttled_until = -math.inf

    def recent_for(self, kind: Hashable) -> _Recent:
        return self._recent.get(kind) or self._recent.setdefault(kind, _Recent())

    def throttled(self) -> None:
        self._throttled_until = clock().monotonic() + _THROTTLED_SECONDS

    def has_credit(self) -> bool:
        return self._credit >= 1

    def spend(self) -> None:
        self._credit -= 1

    def refund(self, credit: float = 1) -> None:
        self._credit = min(_MAX_CREDIT, self._credit + credit)

    def allows_repeat(self) -> bool:
        is_calm = clock().monotonic() >= self._throttled_until
        return is_calm and self.has_credit() and time_left() > _MIN_SECONDS_LEFT


class HedgeTimer:
    """Times one attempt at a request, which has `upload` bytes to send."""

    def __init__(
        self, stats: HedgeStats, kind: Hashable, upload: int = 0, repeats: int = 0
    ) -> None:
        self._stats, self._upload, self._repeats = stats, upload, repeats
        self._recent = stats.recent_for((kind, upload.bit_length()))
        self._is_harmless = _is_write_harmless.get() or (lambda: True)
        self._now = clock().monotonic
        self.has_begun = False
        self.is_slow = False  # Its connection should not be used again.
        self._latency: float | None = None
        self._rate: float | None = None
        self._began_at = self._seen_at = self._sent_at = self._running_since = self._now()
        self._sent = self._body_size = 0

    def connect_timeout(self) -> float:
        """How long a new connection may take before another is tried. It needs two round trips."""
        return 2 * self._hedge_delay([]) if self._stats.allows_repeat() else math.inf

    def begin(self) -> None:
        self.has_begun = True
        self._began_at = self._seen_at = self._sent_at = self._now()
        self._recent.timers.append(self)
        self.begin_body(0, self._upload)

    def answered(self) -> None:
        self.end_body()
        self._seen_at = self._now()
        self._latency = self._seen_at - self._sent_at
        self._recent.latencies.append(self._latency)
        self._stats.refund(CREDIT_PER_REPLY)

    def begin_body(self, moved: int, size: int) -> None:
        """The `size` bytes after the first `moved` may be given up part of the way."""
        if size >= _MIN_RATED_BYTES:
            self._body_size, self._body_end = size, moved + size
            self._window_start = self._now(), moved
            self._round_trip = min(self._recent.latencies.copy(), default=0.0)

    def end_body(self) -> None:
        """Rate a body that took less than a window."""
        if self._body_size and self._rate is None:
            self._seen_at = self._now()
            self._set_rate(self._body_size / max(1e-6, self._seen_at - self._window_start[0]))
        self._body_size = 0

    def waits_since(self, moment: float, repeats: int) -> None:
        """For a call that shows no bytes: when it last showed progress, or was last repeated."""
        self._sent_at, self._repeats = moment, repeats

    def should_hedge(self, sent: int = 0, received: int = 0, longest_gap: float = 0.2) -> bool:
        """Whether a new request would be done sooner, and may be sent.

        More than `longest_gap` seconds since the last call mean that this thread was not running.
        """
        now = self._now()
        was_held_up, self._seen_at = now - self._seen_at > longest_gap, now
        if self._upload and sent > self._sent:
            self._sent, self._sent_at = sent, now
        if self._latency is None and received:
            return False
        moved = sent if self._latency is None else received
        if was_held_up:
            self._window_start, self._running_since = (now, moved), now
            return False
        lags = self._latency is None and self._is_late(now)
        if not lags and self._body_size:
            lags = self._is_too_slow(now, moved)
        may_repeat = self._repeats < MAX_REPEATS and self._is_harmless()
        return lags and may_repeat and self._stats.allows_repeat()

    def give_up(self) -> LaggingError:
        self._stats.spend()
        self._seen_at = -math.inf  # It is nobody's peer now.
        return LaggingError("it lagged behind the other connections")

    def _peers(self) -> list[HedgeTimer]:
        """The requests that have shared the link with this one."""
        timers = list(self._recent.timers)
        return [t for t in timers if t._seen_at >= self._began_at and t is not self]

    def _set_rate(self, rate: float) -> None:
        self._rate = rate
        if rate > self._recent.top_rate:
            self._recent.top_rate = rate

    def _hedge_delay(self, peers: list[HedgeTimer]) -> float:
        """How long to wait for a reply. It doubles with each repeat, as the request may be hard."""
        waits = [timer._latency for timer in peers if timer._latency is not None]
        if len(waits) < 2 * _MIN_PEERS:
            waits = list(self._recent.latencies)
        if not waits or self._repeats >= MAX_REPEATS:
            return math.inf
        usual = sorted(waits)[(len(waits) - 1) * 3 // 4]
        return max(_MIN_DELAY_SECONDS, _LATE_FACTOR * usual) * (1 << self._repeats)

    def _is_late(self, now: float) -> bool:
        waited = now - self._sent_at
        if min(waited, now - self._running_since) < _MIN_DELAY_SECONDS:
            return False
        peers = self._peers()
        if waited < self._hedge_delay(peers):
            return False
        # If many have waited about as long, the server is busy, and a repeat would add to that.
        waiting = sum(t._latency is None and now - t._sent_at > waited / 2 for t in peers)
        return waiting <= max(_MIN_PEERS, len(peers) // 8)

    def _is_too_slow(self, now: float, moved: int) -> bool:
        """Slow for two windows in a row, and with enough left to pay for a new connection."""
        since, before = self._window_start
        if now - since < max(_MIN_WINDOW_SECONDS, 2 * self._round_trip):
            return False
        self._window_start = now, moved
        previous, rate = self._rate, max(0, moved - before) / (now - since)
        self._set_rate(rate)
        left = self._body_end - moved
        if previous is None or left <= 0:
            return False
        if not self.is_slow and _SLOW_FACTOR * max(rate, previous) >= self._recent.top_rate:
            return False  # The usual case, which needs no look at each peer.
        rates = [timer._rate for timer in self._peers() if timer._rate is not None]
        if len(rates) < _MIN_PEERS:
            return False
        usual = statistics.median(rates)
        # In TCP's slow start, a new connection is slow but gains speed.
        is_rising = rate > _RISING_FACTOR * previous
        self.is_slow = not is_rising and _SLOW_FACTOR * max(rate, previous) < usual
        if not self.is_slow:
            return False
        # An upload starts again from its first byte, and a download from where it stands.
        afresh = 3 * self._round_trip + (self._upload or left) / usual
        return left > rate * afresh
