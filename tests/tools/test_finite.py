"""`verify` and `publish` with `finite`."""

import random
import zipfile

import h5py
import numpy
import pytest

import tfio
from tests.cli.running import fails, ok, run
from tests.support import forks
from tests.support.files import read
from tests.tools import models
from tests.versions.support import MANIFEST, flip
from tfio.formats import arrays, dtypes
from tfio.tensors.locate import locate
from tfio.tools import finite

INEXACT = [d for d in dtypes.ALL if "float" in d.name or "complex" in d.name]


def found(uri):
    return {each.tensor: each.problem for each in tfio.verify(uri, finite=True).problems}


def with_nan(count, dtype="float32"):
    array = numpy.ones(count, arrays.numpy_dtype(dtype))
    array[-1] = numpy.nan
    return array


def save_hdf5(path, tensors, **options):
    with h5py.File(path, "w") as file:
        for name, array in tensors.items():
            file.create_dataset(f"layers/{name}/vars/0", data=array, **options)


def save_keras(path, tensors, compression=zipfile.ZIP_STORED):
    save_hdf5(weights := f"{path}.inner", tensors)
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("metadata.json", "{}")
        archive.writestr("config.json", "{}")
        archive.write(weights, "model.weights.h5")


SAVERS = {
    "ckpt": tfio.save_checkpoint,
    "own.safetensors": tfio.save_safetensors,
    "other.safetensors": models.write_safetensors,
    "m.npz": lambda path, tensors: numpy.savez(path, **tensors),
    "m.weights.h5": save_hdf5,
    "gzip.weights.h5": lambda path, tensors: save_hdf5(path, tensors, compression="gzip"),
    "m.keras": save_keras,
    "deflated.keras": lambda path, tensors: save_keras(path, tensors, zipfile.ZIP_DEFLATED),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_format(tmp_path, name):
    bad = numpy.array([[numpy.nan, 1, numpy.inf], [-numpy.inf, 0, 2]], "float32")
    tensors = {"a": numpy.ones(3, "int8"), "bad": bad, "c": numpy.full(5, -1), "d": numpy.ones(7)}
    SAVERS[name](uri := str(tmp_path / name), tensors)
    assert tfio.verify(uri).ok
    ((tensor, problem),) = found(uri).items()
    assert "bad" in tensor and problem == "not finite: 1 NaN and 2 infinite among its 6 values"


@pytest.mark.parametrize("name", ["ckpt", "other.safetensors"])
def test_every_dtype(tmp_path, name):
    kinds = [d.name for d in INEXACT if (d.number if name == "ckpt" else d.safetensors)]
    with_any = [kind for kind in kinds if kind != "float4_e2m1fn"]  # It has neither.
    tensors = {f"{kind}-good": numpy.ones(3, arrays.numpy_dtype(kind)) for kind in kinds}
    tensors |= {kind: with_nan(3, kind) for kind in with_any}
    tensors |= {"empty": numpy.ones((0, 2)), "scalar": numpy.array(numpy.inf)}
    tensors["imaginary"] = numpy.array([complex(0, numpy.inf)], "complex64")
    SAVERS[name](uri := str(tmp_path / name), tensors)
    assert found(uri).keys() == {*with_any, "scalar", "imaginary"}


@pytest.mark.integration
def test_what_tensorflow_writes(tmp_path):
    code = """if True:
        import sys, tensorflow as tf
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            start = tf.constant_initializer([1.0] * 7 + [float("nan")])
            parts = v1.fixed_size_partitioner(2, axis=1)
            v1.get_variable("split", [2, 4], initializer=tf.zeros_initializer(), partitioner=parts)
            v1.get_variable("whole", [8], initializer=start)
            v1.Variable("text")
            session.run(v1.global_variables_initializer())
            session.run(v1.global_variables()[1].assign([[1, 1], [1, float("inf")]]))
            for version in 1, 2:
                v1.train.Saver(write_version=version).save(session, f"{sys.argv[1]}/{version}/m")
    """
    for version in "12":
        (tmp_path / version).mkdir()
    forks.TENSORFLOW.run("-c", code, tmp_path, check=True)
    for version in "12":
        assert found(tmp_path / version) == {
            "split": "not finite: 1 infinite among its 8 values",
            "whole": "not finite: 1 NaN among its 8 values",
        }


def test_an_element_may_be_cut_anywhere(tmp_path):
    tensors = {"a": with_nan(3, "float8_e5m2"), "b": with_nan(4, "complex64"), "c": with_nan(5)}
    models.write_safetensors(uri := str(tmp_path / "m.safetensors"), tensors)
    data, choices = memoryview(read(uri)), random.Random(0)
    for _ in range(50):
        source = locate(uri).open()
        counter, offset = finite.NonFiniteCounter(source), 0
        while offset < len(data):
            counter.see(0, offset, data[offset : (offset := offset + choices.randint(1, 12))])
        assert [(name, said[:7]) for _, name, said in counter.findings()] == [
            (name, "1 NaN a") for name in "abc"
        ]


@pytest.mark.parametrize("name", ["ckpt", "own.safetensors", "other.safetensors", "m.keras"])
def test_a_large_tensor_is_read_once_and_not_held(proxy, tmp_path, name, monkeypatch):
    (tmp_path / "m").mkdir()
    SAVERS[name](str(tmp_path / "m" / name), {"large": with_nan(3 << 20), "small": with_nan(2)})
    for file in (tmp_path / "m").glob("*.inner"):
        file.unlink()
    tfio.copytree(tmp_path / "m", proxy.root)
    tfio.configure(transfer_bytes=8 << 20)
    proxy.log.clear()
    sizes, add = [], finite._Tally.add
    monkeypatch.setattr(
        finite._Tally, "add", lambda t, array: (sizes.append(array.nbytes), add(t, array))
    )
    assert len(found(f"{proxy.root}/{name}")) == 2
    assert max(sizes) <= 8 << 20
    assert sum(request.bytes_down for request in proxy.log) < 15 << 20


@pytest.mark.parametrize("count", [8, 1 << 20])
def test_damage_is_still_found(tmp_path, count):
    tfio.configure(transfer_bytes=4 << 20)
    tfio.save_checkpoint(uri := f"{tmp_path}/ckpt", {"a": with_nan(2), "b": numpy.ones(count)})
    flip(f"{uri}.data-00000-of-00001", -8)
    problems = found(uri)
    assert "NaN" in problems["a"] and "checksum" in problems["b"]


def test_publish_names_the_tensors_of_every_model_in_the_folder(local_root, tmp_path):
    model = models.make_model(tmp_path / "model", 1)
    assert ok("publish", model, local_root, "--finite").out == f"{local_root}/1\n"
    ok("verify", f"{local_root}/1", "--finite")
    tfio.save_checkpoint(f"{model}/variables/variables", {"kernel": with_nan(2)})
    numpy.savez(f"{model}/assets/extra.npz", table=with_nan(2))
    assert "NaN or infinity in 'table', 'kernel'" in fails("publish", model, local_root, "--finite")
    assert tfio.publish(model, local_root) == f"{local_root}/2"
    result = run("verify", f"{local_root}/2", "--finite", "--json")
    assert (result.status, [d["tensor"] for d in result.json["damage"]]) == (1, ["table", "kernel"])


def test_values_that_cannot_be_read_are_not_passed_as_finite(local_root, tmp_path):
    model = models.make_model(tmp_path / "model", 1)
    numpy.savez(f"{model}/assets/extra.npz", wide=numpy.array([numpy.nan], numpy.longdouble))
    if numpy.dtype(numpy.longdouble).itemsize == 8:
        pytest.skip("this system has no float wider than 64 bits")
    assert "does not read the dtype" in fails("publish", model, local_root, "--finite")
    version = tfio.publish(model, local_root)
    assert tfio.exists(f"{version}/{MANIFEST}") and tfio.verify(version).ok
    assert "does not read the dtype" in fails("verify", version, "--finite")
