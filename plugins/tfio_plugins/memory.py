"""memory://: files that live as long as the process."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import tfio
from tfio.plugin import (
    MUST_BE_ABSENT,
    Capability,
    Entry,
    Filesystem,
    PerProcess,
    Plugin,
    RandomAccessFile,
    Scheme,
    Stat,
    WritableFile,
)


@dataclass(frozen=True)
class _File:
    content: bytes
    mtime_ns: int
    version: str = field(default_factory=lambda: os.urandom(16).hex())


_Directory: TypeAlias = "dict[str, _File | _Directory]"


def _stat(node: _File | _Directory) -> Stat:
    if isinstance(node, _File):
        return Stat(len(node.content), node.mtime_ns, version=node.version)
    return Stat(is_directory=True)


def _require(file: _File | None, condition: str | None) -> None:
    if condition == MUST_BE_ABSENT and file:
        raise FileExistsError("already exists")
    if condition and (file is None or file.version != condition):
        raise tfio.AbortedError("another writer changed it meanwhile")


class MemoryFile(RandomAccessFile):
    def __init__(self, file: _File) -> None:
        self._content = memoryview(file.content)
        self.size = len(file.content)
        self.version = file.version

    def read_into(self, offset: int, buffer: memoryview) -> int:
        piece = self._content[offset : offset + len(buffer)]
        buffer[: len(piece)] = piece
        return len(piece)


class MemoryWriter(WritableFile):
    def __init__(self, commit: Callable[[bytes, bool], None], position: int) -> None:
        self._commit = commit
        self._unsynced = bytearray()
        self._position = position
        self._synced = False

    def append(self, data: memoryview) -> None:
        self._unsynced += data
        self._position += len(data)

    def tell(self) -> int:
        return self._position

    def sync(self) -> None:
        if self._unsynced or not self._synced:
            self._commit(bytes(self._unsynced), self._synced)
        self._unsynced.clear()
        self._synced = True

    close = sync

    def abort(self) -> None:
        self._unsynced.clear()


class MemoryFilesystem(Filesystem):
    uses_host = True
    cooperative = True

    def __init__(self, root: _Directory | None = None) -> None:
        self._top: _Directory = {"": root or {}}  # The root's parent, so that it is like any other.
        self._lock = PerProcess(threading.RLock)

    def __reduce__(self) -> tuple[type[MemoryFilesystem], tuple[object]]:
        return type(self), (self._top[""],)

    def _slot(self, path: str, *, create: bool = False) -> tuple[_Directory, str]:
        """The directory that holds `path`, and its name there."""
        *ancestors, name = path.rstrip("/").split("/")
        directory = self._top
        for ancestor in ancestors:
            child = directory.setdefault(ancestor, {}) if create else directory.get(ancestor, {})
            if isinstance(child, _File):
                raise NotADirectoryError(f"{ancestor} is a file")
            directory = child
        return directory, name

    def _node(self, path: str) -> _File | _Directory:
        with self._lock.get():  # So that no rename is seen half done.
            directory, name = self._slot(path)
            node = directory.get(name)
        if node is None:
            raise FileNotFoundError("no such file or directory")
        return node

    def _file(self, path: str) -> _File:
        node = self._node(path)
        if not isinstance(node, _File):
            raise IsADirectoryError("is a directory")
        return node

    def _directory(self, path: str) -> _Directory:
        node = self._node(path)
        if isinstance(node, _File):
            raise NotADirectoryError("is a file")
        return node

    def _replaced_file(self, path: str) -> _File | None:
        try:
            return self._file(path)
        except FileNotFoundError:
            return None

    def _put(self, path: str, node: _File | _Directory) -> None:
        directory, name = self._slot(path, create=True)
        directory[name] = node

    def _unlink(self, path: str) -> None:
        directory, name = self._slot(path)
        if directory is self._top:
            self._top[""] = {}
        else:
            del directory[name]

    def stat(self, path: str) -> Stat:
        return _stat(self._node(path))

    def open_read(self, path: str) -> RandomAccessFile:
        return MemoryFile(self._file(path))

    def list_dir(self, path: str) -> list[Entry]:
        with self._lock.get():
            children = self._directory(path).items()
            return [Entry(name, isinstance(n, dict)).with_stat(_stat(n)) for name, n in children]

    def _open_writer(self, path: str, condition: str | None, appends: bool) -> WritableFile:
        def existing(first_time: bool) -> bytes:
            old = self._replaced_file(path)
            if first_time:
                _require(old, condition)
            return old.content if old and (appends or not first_time) else b""

        def commit(content: bytes, synced_before: bool) -> None:
            with self._lock.get():
                self._put(path, _File(existing(not synced_before) + content, time.time_ns()))

        return MemoryWriter(commit, len(existing(True)))

    def open_write(self, path: str, *, condition: str | None = None) -> WritableFile:
        return self._open_writer(path, condition, appends=False)

    def open_append(self, path: str) -> WritableFile:
        return self._open_writer(path, None, appends=True)

    def create_dir(self, path: str) -> None:
        with self._lock.get():
            directory, name = self._slot(path, create=True)
            if name in directory:
                raise FileExistsError("already exists")
            directory[name] = {}

    def delete_file(self, path: str, *, condition: str | None = None) -> None:
        with self._lock.get():
            _require(self._file(path), condition)
            self._unlink(path)

    def delete_dir(self, path: str) -> None:
        with self._lock.get():
            if self._directory(path):
                raise tfio.FailedPreconditionError("the directory is not empty")
            self._unlink(path)

    def rename_file(self, source: str, target: str, *, condition: str | None = None) -> None:
        with self._lock.get():
            file = self._file(source)
            _require(self._replaced_file(target), condition)
            self._unlink(source)
            self._put(target, file)

    def rename_dir(self, source: str, target: str) -> None:
        with self._lock.get():
            self._put(target, self._directory(source))
            self._unlink(source)


plugin = Plugin(
    "memory",
    [
        Scheme(
            "memory",
            MemoryFilesystem,
            random_access_file=MemoryFile,
            writable_file=MemoryWriter,
            capabilities=[
                Capability.LIST,
                Capability.WRITE,
                Capability.APPEND,
                Capability.ATOMIC_WRITES,
                Capability.IMPLICIT_PARENTS,
                Capability.PINNED_READS,
                Capability.PROCESS_LOCAL,
                Capability.ATOMIC_RENAME,
                Capability.EXCLUSIVE_CREATE,
                Capability.SAFE_APPEND,
            ],
        )
    ],
)
