"""Reading one record file, or many in turn."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from tfio.core.errors import DataLossError
from tfio.formats import file_types, records
from tfio.formats.errors import UnknownFormatError
from tfio.formats.records import Run
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import InheritedTaskError, Task, submit
from tfio.io.runtime.progress import SILENT, Progress
from tfio.records import sets, shards, splitting
from tfio.records.sets import Numbered, Source
from tfio.records.shards import ByteRange, EveryNth, Shard
from tfio.tensors.foreign import start_of
from tfio.tensors.probes import errors_name

_OPENED_AHEAD = 4  # so that small shards do not cost a round trip each


def read_records(uri: Source, shard: Shard | None = None) -> Iterator[bytes]:
    """Return an iterator over the records of TFRecord files, as `bytes`, in order.

    `uri` is a file, a folder, a set of shards (`train@8`, `train@*`, `train-?????-of-00008`, each
    with any extension after it), a list of these, or what `open_records` returns. gzip and zlib
    compression are recognised from each file's content. Every checksum is verified.

    With `shard=(worker, workers)`, each record goes to exactly one of the workers, counted from 0.
    Files are dealt out whole, and those left over are split by their bytes. Workers that share a
    compressed file each read all of it. All must name the same files in the same order.

    Raises:
        NotFoundError: A file or shard does not exist. This is raised before any record is read.
        InvalidArgumentError: The list is empty, or `@*` could mean several sets.
        DataLossError: The iteration has reached a damaged or truncated record, or a file of
            another format.
        FailedPreconditionError: A record holds a record file that is longer than a worker's part,
            and has misled that worker. Discard what all have read, and run `tfio index`.

    Example:
        count = sum(1 for record in tfio.read_records("s3://bucket/train.tfrecord"))
    """
    return (record for run in runs_in(uri, shard) for record in run.payloads())


def runs_in(source: Source, shard: Shard | None) -> Iterator[Run]:
    """`read_records`, many at a time. What is wrong with the arguments is raised at once."""
    worker, workers = (0, 1) if shard is None else shards.checked(shard)
    if isinstance(source, Numbered):
        return source._runs(worker, workers)
    if workers > 1:
        whole, parts = shards.deal(sets.files_of(source), (worker, workers))
        return _runs(sets.RecordSet("", tuple(whole)), parts)
    found = sets.find(sets.as_uris(source))
    found.require_all()
    return _runs(found, ())


def _runs(whole: sets.RecordSet, parts: Sequence[ByteRange | EveryNth]) -> Iterator[Run]:
    for opening in open_in_order(whole):
        yield from runs_of(opening())
    for part in parts:
        if isinstance(part, EveryNth):
            yield from (run.every(part.step, part.first) for run in runs_of(Reader.open(part.uri)))
        else:
            file = part.file.open()
            yield from with_file(file, splitting.runs_between(file, part.cuts))


def open_in_order(found: sets.RecordSet) -> Iterator[Callable[[], Reader]]:
    """For each file, a call that gives it open. The next is fetched while one is being read."""
    if file := found.opened:
        yield lambda: file
        return
    tasks = ((uri, submit(functools.partial(Reader.open, uri))) for uri in found.files)
    ahead = collections.deque(itertools.islice(tasks, _OPENED_AHEAD))
    while ahead:
        current = ahead.popleft()
        ahead.extend(itertools.islice(tasks, 1))
        if ahead:
            ahead[0] = ahead[0][0], submit(functools.partial(_fetching, *ahead[0]))
        yield functools.partial(_opened, *current)


def _opened(uri: str, task: Task[Reader]) -> Reader:
    try:
        return task.result()
    except InheritedTaskError:
        return Reader.open(uri)


def _fetching(uri: str, task: Task[Reader]) -> Reader:
    file = _opened(uri, task)
    file.skip_disk_cache()
    file.expect_scan()
    return file


def compression_of(file: Reader) -> str | None:
    return records.compression_of(file.read(0, records.HEADER_BYTES))


def holds_records(start: bytes) -> bool:
    """Whether a file that begins so is a record file, sound or damaged."""
    return not file_types.foreign(start) and records.resembles(start)


def runs_of(
    file: Reader,
    progress: Progress = SILENT,
    on_bad_payload: Callable[[DataLossError], None] | None = None,
    *,
    in_set: bool = False,
) -> Iterator[Run]:
    """The records of an open file, which it closes.

    `in_set` says that other files showed the format, so that unknown bytes are damage.
    """

    def whole() -> Iterator[Run]:
        progress.expect(file.size)
        chunks = progress.counting(file.views(0, file.size))
        yield from records.runs(chunks, file.size, compression_of(file), on_bad_payload)

    return with_file(file, whole(), in_set)


def with_file(file: Reader, runs: Iterator[Run], in_set: bool = False) -> Iterator[Run]:
    """The same runs, with their file's name, and with a better error for a file of another kind.

    The file is closed after them.
    """
    file.skip_disk_cache()
    file.skip_checksum()  # each record has its own
    with file, errors_name(file.uri):
        try:
            for run in runs:
                run.uri = file.uri
                yield run
        except DataLossError:
            found = file_types.foreign(start := start_of(file))
            if not found and (in_set or records.resembles(start)):
                raise
            problem = found or "this is not a TFRecord file; try `tfio inspect`"
            raise UnknownFormatError(str(problem), file.uri) from None
