"""Real Keras saves to and loads from stores, also where it bypasses TensorFlow's filesystem."""

import contextlib
import importlib.metadata
import importlib.util
import itertools
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import threading
from unittest import mock

import numpy
import pytest

import tfio
from tests.bridge.kills import each_state
from tests.support.proxy import s3_error
from tests.support.waiting import wait_until

pytestmark = pytest.mark.core_workflow
X = numpy.ones([2, 4], "float32")
CAN_SHARD = tuple(map(int, importlib.metadata.version("keras").split(".")[:2])) >= (3, 10)
sharding = pytest.mark.skipif(not CAN_SHARD, reason="this Keras can't shard weights")
TINY_SHARDS = {"max_shard_size": 70 / 2**30}
SEVERAL_FILES = [
    pytest.param("m.weights.json", "m_00001.weights.h5", marks=sharding),
    ("unzipped", "model.weights.h5"),
]


def net(keras, value=0):
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(4), keras.layers.Dense(4)])
    model.set_weights([numpy.full_like(weights, value) for weights in model.get_weights()])
    return model


def values_in(model):
    return {float(value) for weights in model.get_weights() for value in weights.flat}


def save(keras, uri, value, **options):
    model, name = net(keras, value), str(uri)
    if name.endswith(".json"):
        model.save_weights(uri, **TINY_SHARDS | options)
    elif name.endswith(".weights.h5"):
        model.save_weights(uri, **options)
    else:
        model.save(uri, **options, **{"zipped": False} if name.endswith("unzipped") else {})


def load(keras, uri):
    if ".weights." not in str(uri):
        return values_in(keras.models.load_model(uri))
    model = net(keras)
    model.load_weights(uri)
    return values_in(model)


NAMES = ["m.keras", "m.h5", "m é#.hdf5", "m.weights.h5", "unzipped"]
NAMES += ["m.weights.json"] * CAN_SHARD


@pytest.fixture
def tensorflow(tensorflow):
    """Also fails a test that leaves a local folder such as `s3:`."""
    yield tensorflow
    assert tensorflow(lambda tf: [name for name in os.listdir() if ":" in name]) == []


@pytest.mark.parametrize("name", NAMES)
def test_each_format_is_saved_replaced_and_loaded(tensorflow, s3_root, name):
    @tensorflow
    def _(tf):
        uri, keras = f"{s3_root}/new/{name}", tf.keras
        with tempfile.TemporaryDirectory() as scratch, mock.patch("tempfile.tempdir", scratch):
            for value, path in enumerate([uri, pathlib.Path(uri), f"memory://keras/{name}"]):
                save(keras, path, value)
                assert load(keras, path) == {value}
            assert os.listdir(scratch) == []
        for answer, expected in [("n", 1), ("y", 7)]:
            with mock.patch("builtins.input", return_value=answer) as prompt:
                save(keras, uri, 7, overwrite=False)
            assert uri in prompt.call_args[0][0]
            assert load(keras, uri) == {expected}
        with tempfile.TemporaryDirectory() as folder:
            tfio.copytree(f"{s3_root}/new", folder)
            assert load(keras, f"{folder}/{name}") == {7}


@pytest.mark.parametrize("name", ["m.h5", "unzipped"])
def test_a_save_that_fails_in_keras_leaves_the_old_model(tensorflow, s3_root, name):
    @tensorflow
    def _(tf):
        uri = f"{s3_root}/{name}"
        save(tf.keras, uri, 1)
        failure = mock.patch("h5py.Group.create_dataset", side_effect=RuntimeError("cut short"))
        with failure, pytest.raises(RuntimeError, match="cut short"):
            save(tf.keras, uri, 2)
        assert load(tf.keras, uri) == {1}


@pytest.mark.parametrize(("name", "member"), SEVERAL_FILES)
def test_a_refused_upload_leaves_the_old_model(tensorflow, proxy, name, member):
    uri, refusal = f"{proxy.root}/{name}", s3_error(403, "AccessDenied")
    tensorflow(lambda tf: save(tf.keras, uri, 2))
    proxy.rule = lambda r: refusal if r.method == "PUT" and member in r.path else None

    @tensorflow
    def _(tf):
        with pytest.raises(tf.errors.PermissionDeniedError):
            save(tf.keras, uri, 3)
        assert load(tf.keras, uri) == {2}


