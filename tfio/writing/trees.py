"""Copying, moving and deleting directories, so that a reader never loads an incomplete model."""

from __future__ import annotations

import posixpath
from collections.abc import Collection

from tfio.core import defaults
from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import (
    AbortedError,
    Code,
    FailedPreconditionError,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    UnimplementedError,
)
from tfio.core.interface import Capability, implements
from tfio.core.location import Location, as_uri, resolve
from tfio.core.uri import PathArg
from tfio.io import files
from tfio.io.layers.calls import run_once
from tfio.io.places import as_file, path_within, pinned
from tfio.io.read.block_cache import flush_caches
from tfio.io.runtime.progress import Progress, ProgressCallback
from tfio.io.trees import Tree, is_link, scan
from tfio.io.write.writer import resolve_target
from tfio.tensors.layouts import journal, pending
from tfio.tensors.layouts.base import Stage
from tfio.writing import lock, markers, state_file, switch
from tfio.writing.commit import carry_out, copy_files, settled_listing
from tfio.writing.plan import model_files, plan_replacement
from tfio.writing.removal import remove_in_order, remove_versions
from tfio.writing.selection import Selection, without_temporary_files


def _selection(tree: Tree) -> Selection:
    return Selection(tree.sources(), set(tree.directories), listed=tree.listed())


def _refuse_nesting(source: str, target: str) -> None:
    if (below := path_within(target, source)) is not None:
        where = "inside" if below else "in place of"
        raise InvalidArgumentError(f"can't be put {where} itself, at {target}", source)


def scan_to_copy(source: str, target: str) -> Tree:
    """The tree at `source`, unless copying it to `target` would write into it."""
    _refuse_nesting(place := pending.plain(source), target)
    tree = pending.scan(source)
    if path_within(place, target) in tree.directories:
        raise InvalidArgumentError(f"a copy to {target} would overwrite part of it", place)
    return tree


def _scan_settled(root: str, **options: bool) -> Tree:
    """The tree, once its journals are finished. One that can't be read is a file like another."""
    tree = scan(root, **options)
    for folder in (folders := _with_journals(tree)):
        with ignoring(Code.DATA_LOSS):
            lock.clear(folder)
    return scan(root, **options) if folders else tree


def _with_journals(tree: Tree) -> list[str]:
    found = (name for name in tree.files if posixpath.basename(name) == journal.NAME)
    return [uris.join(tree.root, posixpath.dirname(name)) for name in found]


def copytree(source: PathArg, target: PathArg, *, progress: ProgressCallback | None = None) -> None:
    """Copy a directory's contents into `target`, within a scheme or between two, in parallel.

    Files of the same name are replaced, and those that are provably there already are skipped. A
    model is replaced as a whole: the old one or the new one loads, also after a kill.
    `progress(done, total)` is called with counts of bytes.

    Raises `InvalidArgumentError` if one directory lies within the other, and `AbortedError` if
    another writer changes a model on either side meanwhile; copy again.
    """
    source, target = pinned(source), as_uri(target)
    copy_files(lambda: _selection(scan_to_copy(source, target)), target, Progress(progress))


def rmtree(path: PathArg) -> None:
    """Delete a directory and everything in it. Links are removed, not followed.

    Marker files go first, so that a reader never loads a model that is partly deleted. Raises
    `NotFoundError` if nothing is there.
    """
    root = as_uri(path)
    if resolve(root).mount.has(Capability.LIST) and files.isdir(root) and not is_link(root):
        models = markers.models(_scan_settled(root, to_copy=False).files)
        # Their files go before a racing writer's staged ones, or they would stand in for those.
        weights = model_files([model for model in models if model.stage is not Stage.VERSION])
        found = markers.ranks(models).keys() | {n for n in weights if not journal.is_temporary(n)}
        remove_in_order(root, found)
        if found:
            with ignoring(Code.NOT_FOUND):  # An implicit directory goes with its last file.
                files.delete_tree(root)
            return
    files.delete_tree(root)


