"""`tfio.stats` counts what crosses the network, as a proxy on the way sees it."""

import contextlib

import pytest
import safetensors.numpy

import tfio
from tests.loaders.samples import sample
from tests.support.files import read, write
from tests.support.proxy import proxy_to

MODEL = safetensors.numpy.save({"w": sample("uint8", (3 << 20,))})


@contextlib.contextmanager
def agreeing_with(proxy):
    before, first = tfio.stats(), len(proxy.log)
    yield
    counted, seen = tfio.stats() - before, proxy.log[first:]
    # Listings, errors and lists of blocks are no file's bytes.
    assert counted.bytes_read == pytest.approx(sum(r.bytes_down for r in seen), abs=20_000)
    assert counted.bytes_written == pytest.approx(sum(r.bytes_up for r in seen), abs=20_000)


def local_copy(uri):
    with tfio.local_copy(uri):
        pass


@pytest.mark.parametrize(
    "proxy", ["s3", pytest.param("azure", marks=pytest.mark.exhaustive)], indirect=True
)
def test_every_way_of_moving_a_file(proxy, tmp_path):
    uri = f"{proxy.root}/model.safetensors"

    def append(uri):
        with tfio.open(uri, "ab") as file:
            file.write(b"more")

    with agreeing_with(proxy):
        write(uri, MODEL)
    with agreeing_with(proxy):
        tfio.copy(uri, tmp_path / "model.safetensors")
        tfio.copy(tmp_path / "model.safetensors", f"{proxy.root}/uploaded")
        tfio.copy(uri, f"{proxy.root}/copied")
        append(f"{proxy.root}/uploaded")
    for cache in None, tmp_path / "cache", tmp_path / "cache":
        tfio.configure(disk_cache=cache)
        for way in local_copy, read, tfio.load_checkpoint, tfio.verify:
            with agreeing_with(proxy):
                way(uri)


def test_a_server_without_ranges_is_counted_once(tmp_path, http_server):
    write(f"{tmp_path}/file", MODEL)
    with proxy_to(int(http_server(tmp_path, False).rpartition(":")[2])) as proxy:
        for size in 10, len(MODEL):
            with agreeing_with(proxy), tfio.open(f"{proxy.url}/file", "rb") as file:
                file.read(size)


def test_local_disk_and_memory_count_nothing(tmp_path, memory_root):
    before = tfio.stats()
    write(f"{tmp_path}/model.safetensors", MODEL)
    tfio.copytree(tmp_path, memory_root)
    tfio.load_checkpoint(memory_root)
    assert tfio.stats() == before
