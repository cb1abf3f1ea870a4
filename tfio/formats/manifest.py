"""The manifest of a published version, which docs/manifest.md describes."""

from __future__ import annotations

import base64
import contextlib
import datetime
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from tfio.core.errors import DataLossError, InvalidArgumentError, UnimplementedError
from tfio.formats import json_text, limits, names

T = TypeVar("T")
NAME = ".tfio-manifest.json"
FORMAT = 1
# What opening a file brings along. It has a CRC of its own, so a header takes no further request.
START_BYTES = 64 << 10
_LARGEST_CRC_BLOCK = 1 << 20
SHA256_BLOCKS = (1 << 20, 2 << 20, 4 << 20, 8 << 20)
_USUAL_BLOCKS = 16_384  # Blocks grow rather than become more, to keep a manifest small.
_MOST_VALUES = 5 * limits.ITEMS


class ListedFile(NamedTuple):
    size: int
    crc32c: bytes  # of all bytes up to each of `crc_ends`, in big-endian order
    sha256: bytes  # of each block


@dataclass(frozen=True)
class Manifest:
    number: int
    time: datetime.datetime
    source: str
    note: str | None
    sha256_block_bytes: int
    files: Mapping[str, ListedFile] = field(repr=False)


def crc_block_bytes(file_size: int) -> int:
    """It follows from the size alone, so a read can begin before the manifest has arrived."""
    return min(max(_block_for(file_size), START_BYTES), _LARGEST_CRC_BLOCK)


def crc_ends(file_size: int) -> list[int]:
    """The offsets that a file has a CRC for."""
    block = crc_block_bytes(file_size)
    ends = {min(START_BYTES, file_size), *range(0, file_size, block), file_size}
    return sorted(ends - {0})


def sha256_block_bytes(total_size: int) -> int:
    return min(max(_block_for(total_size), SHA256_BLOCKS[0]), SHA256_BLOCKS[-1])


def _block_for(size: int) -> int:
    return 1 << (max(size - 1, 0) // _USUAL_BLOCKS).bit_length()


def encode(manifest: Manifest) -> bytes:
    files = {
        name: {"size": size, "crc32c": _base64(crcs), "sha256": _base64(digests)}
        for name, (size, crcs, digests) in sorted(manifest.files.items())
    }
    described = {
        "format": FORMAT,
        "number": manifest.number,
        "time": manifest.time.isoformat(timespec="seconds"),
        "source": manifest.source,
        "note": manifest.note,
        "sha256_block_bytes": manifest.sha256_block_bytes,
        "files": files,
    }
    data = json.dumps(described, indent=1).encode() + b"\n"
    try:  # A version that no reader accepts must not be published.
        limits.check("its size", len(data), limits.JSON_BYTES)
        decode(data)
    except DataLossError as error:
        raise InvalidArgumentError(f"no manifest can list this model: {error.message}") from None
    return data


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def decode(data: bytes) -> Manifest:
    described = json_text.decode_object(data, most_values=_MOST_VALUES)
    if (version := _field(described, "format", int)) != FORMAT:
        raise UnimplementedError(f"the manifest has format {version}; upgrade tfio to read it")
    block_bytes = _field(described, "sha256_block_bytes", int)
    if block_bytes not in SHA256_BLOCKS:
        raise _malformed("sha256_block_bytes")
    time = _time(_field(described, "time", str))
    files = _field(described, "files", dict)
    limits.check("the number of files", len(files), limits.ITEMS)
    names.check_tree(files)
    try:
        "".join(files).encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise _malformed("files") from None
    return Manifest(
        _field(described, "number", int),
        time,
        _field(described, "source", str),
        None if described.get("note") is None else _field(described, "note", str),
        block_bytes,
        {name: _listed_file(fields, block_bytes) for name, fields in files.items()},
    )


def _time(text: str) -> datetime.datetime:
    with contextlib.suppress(ValueError, OverflowError):
        if (time := datetime.datetime.fromisoformat(text)).tzinfo:
            return time.astimezone(datetime.UTC)
    raise _malformed("time")


def _listed_file(fields: Any, sha256_block: int) -> ListedFile:
    size = _field(fields, "size", int)

    def table(name: str, length: int) -> bytes:
        try:
            found = base64.b64decode(_field(fields, name, str), validate=True)
        except ValueError:
            raise _malformed(name) from None
        if len(found) != length:
            raise _malformed(name)
        return found

    crc_block = crc_block_bytes(size)
    crcs, digests = -(-size // crc_block) + (crc_block > START_BYTES), -(-size // sha256_block)
    return ListedFile(size, table("crc32c", 4 * crcs), table("sha256", 32 * digests))


def _field(fields: Any, name: str, kind: type[T]) -> T:
    value = fields.get(name) if isinstance(fields, dict) else None
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 1 << 63):
        raise _malformed(name)
    return value


def _malformed(name: str) -> DataLossError:
    return DataLossError(f"the manifest's field {name!r} is missing or malformed")
