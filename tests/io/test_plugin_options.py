"""A plugin gets the options that it names, and a condition holds whether or not it takes one."""

import contextlib
import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfio
from tests.io.clocks import FastClock
from tests.native.build import posix_library
from tests.support.files import read, tree, write
from tfio.core.location import resolve
from tfio.io import files
from tfio.plugin import Capability, Context, Filesystem, Plugin, Scheme
from tfio_plugins.memory import MemoryFile, MemoryFilesystem, MemoryWriter

PLAIN = [Capability.LIST, Capability.WRITE, Capability.ATOMIC_WRITES, Capability.IMPLICIT_PARENTS]
RACES = [Capability.ATOMIC_RENAME, Capability.EXCLUSIVE_CREATE, Capability.SAFE_APPEND]


class Plain(MemoryFilesystem):
    """It takes no option."""

    def open_write(self, path):
        return super().open_write(path)

    def delete_file(self, path):
        super().delete_file(path)

    def rename_file(self, source, target):
        super().rename_file(source, target)


def serve(filesystem, capabilities=PLAIN):
    name = f"options{uuid.uuid4().hex}"
    tables = {"random_access_file": MemoryFile, "writable_file": MemoryWriter}
    tfio.register(Plugin(name, [Scheme(name, filesystem, **tables, capabilities=capabilities)]))
    return f"{name}://store"


@pytest.fixture
def plain_root():
    return serve(Plain)


@pytest.fixture
def posix_root(tmp_path):
    tfio.load_library(posix_library())
    return f"posix://{tmp_path}"


@pytest.fixture(params=["local", "memory", "s3", "fake_gcs", "plain", "posix"])
def folder(request):
    return request.getfixturevalue(f"{request.param}_root")


def copy(source, target, **condition):
    files.transfer(source, target, lambda _: None, **condition)


def move(source, target, **condition):
    files.rename_file(resolve(source), resolve(target), **condition)


@pytest.mark.parametrize("transfer", [copy, move])
def test_a_copy_or_a_move_replaces_only_what_it_names(folder, transfer):
    source, target = f"{folder}/source", f"{folder}/target"
    write(source, b"new")
    write(target, b"first")
    stale = files.stat_version(target)
    write(target, b"second")
    with pytest.raises(tfio.AlreadyExistsError):
        transfer(source, target, exclusive=True)
    with pytest.raises(tfio.AbortedError):
        transfer(source, target, replaces=stale)
    with pytest.raises(tfio.NotFoundError):
        transfer(f"{folder}/gone", target, replaces=files.stat_version(target))
    assert not files.remove_version(target, stale)
    assert tree(folder) == {"source": b"new", "target": b"second"}
    transfer(source, target, replaces=files.stat_version(target))
    transfer(target, f"{folder}/free", exclusive=True)
    left = ["free", "source", "target"] if transfer is copy else ["free"]
    assert tree(folder) == dict.fromkeys(left, b"new")


def test_a_local_move_is_not_misled_by_another_link_to_its_source(tmp_path):
    write(f"{tmp_path}/source", b"new")
    write(f"{tmp_path}/target", b"old")
    os.link(tmp_path / "source", tmp_path / "other")
    with pytest.raises(tfio.AlreadyExistsError):
        move(f"{tmp_path}/source", f"{tmp_path}/target", exclusive=True)
    assert read(f"{tmp_path}/source") == b"new"


def test_rmdir_deletes_only_an_empty_directory(folder):
    tfio.makedirs(f"{folder}/a/b")
    write(f"{folder}/a/b/file", b"kept")
    for name in ("a", "a/b", "a/b/file"):
        with pytest.raises(tfio.FailedPreconditionError):
            tfio.rmdir(f"{folder}/{name}")
    tfio.remove(f"{folder}/a/b/file")
    tfio.rmdir(f"{folder}/a/b")
    assert tfio.listdir(f"{folder}/a") == []


