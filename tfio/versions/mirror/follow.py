"""Deciding, at each poll, which versions to fetch and which to remove."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tfio.core import uri as uris
from tfio.core.errors import (
    Code,
    DataLossError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
    as_error,
    release_frames,
)
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.formats import manifest
from tfio.io.places import path_within
from tfio.io.runtime.progress import SILENT, Progress
from tfio.versions.mirror import snapshot
from tfio.versions.mirror.base import versions_of
from tfio.versions.mirror.download import check_formats, download
from tfio.versions.mirror.folder import Folder, Record
from tfio.versions.mirror.inventory import Inventory
from tfio.versions.numbers import Numbered
from tfio.versions.signing.keys import Keys, public_keys

_RECHECK_SECONDS = 300.0  # A listing of the base can't show a change inside a version.
_RETRY_REJECTED_SECONDS = 3600.0  # Damage may have happened on the way here.
_BACKOFF = 0.25  # An unusable version waits for this part of the time that it has been unusable.
_OUTAGES = (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.UNAUTHENTICATED)
_INCOMPLETE = "incomplete"
_WITHDRAWN = "withdrawn"


@dataclass
class Report:
    """What one poll did, by the names of the versions, newest first.

    Attributes:
        versions: The mirror's versions in the folder afterwards.
        skipped: Why each newer version could not be used.
        error: Why the folder is not up to date, if that is neither damage nor an unfinished upload.
    """

    versions: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    error: Error | None = None


@dataclass
class _Status:
    """What the last look inside a version showed, and when the next is due."""

    problem: str | None = None
    since: float = 0.0
    due: float = -math.inf
    refusal: Error | None = None  # The problem, if it is that tfio can't store or verify it.
    rejected: str | None = None  # The digest of the files that did not pass verification,
    rejection: Error | None = None  # why they did not,
    retry_at: float = -math.inf  # and when to download even the same files again.


class Mirror:
    """Keeps the newest `keep` complete and undamaged versions of `base` in the local `folder`.

    With `public_key`, they must be signed too. It never sleeps, and does nothing between calls of
    `poll`. `clock` gives the time in seconds, which decides when a poll looks inside one again.
    """

    def __init__(
        self,
        base: str,
        folder: str,
        keep: int,
        clock: Callable[[], float] = time.monotonic,
        *,
        public_key: Keys | None = None,
    ) -> None:
        self._keys = [] if public_key is None else public_keys(public_key)
        if uris.scheme_of(folder) not in ("", "file") or not folder:
            raise InvalidArgumentError("the mirror's folder must be a local path", folder)
        if not base:
            raise InvalidArgumentError("the base is empty; name the folder above the versions")
        source = resolve(base)
        if not source.mount.has(Capability.LIST):
            raise UnimplementedError("this scheme can't list a model's versions", base)
        if path_within(folder, base) is not None:
            raise InvalidArgumentError("the mirror's folder must lie outside the base", folder)
        canonical = source.filesystem.canonical_uri(source.path) or base
        path = Path(resolve(folder).path).absolute()
        self.folder = Folder(path, uris.hide_secrets(canonical.rstrip("/")))
        self.folder.create()
        self.folder.records()  # Refuses the mirror of another base.
        self._base, self._keep, self._clock = base, keep, clock
        self._statuses: dict[Numbered, _Status] = {}

    def poll(self, progress: Progress = SILENT) -> Report:
        """Bring the folder up to date. A failure is returned in the report."""
        report = Report()
        try:
            with self.folder.locked():
                try:
                    self._update(report, progress)
                finally:
                    report.versions = sorted(self.folder.records(), key=int, reverse=True)
        except (Error, OSError) as error:
            report.error = _without_frames(error)
        return report

    def _update(self, report: Report, progress: Progress) -> None:
        listed = versions_of(self._base)
        if listed != list(self._statuses):
            self._statuses = {each: self._statuses.get(each) or _Status() for each in listed}
            for status in self._statuses.values():
                status.due = -math.inf
        records = self.folder.records()
        withdrawn = records.keys() - {each.name for each in listed if not each.is_withdrawn}
        wanted: dict[int, str] = {}
        failure: Error | None = None
        for version in reversed(listed):
            name = version.name
            if len(wanted) == self._keep:
                break
            if version.is_withdrawn:
                report.skipped[name] = _WITHDRAWN
                continue
            has_copy = name in records and self._is_intact(records[name])
            # After a failure, only a rollback that has nothing to fall back on is worth a download.
            is_needed = not failure or (withdrawn and not wanted and failure.code not in _OUTAGES)
            if version.number in wanted or not (has_copy or is_needed):
                continue
            status = self._statuses[version]
            try:
                is_good = self._obtain(
                    version, records[name] if has_copy else None, report, progress
                )
            except (Error, OSError) as error:
                failure = failure or _without_frames(error)
                is_good = has_copy and status.problem != _INCOMPLETE
            else:
                report.error = report.error or status.refusal
            if is_good:
                wanted[version.number] = name
            elif name in records and status.problem == _INCOMPLETE:
                withdrawn.add(name)
        report.error = failure or report.error
        if not wanted:
            report.error = report.error or self._nothing_to_serve(report)
            return
        unwanted = withdrawn if failure else records.keys() - wanted.values()
        for name in sorted(unwanted, key=int, reverse=True):
            self.folder.remove(name)
            report.removed.append(name)

    def _is_intact(self, record: Record) -> bool:
        """Whether a local version is as it was fetched, and signed if it must be."""
        path, known = self.folder.path / record.name, record.inventory
        if self._keys and (not known or known.key not in {k.fingerprint for k in self._keys}):
            return False
        now = known.rechecked(path) if known else _first_inventory(path, record)
        if now and now != known:
            with contextlib.suppress(OSError):  # It only spares the next poll this work.
                self.folder.note_inventory(path, now)
        return now is not None

    def _nothing_to_serve(self, report: Report) -> Error:
        name, why = next(iter(report.skipped.items()))
        if why == _INCOMPLETE:
            why += ", since it has neither saved_model.pb nor the _SUCCESS that `tfio publish` adds"
        return NotFoundError(f"has no version that can be served; {name}: {why}", self._base)

    def _obtain(
        self, version: Numbered, record: Record | None, report: Report, progress: Progress
    ) -> bool:
        """Fetch the version if need be, and return whether it is in the folder to stay.

        `record` is that of the local copy, if it is intact.
        """
        name, status = version.name, self._statuses[version]
        if record is None and self.folder.is_foreign(name):
            report.skipped[name] = f"{self.folder.path / name} was not written by the mirror"
            return False
        if self._clock() >= status.due or not (record or status.problem):
            found = self._look_inside(name, record, status, report, progress)
            problem = found.message if isinstance(found, Error) else found
            status.refusal = None if isinstance(found, DataLossError | str) else found
            now = self._clock()
            if problem != status.problem:
                status.problem, status.since = problem, now
            wait = (now - status.since) * _BACKOFF if problem else math.inf
            status.due = now + min(wait, _RECHECK_SECONDS)
        if status.problem is None:
            return True
        report.skipped[name] = status.problem
        # A good local copy is not given up for an unusable one of the same number.
        return record is not None and status.problem != _INCOMPLETE

    def _look_inside(
        self, name: str, record: Record | None, status: _Status, report: Report, progress: Progress
    ) -> Error | str | None:
        """Make the local copy match the store's, or return why the store's can't be used."""
        try:
            found = snapshot.take(uris.join(self._base, name))
        except (InvalidArgumentError, DataLossError) as error:  # its keys, or a garbled journal
            return _without_frames(error)
        if found is None:
            return _INCOMPLETE
        digest = snapshot.digest(found)
        if record and record.digest == digest:
            return None
        if digest == status.rejected and self._clock() < status.retry_at:
            return status.rejection
        if rejection := download(self.folder, name, found, self._keys, progress):
            status.rejected, status.rejection = digest, rejection
            status.retry_at = self._clock() + _RETRY_REJECTED_SECONDS
        else:
            report.added.append(name)
        return rejection


def _without_frames(error: Exception) -> Error:
    release_frames(error)
    return as_error(error, getattr(error, "filename", None))


def _first_inventory(path: Path, record: Record) -> Inventory | None:
    """For a version whose record has no inventory. None if it is damaged, or has a manifest: that
    one is fetched again, which reuses its sound blocks."""
    with contextlib.suppress(DataLossError, UnimplementedError, OSError):
        sizes = {name: (path / name).stat().st_size for name in record.sizes}
        if sizes == record.sizes and manifest.NAME not in sizes:
            check_formats(path)
            return Inventory.take(path, sizes, {}, {}, None)
    return None
