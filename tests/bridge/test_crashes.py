"""Either process is killed, or forks."""

import multiprocessing
import os
import signal
import threading

import numpy
import psutil
import pytest

import tfio
from tests.bridge.process import has_ended, helpers_of, wait_until
from tests.support import servers
from tests.support.files import read, write
from tests.support.proxy import Stall


@pytest.mark.core_workflow
def test_a_killed_helper_fails_open_files_and_the_next_call_works(tensorflow, s3_root, memory_root):
    root = s3_root
    write(f"{root}/old", b"old")
    write(f"{root}/large", bytes(2 << 20))

    @tensorflow
    def _(tf):
        gfile = tf.io.gfile
        reader, writer = gfile.GFile(f"{root}/large", "rb"), gfile.GFile(f"{root}/old", "w")
        reader.read(1)
        writer.write("new")
        tf.io.write_file(f"{memory_root}/f", "lost")
        for _ in range(3):
            (helper,) = helpers_of(os.getpid())
            helper.kill()
            assert gfile.exists(f"{root}/old")
            assert not helper.is_running()  # Not even as a zombie.
        assert not gfile.exists(f"{memory_root}/f")
        with pytest.raises(tf.errors.UnavailableError, match=r"large: tfio's helper process died"):
            reader.read()
        with pytest.raises(tf.errors.UnavailableError, match=r"old: tfio's helper process died"):
            writer.close()

    assert read(f"{root}/old") == b"old"


def test_a_helper_killed_during_a_call_ends_that_call(tensorflow, proxy):
    root = proxy.root
    tensorflow(lambda tf: tf.io.gfile.exists(root))
    helper, once = tensorflow.helper(), threading.Lock()
    proxy.rule = lambda request: helper.kill() if once.acquire(blocking=False) else None

    @tensorflow
    def _(tf):
        with pytest.raises(tf.errors.UnavailableError):
            tf.io.gfile.exists(root)
        assert not tf.io.gfile.exists(root)


def test_the_helper_listens_nowhere_and_survives_a_schedulers_signals(tensorflow, memory_root):
    tensorflow(lambda tf: tf.io.write_file(f"{memory_root}/f", "kept"))
    helper = tensorflow.helper()
    for socket in helper.net_connections("all"):
        assert socket.status != psutil.CONN_LISTEN
        assert socket.raddr or not socket.laddr
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        helper.send_signal(number)
    assert tensorflow(lambda tf: tf.io.read_file(f"{memory_root}/f").numpy()) == b"kept"


@pytest.mark.core_workflow
def test_a_killed_parent_commits_nothing_but_keeps_flushed_events(fresh, s3_root, s3_server):
    root = s3_root
    write(f"{root}/small", b"old")

    @fresh
    def _(tf):
        small, large = (tf.io.gfile.GFile(f"{root}/{name}", "wb") for name in ("small", "large"))
        small.write(b"new")
        small.flush()
        large.write(bytes(20 << 20))
        events = tf.summary.create_file_writer(f"{root}/logs")
        with events.as_default():
            for step in range(3):
                tf.summary.write("loss", 1.0, step)
                events.flush()
        tf.in_use = small, large, events

    fresh.kill()
    assert tfio.listdir(root) == ["logs", "small"]
    assert read(f"{root}/small") == b"old"
    assert len(list(tfio.read_records(tfio.glob(f"{root}/logs/*")[0]))) == 4
    uploads = servers.s3_client(s3_server.url).list_multipart_uploads(Bucket=servers.BUCKET)
    assert not [u for u in uploads.get("Uploads", []) if root.split("/")[-1] in u["Key"]]


def test_no_helper_outlives_a_parent_killed_during_a_stall(fresh, proxy):
    root, stalled = proxy.root, threading.Event()
    proxy.rule = lambda r: (stalled.set() or Stall()) if r.method == "PUT" else None
    fresh.start(lambda tf: tf.io.gfile.GFile(f"{root}/f", "wb").write(bytes(20 << 20)))
    assert stalled.wait(100)
    helper = fresh.helper()
    fresh.process.kill()
    wait_until(lambda: has_ended(helper), seconds=15)


def test_a_save_killed_after_its_upload_keeps_the_old_checkpoint(fresh, proxy):
    """The helper outlives its parent for a moment, and must not put anything over the old data."""
    prefix = f"{proxy.root}/c"

    def save(tf, value):
        tf.raw_ops.SaveV2(prefix=prefix, tensor_names=["v"], shape_and_slices=[""], tensors=[value])

    fresh(lambda tf: save(tf, 1))
    helper = fresh.helper()

    def kill(request):
        if request.method == "PUT" and ".data-" in request.path:
            fresh.process.kill()

    proxy.rule = kill
    fresh.start(lambda tf: save(tf, 2))
    wait_until(lambda: has_ended(helper))
    assert tfio.load_checkpoint(prefix) == {"v": 1}


@pytest.mark.parametrize("proxy", ["minio"], indirect=True)  # moto checks no signatures.
def test_a_forked_child_has_its_own_helper_settings_and_memory(fresh, slow_root, memory_root):
    root, content = slow_root, numpy.random.default_rng(0).bytes(3 << 20)
    write(f"{root}/large", content)

    @fresh
    def _(tf):
        gfile = tf.io.gfile
        write(f"{memory_root}/f", b"parent")
        reader, writer = gfile.GFile(f"{root}/large", "rb"), gfile.GFile(f"{root}/written", "w")
        reader.read(10)
        writer.write("parent")

        def in_child():
            assert bool(reader.read() == content[10:])
            with pytest.raises(tf.errors.FailedPreconditionError, match="parent process"):
                writer.close()
            assert gfile.GFile(f"{memory_root}/f").read() == "parent"
            write(f"{memory_root}/f", b"child")
            os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
            with pytest.raises(tf.errors.PermissionDeniedError):
                gfile.stat(root)

        stop = threading.Event()

        def keep_calling():
            while not stop.is_set():
                gfile.stat(f"{root}/large")

        (busy := threading.Thread(target=keep_calling)).start()
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        child.join()
        stop.set()
        busy.join()
        assert child.exitcode == 0
        assert bool(reader.read() == content[10:])
        assert read(f"{memory_root}/f") == b"parent"
        assert not gfile.exists(f"{root}/written")
        writer.close()

    assert read(f"{root}/written") == b"parent"
