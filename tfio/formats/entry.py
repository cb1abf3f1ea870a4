"""What an index says about a tensor, in the same terms for every format."""

from __future__ import annotations

import math
from collections.abc import Iterable
from types import EllipsisType
from typing import Any, NamedTuple

from tfio.core.errors import DataLossError, Error, UnimplementedError
from tfio.formats import dtypes, limits
from tfio.formats.block_crcs import BLOCK_BYTES, CRC_BYTES, UNDIVIDED, BlockCrcs
from tfio.formats.checksum import unmask

Shape = tuple[int, ...]


class TensorEntry(NamedTuple):  # not a dataclass, as an index may hold millions
    """A stored tensor. If it has `pieces`, they say where it lies, and `size` is their sum."""

    dtype: str
    shape: Shape
    shard: int
    offset: int
    size: int
    checksum: int | None = None  # masked CRC-32C
    pieces: tuple[Piece, ...] = ()
    blocks: BlockCrcs | None = None  # if tfio saved it, and it is larger than BLOCK_BYTES


class Window(NamedTuple):
    """A run of a tensor's stored bytes, which is fetched for the elements in it."""

    offset: int
    size: int
    checksum: int | None  # masked CRC-32C, continued from `crc_before`
    crc_before: int = 0


class Piece(NamedTuple):
    """The box of a partitioned tensor that begins at `start`, stored under `key`."""

    start: Shape
    entry: TensorEntry
    key: bytes = b""


def decode_name(key: bytes) -> str:
    return key.decode("utf-8", "surrogateescape")


def encode_name(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def checked_shape(sizes: Iterable[int]) -> Shape:
    """A shape that NumPy can hold, whatever the dtype."""
    shape = tuple(sizes)
    limits.check("the rank", len(shape), limits.RANK)
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 1 << 59:
        raise DataLossError(f"the shape {shape} is impossible")
    return shape


def shape_of(message: Any) -> Shape:
    if message.unknown_rank:
        raise DataLossError("the shape is unknown")
    limits.check("the rank", len(message.dim), limits.RANK)  # before a tuple is made of it
    return checked_shape(dim.size for dim in message.dim)


def fixed_size(dtype: str, shape: Shape) -> int | None:
    """The bytes that a tensor takes, or None if its elements vary in size."""
    width = dtypes.WIDTHS.get(dtype)
    return None if width is None else width * math.prod(shape)


def stored_parts(entry: TensorEntry) -> list[TensorEntry]:
    return [piece.entry for piece in entry.pieces] or [entry]


def known_crcs(entry: TensorEntry) -> BlockCrcs | None:
    """What the index tells of a fixed-width tensor's stored bytes, in as small blocks as it can."""
    if not entry.size:
        return BlockCrcs(BLOCK_BYTES, b"")
    if entry.blocks or entry.checksum is None:
        return entry.blocks
    block_bytes = BLOCK_BYTES if entry.size <= BLOCK_BYTES else UNDIVIDED
    return BlockCrcs(block_bytes, unmask(entry.checksum).to_bytes(CRC_BYTES))


def region(piece: Piece) -> tuple[slice | EllipsisType, ...]:
    """The index that selects a piece from the whole array, as a view."""
    bounds = zip(piece.start, piece.entry.shape, strict=True)
    return (*(slice(first, first + size) for first, size in bounds), ...)


def tensor_error(name: str, error: Error, uri: str | None = None) -> Error:
    """The same error, naming the tensor and the file."""
    return type(error)(f"tensor {name[:1000]!r}: {error.message}", error.uri or uri)


def check_version(version: Any) -> None:
    """Refuse a checkpoint that says it needs a newer reader than version 1."""
    if version.min_consumer > 1 or 1 in version.bad_consumers:
        raise UnimplementedError(
            f"written in version {version.producer} of the format, which excludes version 1 readers"
        )
