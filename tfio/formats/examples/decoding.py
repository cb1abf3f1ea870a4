"""Turns runs of records into Arrow batches."""

from __future__ import annotations

import ctypes
import math
import secrets
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow

from tfio.core.errors import DataLossError, Error, InvalidArgumentError, ResourceExhaustedError
from tfio.formats import limits
from tfio.formats.entry import encode_name
from tfio.formats.errors import LimitError
from tfio.formats.examples import native
from tfio.formats.examples.features import KINDS, Declared
from tfio.formats.examples.native import Status
from tfio.formats.records import Run

_TYPES = (pyarrow.null(), pyarrow.binary(), pyarrow.float32(), pyarrow.int64())  # by kind
_ARROW_ARRAY = ctypes.c_int64 * 10
_CAPSULE_NAME = b"arrow_array"
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_NO_MEMORY = "there is not enough memory for a batch; lower batch_size"


def batches(
    runs: Iterable[Run], columns: Mapping[str, Declared | None] | None, batch_size: int
) -> Iterator[pyarrow.RecordBatch]:
    decoder = Decoder(columns)
    for run in runs:
        done = 0
        while done < len(run.starts):
            wanted = min(len(run.starts) - done, batch_size - decoder.rows)
            done += (added := decoder.add(run, done, wanted))
            if decoder.rows == batch_size or added < wanted:
                yield decoder.take()
        del run  # Its buffer is free for the next fetch.
    if decoder.rows:
        yield decoder.take()


class Decoder:
    """Builds one batch at a time. It remembers every feature's type, from batch to batch."""

    def __init__(self, columns: Mapping[str, Declared | None] | None) -> None:
        self._library = library = native.library()
        most = limits.FEATURES if columns is None else 0
        if not (handle := library.tfio_decoder_new(most, secrets.randbits(64))):
            raise ResourceExhaustedError(_NO_MEMORY)
        weakref.finalize(self, library.tfio_decoder_free, handle).atexit = False
        self._handle, self._state = handle, native.Decoder.from_address(handle)
        self._wanted = columns
        self._selected: dict[str, list[int]] = {}  # Without a declaration, in both namespaces.
        for name, declared in (columns or {}).items():
            kinds = [declared] if declared else [Declared(0, None, b"", s) for s in (False, True)]
            self._selected[name] = [self._select(encode_name(name), each) for each in kinds]
        self._names: dict[int, str] = {}  # of the columns that have been in a batch, by address
        self._changes = -1
        self._schema = pyarrow.schema([])
        self._order: Any = None

    def _select(self, name: bytes, declared: Declared) -> int:
        shape = declared.shape or ()
        address: int | None = self._library.tfio_decoder_select(
            *(self._handle, name, len(name), declared.is_sequence, declared.kind),
            *(-1 if declared.shape is None else len(shape), (ctypes.c_int64 * len(shape))(*shape)),
            *(declared.default, len(declared.default)),
        )
        if not address:
            raise ResourceExhaustedError(_NO_MEMORY)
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
        array, order = _ARROW_ARRAY(), self._order
        if self._library.tfio_decoder_take(self._handle, order, len(order), array):
            raise ResourceExhaustedError(_NO_MEMORY)
        return pyarrow.record_batch(_Exported(self._schema, array))

    def _update_schema(self) -> None:
        state = self._state
        self._changes = state.changes
        if self._wanted is None:
            addresses = sorted(state.columns[: state.count], key=_sort_key)
        else:  # One that has not been met yet is still a column, of nulls.
            seen = (
                [a for a in own if _column(a).is_seen] or own[:1] for own in self._selected.values()
            )
            addresses = [address for own in seen for address in own]
        self._names = {a: self._names[a] for a in addresses if a in self._names}
        taken = set(self._names.values())
        for address in addresses:
            if address not in self._names:
                name = _name_of(address)
                while name in taken:  # A SequenceExample may use a name in both of its parts.
                    name += "#steps" if _column(address).is_sequence else "#context"
                taken.add(self._names.setdefault(address, name))
        self._schema = pyarrow.schema([(self._names[a], self._type_of(a)) for a in addresses])
        self._order = (ctypes.c_void_p * len(addresses))(*addresses)

    def _declaration_of(self, address: int) -> Declared | None:
        name = _raw_name(address).decode("utf-8", "surrogateescape")
        return (self._wanted or {}).get(name)

    def _type_of(self, address: int) -> pyarrow.DataType:
        column, declared = _column(address), self._declaration_of(address)
        found = _TYPES[column.kind]
        if declared is None or declared.shape is None:
            found = pyarrow.list_(found)
        else:
            for size in reversed(declared.shape):
                found = pyarrow.list_(found, size)
        return pyarrow.list_(found) if column.is_sequence else found

    def _error(self) -> Error:
        state = self._state
        if state.status == Status.NO_MEMORY:
            return ResourceExhaustedError(_NO_MEMORY)
        if state.status == Status.TOO_MANY_COLUMNS:
            return LimitError(f"there are over {limits.FEATURES:,} features; choose with `columns`")
        if state.status == Status.MALFORMED:
            return DataLossError("it is not a tf.train.Example or SequenceExample")
        name, declared = _name_of(state.culprit)[:200], self._declaration_of(state.culprit)
        if state.status == Status.TOO_LARGE:
            return LimitError(f"feature {name!r} takes over 2 GiB in one batch")
        if state.status == Status.MISSING:
            problem = "is missing, and has no default"
        elif state.status == Status.OTHER_KIND:
            other = "is declared as" if declared else "was before"
            problem = (
                f"holds {KINDS[state.detail]}, and {other} {KINDS[_column(state.culprit).kind]}"
            )
        else:
            shape = declared.shape if declared and declared.shape else ()
            problem = (
                f"has {state.detail:,} values, and its shape {shape} takes {math.prod(shape):,}"
            )
        return InvalidArgumentError(f"feature {name!r} {problem}")


class _Exported:
    """A batch in Arrow's C data interface. Importing it takes over its buffers."""

    def __init__(self, schema: pyarrow.Schema, array: Any) -> None:
        self._schema, self._array = schema, array

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self._schema.__arrow_c_schema__(), _new_capsule(self._array, _CAPSULE_NAME, None)


def _column(address: int) -> native.Column:
    return native.Column.from_address(address)


def _raw_name(address: int) -> bytes:
    column = _column(address)
    return ctypes.string_at(column.name, column.name_size)


def _name_of(address: int) -> str:
    """Arrow's names are UTF-8, and end at a null."""
    return _raw_name(address).decode("utf-8", "backslashreplace").replace("\0", "\\x00")


def _sort_key(address: int) -> tuple[bytes, int]:
    return _raw_name(address), _column(address).is_sequence
