"""TensorFlow and Keras refuse a version that was changed after it was published."""

import pytest

import tfio
from tests.bridge.models import linear
from tests.bridge.test_keras import load, save
from tests.support.files import read, write
from tests.versions.support import MANIFEST

VARIABLES = ["variables/variables.index", "variables/variables.data-00000-of-00001"]


def test_a_saved_model(tensorflow, proxy, tmp_path):
    @tensorflow
    def _(tf):
        for number in (1, 2):
            (tmp_path / "words").write_text(str(number))
            model = linear(tf, number)
            model.words = tf.saved_model.Asset(str(tmp_path / "words"))
            model.number = tf.function(lambda n=number: tf.constant(n), input_signature=[])
            tf.saved_model.save(model, str(tmp_path / f"v{number}"))

    version = tfio.publish(tmp_path / "v1", proxy.root, "\N{PACKAGE}" * 10_000)

    def outcome(tf):
        try:
            model = tf.saved_model.load(version)
            words = tf.io.read_file(model.words.asset_path).numpy()
            return int(words), int(model.number()), int(model.kernel[0, 1])
        except Exception as error:  # TensorFlow wraps some in errors of its own.
            return f"{error} {error.__cause__}"

    proxy.log.clear()
    assert tensorflow(outcome) == (1, 1, 1)
    size = tfio.stat(f"{version}/{MANIFEST}").size
    assert [r.bytes_down for r in proxy.log if r.path.endswith(MANIFEST)].count(size) == 1
    for names in (["saved_model.pb"], ["assets/words"], VARIABLES, VARIABLES[1:]):
        for source in ("v2", "v1"):
            for name in names:
                write(f"{version}/{name}", read(f"{tmp_path}/{source}/{name}"))
            if source == "v2":
                said = "hecksum" if names == VARIABLES[1:] else "the version's manifest"
                assert said in tensorflow(outcome)


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5"])
def test_a_keras_model(tensorflow, s3_root, tmp_path, name):
    @tensorflow
    def _(tf):
        for number in (1, 2):
            (tmp_path / f"v{number}").mkdir()
            save(tf.keras, tmp_path / f"v{number}" / name, number)
        uri = f"{tfio.publish(tmp_path / 'v1' / name, s3_root)}/{name}"
        assert load(tf.keras, uri) == {1}
        tfio.copy(tmp_path / "v2" / name, uri)
        with pytest.raises(tf.errors.DataLossError, match="manifest"):
            load(tf.keras, uri)


def test_training_data_in_a_numbered_folder_costs_no_request(tensorflow, proxy):
    with tfio.RecordWriter(uri := f"{proxy.root}/2024/train.tfrecord") as writer:
        writer.write(b"a")
    assert tensorflow(lambda tf: [r.numpy() for r in tf.data.TFRecordDataset(uri)]) == [b"a"]
    assert not [request for request in proxy.log if request.path.endswith(MANIFEST)]
