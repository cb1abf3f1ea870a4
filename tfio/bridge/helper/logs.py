"""Publishes a remote log when it is flushed, but not too often: each time may upload all of it."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable

from tfio.bridge.helper.growing_reader import is_event_file
from tfio.bridge.helper.operations import (
    OpenReader,
    OpenWriter,
    Operations,
    Wrapper,
    initial_size,
    key_of,
)
from tfio.bridge.helper.wire import Op, Reply
from tfio.core.errors import Error
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.io.write.writer import Mode

_SHORTEST_PAUSE = 1.0
_LONGEST_PAUSE = 30.0
_REPEATED_BYTES_PER_SECOND = 100_000
StartTimer = Callable[[float, Callable[[], None]], threading.Timer]
_log = logging.getLogger("tfio")


class _LogWriter:
    """A flush is a sync. One that comes too soon after the last is left to a timer."""

    def __init__(
        self,
        writer: OpenWriter,
        key: str,
        size: int,
        pending: set[_LogWriter],
        start_timer: StartTimer,
        now: Callable[[], float],
    ) -> None:
        self.key = key
        self.tell = writer.tell
        self._writer = writer
        self._size = size
        self._pending = pending
        self._start_timer, self._now = start_timer, now
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self._next_sync_at = -math.inf
        self._is_dirty = True

    def append(self, data: memoryview) -> None:
        with self._lock:
            self._writer.append(data)
            self._size += len(data)
            self._is_dirty |= bool(data)

    def flush(self) -> None:
        self._writer.flush()
        self.sync()

    def sync(self) -> None:
        with self._lock:
            if not self._is_dirty:
                return
            wait = self._next_sync_at - self._now()
            if wait <= 0:
                self._sync_now()
            elif not self._timer:
                self._pending.add(self)
                self._timer = self._start_timer(wait, self.store)

    def _sync_now(self) -> None:
        try:
            self._writer.sync()
        finally:
            self._cancel_timer()
        self._is_dirty = False
        pause = self._size / _REPEATED_BYTES_PER_SECOND
        self._next_sync_at = self._now() + min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def _cancel_timer(self) -> None:
        self._pending.discard(self)
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def store(self) -> None:
        """Make any sync that was put off. A failure is logged, and raised by the next call."""
        with self._lock:
            try:
                if self._timer:
                    self._sync_now()
            except Error as error:
                _log.error("flushed data could not be written: %r", str(error))

    def close(self) -> None:
        with self._lock:
            try:
                self._writer.close()
            finally:
                self._cancel_timer()

    def abort(self) -> None:
        """Keep what was synced, and discard the rest."""
        with self._lock:
            self.store()
            self._writer.abort()


def start_timer(seconds: float, function: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, function)
    timer.daemon = True
    timer.start()
    return timer


class Logs(Wrapper):
    """A delayed flush is made at once if TensorFlow reads, replaces or deletes that log."""

    def __init__(
        self,
        inner: Operations,
        start_timer: StartTimer = start_timer,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__(inner)
        self._start_timer, self._now = start_timer, now
        self._pending: set[_LogWriter] = set()

    def _store_under(self, uri: str) -> None:
        for writer in list(self._pending):
            if writer.key.startswith(key_of(uri)):
                writer.store()

    def open_read(self, uri: str) -> OpenReader:
        self._store_under(uri)
        return self.inner.open_read(uri)

    def open_write(self, uri: str, mode: Mode) -> OpenWriter:
        self._store_under(uri)
        writer = self.inner.open_write(uri, mode)
        # A log is read while it grows. Any other file replaces the old one whole, at close.
        if (mode == "a" or is_event_file(uri)) and resolve(uri).mount.has(Capability.REMOTE):
            size = initial_size(writer, mode)
            return _LogWriter(
                writer, key_of(uri), size, self._pending, self._start_timer, self._now
            )
        return writer

    def look_up(self, op: Op, uri: str) -> Reply:
        for writer in list(self._pending) if op is Op.STAT else ():
            if writer.key == key_of(uri):
                writer.store()
        return self.inner.look_up(op, uri)

    def delete(self, op: Op, uri: str) -> None:
        self._store_under(uri)
        self.inner.delete(op, uri)

    def transfer(self, source: str, target: str, *, move: bool) -> None:
        self._store_under(source)
        self._store_under(target)
        self.inner.transfer(source, target, move=move)
