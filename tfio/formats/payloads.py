"""How a V2 checkpoint stores and checksums a tensor's elements."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Sequence

from tfio.core.errors import DataLossError
from tfio.formats import limits, varint
from tfio.formats.checksum import Bytes, crc32c, mask
from tfio.formats.entry import TensorEntry, Window

_BATCH = 1 << 16


def check(crc: int, entry: TensorEntry | Window) -> None:
    if mask(crc) != entry.checksum:
        raise DataLossError(
            f"the {entry.size:,} bytes at offset {entry.offset:,} do not match their checksum"
        )


def _lengths_crc(lengths: Sequence[int], order: str) -> int:
    crc = 0
    for start in range(0, len(lengths), _BATCH):
        batch = lengths[start : start + _BATCH]
        if max(batch) < 1 << 32:
            layout = f"{len(batch)}I"
        else:
            layout = "".join("I" if length < 1 << 32 else "Q" for length in batch)
        crc = crc32c(struct.pack(order + layout, *batch), crc)
    return crc


@limits.memory_for("its strings")
def decode_strings(data: Bytes, entry: TensorEntry, big_endian: bool, verify: bool) -> list[bytes]:
    view = memoryview(data)
    count = math.prod(entry.shape)
    if count + 4 > len(view):
        raise DataLossError(f"{count:,} strings can't fit in {len(view):,} bytes")
    head = bytes(view[:count])
    lengths: Sequence[int]
    if head.isascii():  # every length is a single byte
        lengths, position = head, count
    else:
        decoded, position = [], 0
        for _ in range(count):
            length, position = varint.decode(view, position)
            decoded.append(length)
        lengths = decoded
    if position + 4 + sum(lengths) != len(view):
        raise DataLossError(f"the lengths of its strings do not add up to {len(view):,} bytes")
    if verify:  # this covers the lengths' own checksum too
        check(crc32c(view[position:], _lengths_crc(lengths, ">" if big_endian else "<")), entry)
    bounds = itertools.accumulate(lengths, initial=position + 4)
    return [bytes(view[start:end]) for start, end in itertools.pairwise(bounds)]


def encode_strings(strings: Sequence[bytes]) -> tuple[bytes, int]:
    """The stored bytes, and the checksum for their entry."""
    lengths = [len(string) for string in strings]
    crc = _lengths_crc(lengths, "<")
    head = b"".join(map(varint.encode, lengths))
    data = b"".join([head, struct.pack("<I", mask(crc)), *strings])
    return data, mask(crc32c(memoryview(data)[len(head) :], crc))


def check_variants(data: Bytes, entry: TensorEntry, big_endian: bool) -> None:
    """Verify a variant tensor, whose elements stay opaque."""
    view = memoryview(data)
    crc = position = 0
    for _ in range(math.prod(entry.shape)):
        length, position = varint.decode(view, position)
        end = position + length + 4
        if end > len(view):
            raise DataLossError("an element runs past the end of the tensor")
        crc = crc32c(length.to_bytes(8, "big" if big_endian else "little"), crc)
        crc = crc32c(view[position:end], crc)
        position = end
    if position != len(view):
        raise DataLossError("its elements end before the tensor does")
    check(crc, entry)
