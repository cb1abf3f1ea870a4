"""TensorFlow and Keras read a `verified` URI, in a process that gets only its text."""

import dataclasses

import pytest

import tfio
from tests.versions.signing import TEAM, signed
from tfio_plugins.memory import plugin as memory

PRIVATE, PUBLIC = TEAM.private, TEAM.public


def export(tf, folder, weight):
    model = tf.Module()
    model.weight = tf.Variable(weight)
    model.score = tf.function(lambda x: x * model.weight, input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(model, folder)


@pytest.mark.core_workflow
def test_a_saved_model_loads_only_with_its_signed_weights(tensorflow, s3_root, tmp_path):
    tensorflow(lambda tf: [export(tf, f"{tmp_path}/{weight}", weight) for weight in (2.0, 3.0)])
    good, bad = (tfio.publish(tmp_path / "2.0", s3_root, key=PRIVATE) for _ in "12")
    tfio.copytree(tmp_path / "3.0/variables", f"{bad}/variables")
    good, bad = (tfio.verified(version, PUBLIC) for version in (good, bad))

    @tensorflow
    def score(tf):
        with pytest.raises(Exception, match="the signature"):
            tf.saved_model.load(bad)
        model = tf.saved_model.load(good)
        return float(model.score(10.0))

    assert score == 20


@pytest.mark.core_workflow
def test_keras_and_tfio_load_only_the_signed_file(tensorflow, tmp_path):
    @tensorflow
    def _(tf):
        for weight in (2, 3):
            ones = tf.keras.initializers.Constant(weight)
            layers = [tf.keras.Input((1,)), tf.keras.layers.Dense(1, kernel_initializer=ones)]
            tf.keras.Sequential(layers).save(f"{tmp_path}/{weight}.keras")

    tfio.copy(tmp_path / "2.keras", tmp_path / "replaced.keras")
    uri = signed(tmp_path)
    tfio.copy(tmp_path / "3.keras", tmp_path / "replaced.keras")

    @tensorflow
    def weight(tf):
        with pytest.raises(Exception, match="the signature"):
            tf.keras.models.load_model(f"{uri}/replaced.keras")
        return tf.keras.models.load_model(f"{uri}/2.keras").get_weights()[0].item()

    assert weight == 2
    assert sorted(array.item() for array in tfio.load_checkpoint(f"{uri}/2.keras").values()) == [
        0,
        2,
    ]
    with pytest.raises(tfio.DataLossError, match="the signature"):
        tfio.load_checkpoint(f"{uri}/replaced.keras")


def test_the_store_beneath_may_live_in_the_process_or_be_registered_in_code(tensorflow):
    @tensorflow
    def scores(tf):
        own = dataclasses.replace(memory.schemes[0], name="vault")
        tfio.register(tfio.plugin.Plugin("vault", [own]))
        found = []
        for folder in ("memory://signed/model", "vault://signed/model"):
            export(tf, folder, 2.0)
            tfio.sign(folder, PRIVATE)
            model = tf.saved_model.load(tfio.verified(folder, PUBLIC))
            found.append(float(model.score(10.0)))
        tfio.unregister("vault")
        return found

    assert scores == [20, 20]
