"""`tfio.local_copy`."""

import fcntl
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tfio
from tests.formats.matrix import quick_on
from tests.loaders.packing import KINDS, files_of, packed
from tests.support import forks
from tests.support.files import write
from tests.versions.support import direct_writer, once_before

OTHER_KINDS = [pytest.param(k, marks=pytest.mark.exhaustive) for k in KINDS if k != "tar.gz"]


@pytest.fixture(autouse=True)
def temporary(request, tmp_path, monkeypatch):
    for name in {"root", "proxy"}.intersection(request.fixturenames):
        request.getfixturevalue(name)  # A server's data must outlast this test.
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def model(tmp_path):
    tfio.save_checkpoint(
        tmp_path / "model" / "ckpt", {"w": np.random.default_rng(0).random(200_000)}
    )
    write(f"{tmp_path}/model/assets/a b.txt", b"words")
    return tmp_path / "model"


@quick_on("local", "s3")
def test_a_folder_and_each_of_its_files(root, model, temporary):
    tfio.copytree(model, f"{root}/model")
    with tfio.local_copy(f"{root}/model") as path:
        assert files_of(Path(path)) == files_of(model)
        assert (path == f"{root}/model") == root.startswith("/")
    for name, content in files_of(model).items():
        with tfio.local_copy(f"{root}/model/{name}") as path:
            assert Path(path).read_bytes() == content and name.endswith(Path(path).name)
    assert not list(temporary.glob("tfio-*")) and tfio.exists(f"{root}/model")
    with pytest.raises(tfio.NotFoundError), tfio.local_copy(f"{root}/absent"):
        pass


@pytest.mark.parametrize("kind", [None, "tar.gz", *OTHER_KINDS])
def test_a_warm_copy_downloads_nothing_and_outlives_eviction(proxy, model, tmp_path, kind):
    tfio.configure(disk_cache=tmp_path / "cache")
    uri = f"{proxy.root}/model.{kind}"
    write(uri, packed(kind, files_of(model, "top/"))) if kind else tfio.copytree(model, uri)
    with tfio.local_copy(uri):
        proxy.log.clear()
    with tfio.local_copy(uri) as path:
        assert sum(request.bytes_down for request in proxy.log) < 300_000
        shutil.rmtree(tmp_path / "cache")
        assert files_of(Path(path)) == files_of(model)


def test_a_format_that_is_a_zip_stays_whole(memory_root, model):
    tfio.convert(model, uri := f"{memory_root}/model.npz")
    with tfio.local_copy(uri) as path, np.load(path) as arrays:
        assert np.array_equal(arrays["w"], tfio.load_checkpoint(model)["w"])


def test_damage_is_refused_and_not_kept(s3_root, model, tmp_path, damaged_transfers, temporary):
    tfio.configure(disk_cache=tmp_path / "cache")
    tfio.copytree(model, s3_root)
    with damaged_transfers(), pytest.raises(tfio.DataLossError), tfio.local_copy(s3_root):
        pass
    with tfio.local_copy(s3_root) as path:
        assert files_of(Path(path)) == files_of(model)
    shard = next(model.glob("*.data-*"))
    shard.write_bytes(shard.read_bytes()[::-1])
    write(f"{s3_root}/{shard.name}", shard.read_bytes())
    for uri in (s3_root, model):
        with pytest.raises(tfio.DataLossError, match="tensor w"), tfio.local_copy(uri):
            pass
    assert not list(temporary.glob("tfio-*"))


def test_a_folder_that_gains_a_file_meanwhile(proxy, s3_server, model):
    tfio.copytree(model, proxy.root)
    put = direct_writer(s3_server)
    once_before(proxy, lambda r: ".data-" in r.path, lambda: put(f"{proxy.root}/new.txt", b"new"))
    with pytest.raises(tfio.AbortedError), tfio.local_copy(proxy.root):
        pass


def test_only_the_copy_of_a_killed_process_is_cleared(model, tmp_path, temporary, monkeypatch):
    (archive := tmp_path / "model.tar").write_bytes(packed("tar", files_of(model)))
    code = f"with tfio.local_copy({str(archive)!r}) as p: print(p, flush=True); os._exit(9)"
    left = forks.PYTHON.run("-c", f"import os, tfio\n{code}").stdout.strip()
    assert os.path.isdir(left)
    with tfio.local_copy(archive) as first:
        assert not os.path.exists(left)
        for flock in (fcntl.flock, lambda *_: None):
            monkeypatch.setattr(fcntl, "flock", flock)
            with tfio.local_copy(archive):
                assert files_of(Path(first)) == files_of(model)


@pytest.mark.parametrize("where", ["local_root", "memory_root"])
def test_a_version_that_is_being_published_or_removed_is_refused(request, where, model):
    root = request.getfixturevalue(where)
    version = tfio.publish(model, f"{root}/base")
    with tfio.local_copy(version) as path:
        assert "_SUCCESS" in os.listdir(path)
    tfio.remove(f"{version}/_SUCCESS")
    with pytest.raises(tfio.FailedPreconditionError, match="_SUCCESS"), tfio.local_copy(version):
        pass
    tfio.copytree(model, f"{root}/steps/1")
    with tfio.local_copy(f"{root}/steps/1") as path:
        assert files_of(Path(path)) == files_of(model)
