"""`publish`."""

import errno
import os
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tfio
from tests.cli.running import fails, ok
from tests.formats.matrix import quick_on
from tests.support import forks
from tests.support.files import read, tree, write
from tests.support.servers import BUCKET, s3_client
from tests.tools import models
from tests.versions.support import MANIFEST, direct_writer, model_files, once_before
from tfio.io import files
from tfio.versions import numbers


@pytest.fixture
def model(tmp_path):
    return models.make_model(tmp_path / "model", 1)


@pytest.fixture(params=["local", "s3"])
def base(request, tmp_path, monkeypatch):
    """A base that takes a version by a rename, and one that takes it file by file."""
    root = request.getfixturevalue(f"{request.param}_root")  # A server outlasts this TMPDIR.
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return f"{root}/serving"


quick_on_local_only = pytest.mark.parametrize(
    "base", ["local", pytest.param("s3", marks=pytest.mark.exhaustive)], indirect=True
)


def complete(base):
    found = numbers.versions_in(files.entries(base)) if tfio.exists(base) else []
    return [version.name for version in found if numbers.has_marker(f"{base}/{version.name}")]


def flip(path, offset=0):
    """In place, and with no trace in the file's size or time."""
    before, data = os.stat(path), bytearray(Path(path).read_bytes())
    data[offset] ^= 1
    Path(path).write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def shard_of(model):
    return tfio.glob(f"{model}/variables/*.data-*")[0]


@quick_on("local", "s3", "gcs")
def test_versions_count_up_and_a_removed_number_is_not_reused(root, model):
    base = f"{root}/serving"
    assert tfio.publish(Path(model), base) == f"{base}/1"
    assert ok("publish", f"{base}/1/saved_model.pb", base + "/").out == f"{base}/2\n"
    assert model_files(f"{base}/1") == model_files(f"{base}/2") == tree(model)
    tfio.rmtree(f"{base}/2")
    assert ok("publish", model, base, "--json").json == {"uri": f"{base}/3", "version": 3}
    assert tfio.listdir(base) == [".tfio-claims", "1", "3"]


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        (["9/x", "10/x", "v99/x", "²/x"], "11"),
        (["00000009/x"], "00000010"),
        (["007/x", "8/x"], "9"),
        (["0/x"], "1"),
        (["1700000000/x", "9" * 30 + "/x"], "1700000001"),
        (["1/x", "2"], "3"),
    ],
)
def test_the_next_number(local_root, model, present, expected):
    for name in present:
        write(f"{local_root}/{name}", b"")
    assert tfio.publish(model, local_root) == f"{local_root}/{expected}"


def test_mistaken_arguments(local_root, model, tmp_path):
    assert "inside itself" in fails("publish", model, f"{model}/versions")
    assert "no checkpoint or SavedModel" in fails("publish", tmp_path / "nothing", local_root)
    assert "above the versions" in fails("publish", model, tfio.publish(model, local_root))
    assert "empty" in fails("publish", model, "")
    fails("publish", model, f"{local_root}/1/saved_model.pb")
    write(f"{local_root}/{2**63 - 1}/x", b"")
    assert "64 bits" in fails("publish", model, local_root)


@pytest.mark.parametrize(
    "lost", [None, "saved_model.pb", "assets/vocab", "variables/variables.index"]
)
@quick_on_local_only
def test_a_damaged_model_is_refused_and_leaves_nothing(base, model, lost):
    named = f"{model}/{lost}" if lost else shard_of(model)
    os.remove(named) if lost else flip(named)
    with pytest.raises(tfio.DataLossError, match="not published") as refusal:
        tfio.publish(model, base)
    assert named in str(refusal.value)
    assert not tfio.exists(base) or not tfio.listdir(base)
    assert not os.listdir(tempfile.tempdir)


def at_the_claim(proxy, act):
    once_before(proxy, lambda request: request.path.endswith("/.tfio-claims/1"), act)


def test_what_is_published_is_what_was_verified(proxy, model):
    expected = tree(model)
    at_the_claim(proxy, lambda: flip(shard_of(model)))
    assert model_files(tfio.publish(model, proxy.root)) == expected != tree(model)


def test_a_model_that_is_saved_again_during_the_copy_is_refused(base, model):
    def save_again(done, total):
        if done and read(f"{model}/assets/vocab") == b"1":
            models.make_model(model, 2)

    with pytest.raises((tfio.AbortedError, tfio.NotFoundError)):
        tfio.publish(model, base, progress=save_again)
    assert complete(base) == []


def test_an_asset_that_is_overwritten_during_the_copy_is_refused(proxy, s3_server, tmp_path):
    """Its size stays, as may its time in seconds, and the model's markers are not touched."""
    source, put = models.make_model(f"{proxy.root}/model", 1), direct_writer(s3_server)

    def overwrite(done, total):
        if done:
            put(f"{source}/assets/vocab", b"2")

    with pytest.raises(tfio.AbortedError):
        tfio.publish(source, tmp_path / "base", progress=overwrite)
    assert complete(str(tmp_path / "base")) == []


@quick_on_local_only
def test_of_a_training_folder_only_the_latest_checkpoint_is_published(base, tmp_path):
    for step in (1, 2):
        tfio.save_checkpoint(tmp_path / f"run/ckpt-{step}", models.weights(step), update_state=True)
    for source, step in [("run", 2), ("run/ckpt-1", 1), ("run/ckpt-1.index", 1)]:
        version = tfio.publish(tmp_path / source, base)
        stems = {name.partition(".")[0] for name in model_files(version)}
        assert stems == {"_SUCCESS", "checkpoint", f"ckpt-{step}"}
        assert tfio.latest_checkpoint(version) == f"{version}/ckpt-{step}"
    assert complete(base) == ["1", "2", "3"]


