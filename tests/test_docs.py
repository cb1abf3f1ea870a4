"""Every example in the README and the docs runs, and every link leads somewhere."""

import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import tfio
from tests.support import forks, needs
from tests.support.files import run_python

PAGES = [needs.ROOT / "README.md", *sorted((needs.ROOT / "docs").glob("*.md"))]
LARGE_LIBRARIES = ("torch", "jax", "pandas", "polars", "duckdb")
NEEDS_A_CLUSTER = "import ray"  # tests/adapters/ray_side.py runs these examples.
NEEDS_A_MODEL = "import transformers"  # tests/versions/test_transformers.py runs this one.
MAKE_SAMPLES = """
import numpy as np, tensorflow as tf
values = np.random.default_rng(0)
model = tf.Module()
model.dense = tf.Module()
model.dense.kernel = tf.Variable(values.random((4, 2), np.float32))
model.dense.bias = tf.Variable(values.random(2, np.float32))
model.embedding = tf.Variable(values.random((1000, 4), np.float32))
serve = tf.function(lambda x: {"y": x @ model.dense.kernel + model.dense.bias})
signature = serve.get_concrete_function(tf.TensorSpec([None, 4], name="x"))
tf.saved_model.save(model, "model", signatures=signature)
tf.train.Checkpoint(dense=model.dense, embedding=model.embedding).save("run/ckpt")
hidden = tf.keras.layers.Dense(2, name="hidden")
tf.keras.Sequential([tf.keras.Input((4,)), hidden]).save("trained.keras")
"""


def as_python(command):
    """A shell starts it if it needs one, and always in `make test-all`."""
    if needs.WHOLE_SUITE or re.search(r"[|&<>$*;~#]|^tfio run|^openssl", command):
        return f"__import__('subprocess').run({command!r}, shell=True, check=True)"
    arguments = ["-m", *shlex.split(command)]
    return f"import tests.support.forks as _forks; _forks.PYTHON.run(*{arguments}, check=True)"


def steps(page):
    """The page's Python blocks and commands, in order, as Python."""
    for language, body in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text()):
        if language == "python":
            yield body
        elif language == "console":
            for command in re.findall(
                r"(?m)^\$ ((?:tfio|openssl|model_signing) .*)", body.replace("\\\n", "")
            ):
                yield as_python(command)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    forks.TENSORFLOW.run("-c", MAKE_SAMPLES, cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if any(steps(p))], ids=lambda page: page.name)
@pytest.mark.integration
def test_examples_run(page, samples, moto_root, tmp_path, tmp_path_factory, monkeypatch):
    if "$ openssl" in page.read_text():
        needs.program("openssl")
    tfio.rmtree("s3://bucket")
    tfio.copytree(samples, "s3://bucket")
    wanted = [name for name in LARGE_LIBRARIES if f"import {name}" in page.read_text()]
    absent = [name for name in wanted if not needs.has_library(name)]
    left_out = [NEEDS_A_CLUSTER, NEEDS_A_MODEL, *(f"import {name}" for name in absent)]
    runnable = [step for step in steps(page) if not any(text in step for text in left_out)]
    script = tmp_path_factory.mktemp("page") / "page.py"
    opening = [f"import sys; sys.path.append({needs.FRAMEWORKS!r})"] if wanted else []
    script.write_text("\n".join([*opening, *runnable]))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    if needs.WHOLE_SUITE:  # With the imports in the order that the page has.
        finished = subprocess.run(
            [sys.executable, script], cwd=tmp_path, capture_output=True, text=True
        )
    else:
        uses_tensorflow = re.search("import (tensorflow|keras)", script.read_text())
        finished = (forks.TENSORFLOW if uses_tensorflow else forks.PYTHON).run(script, cwd=tmp_path)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    if absent:
        needs.missing(f"the examples that need {' or '.join(absent)} were left out")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"(?m)^#+ (.*)", prose(target))
    return anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page_and_the_docs_name_everything_public():
    readme, *docs = (page.read_text() for page in PAGES)
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    words = set(re.findall(r"\w+", "".join(docs)))
    assert sorted({*tfio.__all__, *importlib.import_module("tfio.plugin").__all__} - words) == []


@pytest.mark.integration
def test_the_demo_runs_the_model_and_prints_no_noise(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    demo = [sys.executable, needs.ROOT / "examples" / "demo.py"]
    finished = subprocess.run(demo, capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert finished.stdout.endswith("gives y = [[8.0]]\n")


@pytest.mark.exhaustive
def test_the_demo_hides_no_error_of_tensorflow(monkeypatch, tmp_path):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    monkeypatch.setenv("PYTHONPATH", str(needs.ROOT / "examples"), prepend=":")
    failing = """
import demo
demo.start_tensorflow()
import tensorflow as tf
tf.io.read_file("absent")
"""
    said = run_python(failing, cwd=tmp_path).stderr
    logged, _, raised = said.partition("Traceback")
    assert "OP_REQUIRES failed" in logged  # From C++, so it is subject to the log level.
    assert "NotFoundError" in raised
