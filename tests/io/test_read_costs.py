"""What repeated and seeking reads fetch from S3."""

import io
import random

import numpy
import pyarrow
import pyarrow.parquet
import pytest

import tfio
from tests.support.files import write
from tfio.core.location import resolve
from tfio.io.read.block_cache import cache_for, flush_caches
from tfio_plugins.objects.filesystem import ObjectFile

KIB, MIB = 1 << 10, 1 << 20
ARRAYS = {
    "a": numpy.arange(500_000, dtype="float32"),
    "b": numpy.arange(1024, dtype="float32"),
    "c": numpy.arange(100_000, dtype="float32"),
}


def save(uri, arrays):
    (tfio.save_safetensors if uri.endswith(".safetensors") else tfio.save_checkpoint)(uri, arrays)


def fetched(proxy):
    return sum(request.bytes_down for request in proxy.log)


@pytest.fixture(params=["ckpt", "model.safetensors"])
def saved(request, proxy):
    flush_caches()
    save(uri := f"{proxy.root}/{request.param}", ARRAYS)
    return uri


@pytest.mark.parametrize("name", ["b", "c"])
def test_a_small_tensor_is_fetched_once_however_often_it_is_read(proxy, saved, name):
    checkpoint = tfio.open_checkpoint(saved)
    checkpoint.read("a")  # It opens the shard.
    proxy.log.clear()
    for _ in range(50):
        array = checkpoint.read(name)
        assert numpy.array_equal(array, ARRAYS[name])
        array[:] = 0
    (request,) = [request for request in proxy.log if request.method == "GET"]
    assert request.bytes_down < ARRAYS[name].nbytes + KIB
    assert len(proxy.log) == 1


def test_a_bulk_load_stays_out_of_the_cache(saved):
    checkpoint, cache = tfio.open_checkpoint(saved), cache_for(resolve(saved))
    before = cache.size
    checkpoint.read_many()
    checkpoint.read("a")
    assert cache.size == before


def test_a_cached_tensor_is_not_given_for_a_later_version(saved):
    tfio.open_checkpoint(saved).read("b")
    save(saved, {name: array + 1 for name, array in ARRAYS.items()})
    assert numpy.array_equal(tfio.open_checkpoint(saved).read("b"), ARRAYS["b"] + 1)


@pytest.mark.parametrize("name", ["b", "c"])
@pytest.mark.parametrize("first_verifies", [True, False])
def test_a_tensor_that_arrived_damaged_is_fetched_again(s3_root, monkeypatch, name, first_verifies):
    prefix, real = tfio.save_checkpoint(f"{s3_root}/ckpt", ARRAYS), ObjectFile.read_scattered
    checkpoint = tfio.open_checkpoint(prefix)

    def damaging(self, offset, buffers):
        count = real(self, offset, buffers)
        buffers[0][0] ^= 1
        return count

    with monkeypatch.context() as patch:
        patch.setattr(ObjectFile, "read_scattered", damaging)
        if not first_verifies:
            tfio.open_checkpoint(prefix, verify=False).read(name)
        with pytest.raises(tfio.DataLossError):
            checkpoint.read(name)
    assert numpy.array_equal(checkpoint.read(name), ARRAYS[name])


@pytest.mark.parametrize("row_groups", [1, 2, 4, 10])
def test_one_parquet_column_of_ten_costs_little_more_than_its_size(proxy, row_groups):
    values = numpy.random.default_rng(0).random((10, 240_000))
    table = pyarrow.table({f"c{index}": column for index, column in enumerate(values)})
    content, rows = io.BytesIO(), len(table) // row_groups
    pyarrow.parquet.write_table(table, content, row_group_size=rows, use_dictionary=False)
    write(uri := f"{proxy.root}/table.parquet", content.getvalue())
    proxy.log.clear()
    with tfio.open(uri, "rb") as file:
        found = pyarrow.parquet.ParquetFile(file).read(["c3"], use_threads=False)
    assert found["c3"] == table["c3"]
    # Each row group, and the footer, is rounded out to blocks.
    assert fetched(proxy) < values[3].nbytes + (row_groups + 1) * 320 * KIB


def test_read_ahead_stops_once_a_scan_turns_to_seeking(proxy):
    write(uri := f"{proxy.root}/f", content := random.Random(0).randbytes(24 * MIB))
    proxy.log.clear()
    with tfio.open(uri, "rb") as file:
        assert b"".join(file.read(64 * KIB) for _ in range(4)) == content[: 256 * KIB]
        for offset in range(MIB, len(content), MIB):
            file.seek(offset)
            assert file.read(64 * KIB) == content[offset : offset + 64 * KIB]
    assert fetched(proxy) < 9 * MIB
