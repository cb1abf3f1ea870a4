"""A scheme that is in service: its plugin, its live filesystem and its backends."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfio.core import uri as uris
from tfio.core.errors import as_error
from tfio.core.fork import cached_property
from tfio.core.interface import Capability, Filesystem, Plugin, Scheme
from tfio.core.settings import Setting

MountKey = tuple[int, str]


@dataclass(frozen=True, eq=False)
class Mount:
    """A registered scheme with its live filesystem."""

    plugin: Plugin
    scheme: Scheme
    filesystem: Filesystem
    origin: str
    registration: int = 0  # Numbers the calls of `register`. It is 0 for an installed plugin.
    backends: Mapping[str, Mount] = dataclasses.field(default_factory=dict)

    @property
    def key(self) -> MountKey:
        """Identifies the same mount in TensorFlow's helper process."""
        return self.registration, self.scheme.name.lower()

    @cached_property
    def settings(self) -> Mapping[str, Setting[Any]]:
        """The scheme's own, by name."""
        return {setting.name: setting for setting in self.scheme.settings}

    def scope_of(self, uri: str) -> str:
        """`scheme://host`, under the scheme's own name, which is how settings spell it."""
        return f"{self.key[1]}://{uris.split(uri)[1]}"

    def has(self, capability: Capability) -> bool:
        return capability in self.scheme.capabilities

    def capabilities_at(self, host: str) -> set[Capability]:
        declared = set(self.scheme.capabilities)
        setting = self.settings.get("conditional_writes")
        if setting and not setting.value(f"{self.key[1]}://{host}"):
            declared -= {Capability.EXCLUSIVE_CREATE, Capability.SAFE_APPEND}
        return declared

    def serving(self, uri: str) -> Mount:
        """The mount of the backend that is selected for `uri`. It has the same `key`."""
        if not self.backends:
            return self
        return self.backends.get(self.settings["backend"].value(self.scope_of(uri)), self)


def names_of(scheme: Scheme) -> list[str]:
    """A scheme's name and aliases, in lower case."""
    return [name.lower() for name in (scheme.name, *scheme.aliases)]


def mounts_of(plugin: Plugin, origin: str, registration: int = 0) -> list[Mount]:
    """Start the filesystem of each of a plugin's schemes."""

    def mount(scheme: Scheme) -> Mount:
        shared: dict[str, Any] = {n: getattr(scheme, n) for n in ("name", "aliases", "settings")}
        backends = {n: mount(dataclasses.replace(b, **shared)) for n, b in scheme.backends.items()}
        return Mount(plugin, scheme, _initialise(scheme), origin, registration, backends)

    return [mount(scheme) for scheme in plugin.schemes]


def _initialise(scheme: Scheme) -> Filesystem:
    if not isinstance(scheme.filesystem, type):
        return scheme.filesystem
    try:
        return scheme.filesystem()
    except Exception as error:
        raise as_error(error, f"{scheme.name}://")  # noqa: B904
