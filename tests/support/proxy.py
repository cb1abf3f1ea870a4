"""An HTTP proxy that records requests and injects the faults that real servers can't be asked for.

Set `proxy.rule` to a function of a `Request`. It returns None to pass the request on, or a fault.
It runs on the request's own thread, so it may also sleep, replace an object or kill a process.

`proxy_to` turns hedging off, so that the log has each request once. The `proxy` fixture keeps the
default, unless its test reads the log and is not marked `hedging`.
"""

import contextlib
import http.client
import http.server
import socket
import struct
import threading
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.hedging import without_hedging
from tests.support.servers import serving
from tfio.plugin import current_context


@dataclass
class Request:
    number: int
    method: str
    path: str
    query: dict
    headers: dict = field(repr=False)
    body: bytes = field(repr=False)
    bytes_up: int = 0
    bytes_down: int = 0
    status: int | None = None
    client_port: int = 0  # It tells connections apart.


@dataclass(frozen=True)
class Reply:
    """Answer without asking the server."""

    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Reset:
    """Reset the connection after this fraction of the reply's body."""

    after: float = 0.5


@dataclass(frozen=True)
class ShortBody:
    """Close the connection cleanly after this fraction of the reply's body."""

    after: float = 0.5


@dataclass(frozen=True)
class Stall:
    """Go silent after this fraction of the reply's body, or before asking the server."""

    after: float | None = None


@dataclass(frozen=True)
class Slow:
    """Send the reply's body at this rate."""

    bytes_per_second: float


@dataclass(frozen=True)
class LostReply:
    """The server does the work, and the client never hears of it."""


@dataclass(frozen=True)
class Drop:
    """Hang up without asking the server."""


def s3_error(status, code):
    return Reply(status, f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode())


class Proxy:
    def __init__(self, port):
        self.upstream_port = port
        self.rule = lambda request: None
        self.log = []
        # The one-off probe of a bucket's preconditions is kept apart, unless a test is about it.
        self.sees_probes = False
        self.url = self.root = None
        self.lock = threading.Lock()
        self.released = threading.Event()  # Set it to end every stall.


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    proxy = upstream = None

    def log_message(self, *_):
        pass

    def finish(self):
        if self.upstream:
            self.upstream.close()
        super().finish()

    def relay(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            self.close_connection = True
            return
        target = urlsplit(self.path)
        query = dict(parse_qsl(target.query, keep_blank_values=True))
        headers = {name.lower(): value for name, value in self.headers.items()}
        if "/.tfio-part-probe-" in target.path and not self.proxy.sees_probes:
            unlogged = Request(-1, self.command, target.path, query, headers, b"")
            return self.answer(unlogged, *self.ask_upstream(body))
        with self.proxy.lock:
            request = Request(
                len(self.proxy.log),
                self.command,
                unquote(target.path),
                query,
                headers,
                body,
                length,
                client_port=self.client_address[1],
            )
            self.proxy.log.append(request)
        fault = self.proxy.rule(request)
        body, request.body = request.body, b""  # A rule may have damaged it; the log drops it.
        if isinstance(fault, Reply):
            headers = {"Content-Length": len(fault.body), **fault.headers}
            return self.answer(request, fault.status, headers.items(), fault.body)
        if fault not in (Drop(), Stall()):
            status, headers, content = self.ask_upstream(body)
            if fault is None:
                return self.answer(request, status, headers, content)
            if isinstance(fault, Slow):
                return self.answer_slowly(request, status, headers, content, fault.bytes_per_second)
            if fault != LostReply() and content:
                self.answer(request, status, headers, content[: int(len(content) * fault.after)])
        if isinstance(fault, Stall):
            self.proxy.released.wait(120)
        if isinstance(fault, Reset):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
        self.close_connection = True

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def ask_upstream(self, body):
        headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        for fresh in (self.upstream is None, True):
            if fresh:
                self.upstream = http.client.HTTPConnection("127.0.0.1", self.proxy.upstream_port)
            try:
                self.upstream.request(self.command, self.path, body or None, headers)
                reply = self.upstream.getresponse()
                break
            except ConnectionError:  # The server may have closed an idle connection.
                self.upstream.close()
                if fresh:
                    raise
        content = reply.read()
        dropped = ("transfer-encoding", "connection")
        headers = [(n, v) for n, v in reply.getheaders() if n.lower() not in dropped]
        if "Content-Length" not in reply.headers:
            headers.append(("Content-Length", len(content)))
        return reply.status, headers, content

    def answer(self, request, status, headers, content):
        content = b"" if self.command == "HEAD" else content
        request.status, request.bytes_down = status, len(content)
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def answer_slowly(self, request, status, headers, content, rate):
        self.answer(request, status, headers, b"")
        step = int(rate / 50)
        try:
            for start in range(0, len(content), step):
                request.bytes_down += self.wfile.write(content[start : start + step])
                self.proxy.released.wait(1 / 50)
        except OSError:
            self.close_connection = True


@contextlib.contextmanager
def proxy_to(port, tls_context=None, *, hedging=False):
    proxy = Proxy(port)
    with (
        contextlib.nullcontext() if hedging else without_hedging(),
        serving(type("Handler", (_Handler,), {"proxy": proxy}), tls_context) as proxy.url,
    ):
        try:
            yield proxy
        finally:
            proxy.released.set()
            current_context().reset()  # Another proxy may get this port.
