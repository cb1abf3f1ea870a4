"""GET requests for one URL: its redirects, its credentials, and the server's reason to refuse."""

from __future__ import annotations

import contextlib
import html
import re
from collections.abc import Iterable, Mapping
from urllib.parse import SplitResult, quote, urljoin, urlsplit

import tfio
from tfio.plugin import HOST_SETTINGS
from tfio_plugins.settings import text_setting
from tfio_plugins.web.client import ConnectionOptions, Response, send
from tfio_plugins.web.headers import headers_setting
from tfio_plugins.web.proxies import basic_credentials
from tfio_plugins.web.trust import Trust

_MAX_REDIRECTS = 10
_REASON_BYTES = 4096
_REASON_CHARACTERS = 200
_SHORTEST_SECRET = 6
_DEFAULT_PORTS = {"http": 80, "https": 443}
# Each scheme has its own variables, so that a token for https:// is never sent in clear.
SETTINGS = {
    scheme: (
        text_setting("ca_bundle", f"TFIO_{scheme.upper()}_CA_BUNDLE"),
        headers_setting(f"TFIO_{scheme.upper()}_HEADERS"),
    )
    for scheme in _DEFAULT_PORTS
}


def quoted(url: str) -> str:
    """Escape what a URL can't hold, and leave alone the escapes that it has."""
    root, rest = re.split(r"(?<=[^/:])(?=[/?]|$)", url, maxsplit=1)
    return root + quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", rest), safe="%/?&=:@!$'()*+,;")


def is_same_server(first: SplitResult, later: SplitResult) -> bool:
    """The same scheme, host and port, or an upgrade to https on the usual ports."""
    old, new = ((url.scheme, url.port or _DEFAULT_PORTS[url.scheme]) for url in (first, later))
    is_upgrade = (old, new) == (("http", 80), ("https", 443))
    return first.hostname == later.hostname and (old == new or is_upgrade)


def _reason(response: Response, body: bytes, sent: Iterable[str]) -> str:
    """The message in an error's XML, JSON or plain text, less any secret that it echoes."""
    text = body.decode(errors="replace")
    if found := re.search(r'<Message>([^<]+)|"(?:message|error|detail)"\s*:\s*"([^"]+)', text):
        text = html.unescape(found[1] or found[2])
    elif text.lstrip().startswith(("<", "{")) or "\N{REPLACEMENT CHARACTER}" in text:
        text = response.headers.get("X-Error-Message", "")
    for word in re.split(r"[\s&=]", " ".join(sent)):
        if len(word) >= _SHORTEST_SECRET:
            text = text.replace(word, "***")
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


class Resource:
    """Remembers where the URL's redirects ended, until that address fails.

    Another scheme overrides `options`, `credentials` and `refusal`.
    """

    def __init__(self, url: str) -> None:
        self._url = self._target = url
        self._parts = urlsplit(url)

    def get(self, headers: Mapping[str, str]) -> Response:
        """The reply at the end of any redirects, if it is a success."""
        if (target := self._target) != self._url:
            try:
                return self._follow(target, headers)
            except tfio.Error as error:  # Its signature may have expired, or the mirror gone.
                if self._target == target:
                    self._target = self._url
                if isinstance(error, ConnectionError | TimeoutError):
                    raise
        return self._follow(self._target, headers)

    def get_start(self, size: int) -> Response:
        try:
            return self.get({"Range": f"bytes=0-{size - 1}"})
        except tfio.OutOfRangeError:  # An empty file has no first byte.
            return self.get({})

    def options(self) -> ConnectionOptions:
        trust = Trust(ca_file=SETTINGS[self._parts.scheme][0].value(self._url))
        return ConnectionOptions.configured(trust, HOST_SETTINGS, self._url)

    def refusal(self, response: Response, reason: str) -> tfio.Error:
        """The error for a reply that is no success. `reason` is the server's, less any secret."""
        return response.error(reason)

    def credentials(self, url: SplitResult) -> dict[str, str]:
        """The `headers` setting and the login go only to the server that the user named."""
        first, headers = self._parts, dict[str, str]()
        logins = [url]
        if is_same_server(first, url):
            scope = f"{first.scheme}://{first.netloc.rpartition('@')[2]}"
            headers.update(SETTINGS[first.scheme][1].value(scope) or {})
            logins.append(first)
        if login := next((login for login in logins if login.username), None):
            headers["authorization"] = basic_credentials(login)
        return headers

    def _follow(self, url: str, headers: Mapping[str, str]) -> Response:
        scheme, options = self._parts.scheme, self.options()
        for _ in range(_MAX_REDIRECTS):
            parts = urlsplit(url)
            if parts.scheme not in ("https", scheme) or not parts.hostname:
                raise tfio.InvalidArgumentError(f"won't follow a {scheme} request to {url}")
            credentials = self.credentials(parts)
            response = send("GET", url, {**credentials, **headers}, (), options)
            if response.status in (200, 206):
                self._target = url
                return response
            body = b""
            with response, contextlib.suppress(ConnectionError, TimeoutError):
                body = response.read(_REASON_BYTES)
            if response.status not in (301, 302, 303, 307, 308):
                values = [pair.partition("=")[2] for pair in parts.query.split("&")]
                sent = [*credentials.values(), *values, self._parts.password or ""]
                raise self.refusal(response, _reason(response, body, sent)[:_REASON_CHARACTERS])
            url = quoted(urljoin(url, response.headers.get("Location", "")))
            if urlsplit(url).path == parts.path + "/":
                raise IsADirectoryError("is a directory")
        raise tfio.InvalidArgumentError(f"redirects more than {_MAX_REDIRECTS} times")
