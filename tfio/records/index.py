"""Finding a record file's index, proving that it is of this very content, and reading it."""

from __future__ import annotations

import bisect
import contextlib
import hashlib
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass

from tfio.core import uri as uris
from tfio.core.checksum import as_checksum
from tfio.core.defaults import OUT_OF_REACH, ignoring
from tfio.core.errors import AbortedError, DataLossError
from tfio.formats import record_index
from tfio.formats.record_index import BLOCK_RECORDS, Header
from tfio.io.places import as_file, canonical
from tfio.io.read.reader import Reader
from tfio.records.pinned import PinnedFile, fetch
from tfio.tensors.probes import errors_name, named_in, split_query

_FOLDER, _SUFFIX = ".tfio-index", ".offsets"
UNUSABLE = DataLossError, AbortedError  # It is damaged or stale, or was replaced while in use.


def place_for(uri: str, index_dir: str | None) -> str:
    """The URI of a file's index."""
    address, query = split_query(as_file(uri))
    name = uris.basename(address)
    if index_dir is None:
        return uris.join(uris.parent(address), _FOLDER, name + _SUFFIX) + query
    scheme, host, path = canonical(address)
    where = f"{scheme}://{host}{path}"
    digest = hashlib.sha256(os.fsencode(uris.hide_secrets(where))).hexdigest()
    return named_in(index_dir, f"{name}.{digest[:32]}{_SUFFIX}")


def changed_at(file: Reader) -> int | None:
    """A local file's `st_ctime_ns`, which unlike the time in its version can't be set back."""
    location = file.source.location
    with contextlib.suppress(OSError):
        return os.stat(location.path).st_ctime_ns if location.mount.scheme.name == "file" else None
    return None


def version_digest(file: Reader) -> bytes | None:
    """Not of `Stat.version`, whose device number differs between the clients of a shared disk."""
    if file.version is None:
        return None
    changed = changed_at(file)
    text = file.version if changed is None else f"{file.version}-{changed}"
    return hashlib.sha256(os.fsencode(text)).digest()[:16]


def has_checksum(file: Reader, crc32c: int) -> bool:
    """Whether the store vouches for this CRC-32C of the whole file."""
    return file.source.may_have_checksum() and file.source.stored_checksum() == as_checksum(crc32c)


@dataclass(frozen=True)
class Index:
    """An index that fits its file. Its blocks are fetched and checked when they are needed."""

    file: PinnedFile
    header: Header

    def block(self, number: int) -> Sequence[int]:
        data = fetch(self.file.shared(), *self.header.place_of(number))
        with errors_name(self.file.uri):
            return record_index.decode_block(self.header, number, data)

    def check_blocks(self) -> None:
        with self.file.open() as file:
            data = file.read_all()
        for number in range(self.header.blocks):
            start, end = self.header.place_of(number)
            record_index.decode_block(self.header, number, data[start:end])

    def record_before(self, offset: int) -> tuple[int, int, int]:
        """The number, start and end of the last record that begins before `offset`."""
        low, high, start, end = 0, self.header.blocks, 0, self.header.size
        for step in itertools.count():
            if low >= high:
                break
            # Records of like sizes are found by proportion at once. Halving bounds the worst case.
            by_proportion = low + (high - low) * (offset - start - 1) // (end - start)
            number = (low + high) // 2 if step % 3 == 2 else by_proportion
            offsets = self.block(number)
            if offset <= offsets[0]:
                high, end = number, offsets[0]
            elif offset > offsets[-1]:
                low, start = number + 1, offsets[-1]
            else:
                at = bisect.bisect_left(offsets, offset) - 1
                return number * BLOCK_RECORDS + at, offsets[at], offsets[at + 1]
        raise DataLossError("its blocks leave gaps", self.file.uri)


def find(file: Reader, index_dir: str | None = None) -> Index | None:
    """The file's index, if it has one. Raises DataLossError for one that is stale or damaged."""
    stored = None
    with ignoring(*OUT_OF_REACH):  # The file can do without its index.
        stored = Reader.find(place_for(file.uri, index_dir), prefetch=record_index.HEADER_BYTES)
    if stored is None:
        return None
    with stored, errors_name(stored.uri):
        stored.skip_disk_cache()
        start = fetch(stored, 0, record_index.HEADER_BYTES)
        header = record_index.decode_header(start, stored.size)
    if header.size == file.size and (
        header.version == version_digest(file) or has_checksum(file, header.crc32c)
    ):
        return Index(PinnedFile.of(stored), header)
    raise DataLossError("the file has been changed or copied since it was indexed", stored.uri)
