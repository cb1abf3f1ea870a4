"""Models inside tar and zip files."""

import gc
import gzip
import os
import pickle
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy
import pytest
import safetensors.numpy

import tfio
from tests.cli.running import fails
from tests.formats.matrix import exhaustive, quick_only
from tests.loaders.packing import KINDS, files_of, packed
from tests.loaders.samples import assert_same, sample
from tests.loaders.test_requests import costs
from tests.support import corpus
from tests.support.files import read, write
from tfio.formats.errors import UnknownFormatError
from tfio.tensors.archives import members
from tfio.tensors.locate import locate

ARRAYS = {"big": sample("float32", (600, 1024)), "small": sample("int32", (3,))}
LITTER = {"code/inference.py": b"pass", "__MACOSX/1/._x.index": b"x", "._saved_model.pb": b"x"}
every_kind = pytest.mark.parametrize("kind", KINDS)
both_readers = pytest.mark.parametrize("kind", quick_only(KINDS, "tar.gz", "stored.zip"))


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    tfio.save_checkpoint(folder / "variables/variables", ARRAYS)
    tfio.copy(corpus.folder("tfx_transform_fn") / "saved_model.pb", folder / "saved_model.pb")
    for uri in tfio.load_saved_model(folder).assets.values():
        tfio.makedirs(folder / "assets")
        write(uri, b"vocabulary")
    return folder


def stored(folder, kind, files, name="packed"):
    write(uri := f"{folder}/{name}", packed(kind, files))
    return uri


@every_kind
@pytest.mark.parametrize("prefix", [exhaustive(""), exhaustive("./"), "export/Servo/1/"])
def test_every_call(tmp_path, model, kind, prefix):
    uri = stored(tmp_path, kind, files_of(model, prefix) | LITTER)
    assert_same(tfio.load_checkpoint(uri), ARRAYS)
    assert tfio.load_saved_model(uri).signatures == tfio.load_saved_model(model).signatures
    report = tfio.inspect(uri)
    assert report.kind == "saved_model"
    assert report.uri == f"inside://{uri}/{prefix}".rstrip("./")
    assert tfio.verify(uri).ok
    differing = {item.name for item in tfio.diff(uri, model).differences}
    assert differing <= {"code/inference.py"}
    assert_same(tfio.load_checkpoint(report.uri), ARRAYS)
    assert_same(tfio.load_checkpoint(tfio.convert(uri, tmp_path / "o.safetensors").uri), ARRAYS)


@every_kind
def test_other_layouts(tmp_path, kind):
    tfio.save_checkpoint(tmp_path / "run/a", {"old": [1]})
    tfio.save_checkpoint(tmp_path / "run/z", ARRAYS, update_state=True)
    run = files_of(tmp_path / "run")
    numpy.savez(tmp_path / "w.npz", **ARRAYS)
    for files in (
        {"checkpoint": run["checkpoint"]} | run,
        {"m/w.safetensors": safetensors.numpy.save(ARRAYS)},
        {"m/w.npz": read(f"{tmp_path}/w.npz")},
    ):
        assert_same(tfio.load_checkpoint(stored(tmp_path, kind, files)), ARRAYS)


def test_assets_and_fingerprint_outlive_the_model(tmp_path, model):
    files = files_of(model, "1/") | {"1/fingerprint.pb": b"\x08\x05", "1/assets/v": b"words"}
    loaded = tfio.load_saved_model(stored(tmp_path, "tar.gz", files))
    assert loaded.fingerprint.saved_model_checksum == 5
    asset = f"{loaded.uri}/assets/v"
    del loaded
    gc.collect()
    assert read(asset) == b"words"


def test_choosing(memory_root, model):
    two = files_of(model, "1/") | files_of(model, "2/")
    uri = stored(memory_root, "tar.gz", two, "model.tar.gz")
    for call in (tfio.open_checkpoint, tfio.load_saved_model):
        for location in (uri, memory_root):
            with pytest.raises(tfio.InvalidArgumentError, match=r"tar\.gz/1', '.*tar\.gz/2'"):
                call(location)
        assert "model.tar.gz/2" in call(f"{uri}/2").uri
        with pytest.raises(tfio.NotFoundError, match=r"model\.tar\.gz/3"):
            call(f"{uri}/3")
    assert tfio.latest_checkpoint(memory_root) is None
    prefix = tfio.save_checkpoint(f"{memory_root}/ckpt", {"w": [1]})
    assert tfio.open_checkpoint(memory_root).uri == prefix


