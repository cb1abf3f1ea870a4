"""Writing a checkpoint's shards to a remote store, several at once.

Tensors are still taken in order, in the caller's thread. A small shard is gathered there and sent
in the background. A large one is streamed, and only its end is left to the background.
"""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from tfio.io.runtime.buffers import transfer_budget
from tfio.io.runtime.pool import Task
from tfio.io.write.overlap import Overlap
from tfio.io.write.writer import Writer
from tfio.writing.save_values import TensorBytes

Creating = Callable[[str], contextlib.AbstractContextManager[Writer]]


def append(writer: Writer, part: TensorBytes) -> None:
    writer.append(part.data)
    part.require_unchanged()


class ParallelShards:
    """With `copies`, a part may change once the next is asked for, as a generator's array may."""

    def __init__(self, creating: Creating, overlap: Overlap, limit: int, *, copies: bool) -> None:
        self._creating, self._overlap, self._limit, self._copies = creating, overlap, limit, copies
        self._weight = 2 if copies else 1  # The writer makes a copy of its own.
        self._first: Task[None] | None = None

    def write(self, uri: str, parts: Iterator[TensorBytes]) -> None:
        self._overlap.make_room(self._weight * self._limit)
        gathered: deque[TensorBytes] = deque()
        size, most = 0, transfer_budget() // 4
        for part in parts:
            size += len(part.data)
            is_copied = self._copies and size <= most
            gathered.append(part._replace(data=bytes(part.data)) if is_copied else part)
            del part  # before the next one is made
            if size > most:
                self._stream(uri, size, gathered, parts)
                return
        self._overlap.make_room(self._weight * size)
        self._start(self._weight * size, partial(self._send, uri, gathered, self._first))

    def _start(self, size: int, write: Callable[[], None]) -> None:
        task = self._overlap.start(size, write)
        self._first = self._first or task

    def _send(self, uri: str, gathered: deque[TensorBytes], first: Task[None] | None) -> None:
        self._overlap.check()
        with self._creating(uri) as writer:
            while gathered:
                self._overlap.check()
                append(writer, gathered.popleft())
            self._wait_to_commit(first)

    def _stream(
        self, uri: str, size: int, gathered: deque[TensorBytes], rest: Iterator[TensorBytes]
    ) -> None:
        self._overlap.make_room(max(size, self._limit))
        with contextlib.ExitStack() as opened:
            writer = opened.enter_context(self._creating(uri))
            while gathered:
                append(writer, gathered.popleft())
            for part in rest:
                self._overlap.raise_failure()
                append(writer, part)
                size += len(part.data)
                del part
            self._start(size, partial(self._finish, opened.pop_all(), self._first))

    def _finish(self, opened: contextlib.ExitStack, first: Task[None] | None) -> None:
        with opened:
            self._wait_to_commit(first)

    def _wait_to_commit(self, first: Task[None] | None) -> None:
        # The first shard claims the number in the names. It decides between racing saves, and
        # after a failure it keeps the next save from names that a late delete may reach.
        if first:
            first.result()
        self._overlap.check()
