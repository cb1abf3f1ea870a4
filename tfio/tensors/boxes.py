"""Boxes: the elements of a tensor that lie at some positions along each of its axes.

Positions ascend, so a box's elements are stored in the order in which its array holds them.
Evenly spaced ones are a range, which costs nothing however long it is.
"""

from __future__ import annotations

import bisect
import math
from typing import Any

import numpy

from tfio.formats.arrays import Array
from tfio.formats.entry import Shape, TensorEntry
from tfio.io.runtime.buffers import allocate

Positions = range | Array
Box = tuple[Positions, ...]
Region = tuple[slice, ...]
ALIGNMENT = 64


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def simplified(positions: Positions) -> Positions:
    """As a range, if they are evenly spaced. With fewer than two, its step is 1."""
    if not len(positions):
        return range(0)
    first, last = int(positions[0]), int(positions[-1])
    if len(positions) == 1:
        return range(first, first + 1)
    step = int(positions[1]) - first
    if isinstance(positions, range) or (numpy.diff(positions) != step).any():
        return positions
    return range(first, last + 1, step)


def as_array(positions: Positions) -> Array:
    if isinstance(positions, range):
        return numpy.arange(len(positions), dtype=numpy.int64) * positions.step + positions.start
    return positions


def empty(shape: Shape, dtype: numpy.dtype[Any]) -> Array:
    if dtype.hasobject:
        return numpy.empty(shape, dtype)
    return numpy.ndarray(shape, dtype, allocate(math.prod(shape) * dtype.itemsize))


def is_aligned(array: Array) -> bool:
    """Whether it is laid out as `empty` would."""
    return array.flags.c_contiguous and (array.dtype.hasobject or not array.ctypes.data % ALIGNMENT)


def take(array: Array, box: Box) -> Array:
    """The box of an array. It is a view if all the positions are ranges."""
    slices = (slice(p.start, p.stop, p.step) if isinstance(p, range) else slice(None) for p in box)
    array = array[(*slices, ...)]
    for axis, positions in enumerate(box):
        if not isinstance(positions, range):
            index: tuple[Any, ...] = (*[slice(None)] * axis, positions)
            array = array[index]
    return array


def overlap(box: Box, start: Shape, shape: Shape) -> tuple[Region, Box] | None:
    """What a piece of a tensor holds of a box, if anything: as a region of the box's array, and as
    a box of the piece."""
    region = tuple(map(_between, box, start, shape))
    if any(part.start == part.stop for part in region):
        return None
    return region, tuple(map(_shifted, box, region, start))


def crop(entry: TensorEntry, box: Box) -> TensorEntry:
    """The entry with only those of its pieces that hold some of a box, which is not empty."""
    pieces = tuple(p for p in entry.pieces if overlap(box, p.start, p.entry.shape))
    return entry._replace(shard=pieces[0].entry.shard, pieces=pieces) if pieces else entry


def _between(positions: Positions, start: int, size: int) -> slice:
    return slice(*(bisect.bisect_left(positions, end) for end in (start, start + size)))


def _shifted(positions: Positions, part: slice, origin: int) -> Positions:
    chosen = positions[part]
    if isinstance(chosen, range):
        return range(chosen.start - origin, chosen.stop - origin, chosen.step)
    return chosen - origin


def bounds(box: Box, shape: Shape, width: int) -> tuple[int, int]:
    """Where a box's first element begins in the stored tensor, and where its last one ends."""
    first = last = 0
    for positions, size in zip(box, shape, strict=True):
        first, last = first * size + int(positions[0]), last * size + int(positions[-1])
    return first * width, (last + 1) * width


def extents(box: Box, shape: Shape, width: int, gap: int) -> tuple[Array, Array]:
    """The starts and stops of the runs of stored bytes that hold a box, and its gaps up to `gap`.

    The work follows the number of runs and of listed positions, not the number of elements.
    """
    starts, stops, stride = numpy.zeros(1, numpy.int64), numpy.full(1, width, numpy.int64), width
    for positions, size in zip(reversed(box), reversed(shape), strict=True):
        length = int(stops[0] - starts[0])
        if (
            isinstance(positions, range)
            and len(starts) == 1
            and (positions.step * stride - length <= gap)
        ):
            starts, stops = starts + positions[0] * stride, stops + positions[-1] * stride
        else:
            offsets = as_array(positions)[:, None] * stride
            starts, stops = (offsets + starts).ravel(), (offsets + stops).ravel()
            starts, stops = joined(starts, stops, starts[1:] - stops[:-1] <= gap)
        stride *= size
    return starts, stops


def joined(starts: Array, stops: Array, joins_next: Array) -> tuple[Array, Array]:
    apart = ~joins_next
    return starts[numpy.append(True, apart)], stops[numpy.append(apart, True)]


def place(target: Array, box: Box, shape: Shape, data: memoryview, start: int) -> None:
    """Copy a box's share of `data`, the tensor's stored bytes from `start`, to its array."""
    if not box:  # an element, which may be cut
        target.reshape(1).view(numpy.uint8).data[start : start + len(data)] = data
        return
    row_bytes, stop = math.prod(shape[1:]) * target.itemsize, start + len(data)
    rows = range(-(-start // row_bytes), stop // row_bytes)  # those that are all there
    if rows and (found := overlap(box, (rows.start, *[0] * len(box[1:])), (len(rows), *shape[1:]))):
        raw = numpy.dtype((numpy.void, target.itemsize))
        stored = numpy.ndarray((len(rows), *shape[1:]), raw, data, rows.start * row_bytes - start)
        target.view(raw)[found[0]] = take(stored, found[1])
    for row in {start // row_bytes, (stop - 1) // row_bytes}:
        if row not in rows and (at := _between(box[0], row, 1)).start < at.stop:
            top = row * row_bytes - start
            part = data[max(0, top) : top + row_bytes]
            place(target[at.start, ...], box[1:], shape[1:], part, max(0, -top))
