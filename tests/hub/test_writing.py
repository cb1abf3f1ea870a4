import functools

import pytest

import tfio
from tests.hub.models import URI, values, weights
from tests.support.fake_hub import TOKEN
from tests.support.files import read, write


@pytest.fixture
def repository(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    return hub.create("org/model", {"old/file": b"old"}, "private")


def test_each_change_is_a_commit_that_the_next_read_sees(repository):
    write(f"{URI}/notes/a.txt", b"one")
    with tfio.open(f"{URI}/notes/a.txt", "ab") as file:
        file.write(b" two")
    assert read(f"{URI}/notes/a.txt") == b"one two"
    tfio.rename(f"{URI}/notes/a.txt", f"{URI}/b.txt")
    tfio.copytree(f"{URI}/old", f"{URI}/new")
    tfio.rmtree(f"{URI}/old")
    assert repository.files() == {"b.txt": b"one two", "new/file": b"old"}
    assert tfio.glob(f"{URI}/*/f*") == [f"{URI}/new/file"]


@pytest.mark.parametrize(
    ("save", "name"),
    [
        (tfio.save_safetensors, "model.safetensors"),
        (functools.partial(tfio.save_checkpoint, overwrite=True), "ckpt"),
    ],
)
def test_a_model_is_saved_and_replaced(repository, save, name):
    for value in (1, 2):
        save(f"{URI}/{name}", weights(value))
        assert values(tfio.load_checkpoint(URI)) == {value}


def test_a_write_goes_to_its_branch_and_never_to_a_commit(repository):
    commit = repository.commit({}, "team/new")
    write(f"{URI}@team%2Fnew/file", b"new")
    assert repository.files("team/new") == {"file": b"new"}
    with pytest.raises(tfio.PermissionDeniedError, match="name a branch"):
        write(f"{URI}@{commit}/file", b"new")


def test_a_move_to_another_spelling_of_the_file_keeps_it(repository):
    tfio.rename(f"{URI}/old/file", "hf://models/org/model@main/old/file")
    assert repository.files() == {"old/file": b"old"}
