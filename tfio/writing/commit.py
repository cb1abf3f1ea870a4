"""The two ways to store a model's files: `create` and `replace`. See docs/writes.md."""

from __future__ import annotations

import logging
import posixpath
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import (
    AbortedError,
    Code,
    Error,
    NotFoundError,
    PermissionDeniedError,
    UnimplementedError,
)
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.formats.bundle import INDEX_SUFFIX
from tfio.io import files
from tfio.io.equality import same_bytes
from tfio.io.read.reader import Reader
from tfio.io.runtime.cleanup import clean_up
from tfio.io.runtime.jobs import as_clean_up
from tfio.io.runtime.pool import Task, alongside, run_all, run_together, submit
from tfio.io.runtime.progress import SILENT, Progress
from tfio.io.versions import same_version
from tfio.io.write.writer import Writer
from tfio.tensors.layouts import pending
from tfio.tensors.layouts.base import Model, Stage
from tfio.tensors.layouts.journal import STAGED, Journal, staged_name
from tfio.writing import lock, markers, switch
from tfio.writing.plan import Plan, model_files, plan_additions, plan_creation, plan_replacement
from tfio.writing.removal import remove_versions
from tfio.writing.selection import Content, Selection, Stored, listed_stat, without_temporary_files
from tfio.writing.target import Listing, find_all, list_target, stat_all
from tfio.writing.upload import DISTURBED, GRACE_SECONDS, Upload

Select = Callable[[], Selection]
TRIAL_TOKEN = "0" * 16
_log = logging.getLogger("tfio")


@dataclass(frozen=True)
class Copied:
    files: int
    size: int
    skipped: int


def create(
    folder: str,
    contents: Mapping[str, Content],
    *,
    directories: Collection[str] = (),
    progress: Progress = SILENT,
) -> Copied:
    """Create each file exclusively, markers last. It needs only the right to write.

    The caller has just found `folder` free, so no name is looked up before it is written.
    Raises `AbortedError` if a name is taken. Nothing is removed, also after a failure.
    """
    return carry_out(plan_creation(Selection(contents, directories), folder), None, progress)


def replace(
    folder: str,
    contents: Mapping[str, Content],
    *,
    directories: Collection[str] = (),
    progress: Progress = SILENT,
) -> Copied:
    """Store these files in place of any models of their names, so that the old or the new load.

    `directories` are the relative folders that `contents` gives whole. Raises `AbortedError` if
    another writer comes between. `Stored` files are removed if they are sure not to be needed.
    """
    selection = Selection(contents, directories)
    plan = plan_replacement(selection, folder, settled_listing(selection, folder))
    return carry_out(plan, None, progress)


def copy_files(
    select: Select, target: str, progress: Progress = SILENT, *, clobber: bool = True
) -> Copied:
    """`replace`, with files that another writer may be changing: `select` is asked twice.

    Without `clobber`, it leaves out the files and the models that `target` has.
    """
    selection = without_temporary_files(select())
    make_plan = plan_replacement if clobber else plan_additions
    try:
        plan = make_plan(selection, target, settled_listing(selection, target))
        for marker in plan.kept:
            uri = uris.hide_secrets(uris.join(target, marker))
            _log.warning("%r is there already, so no file of that model was copied", uri)
        return carry_out(plan, select, progress)
    except NotFoundError as error:
        missing = error
    # A source file that has gone since it was selected is a sign of a writer, not of damage.
    sources = {_final_name(source): source for source in selection.sources.values()}
    if source := sources.get(_final_name(missing.uri or "")):
        was_there = listed_stat(selection.listed.get(source)) or files.exists(source)
        if was_there or source not in select().sources.values():
            raise AbortedError(DISTURBED, pending.plain(source)) from missing
    raise missing


def _final_name(uri: str) -> str:
    """An error in a source that is read through its journal names the file beneath."""
    staged = STAGED.fullmatch(uri := pending.plain(uri))
    return staged[1] if staged else uri


def settled_listing(selection: Selection, target: str) -> Listing:
    """What the target has, once its committed journals are finished."""
    listing = list_target(selection, target)
    for folder in sorted(listing.journals):
        switch.finish_pending(uris.join(target, folder))
        with ignoring(Code.PERMISSION_DENIED):  # A lock is a dead writer's, or is taken again.
            lock.clear(uris.join(target, folder))
    return list_target(selection, target) if listing.journals else listing


