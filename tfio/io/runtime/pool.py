"""Tasks, and the workers that a context's tasks share.

Unlike concurrent.futures, a task that no worker has started runs in the thread that waits for
it. So tasks can wait on tasks without deadlock, and work goes on at exit and after a fork.
"""

from __future__ import annotations

import contextlib
import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Generic, TypeVar, cast

from tfio.core.errors import CancelledError, FailedPreconditionError, release_frames
from tfio.core.settings import CONCURRENCY
from tfio.io.runtime.clock import Event
from tfio.io.runtime.context import clock, current_context
from tfio.io.runtime.jobs import Interrupted, Job, current_job, raise_if_stopped, stop_after_ctrl_c

T = TypeVar("T")
R = TypeVar("R")
_WORKERS_PER_REQUEST = 3  # Tasks wait for other tasks.
_LIMIT_CHECK_SECONDS = 0.02


class InheritedTaskError(FailedPreconditionError):
    """The task was running when the process forked, so only the parent gets its result."""


class StoppedTaskError(CancelledError):
    """The task was stopped after it had started."""


class Task(Generic[R]):
    """Work that runs once: on a worker, or in the first thread that asks for its result.

    It sees the context variables of the code that made it.
    """

    def __init__(self, work: Callable[[], R]) -> None:
        # Popping is atomic, so exactly one thread gets the work.
        self._unclaimed = [(contextvars.copy_context(), work)]
        self._job = Job()
        self._event, self._pid = clock().event(), os.getpid()
        self._value: R | None = None
        self._error: BaseException | None = None
        self._cancelled = False

    @property
    def _finished(self) -> Event:
        if self._pid != os.getpid():
            was_set, self._event, self._pid = self._event.is_set(), clock().event(), os.getpid()
            if not self._unclaimed:
                if not was_set:
                    self._error = InheritedTaskError("the work was started by the parent process")
                self._event.set()
        return self._event

    def _claim(self) -> tuple[contextvars.Context, Callable[[], R]] | None:
        try:
            return self._unclaimed.pop()
        except IndexError:
            return None

    def _call(self, work: Callable[[], R]) -> None:
        self._job.enter()
        try:
            self._value = work()
        except Interrupted:
            self._error = StoppedTaskError("the work was cancelled")
        except BaseException as error:
            self._error = error

    def run(self) -> None:
        """Do the work in this thread, unless it has been started or cancelled."""
        stop_after_ctrl_c()
        finished = self._finished
        if claimed := self._claim():
            claimed[0].run(self._call, claimed[1])
            del claimed  # It may hold buffers, which must be free once the task is done.
            finished.set()

    def done(self) -> bool:
        """Return whether the task has finished, failed or been cancelled."""
        return self._finished.is_set()

    def failed(self) -> bool:
        """Return whether the task raised an error or was cancelled."""
        return self.done() and (self._cancelled or self._error is not None)

    def cancel(self) -> bool:
        """Stop the task from starting, and return whether that was in time. Its result is None.

        One that is running fails with `CancelledError` at its next request, if it makes any.
        """
        finished = self._finished
        if self._claim() is None:
            self._job.stop()
            return False
        self._cancelled = True
        finished.set()
        return True

    def wait(self, timeout: float | None = None) -> None:
        """Wait until the task is done, or for `timeout` seconds. This does not run it."""
        stop_after_ctrl_c()
        self._finished.wait(timeout)

    def result(self) -> R:
        """Return the work's result or raise its error. Run it here if no worker has started it."""
        self.run()
        self.wait()
        if self._error is not None:
            raise self._error
        return cast("R", self._value)

    def _join(self) -> None:
        """Wait for the task if it has started, and otherwise cancel it."""
        finished = self._finished
        if self._claim():
            self._cancelled = True
            finished.set()
        finished.wait()


class _Pool:
    """A bounded number of workers, each of which takes tasks until none is left."""

    def __init__(self) -> None:
        self.requests = max(CONCURRENCY.default, CONCURRENCY.value())
        self._tasks: deque[Task[Any]] = deque()
        self._lock = threading.RLock()
        self._workers = 0

    def put(self, task: Task[Any]) -> None:
        with self._lock:
            self._tasks.append(task)
            if self._workers >= _WORKERS_PER_REQUEST * self.requests:
                return
            self._workers += 1
        try:
            clock().start(self._serve)
        except RuntimeError:  # No thread can start, so whoever waits does the work.
            with self._lock:
                self._workers -= 1
                if not self._workers:
                    self._tasks.clear()  # Or every task's result would be kept alive.

    def _serve(self) -> None:
        while task := self._take():
            task.run()
            del task

    def _take(self) -> Task[Any] | None:
        with self._lock:
            if self._tasks:
                return self._tasks.popleft()
            self._workers -= 1
            return None


