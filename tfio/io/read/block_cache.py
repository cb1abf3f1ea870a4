"""An LRU cache of file blocks, keyed by file, version and place."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial

from tfio.core import settings
from tfio.core.errors import OutOfRangeError
from tfio.core.location import Location
from tfio.io.read.file_version import FileVersion
from tfio.io.runtime.clock import Event
from tfio.io.runtime.context import clock, current_context
from tfio.io.runtime.pool import run_all
from tfio.io.runtime.stats import count

_LARGEST_FETCH = 2 << 20
_SMALLEST_COPY = 2 << 10  # About what an entry costs, so that `max_bytes` bounds tiny ones too.

_Place = int | tuple[int, int]  # An aligned block's offset, or a kept range's offset and size.


@dataclass(eq=False, slots=True)
class _Block:
    file: Hashable
    offset: int
    data: memoryview
    fetched_at: float | None = None  # Stays None if the fetch fails.
    settled: Event = field(default_factory=lambda: clock().event())
    exact_size: int | None = None  # Of a range that was given to `keep`.

    @property
    def place(self) -> _Place:
        return self.offset if self.exact_size is None else (self.offset, self.exact_size)


@dataclass(slots=True)
class _File:
    version: Hashable
    blocks: dict[_Place, _Block] = field(default_factory=dict)


def _name(location: Location) -> Hashable:
    return location.mount, location.path


class BlockCache:
    """Blocks are charged from the moment their fetch starts, so `max_bytes` truly bounds them."""

    def __init__(
        self,
        block_size: int,
        max_bytes: int,
        max_staleness: float | None = None,
    ) -> None:
        self.enabled = block_size > 0 and max_bytes > 0
        self._block_size = block_size
        self._max_bytes = max_bytes
        self._max_staleness = max_staleness
        self._clock = clock().monotonic
        self._lock = threading.RLock()
        self._files: dict[Hashable, _File] = {}
        self._by_use: OrderedDict[_Block, None] = OrderedDict()
        self._pruning: weakref.finalize[..., BlockCache] | None = None  # Ends the timer.
        self.size = 0
        self.removals = 0

    def read_into(self, source: FileVersion, offset: int, buffer: memoryview) -> int:
        """Fill `buffer` up to the end of the file, and return the count."""
        if not len(buffer):
            return 0
        if offset >= source.size:
            raise OutOfRangeError(f"byte {offset:,} is past the end", source.location.uri)
        buffer = buffer[: source.size - offset]
        end = offset + len(buffer)
        if not self.enabled or len(buffer) > self._max_bytes:
            source.fill(offset, [buffer])
            return len(buffer)
        step = source.aligned(self._block_size)
        wanted = list(range(offset - offset % step, end, step))
        while wanted:
            blocks = self._obtain(source, wanted)
            if blocks is None:
                source.fill(offset, [buffer])
                break
            wanted = []
            for block in blocks:
                block.settled.wait()
                if block.fetched_at is None:
                    wanted.append(block.offset)  # Another reader's fetch failed, so retry.
                    continue
                start = max(offset, block.offset)
                piece = block.data[start - block.offset : end - block.offset]
                buffer[start - offset : start - offset + len(piece)] = piece
        return len(buffer)

    def recall(self, source: FileVersion, offset: int, buffer: memoryview) -> bool:
        """Fill `buffer` if this very range was kept, and return whether it was."""
        with self._lock:
            block = self._find(_name(source.location), source.cache_version, (offset, len(buffer)))
        count("hits" if block else "misses")
        if block:
            buffer[:] = block.data[: len(buffer)]
        return block is not None

    def keep(self, source: FileVersion, offset: int, data: memoryview, removals: int) -> None:
        """Copy a range that the caller fetched. `removals` is that count from before the fetch."""
        name, size = _name(source.location), max(len(data), _SMALLEST_COPY)
        block = _Block(name, offset, memoryview(bytearray(size)), exact_size=len(data))
        block.data[: len(data)] = data
        block.fetched_at = self._clock()
        block.settled.set()
        with self._lock:
            if removals != self.removals or self._find(name, source.cache_version, block.place):
                return
            if size <= self._max_bytes and self._make_room(size):
                self._store(block, source.cache_version)
                self._prune_later()

    def _obtain(self, source: FileVersion, offsets: list[int]) -> list[_Block] | None:
        """The blocks, each fetched or being fetched by another reader. None if they don't fit."""
        name = _name(source.location)
        claimed: list[_Block] = []
        try:
            with self._lock:
                blocks = [self._find(name, source.cache_version, at) for at in offsets]
                # One stale block evicts all of its file's blocks.
                blocks = [block if block in self._by_use else None for block in blocks]
                count("hits", len(blocks) - blocks.count(None))
                count("misses", blocks.count(None))
                for at in (at for at, block in zip(offsets, blocks, strict=True) if not block):
                    size = min(source.aligned(self._block_size), source.size - at)
                    if not self._make_room(size):
                        return None
                    claimed.append(_Block(name, at, memoryview(bytearray(size))))
                    self._store(claimed[-1], source.cache_version)
            run_all(partial(self._fetch, source), _neighbours(claimed))
            return [block for block in blocks if block] + claimed
        finally:
            with self._lock:
                for block in claimed:
                    if block.fetched_at is None:
                        self._drop(block)
                    block.settled.set()

    def _find(self, name: Hashable, version: Hashable, place: _Place) -> _Block | None:
        file = self._files.get(name)
        block = file.blocks.get(place) if file else None
        if file and (file.version != version or (block and self._is_stale(block))):
            self._drop_file(name)
            return None
        if block:
            self._by_use.move_to_end(block)
        return block

    def _fetch(self, source: FileVersion, blocks: list[_Block]) -> None:
        source.fill(blocks[0].offset, [block.data for block in blocks])
        with self._lock:
            for block in blocks:
                block.fetched_at = self._clock()
                block.settled.set()
            self._prune_later()

    def _make_room(self, size: int) -> bool:
        while self.size + size > self._max_bytes:
            victim = next((block for block in self._by_use if block.settled.is_set()), None)
            if victim is None:
                return False
            self._drop(victim)
            count("evictions")
        return True

    def _store(self, block: _Block, version: Hashable) -> None:
        self._files.setdefault(block.file, _File(version)).blocks[block.place] = block
        self._by_use[block] = None
        self.size += len(block.data)

    def _drop(self, block: _Block) -> None:
        if block in self._by_use:
            del self._by_use[block]
            self.size -= len(block.data)
            siblings = self._files[block.file].blocks
            del siblings[block.place]
            if not siblings:
                del self._files[block.file]

    def _drop_file(self, name: Hashable) -> None:
        if file := self._files.get(name):
            for block in list(file.blocks.values()):
                self._drop(block)

    def _is_stale(self, block: _Block) -> bool:
        if self._max_staleness is None or block.fetched_at is None:
            return False
        return self._clock() - block.fetched_at > self._max_staleness

    def remove(self, location: Location) -> None:
        with self._lock:
            self.removals += 1
            self._drop_file(_name(location))

    def flush(self) -> None:
        with self._lock:
            self.removals += 1
            for name in list(self._files):
                self._drop_file(name)

    def prune(self) -> None:
        """Drop every file that has a stale block."""
        with self._lock:
            for name in {block.file for block in self._by_use if self._is_stale(block)}:
                self._drop_file(name)

    def _prune_later(self) -> None:
        """Keep one timer going while there are blocks that can go stale."""
        if self._pruning or self._max_staleness is None or not self._by_use:
            return
        timer = threading.Timer(self._max_staleness / 4, _on_timer, [weakref.ref(self)])
        timer.name, timer.daemon = "tfio-prune", True
        with contextlib.suppress(RuntimeError):  # No thread can start at exit.
            timer.start()
            self._pruning = weakref.finalize(self, _cancel, timer, os.getpid())


