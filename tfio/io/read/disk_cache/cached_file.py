"""One version of a remote file, as blocks on disk. A fault of the cache is only ever a miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import math
import os
import re
from collections.abc import Callable, Sequence

from tfio.core.checksum import CRCS
from tfio.core.interface import Capability
from tfio.core.location import Location
from tfio.core.settings import DISK_CACHE, DISK_CACHE_BYTES, STALL_TIMEOUT
from tfio.core.uri import split
from tfio.io.read.disk_cache import locks
from tfio.io.read.disk_cache.block_file import BlockFile, cut
from tfio.io.read.disk_cache.space import Space, remove
from tfio.io.read.running_checksum import combine_crcs
from tfio.io.runtime import one_pass
from tfio.io.runtime.buffers import scatter, scratch
from tfio.io.runtime.context import clock

BLOCK_BYTES = 8 << 20
_ENTRY_BLOCKS = 8
_BLOCK_OVERHEAD = 4096  # Its checksums take one more block of the disk.
_MOST_AMPLIFICATION = 16  # A read does not fetch a block that is this many times its size.
_CONTENT_HASH = re.compile(r"sha256:[0-9a-f]{64}")

Fetch = Callable[[int, Sequence[memoryview]], None]

_log = logging.getLogger("tfio")


def cached_file(location: Location, size: int, version: str | None) -> CachedFile | None:
    """The file's place in the cache, or None if it is not to be cached."""
    mount = location.mount
    if version is None or not mount.has(Capability.REMOTE) or mount.has(Capability.PROCESS_LOCAL):
        return None
    if not (root := location.setting(DISK_CACHE)) or one_pass.active.get():
        return None
    space = Space(root, location.setting(DISK_CACHE_BYTES))
    if not 0 < _footprint(size) <= space.limit:  # Its end would evict its start, at every load.
        return None
    try:
        space.create()
    except OSError as error:
        _warn_once(root, error.strerror or str(error))
        return None
    endpoints = [location.setting(s) for s in mount.scheme.settings if s.name == "endpoint"]
    # So a file stays cached when a commit changes only others.
    place = split(location.uri)[1] if _CONTENT_HASH.fullmatch(str(version)) else location.path
    name = mount.plugin.name, mount.scheme.name, endpoints, place, version, size
    key = hashlib.blake2b(ascii(name).encode(), digest_size=20).hexdigest()
    return CachedFile(space, key, size, location.setting(STALL_TIMEOUT))


def _footprint(size: int) -> int:
    return size + -(-size // BLOCK_BYTES) * _BLOCK_OVERHEAD


@functools.cache
def _warn_once(folder: str, problem: str) -> None:
    _log.warning("the disk cache in %r can't be written: %s", folder, problem)


class CachedFile:
    def __init__(self, space: Space, key: str, size: int, timeout: float) -> None:
        self._space, self._key, self._size, self._timeout = space, key, size, timeout
        self._admitted: set[str] = set()
        self._is_writable = True

    def blocks(self) -> list[BlockFile]:
        return [self._block_at(offset) for offset in range(0, self._size, BLOCK_BYTES)]

    def _block_at(self, offset: int) -> BlockFile:
        index, entry_bytes = offset // BLOCK_BYTES, _ENTRY_BLOCKS * BLOCK_BYTES
        part, start = index // _ENTRY_BLOCKS, index * BLOCK_BYTES
        reserved = _footprint(min(entry_bytes, self._size - part * entry_bytes))
        entry = self._space.entry(self._key, part, reserved)
        return BlockFile(entry, index, start, min(BLOCK_BYTES, self._size - start))

    def crc32c(self, offset: int, size: int) -> int | None:
        """That of a range, from the blocks' own CRCs, to which every read is held.

        Only its ends are read. None if a block is absent or damaged.
        """
        crc, end = 0, offset + size
        if end > self._size:
            return None
        try:
            while offset < end:
                block = self._block_at(offset)
                start, stop = offset - block.offset, min(end - block.offset, block.size)
                # CRCs are linear, so this one step also takes out what lies before `start`.
                crc ^= block.crc_up_to(start) if start else 0
                crc = combine_crcs(crc, block.crc_up_to(stop), stop - start, CRCS["crc32c"])
                offset = block.offset + stop
        except OSError:
            return None
        return crc

    def drop(self) -> None:
        """Remove all of this version."""
        for entry in {block.entry for block in self.blocks()}:
            remove(entry)
        self._admitted.clear()

    def fill(self, offset: int, buffers: Sequence[memoryview], fetch: Fetch) -> None:
        """Fill the buffers from disk, calling `fetch` for what nobody else is fetching."""
        size = sum(map(len, buffers))
        waiting = cut(offset, buffers, BLOCK_BYTES)
        for start in list(waiting):
            if self._try_fill(start, waiting[start], fetch, size, self._timeout):
                del waiting[start]
        for start, pieces in waiting.items():  # No lock is held while waiting for another.
            timeout, began = self._timeout, clock().monotonic()
            while not self._try_fill(start, pieces, fetch, size, timeout):
                waited = clock().monotonic() - began
                clock().sleep(min(0.002 + waited / 4, 0.1))
                if waited > timeout:  # whatever the lock's own time says
                    timeout = -math.inf

    def _try_fill(
        self, start: int, pieces: list[memoryview], fetch: Fetch, asked: int, timeout: float
    ) -> bool:
        """Fill buffers within one block. False if another thread or process is fetching it."""
        block = self._block_at(start)
        if _read(block, start, pieces):
            return True
        with contextlib.ExitStack() as held:
            is_ours = None
            if self._is_writable and asked * _MOST_AMPLIFICATION > block.size:
                is_ours = self._claim(block, timeout, held)
            if is_ours is None:
                fetch(start, pieces)
            elif not is_ours:
                return False
            elif not _read(block, start, pieces):  # The last holder may just have finished.
                # Not into the caller's memory, which others may write to before it is stored.
                data = scratch(block.size)
                fetch(block.offset, [data])
                self._store(block, data)
                scatter(data[start - block.offset :], pieces)
        return True

    def _claim(self, block: BlockFile, timeout: float, held: contextlib.ExitStack) -> bool | None:
        """Whether we are the one to fetch the block. None if it could not be stored."""
        try:
            if block.entry not in self._admitted or not os.path.isdir(block.entry):
                self._space.admit(block.entry)
                self._admitted.add(block.entry)
            return held.enter_context(locks.try_lock(f"{block.path}.lock", timeout))
        except OSError as error:
            self._note(error)
            return None

    def _store(self, block: BlockFile, data: memoryview) -> None:
        try:
            if self._space.spare_bytes() < block.size:
                raise OSError("it has no room")
            block.write(data)
        except OSError as error:
            self._note(error)

    def _note(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):  # which is an eviction
            self._is_writable = False
            _warn_once(self._space.home, error.strerror or str(error))


def _read(block: BlockFile, start: int, pieces: list[memoryview]) -> bool:
    try:
        block.read(start - block.offset, pieces)
    except OSError:
        return False
    return True
