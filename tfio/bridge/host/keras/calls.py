"""What each of Keras's calls does when its path is one of tfio's URIs."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfio.bridge.host.keras import transfers
from tfio.bridge.host.keras.routing import ROUTES, in_tensorflow, keras_errors
from tfio.bridge.host.saves import staged_model
from tfio.core import uri as uris
from tfio.core.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from tfio.formats.bundle import INDEX_SUFFIX
from tfio.io import files
from tfio.io.places import pinned
from tfio.tensors.published import checking
from tfio.tools.fetch import fetch
from tfio.versions.local_copy import local_copy
from tfio.versions.local_output import local_output

_ORBAX_SCHEME = "gs"  # Orbax does its own I/O, and may take any other URI for a local path.
_PRESET_WEIGHTS = ("*.h5", "*.safetensors", "*.bin")


@dataclass(frozen=True)
class Call:
    package: str
    function: Callable[..., Any]
    bound: inspect.BoundArguments
    parameter: str  # the one that takes the path
    uri: str

    def argument(self, name: str, default: Any = None) -> Any:
        return {**self.bound.kwargs, **self.bound.arguments}.get(name, default)

    def run(self, path: object) -> Any:
        self.bound.arguments[self.parameter] = str(path)
        return self.function(*self.bound.args, **self.bound.kwargs)


def with_uri(call: Call) -> Any:
    """Keras or TensorFlow does the work, given the `//` that pathlib has removed."""
    return call.run(call.uri)


def save_model(call: Call) -> Any:
    if call.package != "tf_keras":
        return save(call)
    import tensorflow as tf

    default = "tf" if tf.__internal__.tf2.enabled() else "h5"
    if not _is_tensorflow_format(call, default):
        return save(call)
    if not _may_write(call, call.uri):
        return None
    with staged_model(call.uri) as staging:  # Keras 2 adds a file of its own.
        return call.run(staging)


def save_weights(call: Call) -> Any:
    if not _is_tensorflow_format(call, "tf"):
        return save(call)
    return with_uri(call) if _may_write(call, call.uri + INDEX_SUFFIX) else None


def _is_tensorflow_format(call: Call, default: str) -> bool:
    """Keras 2 also saves SavedModels and checkpoints."""
    chosen = str(call.argument("save_format") or default).strip().lower()
    is_file = call.uri.endswith(transfers.FILE_SUFFIXES) or chosen not in ("tf", "tensorflow")
    return call.package == "tf_keras" and not is_file


def export(call: Call) -> Any:
    is_saved_model = str(call.argument("format", "tf_saved_model")).endswith("_saved_model")
    return with_uri(call) if is_saved_model and not ROUTES.is_direct else save(call)


def _may_write(call: Call, uri: str) -> bool:
    """Honour `overwrite=False`, for which Keras looks only at the local disk."""
    if call.argument("overwrite", True):
        return True
    prompts = importlib.import_module(f"{call.package}.src.utils.io_utils")
    with keras_errors():
        exists = files.exists(uri)
    return not exists or bool(prompts.ask_to_proceed_with_overwrite(uris.hide_secrets(uri)))


def save(call: Call) -> Any:
    target = call.uri
    if call.argument("max_shard_size") and target.endswith(".weights.h5"):
        target = target.removesuffix(".h5") + ".json"  # What Keras writes under this name.
    if not _may_write(call, target):
        return None
    with transfers.temporary_path(call.uri) as local:
        result = call.run(local)
        with keras_errors():
            transfers.store(local, call.uri)
    return result


def load(call: Call) -> Any:
    with transfers.temporary_path(call.uri) as local:
        with keras_errors(), checking(uri := pinned(call.uri)):
            snapshot = transfers.snapshot(uri, local.name, unzipped=call.package == "keras")
            fetched = snapshot and fetch(snapshot, local.parent)
        if not fetched:  # It is a SavedModel, a checkpoint, or a mistake for Keras to explain.
            if call.package == "keras":
                _refuse_folder(call.uri)
            return with_uri(call)
        try:
            return call.run(local)
        except Exception:
            fetched.drop_cached()  # It may have arrived damaged from a store without checksums.
            raise


def _refuse_folder(uri: str) -> None:
    """Keras 3 would give one that has numbered folders to Orbax."""
    with keras_errors():
        is_folder = uris.scheme_of(uri) != _ORBAX_SCHEME and files.isdir(uri)
    if is_folder:
        raise InvalidArgumentError(
            "this folder is no unzipped Keras model: load a SavedModel with "
            "keras.layers.TFSMLayer, and an Orbax checkpoint through tfio.local_copy",
            uri,
        )


def open_editor(call: Call) -> None:
    load(call)
    call.argument("self").filepath = call.uri


def log_to_tensorboard(call: Call) -> Any:
    """If TensorFlow is installed, Keras has it write the events, whatever the backend."""
    if not importlib.util.find_spec("tensorflow"):
        return with_uri(call)
    importlib.import_module("tensorflow")  # Under `tfio run`, this enables the bridge.
    if not in_tensorflow(uris.scheme_of(call.uri)):
        problem = "TensorFlow writes these logs, so call tfio.enable_tensorflow() first"
        raise FailedPreconditionError(problem, call.uri)
    return with_uri(call)


def use_orbax(call: Call) -> Any:
    if uris.scheme_of(call.uri) != _ORBAX_SCHEME:
        problem = "Orbax can't use this scheme: use ModelCheckpoint, or tfio.local_output"
        raise UnimplementedError(problem, call.uri)
    return with_uri(call)


def save_preset(call: Call) -> Any:
    with keras_errors(), local_output(uris.join(call.uri, "")) as path:
        return call.run(path)


def load_preset(call: Call) -> Any:
    if not call.argument("load_weights", True):
        return load_bare_preset(call)
    with keras_errors(), local_copy(call.uri) as path:
        return call.run(path)


def load_bare_preset(call: Call) -> Any:
    with keras_errors(), local_copy(call.uri, exclude=_PRESET_WEIGHTS) as path:
        return call.run(path)
