"""Keeps the helper and TensorFlow up to date with this process's settings and plugins."""

from __future__ import annotations

import contextlib
import logging
import pickle
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import cloudpickle

from tfio.bridge.helper import fsspec_state, state
from tfio.bridge.host import shim_library
from tfio.bridge.host.shim_library import is_routable
from tfio.core.errors import AlreadyExistsError, FailedPreconditionError
from tfio.core.fork import PerProcess
from tfio.core.mount import Mount
from tfio.core.registry import REGISTRY
from tfio.core.settings import Overrides

_STAY_WITH_TENSORFLOW = {"", "file", "gs"}  # If it has a filesystem for them.
_log = logging.getLogger("tfio")


def schemes_in_tensorflow() -> set[str]:
    import tensorflow as tf

    return set(tf.io.gfile.get_registered_schemes())


class Forwarder:
    def __init__(self) -> None:
        self._state = state.State()
        self.unroutable: set[str] = set()
        self.served: set[str] = set()
        self._lock = PerProcess(threading.RLock)
        shim_library.set_state(pickle.dumps(self._state))

    def forward_settings(self, overrides: Overrides) -> None:
        with self._lock.get(), _refusing("the settings"):
            self._apply(replace(self._state, overrides=cloudpickle.dumps(dict(overrides))))

    def forward_mounts(self, changes: Mapping[str, Mount | None]) -> None:
        """Mirror one call of `register` or `unregister`: the new mount of each name, or None."""
        names = [name for name in changes if changes[name] or name in REGISTRY.installed_schemes()]
        added = {mount.registration: mount.plugin for mount in changes.values() if mount}
        what = "".join(f"the plugin {plugin.name!r}" for plugin in added.values()) or "the change"
        with self._lock.get():
            self._check_free(names)
            with _refusing(what):
                mounts = {n: key for n, key in self._state.mounts.items() if n not in changes}
                mounts |= {name: mount.key for name, mount in changes.items() if mount}
                plugins = {
                    number: self._state.plugins.get(number) or cloudpickle.dumps(added[number])
                    for number in {number for number, _ in mounts.values()}
                }
                self._apply(replace(self._state, plugins=plugins, mounts=mounts))
            self.serve(names)

    def _apply(self, new: state.State) -> None:
        level = _log.getEffectiveLevel()
        new = replace(new, import_path=shim_library.import_path(), log_level=level)
        new = replace(new, fsspec=fsspec_state.take())
        try:
            shim_library.invoke(state.load, new)
            self._state = new
        finally:  # After a failure or Ctrl-C, this takes the helper back to the old state.
            shim_library.set_state(pickle.dumps(self._state))

    def _check_free(self, names: Iterable[str]) -> None:
        others = schemes_in_tensorflow() - self.served - _STAY_WITH_TENSORFLOW
        if taken := sorted(others.intersection(names)):
            raise AlreadyExistsError(
                f"TensorFlow already has a filesystem for {', '.join(taken)}. "
                "If it comes from tensorflow_io, don't import that package"
            )

    def serve(self, names: Iterable[str]) -> None:
        """Have TensorFlow send these schemes to the helper."""
        seen = self.served | self.unroutable
        new = sorted(set(names) - seen - (_STAY_WITH_TENSORFLOW & schemes_in_tensorflow()))
        self._check_free(new)
        for name in new:
            if not is_routable(name):
                _log.warning(
                    "TensorFlow can't use %s://: its scheme names hold only letters, digits and "
                    "dots. Give the scheme such an alias",
                    name,
                )
        if routable := set(filter(is_routable, new)):
            try:
                shim_library.register_schemes(sorted(routable))
            except Exception as error:
                raise FailedPreconditionError(f"TensorFlow refused the shim: {error}") from error
            if missing := sorted(routable - schemes_in_tensorflow()):
                raise FailedPreconditionError(f"TensorFlow did not take {', '.join(missing)}")
        self.served |= routable
        self.unroutable |= set(new) - routable


@contextlib.contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise FailedPreconditionError(
            f"{what} can't reach TensorFlow's helper process, where plugins run: {error}"
        ) from error
