"""Keeps the files that TensorFlow opens one by one to a single version of their model."""

from __future__ import annotations

import contextlib
import secrets
import threading
from typing import Any

from tfio.bridge.helper import loads
from tfio.bridge.host.errors import tensorflow_errors
from tfio.bridge.host.shim_library import invoke
from tfio.bridge.host.wrapping import Function
from tfio.core.errors import Error
from tfio.io.places import pinned


def at_one_commit(parameter: str, original: Function, path: str, arguments: dict[str, Any]) -> Any:
    """A branch or tag may move meanwhile."""
    with tensorflow_errors():
        fixed = pinned(path)
    return original(**(arguments if fixed == path else arguments | {parameter: fixed}))


def load_model(original: Function, folder: str, arguments: dict[str, Any]) -> Any:
    """`load_partial`, on which `tf.saved_model.load` and Keras build. See helper/loads.py."""
    token, thread = secrets.token_hex(8), threading.get_ident()
    skips = getattr(arguments.get("options"), "experimental_skip_checkpoint", False)
    try:
        with tensorflow_errors():
            fixed = pinned(folder)
            invoke(loads.begin, token, fixed, thread, has_variables=not skips)
        model = original(**(arguments if fixed == folder else arguments | {"export_dir": fixed}))
        with tensorflow_errors():
            invoke(loads.confirm, token)
        return model
    finally:
        with contextlib.suppress(Error):  # A helper that has died remembers nothing.
            invoke(loads.end, token)
