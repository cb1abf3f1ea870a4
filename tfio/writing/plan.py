"""Works out what a write of many files must store and remove. Nothing is changed here."""

from __future__ import annotations

import dataclasses
import itertools
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import AlreadyExistsError, Code, FailedPreconditionError
from tfio.core.fork import cached_property
from tfio.core.interface import Stat
from tfio.io.equality import is_copy, provably_same
from tfio.io.runtime.context import clock
from tfio.io.runtime.pool import run_all
from tfio.tensors.layouts.base import Model, Stage, grouped
from tfio.tensors.layouts.journal import NAME, STAGED, is_temporary, staged_name
from tfio.tensors.layouts.version import COMPLETE
from tfio.writing import conflicts, markers
from tfio.writing.indexes import shards_named
from tfio.writing.selection import Selection, Stored, stat_sources
from tfio.writing.target import Listing, same_as_listed, stat_all

# More other files than this are data, and no model's configuration and tokenizer.
_MOST_COMPANIONS = 200


@dataclass(frozen=True)
class Plan:
    """A write. Without `staged` or `removed` files it needs no journal."""

    target: str
    selection: Selection
    models: Sequence[Model]
    stats: Mapping[str, Stat]  # of the sources
    changed: set[str]
    # What the target had, or None, under each name that the commit relies on.
    expected: Mapping[str, Stat | None] = field(default_factory=dict)
    exclusive: Collection[str] = ()  # written only if the name is still free
    absent: Collection[str] = ()  # A listing has just shown nothing in their place.
    staged: Mapping[str, str] = field(default_factory=dict)  # name -> its temporary name
    in_place: Collection[str] = ()  # stored by the caller, under fresh names
    withdrawn: Collection[str] = ()  # old markers, which go before any staged file moves
    obsolete: Collection[str] = ()  # go last
    only_adds: bool = False  # as `cp -n` does
    kept: Collection[str] = ()  # the markers at the target whose models `cp -n` leaves

    @property
    def size(self) -> int:
        return sum(self.stats[name].size for name in self.changed)

    @property
    def removed(self) -> set[str]:
        """The files that the target loses, with no other in their place."""
        return {*self.withdrawn, *self.obsolete} - self.changed

    def steps(self, names: Collection[str]) -> list[list[str]]:
        """Data first, and markers last."""
        old = markers.models(name for name in names if name not in self.stats)
        return markers.in_steps(names, markers.ranks([*old, *self.models]))


def model_files(models: Sequence[Model]) -> set[str]:
    return {name for model in models for name in (*model.markers, *model.members)}


def plan_creation(selection: Selection, target: str) -> Plan:
    names = set(selection.contents)
    stats = stat_sources(selection, names)
    models = markers.models(names)
    return Plan(target, selection, models, stats, names, exclusive=names, absent=names)


def plan_additions(selection: Selection, target: str, listing: Listing) -> Plan:
    """A write that leaves out every file and every model that the target has."""
    present, models = listing.files.keys(), markers.models(selection.contents)
    stats = stat_sources(selection, model_files(models))
    # The checkpoint inside a SavedModel is no model of its own.
    inner = {name for model in models for name in model.members}
    kept, spared = set(), set()
    for model in models:
        old = present & {*model.markers, *filter(_loads, model.supersedes)}
        if old and inner.isdisjoint(model.markers) and (model.members or old - {*model.markers}):
            kept |= old
            spared |= model_files([model])
    added = {name: uri for name, uri in selection.sources.items() if name not in spared}
    conflicts.refuse_hidden(Selection(added, selection.directories), listing, target)

    # A new marker would cover these. They are harmless if an interrupted copy left them.
    taken = spared | present
    new = [model for model in models if taken.isdisjoint(model.markers)]
    covered = model_files(new).union(*(model.supersedes for model in new))
    expected = dict.fromkeys(covered) | stat_all(target, present & covered)

    def require_same(name: str) -> None:
        uri, stat = uris.join(target, name), expected[name]
        if not (stat and name in added and provably_same((added[name], stats[name]), (uri, stat))):
            problem = "is in the way of the model, and may belong to another; remove it first"
            raise AlreadyExistsError(problem, uri)

    run_all(require_same, sorted(present & covered))
    changed, token = added.keys() - present, clock().token(8)
    # Markers wait for the lock, since a replacement may be about to change what they cover.
    staged = {name for model in new if model.members for name in model.markers}
    staged |= set(filter(markers.is_pointer, changed if staged else ()))
    return Plan(
        target,
        selection,
        models,
        stats,
        changed,
        expected=expected,
        exclusive=changed,
        staged={name: staged_name(name, token) for name in staged},
        obsolete=sorted(_leftovers(present, staged, new) if staged else ()),
        only_adds=True,
        kept=sorted(kept),
    )


def _loads(name: str) -> bool:
    return bool(markers.models([name]))


def plan_replacement(
    selection: Selection, target: str, listing: Listing, *, to_move: bool = False
) -> Plan:
    """`to_move` records the version of every source, so that just those can be deleted."""
    conflicts.refuse_hidden(selection, listing, target)
    return _Planner(selection, target, listing).plan(to_move)


