"""The index of a record file: a header, and blocks of offsets that can each be checked alone."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfio.core.errors import DataLossError
from tfio.formats.checksum import Bytes, crc32c
from tfio.formats.records import FRAME_BYTES

_MAGIC, _FORMAT = b"tfio-idx", 1
_FIELDS = struct.Struct("<8sIIQQ16s")
_CRC_BYTES, _OFFSET_BYTES = 4, 8
HEADER_BYTES = _FIELDS.size + _CRC_BYTES
BLOCK_RECORDS = 128
_BLOCK_BYTES = (BLOCK_RECORDS + 1) * _OFFSET_BYTES + _CRC_BYTES


class Header(NamedTuple):
    """What an index says of its record file."""

    crc32c: int
    size: int
    records: int
    version: bytes  # a digest of 16 bytes

    @property
    def blocks(self) -> int:
        return -(-self.records // BLOCK_RECORDS)

    @property
    def index_bytes(self) -> int:
        each_block = _OFFSET_BYTES + _CRC_BYTES
        return HEADER_BYTES + self.records * _OFFSET_BYTES + self.blocks * each_block

    def place_of(self, block: int) -> tuple[int, int]:
        """Where a block begins and ends in the index."""
        start = HEADER_BYTES + block * _BLOCK_BYTES
        return start, min(start + _BLOCK_BYTES, self.index_bytes)


def encode(header: Header, offsets: Sequence[int]) -> Iterator[bytes]:
    """`offsets` has each record's start, and then the file's size."""
    fields = _FIELDS.pack(_MAGIC, _FORMAT, *header)
    yield fields + _checksum(fields)
    for block in range(header.blocks):
        part = offsets[block * BLOCK_RECORDS : (block + 1) * BLOCK_RECORDS + 1]
        data = struct.pack(f"<{len(part)}Q", *part)
        yield data + _checksum(_identity(header, block) + data)


def decode_header(data: Bytes, index_bytes: int) -> Header:
    """From the first HEADER_BYTES of an index of this size."""
    if len(data) < HEADER_BYTES or data[: len(_MAGIC)] != _MAGIC:
        raise DataLossError("it is not an index")
    _, number, *fields = _FIELDS.unpack_from(data)
    if number != _FORMAT:
        raise DataLossError(f"it has format {number}, which this tfio does not read")
    if data[_FIELDS.size : HEADER_BYTES] != _checksum(data[: _FIELDS.size]):
        raise DataLossError("its header does not match its checksum")
    header = Header(*fields)
    if not bool(header.size) <= header.records <= header.size // FRAME_BYTES:
        raise DataLossError(f"{header.size:,} bytes can't be {header.records:,} records")
    if index_bytes != header.index_bytes:
        raise DataLossError(f"it has {index_bytes:,} bytes instead of {header.index_bytes:,}")
    return header


def decode_block(header: Header, block: int, data: Bytes) -> tuple[int, ...]:
    """Where each of the block's records begins, and where the last ends."""
    body = bytes(data[:-_CRC_BYTES])
    if data[-_CRC_BYTES:] != _checksum(_identity(header, block) + body):
        raise DataLossError(f"its block {block} does not match its checksum")
    offsets = struct.unpack(f"<{len(body) // _OFFSET_BYTES}Q", body)
    if (
        (offsets[0] == 0) != (block == 0)
        or (offsets[-1] == header.size) != (block == header.blocks - 1)
        or offsets[-1] > header.size
        or any(end - start < FRAME_BYTES for start, end in itertools.pairwise(offsets))
    ):
        raise DataLossError(f"its block {block} has impossible offsets")
    return offsets


def _identity(header: Header, block: int) -> bytes:
    """Checked along with a block, so that none passes in another place or another file's index."""
    return struct.pack("<IQQQ", header.crc32c, header.size, header.records, block)


def _checksum(data: Bytes) -> bytes:
    return crc32c(data).to_bytes(_CRC_BYTES, "little")
