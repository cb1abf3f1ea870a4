"""The local folder. A version enters it by one rename, and leaves by one where it can.

Each version holds a record of the files that the mirror wrote. It is written first and deleted
last, and nothing that it does not list is ever deleted.
"""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import fcntl
import json
import logging
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tfio.core.errors import AbortedError, AlreadyExistsError, FailedPreconditionError
from tfio.io.runtime.context import clock
from tfio.tensors.published import MIRROR_RECORD as RECORD
from tfio.versions.mirror.inventory import Inventory
from tfio.versions.numbers import MIRROR_WORK, marker_among, number_of
from tfio.writing.swap import swap, sync, sync_tree

_STAGED, _DISCARDED, _LEFT, _EMPTYING = "staged-", "discarded-", "left-", "emptying-"
_RECORD_DRAFT = "record-"
_NO_RENAME = (errno.EXDEV, errno.ENOSYS, errno.EOPNOTSUPP)
_log = logging.getLogger("tfio")


@dataclass(frozen=True)
class Record:
    """Where a local version came from. With `name` in it, a user's copy is not taken for ours."""

    base: str
    name: str
    digest: str
    sizes: dict[str, int]
    inventory: Inventory | None = None


class Folder:
    """The versions of `base` in the directory `path`, which is created if need be."""

    def __init__(self, path: Path, base: str) -> None:
        self.path = path
        self._base = base
        self._work = path / MIRROR_WORK
        self._stage: Path | None = None

    def create(self) -> None:
        for directory in (*reversed(self._work.parents), self._work):
            if not directory.is_dir():
                with contextlib.suppress(FileExistsError):
                    directory.mkdir()
                    _make_readable(directory)
                    sync(directory.parent)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for any other mirror, and clear up after one that was killed.

        Where locks don't work, this discards the other's download, whose rename then fails.
        """
        self.create()
        lock = os.open(self._work / "lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            self._clear_leftovers()
            yield
        finally:
            os.close(lock)

    def _clear_leftovers(self) -> None:
        for path in list(self._work.iterdir()):
            if path.name.startswith((_STAGED, _DISCARDED)):
                self._discard(path)
            elif path.name.startswith(_RECORD_DRAFT):
                path.unlink(missing_ok=True)
            elif path.name.startswith(_EMPTYING):
                self._finish_emptying(path.name.removeprefix(_EMPTYING))

    def records(self) -> dict[str, Record]:
        """The versions that a mirror wrote here, by name."""
        names = [name for name in os.listdir(self.path) if number_of(name) is not None]
        found = {name: record for name in names if (record := self._own_record(name))}
        for record in found.values():
            if record.base != self._base:
                problem = f"mirrors {record.base}; empty it, or use another folder"
                raise FailedPreconditionError(problem, str(self.path))
        return found

    def is_foreign(self, name: str) -> bool:
        """Whether something that no mirror wrote has this name."""
        return os.path.lexists(self.path / name) and not self._own_record(name)

    def note_inventory(self, version: Path, inventory: Inventory) -> None:
        """Rewrite the record of a staged or installed version, in one step."""
        if not (record := _read_record(version)):
            raise AbortedError("another mirror discarded it", str(version))
        new = self._fresh_path(_RECORD_DRAFT)
        try:
            _write_record(new, dataclasses.replace(record, inventory=inventory))
            new.replace(version / RECORD)
        finally:
            new.unlink(missing_ok=True)

    @contextlib.contextmanager
    def staging(self, name: str, digest: str, sizes: dict[str, int]) -> Iterator[Path]:
        """A new folder to fill, `make_durable` and `install`. What is left there is discarded."""
        stage = self._stage = self._fresh_path(_STAGED)
        try:
            stage.mkdir()
            _write_record(stage / RECORD, Record(self._base, name, digest, sizes))
            yield stage
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Discard the download in progress, if any. Any thread may call this."""
        if self._stage:
            self._discard(self._stage)

    def install(self, stage: Path, name: str) -> None:
        """Put a durable folder in place, instead of our earlier version of that name if any."""
        target = self.path / name
        if self.is_foreign(name):
            raise AlreadyExistsError("something else took this name meanwhile", str(target))
        displaced: list[Path | None] = []
        swap(stage, target, lambda old: displaced.append(self._take_away(old)))
        for old in filter(None, displaced):
            self._delete(old)

    def remove(self, name: str) -> None:
        if self._own_record(name):
            self._discard(self.path / name)

    def _own_record(self, name: str) -> Record | None:
        record = None if (self.path / name).is_symlink() else _read_record(self.path / name)
        return record if record and record.name == name else None

    def _fresh_path(self, prefix: str) -> Path:
        return self._work / (prefix + clock().token(16))

    def _discard(self, path: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            if doomed := self._take_away(path):
                self._delete(doomed)

    def _take_away(self, path: Path) -> Path | None:
        """Rename a folder, so that nobody can load or install it half deleted. One that can't be
        renamed, as in a lower layer of overlayfs, is deleted where it is."""
        doomed: Path | None = None
        try:
            doomed = path.rename(self._fresh_path(_DISCARDED))
        except OSError as error:
            if error.errno not in _NO_RENAME:
                raise
            if path.parent == self.path:
                (self._work / (_EMPTYING + path.name)).touch()
                sync(self._work)
                self._finish_emptying(path.name)
            else:
                self._delete(path)
        if path.parent == self.path:
            sync(self.path)
        return doomed

    def _finish_emptying(self, name: str) -> None:
        if self._own_record(name):
            self._delete(self.path / name)
        else:  # Without the note, a folder that has lost its record would pass for the user's.
            with contextlib.suppress(OSError):
                (self.path / name).rmdir()
        (self._work / (_EMPTYING + name)).unlink(missing_ok=True)

    def _delete(self, version: Path) -> None:
        others = _delete_recorded(version)
        if any(path.name.startswith(".nfs") for path in others):
            return  # NFS keeps what a server has open. A later poll finishes this.
        if others:
            left = self._fresh_path(_LEFT)
            for path in others:
                target = left / path.relative_to(version)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, target)
            _delete_recorded(version)
            _log.warning("files that the mirror did not write were moved to %r", str(left))
        (version / RECORD).unlink(missing_ok=True)
        version.rmdir()


