"""The loading guide's recipe, with real transformers and a tiny random model."""

import re

import pytest

import tfio
from tests.support import needs
from tests.support.files import run_python

BEFORE = """
import sys; sys.path.append({frameworks!r})
import transformers
config = transformers.BertConfig(
    vocab_size=64, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
)
original = transformers.BertModel(config)
for name in ("llm", "tuned"):
    with tfio.local_output({root!r} + "/" + name) as path:
        original.save_pretrained(path, max_shard_size="10KB")
    assert len(tfio.glob({root!r} + "/" + name + "/model-*.safetensors")) > 1
"""
AFTER = """
stored = tfio.load_checkpoint({root!r} + "/tuned")
assert stored.keys() == original.state_dict().keys()
assert all((stored[name] == each.numpy()).all() for name, each in original.state_dict().items())
"""


@pytest.mark.integration
def test_the_recipe(s3_root, tmp_path, monkeypatch):
    if not (needs.has_library("transformers") and needs.has_library("torch")):
        needs.missing("transformers is not installed (pip install transformers torch)")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("USE_HUB_KERNELS", "0")  # They would be downloaded.
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (needs.ROOT / "docs/loading.md").read_text())
    (recipe,) = (block for block in blocks if "import transformers" in block)
    before, after = (s.format(frameworks=needs.FRAMEWORKS, root=s3_root) for s in (BEFORE, AFTER))
    done = run_python(before + recipe.replace("s3://bucket", s3_root) + after, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert tfio.listdir(f"{s3_root}/tuned") == ["config.json", "model.safetensors"]
