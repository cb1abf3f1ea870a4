"""How many requests each bucket is sent at once, learnt from its throughput and its throttling.

Plugins report both, for uploads and downloads alike. One that reports nothing keeps the setting.
"""

from __future__ import annotations

import math
import threading
from typing import NamedTuple

from tfio.io.runtime.context import clock
from tfio.io.runtime.pool import allow_requests

_MIN_REQUESTS = 2
_PERIOD_SECONDS = 0.12
_LONGEST_REPORT_SECONDS = 0.3  # Of a longer one, only so much counts towards the current period.
_BUSY_SHARE = 0.25  # Of the limit. Fewer requests may be small ones, whose rate is meaningless.
_MIN_TRANSFER_SECONDS = 2.0  # New connections cost more than they could save in a shorter transfer.
_TRIAL_SECONDS = 2.0
_COOLDOWN_SECONDS = 5.0
_MIN_CHANGE = 1.4  # A trial is judged once the requests in flight have changed by this factor.
_MIN_SCALING = 0.5  # Throughput follows the limit if it changes by this share of the same factor.
# Bytes a second for each request. Below the first, requests crowd a slow link. Below the second,
# latency or the server caps each connection.
_CROWDED_RATE, _CAPPED_RATE = 256 << 10, 12 << 20
# These balance where the share of throttled requests is 1.25 over the limit.
_THROTTLED_FACTOR, _SUCCESS_STEP = 0.8, 0.25
_THROTTLED_SECONDS = 30.0


class _Period(NamedTuple):
    limit: int
    requests: float  # That were moving bytes, on average.
    throughput: float
    ended_at: float


class AdaptiveLimit:
    """Tries another limit for a while, and keeps it if the throughput justifies that.

    It doubles while throughput grows with it. On a slow link, which the requests share, it halves
    while throughput holds. Where each connection is capped, the first trial is fourfold, since a
    load would be half over before a second one.
    """

    def __init__(self, first: int, most: int) -> None:
        self.bounds = self._limit, self._most = first, most
        self._lock, self._now = threading.RLock(), clock().monotonic
        allow_requests(first)
        self._before_trial: _Period | None = None
        self._is_rising = self._is_first_trial = True
        self._next_trial_at = self._throttled_until = self._reported_at = -math.inf
        self._tolerated, self._throttled_prefix = math.inf, ""
        self._since = self._bytes = self._seconds = self._longest_report = 0.0
        self._busy_since = self._best_rate = 0.0  # For each request, since the bucket was idle.
        self.is_measured = False  # Whether the first trial has begun, or is not urgent.
        self.are_connections_fast = False  # When the bucket was last busy.

    def value(self, folder: str) -> int:
        before = self._before_trial
        is_unused = before and self._has_expired(before, self._now())
        limit = before.limit if before and is_unused else self._limit
        return min(limit, self.tolerated(folder) or limit)

    def is_throttled(self) -> bool:
        return self._tolerated < self._limit and self._now() < self._throttled_until

    def tolerated(self, folder: str) -> int | None:
        """What the store will take from the whole process, if it has throttled there lately."""
        applies = self.is_throttled() and folder.startswith(self._throttled_prefix)
        return int(self._tolerated) if applies else None

    def throttled(self, folder: str) -> None:
        """Stores throttle by prefix, so the limit covers what the throttled folders share."""
        with self._lock:
            start: float = self._limit
            if self.is_throttled():
                start = self._tolerated
                while not self._throttled_prefix.startswith(folder):
                    folder = folder[: folder.rfind("/", 0, -1) + 1]
            self._throttled_prefix = folder
            self._tolerated = max(_MIN_REQUESTS, _THROTTLED_FACTOR * start)
            self._throttled_until = self._now() + _THROTTLED_SECONDS
            self._end_trial(self._throttled_until)

    def succeeded(self, folder: str) -> None:
        with self._lock:
            if self.tolerated(folder):
                self._tolerated += _SUCCESS_STEP

    def moved(self, size: int, seconds: float) -> None:
        with self._lock:
            now = self._now()
            if now - seconds > self._reported_at + _PERIOD_SECONDS:  # The bucket has been idle.
                self._busy_since = self._since = now - seconds
                self._bytes = self._seconds = self._longest_report = self._best_rate = 0
            self._reported_at = now
            elapsed = now - self._since
            within = min(seconds, max(elapsed, _LONGEST_REPORT_SECONDS))
            self._bytes += size * within / seconds
            self._seconds += within
            # A period that is shorter than a report would miss some of the requests.
            self._longest_report = max(self._longest_report, min(seconds, _LONGEST_REPORT_SECONDS))
            if elapsed >= max(_PERIOD_SECONDS, self._longest_report):
                requests, throughput = self._seconds / elapsed, self._bytes / elapsed
                if requests >= self._limit * _BUSY_SHARE:
                    self._best_rate = max(self._best_rate, throughput / requests)
                    self.are_connections_fast = self._best_rate >= _CAPPED_RATE
                    self.is_measured |= self.are_connections_fast or requests >= self._limit / 2
                if self._bytes and now >= self._next_trial_at:
                    self._adapt(_Period(self._limit, requests, throughput, now))
                self._since, self._bytes, self._seconds, self._longest_report = now, 0, 0, 0

    def _has_expired(self, before: _Period, now: float) -> bool:
        """Nobody used the higher limit. A lower one takes effect only as slow requests end."""
        return self._is_rising and now > before.ended_at + _TRIAL_SECONDS

    def _adapt(self, period: _Period) -> None:
        is_crowded = period.throughput / period.requests < _CROWDED_RATE
        if before := self._before_trial:
            change = period.requests / before.requests
            if self._has_expired(before, period.ended_at):
                return self._end_trial(period.ended_at + _COOLDOWN_SECONDS)
            if (change if self._is_rising else 1 / change) < _MIN_CHANGE:
                return None
            follows = (period.throughput / before.throughput - 1) / (change - 1) >= _MIN_SCALING
            if follows != self._is_rising:
                tries_fewer = self._is_rising and is_crowded
                tries_again = tries_fewer or self._limit > 2 * before.limit
                self._end_trial(period.ended_at + (0 if tries_again else _COOLDOWN_SECONDS))
                self._is_rising = not tries_fewer
                return None
            self._before_trial = None
        if not self._is_rising and not is_crowded:
            return self._end_trial(period.ended_at + _COOLDOWN_SECONDS)
        is_capped = not self.are_connections_fast
        if not is_capped and period.ended_at < self._busy_since + _MIN_TRANSFER_SECONDS:
            return None
        factor = 4 if self._is_first_trial and is_capped and not is_crowded else 2
        wanted = self._limit * factor if self._is_rising else self._limit // 2
        wanted = min(self._most, max(_MIN_REQUESTS, wanted))
        if wanted != self._limit and period.requests >= self._limit / 2:
            self._before_trial, self._limit, self._is_first_trial = period, wanted, False
            allow_requests(wanted)
        elif wanted == self._limit:
            self._is_rising = not (self._is_rising and is_crowded)
        return None

    def _end_trial(self, until: float) -> None:
        """Undo any trial, and start no other for a while."""
        if self._before_trial:
            self._limit = self._before_trial.limit
        self._before_trial, self._is_rising, self._next_trial_at = None, True, until
