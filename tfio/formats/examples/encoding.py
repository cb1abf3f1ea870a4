"""Turns Arrow batches into framed records."""

from __future__ import annotations

import ctypes
import logging
from collections.abc import Iterable, Iterator
from ctypes import c_char_p, c_int64, c_void_p

import numpy
import pyarrow

from tfio.core.errors import InvalidArgumentError
from tfio.formats import limits, native
from tfio.formats.examples.features import KINDS
from tfio.formats.examples.flattening import FlatColumn, flatten, refusal
from tfio.formats.records import FRAME_BYTES

_PIECE_BYTES = 4 << 20
_FIRST_ROWS, _MOST_ROWS = 16, 1 << 16  # in a slice
_ARRAYS = ("is_present", "step_offsets", "value_offsets", "byte_offsets", "data")
_log = logging.getLogger(__name__)


class _Column(ctypes.Structure):
    _fields_ = (
        *(("name", c_char_p), ("name_size", c_int64), ("kind", c_int64)),
        *((name, c_void_p) for name in _ARRAYS),
    )


class Encoder:
    """Encodes the examples of one file. It counts them, and the bytes of their payloads."""

    def __init__(self) -> None:
        self.records = self.nbytes = 0
        self._encode = native.library().tfio_encode_examples
        self._buffer = numpy.empty(_PIECE_BYTES, "uint8")
        self._dtypes: dict[tuple[bool, str], str] = {}
        self._warned: set[str] = set()

    def pieces(self, batches: Iterable[pyarrow.RecordBatch]) -> Iterator[memoryview]:
        """Whole records, many at a time. A piece is valid until the next one is asked for."""
        step = _FIRST_ROWS
        for batch in batches:
            done = 0
            while done < batch.num_rows:
                rows, before = min(step, batch.num_rows - done), self.nbytes
                yield from self._pieces(self._columns(batch.slice(done, rows)), rows)
                done += rows
                # Flattening copies a slice, so the next is to be about as large as one piece.
                step = min(rows * _PIECE_BYTES // (self.nbytes - before) + 1, 4 * step, _MOST_ROWS)

    def _columns(self, batch: pyarrow.RecordBatch) -> list[FlatColumn]:
        """In the order of the output: features, then feature lists, each by name."""
        named: dict[str, FlatColumn] = {}
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            for column in flatten(name, array):
                if named.setdefault(column.name, column) is not column:
                    raise refusal(column.name, "another column has the same name")
        for column in named.values():
            # The decoder adds these endings where a feature and a feature list share their name.
            stem = column.name.removesuffix("#steps" if column.is_sequence else "#context")
            other = named.get(stem, column)
            if other.is_sequence != column.is_sequence and other.name == stem:
                column.name = stem
            self._check(column)
        return sorted(named.values(), key=lambda column: (column.is_sequence, column.name))

    def _check(self, column: FlatColumn) -> None:
        """A feature keeps one type throughout the file, or no reader could decode it."""
        key = column.is_sequence, column.name
        if column.dtype == "unknown":
            column.dtype = self._dtypes.get(key, "unknown")
        elif (before := self._dtypes.setdefault(key, column.dtype)) != column.dtype:
            raise refusal(column.name, f"it holds {column.dtype}, and held {before} before")
        is_anywhere = column.is_present is None or column.is_present.any()
        if column.dtype == "unknown" and is_anywhere and not column.is_sequence:
            raise refusal(column.name, "its empty lists have no type; cast it, or leave it out")
        if column.rounds_integers and column.name not in self._warned:
            self._warned.add(column.name)
            _log.warning(
                "column %r: float32 rounds its large whole numbers; cast it to int64 to keep them",
                column.name,
            )

    def _pieces(self, columns: list[FlatColumn], rows: int) -> Iterator[memoryview]:
        described = (_Column * len(columns))(*map(_described, columns))
        features, row = sum(not column.is_sequence for column in columns), c_int64(0)
        while (first := row.value) < rows:
            buffer = self._buffer
            size = self._encode(
                *(described, features, len(columns), ctypes.byref(row), rows),
                *(buffer.ctypes.data, len(buffer)),
            )
            if size:
                self.records += row.value - first
                self.nbytes += size - (row.value - first) * FRAME_BYTES
                yield buffer[:size].data
            else:
                self._grow()

    def _grow(self) -> None:
        most = limits.MESSAGE_BYTES + FRAME_BYTES
        if len(self._buffer) == most:
            raise InvalidArgumentError(f"row {self.records} is over 2 GiB, protobuf's limit")
        with limits.memory_for(f"row {self.records}"):
            self._buffer = numpy.empty(min(2 * len(self._buffer), most), "uint8")


def _described(column: FlatColumn) -> _Column:
    """Its arrays stay alive for as long as `column` does."""
    name, arrays = column.name.encode(), (getattr(column, name) for name in _ARRAYS)
    addresses = (None if array is None else array.ctypes.data for array in arrays)
    return _Column(name, len(name), KINDS.index(column.dtype), *addresses)
