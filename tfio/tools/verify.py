"""Finding all the damage in a model, checkpoint or record file."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
from tfio.records.reading import open_in_order, records_of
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


def verify_formats(uris: list[str], counter: Progress) -> Verification:
    """The part of `tfio.verify` that goes by the formats' and the store's own checksums."""
    check, found = _Verifier(sets.label(uris), counter), None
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


class _Verifier:
    """Checks what the layouts hand it, and collects the damage instead of raising it."""

    def __init__(self, uri: str, progress: Progress) -> None:
        self.uri = uri
        self.kind: str | None = None
        self.pins: list[Pin] = []
        self._progress = progress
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
        except (UnknownFormatError, UnimplementedError):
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
                for _ in records_of(file, self._progress, self._note, in_set=True):
                    self._record_count += 1

    def whole_file(self, uri: str) -> None:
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
            views = self._progress.counting(file.views(0, file.size))
            if expected is None:
                collections.deque(views, maxlen=0)
                self._unchecked.append(uri)
            elif not has_checksum(views, file.size, expected):
                file.drop_cached()
                if files.stat_if_present(uri) != before:
                    raise AbortedError("the file was replaced while it was being verified", uri)
                raise DataLossError(MISMATCH, uri)

    def tensors(self, source: TensorSource) -> None:
        self._tensor_count += len(source.entries)
        self._seen.update([source.uri, *source.data_files()])
        with contextlib.closing(source):
            if not source.has_checksums:
                for uri in source.data_files():
                    self.whole_file(uri)
                return
            entries = source.entries
            names = self._names_within_shards(source) if source.opens_shards_late else list(entries)
            names.sort(key=lambda name: (entries[name].shard, entries[name].offset))
            groups = list(batches(source, names, transfer_budget() // 2))
            self._progress.expect(sum(size for _, size in groups))
            for batch, size in groups:
                self._batch(source, batch)
                self._progress.advance(size)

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

    def _batch(self, source: TensorSource, names: list[str]) -> None:
        """Verify tensors together, and split a batch that fails until the damage has a name."""
        if len(names) == 1:
            if pieces := source.entries[names[0]].pieces:
                self._pieces(source, names[0], pieces)
                return
            with self.noting(names[0]):
                source.verify(names)
            return
        with contextlib.suppress(DataLossError, NotFoundError):
            source.verify(names)
            return
        step = -(-len(names) // _PARTS_PER_RETRY)
        parts = [names[start : start + step] for start in range(0, len(names), step)]
        run_all(lambda part: self._batch(source, part), parts, 4)
