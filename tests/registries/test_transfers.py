"""What a read costs, what it is checked against, and what it sees when a tag moves."""

import http.client
import os
import pickle
import tempfile
import tracemalloc

import numpy as np
import pytest

import tfio
from tests.bridge import models
from tests.bridge.conftest import _shared, tensorflow  # noqa: F401
from tests.cli.running import ok
from tests.registries.support import (
    COMPRESS,
    MANIFEST,
    assert_same,
    blob_bytes,
    blob_requests,
    digest_of,
    noise,
    push_files,
    push_folder,
    push_modelpack,
    run,
    tar,
    weights,
)
from tests.support.files import read, tree
from tests.support.proxy import Reply, Reset
from tests.support.waiting import wait_until
from tests.versions.signing import TEAM
from tfio.plugin import Context
from tfio_plugins.oras import recent

FORMS = ["raw", *COMPRESS]
TENSOR_BYTES = 1 << 20
ARRAYS, CONTENT = weights(8, TENSOR_BYTES)


@pytest.fixture(scope="module")
def packs(host):
    return {form: push_modelpack(host, {"model.safetensors": CONTENT}, form) for form in FORMS}


@pytest.mark.parametrize("form", ["raw", "tar"])
def test_one_tensor_costs_about_its_own_bytes(front, packs, form):
    with tfio.open_checkpoint(f"{front.root}/{packs[form]}") as checkpoint:
        assert checkpoint.read("w5").tobytes() == ARRAYS["w5"].tobytes()
    assert blob_bytes(front) < 1.6 * TENSOR_BYTES


@pytest.mark.parametrize("form", FORMS)
def test_a_load_fetches_a_layer_once_and_resumes(front, packs, form):
    front.rule = lambda request: Reset(0.1) if request.number == 2 else None
    assert_same(tfio.load_checkpoint(f"{front.root}/{packs[form]}"), ARRAYS)
    if "+" in form:  # It is still unpacked.
        assert_same(tfio.load_checkpoint(f"{front.root}/{packs[form]}"), ARRAYS)
    assert len(CONTENT) < blob_bytes(front) < 1.15 * len(CONTENT)
    assert {r.path.rpartition("/")[2] for r in front.log if "/manifests/" in r.path} == {"7"}


@pytest.mark.parametrize("form", ["tar+gzip", "tar+zstd"])
def test_a_layer_is_unpacked_in_bounded_memory(host, form):
    root = f"oras://{host}/{push_modelpack(host, {'zeros': bytes(48 << 20)}, form)}"
    tracemalloc.start()
    try:
        assert tfio.stat(f"{root}/zeros").size == 48 << 20
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", COMPRESS)
def test_a_layer_that_was_pushed_cut_short_is_damage(host, form):
    kind = f"application/vnd.cncf.model.weight.v1.{form}"
    name = push_files(host, {"layer": tar({"a": noise(9000)}, form)[:5000]}, f"layer:{kind}")
    with pytest.raises(tfio.DataLossError, match="truncated or damaged"):
        tfio.exists(f"oras://{host}/{name}/a")


