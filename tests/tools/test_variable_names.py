"""The names in the object graph, and what `inspect` shows when variables can't be read."""

import shutil
import subprocess
import sys

import pytest

import tfio
from tests.cli.running import fails, ok, run
from tests.formats.crafted import message
from tests.tools.models import make_model
from tfio.formats import object_graph

VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
NAMES = ["net/hidden/kernel", "net/hidden/bias", "net/out/kernel"]


def export(folder, names=NAMES):
    """A model whose variable number i has the value i."""
    keys = {f"variables/{i}{VALUE}": name for i, name in enumerate(names)}
    nodes = [
        {"attributes": [{"name": "VARIABLE_VALUE", "full_name": name, "checkpoint_key": key}]}
        for key, name in keys.items()
    ]
    arrays = {key: i for i, key in enumerate(keys)}
    arrays[object_graph.KEY] = message("ObjectGraph", nodes=[{}, *nodes])
    make_model(folder, 1)
    tfio.save_checkpoint(f"{folder}/variables/variables", arrays)
    return folder


def converted(source, *options):
    target = source.with_suffix(".npz")
    ok("convert", source, target, *options)
    return {name: int(value) for name, value in tfio.load_checkpoint(target).items()}


def test_inspect_shows_them_beside_the_keys_without_numpy(tmp_path):
    tensors = ok("inspect", export(tmp_path), "--json").json["tensors"]
    assert [tensor.get("variable_name") for tensor in tensors.values()] == [None, *NAMES]
    code = "import sys, tfio.cli.main as m; m.main(sys.argv[1:]); assert 'numpy' not in sys.modules"
    shown = subprocess.check_output([sys.executable, "-Pc", code, "inspect", tmp_path], text=True)
    assert f"variables/2{VALUE}  net/out/kernel\n" in shown


def test_convert_renames_only_when_asked_and_selects_by_them(tmp_path):
    model = export(tmp_path / "m")
    assert converted(model, "--variable-names") == {name: i for i, name in enumerate(NAMES)}
    assert converted(model, "--short-names") == {f"variables/{i}": i for i in range(3)}
    assert converted(model, "--include", "net/out/*") == {f"variables/2{VALUE}": 2}
    assert converted(model, "--variable-names", "--exclude", "*kernel") == {NAMES[1]: 1}
    assert "no tensor matches" in fails("convert", model, tmp_path / "x", "--include", "net/typo")


def test_a_pattern_that_matches_a_key_keeps_its_meaning(tmp_path):
    model = export(tmp_path / "m", ["a", "dense_0"])
    assert converted(model, "--short-names", "--include", "*0") == {"variables/0": 0}
    assert converted(model, "--variable-names", "--include", "*0") == {"a": 0, "dense_0": 1}


def test_names_that_clash_lose_no_tensor(tmp_path):
    model = export(tmp_path / "m", ["Variable", "Variable", "variables/0", "", "w"])
    result = run("convert", model, tmp_path / "m.npz", "--variable-names")
    assert result.status == 0 and "3 variables whose own names clash" in result.err
    expected = {f"variables/{i}": i for i in range(4)} | {"w": 4}
    assert tfio.load_checkpoint(tmp_path / "m.npz") == expected
    ok("diff", model, tmp_path / "m.npz")


def test_diff_pairs_a_model_with_its_renamed_conversion(tmp_path):
    model, target = export(tmp_path / "m"), tmp_path / "m.safetensors"
    tfio.convert(model, target, variable_names=True)
    assert tfio.diff(model, target).equal and tfio.diff(target, model).equal
    tfio.save_safetensors(target, tfio.load_checkpoint(target) | {NAMES[2]: 9})
    assert [(d.name, d.change) for d in tfio.diff(target, model).differences] == [
        (NAMES[2], "changed")
    ]
    assert tfio.diff(model, model, include="net/hidden/*").same == 2


def only_shard(model):
    (shard,) = model.glob("variables/*.data-*")
    return shard


SPOILED = {
    "no folder": (lambda m: shutil.rmtree(m / "variables"), 0, "index is missing"),
    "no index": (lambda m: (m / "variables/variables.index").unlink(), 0, "index is missing"),
    "no shard": (lambda m: only_shard(m).unlink(), 4, "missing"),
    "short shard": (lambda m: only_shard(m).write_bytes(b"12345678"), 4, "truncated"),
    "bad graph": (
        lambda m: (s := only_shard(m)).write_bytes(s.read_bytes()[:-1] + b"?"),
        4,
        "checksum",
    ),
}


@pytest.mark.parametrize("case", SPOILED)
def test_inspect_shows_what_is_there_and_warns(case, tmp_path):
    spoil, tensors, cause = SPOILED[case]
    spoil(model := export(tmp_path / "m"))
    for uri in (model, shutil.make_archive(str(tmp_path / "a"), "gztar", model)):
        result = run("inspect", uri)
        assert result.status == 0 and "signature serving_default" in result.out
        assert cause in result.err and result.err.count("\n") == 1
        report = tfio.inspect(uri)
        assert len(report.tensors) == tensors and cause in report.warnings[0]
    assert cause in run("inspect", model, "--json").json["warnings"][0]
    assert not tfio.verify(model).ok


def test_a_missing_shard_is_noticed_without_an_object_graph(tmp_path):
    make_model(tmp_path, 1)
    only_shard(tmp_path).unlink()
    assert "missing" in tfio.inspect(tmp_path).warnings[0]


def test_so_is_a_truncated_one(tmp_path):
    make_model(tmp_path, 1)
    (shard := only_shard(tmp_path)).write_bytes(shard.read_bytes()[:-1])
    assert "truncated" in tfio.inspect(tmp_path).warnings[0]
