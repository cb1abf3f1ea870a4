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
        size: The bytes of the tensors written, or the uncompressed bytes of the records.
        skipped: Each string or variant that the target can't hold, and why.
        records: The number of records or rows, or None for a model.
        narrowed: Each tensor that `dtype` changed, with its name and dtype in the source. It is
            None without `dtype`.
    """

    uri: str = field(repr=False)  # it may hold a password
    format: str
    names: Mapping[str, str]
    size: int
    skipped: Mapping[str, str]
    records: int | None = None
    narrowed: Mapping[str, str] | None = None
