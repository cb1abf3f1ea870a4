"""Turns runs of records into Arrow batches."""

from __future__ import annotations

import ctypes
import math
import secrets
import weakref
from collections.abc import Generator, Iterable, Iterator

import pyarrow

from tfio.core.errors import DataLossError, Error, InvalidArgumentError, ResourceExhaustedError
from tfio.formats import limits, native
from tfio.formats.entry import encode_name
from tfio.formats.errors import LimitError
from tfio.formats.examples.features import KINDS, Chosen, Declared, Source
from tfio.formats.native import Status
from tfio.formats.records import Run

_TYPES = (pyarrow.null(), pyarrow.binary(), pyarrow.float32(), pyarrow.int64())  # by kind
_NO_MEMORY = "there is not enough memory for a batch; lower batch_size"


def batches(
    runs: Iterable[Run], columns: Chosen, batch_size: int
) -> Generator[pyarrow.RecordBatch]:
    batcher = Batcher(columns, batch_size)
    for run in runs:
        yield from batcher.add(run)
        del run  # Its buffer is free for the next fetch.
    yield from batcher.flush()


def dense_values(column: pyarrow.Array) -> tuple[list[int], pyarrow.Array]:
    """The shape that nested fixed-size lists give each row, and the values in them."""
    shape = []
    while pyarrow.types.is_fixed_size_list(column.type):
        shape.append(column.type.list_size)
        column = column.flatten()
    return shape, column


class Batcher:
    """Takes runs one by one, so that its caller can tell its errors from those of reading."""

    def __init__(self, columns: Chosen, most_rows: int, enough_bytes: float = math.inf) -> None:
        self._decoder, self._most_rows = Decoder(columns), most_rows
        self._enough_bytes, self._bytes = enough_bytes, 0

    def add(self, run: Run) -> Iterator[pyarrow.RecordBatch]:
        """The batches that these records complete."""
        decoder, done = self._decoder, 0
        while done < len(run.starts):
            wanted = min(len(run.starts) - done, self._most_rows - decoder.rows)
            if added := decoder.add(run, done, wanted):
                self._bytes += run.ends[done + added - 1] - run.starts[done]
            done += added
            is_full = added < wanted or decoder.rows == self._most_rows
            if is_full or self._bytes >= self._enough_bytes:
                yield from self.flush()

    def flush(self) -> Iterator[pyarrow.RecordBatch]:
        if self._decoder.rows:
            self._bytes = 0
            yield self._decoder.take()


