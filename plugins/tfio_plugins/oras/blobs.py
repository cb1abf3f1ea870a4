"""A blob, read by range. Its manifest gives its size and digest, so opening it costs no request."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import IO

import tfio
from tfio.plugin import Checksum, PerProcess, RandomAccessFile, count_transfer, verify_stream
from tfio_plugins.oras.client import Endpoint
from tfio_plugins.oras.references import Repository
from tfio_plugins.web.client import Response
from tfio_plugins.web.ranges import range_header, read_range

_STEP_BYTES = 1 << 20
_WRONG_SIZE = "the blob does not have the size that its manifest gives"


def checksum_in(digest: str) -> Checksum:
    algorithm, _, value = digest.partition(":")
    return Checksum(algorithm, bytes.fromhex(value))


class Blob(RandomAccessFile):
    def __init__(self, repository: Repository, digest: str, size: int) -> None:
        self.size, self.version, self._checksum = size, digest, checksum_in(digest)
        self._endpoint = PerProcess(lambda: Endpoint(repository, f"blobs/{digest}"))
        self._copying = PerProcess(threading.Lock)
        self._copy: IO[bytes] | None = None

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return self.read_scattered(offset, [buffer])

    def read_scattered(self, offset: int, buffers: Sequence[memoryview]) -> int:
        while not self._copy:
            with self._copying.get():  # Wait for a copy that is being made.
                if self._copy:
                    break
            with self._get(offset, buffers) as response:
                if (response.content_range() or (0, self.size))[1] != self.size:
                    raise tfio.DataLossError(_WRONG_SIZE)
                if response.status == 206:
                    return read_range(response, self.size, offset, buffers)
                self._keep_whole(response)
        return os.preadv(self._copy.fileno(), buffers[:1024], offset)

    def _get(self, offset: int, buffers: Sequence[memoryview]) -> Response:
        try:
            return self._endpoint.get().get(range_header(offset, buffers))
        except tfio.NotFoundError as error:
            raise tfio.AbortedError("the blob has been removed from the registry") from error
        except tfio.OutOfRangeError as error:
            raise tfio.DataLossError(_WRONG_SIZE) from error

    def _keep_whole(self, response: Response) -> None:
        """The registry ignores ranges, so one thread fetches the blob for all."""

        def pieces() -> Iterator[memoryview]:
            for done in range(0, self.size, _STEP_BYTES):
                if not (data := response.read(min(_STEP_BYTES, self.size - done))):
                    return
                count_transfer(read=len(data))
                yield memoryview(data)

        if (lock := self._copying.get()).acquire(blocking=False):
            try:
                if not self._copy:
                    copy = tempfile.TemporaryFile()  # noqa: SIM115
                    try:
                        copy.writelines(verify_stream(pieces(), self.size, self._checksum))
                        copy.flush()
                    except BaseException:
                        copy.close()
                        raise
                    self.is_fetched, self._copy = True, copy
            finally:
                lock.release()

    def checksum(self) -> Checksum:
        return self._checksum

    def close(self) -> None:
        if self._copy:
            self._copy.close()
