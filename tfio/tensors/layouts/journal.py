"""The journal of a replacement that is under way or was cut short. See docs/writes.md.

It lies in the folder of the files that it names, and a stub that points to it lies in each
subfolder that has any of them. So whoever knows a file's name finds its journal without listing.
"""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
import re
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfio.core import uri as uris
from tfio.core.errors import DataLossError, UnimplementedError
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.formats import limits
from tfio.io.read.reader import Reader
from tfio.io.runtime.context import clock
from tfio.tensors.probes import Probes, read_whole

NAME = ".tfio-journal"
STAGED = re.compile(r"(.*)\.[0-9a-f]{16}\.tfio-tmp", re.DOTALL)
# The last is what the local disk names a file while it is being written.
_TEMPORARY = re.compile(rf"{STAGED.pattern}|\.tfio-journal|\.tfio-[0-9a-f]{{16}}\.tmp", re.DOTALL)
_FORMAT = 1


def is_temporary(name: str) -> bool:
    """Whether a relative path is a journal, a staged file, or a file in a staging folder."""
    parts = name.split("/") if ".tfio-" in name else ()
    return any(map(_TEMPORARY.fullmatch, parts))


@dataclass(frozen=True)
class Journal:
    """What one writer changes. Names are relative to `folder`, and nothing else is recorded."""

    folder: str
    token: str = ""
    committed: bool = False  # Until then it is only a lock, which another writer may take over.
    withdraw: Sequence[Sequence[str]] = ()  # the old markers, in steps
    move: Sequence[Mapping[str, str]] = ()  # each name's staged file, in steps
    obsolete: Sequence[str] = ()  # removed last
    only_adds: bool = False  # If a name is taken by then, the switch stops there.
    depth: int = field(default=0, compare=False)  # of a stub: how far above its journal lies

    @property
    def uri(self) -> str:
        return uris.join(self.folder, NAME)

    @property
    def claim(self) -> str:
        """The name of its lock, on a scheme that can't create files exclusively."""
        return staged_name(NAME, self.token or "0" * 16)

    @property
    def staged(self) -> dict[str, str]:
        return {name: staged for step in self.move for name, staged in step.items()}

    @property
    def names(self) -> set[str]:
        """Every name that gets another file, or loses its file."""
        return {*self.staged, *self.obsolete, *(name for step in self.withdraw for name in step)}

    @property
    def stubs(self) -> list[Journal]:
        folders = {posixpath.dirname(name) for name in self.names if not is_temporary(name)}
        return [
            Journal(uris.join(self.folder, name), self.token, depth=name.count("/") + 1)
            for name in sorted(folders - {""})
        ]

    def encode(self) -> bytes:
        fields = {name: value for name, value in vars(self).items() if value and name != "folder"}
        return json.dumps({"format": _FORMAT, **fields}).encode()


def decode(file: Reader) -> Journal:
    """A journal or a stub."""
    folder = uris.parent(file.uri)
    if _is_another_users(file.uri):
        return Journal(folder)
    try:
        fields = json.loads(read_whole(file, limits.JSON_BYTES))
        if (number := fields.pop("format")) != _FORMAT:
            raise UnimplementedError(f"a later tfio wrote this journal ({number!r})", file.uri)
        journal = Journal(folder, **fields)
        _check(journal)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        if not file.size or not resolve(folder).mount.has(Capability.ATOMIC_WRITES):
            return Journal(folder)  # Its writer did not get to the end, and so changed nothing.
        raise DataLossError(f"is no journal of tfio's: {error}", file.uri) from error
    return journal


def _is_another_users(uri: str) -> bool:
    """In a shared folder such as /tmp, anyone could plant a journal that names our files."""
    if uris.scheme_of(uri) not in ("", "file"):
        return False
    with contextlib.suppress(FileNotFoundError):
        folder = os.stat(os.path.dirname(path := resolve(uri).path) or ".")
        is_shared = folder.st_mode & stat.S_ISVTX
        return bool(is_shared) and os.lstat(path).st_uid not in (os.geteuid(), folder.st_uid)
    return True  # It is gone, so nothing shows whose it was.


def _check(journal: Journal) -> None:
    """Whoever finishes a journal moves and deletes what it names, which must be in its folder."""
    for name in (*journal.names, *journal.staged.values()):
        if not all(map(uris.is_plain_name, name.split("/"))):
            raise ValueError(f"{name!r} is not inside its folder")
    if not all(map(is_temporary, journal.staged.values())):
        raise ValueError("it moves a file that is not staged")
    if not all(journal.move) or (journal.withdraw and not journal.move):
        raise ValueError("it has a step with nothing to move")
    if not journal.token.isalnum() or journal.depth not in range(256):
        raise ValueError("its token or depth is malformed")


def folder_above(stub: Journal) -> str:
    """The folder of the journal that a stub points to."""
    folder = uris.absolute(stub.folder)
    for _ in range(stub.depth):
        folder = uris.parent(folder)
    return folder


def pending(folder: str, probes: Probes | None = None) -> Journal | None:
    """The committed journal that governs the files of `folder`. Without one, it takes a request."""
    if not (file := (probes or Probes()).get(uris.join(folder, NAME))):
        return None
    journal = decode(file)
    if journal.depth and (file := Probes().get(uris.join(folder_above(journal), NAME))):
        above = decode(file)
        journal = above if above.token == journal.token else journal
    return journal if journal.committed else None


def staged_name(name: str, token: str = "") -> str:
    """A fresh temporary name beside `name`, for its next content or for a staging folder."""
    return f"{name}.{token or clock().token(8)}.tfio-tmp"


def is_lock(folder: str) -> bool:
    """Whether the folder's journal is there, and not committed."""
    probes = Probes()
    return pending(folder, probes) is None and probes.get(uris.join(folder, NAME)) is not None