def rename(source: PathArg, target: PathArg) -> None:
    """Move a file, replacing any at `target`, or a directory, to a path that is free or empty.

    Both must be on one scheme, or it raises `UnimplementedError`. On a bucket this copies and
    then deletes, so that one side is always whole, and what another writer stores at `source`
    meanwhile stays there. A checkpoint whose index is moved leaves its folder's state file first.
    Raises `NotFoundError` if there is no `source`, and `FailedPreconditionError` if `target` is
    in the way.
    """
    origin, destination = resolve(source), resolve(target)
    if origin.mount.key != destination.mount.key:
        raise UnimplementedError(
            f"can't be renamed to another scheme, {destination.uri}: copy it, then remove it",
            origin.uri,
        )
    file, moved = as_file(origin.uri), not files.is_same(origin, destination)
    of_models = [uri for uri in (file, destination.uri) if markers.all_models([uri])]
    for folder in sorted(set(map(uris.parent, of_models))):
        switch.finish_pending(folder)
    try:
        with state_file.unlisting(uris.parent(file), [uris.basename(file)] if moved else []):
            files.rename_file(origin, resolve_target(target))
        return
    except FailedPreconditionError:
        if not files.isdir(origin.uri):
            raise
    if moved:  # Not in the handler above, where work counts as tidying up and ignores Ctrl-C.
        _rename_directory(origin, destination)
        flush_caches()


def _rename_directory(origin: Location, destination: Location) -> None:
    _refuse_nesting(origin.uri, destination.uri)
    if occupant := files.stat_if_present(destination.uri):
        if not occupant.is_directory:
            raise NotDirectoryError("a directory can't replace this file", destination.uri)
        if files.entries(destination.uri):
            raise IsDirectoryError("is a directory that is not empty", destination.uri)
    if implements(origin.filesystem, "rename_dir"):
        switch.finish_pending(origin.uri)  # Its journal may lie above it.
        with ignoring(Code.UNIMPLEMENTED):
            run_once(origin, lambda fs, at: fs.rename_dir(at, destination.path), to=destination)
            return
    _move_by_copying(origin.uri, destination.uri)


def _move_by_copying(source: str, target: str) -> None:
    """All is copied before anything is deleted, so one side is always whole. Only the versions
    that were copied are deleted, so what another writer stores meanwhile survives."""
    tree = _scan_settled(source, by_level=True)
    for name in tree.directories:
        if is_link(uris.join(source, name)):  # Deleting through it would reach outside.
            raise UnimplementedError(f"this scheme can't move the link {name!r}", source)
    for folder in filter(journal.pending, _with_journals(tree)):
        raise AbortedError("another writer is replacing a model here; rename it again", folder)
    selection = without_temporary_files(_selection(tree))
    plan = plan_replacement(selection, target, settled_listing(selection, target), to_move=True)
    carry_out(plan, lambda: _selection(scan(source)))
    moved = plan.stats.keys() - remove_versions(source, plan.stats)
    _remove_staged(source, [n for n in tree.files if n not in selection.contents])
    for directory in reversed(tree.directories):
        with ignoring(*defaults.ABSENT):  # It has gone with its last file, or has new ones.
            run_once(resolve(uris.join(source, directory)), lambda fs, at: fs.delete_dir(at))
    if files.isdir(source):
        left = scan(source).files
        loose = moved.difference(left, model_files(plan.models))
        for marker, members in markers.dependents({*moved, *left}).items():
            if marker in left and loose.intersection(members):
                problem = f"was written during the rename, and its files are now in {target}"
                raise AbortedError(problem, uris.join(source, marker))


def _remove_staged(root: str, names: Collection[str]) -> None:
    """Remove other writers' temporary files, unless the folder has anything else by now.

    Their writer may have committed, and then an old file would stand in for each one that is gone.
    """
    with ignoring(Code.NOT_FOUND):
        if names and all(map(journal.is_temporary, _scan_settled(root).files)):
            switch.remove_all(root, (n for n in names if posixpath.basename(n) != journal.NAME))
