"""Checking small reads of a file whose signature has only a few digests, or one."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter

from tfio.io.read.blocks import SHA256_BYTES, cut_into_blocks, expecting, mismatch
from tfio.io.read.reader import Reader
from tfio.io.runtime.jobs import raise_if_stopped
from tfio.io.runtime.pool import InheritedTaskError, StoppedTaskError, Task


@dataclass(frozen=True, eq=False, repr=False)
class LargeShards:
    """A first pass hashes a shard, and keeps the state of the hash after each block.

    A later read is right if it leads from the state before it to the state after it.
    """

    uri: str
    size: int
    shard_bytes: int
    digests: bytes
    authority: str
    block_bytes: int = 1 << 20
    _passes: dict[int, Task[dict[int, hashlib._Hash]]] = field(default_factory=dict)

    def check(self, offset: int, buffers: Sequence[memoryview]) -> None:
        pieces = cut_into_blocks(buffers, offset, self.shard_bytes)
        for shard, group in itertools.groupby(pieces, itemgetter(0)):
            states, start = self.first_pass(shard), offset
            running = states[start].copy()
            for _, piece in group:
                running.update(piece)
                offset += len(piece)
            if running.digest() != states[offset].digest():
                raise mismatch(start, offset, self.authority)

    def first_pass(self, shard: int) -> dict[int, hashlib._Hash]:
        """The states by offset. Threads share one pass, and one that failed is not kept."""
        while True:
            raise_if_stopped()
            with expecting(None):
                task = self._passes.setdefault(shard, Task(partial(self._hash, shard)))
            try:
                return task.result()
            except BaseException as error:
                self._passes.pop(shard, None)
                if not isinstance(error, StoppedTaskError | InheritedTaskError):
                    raise

    def _hash(self, shard: int) -> dict[int, hashlib._Hash]:
        offset = start = shard * self.shard_bytes
        end = min(start + self.shard_bytes, self.size)
        running = hashlib.sha256()
        states = {start: running.copy()}
        with Reader.open(self.uri) as file:
            file.skip_checksum()
            views = file.views(start, end - start)
            for _, piece in cut_into_blocks(views, start, self.block_bytes):
                running.update(piece)
                offset += len(piece)
                if offset == end or not offset % self.block_bytes:
                    states[offset] = running.copy()
            if offset < end or not self.digests.startswith(running.digest(), shard * SHA256_BYTES):
                file.drop_cached()
                raise mismatch(start, end, self.authority)
        return states
