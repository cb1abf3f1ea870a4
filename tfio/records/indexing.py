"""Scanning record files for their offsets, and storing those as indexes."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy

from tfio.core import uri as uris
from tfio.core.defaults import OUT_OF_REACH, ignoring
from tfio.core.errors import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    UnimplementedError,
)
from tfio.core.interface import Capability
from tfio.core.location import as_uri, resolve
from tfio.core.uri import PathArg
from tfio.formats import manifest, record_index, records, signature
from tfio.formats.checksum import crc32c
from tfio.io import files
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_all
from tfio.io.runtime.progress import SILENT, Progress, ProgressCallback
from tfio.io.write.writer import Writer
from tfio.records import index, sets
from tfio.records.pinned import PinnedFile, fetch
from tfio.records.reading import with_file
from tfio.tensors.pins import REPLACED
from tfio.tensors.probes import split_query

T = TypeVar("T")
_REMOTE_SCANS = 16
_ELSEWHERE = "keep the index elsewhere, with --index-dir or index_dir="
_CLOCK_TICK, _COARSE_CLOCK_TICK = 0.02, 2.0  # seconds, of the times that disks give to files


@dataclass(frozen=True)
class IndexedFile:
    """A record file's `uri`, that of its `index`, and its number of `records`.

    `written` is false where a valid index was there already.
    """

    uri: str
    index: str
    records: int
    written: bool

    def __repr__(self) -> str:
        return f"<tfio.IndexedFile {uris.hide_secrets(self.uri)!r}, {self.records} records>"


class Found(NamedTuple):
    file: PinnedFile
    stored: index.Index | None
    problem: Exception | None = None  # with an index that is there and can't be used


def index_records(
    source: sets.Paths,
    index_dir: PathArg | None = None,
    *,
    progress: ProgressCallback | None = None,
) -> list[IndexedFile]:
    """Store where each record begins, so that `open_records` and `shard=` need no scan.

    Each file that has no valid index is read and verified, and gets `.tfio-index/NAME.offsets`
    beside it, of about 8 bytes a record. An index counts for as long as the file keeps its version,
    and in a copy whose store keeps the same CRC-32C, as S3 and GCS do after `tfio cp -r`.

    Args:
        source: Files, named as for `read_records`.
        index_dir: A folder for the indexes, on any scheme, to give to `open_records` too. Any
            number of data sets may share it.
        progress: Called as `progress(done, total)` with counts of bytes.

    Raises:
        InvalidArgumentError: A file is compressed.
        DataLossError: A file is damaged, or of another format.
        FailedPreconditionError: It needs `index_dir`, since it lies in a published version or a
            signed folder. Or its store has no means to show that it is unchanged.

    Example:
        total = sum(file.records for file in tfio.index_records("s3://bucket/train@8"))
    """
    folder = None if index_dir is None else as_uri(index_dir)
    named = list(dict.fromkeys(sets.files_of(source)))
    found = dict(zip(named, run_all(lambda uri: _checked(uri, folder), named), strict=True))
    lacking = [uri for uri in named if not found[uri].stored]
    if folder is None:
        _refuse_sealed(lacking)
    with Progress(progress) as counter:
        counter.expect(sum(found[uri].file.size for uri in lacking))
        write = functools.partial(_write, index_dir=folder, progress=counter)
        counts = dict(zip(lacking, scan_all(write, [found[u].file for u in lacking]), strict=True))
    return [
        IndexedFile(
            uri,
            index.place_for(uri, folder),
            stored.header.records if stored else counts[uri],
            written=not stored,
        )
        for uri, (_, stored, _) in found.items()
    ]


def look_up(uri: str, index_dir: str | None) -> Found:
    """Pin a plain record file, and find its index."""
    with Reader.open(uri, prefetch=0) as file:
        file.skip_disk_cache()
        problem = None
        try:
            if stored := index.find(file, index_dir):
                return Found(PinnedFile.of(file), stored)
        except index.UNUSABLE as error:
            problem = error
        if compression := records.compression_of(bytes(fetch(file, 0, records.HEADER_BYTES))):
            raise InvalidArgumentError(
                f"it is compressed with {compression}, and so can only be read from its start;"
                " make a plain copy with `tfio convert FILE plain.tfrecord`",
                uri,
            )
        return Found(PinnedFile.of(file), None, problem)


def scan_all(work: Callable[[PinnedFile], T], pinned: Sequence[PinnedFile]) -> list[T]:
    """Run a scan of each file, as many at once as pays."""
    is_remote = any(file.is_remote for file in pinned)
    return run_all(work, pinned, _REMOTE_SCANS if is_remote else min(os.cpu_count() or 1, 8))


def scan(file: Reader, progress: Progress = SILENT) -> tuple[array[int], int]:
    """Each record's start and then the file's size; and the file's CRC-32C. It closes the file."""
    offsets, crc = array("q", [0]), 0

    def chunks() -> Iterator[memoryview]:
        nonlocal crc
        for view in file.views(0, file.size):
            crc = crc32c(view, crc)
            progress.advance(len(view))
            yield view

    for run in with_file(file, records.runs(chunks(), file.size, None)):
        ends = numpy.frombuffer(run.ends, numpy.int64) + (run.end - run.ends[-1])
        offsets.frombytes(ends.tobytes())
    return offsets, crc


