"""`tfio.verified`: no byte comes out unchecked, and only signed files show."""

import json
import os
import pickle
import random
import traceback
import uuid
from functools import partial

import numpy
import pytest

import tfio
from tests.cli.running import run
from tests.conformance.support import command_json, failures, make_tree
from tests.loaders.packing import packed
from tests.support import forks
from tests.support.files import read, tree, write
from tests.tools.models import make_checkpoint, make_model, make_safetensors, weights
from tests.versions.signing import STRANGER, TEAM, signed, signed_elsewhere
from tests.versions.support import SHARD, flip
from tfio.plugin import Context
from tfio_plugins import adapters

MIB = 1 << 20
refused = partial(pytest.raises, tfio.DataLossError, match="signature|signed")


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def read_at(uri, offset, size):
    with tfio.open(uri, "rb") as file:
        file.seek(offset)
        return file.read(size)


def value(arrays):
    return float(arrays["a"][0, 0])


def make_npz(folder, version):
    with tfio.open(f"{folder}/model.npz", "wb") as file:
        numpy.savez(file, **weights(version))


def make_archive(folder, version):
    files = tree(make_model(f"memory://unpacked/{uuid.uuid4()}", version))
    write(f"{folder}/model.tar", packed("tar", files))


def make_records(folder, version):
    with tfio.RecordWriter(f"{folder}/data.tfrecord") as writer:
        writer.write(b"%d" % version)


def through_local_copy(uri):
    with tfio.local_copy(uri) as path:
        return value(tfio.load_checkpoint(path))


def through_a_copy(uri):
    tfio.copytree(uri, copy := f"memory://copies/{uuid.uuid4()}")
    return value(tfio.load_checkpoint(copy))


def through_pyarrow(uri):
    with adapters.to_pyarrow("verified").open_input_file(vocabulary_path(uri)) as file:
        return int(file.read())


def vocabulary_path(uri):
    return uri.removeprefix("verified://") + "/assets/vocab"


def through_cat(uri):
    result = run("cat", f"{uri}/assets/vocab")
    if result.status and not result.out:
        raise tfio.DataLossError(result.err)
    return int(result.out)


def overwrite(folder, make):
    """With another sound model, whose files have the same names."""
    make(other := f"memory://others/{uuid.uuid4()}", 2)
    for name, content in tree(other).items():
        write(f"{folder}/{name}", content)


def load(uri, **options):
    return value(tfio.load_checkpoint(uri, **options))


READERS = {
    "checkpoint": (partial(make_checkpoint, shard_bytes=None), load),
    "safetensors": (make_safetensors, load),
    "npz": (make_npz, load),
    "archive": (make_archive, load),
    "no checksums": (make_model, partial(load, verify=False)),
    "rows": (make_model, lambda uri: tfio.open_checkpoint(uri).read("a", slice(1, 2))[0, 0]),
    "stream": (make_model, lambda uri: value(dict(tfio.open_checkpoint(uri).stream()))),
    "variables": (make_model, lambda uri: value(tfio.load_saved_model(uri).variables.read_many())),
    "asset": (make_model, lambda uri: int(read(tfio.load_saved_model(uri).assets["vocab"]))),
    "open": (make_model, lambda uri: int(read(f"{uri}/assets/vocab"))),
    "records": (make_records, lambda uri: int(*tfio.read_records(f"{uri}/data.tfrecord"))),
    "local_copy": (make_model, through_local_copy),
    "copytree": (make_model, through_a_copy),
    "cat": (make_model, through_cat),
    "fsspec": (make_model, lambda u: int(adapters.to_fsspec("verified").cat(vocabulary_path(u)))),
    "pyarrow": (make_model, through_pyarrow),
}


@pytest.mark.parametrize("reader", READERS)
def test_each_reader_gets_the_signed_model_and_refuses_another_sound_one(reader, tmp_path):
    make, use = READERS[reader]
    make(tmp_path, 1)
    uri = signed(tmp_path)
    assert use(uri) == 1
    overwrite(tmp_path, make)
    with Context(), pytest.raises(tfio.DataLossError, match="the signature"):
        use(uri)


