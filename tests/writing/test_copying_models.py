"""What a copy of a model removes, keeps and refuses."""

import json
import signal
import threading

import pytest

import tfio
from tests.cli.running import fails, ok, run
from tests.loaders.hooked import Hooked
from tests.support.files import tree, write
from tests.support.waiting import wait_until
from tests.tools.models import loaded_version, make_checkpoint, make_model, make_safetensors
from tests.writing.kinds import files_of, put, version_at


def test_the_old_graph_and_its_fingerprint_do_not_outlive_a_text_model(tmp_path, memory_root):
    make_model(memory_root, 1)
    write(f"{memory_root}/fingerprint.pb", b"")
    make_model(tmp_path, 2)
    (tmp_path / "saved_model.pb").rename(tmp_path / "saved_model.pbtxt")
    tfio.copytree(tmp_path, memory_root)
    assert tree(memory_root) == tree(str(tmp_path))


def test_an_index_copied_alone_takes_no_shard_away(tmp_path, memory_root):
    make_checkpoint(tmp_path, 1)
    tfio.copytree(tmp_path, memory_root)
    ok("cp", tmp_path / "ckpt.index", memory_root)
    assert loaded_version(memory_root, "ckpt.index") == 1


def test_a_source_with_an_unfinished_copy_is_refused(memory_root, tmp_path):
    make_model(tmp_path, 1)
    (tmp_path / "saved_model.pb").rename(tmp_path / "saved_model.pb.0123456789abcdef.tfio-tmp")
    assert "unfinished" in fails("cp", "-r", tmp_path, memory_root + "/copy")
    assert not tfio.exists(memory_root + "/copy")


def test_keras_metadata_goes_with_its_model_and_other_files_stay(memory_root, tmp_path):
    make_model(memory_root, 1)
    for name in ("keras_metadata.pb", "config.json"):
        write(f"{memory_root}/{name}", b"old")
    tfio.copytree(make_model(tmp_path, 2), memory_root)
    assert tree(memory_root) == tree(str(tmp_path)) | {"config.json": b"old"}


def test_variables_that_nothing_replaces_are_neither_mixed_in_nor_deleted(tmp_path, memory_root):
    before = tree(make_model(memory_root, 1))
    (tmp_path / "saved_model.pb").write_bytes(b"new")
    assert "variables.index" in fails("cp", "-r", tmp_path, memory_root)
    assert tree(memory_root) == before


def test_shards_may_be_copied_in_several_calls(tmp_path, memory_root):
    make_safetensors(tmp_path, 1)
    first, *others = sorted(tmp_path.iterdir())
    ok("cp", first, f"{memory_root}/")
    ok("cp", *others, memory_root)
    assert version_at(memory_root) == 1


def test_other_checkpoints_and_data_sets_stay(memory_root, tmp_path):
    others = {"checkpoint": b"", "train-00000-of-00001": b"", "ckpt-2.data-00000-of-00001": b""}
    new = files_of("fewer_shards", 2) | {"checkpoint": b"", "train-00000-of-00002": b""}
    tfio.copytree(put(new, tmp_path), put(files_of("checkpoint", 1) | others, memory_root))
    assert tree(memory_root) == others | new


def test_a_v1_checkpoint_replaces_one_with_another_number_of_shards(memory_root, tmp_path):
    new = {"model.ckpt-00000-of-00001": files_of("v1", 2)["model.ckpt-00000-of-00002"]}
    tfio.copytree(put(new, tmp_path), put(files_of("v1", 1), memory_root))
    assert tree(memory_root) == new


def keras_shards(*numbers, stem="m"):
    shards = [f"{stem}_{number:05}.weights.h5" for number in numbers]
    index = json.dumps({"weight_map": {"/vars": shards}}).encode()
    return {f"{stem}.weights.json": index} | dict.fromkeys(shards, index)


def test_only_the_keras_shards_that_the_old_index_names_go(memory_root, tmp_path):
    others = keras_shards(0, stem="other") | {"m_00007.weights.h5": b"the seventh epoch"}
    tfio.copytree(put(keras_shards(0), tmp_path), put(keras_shards(0, 1, 2) | others, memory_root))
    assert tree(memory_root) == keras_shards(0) | others


def test_keras_shards_may_be_copied_in_several_calls(memory_root, tmp_path):
    put(keras_shards(0, 1, 2), memory_root)
    index, first, second = sorted(put(keras_shards(0, 1), tmp_path).iterdir())
    ok("cp", first, memory_root)
    ok("cp", second, index, memory_root)
    assert tree(memory_root) == keras_shards(0, 1)


def test_an_old_index_can_not_have_other_files_removed(memory_root, tmp_path):
    others = {"notes": b"", "best.safetensors": b"", "other_00000.weights.h5": b""}
    index = json.dumps({"weight_map": {name: name for name in others}}).encode()
    put(others | {"m.weights.json": index, "model.safetensors.index.json": index}, memory_root)
    make_safetensors(put(keras_shards(0), tmp_path), 1)
    tfio.copytree(tmp_path, memory_root)
    assert tree(memory_root) == others | tree(str(tmp_path))


def test_a_data_set_of_arrays_is_not_staged(tmp_path):
    store, written = Hooked(), []
    names = [f"{number:02}.npz" for number in range(40)]
    put(dict.fromkeys(names, b"old"), store.root)
    store.before = lambda operation, path: operation == "close" and written.append(path)
    tfio.copytree(put(dict.fromkeys(names, b"new"), tmp_path), store.root)
    assert sorted(path.rpartition("/")[2] for path in written) == names


def test_a_changed_configuration_is_copied_without_its_weights(memory_root, tmp_path):
    old = files_of("one_file", 1)
    put(old | {"config.json": b"2"}, tmp_path)
    assert ok("cp", "-r", tmp_path, put(old, memory_root), "--json").json["files"] == 1
    assert tree(memory_root) == tree(str(tmp_path))


@pytest.mark.parametrize("replaces", [False, True])
def test_a_source_that_changes_meanwhile_is_not_committed(replaces, tmp_path):
    store = Hooked()
    make_model(tmp_path, 2)
    before = tree(make_model(store.root, 1)) if replaces else {}

    def change_source(operation, path):
        if operation == "close" and "/vocab" in path:
            (tmp_path / "assets/vocab").write_bytes(b"22")

    store.before = change_source
    with pytest.raises(tfio.AbortedError):
        tfio.copytree(tmp_path, store.root)
    assert tree(store.root) == before if replaces else "saved_model.pb" not in tree(store.root)


def test_a_listed_source_that_goes_is_a_race_and_not_an_absence(tmp_path):
    store = Hooked()
    make_model(tmp_path, 1)
    store.before = lambda *_: (tmp_path / "saved_model.pb").unlink(missing_ok=True)
    with pytest.raises(tfio.AbortedError):
        tfio.copytree(tmp_path, store.root)


def test_ctrl_c_after_the_commit_lets_the_copy_finish(tmp_path):
    store, sent = Hooked(), []
    make_model(store.root, 1)
    make_model(tmp_path, 2)

    def interrupt(operation, path):
        if operation == "delete_file" and path.endswith("saved_model.pb") and not sent:
            sent.append(signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))

    store.before = interrupt
    assert run("cp", "-r", tmp_path, store.root).status == 130
    wait_until(lambda: ".tfio-journal" not in tfio.listdir(store.root))
    assert tree(store.root) == tree(str(tmp_path))
