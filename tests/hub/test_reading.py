import pickle
import threading
from pathlib import Path

import huggingface_hub
import numpy
import pytest
import safetensors.numpy

import tfio
from tests.conformance.support import command_json, failures, make_tree
from tests.hub.models import URI, files_in, sharded, single, values
from tests.support import forks
from tests.support.fake_hub import TOKEN
from tests.support.files import read, tree

LARGE = 3 << 20  # elements, of four bytes


def test_the_real_library_accepts_the_stand_in(hub, tmp_path):
    files = sharded(1) | {"sub/a b.txt": b"text"}
    hub.create("org/model", files)
    hub.page_size = 2
    folder = huggingface_hub.snapshot_download("org/model", cache_dir=tmp_path)
    assert files_in(Path(folder)) == files == tree(URI)


@pytest.mark.parametrize(
    "spelling",
    [
        "org/model",
        "models/org/model",
        "org/model@main",
        "org/model@v1.0",
        "org/model@refs/pr/1",
        "org/model@refs%2Fpr%2F1",
        "org/model@team%2Fnew",
        "datasets/org/model",
        "datasets/org/model@refs/convert/parquet",
        "spaces/org/model",
    ],
)
def test_a_path_means_what_it_means_to_the_library(hub, spelling):
    name = "sub/na\u00efve @ 50%25 #1?.txt"
    for kind in ("models", "datasets", "spaces"):
        repository = hub.create("org/model", {}, kind=kind)
        for branch in ("main", "v1.0", "refs/pr/1", "team/new", "refs/convert/parquet"):
            repository.commit({name: f"{kind} {branch}".encode()}, branch)
    library = huggingface_hub.HfFileSystem(skip_instance_cache=True)
    assert read(f"hf://{spelling}/{name}") == library.read_bytes(f"{spelling}/{name}")


@pytest.mark.parametrize("spelling", ["gpt2", "gpt2@main", "gpt2/model.safetensors"])
def test_a_repository_without_an_organisation(hub, spelling):
    hub.create("gpt2", single(1))
    assert values(tfio.load_checkpoint(f"hf://{spelling}")) == {1}


def test_a_load_takes_four_requests_and_asks_about_nothing_else(hub):
    commit = hub.create("org/model", single(1)).branches["main"]
    assert values(tfio.load_checkpoint(URI)) == {1}
    assert [request.path for request in hub.requests if not request.to_storage] == [
        "/api/models/org/model/revision/main",
        f"/api/models/org/model/tree/{commit}",
        f"/org/model/resolve/{commit}/model.safetensors",
    ]
    assert len(hub.requests) == 4


def test_ranges_are_fetched_at_once_and_only_the_hub_gets_the_token(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.create("org/model", single(1, LARGE), "private")
    checkpoint, together, tickets = tfio.open_checkpoint(URI), threading.Barrier(3), [1, 2, 3]
    hub.rule = lambda request: tickets and tickets.pop() and together.wait(20)
    assert values(checkpoint.read_many()) == {1}
    assert not together.broken
    assert {(r.to_storage, r.token) for r in hub.requests} == {(False, TOKEN), (True, "")}
    assert sum("/resolve/" in request.path for request in hub.requests) == 1


def test_one_tensor_costs_about_its_own_bytes(hub):
    arrays = {f"layer{n}": numpy.full(1 << 18, n, "float32") for n in range(12)}
    hub.create("org/model", {"model.safetensors": safetensors.numpy.save(arrays)})
    assert (tfio.open_checkpoint(URI).read("layer7") == 7).all()
    assert sum(hub.sent) < 1.25 * arrays["layer7"].nbytes


def test_a_presigned_url_that_expires_is_renewed(hub):
    hub.create("org/model", single(1, LARGE))
    checkpoint = tfio.open_checkpoint(URI)
    hub.signature += 1
    assert values(checkpoint.read_many()) == {1}


def damage(repository, name):
    blob = repository.commits[repository.branches["main"]][name]
    blob.content = blob.content[:-1] + bytes([blob.content[-1] ^ 1])


@pytest.mark.parametrize("size", [100, LARGE])
def test_a_load_is_checked_against_the_sha256(hub, size):
    damage(hub.create("org/model", single(1, size)), "model.safetensors")
    with pytest.raises(tfio.DataLossError, match="checksum"):
        tfio.load_checkpoint(URI)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_whole_reads_and_copies_are_checked(hub, name, tmp_path):
    repository = hub.create("org/model", single(1))
    damage(repository, name)
    with pytest.raises(tfio.DataLossError, match="checksum"):
        read(f"{URI}/{name}")
    with pytest.raises(tfio.DataLossError, match="checksum"):
        tfio.copytree(URI, tmp_path / "copy")
    with pytest.raises(tfio.DataLossError, match="checksum"), tfio.local_copy(URI):
        pass


def test_a_file_of_another_size_than_listed_is_damage(hub):
    repository = hub.create("org/model", single(1))
    repository.commits[repository.branches["main"]]["config.json"].content = b"{ }"
    with pytest.raises(tfio.DataLossError, match="lists 2 bytes"):
        tfio.open(f"{URI}/config.json", "rb")


def test_weights_stay_in_the_disk_cache_across_commits(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("TFIO_DISK_CACHE", str(tmp_path / "cache"))
    repository = hub.create("org/model", single(1, LARGE))
    tfio.load_checkpoint(URI)
    repository.commit({"README.md": b"new"})
    hub.sent.clear()
    assert values(tfio.load_checkpoint(URI)) == {1}
    assert sum(hub.sent) < 1 << 18
    repository.commit(single(2, LARGE))
    assert values(tfio.load_checkpoint(URI)) == {2}


def test_another_process_reads_a_pickled_checkpoint_at_its_commit(hub):
    repository = hub.create("org/model", sharded(1))
    pickled = pickle.dumps(tfio.open_checkpoint(URI))
    repository.commit(sharded(2))
    code = f"import pickle; print(*(a[0] for a in pickle.loads({pickled!r}).read_many().values()))"
    done = forks.PYTHON.run("-c", code)
    assert done.stdout.split() == ["1.0", "1.0"], done.stderr


@pytest.mark.integration
def test_it_conforms_and_a_tree_is_never_written_to(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    folder = make_tree(tmp_path / "tree")
    (folder / "sub" / "large.bin").write_bytes(bytes(range(251)) * 5000)
    repository = hub.create("org/model", files_in(folder))
    (scheme,) = command_json(URI, "--tree", folder)
    assert failures(scheme) == {}
    assert sum(case["outcome"] == "passed" for case in scheme["cases"]) >= 41
    assert len(repository.commits) == 1