def carry_out(plan: Plan, select: Select | None, progress: Progress = SILENT) -> Copied:
    progress.expect(plan.size)
    upload = Upload(plan, progress)
    write = _Write(plan, upload, select)
    with progress:
        upload.make_directories()
        if plan.staged or plan.obsolete:
            write.through_journal()
        else:
            write.in_order(plan.changed)
    written = plan.changed - upload.skipped
    size = sum(plan.stats[name].size for name in written)
    return Copied(len(written), size, len(plan.stats) - len(written))


class _Write:
    def __init__(self, plan: Plan, upload: Upload, select: Select | None) -> None:
        self._plan, self._upload, self._select = plan, upload, select

    def in_order(self, names: Collection[str]) -> None:
        """Write each file under its own name, markers last."""
        data, *steps = self._plan.steps(names)
        with self._upload.ending_on_failure():
            self._upload.send(data, {})
            if steps and len(self._plan.stats) > 1:
                self._check_sources()
            for step in steps:
                self._upload.send(step, {})
        self._yield_to_shards(names)

    def through_journal(self) -> None:
        plan = self._plan
        journal = _journal_of(plan)
        held = lock.Lock(journal)
        try:
            if refusal := self._stage():
                self._without_deleting(refusal)
                return
            committed = held.commit(self._check)
        except BaseException:
            clean_up(plan.target, lambda: self._discard(held))
            raise
        above = uris.join(journal.folder, "").removeprefix(uris.join(plan.target, ""))
        known = {n.removeprefix(above): s for n, s in plan.expected.items() if n.startswith(above)}
        finishing = Task(lambda: switch.finish(committed, known))
        try:
            submit(finishing.run)  # Ctrl-C may come while this waits for a thread to start.
            finishing.wait(GRACE_SECONDS)
            is_whole = finishing.result()
        except KeyboardInterrupt:
            finishing.wait(GRACE_SECONDS)  # Until it is finished, only tfio loads the model.
            finishing.cancel()
            raise
        if not is_whole or (plan.only_adds and not self._has_own_indexes()):
            raise AbortedError("its files were removed or replaced during the write", plan.target)

    def _has_own_indexes(self) -> bool:
        """A saver may have taken an index's name, and a third writer ended the journal there."""
        sources = self._plan.selection.sources
        indexes = [name for name in self._plan.staged if name.endswith(INDEX_SUFFIX)]
        with ignoring(Code.NOT_FOUND):
            return all(run_all(lambda name: same_bytes(sources[name], self._at(name)), indexes))
        return False

    def _stage(self) -> Error | None:
        """Upload all the files. Meanwhile, find out whether a journal could be finished."""
        plan = self._plan

        def try_rights() -> Error | None:
            try:
                _require_deletion(self._at(min(plan.staged or plan.expected or plan.stats)))
            except (PermissionDeniedError, UnimplementedError) as refusal:
                if plan.withdrawn:
                    self._upload.stop()
                return refusal
            return None

        # New models in one file are not staged, and so wait for their configuration.
        singles = {m.name for m in plan.models if m.stage is Stage.SINGLE} - plan.staged.keys()
        with self._upload.ending_on_failure(), alongside(try_rights) as rights:
            if any(TRIAL_TOKEN in name for name in plan.obsolete):  # The last writer was refused.
                rights.result()
            try:
                self._upload.send(plan.changed - singles, plan.staged)
                self._upload.send(plan.changed & singles, {})
            except Exception:
                rights.wait(GRACE_SECONDS)
                raise
            self._yield_to_shards(plan.changed & singles)
            unreadable = None
            try:
                for name in sorted(plan.staged.values())[:1]:  # Moving a file reads it.
                    Reader.find(self._at(name))
            except PermissionDeniedError as refusal:
                unreadable = refusal
            return rights.result() or unreadable

    def _without_deleting(self, refusal: Error) -> None:
        """Adding a model needs no right to read or delete. Its staged files then stay."""
        contents = self._plan.selection.contents.values()
        if self._plan.withdrawn or any(isinstance(content, Stored) for content in contents):
            raise refusal
        self.in_order(self._plan.staged)
        _log.warning("temporary files stay in %r: %s", uris.hide_secrets(self._at("")), refusal)

    def _discard(self, held: lock.Lock) -> None:
        plan = self._plan
        if held.release():
            switch.remove_staged(plan.target, plan.staged.values())
        if not held.may_have_committed:
            fresh = {name: stat for name in plan.in_place if (stat := plan.expected.get(name))}
            remove_versions(plan.target, fresh)

    def _check(self) -> None:
        run_together(self._check_sources, self._check_target)

    def _check_sources(self) -> None:
        """Raise unless the files that were read were one model, and all of it."""
        watched = model_files(self._plan.models)
        if self._select:
            sources = without_temporary_files(self._select()).sources
            for name in sorted(markers.covered(sources) - watched):
                raise AbortedError(DISTURBED, sources[name])
        self._upload.check_sources(watched)

    def _check_target(self) -> None:
        """Raise unless this write's own files are there, and all else is as it was planned for."""
        plan = self._plan
        own = {*plan.staged.values(), *(plan.changed - plan.staged.keys()), *plan.in_place}
        free = {name for name, stat in plan.expected.items() if not stat} - own
        with alongside(lambda: find_all(plan.target, free)) as probing:
            found = stat_all(plan.target, {*plan.expected, *plan.staged.values()} - free)
            taken = probing.result()
        for name, now in found.items():
            if not (now if name in own else same_version(now, plan.expected[name])):
                raise AbortedError(DISTURBED, self._at(name))
        if taken:
            raise AbortedError(DISTURBED, self._at(min(taken)))

    def _yield_to_shards(self, written: Collection[str]) -> None:
        """A single file is written with no lock, so an index of its name may have arrived too."""
        plan = self._plan

        def check(model: Model) -> None:
            free = (name for name in model.supersedes if not plan.expected.get(name, True))
            if not (rivals := {name for name in free if name not in plan.stats}):
                return
            uri = self._at(model.name)
            with alongside(lambda: files.stat_if_visible(uri)) as own:
                lock.clear_rival(uris.parent(uri), [*map(self._at, rivals)])
                version = own.result()
            if find_all(plan.target, rivals):
                if version:  # else the index's journal has withdrawn it
                    files.remove_version(uri, version)
                raise AbortedError(lock.OVERTAKEN, uri)

        run_all(check, [m for m in plan.models if m.stage is Stage.SINGLE and m.name in written])

    def _at(self, name: str) -> str:
        return uris.join(self._plan.target, name)


