"""The mirror under signals, kills, rivals and a failing disk."""

import contextlib
import errno
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import psutil
import pytest

import tfio
from tests.cli.running import PROGRAM, ok
from tests.support import forks, needs
from tests.support.proxy import Stall, s3_error
from tests.tools.models import make_model
from tests.versions.support import SHARD, Watcher, leftovers, served

AS_FIRST_PROCESS = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]


def running(*arguments):
    return forks.PYTHON.start("-m", "tfio", "mirror", *arguments)


@contextlib.contextmanager
def running_as_first_process(*arguments):
    if not shutil.which("unshare") or subprocess.call([*AS_FIRST_PROCESS, "true"]):
        needs.missing("this system gives no PID namespaces")
    command = [*AS_FIRST_PROCESS, *PROGRAM, "mirror", *map(str, arguments)]
    with subprocess.Popen(command, text=True, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def test_watch_outlasts_a_failure_and_ends_on_sigterm(proxy, tmp_path):
    make_model(f"{proxy.root}/1", 1)
    make_model(f"{proxy.root}/next", 2)
    with running(proxy.root, tmp_path, "--watch", 0.05, "--keep", 1, "--json") as mirror:
        assert json.loads(mirror.stdout.readline())["added"] == ["1"]
        proxy.rule = lambda request: s3_error(403, "AccessDenied")
        assert "trying again every 0.05 s" in mirror.stderr.readline()
        assert served(tmp_path) == {1: 1}
        proxy.rule = lambda request: None
        tfio.copytree(f"{proxy.root}/next", f"{proxy.root}/2")
        while json.loads(mirror.stdout.readline())["versions"] != ["2"]:
            pass
        mirror.send_signal(signal.SIGTERM)
        assert mirror.wait() == 0
    assert served(tmp_path) == {2: 2}


@pytest.mark.parametrize(
    "start, options, number, status",
    [
        (running, [], signal.SIGTERM, 143),
        (running, ["--watch", 9], signal.SIGINT, 130),
        (running, ["--watch", 9], signal.SIGTERM, 0),
        (running_as_first_process, ["--watch", 9], signal.SIGTERM, 0),
    ],
)
def test_a_signal_ends_a_stalled_download(proxy, tmp_path, start, options, number, status):
    make_model(f"{proxy.root}/1", 1)
    stalled = threading.Event()

    def stall(request):
        if request.method == "GET" and request.path.endswith(SHARD):
            stalled.set()
            return Stall(0.5)

    proxy.rule = stall
    with start(proxy.root, tmp_path, *options) as mirror:
        assert stalled.wait(60)
        process = psutil.Process(mirror.pid)
        (process if start is running else process.children()[0]).send_signal(number)
        assert (mirror.wait(60), mirror.stderr.read()) == (status, "")
    assert (served(tmp_path), leftovers(tmp_path)) == ({}, [])


@pytest.mark.parametrize("kills", [30, pytest.param(200, marks=pytest.mark.exhaustive)])
def test_a_server_sees_no_partial_version_whenever_the_mirror_is_killed(tmp_path, kills):
    forks.PYTHON.run("-m", "tests.versions.kills", tmp_path, kills, check=True)


def test_everything_is_synced_before_the_rename_and_the_rename_before_a_removal(
    memory_root, tmp_path, monkeypatch
):
    make_model(f"{memory_root}/1", 1)
    ok("mirror", memory_root, tmp_path)
    make_model(f"{memory_root}/2", 2)
    synced, fsync = {}, os.fsync

    def note(descriptor):
        fsync(descriptor)
        synced.setdefault(os.fstat(descriptor).st_ino, []).append(sorted(served(tmp_path)))

    monkeypatch.setattr(os, "fsync", note)
    ok("mirror", memory_root, tmp_path, "--keep", 1)
    for path in (tmp_path / "2", *(tmp_path / "2").rglob("*")):
        assert set(map(tuple, synced[path.stat().st_ino])) == {(1,)}, path
    assert synced[tmp_path.stat().st_ino] == [[1, 2], [2]]


def test_mirrors_of_one_folder_take_turns_and_download_once(s3_root, tmp_path):
    make_model(f"{s3_root}/1", 1)
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda _: Watcher(s3_root, tmp_path).poll(), range(4)))
    assert [(report.error, report.versions) for report in reports] == [(None, ["1"])] * 4
    assert sum(len(report.added) for report in reports) == 1


def test_without_locks_or_exchange_a_rival_spoils_nothing(memory_root, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "no locks")

    def run_a_rival(done, total):
        if not rivals:
            rivals.append(Watcher(memory_root, tmp_path).poll())

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr("tfio.writing.swap.exchange", lambda *_: False)
    watcher, rivals = Watcher(memory_root, tmp_path), []
    for content in (1, 2):
        make_model(f"{memory_root}/1", content)
        assert watcher.poll(300, progress=run_a_rival).error
        assert (rivals.pop().added, served(tmp_path)) == (["1"], {1: content})
        assert (watcher.poll().error, leftovers(tmp_path)) == (None, [])


def test_a_full_disk_keeps_the_old_version(memory_root, tmp_path, monkeypatch):
    make_model(f"{memory_root}/1", 1)
    watcher, pwrite = Watcher(memory_root, tmp_path), os.pwrite
    watcher.poll()
    make_model(f"{memory_root}/2", 2)

    def fill_up(descriptor, *arguments):
        if os.readlink(f"/proc/self/fd/{descriptor}").endswith(SHARD):
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(descriptor, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", fill_up)
        assert isinstance(watcher.poll().error, tfio.ResourceExhaustedError)
    assert (served(tmp_path), leftovers(tmp_path)) == ({1: 1}, [])
    assert watcher.poll().added == ["2"]


def peak_memory(base, folder, elements):
    """Of a process, before and after it mirrors a model that is one tensor."""
    make_model(f"{base}/1", 1)
    tfio.rmtree(f"{base}/1/variables")
    tfio.save_checkpoint(f"{base}/1/variables/variables", {"a": numpy.zeros(elements)})
    code = f"""
from tfio.cli.main import main
import tfio.versions.mirror
print(open("/proc/self/status").read())
assert main(["mirror", {base!r}, {str(folder)!r}]) == 0
print(open("/proc/self/status").read())"""
    printed = forks.PYTHON.run("-c", code, check=True).stdout
    tfio.rmtree(base)
    assert Path(folder, "1", SHARD).stat().st_size == elements * 8
    return [int(size) << 10 for size in re.findall(r"VmHWM:\s*(\d+)", printed)]


def test_memory_follows_the_transfer_budget_and_not_the_model(local_root, tmp_path, monkeypatch):
    monkeypatch.setenv("TFIO_TRANSFER_BYTES", "16MiB")
    before, after = peak_memory(local_root, tmp_path / "folder", 128 << 17)
    assert after - before < 80 << 20


@pytest.mark.exhaustive
def test_memory_stays_under_512_mb_for_one_tensor_that_is_larger(s3_root, tmp_path):
    assert peak_memory(s3_root, tmp_path, 560 << 17)[1] < 512e6


@pytest.mark.exhaustive  # docs/serving.md takes the same path in every run.
def test_the_example_serves_each_version_and_the_rollback():
    finished = forks.TENSORFLOW.run(needs.ROOT / "examples" / "serve_from_mirror.py", check=True)
    answers = re.findall(r"version (\d) answers (\S+)", finished.stdout)
    assert answers == [("1", "20.0"), ("2", "30.0"), ("1", "20.0")], finished.stderr
