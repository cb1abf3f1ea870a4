"""http:// and https://, read-only. These URIs are URLs, with escapes and perhaps a query."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

import tfio
from tfio.plugin import (
    Capability,
    Checksum,
    Filesystem,
    Plugin,
    RandomAccessFile,
    Scheme,
    Stat,
    count_transfer,
)
from tfio_plugins.web.client import Response
from tfio_plugins.web.digests import checksum_of
from tfio_plugins.web.ranges import range_header, read_range, replaced
from tfio_plugins.web.resource import SETTINGS, Resource, quoted
from tfio_plugins.web.tls_fill import NATIVE_TLS_STATUS

_LEADING_BYTES = 64 << 10


def _validators(response: Response) -> tuple[str | None, str | None]:
    return response.headers.get("ETag"), response.headers.get("Last-Modified")


def _checksum(response: Response, asked: int) -> Checksum | None:
    """From the reply to a request for the first `asked` bytes."""
    extent = response.content_range()
    return checksum_of(response, response.status == 200 or bool(extent and extent[1] <= asked))


def _body(response: Response) -> Iterator[bytes]:
    while data := response.read(1 << 20):
        count_transfer(read=len(data))
        yield data


class HttpFile(RandomAccessFile):
    def __init__(self, url: str, leading: int = _LEADING_BYTES) -> None:
        self._resource = Resource(url)
        self._spool = None
        with self._resource.get_start(leading) as response:
            self._validators = etag, _ = _validators(response)
            self.version = etag if etag and not etag.startswith("W/") else None
            self.content_encoding = response.headers.get("Content-Encoding")
            self._checksum = _checksum(response, leading)
            extent = response.content_range()
            if response.status == 206 and extent and extent[0] == 0:
                self.size = extent[1]
                self.leading_bytes = response.read(leading)
                return
            if response.status == 206:
                raise tfio.DataLossError(f"{response.origin} did not send the range asked for")
            # The server ignores ranges, so fetch the file once rather than once for each read.
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115
            self._spool.writelines(_body(response))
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
            if _validators(response) != self._validators:
                raise replaced()
            return read_range(response, self.size, offset, buffers)

    def checksum(self) -> Checksum | None:
        return self._checksum

    def close(self) -> None:
        if self._spool:
            self._spool.close()


class HttpFilesystem(Filesystem):
    uses_host = True
    uses_urls = True
    cooperative = True

    def translate_name(self, uri: str) -> str:
        scheme, _, rest = uri.partition("://")
        address, mark, query = rest.partition("?")
        host = address.partition("/")[0]
        path = super().translate_name(f"{scheme}:///{address.removeprefix(host)}")
        return quoted(f"{scheme.lower()}://{host}{path}{mark}{query}") if host else path

    def stat(self, path: str) -> Stat:
        if urlsplit(path).path == "/" and not urlsplit(path).query:
            Resource(path).get_start(1).close()
            return Stat(is_directory=True)
        try:
            response = Resource(path).get_start(1)  # Not HEAD, which a signed URL does not allow.
        except IsADirectoryError:
            return Stat(is_directory=True)
        with response:
            extent = response.content_range()
            size = extent[1] if extent else sum(map(len, _body(response)))
            return Stat(size, response.modified_ns(), checksum=_checksum(response, 1))

    def open_read(self, path: str, *, prefetch_bytes: int = 0) -> RandomAccessFile:
        return HttpFile(path, prefetch_bytes or _LEADING_BYTES)


plugin = Plugin(
    "http",
    [
        Scheme(
            name,
            HttpFilesystem,
            random_access_file=HttpFile,
            capabilities=[Capability.REMOTE],
            settings=[*SETTINGS[name], NATIVE_TLS_STATUS],
        )
        for name in ("http", "https")
    ],
)
