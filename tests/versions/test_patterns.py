"""`include` and `exclude` of `tfio.local_copy` and `tfio cp`."""

import json
import os
import random
from pathlib import Path

import numpy as np
import pytest

import tfio
from tests.cli.running import fails, ok, run
from tests.loaders.packing import packed
from tests.support.files import read, tree, write
from tests.support.waiting import wait_until
from tests.versions.support import direct_writer, flip, once_before

INDEX = "model.safetensors.index.json"
SHARDS = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
OTHERS = ["config.json", "onnx/config.json", "onnx/model.onnx", "pytorch_model.bin", "a [1].txt"]
NAMES = [INDEX, *SHARDS, *OTHERS]


def make(folder, value):
    for number, shard in enumerate(SHARDS):
        tfio.save_safetensors(f"{folder}/{shard}", {f"w{number}": np.full(4, value)})
    index = {"weight_map": {f"w{number}": shard for number, shard in enumerate(SHARDS)}}
    write(f"{folder}/{INDEX}", json.dumps(index).encode())
    for name in OTHERS:
        write(f"{folder}/{name}", str(value).encode())
    return str(folder)


@pytest.fixture
def model(memory_root):
    return make(f"{memory_root}/model", 1)


def copied(uri, **patterns):
    with tfio.local_copy(uri, **patterns) as path:
        return sorted(tree(path))


@pytest.mark.parametrize("where", ["store", "disk", "archive"])
def test_what_patterns_choose(model, tmp_path, where):
    if where == "disk":
        model = make(tmp_path / "model", 1)
    elif where == "archive":
        write(f"{model}.tar", packed("tar", {f"top/{n}": c for n, c in tree(model).items()}))
        model += ".tar"
    for patterns, expected in [
        ({"include": "*.json"}, ["config.json", INDEX, "onnx/config.json"]),
        ({"include": ["*.json"], "exclude": "onnx"}, ["config.json", INDEX]),
        ({"include": ["./config.json", "a [1].txt"], "exclude": "*"}, ["a [1].txt", "config.json"]),
        ({"include": "on*/"}, ["onnx/config.json", "onnx/model.onnx"]),
        ({"exclude": [SHARDS[0], "absent"]}, set(NAMES) - {SHARDS[0]}),
        ({"include": None, "exclude": []}, NAMES),
    ]:
        assert copied(model, **patterns) == sorted(expected), patterns
    for patterns, kind, words in [
        ({"include": ["*.json", "*.gguf"]}, tfio.NotFoundError, r"no file matches '\*.gguf'"),
        ({"include": "*.onnx", "exclude": "onnx/"}, tfio.InvalidArgumentError, "an exclude wins"),
        ({"exclude": "*"}, tfio.InvalidArgumentError, "every file is excluded"),
        ({"include": 3}, tfio.InvalidArgumentError, "expected a pattern"),
    ]:
        with pytest.raises(kind, match=words):
            copied(model, **patterns)


def test_excluded_files_are_not_fetched_and_may_change(proxy, s3_server, model, tmp_path):
    tfio.copytree(model, uri := f"{proxy.root}/model")
    proxy.log.clear()
    ok("cp", "-r", uri, tmp_path / "copy", "--exclude", "*.bin", "--exclude", "onnx/")
    put = direct_writer(s3_server)
    once_before(proxy, lambda r: r.path.endswith(SHARDS[0]), lambda: put(f"{uri}/x.log", b""))
    assert copied(uri, exclude=["*.bin", "onnx/", "*.log"]) == sorted(tree(f"{tmp_path}/copy"))
    assert not [r for r in proxy.log if "onnx/" in r.path or r.path.endswith(".bin")]


@pytest.mark.parametrize("how", ["local_copy", "cp"])
def test_a_replacement_during_the_copy_is_noticed(proxy, s3_server, model, tmp_path, how):
    tfio.copytree(model, uri := f"{proxy.root}/model")
    new = make(tmp_path / "new", 2)

    def fetches(request, shard):
        return request.method == "GET" and request.path.endswith(shard)

    def replace_the_first_once_it_is_read(request):
        if fetches(request, SHARDS[1]):
            wait_until(lambda: any(r.status and fetches(r, SHARDS[0]) for r in proxy.log))
            put(f"{uri}/{SHARDS[0]}", content)

    put, content = direct_writer(s3_server), read(f"{new}/{SHARDS[0]}")
    proxy.log.clear()
    proxy.rule = replace_the_first_once_it_is_read
    if how == "cp":
        assert "replaced" in fails("cp", "-r", uri, tmp_path / "copy", "--include", "*.safetensors")
    else:
        with pytest.raises(tfio.AbortedError):
            copied(uri, include="*.safetensors")


def test_damage_in_a_chosen_file_is_found_and_in_another_is_not(model):
    flip(f"{model}/{SHARDS[0]}")
    assert copied(model, exclude=SHARDS[0])
    for patterns in ({"exclude": "*.bin"}, {"include": SHARDS[0]}):
        with pytest.raises(tfio.DataLossError):
            copied(model, **patterns)
    tfio.remove(f"{model}/{SHARDS[0]}")
    with pytest.raises(tfio.DataLossError):
        copied(model, exclude="*.bin")