def test_an_update_that_starts_between_anothers_check_and_commit_loses_nothing():
    outcomes = []

    def update(text):
        with contextlib.suppress(tfio.AbortedError):
            with tfio.open(path, "r+b") as file:
                file.write(text)
            outcomes.append(text)

    class Overtaken(Plain):
        def open_write(self, name):
            writer = super().open_write(name)
            if name.endswith("/file") and rivals:
                rival, commit = rivals.pop(), writer.close
                writer.close = lambda: (rival.start(), met.wait(60), commit())
            return writer

        def delete_file(self, name):
            super().delete_file(name)
            met.set()  # The rival has found the lock taken, and withdraws.

    rivals, met = [], threading.Event()
    write(path := f"{serve(Overtaken)}/file", b"old")
    rivals.append(rival := threading.Thread(target=lambda: (update(b"two"), met.set())))
    update(b"one")
    rival.join()
    assert outcomes == [b"one"] == [read(path)]


def test_racing_updates_through_the_c_example_all_count(posix_root):
    write(path := f"{posix_root}/count", b"")
    opened = threading.Barrier(4)

    def add(_):
        for _ in range(5):
            with contextlib.suppress(tfio.AbortedError):
                with tfio.open(path, "r+b") as file:
                    file.write(file.read()[:0] + b"+")
                    opened.wait(60)
                yield 1
            opened.wait(60)

    with ThreadPoolExecutor(4) as pool:
        successes = sum(pool.map(lambda number: sum(add(number)), range(4)))
    assert successes == 5 and tree(posix_root) == {"count": b"+" * 5}


def test_the_lock_of_a_killed_update_is_hidden_and_expires():
    class Killed(Plain):
        def delete_file(self, path):
            if not killed:
                super().delete_file(path)

    filesystem, killed = Killed(), True
    write(path := f"{serve(filesystem)}/file", b"old")
    with tfio.open(path, "r+b") as file:
        file.write(b"one")
    assert len(filesystem.list_dir("/store")) == 2
    assert tfio.listdir(path.removesuffix("/file")) == ["file"]
    killed = False
    with Context(FastClock()), tfio.open(path, "r+b") as file:
        file.write(b"two")
    assert read(path) == b"two" and len(filesystem.list_dir("/store")) == 1


def test_a_method_that_swallows_keywords_is_given_no_condition():
    class Lenient(Plain):
        def open_write(self, path, **ignored):
            return super().open_write(path)

    write(path := f"{serve(Lenient)}/file", b"kept")
    with pytest.raises(FileExistsError):
        tfio.open(path, "x").close()
    assert read(path) == b"kept"


def test_a_condition_with_a_method_of_its_own_goes_there():
    calls = []

    class Released(Plain):
        def open_exclusive(self, path):
            calls.append("absent")
            return MemoryFilesystem.open_write(self, path, condition="")

        def open_replacement(self, path, version):
            calls.append("version")
            return MemoryFilesystem.open_write(self, path, condition=version)

        def copy_exclusive(self, source, target):
            calls.append("copy")
            Filesystem.copy_file(self, source, target)

        def delete_version(self, path, version):
            calls.append("delete")
            MemoryFilesystem.delete_file(self, path, condition=version)

    root = serve(Released, [*PLAIN, *RACES])
    for mode in ("xb", "r+b"):
        with tfio.open(f"{root}/a", mode) as file:
            file.write(mode.encode())
    copy(f"{root}/a", f"{root}/b", exclusive=True)
    assert files.remove_version(f"{root}/a", files.stat_version(f"{root}/a"))
    assert calls == ["absent", "version", "copy", "delete"] and tree(root) == {"b": b"r+b"}


def test_a_computed_set_of_capabilities_is_refused_where_an_operation_is_lacking():
    with pytest.raises(tfio.FailedPreconditionError, match="name only the capabilities"):
        serve(Plain, set(Capability) - {Capability.REMOTE})


@pytest.mark.parametrize("mode", ["wb", "w"])
def test_ctrl_c_in_the_last_flush_stays_a_keyboard_interrupt(mode):
    class Interrupted(Plain):
        def open_write(self, path):
            def append(_):
                raise KeyboardInterrupt

            writer = super().open_write(path)
            writer.append = append
            return writer

    path = f"{serve(Interrupted)}/file"
    with pytest.raises(KeyboardInterrupt), tfio.open(path, mode) as file:
        file.write(b"1" if "b" in mode else "1")
    assert not tfio.exists(path)
