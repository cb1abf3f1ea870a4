"""Pruning numbered versions. docs/writes.md has the steps, and why they are safe."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable, Mapping

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import AbortedError, Code, DataLossError, NotFoundError
from tfio.core.interface import Stat
from tfio.io import files
from tfio.io.places import path_within
from tfio.io.runtime.cleanup import clean_up
from tfio.io.runtime.context import clock
from tfio.io.runtime.pool import run_all
from tfio.io.trees import scan
from tfio.io.write.writer import Writer
from tfio.tensors.layouts import journal
from tfio.tensors.layouts.saved_model import FINGERPRINT, GRAPH_FILES
from tfio.versions import catalog, numbers
from tfio.versions.catalog import DAMAGED, INCOMPLETE, READY, Base, Version
from tfio.versions.pruning.kept import Keeper
from tfio.writing import switch
from tfio.writing.replacement import ABANDONED_SECONDS
from tfio.writing.trees import rmtree

_ATTEMPTS = 10
_AT_ONCE = 4
_STAGING = re.compile(r"\.tfio-publish-[0-9a-f]{16}")
_OF_SAVED_MODEL = {"variables", "assets", "assets.extra", FINGERPRINT, "keras_metadata.pb"}


def prune_base(
    base: Base, versions: list[Version], keeper: Keeper, dry_run: bool
) -> tuple[list[str], list[str]]:
    """The URIs of what goes, and of the versions that stay."""
    for _ in range(_ATTEMPTS):
        counted = _counted(base, versions, keeper)
        doomed = _doomed(base, versions, min((each.number for each in counted), default=0))
        if dry_run or _mark(base.uri, doomed, counted):
            break
        versions = (base := Base(base.uri)).contents()
    else:
        raise AbortedError("other writers keep changing which versions are usable", base.uri)
    gone = [version.uri for version in doomed]
    staging = (e.name for e in base.entries if e.is_directory and _STAGING.fullmatch(e.name))
    gone += filter(_is_idle_staging, (uris.join(base.uri, name) for name in staging))
    if not dry_run:
        run_all(_remove, gone, _AT_ONCE)
        _clear_marks(Base(base.uri))
    return gone, [version.uri for version in versions if version not in doomed]


def _counted(base: Base, versions: list[Version], keeper: Keeper) -> list[Version]:
    """The versions that count towards `keep`. Empty if there is nothing to remove."""
    ready = {v.number: v for v in versions if base.with_marks(v).state == READY}
    newest_first = {version.uri: version for version in reversed(ready.values())}
    if len(ready) < keeper.count or list(ready)[-keeper.count] == versions[0].number:
        return []  # None is older than those to keep, so none need be verified.
    return [newest_first[uri] for uri in keeper.choose(newest_first)]


def _doomed(base: Base, versions: list[Version], oldest_kept: int) -> list[Version]:
    # A mirror that asks for a signature serves this one, however many unsigned ones follow it.
    signed = [v for v in versions if v.signed and base.with_marks(v).state == READY][-1:]
    links = [uris.join(base.uri, entry.name) for entry in base.entries if entry.is_link]

    def is_doomed(version: Version) -> bool:
        others = (link for link in links if link != version.uri)
        if version in signed or any(_leads_into(link, version.uri) for link in others):
            return False
        is_old = version.number < oldest_kept
        if version.state == INCOMPLETE:
            return version.number in base.pruning or _is_abandoned(base, version, is_old)
        return is_old and version.state in (READY, DAMAGED)

    return [v for v, goes in zip(versions, run_all(is_doomed, versions), strict=True) if goes]


def _leads_into(link: str, folder: str) -> bool:
    return path_within(uris.join(link, "_"), folder) is not None


def _is_abandoned(base: Base, version: Version, is_old: bool) -> bool:
    """Whether an incomplete version is an upload that nobody will finish.

    One that is withdrawn, or lacks only its marker, stays for inspection until it `is_old`.
    """
    with ignoring(Code.NOT_FOUND, Code.PERMISSION_DENIED):
        tree = scan(version.uri, to_copy=False)
        stats = catalog.stats_of(tree)
        claim = files.stat_if_present(numbers.claim_of(base.uri, version.number))
        if numbers.marker_among(stats) or not (claim or _is_part_of_saved_model(tree.entries)):
            return False
        # A program that copies files with their times still changes those of the folders.
        folders = run_all(files.stat, [uris.join(version.uri, name) for name in tree.directories])
        if not _is_idle([*stats.values(), *folders, *([claim] if claim and not stats else [])]):
            return False
        return is_old or not (version.number in base.withdrawn or _is_whole(version.uri, stats))
    return False


def _is_part_of_saved_model(names: Collection[str]) -> bool:
    """As an export that was killed leaves it."""
    tops = {name.partition("/")[0] for name in names if not journal.is_temporary(name)}
    return "variables" in tops and tops <= _OF_SAVED_MODEL


def _is_whole(folder: str, stats: Mapping[str, Stat]) -> bool:
    """Whether only the marker is missing. It may have been lost, and the weights are all there."""
    with contextlib.suppress(DataLossError):
        if listed := catalog.read_manifest(folder):
            return listed.files.keys() - stats.keys() <= {*GRAPH_FILES}
    return False


def _is_idle_staging(folder: str) -> bool:
    with ignoring(Code.NOT_FOUND, Code.PERMISSION_DENIED):  # It may be another user's.
        stats = catalog.stats_of(scan(folder, to_copy=False))
        return _is_idle(stats.values() or [files.stat(folder)])
    return False


def _is_idle(stats: Iterable[Stat]) -> bool:
    """False if the store gives no times."""
    latest = max((stat.mtime_ns for stat in stats), default=0)
    return 0 < latest < (clock().time() - ABANDONED_SECONDS) * 1e9


def _mark(base: str, doomed: list[Version], counted: list[Version]) -> bool:
    """Mark the versions that are to go. If one that counts has been withdrawn or removed meanwhile,
    take the marks back and return False."""
    token = clock().token(8)
    marks: list[str] = []

    def mark(number: int) -> None:
        numbers.reserve(base, number)
        with Writer(uris.join(base, name := f"{numbers.PRUNING}{number}.{token}")):
            marks.append(name)

    if not doomed:
        return True
    try:
        run_all(mark, sorted({version.number for version in doomed}))
        is_on = Base(base).withdrawn.isdisjoint(each.number for each in counted) and all(
            run_all(numbers.has_marker, [each.uri for each in counted])
        )
    except BaseException:
        clean_up(base, lambda: switch.remove_all(base, marks))
        raise
    if not is_on:
        switch.remove_all(base, marks)
    return is_on


def _remove(folder: str) -> None:
    for _ in range(_ATTEMPTS):
        # Another prune may take a part of it, or all, and on local disk this one's lock too.
        with contextlib.suppress(NotFoundError, AbortedError):
            rmtree(folder)
            return
        if not files.exists(folder):
            return
    raise AbortedError("other writers keep changing it", folder)


def _clear_marks(base: Base) -> None:
    """Remove those of versions that are gone, and those of a prune that was killed too early."""
    present = {folder.number: uris.join(base.uri, folder.name) for folder in base.folders}

    def is_stale(number: int, name: str) -> bool:
        if number not in present:
            return True
        stat = files.stat_if_present(uris.join(base.uri, name))
        return bool(stat and _is_idle([stat]) and numbers.has_marker(present[number]))

    stale = [name for n, names in base.pruning.items() for name in names if is_stale(n, name)]
    stale += map(numbers.withdrawal_mark, base.withdrawn.difference(present))
    switch.remove_all(base.uri, stale)
