"""The layers around a file that is open for reading."""

from __future__ import annotations

import contextlib
import logging
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from tfio.core.defaults import LARGEST_PRIVATE_READ
from tfio.core.errors import FailedPreconditionError, InternalError, as_error
from tfio.core.interface import RandomAccessFile
from tfio.core.location import Location
from tfio.io.layers.calls import is_direct, request_for
from tfio.io.layers.retry import TRANSIENT
from tfio.io.layers.worker import Writes, run_read
from tfio.io.runtime.buffers import scatter, scratch
from tfio.io.runtime.jobs import as_clean_up

T = TypeVar("T")
_log = logging.getLogger("tfio")


class OpenFile:
    """A plugin's file. After `close`, it is closed by the last call into it that ends.

    The calls are counted, since references won't do: any traceback may keep this object alive.
    One that is dropped without `close` is closed too.
    """

    def __init__(self, location: Location, file: RandomAccessFile) -> None:
        self.location, self.file = location, file
        self._calls: list[None] = []  # Unlike a number, a list counts atomically.
        self._is_closing = False
        self._close_once = weakref.finalize(self, close_file, location, file)
        self._close_once.atexit = False

    def close(self) -> None:
        self._is_closing = True
        if not self._calls:
            self._close_once()

    def _call(self, method: Callable[..., T], *arguments: object) -> T:
        self._calls.append(None)
        try:
            if self._is_closing:
                raise FailedPreconditionError("the file is closed")
            return method(*arguments)
        finally:
            self._calls.pop()
            if self._is_closing:
                self.close()

    def read_some(self, offset: int, buffers: Sequence[memoryview]) -> int:
        """Fill a leading part of the buffers, which nothing touches once this has returned."""
        location = self.location
        is_cooperative = location.filesystem.cooperative or self.file.cooperative
        read = self._read if is_cooperative else self._read_on_worker
        try:
            if is_direct(location):
                with contextlib.suppress(*TRANSIENT):
                    return read(offset, buffers)
            request = request_for(location, is_fetched=self.file.is_fetched)
            return request.run(partial(read, offset, buffers))
        except Exception as error:
            raise as_error(error, location.uri)  # noqa: B904

    def _read(self, offset: int, buffers: Sequence[memoryview]) -> int:
        count = self._call(self.file.read_scattered, offset, buffers)
        wanted = sum(map(len, buffers))
        if not isinstance(count, int) or not 0 <= count <= wanted:
            raise InternalError(f"the plugin says that it read {count!r} of {wanted}")
        return count

    def _read_on_worker(self, offset: int, buffers: Sequence[memoryview]) -> int:
        size = min(sum(map(len, buffers)), LARGEST_PRIVATE_READ)

        def read() -> memoryview:
            private = scratch(size)
            return private[: self._read(offset, [private])]

        scatter(data := run_read(self.location, read, "read", size), buffers)
        return len(data)

    def ask(self, method: Callable[[], T]) -> T:
        """Call a method whose answer the file mostly has already, so that no request is counted."""
        location = self.location
        call: Callable[[], T] = partial(self._call, method)
        if not location.filesystem.cooperative:
            call = partial(run_read, location, call, "question")
        try:
            if location.filesystem.retries_itself:
                return call()
            return request_for(location, is_fetched=True).run(call)
        except Exception as error:
            raise as_error(error, location.uri)  # noqa: B904


def close_file(location: Location, file: RandomAccessFile) -> None:
    """A failure is only logged, since nothing is lost."""
    try:
        if location.filesystem.cooperative or type(file).close is RandomAccessFile.close:
            file.close()
        else:
            with as_clean_up():  # The caller may be an abandoned read, which may send nothing more.
                Writes(location).run(file.close)
    except Exception as error:
        _log.warning("closing a file failed: %r", str(as_error(error)))
