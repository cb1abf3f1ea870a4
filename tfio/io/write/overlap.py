"""Writing several files at once, within the transfer budget."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Self

from tfio.core.settings import CONCURRENCY
from tfio.io.layers.bucket import current_concurrency
from tfio.io.runtime.buffers import transfer_budget
from tfio.io.runtime.pool import Task, submit

_POLL_SECONDS = 0.01
_USUAL_PART_BYTES = 8 << 20


class _Stopped(Exception):
    """Ends a write because another failed, whose error is the one to report."""


class Overlap:
    """Runs writes in the background while the bytes that they hold fit the budget.

    The `with` block ends when all have, and raises the first failure. Ctrl-C does not wait.
    """

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._is_capped = CONCURRENCY.lookup(uri)[1] != "default"
        self._budget = transfer_budget()
        self._running: dict[Task[None], int] = {}  # With their sizes.
        self._failures: list[BaseException] = []
        self._stopping = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                self._wait_until(lambda: not self._running)
        except BaseException as failure:
            self._stop(failure)
            raise
        if error is not None:
            self._stop(error)

    def _stop(self, error: BaseException) -> None:
        self._stopping = True
        try:
            if isinstance(error, Exception):
                self.join()
                self._failures.clear()  # Their frames hold buffers.
        finally:  # Ctrl-C may also come during that wait.
            for task in list(self._running):
                if not task.done():
                    task.cancel()

    def join(self) -> None:
        """Wait for the writes that were started, whatever their outcome."""
        for task in list(self._running):
            task.result()

    def make_room(self, size: int) -> None:
        """Wait until a write of `size` bytes may start. Raises if an earlier one has failed."""
        self._wait_until(lambda: not self._running or self._fit([*self._running.values(), size]))

    def start(self, size: int, write: Callable[[], object]) -> Task[None]:
        """Run `write` in the background. Call `make_room` first."""

        def run() -> None:
            try:
                with contextlib.suppress(_Stopped):
                    write()
            except BaseException as error:
                self._failures.append(error)
                self._stopping = True

        task = submit(run)
        self._running[task] = size
        return task

    def check(self) -> None:
        """End the calling background write if another has failed, or the caller has."""
        if self._stopping:
            raise _Stopped

    def raise_failure(self) -> None:
        """Raise the first error of a background write, if there is one."""
        if self._failures:
            raise self._failures[0]

    def _fit(self, sizes: list[int]) -> bool:
        most, requests = current_concurrency(self._uri), len(sizes)
        if self._is_capped or most < CONCURRENCY.default:  # Each file sends its parts at once.
            requests = sum(max(1, -(-size // _USUAL_PART_BYTES)) for size in sizes)
        # A large file's writer keeps to the budget itself. With two, one covers the other's pauses.
        held = sum(min(size, self._budget // 2) for size in sizes)
        return requests <= most and held <= self._budget

    def _wait_until(self, ready: Callable[[], bool]) -> None:
        while True:
            for task in [task for task in self._running if task.done()]:
                del self._running[task]
            self.raise_failure()
            if ready():
                return
            oldest = next(iter(self._running))
            oldest.wait(_POLL_SECONDS)  # Briefly, as a later one may end first.
            oldest.run()  # In case no worker is free.
