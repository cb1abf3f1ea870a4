"""`tfio publish`."""

from __future__ import annotations

import click

from tfio.cli import output
from tfio.cli.arguments import URI, key_option, password_for
from tfio.cli.progress import progress
from tfio.core.uri import basename, hide_secrets


@click.command("publish")
@click.argument("source", type=URI)
@click.argument("base", type=URI)
@click.option("--note", metavar="TEXT", help="Keep this text in the version's manifest.")
@click.option("--finite", is_flag=True, help="Refuse a model with NaN or infinity in a tensor.")
@click.option(
    "--same-interface",
    is_flag=True,
    help="Refuse a SavedModel whose serving inputs or outputs differ from the current version's.",
)
@key_option(required=False)
@output.json_option
def command(
    source: str,
    base: str,
    note: str | None,
    finite: bool,
    same_interface: bool,
    key: bytes | None,
    as_json: bool,
) -> None:
    """Verify a model, and store it as the next numbered version.

    The version is a new folder in BASE, whose URI is printed. Nothing is overwritten, and a
    damaged model is refused. An archive such as model.tar.gz is unpacked.
    """
    from tfio.versions.publish import publish

    password = password_for(key)
    with progress("publishing") as bar:
        uri = publish(
            source, base, note, finite, same_interface, key, password=password, progress=bar
        )
    uri = hide_secrets(uri)
    if as_json:
        output.print_json({"uri": uri, "version": int(basename(uri))})
    else:
        output.line(uri)
