"""`verify`, `local_copy` and `publish` compare a version with its manifest."""

import shutil

import pytest

import tfio
from tests.formats.matrix import quick_on
from tests.support.files import write
from tests.tools.models import make_model, make_safetensors
from tests.versions.support import MANIFEST, downloaded, flip, noise

CHANGES = {
    "changed": ("tokenizer/vocab.json", flip, "do not match"),
    "emptied": ("tokenizer/vocab.json", lambda uri: write(uri, b""), "has 0 bytes"),
    "filled": ("tokenizer/empty", lambda uri: write(uri, b"x"), "has 1 bytes"),
    "lost": ("tokenizer/vocab.json", tfio.remove, "missing"),
    "added": ("tokenizer/added.json", lambda uri: write(uri, b"{}"), "added after"),
}


@pytest.fixture
def model(tmp_path):
    make_safetensors(folder := tmp_path / "model", 1)
    write(f"{folder}/tokenizer/vocab.json", b"{}")
    write(f"{folder}/tokenizer/empty", b"")
    return folder


@pytest.mark.parametrize("change", CHANGES)
@quick_on("local", "memory")
def test_a_change_to_any_file_is_damage(root, model, tmp_path, change):
    version, (name, alter, said) = tfio.publish(model, root), CHANGES[change]
    report = tfio.verify(version)
    assert (report.ok, report.tensors, report.unchecked) == (True, 2, ())
    alter(f"{version}/{name}")
    tfio.copytree(version, copy := f"{tmp_path}/copy")
    for folder in (version, copy):
        (problem,) = tfio.verify(folder).problems
        assert problem.file == f"{folder}/{name}" and said in problem.problem
    for folder in (version, f"{version}/tokenizer"):
        with pytest.raises(tfio.DataLossError, match=said), tfio.local_copy(folder):
            pass
    with pytest.raises(tfio.DataLossError, match=said):
        tfio.publish(version, tmp_path / "promoted")
    assert tfio.verify(f"{version}/model.safetensors.index.json").ok


def test_a_version_is_complete_only_with_its_manifest(memory_root, model, tmp_path):
    version = tfio.publish(model, memory_root)
    tfio.remove(f"{version}/{MANIFEST}")
    assert "manifest, which is missing" in str(tfio.verify(version).problems[0])
    with pytest.raises(tfio.DataLossError, match="manifest"), tfio.local_copy(version):
        pass
    with pytest.raises(tfio.DataLossError, match="manifest"):
        tfio.publish(version, tmp_path / "promoted")


def test_verify_reads_each_byte_once(proxy, tmp_path):
    model = make_model(tmp_path / "model", 1)
    write(f"{model}/assets/vocab", noise(3 << 20))
    write(f"{model}/assets.extra/other", noise(3 << 20))
    version = tfio.publish(model, proxy.root)
    proxy.log.clear()
    assert tfio.verify(version).ok
    assert 6 << 20 < downloaded(proxy) < 7 << 20


def test_a_version_that_is_removed_meanwhile_is_not_called_damaged(local_root, model):
    version = tfio.publish(model, local_root)
    with pytest.raises(tfio.AbortedError):
        tfio.verify(version, progress=lambda *_: shutil.rmtree(version, ignore_errors=True))