@pytest.mark.parametrize(("name", "member"), SEVERAL_FILES)
def test_a_load_that_overlaps_a_save_gives_no_mixture(tensorflow, proxy, tmp_path, name, member):
    root, once = proxy.root, threading.Lock()
    tensorflow(
        lambda tf: [save(tf.keras, f"{at}/{name}", n) for n, at in [(1, root), (2, tmp_path)]]
    )

    def replace_first(request):
        if request.method == "GET" and request.path.endswith(member) and once.acquire(False):
            tfio.copytree(tmp_path, root)

    proxy.rule = replace_first

    @tensorflow
    def _(tf):
        with contextlib.suppress(tf.errors.AbortedError):
            assert load(tf.keras, f"{root}/{name}") in ({1}, {2})

    assert once.locked()


@pytest.mark.parametrize(
    "name",
    [
        "m.keras",
        *(["m.weights.json"] * CAN_SHARD),
        pytest.param("unzipped", marks=pytest.mark.exhaustive),
    ],
)
def test_a_kill_at_any_request_leaves_the_old_model_or_the_new(tensorflow, proxy, name):
    root = proxy.root
    tensorflow(lambda tf: save(tf.keras, f"{root}/live/{name}", 1))
    with each_state(proxy, f"{root}/live") as copies:
        tensorflow(lambda tf: save(tf.keras, f"{root}/live/{name}", 2))
    found = tensorflow(lambda tf: [sorted(load(tf.keras, f"{copy}/{name}")) for copy in copies])
    assert [values for values, _ in itertools.groupby(found)] == [[1], [2]]


def test_a_second_load_comes_from_the_disk_cache(tensorflow, proxy, tmp_path, monkeypatch):
    uri = f"{proxy.root}/m.keras"
    monkeypatch.setenv("TFIO_DISK_CACHE", str(tmp_path))

    @tensorflow
    def _(tf):
        tf.keras.Sequential([tf.keras.Input([1000]), tf.keras.layers.Dense(1000)]).save(uri)
        tf.keras.models.load_model(uri)

    proxy.log.clear()
    assert tensorflow(lambda tf: tf.keras.models.load_model(uri).count_params()) == 1_001_000
    assert sum(request.bytes_down for request in proxy.log) < 1_000_000


@sharding
def test_fewer_shards_replace_more_and_an_index_names_only_its_neighbours(tensorflow, s3_root):
    @tensorflow
    def _(tf):
        uri = f"{s3_root}/m.weights.json"
        save(tf.keras, uri, 1)
        assert len(tfio.listdir(s3_root)) > 2
        save(tf.keras, uri, 2, max_shard_size=1)
        assert load(tf.keras, uri) == {2} and len(tfio.listdir(s3_root)) == 2
        with pytest.raises(tf.errors.InvalidArgumentError, match="need a name"):
            save(tf.keras, f"{s3_root}/m.weights.best.weights.json", 3)
        for index in [{"weight_map": {"/vars": "../m_00000.weights.h5"}}, []]:
            with tfio.open(uri, "w") as file:
                json.dump(index, file)
            with pytest.raises(tf.errors.DataLossError, match=r"index|not an object"):
                load(tf.keras, uri)


def test_a_url_with_a_query_and_escapes_loads(tensorflow, http_server, tmp_path):
    url = http_server(tmp_path)

    @tensorflow
    def _(tf):
        for name in {"m.keras", "m.h5", "m.weights.json"}.intersection(NAMES):
            save(tf.keras, f"{tmp_path}/a {name}", 4)
            assert load(tf.keras, f"{url}/a%20{name}?signature=b/c") == {4}


def test_an_unzipped_model_keeps_its_assets(tensorflow, s3_root):
    @tensorflow
    def _(tf):
        lookup = tf.keras.layers.StringLookup()
        lookup.adapt(["a", "a", "b"])
        model = tf.keras.Sequential([tf.keras.Input([1], dtype="string"), lookup])
        model.save(f"{s3_root}/words/", zipped=False)
        loaded = tf.keras.models.load_model(f"{s3_root}/words/")
        assert loaded.layers[0].get_vocabulary() == ["[UNK]", "a", "b"]

    assert "assets" in tfio.listdir(f"{s3_root}/words")


