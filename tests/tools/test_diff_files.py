"""What `diff` makes of the files beside the weights."""

import shutil

import numpy
import pytest

import tfio
from tests.cli.running import fails, run
from tests.formats.matrix import quick_on
from tests.support.files import write
from tests.tools.models import make_checkpoint, make_model, make_safetensors, weights
from tests.versions.signing import TEAM

MAKERS = [make_safetensors, make_checkpoint, make_model]


def found(first, second, **options):
    return [(d.change, d.name) for d in tfio.diff(first, second, **options).differences]


def folders(root, make):
    for side, activation in (("a", b"relu"), ("b", b"gelu")):
        make(f"{root}/{side}", 1)
        write(f"{root}/{side}/config.json", activation)
        write(f"{root}/{side}/text/merges.txt", b"same")
    write(f"{root}/a/text/tokenizer.json", b"{}")
    return f"{root}/a", f"{root}/b"


EXPECTED = [("removed", "text/tokenizer.json"), ("changed", "config.json")]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("quick", [False, True])
@quick_on("local")
def test_every_other_file_counts(root, make, quick):
    assert found(*folders(root, make), quick=quick) == EXPECTED


@pytest.mark.parametrize("make", MAKERS)
def test_in_an_archive_too(tmp_path, make):
    first, second = folders(tmp_path, make)
    assert found(shutil.make_archive(first, "gztar", first), second) == EXPECTED


def test_a_signed_version_equals_its_source_and_one_signed_again(tmp_path):
    make_safetensors(source := f"{tmp_path}/model", 1)
    first, second = (tfio.publish(source, tmp_path / "base", key=TEAM.private) for _ in range(2))
    assert found(source, first) == found(first, second) == []


def test_a_web_server_is_asked_for_the_names_that_are_known(tmp_path, http_server):
    first, _ = folders(tmp_path, make_model)
    url = http_server(tmp_path)
    assert found(first, f"{url}/b") == EXPECTED
    result = tfio.diff(f"{url}/a", f"{url}/b")
    assert [item.name for item in result.differences] == ["config.json"]
    assert [item.change for item in result.ignored] == ["unlisted"]


def test_the_command_names_the_file_and_a_file_of_weights_stands_alone(tmp_path):
    first, second = folders(tmp_path, make_safetensors)
    result = run("diff", first, second)
    assert (result.status, "config.json" in result.out) == (1, True)
    assert tfio.diff(f"{first}/model.safetensors.index.json", second).equal


@pytest.mark.parametrize("make", MAKERS)
def test_a_published_and_mirrored_model_equals_its_source(tmp_path, make):
    make(tmp_path / "source", 1)
    version = tfio.publish(tmp_path / "source", tmp_path / "versions")
    assert run("mirror", tmp_path / "versions", tmp_path / "served").status == 0
    assert tfio.diff(tmp_path / "source", version).equal
    assert tfio.diff(tmp_path / "source", tmp_path / "served/1").equal


def test_the_way_that_weights_are_stored_is_no_difference(tmp_path):
    make_safetensors(tmp_path / "shards", 1)
    (tmp_path / "run").mkdir()
    for step in (0, 1):
        tfio.save_checkpoint(tmp_path / f"run/ckpt-{step}", weights(step), update_state=True)
    make_model(tmp_path / "model", 1)
    assert tfio.diff(tmp_path / "shards", tmp_path / "run").equal
    assert tfio.diff(tmp_path / "model", tmp_path / "run").equal


def test_quick_does_not_take_equal_sizes_for_equal_files(tmp_path):
    for side in "ab":
        make_model(tmp_path / side, 1)
        write(f"{tmp_path}/{side}/head.bin", side.encode() * (17 << 20))
    assert "head.bin" in fails("diff", tmp_path / "a", tmp_path / "b", "--quick")
    write(f"{tmp_path}/b/assets/vocab", b"2")
    assert found(tmp_path / "a", tmp_path / "b", quick=True) == [("changed", "vocab")]


def test_a_missing_asset_is_damage(tmp_path):
    first, second = (make_model(tmp_path / side, 1) for side in "ab")
    tfio.remove(f"{second}/assets/vocab")
    with pytest.raises(tfio.NotFoundError, match="vocab"):
        tfio.diff(first, second)


def test_metadata_counts_but_not_the_time_of_saving(tmp_path):
    def save(name, **metadata):
        return tfio.save_safetensors(
            tmp_path / f"{name}.safetensors", {"w": numpy.ones(1)}, metadata
        )

    first = save("a", alpha="8", created_at="Monday")
    assert tfio.diff(first, save("b", alpha="8", created_at="Tuesday")).equal
    assert found(first, save("c", alpha="16")) == [("changed", "alpha")]


def test_text_graphs_that_differ_are_not_called_equal(tmp_path):
    for op in ("Add", "Sub"):
        text = f'meta_graphs {{ graph_def {{ node {{ op: "{op}" }} }} }}'
        write(f"{tmp_path}/{op}/saved_model.pbtxt", text.encode())
    assert tfio.diff(tmp_path / "Add", tmp_path / "Add").equal
    assert "saved_model.pbtxt" in fails("diff", tmp_path / "Add", tmp_path / "Sub")