@pytest.mark.parametrize("kind", ["tar", "stored.zip"])
def test_uncompressed_members_are_read_by_range(s3_root, kind, tmp_path):
    arrays = {"big": sample("float32", (8000, 1024))}
    tfio.save_checkpoint(tmp_path / "ckpt", arrays)
    uri = stored(s3_root, kind, files_of(tmp_path))
    with costs(requests=30, megabytes=5):
        rows = tfio.open_checkpoint(uri).read("big", numpy.s_[5000:5002])
    assert rows.tobytes() == arrays["big"][5000:5002].tobytes()
    assert_same(tfio.load_checkpoint(uri), arrays)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_the_archives_crc_is_checked(tmp_path, kind):
    data = bytearray(packed(kind, {"model.safetensors": safetensors.numpy.save(ARRAYS)}))
    data[len(data) // 2] ^= 1
    write(uri := f"{tmp_path}/packed", bytes(data))
    with pytest.raises(tfio.DataLossError, match=r"packed.*(damaged|checksum)"):
        tfio.load_checkpoint(uri)
    assert not tfio.verify(uri).ok


@every_kind
def test_truncation(tmp_path, model, kind):
    data = packed(kind, files_of(model))
    for size in (len(data) // 2, len(data.rstrip(b"\0")) - 1):
        write(uri := f"{tmp_path}/packed", data[:size])
        with pytest.raises(tfio.DataLossError, match="truncated"):
            tfio.open_checkpoint(uri)


@both_readers
@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "./a", "a/b", "d/" * 40 + "x"])
def test_unsafe_names(tmp_path, kind, name, monkeypatch):
    uri = stored(tmp_path, kind, {"a": b"1", name: b"2"}, "packed.zip")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(tfio.DataLossError, match="is refused"):
        tfio.open_checkpoint(uri)
    with pytest.raises(tfio.DataLossError, match="is refused"), tfio.local_copy(uri):
        pass
    assert [*files_of(tmp_path)] == ["packed.zip"]
    assert "is refused" in fails("verify", uri)


@both_readers
def test_unpacking(tmp_path, model, kind):
    uri = stored(tmp_path, kind, files_of(model, "./") | LITTER, "packed.zip")
    with tfio.local_copy(uri) as path:
        assert files_of(Path(path)) == files_of(model) | {"code/inference.py": b"pass"}


@both_readers
def test_what_is_wrong_with_an_intact_archive_is_named(tmp_path, model, kind):
    uri = stored(tmp_path, kind, {"model.pkl": pickle.dumps({"a": 1})})
    assert "'model.pkl' is a Python pickle" in fails("verify", uri)
    with pytest.raises(tfio.NotFoundError, match="pickle"):
        tfio.load_saved_model(uri)
    uri = stored(tmp_path, kind, files_of(model), "misnamed.safetensors")
    assert "an archive" in fails("verify", uri)
    (folder := tmp_path / "job").mkdir()
    stored(folder, kind, {"../x": b""}, "model.tar.gz")
    with pytest.raises(tfio.DataLossError, match="is refused"):  # and not absent
        tfio.load_checkpoint(folder)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"type": tarfile.SYMTYPE}, "link"),
        ({"type": tarfile.LNKTYPE}, "link"),
        ({"type": tarfile.CHRTYPE}, "device"),
        ({"pax_headers": {"GNU.sparse.map": "0,0", "GNU.sparse.size": "9" * 12}}, "sparse"),
        ({"size": 2 << 30}, "unpacked size.*limit"),
        ({"pax_headers": {"comment": "x" * 70_000}}, "headers.*limit"),
    ],
)
def test_unsafe_members(tmp_path, fields, problem):
    info = tarfile.TarInfo("x")
    for field, value in fields.items():
        setattr(info, field, value)
    write(uri := f"{tmp_path}/packed", gzip.compress(info.tobuf() + bytes(1024)))
    kind = tfio.DataLossError if "limit" in problem else tfio.UnimplementedError
    with pytest.raises(kind, match=problem):
        tfio.open_checkpoint(uri)
    assert re.search(problem, fails("verify", uri))


