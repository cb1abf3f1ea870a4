"""`publish` with `same_interface`."""

import pytest

import tfio
from tests.cli.running import fails, ok
from tests.support import forks
from tests.support.files import write
from tests.tools import models
from tests.versions.support import MANIFEST

EXPORT = """
import sys, tensorflow as tf
def export(name, dtype="float32", width=4, given="x", result="y", factor=1):
    module = tf.Module()
    module.weight = tf.Variable(factor, dtype=dtype)
    spec = tf.TensorSpec([None, width], dtype, given)
    module.score = tf.function(lambda x: {result: x * module.weight}, input_signature=[spec])
    tf.saved_model.save(module, f"{sys.argv[1]}/{name}", module.score)
export("first"), export("retrained", factor=2), export("wider", width=5)
export("double", dtype="float64"), export("renamed", given="z", result="w")
"""


def test_real_models(s3_root, tmp_path):
    forks.TENSORFLOW.run("-c", EXPORT, tmp_path, check=True)
    for name in "first", "retrained":
        ok("publish", tmp_path / name, s3_root, "--same-interface")
    x, y = "input [serve] serving_default: x", "output [serve] serving_default: y"
    for name, complaints in {
        "wider": [f"{x} was float32 [-1, 4], and is float32 [-1, 5]", f"{y} was"],
        "double": [f"{x} was float32 [-1, 4], and is float64 [-1, 4]"],
        "renamed": [f"{x} (float32 [-1, 4]) was removed", "w (float32 [-1, 4]) was added"],
    }.items():
        said = fails("publish", tmp_path / name, s3_root, "--same-interface")
        assert all(complaint in said for complaint in [f"{s3_root}/2", *complaints]), said
    assert tfio.publish(tmp_path / "wider", s3_root) == f"{s3_root}/3"  # No number was spent.


def test_the_current_version_is_the_newest_that_is_ready(local_root, tmp_path):
    old = models.make_model(tmp_path / "old", 1)
    new = models.make_model(tmp_path / "new", 2, inputs={"z": (1,)})
    tfio.publish(old, local_root, same_interface=True)
    tfio.withdraw(tfio.publish(new, local_root))
    tfio.remove(f"{tfio.publish(new, local_root)}/assets/vocab")
    with pytest.raises(tfio.FailedPreconditionError, match=f"that of {local_root}/1,"):
        tfio.publish(new, local_root, same_interface=True)
    assert tfio.publish(old, local_root, same_interface=True) == f"{local_root}/4"
    write(f"{local_root}/4/{MANIFEST}", b'{"format": 2}')
    assert "may be the current version" in fails("publish", old, local_root, "--same-interface")


def test_another_format_has_no_interface(local_root, tmp_path):
    models.make_safetensors(weights := tmp_path / "weights", 1)
    assert "is no SavedModel" in fails("publish", weights, local_root, "--same-interface")
    tfio.publish(weights, local_root)
    model = models.make_model(tmp_path / "model", 1)
    assert "/1, which is not a SavedModel" in fails(
        "publish", model, local_root, "--same-interface"
    )
