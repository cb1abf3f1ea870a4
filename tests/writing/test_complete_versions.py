"""Every command agrees on what completes a version: while its marker is there, all of it is."""

import itertools
import threading

import pytest

import tfio
from tests.cli.running import fails, ok, run
from tests.loaders.hooked import Hooked
from tests.support.files import read, tree, write
from tests.tools import models
from tests.versions.support import model_files
from tfio.plugin import Capability


def one_file(folder, version):
    tfio.save_safetensors(f"{folder}/model.safetensors", models.weights(version))


def nested(folder, version):
    one_file(folder, version)
    models.make_model(f"{folder}/encoder", version)
    write(f"{folder}/encoder/assets/words/_SUCCESS", b"")


KINDS = {
    "one_file": (one_file, "_SUCCESS"),
    "shards": (models.make_safetensors, "_SUCCESS"),
    "checkpoint": (models.make_checkpoint, "_SUCCESS"),
    "nested": (nested, "_SUCCESS"),
    "saved_model": (models.make_model, "saved_model.pb"),
}


def make_version(folder, kind, number):
    make, marker = KINDS[kind]
    make(folder, number)
    for name in "config.json", "tokenizer/vocab.json":
        write(f"{folder}/{name}", b"%d" % number)
    if marker == "_SUCCESS":
        write(f"{folder}/_SUCCESS", b"")
    return tree(folder)


class Watched:
    """A store that looks at a version before each change, and can fail from any change on."""

    def __init__(self, marker, *allowed):
        self.store = Hooked(without=[Capability.ATOMIC_RENAME])
        self.store.filesystem.rename_dir = self._no_rename_dir
        self.store.filesystem.delete_tree = self._delete_file_by_file
        self.root, self.marker, self.allowed = self.store.root, marker, allowed
        self.folders = [f"{self.root}/1"]
        self.faults, self.changes = [], 0
        self.store.hook("copy_file")

    def _no_rename_dir(self, source, target):
        raise tfio.UnimplementedError("as on a bucket")

    def _delete_file_by_file(self, path):
        disk = self.store.filesystem
        for entry in sorted(disk.list_dir(path), key=lambda entry: entry.name, reverse=True):
            (disk.delete_tree if entry.is_directory else disk.delete_file)(f"{path}/{entry.name}")
        disk.delete_dir(path)

    def look(self):
        for folder in self.folders:
            if tfio.exists(f"{folder}/{self.marker}"):
                names = {name for files in self.allowed for name in files}
                there = [name for name in names if tfio.exists(f"{folder}/{name}")]
                if (
                    found := {name: read(f"{folder}/{name}") for name in there}
                ) not in self.allowed:
                    self.faults.append(found)

    def during(self, command, fail_from=None):
        lock = threading.Lock()

        def before(operation, path):
            if operation not in ("stat", "open_read", "list_dir"):
                with lock:
                    self.look()
                    self.changes += 1
                    if fail_from is not None and self.changes > fail_from:
                        raise tfio.InternalError("cut off")

        self.store.before, self.changes = before, 0
        try:
            return command()
        finally:
            self.store.before = lambda operation, path: None
            self.look()
            assert self.changes and not self.faults


