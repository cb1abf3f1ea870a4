"""The checksums that tfio's saves add to a tensor, so that any of its rows can be checked."""

from __future__ import annotations

from typing import NamedTuple

from tfio.formats.checksum import crc32c

BLOCK_BYTES = 64 << 10  # the smallest; every block size is a power of two
UNDIVIDED = 1 << 62  # the block size where only a whole tensor's CRC is known
CRC_BYTES = 4
# From 16 KiB on, each call gives up the GIL, and then waits 5 ms for it if another thread is busy.
_BYTES_PER_CALL = 16_000


class BlockCrcs(NamedTuple):
    """The CRC-32C of a tensor's bytes up to the end of each block, in big-endian order.

    So one pass checks any run of blocks, and the last CRC is that of the whole tensor.
    """

    block_bytes: int
    table: bytes

    @classmethod
    def of(cls, data: memoryview) -> BlockCrcs:
        if 0 < len(data) <= _BYTES_PER_CALL:
            return cls(BLOCK_BYTES, crc32c(data).to_bytes(CRC_BYTES))
        crc, table = 0, bytearray()
        for start in range(0, len(data), BLOCK_BYTES):
            block = data[start : start + BLOCK_BYTES]
            for at in range(0, len(block), _BYTES_PER_CALL):
                crc = crc32c(block[at : at + _BYTES_PER_CALL], crc)
            table += crc.to_bytes(CRC_BYTES)
        return cls(BLOCK_BYTES, bytes(table))

    def up_to(self, offset: int) -> int:
        """The CRC of the bytes before `offset`, where a block begins or ends."""
        end = table_bytes(offset, self.block_bytes)
        return int.from_bytes(self.table[end - CRC_BYTES : end]) if end else 0

    def table_for(self, block_bytes: int) -> bytes:
        """The table for blocks of this size, which is no smaller."""
        table, step = self.table, block_bytes // self.block_bytes * CRC_BYTES
        if CRC_BYTES in (step, len(table)):
            return table
        ends = range(step, len(table), step)
        return b"".join([*(table[end - CRC_BYTES : end] for end in ends), table[-CRC_BYTES:]])


def table_bytes(size: int, block_bytes: int) -> int:
    return -(-size // block_bytes) * CRC_BYTES


def block_bytes_for(size: int, most_blocks: int) -> int:
    """The smallest block size that cuts `size` bytes into no more blocks than that."""
    return max(BLOCK_BYTES, 1 << ((size - 1) // most_blocks).bit_length())


def encode_block_bytes(block_bytes: int) -> bytes:
    return bytes([block_bytes.bit_length() - 1])


def decode_block_bytes(exponent: int) -> int | None:
    return 1 << exponent if BLOCK_BYTES <= 1 << exponent <= UNDIVIDED else None
