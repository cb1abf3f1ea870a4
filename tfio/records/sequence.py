"""Record files as one sequence, for random access."""

from __future__ import annotations

import bisect
import collections
import hashlib
import itertools
import logging
import operator
import threading
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn, SupportsIndex, overload

import numpy

from tfio.core.errors import DataLossError, OutOfRangeError
from tfio.core.fork import PerProcess
from tfio.core.location import as_uri
from tfio.core.uri import PathArg, basename, hide_secrets
from tfio.formats import records
from tfio.formats.record_index import BLOCK_RECORDS
from tfio.formats.records import Run
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_all
from tfio.records import index, indexing, sets
from tfio.records.pinned import PinnedFile, stream
from tfio.records.sets import Numbered, Source
from tfio.tensors.probes import errors_name, split_query

_BATCH_BYTES, _BATCH_RECORDS = 16 << 20, 1024  # of an iteration that skips or goes backwards
_THREADS_PAY_FROM = 256 << 10  # bytes in a local record
_RESCANNING = PerProcess(threading.Lock)
_log = logging.getLogger("tfio")


def open_records(source: Source, *, index_dir: PathArg | None = None) -> Records:
    """Open uncompressed record files for random access, as one sequence of `bytes`.

    A file that `index_records` or `tfio index` has indexed opens without being read. Any other is
    read once now, and costs 8 bytes of memory a record. A stale or damaged index is not used.

    Args:
        source: As for `read_records`.
        index_dir: Where the indexes are, if not beside the files.

    Raises:
        NotFoundError: A file or shard does not exist.
        InvalidArgumentError: A file is compressed.
        DataLossError: A file that has to be read is damaged, or of another format.

    Example:
        records = tfio.open_records("s3://bucket/train@8")
        last, rest = records[-1], records[100_000:]
    """
    if isinstance(source, Records):
        return source
    assert not isinstance(source, Numbered)
    given = sets.as_uris(source)
    folder = None if index_dir is None else as_uri(index_dir)
    found = run_all(lambda uri: indexing.look_up(uri, folder), sets.files_of(given))
    if problems := [each.problem for each in found if each.problem]:
        _warn_unused(problems[0], len(problems))
    unindexed = [each.file for each in found if not each.stored]
    scanned = iter(indexing.scan_all(lambda file: indexing.scan(file.open())[0], unindexed))
    files = [_File(each.file, each.stored or next(scanned)) for each in found]
    return Records(_Files(sets.label([*map(hide_secrets, given)]), files), None)


def _warn_unused(problem: Exception, count: int = 1) -> None:
    indexes = "an index is" if count == 1 else f"{count:,} indexes are"
    _log.warning("%s not used until `tfio index` is run again: %r", indexes, str(problem))


