"""safetensors as a source, against the library that defines it."""

import json
import pickle

import numpy
import pytest
import safetensors.numpy

import tfio
from tests.formats.matrix import quick_on
from tests.loaders.samples import NUMPY_TYPES, assert_same, exact, sample
from tests.support.files import read, write
from tfio.formats import arrays
from tfio.formats.safetensors import encode_header, encode_json

TENSORS = {name: sample(name) for name in [*NUMPY_TYPES, "bfloat16"] if name != "complex128"} | {
    "scalar": sample("float32", ()),
    "empty": sample("int32", (0, 2)),
    "large é": sample("float32", (400, 300)),
}


def write_shards(folder):
    homes = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(TENSORS)}
    for file in set(homes.values()):
        part = {name: TENSORS[name] for name in TENSORS if homes[name] == file}
        write(f"{folder}/{file}", safetensors.numpy.save(part))
    write_index(folder, homes)
    return homes


def write_index(folder, homes):
    write(f"{folder}/model.safetensors.index.json", json.dumps({"weight_map": homes}).encode())


@pytest.mark.parametrize("name", ["model.safetensors", "weights.safetensors"])
@quick_on("local", "s3")
def test_one_file(root, name):
    write(f"{root}/{name}", safetensors.numpy.save(TENSORS, {"format": "np"}))
    tfio.copy(f"{root}/{name}", f"{root}/blob")
    for uri in (root, f"{root}/{name}", f"{root}/blob"):
        assert_same(tfio.load_checkpoint(uri), TENSORS)


def test_a_url_with_a_query(tmp_path, http_server):
    write(f"{tmp_path}/m.safetensors", safetensors.numpy.save(TENSORS))
    url = f"{http_server(tmp_path)}/m.safetensors?download=true"
    assert_same(tfio.load_checkpoint(url), TENSORS)


@quick_on("local", "s3")
def test_shards(root):
    write_shards(root)
    for uri in (root, f"{root}/model.safetensors.index.json"):
        assert_same(tfio.load_checkpoint(uri), TENSORS)
    checkpoint = tfio.open_checkpoint(root)
    pickled = pickle.dumps(checkpoint)
    assert_same(dict(checkpoint.stream()), TENSORS)
    rows = pickle.loads(pickled).read("large é", numpy.s_[390:])
    assert exact(rows) == exact(TENSORS["large é"][390:])

    for file in tfio.glob(f"{root}/*.safetensors"):
        write(file, read(file)[:-1] + b"!")
    with pytest.raises(tfio.AbortedError):
        pickle.loads(pickled).read("large é")


def test_a_broken_set_of_shards(tmp_path):
    homes = write_shards(tmp_path)
    write_index(tmp_path, homes | {"ghost": homes["bool"]})
    with pytest.raises(tfio.DataLossError, match=r"00001-of-00002.safetensors: tensor 'ghost'"):
        tfio.open_checkpoint(tmp_path)
    for outside in ("../x.safetensors", str(tmp_path / homes["bool"]), "memory://x", "..\\x"):
        write_index(tmp_path, homes | {"bool": outside})
        with pytest.raises(tfio.DataLossError, match="not a file inside its folder"):
            tfio.open_checkpoint(tmp_path)
    write_index(tmp_path, homes)
    for gone in ("model-00002-of-00002.safetensors", "model.safetensors.index.json"):
        (tmp_path / gone).unlink()
        with pytest.raises(tfio.NotFoundError, match=gone):
            tfio.open_checkpoint(tmp_path)


def test_the_library_reads_our_header():
    tensors = {name: array for name, array in TENSORS.items() if name != "bfloat16"}
    text = encode_json([(n, a.dtype.name, a.shape) for n, a in tensors.items()], {"k": "v"})
    data = b"".join([encode_header(text), *map(arrays.stored_bytes, tensors.values())])
    assert_same(safetensors.numpy.load(data), tensors)
