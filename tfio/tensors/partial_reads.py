"""Adds a box of a tensor to a `ReadPlan`, by way of its windows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy

from tfio.formats import arrays
from tfio.formats.arrays import Array
from tfio.formats.entry import Piece, TensorEntry, Window
from tfio.io.read.reader import Reader
from tfio.io.runtime.buffers import allocate
from tfio.tensors import boxes
from tfio.tensors.boxes import ALIGNMENT, Box, Region
from tfio.tensors.read_plan import ReadPlan
from tfio.tensors.windows import WindowCheck, windows_for

# Rows stay in the memory of their window if that is hardly larger, and are otherwise copied out.
_MOST_WIDENING = 1.125
_STEP_BYTES = 4 << 20  # of a window that is copied out
_LOCAL_STAGED_BYTES = 32 << 20  # A disk has no latency that more steps at once would hide.


class Share(NamedTuple):
    """What one stored part of a tensor holds of a box."""

    part: TensorEntry
    region: Region  # of the box's array
    box: Box  # of the part
    windows: list[Window]


def shares_of(
    entry: TensorEntry, box: Box, shards: Mapping[int, Reader], verify: bool
) -> Iterator[Share]:
    for start, part, _ in entry.pieces or [Piece((0,) * len(box), entry)]:
        if found := boxes.overlap(box, start, part.shape):
            alignment = shards[part.shard].source.alignment
            yield Share(part, *found, windows_for(part, found[1], alignment, verify))


def add_box(plan: ReadPlan, name: str, entry: TensorEntry, box: Box, shares: list[Share]) -> None:
    """Have `plan` make the array of a box, from the `shares_of` it."""
    dtype, shape = plan.dtype_of(name, entry), boxes.shape_of(box)
    size, (part, _, own, (window, *others)) = math.prod(shape) * dtype.itemsize, shares[0]
    start, stop = boxes.bounds(own, part.shape, dtype.itemsize)
    is_one_run = len(shares) == 1 and not others and stop - start == size
    if is_one_run and window.size <= size * _MOST_WIDENING:
        before = part.offset + start - window.offset
        padding = -before % ALIGNMENT
        data = allocate(padding + window.size)[padding:]
        plan.arrays[name] = numpy.ndarray(shape, dtype, data, before)
        _request_window(plan, name, part, window, data)
        return
    plan.arrays[name] = array = boxes.empty(shape, dtype)
    for share in shares:
        target = array[share.region]
        for window in share.windows:
            if (
                len(share.windows) == 1
                and window.size == target.nbytes
                and target.flags.c_contiguous
            ):
                _request_window(plan, name, share.part, window, arrays.byte_view(target))
            else:
                _stage_window(plan, name, share, window, target)


def _stage_window(plan: ReadPlan, name: str, share: Share, window: Window, target: Array) -> None:
    """Copy a box's elements out of a window, in steps that end where the file's blocks do."""
    part, source = share.part, plan.shards[share.part.shard].source
    stop, step_bytes = window.offset + window.size, source.aligned(_STEP_BYTES)
    cuts = range(source.aligned(window.offset + step_bytes), stop, step_bytes)
    check = WindowCheck(window, len(cuts) + 1)

    def place(data: memoryview, step: TensorEntry) -> None:
        check.add(step.offset, data)
        boxes.place(target, share.box, part.shape, data, step.offset - part.offset)

    limit = None if source.is_remote else _LOCAL_STAGED_BYTES
    for start, end in itertools.pairwise([window.offset, *cuts, stop]):
        plan.stage(name, part._replace(offset=start, size=end - start), place, limit)


def _request_window(
    plan: ReadPlan, name: str, part: TensorEntry, window: Window, data: memoryview
) -> None:
    check = WindowCheck(window, 1)
    stored = part._replace(offset=window.offset, size=window.size)
    plan.request(name, stored, data, lambda data, _: check.add(window.offset, data))
