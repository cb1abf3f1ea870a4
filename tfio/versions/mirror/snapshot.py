"""Which files a version has in the store, and which write of each."""

from __future__ import annotations

import hashlib
import os

from tfio.core.errors import AbortedError, InvalidArgumentError
from tfio.io import files
from tfio.io.runtime.pool import run_all
from tfio.tensors.pins import REPLACED
from tfio.tensors.published import MIRROR_RECORD
from tfio.tools.fetch import Snapshot, Stamp
from tfio.versions.numbers import marker_among

_LONGEST_NAME = 255


def take(uri: str) -> Snapshot | None:
    """The version's files, each with its size, or None if it is incomplete.

    Raises:
        InvalidArgumentError: It has keys that a local folder can't hold, such as `a/../b`.
    """
    whole = Snapshot.of_folder(uri, allow_unfinished=True)
    names = [name for name in whole.files if name != MIRROR_RECORD]
    if not marker_among(names):
        return None
    if clashes := {*names, MIRROR_RECORD}.intersection(whole.directories):
        raise InvalidArgumentError(f"{min(clashes)!r} is both a file and a directory", uri)
    for name in (*whole.directories, *names):
        if len(os.fsencode(name.rpartition("/")[2])) > _LONGEST_NAME:
            raise InvalidArgumentError(f"the name {name!r} is too long for a local file", uri)

    def stamp(name: str) -> Stamp:
        listed = whole.stamps[name]
        if listed.version and listed.size is not None:
            return listed
        if not (stat := files.stat_version(whole.files[name])):
            raise AbortedError(REPLACED, uri)
        return Stamp.of(stat)

    sources = {name: whole.files[name] for name in names}
    stamps = dict(zip(names, run_all(stamp, names), strict=True))
    return Snapshot(uri, sources, lambda: take(uri), whole.directories, stamps)


def digest(snapshot: Snapshot) -> str:
    """It differs once a file is added, removed or rewritten.

    Records hold it, so another formula would make every mirror download its versions again.
    """
    writes = [(name, s.size, s.version or s.mtime_ns) for name, s in snapshot.stamps.items()]
    return hashlib.sha256(ascii(writes).encode()).hexdigest()


def write_of(stamp: Stamp) -> str:
    """Text that names one write of a file, and so differs once it is rewritten."""
    return f"{stamp.size} {stamp.version or stamp.mtime_ns}"
