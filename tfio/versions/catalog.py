"""What a base holds, going by listings and manifests. No weights are read."""

from __future__ import annotations

import datetime
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import (
    Code,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnimplementedError,
)
from tfio.core.interface import Stat
from tfio.core.location import as_uri
from tfio.core.uri import PathArg
from tfio.formats import limits, manifest, signature
from tfio.formats.bundle import INDEX_SUFFIX
from tfio.formats.errors import LimitError
from tfio.formats.manifest import Manifest
from tfio.io import files
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_all
from tfio.io.trees import Tree
from tfio.tensors.layouts import bundle, pending
from tfio.tensors.layouts.base import Stage
from tfio.tensors.layouts.saved_model import VARIABLES
from tfio.tensors.manifest_file import PREFETCH_BYTES
from tfio.tensors.probes import parsing, read_whole
from tfio.tensors.published import is_bookkeeping
from tfio.versions import numbers
from tfio.versions.audit import differences, wrong_sizes
from tfio.versions.numbers import Numbered
from tfio.writing import markers
from tfio.writing.selection import listed_stat

READY, WITHDRAWN, PRUNING = "ready", "withdrawn", "pruning"
INCOMPLETE, DAMAGED, UNKNOWN = "incomplete", "damaged", "unknown"
_NUMBER = "(0|[1-9][0-9]{0,18})"
_MARK = re.compile(
    rf"{re.escape(numbers.WITHDRAWN)}{_NUMBER}|{re.escape(numbers.PRUNING)}{_NUMBER}\.[0-9a-f]{{16}}"
)
# These concern one version. Any other error, such as an outage, ends the listing.
_UNREADABLE = (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    UnimplementedError,
)


@dataclass(frozen=True)
class Version:
    """One numbered folder of a base, from `list_versions`.

    Attributes:
        number: Its number.
        uri: Its folder.
        state: "ready" if it can be served, as far as a listing shows. Otherwise "withdrawn",
            "incomplete", "damaged", "pruning", or "unknown" if tfio can't tell.
        time: When it was published, in UTC. Without a manifest, when a file was last written.
        size: The bytes of the model's files.
        note: The text that was given to `publish`.
        signed: Whether it has a signature. `verify` says whether that is valid, and whose.
        problem: What is wrong with its files, if anything.
    """

    number: int
    uri: str
    state: str
    time: datetime.datetime | None = None
    size: int = 0
    note: str | None = None
    signed: bool = False
    problem: str | None = None


def list_versions(base: PathArg) -> list[Version]:
    """Return a `Version` for each numbered folder of `base`, oldest first.

    A mirror serves the last one that is "ready". No weights are read: a lost, added or resized
    file shows as "damaged", but only `verify` finds changed bytes.

    Raises `NotFoundError` if `base` does not exist, and `FailedPreconditionError` if it is a file
    or a model's own folder.

        for version in tfio.list_versions("s3://bucket/ranker"):
            print(version.number, version.state, version.note)
    """
    listing = Base(as_uri(base))
    return [listing.with_marks(version) for version in listing.contents()]


