"""A file at a URL, read by ranges."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence

import tfio
from tfio.plugin import Checksum, RandomAccessFile, count_transfer
from tfio_plugins.web.client import Response
from tfio_plugins.web.digests import checksum_of
from tfio_plugins.web.ranges import range_header, read_range, replaced
from tfio_plugins.web.resource import Resource

LEADING_BYTES = 64 << 10


def _validators(response: Response) -> tuple[str | None, str | None]:
    return response.headers.get("ETag"), response.headers.get("Last-Modified")


def checksum_in(response: Response, asked: int) -> Checksum | None:
    """From the reply to a request for the first `asked` bytes."""
    extent = response.content_range()
    return checksum_of(response, response.status == 200 or bool(extent and extent[1] <= asked))


def body_of(response: Response) -> Iterator[bytes]:
    while data := response.read(1 << 20):
        count_transfer(read=len(data))
        yield data


class WebFile(RandomAccessFile):
    cooperative = True

    def __init__(self, resource: Resource, leading: int = LEADING_BYTES) -> None:
        self._resource = resource
        self._spool = None
        with self._resource.get_start(leading) as response:
            self._validators = etag, _ = _validators(response)
            self.version = etag if etag and not etag.startswith("W/") else None
            self.content_encoding = response.headers.get("Content-Encoding")
            self._checksum = checksum_in(response, leading)
            extent = response.content_range()
            if response.status == 206 and extent and extent[0] == 0:
                self.size = extent[1]
                self.leading_bytes = response.read(leading)
                return
            if response.status == 206:
                raise tfio.DataLossError(f"{response.origin} did not send the range asked for")
            # The server ignores ranges, so fetch the file once rather than once for each read.
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115
            self._spool.writelines(body_of(response))
            self._spool.flush()
            self.size, self.is_fetched = self._spool.tell(), True

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return self.read_scattered(offset, [buffer])

    def read_scattered(self, offset: int, buffers: Sequence[memoryview]) -> int:
        if self._spool:
            return os.preadv(self._spool.fileno(), buffers[:1024], offset)
        try:
            response = self._resource.get(range_header(offset, buffers))
        except (tfio.NotFoundError, tfio.OutOfRangeError) as error:
            raise replaced() from error
        with response:
            if self.is_replaced_in(response):
                raise replaced()
            return read_range(response, self.size, offset, buffers)

    def is_replaced_in(self, response: Response) -> bool:
        return _validators(response) != self._validators

    def checksum(self) -> Checksum | None:
        return self._checksum

    def close(self) -> None:
        if self._spool:
            self._spool.close()
