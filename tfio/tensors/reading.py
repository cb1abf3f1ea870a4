"""Reads stored tensors into arrays, for the formats that keep each as one run of bytes."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy

from tfio.core.errors import DataLossError, Error, release_frames
from tfio.formats import arrays, dtypes, payloads
from tfio.formats.arrays import Array
from tfio.formats.checksum import crc32c, mask
from tfio.formats.entry import Piece, TensorEntry, Window, region, stored_parts, tensor_error
from tfio.io.read.cached_ranges import cached_ranges
from tfio.io.read.ranges import Checksums, Range, read_ranges
from tfio.io.read.reader import Reader
from tfio.io.runtime import one_pass
from tfio.io.runtime.buffers import allocate, transfer_budget
from tfio.io.runtime.pool import run_all
from tfio.tensors import boxes
from tfio.tensors.boxes import ALIGNMENT, Box, Region
from tfio.tensors.windows import WindowCheck, is_fetched_whole, windows_for

# Small tensors share an allocation, and neighbours in a file share a range.
_SMALL_BYTES = 256 << 10
_SLAB_BYTES = 2 << 20
# Rows stay in the memory of their window if that is hardly larger, and are otherwise copied out.
_MOST_WIDENING = 1.125
_STEP_BYTES = 4 << 20  # of a window that is copied out
_LOCAL_STAGED_BYTES = 32 << 20  # A disk has no latency that more steps at once would hide.
# A larger read is a bulk load, which happens once and would only displace the cache.
_CACHED_BYTES = 1 << 20
_CACHED_TENSORS = 64

_Slab = tuple[memoryview, list[tuple[str, TensorEntry, int]]]


class _Share(NamedTuple):
    """What one stored part of a tensor holds of a box."""

    part: TensorEntry
    region: Region  # of the box's array
    box: Box  # of the part
    windows: list[Window]


def read_tensors(
    wanted: Mapping[str, TensorEntry],
    shards: Mapping[int, Reader],
    *,
    verify: bool,
    big_endian: bool = False,
    opaque: bool = False,
    checksums: Checksums | None = None,
    mapped: bool = False,
    cut: Mapping[str, Box] = MappingProxyType({}),
) -> dict[str, Array]:
    """Read tensors in parallel. With `opaque`, very large ones and those with no array form are
    verified but not returned.

    Of a tensor in `cut`, only that box is returned. Those that are not fetched whole add nothing
    to `checksums`.

    With `mapped`, those that are stored as NumPy holds them are views of their mapped files.
    """
    # A manifest's blocks stand in for the tensors' checksums, which `publish` verified.
    verify = verify and (opaque or not all(shard.source.blocks for shard in shards.values()))
    _check_extents(wanted, shards)
    sparse = {name for name, box in cut.items() if not is_fetched_whole(wanted[name], box)}
    if checksums and sparse:

        def read(is_sparse: bool) -> dict[str, Array]:
            own = {name: entry for name, entry in wanted.items() if (name in sparse) == is_sparse}
            own_cut = {name: box for name, box in cut.items() if name in own}
            running = None if is_sparse else checksums
            return read_tensors(own, shards, verify=verify, checksums=running, cut=own_cut)

        first, second = run_all(read, [False, True])
        return first | second
    shares = {
        name: list(_shares(wanted[name], cut[name], shards, verify))
        for name in sorted(cut, key=lambda name: (wanted[name].shard, wanted[name].offset))
        if wanted[name].dtype in dtypes.WIDTHS  # Where a string lies depends on all before it.
    }
    whole = {name: e for name, e in wanted.items() if name not in shares} if shares else wanted
    # Verifying must see the store's own bytes, and swapping changes them in place.
    is_cached = _is_small(whole, shares) and not (opaque or one_pass.active.get() or big_endian)
    plan = _Plan(shards, verify, big_endian, checksums, is_cached)
    try:
        for name, found in shares.items():
            plan.add_box(name, wanted[name], cut[name], found)
        _lay_out(plan, plan.add_views(whole) if mapped and not big_endian else whole, opaque)
        plan.run()
    except Exception as error:
        # The traceback would keep a model's worth of memory from whoever tries again.
        plan.discard()
        release_frames(error)
        raise
    for name, box in cut.items():
        if name not in shares:
            plan.arrays[name] = boxes.take(plan.arrays[name], box).copy()
        elif big_endian:
            arrays.swap_bytes(arrays.byte_view(plan.arrays[name]), wanted[name].dtype)
    return {name: plan.arrays[name] for name in wanted if name in plan.arrays}


def _shares(
    entry: TensorEntry, box: Box, shards: Mapping[int, Reader], verify: bool
) -> Iterator[_Share]:
    for start, part, _ in entry.pieces or [Piece((0,) * len(box), entry)]:
        if found := boxes.overlap(box, start, part.shape):
            alignment = shards[part.shard].source.alignment
            yield _Share(part, *found, windows_for(part, found[1], alignment, verify))


def _is_small(whole: Mapping[str, TensorEntry], shares: Mapping[str, list[_Share]]) -> bool:
    sizes = [window.size for own in shares.values() for share in own for window in share.windows]
    if len(whole) + len(sizes) > _CACHED_TENSORS:
        return False
    return sum(sizes) + sum(entry.size for entry in whole.values()) <= _CACHED_BYTES


def _is_plain(entry: TensorEntry) -> bool:
    """Whether the bytes to fetch are those of the array."""
    return entry.dtype in dtypes.WIDTHS and not entry.pieces


def _is_checked_in_steps(entry: TensorEntry) -> bool:
    has_checksums = all(part.checksum is not None for part in stored_parts(entry))
    return has_checksums and entry.dtype != "string" and entry.size > transfer_budget() // 2


def _lay_out(plan: _Plan, wanted: Mapping[str, TensorEntry], opaque: bool) -> None:
    small = []
    for name, entry in wanted.items():
        if entry.size < _SMALL_BYTES and _is_plain(entry):
            small.append((entry.shard, entry.offset, name, entry))
        elif opaque and entry.dtype not in dtypes.WIDTHS and entry.dtype != "string":
            plan.add_opaque(name, entry)
        elif opaque and _is_checked_in_steps(entry):
            plan.check_in_steps(name, entry)
        else:
            plan.add(name, entry)
    small.sort()
    slab: list[tuple[str, TensorEntry, int]] = []
    used = 0
    for _, _, name, entry in small:
        slab.append((name, entry, used))
        used += entry.size + -entry.size % ALIGNMENT
        if used >= _SLAB_BYTES:
            plan.add_slab(slab, used)
            slab, used = [], 0
    if slab:
        plan.add_slab(slab, used)


def _check_extents(wanted: Mapping[str, TensorEntry], shards: Mapping[int, Reader]) -> None:
    """Nothing is allocated for bytes that the files do not have."""
    sizes = {shard: reader.size for shard, reader in shards.items()}
    unclaimed = dict(sizes)
    for name, entry in wanted.items():
        parts = stored_parts(entry) if entry.pieces else (entry,)
        for dtype, shape, shard, offset, size, _, _, _ in parts:
            unclaimed[shard] -= size
            if size and offset + size > sizes[shard]:
                problem = (
                    f"truncated: the file needs {offset + size:,} bytes or more,"
                    f" and has {sizes[shard]:,}"
                )
            elif unclaimed[shard] < 0:
                problem = "the index gives its bytes to other tensors too"
            elif dtype == "string" and math.prod(shape) > size:
                problem = f"{math.prod(shape):,} strings can't fit in {size:,} bytes"
            else:
                continue
            raise tensor_error(name, DataLossError(problem), shards[shard].uri)


class _Plan:
    def __init__(
        self,
        shards: Mapping[int, Reader],
        verify: bool,
        big_endian: bool,
        checksums: Checksums | None,
        is_cached: bool,
    ) -> None:
        self._checksums, self._is_cached = checksums, is_cached
        self.arrays: dict[str, Array] = {}
        self._shards, self._verify, self._big_endian = shards, verify, big_endian
        self._ranges: dict[int, list[Range]] = collections.defaultdict(list)
        self._slabs: list[_Slab] = []
        self._staged = 0

    def add(self, name: str, entry: TensorEntry) -> None:
        dtype = self._dtype(name, entry)
        if entry.dtype == "string":
            array = numpy.empty(entry.shape, dtype)
        else:
            array = numpy.ndarray(entry.shape, dtype, allocate(entry.size))
        self.arrays[name] = array
        for part, target in [(p.entry, array[region(p)]) for p in entry.pieces] or [(entry, array)]:
            if entry.dtype == "string":
                self._stage(name, part, functools.partial(self._place_strings, target))
            elif target.flags.c_contiguous:
                self._request(name, part, arrays.byte_view(target), self._finish)
            else:
                self._stage(name, part, functools.partial(self._place_piece, target))

    def add_box(self, name: str, entry: TensorEntry, box: Box, shares: list[_Share]) -> None:
        dtype, shape = self._dtype(name, entry), boxes.shape_of(box)
        size, (part, _, own, (window, *others)) = math.prod(shape) * dtype.itemsize, shares[0]
        start, stop = boxes.bounds(own, part.shape, dtype.itemsize)
        is_one_run = len(shares) == 1 and not others and stop - start == size
        if is_one_run and window.size <= size * _MOST_WIDENING:
            before = part.offset + start - window.offset
            padding = -before % ALIGNMENT
            data = allocate(padding + window.size)[padding:]
            self.arrays[name] = numpy.ndarray(shape, dtype, data, before)
            self._request_window(name, part, window, data)
            return
        self.arrays[name] = array = boxes.empty(shape, dtype)
        for share in shares:
            target = array[share.region]
            for window in share.windows:
                if (
                    len(share.windows) == 1
                    and window.size == target.nbytes
                    and (target.flags.c_contiguous)
                ):
                    self._request_window(name, share.part, window, arrays.byte_view(target))
                else:
                    self._stage_window(name, share, window, target)

    def add_views(self, wanted: Mapping[str, TensorEntry]) -> dict[str, TensorEntry]:
        """Map what can be mapped, and return the rest."""

        def view(name: str) -> None:
            entry = wanted[name]
            if mapping := mappings[entry.shard]:
                data = mapping[entry.offset : entry.offset + entry.size]
                self._complete(name, entry, data, self._check)
                if checksum := (self._checksums or {}).get(self._shards[entry.shard].source):
                    checksum.add(entry.offset, [data], lent=True)
                # Unlike `ndarray(buffer=...)`, this keeps the view, which can't be made writable.
                flat = numpy.frombuffer(data, self._dtype(name, entry))
                self.arrays[name] = flat.reshape(entry.shape)

        plain = [name for name, entry in wanted.items() if entry.size and _is_plain(entry)]
        mappings = {
            shard: self._shards[shard].mapping for shard in {wanted[n].shard for n in plain}
        }
        run_all(view, plain, os.cpu_count())
        return {name: entry for name, entry in wanted.items() if name not in self.arrays}

    def add_opaque(self, name: str, entry: TensorEntry) -> None:
        check = functools.partial(payloads.check_variants, big_endian=self._big_endian)
        for part in stored_parts(entry):
            self._stage(name, part, check if entry.dtype == "variant" else self._check)

    def check_in_steps(self, name: str, entry: TensorEntry) -> None:
        for part in stored_parts(entry):
            with self._naming_damage(name, part):
                crc = 0
                for view in self._shards[part.shard].views(part.offset, part.size):
                    crc = crc32c(view, crc)
                payloads.check(crc, part)

    def add_slab(self, members: list[tuple[str, TensorEntry, int]], size: int) -> None:
        """Small tensors, in the order of their files, each with its place in the slab."""
        slab = allocate(size)
        self._slabs.append((slab, members))
        memory = numpy.frombuffer(slab, numpy.uint8)
        runs: list[list[int]] = []  # shard, offset in the file, start and end in the slab
        run = [-1, 0, 0, 0]
        dtype_name, dtype = "uint8", arrays.numpy_dtype("uint8")
        for name, entry, start in members:
            if entry.dtype != dtype_name:
                dtype_name, dtype = entry.dtype, self._dtype(name, entry)
            self.arrays[name] = numpy.ndarray(entry.shape, dtype, memory, start)
            if start != run[3] or entry.offset - start != run[1] - run[2] or entry.shard != run[0]:
                run = [entry.shard, entry.offset, start, start]
                runs.append(run)
            run[3] += entry.size
        for shard, offset, start, end in runs:
            if end > start:
                self._ranges[shard].append(Range(offset, slab[start:end]))

    def run(self) -> None:
        ranges, self._ranges, self._staged = self._ranges, collections.defaultdict(list), 0
        slabs, self._slabs = self._slabs, []
        jobs = [(self._shards[shard], found) for shard, found in ranges.items()]
        if self._is_cached:
            with cached_ranges(jobs, self._checksums):
                self._finish_slabs(slabs)
        else:
            read_ranges(jobs, self._checksums)
            self._finish_slabs(slabs)

    def _finish_slabs(self, slabs: list[_Slab]) -> None:
        # On one thread: for so few bytes, passing the GIL around costs more than the checksum.
        for slab, members in slabs:
            for name, entry, start in members:
                data = slab[start : start + entry.size]
                checksum = entry.checksum if self._verify else None
                if self._big_endian or (checksum is not None and mask(crc32c(data)) != checksum):
                    self._complete(name, entry, data, self._finish)

    def discard(self) -> None:
        for held in (self.arrays, self._ranges, self._slabs):
            held.clear()

    def _dtype(self, name: str, entry: TensorEntry) -> numpy.dtype[numpy.generic]:
        try:
            return arrays.numpy_dtype(entry.dtype)
        except Error as error:
            raise tensor_error(name, error, self._shards[entry.shard].uri) from error

    def _stage(
        self,
        name: str,
        part: TensorEntry,
        finish: Callable[[memoryview, TensorEntry], None],
        limit: int | None = None,
    ) -> None:
        """Read by way of a buffer. Those in use at one time stay within the budget and `limit`."""
        budget = transfer_budget() // 2
        if self._staged and self._staged + part.size > min(budget, limit or budget):
            self.run()
        self._staged += part.size
        self._request(name, part, allocate(part.size), finish)

    def _stage_window(self, name: str, share: _Share, window: Window, target: Array) -> None:
        """Copy a box's elements out of a window, in steps that end where the file's blocks do."""
        part, source = share.part, self._shards[share.part.shard].source
        stop, step_bytes = window.offset + window.size, source.aligned(_STEP_BYTES)
        cuts = range(source.aligned(window.offset + step_bytes), stop, step_bytes)
        check = WindowCheck(window, len(cuts) + 1)

        def place(data: memoryview, step: TensorEntry) -> None:
            check.add(step.offset, data)
            boxes.place(target, share.box, part.shape, data, step.offset - part.offset)

        limit = None if source.is_remote else _LOCAL_STAGED_BYTES
        for start, end in itertools.pairwise([window.offset, *cuts, stop]):
            self._stage(name, part._replace(offset=start, size=end - start), place, limit)

    def _request_window(
        self, name: str, part: TensorEntry, window: Window, data: memoryview
    ) -> None:
        check = WindowCheck(window, 1)
        stored = part._replace(offset=window.offset, size=window.size)
        self._request(name, stored, data, lambda data, _: check.add(window.offset, data))

    def _request(
        self,
        name: str,
        part: TensorEntry,
        data: memoryview,
        finish: Callable[[memoryview, TensorEntry], None],
    ) -> None:
        done = functools.partial(self._complete, name, part, data, finish)
        if part.size:
            self._ranges[part.shard].append(Range(part.offset, data, done))
        else:
            done()

    def _complete(
        self,
        name: str,
        part: TensorEntry,
        data: memoryview,
        finish: Callable[[memoryview, TensorEntry], None],
    ) -> None:
        with self._naming_damage(name, part):
            finish(data, part)

    @contextlib.contextmanager
    def _naming_damage(self, name: str, part: TensorEntry) -> Iterator[None]:
        try:
            yield
        except DataLossError as error:
            self._shards[part.shard].drop_cached()
            raise tensor_error(name, error, self._shards[part.shard].uri) from error

    def _check(self, data: memoryview, part: TensorEntry) -> None:
        if self._verify and part.checksum is not None:
            payloads.check(crc32c(data), part)

    def _finish(self, data: memoryview, part: TensorEntry) -> None:
        self._check(data, part)
        if self._big_endian:
            arrays.swap_bytes(data, part.dtype)

    def _place_piece(self, target: Array, data: memoryview, part: TensorEntry) -> None:
        self._finish(data, part)
        target[...] = numpy.ndarray(part.shape, target.dtype, data)

    def _place_strings(self, target: Array, data: memoryview, part: TensorEntry) -> None:
        strings = payloads.decode_strings(data, part, self._big_endian, self._verify)
        target[...] = arrays.string_array(strings, part.shape)
