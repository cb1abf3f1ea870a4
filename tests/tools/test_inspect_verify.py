import os
import subprocess
import sys

import numpy
import pytest

import tfio
from tests.cli.running import fails, ok, run
from tests.formats.matrix import quick_on, quick_only
from tests.loaders.samples import small_model
from tests.support import corpus
from tests.support.files import read, write
from tests.tools.models import make_checkpoint, make_model, make_safetensors


def flip(path, offset):
    data = bytearray(read(str(path)))
    data[offset] ^= 0x10
    write(str(path), data)


def damage(uri):
    result = run("verify", uri, "--json")
    assert (result.status, result.json["ok"], result.err) == (1, False, "")
    return [(os.path.basename(item["file"]), item["tensor"]) for item in result.json["damage"]]


@pytest.mark.parametrize("name", corpus.items("saved_model", "checkpoint"))
def test_the_corpus_is_listed_sound_and_equal_to_its_copy(name, memory_root):
    uri = corpus.target(name, corpus.folder(name))
    facts = ok("inspect", uri, "--json").json
    listed = {key: (t["dtype"], t["shape"]) for key, t in facts["tensors"].items()}
    tensors = corpus.expected(name).get("tensors") or {}
    assert listed == {key: (t["dtype"], t["shape"]) for key, t in tensors.items()}
    shown = ok("inspect", uri).out
    assert all(key in shown for key in tensors)
    assert ok("verify", uri, "--json").json["tensors"] == len(tensors)
    ok("diff", uri, corpus.target(name, corpus.upload(name, memory_root)))


@quick_on("s3")
def test_inspect(root):
    make_model(root, 1)
    assert ok("inspect", root).out.splitlines() == [
        f"{root}: saved_model",
        "",
        "tags: serve (TensorFlow 1)",
        "  signature serving_default",
        "    input  x  float32  [-1, 4]  dense",
        "  asset vocab",
        "",
        "2 tensors, 16 elements, 64 B in 1 shard",
        "  32 B  float32  [4, 2]  a",
        "  32 B  float32  [4, 2]  b",
    ]


def test_inspect_reads_no_tensor(proxy):
    make_model(proxy.root, 1)
    proxy.log.clear()
    ok("inspect", proxy.root)
    assert len(proxy.log) <= 11
    assert [r.method for r in proxy.log if ".data-" in r.path] == ["HEAD"]


def test_inspect_loads_no_heavy_library(tmp_path):
    code = "import sys, tfio.cli.main as m; m.main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-Pc", code, "inspect", make_model(tmp_path, 1)]
    words = subprocess.check_output(command, text=True).split()
    assert "serving_default" in words
    assert not {"numpy", "pyarrow", "tqdm", "botocore"}.intersection(words)


@quick_on("local", "s3")
def test_all_the_damage_is_reported_by_file_and_tensor(root):
    make_model(root, 1)
    prefix = f"{root}/variables/variables"
    arrays = {f"t{i:03}": numpy.full(10, i, "int32") for i in range(160)}
    tfio.save_checkpoint(prefix, arrays, max_shard_bytes=1600)
    assert ok("verify", root).out.endswith("ok, 160 tensors\n")
    shards = [f"{prefix}.data-0000{i}-of-00004" for i in range(4)]
    for offset in (0, 79, 1599):
        flip(shards[0], offset)
    write(shards[1], read(shards[1])[:-41])
    flip(shards[1], 0)
    tfio.remove(shards[3])
    tfio.remove(f"{root}/assets/vocab")
    write(f"{root}/fingerprint.pb", b"\xff")
    names = list(map(os.path.basename, shards))
    assert damage(root) == [
        ("vocab", None),
        ("fingerprint.pb", None),
        *((names[0], f"t{i:03}") for i in (0, 1, 39)),
        *((names[1], f"t{i:03}") for i in (40, 78, 79)),
        (names[3], None),
        *((names[3], f"t{i}") for i in range(120, 160)),
    ]
    assert f"{shards[0]}: tensor t001: the 40 bytes" in run("verify", root).out