@pytest.mark.parametrize("store", ["local_root", "s3_root"])
def test_mapped_arrays_are_checked_and_cannot_change_afterwards(store, request, tmp_path):
    tfio.configure(disk_cache=str(tmp_path / "cache"))
    folder = request.getfixturevalue(store)
    tfio.save_safetensors(file := f"{folder}/m.safetensors", {"a": numpy.zeros(3 * MIB, "uint8")})
    uri = signed(folder)
    array = tfio.load_checkpoint(uri, mmap=True, verify=False)["a"]
    if store == "s3_root":
        flip(file, 2 * MIB)
        assert tfio.load_checkpoint(folder, mmap=True, verify=False)["a"].any()
    else:
        with open(file, "r+b") as in_place:
            os.pwrite(in_place.fileno(), b"\1", 2 * MIB)
    assert not array.any()
    with refused():
        tfio.load_checkpoint(uri, mmap=True, verify=False)


@pytest.mark.core_workflow
def test_a_version_is_signed_and_loaded_on_each_store(root, tmp_path):
    version = tfio.publish(make_model(tmp_path / "export", 1), root, key=TEAM.private)
    uri = tfio.verified(version, TEAM.public)
    assert load(uri) == 1 and tfio.verify(version, TEAM.public).ok
    flip(f"{version}/{SHARD}")
    with Context(), refused():
        load(uri, verify=False)
    assert {p.file for p in tfio.verify(version, TEAM.public).problems} == {f"{version}/{SHARD}"}


def test_only_signed_files_show_and_none_can_be_changed(tmp_path):
    make_model(tmp_path, 1)
    write(f"{tmp_path}/empty", b"")
    expected, uri = tree(str(tmp_path)), signed(tmp_path)
    for name, content in {"added": b"x", "assets/empty": b"", "new/file": b"x"}.items():
        write(f"{tmp_path}/{name}", content)
        assert not tfio.exists(f"{uri}/{name}")
    assert tree(uri) == expected
    assert tfio.glob(f"{uri}/a*/*") == [f"{uri}/assets/vocab"]
    for name in ("model.sig", "../added", "assets/../../added", "asset"):
        with pytest.raises(tfio.NotFoundError):
            read(f"{uri}/{name}")
    for change in (partial(write, content=b""), tfio.remove):
        with pytest.raises(tfio.UnimplementedError):
            change(f"{uri}/empty")
    report = tfio.verify(tmp_path, TEAM.public)
    assert [p.problem for p in report.problems] == ["it is not signed"] * 3


@pytest.mark.parametrize("content", [None, b"x"], ids=["lost", "filled"])
def test_an_empty_file_is_signed_too(content, tmp_path):
    (tmp_path / "empty").touch()
    uri = signed(tmp_path)
    (tmp_path / "empty").write_bytes(content) if content else (tmp_path / "empty").unlink()
    with refused():
        read(f"{uri}/empty")
    assert not tfio.verify(tmp_path, TEAM.public).ok


def test_a_planted_journal_or_archive_changes_nothing(tmp_path):
    make_safetensors(tmp_path, 1)
    uri, name = signed(tmp_path), "model-00001-of-00002.safetensors"
    make_safetensors("memory://planted", 2)
    staged = f"{name}.{'0' * 16}.tfio-tmp"
    write(f"{tmp_path}/{staged}", read(f"memory://planted/{name}"))
    journal = {"format": 1, "token": "0" * 16, "committed": True, "move": [{name: staged}]}
    write(f"{tmp_path}/.tfio-journal", json.dumps(journal).encode())
    make_archive(tmp_path, 2)
    assert load(uri) == 1
    assert not tfio.verify(tmp_path, TEAM.public).ok
    (tmp_path / name).unlink()
    with Context(), refused():
        load(uri)


SIGNERS = {
    "tfio": signed,
    "files": signed_elsewhere,
    "odd shards": partial(signed_elsewhere, shard_size=100_003),
    "large shards": partial(signed_elsewhere, shard_size=16 * MIB + 7),
    "one huge shard": partial(signed_elsewhere, shard_size=1 << 62),
}


