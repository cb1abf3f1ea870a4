"""Other libraries as the backends of a built-in bucket scheme, chosen by its `backend` setting."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tfio
from tfio.plugin import HOST_SETTINGS, PerProcess, Scheme, Setting
from tfio_plugins.adapters.backend import Backend, Traits
from tfio_plugins.adapters.filesystem import BackendFilesystem, scheme_for
from tfio_plugins.adapters.unwrap import backend_for
from tfio_plugins.settings import require

_OWN = "tfio"


@dataclass(frozen=True)
class Library:
    """One backend. `name` is also that of its module, and of the extra that installs it."""

    name: str
    traits: Traits
    honours: Collection[str]  # Any other of the scheme's settings must have its default value.
    options_for: Callable[[str], Hashable]  # From a scope such as s3://bucket.
    connect: Callable[[Any], object]  # From those options to the library's filesystem.


class _Buckets(BackendFilesystem):
    """Buckets whose options are equal share one client."""

    def __init__(self, library: Library, scheme: str, settings: Sequence[Setting[Any]]) -> None:
        self._library, self._scheme, self._settings = library, scheme, settings
        self.traits = library.traits
        self._backends = PerProcess(lambda: functools.lru_cache(maxsize=32)(self._connect))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._library, self._scheme, self._settings)

    def _connect(self, options: Hashable) -> Backend:
        require(self._library.name, extra=self._library.name)
        return backend_for(self._library.connect(options))

    def translate_name(self, uri: str) -> str:
        path = super().translate_name(uri)
        # The libraries take the top for a directory of all buckets, which `rmtree` would empty.
        if path == "/" or uri.partition("://")[2].startswith("/"):
            raise tfio.InvalidArgumentError(f"names no bucket; write {self._scheme}://BUCKET/KEY")
        return path

    def locate(self, path: str) -> tuple[Backend, str]:
        scope = f"{self._scheme}://{path[1:].partition('/')[0]}"
        self._refuse_what_would_be_dropped(scope)
        backend = self._backends.get()(self._library.options_for(scope))
        return backend, backend.native(path)

    def _refuse_what_would_be_dropped(self, scope: str) -> None:
        for setting in self._settings:
            if setting.name not in self._library.honours and setting.name not in HOST_SETTINGS:
                value, source = setting.lookup(scope)
                if value != setting.default and (value or value is False or setting.default):
                    raise cannot_honour(self._library.name, f"{setting.name}, from {source}")


def cannot_honour(library: str, what: str) -> tfio.Error:
    return tfio.InvalidArgumentError(
        f"the {library} backend can't honour {what}: unset that, or set backend to {_OWN!r}"
    )


def values_of(
    settings: Sequence[Setting[Any]], names: Collection[str], scope: str
) -> Mapping[str, Any]:
    """The values of the named settings, leaving out those that are not set."""
    values = {setting.name: setting.value(scope) for setting in settings if setting.name in names}
    return {name: value for name, value in values.items() if value is not None}


def selectable(scheme: Scheme, libraries: Sequence[Library], *variables: str) -> Scheme:
    """`scheme` with a `backend` setting, which `variables` set too."""
    names = [_OWN, *(library.name for library in libraries)]

    def parse(text: str) -> str:
        if text.strip().lower() not in names:
            raise ValueError(f"expected {' or '.join(names)}")
        return text.strip().lower()

    backends = {
        library.name: scheme_for(scheme.name, _Buckets(library, scheme.name, scheme.settings))
        for library in libraries
    }
    setting = Setting("backend", parse, _OWN, dict.fromkeys(variables, parse))
    return replace(scheme, settings=[*scheme.settings, setting], backends=backends)
