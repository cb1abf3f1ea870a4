"""The POSIX plugin: the contract, and what is particular to a disk."""

import os
import signal

import pytest

import tfio
from tests.native.build import posix_library
from tests.support import forks
from tests.support.files import read, write
from tfio.core.location import resolve


def in_child(script, *arguments):
    prelude = "import os, sys, tfio; tfio.load_library(sys.argv[1])\n"
    return forks.PYTHON.run("-c", prelude + script, posix_library(), *arguments)


def test_a_killed_writer_leaves_the_old_content(posix_root, tmp_path):
    write(f"{posix_root}/f", b"old")
    script = "f = tfio.open(sys.argv[2], 'wb'); f.write(bytes(1 << 21)); f.flush()\n"
    done = in_child(script + "os.kill(os.getpid(), 9)", f"{posix_root}/f")
    assert done.returncode == -signal.SIGKILL
    assert (tmp_path / "f").read_bytes() == b"old"


def test_a_full_disk_leaves_the_old_content(posix_root, tmp_path):
    write(f"{posix_root}/f", b"old")
    script = """
import pytest, resource
resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
with pytest.raises(tfio.ResourceExhaustedError), tfio.open(sys.argv[2], "wb") as f:
    f.write(bytes(5000))
"""
    assert in_child(script, f"{posix_root}/f").returncode == 0
    assert os.listdir(tmp_path) == ["f"]
    assert (tmp_path / "f").read_bytes() == b"old"


def test_a_forked_child_leaves_the_parents_writer_alone(posix_root):
    script = """
import gc
with tfio.open(sys.argv[2], "wb") as f:
    f.write(b"before "); f.flush()
    if not os.fork():
        del f; gc.collect(); sys.exit()
    os.wait()
    f.write(b"after")
"""
    assert in_child(script, f"{posix_root}/f").returncode == 0
    assert read(f"{posix_root}/f") == b"before after"


def test_replacing_keeps_the_mode_and_writes_through_links(posix_root, tmp_path):
    (tmp_path / "secret").touch(0o600)
    (tmp_path / "link").symlink_to("secret")
    (tmp_path / "dangling").symlink_to(tmp_path / "later")
    write(f"{posix_root}/link", b"new")
    write(f"{posix_root}/dangling", b"made")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "secret").read_bytes() == b"new"
    assert (tmp_path / "secret").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "later").read_bytes() == b"made"
    with pytest.raises(tfio.InvalidArgumentError, match="can't replace"):
        tfio.rename(f"{posix_root}/link", f"{posix_root}/secret")


def test_deleting_follows_no_link(posix_root, tmp_path):
    for folder in ("kept", "tree"):
        (tmp_path / folder).mkdir()
    (tmp_path / "kept/f").touch()
    (tmp_path / "tree/link").symlink_to(tmp_path / "kept")
    (tmp_path / "top").symlink_to("kept")
    assert list(tfio.walk(f"{posix_root}/tree")) == [(f"{posix_root}/tree", ["link"], [])]
    tfio.rmtree(f"{posix_root}/tree")
    tfio.rmtree(f"{posix_root}/top")
    assert [path.name for path in tmp_path.rglob("*")] == ["kept", "f"]


def test_a_rewrite_in_place_is_noticed_and_an_append_is_not(posix_root, tmp_path):
    (tmp_path / "f").write_bytes(b"first")
    os.utime(tmp_path / "f", (1, 1))
    location, buffer = resolve(f"{posix_root}/f"), memoryview(bytearray(5))
    file = location.filesystem.open_read(location.path)
    with open(tmp_path / "f", "ab") as log:
        log.write(b" more")
    assert (file.read_into(0, buffer), buffer) == (5, b"first")
    (tmp_path / "f").write_bytes(b"other")
    with pytest.raises(tfio.AbortedError):
        file.read_into(0, buffer)


def test_abort_keeps_what_was_synced(posix_root):
    location = resolve(f"{posix_root}/f")
    writer = location.filesystem.open_write(location.path)
    writer.append(memoryview(b"synced"))
    writer.sync()
    writer.append(memoryview(b" not"))
    writer.abort()
    assert read(location.uri) == b"synced"


def test_a_view_outlives_its_region(posix_root):
    write(f"{posix_root}/f", b"mapped")
    location = resolve(f"{posix_root}/f")
    region = location.filesystem.open_region(location.path)
    view = region.data()
    region.close()
    del region
    assert view.readonly
    assert bytes(view) == b"mapped"


def test_odd_files_and_names(posix_root, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(tfio.InvalidArgumentError, match="pipe"):
        read(f"{posix_root}/pipe")
    with pytest.raises(tfio.InvalidArgumentError, match="too long"):
        tfio.open(f"{posix_root}/{'a/' * 3000}f", "w")
    latin = os.fsdecode(b"caf\xe9")
    write(f"{posix_root}/{latin}", b"x")
    assert tfio.listdir(posix_root) == [latin, "pipe"]


def test_no_descriptor_is_left_open(posix_root):
    before = set(os.listdir("/proc/self/fd"))
    for _ in range(20):
        write(f"{posix_root}/f", b"x")
        tfio.copy(f"{posix_root}/f", f"{posix_root}/g")
        tfio.listdir(posix_root)
        with pytest.raises(IsADirectoryError):
            read(posix_root)
    assert len(os.listdir("/proc/self/fd")) <= len(before)
