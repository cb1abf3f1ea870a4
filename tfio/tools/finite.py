"""Counting a model's NaN and infinite values, from the bytes that `verify` reads anyway."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Sequence

import numpy

from tfio.core.errors import DataLossError
from tfio.formats import arrays, payloads
from tfio.formats.arrays import Array
from tfio.formats.checksum import crc32c
from tfio.formats.entry import TensorEntry, region, stored_parts, tensor_error
from tfio.io.read.blocks import expectation
from tfio.io.read.reader import Reader
from tfio.io.runtime.buffers import transfer_budget
from tfio.tensors.keras.source import KerasSource
from tfio.tensors.source import TensorSource

_STEP = 1 << 20  # elements


class NonFiniteCounter:
    """Counts NaN and infinity in the floating-point and complex tensors of one source."""

    def __init__(self, source: TensorSource) -> None:
        self._source = source
        self.uncounted = {n for n, entry in source.entries.items() if _is_inexact(entry.dtype)}
        self._tallies: dict[str, _Tally] = {}
        self._ahead: dict[int, collections.deque[str]] = collections.defaultdict(collections.deque)
        for name in sorted(self.uncounted, key=lambda name: source.entries[name].offset):
            if self._is_plain(name) and not source.entries[name].pieces:
                self._ahead[source.entries[name].shard].append(name)
        self._begun: dict[int, dict[str, _Tally]] = collections.defaultdict(dict)

    def _is_plain(self, name: str) -> bool:
        """Whether the bytes in the file are those of the array."""
        if isinstance(self._source, KerasSource):
            return self._source.is_plain(name)
        return self._source.reads_rows and not self._source.big_endian

    def findings(self) -> Iterator[tuple[str, str, str]]:
        """The file, the name and the counts of each tensor that is not finite."""
        files = self._source.shard_files()
        for name, tally in self._tallies.items():
            entry = self._source.entries[name]
            counts = {"NaN": tally.nan, "infinite": tally.infinite}
            said = " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
            file = files.get(stored_parts(entry)[0].shard, self._source.uri)
            yield file, name, f"{said} among its {math.prod(entry.shape):,} values"

    def see(self, shard: int, offset: int, data: memoryview) -> None:
        """Take the next bytes of a file that is being read from its start."""
        entries, ahead, begun = self._source.entries, self._ahead[shard], self._begun[shard]
        end = offset + len(data)
        while ahead and entries[ahead[0]].offset <= end:
            name = ahead.popleft()
            begun[name] = _Tally(entries[name].dtype)
        for name in [*begun]:
            start, size = entries[name].offset - offset, entries[name].size
            begun[name].add_bytes(data[max(start, 0) : start + size])
            if start + size <= len(data):
                self._finish(name, begun.pop(name))

    def read(self, names: Sequence[str]) -> None:
        """Verify and count these tensors. Large ones are streamed where the format allows."""
        source = self._source
        large = [name for name in names if self._is_streamed(name)]
        for name in large:
            self._finish(name, self._stream(name))
        rest = [name for name in names if name not in large]
        for name, array in source.read(rest, source.has_checksums).items() if rest else ():
            if expectation.get() and self._has_own_checksums(name):
                self._check_array(name, array)  # That read may have left it to a signature.
            (tally := _Tally(source.entries[name].dtype)).add(array)
            self._finish(name, tally)

    def _has_own_checksums(self, name: str) -> bool:
        parts = stored_parts(self._source.entries[name])
        return self._is_plain(name) and all(part.checksum is not None for part in parts)

    def _is_streamed(self, name: str) -> bool:
        is_large = self._source.entries[name].size > transfer_budget() // 2
        return is_large and self._has_own_checksums(name)

    def _stream(self, name: str) -> _Tally:
        entry, files = self._source.entries[name], self._source.shard_files()
        tally = _Tally(entry.dtype)
        for part in stored_parts(entry):
            crc = 0
            with Reader.open(files[part.shard]) as file:
                file.skip_checksum()
                for view in file.views(part.offset, part.size):
                    crc = crc32c(view, crc)
                    tally.add_bytes(view)
            self._check(name, part, crc)
        return tally

    def _check_array(self, name: str, array: Array) -> None:
        entry = self._source.entries[name]
        for part, box in [(p.entry, array[region(p)]) for p in entry.pieces] or [(entry, array)]:
            self._check(name, part, crc32c(arrays.stored_bytes(box)))

    def _check(self, name: str, part: TensorEntry, crc: int) -> None:
        try:
            payloads.check(crc, part)
        except DataLossError as error:
            raise tensor_error(name, error, self._source.shard_files()[part.shard]) from error

    def _finish(self, name: str, tally: _Tally) -> None:
        self.uncounted.discard(name)
        if tally.nan or tally.infinite:
            self._tallies[name] = tally


def _is_inexact(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat", "complex"))


class _Tally:
    def __init__(self, dtype: str) -> None:
        self._dtype = arrays.numpy_dtype(dtype)
        self._cut = b""  # the start of an element that ends in the next bytes
        self.nan = self.infinite = 0

    def add(self, array: Array) -> None:
        values = array.reshape(-1)
        with numpy.errstate(invalid="ignore"):
            for start in range(0, values.size, _STEP):
                step = values[start : start + _STEP]
                if others := step.size - int(numpy.count_nonzero(numpy.isfinite(step))):
                    self.nan += (nan := int(numpy.count_nonzero(numpy.isnan(step))))
                    self.infinite += others - nan

    def add_bytes(self, data: memoryview) -> None:
        width = self._dtype.itemsize
        start = -len(self._cut) % width
        self._cut, data = self._cut + bytes(data[:start]), data[start:]
        if len(self._cut) == width:
            self.add(numpy.frombuffer(self._cut, self._dtype))
            self._cut = b""
        end = len(data) - len(data) % width
        self.add(numpy.frombuffer(data[:end], self._dtype))
        self._cut += bytes(data[end:])
