"""Decoding examples in batches that are small whatever the size of a record."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow

from tfio.formats.examples import features
from tfio.formats.examples.decoding import Decoder
from tfio.formats.records import Run

_MOST_ROWS, _ENOUGH_BYTES = 4096, 8 << 20


class Batcher:
    """Takes runs one by one, so that its caller can tell its errors from those of reading."""

    def __init__(self, names: Iterable[str] | None = None) -> None:
        self._decoder = Decoder(features.chosen(names))
        self._bytes = 0

    def add(self, run: Run) -> Iterator[pyarrow.RecordBatch]:
        """The batches that these records complete."""
        done = 0
        while done < len(run.starts):
            wanted = min(len(run.starts) - done, _MOST_ROWS - self._decoder.rows)
            if added := self._decoder.add(run, done, wanted):
                self._bytes += run.ends[done + added - 1] - run.starts[done]
            done += added
            if added < wanted or self._decoder.rows == _MOST_ROWS or self._bytes >= _ENOUGH_BYTES:
                yield from self.flush()

    def flush(self) -> Iterator[pyarrow.RecordBatch]:
        if self._decoder.rows:
            self._bytes = 0
            yield self._decoder.take()


def layout_of(column: pyarrow.DataType) -> tuple[str, bool]:
    """A decoded column's dtype, as `Feature` spells it, and whether it is a feature list."""
    is_sequence = pyarrow.types.is_list(column.value_type)
    values = str((column.value_type if is_sequence else column).value_type)
    dtypes = {"null": "unknown", "binary": "bytes", "float": "float32", "int64": "int64"}
    return dtypes[values], is_sequence
