"""What a load from S3 costs, on models with the benchmarks' layout."""

import contextlib

import numpy
import pytest

import tfio
from tests.formats.matrix import quick_only
from tests.loaders.samples import assert_same, exact, sample
from tests.support import corpus
from tests.support.hedging import without_hedging


@contextlib.contextmanager
def costs(requests, megabytes):
    before = tfio.stats()
    with without_hedging():
        yield
    after = tfio.stats()
    assert 0 < after.requests - before.requests <= requests
    assert 0 < after.bytes_read - before.bytes_read <= megabytes * 1e6


def test_a_large_model(s3_root):
    """217 tensors as in the benchmark. The embedding is as wide; the rest is smaller."""
    arrays = {"embedding": sample("float32", (3000, 1024))}
    for layer in range(18):
        shapes = [(128, 128)] * 4 + [(128, 512), (512, 128)] + [(1024,)] * 6
        arrays |= {f"{layer}/{i}": sample("float32", s, layer) for i, s in enumerate(shapes)}
    folder = f"{s3_root}/model"
    prefix = tfio.save_checkpoint(f"{folder}/variables/variables", arrays)
    tfio.copy(corpus.folder("tfx_transform_fn") / "saved_model.pb", f"{folder}/saved_model.pb")

    for opener in (
        lambda: tfio.open_checkpoint(prefix),
        lambda: tfio.open_checkpoint(folder),
        lambda: tfio.load_saved_model(folder).variables,
    ):
        with costs(requests=10, megabytes=2):
            assert len(opener().tensors) == 217
        with costs(requests=14, megabytes=3):
            assert exact(opener().read("9/8")) == exact(arrays["9/8"])
        with costs(requests=14, megabytes=4):
            rows = opener().read("embedding", numpy.s_[2000:2100])
            assert exact(rows) == exact(arrays["embedding"][2000:2100])


@pytest.mark.parametrize("spelling", quick_only(["/ckpt", ""], ""))
def test_many_small_tensors(s3_root, spelling):
    rows = numpy.arange(20_000 * 1024, dtype="int32").reshape(20_000, 1024)
    arrays = {f"v/{i}/.ATTRIBUTES/VARIABLE_VALUE": row for i, row in enumerate(rows)}
    tfio.save_checkpoint(f"{s3_root}/ckpt", arrays, update_state=True)
    with costs(requests=60, megabytes=84):
        loaded = tfio.load_checkpoint(s3_root + spelling)
    assert_same(loaded, arrays)
