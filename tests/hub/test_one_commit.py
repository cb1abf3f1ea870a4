"""The branch moves before every request, and each job still sees a single commit."""

import itertools
import threading
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

import tfio
from tests.bridge.conftest import fresh  # noqa: F401
from tests.hub.models import URI, files_in, sharded, values
from tests.support import forks
from tests.support.files import write


def keep_moving(hub, repository, versions):
    versions, lock = iter(versions), threading.Lock()

    def move(request):
        with lock:
            repository.commit(next(versions))

    hub.rule = move


def load(uri, folder):
    return tfio.load_checkpoint(uri)


def stream(uri, folder):
    return dict(tfio.open_checkpoint(uri).stream())


def local_copy(uri, folder):
    with tfio.local_copy(uri) as path:
        return tfio.load_checkpoint(path)


def copytree(uri, folder):
    tfio.copytree(uri, folder)
    return tfio.load_checkpoint(folder)


def cp(uri, folder):
    done = forks.PYTHON.run("-m", "tfio", "cp", "-r", uri, folder)
    assert done.returncode == 0, done.stderr
    return tfio.load_checkpoint(folder)


def convert(uri, folder):
    return tfio.load_checkpoint(tfio.convert(uri, f"{folder}.npz").uri)


def publish(uri, folder):
    return tfio.load_checkpoint(tfio.publish(uri, folder))


@pytest.mark.parametrize("job", [load, stream, local_copy, copytree, cp, convert, publish])
def test_shards_are_of_one_commit_and_the_next_job_asks_again(hub, job, tmp_path):
    keep_moving(hub, hub.create("org/model", sharded(0)), map(sharded, itertools.count(1)))
    assert values(job(URI, tmp_path / "first")) == {1}
    assert values(load(URI, None)).pop() > 1


def test_reports_are_of_one_commit(hub):
    repository = hub.create("org/model", sharded(0))
    keep_moving(hub, repository, map(sharded, itertools.count(1)))
    first = next(iter(repository.commits))
    for job in (tfio.inspect, tfio.verify, lambda uri: tfio.diff(uri, f"{URI}@{first}")):
        hub.requests.clear()
        job(URI)
        assert sum("/revision/" in request.path for request in hub.requests) == 1
    report = tfio.verify(URI)
    assert report.ok and not report.unchecked


def test_files_named_one_by_one_are_not_copied_from_two_commits(hub, tmp_path):
    keep_moving(hub, hub.create("org/model", sharded(0)), map(sharded, itertools.count(1)))
    sources = [f"{URI}/{name}" for name in sharded(0)]
    done = forks.PYTHON.run("-m", "tfio", "cp", *sources, f"{tmp_path}/copy/")
    assert "copy again" in done.stderr
    assert not (tmp_path / "copy").exists()


def test_several_repositories_are_copied_under_their_own_names(hub, tmp_path):
    for name in ("one", "two"):
        hub.create(f"org/{name}", {"file": name.encode()})
    forks.PYTHON.run("-m", "tfio", "cp", "-r", "hf://org/one", "hf://org/two", tmp_path / "copy")
    assert files_in(tmp_path / "copy") == {"one/file": b"one", "two/file": b"two"}


def test_a_published_version_is_still_checked_against_its_manifest(hub, tmp_path):
    for name, content in sharded(1).items():
        write(f"{tmp_path}/model/{name}", content)
    tfio.publish(tmp_path / "model", tmp_path / "base")
    repository = hub.create("org/model", files_in(tmp_path / "base"))
    assert values(tfio.load_checkpoint(f"{URI}/1")) == {1}
    repository.commit({f"1/{name}": content for name, content in sharded(2).items()})
    with pytest.raises(tfio.DataLossError, match="manifest"):
        tfio.load_checkpoint(f"{URI}/1")


@pytest.mark.integration
def test_tensorflow_loads_one_commit(hub, fresh, tmp_path):  # noqa: F811
    def module(tf, value):
        model = tf.Module()
        model.a, model.b = tf.Variable(value), tf.Variable(value)
        return model

    @fresh
    def _(tf):
        for value in (1.0, 2.0, 3.0):
            model = module(tf, value)
            (tmp_path / "note").write_text(str(value))
            model.note = tf.saved_model.Asset(tmp_path / "note")
            tf.saved_model.save(model, str(tmp_path / str(value)))

    versions = [files_in(Path(tmp_path, str(value))) for value in (1.0, 2.0, 3.0)]
    keep_moving(hub, hub.create("org/model", {}), itertools.cycle(versions))

    @fresh
    def seen(tf):
        found = []
        for _ in range(2):
            model = tf.saved_model.load(URI)
            note = tf.io.read_file(model.note).numpy()
            found.append({float(model.a), float(model.b), float(note)})
            model = module(tf, 0.0)
            tf.train.Checkpoint(model).read(f"{URI}/variables/variables").expect_partial()
            found.append({float(model.a), float(model.b)})
        return found

    assert all(each in ({1}, {2}, {3}) for each in seen)
    model = tfio.load_saved_model(URI)
    with tfio.open(model.assets["note"]) as note:
        assert float(note.read()) == model.variables.read("a/.ATTRIBUTES/VARIABLE_VALUE")


def test_a_verified_uri_stays_at_its_commit(hub, tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (tmp_path / "key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "pub").write_bytes(public)
    for name, content in sharded(1).items():
        write(f"{tmp_path}/model/{name}", content)
    tfio.sign(tmp_path / "model", key=tmp_path / "key")
    repository = hub.create("org/model", files_in(tmp_path / "model"))
    uri = tfio.verified(URI, public_key=tmp_path / "pub")
    repository.commit(sharded(2))
    assert values(tfio.load_checkpoint(uri)) == {1}


@pytest.mark.integration
def test_keras_keeps_its_own_meaning_of_the_scheme(hub, fresh, tmp_path):  # noqa: F811
    @fresh
    def _(tf):
        model = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(3)])
        model.save(tmp_path / "model", zipped=False)

    hub.create("org/model", files_in(tmp_path / "model"))
    assert fresh(lambda tf: tf.keras.models.load_model(URI).count_params()) == 9
    assert (tmp_path / "home" / "hub" / "models--org--model").is_dir()  # The library's cache.
