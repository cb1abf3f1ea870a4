"""`tfio versions`."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import click

from tfio.cli import output
from tfio.cli.arguments import URI

if TYPE_CHECKING:
    from tfio.versions.catalog import Version


def as_facts(version: Version) -> dict[str, object]:
    time = version.time and f"{version.time:%Y-%m-%dT%H:%M:%SZ}"
    return dataclasses.asdict(version) | {"time": time}


def print_current(current: Version | None, as_json: bool) -> None:
    """The report of `withdraw` and `reinstate`."""
    if as_json:
        output.print_json({"current": current and as_facts(current)})
    else:
        output.line(f"current: {current.number if current else 'none'}")


def _row(version: Version) -> list[str]:
    remarks = [version.note, version.problem and f"({version.problem})"]
    return [
        str(version.number),
        version.state,
        str(as_facts(version)["time"] or "-"),
        output.size(version.size),
        "signed" if version.signed else "-",
        " ".join(filter(None, remarks)),
    ]


@click.command("versions")
@click.argument("base", type=URI)
@output.json_option
def command(base: str, as_json: bool) -> None:
    """List the numbered versions of a model, oldest first.

    Each line has the number, state, time and size, whether there is a signature, and the note. A
    mirror serves the last version that is ready. The other states are withdrawn, incomplete,
    damaged, pruning and unknown.

    No weights are read, so only `verify` finds changed bytes, or a signature that is not valid.
    """
    from tfio.versions.catalog import list_versions

    versions = list_versions(base)
    if as_json:
        output.print_json([as_facts(version) for version in versions])
    elif versions:
        output.table(map(_row, versions), right=[0, 3])
    else:
        output.line(f"{base}: no versions")
