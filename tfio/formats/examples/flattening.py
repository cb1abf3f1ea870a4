"""From a column of any Arrow type to the flat arrays of one feature, or to why it can't be one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy
import pyarrow
import pyarrow.compute
from pyarrow import types

from tfio.core.errors import InvalidArgumentError
from tfio.formats.arrays import Array

_TEXT_OFFSETS = {
    pyarrow.string(): "int32",
    pyarrow.binary(): "int32",
    pyarrow.large_string(): "int64",
    pyarrow.large_binary(): "int64",
}
_VIEWS = (pyarrow.string_view(), pyarrow.binary_view())
_LISTS = (
    *(pyarrow.ListType, pyarrow.LargeListType, pyarrow.FixedSizeListType),
    *(pyarrow.ListViewType, pyarrow.LargeListViewType),
)
_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 2.0**24, 2.0**53  # every whole number up to these


@dataclass
class FlatColumn:
    """One feature's values in consecutive rows. Offsets are int64, and end with the last one's end.

    Attributes:
        dtype: One of `features.KINDS`.
        is_present: A boolean for each row, or None if none lacks the feature.
        step_offsets: Where each row's steps begin, if it is a feature list.
        value_offsets: Where the values of each row, or else of each step, begin.
        byte_offsets: Where each value begins in `data`, if they are bytes.
        rounds_integers: Whether its float64 values were all whole, and float32 changed some.
    """

    name: str
    dtype: str
    data: Array
    value_offsets: Array
    is_present: Array | None = None
    step_offsets: Array | None = None
    byte_offsets: Array | None = None
    rounds_integers: bool = False

    @property
    def is_sequence(self) -> bool:
        return self.step_offsets is not None


def refusal(name: object, problem: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"column {name!r}: {problem}")


def flatten(name: str, array: pyarrow.Array) -> Iterator[FlatColumn]:
    """The column's feature, or one for each field of a struct."""
    try:
        array = _plain(array)
        if not types.is_struct(array.type):
            yield _feature(name, array)
            return
    except (ValueError, pyarrow.ArrowNotImplementedError) as error:
        raise refusal(name, error) from error
    for field, child in zip(array.type, array.flatten(), strict=True):
        yield from flatten(f"{name}/{field.name}", child)


def _plain(array: pyarrow.Array) -> pyarrow.Array:
    """The same values without an encoding, so that `null_count` counts every null."""
    kind = array.type
    if isinstance(kind, pyarrow.BaseExtensionType):
        axes = list(getattr(kind, "permutation", None) or ())
        if axes != sorted(axes) or kind.extension_name == "pandas.period":
            raise ValueError(f"an example can't hold {kind}; cast it, or leave it out")
        return _plain(array.storage)
    if types.is_dictionary(kind):
        return _plain(array.dictionary).take(array.indices)
    if types.is_run_end_encoded(kind):
        return _plain(pyarrow.compute.run_end_decode(array))
    if kind in _VIEWS or types.is_fixed_size_binary(kind):
        # Casting a slice takes time and memory for all that comes before it too.
        return pyarrow.concat_arrays([array]).cast(pyarrow.large_binary())
    return array


def _feature(name: str, array: pyarrow.Array) -> FlatColumn:
    is_present = array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else None
    levels, is_fixed = [], []
    while isinstance(array.type, _LISTS) and not types.is_map(array.type):
        lengths = pyarrow.compute.list_value_length(array)
        levels.append(_offsets((lengths.fill_null(0) if array.null_count else lengths).to_numpy()))
        is_fixed.append(types.is_fixed_size_list(array.type))
        array = _plain(array.flatten())
        if array.null_count:
            raise ValueError("an example can't hold a null inside a list; fill those in")
        if levels[-1][-1] != len(array) or (numpy.diff(levels[-1]) < 0).any():
            raise ValueError("its offsets are not valid")
    if not levels:
        levels = [numpy.arange(len(array) + 1) if is_present is None else _offsets(is_present)]
        array = array.drop_null()
    step_offsets = levels.pop(0) if len(levels) > 1 and not all(is_fixed) else None
    if not all(is_fixed[2:]):
        raise ValueError("an example holds lists, and lists of lists, but none deeper")
    value_offsets = levels[0]
    for inner in itertools.islice(levels, 1, None):  # A tensor's axes become one.
        value_offsets = inner[value_offsets]
    column = FlatColumn(name, "unknown", numpy.empty(0), value_offsets, is_present, step_offsets)
    _add_values(column, array)
    return column


def _offsets(lengths: Array) -> Array:
    offsets = numpy.zeros(len(lengths) + 1, "int64")
    numpy.cumsum(lengths, out=offsets[1:])
    return offsets


def _add_values(column: FlatColumn, array: pyarrow.Array) -> None:
    kind = array.type
    if types.is_integer(kind) or types.is_boolean(kind):
        column.dtype, column.data = "int64", _integers(array.to_numpy(zero_copy_only=False))
    elif types.is_floating(kind):
        column.dtype = "float32"
        column.data, column.rounds_integers = _floats(array.to_numpy(zero_copy_only=False))
    elif kind in _TEXT_OFFSETS:
        column.dtype = "bytes"
        if len(array):
            column.data, column.byte_offsets = _bytes(array)
    elif not types.is_null(kind):
        advice = "cast it to int64 or to text" if types.is_temporal(kind) else "cast it"
        raise ValueError(f"an example can't hold {kind}; {advice}, or leave it out")


def _integers(values: Array) -> Array:
    integers = values.astype("int64", copy=False)
    if values.dtype == "uint64" and integers.min(initial=0) < 0:
        raise ValueError(f"{values.max()} is too large for int64; view it as int64, or as text")
    return integers


def _floats(values: Array) -> tuple[Array, bool]:
    with numpy.errstate(all="ignore"):
        floats = values.astype("float32", copy=False)
        if values.dtype != "float64" or not (abs(values) > _EXACT_IN_FLOAT32).any():
            return floats, False
        finite = numpy.isfinite(values)
        if len(too_large := values[finite & numpy.isinf(floats)]):
            raise ValueError(f"{too_large[0]} is too large for float32, an example's only float")
        before, after = values[finite], floats[finite]
        are_whole = (before == before.round()).all() and (abs(before) <= _EXACT_IN_FLOAT64).all()
        return floats, bool(are_whole and (before != after).any())


def _bytes(array: pyarrow.Array) -> tuple[Array, Array]:
    _, offsets, data = array.buffers()
    data, width = numpy.frombuffer(data or b"", "uint8"), numpy.dtype(_TEXT_OFFSETS[array.type])
    offsets = numpy.frombuffer(offsets, width, len(array) + 1, array.offset * width.itemsize)
    offsets = offsets.astype("int64")
    if offsets[0] < 0 or offsets[-1] > len(data) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError("its offsets are not valid")
    return data, offsets