def test_a_missing_file_is_not_found_for_tensorflow_and_for_python(tensorflow, s3_root):
    @tensorflow
    def _(tf):
        for name in set(NAMES) - {"unzipped"}:
            with pytest.raises(tf.errors.NotFoundError, match=s3_root) as caught:
                load(tf.keras, f"{s3_root}/{name}")
            assert isinstance(caught.value, FileNotFoundError)


def test_the_editor_and_exports(tensorflow, s3_root):
    @tensorflow
    def _(tf):
        import keras

        save(keras, f"{s3_root}/m.keras", 3)
        editor = keras.saving.KerasFileEditor(f"{s3_root}/m.keras")
        assert editor.filepath == f"{s3_root}/m.keras"
        editor.resave_weights(f"{s3_root}/edited.weights.h5")
        assert load(keras, f"{s3_root}/edited.weights.h5") == {3}
        model = net(keras, 1)
        expected = model(X)
        model.export(pathlib.Path(f"{s3_root}/exported"))
        assert (tf.saved_model.load(f"{s3_root}/exported").serve(X) == expected).numpy().all()
        if importlib.util.find_spec("keras.src.export.litert"):
            model.export(f"{s3_root}/m.tflite", format="litert")
            with tfio.open(f"{s3_root}/m.tflite", "rb") as file:
                assert file.read(8)[4:] == b"TFL3"


def test_callbacks_save_and_resume(tensorflow, s3_root):
    @tensorflow
    def _(tf):
        callbacks, root = tf.keras.callbacks, pathlib.Path(s3_root)

        def fit(stop_at):
            def stop(epoch, logs):
                if epoch == stop_at:
                    raise InterruptedError

            model = net(tf.keras, 0.1)
            model.compile("sgd", "mean_squared_error")
            used = [
                callbacks.LambdaCallback(on_epoch_begin=stop),
                callbacks.ModelCheckpoint(root / "{epoch}.weights.h5", save_weights_only=True),
                callbacks.ModelCheckpoint(root / ("last.h5" if CAN_SHARD else "last.keras")),
                callbacks.BackupAndRestore(root / "backup"),
            ]
            return model, model.fit(X, X, epochs=3, verbose=0, callbacks=used).epoch

        with pytest.raises(InterruptedError):
            fit(stop_at=2)
        model, epochs = fit(stop_at=None)
        assert epochs == [2]
        (last,) = tfio.glob(f"{s3_root}/last.*")
        assert load(tf.keras, last) == load(tf.keras, root / "3.weights.h5") == values_in(model)


def test_a_csv_log_is_written_and_extended_on_a_scheme_that_is_not_remote(tensorflow):
    @tensorflow
    def rows(tf):
        model, uri = net(tf.keras), "memory://keras/log.csv"
        model.compile("sgd", "mse")
        for append in (False, False, True):
            log = tf.keras.callbacks.CSVLogger(pathlib.Path(uri), append=append)
            model.fit(X, X, verbose=0, callbacks=[log])
        with tfio.open(uri) as file:
            return [row.split(",")[0] for row in file]

    assert rows == ["epoch", "0", "0"]


def test_calls_that_would_lose_the_model_raise(tensorflow, s3_root):
    @tensorflow
    def _(tf):
        import keras

        with mock.patch.object(keras, "__version__", "4.0.0"):
            for name in NAMES:
                for call in (lambda uri: save(keras, uri, 1), lambda uri: load(keras, uri)):
                    with pytest.raises(tfio.UnimplementedError, match=r"keras 4\.0\.0"):
                        call(f"{s3_root}/{name}")
            with tempfile.TemporaryDirectory() as folder:
                save(keras, f"{folder}/m.h5", 1)
                assert load(keras, f"{folder}/m.h5") == {1}
            with pytest.raises(tfio.UnimplementedError, match="tfio's schemes"):
                save(keras, "ram://keras/m.h5", 1)
        for name in {"m.h5", "m.weights.json"}.intersection(NAMES):
            with pytest.raises(tfio.UnimplementedError, match="tfio's schemes"):
                save(keras, f"ram://keras/{name}", 1)

    assert tfio.glob(f"{s3_root}/*") == []


