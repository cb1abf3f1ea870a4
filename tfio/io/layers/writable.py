"""The layers around a file that is being written."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tfio.core.interface import WritableFile
from tfio.core.location import Location
from tfio.io.layers.bucket import current_uri
from tfio.io.layers.worker import BYTES_PER_TIMEOUT, Writes

T = TypeVar("T")
_LARGEST_PART = 128 << 20  # What an `append` may be sending of what it has gathered.


class RemoteWritableFile(WritableFile):
    """Tells the file's requests which prefix they concern."""

    def __init__(self, location: Location, file: WritableFile) -> None:
        self._uri, self._file = location.uri, file

    def _run(self, step: Callable[[], T]) -> T:
        token = current_uri.set(self._uri)
        try:
            return step()
        finally:
            current_uri.reset(token)

    def append(self, data: memoryview) -> None:
        self._run(partial(self._file.append, data))

    def tell(self) -> int:
        return self._run(self._file.tell)

    def note_origin(self, version: str) -> None:
        self._run(partial(self._file.note_origin, version))

    def flush(self) -> None:
        self._run(self._file.flush)

    def sync(self) -> None:
        self._run(self._file.sync)

    def close(self) -> None:
        self._run(self._file.close)

    def abort(self) -> None:
        self._run(self._file.abort)


class WritableFileOnWorker(RemoteWritableFile):
    """A call that is stuck fails by the deadline. The file is aborted if that call ever ends."""

    def __init__(self, location: Location, file: WritableFile, writes: Writes) -> None:
        """`writes` has opened the file."""
        super().__init__(location, file)
        self._writes = writes
        self._unsynced = 0  # Any call may be the one that sends these bytes.

    def _run(self, step: Callable[[], T], most: int = sys.maxsize) -> T:
        return super()._run(partial(self._writes.run, step, lambda: min(most, self._unsynced)))

    def append(self, data: memoryview) -> None:
        for start in range(0, len(data), BYTES_PER_TIMEOUT):
            # A copy, since a call that is left behind must not see the caller's memory again.
            piece = memoryview(bytearray(data[start : start + BYTES_PER_TIMEOUT]))
            self._unsynced += len(piece)
            self._run(partial(self._file.append, piece), _LARGEST_PART)

    def sync(self) -> None:
        super().sync()
        self._unsynced = 0

    def close(self) -> None:
        super().close()
        self._writes.release_thread()

    def abort(self) -> None:
        if unfinished := self._writes.unfinished:
            unfinished.afterwards(self._file.abort)
        else:
            self._unsynced = 0
            super().abort()
        self._writes.release_thread()
