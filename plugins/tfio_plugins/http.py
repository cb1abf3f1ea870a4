"""http:// and https://, read-only. These URIs are URLs, with escapes and perhaps a query."""

from __future__ import annotations

from urllib.parse import urlsplit

from tfio.plugin import Capability, Filesystem, Plugin, RandomAccessFile, Scheme, Stat
from tfio_plugins.web.file import LEADING_BYTES, WebFile, body_of, checksum_in
from tfio_plugins.web.resource import SETTINGS, Resource, quoted
from tfio_plugins.web.tls_fill import NATIVE_TLS_STATUS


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
            size = extent[1] if extent else sum(map(len, body_of(response)))
            return Stat(size, response.modified_ns(), checksum=checksum_in(response, 1))

    def open_read(self, path: str, *, prefetch_bytes: int = 0) -> RandomAccessFile:
        return WebFile(Resource(path), prefetch_bytes or LEADING_BYTES)


plugin = Plugin(
    "http",
    [
        Scheme(
            name,
            HttpFilesystem,
            random_access_file=WebFile,
            capabilities=[Capability.REMOTE],
            settings=[*SETTINGS[name], NATIVE_TLS_STATUS],
        )
        for name in ("http", "https")
    ],
)
