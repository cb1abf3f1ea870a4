"""`tfio head`."""

from __future__ import annotations

import base64
import json
import math
import re
from typing import TYPE_CHECKING, Any

import click

from tfio.cli import output
from tfio.cli.arguments import URI
from tfio.core.uri import hide_secrets

if TYPE_CHECKING:
    from tfio.tools.head import Record, Value

_WIDTH = 72  # of a text or a list, beyond which it is shortened
_SEARCHED_FOR_SECRETS = 4096  # characters
_KINDS_OF_BINARY = {
    "JPEG image": rb"\xff\xd8\xff",
    "PNG image": rb"\x89PNG\r\n",
    "GIF image": rb"GIF8[79]a",
    "WebP image": rb"RIFF....WEBP",
    "WAV audio": rb"RIFF....WAVE",
}


def _text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def _shortest(value: float) -> float:
    """The float32 0.1 as 0.1, and not as 0.10000000149011612."""
    import numpy

    return float(str(numpy.float32(value)))


def _show_bytes(data: bytes) -> str:
    if (text := _text(data)) is None:
        kinds = (kind for kind, start in _KINDS_OF_BINARY.items() if re.match(start, data, re.S))
        return f"<{next(kinds, 'binary')}, {output.size(len(data))}>"
    safe = hide_secrets(text[:_SEARCHED_FOR_SECRETS])  # Half a password would not be recognised.
    rest = f"... ({len(text):,} characters)" if len(safe) > _WIDTH else ""
    return repr(safe[:_WIDTH]) + rest


def _show(value: Any) -> str:
    if isinstance(value, bytes):
        return _show_bytes(value)
    if not isinstance(value, list):
        return str(_shortest(value) if isinstance(value, float) else value)
    shown: list[str] = []
    for item in value:
        if len(", ".join(shown)) >= _WIDTH:
            return f"[{', '.join(shown)}, ... {len(value) - len(shown):,} more]"
        shown.append(_show(item))
    return f"[{', '.join(shown)}]"


def _row(name: str, feature: Value) -> tuple[str, str, str]:
    if feature.values is None:
        return name, "", "(missing)"
    is_single = len(feature.values) == 1 and not feature.is_sequence
    return name, feature.dtype, _show(feature.values[0] if is_single else feature.values)


def _print(number: int, record: Record) -> None:
    if record.features is None:
        output.line(f"record {number}: {record.problem}")
        output.line(f"  {_show(record.payload)}")
    else:
        output.line(f"record {number}{'' if record.features else ': no features'}")
        output.table((_row(*feature) for feature in record.features.items()), indent="  ")


def _for_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_for_json, value))
    if isinstance(value, bytes):
        text = _text(value)
        return {"base64": base64.b64encode(value).decode()} if text is None else text
    if isinstance(value, float):
        return _shortest(value) if math.isfinite(value) else str(value)
    return value


def _record_json(record: Record) -> dict[str, Any]:
    if record.features is None:
        return {"problem": record.problem, "record": _for_json(record.payload)}
    return {"features": {name: _for_json(each.values) for name, each in record.features.items()}}


@click.command("head")
@click.argument("uris", metavar="URI...", type=URI, nargs=-1, required=True)
@click.option(
    "-n", "count", type=click.IntRange(0), default=5, show_default=True, help="How many to show."
)
@click.option("--columns", metavar="NAME,...", multiple=True, help="Show only these features.")
@output.json_option
def command(uris: tuple[str, ...], count: int, columns: tuple[str, ...], as_json: bool) -> None:
    """Show the first examples in record files.

    Only the start is fetched. Long values are shortened, and binary ones described. With --json
    every value is whole and exact, and binary is {"base64": ...}.
    """
    from tfio.tools.head import head

    names = [name for listed in columns for name in listed.split(",")]
    records = head(list(uris), count, names or None)
    if as_json:  # Not `print_json`, which would blank out the query of every URL in the data.
        print("[" + ",\n ".join(json.dumps(_record_json(record)) for record in records) + "]")
        return
    for number, record in enumerate(records):
        _print(number, record)
