"""The requests that a manifest adds to a load."""

import collections
import threading

import numpy
import pytest
import safetensors.numpy

import tfio
from tests.support.files import read, write
from tests.tools.models import make_model
from tests.versions.support import MANIFEST
from tfio.formats import manifest

LONG_NOTE = "\N{PACKAGE}" * 10_000  # It takes 120 kB.


def asked(proxy, call):
    proxy.log.clear()
    call()
    return [request.path.rpartition("/")[2] for request in proxy.log]


@pytest.mark.parametrize(
    ("proxy", "trips"), [("s3", 1), ("gcs", 2), ("azure", 2)], indirect=["proxy"]
)
@pytest.mark.parametrize("note", [None, LONG_NOTE], ids=["small", "large"])
def test_the_manifest_travels_beside_the_index(proxy, trips, note, tmp_path):
    """Each request for one of them is held until the other's has come, so neither may wait."""
    version = tfio.publish(make_model(tmp_path / "model", 1), proxy.root, note)
    assert not note or tfio.stat(f"{version}/{MANIFEST}").size > 64 << 10
    tfio.copytree(tmp_path / "model", plain := f"{proxy.root}/plain")
    without = asked(proxy, lambda: tfio.load_checkpoint(plain))
    barriers = [threading.Barrier(2, timeout=10) for _ in range(trips)]
    waiting = {MANIFEST: barriers[::-1], "variables.index": barriers[::-1]}

    def in_step(request):
        if own := waiting.get(request.path.rpartition("/")[2]):
            own.pop().wait()

    proxy.rule = in_step
    added = collections.Counter(asked(proxy, lambda: tfio.load_checkpoint(version)))
    assert not any(waiting.values()) and not any(barrier.broken for barrier in barriers)
    added.subtract("1.index" if name == "plain.index" else name for name in without)
    assert {n: count for n, count in (+added).items() if not n.startswith("1.data")} == {
        MANIFEST: trips
    }


def test_the_header_of_a_file_with_large_blocks_costs_no_request(proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "_USUAL_BLOCKS", 4)  # as for a file of several gigabytes
    table = numpy.arange(1 << 19, dtype="int32").reshape(512, 1024)
    write(f"{tmp_path}/model/model.safetensors", safetensors.numpy.save({"w": table}))
    uri = f"{tfio.publish(tmp_path / 'model', proxy.root)}/model.safetensors"
    assert sorted(asked(proxy, lambda: tfio.open_checkpoint(uri))) == [
        MANIFEST,
        "model.safetensors",
    ]
    for row in (0, 15, 16, 255, 256, 511):
        assert numpy.array_equal(tfio.open_checkpoint(uri).read("w", row), table[row])
    write(uri, read(uri).replace(b'"I32"', b'"F32"'))
    with pytest.raises(tfio.DataLossError, match="bytes 0 to 65,536 do not match"):
        tfio.open_checkpoint(uri)


def test_only_numbered_folders_are_asked_for_a_manifest(proxy):
    def lookups(folder):
        make_model(uri := f"{proxy.root}/{folder}", 1)
        return asked(proxy, lambda: tfio.load_saved_model(uri)).count(MANIFEST)

    assert [lookups(folder) for folder in ("run-1/v2", "7", "1/2/3/4/5")] == [0, 1, 3]
