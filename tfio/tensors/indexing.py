"""A NumPy index, split into the box to read and the index to apply to that box."""

from __future__ import annotations

import operator
from typing import Any

import numpy

from tfio.core.errors import InvalidArgumentError, OutOfRangeError
from tfio.formats import limits
from tfio.formats.arrays import Array
from tfio.formats.entry import Shape
from tfio.tensors import boxes
from tfio.tensors.boxes import Box, Positions

Index = tuple[Any, ...]
_EXPECTED = "index with integers, slices, lists or arrays of integers, masks, ... and None"


def split(index: Any, shape: Shape) -> tuple[Box, Index]:
    """The box that `index` touches, and the index into it. Any fault in `index` is raised here.

    Each part keeps its kind and its place, since those decide the order of the result's axes.
    """
    parts = [_parse(part) for part in (index if isinstance(index, tuple) else [index])]
    if (ellipses := sum(part is Ellipsis for part in parts)) > 1:
        raise OutOfRangeError("an index can have only one ...")
    if (spare := len(shape) - sum(map(_axes_used, parts))) < 0:
        hint = "; a tuple means axes, and a list means rows" if len(parts) > 1 else ""
        raise OutOfRangeError(f"the index has too many parts for the shape {shape}{hint}")
    box: list[Positions] = []
    rest: list[Any] = []
    for part in parts if ellipses else [*parts, ...]:
        sizes = shape[len(box) :]
        if part is None or part is Ellipsis:
            box += map(range, sizes[: spare if part else 0])
            rest.append(part)
            continue
        for each, size in zip(_by_axis(part, sizes), sizes, strict=False):
            positions, within = _choose(each, size)
            box.append(positions)
            rest.append(within)
    _check_result(rest, spare)
    return tuple(box), _without_needless_copy(rest)


def apply(array: Array, index: Index) -> Array:
    """`array[index]`, contiguous and aligned as every array that is read."""
    array = array[index]
    if boxes.is_aligned(array):
        return array
    result = boxes.empty(array.shape, array.dtype)
    result[...] = array
    return result


def _parse(part: Any) -> Any:
    """A part as an int, a slice, a range, an array of integers, a mask, None or `...`."""
    if part is None or part is Ellipsis or isinstance(part, slice | range) or type(part) is int:
        return part
    try:
        array = numpy.asarray(part)
        if not array.ndim and array.dtype != bool:
            return operator.index(part)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{_EXPECTED}: {error}") from None
    if not array.size and isinstance(part, list | tuple):
        return array.astype(numpy.int64)
    if not array.ndim or array.dtype.kind not in "biu":
        found = f"elements of type {array.dtype}" if array.ndim else "a single bool"
        raise InvalidArgumentError(f"{_EXPECTED}, not {found}")
    return array


def _is_mask(part: Any) -> bool:
    return isinstance(part, numpy.ndarray) and part.dtype == bool


def _axes_used(part: Any) -> int:
    return 0 if part is None or part is Ellipsis else part.ndim if _is_mask(part) else 1


def _by_axis(part: Any, sizes: Shape) -> Index:
    if not _is_mask(part):
        return (part,)
    if part.shape != sizes[: part.ndim]:
        raise OutOfRangeError(f"a mask of shape {part.shape} does not fit {sizes[: part.ndim]}")
    return tuple(part.nonzero())


def _choose(part: int | slice | range | Array, size: int) -> tuple[Positions, int | slice | Array]:
    """The positions that a part takes from an axis, and the same part in terms of those."""
    if isinstance(part, slice):
        try:
            chosen = range(size)[part]
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{_EXPECTED}: {error}") from None
        order = 1 if chosen.step > 0 else -1
        return boxes.simplified(chosen[::order]), slice(None, None, order)
    if isinstance(part, int):
        _check_bounds(size, part)
        return range(part % size, part % size + 1), 0
    if isinstance(part, range):
        _check_bounds(size, *part[:1], *part[-1:])  # before it takes any memory
        part = boxes.as_array(boxes.simplified(part))
    elif part.size:
        _check_bounds(size, int(part.min()), int(part.max()))
    flat = part.astype(numpy.int64).ravel()
    flat[flat < 0] += size
    distinct, places = numpy.unique(flat, return_inverse=True)
    return boxes.simplified(distinct), places.reshape(part.shape)


def _check_bounds(size: int, *positions: int) -> None:
    for position in positions:
        if not -size <= position < size:
            raise OutOfRangeError(f"index {position} is outside an axis of size {size}")


def _check_result(rest: list[Any], spare: int) -> None:
    shapes = [part.shape for part in rest if isinstance(part, numpy.ndarray)]
    kept = spare + sum(part is None or isinstance(part, slice) for part in rest)
    if kept + max(map(len, shapes), default=0) > limits.RANK:
        raise OutOfRangeError(f"the result would have more than {limits.RANK} axes")
    try:
        numpy.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise OutOfRangeError(f"lists of shapes {listed} can't be broadcast together") from None


def _without_needless_copy(rest: list[Any]) -> Index:
    """A lone list that ascends selects all of its box."""
    advanced = [at for at, part in enumerate(rest) if isinstance(part, int | numpy.ndarray)]
    if len(advanced) == 1:
        part = rest[advanced[0]]
        if numpy.ndim(part) == 1 and (part[1:] > part[:-1]).all():
            rest[advanced[0]] = slice(None)
    return tuple(rest)
