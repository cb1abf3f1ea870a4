"""CRC-32C, and the masked form in which TensorFlow stores it."""

from collections.abc import Callable

from fastcrc import crc32

Bytes = bytes | bytearray | memoryview

# crc32c(data, so_far=0). It releases the GIL for all but small inputs.
crc32c: Callable[..., int] = crc32.iscsi


def mask(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def unmask(masked: int) -> int:
    rotated = (masked - 0xA282EAD8) & 0xFFFFFFFF
    return (rotated >> 17 | rotated << 15) & 0xFFFFFFFF


def masked_crc32c(data: Bytes) -> int:
    return mask(crc32c(data))
