"""Every loader refuses a version that was changed after it was published.

A file is mostly replaced by a sound one of the same size, which only the manifest can tell apart.
"""

import functools
import io
import multiprocessing
import pickle
import shutil
import threading

import numpy
import pytest
import safetensors.numpy

import tfio
from tests.formats.crafted import message
from tests.formats.matrix import quick_on
from tests.loaders.hooked import Hooked
from tests.loaders.test_keras import hdf5, zipped
from tests.support.files import read, tree, write
from tests.support.flipped_bits import Wire
from tests.support.proxy import s3_error
from tests.tools.models import make_model, make_safetensors, weights
from tests.versions.support import MANIFEST, SHARD, flip
from tests.versions.test_fetch import interrupt_once_withdrawn
from tfio.formats import slices, table

ALTERED = {"expected_exception": tfio.DataLossError, "match": "manifest"}


def values(number):
    return numpy.full((300, 100), number, "float32")


def as_v1(folder, number):
    tensor = {"name": b"w", "shape": {"dim": [{"size": 30_000}]}, "slice": [{"extent": [{}]}]}
    meta = message("V1Value", meta={"tensor": [tensor | {"type": 1}]})
    data = message("V1Value", data={"data": {"float_val": [values(number).tobytes()]}})
    write(f"{folder}/model.ckpt", table.encode([(b"", meta), (slices.key(b"w", [(0, -1)]), data)]))
    write(f"{folder}/checkpoint", b'model_checkpoint_path: "model.ckpt"\n')


def as_npz(folder, number):
    numpy.savez(stream := io.BytesIO(), w=values(number))
    write(f"{folder}/model.npz", stream.getvalue())


def as_safetensors(folder, number, name="model.safetensors"):
    write(f"{folder}/{name}", safetensors.numpy.save({"w": values(number)}))


def as_shards(folder, number):
    as_safetensors(folder, number, "model-00001-of-00001.safetensors")
    index = b'{"weight_map": {"w": "model-00001-of-00001.safetensors"}}'
    write(f"{folder}/model.safetensors.index.json", index)


FORMATS = {
    "checkpoint": lambda at, n: tfio.save_checkpoint(f"{at}/ckpt", {"w": values(n)}),
    "v1": as_v1,
    "npz": as_npz,
    "safetensors": as_safetensors,
    "shards": as_shards,
    "hdf5": lambda at, n: write(f"{at}/m.weights.h5", hdf5({"w/0": values(n)})),
    "keras": lambda at, n: write(f"{at}/m.keras", zipped(hdf5({"w/0": values(n)}))),
}


def overwrite(version, other):
    for name, content in tree(str(other)).items():
        write(f"{version}/{name}", content)


def only(arrays):
    (array,) = arrays.values()
    return array


def rows(checkpoint):
    return checkpoint.read(next(iter(checkpoint.tensors)), numpy.s_[250:251])


def converted(uri):
    return only(tfio.load_checkpoint(tfio.convert(uri, "memory://converted/w.npz").uri))


def copied(uri):
    with tfio.local_copy(uri) as path:
        return only(tfio.load_checkpoint(path, verify=False))


WAYS = {
    "load": lambda uri: only(tfio.load_checkpoint(uri)),
    "mmap": lambda uri: only(tfio.load_checkpoint(uri, mmap=True)),
    "progress": lambda uri: only(tfio.load_checkpoint(uri, progress=lambda *_: None)),
    "rows": lambda uri: rows(tfio.open_checkpoint(uri)),
    "stream": lambda uri: only(dict(tfio.open_checkpoint(uri).stream())),
    "pickle": lambda uri: rows(pickle.loads(pickle.dumps(tfio.open_checkpoint(uri)))),
    "convert": converted,
    "local_copy": copied,
}


@pytest.mark.parametrize("kind", FORMATS)
@quick_on("local")
def test_other_weights_are_refused_in_every_format_and_way(root, kind, tmp_path):
    for number in (1, 2):
        FORMATS[kind](tmp_path / f"v{number}", number)
    version = tfio.publish(tmp_path / "v1", root)
    assert [name for name, way in WAYS.items() if set(way(version).flat) != {1}] == []
    overwrite(version, tmp_path / "v2")
    assert set(only(tfio.load_checkpoint(version, verify=False)).flat) == {2}
    for way in WAYS.values():
        with pytest.raises(**ALTERED):
            way(version)


