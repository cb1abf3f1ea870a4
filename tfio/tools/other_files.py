"""What else `verify` must read in a model's folder: other models, and record files."""

from __future__ import annotations

import collections
import posixpath
import re

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import Code
from tfio.formats import records
from tfio.io import files
from tfio.io.read.reader import Reader
from tfio.tensors.layouts import bundle, journal, keras, npz, pending, safetensors, saved_model, v1
from tfio.tensors.layouts.base import Match
from tfio.tensors.layouts.version import COMPLETE
from tfio.tensors.probes import Probes
from tfio.tools.contents import named_folder

_WEIGHTS = (".safetensors", ".npz", ".keras", ".h5", ".hdf5")
_RECORDS = re.compile(r".*(\.tfrecords?(-\d+-of-\d+)?(\.(gz|zlib|zz?))?|_warmup_requests)", re.S)


def whole_folder(source: str, match: Match) -> str | None:
    """The folder whose files all go with the model at `source`, if there is one.

    A file or prefix stands for itself. So does the latest checkpoint of a training folder.
    """
    if match.layout is saved_model.LAYOUT:
        return match.uri
    if not named_folder(source, match):
        return None
    folder = uris.parent(match.uri)
    is_training = isinstance(match.layout, bundle.BundleLayout | v1.V1Layout)
    return (
        None if is_training and not files.stat_if_visible(uris.join(folder, COMPLETE)) else folder
    )


def names_by_folder(root: str) -> dict[str, list[str]]:
    """The files under `root`, outer folders first. Hidden and temporary ones are no model's."""
    names = None
    with ignoring(Code.PERMISSION_DENIED, Code.UNIMPLEMENTED):
        tree = pending.scan(root)
        root, names = tree.root, tree.files
    if names is None:  # Without a listing, only a well-known name can be found.
        names = [name for name in [saved_model.WARM_UP] if Probes().get(uris.join(root, name))]
    found = collections.defaultdict(list)
    for name in names:
        if "/." not in "/" + name and not journal.is_temporary(name):
            found[uris.join(root, posixpath.dirname(name))].append(posixpath.basename(name))
    return found


def named_as_weights(uri: str) -> bool:
    return uri.endswith(_WEIGHTS)


def is_record_file(uri: str, start: bytes) -> bool:
    """Compressed bytes resemble records too easily, so those need a name that says so too."""
    return records.starts_plain(start) or bool(_RECORDS.fullmatch(uri))


def single_file_model(file: Reader, probes: Probes) -> Match | None:
    """The model that this file holds, going by its bytes."""
    for layout in (safetensors.LAYOUT, keras.LAYOUT, npz.LAYOUT):
        match = layout.match_content(file, probes)
        if match and (not match.uncertain or file.read(9, 1) == b'"'):
            return match
    return None
