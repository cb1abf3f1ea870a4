"""Checksums in a safetensors header, spelled in the whitespace that may follow its JSON.

The format has no other room. Some readers refuse an unknown key in a tensor's entry, and programs
copy `__metadata__` to files with other values. Whitespace is skipped by whatever parses the JSON,
and dropped by whatever writes it anew. docs/formats.md has the layout.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

from tfio.formats import block_crcs
from tfio.formats.block_crcs import BLOCK_BYTES, CRC_BYTES, UNDIVIDED, BlockCrcs
from tfio.formats.checksum import crc32c, mask

_VERSION = b"\1"
_START_BYTES = 2  # the version, and the block size
_DIGITS = b" \t\n\r"
_DIGITS_PER_BYTE = 4
_SPELLINGS = [bytes(digits) for digits in itertools.product(_DIGITS, repeat=_DIGITS_PER_BYTE)]
_TO_BASE_4 = bytes.maketrans(_DIGITS, b"0123")
# Larger blocks keep a header within the request that opens its file, until they cost more.
_USUAL_BLOCKS = 4096
_LARGEST_USUAL_BLOCK = 1 << 20


def block_bytes_for(sizes: Iterable[int]) -> int:
    """The block size for a file with tensors of these sizes."""
    return min(block_crcs.block_bytes_for(sum(sizes), _USUAL_BLOCKS), _LARGEST_USUAL_BLOCK)


def encoded_size(sizes: Iterable[int], block_bytes: int) -> int:
    tables = -sum(-size // block_bytes for size in sizes) * CRC_BYTES
    return (_START_BYTES + tables + CRC_BYTES) * _DIGITS_PER_BYTE


def encode(json_text: bytes, tensors: Sequence[BlockCrcs], block_bytes: int) -> bytes:
    """What follows the JSON. Blocks are larger than asked if some tensor's already are."""
    block_bytes = max([block_bytes, *(crcs.block_bytes for crcs in tensors)])
    tables = (crcs.table_for(block_bytes) for crcs in tensors)
    data = b"".join([_VERSION, block_crcs.encode_block_bytes(block_bytes), *tables])
    data += crc32c(data, crc32c(json_text)).to_bytes(CRC_BYTES)
    return b"".join(map(_SPELLINGS.__getitem__, data))


def decode(header: bytes, sizes: Sequence[int]) -> Iterator[tuple[int, BlockCrcs | None]] | None:
    """The `checksum` and `blocks` of each stored tensor, if there are any for this very JSON."""
    json_end = header.rfind(b"}") + 1
    start = _spelled(header, json_end, _START_BYTES * _DIGITS_PER_BYTE)
    if start[:1] != _VERSION or not (block_bytes := block_crcs.decode_block_bytes(start[1])):
        return None
    data = _spelled(header, json_end, encoded_size(sizes, block_bytes))
    crc = crc32c(data[:-CRC_BYTES], crc32c(memoryview(header)[:json_end]))
    if data[-CRC_BYTES:] != crc.to_bytes(CRC_BYTES):
        return None
    return _by_tensor(data[_START_BYTES:], sizes, block_bytes)


def _by_tensor(
    tables: bytes, sizes: Iterable[int], block_bytes: int
) -> Iterator[tuple[int, BlockCrcs | None]]:
    end = 0
    for size in sizes:
        table = tables[end : (end := end + block_crcs.table_bytes(size, block_bytes))]
        is_divided = size > BLOCK_BYTES and block_bytes != UNDIVIDED
        blocks = BlockCrcs(block_bytes, table) if is_divided else None
        yield mask(int.from_bytes(table[-CRC_BYTES:])), blocks


def _spelled(header: bytes, start: int, length: int) -> bytes:
    """The bytes that this many digits spell, or none if the header has no such digits."""
    digits = header[start : start + length]
    if len(digits) < length or digits.strip(_DIGITS):
        return b""
    return int(digits.translate(_TO_BASE_4), 4).to_bytes(length // _DIGITS_PER_BYTE)
