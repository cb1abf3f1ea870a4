"""`inside://ARCHIVE/MEMBER`, through which every layout reads an archive as it would a folder.

The scheme is registered when a process first opens an archive. An archive stays open while any of
its members is, and is opened again if one is asked for later.
"""

from __future__ import annotations

import hashlib
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence

from tfio.core import defaults
from tfio.core.checksum import Checksum
from tfio.core.errors import AbortedError, NotFoundError
from tfio.core.fork import PerProcess
from tfio.core.interface import (
    Entry,
    RandomAccessFile,
    Stat,
)
from tfio.core.uri import absolute, hide_secrets
from tfio.io.read.reader import Reader
from tfio.tensors import views
from tfio.tensors.archives.archive import Archive, version_of
from tfio.tensors.archives.members import kind_of, members
from tfio.tensors.pins import REPLACED
from tfio.tensors.probes import split_query

SCHEME = "inside"
PREFIX = f"{SCHEME}://"


class Root:
    """The URI under which an archive's members appear."""

    def __init__(self, uri: str, archive_uri: str) -> None:
        self.uri, self.archive_uri = uri, archive_uri
        self.opened: Callable[[], Archive | None] = lambda: None
        self._lock = PerProcess(threading.RLock)

    def archive(self, file: Reader | None = None) -> Archive:
        """The archive that is open already, unless `file` is another version of it."""
        with self._lock.get():
            archive = self.opened()
            if archive and file is None:
                return archive
            file = file or Reader.open(self.archive_uri)
            version = version_of(file)
            if archive is None or archive.version != version:
                if not (kind := kind_of(file)):
                    raise AbortedError(REPLACED, file.uri)
                archive = Archive(file, kind, version, members(file, kind))
                self.opened = weakref.ref(archive)
            return archive


_roots: dict[str, Root] = {}  # by path in the scheme


def root_of(archive_uri: str) -> Root:
    """Make an archive's members readable."""
    archive_uri = absolute(archive_uri)
    shown = hide_secrets(split_query(archive_uri)[0])
    if shown != archive_uri or "/../" in shown:  # what is left out may tell two archives apart
        digest = hashlib.sha256(archive_uri.encode(errors="surrogateescape")).hexdigest()
        shown = f"{shown.replace('/../', '/')}~{digest[:12]}"
    views.register(SCHEME, ArchiveFilesystem, MemberFile)
    return _roots.setdefault(_path_of(PREFIX + shown), Root(PREFIX + shown, archive_uri))


def split_member(uri: str) -> tuple[Root, str] | None:
    """The archive and the name in it, if `uri` is in an archive that this process has opened."""
    return _split(_path_of(uri)) if uri.startswith(PREFIX) else None


def _path_of(uri: str) -> str:
    return defaults.translate_name(uri, uses_host=True)


def _split(path: str) -> tuple[Root, str] | None:
    head = path
    while head and head not in _roots:
        head = head.rpartition("/")[0]
    return (_roots[head], path[len(head) + 1 :]) if head else None


def _received(text: str, archive_uri: str) -> str:
    root = root_of(archive_uri)
    if (archive := root.opened()) and archive.version != text:
        root.opened = lambda: None  # The store will tell which of the two is current.
    return views.Version.of(text, _received, archive_uri)


class MemberFile(RandomAccessFile):
    is_fetched = True  # What the store serves is counted for the archive.

    def __init__(self, archive: Archive, name: str, version: str) -> None:
        archive.prepare(name)
        self._archive, self._name = archive, name
        self.size, self.version = archive.members[name].size, version

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return self.read_scattered(offset, [buffer])

    def read_scattered(self, offset: int, buffers: Sequence[memoryview]) -> int:
        self._archive.fill(self._name, offset, buffers)
        return sum(map(len, buffers))

    def checksum(self) -> Checksum | None:
        return self._archive.checksum(self._name)

    def drop_cached(self) -> None:
        self._archive.file.drop_cached()


class ArchiveFilesystem(views.View):
    def stat(self, path: str) -> Stat:
        _, archive, name = _look_up(path)
        if name in archive.folders:
            return Stat(is_directory=True)
        return Stat(archive.members[name].size, checksum=archive.checksum(name))

    def open_read(self, path: str) -> RandomAccessFile:
        root, archive, name = _look_up(path)
        if name in archive.folders:
            raise IsADirectoryError("is a directory")
        version = views.Version.of(archive.version, _received, root.archive_uri)
        return MemberFile(archive, name, version)

    def list_dir(self, path: str) -> Iterable[Entry]:
        _, archive, name = _look_up(path)
        if name not in archive.folders:
            raise NotADirectoryError("is not a directory")
        return [Entry(*child) for child in archive.folders[name].items()]


def _look_up(path: str) -> tuple[Root, Archive, str]:
    if not (found := _split(path)):
        raise NotFoundError("this is in no archive that this process has opened")
    root, name = found
    archive = root.archive()
    if name not in archive.members and name not in archive.folders:
        raise NotFoundError("the archive has no such member")
    return root, archive, name
