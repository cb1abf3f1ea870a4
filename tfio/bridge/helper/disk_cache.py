"""Keeps record files out of the disk cache, and damaged checkpoints from staying in it.

TensorFlow checks tensors in its own process, and the helper never hears of a failure. So cached
blocks of a checkpoint are checked here, once, when its file is next opened.
"""

from __future__ import annotations

import contextlib

from tfio.bridge.helper.operations import OpenReader, Wrapper
from tfio.core.errors import DataLossError, Error
from tfio.formats import records
from tfio.formats.bundle import INDEX_SUFFIX, SHARD_SUFFIX
from tfio.formats.checksum import mask
from tfio.formats.entry import TensorEntry, fixed_size, stored_parts
from tfio.io.read.disk_cache.cached_file import BLOCK_BYTES, CachedFile
from tfio.io.read.reader import Reader
from tfio.io.runtime.buffers import transfer_budget
from tfio.tensors.locate import locate
from tfio.tensors.source import TensorSource
from tfio.tensors.streaming import batches

_SMALLEST_UNREAD = 1 << 20  # Finding the CRC of a range reads up to half as much.


class DiskCache(Wrapper):
    def open_read(self, uri: str) -> OpenReader:
        file = self.inner.open_read(uri)
        reader = file.reader
        if cached := reader.source.on_disk:
            if uri.endswith(INDEX_SUFFIX) or SHARD_SUFFIX.search(uri):
                check_new_blocks(reader)
            else:
                reader.skip_disk_cache()
                start = reader.read(0, records.HEADER_BYTES)
                if not (records.starts_plain(start) or records.compression_of(start)):
                    reader.source.on_disk = cached
        return file


def check_new_blocks(reader: Reader) -> None:
    """Drop a checkpoint's file from the caches if what the disk has of it is damaged."""
    if not (cached := reader.source.on_disk):
        return
    marks = {block: block.is_marked() for block in cached.blocks()}
    new = {block.index for block, mark in marks.items() if mark is False}
    if not new:
        return
    absent = {block.index for block, mark in marks.items() if mark is None}
    try:
        with contextlib.closing(locate(reader.uri).open()) as source:
            checked = _check_tensors(source, reader.uri, cached, new, absent)
    except DataLossError:
        reader.drop_cached()
    except Error:
        pass  # TensorFlow's own read reports what concerns it.
    else:
        for block in marks:
            if block.index in checked:
                block.mark()


def _check_tensors(
    source: TensorSource, uri: str, cached: CachedFile, new: set[int], absent: set[int]
) -> set[int]:
    """Verify the tensors in new blocks, fetching nothing. Return the blocks that are done."""
    found = SHARD_SUFFIX.search(uri)
    if not found:  # Opening has checked the index.
        return new
    wanted, unfinished = [], set[int]()
    for name, entry in source.entries.items():
        for number, part in enumerate(stored_parts(entry)):
            end = -(-(part.offset + part.size) // BLOCK_BYTES)
            blocks = range(part.offset // BLOCK_BYTES, end)
            if part.shard != int(found[1]) or new.isdisjoint(blocks):
                continue
            if not absent.isdisjoint(blocks):
                unfinished.update(blocks)
            elif _matches_unread(part, cached):
                continue
            elif entry.pieces:
                source.verify_piece(name, entry.pieces[number])
            else:
                wanted.append(name)
    wanted.sort(key=lambda name: source.entries[name].offset)
    for batch, _ in batches(source, wanted, transfer_budget() // 2):
        source.verify(batch)
    return new - unfinished


def _matches_unread(part: TensorEntry, cached: CachedFile) -> bool:
    """Whether the CRCs that the cache took of a tensor's bytes add up to its checksum."""
    if part.size < _SMALLEST_UNREAD or fixed_size(part.dtype, part.shape) is None:
        return False
    crc = cached.crc32c(part.offset, part.size)
    return crc is not None and mask(crc) == part.checksum
