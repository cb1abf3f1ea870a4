"""The checksum of a file whose pieces arrive in any order.

The CRCs of pieces are combined. A digest must see the bytes in order, so a piece that comes early
waits. If it can't be kept, its CRC-32C stands in for it, and it is read again at the end.
"""

from __future__ import annotations

import bisect
import collections
import copy
import functools
import hashlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tfio.core.checksum import CRCS, Bytes, Checksum, Crc
from tfio.core.errors import DataLossError
from tfio.io.runtime.buffers import transfer_budget

# Most reads that stop within this only wanted a header, so no checksum is fetched for them.
UNASKED_BYTES = 1 << 20
_UNASKED_READS = 256

ReadAgain = Callable[[int, int], Iterable[Bytes]]
"""Gives the bytes at an offset and of a size, in order."""


class _MismatchError(DataLossError):
    """A whole file was read, and has another checksum."""


class RunningChecksum:
    """Of `size` bytes from `start`. Threads may add pieces at once.

    `expected` gives the checksum to compare with, and so the algorithm. It may wait for a request.
    """

    def __init__(self, size: int, expected: Callable[[], Checksum | None], start: int = 0) -> None:
        self._start, self._end, self._ask = start, start + size, expected
        self._lock = threading.Lock()
        self._early: list[tuple[int, bytes]] | None = []  # until the algorithm is known
        self._early_bytes = 0
        self._expected: Checksum | None = None
        self._bounds: list[int] = []  # of the parts
        self._parts: dict[int, _Part] = {}

    def add(self, offset: int, buffers: Sequence[Bytes], *, lent: bool = False) -> None:
        """Count consecutive bytes, unless they are counted already.

        Buffers that are `lent` stay unchanged until `release`, which saves copying them.
        """
        size = sum(map(len, buffers))
        with self._lock:
            if self._early is not None and self._may_keep_early(size):
                self._early.append((offset, b"".join(buffers)))
                self._early_bytes += size
                return
        if self._learn_algorithm():
            self._distribute(offset, buffers, lent)

    def release(self) -> None:
        """Let go of the buffers that were lent."""
        for part in list(self._parts.values()):
            part.advance(wait=True)
            if part.waiting:
                part.return_lent(self._room())

    def is_complete(self) -> bool:
        """Whether every byte has been added, and there is a checksum to compare with."""
        if self._early is not None and self._early_bytes < self._end - self._start:
            return False
        if not self._learn_algorithm():
            return False
        parts = list(self._parts.values())
        return sum(part.advance(wait=True) for part in parts) == self._end - self._start

    def matches(self, read_again: ReadAgain) -> bool:
        """Whether the bytes, which are all added, have the expected checksum if there is one."""
        if not (expected := self._learn_algorithm()):
            return True
        values = [self._part(number).value(read_again) for number in range(len(self._bounds) - 1)]
        if None in values:
            return False
        found = b"".join(filter(None, values))
        if expected.parts and (kind := CRCS.get(expected.algorithm)):
            whole = 0  # Garage does not say whether its CRC is of the parts' CRCs or of the bytes.
            for size, value in zip(expected.parts, filter(None, values), strict=True):
                whole = _multiply(whole, _shift(size, kind), kind) ^ int.from_bytes(value)
            if whole == int.from_bytes(expected.value):
                return True
        if expected.parts:
            found = Checksum.of(expected.algorithm, found).value
        return found == expected.value

    def copy(self) -> RunningChecksum:
        other = copy.copy(self)
        other._lock = threading.Lock()
        other._early = None if self._early is None else self._early.copy()
        other._parts = {number: part.copy() for number, part in self._parts.items()}
        return other

    def _may_keep_early(self, size: int) -> bool:
        return self._early_bytes + size <= UNASKED_BYTES and len(self._early or ()) < _UNASKED_READS

    def _learn_algorithm(self) -> Checksum | None:
        if self._early is None:
            return self._expected
        expected = self._ask()
        with self._lock:
            if self._early is not None:
                size = self._end - self._start
                if expected and sum(sizes := expected.parts or (size,)) == size:
                    self._expected = expected
                    self._bounds = list(itertools.accumulate(sizes, initial=self._start))
                    for offset, data in self._early:
                        self._distribute(offset, [data], lent=False)
                self._early = None
        return self._expected

    def _part(self, number: int) -> _Part:
        assert self._expected
        return self._parts.get(number) or self._parts.setdefault(
            number, _Part(self._expected, *self._bounds[number : number + 2])
        )

    def _distribute(self, offset: int, buffers: Sequence[Bytes], lent: bool) -> None:
        pieces: dict[int, tuple[int, list[Bytes]]] = {}
        for buffer in buffers:
            view = memoryview(buffer)
            while view and self._start <= offset < self._end:
                number = bisect.bisect(self._bounds, offset) - 1
                size = min(len(view), self._bounds[number + 1] - offset)
                pieces.setdefault(number, (offset, []))[1].append(view[:size])
                offset, view = offset + size, view[size:]
        room = 0 if lent else self._room()
        for number, (start, views) in pieces.items():
            self._part(number).add(start, views, lent, room)

    def _room(self) -> int:
        """How many more bytes may be copied to wait for those before them."""
        assert self._expected
        if self._expected.algorithm in CRCS:
            return 0
        parts = list(self._parts.values())
        return transfer_budget() // 8 - sum(part.copied() for part in parts if part.waiting)


