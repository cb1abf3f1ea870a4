"""The fuzz target for a version's manifest."""

import os

import tfio
from tests.support.files import read, write
from tests.tools.models import make_model, weights
from tfio.formats import manifest

_BASE = "memory://fuzz-manifest"
_URI = f"{_BASE}/1/{manifest.NAME}"


def fuzz_manifest(data):
    listed = manifest.decode(data)
    assert manifest.decode(manifest.encode(listed)).files == listed.files
    for name in listed.files:
        assert os.path.normpath(os.path.join(b"/top", os.fsencode(name))).startswith(b"/top/")
    if not tfio.exists(_URI):
        seeds_manifest()
    write(_URI, data)
    assert tfio.load_checkpoint(f"{_BASE}/1")["a"].tolist() == weights(1)["a"].tolist()


def seeds_manifest():
    if tfio.exists(_BASE):
        tfio.rmtree(_BASE)
    tfio.publish(make_model(f"{_BASE}/model", 1), _BASE, "a note")
    return [read(_URI)]
