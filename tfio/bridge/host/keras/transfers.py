"""Keras works on a temporary copy. This says which files form its model, and moves them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from tfio.core import uri as uris
from tfio.core.errors import DataLossError, InvalidArgumentError
from tfio.formats import limits
from tfio.formats.keras import CONFIG, METADATA, WEIGHTS
from tfio.formats.keras.index import decode_index
from tfio.io import files
from tfio.io.read.reader import Reader
from tfio.io.runtime.temporary import private_folder
from tfio.io.trees import scan
from tfio.tensors.layouts.pending import view_if_pending
from tfio.tensors.probes import Probes, errors_name, is_url, named_beside, read_whole, split_query
from tfio.tools.fetch import Snapshot
from tfio.writing import markers
from tfio.writing.commit import replace

_INDEX = ".weights.json"
FILE_SUFFIXES = (".keras", ".h5", ".hdf5", _INDEX)


@contextlib.contextmanager
def temporary_path(uri: str) -> Iterator[Path]:
    """A path in a temporary folder. It keeps the name, since Keras chooses the format by it."""
    name = uris.basename(split_query(uri)[0])
    name = unquote(name) if is_url(uri) else name
    with private_folder() as folder:
        yield Path(folder, name if uris.is_plain_name(name) else "model")


def store(local: Path, uri: str) -> None:
    """Store what Keras wrote at `local`, and any files that it wrote beside it."""
    if local.is_dir():
        tree = scan(str(local))
        replace(uri, tree.sources(), directories=tree.directories)
        return
    names = set(os.listdir(local.parent))
    uncovered = names - markers.covered(names)
    if uncovered and any(name.endswith("weights.json") for name in names):
        # Keras names such shards differently, and they would be replaced under the old index.
        raise InvalidArgumentError('sharded weights need a name with one ".weights" in it', uri)
    # Where no layout knows the marker, as for an OpenVINO export, the named file goes last.
    last = {local.name} & uncovered
    for group in filter(None, [names - last, last]):
        replace(uris.parent(uri), {name: str(local.with_name(name)) for name in group})


def snapshot(uri: str, name: str, *, unzipped: bool) -> Snapshot | None:
    """The model at `uri`, to be fetched as `name`. None if it is for TensorFlow to read."""
    found = _snapshot(uri, name, unzipped)
    if not found and (view := view_if_pending(uri)):
        found = _snapshot(view, name, unzipped)
    if not found and name.endswith(FILE_SUFFIXES) and not files.isdir(uri):
        found = Snapshot.of_file(Reader.open(uri), name)  # This raises the reason.
    return found


def _snapshot(uri: str, name: str, unzipped: bool) -> Snapshot | None:
    if file := Probes().get(uri):
        if not name.endswith(_INDEX):
            return Snapshot.of_file(file, name)
        opened = [file]  # The first choice of files needs no further request.
        return Snapshot.of_model(
            uri, lambda at: _with_shards(opened.pop() if opened else Reader.open(at), name)
        )
    if unzipped and files.stat_if_visible(uris.join(uri, CONFIG)):
        return Snapshot.of_model(uri, lambda at: _unzipped(at, name))
    return None


def _with_shards(index: Reader, name: str) -> dict[str, str]:
    with index, errors_name(index.uri):
        homes = decode_index(read_whole(index, limits.SMALL_FILE_BYTES)).values()
    shards = {shard for home in homes for shard in home}
    for shard in shards:
        if not uris.is_plain_name(shard):
            raise DataLossError(f"the shard {shard!r} is not a file beside the index", index.uri)
    # Keras writes and opens a first shard even for a model without weights.
    shards = shards or {name.removesuffix(_INDEX) + "_00000.weights.h5"}
    return {name: index.uri} | {shard: named_beside(index.uri, shard) for shard in sorted(shards)}


def _unzipped(uri: str, name: str) -> dict[str, str]:
    """A model that was saved with `zipped=False`, and nothing else in its folder."""
    config = uris.join(uri, CONFIG)
    files.stat(config)
    members = [CONFIG, WEIGHTS]
    if files.exists(uris.join(uri, METADATA)):
        members.append(METADATA)
    if files.exists(uris.join(uri, "assets")):
        members += [f"assets/{asset}" for asset in scan(uris.join(uri, "assets")).files]
    return {f"{name}/{member}": named_beside(config, member) for member in members}
