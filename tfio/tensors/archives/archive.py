"""One version of an archive, with random access to its members."""

from __future__ import annotations

import functools
import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence

from tfio.core.checksum import Checksum
from tfio.core.errors import as_error
from tfio.formats.checksum import Bytes, crc32c
from tfio.io.read.reader import Reader
from tfio.tensors.archives.members import Kind, Member, folders_of

_SMALL_BYTES = 1 << 20  # A zip's member up to this size is checked whole when it is opened.
_READ_BYTES = 1 << 30  # One system call reads less than 2 GiB.


class Archive:
    """Members that are not compressed are read in place, and the others from a temporary file.

    That file has no name, so it goes with the last process that has it open, however that ends.
    Each member has a fixed place in it, so threads and forked children can only write the same
    bytes there.
    """

    def __init__(self, file: Reader, kind: Kind, version: str, members: Iterable[Member]) -> None:
        self.file, self.kind, self.version = file, kind, version
        self.members: dict[str, Member] = {}
        self.folders: dict[str, dict[str, bool]] = {"": {}}  # whether each child is a folder
        self._checksums: dict[str, Checksum] = {}
        self._places: dict[str, int] = {}
        self._spooled: set[str] = set()
        self._starts: dict[str, int] = {}
        self._spool = self._new_spool() if kind != "tar" else -1
        place = 0
        for member in members:
            self.members[member.name], self._places[member.name] = member, place
            place += member.size
            parts = member.name.split("/")
            for depth, folder in enumerate(folders_of(member.name)):
                self.folders.setdefault(folder, {})[parts[depth]] = depth < len(parts) - 1
            if kind not in ("tar", "zip"):
                self._unpack(member.name)

    def _new_spool(self) -> int:
        with tempfile.TemporaryFile(prefix="tfio-") as spool:
            descriptor = os.dup(spool.fileno())
        weakref.finalize(self, os.close, descriptor).atexit = False
        return descriptor

    def prepare(self, name: str) -> None:
        """Make a member ready for `fill`."""
        member = self.members[name]
        if name in self._spooled or name in self._starts:
            return
        if member.start and (self.kind == "tar" or member.size > _SMALL_BYTES):
            self._starts[name] = member.start()
        else:
            self._unpack(name)

    def fill(self, name: str, offset: int, buffers: Sequence[memoryview]) -> None:
        if name in self._starts:
            self.file.source.fill(self._starts[name] + offset, buffers)
            return
        offset += self._places[name]
        for buffer in buffers:
            for start in range(0, len(buffer), _READ_BYTES):
                offset += os.preadv(self._spool, [buffer[start : start + _READ_BYTES]], offset)

    def checksum(self, name: str) -> Checksum | None:
        """The zip's CRC-32 of a member, or a CRC-32C from unpacking or `checksum_members`."""
        crc = self.members[name].crc
        return self._checksums.get(name) if crc is None else Checksum("crc32", crc.to_bytes(4))

    def checksum_members(self) -> bool:
        """Give a plain tar's members checksums, by reading it whole against the store's.

        Reads of a member's byte ranges can't be compared with a checksum of the whole tar.
        Returns whether this call made any.
        """
        if self.kind != "tar" or self._checksums or not self.file.source.stored_checksum():
            return False
        file, position, found = Reader(self.file.source), 0, {}
        for name, member in self.members.items():  # No byte is skipped, so the reader checks them.
            self.prepare(name)
            start = self._starts[name]
            _crc_of(file.views(position, start - position))
            found[name] = Checksum("crc32c", _crc_of(file.views(start, member.size)).to_bytes(4))
            position = start + member.size
        _crc_of(file.views(position, file.size - position))
        self._checksums = found
        return True

    def _unpack(self, name: str) -> None:
        def written() -> Iterator[bytes]:
            place = self._places[name]
            for chunk in self.members[name].chunks():
                self._write(memoryview(chunk), place)
                place += len(chunk)
                yield chunk

        self._checksums[name] = Checksum("crc32c", _crc_of(written()).to_bytes(4))
        self._spooled.add(name)

    def _write(self, data: memoryview, place: int) -> None:
        try:
            while data:
                done = os.pwrite(self._spool, data, place)
                data, place = data[done:], place + done
        except OSError as error:
            where = f"can't unpack it in {tempfile.gettempdir()} (TMPDIR): {error.strerror}"
            raise as_error(OSError(error.errno, where), self.file.uri) from error


def _crc_of(chunks: Iterator[Bytes]) -> int:
    return functools.reduce(lambda crc, chunk: crc32c(chunk, crc), chunks, 0)


def version_of(file: Reader) -> str:
    """The store's version or, failing that, a digest of the whole file."""
    if file.version is not None:
        return f"{file.version}/{file.size}"
    digest = hashlib.sha256()
    for view in file.views(0, file.size):
        digest.update(view)
    return digest.hexdigest()
