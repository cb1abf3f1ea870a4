"""The members of a zip, for .npz files, .keras files and archives."""

from __future__ import annotations

import contextlib
import io
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from tfio.core.errors import DataLossError, Error, UnimplementedError
from tfio.formats import limits
from tfio.io.read.reader import Reader
from tfio.io.write.raw import RawReader, SeekError

_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, ValueError, EOFError, OverflowError)


class SharedFile(RawReader):
    def close(self) -> None:
        """Leave the reader open for other threads."""


@contextlib.contextmanager
def as_damage(file: Reader) -> Iterator[None]:
    callers_error = sys.exception()
    try:
        yield
    except SeekError as error:
        raise DataLossError("truncated or damaged", file.uri) from error
    except Error:
        raise
    except NotImplementedError as error:
        raise UnimplementedError(str(error), file.uri) from error
    except _DAMAGE as error:
        cause = error.__context__  # zipfile calls any failed read a bad zip
        is_new = cause is not callers_error
        if is_new and isinstance(cause, Error) and not isinstance(cause, SeekError):
            raise cause from None
        file.drop_cached()
        raise DataLossError(f"truncated or damaged: {error}", file.uri) from error


def members(file: Reader) -> list[zipfile.ZipInfo]:
    file.skip_checksum()  # its members have their own
    with as_damage(file), zipfile.ZipFile(io.BufferedReader(SharedFile(file))) as archive:
        return archive.infolist()


def open_member(file: Reader, info: zipfile.ZipInfo) -> IO[bytes]:
    """Unlike `ZipFile.open`, which reads under one lock, this lets members load in parallel."""
    stream = SharedFile(file)
    stream.seek(data_offset(file, info))
    return zipfile.ZipExtFile(stream, "r", info)  # type: ignore[return-value]


def data_offset(file: Reader, info: zipfile.ZipInfo) -> int:
    """Where a member's stored bytes begin, after its local header."""
    if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        problem = f"{info.filename!r} is encrypted, or not compressed with deflate; unpack it first"
        raise UnimplementedError(problem)
    if info.header_offset < 0 or info.file_size > limits.DEFLATE_EXPANSION * file.size:
        raise DataLossError("its place or size in the zip is impossible")
    stream = SharedFile(file)
    stream.seek(info.header_offset)
    name_size, extra_size = struct.unpack("<26xHH", stream.read(30))
    name = stream.read(name_size).decode("utf-8" if info.flag_bits & 0x800 else "cp437")
    # The zip's directory has no checksum. A wrong length there would swallow later entries.
    if name != info.orig_filename or b"PK\1\2" in info.comment:
        raise DataLossError("the zip's directory is damaged")
    return stream.tell() + int(extra_size)
