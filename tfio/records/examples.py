"""Reading `tf.train.Example` records as Arrow batches."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Literal, overload

import pyarrow

from tfio.core.errors import InvalidArgumentError
from tfio.formats import native
from tfio.formats.arrays import Array
from tfio.formats.examples import decoding, features
from tfio.formats.examples.features import Columns
from tfio.formats.records import Run
from tfio.records.reading import runs_in
from tfio.records.sets import Source
from tfio.records.shards import Shard


class _Batches(Iterator[pyarrow.RecordBatch]):
    """An iterator that is also an Arrow stream, which must keep its first schema.

    `RecordBatchReader.from_batches` checks nothing, so its consumer could miss a late column.
    """

    def __init__(self, batches: Generator[pyarrow.RecordBatch]) -> None:
        self._batches = batches
        self._ahead: list[pyarrow.RecordBatch] = []  # Some consumers first ask only for the schema.

    def __next__(self) -> pyarrow.RecordBatch:
        return self._ahead.pop() if self._ahead else next(self._batches)

    def close(self) -> None:
        self._ahead.clear()
        self._batches.close()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        self._ahead = list(itertools.islice(self, 1))
        schema = self._ahead[0].schema if self._ahead else pyarrow.schema([])
        reader = pyarrow.RecordBatchReader.from_batches(schema, self._all_with(schema))
        return reader.__arrow_c_stream__(requested_schema)

    def _all_with(self, schema: pyarrow.Schema) -> Iterator[pyarrow.RecordBatch]:
        for batch in self:
            if batch.schema != schema:
                late = min(field.name for field in set(batch.schema) - set(schema))
                raise InvalidArgumentError(
                    f"feature {late!r} first appears after the first batch, and a stream has one"
                    " schema; declare the features in `columns`, such as Feature('int64', None)"
                )
            yield batch


@overload
def read_examples(
    source: Source,
    columns: Columns = ...,
    batch_size: int = ...,
    shard: Shard | None = ...,
    *,
    as_numpy: Literal[False] = ...,
) -> Iterator[pyarrow.RecordBatch]: ...
@overload
def read_examples(
    source: Source,
    columns: Columns = ...,
    batch_size: int = ...,
    shard: Shard | None = ...,
    *,
    as_numpy: Literal[True],
) -> Iterator[dict[str, Array]]: ...
def read_examples(
    source: Source,
    columns: Columns = None,
    batch_size: int = 1024,
    shard: Shard | None = None,
    *,
    as_numpy: bool = False,
) -> Iterator[Any]:
    """Decode files of `tf.train.Example` or `SequenceExample` into `pyarrow.RecordBatch`es.

    Each feature is a column of lists of int64, float32 or binary, and each feature list one of
    lists of those. A missing feature is null. Columns are sorted by name. A feature that first
    appears late is a new, last column from that batch on; declare it to keep one schema.

    The iterator is also an Arrow stream, for `pyarrow.table` or `RecordBatchReader.from_stream`.
    Read so, a late feature is an error.

    Args:
        source: As for `read_records`. Every checksum is verified.
        columns: The names to decode, in this order; or a mapping from each to a `Feature`, which
            makes a dense column, or to None. A tuple or dict of a `Feature`'s arguments works too,
            as do TensorFlow's `FixedLenFeature` and the like, but nothing is padded or sparse.
        batch_size: The rows in each batch but the last, or fewer where they would exceed 2 GiB.
        shard: `(worker, workers)`, as for `read_records`.
        as_numpy: Give dicts of NumPy arrays. Dense numbers have their shape, are read-only, and are
            not copied. Other columns are arrays of objects.

    Raises:
        DataLossError: The iteration has reached damage, or a record that is not an example.
        InvalidArgumentError: A feature changes its type, or does not fit its declaration.

    Example:
        for batch in tfio.read_examples("s3://bucket/train@8", {"label": tfio.Feature("int64")}):
            labels = batch["label"].to_numpy()
    """
    if isinstance(batch_size, bool) or operator.index(batch_size) < 1:
        raise InvalidArgumentError(f"batch_size is at least 1, not {batch_size!r}")
    chosen = features.chosen(columns)
    native.library()
    batches = decoding.batches(runs_in(source, shard), chosen, operator.index(batch_size))
    return (_as_numpy(batch) for batch in batches) if as_numpy else _Batches(batches)


def parse_examples(
    records: Iterable[bytes], columns: Columns = None, *, as_numpy: bool = False
) -> Any:
    """Decode serialized examples into one batch, as `read_examples` does those of a file.

    It suits a `DataLoader`'s `collate_fn`. Raises `InvalidArgumentError` for no records, or for
    more than 2 GiB of them.

        batch = tfio.parse_examples([records[7], records[100_000]])
    """
    if isinstance(records, bytes | bytearray | str):
        raise InvalidArgumentError("expected a list of records, such as [record]")
    run = Run.of(list(records))
    if not run.starts:
        raise InvalidArgumentError("there are no records to decode")
    batch, *more = decoding.batches([run], features.chosen(columns), len(run.starts))
    if more:
        raise InvalidArgumentError("the records take over 2 GiB, which is too much for one batch")
    return _as_numpy(batch) if as_numpy else batch


def _as_numpy(batch: pyarrow.RecordBatch) -> dict[str, Array]:
    arrays = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        shape, values = decoding.dense_values(column)
        arrays[name] = values.to_numpy(zero_copy_only=False).reshape(len(column), *shape)
    return arrays
