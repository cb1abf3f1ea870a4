"""Serves the private module `keras.src.utils.file_utils`, which has no public counterpart.

Keras's callbacks do their I/O through it, and it gives a URI to TensorFlow or to etils. etils takes
most schemes for local folders.
"""

from __future__ import annotations

import functools
import importlib
import posixpath
from collections.abc import Iterator
from typing import IO, Any, Self

from tfio.bridge.host.keras.routing import ROUTES, keras_errors, uri_of
from tfio.bridge.host.wrapping import MARK, Function, wrap_in_place
from tfio.io import files, listing
from tfio.io.write import file_objects
from tfio.io.write.writer import Writer
from tfio.writing.trees import rmtree

MODULE = "keras.src.utils.file_utils"


class SyncedFile:
    """A file that `flush` stores, so that a log outlasts a kill."""

    def __init__(self, uri: str, *, append: bool) -> None:
        with keras_errors():
            self._writer = Writer(uri, "a" if append else "w")

    def __enter__(self) -> Self:
        return self

    @keras_errors()
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._writer.__exit__(kind)

    @property
    def closed(self) -> bool:
        return self._writer.closed

    @keras_errors()
    def write(self, data: str | bytes) -> int:
        self._writer.append(data.encode() if isinstance(data, str) else data)
        return len(data)

    @keras_errors()
    def flush(self) -> None:
        self._writer.sync()

    @keras_errors()
    def close(self) -> None:
        self._writer.close()


class _OpenedFile:
    """A file for reading, whose failures are raised as `keras_errors` says."""

    def __init__(self, file: IO[Any]) -> None:
        self._file = file

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._file)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._file, name)
        return keras_errors()(found) if callable(found) else found


def _open(path: str, mode: str = "r") -> SyncedFile | _OpenedFile:
    if mode.startswith("r"):
        return _OpenedFile(file_objects.open(path, mode))
    return SyncedFile(path, append=mode.startswith("a"))


def _walk(top: str, **_: object) -> Iterator[tuple[str, list[str], list[str]]]:
    return listing.walk(top)


REPLACEMENTS: dict[str, Function] = {
    "File": _open,
    "copy": files.copy,
    "exists": files.exists,
    "getmtime": lambda path: files.stat(path).mtime_ns / 1e9,
    "isdir": files.isdir,
    "join": posixpath.join,
    "listdir": files.listdir,
    "makedirs": files.makedirs,
    "remove": files.remove,
    "rmtree": rmtree,
    "walk": _walk,
}


def wrap() -> None:
    module = importlib.import_module(MODULE)
    for name, replacement in REPLACEMENTS.items():
        function = getattr(module, name, None)  # An older Keras has fewer.
        if function and not hasattr(function, MARK):
            count = 2 if name == "copy" else 1
            wrap_in_place(function, functools.partial(_routing, replacement, count))


def _routing(replacement: Function, count: int, original: Function) -> Function:
    """`count` is how many of the first arguments are whole paths."""

    def route(*args: Any, **kwargs: Any) -> Any:
        found = [uri_of(path) for path in args[:count]] if ROUTES.is_direct else []
        if not any(found):
            return original(*args, **kwargs)
        paths = [uri or path for uri, path in zip(found, args, strict=False)]
        with keras_errors():
            return replacement(*paths, *args[count:], **kwargs)

    return route
