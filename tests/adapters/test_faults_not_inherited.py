"""The habits of fsspec and pyarrow that lose data or hide errors stop at the adapter."""

import os
import pickle
import time
from dataclasses import replace

import fsspec
import pyarrow.fs
import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

import tfio
from tests.adapters.conftest import ON_DISK, in_bucket, mount, pyarrow_s3_at, s3fs_at
from tests.support.files import read, tree, write
from tests.support.proxy import s3_error
from tfio.core.location import resolve

S3_CLIENTS = pytest.mark.parametrize("client_at", [s3fs_at, pyarrow_s3_at])


def test_paths_are_literal(adapted):
    for name in ("a1", "a[1]", "a*", "b1", "d1/f", "d[1]/f", "x.gz"):
        write(f"{adapted}/{name}", name.encode())
    tfio.copy(f"{adapted}/a[1]", f"{adapted}/c?")
    tfio.rename(f"{adapted}/a*", f"{adapted}/b[1]")
    tfio.remove(f"{adapted}/a[1]")
    tfio.rmtree(f"{adapted}/d[1]")
    assert tree(adapted) == {
        **{name: name.encode() for name in ("a1", "b1", "d1/f", "x.gz")},
        "c?": b"a[1]",
        "b[1]": b"a*",
    }


@pytest.mark.parametrize("kind", [*ON_DISK, "s3fs", "pyarrow_s3"])
def test_copying_a_file_onto_itself_under_another_scheme(kind, request, tmp_path):
    ours = request.getfixturevalue(kind)
    if kind in ON_DISK:
        theirs = str(tmp_path)
    else:
        request.getfixturevalue("s3_root")
        theirs = "s3://" + ours.partition("://")[2]
    content = os.urandom(3 << 20)
    write(f"{ours}/f", content)
    tfio.copy(f"{theirs}/f", f"{ours}/f")
    tfio.copy(f"{ours}/f", f"{theirs}/f")
    assert tree(theirs) == {"f": content}


