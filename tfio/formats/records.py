"""TFRecord: a length, its checksum, the payload and its checksum, over and over."""

from __future__ import annotations

import copy
import io
import itertools
import struct
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfio.core.errors import DataLossError
from tfio.formats import limits, native
from tfio.formats.checksum import Bytes, crc32c, mask, masked_crc32c
from tfio.formats.inflate import WINDOW_BITS, Inflater

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
HEADER_BYTES = _HEADER.size
FOOTER_BYTES = 4
FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
COMPRESSED_RECORD_BYTES = limits.MESSAGE_BYTES  # a plain record is bounded by its file
_MOST_BAD_RECORDS = 100_000  # to skip in a compressed file, which may hold any number
_TRUSTED_BYTES = 128 << 20  # a longer compressed record is verified before it is held
_PIECE_BYTES = 1 << 20
_RUN_BYTES = 1 << 20  # so that a run is still in the processor's cache when it is used
_LONGEST_RUN = 4096
_LARGE_BYTES = 8 << 10  # From here on, the library's faster CRC is worth a call for each record.


@dataclass(slots=True)
class Run:
    """Intact records, whose payloads are `data[starts[i] : ends[i]]`."""

    data: Bytes
    starts: array[int]
    ends: array[int]
    number: int | None = 0  # of the first, if that is known
    end: int = 0  # in the file, of the last
    step: int = 1  # from one's number to the next's
    uri: str | None = None

    @classmethod
    def of(cls, payloads: Sequence[bytes]) -> Run:
        sizes = (memoryview(payload).nbytes for payload in payloads)
        bounds = array("q", itertools.accumulate(sizes, initial=0))
        return cls(b"".join(payloads), bounds[:-1], bounds[1:])

    def payloads(self) -> Iterator[bytes]:
        """One at a time, so that each can take the memory of the last."""
        view = memoryview(self.data)
        for start, end in zip(self.starts, self.ends, strict=True):
            # A record that was gathered from several chunks is not copied again.
            yield bytes(self.data) if end - start == len(view) else view[start:end].tobytes()

    def every(self, step: int, first: int) -> Run:
        """Those whose number in the file leaves `first` when it is divided by `step`."""
        skipped = (first - (self.number or 0)) % step
        starts, ends = self.starts[skipped::step], self.ends[skipped::step]
        return Run(self.data, starts, ends, (self.number or 0) + skipped, 0, step, self.uri)

    def describe(self, index: int) -> str:
        if self.number is not None:
            return f"record {self.number + index * self.step}"
        size = self.ends[-1] + FOOTER_BYTES - (self.starts[index] - HEADER_BYTES)
        return f"the record at offset {self.end - size}"


class Part(NamedTuple):
    """The records of a plain file from the one at `start`, to the last that begins before `stop`.

    Once the chunks have ended, `more(size)` gives that many further bytes.
    """

    start: int
    stop: int
    number: int | None
    more: Callable[[int], Bytes]


def encode(payload: bytes) -> bytes:
    length = len(payload).to_bytes(8, "little")
    return b"".join((length, _checksum(length), payload, _checksum(payload)))


def _checksum(data: Bytes) -> bytes:
    return masked_crc32c(data).to_bytes(4, "little")


def starts_plain(start: bytes) -> bool:
    """Whether a file's first HEADER_BYTES are a record's header."""
    return start[8:HEADER_BYTES] == _checksum(start[:8])


def compression_of(start: bytes) -> str | None:
    """What a file's first HEADER_BYTES say. A plain length may look like a magic number."""
    if starts_plain(start) or len(start) < 2:
        return None
    if start[:2] == b"\x1f\x8b":
        return "gzip"
    return "zlib" if start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0 else None


def resembles(start: bytes) -> bool:
    """Whether a file's first bytes are those of records, allowing for damage among them."""
    if compression := compression_of(start):
        stream = zlib.decompressobj(WINDOW_BITS[compression])
        try:
            inflated = stream.decompress(start, HEADER_BYTES)
        except zlib.error:
            inflated = b""
        if len(inflated) == HEADER_BYTES or (inflated and stream.eof):
            return _resembles_header(inflated) or _resembles_header(start)
        if start[0] in b"\x1f\x78":  # Text may begin with zlib's rarer headers.
            return True
    return _resembles_header(start)


def _resembles_header(start: bytes) -> bool:
    """Whether it is at most one byte off a header, or its payload fits its checksum."""
    if len(start) < HEADER_BYTES:
        return len(start) > 3 and any(start[:3]) and not any(start[3:8])
    length, end = start[:8], HEADER_BYTES + int.from_bytes(start[:8], "little")
    mended = (length[:i] + bytes([byte]) + length[i + 1 :] for i in range(8) for byte in range(256))
    return (
        sum(a == b for a, b in zip(start[8:HEADER_BYTES], _checksum(length), strict=True)) >= 3
        or start[end : end + FOOTER_BYTES] == _checksum(start[HEADER_BYTES:end])
        or start[8:HEADER_BYTES] in map(_checksum, mended)
    )