@pytest.mark.parametrize("signer", SIGNERS)
def test_a_file_that_is_rewritten_while_open_gives_no_other_byte(signer, tmp_path):
    data, path, chance = noise(18 * MIB + 5), tmp_path / "weights", random.Random(0)
    path.write_bytes(data)
    uri = SIGNERS[signer](tmp_path) + "/weights"
    assert read(uri) == data
    for offset in (16 * MIB - 3, len(data) - 9, *(chance.randrange(len(data)) for _ in range(4))):
        assert read_at(uri, offset, 70_000) == data[offset : offset + 70_000]
    for offset in (5 * MIB, 16 * MIB + 2, 16 * MIB + 9, len(data) - 1):
        with Context(), tfio.open(uri, "rb") as file, path.open("r+b", 0) as in_place:
            assert file.read(10) == data[:10]
            os.pwrite(in_place.fileno(), bytes([data[offset] ^ 1]), offset)
            file.seek(offset)
            with pytest.raises((tfio.DataLossError, tfio.AbortedError)):
                file.read(1)
            with refused():
                read_at(uri, offset, 1)
            os.pwrite(in_place.fileno(), data[offset : offset + 1], offset)


@pytest.mark.parametrize("signer", ["tfio", "files", "odd shards"])
@pytest.mark.parametrize("size", [0, 100_003, 300_000])
def test_a_cut_or_grown_file_is_not_taken_for_the_whole(signer, size, tmp_path):
    (tmp_path / "data").write_bytes(noise(200_006))
    uri = SIGNERS[signer](tmp_path) + "/data"
    os.truncate(tmp_path / "data", size)
    with refused():
        read_at(uri, size, 1)
    if signer == "files":
        with refused():
            tfio.stat(uri)
    else:
        assert tfio.stat(uri).size == 200_006


def test_a_refused_read_leaves_nothing_in_the_buffer(tmp_path):
    (tmp_path / "data").write_bytes(b"a" * 2 * MIB)
    uri, buffer = signed(tmp_path), bytearray(2 * MIB)
    (tmp_path / "data").write_bytes(b"b" * 2 * MIB)
    with tfio.open(f"{uri}/data", "rb") as file, refused():
        file.readinto(buffer)
    assert b"b" not in buffer


def test_what_unchecked_readers_have_cached_is_checked(s3_root, tmp_path):
    tfio.configure(disk_cache=str(tmp_path))
    write(f"{s3_root}/data", noise(3 * MIB))
    uri = signed(s3_root)
    write(f"{s3_root}/data", other := noise(3 * MIB, seed=1))
    for offset, size in [(0, 10), (2 * MIB, 10), (0, 3 * MIB)]:
        assert read(f"{s3_root}/data") == other
        assert read_at(f"{s3_root}/data", offset, size) == other[offset : offset + size]
        with refused():
            read_at(f"{uri}/data", offset, size)


@pytest.mark.parametrize("signer", [signed, partial(signed_elsewhere, shard_size=MIB)])
def test_a_row_range_fetches_only_its_shards(signer, proxy):
    table = numpy.arange(2 * MIB, dtype="float32").reshape(-1, 256)
    tfio.save_checkpoint(f"{proxy.root}/ckpt", {"table": table})
    uri = signer(proxy.root)
    with Context():
        checkpoint = tfio.open_checkpoint(uri)
        proxy.log.clear()
        assert (checkpoint.read("table", slice(4100, 4110)) == table[4100:4110]).all()
    assert MIB <= sum(request.bytes_down for request in proxy.log) < 1.2 * MIB


WORKER = """
import pickle, sys, tfio
sys.modules["cryptography"] = None
uri, pickled = pickle.load(sys.stdin.buffer)
for get in (lambda: tfio.open_checkpoint(uri, verify=False), lambda: pickle.loads(pickled)):
    try:
        print(get().read("a")[0, 0])
    except tfio.DataLossError as error:
        print(error.message)
"""


def test_a_worker_checks_what_it_got_by_pickle_and_needs_no_key(tmp_path):
    uri = signed(make_model(tmp_path, 1))
    sent = pickle.dumps((uri, pickle.dumps(tfio.open_checkpoint(uri, verify=False))))

    def worker_says():
        return forks.PYTHON.run("-c", WORKER, input=sent, check=True).stdout.splitlines()

    assert worker_says() == ["1.0"] * 2
    flip(f"{tmp_path}/{SHARD}", 0)
    assert ["do not match the signature" in line for line in worker_says()] == [True] * 2
    for key in (STRANGER, TEAM):
        tfio.sign(tmp_path, key.private)
        assert ["signature has been replaced" in line for line in worker_says()] == [True] * 2
    (tmp_path / "model.sig").unlink()
    assert ["it has no model.sig" in line for line in worker_says()] == [True] * 2