def verify_stream(
    pieces: Iterable[memoryview], size: int, expected: Checksum
) -> Iterator[memoryview]:
    """Yield the consecutive `pieces` of a file of `size` bytes. Each may reuse the last's buffer.

    Raises:
        DataLossError: After the last piece, if the file does not have the `expected` checksum.
    """
    running, offset = RunningChecksum(size, lambda: expected), 0
    for piece in pieces:
        running.add(offset, [piece])
        offset += len(piece)
        yield piece
    if not running.matches(lambda *_: ()):
        raise _MismatchError("the bytes that were read don't match the store's checksum")


def has_checksum(pieces: Iterable[memoryview], size: int, expected: Checksum) -> bool:
    try:
        collections.deque(verify_stream(pieces, size, expected), maxlen=0)
    except _MismatchError:
        return False
    return True


class _Piece(NamedTuple):
    size: int
    crc: int = 0
    data: Sequence[Bytes] = ()  # in place of the CRC
    lent: bool = False


class _Part:
    """A run of bytes with a checksum of its own: the whole file, or a part of an upload.

    The digest, if there is one, covers the bytes up to `_hashed`, and the CRC those from there to
    `_position`.
    """

    def __init__(self, expected: Checksum, start: int, end: int) -> None:
        name, prefix, self._suffix = expected.algorithm, expected.prefix, expected.suffix
        self._kind = CRCS.get(name, CRCS["crc32c"])
        self._digest = None if name in CRCS else hashlib.new(name, prefix, usedforsecurity=False)
        self._start, self._end = start, end
        self._hashed = self._position = start
        self._crc = 0
        self._lock = threading.Lock()
        self.waiting: dict[int, _Piece] = {}

    def copy(self) -> _Part:
        if self._position == self._end:
            return self
        other = copy.copy(self)
        other._lock, other.waiting = threading.Lock(), self.waiting.copy()
        other._digest = self._digest and self._digest.copy()
        return other

    def copied(self) -> int:
        return sum(p.size for p in list(self.waiting.values()) if p.data and not p.lent)

    def add(self, offset: int, data: Sequence[Bytes], lent: bool, room: int) -> None:
        piece = _Piece(sum(map(len, data)), 0, data, lent)
        if offset < self._position:
            return
        if offset == self._position:
            with self._lock:
                if offset == self._position:
                    self._extend(piece)
        else:
            self.waiting[offset] = piece if lent and self._is_hashing() else self._kept(piece, room)
        self.advance(wait=False)

    def advance(self, wait: bool) -> int:
        """Take in the pieces that are next in order, and return how many bytes are covered."""
        while self._lock.acquire(wait):
            try:
                while piece := self.waiting.pop(self._position, None):
                    self._extend(piece)
            finally:
                self._lock.release()
            if self._position not in self.waiting:  # or it came just before the lock was free
                break
        return self._position - self._start

    def return_lent(self, room: int) -> None:
        with self._lock:
            for offset, piece in sorted(self.waiting.copy().items()):
                if offset < self._position:
                    del self.waiting[offset]
                elif piece.lent:
                    self.waiting[offset] = self._kept(piece, room)
                    room -= piece.size

    def value(self, read_again: ReadAgain) -> bytes | None:
        """None if bytes are missing, or differ from those that are read again."""
        if self.advance(wait=True) < self._end - self._start:
            return None
        if not self._digest:
            return self._crc.to_bytes(self._kind.bits // 8)
        digest, crc = self._digest.copy(), 0
        if self._hashed < self._end:
            for data in read_again(self._hashed, self._end - self._hashed):
                digest.update(data)
                crc = self._kind.update(data, crc)
        digest.update(self._suffix)
        return digest.digest() if crc == self._crc else None

    def _is_hashing(self) -> bool:
        # `_extend` moves `_hashed` first, so this holds while another thread is in it.
        return self._digest is not None and self._position <= self._hashed

    def _kept(self, piece: _Piece, room: int) -> _Piece:
        if piece.size <= room and self._is_hashing():
            return _Piece(piece.size, 0, [b"".join(piece.data)])
        return _Piece(piece.size, self._crc_of(piece.data, 0))

    def _crc_of(self, data: Sequence[Bytes], crc: int) -> int:
        for buffer in data:
            crc = self._kind.update(buffer, crc)
        return crc

    def _extend(self, piece: _Piece) -> None:
        if not piece.data:
            self._crc = combine_crcs(self._crc, piece.crc, piece.size, self._kind)
        elif self._digest and self._is_hashing():
            for buffer in piece.data:
                self._digest.update(buffer)
            self._hashed += piece.size
        else:
            self._crc = self._crc_of(piece.data, self._crc)
        self._position += piece.size


def combine_crcs(first: int, second: int, second_size: int, kind: Crc) -> int:
    """The CRC of two pieces in a row, from that of each."""
    return _multiply(first, _shift(second_size, kind), kind) ^ second


@functools.lru_cache(256)
def _shift(size: int, kind: Crc) -> int:
    """x^(8 * size): what a CRC is multiplied by when `size` more bytes follow."""
    if size < 2:
        return 1 << kind.bits - 1 - 8 * size
    lowest = size & -size
    part = size // 2 if lowest == size else lowest
    return _multiply(_shift(part, kind), _shift(size - part, kind), kind)


def _multiply(first: int, second: int, kind: Crc) -> int:
    product, polynomial = 0, kind.polynomial
    for bit in reversed(range(kind.bits)):
        if first >> bit & 1:
            product ^= second
        second = second >> 1 ^ (polynomial if second & 1 else 0)
    return product
