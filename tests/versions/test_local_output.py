"""`tfio.local_output`."""

import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tfio
from tests.bridge.kills import each_state
from tests.formats.matrix import quick_on
from tests.support.files import read, run_python, tree, write
from tests.support.proxy import s3_error


@pytest.fixture(autouse=True)
def temporary(request, tmp_path_factory, monkeypatch):
    for name in {"root", "proxy"}.intersection(request.fixturenames):
        request.getfixturevalue(name)  # A server's data must outlast this test.
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def store(uri, contents):
    with tfio.local_output(uri) as path:
        for name, content in contents.items():
            Path(path, name).write_bytes(content)


@quick_on("local", "s3")
def test_a_model_replaces_the_old_one_and_its_shards(root, temporary):
    uri = f"{root}/runs/llama-3.1-8b"
    shards = {f"model-0000{n}-of-00002.safetensors": b"old" for n in (1, 2)}
    store(uri, shards | {"model.safetensors.index.json": b"{}", "config.json": b"1", "notes": b""})
    with tfio.local_output(uri) as path:
        tfio.save_safetensors(f"{path}/model.safetensors", {"w": np.ones(2)})
        Path(path, "config.json").write_text("2")
        assert read(f"{uri}/config.json") == b"1"
    assert tfio.listdir(uri) == ["config.json", "model.safetensors", "notes"]
    assert (read(f"{uri}/config.json"), tfio.load_checkpoint(uri)["w"].tolist()) == (b"2", [1, 1])
    assert os.listdir(temporary) == []


@quick_on("local", "memory", "s3")
def test_one_file_and_names_that_could_be_either(root):
    for content in (b"old", b"new"):
        with tfio.local_output(f"{root}/a/model.pt") as path:
            Path(path).write_bytes(content)
    with tfio.local_output(f"{root}/a/arrays") as path:
        np.save(path, [1])  # It adds an extension.
    with tfio.local_output(f"{root}/a/phi.mini") as path:
        write(f"{path}/config.json", b"1")
    store(f"{root}/a/phi.mini", {"more": b"2"})
    store(f"{root}/a/v1.final/", {"f": b"3"})
    stored = tree(f"{root}/a")
    names = ["arrays.npy", "model.pt", "phi.mini/config.json", "phi.mini/more", "v1.final/f"]
    assert (sorted(stored), stored["model.pt"]) == (names, b"new")
    assert not tfio.exists(f"{root}/a/arrays")


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt, SystemExit])
def test_nothing_is_stored_after_an_exception(local_root, temporary, kind):
    with pytest.raises(kind), tfio.local_output(f"{local_root}/new/model") as path:
        Path(path, "f").touch()
        raise kind
    assert tfio.listdir(local_root) == os.listdir(temporary) == []


def test_a_forked_child_neither_stores_nor_deletes_and_the_folder_may_change(tmp_path):
    code = """if True:
        import os
        target = os.path.abspath("model")
        with tfio.local_output("model") as path:
            os.chdir(path)
            open("f", "w").close()
            for fails in (False, True):
                if not os.fork():
                    assert not fails
                    break
                os.wait()
                print(os.path.exists(target), os.listdir(path), flush=True)
    """
    assert run_python(code, cwd=tmp_path).stdout == "False ['f']\n" * 2
    assert os.listdir(tmp_path / "model") == ["f"]


def test_an_empty_result_is_an_error(local_root, temporary):
    for name in ("model", "model.pt"):
        with pytest.raises(tfio.FailedPreconditionError, match="wrote no file"):
            store(f"{local_root}/{name}", {})
    assert tfio.listdir(local_root) == os.listdir(temporary) == []


def test_a_bad_target_fails_before_the_block(proxy, tmp_path, http_server):
    write(file := f"{tmp_path}/file", b"")
    proxy.rule = lambda request: s3_error(403, "AccessDenied") if request.method == "PUT" else None
    for uri, kind in [
        ("", tfio.InvalidArgumentError),
        ("s4://bucket/model", tfio.UnimplementedError),
        (f"{http_server(tmp_path)}/model", tfio.UnimplementedError),
        (f"{file}/", tfio.FailedPreconditionError),
        (f"{file}/below/model", tfio.FailedPreconditionError),
        (f"{proxy.root}/model", tfio.PermissionDeniedError),
    ]:
        with pytest.raises(kind), tfio.local_output(uri):
            pytest.fail(f"the block ran for {uri}")


def test_the_files_outlast_a_failed_upload(proxy):
    uri = f"{proxy.root}/model"
    with pytest.raises(tfio.PermissionDeniedError) as caught, tfio.local_output(uri) as path:
        Path(path, "weights").write_bytes(b"a week of training")
        proxy.rule = lambda request: s3_error(403, "AccessDenied")
    proxy.rule = lambda request: None
    tfio.copytree(re.search("kept in (.*)", str(caught.value))[1], uri)
    assert tree(uri) == {"weights": b"a week of training"}


def test_files_of_an_unknown_format_change_together(proxy):
    uri = f"{proxy.root}/model"
    old = {"pytorch_model.bin": b"old", "config.json": b"old"}
    new = dict.fromkeys([*old, "added_tokens.json"], b"new")
    store(uri, old)
    with each_state(proxy, uri) as states:
        store(uri, new)
    seen = []
    for state in states:
        with tfio.local_copy(state) as path:
            seen.append(tree(path))
    assert (seen[0], seen[-1]) == (old, new) and all(each in (old, new) for each in seen)
