"""Claiming a name on a scheme that can't create a file exclusively.

Each claimant writes a file that only it can name, and then lists. Of any two, the later to list
sees the other's file. So at most one finds itself alone, though all may lose.
"""

from __future__ import annotations

from tfio.core import uri as uris
from tfio.core.errors import AbortedError
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.io import files
from tfio.io.runtime.context import clock
from tfio.io.write.writer import Writer


def is_needed(uri: str) -> bool:
    """Whether several writers that race to create this file could all succeed."""
    return not resolve(uri).mount.has(Capability.EXCLUSIVE_CREATE)


def write(stem: str) -> str:
    """Store an empty file whose URI is `stem`, a dot and a random token, and return that URI."""
    uri = f"{stem}.{clock().token(8)}"
    Writer(uri).close()
    return uri


def listed_with(claim: str, start: str) -> list[str]:
    """The names beside a claim that begin with `start`, sorted. Its own is among them."""
    names = [entry.name for entry in files.entries(uris.parent(claim), start)]
    if uris.basename(claim) not in names:
        raise AbortedError("this claim was just written, but is not listed", claim)
    return names
