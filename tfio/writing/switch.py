"""Finishing a committed journal. Anyone may, at any time, and several at once.

Each request is harmless if it comes late: it needs a staged file that is gone by then, or names a
version that was looked up while the journal still called for the change.
"""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from tfio.core import uri as uris
from tfio.core.defaults import ABSENT, ignoring
from tfio.core.errors import (
    AbortedError,
    AlreadyExistsError,
    Code,
    DataLossError,
    NotFoundError,
    PermissionDeniedError,
)
from tfio.core.interface import Capability, Stat
from tfio.core.location import resolve
from tfio.formats.bundle import INDEX_SUFFIX
from tfio.io import files
from tfio.io.equality import same_bytes
from tfio.io.places import path_within
from tfio.io.runtime.pool import alongside, run_all, run_together
from tfio.io.trees import is_link
from tfio.tensors.layouts import journal as journals
from tfio.tensors.layouts.journal import Journal
from tfio.tensors.probes import Probes
from tfio.writing import claims
from tfio.writing.indexes import shards_named
from tfio.writing.target import stat_all

_MOST_RACES = 20
_CONTENDED = "other writers keep changing it"


class Found(NamedTuple):
    journal: Journal
    version: Stat  # never newer than the content


def read(folder: str) -> Found | None:
    """The journal or stub in this very folder."""
    uri = uris.join(folder, journals.NAME)
    version = files.stat_if_visible(uri)
    file = Probes().get(uri) if version else None
    return Found(journals.decode(file), version) if version and file else None


def finish_pending(folder: str, probes: Probes | None = None) -> bool:
    """Finish the committed journal that governs `folder`, and return whether there was one."""
    if journal := journals.pending(folder, probes):
        finish(journal)
    return journal is not None


def finish(journal: Journal, known: Mapping[str, Stat | None] | None = None) -> bool:
    """Withdraw the old markers, move the staged files, and remove what is left, the journal last.

    `known` is what the journal's writer found under its lock, which saves looking again. False
    means that someone has deleted a file of the new model, or taken its name, so no marker follows.
    """
    if known is None:
        _refuse_links_to_outside(journal)
    withdrawn = {name: None for step in journal.withdraw for name in step}
    known = {name: stat for name, stat in (known or {}).items() if not stat or stat.version}
    with alongside(lambda: _find_remains(journal)) as remains:
        if not (withdrawn.keys() <= known.keys() and _withdraw(journal, known)):
            _repeat(lambda: _withdraw_if_unstarted(journal), journal.uri)
        move = partial(_move, journal, known | withdrawn)
        is_whole = all(all(run_all(move, step.items())) for step in journal.move)
        obsolete, own = remains.result()
    if claims.is_needed(journal.uri):  # Renaming it may have stopped after the copy.
        remove_all(journal.folder, [journal.claim])
    if not is_whole:
        remove_all(journal.folder, journal.staged.values())
    tidying: list[Callable[[], object]] = [
        partial(run_all, remove, own[1:]),
        partial(_remove_versions, journal.folder, obsolete),
        partial(_remove_staging_folders, journal.folder, journal.staged.values()),
    ]
    run_together(*tidying)
    _remove_staging_folders(journal.folder, journal.obsolete)
    run_all(remove, own[:1])
    return is_whole


def _refuse_links_to_outside(journal: Journal) -> None:
    """A journal may have come with a download. Only a stub shows that its writer could go there."""
    names = (*journal.names, *journal.staged.values())
    for folder in {uris.join(journal.folder, posixpath.dirname(name)) for name in names}:
        if path_within(folder, journal.folder) is None:
            stub = read(folder)
            if not stub or stub.journal.token != journal.token:
                raise DataLossError(f"names files outside its folder, in {folder}", journal.uri)


def _find_remains(journal: Journal) -> tuple[dict[str, Stat | None], list[Found]]:
    """The obsolete files, and then the journal and its stubs, unless it is finished already."""
    obsolete = stat_all(journal.folder, journal.obsolete)
    found = run_all(read, [one.folder for one in (journal, *journal.stubs)])
    own = [one for one in found if one and one.journal.token == journal.token]
    return (obsolete, own) if own and own[0] is found[0] else ({}, [])