def _journal_of(plan: Plan) -> Journal:
    """It lies in the innermost folder that holds all that it names."""
    move = [step for step in plan.steps(plan.staged) if step]
    if move and len(move[0]) > 1 and not set(move[0]).isdisjoint(plan.withdrawn):
        move[:1] = [move[0][:1], move[0][1:]]
    # A marker that is the first to move replaces the old one in a single write.
    withdrawn = set(plan.withdrawn).difference(*move[:1])
    # A single file is written with no lock. One that arrives after the check loses to the index.
    sharded = (m for m in plan.models if m.shards and plan.staged.keys() & m.markers)
    singles = {m.name for m in sharded if m.name in m.supersedes} - plan.stats.keys()
    withdrawn |= {name for name in singles if not plan.expected.get(name, True)}
    names = [*plan.staged, *plan.staged.values(), *withdrawn, *plan.obsolete]
    inner = posixpath.commonpath(map(posixpath.dirname, names))

    def relative(name: str) -> str:
        return name.removeprefix(posixpath.join(inner, ""))

    return Journal(
        uris.join(plan.target, inner),
        withdraw=[[*map(relative, step)] for step in reversed(plan.steps(withdrawn)) if step],
        move=[{relative(name): relative(plan.staged[name]) for name in step} for step in move],
        obsolete=[*map(relative, plan.obsolete)],
        only_adds=plan.only_adds,
    )


def _require_deletion(beside: str) -> None:
    """Raise unless files can be deleted there. No store tells without trying."""
    if resolve(beside).mount.has(Capability.ATOMIC_RENAME):
        return
    with Writer(uri := staged_name(beside, TRIAL_TOKEN), is_new=True) as writer:
        writer.append(b"\n")  # An empty object may be a folder's marker, which takes a listing.
    with as_clean_up(), ignoring(Code.NOT_FOUND):
        files.remove(uri)