class _Planner:
    def __init__(self, selection: Selection, target: str, listing: Listing) -> None:
        self._target, self._listing, self._present = target, listing, listing.files.keys()
        self._given = selection.contents.keys()
        self._selection = self._with_targets_markers(selection)
        self._names = self._selection.contents.keys()
        self._models = markers.models(self._names)
        # The files that change together: those of models, and the configuration that they need.
        self._bound = model_files(self._models) | self._companions()
        self._watched = self._bound.union(*(model.supersedes for model in self._models))
        stored = {n: c.uri for n, c in self._selection.contents.items() if isinstance(c, Stored)}
        self._in_place = {name for name, uri in stored.items() if uri == uris.join(target, name)}
        self._prestaged = {
            name: uri.removeprefix(uris.join(target, ""))
            for name, uri in stored.items()
            if name not in self._in_place
        }

    def _with_targets_markers(self, selection: Selection) -> Selection:
        """A version that only the target marks as complete is unmarked while its files change."""
        markers_of_whole = (posixpath.join(folder, COMPLETE) for folder in selection.directories)
        own = {n: uris.join(self._target, n) for n in markers_of_whole if n in self._present}
        return dataclasses.replace(selection, contents={**own, **selection.contents})

    def _companions(self) -> set[str]:
        homes = {posixpath.dirname(m.name) for m in self._models if m.stage is not Stage.POINTER}
        others = self._names - model_files(self._models)
        if len(others) <= _MOST_COMPANIONS:
            return others if homes or self._selection.is_one_model else set()
        beside = grouped(others, posixpath.dirname)
        few = (own for home in homes if len(own := beside.get(home, [])) <= _MOST_COMPANIONS)
        return {name for own in few for name in own}

    def plan(self, to_move: bool) -> Plan:
        stats = stat_sources(self._selection, self._names if to_move else model_files(self._models))
        wholes = {posixpath.join(folder, COMPLETE) for folder in self._selection.directories}
        others = self._present - set(self._prestaged.values())
        leftovers = _leftovers(others, self._names | wholes, self._models)
        rivals = {model.markers[0]: self._rivals(model) for model in self._models}
        changed = self._differing(stats)
        old_shards = _shards_by_model(self._present - self._names)
        obsolete = set(leftovers)
        changing = []
        for model in self._models:  # Inner ones come first, and so change the outer.
            spare = self._obsolete_shards(model, old_shards.get(model.name, []))
            if (
                rivals[model.markers[0]]
                or (spare and leftovers)
                or not changed.isdisjoint([*model.markers, *model.members])
            ):
                changing.append(model)
                changed.update(model.markers)
                obsolete.update(spare)
                if model.names_shards and not model.supersedes:
                    changed |= self._unsafe_to_skip(model, changed, stats)
        live = list(filter(self._is_live, changing))
        obsolete.update(*run_all(self._displaced_shards, live))
        withdrawn = {name for names in rivals.values() for name in names}
        conflicts.refuse_inherited(self._given, self._present - withdrawn - obsolete, self._target)
        needs_journal = bool(withdrawn or obsolete or self._prestaged)
        staged = self._to_stage(changed, changing, live, needs_journal)
        withdrawn |= self._present & {name for model in live for name in model.markers}
        token = clock().token(8)
        # A file by itself simply replaces what is there.
        guarded = self._bound if len(self._bound) > 1 else set()
        expected: dict[str, Stat | None] = dict.fromkeys(self._watched - self._present)
        if guarded or needs_journal:
            expected |= self._versions
        return Plan(
            self._target,
            self._selection,
            self._models,
            stats,
            changed,
            expected=expected,
            exclusive={name for name in guarded - self._present if not markers.is_pointer(name)},
            absent=self._names - self._present if self._listing.is_complete else (),
            staged={name: self._prestaged.get(name, staged_name(name, token)) for name in staged},
            in_place=self._in_place,
            withdrawn=sorted(withdrawn if staged else ()),
            obsolete=sorted(obsolete),
        )

    @cached_property
    def _versions(self) -> dict[str, Stat | None]:
        return stat_all(self._target, self._present & self._watched)

    def _differing(self, stats: Mapping[str, Stat]) -> set[str]:
        sources = self._selection.sources
        found = self._versions if sources else {}

        def is_there(name: str) -> bool:
            source, uri = (sources[name], stats[name]), uris.join(self._target, name)
            # Without permission to read the target, copy the file again.
            with ignoring(Code.PERMISSION_DENIED, Code.NOT_FOUND):
                if name not in found:
                    return same_as_listed(source, uri, self._listing.files[name])
                stat = found[name]
                return stat is not None and provably_same(source, (uri, stat))
            return False

        compared = sorted(self._present & sources.keys())
        same = zip(compared, run_all(is_there, compared), strict=True)
        return self._names - self._in_place - {name for name, matches in same if matches}

    def _unsafe_to_skip(
        self, model: Model, changed: set[str], stats: Mapping[str, Stat]
    ) -> set[str]:
        """The unchanged shards that a checkpoint's saver, who takes no lock, may be deleting.

        It deletes the old checkpoint's, and its own if it fails, but not an interrupted copy's.
        """
        same = sorted(set(model.shards) - changed - self._in_place)
        if self._is_live(model):
            return set(same)
        copied = run_all(lambda name: is_copy(uris.join(self._target, name), stats[name]), same)
        return set(same).difference(itertools.compress(same, copied))

    def _is_live(self, model: Model) -> bool:
        """Whether a model of this name loads at the target. A state file is never withdrawn."""
        names = [*model.markers, *model.supersedes, *self._old_markers.get(model.name, ())]
        return model.stage is not Stage.POINTER and not self._present.isdisjoint(names)

    @cached_property
    def _old_markers(self) -> dict[str, list[str]]:
        """Those whose names only a listing tells, as a V1 checkpoint's hold its shard count."""
        found = (m for m in markers.all_models(self._present) if m.shards and not m.supersedes)
        return {model.name: model.markers for model in found}

    def _rivals(self, model: Model) -> set[str]:
        """The old model's markers and descriptions that no new file replaces."""
        others = {*model.supersedes, *self._old_markers.get(model.name, ())}
        rivals = {name for name in others if name in self._present and name not in self._names}
        name, folder = model.markers[0], posixpath.dirname(model.name)
        source = self._selection.contents[name]
        is_whole = model.members or model.shards or folder in self._selection.directories
        if is_whole or not isinstance(source, str):
            return rivals
        # A marker is copied by itself, perhaps as one of several calls.
        if model.stage is Stage.GRAPH:
            return set()
        rivals = {n for n in rivals if not conflicts.is_same_model(name, source, n, self._target)}
        if rivals and model.stage is not Stage.SINGLE:
            uri = uris.join(self._target, min(rivals))
            raise FailedPreconditionError(conflicts.OTHER_MODEL, uri)
        return rivals

    def _obsolete_shards(self, model: Model, old: list[str]) -> list[str]:
        """Files that are named one by one may leave out a shard that was copied before."""
        if model.stage is not Stage.SINGLE and not (model.members or model.shards):
            return []
        is_whole = posixpath.dirname(model.name) in self._selection.directories
        own = set() if is_whole else set(map(_series, model.shards))
        return [name for name in old if _series(name) not in own]

    def _displaced_shards(self, model: Model) -> list[str]:
        """Those that only the old index names. It is read after its version, so it is not older."""
        old: set[str] = set()
        for name in filter(self._versions.get, dict.fromkeys([*model.markers, *model.supersedes])):
            old |= shards_named(name, uris.join(self._target, name)) - self._names
            # Keras's names hold no count, which would show the shards that were copied before.
            if old and not model.names_shards and name in self._selection.sources:
                old -= shards_named(name, self._selection.sources[name])
        return self._obsolete_shards(model, sorted(old))

    def _to_stage(
        self, changed: set[str], changing: list[Model], live: list[Model], needs_journal: bool
    ) -> set[str]:
        """The files that wait under a temporary name until the journal is committed."""
        pointers = set(filter(markers.is_pointer, changed))
        bound = changed & self._bound - pointers
        with_members = {name for model in changing if model.members for name in model.markers}
        alone = {name for model in changing for name in model.markers} - with_members - pointers
        if not needs_journal and len(bound) == 1 and bound <= alone:
            return set()  # One write commits.
        exposed = bound & self._present
        if live or (exposed and self._selection.is_one_model):
            # Only shards that the old index does not name can lie beside it unnoticed.
            hidden = {name for model in changing if model.names_shards for name in model.shards}
            hidden -= {name for m in live if not m.names_shards for name in m.members}
            exposed |= bound - hidden
        waits = needs_journal or bool(exposed)
        staged = exposed | with_members | self._prestaged.keys() | (alone if waits else set())
        return staged | pointers if staged or needs_journal else set()


