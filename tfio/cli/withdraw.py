"""`tfio withdraw`."""

from __future__ import annotations

import click

from tfio.cli import output
from tfio.cli.arguments import URI
from tfio.cli.versions import print_current


@click.command("withdraw")
@click.argument("version", type=URI)
@output.json_option
def command(version: str, as_json: bool) -> None:
    """Take a version out of service, and keep its files.

    VERSION is a numbered folder, such as BASE/2. Mirrors go back to the newest version that is
    ready, whose number is printed. If there is none, they go on serving what they have. A server
    that polls BASE itself does not notice.
    """
    from tfio.versions.withdrawal import withdraw

    print_current(withdraw(version), as_json)