def allow_requests(count: int) -> None:
    """Allow enough workers for this many requests at once."""
    pool = current_context().shared(_Pool)
    pool.requests = max(pool.requests, count)


def submit(work: Callable[[], R]) -> Task[R]:
    """Start `work()` on tfio's worker threads, and return its `Task`."""
    task = Task(work)
    current_context().shared(_Pool).put(task)
    return task


@contextlib.contextmanager
def alongside(work: Callable[[], R]) -> Iterator[Task[R]]:
    """`submit` work that only the block needs. It is stopped if the block raises."""
    token = Job().enter()  # One job holds both, so Ctrl-C stops it before the block has unwound.
    try:
        task = Task(work)
        try:
            current_context().shared(_Pool).put(task)
            yield task
        except BaseException:
            task.cancel()
            raise
    finally:
        current_job.reset(token)


def run_all(work: Callable[[T], R], items: Iterable[T], limit: int | None = None) -> list[R]:
    """Call `work` on each of `items` in parallel, and return the results in order.

    At most `limit` calls run at once; the default is the `concurrency` setting. After a failure
    no further item starts, later items stop at their next request, and earlier ones at their next
    retry. When all have ended, the earliest item's error is raised.
    """
    fixed = limit or CONCURRENCY.value()
    allow_requests(fixed)
    return _ParallelMap(work, items, lambda: fixed).run(may_rise=False)


def run_together(*steps: Callable[[], R]) -> list[R]:
    """`run_all`, for steps that differ."""
    return run_all(lambda step: step(), steps)


def run_adaptively(work: Callable[[T], R], items: Iterable[T], limit: Callable[[], int]) -> list[R]:
    """Like `run_all`, under a limit that may rise or fall meanwhile."""
    return _ParallelMap(work, items, limit).run(may_rise=True)


class _ParallelMap(Generic[T, R]):
    def __init__(
        self, work: Callable[[T], R], items: Iterable[T], limit: Callable[[], int]
    ) -> None:
        self._work, self._limit = work, limit
        self._pending = list(enumerate(items))[::-1]
        self._results: list[Any] = [None] * len(self._pending)
        self._running: dict[int, Job] = {}
        self._failures: dict[int, BaseException] = {}
        self._helpers: dict[int, Task[None]] = {}  # By number. The caller is number 0.

    def run(self, *, may_rise: bool) -> list[R]:
        whole, drained, follower = Job(), None, None
        token = whole.enter()
        try:
            self._add_helpers()
            if may_rise and len(self._results) > self._limit():
                follower = submit(partial(self._follow_limit, drained := clock().event()))
            self._drain(0, (Exception, Interrupted))
            if follower and drained:
                drained.set()
                follower._join()
            for helper in self._helpers.values():
                helper._join()  # Nothing may still be writing to the caller's buffers.
        except BaseException:  # Ctrl-C does not wait for that.
            self._pending.clear()
            for job in (whole, *self._running.copy().values()):
                job.stop()
            raise
        finally:
            current_job.reset(token)
        if self._failures:
            raise self._first_failure()
        return self._results

    def _drain(self, number: int, caught: tuple[type[BaseException], ...]) -> None:
        while not number or number < self._limit():
            try:
                index, item = self._pending.pop()
            except IndexError:
                return
            self._running[index] = job = Job()
            token = job.enter()
            try:
                raise_if_stopped()
                self._results[index] = self._work(item)
            except caught as error:
                self._fail(index, error)
            finally:
                current_job.reset(token)
                del self._running[index]

    def _fail(self, index: int, error: BaseException) -> None:
        self._pending.clear()
        self._failures[index] = error
        for other, job in self._running.copy().items():
            if other > index:
                job.stop()
            elif other < index:
                job.stop_retries()  # It may yet have an error of its own, which would come first.

    def _first_failure(self) -> BaseException:
        failures = [self._failures.pop(index) for index in sorted(self._failures)]
        failures.sort(key=lambda error: isinstance(error, Interrupted | StoppedTaskError))
        for other in failures[1:]:
            release_frames(other)
        return failures[0]

    def _add_helpers(self) -> None:
        for number in range(1, min(self._limit(), len(self._results))):
            if self._pending and (number not in self._helpers or self._helpers[number].done()):
                self._helpers[number] = submit(partial(self._drain, number, (BaseException,)))

    def _follow_limit(self, drained: Event) -> None:
        # The limit may rise while every thread is in the middle of a long item.
        while self._pending and not drained.wait(_LIMIT_CHECK_SECONDS):
            self._add_helpers()