def test_an_idle_model_gives_its_unpacked_layers_back(host, packs, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def unpacked():
        with os.scandir("/proc/self/fd") as entries:
            return [e for e in entries if os.path.realpath(e.path).startswith(f"{tmp_path}/")]

    monkeypatch.setattr(recent, "_IDLE_SECONDS", 0.05)
    with tfio.open(f"oras://{host}/{packs['tar+zstd']}/model.safetensors", "rb") as file:
        assert unpacked() and file.read(8) == CONTENT[:8]
    del file
    wait_until(lambda: not unpacked())


def fetch(host, path, **headers):
    connection = http.client.HTTPConnection(host)
    try:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().read()
    finally:
        connection.close()


@pytest.mark.parametrize("form", ["raw", "tar", "tar+gzip"])
def test_a_registry_that_ignores_ranges_sends_a_layer_once(host, front, packs, form):
    front.rule = lambda r: Reply(200, fetch(host, r.path)) if "/blobs/" in r.path else None
    assert_same(tfio.load_checkpoint(f"{front.root}/{packs[form]}"), ARRAYS)
    assert len(blob_requests(front)) == 1


def stored_blob(stored, content):
    digest = digest_of(content).removeprefix("sha256:")
    return stored / "docker/registry/v2/blobs/sha256" / digest[:2] / digest / "data"


@pytest.mark.parametrize("size", [1000, 3 << 20])
@pytest.mark.parametrize("form", ["raw", "tar", "tar+zstd"])
def test_a_blob_that_differs_from_its_digest_is_damage(host, stored, tmp_path, form, size):
    arrays, content = weights(1, size, seed=1 + FORMS.index(form))
    root = f"oras://{host}/{push_modelpack(host, {'model.safetensors': content}, form)}"
    with Context():
        assert tfio.verify(root).ok
    blob = content if form == "raw" else tar({"model.safetensors": content}, form)
    damaged = bytearray(blob)
    damaged[blob.index(arrays["w0"][500:520].tobytes())] ^= 1
    stored_blob(stored, blob).write_bytes(damaged)
    for attempt in (
        lambda: tfio.load_checkpoint(root),
        lambda: read(f"{root}/model.safetensors"),
        lambda: tfio.copytree(root, tmp_path / "copy"),
        lambda: tfio.local_copy(root).__enter__(),
    ):
        with pytest.raises(tfio.DataLossError, match="checksum"):
            attempt()
    assert not tfio.verify(root).ok
    stored_blob(stored, blob).write_bytes(blob)
    assert_same(tfio.load_checkpoint(root), arrays)


def test_a_manifest_must_match_its_digest(host, front):
    name = push_files(host, {"a": b"a"}).removesuffix(":7")
    manifest = fetch(host, f"/v2/{name}/manifests/7", Accept=MANIFEST)
    headers = {"Docker-Content-Digest": digest_of(manifest)}
    for target, sent in ((":7", headers), (f"@{digest_of(manifest)}", {})):
        front.rule = lambda request, sent=sent: Reply(200, manifest.replace(b'"a"', b'"b"'), sent)
        with pytest.raises(tfio.DataLossError, match="does not match the digest"):
            tfio.listdir(f"{front.root}/{name}{target}")


@pytest.mark.parametrize("form", ["raw", "tar+gzip"])
def test_a_lost_blob_is_not_an_absent_file(front, packs, form):
    front.rule = lambda request: Reply(404) if "/blobs/" in request.path else None
    with pytest.raises(tfio.AbortedError, match="removed from the registry"):
        tfio.load_checkpoint(f"{front.root}/{packs[form]}")


@pytest.mark.parametrize("form", ["raw", "tar", "tar+gzip"])
def test_the_disk_cache_serves_a_layer_under_any_tag(host, front, packs, tmp_path, form):
    tfio.configure(disk_cache=str(tmp_path / "cache"))
    other = push_modelpack(host, {"model.safetensors": CONTENT, "notes": b"new"}, form)
    for name in (packs[form], other):
        front.log.clear()
        with Context():
            assert_same(tfio.load_checkpoint(f"{front.root}/{name}"), ARRAYS)
    assert blob_bytes(front) == 0


class Moving:
    """A tag, which `move` points from the model in one folder to that in another."""

    def __init__(self, host, front, old, new):
        name = push_folder(host, old)
        push_folder(host, new, name=name.replace(":7", ":new"))
        self._front, self._old = front, f"{host}/{name}"
        self.uri = f"{front.root}/{name}"

    def move(self):
        run("oras", "tag", "--plain-http", self._old.replace(":7", ":new"), "7")

    def move_once_asked(self):
        def rule(request):
            if request.number == 1:
                self.move()

        self._front.rule = rule


@pytest.fixture
def moving(host, front, tmp_path):
    """Two models of several shards, whose index is the same."""
    for value in (1, 2):
        arrays = {name: np.full(100_000, value, np.float32) for name in "abc"}
        tfio.makedirs(tmp_path / str(value))
        for name in arrays:
            tfio.save_safetensors(tmp_path / f"{value}/{name}.safetensors", {name: arrays[name]})
        index = '{"weight_map": {"a": "a.safetensors", "b": "b.safetensors", "c": "c.safetensors"}}'
        (tmp_path / f"{value}/model.safetensors.index.json").write_text(index)
        tfio.sign(tmp_path / str(value), TEAM.private)
    return Moving(host, front, tmp_path / "1", tmp_path / "2")


def values(uri):
    return [array[0] for array in tfio.load_checkpoint(uri).values()]


def through_cp(uri, folder):
    ok("cp", "-r", uri, folder)
    return values(folder)


def through_local_copy(uri, folder):
    with tfio.local_copy(uri) as path:
        return values(path)


LOADS = {
    "load": lambda uri, folder: values(uri),
    "cp": through_cp,
    "local_copy": through_local_copy,
    "verified": lambda uri, folder: values(tfio.verified(uri, TEAM.public)),
}


@pytest.mark.parametrize("how", LOADS)
def test_one_load_sees_one_manifest_and_the_next_asks_again(moving, tmp_path, how):
    moving.move_once_asked()
    assert LOADS[how](moving.uri, tmp_path / "copy") == [1, 1, 1]
    assert LOADS[how](moving.uri, tmp_path / "copy") == [2, 2, 2]


def test_late_shards_and_pickles_stay_with_their_manifest(moving):
    with tfio.open_checkpoint(moving.uri) as checkpoint:
        pickled = pickle.dumps(checkpoint)
        moving.move()
        assert checkpoint.read("c")[0] == 1
    with Context(), pickle.loads(pickled) as copy:
        assert [copy.read(name)[0] for name in "abc"] == [1, 1, 1]


def test_a_file_that_two_manifests_share_has_two_versions(moving):
    index = f"{moving.uri}/model.safetensors.index.json"
    before = tfio.stat(index)
    with tfio.open(f"{moving.uri}/a.safetensors", "rb") as file:
        moving.move()
        assert np.frombuffer(file.read()[-4:], np.float32) == 1
    assert tfio.stat(index).digest == before.digest
    assert tfio.stat(index).version != before.version


def test_the_commands_take_a_model(moving, tmp_path):
    assert "float32" in str(ok("inspect", moving.uri))
    ok("verify", moving.uri, "--public-key", TEAM.saved_in(tmp_path)[1])
    assert "a.safetensors" in str(ok("ls", moving.uri))


def test_an_open_file_can_be_read_in_a_forked_child(host):
    content = noise(600_000)
    with tfio.open(f"oras://{host}/{push_files(host, {'a': content})}/a", "rb") as file:
        assert file.read(10) == content[:10]
        if not (child := os.fork()):
            try:
                os._exit(file.read() != content[10:])
            finally:
                os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.integration
def test_tensorflow_loads_one_manifest(tensorflow, host, front, layout, tmp_path):  # noqa: F811
    @tensorflow
    def _(tf):
        for scale in (1, 2):
            tf.saved_model.save(models.linear(tf, scale), f"{tmp_path}/{scale}")

    moving = Moving(host, front, tmp_path / "1", tmp_path / "2")
    files = {f"models/{name}": data for name, data in tree(f"{tmp_path}/2").items()}
    uris = [moving.uri, moving.uri, f"oras://{host}/{layout.push(host, layout.image([files]))}"]
    moving.move_once_asked()
    assert tensorflow(lambda tf: [tf.saved_model.load(u).kernel.numpy()[0, 1] for u in uris]) == [
        1,
        2,
        2,
    ]
    assert tfio.load_saved_model(uris[2]).signatures == tfio.load_saved_model(uris[1]).signatures
