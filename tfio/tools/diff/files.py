"""Comparing the files that lie beside two models' weights."""

from __future__ import annotations

import dataclasses
import itertools
import posixpath
import re

from tfio.core.errors import UnimplementedError
from tfio.core.uri import basename, join
from tfio.formats import keras, signature, state
from tfio.formats.bundle import INDEX_SUFFIX
from tfio.io import files
from tfio.io.equality import provably_different, same_bytes
from tfio.io.runtime.pool import run_all
from tfio.tensors.layouts import pending, saved_model
from tfio.tensors.layouts.base import Contents
from tfio.tensors.layouts.version import COMPLETE
from tfio.tensors.probes import split_query
from tfio.tools.diff.report import Comparison, Difference, only_in_one

# What tfio, version control, downloaders and macOS leave in a folder.
_BOOKKEEPING = re.compile(
    rf"(^|/)({COMPLETE}|\.tfio-[^/]*|[^/]*\.tfio-tmp|\.git|\.cache|\.DS_Store|\._[^/]*)(/|\Z)"
)
# These are compared by what they mean, or describe one particular save.
_OF_A_SAVED_MODEL = (*saved_model.GRAPH_FILES, saved_model.FINGERPRINT, "keras_metadata.pb")
_OF_A_CHECKPOINT = re.compile(r"(.*)\.(index|meta|data-\d{5}-of-\d{5})", re.DOTALL)
_QUICK_BYTES = 16 << 20
_STORED_SUMS = ("digest", "crc32c", "checksum")


def is_unzipped_keras(model: Contents) -> bool:
    return basename(split_query(model.location.uri)[0]) == keras.WEIGHTS


def _listing(folder: str, model: Contents) -> tuple[str, set[str] | None]:
    """Where to read the folder, and which files to compare by bytes, if it can be listed."""
    try:
        tree = pending.scan(folder)
    except UnimplementedError:
        return folder, None
    names = tree.files
    source, own = model.source, {state.FILE_NAME, signature.NAME}
    if source:
        used = (*source.data_files(), source.index_file() or source.uri)
        own |= {posixpath.normpath(uri.removeprefix(join(folder, ""))) for uri in used}
    if model.graphs:
        own |= {*_OF_A_SAVED_MODEL, *(name for name in names if name.startswith("debug/"))}
    if is_unzipped_keras(model):
        place = posixpath.dirname(model.location.uri.removeprefix(join(folder, "")))
        own |= {join(place, name) for name in (keras.CONFIG, keras.METADATA)}
    # A training folder stands for its latest checkpoint, and an old save's shards are never read.
    for index in [name for name in own if name.endswith(INDEX_SUFFIX)]:
        graph = index.removesuffix(INDEX_SUFFIX) + ".meta"
        beside = [name for name in names if posixpath.dirname(name) == posixpath.dirname(index)]
        parts = list(filter(None, map(_OF_A_CHECKPOINT.fullmatch, beside)))
        prefixes = {part[1] for part in parts if part[2].startswith("data")}
        own |= {part[0] for part in parts if part[1] in prefixes and part[0] != graph}
    return tree.root, {name for name in names if name not in own and not _BOOKKEEPING.search(name)}


def compare_folders(
    folders: tuple[str, str], old: Contents, new: Contents, quick: bool
) -> Comparison:
    """Compare all but the weights and graphs. Assets count only if both sides can have them."""
    sides = list(zip(folders, (old, new), strict=True))
    listed = run_all(lambda side: _listing(*side), sides)
    roots, listings = [root for root, _ in listed], [names for _, names in listed]
    declared = [{join("assets", n) for g in model.graphs for n in g.assets} for model in (old, new)]
    known = set().union(*filter(None, listings), *declared)
    if not is_unzipped_keras(old) and not is_unzipped_keras(new):
        known.add(keras.CONFIG)

    def names_in(side: int) -> set[str]:
        folder, names = roots[side], listings[side]
        if names is None:
            there = run_all(lambda name: files.exists(join(folder, name)), sorted(known))
            names = set(itertools.compress(sorted(known), there))
        for name in declared[side] - names:
            files.stat(join(folder, name))  # A missing asset is damage, and no difference.
        if bool(old.graphs) != bool(new.graphs):
            return {name for name in names if not name.startswith(("assets/", "assets.extra/"))}
        return names - (declared[1 - side] - declared[side])  # It may lie there, unused.

    before, after = names_in(0), names_in(1)
    common = sorted(before & after)
    first, second = roots
    verdicts = run_all(lambda name: _same(join(first, name), join(second, name), quick), common, 4)
    found = list(only_in_one("file", dict.fromkeys(before), dict.fromkeys(after)))
    by_name = dict(zip(common, verdicts, strict=True))
    found += [Difference("file", name, "changed") for name in common if by_name[name] is False]
    unlisted = [Difference("file", "*", "unlisted")] if None in listings else []
    return Comparison(
        tuple(map(as_asset, found)),
        undecided=tuple(name for name in common if by_name[name] is None),
        ignored=tuple(unlisted),
    )


def as_asset(item: Difference) -> Difference:
    """A file under assets/ is reported as an asset, by its name there."""
    if not item.name.startswith("assets/"):
        return item
    return dataclasses.replace(item, what="asset", name=item.name.removeprefix("assets/"))


def _same(first: str, second: str, quick: bool) -> bool | None:
    if quick:
        one, other = files.stat(first), files.stat(second)
        if provably_different(one, other):
            return False
        if one.size > _QUICK_BYTES:  # It may well hold weights.
            pairs = [(getattr(one, key), getattr(other, key)) for key in _STORED_SUMS]
            return any(ours is not None and ours == theirs for ours, theirs in pairs) or None
    return same_bytes(first, second)
