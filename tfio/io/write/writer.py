"""A plugin's writable file, made safe: locked, ended once, and never committed after a failure."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Literal, Self

from tfio.core.defaults import ignoring
from tfio.core.errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    Code,
    Error,
    FailedPreconditionError,
    IsDirectoryError,
    as_error,
)
from tfio.core.fork import reset_after_fork
from tfio.core.interface import Capability, Stat, WritableFile
from tfio.core.location import Location, resolve
from tfio.core.options import invoke
from tfio.core.uri import PathArg
from tfio.io.layers.calls import run_once
from tfio.io.read.block_cache import forget
from tfio.io.runtime.stats import count
from tfio.io.write.conditions import Condition

Mode = Literal["w", "a", "x"]
_log = logging.getLogger("tfio")


def resolve_target(path: PathArg) -> Location:
    """Resolve the name of a file to be written."""
    location = resolve(path)
    if location.uri.endswith(("/", "/.", "/..")):
        raise IsDirectoryError(
            "a name that ends in /, /. or /.. is a directory, not a file", location.uri
        )
    return location


class Writer:
    """As a context manager it commits on success and aborts on an exception.

    With `replaces`, it raises `AbortedError` unless the file is still that version. `is_new` says
    that a listing has just shown nothing at `path`.
    """

    def __init__(
        self, path: PathArg, mode: Mode = "w", *, replaces: Stat | None = None, is_new: bool = False
    ) -> None:
        self._location = resolve_target(path)
        self.uri = self._location.uri
        self._lock = threading.RLock()
        self._failure: Error | None = None
        self.inherited = False
        self._unenforced: Condition | None = None  # One that tfio must check at the first commit.
        self._file: WritableFile | None = (
            run_once(self._location, lambda filesystem, at: filesystem.open_append(at))
            if mode == "a"
            else self._open(Condition.of(mode == "x", replaces), is_new)
        )
        reset_after_fork(self)

    def _open(self, condition: Condition | None, is_new: bool) -> WritableFile:
        location = self._location

        def open_write(option: str | None) -> WritableFile:
            file: WritableFile = run_once(
                location,
                lambda fs, at: invoke(fs, "open_write", at, condition=option, is_new=is_new),
            )
            return file

        if condition is None:
            return open_write(None)
        if (option := condition.option_for(location, "open_write")) is not None:
            with ignoring(Code.UNIMPLEMENTED):
                return open_write(option)
        if not location.mount.has(Capability.ATOMIC_WRITES):
            with condition.held(location):  # Opening is what changes the file.
                return open_write(None)
        condition.check(location)
        self._unenforced = condition
        return open_write(None)

    def after_fork(self) -> None:
        # The upload is the parent's: the child must neither commit nor abort it.
        self._lock = threading.RLock()
        self._parents_file, self._file = self._file, None
        self.inherited = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    @property
    def closed(self) -> bool:
        return self._file is None

    def append(self, data: bytes | bytearray | memoryview) -> None:
        view = memoryview(data)
        if view.nbytes:
            self._run(lambda file: file.append(view.cast("B")))
            if self._location.mount.has(Capability.REMOTE):
                count("bytes_written", view.nbytes)

    def note_origin(self, version: str) -> None:
        self._run(lambda file: file.note_origin(version))

    def tell(self) -> int:
        with self._lock:
            try:
                return self._open_file().tell()
            except Exception as error:
                raise as_error(error, self.uri)  # noqa: B904

    def flush(self) -> None:
        self._run(lambda file: file.flush())

    def sync(self) -> None:
        with self._committing():
            self._run(lambda file: file.sync())
        forget(self._location)

    def close(self) -> None:
        """Commit. After a failed write, raise that failure instead."""
        with self._committing():
            file, self._file = self._file, None
            if file is None:
                if self._failure and not self.inherited:
                    raise self._failure
                return
            try:
                file.close()
            except Exception as error:
                self._failure = as_error(error, self.uri)
                raise self._failure  # noqa: B904
            finally:
                forget(self._location)

    @contextlib.contextmanager
    def _committing(self) -> Iterator[None]:
        with self._lock, contextlib.ExitStack() as held:
            if (condition := self._unenforced) and not self.closed:
                self._unenforced = None
                self._run(lambda _: held.enter_context(condition.held(self._location)))
            yield

    def abort(self) -> None:
        with self._lock:
            file, self._file = self._file, None
            try:
                if file is not None:
                    file.abort()
            except Exception as error:
                _log.warning("could not clean up a write: %r", str(as_error(error, self.uri)))

    def _open_file(self) -> WritableFile:
        if self._file is not None:
            return self._file
        if self.inherited:
            raise FailedPreconditionError("the file was opened by the parent process", self.uri)
        raise self._failure or FailedPreconditionError("the file is closed", self.uri)

    def _run(self, operation: Callable[[WritableFile], None]) -> None:
        with self._lock:
            file = self._open_file()
            try:
                operation(file)
            except BaseException as error:
                # Part of the data may be missing now, so the file can never be committed.
                self._failure = CancelledError("a write was interrupted", self.uri)
                self.abort()
                if not isinstance(error, Exception):
                    raise
                self._failure = as_error(error, self.uri)
                raise self._failure  # noqa: B904


def compare_and_swap(uri: str, expected: Stat | None, content: bytes) -> bool:
    """Write over that version, or where there is none. False if another writer came first."""
    with contextlib.suppress(AbortedError, AlreadyExistsError):
        with Writer(uri, "w" if expected else "x", replaces=expected, is_new=not expected) as file:
            file.append(content)
        return True
    return False
