"""The source's side of a write: which files it has, and their sizes and versions."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from tfio.core.errors import AbortedError
from tfio.core.interface import Entry, Stat
from tfio.core.location import resolve
from tfio.io import files, versions
from tfio.io.equality import SMALL_BYTES
from tfio.io.runtime.pool import run_all
from tfio.tensors.layouts import journal
from tfio.writing import markers


@dataclass(frozen=True)
class Generated:
    """A file that is made as it is written. `size` is for progress and memory, and may be rough."""

    size: int
    parts: Callable[[], Iterable[bytes | memoryview]]


@dataclass(frozen=True)
class Stored:
    """A file that its writer has put in the target's store itself.

    It is either under its own name already, which was free, or in a staging folder.
    """

    uri: str


Content = str | Generated | Stored  # A string is the URI of a file to copy.


@dataclass(frozen=True)
class Selection:
    """What to write. Names are relative to the target."""

    contents: Mapping[str, Content]
    directories: Collection[str]  # those that are given whole
    listed: Mapping[str, Entry] = field(default_factory=dict)  # by URI: what listings told
    is_one_model: bool = False  # The files change together, even if no layout knows them.

    @property
    def sources(self) -> dict[str, str]:
        """The URI of each file that is to be copied."""
        return {name: uri for name, uri in self.contents.items() if isinstance(uri, str)}


def without_temporary_files(selection: Selection) -> Selection:
    """Raises if they show a model that still lacks its marker, since its copy is unfinished."""
    temporary = set(filter(journal.is_temporary, selection.contents))
    if not selection.directories or not temporary:
        return selection
    rest = {name: uri for name, uri in selection.contents.items() if name not in temporary}
    awaited = {match[1]: match[0] for match in map(journal.STAGED.fullmatch, temporary) if match}
    for model in markers.models({*rest, *awaited}):
        is_marked = not rest.keys().isdisjoint([*model.markers, *model.supersedes])
        if not is_marked and not rest.keys().isdisjoint(model.members):
            uri = selection.sources[awaited[model.markers[0]]]
            raise AbortedError("a copy to this folder is unfinished", uri)
    return dataclasses.replace(selection, contents=rest)


def stat_sources(selection: Selection, versioned: Collection[str]) -> dict[str, Stat]:
    """Those in `versioned` have a version, if their plugin gives one in any way."""

    def stat_source(name: str) -> Stat:
        content = selection.contents[name]
        if not isinstance(content, str):
            return Stat(content.size if isinstance(content, Generated) else 0)
        listed = None if name in versioned else listed_stat(selection.listed.get(content))
        # The copy of a large file records its source's version, so that it need not be repeated.
        if listed and (listed.version or listed.size <= SMALL_BYTES):
            return listed
        stat = files.stat(content)
        return versions.with_version(resolve(content), stat) if name in versioned else stat

    return dict(zip(selection.contents, run_all(stat_source, selection.contents), strict=True))


def listed_stat(entry: Entry | None) -> Stat | None:
    if entry is None or entry.size is None:
        return None
    return Stat(entry.size, entry.mtime_ns or 0, version=entry.version, digest=entry.digest)
