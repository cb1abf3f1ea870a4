"""From a path as a user gives it to the mount that serves it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any, TypeVar

from tfio.core import uri as uris
from tfio.core.errors import InvalidArgumentError, as_error
from tfio.core.interface import Capability, Filesystem
from tfio.core.mount import Mount
from tfio.core.registry import REGISTRY, schemes
from tfio.core.settings import Setting
from tfio.core.uri import PathArg

T = TypeVar("T")
_COLLAPSED_URI = re.compile(rf"({uris.SCHEME.pattern}):/(?!/)(.*)", re.DOTALL)
_MEANT_AS_URI = re.compile(r"([^/]*)://")


@dataclass(frozen=True)
class Location:
    """A URI, the mount that serves it, and its path there."""

    uri: str
    mount: Mount
    path: str

    def __repr__(self) -> str:
        return f"Location({uris.hide_secrets(self.uri)!r})"

    @property
    def filesystem(self) -> Filesystem:
        return self.mount.filesystem

    @property
    def capabilities(self) -> set[Capability]:
        """Those that hold here, which a setting can make fewer than the scheme's."""
        return self.mount.capabilities_at(uris.split(self.uri)[1])

    def setting(self, setting: Setting[T]) -> T:
        """The value in force here, counting the variables that the scheme adds to it."""
        own: Setting[T] = self.mount.settings.get(setting.name, setting)
        return own.value(self.mount.scope_of(self.uri))


def as_uri(path: PathArg) -> str:
    """A path as text, restoring the `//` that pathlib and normpath remove from a URI."""
    given: Any = path
    if not isinstance(given, str | bytes | os.PathLike):
        raise TypeError(f"expected a str or os.PathLike path, not {type(path).__name__}")
    text = os.fsdecode(given)
    if "\0" in text:
        raise InvalidArgumentError(f"the path {text!r} holds a null character")
    # Taken for local paths, these would put a checkpoint on this machine and not in its bucket.
    if meant := _MEANT_AS_URI.match(text):
        if not uris.SCHEME.fullmatch(meant[1].lstrip()):
            raise InvalidArgumentError(f"{meant[1]!r} is not a scheme name", text)
        return text.lstrip()
    match = _COLLAPSED_URI.fullmatch(text)
    if not match or match[1].lower() not in schemes():
        return text
    if os.path.lexists(match[1] + ":"):
        problem = f"could be a URI or a local path; start it with {match[1]}:// or ./{match[1]}:"
        raise InvalidArgumentError(problem, text)
    uses_host = REGISTRY.mount(match[1].lower()).filesystem.uses_host
    return f"{match[1]}://{'' if uses_host else '/'}{match[2]}"


def resolve(path: PathArg) -> Location:
    """Find the mount that serves a path or URI, loading its plugin if need be."""
    uri = as_uri(path)
    try:
        mount = REGISTRY.mount(uris.scheme_of(uri)).serving(uri)
        return Location(uri, mount, mount.filesystem.translate_name(uri))
    except Exception as error:
        raise as_error(error, uri)  # noqa: B904
