"""How cases reach a scheme: through its own tables, or through the public functions."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import tfio
from tfio.core import uri as uris
from tfio.core.defaults import find_file, ignoring
from tfio.core.errors import Code, Error, as_error
from tfio.core.location import resolve
from tfio.core.options import MUST_BE_ABSENT, invoke, takes_condition
from tfio.plugin import HOST_SETTINGS, Capability, Filesystem


@dataclass(frozen=True)
class Access:
    filesystem: Filesystem
    capabilities: Collection[Capability]
    host: Mapping[str, Callable[..., Any]]
    host_name: str = "tfio"
    as_error: Callable[[Exception], Error] = as_error


def operation_of(filesystem: Filesystem, name: str) -> Callable[..., Any]:
    """A method of the table, or one of the suite's two names for a method with an option."""
    if name == "find_file":
        return partial(find_file, filesystem)
    if name == "open_exclusive":
        return partial(_open_exclusive, filesystem)
    method: Callable[..., Any] = getattr(filesystem, name)
    return method


def enforces_absence(filesystem: Filesystem) -> bool:
    if slots := getattr(filesystem, "ops", None):  # A plugin in C.
        return bool(slots.new_exclusive_file)
    return takes_condition(filesystem, "open_write", MUST_BE_ABSENT)


def _open_exclusive(filesystem: Filesystem, path: str) -> Any:
    with ignoring(Code.UNIMPLEMENTED):
        return invoke(filesystem, "open_write", path, condition=MUST_BE_ABSENT)
    with ignoring(Code.NOT_FOUND):
        filesystem.stat(path)
        raise FileExistsError("already exists")
    return filesystem.open_write(path)


def _size(uri: str) -> int:
    with tfio.open(uri, "rb") as file:
        return file.seek(0, io.SEEK_END)


def scope_of(uri: str) -> str:
    """The narrowest scope of settings. They are kept under no alias."""
    return f"{resolve(uri).mount.scheme.name.lower()}://{uris.split(uri)[1]}"


@contextlib.contextmanager
def deadline(uri: str, seconds: float) -> Iterator[None]:
    """Make tfio's retries give up sooner, so that a store which is gone does not seem to hang."""
    scope, usual = scope_of(uri), resolve(uri).setting(HOST_SETTINGS["deadline"])
    tfio.configure(scope, deadline=min(seconds, usual))
    try:
        yield
    finally:
        tfio.configure(scope, deadline=usual)


def direct(uri: str) -> Access:
    location = resolve(uri)
    names = ("open", "exists", "isdir", "stat", "glob", "walk", "copy", "rename", "rmtree")
    host = {name: getattr(tfio, name) for name in names} | {"size": _size}
    return Access(location.filesystem, location.capabilities, host)
