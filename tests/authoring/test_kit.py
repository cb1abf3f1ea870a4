"""The kit for flat stores, through its public names."""

import dataclasses
import pickle
import random
import sqlite3
import threading

import pytest

import tfio
from tests.authoring import stores
from tests.conformance.support import command_json, failures
from tests.support import forks, needs
from tests.support.files import read, write
from tfio.cli.main import main
from tfio.core.location import resolve
from tfio.plugin import Capability, Checksum, Plugin
from tfio_plugins.objects import Listed, Store, Write, object_scheme

RACES = {"atomic_rename", "exclusive_create", "safe_append"}


@pytest.fixture
def serve():
    """Registers a store's class as kit://, and gives the store of kit://b."""

    def register(store):
        tfio.register(Plugin("kit", [object_scheme("kit", store)]))
        return resolve("kit://b").filesystem.locate("/b")[0]

    yield register
    tfio.unregister("kit")


@pytest.fixture
def scaffold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFIO_LITE_FOLDER", str(tmp_path))
    assert main(["new-plugin", "lite", "--kind", "objects"]) == 0
    return tmp_path / "lite/src/tfio_lite_plugin/__init__.py"


@pytest.mark.parametrize("algorithm", Checksum.ALGORITHMS)
def test_an_object_that_is_sent_again_is_checked_against_its_checksum(serve, algorithm):
    store, content = serve(stores.Five), random.Random(0).randbytes(2_500_000)
    write("kit://b/file", content)
    found = dataclasses.replace(store.head("file"), checksum=Checksum.of(algorithm, content))
    store.objects["file"] = found, content
    tfio.copy("kit://b/file", "kit://b/intact")
    store.objects["file"] = found, bytes([content[0] ^ 1]) + content[1:]
    with pytest.raises(tfio.DataLossError):
        tfio.copy("kit://b/file", "kit://b/damaged")
    assert tfio.listdir("kit://b") == ["file", "intact"]


@pytest.mark.integration
def test_the_five_methods_alone_conform(scaffold):
    scaffold.write_text(scaffold.read_text().replace("conditional = True", ""))
    slow = [] if needs.WHOLE_SUITE else ["--skip=thousand", "--skip=random_operations"]
    (scheme,) = command_json("--plugin", scaffold, "lite://bucket", *slow)
    assert failures(scheme) == {}
    assert sum(case["outcome"] == "passed" for case in scheme["cases"]) > 230
    assert not RACES & set(scheme["capabilities"])


def test_the_scaffold_is_short_and_keeps_the_races_that_it_declares(scaffold):
    """tests/authoring/test_clean_environment.py runs the whole suite on it."""
    assert len(scaffold.read_text().splitlines()) < 80
    (scheme,) = command_json("--plugin", scaffold, "lite://bucket", "--only", "race")
    assert failures(scheme) == {}
    assert any(case["outcome"] == "passed" for case in scheme["cases"])
    assert RACES & set(scheme["capabilities"]) == {"exclusive_create", "safe_append"}


def test_tensorflow_saves_to_the_scaffold_and_loads_from_it(scaffold):
    script = """
import runpy, sys, tensorflow as tf, tfio
tfio.register(runpy.run_path(sys.argv[1])["plugin"])
tfio.enable_tensorflow()
model = tf.Module()
model.w = tf.Variable([2.0, 3.0])
model.f = tf.function(lambda x: x * model.w, input_signature=[tf.TensorSpec([2])])
tf.saved_model.save(model, "lite://models/m")
prefix = tf.train.Checkpoint(model).save("lite://models/run/ckpt")
model.w.assign([0.0, 0.0])
tf.train.Checkpoint(model).restore(prefix).assert_consumed()
loaded = tf.saved_model.load("lite://models/m")
print(loaded.f([10.0, 10.0]).numpy(), model.w.numpy())
"""
    assert forks.TENSORFLOW.run("-c", script, scaffold, check=True).stdout == "[20. 30.] [2. 3.]\n"
    database = sqlite3.connect("models.db")
    keys = {key for (key,) in database.execute("SELECT key FROM objects")}
    database.close()
    assert {"m/saved_model.pb", "run/ckpt-1.index"} <= keys


def test_a_large_file_is_put_whole_and_read_in_short_pieces(serve):
    store, data = serve(stores.Five), random.Random(0).randbytes(9 << 20)
    write("kit://b/f", data)
    assert store.objects["f"][1] == read("kit://b/f") == data


