"""What a mirrored version's files were when they were last checked, so that a change is noticed.

Every write to a file moves its `ctime`, which no program can set back. So a poll only compares
what `stat` says. A file whose `stat` has changed, as after a `chown`, is read again.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tfio.formats.checksum import crc32c
from tfio.io.runtime.pool import run_all

_READ_BYTES = 1 << 20


@dataclass(frozen=True)
class Inventory:
    crcs: dict[str, int]
    stats: dict[str, list[int]]
    stored: dict[str, str]  # which write of each file the store had
    key: str | None  # the fingerprint of the key that had signed it, if that was checked

    @classmethod
    def take(
        cls,
        folder: Path,
        names: Iterable[str],
        known_crcs: Mapping[str, int],
        stored: dict[str, str],
        key: str | None,
    ) -> Inventory:
        """Only the files that are not in `known_crcs` are read."""
        stats = {name: _stat(folder / name) for name in names}
        unknown = [name for name in stats if name not in known_crcs]
        crcs = dict(zip(unknown, run_all(_crc, [folder / name for name in unknown]), strict=True))
        return cls({**known_crcs, **crcs}, stats, stored, key)

    def rechecked(self, folder: Path) -> Inventory | None:
        """With the present `stats`, or None if a file has been changed or lost."""
        try:
            stats = {name: _stat(folder / name) for name in self.stats}
            touched = [name for name in stats if stats[name] != self.stats[name]]
            if touched and self.key:  # A CRC does not stand in for a signature.
                return None
            crcs = run_all(_crc, [folder / name for name in touched])
        except OSError:  # A bad sector too.
            return None
        is_same = crcs == [self.crcs[name] for name in touched]
        return dataclasses.replace(self, stats=stats) if is_same else None


def _stat(path: Path) -> list[int]:
    found = path.stat()
    return [found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns]


def _crc(path: Path) -> int:
    with path.open("rb") as file:
        pieces = iter(functools.partial(file.read, _READ_BYTES), b"")
        return functools.reduce(lambda crc, piece: crc32c(piece, crc), pieces, 0)
