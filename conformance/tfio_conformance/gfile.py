"""`tf.io.gfile` in the shape of a plugin's tables, so that the same cases cross the bridge."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Iterator
from functools import partial
from typing import Any

import tfio
from tfio.core import uri as uris
from tfio.core.errors import ERROR_FOR_CODE, Code, Error, as_error
from tfio.core.location import resolve
from tfio.plugin import Entry, Filesystem, RandomAccessFile, Stat, WritableFile
from tfio_conformance.access import Access


class _Reader(RandomAccessFile):
    def __init__(self, file: Any) -> None:
        self._file = file
        file.seek(0)  # A GFile opens on first use.
        self.size = file.size()

    def read_into(self, offset: int, buffer: memoryview) -> int:
        self._file.seek(offset)
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()


class _Writer(WritableFile):
    def __init__(self, file: Any) -> None:
        self._file = file
        file.write(b"")

    def append(self, data: memoryview) -> None:
        self._file.write(bytes(data))

    def tell(self) -> int:
        return int(self._file.tell())

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()


class _GFile(Filesystem):
    def __init__(self, gfile: Any) -> None:
        self._gfile = gfile

    def translate_name(self, uri: str) -> str:
        return uri

    def stat(self, path: str) -> Stat:
        found = self._gfile.stat(path)
        return Stat(found.length, found.mtime_nsec, found.is_directory)

    def open_read(self, path: str) -> RandomAccessFile:
        return _Reader(self._gfile.GFile(path, "rb"))

    def open_write(self, path: str) -> WritableFile:
        return _Writer(self._gfile.GFile(path, "wb"))

    def open_append(self, path: str) -> WritableFile:
        return _Writer(self._gfile.GFile(path, "ab"))

    def list_dir(self, path: str) -> list[Entry]:
        if not self._gfile.isdir(path):
            # gfile.listdir would say NOT_FOUND itself, whatever the reason.
            self.stat(path)
            raise NotADirectoryError("is not a directory")
        names = self._gfile.listdir(path)
        return [Entry(name, self._gfile.isdir(uris.join(path, name))) for name in names]

    def create_dir(self, path: str) -> None:
        self._gfile.mkdir(path)

    def create_dirs(self, path: str) -> None:
        self._gfile.makedirs(path)

    def delete_file(self, path: str) -> None:
        self._gfile.remove(path)

    def delete_tree(self, path: str) -> None:
        self._gfile.rmtree(path)  # Raises unless TensorFlow is told that nothing was left.

    def copy_file(self, source: str, target: str) -> None:
        self._gfile.copy(source, target, overwrite=True)

    def rename_file(self, source: str, target: str) -> None:
        self._gfile.rename(source, target, overwrite=True)


def through_tensorflow(uri: str) -> Access:
    if importlib.util.find_spec("tensorflow") is None:
        raise tfio.UnimplementedError(
            "--via tensorflow needs TensorFlow; install it with: pip install 'tfio[tensorflow]'"
        )
    scheme = uris.scheme_of(uri)
    if scheme in ("", "file"):
        raise tfio.InvalidArgumentError(
            "TensorFlow serves local paths itself, so they never reach the bridge", uri
        )
    capabilities = resolve(uri).capabilities
    tfio.enable_tensorflow()
    import tensorflow as tf

    gfile = tf.io.gfile
    filesystem = _GFile(gfile)

    def normalise(cause: Exception) -> Error:
        if isinstance(cause, tf.errors.OpError):
            return ERROR_FOR_CODE[list(Code)[cause.error_code]](cause.message)
        return as_error(cause)

    def exists(uri: str) -> bool:
        with contextlib.suppress(tf.errors.FailedPreconditionError):  # Under a file.
            return bool(gfile.exists(uri))
        return False

    def walk(uri: str) -> Iterator[Any]:
        errors: list[Exception] = []
        yield from gfile.walk(uri, onerror=errors.append)
        if errors:
            raise errors[0]

    host = {
        "open": gfile.GFile,
        "exists": exists,
        "isdir": gfile.isdir,
        "stat": filesystem.stat,
        "glob": gfile.glob,
        "walk": walk,
        "copy": partial(gfile.copy, overwrite=True),
        "rename": partial(gfile.rename, overwrite=True),
        "rmtree": gfile.rmtree,
        # This op is Python's only way to TensorFlow's get_file_size.
        "size": lambda uri: len(tf.io.read_file(uri).numpy()),
    }
    return Access(filesystem, capabilities, host, "gfile", normalise)
