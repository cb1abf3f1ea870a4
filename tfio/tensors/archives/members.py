"""The files in a tar, a compressed tar or a zip. Whatever would be unsafe to unpack is refused."""

from __future__ import annotations

import contextlib
import functools
import gzip
import io
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, Literal

from tfio.core.errors import DataLossError, Error, UnimplementedError
from tfio.formats import limits
from tfio.formats.errors import UnknownFormatError
from tfio.io.read.reader import Reader
from tfio.tensors import zips
from tfio.tensors.probes import errors_name

Kind = Literal["tar", "tar.gz", "tar.zst", "zip"]

MEMBERS = 100_000
_BASE_BYTES, _EXPANSION = 1 << 30, 100  # Weights hardly compress, but those of a toy model may.
_NAME_LENGTH, _NAME_DEPTH = 1024, 32
_HEADER_BYTES = 64 << 10  # tarfile holds a member's extended headers in memory
_GLOBAL_HEADERS = 100  # and copies these for each member
_SNIFF_BYTES = 16 << 10
_STEP_BYTES = 1 << 20
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # a frame, or a skippable one
_GZIP_DAMAGE = (gzip.BadGzipFile, zlib.error, EOFError)
_TAR_DAMAGE = (*_GZIP_DAMAGE, tarfile.TarError, ValueError, IndexError, RecursionError)


@dataclass(frozen=True)
class Member:
    """A regular file. In a tar, `chunks` works only until the next member is asked for."""

    name: str
    size: int
    chunks: Callable[[], Iterator[bytes]]
    start: Callable[[], int] | None = None  # its offset in the archive, if it is not compressed
    crc: int | None = None  # a zip's CRC-32

    def read(self, limit: int) -> bytes:
        limits.check(f"the size of {self.name}", self.size, limit)
        return b"".join(self.chunks())


def kind_of(file: Reader) -> Kind | None:
    """Which archive this is, going by its first bytes."""
    start = file.read(0, _SNIFF_BYTES)
    if _starts_tar(start):
        return "tar"
    if start.startswith(b"PK\3\4"):
        return "zip"
    with contextlib.suppress(*_GZIP_DAMAGE), gzip.open(io.BytesIO(start)) as unzipped:
        return "tar.gz" if _starts_tar(unzipped.read(tarfile.BLOCKSIZE)) else None
    return None


def tar_kind(file: Reader) -> Kind:
    """How a file that should be a tar, even an empty one, is compressed."""
    start = file.read(0, tarfile.BLOCKSIZE)
    if _starts_tar(start):
        return "tar"
    return "tar.gz" if start.startswith(b"\x1f\x8b") else "tar.zst" if _ZSTD.match(start) else "tar"


def _starts_tar(start: bytes) -> bool:
    with contextlib.suppress(tarfile.HeaderError):
        return bool(tarfile.TarInfo.frombuf(start[: tarfile.BLOCKSIZE], "utf-8", "replace"))
    return start[257:263] in (b"ustar\0", b"ustar ")  # with a damaged first header


def members(file: Reader, kind: Kind) -> Iterator[Member]:
    """Each file but macOS's own, in the order stored. Damage may be raised at the end."""
    validate = Validator(file)

    def choose(info: tarfile.TarInfo) -> str | None:
        if info.issparse() or not (info.isreg() or info.isdir()):
            raise _unsupported(info.name, "a link, a device or a sparse file")
        return validate(info.name, info.size, is_folder=info.isdir())

    with errors_name(file.uri):
        yield from _zip_members(file, validate) if kind == "zip" else tar_files(file, kind, choose)


def folders_of(name: str) -> list[str]:
    """The folders that a member lies in, from the root, which is "", inwards."""
    parts = name.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts))]


def _unsupported(name: str, what: str) -> UnimplementedError:
    return UnimplementedError(
        f"the archive's member {name[:200]!r} is refused: it is {what}; unpack the archive, or pack"
        " it with `tar --dereference --hard-dereference`"
    )


def _refusal(name: str, reason: str) -> UnknownFormatError:
    """An archive that is unsafe may well be intact, so this is not reported as damage."""
    return UnknownFormatError(f"the archive's member {name[:200]!r} is refused: {reason}")


def _most_bytes(file: Reader) -> int:
    return _BASE_BYTES + _EXPANSION * file.size


class Validator:
    """Checks each member against the limits, and against those before it."""

    def __init__(self, file: Reader, *, keeps_macos_files: bool = False) -> None:
        self._most_bytes, self._keeps_macos_files = _most_bytes(file), keeps_macos_files
        self._count = self._bytes = 0
        self._files: set[str] = set()
        self._folders = {""}

    def __call__(self, written: str, size: int, *, is_folder: bool) -> str | None:
        """The member's plain name, or None if it is not a file to keep."""
        self._count += 1
        self._bytes += size
        limits.check("the number of members", max(self._count, len(self._folders)), MEMBERS)
        limits.check("the archive's unpacked size", self._bytes, self._most_bytes)
        parts = [part for part in written.split("/") if part not in ("", ".")]
        if written.startswith("/") or ".." in parts or "\0" in written:
            raise _refusal(written, "its name leads outside the archive")
        if len(written) > _NAME_LENGTH or len(parts) > _NAME_DEPTH:
            most = f"{_NAME_LENGTH:,} characters or {_NAME_DEPTH} levels"
            raise _refusal(written, f"its name is past the limit of {most}")
        if size < 0:
            raise DataLossError(f"the archive gives {written!r} a negative size")
        is_from_macos = any(part == "__MACOSX" or part.startswith("._") for part in parts)
        if is_folder or (is_from_macos and not self._keeps_macos_files):
            return None
        name = "/".join(parts)
        folders = folders_of(name)
        if name in self._files or name in self._folders or self._files.intersection(folders):
            raise _refusal(written, "it is a duplicate of another file or folder")
        self._files.add(name)
        self._folders.update(folders)
        return name


