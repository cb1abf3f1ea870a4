"""One HTTP request, with every network failure converted to a tfio error."""

from __future__ import annotations

import contextlib
import http.client
import io
import re
import socket
import ssl
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_to_datetime, parsedate_tz
from typing import Any, Self
from urllib.parse import urlsplit

from urllib3.exceptions import HTTPError

import tfio
from tfio.plugin import Setting, Transfer, current_context, delay_retry, report_throttling
from tfio_plugins.web.channels import HEADER_BUFFER, cut_short
from tfio_plugins.web.connections import Exchange, Origin, Route, route_to
from tfio_plugins.web.trust import Trust

Body = Sequence[bytes | memoryview]

_LARGEST_REPLY = 32 << 20
# An endpoint that has never answered is more likely mistyped than restarting.
_BRIEF_RETRY_SECONDS = 3.0
# A 400 is transient only when S3 passes on KMS's throttling.
_THROTTLING_STATUSES = (400, 429, 503)

_ERROR_FOR_STATUS: dict[int, type[tfio.Error]] = {
    401: tfio.UnauthenticatedError,
    403: tfio.PermissionDeniedError,
    404: tfio.NotFoundError,
    405: tfio.UnimplementedError,
    409: tfio.AbortedError,
    410: tfio.NotFoundError,
    412: tfio.AbortedError,
    413: tfio.ResourceExhaustedError,
    416: tfio.OutOfRangeError,
    501: tfio.UnimplementedError,
    507: tfio.ResourceExhaustedError,
    **dict.fromkeys((408, 429, 500, 502, 503, 504), tfio.UnavailableError),
}


@dataclass(frozen=True)
class ConnectionOptions:
    trust: Trust
    connect_timeout: float
    stall_timeout: float
    native_tls: bool = True
    hedging: bool = False

    @classmethod
    def configured(cls, trust: Trust, settings: Mapping[str, Setting[Any]], uri: str) -> Self:
        names = ("connect_timeout", "stall_timeout", "native_tls", "hedging")
        return cls(trust, *(settings[name].value(uri) for name in names))


def error_kind(status: int) -> type[tfio.Error]:
    fallback = tfio.InvalidArgumentError if 400 <= status < 500 else tfio.UnknownError
    return _ERROR_FOR_STATUS.get(status, fallback)


def briefly_unavailable(message: str) -> tfio.UnavailableError:
    """A transient error that is retried for only a few seconds."""
    error = tfio.UnavailableError(message)
    error.retry_for = _BRIEF_RETRY_SECONDS
    return error


