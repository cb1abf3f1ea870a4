"""A second writer runs from start to end, before each change that the first makes."""

import contextlib
import itertools
import threading
from unittest import mock

import numpy
import pytest

import tfio
from tests.cli.running import fails
from tests.loaders.hooked import Hooked
from tests.support.files import tree
from tests.tools import models
from tests.writing.kinds import files_of, put, save_safetensors, scratch, version_at
from tfio.plugin import Capability
from tfio.writing.lock import Lock


def interleavings(old, first, second, having=(Capability.EXCLUSIVE_CREATE,)):
    """The folder after each, and the numbers of the writers that reported success."""
    for step in itertools.count():
        store, changes, results = Hooked(having=having), itertools.count(), {}
        put(old, store.root)
        lock = threading.Lock()

        def attempt(number, write, folder=store.root, results=results):
            results[number] = False
            with contextlib.suppress(tfio.AbortedError):
                write(folder)
                results[number] = True

        def before(operation, path, step=step, changes=changes, attempt=attempt, lock=lock):
            with lock:
                is_due = operation in _CHANGES and next(changes) == step
            if is_due:
                attempt(3, second)

        store.before = before
        attempt(2, first)
        store.before = lambda operation, path: None
        if 3 not in results:
            return
        yield store.root, {number for number in results if results[number]}


_CHANGES = ("close", "delete_file", "rename_file")


def copying(files, below=""):
    source = put(files, scratch())
    return lambda folder: tfio.copytree(source, folder + below)


@pytest.mark.parametrize(
    ("kind", "replaces", "having"),
    [
        ("assets", True, [Capability.EXCLUSIVE_CREATE]),
        ("shards", False, [Capability.EXCLUSIVE_CREATE]),
        ("one_file", True, []),
    ],
)
def test_two_copies_leave_the_files_of_one_that_succeeded(kind, replaces, having):
    old = files_of(kind, 1) if replaces else {}
    writers = (copying(files_of(kind, version)) for version in (2, 3))
    for folder, succeeded in interleavings(old, *writers, having):
        if not succeeded and not replaces:  # Each has created a file that the other needs.
            assert "model.safetensors.index.json" not in tree(folder)
            continue
        assert version_at(folder) in succeeded
        assert tree(folder) == files_of(kind, version_at(folder))


def test_a_file_that_was_skipped_is_not_taken_for_granted():
    """The first copy finds its configuration there already, and the second changes it."""
    old, third = files_of("shards", 1), files_of("shards", 3)
    second = files_of("shards", 2) | {"config.json": old["config.json"]}
    for folder, _ in interleavings(old, copying(second), copying(third)):
        assert tree(folder) in (second, third)


@pytest.mark.parametrize("limits", [(32, None), (None, 32)], ids=str)
@pytest.mark.parametrize("old", ["shards", None])
def test_one_file_and_shards(limits, old):
    def saving(version, limit):
        return lambda folder: save_safetensors(folder, version, limit)

    files = files_of(old, 1) if old else {}
    for folder, succeeded in interleavings(files, *map(saving, (2, 3), limits)):
        assert version_at(folder) in succeeded


def test_a_copy_of_a_checkpoint_and_a_save():
    def save(folder):
        models.make_checkpoint(folder, 3)

    old, new = files_of("checkpoint", 1), files_of("checkpoint", 2)
    for folder, succeeded in interleavings(old, copying(new), save):
        assert version_at(folder) in succeeded
        if succeeded == {2, 3}:
            assert len({name.partition("-of-")[2] for name in tree(folder) if "-of-" in name}) == 1


