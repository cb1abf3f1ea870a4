"""What `publish` reports, loads and mirrors; and `verify` reads every file of a known format."""

import gzip
import os
import shutil
import sys
from pathlib import Path

import numpy
import pytest

import tfio
from tests.cli.running import fails, ok
from tests.support.files import read, tree, write
from tests.tools import models
from tests.versions.support import model_files

WEIGHTS = {"w": numpy.arange(300.0)}


def records(path):
    with tfio.RecordWriter(path) as writer:
        writer.write(b"request" * 20)


def compressed_records(path):
    records(path)
    write(path, gzip.compress(read(path)))


def safetensors(path):
    os.rename(tfio.save_safetensors(f"{path}.safetensors", WEIGHTS), path)


def npz(path):
    with open(path, "wb") as file:
        numpy.savez(file, **WEIGHTS)


def hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_group("vars")
        file["layers/dense/vars/0"] = WEIGHTS["w"]


def checkpoint(path):
    tfio.save_checkpoint(path.rpartition(".")[0], WEIGHTS)


def inner_model(path):
    models.make_model(path.partition("/variables/")[0], 1)


OTHERS = {
    "assets.extra/tf_serving_warmup_requests": records,
    "assets.extra/examples": records,
    "data/train.tfrecord.gz": compressed_records,
    "adapter.safetensors": safetensors,
    "vae/diffusion_pytorch_model.fp16.safetensors": safetensors,
    "head": safetensors,
    "scaler.npz": npz,
    "extra/head.weights.h5": hdf5,
    "ema/ckpt.index": checkpoint,
    "ema/ckpt.data-00000-of-00001": checkpoint,
    "inner/variables/variables.data-00000-of-00001": inner_model,
}


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.parametrize("make", [models.make_model, models.make_safetensors])
def test_a_second_file_that_is_cut_is_damage(make, name, tmp_path):
    folder, base = str(tmp_path / "model"), tmp_path / "base"
    make(folder, 1)
    Path(path := f"{folder}/{name}").parent.mkdir(exist_ok=True, parents=True)
    OTHERS[name](path)
    assert tfio.verify(folder).ok and tfio.verify(folder).tensors == 2
    assert tree(tfio.publish(folder, base)).items() >= tree(folder).items()
    os.truncate(path, os.path.getsize(path) - 3)
    assert {problem.file for problem in tfio.verify(folder).problems} == {path}
    with pytest.raises(tfio.DataLossError, match="damaged") as refusal:
        tfio.publish(folder, base)
    assert path in str(refusal.value) and not (base / "2").exists()


@pytest.mark.parametrize("name", ["b.safetensors", "b.npz", "b.keras", "b.h5"])
@pytest.mark.parametrize("content", [b"", b"PK\x03", b"\x89HDF"])
def test_a_second_file_that_is_cut_before_it_shows_its_format(name, content, memory_root):
    models.make_safetensors(memory_root, 1)
    write(f"{memory_root}/{name}", content)
    assert [one.file for one in tfio.verify(memory_root).problems] == [f"{memory_root}/{name}"]


@pytest.mark.parametrize(
    "lost", ["model-00002-of-00002.safetensors", "model.safetensors.index.json"]
)
def test_a_second_model_that_lacks_a_file(lost, memory_root):
    models.make_model(memory_root, 1)
    models.make_safetensors(f"{memory_root}/text", 1)
    tfio.remove(f"{memory_root}/text/{lost}")
    assert [one.file for one in tfio.verify(memory_root).problems] == [f"{memory_root}/text/{lost}"]


def test_other_programs_files_are_no_damage(tmp_path):
    folder = models.make_model(tmp_path / "model", 1)
    random = numpy.random.default_rng(0)
    for name in "faiss.index", "pytorch_model.bin", "._a.safetensors", ".cache/b.safetensors":
        write(f"{folder}/{name}", random.bytes(100))
    write(f"{folder}/empty", b"")
    write(f"{folder}/notes.txt.gz", gzip.compress(b"notes"))
    numpy.savez(f"{folder}/labels.npz", labels=numpy.array([{}], object))
    with pytest.importorskip("h5py").File(f"{folder}/table.h5", "w") as file:
        file["names"] = ["a", "b"]
    assert model_files(tfio.publish(folder, tmp_path / "base")) == tree(folder)


def test_what_prevents_a_check_is_named_and_is_no_damage(tmp_path, monkeypatch):
    folder, base = models.make_model(tmp_path / "model", 1), tmp_path / "base"

    def assert_both_say(cause):
        for message in fails("verify", folder), fails("publish", folder, base):
            assert cause in message and "damaged" not in message

    write(f"{folder}/b.safetensors", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    assert_both_say("git lfs pull")
    write(f"{folder}/b.safetensors", (2 * 10**8).to_bytes(8, "little") + b'{"')
    os.truncate(f"{folder}/b.safetensors", 3 * 10**8)
    assert "past the limit" in fails("verify", folder)
    tfio.remove(f"{folder}/b.safetensors")
    hdf5(f"{folder}/b.weights.h5")
    monkeypatch.setitem(sys.modules, "pyfive", None)
    assert_both_say("pyfive")


@pytest.mark.parametrize("make", [safetensors, npz, hdf5])
@pytest.mark.parametrize("name", ["model", "weights.bin", "checkpoint", "m.npz", "_SUCCESS"])
def test_a_file_without_its_usual_suffix_loads_and_mirrors(make, name, tmp_path, memory_root):
    make(str(tmp_path / name))
    version = tfio.publish(tmp_path / name, memory_root)
    ok("mirror", memory_root, tmp_path / "served")
    for folder in version, tmp_path / "served/1":
        (loaded,) = tfio.load_checkpoint(folder).values()
        assert loaded.tolist() == WEIGHTS["w"].tolist()


def test_one_shard_is_no_version(tmp_path, memory_root):
    models.make_safetensors(tmp_path, 1)
    shard = tmp_path / "model-00001-of-00002.safetensors"
    assert "would not load" in fails("publish", shard, memory_root)
    assert not tfio.exists(f"{memory_root}/1")


@pytest.mark.parametrize("make", [models.make_model, models.make_safetensors])
@pytest.mark.parametrize("inner", ["1", "1/", "1/new/deeper", "7"])
def test_a_version_is_no_base(make, inner, tmp_path, memory_root):
    make(tmp_path, 1)
    tfio.publish(tmp_path, memory_root)
    before = tree(memory_root)
    with pytest.raises(tfio.FailedPreconditionError, match="above the versions"):
        tfio.publish(tmp_path, f"{memory_root}/{inner}")
    assert tree(memory_root) == before
    assert tfio.publish(tmp_path, f"{memory_root}/team/2024").endswith("/team/2024/1")


def test_an_archive_that_is_named_after_its_weights_stands_for_all_its_files(tmp_path):
    tfio.save_safetensors(tmp_path / "model/model.safetensors", WEIGHTS)
    records(other := f"{tmp_path}/model/train.tfrecord")
    write(other, read(other)[:-1])
    archive = shutil.make_archive(tmp_path / "model.safetensors", "gztar", tmp_path / "model")
    (problem,) = tfio.verify(archive).problems
    assert problem.file.endswith("/train.tfrecord")
    assert tfio.verify(f"{archive}/model.safetensors").ok
