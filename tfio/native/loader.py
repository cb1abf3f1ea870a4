"""Loading a plugin from a shared library."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import itertools
import logging
import mmap
import os
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from tfio.core.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, as_error
from tfio.core.fork import PerProcess
from tfio.core.interface import Plugin
from tfio.core.registry import REGISTRY
from tfio.core.uri import PathArg
from tfio.native import abi
from tfio.native.calls import HOST, call
from tfio.native.tables import read_record, read_scheme
from tfio.native.tensorflow import linking, registration

_ENTRY_POINT = "tfio_init_plugin"
_log = logging.getLogger("tfio")


@dataclass(frozen=True)
class _LibraryPlugin(Plugin):
    path: str
    for_tensorflow: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_schemes, (self.path, _names(self))


_lock = PerProcess(threading.RLock)  # So that a library is initialised once.


def plugin_from_library(path: PathArg) -> Plugin:
    """Return the `Plugin` in the shared library `path`, without registering it.

    Return this from a package's entry point. The errors are those of `tfio.load_library`.
    """
    return _whole_library(path)


def _whole_library(path: PathArg) -> _LibraryPlugin:
    file = os.path.realpath(path)
    try:
        with _lock.get():
            return _read_library(file)
    except Exception as error:
        raise as_error(error, file)  # noqa: B904


def load_library(
    path: PathArg, *, schemes: Collection[str] | None = None, replace: bool = False
) -> Plugin:
    """Register the schemes of the C plugin at the local `path`, and return them as a `Plugin`.

    They are all registered, or none. Loading the same file again does nothing.

    Args:
        path: A library built for tfio or, if TensorFlow is installed, for TensorFlow.
        schemes: The names of those to register. The default is all of them, except that a
            TensorFlow plugin leaves out those that are in use, with a warning in the `tfio` log.
        replace: Take over names that are in use, as `tfio.register` does.

    Raises:
        NotFoundError: There is no such file.
        FailedPreconditionError: It is not a plugin, has another ABI, lacks an operation, or needs
            TensorFlow, which is not installed.
        InvalidArgumentError: It has no scheme, lacks one of `schemes`, or a name is not valid.
        AlreadyExistsError: Another plugin has one of the schemes, and `replace` is false.
    """
    with _lock.get():
        whole = _whole_library(path)
        loaded = _names_served_by(whole.path)
        taken: list[str] = []
        if schemes is None:
            if whole.for_tensorflow and not replace:
                in_use = {"", *REGISTRY.schemes()} - loaded
                taken = [name for name in _names(whole) if name in in_use]
            # With none left, `register` says who has them.
            schemes = [name for name in _names(whole) if name not in taken] or taken
        plugin = _with_schemes(whole.path, schemes)
        if new := [name for name in _names(plugin) if name not in loaded]:
            REGISTRY.register(_with_schemes(whole.path, new), replace=replace)
            if taken:
                _log.warning(
                    "%r does not serve the schemes %s, which are in use. To choose, pass "
                    "schemes=[...] and replace=True to load_library",
                    *(whole.name, taken),
                )
    return plugin


def _names(plugin: Plugin) -> list[str]:
    return [scheme.name.lower() for scheme in plugin.schemes]


def _names_served_by(file: str) -> set[str]:
    serving = {mount.key[1]: mount for mount in REGISTRY.mounts()} | REGISTRY.registered()
    return {
        name
        for name, mount in serving.items()
        if isinstance(mount.plugin, _LibraryPlugin) and mount.plugin.path == file
    }


def _with_schemes(path: str, names: Collection[str]) -> Plugin:
    whole = _whole_library(path)
    if isinstance(names, str) or not names:
        raise InvalidArgumentError(f"schemes must be a list of names, not {names!r}")
    wanted = {str(name).lower() for name in names}
    if unknown := sorted(wanted.difference(_names(whole))):
        raise InvalidArgumentError(f"it has no scheme {unknown[0]!r}, only {_names(whole)}", path)
    chosen = [scheme for scheme in whole.schemes if scheme.name.lower() in wanted]
    return whole if chosen == whole.schemes else dataclasses.replace(whole, schemes=chosen)


def _is_for_tensorflow(file: str) -> bool:
    """Looks for the entry points' names, since such a library can't be loaded to be asked."""
    if not os.path.getsize(file):
        return False
    with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as content:
        theirs, ours = (f"{name}\0".encode() for name in (registration.ENTRY_POINT, _ENTRY_POINT))
        return content.find(theirs) >= 0 and content.find(ours) < 0


def _open_library(file: str, opener: Callable[[str], ctypes.CDLL], entry_point: str) -> ctypes.CDLL:
    try:
        library = opener(file)
    except FailedPreconditionError:
        raise
    except OSError as error:
        reason = str(error).removeprefix(f"{file}: ")
        if entry_point != _ENTRY_POINT and "undefined symbol" in reason:
            reason += "; it may have been built for another release of TensorFlow"
        raise FailedPreconditionError(f"can't be loaded as a library: {reason}") from None
    if not hasattr(library, entry_point):
        raise FailedPreconditionError(f"the library does not export {entry_point}")
    return library


@functools.cache
def _read_library(file: str) -> _LibraryPlugin:
    if not os.path.isfile(file):
        raise NotFoundError("there is no such library file")
    if _is_for_tensorflow(file):
        library = _open_library(file, linking.open_with_tensorflow, registration.ENTRY_POINT)
        schemes = registration.read_schemes(library)
        return _LibraryPlugin(os.path.basename(file), schemes, path=file, for_tensorflow=True)
    # Local, so that neither its symbols nor those of its dependencies reach other libraries.
    opener = functools.partial(ctypes.CDLL, mode=ctypes.RTLD_LOCAL)
    library = _open_library(file, opener, _ENTRY_POINT)
    address = call(abi.InitPlugin((_ENTRY_POINT, library)), HOST)
    if not address:
        raise FailedPreconditionError(f"{_ENTRY_POINT} returned no plugin")
    record = read_record(abi.Plugin, address, "the plugin record")
    if not record.deallocate:
        raise FailedPreconditionError("the plugin has no deallocate function")
    if not record.schemes or not record.schemes[0]:
        raise InvalidArgumentError("the plugin has no schemes")
    addresses = itertools.takewhile(bool, (record.schemes[index] for index in itertools.count()))
    return _LibraryPlugin(
        os.fsdecode(record.name or os.path.basename(file)),
        [read_scheme(scheme, record) for scheme in addresses],
        path=file,
        version=os.fsdecode(record.version or ""),
    )
