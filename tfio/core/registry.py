"""Which plugin serves which scheme. Installed plugins load on first use, one at a time."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Protocol

from tfio.core.errors import (
    AlreadyExistsError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from tfio.core.fork import PerProcess
from tfio.core.interface import Filesystem, Plugin
from tfio.core.mount import Mount, mounts_of, names_of
from tfio.core.validation import check_scheme

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

IN_CODE = "registered in code"


class Fallback(Protocol):
    """A source of plugins for schemes that nobody has registered."""

    def schemes(self) -> Iterable[str]: ...

    def plugin_for(self, scheme: str) -> Plugin | None: ...

    def advice(self) -> str | None:
        """What to install for its schemes, if that is missing."""


@functools.cache
def _entry_points(group: str) -> dict[str, list[EntryPoint]]:
    from importlib.metadata import entry_points

    found: dict[str, list[EntryPoint]] = {}
    for point in entry_points(group=group):
        found.setdefault(point.name.lower(), []).append(point)
    return found


def _origin(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.value


class Registry:
    """Two tables of mounts by name: those registered in code hide those that are installed."""

    def __init__(self) -> None:
        self._installed: dict[str, Mount] = {}
        self._registered: dict[str, Mount] = {}
        self._registrations = itertools.count(1)
        self._lock = PerProcess(threading.RLock)
        # Each is told which names are about to get which mount, or None, and may raise to refuse.
        self.observers: list[Callable[[Mapping[str, Mount | None]], None]] = []
        # Each may substitute another mount for a new one.
        self.adapters: list[Callable[[Mount], Mount]] = []

    @property
    def lock(self) -> threading.RLock:
        return self._lock.get()

    def register(self, plugin: Plugin, *, replace: bool = False) -> None:
        if not isinstance(plugin, Plugin):
            raise InvalidArgumentError(f"expected a tfio.plugin.Plugin, not {plugin!r}")
        names = _checked_names(plugin)
        # Outside the lock, since this may import a plugin.
        aliases = {name: self._aliases_of(name) for name in names if replace}
        with self.lock:
            if not replace:
                self._refuse_taken(names, self._installed | self._registered, IN_CODE)
            own = self._by_name(mounts_of(plugin, IN_CODE, next(self._registrations)))
            inherited = {alias: own[name] for name in aliases for alias in aliases[name]}
            self._change(inherited | own)

    def unregister(self, scheme: str) -> None:
        if not isinstance(scheme, str):
            raise InvalidArgumentError(f"expected the name of a scheme, not {scheme!r}")
        name = scheme.lower().removesuffix("://")
        with self.lock:
            if mount := self._registered.get(name):
                self._change({n: None for n, other in self._registered.items() if other is mount})
            elif name in self.schemes():
                raise FailedPreconditionError(
                    f"scheme {name!r} comes from an installed plugin: uninstall that, or register "
                    "another with replace=True"
                )
            else:
                raise NotFoundError(f"scheme {name!r} is not registered")

    def _change(self, changes: Mapping[str, Mount | None]) -> None:
        for observer in self.observers:
            observer(changes)
        self.set_registered({n: m for n, m in {**self._registered, **changes}.items() if m})

    def registered(self) -> dict[str, Mount]:
        """The mounts that were registered in code, by name."""
        return dict(self._registered)

    def set_registered(self, mounts: Mapping[str, Mount]) -> None:
        """Set what `registered` returns, without checks and without telling the observers."""
        with self.lock:
            self._registered = dict(mounts)

    def _by_name(self, mounts: list[Mount]) -> dict[str, Mount]:
        for adapt in self.adapters:
            mounts = [adapt(mount) for mount in mounts]
        return {name: mount for mount in mounts for name in names_of(mount.scheme)}

    def _aliases_of(self, name: str) -> list[str]:
        """The names that lead to the scheme called `name`. An alias has none of its own."""
        registered = self._registered
        if name in registered:
            return [alias for alias, mount in registered.items() if mount.key[1] == name]
        declared = [mount.scheme for mount in self._installed.values()]
        for point in _entry_points("tfio.plugins").get(name, []):
            with contextlib.suppress(Error):  # A plugin that fails to load can be replaced too.
                declared += self._import(point)[0].schemes
        aliases = (alias for s in declared if s.name.lower() == name for alias in names_of(s))
        return [alias for alias in aliases if alias not in registered]

    def _refuse_taken(self, names: list[str], taken: Mapping[str, Mount], origin: str) -> None:
        for name in names:
            # An installed plugin holds its names before it loads, so order of use can't matter.
            owners = [_origin(p) for p in _entry_points("tfio.plugins").get(name or "file", [])]
            if name in taken or (owners and origin not in owners):
                owner = f"the plugin {taken[name].plugin.name!r}" if name in taken else owners[0]
                advice = "; pass replace=True to replace it" if origin == IN_CODE else ""
                raise AlreadyExistsError(f"scheme {name!r} is already taken by {owner}{advice}")

    def mount(self, scheme: str) -> Mount:
        """The mount for a lower-case scheme, loading its plugin if need be."""
        return self._registered.get(scheme) or self.installed_mount(scheme)

    def installed_mount(self, scheme: str) -> Mount:
        """The same, ignoring what was registered in code."""
        if scheme not in self._installed:
            self._load(scheme or "file")
        return self._installed[scheme]

    def _load(self, scheme: str) -> None:
        points = _entry_points("tfio.plugins").get(scheme, [])
        if len(points) > 1:
            rivals = " and ".join(map(_origin, points))
            raise AlreadyExistsError(f"scheme {scheme!r} is claimed by {rivals}: uninstall one")
        plugin, origin = self._import(points[0]) if points else self._from_fallback(scheme)
        with self.lock:
            if scheme not in self._installed:
                self._refuse_taken(_checked_names(plugin), self._installed, origin)
                self._installed = self._installed | self._by_name(mounts_of(plugin, origin))
        if scheme not in self._installed:
            raise FailedPreconditionError(f"the plugin of {origin} has no scheme {scheme!r}")

    def _import(self, point: EntryPoint) -> tuple[Plugin, str]:
        try:
            found = point.load()
            plugin = found() if callable(found) else found
            if not isinstance(plugin, Plugin):
                raise TypeError(f"{point.value} is not a tfio.plugin.Plugin")
        except Error:
            raise
        except (Exception, SystemExit) as error:
            raise FailedPreconditionError(
                f"the plugin for {point.name}:// ({_origin(point)}) failed to load: "
                f"{type(error).__name__}: {error}"
            ) from error
        return plugin, _origin(point)

    def _from_fallback(self, scheme: str) -> tuple[Plugin, str]:
        for name, fallback in _fallbacks().items():
            if plugin := fallback.plugin_for(scheme):
                return plugin, name
        problem = f"no plugin serves {scheme}://; the schemes are {', '.join(self.schemes())}"
        advice = filter(None, (fallback.advice() for fallback in _fallbacks().values()))
        raise UnimplementedError("; ".join([problem, *advice]))

    def schemes(self) -> list[str]:
        return sorted({*self._registered, *self.installed_schemes()} - {""})

    def installed_schemes(self) -> set[str]:
        return {*self._installed, *_entry_points("tfio.plugins")}

    def fallback_schemes(self) -> list[str]:
        offered = {name for fallback in _fallbacks().values() for name in fallback.schemes()}
        return sorted(offered - set(self.schemes()))

    def mounts(self) -> list[Mount]:
        """Those loaded so far. Installed ones come last, and include any that are replaced."""
        return list(dict.fromkeys([*self._registered.values(), *self._installed.values()]))

    def set_filesystem(self, mount: Mount, filesystem: Filesystem) -> None:
        """Serve a mount's names with another filesystem."""
        new = dataclasses.replace(mount, filesystem=filesystem)
        with self.lock:
            self._registered, self._installed = (
                {name: new if old is mount else old for name, old in table.items()}
                for table in (self._registered, self._installed)
            )