def _leftovers(present: Iterable[str], names: Iterable[str], models: Sequence[Model]) -> set[str]:
    """What other writers have staged for these names or models. Removing it stops those writers."""
    staged = {}  # For each, the name that it is for, and its writer's token.
    for name in filter(is_temporary, present):
        match = next(filter(None, map(STAGED.fullmatch, _parents(name))), None)
        if match and posixpath.basename(match[1]) != NAME:
            staged[name] = match[1], match[0].removeprefix(match[1])
    own = {model.name for model in models}
    theirs = markers.all_models(final for final, _ in staged.values())
    contested = model_files([model for model in theirs if model.name in own]).union(names)
    tokens = {token for final, token in staged.values() if final in contested}
    return {name for name, (_, token) in staged.items() if token in tokens}


def _shards_by_model(names: Collection[str]) -> dict[str, list[str]]:
    found = markers.all_models(name for name in names if not is_temporary(name))
    return {model.name: model.shards for model in found if model.shards}


def _series(shard: str) -> str:
    """What the names of one save's shards have in common."""
    return re.sub(r"\d{5}-of-", "", shard)


def _parents(name: str) -> list[str]:
    """`a`, `a/b` and `a/b/c`, for `a/b/c`."""
    return list(itertools.accumulate(name.split("/"), posixpath.join))
