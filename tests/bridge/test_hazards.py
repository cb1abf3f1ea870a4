"""Ordinary code that hangs a bridge which calls back into its own interpreter."""

import gc
import os
import signal
import sys
import threading
import time

import pytest

import tfio
from tests.bridge import models
from tests.bridge.process import wait_until
from tests.support.files import read, write
from tests.support.proxy import Stall


@pytest.mark.core_workflow
def test_converters_that_hold_the_interpreter_lock(tensorflow, slow_root):
    @tensorflow
    def _(tf):
        from tensorflow.python.compiler.mlir import mlir

        tf.saved_model.save(models.linear(tf), slow_root)
        assert tf.lite.TFLiteConverter.from_saved_model(slow_root).convert()[4:8] == b"TFL3"
        assert "MatMul" in mlir.convert_saved_model(slow_root, "__call__")


def test_iterators_left_in_reference_cycles(fresh, slow_root):
    @fresh
    def _(tf):
        dataset = models.shards(tf, slow_root)
        gc.set_threshold(10)
        for _ in range(10):
            cycle = [iter(dataset)]
            cycle.append(cycle)
            assert len(next(cycle[0]).numpy()) == 1000

    fresh.exit()


@pytest.mark.core_workflow
def test_exit_with_a_prefetching_iterator_and_writers_not_closed(fresh, slow_root):
    @fresh
    def _(tf):
        import ctypes

        records = tf.io.TFRecordWriter(f"{slow_root}/records")
        records.write(b"record")
        events = tf.summary.create_file_writer(f"{slow_root}/logs")
        with events.as_default():
            tf.summary.write("loss", 1.0, 0)
        events.flush()
        files = [tf.io.gfile.GFile(f"{slow_root}/{name}", "w") for name in ("global", "leaked")]
        for file in files:
            file.write("text")
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(files[1]))  # No finaliser will ever run.
        next(iterator := iter(models.shards(tf, f"{slow_root}/data")))
        tf.in_use = records, events, files, iterator
        tf.io.write_file(f"{slow_root}/c.data-00000-of-00001.tempstate1", "never renamed")

    fresh.exit()
    assert read(f"{slow_root}/c.data-00000-of-00001.tempstate1") == b"never renamed"
    assert read(f"{slow_root}/global") == read(f"{slow_root}/leaked") == b"text"
    assert list(tfio.read_records(f"{slow_root}/records")) == [b"record"]
    assert len(list(tfio.read_records(tfio.glob(f"{slow_root}/logs/*")[0]))) == 2


@pytest.mark.core_workflow
def test_load_checkpoint_on_a_mistyped_path(tensorflow, slow_root):
    @tensorflow
    def _(tf):
        tf.train.Checkpoint(v=tf.Variable(1)).write(f"{slow_root}/run/ckpt")
        with pytest.raises(tf.errors.NotFoundError):
            tf.train.load_checkpoint(f"{slow_root}/run/cpkt")


@pytest.mark.core_workflow
def test_asynchronous_eager_execution_and_debugging_dumps(fresh, slow_root):
    @fresh
    def _(tf):
        tf.config.experimental.set_synchronous_execution(False)
        tf.io.write_file(f"{slow_root}/f", "text")
        assert tf.io.read_file(f"{slow_root}/f").numpy() == b"text"
        tf.config.experimental.set_synchronous_execution(True)
        tf.debugging.experimental.enable_dump_debug_info(f"{slow_root}/dump", "FULL_HEALTH")
        assert tf.function(lambda x: x + 1)(tf.constant(1.0)) == 2
        tf.debugging.experimental.disable_dump_debug_info()

    fresh.exit()
    assert list(tfio.read_records(tfio.glob(f"{slow_root}/dump/*.graphs")[0]))