def runs(
    chunks: Iterable[Bytes],
    file_size: int,
    compression: str | None,
    on_bad_payload: Callable[[DataLossError], None] | None = None,
    *,
    part: Part | None = None,
) -> Iterator[Run]:
    """The records of a file. Reading can go on after a bad payload, but not after other damage."""
    cursor = _Cursor(Inflater(chunks, compression) if compression else chunks, part and part.more)
    most = file_size * limits.DEFLATE_EXPANSION if compression else file_size
    offset, stop, number = part[:3] if part else (0, 1 << 62, 0)
    bad = 0

    def damage(problem: str) -> DataLossError:
        stream = " of the decompressed data" if compression else ""
        which = "the record" if number is None else f"record {number}"
        return DataLossError(f"{which} at offset {offset}{stream}: {problem}")

    while offset < stop:
        if run := cursor.intact_records(min(stop - offset, _RUN_BYTES)):
            offset += run.ends[-1] + FOOTER_BYTES - (run.starts[0] - HEADER_BYTES)
            run.number, run.end = number, offset
            number = None if number is None else number + len(run.starts)
            yield run
            continue
        # What is left lies in several chunks, or is damaged.
        if not (header := cursor.take(HEADER_BYTES)):
            return
        if len(header) < HEADER_BYTES:
            raise damage("truncated within its header")
        length, checksum = _HEADER.unpack(header)
        if masked_crc32c(header[:8]) != checksum:
            raise damage("its length does not match its checksum")
        end = offset + HEADER_BYTES + length + FOOTER_BYTES
        if compression:
            limits.check(f"the size of record {number}", length, COMPRESSED_RECORD_BYTES)
        payload, footer, expected = None, b"", b""
        if end <= most:
            if compression and length > _TRUSTED_BYTES:
                ahead = cursor.lookahead()
                expected, footer = ahead.checksum_of(length), ahead.take(FOOTER_BYTES)
            if footer == expected:
                payload, footer = cursor.view(length), cursor.take(FOOTER_BYTES)
                expected = _checksum(payload)
            elif on_bad_payload and len(footer) == FOOTER_BYTES:
                cursor.checksum_of(length + FOOTER_BYTES)  # skips it
        if len(footer) < FOOTER_BYTES:
            raise damage(f"truncated: the file ends before its {length:,} bytes and checksum do")
        if payload is not None and footer == expected:
            yield Run(payload, array("q", [0]), array("q", [length]), number, end)
        else:
            error = damage(f"its {length:,} bytes do not match their checksum")
            if on_bad_payload is None:
                raise error
            bad += 1
            if compression and bad > _MOST_BAD_RECORDS:
                raise damage(f"more than {_MOST_BAD_RECORDS:,} records are bad, so the check ends")
            on_bad_payload(error)
        number, offset = None if number is None else number + 1, end


class _Cursor:
    """Cuts chunks into pieces. Memory grows with the bytes that arrive, not those asked for."""

    def __init__(self, chunks: Iterable[Bytes], more: Callable[[int], Bytes] | None) -> None:
        self._chunks, self._more = iter(chunks), more
        self._view = memoryview(b"")
        self._position = 0

    def intact_records(self, within: int) -> Run | None:
        """Those that come next, begin `within` so many bytes, and are all at hand."""
        view, at = self._view, self._position
        room = len(view) - at - HEADER_BYTES - FOOTER_BYTES
        if room < 0 or (length := _HEADER.unpack_from(view, at)[0]) > room:
            return None
        if not (library := native.library_if_built()):
            return None
        are_large = length >= _LARGE_BYTES
        most = _RUN_BYTES // _LARGE_BYTES if are_large else _LONGEST_RUN
        starts, ends = array("q", [0]) * most, array("q", [0]) * most
        count = library.tfio_scan_records(
            *(native.pointer_to(view), len(view), at, at + within, not are_large),
            *(starts.buffer_info()[0], ends.buffer_info()[0], most),
        )
        for index in range(count if are_large else 0):
            end = ends[index]
            if mask(crc32c(view[starts[index] : end])) != _FOOTER.unpack_from(view, end)[0]:
                count = index
                break
        if not count:
            return None
        self._position = ends[count - 1] + FOOTER_BYTES
        return Run(view, starts[:count], ends[:count])

    def take(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the end."""
        return bytes(self.view(size))

    def view(self, size: int) -> Bytes:
        """The same, copied only if they lie in several chunks."""
        piece = self._view[self._position : self._position + size]
        self._position += size
        if len(piece) == size:
            return piece
        with limits.memory_for(f"a record of {size:,} bytes"), io.BytesIO() as gathered:
            size -= gathered.write(piece)
            for chunk in self._chunks:
                self._view, self._position = memoryview(chunk), size
                size -= gathered.write(self._view[:size])
                if not size:
                    break
            if size and self._more:
                gathered.write(self._more(size))
            return gathered.getvalue()

    def checksum_of(self, size: int) -> bytes:
        """Skip the next `size` bytes without holding them."""
        crc = 0
        while size and (piece := self.take(min(size, _PIECE_BYTES))):
            crc, size = crc32c(piece, crc), size - len(piece)
        return mask(crc).to_bytes(4, "little")

    def lookahead(self) -> _Cursor:
        """A cursor that reads compressed data ahead, and leaves this one where it is."""
        assert isinstance(self._chunks, Inflater)
        ahead = copy.copy(self)
        ahead._chunks = self._chunks.lookahead()
        return ahead