def test_parts_and_copies_are_used_where_the_store_has_them(serve, monkeypatch):
    store, data = serve(stores.Full), random.Random(0).randbytes(3500)
    write("kit://b/f", data)
    assert sorted(map(len, store.upload.parts.values())) == [500, 1000, 1000, 1000]
    with tfio.open("kit://b/f", "ab") as file:
        file.write(b"more")
    with monkeypatch.context() as patch:
        patch.setattr(store, "read", None)
        tfio.copy("kit://b/f", "kit://b/g")
    assert read("kit://b/g") == data + b"more"


@pytest.mark.parametrize("kind", [stores.Five, stores.Full])
@pytest.mark.parametrize("is_done", [False, True], ids=["request lost", "reply lost"])
@pytest.mark.parametrize("method", ["head", "read", "list", "put", "delete"])
def test_each_method_is_retried_and_takes_effect_once(serve, method, is_done, kind):
    store, seen = serve(kind), set()
    real = getattr(store, method)

    def fail_once(*arguments):
        if (call := repr(arguments[0])) in seen:
            return real(*arguments)
        seen.add(call)
        if is_done:
            real(*arguments)
        raise ConnectionError("lost")

    setattr(store, method, fail_once)
    for mode in ("xb", "ab"):
        with tfio.open("kit://b/f", mode) as file:
            file.write(mode.encode())
    tfio.rename("kit://b/f", "kit://b/g")
    assert (tfio.listdir("kit://b"), read("kit://b/g")) == (["g"], b"xbab")
    assert seen


def test_scanning_agrees_with_the_definition(serve):
    store, chance = serve(stores.Five), random.Random(0)

    def text(longest):
        return "".join(chance.choices("a//0.\x01\ud7ff\U0010ffff", k=chance.randint(0, longest)))

    keys = sorted({text(5) for _ in range(300)} - {""})
    for key in keys:
        store.put(Write(key), b"", None)
    for _ in range(100):
        prefix, page = text(2), chance.choice([1, 3, 1000])
        below = [key for key in keys if key.startswith(prefix)]
        cut = {prefix + "".join(key[len(prefix) :].partition("/")[:2]) for key in below}
        assert [item.key for item in store.scan(prefix, recursive=True, page=page)] == below
        assert [item.key for item in store.scan(prefix, page=page)] == sorted(cut)


@pytest.mark.parametrize(
    ("method", "answer", "message"),
    [
        ("list", [Listed("b"), Listed("a")], "list must give keys in order"),
        ("list", [Listed("f")], "start <= key < end"),
        ("read", b"", "Five.read gave 0 bytes for 4"),
        ("read", b"too long", "Five.read gave 8 bytes for 4"),
    ],
)
def test_a_wrong_answer_is_named(serve, method, answer, message):
    store = serve(stores.Five)
    write("kit://b/f", b"data")
    setattr(store, method, lambda *_: answer)
    with pytest.raises(tfio.InternalError, match=message):
        tfio.listdir("kit://b"), read("kit://b/f")


def test_a_missing_method_or_an_instance_is_refused_at_once():
    class Partial(Store):
        head = put = scan = None

    with pytest.raises(tfio.InvalidArgumentError, match="Partial has no read and no delete"):
        object_scheme("kit", Partial)
    with pytest.raises(tfio.InvalidArgumentError, match="not an instance"):
        object_scheme("kit", stores.Five("b"))


@pytest.mark.parametrize("uri", ["kit://", "kit:///f", "kit://a b/f", "kit://.a/f", "kit://a?b/f"])
def test_a_bad_bucket_never_reaches_the_store(serve, uri):
    serve(stores.Five)
    assert tfio.isdir("kit://127.0.0.1:6379")
    with pytest.raises(tfio.InvalidArgumentError, match="kit://BUCKET/KEY"):
        tfio.stat(uri)


def test_a_scheme_pickles_without_its_connections(serve):
    serve(stores.Five).connection = threading.Lock()
    filesystem = pickle.loads(pickle.dumps(resolve("kit://b").filesystem))
    assert filesystem.stat("/b").is_directory


def test_turning_conditions_off_withdraws_the_races_for_that_bucket():
    tfio.configure("s3://plain", conditional_writes=False)
    assert not RACES & resolve("s3a://plain/f").capabilities
    for uri in ("s3://other/f", "gs://b/f", "az://a/b/f", "abfs://b/f"):
        kept = RACES & resolve(uri).capabilities
        assert kept == {Capability.EXCLUSIVE_CREATE, Capability.SAFE_APPEND}