class Base:
    """One listing of the folder above the versions."""

    def __init__(self, uri: str) -> None:
        if not uri:
            raise InvalidArgumentError("a path is empty")
        self.uri, self.entries = uri, files.entries(uri)
        self.names = {entry.name for entry in self.entries}
        numbers.refuse_model_as_base(uri, self.names)
        self.folders = numbers.versions_in(self.entries)
        self.withdrawn: set[int] = set()
        self.pruning: dict[int, list[str]] = {}  # the names of the marks
        for mark in filter(None, map(_MARK.fullmatch, sorted(self.names))):
            if mark[1]:
                self.withdrawn.add(int(mark[1]))
            else:
                self.pruning.setdefault(int(mark[2]), []).append(mark[0])

    def refuse_mirror(self) -> None:
        if numbers.MIRROR_WORK in self.names:
            problem = "is a mirror's folder; name the base that the mirror follows"
            raise FailedPreconditionError(problem, self.uri)

    def contents(self) -> list[Version]:
        """Each version in the state that its own files give it."""
        return list(filter(None, run_all(self.look_inside, self.folders)))

    def with_marks(self, version: Version) -> Version:
        if version.number in self.pruning:
            return replace(version, state=PRUNING)
        return replace(version, state=WITHDRAWN) if version.number in self.withdrawn else version

    def newest_first(self) -> Iterator[Version]:
        """Each is looked at only when it is asked for."""
        return map(self.with_marks, filter(None, map(self.look_inside, reversed(self.folders))))

    def look_inside(self, folder: Numbered) -> Version | None:
        """None if it has gone since the listing."""
        version = Version(folder.number, uris.join(self.uri, folder.name), UNKNOWN)
        try:
            tree = pending.scan(version.uri)
            stats = stats_of(tree)
        except NotFoundError:
            is_there = files.exists(version.uri)  # It may be losing its folders right now.
            return replace(version, state=INCOMPLETE) if is_there else None
        except _UNREADABLE as error:
            return replace(version, problem=error.message)
        version = replace(
            version,
            time=_last_written(stats.values()),
            size=sum(stat.size for name, stat in stats.items() if not is_bookkeeping(name)),
            signed=signature.NAME in stats,
        )
        try:
            if manifest.NAME in stats and (listed := read_manifest(tree.root)):
                version = replace(version, time=listed.time, note=listed.note)
                state, problem = DAMAGED, _first_difference(listed, stats)
            else:
                state, problem = _without_manifest(self.uri, folder.number, stats)
        except _UNREADABLE as error:
            is_damage = isinstance(error, DataLossError) and not isinstance(error, LimitError)
            state, problem = DAMAGED if is_damage else UNKNOWN, f"{manifest.NAME}: {error.message}"
        if not numbers.marker_among(stats):
            return replace(version, state=INCOMPLETE)
        return replace(version, state=state if problem else READY, problem=problem)


def stats_of(tree: Tree) -> dict[str, Stat]:
    """By name. Only files whose size or time the listing lacks cost a request."""
    entries = ((name, tree.entries[name]) for name in tree.files)
    stats = {n: None if entry.mtime_ns is None else listed_stat(entry) for n, entry in entries}
    lacking = {name: uris.join(tree.root, name) for name, stat in stats.items() if not stat}
    stats.update(zip(lacking, run_all(files.stat_if_present, lacking.values()), strict=True))
    return {name: stat for name, stat in stats.items() if stat}


def _last_written(stats: Collection[Stat]) -> datetime.datetime | None:
    seconds = max((stat.mtime_ns for stat in stats), default=0) // 10**9
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC) if seconds else None


def read_manifest(folder: str) -> Manifest | None:
    with ignoring(Code.NOT_FOUND):
        uri = uris.join(folder, manifest.NAME)
        if file := Reader.find(uri, prefetch=PREFETCH_BYTES):
            with file, parsing(file):
                file.skip_checksum()  # That takes a request, and damage shows as a mismatch anyway.
                return manifest.decode(read_whole(file, limits.JSON_BYTES))
    return None


def _first_difference(listed: Manifest, stats: Mapping[str, Stat]) -> str | None:
    sizes = {name: stat.size for name, stat in stats.items()}
    found = differences(listed, stats, "") or wrong_sizes(listed, sizes, "")
    return f"{found[0].file}: {found[0].problem}" if found else None


def _without_manifest(base: str, number: int, stats: Mapping[str, Stat]) -> tuple[str, str | None]:
    """The state and the problem, as far as the files' names and sizes show."""
    claim = files.stat_if_visible(numbers.claim_of(base, number))
    marker = numbers.marker_among(stats)
    if claim and claim.size:
        return DAMAGED, numbers.LOST_MANIFEST
    if all(model.stage is Stage.VERSION for model in markers.models(stats)):
        return DAMAGED if claim else UNKNOWN, "it holds no model"  # Data sets have _SUCCESS too.
    if marker and marker != numbers.COMPLETE and not stats[marker].size:
        return DAMAGED, f"{marker}: the file is empty"
    for model in bundle.LAYOUT.models(stats):
        if model.name == VARIABLES + INDEX_SUFFIX and not (model.markers and model.shards):
            return DAMAGED, f"its variables have no {'shard' if model.markers else 'index'}"
    return READY, None
