"""Any index gives what NumPy does, for about the bytes and the memory of what it selects."""

import io
import itertools
import threading
import tracemalloc

import numpy
import pytest
import safetensors.numpy
from numpy import s_

import tfio
from tests.loaders.samples import assert_same, exact, indexed, random_index, sample
from tests.loaders.test_checked_rows import BLOCK, as_tensorflow_saves, flip, place
from tests.loaders.test_keras import hdf5, zipped
from tests.support.files import read, write
from tests.support.flipped_bits import Wire
from tests.versions.signing import signed
from tfio.formats import bundle, messages, table
from tfio.tensors import partial_reads


def written(uri, content):
    write(uri, content)
    return uri


def big_endian(arrays):
    return {name: array.astype(array.dtype.newbyteorder(">")) for name, array in arrays.items()}


def big_endian_checkpoint(folder, arrays):
    prefix = tfio.save_checkpoint(f"{folder}/ckpt", {n: a.byteswap() for n, a in arrays.items()})
    header = messages.message_class("BundleHeader")(num_shards=1, endianness=1)
    values = table.decode(read(prefix + bundle.INDEX_SUFFIX)) | {b"": header.SerializeToString()}
    write(prefix + bundle.INDEX_SUFFIX, table.encode(values.items()))
    return prefix


def npz(folder, arrays):
    numpy.savez(stream := io.BytesIO(), **arrays)
    return written(f"{folder}/m.npz", stream.getvalue())


def published(folder, arrays):
    as_tensorflow_saves(f"{folder}/source", arrays)
    return str(tfio.publish(f"{folder}/source", f"{folder}/base"))


def verified(folder, arrays):
    tfio.save_checkpoint(f"{folder}/ckpt", arrays)
    return signed(str(folder))


FORMS = {
    "checkpoint": lambda folder, arrays: tfio.save_checkpoint(f"{folder}/ckpt", arrays),
    "safetensors": lambda folder, arrays: tfio.save_safetensors(f"{folder}/m.safetensors", arrays),
    "tensorflow": as_tensorflow_saves,
    "library": lambda at, arrays: written(f"{at}/m.safetensors", safetensors.numpy.save(arrays)),
    "big-endian": big_endian_checkpoint,
    "published": published,
    "verified": verified,
    "keras": lambda folder, arrays: written(f"{folder}/m.keras", zipped(hdf5(arrays))),
    "big-endian hdf5": lambda folder, arrays: written(f"{folder}/m.h5", hdf5(big_endian(arrays))),
    "chunked": lambda at, arrays: written(f"{at}/m.h5", hdf5(arrays, chunks=True, shuffle=True)),
    "npz": npz,
    "fortran npz": lambda at, arrays: npz(at, {n: a.copy("F") for n, a in arrays.items()}),
}
ARRAYS = {
    "a/0": sample("int8", (3,)),  # After it, a checkpoint's elements straddle the file's blocks.
    "flat/0": sample("float64", (70_001,)),
    "long/0": sample("int16", (3, 2, 80_001)),
    "small/0": sample("float32", (6, 5, 4, 3)),
    "table/0": sample("float32", (3001, 67)),
}


def fetched(proxy):
    """The ranges of data that were asked for, in order."""
    asked = (r for r in proxy.log if "range" in r.headers and not r.path.endswith(".index"))
    ends = (r.headers["range"].removeprefix("bytes=").split("-") for r in asked)
    return [range(a, b + 1) for a, b in sorted((int(a), int(b)) for a, b in ends)]


@pytest.mark.parametrize("form", FORMS)
def test_any_index_selects_what_numpy_would(tmp_path, monkeypatch, form):
    monkeypatch.setattr(partial_reads, "_STEP_BYTES", 100_003)  # It cuts rows and elements.
    checkpoint = tfio.open_checkpoint(FORMS[form](tmp_path, ARRAYS))
    random = numpy.random.default_rng(list(FORMS).index(form))
    for _ in range(8 if form == "chunked" else 30):
        indexes = {name: random_index(random, array.shape) for name, array in ARRAYS.items()}
        indexes[random.choice(list(ARRAYS))] = None
        for name, found in checkpoint.read_many(indexes).items():
            index = ... if indexes[name] is None else indexes[name]
            assert exact(found) == exact(indexed(ARRAYS[name], index)), (name, index)
            assert found.flags.writeable and found.flags.c_contiguous
            assert not found.size or found.ctypes.data % 64 == 0


