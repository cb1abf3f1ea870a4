"""Uploads pass a part that lags, repeat it where that is safe, and follow the concurrency."""

import contextlib
import hashlib
import http.client
import math
import os
import threading
from urllib.parse import urlencode

import numpy
import pytest

import tfio
from tests.support.files import read, write
from tests.support.proxy import Reply, Stall, s3_error
from tests.support.waiting import wait_until
from tfio_plugins.objects import writer
from tfio_plugins.s3.duplicates import PartDuplicates

MIB = 1 << 20
CONTENT = os.urandom(36 * MIB)  # Five parts.


@pytest.fixture(autouse=True)
def _long_stalls(fresh_context):
    tfio.configure(stall_timeout=600)  # So that only a repeat ends a stall.


def is_part(request):
    return "partNumber" in request.query or request.query.get("comp") == "block"


def parts(proxy):
    return list(filter(is_part, proxy.log))


def deliver(proxy, request, body):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)) as server:
        target = f"{request.path}?{urlencode(request.query)}"
        server.request(request.method, target, body, request.headers)
        return server.getresponse().status


@pytest.mark.parametrize("proxy", ["minio", "azure"], indirect=True)
@pytest.mark.parametrize(
    "lands", ["before the commit", pytest.param("after it", marks=pytest.mark.exhaustive)]
)
@pytest.mark.hedging
def test_a_lagging_part_is_sent_again_and_its_duplicate_changes_nothing(proxy, lands):
    tfio.configure(concurrency=2)
    held, statuses = [], []
    content = CONTENT[: 32 * MIB]  # A shorter last part would have no peers to lag behind.

    def rule(request):
        if is_part(request) and parts(proxy).index(request) == 3:
            held.append((request, request.body))
            return Stall()
        if held and request.method in ("PUT", "POST") and not is_part(request):
            statuses.extend([deliver(proxy, *held[0])] if lands == "before the commit" else [])
        return None

    proxy.rule = rule
    write(path := f"{proxy.root}/file", content)
    version, (laggard, body) = tfio.stat(path).version, held[0]
    assert any(r.query == laggard.query and r.client_port != laggard.client_port for r in proxy.log)
    assert (statuses or [deliver(proxy, laggard, body)]) in ([200], [201], [404])
    assert tfio.stat(path).version == version
    assert read(path) == content


@pytest.mark.parametrize("etags_are_md5", [True, False])
@pytest.mark.hedging
def test_a_part_is_repeated_only_where_a_duplicate_would_get_its_etag(
    proxy, monkeypatch, etags_are_md5
):
    monkeypatch.setattr(writer, "FIRST_PART_BYTES", 1000)
    tfio.configure(concurrency=1)
    repeated = threading.Event()

    def rule(request):
        if not is_part(request):
            return s3_error(403, "AccessDenied") if "uploadId" in request.query else None
        if request.query["partNumber"] == "6":
            is_first = sum(r.query == request.query for r in proxy.log) == 1
            repeated.wait(20 if etags_are_md5 else 0.7) if is_first else repeated.set()
        digest = hashlib.md5(request.body if etags_are_md5 else os.urandom(8)).hexdigest()
        return Reply(200, headers={"ETag": f'"{digest}"'})

    proxy.rule = rule
    with pytest.raises(tfio.PermissionDeniedError):
        write(f"{proxy.root}/file", CONTENT[:7000])
    assert repeated.is_set() == etags_are_md5


def test_what_one_encryption_or_store_showed_does_not_hold_for_another():
    usual, r2 = PartDuplicates(None), PartDuplicates("https://account.r2.cloudflarestorage.com")
    for each in (usual, r2):
        each.learn(("AES256", None), memoryview(b"part"), hashlib.md5(b"part").hexdigest())
    assert usual.are_harmless(("AES256", None))
    assert not usual.are_harmless(("aws:kms", None))
    assert not r2.are_harmless(("AES256", None))


def test_later_parts_pass_one_that_is_slow(proxy):
    tfio.configure(concurrency=2)
    last_is_sent, passed = threading.Event(), []

    def rule(request):
        if request.query.get("partNumber") == "5":
            last_is_sent.set()
        if request.query.get("partNumber") == "1":
            passed.append(last_is_sent.wait(20))

    proxy.rule = rule
    write(f"{proxy.root}/file", CONTENT)
    assert set(passed) == {True}  # The slow part may have been sent again.
    assert read(f"{proxy.root}/file") == CONTENT


class Crowd:
    """Notes how many parts are at the server. Each waits briefly for `enough` to be there.

    After the first `alone` parts, one waits for a second however long that takes.
    """

    def __init__(self, enough, alone=math.inf):
        self.present, self.counts, self.enough, self.full = set(), [], enough, threading.Event()
        self.alone = alone

    def __call__(self, request):
        if is_part(request):
            self.present.add(request.number)
            self.counts.append(len(self.present))
            if len(self.present) >= self.enough:
                self.full.set()
            if len(self.counts) > self.alone:
                wait_until(lambda: max(self.counts) > 1)
            self.full.wait(0.2)
            self.present.remove(request.number)


def test_an_upload_follows_the_limit_as_it_changes(proxy, monkeypatch):
    proxy.rule = crowd = Crowd(4, alone=2)
    monkeypatch.setattr(writer, "current_concurrency", lambda _: 1 if len(crowd.counts) < 2 else 3)
    write(f"{proxy.root}/file", CONTENT)
    assert crowd.counts[:2] == [1, 1]
    assert 2 <= max(crowd.counts) <= 3


def test_an_upload_slows_down_for_a_store_that_throttles(proxy, no_pauses):
    crowd = Crowd(7)
    proxy.rule = lambda r: (
        s3_error(503, "SlowDown") if r.number < 16 and r.number % 4 != 3 else None
    )
    for _ in range(4):
        tfio.exists(f"{proxy.root}/file")
    proxy.rule = crowd
    write(f"{proxy.root}/file", CONTENT * 2)
    assert max(crowd.counts) <= 6  # of nine


def test_an_explicit_concurrency_limits_the_parts_of_all_shards_together(proxy):
    tfio.configure(concurrency=4)
    proxy.rule = crowd = Crowd(5, alone=0)
    arrays = dict.fromkeys("abcd", numpy.frombuffer(CONTENT[: 9 * MIB], "uint8"))
    tfio.save_safetensors(f"{proxy.root}/m.safetensors", arrays, max_shard_bytes=1)
    assert 1 < max(crowd.counts) <= 4
