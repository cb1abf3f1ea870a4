"""Listing the versions of a base, and saying what to do about one that has none."""

from __future__ import annotations

import os

from tfio.core import uri as uris
from tfio.core.errors import FailedPreconditionError, NotFoundError
from tfio.core.interface import Entry
from tfio.io import files
from tfio.versions.numbers import Numbered, versions_in

_ADVICE = "name the folder that holds 1/, 2/ and so on, or make one with `tfio publish MODEL BASE`"
_SHOWN = 3


def versions_of(base: str) -> list[Numbered]:
    """The numbered folders of `base`, oldest first. It is an error if there are none."""
    try:
        children = files.entries(base)
    except NotFoundError as error:
        raise NotFoundError(f"{error.message}; check the spelling: {_ADVICE}", base) from error
    except FailedPreconditionError as error:
        raise FailedPreconditionError(f"is a file, or lies under one; {_ADVICE}", base) from error
    if found := versions_in(children):
        return found
    raise NotFoundError(_why_none(base, [c for c in children if not c.name.startswith(".")]), base)


def _why_none(base: str, children: list[Entry]) -> str:
    if not children:
        return f"has no versions yet; {_ADVICE}"
    names = [child.name + "/" * child.is_directory for child in children]
    shown = ", ".join(map(repr, names[:_SHOWN])) + " and more" * (len(names) > _SHOWN)
    address = base.rstrip("/")
    if os.path.basename(address).isdecimal():
        above = uris.hide_secrets(uris.parent(address))
        return f"is one version, and holds {shown}; mirror the folder above it, {above!r}"
    if any(child.is_directory and any(map(str.isdecimal, child.name)) for child in children):
        return (
            f"holds {shown}, but a version's name must be a whole number below 2**63, such as 1 or"
            " 20240131; rename them, or add each with `tfio publish MODEL BASE`"
        )
    what = "no numbered versions"
    if not all(child.is_directory for child in children):
        what += ", and may be a model's own folder"
    return f"has {what}: it holds {shown}; {_ADVICE}"
