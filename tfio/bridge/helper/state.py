"""What a program has set up in code, and how the helper applies it."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from tfio.bridge.helper import fsspec_state
from tfio.core import settings
from tfio.core.errors import FailedPreconditionError, as_error
from tfio.core.interface import Filesystem, Plugin, Scheme, Stat
from tfio.core.mount import MountKey, mounts_of
from tfio.core.registry import IN_CODE, REGISTRY

_log = logging.getLogger("tfio")


@dataclass(frozen=True)
class State:
    """Users' objects stay pickled until the import path that they need is in place."""

    import_path: list[str] = field(default_factory=list)
    log_level: int = logging.WARNING
    overrides: bytes = pickle.dumps({})
    fsspec: fsspec_state.Snapshot = field(default_factory=dict)
    plugins: Mapping[int, bytes] = field(default_factory=dict)  # By `Mount.registration`.
    mounts: Mapping[str, MountKey] = field(default_factory=dict)  # By scheme name or alias.


class _Unloadable(Filesystem):
    """Holds the names of a plugin that failed to load, lest the one it replaced get its files."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def translate_name(self, uri: str) -> str:
        raise FailedPreconditionError(f"its plugin fails to load in this worker: {self._reason}")

    def stat(self, path: str) -> Stat:
        raise FailedPreconditionError(self._reason)


def load(state: State, *, strict: bool = True) -> None:
    """Apply `state`. A plugin that can't be rebuilt raises if `strict`, and otherwise on use."""
    with REGISTRY.lock:
        sys.path += [entry for entry in state.import_path if entry not in sys.path]
        _log.setLevel(state.log_level)
        mounts = {mount.key: mount for mount in REGISTRY.registered().values()}
        for registration, name in state.mounts.values():
            if (registration, name) in mounts:
                continue
            try:
                new = mounts_of(pickle.loads(state.plugins[registration]), IN_CODE, registration)
            except Exception as error:
                if strict:
                    raise
                plugin = Plugin(name, [Scheme(name, _Unloadable(str(as_error(error))))])
                new = mounts_of(plugin, IN_CODE, registration)
            mounts = {mount.key: mount for mount in new} | mounts
        REGISTRY.set_registered({name: mounts[key] for name, key in state.mounts.items()})
        settings.set_overrides(pickle.loads(state.overrides))
        fsspec_state.apply(state.fsspec)


class Program:
    """Keeps the helper's environment and state equal to those of the program that it serves."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._generation = 0
        self._failure: str | None = None

    def require_loaded(self) -> None:
        """Without its settings, the program's files would go to another endpoint, or lack a key."""
        if failure := self._failure:
            raise FailedPreconditionError(f"the settings fail to load in the helper: {failure}")

    def set_up(self, generation: int, environment: bytes, state: memoryview) -> None:
        """Apply what each connection sends, unless it is outdated."""
        with self._lock:
            if generation <= self._generation:
                return
            _set_environment(environment)
            self._generation = generation
            try:
                if state:  # A program that is not Python has only its environment.
                    load(pickle.loads(state), strict=False)
                self._failure = None
            except Exception as error:
                self._failure = str(as_error(error))


def _set_environment(environment: bytes) -> None:
    pairs = (variable.partition(b"=") for variable in environment.split(b"\0"))
    variables = {name: value for name, _, value in pairs if name}
    with contextlib.suppress(OSError):  # The folder has been deleted.
        os.chdir(variables.pop(b"_TFIO_WORKING_DIRECTORY", b"."))
    for name in os.environb.keys() - variables.keys():
        del os.environb[name]
    os.environb.update(variables.items() - os.environb.items())