class Records(Sequence[bytes], Numbered):
    """What `open_records` returns. PyTorch's `DataLoader` and Grain take it as it is.

    Each read fetches the record and verifies its checksums, or raises `DataLossError`. It gives the
    bytes that the file had at opening, or raises `AbortedError`. Iteration streams.

    A slice is another `Records`, and reads nothing by itself. `read_records` and `read_examples`
    take one, so `records[n:]` resumes a job. Their `shard=` then gives each worker consecutive
    records, and their numbers differ by at most one.

    Threads may share it, and it needs no closing. A pickle holds the names of indexed files, and a
    few bytes for each record of the others.
    """

    def __init__(self, files: _Files, numbers: range | None) -> None:
        self._files = files
        self._numbers = range(files.firsts[-1]) if numbers is None else numbers

    def __repr__(self) -> str:
        # Grain compares it with the one in a checkpoint.
        return f"<tfio.Records {self._numbers} of {self._files.label!r} {self._files.digest}>"

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, key: SupportsIndex) -> bytes: ...
    @overload
    def __getitem__(self, key: slice) -> Records: ...
    def __getitem__(self, key: SupportsIndex | slice) -> bytes | Records:
        """Return one record, or a slice. An index that is out of range raises `IndexError`."""
        if isinstance(key, slice):
            return Records(self._files, self._numbers[key])
        return self.__getitems__([key])[0]

    def __getitems__(self, keys: Iterable[SupportsIndex]) -> list[bytes]:
        """Return the records at these indexes, which are fetched in parallel."""
        numbers = [self._number(operator.index(key)) for key in keys]
        return [record for run in self._files.pick(numbers) for record in run.payloads()]

    def _number(self, key: int) -> int:
        if not -len(self) <= key < len(self):
            raise OutOfRangeError(f"there is no record {key:,} among {len(self):,}")
        return self._numbers[key]

    def __iter__(self) -> Iterator[bytes]:
        """Stream the records."""
        return (record for run in self._runs(0, 1) for record in run.payloads())

    def __reversed__(self) -> Iterator[bytes]:
        return iter(self[::-1])

    def _runs(self, worker: int, workers: int) -> Iterator[Run]:
        start, stop = (len(self) * each // workers for each in (worker, worker + 1))
        numbers = self._numbers[start:stop]
        if numbers.step == 1:
            return self._files.between(numbers.start, numbers.stop)
        size = self._files.batch_size
        batches = (numbers[at : at + size] for at in range(0, len(numbers), size))
        return itertools.chain.from_iterable(map(self._files.pick, batches))


class _Files:
    """Files whose records are numbered through."""

    def __init__(self, label: str, files: list[_File]) -> None:
        self.label, self._files = label, files
        self.firsts = list(itertools.accumulate((file.count for file in files), initial=0))
        facts = [(basename(split_query(f.pinned.uri)[0]), f.pinned.size, f.count) for f in files]
        self.digest = hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
        mean = sum(file.pinned.size for file in files) // max(1, self.firsts[-1])
        self.batch_size = max(1, min(_BATCH_RECORDS, _BATCH_BYTES // max(1, mean)))
        is_quick = mean < _THREADS_PAY_FROM and not any(file.pinned.is_remote for file in files)
        self._threads = 1 if is_quick else None

    def between(self, start: int, stop: int) -> Iterator[Run]:
        while start < stop:
            at = bisect.bisect(self.firsts, start) - 1
            first, end = self.firsts[at], min(stop, self.firsts[at + 1])
            yield from self._files[at].between(start - first, end - first)
            start = end

    def pick(self, numbers: Sequence[int]) -> list[Run]:
        """A run of one record for each number."""
        places, by_file = [], collections.defaultdict(set)
        for number in numbers:
            at = bisect.bisect(self.firsts, number) - 1
            places.append((at, number - self.firsts[at]))
            by_file[at].add(number - self.firsts[at])
        threads = self._threads
        picked = run_all(lambda at: self._files[at].pick(by_file[at], threads), by_file, threads)
        runs = dict(zip(by_file, picked, strict=True))
        return [runs[at][number] for at, number in places]


class _File:
    """A record file, with all its offsets or an index to fetch them from."""

    def __init__(self, pinned: PinnedFile, offsets: array[int] | index.Index) -> None:
        self.pinned, self._offsets = pinned, offsets
        self.count = len(offsets) - 1 if isinstance(offsets, array) else offsets.header.records
        self._blocks: dict[int, array[int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(offsets := self._offsets, array):
            return _File, (self.pinned, offsets)
        sizes = numpy.diff(numpy.frombuffer(offsets, numpy.int64))
        sizes = sizes.astype(numpy.min_scalar_type(sizes.max(initial=0)))
        return _unpacked, (self.pinned, sizes.dtype.str, zlib.compress(sizes.tobytes(), 1))

    def between(self, start: int, stop: int) -> Iterator[Run]:
        (bounds,) = self._bounds([range(start, stop)], None)
        with self.pinned.open() as file:
            yield from self._read(file, range(start, stop), *bounds)

    def pick(self, numbers: set[int], threads: int | None) -> dict[int, Run]:
        """Neighbours come in one request, and nothing that lies between the others is fetched."""
        firsts = sorted(number for number in numbers if number - 1 not in numbers)
        stops = sorted(number + 1 for number in numbers if number + 1 not in numbers)
        spans = list(map(range, firsts, stops))
        file, picked = self.pinned.shared(), {}

        def read(span: tuple[range, tuple[int, int]]) -> None:
            number = span[0].start
            for run in self._read(file, span[0], *span[1]):
                for at in range(len(run.starts)):
                    one = run.starts[at : at + 1], run.ends[at : at + 1]
                    picked[number] = Run(run.data, *one, number, uri=run.uri)
                    number += 1

        run_all(read, zip(spans, self._bounds(spans, threads), strict=True), threads)
        return picked

    def _read(self, file: Reader, span: range, start: int, end: int) -> Iterator[Run]:
        def misfit(_: int = 0) -> NoReturn:
            offsets, problem = self._offsets, f"record {number} is not where it was"
            if isinstance(offsets, index.Index):
                problem += f" according to {offsets.file.uri}; delete that and index the file again"
            raise DataLossError(problem)

        number, part = span.start, records.Part(start, end, span.start, misfit)
        with errors_name(file.uri):
            for run in records.runs(stream(file, start, end), file.size, None, part=part):
                after = number + len(run.starts)
                if after > span.stop or (after == span.stop) != (run.end == end):
                    misfit()
                number, run.uri = after, file.uri
                yield run
            if number != span.stop:
                misfit()

    def _bounds(self, spans: list[range], threads: int | None) -> list[tuple[int, int]]:
        """Where each span of records begins and ends."""
        if isinstance(stored := self._offsets, index.Index):
            try:
                return self._bounds_by(stored, spans, threads)
            except index.UNUSABLE as error:
                self._rescan(error)
        offsets = self._offsets
        assert isinstance(offsets, array)
        return [(offsets[span.start], offsets[span.stop]) for span in spans]

    def _bounds_by(
        self, stored: index.Index, spans: list[range], threads: int | None
    ) -> list[tuple[int, int]]:
        def load(block: int) -> None:
            self._blocks[block] = array("q", stored.block(block))

        def offset(number: int, step: int) -> int:
            block, at = divmod(number, BLOCK_RECORDS)
            return self._blocks[block][at + step]

        needed = {number // BLOCK_RECORDS for span in spans for number in (span[0], span[-1])}
        if missing := [block for block in needed if block not in self._blocks]:
            stored.file.shared()  # Or each thread would open it.
            run_all(load, missing, threads)
        return [(offset(span[0], 0), offset(span[-1], 1)) for span in spans]

    def _rescan(self, problem: Exception) -> None:
        """Do without an index that has turned out to be damaged, or has gone."""
        with _RESCANNING.get():
            if isinstance(self._offsets, array):
                return
            offsets, _ = indexing.scan(self.pinned.open())
            if len(offsets) - 1 != self.count:
                claim = f"its index says that it has {self.count:,} records"
                raise DataLossError(f"{claim}; run `tfio index` again", self.pinned.uri)
            _warn_unused(problem)
            self._offsets = offsets


def _unpacked(pinned: PinnedFile, dtype: str, packed: bytes) -> _File:
    ends = numpy.frombuffer(zlib.decompress(packed), dtype).cumsum(dtype=numpy.int64)
    return _File(pinned, array("q", [0]) + array("q", ends.tobytes()))
