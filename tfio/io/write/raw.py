"""The unbuffered streams beneath `tfio.open`."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import tempfile
from typing import TYPE_CHECKING

from tfio.core.errors import (
    AlreadyExistsError,
    CancelledError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    IsDirectoryError,
    PermissionDeniedError,
    UnimplementedError,
    as_error,
)
from tfio.core.interface import Stat
from tfio.core.location import as_uri, resolve
from tfio.core.uri import PathArg, hide_secrets
from tfio.io import versions
from tfio.io.read.reader import Reader
from tfio.io.write.writer import Writer

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer


class _NameWithSecret(str):
    """The io classes put the repr of `name` in their own, and `name` must still open the file."""

    def __repr__(self) -> str:
        return repr(hide_secrets(self))


def _name(uri: str) -> str:
    return uri if hide_secrets(uri) == uri else _NameWithSecret(uri)


class SeekError(InvalidArgumentError, OSError):
    """A real file raises `OSError` here, and zipfile and others depend on that."""

    _errno = errno.EINVAL


class RawReader(io.RawIOBase):
    mode = "rb"

    def __init__(self, reader: Reader) -> None:
        self.name = _name(reader.uri)
        self._reader = reader
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._reader.size)[whence]
        if position < 0:
            raise SeekError(f"can't seek to {position}", self.name)
        self._position = position
        return position

    def readinto(self, buffer: WriteableBuffer) -> int:
        target = memoryview(buffer).cast("B")
        if self._reader.source.is_remote:
            # BufferedReader frees this memory on Ctrl-C, so no worker thread may write to it.
            count = 0
            for view in self._reader.views(self._position, len(target)):
                target[count : count + len(view)] = view
                count += len(view)
        else:
            count = self._reader.read_into(self._position, target)
        self._position += count
        return count

    def readall(self) -> bytes:
        content = self._reader.read(self._position, self._reader.size)
        self._position += len(content)
        return content

    def close(self) -> None:
        self._reader.close()
        super().close()


class RawOutput(io.RawIOBase):
    """A file that `close` commits, unless it was aborted."""

    def __init__(self, uri: str, mode: str) -> None:
        self.name = _name(uri)
        self.mode = mode
        self.in_with_block = False
        self.abandoned = False  # Aborted without its user's knowledge, so further use must fail.
        self._aborted = False
        self._owner = os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether a parent process opened the file."""
        return self._owner != os.getpid()

    @property
    def uncommitted(self) -> bool:
        """Whether `close` would commit anything."""
        return not (self.closed or self._aborted or self.inherited)

    def abort(self) -> None:
        self._aborted = True

    def check_not_abandoned(self) -> None:
        if self.abandoned:
            raise CancelledError("the file was discarded as the program exited", self.name)

    def __del__(self) -> None:
        """The collector may come here first, and closing now would commit a short file."""


class RawWriter(RawOutput):
    def __init__(self, writer: Writer, access: str) -> None:
        super().__init__(writer.uri, access + "b")
        self._writer = writer
        self._position = 0
        if access == "a":
            with contextlib.suppress(UnimplementedError):
                self._position = writer.tell()

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        # Only so that text layers ask for the position, and add no second byte-order mark.
        return self.mode == "ab"

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if offset != (self._position if whence == io.SEEK_SET else 0):
            raise io.UnsupportedOperation("this file is streamed; open it with 'w+b' to seek")
        return self._position

    def write(self, data: ReadableBuffer) -> int:
        self.check_not_abandoned()
        view = memoryview(data)
        if not self._aborted:
            self._writer.append(view)
        self._position += view.nbytes
        return view.nbytes

    def flush(self) -> None:
        if not self._writer.closed:
            self._writer.flush()

    def abort(self) -> None:
        super().abort()
        self._writer.abort()

    def close(self) -> None:
        try:
            if not self.closed and not self._aborted:
                self._writer.close()
            self.check_not_abandoned()
        finally:
            super().close()


class RawUpdater(RawOutput):
    """The `+` modes: a temporary copy that replaces the file at close, if it was changed.

    The commit fails if another writer has created, changed or removed the file since the open.
    """

    def __init__(self, path: PathArg, access: str) -> None:
        super().__init__(as_uri(path), access + "b+")
        # Unbuffered, or a forked child would write the buffer to the shared file a second time.
        self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._failure: Error | None = None
        self._new_file = False
        self._refusal: Error | None = None
        self._replaces: Stat | None = None
        try:
            self._replaces = versions.current(resolve(path))  # Never newer than the content.
            self._new_file = self._replaces is None
        except PermissionDeniedError as refusal:
            self._refusal = refusal if access == "a" else None
            # With w+ the last close wins, then. x+ and a+ can only create the file.
            self._new_file = access != "w"
        if self._replaces and access == "x":
            raise AlreadyExistsError("already exists", self.name)
        if self._replaces and self._replaces.is_directory:
            raise IsDirectoryError("is a directory", self.name)
        keeps_content = access == "r" or (access == "a" and not self._new_file)
        if keeps_content:
            with Reader.open(path) as reader:
                for view in reader.views(0, reader.size):
                    self.write(view)
        self._changed = not keeps_content
        self._spool.seek(0, io.SEEK_END if access == "a" else io.SEEK_SET)

    @property
    def uncommitted(self) -> bool:
        return self._changed and super().uncommitted

    def readable(self) -> bool:
        return True

    writable = seekable = readable

    def _own_spool(self) -> io.FileIO:
        """A child shares the temporary file's position with its parent, and must not move it."""
        if self.inherited:
            raise FailedPreconditionError("the file was opened by the parent process", self.name)
        self.check_not_abandoned()
        return self._spool

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if self.inherited and (offset, whence) == (0, io.SEEK_CUR):
            return 0  # The buffer asks this as it closes, which a child may do.
        return self._own_spool().seek(offset, whence)

    def readinto(self, buffer: WriteableBuffer) -> int:
        return self._own_spool().readinto(buffer)

    def write(self, data: ReadableBuffer) -> int:
        spool, view = self._own_spool(), memoryview(data).cast("B")
        if self.mode == "ab+":
            spool.seek(0, io.SEEK_END)
        self._changed = True
        written = 0
        try:
            while written < len(view):
                written += spool.write(view[written:])
        except OSError as error:
            self._failure = as_error(error, self.name)
            raise self._failure  # noqa: B904
        return written

    def truncate(self, size: int | None = None) -> int:
        self._changed = True
        return self._own_spool().truncate(size)

    def close(self) -> None:
        if self.closed:
            return
        uncommitted = self.uncommitted
        super().close()
        with self._spool:
            self.check_not_abandoned()
            if uncommitted:
                self._commit()

    def _open_writer(self) -> Writer:
        if self._new_file:
            try:
                return Writer(self.name, "x")
            except AlreadyExistsError:
                # A link to a missing file takes the name too, and only x+ refuses that.
                if self.mode == "xb+" or versions.stat_if_present(resolve(self.name)):
                    raise
        return Writer(self.name, replaces=self._replaces)

    def _commit(self) -> None:
        if self._failure:
            raise self._failure
        self._spool.seek(0)
        try:
            with self._open_writer() as writer:
                while piece := self._spool.read(1 << 20):
                    writer.append(piece)
        except AlreadyExistsError as error:
            if self._refusal:  # There was something to append to, after all.
                raise self._refusal from error
            raise
