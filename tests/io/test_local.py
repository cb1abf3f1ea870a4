"""What is particular to local files: links, modes, rewrites in place, a full disk, process exit."""

import os
import stat

import pytest

import tfio
from tests.support.files import read, run_python, write
from tfio.core.location import resolve
from tfio.plugin import Filesystem


def test_file_uris_and_relative_paths_name_the_same_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a b%20#.txt", b"content")
    for prefix in ("file://", "FILE://", "file://localhost"):
        assert read(f"{prefix}{tmp_path}/a b%20#.txt") == b"content"
    assert tfio.glob("*.txt") == ["a b%20#.txt"]
    with pytest.raises(ValueError, match="three slashes"):
        tfio.exists("file://tmp/x")


@pytest.mark.parametrize("ending", ["/", "/.", "/sub/.."])
def test_a_name_that_spells_a_folder_never_becomes_a_file(tmp_path, ending):
    with pytest.raises(IsADirectoryError):
        tfio.open(f"{tmp_path}/done{ending}", "w")
    assert not os.listdir(tmp_path)


def test_a_region_is_a_mapping_of_the_file(tmp_path):
    write(f"{tmp_path}/file", b"mapped")
    location = resolve(tmp_path / "file")
    region = location.filesystem.open_region(location.path)
    assert (bytes(region.data()), type(region.data().obj).__name__) == (b"mapped", "mmap")


def test_replacing_a_file_keeps_its_mode_and_its_links(tmp_path):
    (tmp_path / "real").write_bytes(b"old")
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    write(f"{tmp_path}/link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o600


def test_a_disk_without_unnamed_files_or_hard_links(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "O_TMPFILE", 0)
    monkeypatch.setattr(os, "link", refuse)
    first, second = (tfio.open(tmp_path / "file", "x") for _ in range(2))
    first.write("first")
    first.close()
    with pytest.raises(FileExistsError):
        second.close()
    assert (os.listdir(tmp_path), read(f"{tmp_path}/file")) == (["file"], b"first")


def test_rmtree_does_not_follow_links(tmp_path):
    write(f"{tmp_path}/kept/file", b"kept")
    (tmp_path / "doomed").mkdir()
    for link in ("doomed/link", "link", "for-the-default"):
        (tmp_path / link).symlink_to(tmp_path / "kept")
    tfio.rmtree(tmp_path / "doomed")
    tfio.rmtree(tmp_path / "link")
    Filesystem.delete_tree(resolve(tmp_path).filesystem, f"{tmp_path}/for-the-default")
    assert (os.listdir(tmp_path), read(f"{tmp_path}/kept/file")) == (["kept"], b"kept")


@pytest.mark.parametrize("new_size", [100_000, 200_000, 300_000])
def test_a_rewrite_in_place_is_not_mixed_into_a_read(tmp_path, new_size):
    path = tmp_path / "file"
    path.write_bytes(b"o" * 200_000)
    os.utime(path, ns=(0, 0))
    with tfio.open(path, "rb") as file:
        file.read(10)
        path.write_bytes(b"n" * new_size)
        with pytest.raises(tfio.AbortedError):
            file.read()


def test_a_log_can_be_read_while_it_grows(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b"first")
    os.utime(path, ns=(0, 0))
    with tfio.open(path, "rb") as file, open(path, "ab", buffering=0) as log:
        log.write(b" second")
        assert file.read() == b"first"


def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        tfio.open(tmp_path / "pipe")


@pytest.mark.parametrize(
    "job",
    [
        "with tfio.open('file', 'wb') as f: f.write(bytes(1 << 20))",
        "with tfio.open('file', 'w+b') as f:\n try: f.write(bytes(1 << 20))\n except OSError: pass",
        "tfio.copy('large', 'file')",
    ],
)
def test_a_full_disk_leaves_the_old_content(tmp_path, job):
    write(f"{tmp_path}/file", b"old")
    write(f"{tmp_path}/large", bytes(1 << 20))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"
    finished = run_python(f"{limit}\n{job}", cwd=tmp_path)
    assert "ResourceExhaustedError: file: File too large" in finished.stderr
    assert (sorted(os.listdir(tmp_path)), read(f"{tmp_path}/file")) == (["file", "large"], b"old")


@pytest.mark.parametrize(
    ("ending", "content"),
    [
        ("", b"new"),
        ("del f", b"new"),
        ("import gc; cycle = [f]; cycle.append(cycle); del f, cycle; gc.collect()", b"new"),
        ("import os, sys; os.fork() or sys.exit(); os.wait(); f.write('er')", b"newer"),
        ("raise KeyError", b"old"),
        ("import os; f.flush(); os.kill(os.getpid(), 9)", b"old"),
    ],
)
def test_a_writer_that_is_never_closed(tmp_path, ending, content):
    write(f"{tmp_path}/file", b"old")
    run_python(f"f = tfio.open('file', 'w'); f.write('new')\n{ending}", cwd=tmp_path)
    assert (os.listdir(tmp_path), read(f"{tmp_path}/file")) == (["file"], content)
