"""Bad networks and other writers, as TensorFlow meets them."""

import os
import random

import numpy
import pytest

import tfio
from tests.bridge import models
from tests.support import servers
from tests.support.files import read, write
from tests.support.proxy import Drop, LostReply, Reset, ShortBody, s3_error

DATA = "data-00000-of-00001"


def test_checkpoints_are_exact_when_a_tenth_of_requests_fail(tensorflow, proxy):
    root, chance = proxy.root, random.Random(7)
    faults = [s3_error(500, "InternalError"), s3_error(503, "SlowDown"), s3_error(429, "SlowDown")]
    faults += [Reset(), ShortBody(), LostReply(), Drop()]
    proxy.rule = lambda request: chance.choice(faults) if chance.random() < 0.1 else None

    @tensorflow
    def _(tf):
        source, target = (tf.Variable(numpy.zeros(300_000, "uint8")) for _ in range(2))
        for step in range(10):
            source.assign(numpy.random.default_rng(step).integers(0, 255, 300_000, "uint8"))
            prefix = tf.train.Checkpoint(v=source).write(f"{root}/{step % 5}")
            tf.train.Checkpoint(v=target).read(prefix)
            assert (source.numpy() == target.numpy()).all()

    proxy.rule = lambda request: None
    assert [name[:6] for name in tfio.listdir(root)] == [
        f"{n}.{end}" for n in range(5) for end in ("data", "inde")
    ]


def test_a_wrong_secret_is_never_absence(tensorflow, minio_root):
    write(f"{minio_root}/checkpoint", b'model_checkpoint_path: "ckpt-1"')

    @tensorflow
    def _(tf):
        os.environ["AWS_SECRET_ACCESS_KEY"] = "not-the-secret"
        with pytest.raises(tf.errors.PermissionDeniedError):
            tf.io.gfile.exists(f"{minio_root}/checkpoint")
        with pytest.raises(tf.errors.PermissionDeniedError):
            tf.train.latest_checkpoint(minio_root)

    assert f"may take for absence: '{minio_root}/checkpoint" in tensorflow.output()
    assert "not-the-secret" not in tensorflow.output()


def test_a_server_that_is_gone_is_named_within_the_deadline(tensorflow, s3_root, monkeypatch):
    endpoint = f"127.0.0.1:{servers.free_port()}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{endpoint}")
    monkeypatch.setenv("TFIO_DEADLINE", "0.5")

    @tensorflow
    def _(tf):
        with pytest.raises(tf.errors.UnavailableError, match=endpoint):
            tf.io.read_file(f"{s3_root}/f")


def test_a_file_replaced_during_a_read_never_gives_mixed_bytes(tensorflow, s3_root):
    uri = f"{s3_root}/f"

    @tensorflow
    def _(tf):
        for new_size in (40 << 20, 41 << 20):
            write(uri, b"a" * (40 << 20))
            with tf.io.gfile.GFile(uri, "rb") as file:
                assert file.read(1) == b"a"
                write(uri, b"b" * new_size)
                with pytest.raises(tf.errors.AbortedError, match="replaced"):
                    file.read()
            assert tf.io.gfile.GFile(uri, "rb").read(1) == b"b"


def test_a_truncated_shard_is_an_error(tensorflow, s3_root):
    @tensorflow
    def _(tf):
        checkpoint = tf.train.Checkpoint(v=tf.Variable(numpy.ones(1000)))
        prefix = checkpoint.write(f"{s3_root}/c")
        write(f"{prefix}.{DATA}", read(f"{prefix}.{DATA}")[:4000])
        with pytest.raises((tf.errors.OpError, IndexError), match=f"c.{DATA}: the file ends"):
            checkpoint.read(prefix)


def test_a_failed_write_is_raised_and_keeps_the_old_content(tensorflow, proxy):
    uri = f"{proxy.root}/f"
    write(uri, b"old")
    proxy.rule = lambda r: s3_error(403, "AccessDenied") if r.method == "PUT" else None

    @tensorflow
    def _(tf):
        for size in (10, 30 << 20):
            with pytest.raises(tf.errors.PermissionDeniedError, match=uri):
                tf.io.write_file(uri, bytes(size))
        tf.io.gfile.GFile(uri, "w").write("dropped")

    assert read(uri) == b"old"
    assert "a file that was never closed could not be written" in tensorflow.output()


def test_a_copy_whose_source_fails_keeps_the_old_target(tensorflow, proxy, memory_root):
    source, target = f"{proxy.root}/f", f"{memory_root}/f"
    write(source, bytes(8 << 20))

    def refuse_the_rest(request):
        if request.method == "GET" and not request.headers["range"].startswith("bytes=0-"):
            return s3_error(403, "AccessDenied")

    proxy.rule = refuse_the_rest

    @tensorflow
    def _(tf):
        write(target, b"old")
        with pytest.raises(tf.errors.PermissionDeniedError):
            tf.io.gfile.copy(source, target, overwrite=True)
        assert read(target) == b"old"


def test_requests_grow_with_bytes_and_not_with_records_or_keys(tensorflow, proxy):
    root = proxy.root
    write(f"{root}/other/f", b"")

    @tensorflow
    def _(tf):
        models.write_records(tf, f"{root}/train-0", [bytes(100)] * 10_000)
        (name,) = tf.io.gfile.glob(f"{root}/train-*")
        assert sum(1 for _ in tf.compat.v1.io.tf_record_iterator(name)) == 10_000

    assert len(proxy.log) < 25
    assert any(r.query.get("prefix", "").endswith("/train-") for r in proxy.log)


@pytest.mark.exhaustive
def test_descriptors_threads_and_memory_stay_flat(tensorflow, memory_root):
    def churn(tf):
        for _ in range(2000):
            with tf.io.gfile.GFile(f"{memory_root}/f", "w") as file:
                file.write("x")
            tf.io.gfile.GFile(f"{memory_root}/f").read()

    def usage():
        both = [helper := tensorflow.helper(), helper.parent()]
        return numpy.sum([[p.num_fds(), p.num_threads(), p.memory_info().rss] for p in both], 0)

    tensorflow(lambda tf: tf.io.write_file(f"{memory_root}/f", ""))
    before = usage()
    tensorflow(churn)
    assert (usage() - before < [5, 5, 4 << 20]).all()
