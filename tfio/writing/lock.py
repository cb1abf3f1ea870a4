"""The journal before it is committed: a lock that any other writer may break at any time.

So a dead writer blocks nobody. A live one finds that its commit fails, and tries again. Where
files can't be created exclusively, the lock is a claim: a copy of the journal under a name of its
own, which rivals delete, and which is committed by renaming it.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Collection

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import AbortedError, Code, NotFoundError
from tfio.core.interface import Stat
from tfio.core.location import resolve
from tfio.io import files
from tfio.io.runtime.context import clock
from tfio.io.runtime.pool import alongside, run_all
from tfio.io.write.writer import Writer, compare_and_swap
from tfio.tensors.layouts import journal as journals
from tfio.tensors.layouts.journal import NAME, Journal
from tfio.tensors.probes import names_in
from tfio.writing import claims, switch
from tfio.writing.switch import Found
from tfio.writing.target import find_all

_ATTEMPTS = 12
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 5.0
OVERTAKEN = "another writer is replacing this model, and this write is not in place"


class Lock:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.may_have_committed = False

    def commit(self, check: Callable[[], None]) -> Journal:
        """Commit the journal, at a moment when `check` has passed under the lock."""
        for attempt in range(_ATTEMPTS):
            # A new token, so that no late request of the last attempt commits this one.
            self._journal = dataclasses.replace(self._journal, token=clock().token(8))
            if self._try_to_commit(check) or not self.release():
                return dataclasses.replace(self._journal, committed=True)
            longest = min(_FIRST_PAUSE_SECONDS * 2**attempt, _LONGEST_PAUSE_SECONDS)
            clock().sleep(clock().random.uniform(0, longest))
        raise AbortedError("other writers keep taking the lock", self._journal.uri)

    def _try_to_commit(self, check: Callable[[], None]) -> bool:
        lock = self._journal
        committed = dataclasses.replace(lock, committed=True)
        if claims.is_needed(lock.uri):
            self._claim(committed)
            if not all(run_all(self._take, lock.stubs)):
                return False
            check()
            self.may_have_committed = True
            with contextlib.suppress(NotFoundError):
                files.rename_file(resolve(uris.join(lock.folder, lock.claim)), resolve(lock.uri))
                return True
            return False
        if not self._take(lock):
            return False
        with alongside(lambda: switch.read(lock.folder)) as reading:
            if not all(run_all(self._take, lock.stubs)):
                return False
            check()
            own = reading.result()
        self.may_have_committed = True
        return own is not None and own.journal.token == lock.token and _put(committed, own.version)

    def _take(self, lock: Journal) -> bool:
        if _put(lock, None):
            return True
        self._make_way(lock.folder)
        return _put(lock, None)

    def _claim(self, committed: Journal) -> None:
        with Writer(uris.join(committed.folder, committed.claim)) as writer:
            writer.append(committed.encode())
        with ignoring(Code.PERMISSION_DENIED):
            others = set(names_in(committed.folder, NAME + ".")) - {committed.claim}
            switch.remove_all(committed.folder, filter(journals.STAGED.fullmatch, others))
        self._make_way(committed.folder)

    def _make_way(self, folder: str) -> None:
        # This write's check would fail anyway, and the other's is quicker without help.
        other = journals.pending(folder)
        if other and not _uris_in(other).isdisjoint(_uris_in(self._journal)):
            raise AbortedError(OVERTAKEN, folder)
        clear(folder)

    def release(self) -> bool:
        """Make sure that the journal is never committed. False if it has been."""
        return not self._journal.token or _break(self._journal) is None


def clear(folder: str, if_naming: Collection[str] = ()) -> None:
    """Finish the journal that governs `folder` if it is committed, and otherwise break it."""
    if not (found := switch.read(folder)):
        return
    journal = found.journal
    if journal.depth:
        journal = Journal(journals.folder_above(journal), journal.token)
    elif if_naming and journal.names.isdisjoint(if_naming):
        return
    if committed := _break(journal):
        switch.finish(committed)
    if found.journal.depth:
        switch.remove(found)


def clear_rival(folder: str, written: Collection[str]) -> None:
    """`clear` a journal that names one of these URIs. Finding none takes one request."""
    if find_all(folder, [NAME]):
        clear(folder, if_naming=[*map(uris.basename, written)])


def _break(lock: Journal) -> Journal | None:
    """Stop a lock from being committed, and remove it. If it is too late, return the journal."""
    if claims.is_needed(lock.uri):
        switch.remove_all(lock.folder, [lock.claim])
    # It is overwritten before it is removed, since many stores ignore conditions on deletes.
    void = Journal(lock.folder, clock().token(8))
    while found := _read_own(lock):
        if found.journal.committed:
            return found.journal
        lock = found.journal
        if _put(void, found.version):
            break
    run_all(_remove_own, [*lock.stubs, *([void] if found else [])])
    return None


def _read_own(lock: Journal) -> Found | None:
    found = switch.read(lock.folder)
    return found if found and found.journal.token == lock.token else None


def _remove_own(lock: Journal) -> None:
    if found := _read_own(lock):
        switch.remove(found)


def _put(journal: Journal, replaces: Stat | None) -> bool:
    return compare_and_swap(journal.uri, replaces, journal.encode())


def _uris_in(journal: Journal) -> set[str]:
    return {uris.join(uris.absolute(journal.folder), name) for name in journal.names}