def test_a_first_save_finishes_a_killed_copy_that_took_its_shards():
    def save(folder, version):
        arrays = dict.fromkeys("ab", numpy.full(8, version))
        return tfio.save_checkpoint(f"{folder}/ckpt", arrays, max_shard_bytes=64)

    def stop_at_a_shard(operation, path):
        if operation == "rename_file" and "data-00001" in path:
            raise tfio.CancelledError("killed")

    def copy_before_the_index(operation, path):
        if operation == "close" and path.endswith("ckpt.index"):
            store.before = stop_at_a_shard
            with pytest.raises(tfio.CancelledError, match="killed"):
                tfio.copytree(source, store.root)
            store.before = lambda operation, path: None

    store, source = Hooked(having=[Capability.EXCLUSIVE_CREATE]), scratch()
    save(source, 2)
    store.before = copy_before_the_index
    arrays = tfio.load_checkpoint(save(store.root, 3))
    assert (arrays["a"][0], arrays["b"][0]) == (2, 2)
    assert tree(store.root) == tree(source)


def at_the_commit(rival):
    """Run `rival` between a writer's check and its commit. Local disk has no hook for that."""
    commit = Lock.commit

    def commit_and_wait(self, check):
        return commit(self, lambda: (check(), rival()))

    return mock.patch.object(Lock, "commit", commit_and_wait)


@pytest.mark.parametrize("old", [{}, "fewer_shards"], ids=["first", "replacing"])
def test_a_local_copy_removes_the_shards_of_the_save_that_it_displaces(old, local_root):
    put(old and files_of(old, 2), local_root)
    new = files_of("checkpoint", 1)
    with at_the_commit(lambda: models.make_checkpoint(local_root, 3, None)):
        copying(new)(local_root)
    assert tree(local_root) == new


@pytest.mark.parametrize("scheme", ["local", "memory"])
def test_no_clobber_does_not_displace_a_save(scheme, request):
    root = request.getfixturevalue(f"{scheme}_root")
    source = put(files_of("checkpoint", 1), scratch())
    with at_the_commit(lambda: models.make_checkpoint(root, 3, None)):
        fails("cp", "-rn", source, root)
    assert version_at(root) == 3 and not [name for name in tree(root) if "tfio" in name]


def test_a_removal_takes_a_models_files_before_any_that_are_staged():
    """A journal that is committed meanwhile shows the old file where a staged one is missing."""
    store, removed = Hooked(), []
    old = files_of("assets", 1)
    put(old | {f"assets/a.{'0' * 16}.tfio-tmp": b"", f"a.{'0' * 16}.tfio-tmp": b""}, store.root)
    store.before = lambda operation, path: operation == "delete_file" and removed.append(path)
    tfio.rmtree(store.root)
    assert [path.endswith("tmp") for path in removed] == [False] * len(old) + [True] * 2


def test_copies_to_a_version_and_to_the_model_within_it():
    def version(number):
        inner = files_of("checkpoint", number)
        return {"_SUCCESS": b""} | {f"inner/{name}": data for name, data in inner.items()}

    writers = copying(version(2)), copying(files_of("checkpoint", 3), "/inner")
    for folder, succeeded in interleavings(version(1), *writers):
        assert version_at(f"{folder}/inner") in succeeded
        assert tree(folder) == version(version_at(f"{folder}/inner"))


def test_writers_of_different_models_in_one_folder_both_succeed():
    def saving(stem):
        return lambda folder: save_safetensors(folder, 2, 32, stem)

    for folder, succeeded in interleavings({}, saving("a"), saving("b")):
        assert succeeded == {2, 3} and len(tree(folder)) == 6


def test_a_replacement_needs_no_right_to_list():
    store = Hooked(having=[Capability.EXCLUSIVE_CREATE])
    store.refuse_to_list()
    for version in 1, 2:
        assert version_at(save_safetensors(store.root, version, 32)) == version
    store.before = lambda operation, path: None
    assert len(tree(store.root)) == 3


def test_a_single_file_whose_writer_is_killed_loses_to_a_committed_index():
    store = Hooked(having=[Capability.EXCLUSIVE_CREATE])

    def before(operation, path):
        if operation == "rename_file":
            raise tfio.PermissionDeniedError("the switch stops here")

    store.before = before
    with pytest.raises(tfio.PermissionDeniedError):
        save_safetensors(store.root, 2, 32)
    store.before = lambda operation, path: None
    put({"model.safetensors": files_of("to_shards", 1)["model.safetensors"]}, store.root)
    assert version_at(store.root) == 2
