"""Run by test_keras_backends.py: Keras on JAX or PyTorch, where TensorFlow can't be imported."""

import importlib.util
import os
import pathlib
import sys
from unittest import mock

import pytest

import tfio
from tests.bridge.test_keras import NAMES, X, load, net, save, values_in
from tests.support.files import read, tree, write
from tests.support.proxy import proxy_to, s3_error


def formats(keras, root):
    for name in NAMES:
        uri = f"{root}/{name}"
        save(keras, uri, 1)
        save(keras, pathlib.Path(uri), 2)
        with mock.patch("builtins.input", return_value="n") as asked:
            save(keras, uri, 3, overwrite=False)
        assert (asked.call_count, load(keras, uri)) == (1, {2}), name
        with pytest.raises(tfio.NotFoundError, match="absent"):
            load(keras, f"{root}/absent/{name}")
    for uri in ("memory://keras/m.h5", f"file://{os.getcwd()}/m.keras"):
        save(keras, uri, 4)
        assert load(keras, uri) == {4}
        tfio.remove(uri)


def fit(keras, root, stop_at=None):
    def stop(epoch, logs):
        if epoch == stop_at:
            raise InterruptedError

    model, callbacks = net(keras, 0.1), keras.callbacks
    model.compile("sgd", "mean_squared_error")
    used = [
        callbacks.LambdaCallback(on_epoch_begin=stop),
        callbacks.ModelCheckpoint(root + "/new/{epoch}.keras"),
        callbacks.BackupAndRestore(pathlib.Path(root, "backup"), double_checkpoint=True),
        callbacks.CSVLogger(f"{root}/log.csv", append=True),
    ]
    return model, model.fit(X, X, epochs=3, verbose=0, callbacks=used).epoch


def training(keras, root):
    def rows():
        return [row.split(b",")[0] for row in read(f"{root}/log.csv").splitlines()]

    with pytest.raises(InterruptedError):
        fit(keras, root, stop_at=2)
    assert rows() == [b"epoch", b"0", b"1"]
    backup = tree(f"{root}/backup")
    assert backup["latest.weights.h5"] != backup["latest.weights.h5.bkp"]
    with proxy_to(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])) as proxy:
        for name in ("/latest.weights.h5", "/training_metadata.json"):
            proxy.rule = lambda request, name=name: (
                s3_error(403, "AccessDenied")
                if request.method == "GET" and request.path.endswith(name)
                else None
            )
            through_proxy = mock.patch.dict(os.environ, AWS_ENDPOINT_URL=proxy.url)
            with through_proxy, pytest.raises(tfio.PermissionDeniedError):
                fit(keras, root)
    assert tree(f"{root}/backup") == backup  # Keras falls back to the older one after an OSError.
    model, epochs = fit(keras, root)
    assert (epochs, rows()) == ([2], [b"epoch", b"0", b"1", b"2"])
    assert load(keras, f"{root}/new/3.keras") == values_in(model)
    assert not tfio.exists(f"{root}/backup")


def refusals(keras, root):
    with pytest.raises(tfio.UnimplementedError, match="no plugin serves s4://"):
        save(keras, "s4://bucket/m.h5", 1)
    with pytest.raises(tfio.UnimplementedError, match="Orbax"):
        keras.callbacks.OrbaxCheckpoint(f"{root}/orbax")
    write(f"{root}/steps/1/data", b"")
    with pytest.raises(tfio.InvalidArgumentError, match="no unzipped Keras model"):
        load(keras, f"{root}/steps")
    with mock.patch("keras.src.saving.saving_lib._upload_model_to_hf") as upload:
        net(keras).save("hf://org/model")
    assert upload.call_args.args[1] == "hf://org/model"


def presets(keras, root):
    from keras.src import backend
    from keras.src.backend.common import masking

    for name in ("get_keras_mask", "set_keras_mask"):  # KerasHub 0.32 looks where 3.15 had them.
        vars(backend).setdefault(name, getattr(masking, name))
    import keras_hub

    backbone = keras_hub.models.BertBackbone(8, 1, 1, 2, 2, max_sequence_length=4)
    backbone.save_to_preset(f"{root}/bert.tiny")
    loaded = keras_hub.models.Backbone.from_preset(f"{root}/bert.tiny")
    assert type(loaded) is type(backbone) and values_in(loaded) == values_in(backbone)
    write(f"{root}/bert.tiny/model.weights.h5", b"damaged, and not needed")
    keras_hub.models.BertBackbone.from_preset(f"{root}/bert.tiny", load_weights=False)


def main(root, how):
    sys.modules["tensorflow"] = None  # Importing it now fails, and `find_spec` finds nothing.
    assert not importlib.util.find_spec("tensorflow")
    if how == "call":
        tfio.enable_keras()
    assert "keras" not in sys.modules
    import keras

    if how == "call":
        tfio.enable_keras()
    assert keras.backend.backend() == os.environ["KERAS_BACKEND"]
    for check in (formats, training, refusals, *[presets] * (how == "call")):
        check(keras, f"{root}/{check.__name__}")
    assert os.listdir() == []
    assert "libtfio_shim" not in pathlib.Path("/proc/self/maps").read_text()


if __name__ == "__main__":
    main(*sys.argv[1:])
