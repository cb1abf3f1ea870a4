"""Writing TFRecord files."""

from __future__ import annotations

import atexit
import threading
import weakref
import zlib
from typing import Any, BinaryIO, Self

from tfio.core.errors import FailedPreconditionError, InvalidArgumentError
from tfio.core.fork import reset_after_fork
from tfio.core.location import as_uri
from tfio.core.uri import PathArg
from tfio.formats import records
from tfio.formats.inflate import WINDOW_BITS
from tfio.io.write import file_objects


class RecordWriter:
    """Writes a TFRecord file. Threads may share it.

    The file appears at `close`. A `with` block that raises, or never ends, leaves the old content.

    Args:
        uri: The file to create or replace.
        compression: None, "gzip" or "zlib". The file's name does not set it.

    Raises:
        InvalidArgumentError: `compression` is anything else.

    Example:
        with tfio.RecordWriter("s3://bucket/train.tfrecord") as writer:
            writer.write(b"record")
    """

    def __init__(self, uri: PathArg, compression: str | None = None) -> None:
        self._uri = as_uri(uri)
        self._compressor = None
        if compression:
            if compression.lower() not in WINDOW_BITS:
                raise InvalidArgumentError(f"compression is 'gzip' or 'zlib', not {compression!r}")
            self._compressor = zlib.compressobj(wbits=WINDOW_BITS[compression.lower()])
        self._lock = threading.Lock()
        self._file = file_objects.open(uri, "wb")
        self._finalizer = weakref.finalize(self, _finish, self._file, self._compressor)
        self._finalizer.atexit = False
        self._inherited = False
        _writers.add(self)
        reset_after_fork(self)

    def after_fork(self) -> None:
        """Leave the file to the parent process. tfio calls this in a forked child."""
        self._lock = threading.Lock()
        self._inherited = True
        self._finalizer.detach()

    def __enter__(self) -> Self:
        if not self._file.closed:
            self._file.__enter__()
        _writers.discard(self)  # From here on, only `close` may commit the file.
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        if kind is None:
            self.close()
        else:
            self._file.__exit__(kind, *details)

    def write(self, record: bytes | bytearray | memoryview) -> None:
        """Add one record, which is any bytes-like object.

        Raises:
            InvalidArgumentError: The file is compressed, and the record is 2 GiB or more.
            FailedPreconditionError: The writer is closed, or a parent process opened it.
        """
        payload = record if isinstance(record, bytes) else memoryview(record).tobytes()
        if self._compressor and len(payload) > records.COMPRESSED_RECORD_BYTES:
            limit = f"{records.COMPRESSED_RECORD_BYTES:,} bytes"
            raise InvalidArgumentError(f"a compressed record can't exceed {limit}", self._uri)
        self._write_framed(records.encode(payload))

    def _write_framed(self, framed: bytes | memoryview) -> None:
        if self._inherited:
            raise FailedPreconditionError("the file was opened by the parent process", self._uri)
        with self._lock:
            if self._file.closed:
                raise FailedPreconditionError("the file is closed", self._uri)
            self._file.write(self._compressor.compress(framed) if self._compressor else framed)

    def close(self) -> None:
        """Commit the file, or raise the store's error. A second call does nothing."""
        with self._lock:
            if not self._file.closed:
                with self._file:
                    self._finish()

    def _finish(self) -> None:
        # Calling the finalizer itself does nothing once the interpreter has begun to exit.
        if pending := self._finalizer.detach():
            _finish(*pending[2])


def _finish(file: BinaryIO, compressor: zlib._Compress | None) -> None:
    """Write what the compressor holds back. The file has its own finalizer to close it."""
    if compressor and not file.closed:
        file.write(compressor.flush())


_writers: weakref.WeakSet[RecordWriter] = weakref.WeakSet()


@atexit.register  # Later than the hook that closes files, so it runs earlier.
def _finish_unclosed_writers() -> None:
    for writer in list(_writers):
        with writer._lock:
            writer._finish()
