"""A plugin that does nothing about timeouts gets the layers, under the default settings."""

import contextlib
import ctypes
import threading
import uuid
from pathlib import Path

import fsspec
import pytest
from fastcrc import crc32

import tfio
from tests.native.build import compile_library
from tests.support import forks
from tests.support.files import read
from tests.support.waiting import wait_until
from tfio.plugin import (
    Capability,
    Entry,
    Filesystem,
    Plugin,
    RandomAccessFile,
    Scheme,
    Stat,
    WritableFile,
    report_progress,
    retry,
    time_left,
)
from tfio_plugins.adapters import as_plugin
from tfio_plugins.objects import Listed, Object, Store, object_scheme

STALLED, OVERDUE = 31, 121  # Seconds.


class Trap:
    """Logs calls. The next `times` calls of one name let time pass, and block until `released`."""

    def __init__(self, clock):
        self.clock, self.log, self.released = clock, [], threading.Event()
        self.set(None, 0)

    def set(self, name, seconds, times=1):
        self.name, self.seconds, self.times = name, seconds, times

    def __call__(self, name):
        self.log.append(name)
        if name != self.name or not self.times:
            return False
        self.times -= 1
        self.clock.now += self.seconds
        self.released.wait()
        self.log.append(f"late {name}")
        return True


class File(RandomAccessFile):
    def __init__(self, trap, content):
        self.trap, self.content, self.size = trap, content, len(content)

    def read_into(self, offset, buffer):
        is_late = self.trap("read")
        buffer[:] = b"X" * len(buffer) if is_late else self.content[offset : offset + len(buffer)]
        if is_late:
            self.trap.log.append("wrote late")
        return len(buffer)

    def close(self):
        self.trap("close file")


class Output(WritableFile):
    def __init__(self, trap):
        self.trap = trap

    def append(self, data):
        self.trap("append")
        self.trap.log.append(bytes(data))

    def close(self):
        self.trap("commit")

    def abort(self):
        self.trap("abort")


class Plain(Filesystem):
    content, crc32c = b"content", None

    def __init__(self, trap):
        self.trap = trap

    def stat(self, path):
        self.trap("stat")
        return Stat(len(self.content), is_directory=path == "/", crc32c=self.crc32c)

    def open_read(self, path):
        self.trap("open")
        return File(self.trap, self.content)

    def list_dir(self, path):
        self.trap("list")
        yield Entry("file", False)

    def open_write(self, path):
        self.trap("create")
        return Output(self.trap)

    def delete_file(self, path):
        self.trap("delete")


@pytest.fixture
def trap(clock):
    yield (made := Trap(clock))
    made.released.set()


@pytest.fixture(params=[[], [Capability.REMOTE]], ids=["undeclared", "remote"])
def plain(request, trap):
    tables = {"random_access_file": File, "writable_file": Output, "capabilities": request.param}
    tfio.register(Plugin("plain", [Scheme("plain", filesystem := Plain(trap), **tables)]))
    return filesystem


READS = {
    "stat": lambda: tfio.stat("plain:///file").size == 7,
    "list": lambda: tfio.listdir("plain:///") == ["file"],
    "open": lambda: read("plain:///file") == b"content",
    "read": lambda: read("plain:///file") == b"content",
}


@pytest.mark.parametrize("call", READS)
def test_a_read_or_lookup_that_stalls_is_repeated(plain, trap, call):
    trap.set(call, STALLED)
    assert READS[call]()
    assert trap.log.count(call) == 2


@pytest.mark.parametrize("call", READS)
def test_one_that_stays_stuck_fails_by_the_deadline(plain, trap, call):
    trap.set(call, STALLED, times=100)
    with pytest.raises(tfio.DeadlineExceededError, match="no progress for 124"):
        READS[call]()
    assert trap.log.count(call) == 4


def test_one_that_lags_behind_the_others_is_hedged(plain, trap, clock):
    def stat(path):
        if not trap.log.count("lagging"):
            trap.log.append("lagging")
            while not trap.released.wait(0.01):
                clock.now += 0.1
        return Stat(7)

    READS["stat"]()
    plain.stat = stat
    assert READS["stat"]()
    assert clock.now < 30


