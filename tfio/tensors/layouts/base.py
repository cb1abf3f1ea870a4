"""What a format tells the rest of tfio. A layout overrides only what applies to its format."""

from __future__ import annotations

import enum
import posixpath
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Protocol

from tfio.core.errors import DataLossError, InvalidArgumentError, NotFoundError
from tfio.core.uri import basename, may_be_file
from tfio.formats.errors import UnknownFormatError
from tfio.formats.saved_model import Fingerprint, MetaGraph
from tfio.io.places import as_file
from tfio.io.read.reader import Reader
from tfio.tensors.foreign import naming_formats
from tfio.tensors.pins import SAMPLE_BYTES, Pin
from tfio.tensors.probes import Probes, suffixes_of
from tfio.tensors.source import TensorSource

if TYPE_CHECKING:
    from tfio.formats.arrays import Array


class NoCheckpointError(NotFoundError):
    """Nothing is there at all, as opposed to a checkpoint with a file missing."""


@dataclass(frozen=True, eq=False)
class Match:
    """A checkpoint or model that was found."""

    layout: Layout
    uri: str
    probes: Probes = field(repr=False)  # holds the files that were opened
    uncertain: bool = False  # other files begin the same way

    @property
    def kind(self) -> str:
        return self.layout.name

    def open(self) -> TensorSource:
        with naming_formats(self.uri, self.layout.spelling(self.uri)):
            return self.layout.open(self)

    def contents(self, *, fingerprint: bool = False) -> Contents:
        return self.layout.contents(self, fingerprint=fingerprint)


@dataclass
class Search:
    """One attempt to find what a URI means."""

    uri: str
    probes: Probes = field(default_factory=Probes)
    models: bool = False  # whether a SavedModel stands for itself, or for its variables
    for_loading: bool = False  # whether to open the likeliest data file along with the index
    listed: Collection[str] = ()  # the folder's names, if the search came to list it

    def __post_init__(self) -> None:
        if (file := as_file(self.uri)) != self.uri and suffixes_of(file):
            self.uri = file

    @property
    def name(self) -> str:
        """The last part of the URI, or nothing if it can only be a folder."""
        return basename(self.uri) if may_be_file(self.uri) else ""


@dataclass(frozen=True)
class Contents:
    """A SavedModel, or a checkpoint, which has no graphs."""

    location: Match
    graphs: tuple[MetaGraph, ...]
    source: TensorSource | None
    pins: tuple[Pin, ...] = ()  # to confirm after reading any other file of a SavedModel
    fingerprint: Fingerprint | None = None


class Stage(enum.IntEnum):
    """Files are committed in this order, and removed in the reverse."""

    DATA = 0
    SINGLE = 1  # A model in one file is its own marker.
    INDEX = 2
    POINTER = 3  # The state file names a checkpoint, and is replaced in one step.
    GRAPH = 4  # This and the next cover a whole folder, so inner ones go before outer ones.
    VERSION = 5


@dataclass
class Model:
    """The names in a listing that load together. Any of them may be missing.

    A marker is a file whose presence tells a reader that the members are complete.
    """

    name: str  # A model replaces another of the same name.
    stage: Stage  # of its markers
    markers: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)
    shards: list[str] = field(default_factory=list)  # the members that go with their model
    names_shards: bool = False  # whether a marker ignores the shards that it does not name
    supersedes: Sequence[str] = ()  # other markers and descriptions, which must not stay beside it


class Checker(Protocol):
    """What `verify` offers a layout."""

    pins: list[Pin]  # the report stands only if these still hold at the end

    def noting(self) -> AbstractContextManager[None]:
        """Record damage or a missing file that the block raises, and carry on after it."""

    def whole_file(self, uri: str) -> None:
        """Read a file that has no checksums, against the store's if it keeps one."""

    def byte_observer(self, source: TensorSource) -> Callable[[int, int, memoryview], None]:
        """Takes the shard, offset and bytes of a file that the layout reads whole, in order."""

    def tensors(self, source: TensorSource) -> None:
        """Check every tensor, and close the source."""