class Response:
    """Closing it keeps the connection for reuse if the body was read to its end."""

    def __init__(self, route: Route, exchange: Exchange) -> None:
        self._route = route
        self._pooled = exchange.pooled
        self._channel = exchange.channel
        self._raw = raw = exchange.raw
        self._closed = False
        self.origin = route.origin
        self.status, self.reason = raw.status, raw.reason
        self.headers = raw.headers
        self.body = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        finished = self._raw.length == 0 or (self._raw.chunked and self._raw.isclosed())
        self._raw.close()
        broken = self._channel.failure or self._channel.upload_cut
        is_slow = self._channel.transfer.is_slow
        if finished and not self._raw.will_close and not broken and not is_slow:
            self._pooled.release_conn()
        self._pooled.close()

    def read(self, size: int) -> bytes:
        """Up to `size` bytes, and fewer only where the body truly ends."""
        try:
            content = self._raw.read(size)
        except http.client.HTTPException as error:
            raise self._interruption() from error
        if len(content) < size and (self._raw.length or self._channel.failure):
            raise self._interruption()
        return content

    def load(self) -> Self:
        """Read the whole body into `body`, and close."""
        with self:
            self.body = self.read(_LARGEST_REPLY)
        return self

    def read_into(self, buffers: Sequence[memoryview]) -> int:
        """Fill the buffers, or as much as arrives. Raises if next to nothing does."""
        size = sum(map(len, buffers))
        total = start = 0
        try:
            with self._channel.transfer.resumable(size):
                total = self._fill_natively(buffers, size)
                for buffer in buffers if total < size else ():
                    if total < (end := start + len(buffer)):
                        total += self._raw.readinto(buffer[total - start :])
                        if total < end:
                            break
                    start = end
            if self._raw.chunked:
                self._raw.read(1)  # The closing chunk, so that the connection can be reused.
        except http.client.HTTPException:
            self._channel.failure = self._channel.failure or cut_short()
        has_stalled = isinstance(self._channel.failure, TimeoutError)
        if not total or (has_stalled and Transfer.is_trickle(total)):
            raise self._interruption()
        return total

    def _fill_natively(self, buffers: Sequence[memoryview], size: int) -> int:
        """Read past http.client, if the body is known to hold that much, with no framing."""
        raw = self._raw
        if raw.length is None or raw.length < size or not self._channel.can_fill(size):
            return 0
        if not (head := raw.read1(HEADER_BUFFER)):  # This empties its buffer.
            return 0
        total = self._channel.fill(head, buffers, size)
        raw.length -= total - len(head)
        return total

    def content_range(self) -> tuple[int, int] | None:
        """Where this part of the body starts in the whole, and the size of the whole."""
        match = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", self.headers.get("Content-Range", ""))
        if self.status == 206 and match:
            return int(match[1]), int(match[2])
        length = self.headers.get("Content-Length", "")
        return (0, int(length)) if self.status == 200 and length.isdecimal() else None

    def modified_ns(self) -> int:
        modified = self.headers.get("Last-Modified")
        return int(parsedate_to_datetime(modified).timestamp()) * 10**9 if modified else 0

    def error(self, detail: str = "", kind: type[tfio.Error] | None = None) -> tfio.Error:
        """The error that this status stands for."""
        kind = kind or error_kind(self.status)
        if kind is tfio.UnavailableError and self.status in _THROTTLING_STATUSES:
            report_throttling()
        return kind(f"{self.origin} answered {self.status} {detail or self.reason}")

    def _interruption(self) -> tfio.Error:
        self._channel.failure = self._channel.failure or cut_short()
        return _network_error(self._route, self._channel.failure)


class _ResponseInMemory(Response):
    """What a context's `transport` answered."""

    def __init__(
        self, origin: Origin, status: int, headers: Mapping[str, str], body: bytes
    ) -> None:
        self.origin, self.status, self.reason, self.body = origin, status, "", b""
        self.headers = http.client.HTTPMessage()
        for name, value in headers.items():
            self.headers[name] = value
        self._content = io.BytesIO(body)

    def close(self) -> None:
        self._content.close()

    def read(self, size: int) -> bytes:
        return self._content.read(size)

    def read_into(self, buffers: Sequence[memoryview]) -> int:
        if count := sum(map(self._content.readinto, buffers)):
            return count
        raise cut_short()


def _root_cause(error: BaseException) -> BaseException:
    """What urllib3 wrapped."""
    while isinstance(error, HTTPError):
        inner = next((a for a in error.args if isinstance(a, Exception)), error.__cause__)
        if inner is None:
            break
        error = inner
    return error


def _proxy_refusal(route: Route, status: int) -> tfio.Error:
    message = f"the proxy {route.proxy} answered {status} to a request for {route.origin}"
    if status in (401, 407):
        return tfio.UnauthenticatedError(f"{message}: check the user and password in its URL")
    if _ERROR_FOR_STATUS.get(status) is not tfio.UnavailableError:
        # Never "absent" or "permission denied", which would say something about the file.
        return tfio.UnauthenticatedError(message)
    return tfio.UnavailableError(message) if route.has_answered else briefly_unavailable(message)


