"""A body lands in many buffers byte for byte, with the loop in C and without it."""

import random
import socket
import struct
import threading

import pytest

import tfio
from tests.faults.wire import listening, read_head
from tfio.plugin import Transfer
from tfio_plugins.web import channels, fill
from tfio_plugins.web.client import ConnectionOptions, send
from tfio_plugins.web.trust import Trust

BODY = random.Random(0).randbytes(400_000)
HEAD = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(BODY)
UNTOUCHED = b"\xaa"

pytestmark = pytest.mark.usefixtures("fresh_context")


@pytest.fixture(params=[True, False], ids=["native", "python"])
def get(request, monkeypatch):
    steps, step = [], fill.Fill.step
    monkeypatch.setattr(fill.Fill, "step", lambda *given: steps.append(None) or step(*given))
    if not request.param:
        for module in (channels, fill):
            monkeypatch.setattr(module, "library", lambda: None)
    yield lambda url, stall=10: send("GET", url, {}, (), ConnectionOptions(Trust(), 5, stall))
    assert bool(steps) == request.param


def scattered(size, seed):
    """Buffers of `size` bytes in all, some empty, and the memory that they lie in with gaps."""
    luck = random.Random(seed)
    cuts = sorted(luck.choices(range(size + 1), k=luck.choice([0, 3, 3000])))
    memory = memoryview(bytearray(UNTOUCHED * (size + len(cuts) + 1)))
    extents = zip([0, *cuts], [*cuts, size], strict=True)
    return [memory[start + n : end + n] for n, (start, end) in enumerate(extents)], memory


def test_whole_bodies_follow_each_other_on_one_connection(context, get):
    connections = []

    def handle(client):
        connections.append(client)
        while read_head(client):
            client.sendall(HEAD + BODY)

    with listening(handle, context) as url:
        for seed in range(12):
            size = len(BODY) - seed % 2 * 1234
            buffers, memory = scattered(size, seed)
            with get(url) as response:
                assert response.read_into(buffers) == size
                assert b"".join(buffers) + response.read(len(BODY)) == BODY
            assert bytes(memory) == b"".join(bytes(buffer) + UNTOUCHED for buffer in buffers)
    assert len(connections) == 1


@pytest.mark.parametrize("ending", ["close", "reset", "stall"])
def test_a_broken_body_counts_what_arrived_and_its_connection_is_dropped(context, get, ending):
    answered, done, connections = threading.Event(), threading.Event(), []

    def handle(client):
        connections.append(client)
        read_head(client)
        client.sendall(HEAD + BODY[:50_000])
        (done if ending == "stall" else answered).wait(60)
        if ending == "reset":
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    buffers, _ = scattered(len(BODY), 1)
    with listening(handle, context) as url:
        with get(url, stall=0.3 if ending == "stall" else 10) as response:
            answered.set()
            count = response.read_into(buffers)
            with pytest.raises(
                tfio.DeadlineExceededError if ending == "stall" else ConnectionError
            ):
                response.read(1)
        done.set()
        get(url).close()
    assert count == 50_000 or (ending == "reset" and 0 < count < 50_000)
    assert b"".join(buffers) == BODY[:count] + UNTOUCHED * (len(BODY) - count)
    assert len(connections) == 2


@pytest.mark.parametrize("ending", ["rest", "close", "stall"])
def test_a_body_that_flows_past_several_checks_is_counted_exactly(context, ending, monkeypatch):
    monkeypatch.setattr(Transfer, "flowing_seconds", 60)
    done, pieces = threading.Event(), 12

    def handle(client):
        read_head(client)
        client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(whole))
        for _ in range(pieces):
            client.sendall(BODY)
            done.wait(0.01)  # The loop's own clock can't be replaced.
        if ending == "stall":
            done.wait(60)
        elif ending == "rest":
            client.sendall(BODY)

    whole = BODY * (pieces + 1)
    buffers, _ = scattered(len(whole), 1)
    options = ConnectionOptions(Trust(), 5, 1 if ending == "stall" else 30)
    with listening(handle, context) as url:
        with send("GET", url, {}, (), options) as response:
            count = response.read_into(buffers)
        done.set()
    assert count == len(whole) - len(BODY) * (ending != "rest")
    assert b"".join(buffers) == whole[:count] + UNTOUCHED * (len(whole) - count)


def test_a_body_that_ends_with_its_connection_is_read_whole(context):
    def handle(client):
        read_head(client)
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + BODY)

    with listening(handle, context) as url:
        for native_tls in (True, False):
            options = ConnectionOptions(Trust(), 5, 10, native_tls)
            with send("GET", url, {}, (), options) as response:
                assert [response.read(1 << 20) for _ in range(2)] == [BODY, b""]
