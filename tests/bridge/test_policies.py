"""Each of the helper's policies alone, around the plain operations and without TensorFlow."""

import contextlib
import dataclasses
import threading

import pytest

import tfio
from tests.bridge.process import wait_until
from tests.support.files import read, write
from tfio.bridge.helper import logs
from tfio.bridge.helper.growing_reader import GrowingReads
from tfio.bridge.helper.loads import Loads
from tfio.bridge.helper.main import POLICIES, with_policies
from tfio.bridge.helper.operations import Operations, Wrapper
from tfio.bridge.helper.ordering import Ordering
from tfio.bridge.helper.wire import Op
from tfio.plugin import Plugin
from tfio_plugins import memory

DATA = "data-00000-of-00001"
TEMPORARY = f"c.part-00000-of-00001.{DATA}.tempstate1"


def put(operations, uri, content):
    with contextlib.closing(operations.open_write(uri, "w")) as writer:
        writer.append(memoryview(content))


def content_of(file, offset=0):
    return b"".join(map(bytes, file.views(offset, 1 << 30)))


def test_a_wrapper_passes_on_every_operation():
    assert {name for name in vars(Operations) if name[0] != "_"} <= set(vars(Wrapper))


@pytest.mark.parametrize("policy", [Wrapper, *POLICIES])
def test_a_checkpoints_renames_end_alike_under_any_one_policy(policy, s3_root):
    operations = policy(Operations())
    names = [TEMPORARY, TEMPORARY.removesuffix(".tempstate1"), f"c.{DATA}"]
    first, second, last = (f"{s3_root}/{name}" for name in names)
    put(operations, first, b"data")
    operations.transfer(first, second, move=True)
    operations.transfer(second, last, move=True)
    assert operations.look_up(Op.LIST, s3_root).body == f"c.{DATA}\0".encode()
    assert content_of(operations.open_read(last)) == b"data"
    operations.delete(Op.DELETE_FILE, last)
    assert not tfio.exists(last)


def test_a_commit_waits_for_an_earlier_delete_of_its_path_and_for_no_other(memory_root):
    deleting, may_finish = threading.Event(), threading.Event()

    class Slow(Operations):
        def delete(self, op, uri):
            deleting.set()
            may_finish.wait(30)
            super().delete(op, uri)

    operations = Ordering(Slow())
    write(uri := f"{memory_root}/d/f", b"old")
    writer = operations.open_write(uri, "w")
    delete = threading.Thread(target=operations.delete, args=(Op.DELETE_FILE, uri))
    commit = threading.Thread(target=writer.close)
    delete.start()
    deleting.wait(30)
    commit.start()
    put(operations, f"{memory_root}/d/f2", b"unrelated")
    assert read(uri) == b"old"
    may_finish.set()
    for thread in (delete, commit):
        thread.join()
    assert read(uri) == b""


def test_a_prefetch_is_used_only_for_the_version_that_it_fetched(s3_root):
    write(uri := f"{s3_root}/variables/variables.{DATA}", b"old")
    operations = Loads(Operations())
    with pytest.raises(tfio.NotFoundError):
        operations.look_up(Op.EXISTS, f"{s3_root}/debug/saved_model_debug_info.pb")
    wait_until(lambda: operations.open_read(uri).reader is operations.open_read(uri).reader)
    write(uri, b"new")
    assert content_of(operations.open_read(uri)) == b"new"


@pytest.mark.parametrize(("later", "more"), [(b"one two", b" two"), (b"ONE two", b"")])
def test_a_reader_follows_growth_but_not_a_replacement(memory_root, later, more):
    write(uri := f"{memory_root}/f", b"one")
    file = GrowingReads(Operations()).open_read(uri)
    assert content_of(file) == b"one"
    write(uri, later)
    assert content_of(file, 3) == more


def test_open_files_outlive_their_scheme():
    (scheme,) = memory.plugin.schemes
    tfio.register(Plugin("brief", [dataclasses.replace(scheme, name="brief")]))
    write(uri := "brief://b/f", b"one")
    operations = with_policies()
    file, writer = operations.open_read(uri), operations.open_write(uri, "w")
    tfio.unregister("brief")
    assert (content_of(file), file.measure()) == (b"one", 3)
    writer.append(memoryview(b"one two"))
    writer.close()
    assert content_of(file, 3) == b" two"


@pytest.mark.parametrize(("size", "pause"), [(10, 1), (1_000_000, 10), (4_000_000, 30)])
def test_a_logs_uploads_pause_by_its_size_unless_it_is_read(s3_root, size, pause):
    pauses = []

    def start_timer(seconds, function):
        pauses.append(seconds)
        return threading.Timer(seconds, function)

    operations = logs.Logs(Operations(), start_timer, now=lambda: 0)
    writer = operations.open_write(uri := f"{s3_root}/log", "a")
    for data in (bytes(size), b"more"):
        writer.append(memoryview(data))
        writer.flush()
    assert (tfio.stat(uri).size, pauses) == (size, [pause])
    assert operations.look_up(Op.STAT, uri).values[0] == size + 4
    writer.close()