def _network_error(route: Route, cause: BaseException) -> tfio.Error:
    if isinstance(cause, tfio.Error):
        return cause
    if refusal := re.match(r"Tunnel connection failed: (\d+)", str(cause)):
        return _proxy_refusal(route, int(refusal[1]))
    if isinstance(cause, ssl.SSLCertVerificationError):
        return tfio.UnauthenticatedError(
            f"the certificate of {route} is not trusted: {cause.verify_message}"
        )
    if isinstance(cause, TimeoutError):
        return tfio.DeadlineExceededError(f"{route} stopped answering")
    if isinstance(cause, UnicodeError):
        return tfio.InvalidArgumentError(f"{route} is not a valid address")
    message = f"the connection to {route} failed: {getattr(cause, 'strerror', None) or cause}"
    hopeless = ConnectionRefusedError | socket.gaierror | ssl.SSLError | http.client.BadStatusLine
    if not route.has_answered and isinstance(cause, hopeless):
        return briefly_unavailable(message)
    return tfio.UnavailableError(message)


def _retry_after(headers: http.client.HTTPMessage) -> float:
    """Seconds, or 0 if the header is absent or garbled. A date is read by the server's clock."""
    text = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return float(text)
    with contextlib.suppress(ValueError, OverflowError):
        if then := parsedate_tz(text):
            now = parsedate_tz(headers.get("Date", ""))
            return mktime_tz(then) - (mktime_tz(now) if now else time.time())
    return 0


def _send_until_answered(
    route: Route,
    method: str,
    headers: Mapping[str, str],
    exchange: Exchange,
    connect_timeout: float,
) -> Response:
    """Send the request, and again on another connection for as long as it lags."""
    transfer = exchange.transfer
    while True:
        try:
            route.send(method, headers, exchange, transfer.connect_timeout(connect_timeout))
            break
        except (HTTPError, OSError) as error:
            # A frame that held the error would keep its callers' buffers until a collection.
            traceback.clear_frames(error.__traceback__)
            if not transfer.should_repeat(_root_cause(error)):
                raise _network_error(route, _root_cause(error)) from None
    response = Response(route, exchange)
    if response.status == 407 and route.forwards:
        response.close()
        raise _proxy_refusal(route, response.status)
    route.has_answered = True
    return response


def send(
    method: str, url: str, headers: Mapping[str, str], body: Body, options: ConnectionOptions
) -> Response:
    """Send a request to a URL that is already quoted."""
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    origin = Origin(parts.scheme, parts.hostname or "", port)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    given = {name.lower() for name in headers}
    defaults = {"Host": parts.netloc.rpartition("@")[2], "User-Agent": "tfio"}
    if method in ("PUT", "POST"):
        defaults["Content-Length"] = str(sum(map(len, body)))
    headers = {n: value for n, value in defaults.items() if n.lower() not in given} | {**headers}
    if re.search(r"[^!-~]", target) or re.search(r"[^ -~\x80-\xff]", "".join(headers.values())):
        # http.client would refuse too, but with the value, which may be a secret, in its message.
        raise tfio.InvalidArgumentError(
            "a setting or credential holds a character that HTTP forbids"
        )
    kind = (str(origin), method, "Range" in headers) if options.hedging else None
    upload = None if method in ("GET", "HEAD") else sum(map(len, body))
    transfer = Transfer(options.stall_timeout, kind, upload)
    if transport := current_context().transport:
        response: Response = _ResponseInMemory(
            origin, *transport(method, url, headers, b"".join(body))
        )
    else:
        route = route_to(origin, options.trust, options.native_tls)
        if route.forwards:
            target = f"http://{defaults['Host']}{target}"
        exchange = Exchange(target, body, transfer)
        response = _send_until_answered(route, method, headers, exchange, options.connect_timeout)
    if _ERROR_FOR_STATUS.get(response.status) is tfio.UnavailableError:
        delay_retry(_retry_after(response.headers))
    elif method in ("PUT", "POST") and "Content-Length" not in response.headers:
        transfer.allow_keep_alive()
    return response
