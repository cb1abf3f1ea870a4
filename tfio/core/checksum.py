"""A store's checksum of a file, and the algorithms that stores use."""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from fastcrc import crc32

from tfio.core.errors import InvalidArgumentError

Bytes = bytes | bytearray | memoryview


class Crc(NamedTuple):
    update: Callable[[Bytes, int], int]  # (data, so_far)
    polynomial: int  # with x^0 in the highest bit
    bits: int


@functools.cache
def _crc64nvme() -> Callable[[Bytes, int], int]:
    import anycrc  # Few programs meet this algorithm.

    return anycrc.Model("CRC64-NVME").calc  # type: ignore[no-any-return]


CRCS = {
    "crc32c": Crc(crc32.iscsi, 0x82F63B78, 32),
    "crc32": Crc(crc32.iso_hdlc, 0xEDB88320, 32),
    "crc64nvme": Crc(lambda data, so_far: _crc64nvme()(data, so_far), 0x9A6C9329AC4BC9B5, 64),
}
_WIDTHS = {name: crc.bits // 8 for name, crc in CRCS.items()}
_WIDTHS |= {"sha256": 32, "sha1": 20, "sha512": 64, "md5": 16}


@dataclass(frozen=True, slots=True)
class Checksum:
    """What a store says that a whole file hashes to.

    Attributes:
        algorithm: One of `ALGORITHMS`.
        value: The digest, or the CRC in big-endian order.
        parts: For a composite checksum, as S3 keeps of a multipart upload, the exact size of each
            part. `value` is then the checksum of the parts' checksums, one after the other. A CRC
            of the whole file is accepted too, since not every store says which kind it has.
        prefix: Bytes that a digest covers before the file's own, such as Git's `blob SIZE\\0`.
        suffix: Likewise after them, as for a file in a tar that has a digest.
    """

    algorithm: str
    value: bytes
    parts: tuple[int, ...] = ()
    prefix: bytes = field(default=b"", repr=False)
    suffix: bytes = field(default=b"", repr=False)

    ALGORITHMS: ClassVar[tuple[str, ...]] = tuple(_WIDTHS)
    """`crc32c`, `crc32`, `crc64nvme`, `sha256`, `sha1`, `sha512` and `md5`. Where a store has
    several, give the first: CRCs are the fastest, and are computed in parallel."""

    def __post_init__(self) -> None:
        if len(self.value) != _width(self.algorithm):
            raise InvalidArgumentError(f"{len(self.value)} bytes are no {self.algorithm} checksum")
        if (self.prefix or self.suffix) and (self.parts or self.algorithm in CRCS):
            raise InvalidArgumentError("only a whole file's digest can have a prefix or suffix")

    @classmethod
    def of(cls, algorithm: str, data: Bytes) -> Checksum:
        """Return the checksum of `data`."""
        width = _width(algorithm)
        if crc := CRCS.get(algorithm):
            return cls(algorithm, crc.update(data, 0).to_bytes(width))
        return cls(algorithm, hashlib.new(algorithm, data, usedforsecurity=False).digest())

    @classmethod
    def from_base64(cls, algorithm: str, text: str | None) -> Checksum | None:
        """Return the checksum in a header's value, or None if that is missing or malformed."""
        width = _width(algorithm)
        with contextlib.suppress(ValueError):
            if len(value := base64.b64decode(text or "", validate=True)) == width:
                return cls(algorithm, value)
        return None


def _width(algorithm: str) -> int:
    if algorithm not in _WIDTHS:
        raise InvalidArgumentError(f"{algorithm!r} is not one of {', '.join(_WIDTHS)}")
    return _WIDTHS[algorithm]


def as_checksum(given: Checksum | int | None) -> Checksum | None:
    """Plugins give a CRC-32C as a number."""
    return Checksum("crc32c", given.to_bytes(4)) if isinstance(given, int) else given
