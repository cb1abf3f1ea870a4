"""Wraps TensorFlow's public functions, for tfio's schemes only. Import this after TensorFlow."""

from __future__ import annotations

import functools
import inspect
import operator
import os
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfio.bridge.host import hidden_errors, loads, saves
from tfio.bridge.host.shim_library import is_routable
from tfio.bridge.host.wrapping import Function, wrap_in_place

_SCHEME = re.compile(r"([^/:]+):(//?)")
_Handler = Callable[[Function, str, dict[str, Any]], Any]


def _unchanged(original: Function, path: str, arguments: dict[str, Any]) -> Any:
    return original(**arguments)


def _at_one_commit(parameter: str) -> tuple[str, _Handler]:
    return parameter, functools.partial(loads.at_one_commit, parameter)


# Name under `tf` -> the parameter that takes the path, and what to do with a URI.
_WRAPPED: dict[str, tuple[str, _Handler]] = {
    "io.gfile.isdir": ("path", hidden_errors.is_directory),
    "io.gfile.copy": ("dst", hidden_errors.transfer),
    "io.gfile.rename": ("dst", hidden_errors.transfer),
    "train.get_checkpoint_state": ("checkpoint_dir", hidden_errors.checkpoint_state),
    "compat.v1.train.NewCheckpointReader": ("filepattern", hidden_errors.checkpoint_reader),
    "saved_model.save": ("export_dir", saves.save_model),
    "compat.v1.train.Saver.save": ("save_path", saves.save_with_graph),
    "__internal__.saved_model.load_partial": ("export_dir", loads.load_model),
    "train.Checkpoint.read": _at_one_commit("save_path"),
    "train.load_checkpoint": _at_one_commit("ckpt_dir_or_file"),
    # Given a URI that can't be routed, these would find nothing, or write to the local disk.
    "io.gfile.exists": ("path", _unchanged),
    "io.gfile.glob": ("pattern", _unchanged),
    "io.gfile.mkdir": ("path", _unchanged),
    "io.gfile.makedirs": ("path", _unchanged),
    "io.write_file": ("filename", _unchanged),
    "summary.create_file_writer": ("logdir", _unchanged),
}


def install(is_ours: Callable[[str], bool]) -> None:
    """Call once. `is_ours` says whether a scheme is tfio's, whether routable or not."""
    for name, (parameter, handler) in _WRAPPED.items():
        function = operator.attrgetter(name)(tf)
        wrap_in_place(function, functools.partial(_routing, is_ours, parameter, handler))


def _routing(
    is_ours: Callable[[str], bool], parameter: str, handler: _Handler, original: Function
) -> Function:
    signature = inspect.signature(original)
    position = list(signature.parameters).index(parameter)

    def route(*args: Any, **kwargs: Any) -> Any:
        value = args[position] if position < len(args) else kwargs.get(parameter)
        path = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
        match = _SCHEME.match(path)
        if not match or not is_ours(scheme := match[1].lower()):
            return original(*args, **kwargs)
        if not is_routable(scheme):
            remedy = "give the scheme an alias with only letters, digits and dots, and use that"
        elif match[2] == "/":
            remedy = f"write {scheme}:// in a str, since pathlib drops one slash"
        else:
            return handler(original, path, signature.bind(*args, **kwargs).arguments)
        message = f"TensorFlow would take this {scheme}: URI for a local path: {remedy}"
        raise tf.errors.InvalidArgumentError(None, None, message)

    return route
