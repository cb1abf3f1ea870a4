"""What Keras's files are called and how they begin. The modules here name and compare contents."""

from collections.abc import Callable
from typing import Literal

CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
WEIGHTS_IN_ZIP = (WEIGHTS, "variables.h5")  # The second is from Keras 2.11.
_HDF5_START = b"\x89HDF\r\n\x1a\n"

Read = Callable[[int, int], bytes]


def container(read: Read) -> Literal["zip", "hdf5"] | None:
    """What kind of file holds the model, going by its first bytes."""
    start = read(0, len(_HDF5_START))
    return "zip" if start.startswith(b"PK") else "hdf5" if start == _HDF5_START else None


def has_user_block(read: Read, size: int) -> bool:
    """Whether an HDF5 file begins after other data, whose size is a power of two."""
    offsets = (1 << power for power in range(9, 21))
    return any(read(offset, len(_HDF5_START)) == _HDF5_START for offset in offsets if offset < size)
