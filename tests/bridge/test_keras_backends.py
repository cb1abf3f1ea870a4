"""`tfio.enable_keras` and `tfio run`, with real Keras on each of its backends."""

import os
import subprocess
import sys
import sysconfig

import pytest

import tfio
from tests.bridge.process import TIME_LIMIT
from tests.bridge.test_keras import X, load, net, save
from tests.support import needs
from tests.support.files import run_python


@pytest.fixture
def use_backend(monkeypatch, tmp_path_factory):
    def use(backend, *libraries):
        for name in (backend, *libraries):
            if not needs.has_library(name):
                needs.missing(f"{name} is not installed (pip install {name})")
        path = [os.environ["PYTHONPATH"], needs.ROOT, sysconfig.get_path("purelib")]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [*path, needs.FRAMEWORKS])))
        monkeypatch.setenv("KERAS_BACKEND", backend)
        monkeypatch.setenv("KERAS_HOME", str(tmp_path_factory.mktemp("keras")))

    return use


@pytest.mark.integration
@pytest.mark.parametrize(("backend", "how"), [("jax", "call"), ("torch", "run")])
def test_without_tensorflow(s3_root, tmp_path, use_backend, backend, how):
    use_backend(backend, *["keras_hub"] * (how == "call"))
    command = [sys.executable, "-m", "tests.bridge.keras_side", s3_root, how]
    prefix = [sys.executable, "-m", "tfio", "run", "--"] if how == "run" else []
    (folder := tmp_path / "empty").mkdir()
    subprocess.run([*prefix, *command], cwd=folder, check=True, timeout=TIME_LIMIT)


def test_it_imports_no_framework_and_no_shim():
    done = run_python(
        "tfio.enable_keras(); import sys\n"
        "assert not {'keras', 'tensorflow', 'jax', 'torch'} & sys.modules.keys()\n"
        "assert 'libtfio_shim' not in open('/proc/self/maps').read()"
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("order", ["keras", "keras tensorflow keras", "tensorflow keras"])
def test_on_tensorflow_the_bridge_is_enabled_too(fresh, s3_root, order):
    @fresh.plain
    def _():
        import keras
        import tensorflow as tf

        for name in order.split():
            getattr(tfio, f"enable_{name}")()
        save(keras, f"{s3_root}/m.h5", 1)
        assert load(keras, f"{s3_root}/m.h5") == {1}
        assert tf.io.gfile.listdir(s3_root) == ["m.h5"]
        with pytest.raises(tf.errors.NotFoundError):
            load(keras, f"{s3_root}/absent.keras")


@pytest.mark.exhaustive
@pytest.mark.parametrize("first", ["keras", "tensorflow"])
def test_before_tensorflow_and_keras_import_each_other(unstarted, s3_root, first):
    @unstarted.plain
    def _():
        tfio.enable_keras()
        __import__(first)
        import keras
        import tensorflow as tf

        save(keras, f"{s3_root}/m.h5", 1)
        assert tf.io.gfile.listdir(s3_root) == ["m.h5"]


@pytest.mark.exhaustive
def test_on_jax_beside_tensorflow(request, s3_root, use_backend):
    use_backend("jax")

    @request.getfixturevalue("unstarted").plain
    def _():
        sys.path.append(needs.FRAMEWORKS)
        import keras

        tfio.enable_keras()
        (model := net(keras, 1)).export(f"{s3_root}/exported", verbose=False)
        with pytest.raises(tfio.FailedPreconditionError, match="enable_tensorflow"):
            keras.callbacks.TensorBoard(f"{s3_root}/logs")
        with open("/proc/self/maps") as libraries:
            assert "libtfio_shim" not in libraries.read()
        tfio.enable_tensorflow()
        import tensorflow as tf

        assert (tf.saved_model.load(f"{s3_root}/exported").serve(X) == model(X)).numpy().all()
        model.compile("sgd", "mse")
        model.fit(X, X, verbose=0, callbacks=[keras.callbacks.TensorBoard(f"{s3_root}/logs")])
        assert tfio.glob(f"{s3_root}/logs/train/events.*")
        with pytest.warns(UserWarning, match="set_backend"):
            keras.config.set_backend("numpy")
        import keras

        save(keras, f"{s3_root}/m.h5", 2)
        assert (load(keras, f"{s3_root}/m.h5"), os.listdir()) == ({2}, [])
