"""The report of `convert`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote.

    Attributes:
        uri: The file or prefix to load.
        format: "safetensors", "npz", "checkpoint", "parquet" or "tfrecord".
        names: Each tensor's or column's name in the source, and its name in the target. It is
            empty for records that were copied as they are.
        size: The bytes of the tensors, or the uncompressed bytes of the records read or written.
        skipped: Each string or variant that the target can't hold, and why.
        records: The number of records or rows, or None for a model.
    """

    uri: str = field(repr=False)  # it may hold a password
    format: str
    names: Mapping[str, str]
    size: int
    skipped: Mapping[str, str]
    records: int | None = None
