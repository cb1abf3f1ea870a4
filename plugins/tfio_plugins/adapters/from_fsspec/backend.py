"""An fsspec filesystem as a backend.

Only methods that take one literal path and raise their errors are called: never `exists`,
`isdir`, `rm`, `cp`, `cat`, `put` or the inherited `mv`.
"""

from __future__ import annotations

import collections
import contextlib
import datetime
import errno
import glob
import posixpath
import shutil
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, BinaryIO, ClassVar

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

import tfio
from tfio.plugin import Entry, PerProcess, Stat
from tfio_plugins.adapters.backend import COPY_BYTES, Backend, Info, Opened, Traits, without_version
from tfio_plugins.adapters.from_fsspec import internals

# Every implementation has its own names for these.
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "modified", "created")
_TAG_KEYS = ("ETag", "etag", "generation", "fileId", "ino", "sha", "blob_id", "modify")


def _nanoseconds(moment: object) -> int:
    if isinstance(moment, datetime.datetime):
        moment = moment.timestamp()
    return int(moment * 1e6) * 1000 if isinstance(moment, int | float) else 0


def info_of(details: dict[str, Any]) -> Info:
    mtime_ns = next(filter(None, (_nanoseconds(details.get(key)) for key in _TIME_KEYS)), 0)
    mtime_ns = mtime_ns or details.get("modificationTime", 0) * 1_000_000
    if "LastModified" in details:  # S3 has milliseconds in a listing, and not in a lookup.
        mtime_ns -= mtime_ns % 10**9
    if details["type"] == "directory":
        return Info(Stat(0, mtime_ns, is_directory=True))
    if details.get("size") is None:
        raise tfio.UnimplementedError("the store does not tell this file's size")
    tag = "-".join(str(details[key]) for key in _TAG_KEYS if details.get(key))
    key = without_version(details.get("kmsKeyName") or "")
    return Info(Stat(int(details["size"]), mtime_ns), tag, key)


def private_copy(fs: Any, **options: object) -> Any:
    """An instance that can be changed without changing the user's."""
    return type(fs)(*fs.storage_args, **fs.storage_options | options, skip_instance_cache=True)


class _ClientLock:
    """The lock of a client that is not thread-safe, and the files that wait to be closed under it.

    The garbage collector can close a file in the middle of a call, or on the client's own
    network thread. Neither can use the client or wait for it, so its next caller does the closing.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.to_close: collections.deque[Any] = collections.deque()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            while self.to_close:
                with contextlib.suppress(Exception):  # It was only read, so nothing is lost.
                    self.to_close.popleft().close()
            yield


# By the client's id, since several schemes can share one client.
_client_locks = weakref.WeakValueDictionary[int, PerProcess[_ClientLock]]()


class FsspecBackend(Backend):
    is_thread_safe: ClassVar[bool] = False  # Many keep one connection, or one open archive.

    def __init__(self, filesystem: Any, traits: Traits, root: str) -> None:
        super().__init__(filesystem, traits, root)
        self._client_lock = None
        if not (self.is_thread_safe or filesystem.async_impl):
            self._client_lock = _client_locks.setdefault(id(filesystem), PerProcess(_ClientLock))

    @contextlib.contextmanager
    def client(self) -> Iterator[Any]:
        fs = self.fs
        with self._client_lock.get().held() if self._client_lock else contextlib.nullcontext():
            yield fs

    def forget_listings(self) -> None:
        self.fs.invalidate_cache()

    def info(self, path: str) -> Info:
        with self.client() as fs:
            self.forget_listings()
            return info_of(fs.info(path))

    def children(self, path: str) -> list[Entry]:
        with self.client() as fs:
            self.forget_listings()
            listing = fs.ls(path, detail=True)
        # A bucket lists the marker of a directory among its children.
        return [self._entry(d) for d in listing if d["name"].strip("/") != path.strip("/")]

    def _entry(self, details: dict[str, Any]) -> Entry:
        is_link = bool(details.get("islink")) or details["type"] == "link"
        name = posixpath.basename(details["name"].rstrip("/"))
        entry = Entry(name, details["type"] == "directory", is_link=is_link)
        if is_link:
            with contextlib.suppress(OSError):  # A link to nothing is listed as a file.
                found = self.info(details["name"]).stat
                return replace(entry, is_directory=found.is_directory).with_stat(found)
        elif not entry.is_directory and details.get("size") is not None:
            found = info_of(details).stat
            return replace(entry, size=found.size, mtime_ns=found.mtime_ns or None)
        return entry

    def open(self, path: str, info: Info) -> Opened:
        with self.client() as fs:
            if fs.async_impl:
                return self.open_by_ranges(path, info)
            file = fs.open(path, "rb")
            if not isinstance(file, AbstractBufferedFile):
                return self.open_stream(file, info)

        def read(offset: int, count: int) -> bytes:
            with self.client():
                return internals.read_range(file, offset, count)

        return Opened(info, read, self._closer(file, read))

    def _closer(self, file: Any, owner: object) -> Callable[[], object]:
        """Closes `file` when called, or else when `owner` is dropped."""
        if self._client_lock is None:
            return lambda: file.close()
        return weakref.finalize(owner, self._client_lock.get().to_close.append, file)

    def open_by_ranges(self, path: str, info: Info) -> Opened:
        def read(offset: int, count: int) -> bytes:
            with self.client() as fs:
                return bytes(fs.cat_file(path, start=offset, end=offset + count))

        return Opened(info, read)

    def open_stream(self, file: Any, info: Info) -> Opened:
        position = threading.Lock()

        def read(offset: int, count: int) -> bytes:
            with self.client(), position:
                file.seek(offset)
                return bytes(file.read(count))

        if self.traits.on_disk:
            info = replace(info, stat=replace(info.stat, size=file.size))
        is_pinned = self.traits.on_disk or not self.traits.writable
        return Opened(info, read, self._closer(file, read), is_pinned)

    def _write(self, content: BinaryIO, path: str, mode: str) -> None:
        with self.client() as fs, fs.open(path, mode) as file:
            shutil.copyfileobj(content, file, COPY_BYTES)

    def upload(self, content: BinaryIO, path: str, *, exclusive: bool = False) -> None:
        self._write(content, path, "wb")

    def append(self, content: BinaryIO, path: str) -> None:
        self._write(content, path, "ab")

    def copy(self, source: str, target: str) -> None:
        with self.client() as fs:
            fs.cp_file(source, target)

    def can_move(self, source: str, target: str) -> bool:
        if self.traits.moves or self.traits.has_buckets:
            return self.traits.moves
        # An unknown `mv` may well expand patterns, as the inherited one does.
        has_own = type(self.fs).mv is not AbstractFileSystem.mv
        return has_own and not glob.has_magic(source + target)

    def move(self, source: str, target: str) -> None:
        with self.client() as fs:
            try:
                fs.mv(source, target)
            except OSError as error:
                if self.traits.moves or error.errno != errno.EEXIST:
                    raise
                fs.rm_file(target)  # Some, such as SMB, never replace.
                fs.mv(source, target)

    def make_dirs(self, path: str) -> None:
        with self.client() as fs:
            fs.makedirs(path, exist_ok=True)
            try:
                self.info(path)
            except FileNotFoundError:  # The inherited `makedirs` does nothing.
                fs.mkdir(path, create_parents=True)

    def delete_file(self, path: str) -> None:
        with self.client() as fs:
            fs.rm_file(path)

    def delete_dir(self, path: str) -> None:
        with self.client() as fs:
            fs.rmdir(path)
