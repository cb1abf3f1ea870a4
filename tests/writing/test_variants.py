"""Hugging Face's variants, such as fp16, are models of their own beside the plain one."""

import json

import pytest

import tfio
from tests.cli.running import ok
from tests.loaders.hooked import Hooked
from tests.support.files import tree, write
from tests.tools.models import loaded_version, weights, write_safetensors
from tests.versions.support import model_files

SPELLINGS = [
    ("{}.fp16-0000{}-of-00002.safetensors", "{}.safetensors.index.fp16.json"),
    ("{}-0000{}-of-00002.fp16.safetensors", "{}.safetensors.index.fp16.json"),
    ("{}-0000{}-of-00002.fp16.safetensors", "{}.safetensors.fp16.index.json"),
]


@pytest.fixture(params=["model", "diffusion_pytorch_model"])
def stem(request):
    return request.param


@pytest.fixture(params=SPELLINGS, ids=["usual", "variant_last", "variant_first"])
def make_variant(request, stem):
    shard, index = request.param

    def make(folder, version):
        homes = {name: shard.format(stem, number) for number, name in enumerate("ab", 1)}
        for name, file in homes.items():
            write_safetensors(f"{folder}/{file}", {name: weights(version)[name]})
        write(f"{folder}/{index.format(stem)}", json.dumps({"weight_map": homes}).encode())
        return index.format(stem)

    return make


def test_alone_it_loads_verifies_and_is_published(make_variant, memory_root, tmp_path):
    index = make_variant(memory_root, 16)
    assert loaded_version(memory_root, index) == loaded_version(memory_root, "") == 16
    assert tfio.verify(memory_root).tensors == 2 and tfio.verify(memory_root).ok
    version = tfio.publish(f"{memory_root}/{index}", tmp_path)
    assert model_files(version) == tree(memory_root) | {"_SUCCESS": b""}
    tfio.remove(f"{memory_root}/{index}")
    (problem,) = tfio.verify(memory_root).problems
    assert problem.file.endswith(".safetensors.index.fp16.json")


@pytest.mark.parametrize("limit", [None, 32])
def test_beside_the_plain_model(make_variant, stem, limit, memory_root):
    index = make_variant(memory_root, 16)
    tfio.save_safetensors(f"{memory_root}/{stem}.safetensors", weights(32), None, limit)
    assert (loaded_version(memory_root, ""), loaded_version(memory_root, index)) == (32, 16)
    assert tfio.verify(memory_root).ok
    first, second = tfio.glob(f"{memory_root}/*fp16*.safetensors")
    tfio.remove(first)
    assert [problem.file for problem in tfio.verify(memory_root).problems] == [first]
    tfio.remove(second)  # as a download of the plain model and every JSON file leaves it
    assert tfio.verify(memory_root).ok


def test_a_single_file_beside_the_plain_one(stem, memory_root):
    tfio.save_safetensors(f"{memory_root}/{stem}.fp16.safetensors", weights(16))
    assert loaded_version(memory_root, "") == 16
    tfio.save_safetensors(f"{memory_root}/{stem}.safetensors", weights(32))
    assert loaded_version(memory_root, "") == 32


def test_a_save_replaces_only_its_own_variant(make_variant, stem, memory_root):
    make_variant(memory_root, 16)
    tfio.save_safetensors(f"{memory_root}/{stem}.safetensors", weights(32))
    uri = tfio.save_safetensors(f"{memory_root}/{stem}.fp16.safetensors", weights(17), None, 32)
    assert uri == f"{memory_root}/{stem}.safetensors.index.fp16.json"
    tfio.save_safetensors(f"{memory_root}/{stem}.fp16.safetensors", weights(18))
    assert tfio.listdir(memory_root) == [f"{stem}.fp16.safetensors", f"{stem}.safetensors"]


def test_its_index_arrives_last_and_goes_first(make_variant, tmp_path):
    store, changes = Hooked(), []
    index = make_variant(tmp_path, 16)

    def note(operation, path):
        if operation in ("close", "rename_file", "delete_file"):
            changes.append((operation, path.rpartition("/")[2]))

    store.before = note
    tfio.copytree(tmp_path, store.root)
    assert [name for _, name in changes if "journal" not in name][-1].startswith(index)
    changes.clear()
    ok("rm", *sorted(tfio.glob(f"{store.root}/*")))
    assert changes[0] == ("delete_file", index)
