"""Makes one replacement of the saves in which TensorFlow writes a graph beside its variables.

TensorFlow is given a staging folder inside the target. Only small files end up there, since the
helper stores the data files under fresh names at their final place (see helper/bundles.py).
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

from tfio.bridge.host.errors import tensorflow_errors
from tfio.bridge.host.wrapping import Function
from tfio.core import uri as uris
from tfio.core.defaults import ABSENT, ignoring
from tfio.core.errors import AbortedError, Code
from tfio.formats import limits
from tfio.formats.bundle import INDEX_SUFFIX
from tfio.formats.saved_model import decode_meta_graphs
from tfio.io import files
from tfio.io.read.reader import Reader
from tfio.io.runtime.cleanup import clean_up
from tfio.io.runtime.pool import run_all
from tfio.io.trees import Tree, scan
from tfio.tensors.layouts import journal
from tfio.tensors.layouts.saved_model import FINGERPRINT, GRAPH_FILES, VARIABLES
from tfio.tensors.probes import read_whole
from tfio.writing.commit import replace
from tfio.writing.indexes import shards_named
from tfio.writing.replacement import RACE, prepare_folder
from tfio.writing.selection import Stored

_BESIDE_GRAPH = (FINGERPRINT, "keras_metadata.pb", "debug/saved_model_debug_info.pb")


def save_model(original: Function, folder: str, arguments: dict[str, Any]) -> Any:
    """`tf.saved_model.save`."""
    with staged_model(folder) as staging:
        return original(**arguments | {"export_dir": staging})


def staged_model(folder: str) -> contextlib.AbstractContextManager[str]:
    """Yields where to write a SavedModel, which replaces the one in `folder` as the block ends."""
    if journal.is_temporary(folder):
        return contextlib.nullcontext(folder)
    return _staged(folder, GRAPH_FILES[0], VARIABLES, [*GRAPH_FILES, *_BESIDE_GRAPH])


def save_with_graph(original: Function, path: str, arguments: dict[str, Any]) -> Any:
    """`tf.compat.v1.train.Saver.save`, which would write its `.meta` after naming the prefix."""
    import tensorflow as tf

    saver, session = arguments["self"], arguments.get("sess")
    definition = saver.saver_def
    has_graph = arguments.get("write_meta_graph", True) and not tf.executing_eagerly()
    if not (has_graph and session and definition and definition.version == definition.V2):
        return original(**arguments)
    options = {k: arguments.get(k, False) for k in ("strip_default_attrs", "save_debug_info")}

    def run(fetches: Any, feed: dict[str, str] | None = None) -> Any:
        if feed is None:
            return session.run(fetches)  # The global step.
        prefix = feed[definition.filename_tensor_name]
        folder, _, name = prefix.rpartition("/")
        graph = f"{name}.{arguments.get('meta_graph_suffix', 'meta')}"
        with tensorflow_errors():
            prepare_folder(folder)
        with _staged(folder, name + INDEX_SUFFIX, name, [graph, f"{name}.debug"]) as staging:
            session.run(fetches, {definition.filename_tensor_name: f"{staging}/{name}"})
            with session.graph.as_default():
                saver.export_meta_graph(f"{staging}/{graph}", **options)
        return os.fsencode(prefix)

    stand_in = _session_class()()
    stand_in.run = run
    return original(**arguments | {"sess": stand_in, "write_meta_graph": False})


@functools.cache
def _session_class() -> type:
    """Passes for a session, and owns nothing."""
    import tensorflow as tf

    members = dict.fromkeys(["__init__", "__del__"], lambda _: None)
    return type("Session", (tf.compat.v1.Session,), members)


@contextlib.contextmanager
def _staged(folder: str, marker: str, prefix: str, usual: list[str]) -> Iterator[str]:
    """`prefix` is that of the variables. `usual` are the other files that may be written."""
    staging, index = journal.staged_name(uris.join(folder, marker)), prefix + INDEX_SUFFIX
    try:
        yield staging
        with tensorflow_errors():
            tree = _listing(staging)
            names = tree.files if tree else _written_without_listing(staging, usual)
            # The index came first, so it is gone if another saver has swept any of the folder.
            if not (shards := shards_named(index, uris.join(staging, index))):
                raise AbortedError(RACE, folder)
    except BaseException:
        clean_up(staging, lambda: _remove(staging))
        raise
    contents = {name: Stored(uris.join(staging, name)) for name in [*names, index]}
    contents |= {shard: Stored(uris.join(folder, shard)) for shard in sorted(shards)}
    directories = (tree.directories if tree else [""]) if marker in GRAPH_FILES else []
    with tensorflow_errors():
        replace(folder, contents, directories=directories)


def _listing(staging: str) -> Tree | None:
    with ignoring(Code.NOT_FOUND, Code.PERMISSION_DENIED, Code.UNIMPLEMENTED):
        return scan(staging)
    return None


def _written_without_listing(staging: str, usual: list[str]) -> list[str]:
    stats = run_all(files.stat_if_visible, [uris.join(staging, name) for name in usual])
    names = [name for name, stat in zip(usual, stats, strict=True) if stat]
    if GRAPH_FILES[0] in names:
        with Reader.open(uris.join(staging, GRAPH_FILES[0])) as file:
            graphs = decode_meta_graphs(read_whole(file, limits.MESSAGE_BYTES), text=False)
        names += {f"assets/{name}" for graph in graphs for name in graph.assets}
    return names


def _remove(staging: str) -> None:
    with ignoring(*ABSENT):
        files.delete_tree(staging)
