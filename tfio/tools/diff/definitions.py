"""Comparing what two models do with their weights: graphs, Keras's configuration, and metadata."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tfio.core.uri import join
from tfio.formats import graph_digest, json_text, keras, limits, messages
from tfio.formats.keras import config as keras_config
from tfio.io.equality import same_bytes
from tfio.io.read.reader import Reader
from tfio.tensors.archives.members import members
from tfio.tensors.layouts.base import Contents
from tfio.tensors.layouts.saved_model import model_file
from tfio.tensors.probes import named_beside, parsing, read_whole
from tfio.tools.diff.files import as_asset, is_unzipped_keras
from tfio.tools.diff.report import Comparison, Difference, only_in_one

TEXT_GRAPH = "saved_model.pbtxt"
_TIME_OF_SAVING = re.compile(r"(?i)(^|[_.])(date|timestamp|date_saved|(created|saved)(_at)?)\Z")


def changes_in(
    what: str, before: Mapping[str, str | None], after: Mapping[str, str | None]
) -> Iterator[Difference]:
    """What was added, removed or changed, given each side's descriptions by name."""
    yield from only_in_one(what, before, after)
    for name in sorted(before.keys() & after.keys()):
        if before[name] != after[name]:
            yield Difference(what, name, "changed", before[name], after[name])


def compare_graphs(old: Contents, new: Contents) -> Comparison:
    graph_files = [model_file(side.location) for side in (old, new)]
    if same_bytes(*(file.uri for file in graph_files)):
        return Comparison()
    if any(file.uri.endswith(TEXT_GRAPH) for file in graph_files):
        return Comparison(undecided=(TEXT_GRAPH,))
    before, after = map(_digests, graph_files)
    changed = []
    for tags in sorted(before.keys() & after.keys()):
        ours, theirs = before[tags], after[tags]
        names = sorted(name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name])
        # The rest of the graph changes along with any signature, which says more.
        changed += [f"[{tags}] {name}".strip() for name in list(filter(None, names)) or names]
    return Comparison(tuple(Difference("graph", name, "changed") for name in changed))


def _digests(file: Reader) -> dict[str, dict[str, str]]:
    with parsing(file):
        return graph_digest.digests(read_whole(file, limits.MESSAGE_BYTES))


def metadata_changes(old: Contents, new: Contents) -> Iterator[Difference]:
    if old.source and new.source and old.location.kind == new.location.kind:
        before, after = (
            {
                key: value
                for key, value in source.metadata.items()
                if not _TIME_OF_SAVING.search(key)
            }
            for source in (old.source, new.source)
        )
        yield from changes_in("metadata", before, after)


class _Keras(NamedTuple):
    format: str
    config: dict[str, Any]
    members: Mapping[str, str] | None = None  # digests of the other files in a zip


def keras_changes(old: Contents, new: Contents) -> Iterator[Difference]:
    """Nothing, unless both are whole Keras models and not only weights."""
    if not (before := _keras_model(old)) or not (after := _keras_model(new)):
        return
    same_format = before.format == after.format
    for path, *values in keras_config.changes(before.config, after.config, same_format=same_format):
        change = "added" if values[0] is None else "removed" if values[1] is None else "changed"
        yield Difference("config", path, change, values[0], values[1])
    if before.members is not None and after.members is not None:
        for item in changes_in("file", before.members, after.members):
            yield as_asset(Difference(item.what, item.name, item.change))


def _keras_model(model: Contents) -> _Keras | None:
    location = model.location
    if model.graphs:
        return _from_saved_model(location.uri)
    if location.kind != "keras":
        return None
    file = location.probes.open(location.uri)
    with parsing(file):
        if (kind := keras.container(file.read)) == "zip":
            return _from_zip(file)
        if kind == "hdf5" and (found := _from_hdf5(file)):
            return found
    if is_unzipped_keras(model) and (config := Reader.find(named_beside(file.uri, keras.CONFIG))):
        with config, parsing(config):
            return _Keras("keras", json_text.decode_object(read_whole(config, limits.JSON_BYTES)))
    return None


def _from_zip(file: Reader) -> _Keras:
    config, digests = {}, {}
    for member in members(file, "zip"):
        if member.name == keras.CONFIG:
            config = json_text.decode_object(member.read(limits.JSON_BYTES))
        elif member.name not in (*keras.WEIGHTS_IN_ZIP, keras.METADATA):
            digest = hashlib.sha256()
            for chunk in member.chunks():
                digest.update(chunk)
            digests[member.name] = digest.hexdigest()
    return _Keras("keras", config, digests)


def _from_hdf5(file: Reader) -> _Keras | None:
    from tfio.tensors.keras import datasets  # needs pyfive
    from tfio.tensors.keras.volume import Volume

    attributes = datasets.root_group(datasets.metadata_of(Volume(file, 0, file.size))).attributes
    if not isinstance(model := attributes.get("model_config"), str):
        return None
    config = json_text.decode_object(model)
    if isinstance(training := attributes.get("training_config"), str):
        config["training_config"] = json_text.decode_object(training)
    return _Keras("hdf5", config)


def _from_saved_model(folder: str) -> _Keras | None:
    if not (file := Reader.find(join(folder, "keras_metadata.pb"))):
        return None
    with file, parsing(file):
        for node in messages.parse("KerasMetadata", read_whole(file, limits.JSON_BYTES)).nodes:
            if node.node_path == "root":
                found = json_text.decode_object(node.metadata)
                kept = ("class_name", "config", "training_config")
                return _Keras("saved_model", {key: found[key] for key in kept if key in found})
    return None