def make_durable(stage: Path) -> None:
    """Let a server that runs as any user read a staged version, and sync it."""
    for path in (stage, *stage.rglob("*")):
        _make_readable(path)
    sync_tree(stage)


def _make_readable(path: Path) -> None:
    """Add what the umask took away, on a disk that has modes."""
    bits = 0o755 if path.is_dir() else 0o644
    if (mode := path.stat().st_mode) & bits != bits:
        with contextlib.suppress(OSError):
            path.chmod(mode | bits)


def _write_record(path: Path, record: Record) -> None:
    path.write_text(json.dumps(dataclasses.asdict(record)))
    _make_readable(path)
    sync(path)


def _read_record(version: Path) -> Record | None:
    try:
        record = Record(**(fields := json.loads((version / RECORD).read_bytes())))
        inventory = fields.get("inventory")
        return dataclasses.replace(record, inventory=inventory and Inventory(**inventory))
    except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError, TypeError):
        return None


def _files_in(directory: str) -> list[Path]:
    return [path for path in Path(directory).iterdir() if path.is_symlink() or not path.is_dir()]


def _delete_recorded(version: Path) -> list[Path]:
    """Delete the recorded files, markers first, and emptied directories. Return the other files."""
    record, others = _read_record(version), []
    names = record.sizes if record else {}
    for name in names:
        if marker_among([name]):
            (version / name).unlink(missing_ok=True)
    for directory, _, _ in os.walk(version, topdown=False):
        for path in _files_in(directory):
            if str(path.relative_to(version)) in names:
                path.unlink()
        others += [path for path in _files_in(directory) if path != version / RECORD]
        if directory != str(version) and not os.listdir(directory):
            os.rmdir(directory)
    return others
