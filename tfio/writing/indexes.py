"""Which shards an index names. A listing can't tell: it may be stale, refused or ambiguous."""

from __future__ import annotations

import posixpath

from tfio.core.defaults import ABSENT, ignoring
from tfio.core.errors import Code
from tfio.formats import bundle, limits
from tfio.formats.keras.index import decode_index
from tfio.tensors.probes import Probes
from tfio.writing import markers

_UNREADABLE = (*ABSENT, Code.ABORTED, Code.DATA_LOSS, Code.UNIMPLEMENTED)


def shards_named(name: str, uri: str) -> set[str]:
    """The shards of the index `name`, whose content is at `uri`. They are spelled as `name` is.

    Any other file has none, and so has an index that can't be read.
    """
    if not name.endswith((bundle.INDEX_SUFFIX, ".json")) or not markers.is_marker(name):
        return set()
    with ignoring(*_UNREADABLE):
        if file := Probes().get(uri):
            with file:
                return _decode(name, file.read(0, limits.INDEX_BYTES + 1))
    return set()


def _decode(name: str, content: bytes) -> set[str]:
    if name.endswith(bundle.INDEX_SUFFIX):
        index, prefix = bundle.decode_index(content), name.removesuffix(bundle.INDEX_SUFFIX)
        used = bundle.used_shards(index.entries)
        return {bundle.shard_name(prefix, shard, index.num_shards) for shard in used}
    # Keras and safetensors share this form. It may name any file, but only shards go with it.
    folder = posixpath.dirname(name)
    named = {posixpath.join(folder, file) for own in decode_index(content).values() for file in own}
    model = next(model for model in markers.all_models([name, *named]) if name in model.markers)
    return set(model.shards if model.names_shards else model.members)
