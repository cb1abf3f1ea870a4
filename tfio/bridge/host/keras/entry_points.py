"""Wraps Keras's public calls that take a path. A call with a local path is passed on as it is."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import re
import sys
import types
from collections.abc import Callable
from typing import Any

import wrapt

from tfio.bridge.host.keras import calls, file_utils
from tfio.bridge.host.keras.routing import ROUTES, SCHEME, only_absence_is_caught, uri_of
from tfio.bridge.host.wrapping import MARK, Function, wrap_in_place
from tfio.core import uri as uris
from tfio.core.errors import UnimplementedError

Handler = Callable[[calls.Call], Any]

_KNOWN_MAJOR_VERSIONS = {"keras": "3", "tf_keras": "2", "keras_hub": "0"}
PACKAGES = tuple(_KNOWN_MAJOR_VERSIONS)
# Public name -> the parameter that takes the path, and what to do with a URI.
_ENTRY_POINTS: dict[str, tuple[str, Handler]] = {
    "saving.save_model": ("filepath", calls.save_model),
    "saving.save_weights": ("filepath", calls.save_weights),
    "saving.load_model": ("filepath", calls.load),
    "saving.load_weights": ("filepath", calls.load),
    "models.save_model": ("filepath", calls.save_model),
    "models.load_model": ("filepath", calls.load),
    "Model.save": ("filepath", calls.save_model),
    "Model.save_weights": ("filepath", calls.save_weights),
    "Model.load_weights": ("filepath", calls.load),
    "Model.export": ("filepath", calls.export),
    "saving.KerasFileEditor.__init__": ("filepath", calls.open_editor),
    "saving.KerasFileEditor.save": ("filepath", calls.save),
    "export.ExportArchive.write_out": ("filepath", calls.export),
    "callbacks.ModelCheckpoint.__init__": ("filepath", calls.with_uri),
    "callbacks.BackupAndRestore.__init__": ("backup_dir", calls.with_uri),
    "callbacks.CSVLogger.__init__": ("filename", calls.with_uri),
    "callbacks.TensorBoard.__init__": ("log_dir", calls.log_to_tensorboard),
    "callbacks.OrbaxCheckpoint.__init__": ("directory", calls.use_orbax),
}
_WITH_WEIGHTS = ("models.Backbone", "models.Task")
_WITHOUT_WEIGHTS = (
    *("models.Preprocessor", "tokenizers.Tokenizer"),
    *("layers.AudioConverter", "layers.ImageConverter", "layers.VideoConverter"),
)
_PRESETS: dict[str, tuple[str, Handler]] = {
    **{f"{kind}.from_preset": ("preset", calls.load_preset) for kind in _WITH_WEIGHTS},
    **{f"{kind}.from_preset": ("preset", calls.load_bare_preset) for kind in _WITHOUT_WEIGHTS},
    **{
        f"{kind}.save_to_preset": ("preset_dir", calls.save_preset)
        for kind in (*_WITH_WEIGHTS, *_WITHOUT_WEIGHTS)
    },
}
_LEGACY_FILE = re.compile(r".*(?<!\.weights)\.(h5|hdf5)", re.DOTALL)


def serve_through_bridge(is_served: Callable[[str], bool]) -> None:
    """Wrap each Keras now, or once it is imported. Calling again wraps what was missing."""
    ROUTES.bridge = is_served
    for name in PACKAGES:
        wrapt.register_post_import_hook(lambda module: _Keras(module).wrap(), name)


def serve(package: types.ModuleType) -> None:
    """Wrap one of `PACKAGES`, which is imported, so that it needs no bridge."""
    keras = _Keras(package)
    keras.wrap()
    if package.__name__ == "keras" and keras.is_known:
        ROUTES.backend = package.config.backend()
        file_utils.wrap()
        keras.replace("config.set_backend", _serving_again)


def _serving_again(function: Function) -> Function:
    def set_backend(*args: Any, **kwargs: Any) -> None:
        function(*args, **kwargs)  # This imports Keras anew.
        serve(sys.modules["keras"])

    return set_backend


class _Keras:
    def __init__(self, package: types.ModuleType) -> None:
        self._package, self._name = package, package.__name__

    @property
    def _version(self) -> str:
        return str(getattr(self._package, "__version__", "of unknown version"))

    @property
    def is_known(self) -> bool:
        return self._version.partition(".")[0] == _KNOWN_MAJOR_VERSIONS[self._name]

    def wrap(self) -> None:
        entry_points = _PRESETS if self._name == "keras_hub" else _ENTRY_POINTS
        for name, (parameter, handler) in entry_points.items():
            self.replace(name, functools.partial(self._routing, parameter, handler))
        self.replace("callbacks.CSVLogger.on_train_begin", self._storing_each_row)
        self.replace("callbacks.BackupAndRestore.on_train_begin", _keeping_the_latest_backup)

    def replace(self, name: str, make_wrapper: Callable[[Function], Function]) -> None:
        *path, attribute = name.split(".")
        owner: Any = self._package
        for step in path:
            owner = getattr(owner, step, None)
        function = owner and getattr(owner, attribute, None)
        if not function or hasattr(function, MARK):
            return
        if isinstance(owner, type) or not inspect.isfunction(function) or function.__closure__:
            is_classmethod = isinstance(owner, type) and inspect.ismethod(function)
            function = function.__func__ if is_classmethod else function
            wrapper: Any = functools.wraps(function)(make_wrapper(function))
            setattr(wrapper, MARK, True)
            setattr(owner, attribute, classmethod(wrapper) if is_classmethod else wrapper)
        else:
            wrap_in_place(function, make_wrapper)

    def _uri(self, value: object) -> str | None:
        return uri_of(value, self._name)

    def _routing(self, parameter: str, handler: Handler, function: Function) -> Function:
        name = self._name

        def route(*args: Any, **kwargs: Any) -> Any:
            values = (*args, *kwargs.values())
            paths = [os.fsdecode(v) for v in values if isinstance(v, str | os.PathLike)]
            if not any(map(SCHEME.match, paths)):
                return function(*args, **kwargs)
            bound = inspect.signature(function).bind(*args, **kwargs)
            # On other schemes, Keras 2 either stages the file itself or raises.
            if name == "keras" and handler in (calls.save_model, calls.save_weights):
                for path in itertools.filterfalse(self._uri, paths):
                    _refuse_loss(path, is_sharded=bool(bound.arguments.get("max_shard_size")))
            if not self.is_known or parameter not in bound.signature.parameters:
                for uri in filter(None, map(self._uri, paths)):
                    raise UnimplementedError(
                        f"tfio does not know how {name} {self._version} handles files: give it a "
                        "local path, from tfio.local_copy or tfio.local_output",
                        uri,
                    )
                return function(*args, **kwargs)
            if found := self._uri(bound.arguments.get(parameter)):
                return handler(calls.Call(name, function, bound, parameter, found))
            return function(*args, **kwargs)

        return route

    def _storing_each_row(self, function: Function) -> Function:
        def on_train_begin(logger: Any, *args: Any, **kwargs: Any) -> None:
            function(logger, *args, **kwargs)
            uri = self._uri(getattr(logger, "filename", None))
            if uri and not isinstance(logger.csv_file, file_utils.SyncedFile):
                logger.csv_file = file_utils.SyncedFile(uri, append=logger.append)

        return on_train_begin


def _keeping_the_latest_backup(function: Function) -> Function:
    """After an `OSError`, `BackupAndRestore` replaces its latest backup with the one before."""
    return only_absence_is_caught()(function)


def _refuse_loss(path: str, *, is_sharded: bool) -> None:
    """On a scheme that is not tfio's, these two saves would return without storing the model."""
    if uris.scheme_of(path) and (is_sharded or _LEGACY_FILE.fullmatch(path)):
        raise UnimplementedError(
            "Keras can save this format only to a plain path or to one of tfio's schemes "
            "(for Google Cloud Storage, write gcs://)",
            path,
        )