@quick_on_local_only
def test_safetensors_go_with_their_folder_unless_a_file_is_named(base, tmp_path):
    folder = str(tmp_path / "weights")
    models.make_safetensors(folder, 1)
    weights = tree(folder) | {"_SUCCESS": b""}
    write(f"{folder}/config.json", b"{}")
    assert model_files(tfio.publish(folder, base)) == weights | {"config.json": b"{}"}
    archive = shutil.make_archive(tmp_path / "packed/model", "gztar", folder)
    assert model_files(tfio.publish(Path(archive).parent, base)) == weights | {"config.json": b"{}"}
    assert model_files(tfio.publish(f"{folder}/model.safetensors.index.json", base)) == weights
    tfio.save_safetensors(f"{folder}/one.safetensors", models.weights(2))
    version = tfio.publish(f"{folder}/one.safetensors", base)
    assert tfio.listdir(version) == [MANIFEST, "_SUCCESS", "one.safetensors"]


@pytest.mark.parametrize("kind", ["gztar", "zip"])
@quick_on_local_only
def test_an_archive_is_unpacked(base, model, tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "packed/model", kind, tmp_path, "model")
    assert model_files(tfio.publish(archive, base)) == tree(model)
    flip(shard_of(model))
    shutil.make_archive(tmp_path / "packed/model", kind, tmp_path, "model")
    assert "damaged" in fails("publish", archive, base)


def test_racing_publishers_get_different_numbers(base, tmp_path):
    sources = [models.make_model(tmp_path / f"m{number}", number) for number in range(6)]
    with ThreadPoolExecutor(6) as threads:
        published = list(threads.map(lambda source: tfio.publish(source, base), sources))
    assert sorted(published) == [f"{base}/{number}" for number in range(1, 7)]
    assert [model_files(uri) for uri in published] == [tree(source) for source in sources]


def test_the_folder_of_claims_may_vanish_with_a_rivals_probe(proxy, s3_server, model):
    direct_writer(s3_server)(probe := f"{proxy.root}/.tfio-claims/probe", b"")
    key = probe.removeprefix(f"s3://{BUCKET}/")
    removed = once_before(
        proxy,
        lambda request: request.query.get("prefix", "").endswith("/.tfio-claims/"),
        lambda: s3_client(s3_server.url).delete_object(Bucket=BUCKET, Key=key),
    )
    assert tfio.publish(model, proxy.root) == f"{proxy.root}/1" and removed


def test_a_folder_that_appears_after_the_listing_is_passed_over(proxy, s3_server, model):
    at_the_claim(proxy, lambda: direct_writer(s3_server)(f"{proxy.root}/1/", b""))
    assert tfio.publish(model, proxy.root) == f"{proxy.root}/2"
    tfio.copytree(model, f"{proxy.root}/1")  # The other program's version needs no manifest.
    assert [version.state for version in tfio.list_versions(proxy.root)] == ["ready"] * 2


@pytest.mark.parametrize("make", [models.make_model, models.make_safetensors])
def test_at_every_step_a_version_is_whole_or_not_complete(base, tmp_path, make):
    source = str(tmp_path / "source")
    make(source, 1)
    expected = tree(source)
    write(f"{source}/_SUCCESS", b"")
    reports = []

    def look(done, total):
        reports.append((done, total))
        if complete(base) or (os.path.isabs(base) and tfio.exists(f"{base}/1")):
            assert expected.items() <= tree(f"{base}/1").items()

    tfio.publish(source, base, progress=look)
    assert complete(base) == ["1"]
    assert reports == sorted(reports) and reports[-1][0] == reports[-1][1] > 0


def test_a_killed_publish_leaves_no_version_and_blocks_no_other(base, model):
    code = f"""
import os, sys, tfio
def die_at_rename(event, arguments):
    if event == "os.rename" and str(arguments[1]) == "{base}/1":
        os.kill(os.getpid(), 9)
def die_in_upload(done, total):
    if tfio.exists("{base}/1"):
        os.kill(os.getpid(), 9)
sys.addaudithook(die_at_rename)
tfio.publish({model!r}, {base!r}, progress=die_in_upload)"""
    killed = forks.PYTHON.run("-c", code)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert complete(base) == []
    assert tfio.exists(f"{base}/1") != os.path.isabs(base)
    assert model_files(tfio.publish(model, base)) == tree(model)
    assert complete(base) == ["2"]
    assert not os.listdir(tempfile.tempdir)


def test_a_cancelled_upload_is_removed(s3_root, model):
    def cancel(done, total):
        if tfio.exists(f"{s3_root}/1"):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        tfio.publish(model, s3_root, progress=cancel)
    assert tfio.listdir(s3_root) == [".tfio-claims"]


def test_a_local_version_is_synced_before_it_appears(local_root, model, monkeypatch):
    synced, fsync = set(), os.fsync

    def note(descriptor):
        fsync(descriptor)
        synced.add((os.fstat(descriptor).st_ino, os.path.exists(f"{local_root}/1")))

    monkeypatch.setattr(os, "fsync", note)
    version = Path(tfio.publish(model, local_root))
    assert {(path.stat().st_ino, False) for path in (version, *version.rglob("*"))} <= synced
    assert (os.stat(local_root).st_ino, True) in synced


def test_a_disk_that_cant_rename_folders_gets_the_files_one_by_one(local_root, model, monkeypatch):
    rename = os.rename

    def rename_files(source, target, **options):
        if os.path.isdir(source):
            raise OSError(errno.ENOSYS, "Function not implemented")
        rename(source, target, **options)

    monkeypatch.setattr(os, "rename", rename_files)
    assert model_files(tfio.publish(model, local_root)) == tree(model)
    assert tfio.listdir(local_root) == [".tfio-claims", "1"]
