"""What TensorFlow's filesystem calls do without any policy, and the base class of policies."""

from __future__ import annotations

import contextlib
import contextvars
import re
from collections.abc import Iterator
from typing import Protocol

from tfio.bridge.helper.wire import Op, Reply, join_names
from tfio.core.defaults import ignoring
from tfio.core.errors import Code, NotFoundError, PermissionDeniedError, UnimplementedError
from tfio.core.location import resolve
from tfio.io import files, listing
from tfio.io.layers.calls import run_once
from tfio.io.read.reader import Reader
from tfio.io.write.writer import Mode, Writer
from tfio.writing import markers, trees

# The thread of TensorFlow's whose call is being served.
CALLER = contextvars.ContextVar("caller", default=0)
# Most SavedModels lack one of these, and none of them decides which graph or weights are loaded.
_OPTIONAL = re.compile(
    r"(.*)/(?:debug/saved_model_debug_info\.pb|fingerprint\.pb|saved_model\.pbtxt)", re.DOTALL
)


class OpenReader:
    """One version of a file. It closes when the last reference to it is dropped."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def identity(self) -> tuple[int, str | None]:
        """The size and the version."""
        return self.reader.size, self.reader.version

    def measure(self) -> int:
        """The size of the version being read."""
        return self.reader.size

    def views(self, offset: int, size: int) -> Iterator[memoryview]:
        return self.reader.views(offset, size)


class OpenWriter(Protocol):
    """The part of `Writer` that TensorFlow uses."""

    def append(self, data: memoryview) -> None: ...

    def tell(self) -> int: ...

    def flush(self) -> None: ...

    def sync(self) -> None: ...

    def close(self) -> None: ...

    def abort(self) -> None: ...


def initial_size(writer: OpenWriter, mode: Mode) -> int:
    """The size of a file that has just been opened, or 0 if its plugin can't tell."""
    with contextlib.suppress(UnimplementedError):
        return writer.tell() if mode == "a" else 0
    return 0


class Operations:
    """Each call goes straight to the store."""

    def open_read(self, uri: str) -> OpenReader:
        return OpenReader(Reader.open(uri))

    def open_write(self, uri: str, mode: Mode) -> OpenWriter:
        return Writer(uri, mode)

    def look_up(self, op: Op, uri: str) -> Reply:
        """Answer EXISTS, STAT, LIST or GLOB."""
        if op is Op.STAT:
            found = files.stat(uri)
            return Reply((found.size, found.mtime_ns, found.is_directory))
        if op is not Op.EXISTS:
            return Reply(body=join_names(files.listdir(uri) if op is Op.LIST else _glob(uri)))
        if not _exists(uri):
            raise NotFoundError("no such file or directory", uri)
        return Reply()

    def create_dir(self, uri: str, *, parents: bool) -> None:
        if parents:
            files.makedirs(uri)
        else:
            run_once(resolve(uri), lambda filesystem, path: filesystem.create_dir(path))

    def delete(self, op: Op, uri: str) -> None:
        """Carry out DELETE_FILE, DELETE_DIR or DELETE_TREE."""
        if op is Op.DELETE_DIR:
            run_once(resolve(uri), lambda filesystem, path: filesystem.delete_dir(path))
        else:
            (files.remove if op is Op.DELETE_FILE else trees.rmtree)(uri)

    def transfer(self, source: str, target: str, *, move: bool) -> None:
        (trees.rename if move else files.copy)(source, target)

    def finish(self) -> None:
        """Carry out any deferred work, since TensorFlow's process is exiting normally."""


class Wrapper(Operations):
    """Passes each call on to `inner`. A policy overrides the calls that concern it."""

    def __init__(self, inner: Operations) -> None:
        self.inner = inner

    def open_read(self, uri: str) -> OpenReader:
        return self.inner.open_read(uri)

    def open_write(self, uri: str, mode: Mode) -> OpenWriter:
        return self.inner.open_write(uri, mode)

    def look_up(self, op: Op, uri: str) -> Reply:
        return self.inner.look_up(op, uri)

    def create_dir(self, uri: str, *, parents: bool) -> None:
        self.inner.create_dir(uri, parents=parents)

    def delete(self, op: Op, uri: str) -> None:
        self.inner.delete(op, uri)

    def transfer(self, source: str, target: str, *, move: bool) -> None:
        self.inner.transfer(source, target, move=move)

    def finish(self) -> None:
        self.inner.finish()


def key_of(uri: str) -> str:
    """The same text for every spelling of a path. A directory's key is a prefix of its files'."""
    location = resolve(uri)
    return f"{location.mount.key}:{location.path.rstrip('/')}/"


def _exists(uri: str) -> bool:
    """Without permission to list, a missing file is refused. That counts as absence only for a
    readable SavedModel's optional files: elsewhere it could restart a job, or overwrite a file."""
    try:
        return files.exists(uri)
    except PermissionDeniedError:
        model = _OPTIONAL.fullmatch(uri)
        if model and files.stat_if_visible(f"{model[1]}/saved_model.pb") and not _lists(model[1]):
            return False
        raise


def _lists(folder: str) -> bool:
    with ignoring(Code.PERMISSION_DENIED, Code.UNIMPLEMENTED):
        files.listdir(folder)
        return True
    return False


def _glob(pattern: str) -> list[str]:
    matches = listing.glob(pattern)
    # TensorFlow finds a checkpoint by globbing for its index, without escaping the path.
    if not matches and markers.is_marker(pattern) and {"[", "\\"} & set(pattern):
        with ignoring(Code.INVALID_ARGUMENT):
            return [pattern] if files.exists(pattern) else []
    return matches
