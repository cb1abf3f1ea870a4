"""`tfio reinstate`."""

from __future__ import annotations

import click

from tfio.cli import output
from tfio.cli.arguments import URI
from tfio.cli.versions import print_current


@click.command("reinstate")
@click.argument("version", type=URI)
@output.json_option
def command(version: str, as_json: bool) -> None:
    """Put a withdrawn version back in service.

    It prints the number of the newest version that is ready, which is the one that gets served.
    """
    from tfio.versions.withdrawal import reinstate

    print_current(reinstate(version), as_json)
