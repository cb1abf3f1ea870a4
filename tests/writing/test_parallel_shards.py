"""Shards go to a bucket several at a time, within the budget, and in a safe order."""

import contextlib
import gc
import threading

import numpy
import pytest

import tfio
from tests.support.proxy import s3_error
from tfio.io.runtime import buffers
from tfio.writing.replacement import Replacement

KIB = 1 << 10
SHARD = 64 * KIB


def model(count=12):
    return {f"t{i:02}": numpy.full(SHARD, i, "uint8") for i in range(count)}


def in_one_array(arrays):
    """As a reader that fills the same buffer again would give them."""
    reused = numpy.empty(SHARD, "uint8")
    for name, array in arrays.items():
        reused[:] = array
        yield name, reused


SAVES = {
    "mapping": lambda at, arrays: tfio.save_checkpoint(f"{at}/c", arrays, max_shard_bytes=SHARD),
    "pairs": lambda at, arrays: tfio.save_checkpoint(
        f"{at}/c", in_one_array(arrays), max_shard_bytes=SHARD
    ),
    "safetensors": lambda at, arrays: tfio.save_safetensors(
        f"{at}/m.safetensors", arrays, max_shard_bytes=SHARD
    ),
}


def is_shard_upload(request):
    return request.method == "PUT" and request.bytes_up >= SHARD


def is_first(request):
    return ".data-00000-" in request.path


def assert_loads(uri, arrays):
    loaded = tfio.load_checkpoint(uri)
    assert loaded.keys() == arrays.keys()
    assert all(numpy.array_equal(loaded[name], arrays[name]) for name in arrays)


class Meeting:
    """Holds each request that `matches` until `count` have been there at once."""

    def __init__(self, count, matches):
        self.count, self.matches = count, matches
        self.met = threading.Event()
        self.waiting, self.peak_bytes, self.before = [], 0, buffers.borrowed_bytes()

    def __call__(self, request):
        self.peak_bytes = max(self.peak_bytes, buffers.borrowed_bytes() - self.before)
        if self.matches(request):
            self.waiting.append(request)
            if len(self.waiting) >= self.count:
                self.met.set()
            if not self.met.wait(20):
                return s3_error(403, "AccessDenied")
        return None


@pytest.mark.parametrize("kind", SAVES)
def test_shards_are_uploaded_at_once(proxy, kind):
    proxy.rule = meeting = Meeting(11, lambda r: is_shard_upload(r) and not is_first(r))
    assert_loads(SAVES[kind](proxy.root, model()), model())
    assert meeting.met.is_set()


def test_the_shards_of_pairs_are_renamed_at_once(proxy):
    proxy.rule = meeting = Meeting(12, lambda request: "x-amz-copy-source" in request.headers)
    assert_loads(SAVES["pairs"](proxy.root, model()), model())
    assert meeting.met.is_set()


def test_a_shard_too_large_to_gather_ends_while_the_next_begins(proxy):
    tfio.configure(transfer_bytes=3 * SHARD)
    proxy.rule = meeting = Meeting(2, lambda r: is_shard_upload(r) and not is_first(r))
    assert_loads(SAVES["pairs"](proxy.root, model(4)), model(4))
    assert meeting.met.is_set()


@pytest.mark.parametrize("kind", SAVES)
@pytest.mark.parametrize(
    "setting",
    [{"transfer_bytes": 4 * SHARD}, pytest.param({"concurrency": 4}, marks=pytest.mark.exhaustive)],
    ids=str,
)
def test_the_shards_in_flight_keep_to_the_settings(proxy, kind, setting):
    tfio.configure(**setting)
    proxy.rule = meeting = Meeting(2, lambda r: is_shard_upload(r) and not is_first(r))
    uri = SAVES[kind](proxy.root, model(24))
    # With its header, a safetensors shard outgrows one buffer and moves to one twice as large.
    assert 2 * SHARD <= meeting.peak_bytes <= (12 if kind == "safetensors" else 4) * SHARD
    assert_loads(uri, model(24))


@pytest.mark.parametrize("proxy", ["s3", "fake_gcs", "azure"], indirect=True)
def test_a_refused_request_keeps_no_buffer_until_a_collection(proxy):
    def miss_while_holding(buffer):
        assert not tfio.exists(f"{proxy.root}/absent")
        with contextlib.suppress(tfio.NotFoundError):
            tfio.remove(f"{proxy.root}/absent")

    miss_while_holding(None)  # Imports leave cycles of their own.
    gc.disable()
    try:
        before = buffers.borrowed_bytes()
        miss_while_holding(buffers.borrow(SHARD))
        assert buffers.borrowed_bytes() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("budget", [3 * SHARD, 100 * SHARD], ids=["streamed", "gathered"])
def test_no_shard_is_stored_unless_the_first_is(proxy, budget, monkeypatch):
    tfio.configure(transfer_bytes=budget)
    second_is_open, creating = threading.Event(), Replacement.creating

    def noting(self, uri):
        if ".data-00001-" in uri:
            second_is_open.set()
        return creating(self, uri)

    monkeypatch.setattr(Replacement, "creating", noting)

    def rule(request):
        if is_shard_upload(request) and is_first(request):
            second_is_open.wait(20)
            return s3_error(403, "AccessDenied")
        return None

    proxy.rule = rule
    with pytest.raises(tfio.PermissionDeniedError):
        SAVES["mapping"](proxy.root, model())
    assert second_is_open.is_set()
    assert [r for r in proxy.log if r.method == "PUT" and not is_first(r)] == []


@pytest.mark.parametrize(
    "kind",
    [
        "mapping",
        pytest.param("pairs", marks=pytest.mark.exhaustive),
        pytest.param("safetensors", marks=pytest.mark.exhaustive),
    ],
)
def test_a_failed_shard_stops_the_others_and_leaves_the_old_model(proxy, kind, monkeypatch):
    monkeypatch.setattr("tfio.io.runtime.cleanup._SECONDS", 60)  # Or it may end after the check.
    tfio.configure(concurrency=4)
    old = {name: array + 1 for name, array in model(40).items()}
    uri = SAVES[kind](proxy.root, old)
    before = set(tfio.listdir(proxy.root))
    del proxy.log[:]
    refusal = s3_error(403, "AccessDenied")
    proxy.rule = lambda r: refusal if is_shard_upload(r) and "-00002-" in r.path else None
    with pytest.raises(tfio.PermissionDeniedError):
        SAVES[kind](proxy.root, model(40))
    assert sum(map(is_shard_upload, proxy.log)) < 30
    left = set(tfio.listdir(proxy.root)) - before
    assert [tfio.stat(f"{proxy.root}/{name}").size for name in left] in ([], [0])
    assert_loads(uri, old)