def _withdraw_if_unstarted(journal: Journal) -> bool:
    """No new marker is placed while a file of the first step is staged, so these are the old."""
    found = stat_all(journal.folder, [name for step in journal.withdraw for name in step])
    if not any(found.values()):
        return True
    witness = uris.join(journal.folder, min(journal.move[0].values()))
    orphans: dict[str, Stat | None] = {}
    for name, staged in journal.staged.items():
        if found.get(name):
            orphans |= _displaced_shards(journal.folder, name, staged)
    if not files.stat_if_visible(witness):
        return True
    return _withdraw(journal, found) and _remove_versions(journal.folder, orphans)


def _withdraw(journal: Journal, found: Mapping[str, Stat | None]) -> bool:
    steps = ({name: found[name] for name in step} for step in journal.withdraw)
    return all(_remove_versions(journal.folder, step) for step in steps)


def _remove_versions(folder: str, stats: Mapping[str, Stat | None]) -> bool:
    present = [(uris.join(folder, name), stat) for name, stat in stats.items() if stat]
    return all(run_all(lambda file: files.remove_version(*file), present))


def _move(journal: Journal, known: Mapping[str, Stat | None], move: tuple[str, str]) -> bool:
    """Whether the name now has its file."""
    folder, (name, staged) = journal.folder, move
    source, target = resolve(uris.join(folder, staged)), resolve(uris.join(folder, name))
    guesses = [known[name]] if name in known else []
    # A copy can land after its source is gone, and a checkpoint's saver takes no lock.
    is_conditional = journal.only_adds or not source.mount.has(Capability.ATOMIC_RENAME)
    if not is_conditional and name.endswith(INDEX_SUFFIX):
        with ignoring(Code.UNIMPLEMENTED):
            is_conditional = not is_link(target.uri)  # A broken one would look free, and never be.
    try:
        if not is_conditional:
            files.rename_file(source, target)
            return True
        for _ in range(_MOST_RACES):
            old = guesses.pop() if guesses else files.stat_if_visible(target.uri)
            is_unforeseen = old and old != known.get(name)
            with contextlib.suppress(AbortedError, AlreadyExistsError):
                if journal.only_adds and old and not same_bytes(source.uri, target.uri):
                    return False
                orphans = _displaced_shards(folder, name, staged) if is_unforeseen else {}
                files.rename_file(source, target, exclusive=old is None, replaces=old)
                _remove_versions(folder, orphans)
                return True
        raise AbortedError(_CONTENDED, target.uri)
    except (NotFoundError, PermissionDeniedError) as error:  # Absence may look like a refusal.
        failure = error
    if files.stat_if_visible(source.uri):
        raise failure
    return files.stat_if_visible(target.uri) is not None


def _displaced_shards(folder: str, name: str, staged: str) -> dict[str, Stat | None]:
    """The index that is to go may be a saver's, whose shards the journal does not list."""
    both = [uris.join(folder, name), uris.join(folder, staged)]
    old, new = run_all(partial(shards_named, name), both)
    return stat_all(folder, old - new if new else ())


def _repeat(attempt: Callable[[], bool], uri: str) -> None:
    if not any(attempt() for _ in range(_MOST_RACES)):
        raise AbortedError(_CONTENDED, uri)


def remove(found: Found) -> None:
    files.remove_version(found.journal.uri, found.version)


def remove_all(folder: str, names: Iterable[str]) -> None:
    def remove_one(name: str) -> None:
        with ignoring(Code.NOT_FOUND):
            files.remove(uris.join(folder, name))

    run_all(remove_one, sorted(names))


def remove_staged(folder: str, names: Collection[str]) -> None:
    remove_all(folder, names)
    _remove_staging_folders(folder, names)


def _remove_staging_folders(folder: str, names: Iterable[str]) -> None:
    """Remove the temporary folders that these files were in, if they are empty."""
    paths = (name.split("/") for name in names)
    above = {"/".join(parts[:depth]) for parts in paths for depth in range(1, len(parts))}
    temporary = set(filter(journals.is_temporary, above))

    def remove_folder(name: str) -> None:
        with ignoring(Code.NOT_FOUND):
            files.rmdir(uris.join(folder, name))

    # On most buckets they have gone with their files, which the outermost ones show.
    with ignoring(Code.FAILED_PRECONDITION, Code.PERMISSION_DENIED):
        run_all(
            remove_folder, sorted(n for n in temporary if posixpath.dirname(n) not in temporary)
        )
        return
    for name in sorted(temporary, reverse=True):
        with ignoring(*ABSENT, Code.FAILED_PRECONDITION, Code.PERMISSION_DENIED):
            remove_folder(name)
