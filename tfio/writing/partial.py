"""Copying some of a folder's files, so that no model looks complete unless it is, or is mixed."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePosixPath

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import Code, FailedPreconditionError, InvalidArgumentError
from tfio.formats import manifest
from tfio.io import files
from tfio.io.runtime.pool import run_all
from tfio.tensors.layouts import pending
from tfio.tensors.layouts.base import Model, Stage, grouped, whole_folders
from tfio.tensors.layouts.state_file import latest_in
from tfio.tensors.probes import Probes
from tfio.tensors.published import BOOKKEEPING
from tfio.writing import markers
from tfio.writing.indexes import shards_named
from tfio.writing.patterns import Patterns
from tfio.writing.selection import Selection, without_temporary_files
from tfio.writing.target import list_target, same_as_listed

# Weights that tfio does not read, in one file or in shards with an index.
_OTHER_WEIGHTS = re.compile(
    r"(.*?)(-\d{5}-of-\d{5})?(\.(?:bin|pth?|gguf|onnx|msgpack))(\.index\.json)?", re.DOTALL
)
_NEVER_LOADED = re.compile(r"\..*|.*\.md", re.DOTALL)


def needed_by(model: Model, sources: Mapping[str, str]) -> set[str]:
    """The files that a model's marker promises. An index is read, at its URI in `sources`."""
    marker, folder = model.markers[0], posixpath.dirname(model.name)
    if model.stage is Stage.GRAPH:
        parts = tuple(posixpath.join(folder, part, "") for part in ("variables", "assets"))
        return {name for name in model.members if name.startswith(parts)}
    if model.stage is Stage.VERSION:
        return {name for name in model.members if posixpath.basename(name) not in BOOKKEEPING}
    if model.stage is Stage.POINTER:
        with ignoring(Code.NOT_FOUND, Code.DATA_LOSS, Code.UNIMPLEMENTED):
            if latest := latest_in(uris.parent(sources[marker]), Probes()):
                spelled = uris.basename(latest.layout.spelling(latest.uri))
                return {posixpath.join(folder, spelled)}
        return set()
    return shards_named(marker, sources[marker]) or set(model.members)


def _other_models(names: Collection[str]) -> Iterator[Model]:
    def single_name(name: str) -> str | None:
        return match[1] + match[3] if (match := _OTHER_WEIGHTS.fullmatch(name)) else None

    for single, own in grouped(names, single_name).items():
        spellings = [single, f"{single}.index.json"]
        found = [name for name in spellings if name in own] or own[:1]
        shards = [name for name in own if name not in found]
        yield Model(single, Stage.INDEX, found, shards, supersedes=spellings)


class PartialCopy:
    """The files of the folder `source` that `patterns` choose, as they may go to `target`.

    Attributes:
        withheld: The markers that match and are not copied, each with a file that it lacks.
    """

    def __init__(self, whole: Selection, patterns: Patterns, source: str, target: str) -> None:
        self._whole = whole = without_temporary_files(whole)
        self._sources = sources = whole.sources
        self._chosen = set(patterns.choose(sources, source))
        self._listing, self._target = list_target(whole, target), target
        if self._listing.journals:
            self._target = pending.view_of(target)
            self._listing = list_target(whole, self._target)
        self._is_there = functools.cache(self._compare)
        manifests = whole_folders([manifest.NAME], Stage.VERSION, sources)
        models = [*_other_models(sources), *markers.models(sources), *manifests]
        needs = run_all(lambda model: needed_by(model, sources) & sources.keys(), models)
        self._needs = list(zip(models, needs, strict=True))  # Inner models come first.
        self.withheld: dict[str, str] = {}
        self._withhold_markers()
        if self.withheld and not self._chosen:
            marker, lacking = min(self.withheld.items())
            problem = f"needs {lacking}, which is left out; name it as SOURCE to copy it alone"
            raise InvalidArgumentError(problem, pending.plain(sources[marker]))
        self._refuse_mixture()

    @property
    def selection(self) -> Selection:
        folders = {str(parent) for name in self._chosen for parent in PurePosixPath(name).parents}
        contents = {name: self._sources[name] for name in sorted(self._chosen)}
        return Selection(contents, folders - {"."} | {""}, self._whole.listed)

    def _compare(self, name: str) -> bool:
        """Whether the target is known to have the source's file of this name."""
        entry, uri = self._listing.files.get(name), self._sources.get(name)
        if not (entry and uri):
            return False
        return same_as_listed((uri, files.stat(uri)), uris.join(self._target, name), entry)

    def _withhold_markers(self) -> None:
        for model, needed in self._needs:
            own, lacking = self._chosen.intersection(model.markers), sorted(needed - self._chosen)
            if own and all(map(self._is_there, lacking)):
                self._chosen.update(lacking)  # An earlier copy brought them.
            elif own:
                self._chosen -= own
                self.withheld |= dict.fromkeys(own, lacking[0])

    def _refuse_mixture(self) -> None:
        suspects = sorted(set(self._kept_beside_new_files()))
        for name, is_there in zip(suspects, run_all(self._is_there, suspects), strict=True):
            if not is_there:
                state = "may be another model's" if name in self._listing.files else "is missing"
                raise FailedPreconditionError(
                    f"{state}, and the patterns leave it out, so the copy would spoil the model "
                    "that is there; copy this file too, or copy to a new folder",
                    pending.plain(uris.join(self._target, name)),
                )

    def _kept_beside_new_files(self) -> Iterator[str]:
        """The names that are not copied, and would be loaded together with files that are."""
        present, chosen = self._listing.files.keys(), self._chosen
        companions = grouped(self._companions(), posixpath.dirname)
        described = {folder for folder, own in companions.items() if not chosen.isdisjoint(own)}
        with_new_weights = set()
        superseded: set[str] = set()  # The replacement removes these.
        for model, needed in self._needs:
            if model.stage is Stage.POINTER:
                continue
            own, folder = {*model.markers, *needed}, posixpath.dirname(model.name)
            if model.stage is not Stage.VERSION and own & chosen:
                with_new_weights.add(folder)
            if own <= chosen:
                superseded.update(model.supersedes)
            elif own & chosen or folder in described:
                others = () if model.stage is Stage.GRAPH else model.supersedes
                old_markers = present & {*model.markers, *others}
                yield from (own | old_markers if old_markers else own & present) - chosen
        for folder in with_new_weights:
            yield from (present & companions.get(folder, [])) - chosen - superseded

    def _companions(self) -> Iterator[str]:
        """Files such as a configuration or a tokenizer, which go with the weights beside them."""
        inner = [(m, needed) for m, needed in self._needs if m.stage is not Stage.VERSION]
        weights = {name for model, needed in inner for name in (*model.markers, *needed)}
        weights.update(*(model.members for model, _ in inner if model.stage is Stage.INDEX))
        for name in self._sources.keys() - weights:
            base = posixpath.basename(name)
            if base not in BOOKKEEPING and not _NEVER_LOADED.fullmatch(base):
                yield name
