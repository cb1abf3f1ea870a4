"""Local files that several threads write at once."""

from __future__ import annotations

import ctypes
import errno
import io
import os
from pathlib import Path

_SYNC_FILE_RANGE_WRITE = 2
# The filesystem can't reserve space, or a signal came between, as it can on tmpfs.
_NOT_RESERVED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINTR)
_libc = ctypes.CDLL(None, use_errno=True)


def create_file(path: Path, size: int) -> io.FileIO:
    """A new file with its space reserved, so that a full disk fails before the download."""
    file = io.FileIO(str(path), "x")
    # Not `posix_fallocate`, which writes to every block where the filesystem can't reserve.
    if size and _libc.fallocate(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(size)):
        code = ctypes.get_errno()
        if code not in _NOT_RESERVED:
            file.close()
            raise OSError(code, os.strerror(code), str(path))
    return file


def write_at(file: io.FileIO, offset: int, data: memoryview) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(file.fileno(), data[done:], offset + done)


def start_writeback(file: io.FileIO, offset: int, size: int) -> None:
    """Start a range on its way to the disk, without waiting."""
    extent = ctypes.c_int64(offset), ctypes.c_int64(size)
    _libc.sync_file_range(file.fileno(), *extent, _SYNC_FILE_RANGE_WRITE)
