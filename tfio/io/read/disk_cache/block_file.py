"""One block on disk. It appears by a rename, and its bytes never change.

After the data come the running CRC-32C at the end of each page, and a digest of those and of the
block's name. Nothing is synced: what a power cut leaves fails these checks.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fastcrc import crc32

from tfio.io.runtime.buffers import scatter, scratch

_PAGE = 256 << 10
_DIGEST_BYTES = 16


@dataclass(frozen=True)
class BlockFile:
    """Its methods raise `OSError`, also for damage."""

    entry: str
    index: int
    offset: int
    size: int

    @property
    def path(self) -> str:
        return f"{self.entry}/{self.index}"

    def write(self, data: memoryview) -> None:
        for name in os.listdir(self.entry):  # Left by a writer that was killed.
            if name.startswith(f"{self.index}.") and name.endswith(".tmp"):
                _unlink(f"{self.entry}/{name}")
        temporary = f"{self.path}.{os.urandom(16).hex()}.tmp"
        crcs = _running_crcs([data], 0)
        table = struct.pack(f"<{len(crcs)}I", *crcs)
        try:
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                footer = table + self._digest(table)
                if os.writev(descriptor, [data, footer]) < len(data) + len(footer):
                    raise OSError("the disk is full")
            finally:
                os.close(descriptor)
            os.rename(temporary, self.path)
        except BaseException:
            _unlink(temporary)
            raise

    @contextlib.contextmanager
    def opened(self) -> Iterator[int]:
        """Yield a descriptor, and count that as a use of the entry."""
        descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            found = os.fstat(descriptor)
            if found.st_uid != os.geteuid() or found.st_mode & 0o022:
                raise PermissionError("another user could have written this block")
            with contextlib.suppress(OSError):  # A read-only cache still serves.
                os.utime(self.entry)
            yield descriptor
        finally:
            os.close(descriptor)

    def read(self, start: int, buffers: Sequence[memoryview]) -> None:
        """Fill the buffers from `start` in the block. After an error they hold anything."""
        end = start + sum(map(len, buffers))
        first, last = start - start % _PAGE, min(end + -end % _PAGE, self.size)
        # Small buffers may be the one into which all threads discard gaps, so can't be checked.
        is_direct = all(len(buffer) >= _PAGE for buffer in buffers)
        if is_direct:
            head, tail = (memoryview(bytearray(size)) for size in (start - first, last - end))
            parts = [head, *buffers, tail]
        else:
            parts = [scratch(last - first)]
        with self.opened() as descriptor:
            if os.preadv(descriptor, parts, first) < last - first:
                raise OSError("a block is cut short")
            self.check(descriptor, first, parts)
        if not is_direct:
            scatter(parts[0][start - first :], buffers)

    def check(self, descriptor: int, start: int, pages: Sequence[memoryview]) -> None:
        """Raise unless these are the block's whole pages from `start` on."""
        before, *expected = self._stored_crcs(descriptor)[start // _PAGE :]
        found = _running_crcs(pages, before)
        if found != expected[: len(found)]:
            raise OSError("a block is damaged")

    def crc_up_to(self, end: int) -> int:
        """The CRC-32C of the first `end` bytes that reads give. It takes one page at most."""
        with self.opened() as descriptor:
            crcs = self._stored_crcs(descriptor)
        if end == self.size:
            return crcs[-1]
        if rest := memoryview(bytearray(end % _PAGE)):
            self.read(end - len(rest), [rest])
        return crc32.iscsi(rest, crcs[end // _PAGE])

    def _stored_crcs(self, descriptor: int) -> tuple[int, ...]:
        """The running CRC at the start of each page, and at the block's end."""
        count = -(-self.size // _PAGE)
        footer = os.pread(descriptor, 4 * count + _DIGEST_BYTES, self.size)
        table = footer[: 4 * count]
        if footer[4 * count :] != self._digest(table):
            raise OSError("a block is damaged")
        return 0, *struct.unpack(f"<{count}I", table)

    def mark(self) -> None:
        """Note that the file's own format has confirmed these bytes. A new block has no mark."""
        with contextlib.suppress(OSError):
            os.chmod(self.path, 0o400)

    def is_marked(self) -> bool | None:
        """None if the block is absent."""
        try:
            return not os.stat(self.path).st_mode & 0o200
        except OSError:
            return None

    def _digest(self, table: bytes) -> bytes:
        name = f"{os.path.basename(self.entry)}/{self.index}".encode()
        return hashlib.blake2b(name + table, digest_size=_DIGEST_BYTES).digest()


def cut(offset: int, buffers: Sequence[memoryview], unit: int) -> dict[int, list[memoryview]]:
    """Consecutive buffers in groups that cross no multiple of `unit`, by where each starts."""
    groups: dict[int, list[memoryview]] = {}
    group: list[memoryview] = []
    for buffer in buffers:
        while buffer:
            if not groups or offset % unit == 0:
                group = groups[offset] = []
            size = min(len(buffer), unit - offset % unit)
            group.append(buffer[:size])
            offset, buffer = offset + size, buffer[size:]
    return groups


def _running_crcs(buffers: Sequence[memoryview], crc: int) -> list[int]:
    crcs = []
    for page in cut(0, buffers, _PAGE).values():
        for piece in page:
            crc = crc32.iscsi(piece, crc)
        crcs.append(crc)
    return crcs


def _unlink(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
