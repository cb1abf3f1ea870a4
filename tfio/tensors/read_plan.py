"""The ranges to fetch for some tensors, and what checks and places each when it has landed."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping

import numpy

from tfio.core.errors import DataLossError, Error
from tfio.formats import arrays, dtypes, payloads
from tfio.formats.arrays import Array
from tfio.formats.checksum import crc32c, mask
from tfio.formats.entry import TensorEntry, region, stored_parts, tensor_error
from tfio.io.read.cached_ranges import cached_ranges
from tfio.io.read.ranges import Checksums, Range, read_ranges
from tfio.io.read.reader import Reader
from tfio.io.runtime.buffers import allocate, transfer_budget
from tfio.io.runtime.pool import run_all

_Slab = tuple[memoryview, list[tuple[str, TensorEntry, int]]]


def is_plain(entry: TensorEntry) -> bool:
    """Whether the bytes to fetch are those of the array."""
    return entry.dtype in dtypes.WIDTHS and not entry.pieces


class ReadPlan:
    """`arrays` are allocated as tensors are added, and hold their values after `run`."""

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
        self.shards, self._verify, self._big_endian = shards, verify, big_endian
        self._ranges: dict[int, list[Range]] = collections.defaultdict(list)
        self._slabs: list[_Slab] = []
        self._staged = 0

    def add(self, name: str, entry: TensorEntry) -> None:
        dtype = self.dtype_of(name, entry)
        if entry.dtype == "string":
            array = numpy.empty(entry.shape, dtype)
        else:
            array = numpy.ndarray(entry.shape, dtype, allocate(entry.size))
        self.arrays[name] = array
        for part, target in [(p.entry, array[region(p)]) for p in entry.pieces] or [(entry, array)]:
            if entry.dtype == "string":
                self.stage(name, part, functools.partial(self._place_strings, target))
            elif target.flags.c_contiguous:
                self.request(name, part, arrays.byte_view(target), self._finish)
            else:
                self.stage(name, part, functools.partial(self._place_piece, target))

    def add_views(self, wanted: Mapping[str, TensorEntry]) -> dict[str, TensorEntry]:
        """Map what can be mapped, and return the rest."""

        def view(name: str) -> None:
            entry = wanted[name]
            if mapping := mappings[entry.shard]:
                data = mapping[entry.offset : entry.offset + entry.size]
                self._complete(name, entry, data, self._check)
                if checksum := (self._checksums or {}).get(self.shards[entry.shard].source):
                    checksum.add(entry.offset, [data], lent=True)
                # Unlike `ndarray(buffer=...)`, this keeps the view, which can't be made writable.
                flat = numpy.frombuffer(data, self.dtype_of(name, entry))
                self.arrays[name] = flat.reshape(entry.shape)

        plain = [name for name, entry in wanted.items() if entry.size and is_plain(entry)]
        mappings = {shard: self.shards[shard].mapping for shard in {wanted[n].shard for n in plain}}
        run_all(view, plain, os.cpu_count())
        return {name: entry for name, entry in wanted.items() if name not in self.arrays}

    def add_opaque(self, name: str, entry: TensorEntry) -> None:
        check = functools.partial(payloads.check_variants, big_endian=self._big_endian)
        for part in stored_parts(entry):
            self.stage(name, part, check if entry.dtype == "variant" else self._check)

    def check_in_steps(self, name: str, entry: TensorEntry) -> None:
        for part in stored_parts(entry):
            with self._naming_damage(name, part):
                crc = 0
                for view in self.shards[part.shard].views(part.offset, part.size):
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
                dtype_name, dtype = entry.dtype, self.dtype_of(name, entry)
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
        jobs = [(self.shards[shard], found) for shard, found in ranges.items()]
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

    def dtype_of(self, name: str, entry: TensorEntry) -> numpy.dtype[numpy.generic]:
        try:
            return arrays.numpy_dtype(entry.dtype)
        except Error as error:
            raise tensor_error(name, error, self.shards[entry.shard].uri) from error

    def stage(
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
        self.request(name, part, allocate(part.size), finish)

    def request(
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
            self.shards[part.shard].drop_cached()
            raise tensor_error(name, error, self.shards[part.shard].uri) from error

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