def test_one_that_reports_progress_may_take_any_time(plain, trap, clock):
    def stat(path):
        trap("slow")
        for _ in range(50):
            clock.now += 10
            report_progress(0, 0)
            trap.released.wait(0.001)
        return Stat(7)

    plain.stat = stat
    assert READS["stat"]() and trap.log == ["slow"]


def test_an_abandoned_read_leaves_the_buffer_alone_and_its_file_open(plain, trap):
    trap.set("read", STALLED)
    with tfio.open("plain:///file", "rb", buffering=0) as file:
        file.readinto(buffer := bytearray(7))
    assert "close file" not in trap.log
    trap.released.set()
    wait_until(lambda: "close file" in trap.log)
    assert buffer == b"content" and "wrote late" in trap.log[: trap.log.index("close file")]


def test_the_close_that_follows_an_abandoned_read_may_send_a_request(plain, trap, monkeypatch):
    monkeypatch.setattr(File, "close", lambda _: retry(lambda: trap("close file"), "plain://"))
    trap.set("read", STALLED)
    READS["read"]()
    trap.released.set()
    wait_until(lambda: "close file" in trap.log)


def test_a_file_is_closed_although_a_traceback_holds_its_failed_read(plain, trap, monkeypatch):
    monkeypatch.setattr(File, "read_into", lambda *_: 1 / 0)
    with pytest.raises(tfio.InternalError) as failure:
        READS["read"]()
    assert failure.tb and trap.log.count("close file") == 1


def test_a_file_that_opens_too_late_is_closed(plain, trap):
    trap.set("open", STALLED)
    READS["open"]()
    trap.released.set()
    wait_until(lambda: trap.log.count("close file") == 2)


def test_an_abandoned_read_in_c_leaves_the_buffer_alone(clock, tmp_path):
    def let_it_stall():
        wait_until(lambda: count("reads"))
        clock.now += STALLED

    def count(name):
        return ctypes.c_int.in_dll(library, name).value

    path = compile_library([Path(__file__).with_name("stuck.c")], tmp_path / "stuck.so")
    tfio.load_library(path)
    library = ctypes.CDLL(path)
    threading.Thread(target=let_it_stall).start()
    with tfio.open("stuck:///file", "rb", buffering=0) as file:
        file.readinto(buffer := bytearray(1000))
    assert count("open_files") == 1
    library.release()
    wait_until(lambda: count("late_writes") and not count("open_files"))
    assert buffer == b"a" * 1000


@pytest.mark.parametrize(
    ("call", "afterwards"),
    [("create", ["abort"]), ("append", [b"data", "abort"]), ("commit", []), ("delete", [])],
)
def test_a_stuck_write_fails_by_the_deadline_and_is_never_repeated(plain, trap, call, afterwards):
    trap.set(call, OVERDUE)
    data = bytearray(b"data")
    with pytest.raises(tfio.DeadlineExceededError, match="may still make the change"):
        with tfio.open("plain:///file", "wb", buffering=0) as file:
            file.write(data)
        tfio.remove("plain:///file")
    data[:] = b"mine"
    trap.released.set()
    wait_until(lambda: trap.log[trap.log.index(call) :] == [call, f"late {call}", *afterwards])


def test_a_large_write_gets_more_time(plain, trap, clock):
    def commit_slowly():
        wait_until(lambda: "commit" in trap.log)
        trap.released.wait(0.05)  # Long enough for the writer to look at the clock.
        trap.released.set()

    trap.set("commit", 2 * OVERDUE)
    threading.Thread(target=commit_slowly).start()
    with tfio.open("plain:///file", "wb") as file:
        file.write(bytes(12 << 20))
    assert trap.log[-1] == "late commit"


def test_a_long_listing_is_neither_repeated_nor_given_up(plain, trap, clock):
    def list_dir(path):
        trap("long list")
        for number in range(1500):
            clock.now += 0.1
            if number % 10 == 0:
                clock.event().wait(0.0002)  # Lets the caller look at the clock.
            yield Entry(str(number), False)
        clock.now += 0.1

    READS["list"]()
    plain.list_dir = list_dir
    assert len(tfio.listdir("plain:///")) == 1500
    assert trap.log.count("long list") == 1


