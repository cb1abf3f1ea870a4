"""Decoding examples in batches that are small whatever the size of a record."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow

from tfio.formats.examples import features
from tfio.formats.examples.decoding import Batcher

_MOST_ROWS, _ENOUGH_BYTES = 4096, 8 << 20


def small_batcher(names: Iterable[str] | None = None) -> Batcher:
    return Batcher(features.chosen(names), _MOST_ROWS, _ENOUGH_BYTES)


def layout_of(column: pyarrow.DataType) -> tuple[str, bool]:
    """A decoded column's dtype, as `Feature` spells it, and whether it is a feature list."""
    is_sequence = pyarrow.types.is_list(column.value_type)
    values = str((column.value_type if is_sequence else column).value_type)
    dtypes = {"null": "unknown", "binary": "bytes", "float": "float32", "int64": "int64"}
    return dtypes[values], is_sequence
