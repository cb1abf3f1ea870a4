"""Which files to fetch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from tfio.core.errors import NotFoundError, PermissionDeniedError
from tfio.core.interface import Entry, Stat
from tfio.io.read.reader import Reader
from tfio.tensors.layouts import journal, pending
from tfio.writing import markers
from tfio.writing.patterns import Patterns
from tfio.writing.selection import Selection, without_temporary_files


class Stamp(NamedTuple):
    """What the store says of a file without opening it. Each part is None if it does not say."""

    size: int | None
    mtime_ns: int | None
    version: str | None
    digest: str | None

    @classmethod
    def of(cls, file: Entry | Stat) -> Stamp:
        return cls(file.size, file.mtime_ns, file.version, file.digest)


@dataclass(frozen=True)
class Snapshot:
    """The files that `uri` stood for at one time. Two are equal if nothing is seen to have changed.

    Attributes:
        files: The URI of each file, by its relative name in the copy.
        retake: Chooses the files again. It gives None, or raises `NotFoundError`, if they are gone.
        directories: Those to create even if they are empty.
        stamps: By name, for files that were listed.
        opened: Files that are open already, by name, which spares a request.
    """

    uri: str
    files: Mapping[str, str]
    retake: Callable[[], Snapshot | None] = field(compare=False)
    directories: Sequence[str] = ()
    stamps: Mapping[str, Stamp] = field(default_factory=dict)
    opened: Mapping[str, Reader] = field(default_factory=dict, compare=False)

    @classmethod
    def of_file(cls, file: Reader, name: str) -> Snapshot:
        """One file, which `fetch` closes."""
        return cls(file.uri, {name: file.uri}, lambda: cls.of_file(file, name), opened={name: file})

    @classmethod
    def of_model(cls, uri: str, select: Callable[[str], Mapping[str, str]]) -> Snapshot:
        """The files that `select(uri)` gives, which include the marker that they were found by.

        If the marker is missing since a replacement is pending, `select` gets a view through it.
        """
        try:
            files = select(uri)
        except (NotFoundError, PermissionDeniedError):
            if not (view := pending.view_if_pending(uri)):
                raise
            files = select(view)
        return cls(uri, files, lambda: cls.of_model(uri, select))

    @classmethod
    def of_folder(cls, uri: str, *, allow_unfinished: bool = False) -> Snapshot:
        """Everything in a folder, as it will be once any pending replacement is finished.

        Raises `AbortedError` if a model's first copy to it is unfinished, unless that is allowed.
        """
        tree = pending.scan(uri)
        if not allow_unfinished:
            without_temporary_files(Selection(tree.sources(), tree.directories))  # It raises then.
        files = {n: source for n, source in tree.sources().items() if not journal.is_temporary(n)}
        directories = [name for name in tree.directories[1:] if not journal.is_temporary(name)]
        stamps = {name: Stamp.of(tree.entries[name]) for name in files}
        retake = partial(cls.of_folder, uri, allow_unfinished=allow_unfinished)
        return cls(uri, files, retake, directories, stamps)

    def covered_by_open_markers(self) -> set[str]:
        """The files that are no marker, and are yet to be opened while all their markers are."""
        if not self.opened:
            return set()
        covered: set[str] = set()
        exposed = set(self.opened)
        for marker, members in markers.dependents(self.files).items():
            (covered if marker in self.opened else exposed).update([marker, *members])
        return covered - exposed

    def without(self, names: Collection[str]) -> Snapshot:
        """These files are not fetched. A change to one still counts, if a listing shows it."""

        def retake() -> Snapshot | None:
            return now.without(names) if (now := self.retake()) else None

        files = {name: uri for name, uri in self.files.items() if name not in names}
        return replace(self, files=files, retake=retake)

    def matching(self, patterns: Patterns) -> Snapshot:
        """The chosen files of a folder. The others may change, except for these files' markers."""
        files = {name: self.files[name] for name in patterns.choose(self.files, self.uri)}
        covering = (m for m, own in markers.dependents(self.files).items() if files.keys() & own)
        stamps = {name: self.stamps[name] for name in {*files, *covering}}

        def retake() -> Snapshot | None:
            return now.matching(patterns) if (now := self.retake()) else None

        return Snapshot(self.uri, files, retake, stamps=stamps)