def _zip_members(file: Reader, validate: Validator) -> Iterator[Member]:
    for info in zips.members(file):
        written = info.filename.replace("\\", "/")  # as PowerShell writes them
        if stat.S_IFMT(info.external_attr >> 16) in (stat.S_IFLNK, stat.S_IFCHR, stat.S_IFBLK):
            raise _unsupported(written, "a link or a device")
        if name := validate(written, info.file_size, is_folder=written.endswith("/")):
            is_stored = info.compress_type == zipfile.ZIP_STORED
            start = functools.partial(_zip_start, file, info) if is_stored else None
            chunks = functools.partial(_zip_chunks, file, info)
            yield Member(name, info.file_size, chunks, start, info.CRC)


def _zip_start(file: Reader, info: zipfile.ZipInfo) -> int:
    with errors_name(file.uri), zips.as_damage(file):
        start = zips.data_offset(file, info)
        if info.compress_size != info.file_size or start + info.file_size > file.size:
            raise EOFError(f"{info.filename!r} does not fit in the zip")
        return start


def _zip_chunks(file: Reader, info: zipfile.ZipInfo) -> Iterator[bytes]:
    with errors_name(file.uri), zips.as_damage(file):
        member = zips.open_member(file, info)
        yield from iter(lambda: member.read(_STEP_BYTES), b"")
        if member.tell() != info.file_size:
            raise EOFError(f"{info.filename!r} is shorter than the zip says")


class _Headers:
    """The stream as tarfile sees it, which reads only headers, and only so much for a member."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.seek, self.tell, self._read = stream.seek, stream.tell, stream.read
        self.taken = 0
        self.last = b""

    def read(self, size: int) -> bytes:
        self.taken += abs(size)
        limits.check("the size of a member's headers", self.taken, _HEADER_BYTES)
        self.last = self._read(abs(size))
        return self.last


class _ZstdStream:
    """Arrow's decompressor, which works in bounded memory, with the forward `seek` of tarfile."""

    def __init__(self, compressed: IO[bytes]) -> None:
        import pyarrow

        self._stream, self._position = pyarrow.CompressedInputStream(compressed, "zstd"), 0

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        while self._position < position and self.read(min(position - self._position, _STEP_BYTES)):
            pass

    def read(self, size: int) -> bytes:
        try:
            data: bytes = self._stream.read(size)
        except Error:
            raise
        except OSError as error:
            raise ValueError(error) from error
        self._position += len(data)
        return data


def _tar_stream(file: Reader, kind: Kind) -> Any:
    raw = zips.SharedFile(file)
    if kind == "tar":
        return raw
    compressed = io.BufferedReader(raw, _STEP_BYTES)
    return gzip.GzipFile(fileobj=compressed) if kind == "tar.gz" else _ZstdStream(compressed)


def tar_files(
    file: Reader, kind: Kind, choose: Callable[[tarfile.TarInfo], str | None]
) -> Iterator[Member]:
    """`choose` sees every member, and gives the name of each regular file that is wanted."""
    stream, most_bytes = _tar_stream(file, kind), _most_bytes(file)

    def chunks(info: tarfile.TarInfo) -> Iterator[bytes]:
        with _as_damage(file):
            stream.seek(info.offset_data)
            for done in range(0, info.size, _STEP_BYTES):
                wanted = min(_STEP_BYTES, info.size - done)
                if len(chunk := stream.read(wanted)) < wanted:
                    raise EOFError(f"it ends within {info.name!r}")
                yield chunk
            stream.read(-info.size % tarfile.BLOCKSIZE)  # A pass that skips nothing is checked.

    headers: Any = _Headers(stream)
    with _as_damage(file), tarfile.TarFile(fileobj=headers, encoding="utf-8") as tar:
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            headers.taken = 0
            limits.check("the number of global headers", len(tar.pax_headers), _GLOBAL_HEADERS)
            name, distance = choose(info), tar.offset - info.offset_data
            # An extended header can give a size that is not the distance to the next member.
            is_stored = info.isreg() and not info.issparse()
            if distance < 0 or (is_stored and not 0 <= distance - info.size < 512):
                raise ValueError(f"the headers of {info.name[:200]!r} disagree about its size")
            limits.check("the archive's unpacked size", tar.offset, most_bytes)
            if name:
                start = functools.partial(int, info.offset_data) if kind == "tar" else None
                yield Member(name, info.size, functools.partial(chunks, info), start)
        if headers.last != bytes(tarfile.BLOCKSIZE):  # tarfile takes a bad header for the end
            raise EOFError(f"there is no valid header at byte {tar.offset:,}")
        while stream.read(_STEP_BYTES):  # to reach gzip's CRC, or the store's checksum
            limits.check("the archive's unpacked size", stream.tell(), most_bytes)


@contextlib.contextmanager
def _as_damage(file: Reader) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except _TAR_DAMAGE as error:
        file.drop_cached()
        raise DataLossError(f"the archive is truncated or damaged: {error}", file.uri) from error
