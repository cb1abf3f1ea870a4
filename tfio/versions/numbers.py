"""Numbered versions of a model: the folders `BASE/1`, `BASE/2` and so on."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tfio.core import uri as uris
from tfio.core.errors import AlreadyExistsError, FailedPreconditionError
from tfio.core.interface import Entry
from tfio.io import files
from tfio.io.read.blocks import AlteredError
from tfio.io.write.writer import Writer
from tfio.tensors.layouts.saved_model import VERSION_MARKERS
from tfio.tensors.layouts.version import COMPLETE as COMPLETE
from tfio.tensors.published import number_of as number_of
from tfio.writing.replacement import prepare_folder

CLAIMS = ".tfio-claims"
CLAIM_WITH_MANIFEST = b"manifest\n"  # The claim of a version without one is empty.
# With a number, this names an empty file in the base, so that one listing shows what to serve.
WITHDRAWN = ".tfio-withdrawn-"
PRUNING = ".tfio-pruning-"  # The same, for what a `prune` is about to remove.
MIRROR_WORK = ".tfio-mirror"  # A mirror's lock and unfinished folders. A server passes over it.
LOST_MANIFEST = "it was published with a manifest, which is missing"


@dataclass(frozen=True, order=True)
class Numbered:
    """A numbered folder. They sort by number, and `007` and `7` have the same one."""

    number: int
    name: str
    is_withdrawn: bool = False


def withdrawal_mark(number: int) -> str:
    """The name of the file in the base that shows a version to be withdrawn."""
    return f"{WITHDRAWN}{number}"


def versions_in(listing: Iterable[Entry]) -> list[Numbered]:
    """The numbered folders in a listing of a base, oldest first, whether complete or not."""
    entries = list(listing)
    names = {entry.name for entry in entries}
    numbers = {entry.name: number_of(entry.name) for entry in entries if entry.is_directory}
    return sorted(
        Numbered(number, name, withdrawal_mark(number) in names)
        for name, number in numbers.items()
        if number is not None
    )


def marker_among(names: Collection[str]) -> str | None:
    """Of the names of a version's files, the one that is written last."""
    return next((name for name in VERSION_MARKERS if name in names), None)


def refuse_model_as_base(base: str, names: Collection[str]) -> None:
    """Raise if these names, which are those in `base`, show that it is a model's own folder."""
    if marker := marker_among(names):
        problem = f"is a model, since it holds {marker}; name the folder above the versions"
        raise FailedPreconditionError(problem, base)


def has_marker(folder: str) -> bool:
    """Whether the file that is written last is there. For a SavedModel it takes one request."""
    stats = (files.stat_if_present(uris.join(folder, name)) for name in VERSION_MARKERS)
    return any(stat and not stat.is_directory for stat in stats)


def claim_of(base: str, number: int) -> str:
    """A claim is never padded, so that publishers who disagree on the width still collide."""
    return uris.join(base, CLAIMS, str(number))


def refuse_lost_manifest(folder: str) -> None:
    """For a folder without a manifest: raise if it is a version that is complete only with one."""
    if (number := number_of(uris.basename(folder))) is None:
        return
    claim = files.stat_if_visible(claim_of(uris.parent(folder), number))
    if claim and claim.size and has_marker(folder):
        raise AlteredError(LOST_MANIFEST, folder)


def reserve(base: str, number: int) -> None:
    """Claim the number of a version that another program wrote, so that it outlives its folder."""
    if not files.stat_if_visible(claim := claim_of(base, number)):
        prepare_folder(uris.parent(claim))
        with contextlib.suppress(AlreadyExistsError):
            Writer(claim, "x").close()