@pytest.mark.parametrize("kind", ON_DISK)
def test_links_and_modes_on_a_disk(kind, request, tmp_path):
    root = request.getfixturevalue(kind)
    for folder in ("kept", "tree"):
        (tmp_path / folder).mkdir()
    (tmp_path / "kept/f").touch(0o600)
    for link, target in {"tree/link": "kept", "top": "kept", "alias": "kept/f"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    write(f"{root}/alias", b"new")
    with pytest.raises(tfio.InvalidArgumentError, match="can't replace"):
        tfio.rename(f"{root}/alias", f"{root}/kept/f")
    for name in ("tree", "top", "alias"):
        tfio.rmtree(f"{root}/{name}")
    assert tree(str(tmp_path)) == {"kept/f": b"new"}
    assert (tmp_path / "kept/f").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("kind", ["fsspec_local", "pyarrow_local"])
def test_a_pipe_is_neither_read_nor_replaced(kind, request, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for mode in ("rb", "wb"):
        with pytest.raises(tfio.InvalidArgumentError, match="pipe or a device"):
            tfio.open(f"{request.getfixturevalue(kind)}/pipe", mode)


def test_a_failed_upload_leaves_the_old_content(tmp_path):
    class Full(LocalFileSystem):
        def _open(self, path, mode="rb", **options):
            file = super()._open(path, mode, **options)
            if "w" in mode:
                file.close()
                raise OSError(28, "No space left on device")
            return file

    (tmp_path / "f").write_bytes(b"old")
    with pytest.raises(tfio.ResourceExhaustedError):
        write(f"{mount(Full())}{tmp_path}/f", b"new")
    assert tree(str(tmp_path)) == {"f": b"old"}


@S3_CLIENTS
def test_a_refused_upload_leaves_the_old_content(client_at, proxy):
    root = mount(client_at(proxy.url)) + proxy.root.removeprefix("s3://")
    write(f"{proxy.root}/f", b"old")
    refusal = replace(s3_error(403, "AccessDenied"), headers={"Connection": "close"})
    proxy.rule = lambda request: refusal if request.method == "PUT" else None
    with pytest.raises(tfio.PermissionDeniedError):
        write(f"{root}/f", b"new")
    proxy.rule = lambda request: None
    assert tree(root) == {"f": b"old"}


@S3_CLIENTS
def test_a_wrong_secret_is_not_absence(client_at, minio_server):
    root = in_bucket(client_at(minio_server.url, secret="wrong-secret"))
    for ask in (tfio.exists, tfio.isdir, tfio.listdir, tfio.glob, tfio.latest_checkpoint):
        with pytest.raises(tfio.PermissionDeniedError):
            ask(root)


def test_any_failure_of_a_lookup_is_raised():
    class Broken(MemoryFileSystem):
        def info(self, path, **options):
            raise RuntimeError("the index is corrupt")

    for filesystem in (Broken(), pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(Broken()))):
        with pytest.raises(tfio.InternalError, match="the index is corrupt"):
            tfio.exists(mount(filesystem) + "f")


def test_a_loop_of_links_is_not_absence(pyarrow_local, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(tfio.InvalidArgumentError, match="symbolic links"):
        tfio.exists(f"{pyarrow_local}/loop")


@S3_CLIENTS
def test_no_bucket_is_created_or_deleted(client_at, s3_server):
    scheme = mount(client_at(s3_server.url))
    with pytest.raises(tfio.NotFoundError):
        tfio.makedirs(f"{scheme}misspelt/folder")
    assert "misspelt" not in tfio.listdir(scheme)
    bucket = f"b{time.time_ns()}"
    s3fs_at(s3_server.url).mkdir(bucket)
    write(f"{scheme}{bucket}/d/f", b"x")
    tfio.rmtree(scheme + bucket)
    assert tfio.listdir(scheme + bucket) == []


def test_no_listing_is_kept_and_the_users_instance_is_not_changed(s3_server, s3_root):
    users = s3fs_at(s3_server.url)
    root = mount(users) + s3_root.removeprefix("s3://")
    write(f"{s3_root}/a", b"1")
    users.ls(s3_root)
    assert tfio.listdir(root) == ["a"]
    write(f"{s3_root}/a", b"longer")
    write(f"{s3_root}/b", b"2")
    assert tree(root) == {"a": b"longer", "b": b"2"}
    assert users.dircache.use_listings_cache


def test_s3fs_never_reads_another_key_for_one_with_a_version_in_it(s3fs):
    write(f"{s3fs}/f", b"x")
    with pytest.raises(tfio.InvalidArgumentError, match="versionId"):
        tfio.remove(f"{s3fs}/f?versionId=1")
    assert tree(s3fs) == {"f": b"x"}


def test_a_replaced_file_never_gives_mixed_bytes(adapted):
    write(f"{adapted}/f", b"old old")
    location, buffer = resolve(f"{adapted}/f"), memoryview(bytearray(3))
    file = location.filesystem.open_read(location.path)
    write(f"{adapted}/f", b"new new new")
    try:
        file.read_into(4, buffer)
    except tfio.AbortedError:
        buffer[:] = b"old"
    assert buffer == b"old"


def test_an_append_by_rewriting_does_not_lose_anothers(s3fs):
    write(f"{s3fs}/log", b"1")
    slow = tfio.open(f"{s3fs}/log", "ab")
    slow.write(b"slow")
    with tfio.open(f"{s3fs}/log", "ab") as quick:
        quick.write(b"2")
    with pytest.raises(tfio.AbortedError):
        slow.close()
    assert read(f"{s3fs}/log") == b"12"


def test_use_fork_use(adapted):
    write(f"{adapted}/f", b"parent")
    location = resolve(f"{adapted}/f")
    inherited, buffer = location.filesystem.open_read(location.path), memoryview(bytearray(6))
    if not (child := os.fork()):
        try:
            inherited.read_into(0, buffer)
            write(f"{adapted}/g", bytes(buffer) + read(f"{adapted}/f"))
            os._exit(read(f"{adapted}/g") != b"parentparent")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert read(f"{adapted}/f") == b"parent"
    assert (inherited.read_into(0, buffer), buffer) == (6, b"parent")


def test_the_plugin_pickles(adapted):
    write(f"{adapted}/f", b"abc")
    location = resolve(f"{adapted}/f")
    (scheme,) = pickle.loads(pickle.dumps(location.mount.plugin)).schemes
    assert scheme.filesystem.stat(location.path).size == 3


@pytest.mark.parametrize("has_mv", [False, True])
def test_an_unknown_implementation_promises_little_and_globs_nothing(tmp_path, has_mv):
    disk = fsspec.filesystem("dir", path=str(tmp_path))

    class Unknown(fsspec.AbstractFileSystem):
        protocol = "unknown"
        ls, info, _open = staticmethod(disk.ls), staticmethod(disk.info), staticmethod(disk.open)
        mkdir, rm_file = staticmethod(disk.mkdir), staticmethod(disk.rm_file)

    class NeverReplaces(Unknown):
        def mv(self, source, target):
            os.link(tmp_path / source, tmp_path / target)
            disk.rm(source)  # It expands patterns.

    root = mount((NeverReplaces if has_mv else Unknown)()) + "d"
    write(f"{root}/a1", b"old")
    write(f"{root}/a1", b"1")
    write(f"{root}/a[1]", b"2")
    tfio.rename(f"{root}/a[1]", f"{root}/b")
    assert tree(root) == {"a1": b"1", "b": b"2"}
    assert not {"atomic_writes", "pinned_reads"} & resolve(root).mount.scheme.capabilities
