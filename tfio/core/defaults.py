"""What the optional operations do when a plugin leaves them out."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from tfio.core import uri as uris
from tfio.core.errors import (
    Code,
    DataLossError,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    as_error,
)
from tfio.core.options import invoke

File = TypeVar("File")
File_co = TypeVar("File_co", covariant=True)
_COPY_BYTES = 1 << 20
LARGEST_PRIVATE_READ = 16 << 20  # into a buffer from which the bytes are then copied
# A path under a file, and a directory where a file is wanted, are FAILED_PRECONDITION.
ABSENT = (Code.NOT_FOUND, Code.FAILED_PRECONDITION)
# How stores answer for a missing name, to one whose rights or signed URL don't cover it.
OUT_OF_REACH = (Code.PERMISSION_DENIED, Code.UNAUTHENTICATED, Code.INVALID_ARGUMENT)

between_steps: ContextVar[Callable[[], None]] = ContextVar("between_steps", default=lambda: None)
"""Called between the calls that make up a default. It notes progress, and may raise to stop."""


class _Readable(Protocol):
    size: int

    def read_into(self, offset: int, buffer: memoryview) -> int: ...
    def close(self) -> None: ...


class _Opener(Protocol[File_co]):
    def open_read(self, path: str) -> File_co: ...


class _Operations(_Opener[_Readable], Protocol):
    """What the defaults use of `Filesystem`, which is built on them."""

    def stat(self, path: str) -> Any: ...
    def is_link(self, path: str) -> bool: ...
    def list_dir(self, path: str) -> Iterable[Any]: ...
    def open_write(self, path: str) -> Any: ...
    def create_dir(self, path: str) -> None: ...
    def delete_file(self, path: str) -> None: ...
    def delete_dir(self, path: str) -> None: ...
    def copy_file(self, source: str, target: str) -> None: ...


@contextlib.contextmanager
def ignoring(*codes: Code) -> Iterator[None]:
    """Suppress errors with these statuses, whether raised as tfio's or as built-in ones."""
    try:
        yield
    except Exception as error:
        if as_error(error).code not in codes:
            raise


def translate_name(uri: str, *, uses_host: bool) -> str:
    scheme, host, path = uris.split(uri)
    if not scheme:
        return uris.clean(path)
    path = uris.clean("/" + path)
    return uris.clean(f"/{host}{path}") if uses_host else path


def read_scattered(file: _Readable, offset: int, buffers: Sequence[memoryview]) -> int:
    if len(buffers) == 1:
        return file.read_into(offset, buffers[0])
    joined = memoryview(bytearray(min(sum(map(len, buffers)), LARGEST_PRIVATE_READ)))
    count = file.read_into(offset, joined)
    rest = joined[:count]
    for buffer in buffers:
        piece, rest = rest[: len(buffer)], rest[len(buffer) :]
        buffer[: len(piece)] = piece
    return count


def find_file(filesystem: _Opener[File], path: str, **hints: Any) -> File | None:
    """`open_read`, or None if there is no file, without finding out why."""
    with ignoring(*ABSENT):
        file: File = invoke(filesystem, "open_read", path, diagnose=False, **hints)
        return file
    return None


def _pieces(file: _Readable) -> Iterator[memoryview]:
    buffer = memoryview(bytearray(min(file.size, _COPY_BYTES)))
    offset = 0
    while offset < file.size:
        between_steps.get()()
        count = file.read_into(offset, buffer[: file.size - offset])
        if count <= 0:
            raise DataLossError(f"the file ends at byte {offset} of {file.size}")
        yield buffer[:count]
        offset += count


def read_region(filesystem: _Operations, path: str) -> bytearray:
    content = bytearray()
    with contextlib.closing(filesystem.open_read(path)) as file:
        for piece in _pieces(file):
            content += piece
    if not content:
        raise InvalidArgumentError("an empty file has no memory region")
    return content


def _stat_if_present(filesystem: _Operations, path: str) -> Any:
    with ignoring(Code.NOT_FOUND):
        return filesystem.stat(path)
    return None


def create_dirs(filesystem: _Operations, path: str) -> None:
    missing = []
    while not (found := _stat_if_present(filesystem, path)):
        missing.append(path)
        if posixpath.dirname(path) in ("", path):
            break
        path = posixpath.dirname(path)
    if found and not found.is_directory:
        raise NotDirectoryError(f"{path} is a file")
    for directory in reversed(missing):
        with ignoring(Code.ALREADY_EXISTS):
            filesystem.create_dir(directory)


def is_link(filesystem: _Operations, path: str) -> bool:
    folder, name = posixpath.split(path)
    if uris.is_plain_name(name):
        with ignoring(Code.PERMISSION_DENIED, Code.NOT_FOUND):
            siblings = invoke(filesystem, "list_dir", folder or ".", prefix=name)
            return any(entry.is_link and entry.name == name for entry in siblings)
    return False


def delete_tree(filesystem: _Operations, path: str) -> None:
    if not filesystem.stat(path).is_directory or filesystem.is_link(path):
        filesystem.delete_file(path)
        return
    failures: list[Exception] = []
    directories = [path]

    def attempt(step: Callable[[str], None], target: str) -> None:
        between_steps.get()()
        try:
            step(target)
        except Exception as error:
            failures.append(error)

    def empty(directory: str) -> None:
        for entry in list(filesystem.list_dir(directory)):
            if not uris.is_plain_name(entry.name):
                continue  # It would lead outside the tree.
            child = uris.join(directory, entry.name)
            if entry.is_directory and not entry.is_link:
                directories.append(child)
            else:
                attempt(filesystem.delete_file, child)

    def delete_emptied(directory: str) -> None:
        # An implicit directory has already gone with its last file.
        with ignoring(Code.NOT_FOUND):
            filesystem.delete_dir(directory)

    for directory in directories:
        attempt(empty, directory)
    for directory in reversed(directories):
        attempt(delete_emptied, directory)
    if failures:
        raise failures[0]


def copy_file(filesystem: _Operations, source: str, target: str) -> None:
    with contextlib.closing(filesystem.open_read(source)) as reader:
        if source == target:
            return
        writer = filesystem.open_write(target)
        try:
            for piece in _pieces(reader):
                writer.append(piece)
            between_steps.get()()
        except BaseException:
            writer.abort()
            raise
        writer.close()


def rename_file(filesystem: _Operations, source: str, target: str) -> None:
    if filesystem.stat(source).is_directory:
        raise IsDirectoryError("is a directory")
    if source != target:
        filesystem.copy_file(source, target)
        between_steps.get()()
        filesystem.delete_file(source)