def _checked_names(plugin: Plugin) -> list[str]:
    for scheme in plugin.schemes:
        check_scheme(scheme)
    names = [name for scheme in plugin.schemes for name in names_of(scheme)]
    for name in names:
        if names.count(name) > 1:
            raise AlreadyExistsError(f"scheme {name!r} is already taken by {plugin.name}")
    return names


def _fallbacks() -> dict[str, Fallback]:
    return {name: points[0].load() for name, points in _entry_points("tfio.fallbacks").items()}


REGISTRY = Registry()


def register(plugin: Plugin, *, replace: bool = False) -> None:
    """Add all of a plugin's schemes, or raise and add none.

    Args:
        plugin: A `tfio.plugin.Plugin`. After `enable_tensorflow`, TensorFlow gets a pickled copy.
        replace: Take over names that are in use, even by an installed or built-in plugin.
            Replacing a scheme takes its aliases too, so `s3a://` follows `s3://` and plain paths
            follow `file://`. Replacing an alias takes only that name. Open files stay with the
            old plugin, and nothing that was cached from it is served.

    Raises:
        AlreadyExistsError: A name is in use, and `replace` is false.
        InvalidArgumentError: `plugin` is not a plugin, or a name is not a valid scheme name.
        FailedPreconditionError: A scheme lacks an operation that it declares, has another ABI
            version, or can't be copied to TensorFlow's helper process.
    """
    REGISTRY.register(plugin, replace=replace)


def unregister(scheme: str) -> None:
    """Remove a scheme that `register` or `load_library` added, with all its aliases.

    If it had replaced an installed or built-in plugin, that one serves the names again. Open
    files keep working, and the plugin's other schemes stay. It applies to TensorFlow too.

    Args:
        scheme: The scheme's name or one of its aliases, such as "s3".

    Raises:
        NotFoundError: There is no such scheme.
        FailedPreconditionError: The scheme comes from an installed plugin.
    """
    REGISTRY.unregister(scheme)


def schemes() -> list[str]:
    """Return the sorted names and aliases of all registered and installed schemes.

    No plugin is loaded to answer. fsspec's protocols are listed only once they have been used.
    """
    return REGISTRY.schemes()
