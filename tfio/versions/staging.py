"""Copying a model to a private folder, and making that copy a verified, complete version."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from tfio.core import uri as uris
from tfio.core.errors import DataLossError, Error, InvalidArgumentError, NotFoundError
from tfio.formats import manifest, signature
from tfio.io.read.blocks import expecting
from tfio.io.runtime.progress import SILENT, Progress
from tfio.tensors.archives.filesystem import split_member
from tfio.tensors.layouts import LAYOUTS, pending, saved_model
from tfio.tensors.layouts.base import Match
from tfio.tensors.locate import locate
from tfio.tensors.probes import Probes, split_query
from tfio.tensors.published import MIRROR_RECORD, Published
from tfio.tools.fetch import Snapshot, fetch
from tfio.tools.other_files import whole_folder
from tfio.tools.verify import NOT_FINITE, Problem, verify_formats
from tfio.versions import numbers
from tfio.versions.audit import check_copy
from tfio.versions.new_version import Staged
from tfio.writing import state_file

_NAMES_SHOWN = 20


def _name_of(uri: str) -> str:
    return uris.basename(split_query(uri)[0])


class Source:
    """The files that a source stands for."""

    def __init__(self, source: str, match: Match) -> None:
        self.source = source
        self._match = match  # It keeps an archive open, at one version.
        self.is_prefix = False
        self.name = ""  # within `folder`; empty if the model is the folder
        if match.layout not in LAYOUTS:  # the variables of a model that lacks its graph
            _refuse_damage(source, verify_formats([source], SILENT).problems)
        self.folder = whole_folder(source, match) or ""
        self.is_whole_folder = bool(self.folder)
        if not self.is_whole_folder:
            self.name, self.folder = _name_of(match.uri), uris.parent(match.uri)
            self.is_prefix = match.layout.files_at_prefix(match.uri) is not None
        self.stored_as = self.name

    @property
    def is_saved_model(self) -> bool:
        return self._match.layout is saved_model.LAYOUT

    @property
    def usual_suffix(self) -> str:
        return self._match.layout.usual_suffix(self._match)

    def _own_files(self, uri: str) -> dict[str, str]:
        layout = self._match.layout
        if found := layout.files_at_prefix(uri):
            own = found[1]
        else:
            with contextlib.closing(Match(layout, uri, Probes()).open()) as source:
                own = [*source.data_files(), *filter(None, [source.index_file()])]
        above = uris.join(uris.parent(uri), "")
        return {split_query(file)[0].removeprefix(above): file for file in own}

    def snapshot(self) -> Snapshot:
        if not self.is_whole_folder:
            return Snapshot.of_model(self._match.uri, self._own_files)
        whole = Snapshot.of_folder(self.folder)
        if not self.is_saved_model:
            return whole
        # The search for the model has opened its graph and its index.
        probes = self._match.probes
        opened = {name: file for name, uri in whole.files.items() if (file := probes.opened(uri))}
        return dataclasses.replace(whole, opened=opened)


def fill(
    staged: Staged, model: Source, version: Published | None, finite: bool, progress: Progress
) -> None:
    """Copy and verify the model. `version` is the published one that it comes from, if any."""
    snapshot, folder = model.snapshot(), str(staged.path)

    def prepare() -> None:
        with expecting(None):
            if version and model.is_whole_folder and not split_member(model.folder):
                check_copy(version, pending.plain(model.folder), folder)
            elif model.is_whole_folder and manifest.NAME not in snapshot.files:
                numbers.refuse_lost_manifest(uris.as_folder(model.folder))
            _prepare(model, folder)
            _require_intact(model, folder, finite, progress)
            if not numbers.marker_among(os.listdir(folder)):
                Path(folder, numbers.COMPLETE).touch()

    read = fetch(
        snapshot, staged.path, checks=[prepare], will_sync=staged.is_in_base, progress=progress
    )
    for name, written in read.versions.items():
        if written:
            stored_as = model.stored_as if name == model.name else name
            staged.origins[stored_as] = snapshot.files[name], written


def _prepare(model: Source, staged: str) -> None:
    # These speak of the version that the model came from. A signature would cover its manifest.
    stale = [signature.NAME] if Path(staged, manifest.NAME).exists() else []
    for name in (manifest.NAME, MIRROR_RECORD, *stale):
        Path(staged, name).unlink(missing_ok=True)
    if not model.is_whole_folder:
        _make_findable(model, staged)


def _make_findable(model: Source, staged: str) -> None:
    """See to it that the folder's name is enough to load the model, as a server has no other."""
    uri = uris.join(staged, model.name)
    if model.is_prefix:
        state_file.name_latest(uri)
    elif not _is_found(uri, staged):
        if (suffix := model.usual_suffix) and not uri.endswith(suffix):
            os.rename(uri, uri := uri + suffix)
            model.stored_as += suffix
        if not _is_found(uri, staged):
            raise InvalidArgumentError(
                "a version that holds only this file would not load; name the model's folder or"
                " index, or give the file its format's usual ending",
                model.source,
            )


def _is_found(uri: str, folder: str) -> bool:
    with contextlib.suppress(NotFoundError, DataLossError, InvalidArgumentError):
        found = locate(uris.join(folder, ""), models=True)
        return _name_of(found.uri) == _name_of(uri) and found.kind == locate(uri).kind
    return False


def _require_intact(model: Source, staged: str, finite: bool, progress: Progress) -> None:
    def at_source(uri: str) -> str:
        return uri.replace(uris.join(staged, ""), uris.join(pending.plain(model.folder), ""))

    try:
        report = verify_formats([uris.join(staged, "")], progress, finite)
    except Error as error:
        error.uri = error.uri and at_source(error.uri)
        raise
    problems = [dataclasses.replace(one, file=at_source(one.file)) for one in report.problems]
    _refuse_damage(model.source, [p for p in problems if not p.problem.startswith(NOT_FINITE)])
    if problems:
        shown = ", ".join(repr(problem.tensor) for problem in problems[:_NAMES_SHOWN])
        if more := len(problems[_NAMES_SHOWN:]):
            shown += f" (and {more:,} more; verify --finite lists them)"
        raise DataLossError(f"was not published: there is NaN or infinity in {shown}", model.source)


def _refuse_damage(source: str, problems: Sequence[Problem]) -> None:
    if problems:
        more = f" (and {len(problems) - 1:,} more; verify lists them)" if problems[1:] else ""
        raise DataLossError(f"is damaged, and was not published: {problems[0]}{more}", source)
