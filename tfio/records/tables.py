"""Writing tables as `tf.train.Example` records."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy
import pyarrow

from tfio.core.errors import InvalidArgumentError
from tfio.core.location import as_uri
from tfio.core.uri import PathArg
from tfio.formats.examples.encoding import Encoder
from tfio.formats.examples.flattening import refusal
from tfio.records.writer import RecordWriter

_CONVERSION_ERRORS = (ValueError, TypeError, OverflowError, pyarrow.ArrowNotImplementedError)


def write_examples(uri: PathArg, table: Any, compression: str | None = None) -> int:
    """Write each row of a table as a `tf.train.Example` in a record file, and return their number.

    Each column is a feature. A null is a missing feature, and an empty list an empty one. Integers
    and booleans become int64, text becomes bytes, and floats are rounded to float32. Tensors are
    flattened, and the fields of a struct are named `column/field`. A column of lists of lists is a
    feature list, which makes the records `SequenceExample`s; beside a column `x`, `x#steps` is the
    feature list `x`, as in `read_examples`.

    The file appears whole or not at all, and the same rows always give the same bytes.

    Args:
        uri: The file to create or replace.
        table: A pyarrow table, batch, reader or dataset; a pandas or Polars frame; or a dict of
            columns. An iterable of tables, batches or frames is taken one at a time, and their
            columns may differ. pandas marks missing values with NaN, so there it counts as null.
        compression: None, "gzip" or "zlib". The file's name does not set it.

    Raises:
        InvalidArgumentError: An example can't hold the column that the message names: times,
            decimals, maps, nulls inside a list, or numbers too large for int64 or float32. Or two
            columns have one name, or one changes its type between batches.

    Example:
        tfio.write_examples("s3://bucket/train.tfrecord", {"label": [0, 1], "text": ["no", "yes"]})
    """
    return write_batches(as_uri(uri), _batches(table), compression).records


def write_batches(
    uri: str, batches: Iterable[pyarrow.RecordBatch], compression: str | None
) -> Encoder:
    """Returns the encoder, for its counts."""
    encoder = Encoder()
    pieces = encoder.pieces(batches)
    first = list(itertools.islice(pieces, 1))  # A wrong type is refused before the file is opened.
    with RecordWriter(uri, compression) as writer:
        for piece in itertools.chain(first, pieces):
            writer._write_framed(piece)
    return encoder


def _batches(table: Any) -> Iterator[pyarrow.RecordBatch]:
    if isinstance(table, Mapping):
        table = _from_columns(table)
    if (batches := _batches_of_one(table)) is not None:
        yield from batches
        return
    for part in table if isinstance(table, Iterable) else [table]:
        if (batches := _batches_of_one(part)) is None:
            # A dict in a list could be one row or a batch of them.
            advice = "; for rows, use pyarrow.Table.from_pylist" * isinstance(part, Mapping)
            raise InvalidArgumentError(
                f"expected a table or an iterable of tables, and met {type(part).__name__}{advice}"
            )
        yield from batches


def _batches_of_one(table: Any) -> Any:
    """An iterable of its batches, or None if it is no table."""
    if isinstance(table, pyarrow.RecordBatch):
        return [table]
    if isinstance(table, pyarrow.RecordBatchReader):
        return table
    try:
        if hasattr(type(table), "to_batches"):
            return table.to_batches()
        if hasattr(table, "__arrow_c_stream__"):
            return pyarrow.RecordBatchReader.from_stream(table)
        if hasattr(table, "__arrow_c_array__") or hasattr(table, "__dataframe__"):
            return pyarrow.table(table).to_batches()
    except _CONVERSION_ERRORS as error:
        raise InvalidArgumentError(f"pyarrow can't make a table of it: {error}") from error
    return None


def _from_columns(columns: Mapping[Any, Any]) -> pyarrow.Table:
    arrays: dict[str, Any] = {}
    for name, values in columns.items():
        if not isinstance(name, str):
            raise refusal(name, "a feature's name is text")
        try:
            arrays[name] = _array(values)
        except _CONVERSION_ERRORS as error:
            raise refusal(name, error) from error
        if len(arrays[name]) != (rows := len(next(iter(arrays.values())))):
            raise refusal(name, f"it has {len(arrays[name]):,} rows, and the first has {rows:,}")
    return pyarrow.table(arrays)


def _array(values: Any) -> Any:
    if isinstance(values, pyarrow.Array | pyarrow.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping):  # pyarrow would make a row of each character.
        raise TypeError(f"expected a value for each row, not one {type(values).__name__}")
    if isinstance(values, numpy.ndarray) or getattr(values, "ndim", 1) > 1:
        values = numpy.asanyarray(values)
        if values.dtype.kind in "SU":  # pyarrow would cut these at their first zero.
            values = values.astype(object)
        if values.ndim > 1:
            flat = pyarrow.array(values.reshape(-1))
            width = len(flat) // max(len(values), 1)
            return pyarrow.LargeListArray.from_arrays(numpy.arange(len(values) + 1) * width, flat)
    return pyarrow.array(values)