@pytest.mark.parametrize("change", ["copy_file", "delete_tree"])
def test_a_large_copy_or_tree_gets_more_time(plain, trap, clock, monkeypatch, change):
    def stat(path):
        if path == "/new":
            raise FileNotFoundError
        if "began" in trap.log:
            trap.released.wait(0.02)  # Longer than the caller waits before it checks the deadline.
            trap("measured")
        return Stat(1 << 30, is_directory=path != "/file")

    def work(*_):
        trap("began")
        clock.now += 2 * OVERDUE
        wait_until(lambda: "measured" in trap.log)
        trap.released.wait(0.02)
        trap.log.append(time_left() > 0)

    plain.stat = stat
    monkeypatch.setattr(Plain, change, work)
    if change == "copy_file":
        tfio.copy("plain:///file", "plain:///new")
    else:
        tfio.rmtree("plain:///tree")
    assert trap.log.count("began") == 1 and True in trap.log


def test_a_writer_has_one_thread_from_open_to_close(plain):
    local, committed = threading.local(), []

    class Transaction(WritableFile):
        def __init__(self, path):
            local.pending = []

        def append(self, data):
            local.pending.append(bytes(data))

        def close(self):
            committed.append(b"".join(local.pending))

    plain.open_write = Transaction
    with (
        tfio.open("plain:///a", "wb", buffering=0) as first,
        tfio.open("plain:///b", "wb", buffering=0) as second,
    ):
        for _ in range(20):
            first.write(b"a")
            second.write(b"b")
    assert committed == [b"b" * 20, b"a" * 20]


def test_a_store_of_the_kit_gets_them(trap):
    class One(Store):
        def head(self, key):
            return Object(key, 7, 1, "1") if key == "file" else None

        def read(self, key, offset, size):
            trap("read")
            return b"content"[offset : offset + size]

        def list(self, start, end, limit):
            return [Listed(key, 7) for key in ["file"] if start <= key < end]

        def put(self, write, data, condition):
            return str(trap("put"))

        def delete(self, key, version):
            pass

    tfio.register(Plugin("one", [object_scheme("one", One)]))
    trap.set("read", STALLED)
    assert read("one://bucket/file") == b"content"
    trap.set("put", OVERDUE)
    with pytest.raises(tfio.DeadlineExceededError):
        tfio.open("one://bucket/file", "wb").close()
    assert trap.log.count("put") == 1


def test_an_fsspec_filesystem_gets_them(trap):
    class Stuck(fsspec.AbstractFileSystem):
        protocol = f"stuck{uuid.uuid4().hex}"

        def info(self, path, **_):
            trap("info")
            return {"name": path, "size": 7, "type": "file"}

    tfio.register(as_plugin(Stuck.protocol, Stuck()))
    trap.set("info", OVERDUE, times=100)
    with pytest.raises(tfio.DeadlineExceededError):
        tfio.stat(f"{Stuck.protocol}://file")


def test_whole_reads_are_checked_against_the_checksum_that_stat_gives(plain):
    plain.crc32c = crc32.iscsi(b"content")
    assert read("plain:///file") == b"content"
    plain.content = b"cOntent"
    with pytest.raises(tfio.DataLossError):
        read("plain:///file")


def test_a_file_is_checked_although_another_had_no_checksum(plain):
    assert read("plain:///old") == b"content"
    plain.crc32c = crc32.iscsi(b"cOntent")
    with pytest.raises(tfio.DataLossError):
        read("plain:///new")


@pytest.mark.parametrize("plain", [[]], indirect=True)
def test_abandoned_threads_are_bounded(plain, trap):
    trap.set("stat", OVERDUE, times=1000)
    with pytest.raises(tfio.ResourceExhaustedError, match="stuck"):
        for _ in range(300):
            with contextlib.suppress(tfio.DeadlineExceededError):
                tfio.stat("plain:///file")
    assert len(trap.log) == 256
    trap.set(None, 0)
    trap.released.set()

    def has_recovered():
        with contextlib.suppress(tfio.ResourceExhaustedError):
            return READS["stat"]()

    wait_until(has_recovered)


def test_an_abandoned_thread_does_not_hold_up_the_exit():
    code = """
import threading, tfio
from tfio.plugin import *
class Stuck(Filesystem):
    def stat(self, path):
        threading.Event().wait()
tfio.register(Plugin("stuck", [Scheme("stuck", Stuck)]))
tfio.configure(deadline=0.01)
tfio.stat("stuck:///file")"""
    assert "DeadlineExceededError" in forks.PYTHON.run("-c", code).stderr
