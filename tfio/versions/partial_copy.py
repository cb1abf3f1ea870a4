"""`tfio cp` with patterns. The copy may lack its version's manifest, so that is checked here."""

from __future__ import annotations

import logging

from tfio.core.errors import AbortedError
from tfio.core.interface import Stat
from tfio.core.location import resolve
from tfio.io.places import pinned
from tfio.io.runtime.progress import Progress
from tfio.io.versions import same_version
from tfio.tensors.published import checking
from tfio.versions.audit import check_names, read_through
from tfio.writing import arguments, markers
from tfio.writing.commit import Copied
from tfio.writing.partial import PartialCopy
from tfio.writing.patterns import Patterns
from tfio.writing.plan import Plan, model_files
from tfio.writing.selection import Selection
from tfio.writing.target import stat_all

_log = logging.getLogger("tfio")


def plan(source: str, target: str, patterns: Patterns, *, clobber: bool) -> Plan:
    """What `copy` would do now. Nothing is changed."""

    def narrow(whole: Selection) -> Selection:
        return _announced(PartialCopy(whole, patterns, source, target))

    return arguments.plan([source], target, recursive=True, clobber=clobber, narrow=narrow)


def copy(
    source: str, target: str, patterns: Patterns, *, clobber: bool, progress: Progress
) -> Copied:
    """Copy the files of the folder `source` that `patterns` choose."""
    source = pinned(source)
    before: dict[str, Stat | None] | None = None

    def narrow(whole: Selection) -> Selection:
        nonlocal before
        part = PartialCopy(whole, patterns, source, target)
        if before is not None:  # The commit is asking again.
            return part.selection
        sources = _announced(part).sources
        # The commit watches only the models that come with their marker.
        watched = model_files(markers.all_models(sources)) - model_files(markers.models(sources))
        unread = []
        if manifests and (version := manifests.found):
            check_names(version, source, whole.contents)
            # What a store copies by itself does not pass the manifest's check on its way.
            unread = list(sources) if resolve(source).mount is resolve(target).mount else []
        before = stat_all(source, {*watched, *unread})
        read_through([sources[name] for name in unread])
        return part.selection

    with checking(source) as manifests:
        done = arguments.copy(
            [source], target, recursive=True, clobber=clobber, progress=progress, narrow=narrow
        )
    for name, now in stat_all(source, before or ()).items():
        if before and (then := before[name]) and not same_version(now, then):
            raise AbortedError(f"{name} was replaced during the copy; copy again", source)
    return done


def _announced(part: PartialCopy) -> Selection:
    for marker, lacking in sorted(part.withheld.items()):
        _log.warning("%r is not copied, since it needs %r, which is left out", marker, lacking)
    return part.selection