def test_several_lists_and_the_order_of_the_axes(tmp_path):
    arrays = {dtype: sample(dtype, (6, 5, 4, 3)) for dtype in ("bfloat16", "complex128", "string")}
    checkpoint = tfio.open_checkpoint(tfio.save_checkpoint(tmp_path / "ckpt", arrays))
    for (name, array), index in itertools.product(
        arrays.items(),
        [
            s_[[4, 1], [0, -1]],
            s_[[[4], [1]], :, [0, 3, 2]],
            s_[1, :, [0, 2, 3]],
            s_[:, 1, ..., [0, 2], :],  # Even an ellipsis of no axes parts the two.
            s_[:, [0, 2], None, 1],
            s_[(1, 2), :],
            s_[numpy.array(2), numpy.int8(-1)],
            s_[:, sample("bool", (5, 4)), 1:],
            s_[range(-2, 3)],
            s_[range(2, 3, 10**30), :: 10**30],
            s_[[], 0],
            numpy.ix_([5, 0], [1, 2, 4]),
            sample("bool", (6, 5, 4, 3)),
            [True, False] * 3,
        ],
    ):
        assert exact(checkpoint.read(name, index)) == exact(array[index]), index


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        ([0, 3001], IndexError, "index 3001 is outside an axis of size 3001"),
        (s_[:, [-68]], IndexError, "index -68 is outside"),
        (numpy.array([2**64 - 1], "uint64"), IndexError, "is outside"),
        (range(10**30), IndexError, "is outside"),
        ((7, 8, 9), IndexError, "a tuple means axes, and a list means rows"),
        (s_[..., ...], IndexError, "only one"),
        ([True, False], IndexError, r"a mask of shape \(2,\)"),
        (s_[[1, 2], [1, 2, 3]], IndexError, "broadcast"),
        ((None,) * 70, IndexError, "more than 32 axes"),
        ([1.5], ValueError, "float64"),
        ([s_[:2], s_[5:]], ValueError, "index with"),
        ([[1], [2, 3]], ValueError, "index with"),
        ({1, 2}, ValueError, "'set'"),
        (numpy.True_, ValueError, "a single bool"),
    ],
)
def test_a_bad_index_is_refused_before_any_fetch(tmp_path, index, error, message):
    prefix = tfio.save_checkpoint(tmp_path / "ckpt", {n: ARRAYS[n] for n in ("a/0", "table/0")})
    tfio.remove(place(prefix, "a/0")[0])
    with pytest.raises(error, match=f"tensor 'table/0'.*{message}") as raised:
        tfio.open_checkpoint(prefix).read_many({"a/0": None, "table/0": index})
    assert isinstance(raised.value, tfio.Error)


@pytest.mark.parametrize(
    ("form", "block"),
    [
        *(("checkpoint", BLOCK), ("safetensors", BLOCK), ("published", BLOCK)),
        *(("tensorflow", 0), ("library", 0), ("keras", 0), ("verified", 1 << 20)),
    ],
)
def test_about_the_rows_are_fetched_and_no_byte_twice(proxy, form, block):
    rows = numpy.arange(3 << 20, dtype="float32").reshape(-1, 384)
    checkpoint = tfio.open_checkpoint(FORMS[form](proxy.root, {"rows/0": rows}))
    checkpoint.read("rows/0", 0)  # This opens the file.
    for index in (s_[1000::3000], [7800, 1500, -1, 1501, 1500, 1540, 7801]):
        proxy.log.clear()
        assert exact(checkpoint.read("rows/0", index)) == exact(rows[index])
        ranges = fetched(proxy)
        assert 0 < len(ranges) <= 3
        assert all(one.stop <= other.start for one, other in itertools.pairwise(ranges))
        assert sum(request.bytes_down for request in proxy.log) <= 4 * block + 70_000