def test_reads_go_on_while_another_thread_holds_the_interpreter(fresh, slow_root, proxy):
    @fresh
    def _(tf):
        tf.in_use = models.shards(tf, slow_root, files=8, records=1)

    proxy.log.clear()

    def hog(tf):
        next(iterator := iter(tf.in_use))
        sys.setswitchinterval(1000)
        while iterator:
            pass

    fresh.start(hog)
    wait_until(lambda: len(proxy.log) > 60)


@pytest.mark.core_workflow
def test_ctrl_c_interrupts_stalled_transfers(fresh, proxy):
    root = proxy.root
    write(f"{root}/f", b"old")
    fresh(lambda tf: tf.io.read_file(f"{root}/f").numpy())
    stalled = threading.Event()
    proxy.rule = lambda request: stalled.set() or Stall()

    def write_large(tf):
        with tf.io.gfile.GFile(f"{root}/f", "wb") as file:
            file.write(bytes(20 << 20))

    for action in (
        lambda tf: tf.io.gfile.exists(f"{root}/f"),
        lambda tf: tf.io.gfile.GFile(f"{root}/f").read(),
        lambda tf: next(iter(tf.data.TFRecordDataset(f"{root}/f").prefetch(1))),
        lambda tf: tf.train.Checkpoint(v=tf.Variable(1)).write(f"{root}/c"),
        write_large,
    ):

        def interrupted(tf, action=action):
            signal.signal(signal.SIGINT, signal.default_int_handler)  # As a notebook does.
            with pytest.raises(KeyboardInterrupt):
                action(tf)

        if action is write_large:
            proxy.rule = lambda r: (stalled.set() or Stall()) if r.bytes_up else None
        stalled.clear()
        fresh.start(interrupted)
        assert stalled.wait(60)
        time.sleep(0.2)
        os.killpg(fresh.process.pid, signal.SIGINT)
        fresh.result(seconds=10)  # Well before the helper would give up on the stall.
        time.sleep(0.1)  # A background read that starts in the same instant counts as interrupted.

    assert fresh(lambda tf: tf.io.read_file(f"{root}/f").numpy()) == b"old"


def test_ctrl_c_spares_what_does_not_hold_the_program_up(fresh, proxy):
    root = proxy.root
    fresh(lambda tf: tf.io.gfile.exists(root))
    pressed, may_finish = set(), threading.Event()

    def press_during_upload(request):
        name = request.path.rpartition("/")[2]
        if request.method == "PUT" and name not in pressed:
            pressed.add(name)
            if name == "after":
                may_finish.set()
            else:
                os.kill(fresh.process.pid, signal.SIGINT)
                may_finish.wait(60)

    proxy.rule = press_during_upload

    @fresh
    def _(tf):
        def save(name):
            with tf.io.gfile.GFile(f"{root}/{name}", "w") as file:
                file.write(name)

        background = threading.Thread(target=save, args=["background"])
        with pytest.raises(KeyboardInterrupt):
            background.start()
            threading.Event().wait(60)
        save("after")
        background.join()

        presses = []
        signal.signal(signal.SIGINT, lambda *_: presses.append(1))
        save("graceful")
        assert presses == [1]

    assert [read(f"{root}/{name}") for name in tfio.listdir(root)] == [
        b"after",
        b"background",
        b"graceful",
    ]


def test_with_a_handler_of_ones_own_a_second_ctrl_c_ends_a_stalled_call(tensorflow, proxy):
    root = proxy.root
    proxy.rule = lambda request: Stall()

    @tensorflow
    def _(tf):
        previous = signal.signal(signal.SIGINT, lambda *_: None)
        tf.io.gfile.exists("memory://b/f")  # The shim learns of the handler.
        ended = threading.Event()

        def keep_pressing():  # A press that comes before the call does not count.
            while not ended.wait(0.1):
                os.kill(os.getpid(), signal.SIGINT)

        (pressing := threading.Thread(target=keep_pressing)).start()
        try:
            with pytest.raises(tf.errors.CancelledError):
                tf.io.read_file(f"{root}/f")
        finally:
            ended.set()
            pressing.join()
            signal.signal(signal.SIGINT, previous)
