"""The index of a V2 checkpoint, which TensorFlow calls a tensor bundle."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from tfio.core.errors import DataLossError
from tfio.formats import block_crcs, dtypes, limits, messages, slices, table
from tfio.formats.block_crcs import BLOCK_BYTES, BlockCrcs
from tfio.formats.checksum import crc32c, mask
from tfio.formats.entry import (
    Piece,
    Shape,
    TensorEntry,
    check_version,
    decode_name,
    encode_name,
    fixed_size,
    shape_of,
    stored_parts,
    tensor_error,
)

INDEX_SUFFIX = ".index"
SHARD_SUFFIX = re.compile(r"\.data-(\d{5})-of-(\d{5})\Z")
_MOST_BLOCKS = 1 << 18  # Past 16 GiB the blocks grow, so that their CRCs stay at about 1 MiB.
_MERGE_REFUSAL = "this checkpoint replaced another and can't be merged; save it to a new prefix"
_Layout = Callable[[int, bytes], tuple[str, Shape, int | None]]


def shard_name(prefix: str, shard: int, num_shards: int) -> str:
    return f"{prefix}.data-{shard:05}-of-{num_shards:05}"


def used_shards(entries: Mapping[str, TensorEntry]) -> set[int]:
    """The shards that must exist. The count in their names may be higher."""
    return {0, *(part.shard for entry in entries.values() for part in stored_parts(entry))}


@dataclass(frozen=True)
class Index:
    num_shards: int
    big_endian: bool
    entries: dict[str, TensorEntry]


@limits.memory_for("the index")
def decode_index(data: bytes) -> Index:
    values = table.decode(data)
    if b"" not in values:
        raise DataLossError("the index has no header")
    limits.check("the size of an entry", max(map(len, values.values())), limits.SMALL_FILE_BYTES)
    header = messages.parse("BundleHeader", values.pop(b""))
    check_version(header.version)
    num_shards = header.num_shards
    if num_shards < 1 or header.endianness not in (0, 1):
        raise DataLossError("the header is not that of a V2 checkpoint")
    limits.check("the number of shards", num_shards, limits.SHARDS)

    parse = messages.message_class("BundleEntry").FromString
    entries = {}
    layout = functools.lru_cache(maxsize=1024)(_layout)  # Many tensors have the same.
    axes = 0
    for key, value in values.items():
        if key[0] == 0 and b"\0\x01" in key:
            continue  # a piece, reached through the tensor that it belongs to
        name = decode_name(key)
        try:
            message = parse(value)
            if message.slices:
                rank = len(layout(message.dtype, message.shape)[1])
                axes += rank * len(message.slices)
                limits.check("the number of axes in all pieces", axes, limits.TENSORS)
                entries[name] = _partitioned(key, message, values, num_shards, layout)
            else:
                entries[name] = _stored(message, num_shards, layout)
        except DecodeError as error:
            raise tensor_error(name, DataLossError("its entry is corrupt")) from error
        except DataLossError as error:
            raise tensor_error(name, error) from error
    return Index(num_shards, header.endianness == 1, entries)


def _layout(number: int, encoded_shape: bytes) -> tuple[str, Shape, int | None]:
    """The dtype, the shape, and the size in bytes if that follows from them."""
    dtype, shape = dtypes.name_of(number), shape_of(messages.parse("Shape", encoded_shape))
    return dtype, shape, fixed_size(dtype, shape)


def _stored(message: Any, num_shards: int, layout: _Layout) -> TensorEntry:
    dtype, shape, expected = layout(message.dtype, message.shape)
    shard, offset, size = message.shard_id, message.offset, message.size
    if size != expected and expected is not None:
        raise DataLossError(f"{dtype} {shape} takes {expected:,} bytes, but {size:,} are stored")
    if offset < 0 or size < 0 or not 0 <= shard < num_shards:
        raise DataLossError(f"it can't be {size:,} bytes at {offset:,} in shard {shard}")
    blocks = _decode_blocks(message) if size > BLOCK_BYTES else None
    return TensorEntry(dtype, shape, shard, offset, size, message.crc32c, (), blocks)


def _decode_blocks(message: Any) -> BlockCrcs | None:
    """Only if they fit the entry, since another program may have kept them with other values."""
    field = message.tfio_block_crcs
    if not (field and (block_bytes := block_crcs.decode_block_bytes(field[0]))):
        return None
    blocks = BlockCrcs(block_bytes, field[1:])
    is_complete = len(blocks.table) == block_crcs.table_bytes(message.size, block_bytes)
    return blocks if is_complete and mask(blocks.up_to(message.size)) == message.crc32c else None


def _partitioned(
    name: bytes, message: Any, values: dict[bytes, bytes], num_shards: int, layout: _Layout
) -> TensorEntry:
    dtype, shape, _ = layout(message.dtype, message.shape)
    parse = messages.message_class("BundleEntry").FromString
    pieces, seen = [], set()
    for described in message.slices:
        extents = slices.extents_of(described)
        start, sizes = slices.box(extents, shape)
        key = slices.key(name, extents)
        if key in seen:
            raise DataLossError(f"its pieces overlap: the one at {start} is listed twice")
        seen.add(key)
        value = values.get(key)
        if value is None:
            raise DataLossError(f"the index lacks its piece at {start}")
        entry = _stored(parse(value), num_shards, layout)
        if (entry.dtype, entry.shape) != (dtype, sizes):
            raise DataLossError(
                f"its piece at {start} is {entry.dtype} {entry.shape}, not {dtype} {sizes}"
            )
        pieces.append(Piece(start, entry))
    slices.check_cover(pieces, shape)
    first, size = pieces[0].entry, sum(piece.entry.size for piece in pieces)
    return TensorEntry(dtype, shape, first.shard, first.offset, size, None, tuple(pieces))


@functools.lru_cache(maxsize=1024)
def _encode_shape(shape: Shape) -> bytes:
    message = messages.message_class("Shape")(dim=[{"size": size} for size in shape])
    return bytes(message.SerializeToString())


def encode_index(
    entries: Mapping[str, TensorEntry], num_shards: int, *, guards_merging: bool = False
) -> bytes:
    """The index of a little-endian bundle of whole tensors.

    TensorFlow's merge op ruins bundles whose names count more shards than they use. With
    `guards_merging`, such a one gets a version that no other has, so that the op refuses it.
    """
    header = messages.message_class("BundleHeader")(num_shards=num_shards, version={"producer": 1})
    if guards_merging and num_shards > len(used_shards(entries)):
        # Bundles that share a tensor's name are refused anyway, so one name sets this apart.
        mark = crc32c(encode_name(next(iter(entries), "")))
        header.version.tfio_merge_refusal = f"{_MERGE_REFUSAL} ({mark:08x})"
    items = [(b"", header.SerializeToString())]
    new_entry = messages.message_class("BundleEntry")
    divided = sum(entry.size for entry in entries.values() if entry.blocks)
    block_bytes = block_crcs.block_bytes_for(divided, _MOST_BLOCKS)
    for name, entry in entries.items():
        message = new_entry(
            dtype=dtypes.BY_NAME[entry.dtype].number,
            shape=_encode_shape(entry.shape),
            shard_id=entry.shard,
            offset=entry.offset,
            size=entry.size,
            crc32c=entry.checksum,
        )
        if blocks := entry.blocks:
            size = max(block_bytes, blocks.block_bytes)
            message.tfio_block_crcs = block_crcs.encode_block_bytes(size) + blocks.table_for(size)
        items.append((encode_name(name), message.SerializeToString()))
    return table.encode(items)
