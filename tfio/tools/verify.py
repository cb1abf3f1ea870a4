"""Finding all the damage in a model, checkpoint or record file."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from tfio.core.errors import AbortedError, DataLossError, Error, NotFoundError, UnimplementedError
from tfio.core.uri import hide_secrets, join
from tfio.formats import file_types
from tfio.formats.bundle import SHARD_SUFFIX
from tfio.formats.entry import Piece, stored_parts
from tfio.formats.errors import MissingPackageError, UnknownFormatError, UnsupportedFileError
from tfio.io import files
from tfio.io.read.reader import MISMATCH, Reader
from tfio.io.read.running_checksum import has_checksum
from tfio.io.read.stored_checksum import stated_checksum
from tfio.io.runtime import one_pass
from tfio.io.runtime.buffers import transfer_budget
from tfio.io.runtime.pool import run_all
from tfio.io.runtime.progress import Progress
from tfio.records import sets
from tfio.records.reading import open_in_order, runs_of
from tfio.tensors.archives.archive import Archive
from tfio.tensors.foreign import refuse_placeholder, start_of
from tfio.tensors.layouts import LAYOUTS
from tfio.tensors.layouts.base import Match, NoCheckpointError, Search
from tfio.tensors.layouts.keras import keras_files
from tfio.tensors.pins import REPLACED, Pin, confirm
from tfio.tensors.probes import Probes
from tfio.tensors.source import TensorSource
from tfio.tensors.streaming import batches
from tfio.tools import other_files
from tfio.tools.contents import RECORDS, identify

if TYPE_CHECKING:
    from tfio.tools.finite import NonFiniteCounter

NOT_FINITE = "not finite: "  # how such a problem begins
_PARTS_PER_RETRY = 16  # A batch that fails is tried again in this many parts.


@dataclass(frozen=True)
class Problem:
    """One piece of damage that `verify` found. `str()` gives it as a line of text.

    Attributes:
        file: The URI of the damaged or missing file.
        tensor: The tensor that it affects, if it is only one.
        problem: What is wrong.
    """

    file: str
    tensor: str | None
    problem: str

    def __repr__(self) -> str:
        return f"<tfio.Problem {str(self)!r}>"

    def __str__(self) -> str:
        tensor = "" if self.tensor is None else f"tensor {self.tensor}: "
        return f"{hide_secrets(self.file)}: {tensor}{self.problem}"


@dataclass(frozen=True)
class Verification:
    """What `verify` found. It is true if it is `ok`.

    Attributes:
        uri: The model, checkpoint or file that the location was resolved to.
        kind: Its format, or None if it is too damaged to tell.
        tensors: How many tensors it has.
        records: How many intact records it has.
        problems: All the damage, sorted by file and tensor.
        unchecked: The files that were readable, but which no checksum covers.
    """

    uri: str
    kind: str | None
    tensors: int
    records: int
    problems: tuple[Problem, ...]
    unchecked: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<tfio.Verification {hide_secrets(self.uri)!r}: {list(self.problems) or 'ok'}>"

    @property
    def ok(self) -> bool:
        """Whether no damage was found."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def verify_formats(uris: list[str], counter: Progress, finite: bool = False) -> Verification:
    """The part of `tfio.verify` that goes by the formats' and the store's own checksums."""
    check, found = _Verifier(sets.label(uris), counter, finite), None
    with one_pass.reading(), check.noting():
        found = identify(uris)
        if isinstance(found, sets.RecordSet):
            check.records(found)
        else:
            check.uri, check.kind = found.uri, found.kind
            if isinstance(archive := found.probes.archive, Archive):
                with check.noting():
                    archive.checksum_members()
            check.model(found)
            if len(uris) == 1 and (folder := other_files.whole_folder(uris[0], found)):
                check.rest_of_folder(folder)
    if found is None:
        with contextlib.suppress(DataLossError, NotFoundError):
            identify(uris)
            raise AbortedError(REPLACED, check.uri)  # what was missing has arrived
    confirm(check.pins)
    return check.report()


def _first_bytes(uri: str) -> bytes:
    with Reader.open(uri) as file:
        return start_of(file)


def _showing(
    views: Iterator[memoryview], see: Callable[[int, memoryview], None]
) -> Iterator[memoryview]:
    offset = 0
    for view in views:
        see(offset, view)
        offset += len(view)
        yield view


