"""JSON files that hold one object."""

from __future__ import annotations

import json
from typing import Any

from tfio.core.errors import DataLossError
from tfio.formats import limits


@limits.memory_for("its JSON")
def decode_object(data: bytes | str, *, most_values: int | None = None) -> dict[str, Any]:
    """`most_values` bounds the time and memory that bytes of hostile JSON can take."""
    if most_values and isinstance(data, bytes):
        limits.check("the number of values", sum(map(data.count, b",[{")), most_values)
    try:
        found = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataLossError(f"not valid JSON: {error}") from error
    if not isinstance(found, dict):
        raise DataLossError("the JSON is not an object")
    return found
