"""Local paths that climb out of a link, renames to another disk, and locks."""

import os
import stat
import tempfile
from pathlib import Path

import pytest

import tfio
from tests.cli.running import ok
from tests.support import ram_disk
from tests.support.files import run_python, tree, write
from tests.tools.models import loaded_version, make_checkpoint, make_model

CHANGES = {
    "rmtree": tfio.rmtree,
    "rm": lambda data: ok("rm", "-r", data),
    "rm a checkpoint": lambda data: ok("rm", f"{data}/ckpt"),
    "cp to": lambda data: ok("cp", "-r", "extra", data),
    "cp from": lambda data: ok("cp", "-r", data, "real/copy"),
    "cp a checkpoint": lambda data: ok("cp", f"{data}/ckpt", f"{data}/best"),
    "save": lambda data: tfio.save_checkpoint(f"{data}/ckpt", {"w": 3}, update_state=True),
    "save to a new folder": lambda data: tfio.save_checkpoint(f"{data}/new/ckpt", {"w": 3}),
    "rename from": lambda data: tfio.rename(data, "real/moved"),
    "rename to": lambda data: tfio.rename("extra", f"{data}/moved"),
}


def enter_linked_folders(top, monkeypatch):
    """To the kernel `link/../data` is `real/data`. Read as text, it is the decoy, `data`."""
    (top / "real/inner").mkdir(parents=True)
    monkeypatch.chdir(top)
    os.symlink("real/inner", "link")
    for version, folder in enumerate(("real/data", "data"), 1):
        make_checkpoint(folder, version)
        write(f"{folder}/{version}.txt", b"")
    write("extra/file", b"extra")


@pytest.mark.parametrize("start", ["", "{}/", "file://{}/"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_through_a_link_and_back_up(change, start, tmp_path, monkeypatch):
    results = []
    for top, path in ((tmp_path / "plain", "real/data"), (tmp_path / "linked", "link/../data")):
        enter_linked_folders(top, monkeypatch)
        before, decoy = tree("real"), tree("data")
        CHANGES[change](start.format(top) + path)
        assert tree("data") == decoy
        results.append(tree("real"))
    assert results[1] == results[0] != before


@pytest.mark.parametrize("pattern", ["link/../data/*.txt", "link/../d*/?.txt"])
def test_glob_through_a_link_and_back_up(pattern, tmp_path, monkeypatch):
    enter_linked_folders(tmp_path, monkeypatch)
    assert [Path(path).resolve() for path in tfio.glob(pattern)] == [tmp_path / "real/data/1.txt"]


@pytest.fixture
def other_disk(tmp_path):
    places = filter(os.path.isdir, ["/dev/shm", ram_disk.real_disk()])
    others = [place for place in places if os.stat(place).st_dev != tmp_path.stat().st_dev]
    if not others:
        pytest.skip("this system has no /dev/shm on a disk of its own")
    with tempfile.TemporaryDirectory(dir=others[0]) as folder:
        yield Path(folder)


def test_a_rename_to_a_full_disk_names_the_cause_and_leaves_nothing_there(tmp_path, other_disk):
    model = make_model(tmp_path / "model", 1)
    tfio.save_checkpoint(f"{model}/large", {"w": bytes(1 << 20)})
    before = tree(model)
    result = run_python(
        "import resource\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))\n"
        f"tfio.rename({model!r}, {str(other_disk / 'model')!r})"
    )
    assert "ResourceExhaustedError" in result.stderr.splitlines()[-1]
    assert os.listdir(other_disk) == []
    assert tree(model) == before


def test_a_rename_to_another_disk_keeps_links_modes_and_times(tmp_path, other_disk):
    source, target = Path(make_model(tmp_path / "model", 1)), other_disk / "model"
    links = {"to_file": "assets/vocab", "to_folder": "assets", "dangling": "nowhere"}
    modes = {"assets": 0o750, "assets/vocab": 0o400, "saved_model.pb": 0o755}
    for name, goal in links.items():
        (source / name).symlink_to(goal)
    for name, mode in modes.items():
        (source / name).chmod(mode)
        os.utime(source / name, (1, 1))
    tfio.rename(source, target)
    assert (os.listdir(tmp_path), os.listdir(other_disk)) == ([], ["model"])
    assert loaded_version(target, "saved_model.pb") == 1
    assert {name: os.readlink(target / name) for name in links} == links
    assert {name: stat.S_IMODE((target / name).stat().st_mode) for name in modes} == modes
    assert {(target / name).stat().st_mtime for name in modes} == {1}


@pytest.mark.parametrize("moment", ["copying", "copied"])
def test_a_rename_to_another_disk_keeps_a_later_write(moment, tmp_path, other_disk, monkeypatch):
    source = make_model(tmp_path / "model", 1)
    fsync = os.fsync

    def write_meanwhile(descriptor):
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        if path.endswith("vocab" if moment == "copying" else other_disk.name):
            write(f"{source}/assets/vocab", b"later")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", write_meanwhile)
    expected = tree(source) | {"assets/vocab": b"later"}
    with pytest.raises(tfio.AbortedError):
        tfio.rename(source, other_disk / "model")
    assert tree(source) == expected
    assert os.listdir(other_disk) == ([] if moment == "copying" else ["model"])
