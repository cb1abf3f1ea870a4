"""tfio's filesystem contract, kept on top of any backend."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import threading
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import tfio
from tfio.plugin import (
    Entry,
    Filesystem,
    PerProcess,
    RandomAccessFile,
    Scheme,
    Stat,
    report_progress,
    run_all,
)
from tfio_plugins.adapters import checks
from tfio_plugins.adapters.backend import Backend, Traits
from tfio_plugins.adapters.reader import BackendFile
from tfio_plugins.adapters.writer import BackendWriter


class BackendFilesystem(Filesystem):
    uses_host = True
    traits: Traits

    @abstractmethod
    def locate(self, path: str) -> tuple[Backend, str]:
        """The backend that holds `path`, and its name there."""

    def _to_change(self, path: str) -> tuple[Backend, str]:
        if not self.traits.writable:
            raise tfio.UnimplementedError("this scheme is read-only")
        return self.locate(path)

    def stat(self, path: str) -> Stat:
        return checks.existing(*self.locate(path)).stat

    def open_read(self, path: str) -> RandomAccessFile:
        return BackendFile(*self.locate(path))

    def list_dir(self, path: str) -> list[Entry]:
        backend, name = self.locate(path)
        checks.require_directory(backend, name)
        return backend.children(name)

    def open_write(self, path: str, *, condition: str | None = None) -> BackendWriter:
        if condition:
            raise tfio.UnimplementedError("this store can't replace one given version")
        return BackendWriter(*self._to_change(path), "w" if condition is None else "x")

    def open_append(self, path: str) -> BackendWriter:
        return BackendWriter(*self._to_change(path), "a")

    def create_dir(self, path: str) -> None:
        if checks.find(*self._to_change(path)):
            raise FileExistsError("already exists")
        self.create_dirs(path)

    def create_dirs(self, path: str) -> None:
        backend, name = self._to_change(path)
        if found := checks.find(backend, name):
            if not found.stat.is_directory:
                raise NotADirectoryError("is a file")
            return
        if backend.traits.has_buckets:
            checks.refuse_file_above(backend, name)
        backend.make_dirs(name)

    def delete_file(self, path: str) -> None:
        backend, name = self._to_change(path)
        if not backend.is_link(name):
            checks.existing_file(backend, name)
        backend.delete_file(name)

    def delete_dir(self, path: str) -> None:
        backend, name = self._to_change(path)
        if self.list_dir(path):
            raise tfio.FailedPreconditionError("the directory is not empty")
        # Emptying the top of a store does not delete the bucket or disk that it is.
        is_top = not name.strip("/") or (backend.traits.has_buckets and "/" not in name)
        if not is_top:
            backend.delete_dir(name)

    def delete_tree(self, path: str) -> None:
        backend, name = self._to_change(path)
        if backend.is_link(name):
            backend.delete_file(name)
            return
        if backend.traits.remote and self.stat(path).is_directory:
            # First delete in parallel, without a lookup for each file. The default then
            # deletes what is left, and reports any failure.
            self._delete_files_below(backend, name)
            if not checks.find(backend, name):
                return
        super().delete_tree(path)

    def _delete_files_below(self, backend: Backend, directory: str) -> None:
        def delete(entry: Entry) -> None:
            child = posixpath.join(directory, entry.name)
            if entry.is_directory and not entry.is_link:
                self._delete_files_below(backend, child)
            else:
                backend.delete_file(child)
            report_progress(0, 0)

        with contextlib.suppress(OSError):
            run_all(
                delete, [e for e in backend.children(directory) if e.name not in ("", ".", "..")]
            )

    def copy_file(self, source: str, target: str) -> None:
        (backend, origin), (other, destination) = self._to_change(source), self.locate(target)
        if backend is not other or not backend.traits.has_buckets:
            super().copy_file(source, target)
            return
        checks.existing_file(backend, origin)
        checks.replaced_file(backend, destination)
        if origin != destination:
            backend.copy(origin, destination)

    def _within_one_backend(self, source: str, target: str) -> tuple[Backend, str, str]:
        (backend, origin), (other, destination) = self._to_change(source), self.locate(target)
        if backend is not other and self.traits.has_buckets:
            raise tfio.UnimplementedError("the buckets have different settings")  # So tfio copies.
        if backend is not other:
            # Two names may be one host, where copying and then deleting would lose the file.
            raise tfio.InvalidArgumentError("can't be renamed to another host: copy it instead")
        return backend, origin, destination

    def rename_file(self, source: str, target: str) -> None:
        backend, origin, destination = self._within_one_backend(source, target)
        if origin != destination and backend.traits.has_buckets:
            found = checks.existing_file(backend, origin)
            checks.replaced_file(backend, destination)
            checks.require_same_kms_key(backend, origin, found, destination)
            backend.move(origin, destination)
            return
        if origin == destination or not backend.can_move(origin, destination):
            super().rename_file(source, target)
            return
        if not backend.is_link(origin):
            checks.existing_file(backend, origin)
        elif os.path.realpath(origin) == os.path.realpath(destination):
            raise tfio.InvalidArgumentError("a link can't replace the file that it points to")
        if not checks.replaced_file(backend, destination):
            checks.make_parent(backend, destination)
        backend.move(origin, destination)

    def rename_dir(self, source: str, target: str) -> None:
        backend, origin, destination = self._within_one_backend(source, target)
        if backend.traits.has_buckets or not backend.traits.moves:
            raise tfio.UnimplementedError("this store can't rename directories in one step")
        if checks.find(backend, destination):
            self.delete_dir(target)  # Or the libraries would move the source into it.
        checks.make_parent(backend, destination)
        backend.move(origin, destination)


class OneBackend(BackendFilesystem):
    """`scheme://a/b` is `a/b` in the one backend."""

    def __init__(self, backend: Backend, traits: Traits) -> None:
        self._backend, self.traits = backend, traits

    def locate(self, path: str) -> tuple[Backend, str]:
        return self._backend, self._backend.native(path)


class ConnectedBackends(BackendFilesystem):
    """Connects on first use: to each host, if hosts name servers, and otherwise once."""

    def __init__(self, connect: Callable[[str], Backend], traits: Traits, by_host: bool) -> None:
        self._connect, self.traits, self._by_host = connect, traits, by_host
        self._backends: dict[str, Backend] = {}
        self._lock = PerProcess(threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._connect, self.traits, self._by_host)

    def translate_name(self, uri: str) -> str:
        """With a server, `//host/path`. No other path starts with two slashes."""
        server = re.fullmatch(r"[^:/]+://([^/]+)(.*)", uri, re.DOTALL) if self._by_host else None
        if not server:
            return super().translate_name(uri)
        return f"//{server[1]}{super().translate_name('/' + server[2])}"

    def locate(self, path: str) -> tuple[Backend, str]:
        host, _, rest = path[2:].partition("/") if path.startswith("//") else ("", "", path)
        if host not in self._backends:
            with self._lock.get():
                if host not in self._backends:
                    self._backends[host] = self._connect(host)
        return self._backends[host], self._backends[host].native(rest)


def scheme_for(name: str, filesystem: BackendFilesystem) -> Scheme:
    return Scheme(
        name,
        filesystem,
        random_access_file=BackendFile,
        writable_file=BackendWriter,
        capabilities=filesystem.traits.capabilities(),
    )
