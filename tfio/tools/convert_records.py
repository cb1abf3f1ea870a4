"""Rewriting record files as Parquet or as records, and Parquet as records."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow

from tfio.core.errors import InvalidArgumentError, NotFoundError
from tfio.core.uri import parent
from tfio.formats.examples.decoding import Batcher
from tfio.formats.records import Run
from tfio.io import files
from tfio.io.places import path_within
from tfio.io.runtime.pool import run_all
from tfio.io.runtime.progress import Progress
from tfio.records.reading import open_in_order, runs_of
from tfio.records.sets import RecordSet
from tfio.records.tables import write_batches
from tfio.records.writer import RecordWriter
from tfio.tools import filters, parquet
from tfio.tools.batches import layout_of, small_batcher
from tfio.tools.conversion import Conversion
from tfio.tools.frozen import FrozenMapping
from tfio.tools.parquet import ParquetSet
from tfio.tools.targets import PARQUET, DataTarget
from tfio.writing.replacement import prepare_folder

_NOT_LITERAL = re.compile(r"[*?[#\\]")  # a wildcard, or what the decoder may have added to a name
_UNMET = "unknown", False


def convert_records(
    source: RecordSet | ParquetSet,
    target: str,
    form: DataTarget,
    include: Sequence[str],
    exclude: Sequence[str],
    progress: Progress,
) -> Conversion:
    """`convert`, once its source has turned out to be no model."""
    if isinstance(source, RecordSet):
        source.require_all()
    elif form.name == PARQUET:
        raise InvalidArgumentError("the source is Parquet already", source.uri)
    if any(path_within(target, uri) == "" for uri in source.files):
        raise InvalidArgumentError("the target is the source itself", target)
    choice = _Choice(include, exclude, source.uri)
    size = sum(stat.size for stat in run_all(files.stat, source.files))
    prepare_folder(parent(target))

    if isinstance(source, ParquetSet):
        progress.expect(size)
        rows = choice.checking(parquet.read(source, choice.among, progress))
        written = write_batches(target, rows, form.compression)
        count, nbytes = written.records, written.nbytes
    else:
        records = _Records(source, size, progress)
        decode = functools.partial(_examples, records.runs, choice)
        if form.name == PARQUET:
            parquet.write(target, decode)
        elif include or exclude:
            write_batches(target, decode(), form.compression)
        else:
            with RecordWriter(target, form.compression) as writer:
                for payload in itertools.chain.from_iterable(map(Run.payloads, records.runs())):
                    writer.write(payload)
        count, nbytes = records.count, records.nbytes
    names = FrozenMapping({name: name for name in choice.chosen})
    return Conversion(target, form.name, names, nbytes, FrozenMapping(), count)


class _Records:
    """A set that can be read more than once. The counts are those of the latest pass."""

    def __init__(self, found: RecordSet, size: int, progress: Progress) -> None:
        self._found, self._size, self._progress = found, size, progress
        self.count = self.nbytes = 0

    def runs(self) -> Iterator[Run]:
        found, self._found = self._found, RecordSet(self._found.uri, self._found.files)
        self.count = self.nbytes = 0
        self._progress.expect(self._size)
        for opening in open_in_order(found):
            for run in runs_of(opening(), _part_of(self._progress)):
                self.count += len(run.starts)
                self.nbytes += sum(run.ends) - sum(run.starts)
                yield run


def _part_of(whole: Progress) -> Progress:
    """A counter for one file, whose size `whole` expects already."""
    counted = 0

    def advance(done: int, total: int) -> None:
        nonlocal counted
        whole.advance(done - counted)
        counted = done

    return Progress(advance)


class _Choice:
    """Applies `include` and `exclude` to names that become known only as the source is read."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str], uri: str) -> None:
        self._include, self._exclude, self._uri = include, exclude, uri
        self._unmatched = dict.fromkeys([*include, *exclude])
        self._is_wanted: dict[str, bool] = {}
        # Then the decoder can skip all other features, even one that changes its type.
        is_literal = include and not exclude and not any(map(_NOT_LITERAL.search, include))
        self.only_names = include if is_literal else None

    @property
    def chosen(self) -> list[str]:
        return sorted(name for name, is_wanted in self._is_wanted.items() if is_wanted)

    def among(self, names: list[str]) -> list[str]:
        for name in names:
            if name not in self._is_wanted:
                included, excluded = (
                    self._matches(name, p) for p in (self._include, self._exclude)
                )
                self._is_wanted[name] = (included or not self._include) and not excluded
        return [name for name in names if self._is_wanted[name]]

    def _matches(self, name: str, patterns: Sequence[str]) -> bool:
        matching = [pattern for pattern in patterns if filters.matches(name, pattern)]
        for pattern in matching:
            self._unmatched.pop(pattern, None)
        return bool(matching)

    def checking(self, batches: Iterable[pyarrow.RecordBatch]) -> Iterator[pyarrow.RecordBatch]:
        """The same batches, and then an error if the choice was a mistake."""
        yield from batches
        if self._unmatched:
            raise NotFoundError(f"no feature matches {next(iter(self._unmatched))!r}", self._uri)
        if not self.chosen:
            raise InvalidArgumentError("there is no feature to write", self._uri)


def _examples(runs: Callable[[], Iterator[Run]], choice: _Choice) -> Iterator[pyarrow.RecordBatch]:
    def chosen_columns() -> Iterator[pyarrow.RecordBatch]:
        for batch in _decoded(runs(), small_batcher(choice.only_names)):
            names = batch.schema.names
            if choice.only_names:  # Each is a column from the start, even if no example has it.
                names = [each.name for each in batch.schema if layout_of(each.type) != _UNMET]
            yield batch.select(choice.among(names))

    return choice.checking(chosen_columns())


def _decoded(runs: Iterable[Run], batcher: Batcher) -> Iterator[pyarrow.RecordBatch]:
    for run in runs:
        try:
            yield from batcher.add(run)
        except InvalidArgumentError as error:
            advice = "to leave it out, name each feature to keep with `include`"
            raise InvalidArgumentError(f"{error.message}; {advice}", error.uri) from None
    yield from batcher.flush()
