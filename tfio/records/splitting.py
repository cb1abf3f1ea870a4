"""Reading the records that begin in one stretch of a plain file."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from tfio.core.errors import DataLossError, FailedPreconditionError
from tfio.formats import records
from tfio.formats.records import FOOTER_BYTES, Run
from tfio.io.read.reader import Reader
from tfio.records import boundaries
from tfio.records.pinned import fetch, stream


def runs_between(file: Reader, cuts: Sequence[int]) -> Iterator[Run]:
    """The records that begin between the first two cuts. The others are later workers' cuts."""
    stop = cuts[1]
    start, number, fetched = boundaries.find_start(file, cuts[0], stop)
    if start >= stop:
        return
    unfetched = start + sum(map(len, fetched))
    chunks = itertools.chain(iter(fetched), stream(file, unfetched, stop))
    position = max(stop, unfetched)
    del fetched

    def overhang(size: int) -> memoryview:
        nonlocal position
        data = fetch(file, position, position + size)
        position += len(data)
        return data

    part = records.Part(start, stop, number, overhang)
    for run in records.runs(chunks, file.size, None, part=part):
        yield run
    _check_handover(file, run, cuts[1:])


def _check_handover(file: Reader, last: Run, later: Sequence[int]) -> None:
    """Raise unless the workers after this one begin where its last record ends."""
    if not boundaries.begins_record(file, last.end):  # A search would pass over it.
        raise DataLossError(f"the record at offset {last.end}: its header is damaged or cut short")
    if boundaries.is_always_walked(file):
        return
    payload = memoryview(last.data)[last.starts[-1] : last.ends[-1]]
    payload_start = last.end - FOOTER_BYTES - len(payload)
    for start, stop in itertools.pairwise(later):
        sees_the_end = last.end <= min(start + boundaries.WINDOW_BYTES, stop)
        if sees_the_end or boundaries.find_header(payload, max(0, start - payload_start)) < 0:
            return
        if min(boundaries.find_start(file, start, stop).offset, stop) != min(last.end, stop):
            raise FailedPreconditionError(
                f"the record that ends at offset {last.end} holds a record file, whose records"
                " another worker takes for this file's; run `tfio index` on it, and start again"
            )