def _cancel(timer: threading.Timer, pid: int) -> None:
    if pid == os.getpid():
        timer.cancel()


def _on_timer(reference: weakref.ref[BlockCache]) -> None:
    if cache := reference():
        with cache._lock:
            cache.prune()
            if cache._pruning:
                cache._pruning.detach()
            cache._pruning = None
            cache._prune_later()


def _neighbours(blocks: list[_Block]) -> list[list[_Block]]:
    runs: list[list[_Block]] = []
    end = -1
    for block in blocks:
        if block.offset != end or block.offset - runs[-1][0].offset >= _LARGEST_FETCH:
            runs.append([])
        runs[-1].append(block)
        end = block.offset + len(block.data)
    return runs


class _Caches(dict[tuple[int, int, float | None], BlockCache]):
    """A context's caches, by their settings."""


def cache_for(location: Location) -> BlockCache:
    """Files with the same settings share one cache, so by default there is just one."""
    parameters = (
        location.setting(settings.BLOCK_BYTES),
        location.setting(settings.CACHE_BYTES),
        location.setting(settings.MAX_STALENESS),
    )
    caches = current_context().shared(_Caches)
    return caches.get(parameters) or caches.setdefault(parameters, BlockCache(*parameters))


def forget(location: Location) -> None:
    """Drop a file's blocks after changing it, in case its store's versions are coarse."""
    for cache in list(current_context().shared(_Caches).values()):
        cache.remove(location)


def flush_caches() -> None:
    for cache in list(current_context().shared(_Caches).values()):
        cache.flush()
