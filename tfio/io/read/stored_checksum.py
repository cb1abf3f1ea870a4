"""The checksum that a store keeps of an open file: from the file, or else from `stat`."""

from __future__ import annotations

from tfio.core.checksum import Checksum, as_checksum
from tfio.core.errors import FailedPreconditionError, NotFoundError, PermissionDeniedError
from tfio.core.interface import Capability, RandomAccessFile, Stat
from tfio.core.location import Location
from tfio.io.layers.calls import look_up
from tfio.io.layers.readable import OpenFile, close_file


def _has_its_own(file: RandomAccessFile) -> bool:
    return getattr(file.checksum, "__func__", None) is not RandomAccessFile.checksum


def stated_checksum(stat: Stat) -> Checksum | None:
    return as_checksum(stat.crc32c) or stat.checksum


def offers_checksum(opened: OpenFile) -> bool:
    """False if asking would be in vain. A cooperative plugin's files give their own, or none."""
    return _has_its_own(opened.file) or not opened.location.filesystem.cooperative


def stored_checksum(opened: OpenFile) -> Checksum | None:
    location, file = opened.location, opened.file
    if _has_its_own(file):
        return opened.ask(lambda: as_checksum(file.checksum()))
    if not offers_checksum(opened):
        return None
    try:
        stat = look_up(location, lambda filesystem, path: filesystem.stat(path))
        checksum = stated_checksum(stat)
        return checksum if checksum and _describes(stat, location, file) else None
    except (NotFoundError, FailedPreconditionError, PermissionDeniedError):
        return None  # The open file may be readable all the same.


def _describes(stat: Stat, location: Location, file: RandomAccessFile) -> bool:
    """Whether a `stat` that came after the open is of the same version."""
    if stat.size != file.size:
        return False
    if file.version is None:
        # Unless reads are pinned, a file that was replaced meanwhile may be a mixture anyway.
        return not location.mount.has(Capability.PINNED_READS)
    if stat.version == file.version:
        return True
    again = look_up(location, lambda filesystem, path: filesystem.open_read(path))
    close_file(location, again)
    return again.version == file.version
