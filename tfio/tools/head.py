"""The first records of a set of files, fetched and decoded one at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

from tfio.core.errors import DataLossError, InvalidArgumentError
from tfio.formats.records import Run
from tfio.io.read.reader import Reader
from tfio.records import sets
from tfio.records.reading import runs_of
from tfio.tools.batches import layout_of, small_batcher

_FIRST_FETCH, _LARGEST_FETCH = 64 << 10, 8 << 20


class Value(NamedTuple):
    dtype: str
    is_sequence: bool
    values: list[Any] | None  # None if the example lacks the feature


class Record(NamedTuple):
    payload: bytes
    features: dict[str, Value] | None  # None if it can't be decoded,
    problem: str | None = None  # and then why


class _OnDemand(Reader):
    """A scan fetches far ahead. This fetches at most about twice what has been used."""

    def views(self, offset: int, size: int) -> Iterator[memoryview]:
        end, step = min(offset + size, self.size), _FIRST_FETCH
        while offset < end:
            self.source.fill(offset, [view := memoryview(bytearray(min(step, end - offset)))])
            yield view
            offset, step = offset + len(view), min(2 * step, _LARGEST_FETCH)


def head(uris: list[str], count: int, names: Sequence[str] | None = None) -> Iterator[Record]:
    """Each record is decoded alone, so that one that is odd does not hide the others."""
    found = sets.find(uris, prefetch=_FIRST_FETCH)
    found.require_all()
    with contextlib.closing(_payloads(found)) as payloads:
        for _, payload in zip(range(count), payloads, strict=False):
            yield _decoded(payload, names)


def _payloads(found: sets.RecordSet) -> Generator[bytes, None, None]:
    for uri in found.files:
        with found.opened or Reader.open(uri, prefetch=_FIRST_FETCH) as file:
            for run in runs_of(_OnDemand(file.source)):
                yield from run.payloads()


def _decoded(payload: bytes, names: Sequence[str] | None) -> Record:
    batcher = small_batcher(names)
    try:
        (batch,) = (*batcher.add(Run.of([payload])), *batcher.flush())
    except (DataLossError, InvalidArgumentError) as error:
        return Record(payload, None, error.message.removeprefix("record 0: "))
    columns = zip(batch.schema.names, batch.columns, strict=True)
    return Record(
        payload, {name: Value(*layout_of(each.type), each[0].as_py()) for name, each in columns}
    )
