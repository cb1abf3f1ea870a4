"""Row ranges, streams, pickles, and never mixing two saves."""

import gc
import itertools
import pickle
import struct
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from numpy import s_

import tfio
from tests.cli.running import ok
from tests.formats.matrix import quick_on, quick_only
from tests.loaders.samples import assert_same, exact, sample, small_model
from tests.support import corpus
from tests.support.files import read, write
from tests.support.proxy import Drop, Reset, Stall, s3_error
from tfio.formats import bundle, messages, table
from tfio.formats.checksum import masked_crc32c
from tfio.io.runtime import buffers
from tfio.tensors.layouts.base import Match
from tfio.tensors.layouts.bundle import LAYOUT
from tfio.tensors.probes import Probes

SHARD = ".data-00000-of-00001"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    arrays = {dtype: sample(dtype, (9, 4, 3)) for dtype in ("int16", "bfloat16", "string")}
    arrays |= {"scalar": sample("float32", ()), "none": sample("int8", (0, 2))}
    prefix = tfio.save_checkpoint(tmp_path_factory.mktemp("saved") / "ckpt", arrays)
    return tfio.open_checkpoint(prefix), arrays


def test_indexing_agrees_with_numpy(saved):
    checkpoint, arrays = saved
    random = numpy.random.default_rng(0)

    def part(size):
        if random.random() < 0.3:
            return random.integers(-size, size)
        bounds = [None if random.random() < 0.3 else int(random.integers(-11, 12)) for _ in "ab"]
        return slice(*bounds, random.choice([None, 1, 2, -1, -3]))

    for _ in range(300):
        index = tuple(part(size) for size in (9, 4, 3)[: random.integers(4)])
        for name in ("int16", "bfloat16", "string"):
            found = checkpoint.read(name, index)
            assert exact(found) == exact(arrays[name][(*index, ...)]), index
            assert found.flags.writeable and found.flags.c_contiguous
    for name, index in [("int16", s_[..., 1:]), ("scalar", ...), ("none", s_[2:5])]:
        assert exact(checkpoint.read(name, index)) == exact(arrays[name][index])


@pytest.mark.parametrize(
    ("name", "index", "error"),
    [
        ("int16", 9, IndexError),
        ("int16", s_[0, 4], IndexError),
        ("int16", s_[0, 0, 0, 0], IndexError),
        ("scalar", s_[:1], IndexError),
        ("int16", [1.0, 2.0], ValueError),
        ("int16", True, ValueError),
        ("int16", s_[::0], ValueError),
    ],
)
def test_a_bad_index_names_the_tensor(saved, name, index, error):
    with pytest.raises(error, match=f"tensor '{name}'"):
        saved[0].read(name, index)


def test_a_wrong_name_gets_a_hint(saved):
    with pytest.raises(tfio.NotFoundError, match="did you mean 'int16'"):
        saved[0].read("int61")
    with pytest.raises(tfio.InvalidArgumentError, match="list of names"):
        saved[0].read_many("int16")


def test_arrays_are_aligned_and_independent(tmp_path):
    arrays = {f"{i}": sample("uint8", (size,), i) for i, size in enumerate([3, 64, 1, 300_001, 70])}
    loaded = tfio.load_checkpoint(tfio.save_checkpoint(tmp_path / "ckpt", arrays))
    for name in arrays:
        assert loaded[name].ctypes.data % 64 == 0
        loaded[name] ^= 255
    assert_same(loaded, {name: ~array for name, array in arrays.items()})


def test_a_big_endian_bundle(tmp_path):
    arrays = {name: sample(name) for name in ("int16", "float64", "complex64", "uint8")}
    arrays["large"] = sample("float32", (300, 300))
    stored = {n: a.astype(a.dtype.newbyteorder(">")).tobytes() for n, a in arrays.items()}
    sums = {name: masked_crc32c(data) for name, data in stored.items()}
    arrays["string"] = numpy.array([b"ab", b"xyz"], object)
    lengths = struct.pack(">2I", 2, 3)
    tail = struct.pack(">I", masked_crc32c(lengths)) + b"abxyz"
    stored["string"], sums["string"] = b"\2\3" + tail, masked_crc32c(lengths + tail)

    prefix = tfio.save_checkpoint(tmp_path / "ckpt", arrays)
    entries = bundle.decode_index(read(f"{prefix}.index")).entries
    entries = {name: entry._replace(checksum=sums[name]) for name, entry in entries.items()}
    values = table.decode(bundle.encode_index(entries, 1))
    header = messages.message_class("BundleHeader")(num_shards=1, endianness=1)
    write(f"{prefix}.index", table.encode((values | {b"": header.SerializeToString()}).items()))
    write(prefix + SHARD, b"".join(stored.values()))

    for verify in (True, False):
        checkpoint = tfio.open_checkpoint(prefix, verify=verify)
        assert_same(checkpoint.read_many(), arrays)
        assert exact(checkpoint.read("complex64", s_[1:3])) == exact(arrays["complex64"][1:3])


