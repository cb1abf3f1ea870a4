import json

import numpy
import safetensors.numpy

URI = "hf://org/model"


def weights(value, size=100):
    return {name: numpy.full(size, value, "float32") for name in ("a", "b")}


def single(value, size=100):
    return {"model.safetensors": safetensors.numpy.save(weights(value, size)), "config.json": b"{}"}


def sharded(value):
    """Its index is the same for every value, so only the commit tells two of them apart."""
    homes = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    files = {homes[n]: safetensors.numpy.save({n: array}) for n, array in weights(value).items()}
    return files | {"model.safetensors.index.json": json.dumps({"weight_map": homes}).encode()}


def values(arrays):
    assert sorted(arrays) == ["a", "b"]
    return {float(value) for array in arrays.values() for value in numpy.unique(array)}


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