def _checked(uri: str, index_dir: str | None) -> Found:
    """`look_up`, where an index counts only if all of it is intact."""
    found = look_up(uri, index_dir)
    with contextlib.suppress(*index.UNUSABLE):
        if found.stored:
            found.stored.check_blocks()
        return found
    return Found(found.file, None)


def _refuse_sealed(named: Sequence[str]) -> None:
    """A file that is added below a manifest or a signature would fail its verification."""
    folders = set()
    for uri in named:
        if resolve(uri).mount.has(Capability.WRITE):
            place = uris.absolute(split_query(uri)[0])
            while (place := uris.parent(place)) not in folders and uris.basename(place) != "..":
                folders.add(place)

    def refuse(seal: str) -> None:
        with ignoring(*OUT_OF_REACH):
            if files.stat_if_present(seal):
                problem = f"a published or signed folder takes no new file; {_ELSEWHERE}"
                raise FailedPreconditionError(problem, uris.parent(seal))

    names = manifest.NAME, signature.NAME
    run_all(refuse, [uris.join(folder, name) for folder in sorted(folders) for name in names])


def _write(pinned: PinnedFile, index_dir: str | None, progress: Progress) -> int:
    with _new_index(pinned.uri, index_dir) as writer, pinned.open() as file:
        version = index.version_digest(file)
        _let_the_clock_tick(file)
        stored = file.source.stored_checksum() if version is None else None
        if version is None and not (stored and stored.algorithm == "crc32c" and not stored.parts):
            problem = "its store gives no version or checksum, so an index could never be trusted"
            raise FailedPreconditionError(problem, file.uri)
        offsets, crc = scan(file, progress)
        if version != index.version_digest(file):
            raise AbortedError(REPLACED, file.uri)
        header = record_index.Header(crc, file.size, len(offsets) - 1, version or bytes(16))
        writer.append(b"".join(record_index.encode(header, offsets)))
    return header.records


@contextlib.contextmanager
def _new_index(uri: str, index_dir: str | None) -> Iterator[Writer]:
    """Opened before the scan, so that a read-only place is refused at once where that shows."""
    place = index.place_for(uri, index_dir)
    try:
        mount = resolve(place).mount
        if mount.has(Capability.WRITE) and not mount.has(Capability.IMPLICIT_PARENTS):
            files.makedirs(uris.parent(place))
        with Writer(place) as writer:
            yield writer
    except (PermissionDeniedError, UnimplementedError) as error:
        if index_dir is not None:
            raise
        raise type(error)(f"{error.message}; {_ELSEWHERE}", error.uri) from error


def _let_the_clock_tick(file: Reader) -> None:
    """A rewrite within the same tick as the last one would keep the file's times."""
    if (changed := index.changed_at(file)) is not None:
        tick = _CLOCK_TICK if changed % 10**9 else _COARSE_CLOCK_TICK
        time.sleep(min(tick, max(0, changed / 1e9 + tick - time.time())))
