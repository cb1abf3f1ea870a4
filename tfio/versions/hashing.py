"""Reading whole files in bounded memory, to hash or to check them."""

from __future__ import annotations

import bisect
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from tfio.formats.checksum import crc32c
from tfio.formats.manifest import SHA256_BLOCKS, ListedFile, crc_ends
from tfio.io.read.blocks import CRC_BYTES
from tfio.io.read.ranges import Range, read_ranges
from tfio.io.read.reader import Reader
from tfio.io.runtime.buffers import scratch, transfer_budget
from tfio.io.runtime.pool import run_all, run_together
from tfio.io.runtime.progress import SILENT, Progress

_SMALL_BYTES = 2 << 20


def with_each_file(
    names: Iterable[str], find: Callable[[str], Reader | None], work: Callable[[str, Reader], None]
) -> None:
    """Small files go side by side. A large one is parallel in itself, so those take turns."""
    large = []

    def start(name: str, at_most: float = _SMALL_BYTES) -> None:
        if file := find(name):
            with file:
                if file.size > at_most:
                    large.append(name)
                else:
                    work(name, file)

    run_all(start, names)
    for name in sorted(large):
        start(name, float("inf"))


def windows(file: Reader, start: int, end: int) -> Iterator[memoryview]:
    """The bytes of a range, in large pieces that are each valid until the next is asked for."""
    largest_block = SHA256_BLOCKS[-1]
    step = file.source.aligned(max(1, transfer_budget() // 2 // largest_block) * largest_block)
    buffer = scratch(min(step, end - start))
    for offset in range(start, end, step):
        window = buffer[: end - offset]
        read_ranges([(file, [Range(offset, window)])])
        yield window


def describe(
    sources: Mapping[str, str],
    sha256_block: int,
    progress: Progress = SILENT,
    whole: dict[str, bytes] | None = None,
) -> dict[str, ListedFile]:
    """What a manifest says of each file. `sources` has their URIs by name.

    `whole`, if given, is filled with the SHA-256 of each whole file, for a signature.
    """
    found = {}

    def describe_one(name: str, file: Reader) -> None:
        file.refuse_encoded()
        progress.expect(file.size)
        ends, crcs, running = crc_ends(file.size), [0], hashlib.sha256()
        digests: list[bytes] = []
        stored = file.new_checksum() if file.size else None
        offset = 0
        for window in progress.counting(windows(file, 0, file.size)):
            cuts = ends[len(crcs) - 1 : bisect.bisect(ends, offset + len(window))]
            spans = itertools.pairwise([offset, *cuts])
            pieces = [window[start - offset : end - offset] for start, end in spans]
            steps: list[Callable[[], bytes | None]] = [partial(_extend_crcs, crcs, pieces)]
            if whole is not None:
                steps.insert(0, partial(running.update, window))
            for at in range(0, len(window), sha256_block):
                steps.append(partial(_sha256, window[at : at + sha256_block]))
            digests += filter(None, run_together(*steps))
            if stored:
                stored.add(offset, [window])
            offset += len(window)
        if stored:
            file.check(stored)
        table = b"".join(crc.to_bytes(CRC_BYTES) for crc in crcs[1:])
        found[name] = ListedFile(file.size, table, b"".join(digests))
        if whole is not None:
            whole[name] = running.digest()

    with_each_file(sources, lambda name: Reader.open(sources[name]), describe_one)
    return found


def _sha256(data: memoryview) -> bytes:
    return hashlib.sha256(data).digest()


def _extend_crcs(crcs: list[int], pieces: list[memoryview]) -> None:
    for piece in pieces:
        crcs.append(crc32c(piece, crcs[-1]))
