"""A child that is forked while another thread holds something. An alarm ends one that hangs."""

import pytest

from tests.support import forks

PRELUDE = """
import os, signal, sys, threading, tfio
from tfio.plugin import *
parent, reached, resume = os.getpid(), threading.Event(), threading.Event()
def hold():
    if os.getpid() == parent:
        reached.set()
        resume.wait()
def meanwhile(work):
    threading.Thread(target=work, daemon=True).start()
    assert reached.wait(20)
def in_child(work):
    if not (pid := os.fork()):
        signal.alarm(10)
        try:
            print(work())
        except tfio.Error as error:
            print(error.code)
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0
"""
SLOW_SCHEME = """
class File(RandomAccessFile):
    def __init__(self, path):
        self.content = open(path, "rb").read()
        self.size, self.version = len(self.content), "1"
    def read_into(self, offset, buffer):
        if offset >= held_from:
            hold()
        buffer[:] = self.content[offset : offset + len(buffer)]
        return len(buffer)
class Slow(Filesystem):
    def stat(self, path):
        return tfio.stat(os.path.basename(path))
    def open_read(self, path):
        return File(os.path.basename(path))
scheme = Scheme("slow", Slow, random_access_file=File, capabilities=[Capability.REMOTE])
tfio.register(Plugin("slow", [scheme]))
"""


@pytest.fixture
def output_of(tmp_path):
    def run(code):
        ended = forks.PYTHON.run("-c", PRELUDE + code, cwd=tmp_path)
        assert (ended.returncode, ended.stderr) == (0, "")
        return ended.stdout.split()

    return run


def test_a_fork_waits_for_an_import_that_tfio_began(output_of, tmp_path):
    (tmp_path / "once.py").write_text("import __main__\n__main__.runs += 1\n__main__.hold()")
    assert output_of("""
sys.path.append(".")
runs = 0
submit(lambda: __import__("once"))
reached.wait()
os.register_at_fork(before=resume.set)
in_child(lambda: __import__("once") and runs)""") == ["1"]


def test_a_child_goes_on_with_an_iterator_of_records(output_of):
    assert output_of(f"""{SLOW_SCHEME}
with tfio.RecordWriter("records") as writer:
    for _ in range(20):
        writer.write(bytes(1 << 20))
held_from = 5 << 20
records = tfio.read_records("slow://bucket/records")
next(records)
assert reached.wait(20)
in_child(lambda: list(records) == [bytes(1 << 20)] * 19)""") == ["True"]


def test_a_child_goes_on_with_a_stream_of_tensors(output_of):
    assert output_of(f"""{SLOW_SCHEME}
import numpy
tfio.save_checkpoint("model", {{str(n): numpy.full(1 << 17, n) for n in range(6)}})
tfio.configure(transfer_bytes="6MiB")
held_from = 2 << 20
tensors = tfio.open_checkpoint("slow://bucket/model.index").stream()
next(tensors)
assert reached.wait(20)
in_child(lambda: sum(int(array[-1]) for _, array in tensors))""") == ["15"]


def test_a_child_reads_a_file_that_another_thread_was_reading(output_of):
    assert output_of(f"""{SLOW_SCHEME}
with open("text", "w") as file:
    file.write("0123456789")
held_from = 4
idle, busy = (tfio.open("slow://bucket/text", "rb") for _ in range(2))
idle.read(3)
tfio.configure(cache_bytes=0)
busy.seek(4)
meanwhile(busy.read)
in_child(lambda: busy.seek(8) and busy.read().decode() + idle.read().decode())""") == ["893456789"]


def test_a_child_can_not_disturb_its_parents_writers(output_of):
    assert output_of("""
with tfio.open("update", "w+b") as file, tfio.RecordWriter("records", "gzip") as writer:
    file.write(b"first")
    file.flush()
    writer.write(b"record")
    meanwhile(lambda: writer._lock.acquire() and hold())
    in_child(lambda: writer.write(b"child"))
    in_child(lambda: file.seek(0) or file.read(1))
    writer._lock.release()
    file.write(b"-second")
print(open("update").read(), *tfio.read_records("records"))""") == [
        *["FAILED_PRECONDITION"] * 2,
        "first-second",
        "b'record'",
    ]


def test_a_child_computes_a_cached_property_that_another_thread_was_computing(output_of):
    assert output_of("""
from tfio.core.fork import cached_property
class Lazy:
    @cached_property
    def value(self):
        return hold() or 7
meanwhile(lambda: Lazy().value)
in_child(lambda: Lazy().value)""") == ["7"]


def test_a_child_configures_while_its_parent_was_configuring(output_of):
    assert output_of("""
tfio.core.settings.observers.append(lambda values: hold())
meanwhile(lambda: tfio.configure(deadline=1))
in_child(lambda: tfio.configure(deadline=2))""") == ["None"]


def test_a_child_has_no_client_or_count_of_its_parents(output_of):
    assert output_of("""
client = retry(lambda: bucket_for("s3://lab").shared(object), "s3://lab")
in_child(lambda: bucket_for("s3://lab").shared(object) is client or tfio.stats().requests)""") == [
        "0"
    ]


def test_a_child_makes_its_own_value_and_leaves_its_parents_open(output_of):
    assert output_of("""
class Connection:
    def __init__(self):
        self.pid = os.getpid()
    def __del__(self):
        closed.append(self.pid)
closed, made, slow = [], PerProcess(Connection), PerProcess(lambda: hold() or "own")
assert made.get() is made.get()
meanwhile(slow.get)
in_child(lambda: f"{made.get().pid != parent} {closed} {slow.get()}")""") == ["True", "[]", "own"]


def test_every_handler_runs_whatever_another_raises():
    ended = forks.PYTHON.run(
        "-c",
        """
import dataclasses, os
from tfio.plugin import reset_after_fork
ran = []
@dataclasses.dataclass
class Owner:  # These are equal, and can't be hashed.
    error: type | None
    def after_fork(self):
        ran.append(self)
        if self.error:
            raise self.error("the connection is closed already")
owners = [Owner(error) for error in (None, OSError, None, SystemExit, None)]
for owner in owners:
    reset_after_fork(owner)
if not os.fork():
    print(len(ran), flush=True)
    os._exit(0)
os.wait()""",
    )
    assert ended.stdout == "5\n" and "closed already" in ended.stderr