class Layout:
    """One format: how to recognise it, read it, and tell its files by their names."""

    name: ClassVar[str]  # the `kind` in reports
    # Taken only where no primary format is found.
    secondary: ClassVar[bool] = False

    # Recognition, in the order in which `locate` asks. Each step may cost one round trip.

    def match_name(self, search: Search) -> Match | None:
        """The checkpoint that the URI is a file of, going by its name."""
        return None

    def likely_files(self, search: Search) -> Iterable[str]:
        """The files that `match_likely` will look at, so that all are asked for together."""
        return ()

    def match_likely(self, search: Search, found: list[Match]) -> list[Match]:
        """Add to what earlier layouts found, or overrule it. Several matches are an error."""
        return found

    def standard_files(self, search: Search) -> Iterable[str]:
        """The files that `match_standard` will look at."""
        return ()

    def match_standard(self, search: Search, found: list[Match]) -> list[Match]:
        """Like `match_likely`, for the usual names in a folder. The first layout wins."""
        return found

    def match_content(self, file: Reader, probes: Probes) -> Match | None:
        """The checkpoint that an open file belongs to, going by its bytes."""
        return None

    def match_listing(self, search: Search, names: Collection[str]) -> list[Match]:
        """The checkpoints in a folder that holds these names."""
        return []

    def match_loosely(self, search: Search) -> Match | None:
        """The last resort, for a spelling that is incomplete or slightly off."""
        return None

    def spelling(self, uri: str) -> str:
        """A way to name this match that can mean nothing else."""
        return uri

    def usual_suffix(self, match: Match) -> str:
        """The ending that a single file of this format needs, to be found in a folder."""
        return ""

    def models_among(self, search: Search, names: Collection[str]) -> list[Match]:
        """For `verify`: all the models in a folder that no one file's content shows."""
        return []

    # Reading

    def open(self, match: Match) -> TensorSource:
        """Read the index of the tensors."""
        raise NotImplementedError

    def load(self, match: Match, verify: bool) -> dict[str, Array] | None:
        """Every tensor, if the format has a quicker way than reading its index first."""
        return None

    def contents(self, match: Match, *, fingerprint: bool = False) -> Contents:
        """The index and any graphs, all from one save."""
        return Contents(match, (), match.open())

    def pin_marker(self, match: Match) -> Pin:
        return match.probes.pin(match.uri, SAMPLE_BYTES)

    def verify(self, match: Match, checker: Checker) -> None:
        checker.pins.append(self.pin_marker(match))
        try:
            source = match.open()
        except UnknownFormatError:
            raise
        except (DataLossError, NotFoundError):
            self.verify_files(match, checker)
            raise
        checker.tensors(source)

    def verify_files(self, match: Match, checker: Checker) -> None:
        """Check each file alone. Opening stopped at the first bad one, and others may be too."""

    # Writing

    def models(self, names: Collection[str]) -> Iterable[Model]:
        """The models of this format that these relative paths belong to. No file is opened."""
        return ()

    def files_at_prefix(self, prefix: str) -> tuple[str, list[str]] | None:
        """If a checkpoint has this prefix: its usual spelling, and the files in use."""
        return None


def only(found: Sequence[Match], uri: str) -> Match:
    """The one match, or an error that lists them all."""
    names = list(dict.fromkeys(match.layout.spelling(match.uri) for match in found))
    if len(names) == 1:
        return found[0]
    raise ambiguous(names, uri)


def ambiguous(names: Sequence[str], uri: str) -> InvalidArgumentError:
    listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    return InvalidArgumentError(f"this could mean {len(names)} things; name one of {listed}", uri)


def grouped(names: Iterable[str], key: Callable[[str], str | None]) -> dict[str, list[str]]:
    """The names that have a key, by key."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if (found := key(name)) is not None:
            groups.setdefault(found, []).append(name)
    return groups


def whole_folders(markers: Sequence[str], stage: Stage, names: Collection[str]) -> Iterable[Model]:
    """`Layout.models`, for markers of these names that cover all that is in their folder."""
    found = (name for name in names if posixpath.basename(name) in markers)
    models = {
        folder: Model(posixpath.join(folder, markers[0]), stage, own)
        for folder, own in grouped(found, posixpath.dirname).items()
    }
    for name in names if models else ():
        parts = name.split("/")
        for depth in range(len(parts) - (parts[-1] in markers)):
            if model := models.get("/".join(parts[:depth])):
                model.members.append(name)
    return models.values()


def ending_in(suffix: str, names: Iterable[str]) -> list[str]:
    # macOS leaves a ._NAME beside each file that it copies to another kind of disk.
    return [name for name in names if name.endswith(suffix) and not name.startswith("._")]
