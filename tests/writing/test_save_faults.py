"""Saves to S3, with replies that are lost, requests that are late and a silent server."""

import contextlib
import http.client
import signal
import threading

import pytest

import tfio
from tests.support import forks
from tests.support.proxy import Stall, s3_error
from tests.tools.models import loaded_version, make_checkpoint


def save(folder, version):
    make_checkpoint(folder, version, shard_bytes=None)


def is_index_write(request):
    return request.method == "PUT" and request.path.endswith(".index")


def is_delete(request):
    return request.method == "DELETE"


def deliver(proxy, request, body):
    """Send a request to the server, as a gateway that had held it back would."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)) as server:
        server.request(request.method, request.path, body, request.headers)
        return server.getresponse().status


@pytest.mark.parametrize(
    "rivals",
    [
        [2, 0],
        pytest.param([2], marks=pytest.mark.exhaustive),
        pytest.param([1], marks=pytest.mark.exhaustive),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_lost", [is_index_write, is_delete])
def test_a_retry_does_not_undo_the_saves_made_while_its_reply_was_lost(proxy, is_lost, rivals):
    save(proxy.root, 0)
    statuses = []

    def rule(request):
        if not is_lost(request):
            return None
        proxy.rule = lambda request: None
        statuses.append(deliver(proxy, request, request.body))
        for version in rivals:
            save(proxy.root, version)
        return s3_error(504, "GatewayTimeout")

    proxy.rule = rule
    with contextlib.suppress(tfio.AbortedError):
        save(proxy.root, 1)
    assert statuses in ([200], [204])
    assert loaded_version(proxy.root, "ckpt.index") == rivals[-1]


@pytest.mark.parametrize(
    "versions",
    [
        [1, 0],
        pytest.param([1, 2], marks=pytest.mark.exhaustive),
        pytest.param([0, 0], marks=pytest.mark.exhaustive),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_late", [is_index_write, is_delete])
def test_a_request_that_is_carried_out_late_harms_no_later_save(proxy, is_late, versions):
    save(proxy.root, 0)
    held = []

    def rule(request):
        if held or not is_late(request):
            return None
        held.append((request, request.body))
        return s3_error(504, "GatewayTimeout")

    proxy.rule = rule
    for version in versions:
        save(proxy.root, version)
    assert deliver(proxy, *held[0]) in (200, 204, 404, 412)
    assert loaded_version(proxy.root, "ckpt.index") == versions[-1]


_SHARDED_SAVE = """
import sys, tfio
arrays = {name: [1.0] * 100 for name in "abcd"}
tfio.save_checkpoint(sys.argv[1], %s, max_shard_bytes=1)
"""


@pytest.mark.parametrize("tensors", ["arrays", "iter(arrays.items())"])
def test_ctrl_c_ends_a_sharded_save_to_a_silent_server(proxy, tensors):
    save(proxy.root, 0)
    silent = threading.Event()

    def rule(request):
        if request.method == "PUT" and ".data-00002-" in request.path:
            silent.set()
        return Stall() if silent.is_set() else None

    proxy.rule = rule
    with forks.PYTHON.start("-c", _SHARDED_SAVE % tensors, f"{proxy.root}/ckpt") as saver:
        try:
            assert silent.wait(60)
            saver.send_signal(signal.SIGINT)
            assert saver.wait(20) == -signal.SIGINT
        finally:
            saver.kill()
    proxy.rule = lambda request: None
    assert loaded_version(proxy.root, "ckpt.index") == 0