class Decoder:
    """Builds one batch at a time. It remembers every feature's type, from batch to batch."""

    def __init__(self, columns: Chosen) -> None:
        self._library = library = native.library()
        most = limits.FEATURES if columns is None else 0
        if not (handle := library.tfio_decoder_new(most, secrets.randbits(64))):
            raise ResourceExhaustedError(_NO_MEMORY)
        weakref.finalize(self, library.tfio_decoder_free, handle).atexit = False
        self._handle, self._state = handle, native.Decoder.from_address(handle)
        self._takes_all = columns is None
        # Columns go by their addresses.
        self._declared: dict[int, Declared] = {}
        self._alternatives = [
            [self._select(encode_name(name), declared) for declared in alternatives]
            for name, alternatives in (columns or {}).items()
        ]
        self._names: dict[int, str] = {}  # of the columns in the schema, in its order
        self._types: list[pyarrow.DataType] = []
        self._schema = pyarrow.schema([])
        self._changes = -1

    def _select(self, name: bytes, declared: Declared) -> int:
        shape = declared.shape or ()
        address: int | None = self._library.tfio_decoder_select(
            *(self._handle, name, len(name), declared.source, declared.kind),
            *(-1 if declared.shape is None else len(shape), (ctypes.c_int64 * len(shape))(*shape)),
            *(declared.default, len(declared.default)),
        )
        if not address:
            raise ResourceExhaustedError(_NO_MEMORY)
        self._declared[address] = declared
        return address

    @property
    def rows(self) -> int:
        return int(self._state.rows)

    def add(self, run: Run, first: int, count: int) -> int:
        """Add some of a run's records. It adds fewer only if the batch can hold no more."""
        starts, ends = (each.buffer_info()[0] + 8 * first for each in (run.starts, run.ends))
        data = native.pointer_to(run.data)
        added: int = self._library.tfio_decoder_add(self._handle, data, starts, ends, count)
        if self._state.status > Status.FULL:
            error = self._error()
            raise type(error)(f"{run.describe(first + added)}: {error.message}", run.uri)
        return added

    def take(self) -> pyarrow.RecordBatch:
        if self._changes != self._state.changes:
            self._update_schema()
        rows, order = self.rows, (ctypes.c_void_p * len(self._names))(*self._names)
        if self._library.tfio_decoder_take(self._handle, order, len(order)):
            raise ResourceExhaustedError(_NO_MEMORY)
        if not order:  # Only this way does a batch have rows and no columns.
            return pyarrow.record_batch({"": pyarrow.nulls(rows)}).select([])
        # Arrow documents this call, which unlike the capsules needs no copy of each type.
        arrays = list(map(pyarrow.Array._import_from_c, self._names, self._types))
        return pyarrow.RecordBatch.from_arrays(arrays, schema=self._schema)

    def _update_schema(self) -> None:
        state = self._state
        self._changes = state.changes
        if self._takes_all:  # New ones come last, so that no column moves.
            known = len(self._names)
            addresses = [*self._names, *sorted(state.columns[known : state.count], key=_sort_key)]
        else:  # One that has not been met yet is still a column, of nulls.
            met = ([a for a in own if _column(a).found_in] or own[:1] for own in self._alternatives)
            addresses = [address for own in met for address in own]
        names = {address: self._names.get(address) for address in addresses}
        taken = set(names.values())
        self._names = {a: _new_name(a, taken) if n is None else n for a, n in names.items()}
        self._types = list(map(self._type_of, addresses))
        self._schema = pyarrow.schema(zip(self._names.values(), self._types, strict=True))

    def _shape_of(self, address: int) -> tuple[int, ...] | None:
        return self._declared[address].shape if address in self._declared else None

    def _type_of(self, address: int) -> pyarrow.DataType:
        column, shape = _column(address), self._shape_of(address)
        found = _TYPES[column.kind]
        for size in [-1] if shape is None else reversed(shape):
            found = pyarrow.list_(found, size)
        return found if column.source == Source.FEATURE else pyarrow.list_(found)

    def _error(self) -> Error:
        status, address = self._state.status, self._state.culprit
        if status == Status.NO_MEMORY:
            return ResourceExhaustedError(_NO_MEMORY)
        if status == Status.TOO_MANY_COLUMNS:
            return LimitError(f"there are over {limits.FEATURES:,} features; choose with `columns`")
        if status == Status.TOO_LARGE:
            return LimitError("it takes 2 GiB or more, which is past the limit for an example")
        if status == Status.MALFORMED:
            return DataLossError("it is not a tf.train.Example or SequenceExample")
        column, declared = _column(address), self._declared.get(address)
        if status == Status.MISSING:
            problem = "is missing, and has no default"
        elif status == Status.OTHER_KIND:
            other = "is declared as" if declared and declared.kind else "earlier held"
            problem = f"holds {KINDS[column.misfit]}, and {other} {KINDS[column.kind]}"
        else:
            shape = self._shape_of(address) or ()
            problem = (
                f"has {column.misfit:,} values, and its shape {shape} takes {math.prod(shape):,}"
            )
        return InvalidArgumentError(f"feature {_name_of(address)[:200]!r} {problem}")


def _column(address: int) -> native.Column:
    return native.Column.from_address(address)


def _raw_name(address: int) -> bytes:
    column = _column(address)
    return ctypes.string_at(column.name, column.name_size)


def _name_of(address: int) -> str:
    """Arrow's names are UTF-8, and end at a null."""
    return _raw_name(address).decode("utf-8", "backslashreplace").replace("\0", "\\x00")


def _new_name(address: int, taken: set[str | None]) -> str:
    name = _name_of(address)
    while name in taken:  # A SequenceExample may use a name in both of its parts.
        name += "#steps" if _column(address).source == Source.FEATURE_LIST else "#context"
    taken.add(name)
    return name


def _sort_key(address: int) -> tuple[bytes, int]:
    return _raw_name(address), _column(address).source
