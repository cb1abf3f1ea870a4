"""A request that lags is repeated on another connection, and no other request is."""

import os
import threading

import pytest

import tfio
from tests.faults.wire import listening, read_head
from tests.support.proxy import Slow, Stall
from tfio.io.read.reader import Reader

pytestmark = pytest.mark.hedging
MIB = 1 << 20
CONTENT = os.urandom(16 * MIB)
LAGGARD = 4 * MIB  # Where a range starts.


@pytest.fixture(autouse=True)
def _only_hedging_ends_a_stall(fresh_context):
    tfio.configure(stall_timeout=100, connect_timeout=100)


@pytest.fixture
def path(proxy):
    with tfio.open(f"{proxy.root}/file", "wb") as file:
        file.write(CONTENT)
    proxy.log.clear()
    return f"{proxy.root}/file"


def start_of(request):
    return int(request.headers.get("range", "bytes=-1-")[6:].rpartition("-")[0])


def in_bulk(path):
    with Reader.open(path) as reader:
        reader.read_into(0, memoryview(buffer := bytearray(len(CONTENT))))
    return buffer


def in_order(path):
    with tfio.open(path, "rb") as file:
        return b"".join(iter(lambda: file.read(256 << 10), b""))


def once(fault, applies):
    """A rule with a fault for the first request that it applies to, which is kept in `hit`."""

    def rule(request):
        if applies(request) and rule.hit.setdefault("request", request) is request:
            return fault
        return None

    rule.hit = {}
    return rule


@pytest.mark.parametrize("read", [in_bulk, pytest.param(in_order, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("fault", [Slow(100_000), Stall(0.5), Stall()], ids=repr)
def test_a_lagging_range_goes_on_from_where_it_stands(proxy, path, read, fault):
    proxy.rule = once(fault, lambda request: start_of(request) >= LAGGARD)
    assert read(path) == CONTENT
    laggard = proxy.rule.hit["request"]
    end = laggard.headers["range"].rpartition("-")[2]
    same = [r for r in proxy.log if r.headers.get("range", "").endswith(f"-{end}")]
    assert same[0] is laggard
    assert (start_of(same[1]) > start_of(laggard)) == (fault != Stall())
    assert same[1].headers["if-match"] == laggard.headers["if-match"]
    assert laggard.client_port not in [r.client_port for r in proxy.log[laggard.number + 1 :]]
    assert sum(request.bytes_down for request in proxy.log) < 1.15 * len(CONTENT)


def test_a_repeat_never_reads_a_newer_version(proxy, path):
    def rule(request):
        if start_of(request) >= LAGGARD and replacing.acquire(blocking=False):
            return Stall(0.3)
        if start_of(request) % MIB and start_of(request) > LAGGARD:
            with tfio.open(path, "wb") as file:
                file.write(CONTENT[::-1])
        return None

    replacing, proxy.rule = threading.Lock(), rule
    with pytest.raises(tfio.AbortedError):
        in_bulk(path)


@pytest.mark.parametrize("proxy", ["s3", "fake_gcs", "azure"], indirect=True)
@pytest.mark.parametrize("look", [tfio.stat, lambda path: tfio.listdir(path.rpartition("/")[0])])
def test_a_late_lookup_is_repeated(proxy, look):
    tfio.open(path := f"{proxy.root}/file", "wb").close()
    expected = look(path)
    proxy.rule = once(Stall(), lambda _: True)
    assert look(path) == expected
    stalled, repeat = proxy.log[proxy.rule.hit["request"].number :][:2]
    assert (repeat.method, repeat.path, repeat.query) == (
        stalled.method,
        stalled.path,
        stalled.query,
    )


def test_a_late_handshake_is_repeated(authority):
    def handle(client):
        connections.append(client)
        if len(connections) == 2:
            return done.wait(100)
        with authority.context.wrap_socket(client, server_side=True) as secured:
            read_head(secured)
            secured.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")

    connections, done = [], threading.Event()
    tfio.configure("https", ca_bundle=authority.file)
    with listening(handle) as url:
        for _ in range(2):
            assert tfio.exists(url.replace("http", "https") + "/file")
    done.set()
    assert len(connections) >= 3
