"""`framework=` on the loaders, and the frameworks' tensors in the savers."""

import os
import subprocess
import sys

import pytest

import tfio
from tests.support import forks, needs
from tests.support.files import run_python

LOADERS = [tfio.load_checkpoint, tfio.open_checkpoint, tfio.load_saved_model]
SAVE_A_MODEL = """
import sys, tensorflow as tf
model = tf.Module()
model.kernel, model.step = tf.Variable([[1.5, 2.5]]), tf.Variable(2**40, dtype=tf.int64)
tf.saved_model.save(model, sys.argv[1])
"""


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    forks.TENSORFLOW.run("-c", SAVE_A_MODEL, folder, check=True)
    return folder


@pytest.mark.integration
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_with_the_real_framework(framework, saved_model, tmp_path):
    if not needs.has_library(framework):
        needs.missing(f"{framework} is not installed (pip install {framework})")
    start = f"import runpy, sys; sys.path += {[str(needs.ROOT), needs.FRAMEWORKS]};"
    start += f"runpy.run_module('tests.loaders.{framework}_side', run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-P", "-c", start, saved_model],
        cwd=tmp_path,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "check_refusals" in done.stdout


@pytest.mark.parametrize("load", LOADERS)
def test_the_framework_is_checked_before_the_model_is_sought(load, tmp_path, monkeypatch):
    for unknown in ("pt", "os", None, ["torch"]):
        with pytest.raises(tfio.InvalidArgumentError, match="'numpy', 'torch' or 'jax', not"):
            load(tmp_path / "absent", framework=unknown)
    for missing in ("torch", "jax"):
        monkeypatch.setitem(sys.modules, missing, None)
        with pytest.raises(tfio.UnimplementedError, match=f"pip install {missing}"):
            load(tmp_path / "absent", framework=missing)


def test_no_framework_is_imported_unasked(tmp_path):
    for name in ("torch", "jax"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    code = """
import sys; sys.path.insert(0, ".")
tfio.save_checkpoint("ckpt", {"a": {"b": 1.0}})
tfio.save_safetensors("m.safetensors", tfio.open_checkpoint("ckpt", framework="numpy").stream())
tfio.convert("m.safetensors", "out", dtype="torch.bfloat16")
print(tfio.load_checkpoint("out")["a/b"].dtype)
"""
    done = run_python(code, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("bfloat16\n", "")
