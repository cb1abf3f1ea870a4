"""Time, chance and threads: all that makes two runs of one program differ."""

from __future__ import annotations

import queue
import random
import threading
import time
from collections.abc import Callable
from typing import Protocol

from tfio.core.fork import PerProcess

_Inbox = queue.SimpleQueue[Callable[[], object]]
_IDLE_THREADS = PerProcess(list[_Inbox])
_IDLE_SECONDS = 10.0


class Event(Protocol):
    """What tfio uses of `threading.Event`."""

    def set(self) -> None:
        """Wake every thread that waits, now or later."""

    def is_set(self) -> bool:
        """Return whether `set` was called."""

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until it is set, or for `timeout` seconds, and return whether it is set."""


class Clock:
    """The system's time, randomness and threads. A test gives a subclass to its `Context`.

    Attributes:
        random: The source of jitter and of names. The default ignores seeds, and differs between
            forked workers.
        monotonic: Returns seconds that never go back.
    """

    random: random.Random = random.SystemRandom()
    monotonic = staticmethod(time.monotonic)  # It is called too often for a method of our own.

    def time(self) -> float:
        """Return the seconds since the epoch."""
        return time.time()

    def token(self, size: int) -> str:
        """Return `size` random bytes in hex, for a name that nobody else has."""
        return self.random.randbytes(size).hex()

    def event(self) -> Event:
        """Return a new event. tfio waits for other threads only through these."""
        return threading.Event()

    def sleep(self, seconds: float, wake: Event | None = None) -> None:
        """Pause for `seconds`, or until `wake` is set."""
        (wake or self.event()).wait(seconds)

    def start(self, work: Callable[[], object]) -> None:
        """Call `work` on another thread, which does not keep the process from exiting.

        Raises:
            RuntimeError: No thread can start, at exit or past the system's limit.
        """
        try:
            inbox = _IDLE_THREADS.get().pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=_serve, args=[inbox], name="tfio", daemon=True).start()
        inbox.put(work)


def _serve(inbox: _Inbox) -> None:
    """A thread stays for a while after its work, since starting one is slow."""
    while True:
        try:
            work = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            try:
                return _IDLE_THREADS.get().remove(inbox)
            except ValueError:
                continue  # It has just been chosen, so work is on its way.
        work()
        del work
        _IDLE_THREADS.get().append(inbox)
