"""`tfio run` puts this folder on PYTHONPATH, so that every Python process starts here.

It waits for TensorFlow or Keras to be imported, and costs any other process next to nothing.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any


class _EnableAfterImport:
    """A finder that finds nothing itself, and adds a step to loading TensorFlow and Keras."""

    def __init__(self) -> None:
        self._gcs = os.environ.get("_TFIO_RUN_GCS") == "1"

    def find_spec(self, name: str, *where: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in ("tensorflow", "keras", "tf_keras", "keras_hub"):
            return None
        specs = (finder.find_spec(name, *where) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        if loader is not None:
            load = self._load_tensorflow if name == "tensorflow" else self._load_keras
            execute = loader.exec_module
            loader.exec_module = lambda module: load(execute, module)
        return spec

    def _load_tensorflow(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        enable = _import_from_tfio("tfio.bridge.host.enable")
        with enable.importing_tensorflow(gcs=self._gcs):
            execute(module)
        enable.enable_tensorflow(gcs=self._gcs)

    def _load_keras(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        entry_points = _import_from_tfio("tfio.bridge.host.keras.entry_points")
        execute(module)
        entry_points.serve(module)


def _import_from_tfio(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        # Without the schemes, a job would find no checkpoint and start from nothing.
        raise RuntimeError(
            f"tfio run: {sys.executable} can't import tfio ({error}): install it there"
        ) from error


def _run_the_sitecustomize_that_this_one_hides() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _EnableAfterImport())
    _run_the_sitecustomize_that_this_one_hides()
