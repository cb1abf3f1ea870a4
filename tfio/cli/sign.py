"""`tfio sign`."""

from __future__ import annotations

import click

from tfio.cli import output
from tfio.cli.arguments import URI, key_option, password_for
from tfio.cli.progress import progress
from tfio.core.uri import hide_secrets


@click.command("sign")
@click.argument("folder", type=URI)
@key_option(required=True)
@output.json_option
def command(folder: str, key: bytes, as_json: bool) -> None:
    """Sign the files of a model's folder, in OpenSSF's format.

    The signature is stored as model.sig in FOLDER, and its URI is printed. `verify` and `mirror`
    check it when given --public-key, and so does the model-signing tool.
    """
    from tfio.versions.signing.sign import sign

    password = password_for(key)
    with progress("signing") as bar:
        uri = hide_secrets(sign(folder, key, password=password, progress=bar))
    if as_json:
        output.print_json({"uri": uri})
    else:
        output.line(uri)
