"""A file at one commit, read by tfio's own client."""

from __future__ import annotations

from urllib.parse import SplitResult, quote, urlsplit

import tfio
from tfio.plugin import HOST_SETTINGS, Checksum, Stat
from tfio_plugins.hf import errors
from tfio_plugins.hf.hub import Hub
from tfio_plugins.hf.names import Place
from tfio_plugins.web.client import ConnectionOptions, Response
from tfio_plugins.web.file import WebFile
from tfio_plugins.web.resource import Resource, is_same_server
from tfio_plugins.web.trust import Trust


class _Download(Resource):
    """The Hub serves a small file itself, and redirects to a presigned URL for a large one."""

    def __init__(self, hub: Hub, place: Place) -> None:
        super().__init__(
            f"{hub.endpoint}/{place.url_path}/resolve/{place.revision}/{quote(place.inner)}"
        )
        self._hub, self._place = hub, place

    def options(self) -> ConnectionOptions:
        return ConnectionOptions.configured(Trust(), HOST_SETTINGS, f"hf:/{self._place.path}")

    def credentials(self, url: SplitResult) -> dict[str, str]:
        return self._hub.headers() if is_same_server(urlsplit(self._hub.endpoint), url) else {}

    def refusal(self, response: Response, reason: str) -> tfio.Error:
        status, headers = response.status, response.headers
        if status in (404, 410) and headers.get("X-Error-Code") != "RepoNotFound":
            return response.error("for a file that the Hub had listed", tfio.AbortedError)
        if not is_same_server(urlsplit(self._hub.endpoint), urlsplit(str(response.origin))):
            return response.error(reason)
        has_token = "authorization" in self._hub.headers()
        return errors.refusal(self._place, status, headers, reason, has_token=has_token)


class HubFile(WebFile):
    """Opening it follows the redirect, so that its ranges don't each count against a rate limit."""

    def __init__(self, hub: Hub, place: Place, stat: Stat, leading: int) -> None:
        super().__init__(_Download(hub, place), leading)
        self._stat, self.version = stat, stat.digest
        if self.size != stat.size:
            self.close()
            raise tfio.DataLossError(f"the Hub lists {stat.size:,} bytes, and sends {self.size:,}")

    def is_replaced_in(self, response: Response) -> bool:
        return False  # A commit never changes, although each of the Hub's caches has its own ETag.

    def checksum(self) -> Checksum | None:
        return self._stat.checksum