@pytest.mark.parametrize("base", ["memory_root", "local_root"])
def test_part_of_a_published_version_is_checked_against_its_manifest(
    request, model, tmp_path, base
):
    tfio.publish(model, base := f"{request.getfixturevalue(base)}/base")
    version, target = f"{base}/1", f"{tmp_path}/copies/1"
    flip(f"{version}/pytorch_model.bin")
    assert copied(version, include="config.json") == ["config.json"]
    assert run("cp", "-r", version, target, "--exclude", "*.bin").status == 0
    assert sorted(tree(target)) == sorted(set(NAMES) - {"pytorch_model.bin"})
    assert tfio.verify(target)
    with pytest.raises(tfio.DataLossError, match="manifest"):
        copied(version, include="*.bin")
    assert "manifest" in fails("cp", "-r", version, target, "--include", "*.bin")
    assert not tfio.exists(f"{target}/pytorch_model.bin")
    write(f"{version}/added.json", b"")
    with pytest.raises(tfio.DataLossError, match="added after"):
        copied(version, include="*.json")


def test_an_index_waits_for_its_shards(model, tmp_path):
    target = str(tmp_path / "copy")
    assert (
        ok("cp", "-r", model, target, "--include", "config.json", "--dry-run", "--json").json[
            "files"
        ]
        == 1
    )
    assert "needs" in fails("cp", "-r", model, target, "--include", INDEX)
    assert not os.path.exists(target)
    result = run("cp", "-r", model, target, "--exclude", "*", "--include", "*.json")
    assert (result.status, INDEX in result.err) == (0, True)
    assert sorted(tree(target)) == ["config.json", "onnx/config.json"]
    ok("cp", "-r", model, target, "--include", "*.safetensors")
    ok("cp", "-r", model, target, "--include", "*.json")
    assert sorted(tfio.load_checkpoint(target)) == ["w0", "w1"]


def test_other_weights_beside_the_shards_may_be_left_out(model, tmp_path):
    tfio.save_safetensors(f"{model}/consolidated.safetensors", {"w": np.ones(1)})
    ok("cp", "-r", model, tmp_path / "copy", "--exclude", "consolidated*")
    assert (
        sorted(tree(f"{tmp_path}/copy")) == copied(model, exclude="consolidated*") == sorted(NAMES)
    )


def test_a_state_file_goes_only_with_the_checkpoint_that_it_names(memory_root):
    for step in (1, 2):
        tfio.save_checkpoint(f"{memory_root}/run/ckpt-{step}", {"w": np.full(1, step)})
    write(f"{memory_root}/run/checkpoint", b'model_checkpoint_path: "ckpt-2"\n')
    for step, has_state in [(1, True), (2, False)]:
        target = f"{memory_root}/without-{step}"
        assert (
            run("cp", "-r", f"{memory_root}/run", target, "--exclude", f"ckpt-{step}.*").status == 0
        )
        assert tfio.exists(f"{target}/checkpoint") == has_state
        assert "checkpoint" in copied(f"{memory_root}/run", exclude=f"ckpt-{step}.*")


def test_a_saved_model_needs_its_variables_and_not_its_extras(memory_root):
    for folder, value in (("old", 1), ("new", 2)):
        tfio.save_checkpoint(
            f"{memory_root}/{folder}/variables/variables", {"w": np.full(1, value)}
        )
        for name in ("saved_model.pb", "assets.extra/requests"):
            write(f"{memory_root}/{folder}/{name}", bytes([value]))
    old, new, target = (f"{memory_root}/{name}" for name in ("old", "new", "copy"))
    assert run("cp", "-r", new, target, "--exclude", "variables").status == 0
    assert list(tree(target)) == ["assets.extra/requests"]
    before = tree(old)
    assert "spoil the model" in fails("cp", "-r", new, old, "--include", "variables/")
    assert tree(old) == before
    ok("cp", "-r", new, old, "--exclude", "assets.extra")
    assert tree(old) == tree(new) | {"assets.extra/requests": b"\1"}


def test_no_choice_of_files_mixes_two_models(model, memory_root):
    old, choices, outcomes = make(f"{memory_root}/old", 2), random.Random(0), set()
    top = [name for name in NAMES if "/" not in name]
    before, new = tree(old), tree(model)
    for number, chosen in enumerate([top, *(choices.sample(top, 1 + n % 5) for n in range(25))]):
        tfio.copytree(old, target := f"{memory_root}/{number}")
        result = run("cp", "-r", model, target, *(f"--include={name}" for name in chosen))
        after = tree(target)
        expected = before if result.status else new
        if set(chosen) != {INDEX}:  # The two have the same index.
            assert all(after[name] == expected[name] for name in top), chosen
        outcomes.add(result.status)
    assert outcomes == {0, 2}


def test_patterns_need_one_directory(model, tmp_path):
    assert "need -r" in fails("cp", model, tmp_path, "--include", "*")
    assert "is a file" in fails("cp", "-r", f"{model}/config.json", tmp_path, "--include", "*")
    with tfio.local_copy(f"{model}/config.json", include="*.json") as path:
        assert Path(path).read_text() == "1"
    with pytest.raises(tfio.NotFoundError):
        copied(f"{model}/config.json", include="*.bin")