@pytest.mark.skipif(not importlib.util.find_spec("tf_keras"), reason="Keras 2 is not installed")
def test_keras_2(tensorflow, s3_root):
    @tensorflow
    def _(tf):
        import tf_keras

        for name in ["m.keras", "m.h5", "m.weights.h5", "saved_model"]:
            save(tf_keras, f"{s3_root}/{name}", 1)
            assert load(tf_keras, f"{s3_root}/{name}") == {1}
        for name, options in [("w.h5", {}), ("prefix", {}), ("bare", {"save_format": "h5"})]:
            net(tf_keras, 2).save_weights(f"{s3_root}/{name}", **options)
            model = net(tf_keras)
            model.load_weights(f"{s3_root}/{name}")
            assert values_in(model) == {2}
        used = [
            tf_keras.callbacks.ModelCheckpoint(f"{s3_root}/fit/last.h5"),
            tf_keras.callbacks.BackupAndRestore(f"{s3_root}/backup"),
            tf_keras.callbacks.CSVLogger(f"{s3_root}/fit/log.csv"),
        ]
        model.compile("sgd", "mse")
        model.fit(X, X, epochs=2, verbose=0, callbacks=used)
        assert load(tf_keras, f"{s3_root}/fit/last.h5") == values_in(model)
        assert tfio.listdir(f"{s3_root}/fit") == ["last.h5", "log.csv"]
        with pytest.raises(tf.errors.UnimplementedError, match="'other' not implemented"):
            save(tf_keras, "other://keras/m.h5", 1)  # Other schemes are left to it.


def test_names_imported_earlier_work_and_a_killed_fit_keeps_its_log(fresh, s3_root):
    def train():
        import keras
        from keras.models import load_model, save_model

        tfio.enable_tensorflow()
        import tensorflow as tf

        save_model(model := net(keras, 1), f"{s3_root}/m.h5")
        assert values_in(load_model(f"{s3_root}/m.h5")) == {1}
        other = tf.io.gfile.GFile(f"{s3_root}/other.csv", "w")
        other.write("half")
        other.flush()

        def hang(epoch, logs):
            if epoch == 3:
                tf.io.gfile.makedirs(f"{s3_root}/hanging")
                threading.Event().wait()

        model.compile("sgd", "mse")
        log = keras.callbacks.CSVLogger(f"{s3_root}/log.csv")
        appended = keras.callbacks.CSVLogger(f"{s3_root}/appended.csv", append=True)
        stop = keras.callbacks.LambdaCallback(on_epoch_begin=hang)
        model.fit(X, X, epochs=4, verbose=0, callbacks=[log, appended, stop])

    with tfio.open(f"{s3_root}/log.csv", "w") as file:
        file.write("an earlier run\n")
    fresh.start(train, enabled=False)
    wait_until(lambda: tfio.exists(f"{s3_root}/hanging"))
    fresh.helper().kill()  # First, so that it can't upload anything more.
    fresh.kill()
    for name in ("log.csv", "appended.csv"):
        with tfio.open(f"{s3_root}/{name}") as file:
            assert [row.split(",")[0] for row in file] == ["epoch", "0", "1", "2"]
    assert not tfio.exists(f"{s3_root}/other.csv")


@pytest.mark.parametrize(
    "package", ["keras", pytest.param("tf_keras", marks=pytest.mark.exhaustive)]
)
@pytest.mark.integration
def test_tfio_run_wraps_a_keras_that_is_imported_first(s3_root, tmp_path, package):
    script = f"import {package} as k; k.Sequential([k.Input([1])]).save('{s3_root}/m.h5')"
    command = [sys.executable, "-m", "tfio", "run", "--", sys.executable, "-c", script]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert tfio.listdir(s3_root) == ["m.h5"]
    assert os.listdir(tmp_path) == []
