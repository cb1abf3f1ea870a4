"""The header of a safetensors file, and the JSON index of a sharded model."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tfio.core.errors import DataLossError, Error, InvalidArgumentError, UnimplementedError
from tfio.formats import dtypes, json_text, limits, names, safetensors_checksums
from tfio.formats.entry import Shape, TensorEntry, checked_shape, fixed_size, tensor_error

SUFFIX = ".safetensors"
INDEX_SUFFIX = ".safetensors.index.json"
LENGTH_BYTES = 8
_METADATA = "__metadata__"
_DTYPES = {dtype.safetensors: dtype.name for dtype in dtypes.ALL if dtype.safetensors}
_PACKED = ("F4", "F6_E2M3", "F6_E3M2")  # several to a byte: listed, but with no array form
_LIKE_A_DTYPE = re.compile(r"(B?F|I|U|C)(2|4|6|8|16|32|64|128)(_E\dM\d\w*)?")  # a newer one
_MALFORMED = "its dtype, shape or data_offsets is missing or malformed"


def header_size(start: bytes, file_size: int) -> int:
    """The size of the JSON that follows `start`, the file's first LENGTH_BYTES."""
    size = int.from_bytes(start, "little")
    if LENGTH_BYTES + size > file_size:
        raise DataLossError(
            f"truncated, or not safetensors: the header needs {LENGTH_BYTES + size:,} bytes,"
            f" and the file has {file_size:,}"
        )
    limits.check("the size of the header", size, limits.JSON_BYTES)
    return size


@limits.memory_for("the header")
def decode_header(
    header: bytes, file_size: int, shard: int = 0
) -> tuple[dict[str, TensorEntry], dict[str, str]]:
    """The tensors in the order stored, at offsets from the file's first byte, and the metadata.

    All of them have a checksum, or none has.
    """
    end = LENGTH_BYTES + len(header)
    described = json_text.decode_object(header)
    metadata = _text_items(described.pop(_METADATA, None))
    limits.check("the number of tensors", len(described), limits.TENSORS)
    decode_type = functools.lru_cache(1024)(_decode_type)  # Most tensors are like some other.
    for name, fields in described.items():
        try:
            described[name] = _tensor(name, fields, end, decode_type)
        except Error as error:
            raise tensor_error(name, error) from error
    stored = sorted(described.values())
    checksums = safetensors_checksums.decode(header, [tensor[1] for tensor in stored])
    found = {}
    for offset, size, name, dtype, shape in stored:
        if offset != end:
            raise tensor_error(name, DataLossError("it overlaps another tensor, or follows a gap"))
        checksum, blocks = next(checksums) if checksums else (None, None)
        found[name] = TensorEntry(dtype, shape, shard, offset, size, checksum, (), blocks)
        end += size
        if end > file_size:
            message = f"truncated: the file needs {end:,} bytes or more, and has {file_size:,}"
            raise tensor_error(name, DataLossError(message))
    if end != file_size:
        raise DataLossError(f"the tensors end at byte {end:,}, but the file has {file_size:,}")
    return found, metadata


def _text_items(metadata: object) -> dict[str, str]:
    pairs = metadata.items() if isinstance(metadata, dict) else ()
    return {key: value for key, value in pairs if isinstance(value, str)}


def _tensor(
    name: str, fields: Any, base: int, decode_type: Callable[..., tuple[str, Shape, int | None]]
) -> tuple[int, int, str, str, Shape]:
    """Its offset, size, name, dtype and shape, which sort in the order stored."""
    try:
        code, sizes, (start, end) = fields["dtype"], fields["shape"], fields["data_offsets"]
    except (KeyError, TypeError, ValueError):
        raise DataLossError(_MALFORMED) from None
    if (
        type(code) is not str
        or type(sizes) is not list
        or {type(start), type(end), *map(type, sizes)} != {int}
        or not (0 <= start < 1 << 63 and 0 <= end < 1 << 63)
    ):
        raise DataLossError(_MALFORMED)
    dtype, shape, size = decode_type(code, tuple(sizes))
    if end < start or size not in (end - start, None):
        raise DataLossError(f"{dtype} {shape} does not take {end - start:,} bytes")
    return base + start, end - start, name, dtype, shape


def _decode_type(code: str, sizes: Shape) -> tuple[str, Shape, int | None]:
    """A tensor's dtype and shape, and its size in bytes if those fix it."""
    if not all(0 <= size < 1 << 63 for size in sizes):
        raise DataLossError(_MALFORMED)
    if code not in _DTYPES and code not in _PACKED:
        kind = UnimplementedError if _LIKE_A_DTYPE.fullmatch(code) else DataLossError
        raise kind(f"the dtype {code[:40]!r} is unknown")
    dtype, shape = _DTYPES.get(code, code), checked_shape(sizes)
    return dtype, shape, fixed_size(dtype, shape)


def can_hold(dtype: str) -> bool:
    return dtype in _DTYPES.values()


def can_name(name: object) -> bool:
    return isinstance(name, str) and names.is_text(name) and name != _METADATA


def encode_json(
    tensors: Iterable[tuple[str, str, Shape]], metadata: Mapping[str, str] | None = None
) -> bytes:
    """The JSON of a file in which these (name, dtype, shape) follow, in this order."""
    for key, value in (metadata or {}).items():
        if not all(isinstance(text, str) and names.is_text(text) for text in (key, value)):
            raise InvalidArgumentError(f"metadata maps text to text, and the item {key!r} does not")
    header: dict[str, Any] = {_METADATA: dict(metadata)} if metadata else {}
    end = 0
    for name, dtype, shape in tensors:
        if not can_hold(dtype):
            raise tensor_error(name, InvalidArgumentError(f"safetensors can't hold {dtype}"))
        if name in header or name == _METADATA:
            raise tensor_error(name, InvalidArgumentError("the name is taken"))
        start, end = end, end + (fixed_size(dtype, shape) or 0)
        code = dtypes.BY_NAME[dtype].safetensors
        header[name] = {"dtype": code, "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    if len(text) > limits.JSON_BYTES:
        raise InvalidArgumentError("the header would be too large to read back")
    return text


def encode_header(text: bytes) -> bytes:
    """The start of a file, from its JSON and any checksums."""
    text += b" " * (-len(text) % 8)  # readers that map the file want the data aligned
    return len(text).to_bytes(LENGTH_BYTES, "little") + text


def encode_weight_map(files: Mapping[str, str], total_size: int) -> bytes:
    """The JSON index of a sharded model, in which `files` says where each tensor is."""
    index = {"metadata": {"total_size": total_size}, "weight_map": dict(sorted(files.items()))}
    return json.dumps(index, indent=2).encode() + b"\n"


@limits.memory_for("the index")
def decode_weight_map(data: bytes) -> dict[str, str]:
    """The file that holds each tensor, relative to the index."""
    files = json_text.decode_object(data).get("weight_map")
    if not isinstance(files, dict) or not all(isinstance(file, str) for file in files.values()):
        raise DataLossError("the index has no weight_map of tensor names to file names")
    limits.check("the number of tensors", len(files), limits.TENSORS)
    distinct = set(files.values())
    limits.check("the number of shards", len(distinct), limits.SHARDS)
    for file in distinct:
        names.checked_relative("shard", file)
    return files