@pytest.mark.parametrize(("kind", "cache"), [("checkpoint", True), ("safetensors", False)])
def test_damage_past_the_header_is_refused_whatever_is_cached(s3_root, tmp_path, kind, cache):
    tfio.configure(disk_cache=tmp_path / "cache" if cache else None)
    FORMATS[kind](tmp_path / "model", 1)
    version = tfio.publish(tmp_path / "model", s3_root)
    (file,) = tfio.glob(f"{version}/*.data-*") or tfio.glob(f"{version}/*.safetensors")
    flip(file, 250 * 400 + 200)
    for way in WAYS.values():
        unchecked = tfio.open_checkpoint(version, verify=False)
        assert len(set(rows(unchecked).flat)) == len(set(only(unchecked.read_many()).flat)) == 2
        with pytest.raises(**ALTERED):
            way(version)
    assert set(tfio.open_checkpoint(version).read("w", numpy.s_[:9]).flat) == {1}


def test_shards_that_a_forked_child_opens_are_checked(local_root, tmp_path):
    for number in (1, 2):
        arrays = weights(1) | {"b": weights(number)["b"]}
        tfio.save_checkpoint(tmp_path / f"v{number}/ckpt", arrays, max_shard_bytes=32)
    version = tfio.publish(tmp_path / "v1", local_root)
    shutil.copy(max((tmp_path / "v2").glob("*.data-*")), version)
    checkpoint = tfio.open_checkpoint(version)

    def child():
        with pytest.raises(**ALTERED):
            checkpoint.read("b", 0)
        assert checkpoint.read("a", 0).tolist() == [1, 1]

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.fixture
def model(tmp_path):
    folder = make_model(tmp_path / "model", 1, assets=["vocab", "a b%20é#?"])
    write(f"{folder}/assets/a b%20é#?", b"odd")
    write(f"{folder}/fingerprint.pb", b"\x08\x01")
    return folder


def everything(uri):
    model = pickle.loads(pickle.dumps(tfio.load_saved_model(uri)))
    assets = [read(asset) for _, asset in sorted(model.assets.items())]
    return (
        model.tensorflow_version,
        model.variables.read("a", 0)[0],
        assets,
        bool(model.fingerprint),
    )


WHOLE = "1", 1, [b"odd", b"1"], True


@pytest.mark.parametrize(
    "name", ["saved_model.pb", "assets/vocab", "fingerprint.pb", "variables/variables.index", SHARD]
)
@pytest.mark.parametrize(
    "where", ["local_root", pytest.param("s3_root", marks=pytest.mark.integration)]
)
def test_each_file_of_a_saved_model_is_checked(request, where, model, name):
    version = tfio.publish(model, request.getfixturevalue(where))
    sound = read(file := f"{version}/{name}")
    for content in (sound[:-1] + bytes([sound[-1] ^ 2]), sound + b"\x08\x01", b""):
        write(file, content)
        with pytest.raises(**ALTERED):
            everything(version)
    tfio.remove(file)
    with pytest.raises((tfio.DataLossError, tfio.NotFoundError)):
        everything(version)
    write(file, sound)
    assert everything(version) == WHOLE


@pytest.mark.parametrize("stem", ["model", "found-by-listing"])
def test_a_lost_file_does_not_make_another_load(memory_root, tmp_path, stem):
    as_safetensors(tmp_path, 1, f"{stem}.safetensors")
    as_safetensors(tmp_path, 2, f"{stem}.fp16.safetensors")
    version = tfio.publish(tmp_path, memory_root)
    assert set(WAYS["load"](version).flat) == {1}
    tfio.remove(f"{version}/{stem}.safetensors")
    assert set(only(tfio.load_checkpoint(version, verify=False)).flat) == {2}
    with pytest.raises(tfio.DataLossError, match=f"{stem}.safetensors: the file is missing"):
        tfio.load_checkpoint(version)
    tfio.remove(f"{version}/_SUCCESS")  # It is being removed, which is no damage.
    with pytest.raises(tfio.AbortedError):
        tfio.load_checkpoint(version)


def test_a_checkpoint_that_was_added_is_not_the_latest(memory_root, tmp_path):
    version = tfio.publish(tfio.save_checkpoint(tmp_path / "ckpt-1", weights(1)), memory_root)
    assert tfio.latest_checkpoint(version) == f"{version}/ckpt-1"
    added = tfio.save_checkpoint(f"{version}/ckpt-2", weights(2), update_state=True)
    with pytest.raises(**ALTERED):
        tfio.latest_checkpoint(version)
    with pytest.raises(tfio.DataLossError, match="added after the version was published"):
        tfio.load_checkpoint(added)


