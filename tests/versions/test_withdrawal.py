"""`withdraw` and `reinstate`."""

import pytest

import tfio
from tests.cli.running import fails, ok, run
from tests.formats.matrix import quick_on
from tests.support.files import tree, write
from tests.tools import models
from tests.versions.support import Watcher, served


@pytest.fixture
def publish(tmp_path):
    return lambda base, n: tfio.publish(models.make_model(tmp_path / f"model-{n}", n), base)


@quick_on("local", "s3", "gcs")
def test_a_mirror_rolls_back_to_a_version_that_it_no_longer_has(root, publish, tmp_path):
    base, folder = f"{root}/base", tmp_path / "served"
    _, second = publish(base, 1), publish(base, 2)
    watcher, before = Watcher(base, folder), tree(second)
    watcher.poll()
    assert tfio.withdraw(second).number == 1
    assert ok("withdraw", second + "/").out == "current: 1\n"
    assert [version.state for version in tfio.list_versions(base)] == ["ready", "withdrawn"]
    assert (watcher.poll().removed, served(folder)) == (["2"], {1: 1})
    assert tree(second) == before and tfio.verify(second).ok
    assert tfio.reinstate(second).uri == second
    assert ok("reinstate", second, "--json").json["current"]["number"] == 2
    assert (watcher.poll().added, served(folder)) == (["2"], {2: 2})


def test_withdrawing_the_last_version_says_that_mirrors_go_on(local_root, publish, tmp_path):
    only, watcher = publish(local_root, 1), Watcher(local_root, tmp_path / "served")
    watcher.poll()
    result = run("withdraw", only)
    assert (result.status, result.out) == (0, "current: none\n")
    assert "never empties its folder" in result.err
    assert "1: withdrawn" in str(watcher.poll().error)
    assert served(tmp_path / "served") == {1: 1}
    assert tfio.withdraw(only) is None


def test_a_damaged_version_is_not_named_as_current(local_root, publish):
    _, second, third = (publish(local_root, n) for n in (1, 2, 3))
    tfio.remove(f"{second}/assets/vocab")
    assert tfio.withdraw(third).number == 1


def test_a_removed_version_passes_on_neither_its_number_nor_its_mark(local_root, publish):
    for name in "0006", "0007":  # Another program's, so they have no claims.
        models.make_model(f"{local_root}/{name}", 1)
    tfio.withdraw(f"{local_root}/7")
    ok("rm", "-r", f"{local_root}/0007")
    assert "no such version" in fails("reinstate", f"{local_root}/0007")
    assert publish(local_root, 2) == f"{local_root}/0008"
    assert [version.state for version in tfio.list_versions(local_root)] == ["ready", "ready"]


def test_a_relative_path(local_root, publish, monkeypatch):
    publish(local_root, 1)
    monkeypatch.chdir(publish(local_root, 2))
    assert tfio.withdraw(".").number == 1
    monkeypatch.chdir(local_root)
    assert tfio.reinstate("2").number == 2


@pytest.mark.parametrize("command", ["withdraw", "reinstate"])
def test_a_wrong_uri_changes_nothing(command, publish, tmp_path):
    version = publish(base := f"{tmp_path}/base", 1)
    ok("mirror", base, tmp_path / "served")
    write(f"{tmp_path}/logs/2024/events", b"")
    before = tree(str(tmp_path))
    for uri, complaint in {
        base: "name one numbered folder",
        f"{version}/saved_model.pb": "name one numbered folder",
        "": "name one numbered folder",
        f"{base}/2": "no such version",
        f"{tmp_path}/served/1": "a mirror's folder",
        f"{tmp_path}/logs/2024": "neither saved_model.pb nor _SUCCESS",
    }.items():
        assert complaint in fails(command, uri)
    assert tree(str(tmp_path)) == before