@pytest.mark.parametrize("form", ["safetensors", "library"])
def test_a_rank_gets_its_columns_of_long_rows_in_one_round(proxy, form):
    arrays = {name: sample("uint8", (3, 1 << 20), ord(name)) for name in "ab"}
    arrays["c"] = sample("uint8", (100_000,))
    checkpoint = tfio.open_checkpoint(FORMS[form](proxy.root, arrays))
    indexes = {"a": s_[:, 300_000:301_000], "b": s_[:, 300_000:301_000], "c": ...}
    proxy.log.clear()
    everyone = threading.Barrier(7)

    def wait_for_the_others(request):
        if "range" in request.headers:
            everyone.wait(20)

    proxy.rule = wait_for_the_others
    assert_same(checkpoint.read_many(indexes), {n: arrays[n][at] for n, at in indexes.items()})
    assert len(fetched(proxy)) == 7 and not everyone.broken
    assert sum(request.bytes_down for request in proxy.log) <= 100_000 + 6 * 2 * BLOCK


@pytest.mark.parametrize("form", ["checkpoint", "safetensors", "published", "verified"])
def test_a_flipped_bit_gives_the_true_values_or_an_error(s3_root, monkeypatch, form):
    monkeypatch.setattr(partial_reads, "_STEP_BYTES", 100_003)
    uri, wire = FORMS[form](s3_root, ARRAYS), Wire(monkeypatch)
    tfio.configure(cache_bytes=0)
    checkpoint, random, raised = tfio.open_checkpoint(uri), numpy.random.default_rng(0), 0
    for name in ["flat/0", "long/0", "table/0"] * 5:
        array, offset = ARRAYS[name], place(uri, name)[1]
        index = random_index(random, array.shape)
        selected = numpy.arange(array.size).reshape(array.shape)[index].ravel()
        if selected.size:
            wire.flip = offset + int(random.choice(selected)) * array.itemsize
            try:
                assert exact(checkpoint.read(name, index)) == exact(indexed(array, index))
            except tfio.DataLossError:
                raised += 1
            wire.flip = None
    assert raised > 5


@pytest.mark.parametrize("index", [s_[::2], s_[:, :5], s_[:, 1, :9], s_[1:]])
def test_tensorflows_checksum_covers_a_part_that_is_spread_over_the_tensor(
    tmp_path, monkeypatch, index
):
    monkeypatch.setattr(partial_reads, "_STEP_BYTES", 100_003)
    array = ARRAYS["long/0" if index == s_[:, 1, :9] else "table/0"]
    prefix = as_tensorflow_saves(tmp_path, {"w": array})
    assert exact(tfio.open_checkpoint(prefix).read("w", index)) == exact(array[index])
    flip(prefix, "w", 500_000)
    with pytest.raises(tfio.DataLossError, match=r"'w'.* checksum"):
        tfio.open_checkpoint(prefix).read("w", index)


def test_a_files_checksum_covers_columns_of_short_rows(tmp_path):
    array = ARRAYS["table/0"]
    content = bytearray(zipped(hdf5({"w/0": array})))
    content[content.index(array[7].tobytes())] ^= 1
    checkpoint = tfio.open_checkpoint(written(f"{tmp_path}/m.keras", bytes(content)))
    with pytest.raises(tfio.DataLossError):
        checkpoint.read("w/0", s_[:, :5])


@pytest.mark.parametrize("form", ["checkpoint", "tensorflow"])
def test_memory_follows_the_result(tmp_path, monkeypatch, form):
    arrays = {"flat": numpy.zeros(8 << 20, "uint8"), "wide": numpy.zeros((2048, 4096), "uint8")}
    checkpoint = tfio.open_checkpoint(FORMS[form](tmp_path, arrays))
    tfio.configure(transfer_bytes="2MiB")
    monkeypatch.setattr(partial_reads, "_STEP_BYTES", 1 << 19)
    monkeypatch.setattr("tfio.io.runtime.buffers._HUGE_PAGE", 1 << 30)  # tracemalloc sees no mmap.
    checkpoint.read("flat", s_[:2])
    tracemalloc.start()
    try:
        found = checkpoint.read_many({"flat": s_[::8], "wide": s_[:, 512:1024]})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(array.nbytes for array in found.values()) == 2 << 20 < peak < 5 << 20
