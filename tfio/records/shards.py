"""Dealing record files out to workers, which agree without talking to each other."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tfio.core.errors import InvalidArgumentError
from tfio.formats import records
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_all
from tfio.records.pinned import PinnedFile, fetch

Shard: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class ByteRange:
    """The records of a plain file that begin from `cuts[0]` and before `cuts[1]`.

    The further cuts are those of the workers that come after this one in the file.
    """

    file: PinnedFile
    cuts: Sequence[int]


@dataclass(frozen=True)
class EveryNth:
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


def deal(files: Sequence[str], shard: Shard) -> tuple[Sequence[str], list[ByteRange | EveryNth]]:
    """A worker's whole files, dealt in turn, and its parts of those that are left over."""
    worker, workers = shard
    dealt = len(files) - len(files) % workers
    whole, rest = [*files[worker:dealt:workers]], run_all(look_at, files[dealt:])
    plain = [file for file, is_compressed in rest if not is_compressed]
    compressed = [file.uri for file, is_compressed in rest if is_compressed]
    parts: list[ByteRange | EveryNth] = []
    total, passed = sum(file.size for file in plain), 0
    for file in plain:
        cuts = (max(total * each // workers - passed, 0) for each in range(worker, workers + 1))
        start, stop = (min(cut, file.size) for cut in itertools.islice(cuts, 2))
        if start < stop:
            later = itertools.takewhile(file.size.__gt__, cuts)
            parts.append(ByteRange(file, (start, *sorted({stop, *later, file.size}))))
        passed += file.size
    if dealt:  # Everybody has work, so nobody inflates what another does.
        whole += compressed[worker : worker + 1]
    elif compressed:
        first, number = divmod(worker, len(compressed))
        step = len(range(number, workers, len(compressed)))
        parts.append(EveryNth(compressed[number], first, step))
    return whole, parts


def look_at(uri: str) -> tuple[PinnedFile, bool]:
    """A file as it is now, and whether it is compressed."""
    with Reader.open(uri, prefetch=records.HEADER_BYTES) as file:
        file.skip_disk_cache()
        start = bytes(fetch(file, 0, records.HEADER_BYTES))
        return PinnedFile.of(file), records.compression_of(start) is not None
