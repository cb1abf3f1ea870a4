"""The helper's side of the protocol, fed with requests that the shim would never send."""

import importlib.util
import random
import re
import socket
import subprocess
import sys
import threading

import pytest

import tfio
from tests.bridge import fuzz_wire
from tests.support import needs
from tfio.bridge.helper import dispatch, wire
from tfio.bridge.helper.operations import Operations
from tfio.bridge.helper.wire import FRAME, REQUEST, Op


def test_both_halves_number_the_operations_alike():
    header = (needs.ROOT / "tfio/bridge/shim/wire.h").read_text()
    assert re.findall(r"^  OP_(\w+)", header, re.MULTILINE) == [op.name for op in Op]
    assert re.findall(r"^  FRAME_(\w+)", header, re.MULTILINE) == [f.name for f in wire.Frame]


@pytest.mark.parametrize("seed", range(4 if needs.WHOLE_SUITE else 1))
def test_any_sequence_of_requests_gets_well_formed_replies(seed):
    chance = random.Random(seed)
    codes = set()
    for _ in range(100):
        codes |= fuzz_wire.check(chance.randbytes(chance.randrange(400)))
    assert {0, 5, 9} <= codes


@pytest.mark.exhaustive
def test_atheris_finds_nothing_quickly(tmp_path):
    if not importlib.util.find_spec("atheris"):
        needs.missing("atheris is not installed")
    command = [sys.executable, "-m", fuzz_wire.__name__, "-runs=1500", "-seed=1"]
    command.append(f"-artifact_prefix={tmp_path}/")
    result = subprocess.run(command, cwd=needs.ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def test_a_request_cut_short_at_any_byte_commits_nothing():
    fuzz_wire.clear()
    uri = fuzz_wire.ROOT + b"f"
    opening = REQUEST.pack(Op.OPEN_WRITE, 0, 0, 0, 0, len(uri), 0) + uri
    closing = REQUEST.pack(Op.CLOSE, 0, 1, 0, 0, 0, 4) + b"data"
    for length in range(len(closing) + 1):
        assert not tfio.exists(uri.decode())
        fuzz_wire.replies_to(opening + closing[:length])
    assert tfio.stat(uri.decode()).size == 4


@pytest.mark.parametrize("sizes", [(1 << 60, 0), (0, 1 << 60), (0, wire.LARGEST_APPEND + 1)])
def test_an_absurd_size_ends_the_connection_before_any_bytes_are_awaited(sizes):
    ours, theirs = socket.socketpair()
    with ours:
        ours.settimeout(30)
        threading.Thread(target=dispatch.Dispatch(Operations()).serve, args=(theirs,)).start()
        ours.sendall(REQUEST.pack(Op.APPEND, 0, 1, 0, 0, *sizes))
        assert ours.recv(FRAME.size) == b""