class _Verifier:
    """Checks what the layouts hand it, and collects the damage instead of raising it."""

    def __init__(self, uri: str, progress: Progress, finite: bool) -> None:
        self.uri = uri
        self.kind: str | None = None
        self.pins: list[Pin] = []
        self._progress, self._finite = progress, finite
        self._counters: dict[TensorSource, NonFiniteCounter] = {}  # of the sources being checked
        self._tensor_count = self._record_count = 0
        self._problems: list[Problem] = []
        self._unchecked: list[str] = []
        self._seen: set[str] = set()  # the models that were checked, and their files

    def report(self) -> Verification:
        problems = sorted(dict.fromkeys(self._problems), key=lambda p: (p.file, p.tensor or ""))
        counts = self._tensor_count, self._record_count
        unchecked = tuple(sorted(set(self._unchecked)))
        return Verification(self.uri, self.kind, *counts, tuple(problems), unchecked)

    @contextlib.contextmanager
    def noting(self, tensor: str | None = None) -> Iterator[None]:
        try:
            yield
        except (NoCheckpointError, UnsupportedFileError):
            raise
        except (DataLossError, NotFoundError) as error:
            self._note(error, tensor)

    def _note(self, error: Error, tensor: str | None = None) -> None:
        problem = error.message.removeprefix(f"tensor {tensor!r}: ")
        self._problems.append(Problem(error.uri or self.uri, tensor, problem))

    def model(self, match: Match) -> None:
        if match.uri not in self._seen:
            self._seen.add(match.uri)
            with self.noting():
                match.layout.verify(match, self)

    def rest_of_folder(self, root: str) -> None:
        """Check the folder's other files of formats that tfio reads. They are not counted."""
        counts = self._tensor_count, self._record_count
        folders = other_files.names_by_folder(root)
        for folder, names in folders.items():
            search = Search(folder, models=True)
            for layout in LAYOUTS:
                with self.noting():
                    for match in layout.models_among(search, dict.fromkeys(names)):
                        self.model(match)
        rest = [join(folder, name) for folder, names in folders.items() for name in names]
        rest = [uri for uri in rest if uri not in self._seen and not SHARD_SUFFIX.search(uri)]
        starts = dict(zip(rest, run_all(_first_bytes, rest), strict=True))
        for uri in sorted(rest, key=other_files.named_as_weights):  # an index before its shards
            if uri not in self._seen:
                with self.noting():
                    self._other_file(uri, starts[uri])
        self._tensor_count, self._record_count = counts

    def _other_file(self, uri: str, start: bytes) -> None:
        if other_files.is_record_file(uri, start):
            self.records(sets.RecordSet(uri, (uri,)))
            return
        is_named = other_files.named_as_weights(uri)
        if is_named:
            refuse_placeholder(uri)
        elif not file_types.may_be_model(start) and not keras_files([uri]):
            return
        probes = Probes()
        with Reader.open(uri) as file:
            match = other_files.single_file_model(file, probes)
        if not match:
            if is_named and not file_types.foreign(start):
                raise DataLossError("it does not begin as its name says; it may be cut short", uri)
            return
        try:
            self.model(match)
        except MissingPackageError:
            raise
        except (UnknownFormatError, UnimplementedError) as error:
            if self._finite and isinstance(error, UnimplementedError):
                raise  # It has weights, whose values can't be read.
            self.whole_file(uri)  # such as an HDF5 file that holds no weights

    def records(self, found: sets.RecordSet) -> None:
        self.kind = self.kind or RECORDS
        for uri in found.missing:
            self._note(NotFoundError(sets.MISSING, uri))
        for opening in open_in_order(found):
            with self.noting():
                file = opening()
                if not file.size:  # Writers leave empty shards, and so do failed copies.
                    self._unchecked.append(file.uri)
                for run in runs_of(file, self._progress, self._note, in_set=True):
                    self._record_count += len(run.starts)

    def whole_file(
        self, uri: str, see: Callable[[int, memoryview], None] = lambda offset, data: None
    ) -> None:
        """Read a file whose format has no checksums, against the store's if it keeps one."""
        before = files.stat_if_present(uri)
        if before is None:
            self._note(NotFoundError("the file is missing", uri))
            return
        if before.is_directory:  # An asset may be one.
            return
        self._progress.expect(before.size)
        with self.noting(), Reader.open(uri) as file:
            file.refuse_encoded()
            file.skip_checksum()
            expected = stated_checksum(before) or file.source.stored_checksum()
            views = _showing(self._progress.counting(file.views(0, file.size)), see)
            if expected is None:
                deque(views, maxlen=0)
                self._unchecked.append(uri)
            elif not has_checksum(views, file.size, expected):
                file.drop_cached()
                if files.stat_if_present(uri) != before:
                    raise AbortedError("the file was replaced while it was being verified", uri)
                raise DataLossError(MISMATCH, uri)

    def _counter_for(self, source: TensorSource) -> NonFiniteCounter | None:
        if self._finite and source not in self._counters:
            from tfio.tools.finite import NonFiniteCounter  # imports NumPy

            self._counters[source] = NonFiniteCounter(source)
        return self._counters.get(source)

    def byte_observer(self, source: TensorSource) -> Callable[[int, int, memoryview], None]:
        return counter.see if (counter := self._counter_for(source)) else lambda *_: None

    def tensors(self, source: TensorSource) -> None:
        entries = source.entries
        self._tensor_count += len(entries)
        self._seen.update([source.uri, *source.data_files()])
        with contextlib.closing(source):
            counter = self._counter_for(source)
            bare = source.files_without_checksums()
            for shard, uri in bare.items():
                self.whole_file(uri, partial(self.byte_observer(source), shard))
            names = self._names_within_shards(source) if source.opens_shards_late else list(entries)
            to_decode = counter.uncounted if counter else ()
            names = [n for n in names if entries[n].shard not in bare or n in to_decode]
            names.sort(key=lambda name: (entries[name].shard, entries[name].offset))
            groups = list(batches(source, names, transfer_budget() // 2))
            self._progress.expect(sum(size for _, size in groups))
            for batch, size in groups:
                self._batch(source, batch)
                self._progress.advance(size)
            for file, name, counts in self._counters.pop(source).findings() if counter else ():
                self._problems.append(Problem(file, name, NOT_FINITE + counts))

    def _names_within_shards(self, source: TensorSource) -> list[str]:
        """Note the tensors that lie beyond their files, at one request a file. Give the rest."""
        shards = source.shard_files()
        stats = dict(zip(shards, run_all(files.stat_if_present, shards.values()), strict=True))
        for shard, uri in shards.items():
            if stats[shard] is None:
                self._note(NotFoundError("the file is missing", uri))
        lost, short = set(), set()
        for name, entry in source.entries.items():
            present: list[Piece] = []
            for number, part in enumerate(stored_parts(entry)):
                stat, end = stats[part.shard], part.offset + part.size
                if stat is None:
                    problem = "its shard is missing"
                elif part.size and end > stat.size:
                    if part.shard not in short:
                        short.add(part.shard)
                        refuse_placeholder(shards[part.shard])
                    problem = f"truncated: it ends at byte {end:,}, and the file has {stat.size:,}"
                else:
                    present += entry.pieces[number : number + 1]
                    continue
                self._note(DataLossError(problem, shards[part.shard]), name)
                lost.add(name)
            if name in lost:
                self._pieces(source, name, present)
        return [name for name in source.entries if name not in lost]

    def _pieces(self, source: TensorSource, name: str, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            with self.noting(name):
                source.verify_piece(name, piece)

    def _uncounted(self, source: TensorSource, names: list[str]) -> list[str]:
        counter = self._counter_for(source)
        return [name for name in names if name in counter.uncounted] if counter else []

    def _verify(self, source: TensorSource, names: list[str]) -> None:
        """Tensors whose values are to be counted are verified as they are read for that."""
        if uncounted := self._uncounted(source, names):
            self._counters[source].read(uncounted)
        done = set(uncounted)
        if rest := [name for name in names if name not in done]:
            source.verify(rest)

    def _batch(self, source: TensorSource, names: list[str]) -> None:
        """Verify tensors together, and split a batch that fails until the damage has a name."""
        if len(names) == 1:
            if (pieces := source.entries[names[0]].pieces) and not self._uncounted(source, names):
                self._pieces(source, names[0], pieces)
                return
            with self.noting(names[0]):
                self._verify(source, names)
            return
        with contextlib.suppress(DataLossError, NotFoundError):
            self._verify(source, names)
            return
        step = -(-len(names) // _PARTS_PER_RETRY)
        parts = [names[start : start + step] for start in range(0, len(names), step)]
        run_all(lambda part: self._batch(source, part), parts, 4)
