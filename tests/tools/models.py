"""Small models in which every file says which version it belongs to."""

import numpy

import tfio
from tests.formats.crafted import message
from tests.support.files import read, write
from tfio.formats import arrays, safetensors


def weights(version):
    return {name: numpy.full((4, 2), version, "float32") for name in ("a", "b")}


def graph(label="", inputs=None, tags=("serve",), assets=("vocab",)):
    specs = [
        {"key": key, "value": {"dtype": 1, "tensor_shape": {"dim": [{"size": n} for n in shape]}}}
        for key, shape in (inputs or {"x": (-1, 4)}).items()
    ]
    meta_graph = {
        "meta_info_def": {"tags": tags, "tensorflow_version": label},
        "signature_def": [{"key": "serving_default", "value": {"inputs": specs}}],
        "asset_file_def": [{"filename": name} for name in assets],
        "object_graph_def": {"nodes": [{"variable": {}}]},
    }
    return message("SavedModel", meta_graphs=[meta_graph])


def make_checkpoint(folder, version, shard_bytes=32):
    tfio.save_checkpoint(f"{folder}/ckpt", weights(version), max_shard_bytes=shard_bytes)


def make_model(folder, version, label=None, shard_bytes=None, **details):
    prefix = f"{folder}/variables/variables"
    tfio.save_checkpoint(prefix, weights(version), max_shard_bytes=shard_bytes)
    write(f"{folder}/assets/vocab", b"%d" % version)
    write(f"{folder}/saved_model.pb", graph(str(version) if label is None else label, **details))
    return str(folder)


def write_safetensors(uri, tensors):
    described = [(name, array.dtype.name, array.shape) for name, array in tensors.items()]
    header = safetensors.encode_header(safetensors.encode_json(described))
    parts = [header, *map(arrays.stored_bytes, tensors.values())]
    write(str(uri), b"".join(parts))


def make_safetensors(folder, version):
    for number, (name, array) in enumerate(weights(version).items(), 1):
        write_safetensors(f"{folder}/model-0000{number}-of-00002.safetensors", {name: array})
    index = b'{"weight_map": {"a": "model-00001-of-00002.safetensors",'
    index += b' "b": "model-00002-of-00002.safetensors"}}'
    write(f"{folder}/model.safetensors.index.json", index)


def loaded_version(folder, marker):
    """What a watcher gets, trusting `marker` and no checksum: None, or one whole version."""
    if not tfio.exists(f"{folder}/{marker}"):
        return None
    found = tfio.load_checkpoint(f"{folder}/{marker}", verify=False)
    assert sorted(found) == ["a", "b"]
    versions = {int(value) for array in found.values() for value in array.flat}
    if marker == "saved_model.pb":
        model = tfio.load_saved_model(folder)
        versions.add(int(read(model.assets["vocab"])))
        versions.update(map(int, filter(None, [model.tensorflow_version])))
    assert len(versions) == 1, f"a mixture of versions {versions} loads"
    return versions.pop()