def test_any_flip_or_truncation_of_a_checkpoint_is_found_or_harmless(memory_root):
    prefix = tfio.save_checkpoint(f"{memory_root}/c", small_model() | {"table": [1.0]})
    tfio.save_checkpoint(f"{memory_root}/original", tfio.load_checkpoint(prefix))
    for uri in tfio.glob(f"{prefix}.*"):
        data = read(uri)
        for offset in range(0, len(data), 3):
            flip(uri, offset)
            if run("verify", prefix).status != 1:
                assert uri.endswith(".index")  # which has padding, and a block that is never read
                ok("diff", prefix, f"{memory_root}/original")
            write(uri, data[:offset])
            assert damage(prefix)[0][0] == os.path.basename(uri)
            write(uri, data)


@pytest.mark.parametrize("name", ["saved_model.pb", "variables/variables.index"])
def test_a_half_published_model_is_damaged(name, tmp_path):
    make_model(tmp_path, 1)
    (tmp_path / name).unlink()
    assert damage(tmp_path) == [(os.path.basename(name), None)]


def test_the_variables_of_a_model_can_be_verified_alone(tmp_path, monkeypatch):
    make_model(tmp_path, 1)
    monkeypatch.chdir(tmp_path)
    for spelling in ("variables", "./variables/", "variables//variables.index"):
        ok("verify", spelling)
        ok("verify", f"{tmp_path}/{spelling}")


def test_a_bad_graph_does_not_hide_bad_variables(tmp_path):
    make_model(tmp_path, 1)
    (tmp_path / "saved_model.pb").write_bytes(b"\x12\x7f")
    flip(tmp_path / "variables/variables.data-00000-of-00001", 40)
    assert damage(tmp_path) == [("saved_model.pb", None), ("variables.data-00000-of-00001", "b")]


def test_a_state_file_that_names_nothing_is_damage(tmp_path):
    make_checkpoint(tmp_path, 1)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "gone"')
    assert damage(tmp_path) == [("checkpoint", None)]


def test_each_bad_safetensors_shard_is_reported(tmp_path):
    make_safetensors(tmp_path, 1)
    assert ok("verify", tmp_path).out.count("has no checksum") == 2
    first, second = sorted(tmp_path.glob("*.safetensors"))
    first.write_bytes(first.read_bytes()[:-1])
    second.unlink()
    assert damage(tmp_path) == [(first.name, None), (second.name, None)]


def test_the_stores_checksum_covers_files_that_have_none(minio_root, monkeypatch):
    make_safetensors(minio_root, 1)
    assert ok("verify", minio_root, "--json").json["unchecked"] == []
    rotten = lambda progress, views: [b"?" * len(v) for v in views]  # noqa: E731 (no server rots on request)
    monkeypatch.setattr("tfio.io.runtime.progress.Progress.counting", rotten)
    assert len(damage(minio_root)) == 2


def test_damage_in_a_v1_file(memory_root):
    name = "sugyan_v1_relative_state"
    uri = corpus.target(name, corpus.upload(name, memory_root))
    file = tfio.open_checkpoint(uri).uri
    flip(file, tfio.stat(file).size // 2)
    assert {found for found, _ in damage(uri)} == {os.path.basename(file)}


def test_a_file_of_no_known_kind(tmp_path):
    (tmp_path / "notes").write_text("These are not tensors.")
    assert "not a format that tfio reads" in fails("verify", tmp_path / "notes")
    assert "not a format that tfio reads" in fails("inspect", tmp_path / "notes")
    assert "no checkpoint or SavedModel" in fails("verify", tmp_path)


@pytest.mark.parametrize("offset", quick_only([0, 3 << 20, (4 << 20) - 1], (4 << 20) - 1))
def test_a_tensor_larger_than_the_budget_is_verified_without_being_held(
    offset, memory_root, monkeypatch
):
    prefix = tfio.save_checkpoint(f"{memory_root}/ckpt", {"w": numpy.ones(4 << 20, "uint8")})
    tfio.configure(transfer_bytes="1MiB")
    monkeypatch.setattr("tfio.tensors.read_plan.allocate", None)
    assert tfio.verify(prefix).ok
    flip(f"{prefix}.data-00000-of-00001", offset)
    assert damage(prefix) == [("ckpt.data-00000-of-00001", "w")]