@pytest.mark.parametrize("kind", ["nested"])
@pytest.mark.parametrize("replaces", [False, True])
def test_a_copy_that_is_cut_off_anywhere_and_repeated(kind, replaces, memory_root):
    old, new = (make_version(f"{memory_root}/{n}", kind, n) for n in (1, 2))
    for step in itertools.count(0, 5):
        watched = Watched(KINDS[kind][1], old, new)
        target = f"{watched.root}/1"
        if replaces:
            tfio.copytree(f"{memory_root}/1", target)

        def copy(target=target):
            return run("cp", "-r", f"{memory_root}/2", target).status

        if finished := not watched.during(copy, step):
            assert step
        else:
            assert watched.during(copy) == 0
        assert tree(target) == new
        if finished:
            break


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("command", ["copytree", "cp -n", "publish"])
def test_a_new_version_is_marked_last(kind, command, memory_root):
    files = make_version(source := f"{memory_root}/1", kind, 1)
    watched = Watched(KINDS[kind][1], files)
    watched.during(
        {
            "copytree": lambda: tfio.copytree(memory_root, watched.root),
            "cp -n": lambda: ok("cp", "-rn", source, f"{watched.root}/1"),
            "publish": lambda: tfio.publish(source, watched.root),
        }[command]
    )
    assert (model_files if command == "publish" else tree)(f"{watched.root}/1") == files


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("command", ["rmtree", "rm base", "rm each", "rename"])
def test_the_marker_goes_first(kind, command, memory_root):
    files = make_version(memory_root, kind, 1)
    watched = Watched(KINDS[kind][1], files)
    tfio.copytree(memory_root, version := f"{watched.root}/1")
    watched.folders.append(moved := f"{watched.root}/2")
    watched.during(
        {
            "rmtree": lambda: tfio.rmtree(version),
            "rm base": lambda: ok("rm", "-r", watched.root),
            "rm each": lambda: ok("rm", *(f"{version}/{name}" for name in sorted(files)[::-1])),
            "rename": lambda: tfio.rename(version, moved),
        }[command]
    )
    assert not tfio.exists(version) or not tree(version)
    assert command != "rename" or tree(moved) == files


def test_a_version_is_unmarked_while_a_folder_without_a_marker_replaces_it(memory_root):
    old, new = (make_version(f"{memory_root}/{n}", "one_file", n) for n in (1, 2))
    tfio.remove(f"{memory_root}/2/_SUCCESS")
    watched = Watched("_SUCCESS", old, new)
    tfio.copytree(f"{memory_root}/1", target := f"{watched.root}/1")
    watched.during(lambda: tfio.copytree(f"{memory_root}/2", target))
    assert tree(target) == new
    assert ok("cp", "-r", f"{memory_root}/2", target, "--json").json["files"] == 0


def test_a_version_does_not_inherit_files_from_the_one_that_it_replaces(memory_root):
    make_version(f"{memory_root}/2", "one_file", 2)
    write(f"{memory_root}/1/added_tokens.json", b"1")
    old = make_version(f"{memory_root}/1", "one_file", 1)
    assert "added_tokens.json" in fails("cp", "-r", f"{memory_root}/2", f"{memory_root}/1")
    assert tree(f"{memory_root}/1") == old


@pytest.mark.parametrize("kinds", [("saved_model", "checkpoint"), ("one_file", "saved_model")])
def test_a_version_of_another_format_does_not_join_the_one_that_is_there(kinds, memory_root):
    old, _ = (make_version(f"{memory_root}/{n}", kind, n) for n, kind in enumerate(kinds, 1))
    assert "remove it first" in fails("cp", "-r", f"{memory_root}/2", f"{memory_root}/1")
    assert tree(f"{memory_root}/1") == old


def test_a_file_that_a_killed_local_write_left_is_no_part_of_a_version(tmp_path):
    for number in 1, 2:
        make_version(f"{tmp_path}/{number}", "one_file", number)
        write(f"{tmp_path}/{number}/.tfio-{number:016}.tmp", b"")
    assert ok("cp", "-r", tmp_path / "2", tmp_path / "1", "--json").json["files"] == 4


def test_a_version_whose_copy_is_unfinished_is_no_source(memory_root):
    make_version(f"{memory_root}/1", "one_file", 1)
    tfio.rename(f"{memory_root}/1/_SUCCESS", f"{memory_root}/1/_SUCCESS.{'0' * 16}.tfio-tmp")
    assert "unfinished" in fails("cp", "-r", f"{memory_root}/1", f"{memory_root}/2")
    assert "unfinished" in fails("publish", f"{memory_root}/1", f"{memory_root}/base")