def test_a_stream_reads_ahead_within_its_bound(s3_root):
    arrays = {f"{99 - i}": numpy.full(1 << 20, i, "uint8") for i in range(40)}
    arrays["largest"] = numpy.zeros(6 << 20, "uint8")
    checkpoint = tfio.open_checkpoint(tfio.save_checkpoint(f"{s3_root}/ckpt", arrays))
    tfio.configure(transfer_bytes="4MiB")
    start, taken, ahead, references = tfio.stats().bytes_read, 0, [], []
    for (name, array), stored_name in zip(checkpoint.stream(), arrays, strict=True):
        assert name == stored_name and numpy.array_equal(array, arrays[name])
        ahead.append(tfio.stats().bytes_read - start - taken)
        taken += array.nbytes
        references.append(weakref.ref(array))
        assert [r for r in references[:-2] if r() is not None] == []
    assert 2 << 20 <= max(ahead) <= 10 << 20
    assert [name for name, _ in checkpoint.stream(["70", "99", "80"])] == ["70", "99", "80"]


@pytest.mark.parametrize("fault", [s3_error(503, "SlowDown"), Reset(), Stall(0.5), Stall(), Drop()])
def test_a_request_that_was_repeated_keeps_no_array_alive(proxy, caplog, fault):
    caplog.set_level("INFO", "tfio")
    arrays = {str(i): numpy.full(1 << 20, i, "uint8") for i in range(24)}
    checkpoint = tfio.open_checkpoint(tfio.save_checkpoint(f"{proxy.root}/ckpt", arrays))
    tfio.configure(transfer_bytes="4MiB")
    requests, before = itertools.count(), tfio.stats()
    proxy.rule = lambda r: fault if r.method == "GET" and next(requests) == 16 else None
    gc.disable()
    try:
        references = [weakref.ref(array) for _, array in checkpoint.stream()]
        assert [r for r in references[:-4] if r() is not None] == []
    finally:
        gc.enable()
    is_hedged = fault == Stall() and "repeating a request that lags" in caplog.text
    assert (tfio.stats() - before).retries or is_hedged


@pytest.mark.parametrize("budget", quick_only([0, 1, 100], 0))
def test_the_smallest_budgets_still_stream_and_compare_everything(s3_root, budget):
    tfio.configure(transfer_bytes=budget)
    prefix = tfio.save_checkpoint(f"{s3_root}/ckpt", small_model())
    assert_same(dict(tfio.open_checkpoint(prefix).stream()), small_model())
    assert ok("diff", prefix, prefix, "--json").json["same"] == len(small_model())


@quick_on("s3")
def test_threads_share_a_checkpoint(root):
    arrays = {f"{i}": sample("int32", (500,), i) for i in range(32)}
    prefix = tfio.save_checkpoint(f"{root}/ckpt", arrays, max_shard_bytes=20_000)
    with tfio.open_checkpoint(prefix) as checkpoint, ThreadPoolExecutor(16) as pool:
        assert_same(dict(zip(arrays, pool.map(checkpoint.read, arrays), strict=True)), arrays)
    with pytest.raises(tfio.FailedPreconditionError, match="closed"):
        checkpoint.read("0")


def test_more_shards_than_file_descriptors(tmp_path):
    arrays = {f"{i}": numpy.array(i) for i in range(400)}
    tfio.save_checkpoint("memory://many/ckpt", arrays, max_shard_bytes=1)
    for name in tfio.listdir("memory://many"):
        (tmp_path / name).write_bytes(read(f"memory://many/{name}"))
    code = "import resource, tfio; resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200));"
    code += "print(all(int(name) == a for name, a in tfio.load_checkpoint('ckpt').items()))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"True\n"
    assert_same(dict(tfio.open_checkpoint(tmp_path, verify=False).stream()), arrays)


def test_a_pickle_works_in_another_process(tmp_path, monkeypatch):
    monkeypatch.chdir(corpus.folder("serving_half_plus_two_tf2"))
    model = tfio.load_saved_model(".")
    code = "import pickle, sys; model = pickle.load(sys.stdin.buffer);"
    code += "print(*model.tags, model.variables.read('a/.ATTRIBUTES/VARIABLE_VALUE'))"
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(model), capture_output=True, cwd=tmp_path
    )
    assert done.stdout == b"serve 0.5\n", done.stderr