def test_a_key_makes_its_signature_mandatory_and_several_may_be_given(tmp_path):
    make_model(tmp_path, 1)
    with pytest.raises(tfio.DataLossError, match=r"it has no model\.sig"):
        tfio.verified(tmp_path, TEAM.public)
    tfio.sign(tmp_path, STRANGER.private)
    with pytest.raises(tfio.DataLossError, match="not made with the given key"):
        tfio.verified(tmp_path, TEAM.public)
    assert not tfio.verify(tmp_path, TEAM.public).ok
    for both in ([TEAM.public, STRANGER.public], TEAM.public + STRANGER.public):
        assert load(tfio.verified(tmp_path, both)) == 1
    with pytest.raises(tfio.InvalidArgumentError, match="no public key"):
        tfio.verify(tmp_path, [])
    with pytest.raises(tfio.NotFoundError):
        tfio.verified(tmp_path / "absent", STRANGER.public)


@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_version_under_another_number_is_refused(has_manifest, tmp_path):
    base = tmp_path / "base"
    if has_manifest:
        tfio.publish(make_model(tmp_path / "export", 1), base, key=TEAM.private)
    else:
        tfio.sign(make_model(base / "1", 1), TEAM.private)
    (base / "current").symlink_to("1")
    uri = tfio.verified(base / "current", TEAM.public)
    (base / "2").symlink_to("1")
    tfio.copytree(base / "1", base / "3")
    for name in "23":
        with pytest.raises(tfio.DataLossError, match="signed as version 1"):
            tfio.verified(base / name, TEAM.public)
    (base / "current").unlink()
    assert load(uri) == 1


def test_a_file_or_checkpoint_in_the_folder_can_be_named(tmp_path, monkeypatch):
    make_checkpoint(tmp_path / "run", 1)
    root = signed(tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    for name in ("ckpt", "ckpt.index"):
        assert tfio.verified(f"run/{name}", TEAM.public) == f"{root}/{name}"
    assert tfio.verified(f"file://{tmp_path}/run/../run/", TEAM.public) == root
    write("run/ckpt", b"added")
    with pytest.raises(tfio.DataLossError, match=r"run/ckpt: it is not signed$"):
        tfio.verified("run/ckpt", TEAM.public)


def test_a_folders_name_cannot_stand_in_for_the_signature(tmp_path):
    folder = make_model(tmp_path / f"manifest-{'0' * 64}" / "model", 1)
    with pytest.raises(tfio.InvalidArgumentError, match="rename the folder manifest-0"):
        signed(folder)


ODD_NAMES = ["a b", "100%", "%2e%2e", "x:0:1", "é/模型", "q?x#y", "a..b", "a/b", "a-b", "a0", "[x]"]


def test_odd_names_work_on_disk_and_over_http_with_a_login(tmp_path, http_server):
    files, folder = {name: name.encode() for name in ODD_NAMES}, tmp_path / "my %41 é:1"
    for name, content in files.items():
        write(f"{folder}/{name}", content)
    assert tree(signed(folder)) == files
    url = http_server(tmp_path).replace("://", "://user:hunter2@") + "/my%20%2541%20%C3%A9:1"
    uri = tfio.verified(url, TEAM.public)
    with Context():
        assert tree(uri) == files
    flip(f"{folder}/a b")
    (folder / "a0").unlink()
    for name in ("a b", "a0", "unsigned"):
        with Context(), pytest.raises(tfio.Error) as caught:
            read(f"{uri}/{name}")
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    result = run("verify", url, "--public-key", TEAM.public.decode())
    assert result.status == 1 and "hunter2" not in result.out + result.err


def test_links_are_signed_by_their_content(tmp_path):
    write(f"{tmp_path}/blobs/1", b"first")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/weights").symlink_to("../blobs/1")
    tfio.sign(tmp_path / "model", TEAM.private)
    uri = tfio.verified(tmp_path / "model/weights", TEAM.public)
    assert read(uri) == b"first"
    write(f"{tmp_path}/blobs/1", b"other")
    with Context(), refused():
        read(uri)


@pytest.mark.integration
def test_the_scheme_conforms(tmp_path):
    local = make_tree(tmp_path / "tree")
    tfio.copytree(local, tmp_path / "signed")
    (scheme,) = command_json(signed(tmp_path / "signed"), "--tree", local)
    assert failures(scheme) == {}
    assert [case["outcome"] for case in scheme["cases"]].count("passed") > 40