@both_readers
def test_too_many_members_and_no_model(tmp_path, kind, monkeypatch):
    uri = stored(tmp_path, kind, {f"notes/{i}": b"" for i in range(5)})
    with pytest.raises(UnknownFormatError, match="archive holds no"):
        locate(uri)
    monkeypatch.setattr(members, "MEMBERS", 4)
    with pytest.raises(tfio.DataLossError, match="limit of 4"):
        locate(stored(tmp_path, kind, {str(i): b"" for i in range(5)}, "other"))


def test_pickles_are_pinned(tmp_path, model):
    uri = stored(tmp_path, "tar.gz", files_of(model))
    pickled = pickle.dumps((tfio.open_checkpoint(uri), tfio.load_saved_model(uri)))
    code = (
        "import pickle, sys; c, m = pickle.load(sys.stdin.buffer);"
        "print(c.read('small').tolist(), len(m.variables.read_many()), m.fingerprint)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickled)
    assert printed.decode().strip() == f"{ARRAYS['small'].tolist()} 2 None"
    stored(tmp_path, "tar.gz", files_of(model) | LITTER)
    gc.collect()
    with pytest.raises(tfio.AbortedError):
        pickle.loads(pickled)[0].read("small")


@pytest.mark.skipif(sys.platform != "linux", reason="looks in /proc")
def test_the_temporary_file_survives_a_child_and_goes_on_close(tmp_path, model, monkeypatch):
    def held():
        paths = (os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd"))
        return sum(path.startswith(str(scratch)) for path in paths)

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with tfio.open_checkpoint(stored(tmp_path, "tar.gz", files_of(model))) as checkpoint:
        if not (child := os.fork()):
            checkpoint.close()
            os._exit(0)
        os.waitpid(child, 0)
        assert (held(), os.listdir(scratch)) == (1, [])
        assert_same(checkpoint.read_many(), ARRAYS)
    assert held() == 0


@pytest.mark.parametrize("shards", [1, 2])
def test_a_model_needs_its_shards(tmp_path, model, shards):
    if shards > 1:
        tfio.save_checkpoint(model / "variables/variables", ARRAYS, max_shard_bytes=1 << 20)
    shard = max((model / "variables").glob("*.data-*"))
    assert shard.name.endswith("-of-00001") == (shards == 1)
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(tfio.DataLossError, match=f"{shard.name}: truncated"):
        tfio.load_saved_model(model)
    shard.unlink()
    for location in (model, stored(tmp_path, "tar", files_of(model))):
        with pytest.raises(tfio.NotFoundError, match=f"{shard.name}: a shard"):
            tfio.load_saved_model(location)


def test_a_damaged_zip_is_not_taken_for_the_error_that_the_caller_is_handling(tmp_path):
    numpy.savez(tmp_path / "arrays.npz", w=numpy.arange(100))
    whole = (tmp_path / "arrays.npz").read_bytes()
    (tmp_path / "arrays.npz").write_bytes(whole[:-30])
    try:
        tfio.load_checkpoint(tmp_path / "absent")
    except tfio.NotFoundError:
        with pytest.raises(tfio.DataLossError, match="truncated or damaged"):
            tfio.load_checkpoint(tmp_path / "arrays.npz")


def test_a_zipped_checkpoint_loads_under_the_name_of_an_npz(tmp_path):
    tfio.save_checkpoint(tmp_path / "run/ckpt", {"w": numpy.arange(3)})
    packed = shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "run")
    shutil.move(packed, tmp_path / "model.npz")
    assert tfio.load_checkpoint(tmp_path / "model.npz")["w"].tolist() == [0, 1, 2]