def test_listing_imports_nothing_heavy(tmp_path):
    prefix = tfio.save_checkpoint(tmp_path / "ckpt", {"a": sample("bfloat16")})
    code = f"import sys, tfio; tfio.load_saved_model; tfio.open_checkpoint({prefix!r}).tensors;"
    code += "print({'numpy', 'ml_dtypes', 'pyarrow', 'tensorflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"set()\n"


def overwrite_as_tensorflow_does(prefix, arrays, index=True):
    """Under the same shard name, the data first."""
    tfio.save_checkpoint(f"{prefix}-new", arrays)
    for end in (SHARD, ".index")[: 1 + index]:
        tfio.copy(f"{prefix}-new{end}", prefix + end)


def resave(prefix, arrays):
    tfio.save_checkpoint(prefix, arrays)


def resave_twice(prefix, arrays):
    """The second save takes the first shard name again."""
    tfio.save_checkpoint(prefix, arrays)
    tfio.save_checkpoint(prefix, arrays)


@pytest.mark.parametrize("replace", [overwrite_as_tensorflow_does, resave, resave_twice])
@quick_on("local", "s3")
def test_an_old_index_is_never_read_with_new_shards(root, replace):
    old, new = ({"table": sample("float32", (5000, 6), seed)} for seed in (0, 1))
    prefix = tfio.save_checkpoint(f"{root}/ckpt", old)
    opened = [tfio.open_checkpoint(prefix, verify=verify) for verify in (True, False) * 2]
    pickled = pickle.dumps(opened[0])
    replace(prefix, new)
    for checkpoint, index in zip(opened, (None, None, s_[2:5], s_[2:5]), strict=True):
        with pytest.raises(tfio.AbortedError):
            checkpoint.read("table", index)
    with pytest.raises(tfio.AbortedError):
        pickle.loads(pickled).read("table", s_[2:5])
    assert_same(tfio.load_checkpoint(prefix), new)


@quick_on("s3")
def test_a_half_finished_overwrite_is_noticed_by_row_ranges_too(root):
    prefix = tfio.save_checkpoint(f"{root}/ckpt", {"rows": sample("int8", (20_000,)), "b": 1.5})
    checkpoint = tfio.open_checkpoint(prefix)
    checkpoint.read("b")
    pickled = pickle.dumps(checkpoint)
    overwrite_as_tensorflow_does(prefix, {"rows": sample("int8", (20_000,), 1), "b": 2.5}, False)
    with pytest.raises(tfio.DataLossError, match="checksum"):
        tfio.open_checkpoint(prefix).read("rows", s_[2:5])
    with pytest.raises(tfio.AbortedError):
        pickle.loads(pickled).read("rows", s_[2:5])


@quick_on("s3")
def test_a_save_between_the_first_probes_is_not_taken_for_damage(root):
    """A load opens the likely shard together with the index, so it may get the older save's."""
    prefix = tfio.save_checkpoint(f"{root}/ckpt", small_model(0))
    probes = Probes()
    probes.ask(prefix + SHARD)
    overwrite_as_tensorflow_does(prefix, small_model(1))
    with pytest.raises(tfio.AbortedError):
        Match(LAYOUT, prefix, probes).open().read(["table"], verify=True)


@pytest.mark.parametrize("fault", ["damage", "refusal", "no memory"])
def test_a_failed_load_gives_its_memory_back_at_once(proxy, fault, monkeypatch):
    arrays = {f"{i}": numpy.full(3 << 20, i, "uint8") for i in range(8)}
    prefix = tfio.save_checkpoint(f"{proxy.root}/ckpt", arrays)
    checkpoint, held = tfio.open_checkpoint(prefix), []
    if fault == "damage":
        write(prefix + SHARD, b"?" * (24 << 20))
    elif fault == "refusal":
        checkpoint.read("0", s_[:1])
        proxy.rule = lambda request: s3_error(403, "AccessDenied")

    def allocate(size):
        if fault == "no memory" and len(held) == 7:
            raise tfio.ResourceExhaustedError("no memory")
        held.append(weakref.ref((memory := buffers.allocate(size)).obj))
        return memory

    monkeypatch.setattr("tfio.tensors.read_plan.allocate", allocate)
    gc.disable()
    try:
        with pytest.raises(tfio.Error) as still_in_hand:
            checkpoint.read_many()
        assert [reference() for reference in held] == [None] * len(held), still_in_hand
        assert len(held) >= 7
    finally:
        gc.enable()
