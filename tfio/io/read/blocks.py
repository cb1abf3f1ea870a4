"""Files whose bytes are known beforehand, block by block, as from a manifest or a signature.

A file that is opened within `expecting` gets its `Blocks`. Each of its reads then fetches whole
blocks and checks them before it returns, so every way of reading is covered, caches included.
"""

from __future__ import annotations

import contextlib
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from tfio.core.checksum import CRCS
from tfio.core.errors import DataLossError
from tfio.io.runtime.buffers import DISCARDED, scratch

CRC_BYTES, SHA256_BYTES = 4, 32
_crc32c = CRCS["crc32c"].update


class AlteredError(DataLossError):
    """A file is not what its manifest or signature says."""


class Blocks(Hashable, Protocol):
    """What one file must hold. Two are equal only if they demand the same.

    One that has `start_bytes` can also check just so many of the first bytes.
    """

    @property
    def block_bytes(self) -> int: ...

    def check(self, offset: int, buffers: Sequence[memoryview]) -> None:
        """Raise `AlteredError` unless these whole, consecutive blocks are right."""


class Expectation(ABC):
    @abstractmethod
    def blocks_of(self, uri: str, size: int, version: str | None) -> Blocks | None:
        """What a file that has just been opened must hold, if anything is known of it."""

    def note_missing(self, uri: str) -> None:  # noqa: B027
        """A search has not found this file, or was refused it."""


expectation: ContextVar[Expectation | None] = ContextVar("expectation", default=None)


@contextlib.contextmanager
def expecting(expected: Expectation | None) -> Iterator[None]:
    token = expectation.set(expected)
    try:
        yield
    finally:
        expectation.reset(token)


@dataclass(frozen=True)
class RunningCrcs:
    """The CRC-32C of all bytes up to each block's end, so one pass checks any run of blocks.

    If `start_bytes` is less than a block, the table begins with the CRC of so many bytes.
    """

    block_bytes: int
    table: bytes = field(repr=False)
    authority: str
    start_bytes: int = 0

    def check(self, offset: int, buffers: Sequence[memoryview]) -> None:
        crc, end = self._before(offset), offset
        for buffer in buffers:
            crc, end = _crc32c(buffer, crc), end + len(buffer)
        if crc != self._before(end):
            raise mismatch(offset, end, self.authority)

    def _before(self, offset: int) -> int:
        has_start = 0 < self.start_bytes < min(offset, self.block_bytes)
        end = (-(-offset // self.block_bytes) + has_start) * CRC_BYTES
        return int.from_bytes(self.table[end - CRC_BYTES : end]) if end else 0


@dataclass(frozen=True)
class Sha256s:
    """The SHA-256 of each block."""

    block_bytes: int
    table: bytes = field(repr=False)
    authority: str

    def check(self, offset: int, buffers: Sequence[memoryview]) -> None:
        found = sha256_table(buffers, offset, self.block_bytes)
        if not self.table.startswith(found, offset // self.block_bytes * SHA256_BYTES):
            raise mismatch(offset, offset + sum(map(len, buffers)), self.authority)


def mismatch(start: int, end: int, authority: str) -> AlteredError:
    return AlteredError(f"bytes {start:,} to {end:,} do not match {authority}")


def wrong_size(size: int, expected: int, authority: str) -> AlteredError:
    return AlteredError(f"it has {size:,} bytes, and {authority} says {expected:,}")


def cut_into_blocks(
    views: Iterable[memoryview], offset: int, block_bytes: int
) -> Iterator[tuple[int, memoryview]]:
    """Consecutive bytes from `offset`, in pieces that each lie in one block, with its number."""
    for view in views:
        while view:
            room = block_bytes - offset % block_bytes
            piece, view = view[:room], view[room:]
            yield offset // block_bytes, piece
            offset += len(piece)


def sha256_table(views: Iterable[memoryview], offset: int, block_bytes: int) -> bytes:
    """The digests of the blocks, or parts of blocks, that consecutive bytes from `offset` make."""
    hashes: dict[int, hashlib._Hash] = {}
    for number, piece in cut_into_blocks(views, offset, block_bytes):
        (hashes.get(number) or hashes.setdefault(number, hashlib.sha256())).update(piece)
    return b"".join(one.digest() for one in hashes.values())


def fill_checked(
    blocks: Blocks,
    size: int,
    offset: int,
    buffers: Sequence[memoryview],
    fill: Callable[[int, Sequence[memoryview]], None],
) -> None:
    """Read from a file of this size in one request, widened to whole blocks, and check it."""
    end = offset + sum(map(len, buffers))
    if end == offset:
        return
    start_bytes = getattr(blocks, "start_bytes", 0)
    step = start_bytes if end <= start_bytes else blocks.block_bytes
    before, after = offset % step, min(-end % step, size - end)
    # Other threads write to the shared buffer too, so it can't be checked.
    own = [scratch(len(one)) if one.obj is DISCARDED.obj else one for one in buffers]
    whole = [*([scratch(before)] if before else []), *own, *([scratch(after)] if after else [])]
    try:
        fill(offset - before, whole)
        blocks.check(offset - before, whole)
    except Exception:
        for buffer in own:  # They may be the program's, which must get no unchecked byte.
            buffer[:] = bytes(len(buffer))
        raise
