"""The JSON index of sharded weights."""

from __future__ import annotations

from tfio.core.errors import DataLossError
from tfio.formats import json_text


def decode_index(text: bytes) -> dict[str, list[str]]:
    """The files that hold each group. A layer's weights may span several."""
    found = json_text.decode_object(text).get("weight_map")
    if isinstance(found, dict):
        weight_map = {k.strip("/"): v if isinstance(v, list) else [v] for k, v in found.items()}
        if all(isinstance(name, str) for listed in weight_map.values() for name in listed):
            return weight_map
    raise DataLossError("the index has no weight_map of layers to file names")