def test_any_spelling_is_checked_and_a_copy_elsewhere_may_be_edited(model, tmp_path, monkeypatch):
    version = tfio.publish(model, base := tmp_path / "base")
    overwrite(version, make_model(tmp_path / "other", 2))
    (base / "current").symlink_to("1")
    monkeypatch.chdir(f"{version}/variables")
    spellings = ["variables", ".", "..", "../../1/", f"file://{version}", f"{base}//1/./variables"]
    for uri in (*spellings, base / "current", base / "current/variables/variables.index"):
        with pytest.raises(**ALTERED):
            tfio.load_checkpoint(uri)
    assert tfio.load_checkpoint(shutil.copytree(version, tmp_path / "copy"))["a"][0, 0] == 2


def test_over_http(model, tmp_path, http_server):
    version = tfio.publish(model, tmp_path / "base")
    url = f"{http_server(tmp_path / 'base')}/1"
    flip(asset := f"{version}/assets/a b%20é#?")
    with pytest.raises(**ALTERED):
        everything(url)
    flip(asset)
    assert everything(url) == WHOLE
    write(f"{version}/{MANIFEST}", b"\n<!doctype html><title>The page for any other path</title>")
    assert tfio.load_checkpoint(url)["a"][0, 0] == 1


def test_without_the_right_to_list(model, tmp_path):
    store = Hooked(having=["remote"])
    version, plain = tfio.publish(model, store.root), make_model(f"{store.root}/7", 7)
    store.refuse_to_list()
    assert everything(version) == WHOLE and tfio.verify(version).ok
    assert tfio.load_checkpoint(plain)["a"][0, 0] == 7
    store.before = lambda *_: None
    overwrite(version, make_model(tmp_path / "other", 2))
    store.refuse_to_list()
    assert not tfio.verify(version).ok
    with pytest.raises(**ALTERED):
        tfio.load_checkpoint(version)


def test_an_outage_is_not_taken_for_a_version_without_a_manifest(proxy, model):
    version = tfio.publish(model, proxy.root)
    tfio.configure(deadline=0.2)
    proxy.rule = lambda r: s3_error(503, "SlowDown") if r.path.endswith(MANIFEST) else None
    with pytest.raises((tfio.UnavailableError, tfio.DeadlineExceededError)):
        tfio.load_checkpoint(version)


def test_a_manifest_that_arrived_damaged_is_not_kept(s3_root, model, monkeypatch):
    version, wire = tfio.publish(model, s3_root), Wire(monkeypatch)
    wire.flip = read(f"{version}/{MANIFEST}").index(b'"size": 64') + 9
    with pytest.raises(tfio.DataLossError, match="manifest says 65"):
        tfio.load_checkpoint(version)
    wire.flip = None
    assert everything(version) == WHOLE


@pytest.mark.parametrize("first", [MANIFEST, "model.safetensors"])
def test_a_version_that_is_replaced_meanwhile_is_not_called_damaged(tmp_path, first):
    """One of the two files is opened before the replacement, and the other after it."""
    store, has_opened = Hooked(), threading.Event()
    for number in (1, 2):
        as_safetensors(tmp_path / f"v{number}", number)
        tfio.publish(tmp_path / f"v{number}", tmp_path / "base")
    tfio.copytree(tmp_path / "base/1", version := f"{store.root}/1")
    open_read, new = store.filesystem.open_read, tree(f"{tmp_path}/base/2")

    @functools.wraps(open_read)
    def in_order(path, **options):
        if not path.endswith(first):
            has_opened.wait(30)
        file = open_read(path, **options)
        if not has_opened.is_set():
            for name, content in new.items():
                write(f"{version}/{name}", content)
            has_opened.set()
        return file

    store.filesystem.open_read = in_order
    with pytest.raises(tfio.AbortedError):
        tfio.load_checkpoint(f"{version}/model.safetensors")


@pytest.mark.integration
def test_a_version_is_checked_through_a_pending_replacement(proxy, tmp_path):
    for number in (1, 2):
        make_safetensors(tmp_path / f"v{number}", number)
        tfio.publish(tmp_path / f"v{number}", tmp_path / "base")
    index = "model.safetensors.index.json"
    for number, source in enumerate(["base/2", "v2"]):
        proxy.rule = lambda request: None
        tfio.copytree(tmp_path / "base/1", version := f"{proxy.root}/{number}")
        interrupt_once_withdrawn(proxy, index, tmp_path / source, version)
        if source == "base/2":  # It brings its own manifest.
            assert tfio.load_checkpoint(version)["a"][0, 0] == 2 and tfio.verify(version).ok
        else:
            with pytest.raises(**ALTERED):
                tfio.load_checkpoint(version)
            with pytest.raises(**ALTERED), tfio.local_copy(version):
                pass
