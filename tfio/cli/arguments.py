"""Arguments and options that several commands take."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import click

from tfio.core.location import as_uri


class _Uri(click.ParamType):  # type: ignore[type-arg]
    name = "uri"

    def convert(self, value: str, param: object, ctx: object) -> str:
        # Normalised here, because checks such as the root guard of `rm -r` look at the text.
        return as_uri(value)


URI = _Uri()
STREAM = "-"  # standard input or output. A file of that name is `./-`.

public_key_option = click.option(
    "--public-key",
    multiple=True,
    metavar="PEM",
    help="Require a signature by this key. Repeat it to accept any of several.",
)


def _read_key(context: object, option: object, path: str | None) -> bytes | None:
    """Only once, since it may be a pipe."""
    from tfio.versions.signing.keys import read_pem

    return None if path is None else read_pem(path)[0]


def key_option(*, required: bool) -> Callable[[Any], Any]:
    return click.option(
        "--key",
        required=required,
        callback=_read_key,
        metavar="PEM",
        help="Sign with this ECDSA private key. If it is encrypted, the password is taken from"
        " TFIO_KEY_PASSWORD, or asked for on a terminal.",
    )


def password_for(key: str | bytes | None) -> str | None:
    """Ask for a key's password if it needs one, and somebody is there to answer."""
    from tfio.versions.signing.keys import PasswordNeededError, PrivateKey

    try:
        if key is not None and sys.stdin.isatty():
            PrivateKey(key)
    except PasswordNeededError:
        return str(click.prompt("Password of the key", hide_input=True, err=True))
    return None
