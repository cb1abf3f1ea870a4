"""Dealing record files out to workers, which agree without talking to each other."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tfio.core.errors import InvalidArgumentError
from tfio.formats import records
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_all

Shard: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class Stretch:
    """The records of a plain file that begin from `cuts[0]` and before `cuts[1]`.

    The further cuts are those of the workers that come after this one in the file.
    """

    uri: str
    cuts: Sequence[int]


@dataclass(frozen=True)
class Turns:
    """Every `step`-th record of a compressed file, which can only be read from its start."""

    uri: str
    first: int
    step: int


def checked(shard: Shard) -> Shard:
    try:
        worker, workers = map(operator.index, shard)
    except (TypeError, ValueError):
        worker = workers = 0
    if not 0 <= worker < workers:
        raise InvalidArgumentError(f"shard is (worker, workers), counting from 0, not {shard!r}")
    return worker, workers


def deal(files: Sequence[str], shard: Shard) -> tuple[Sequence[str], list[Stretch | Turns]]:
    """A worker's whole files, dealt in turn, and its parts of those that are left over."""
    worker, workers = shard
    dealt = len(files) - len(files) % workers
    whole, rest = [*files[worker:dealt:workers]], files[dealt:]
    plain, compressed = {}, []
    for number, (size, is_compressed) in enumerate(run_all(_look_at, rest)):
        if not is_compressed:
            plain[number] = size
        elif not dealt:
            compressed.append(rest[number])
        elif number == worker:  # Everybody has work, so nobody inflates what another does.
            whole.append(rest[number])
    parts: list[Stretch | Turns] = []
    total, passed = sum(plain.values()), 0
    ends = [total * each // workers for each in range(worker, workers + 1)]
    for number, size in plain.items():
        start, stop, *later = (min(max(end - passed, 0), size) for end in ends)
        if (start, stop) == (0, size) and size:
            whole.append(rest[number])
        elif start < stop:
            parts.append(Stretch(rest[number], (start, stop, *sorted(set(later) - {stop}))))
        passed += size
    if compressed:
        first, number = divmod(worker, len(compressed))
        step = len(range(number, workers, len(compressed)))
        parts.append(Turns(compressed[number], first, step))
    return whole, parts


def _look_at(uri: str) -> tuple[int, bool]:
    with Reader.open(uri, prefetch=0) as file:
        file.skip_disk_cache()
        file.source.fill(0, [start := memoryview(bytearray(min(file.size, records.HEADER_BYTES)))])
        return file.size, records.compression_of(bytes(start)) is not None
