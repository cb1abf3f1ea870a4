import datetime
import decimal
import os
import pickle
import subprocess
import tracemalloc
from importlib.machinery import PathFinder

import numpy
import pyarrow as pa
import pyarrow.compute
import pytest

import tfio
from tests.bridge.test_sanitizers import FLAGS, runtime
from tests.formats.matrix import quick_on
from tests.support import forks, needs
from tests.support.files import read, run_python, write
from tests.tools.tables import random_table, rows_in

TENSORFLOW = """
import pickle, tensorflow as tf

def values(feature):
    return list(getattr(feature, feature.WhichOneof("kind")).value)

def row(record):
    example = tf.train.SequenceExample.FromString(record)
    assert example.ByteSize() == len(record)
    steps = example.feature_lists.feature_list.items()
    return {name: values(f) for name, f in example.context.feature.items()} | {
        name: list(map(values, each.feature)) for name, each in steps
    }

def records(name, compression=""):
    return list(tf.data.TFRecordDataset(name, compression).as_numpy_iterator())

spec = {"id": tf.io.FixedLenFeature([], tf.int64, -1), "m": tf.io.FixedLenFeature([2, 2], "float")}
dense = tf.io.parse_example(records("dense", "GZIP"), spec | {"t": tf.io.RaggedFeature(tf.string)})
context, steps, _ = tf.io.parse_sequence_example(
    records("steps", "ZLIB"),
    {"x": tf.io.FixedLenFeature([], tf.int64)},
    {"x": tf.io.RaggedFeature(tf.int64)},
)
found = {name: tf.ragged.stack([t]).to_list()[0] for name, t in dense.items()}
found |= {"x": context["x"].numpy().tolist(), "steps": steps["x"].to_list()}
found["random"] = [list(map(row, records(str(seed)))) for seed in range(40)]
pickle.dump(found, open("found", "wb"))
"""


@pytest.fixture
def uri(memory_root):
    return f"{memory_root}/train.tfrecord"


def test_random_tables_come_back(uri):
    for seed in range(300):
        table, expected = random_table(seed)
        assert tfio.write_examples(uri, table) == len(expected)
        assert rows_in(uri) == expected, seed
        content = read(uri)
        # Neither the order of columns, nor the batches, nor a trip through the decoder matters.
        for same in (
            table.select(table.column_names[::-1]).to_batches(3),
            list(tfio.read_examples(uri, batch_size=5)),
        ):
            tfio.write_examples(uri, same)
            assert rows_in(uri) == expected, seed
            assert read(uri) == content, seed


@pytest.mark.integration
def test_the_encoder_stays_within_its_buffers(tmp_path):
    """Under AddressSanitizer, with an output buffer that ends at every place in a record."""
    sources = (needs.ROOT / "tfio/formats/examples").glob("*.c")
    sanitizing = {"LD_PRELOAD": str(runtime("libasan.so")), "ASAN_OPTIONS": "detect_leaks=0"}
    compiler = ["gcc", *FLAGS, "-shared", "-fPIC", "-o", tmp_path / "libtfio_examples.so"]
    subprocess.run([*compiler, *sources], check=True)
    code = f"""
import sys; sys.path.append({str(needs.ROOT)!r})
from tests.tools.tables import random_table, rows_in
from tfio.formats import native
from tfio.formats.examples import encoding
native.library_if_built.cache_clear()
load = native.ctypes.CDLL
native.ctypes.CDLL = lambda path: load("./libtfio_examples.so")
for seed in range(1, 200):
    encoding._PIECE_BYTES = seed
    table, expected = random_table(seed)
    tfio.write_examples("memory://a/b", table)
    assert rows_in("memory://a/b") == expected
assert native.library()._name == "./libtfio_examples.so"
"""
    environment = os.environ | sanitizing | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    finished = run_python(code, cwd=tmp_path, env=environment)
    assert (finished.returncode, finished.stderr) == (0, "")


def test_tensorflow_reads_it(tmp_path):
    matrices = numpy.arange(8.0).reshape(2, 2, 2)
    dense = {"id": [None, -(2**63)], "m": matrices, "t": [["é", ""], []]}
    tfio.write_examples(tmp_path / "dense", dense, "gzip")
    tfio.write_examples(tmp_path / "steps", {"x": [1, 2], "x#steps": [[[3], []], []]}, "zlib")
    for seed in range(40):
        tfio.write_examples(tmp_path / str(seed), random_table(seed)[0])
    forks.TENSORFLOW.run("-c", TENSORFLOW, cwd=tmp_path, check=True)
    assert pickle.loads((tmp_path / "found").read_bytes()) == {
        "id": [-1, -(2**63)],
        "m": matrices.tolist(),
        "t": [["é".encode(), b""], []],
        "x": [1, 2],
        "steps": [[[3], []], []],
        "random": [random_table(seed)[1] for seed in range(40)],
    }


def test_the_bytes_of_one_example(uri):
    tfio.write_examples(uri, {"a": [[1, 300], None]})
    assert [r.hex() for r in tfio.read_records(uri)] == ["0a0e0a0c0a016112071a050a0301ac02", "0a00"]


TABLE = pa.table({"n": [1, 2, 3]})
FORMS = {
    "batch": lambda: TABLE.to_batches()[0],
    "reader": lambda: TABLE.to_reader(2),
    "generator": lambda: (part for part in [TABLE[:1], TABLE[:0], *TABLE[1:].to_batches()]),
    "numpy": lambda: {"n": numpy.arange(1, 4, dtype="uint8")},
    "chunks": lambda: {"n": pa.chunked_array([[1], [2, 3]])},
    "range": lambda: {"n": range(1, 4)},
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_a_table(uri, form):
    assert tfio.write_examples(uri, FORMS[form]()) == 3
    assert rows_in(uri) == [{"n": [1]}, {"n": [2]}, {"n": [3]}]


@pytest.mark.integration
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_data_frames(tmp_path, library):
    if not PathFinder.find_spec(library, [needs.FRAMEWORKS]):
        needs.missing(f"{library} is not installed")
    code = f"""
import sys; sys.path.append({needs.FRAMEWORKS!r})
import tfio, {library} as library
frame = library.DataFrame(dict(x=[0.5, None], s=["a", "b" * 20], l=[[1, 2], []]))
if library.__name__ == "pandas":
    frame["c"] = frame["s"].astype("category")
else:
    frame = frame.with_columns(c=frame["s"].cast(library.Categorical))
tfio.write_examples("train", frame)
"""
    forks.PYTHON.run("-c", code, cwd=tmp_path, check=True)
    assert rows_in(tmp_path / "train") == [
        {"x": [0.5], "s": [b"a"], "c": [b"a"], "l": [1, 2]},
        {"s": [b"b" * 20], "c": [b"b" * 20], "l": []},
    ]


def test_rarer_types(uri):
    hidden = numpy.array([False, True])  # What lies beneath a null is no value.
    table = {
        "half": numpy.array([0.5, 65504], "float16"),
        "image": pa.array([{"bytes": b"x", "size": {"w": 3}}, None]),
        "masked": numpy.ma.array([1.0, 1e300], mask=hidden),
        "nothing": [None, None],
        "runs": pyarrow.compute.run_end_encode(pa.array(["r", "r"])),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(numpy.arange(8).reshape(2, 2, 2)),
        "words": pa.array([["a"], []], pa.list_(pa.dictionary(pa.int8(), pa.string()))),
        "zeros": numpy.array([b"a\0b", b""]),
    }
    tfio.write_examples(uri, table)
    assert rows_in(uri) == [
        {"half": [0.5], "image/bytes": [b"x"], "image/size/w": [3], "masked": [1.0]}
        | {"runs": [b"r"], "tensor": [0, 1, 2, 3], "words": [b"a"], "zeros": [b"a\0b"]},
        {"half": [65504.0], "runs": [b"r"], "tensor": [4, 5, 6, 7], "words": [], "zeros": [b""]},
    ]


def test_a_name_in_both_parts_comes_back(uri):
    rows = [{"x": [1], "x#steps": [[2.0], []], "y#steps": [[b"alone"]]}]
    tfio.write_examples(uri, pa.Table.from_pylist(rows))
    assert rows_in(uri) == rows
    assert b"x#steps" not in read(uri)


def test_rounding_of_whole_numbers_is_reported_once(uri, caplog):
    columns = {"id": [2.0**24 + 1] * 99, "price": [2.0**24 + 1.5] * 99, "nan": [numpy.nan] * 99}
    tfio.write_examples(uri, columns)
    assert [message[:28] for message in caplog.messages] == ["column 'id': float32 rounds "]
    assert numpy.isnan(rows_in(uri)[0]["nan"]).all()


def _transposed():
    kind = pa.fixed_shape_tensor(pa.int64(), [1, 2], permutation=[1, 0])
    return pa.ExtensionArray.from_storage(kind, pa.array([[1, 2]], kind.storage_type))


REFUSED = {
    "too large for int64": pa.array([2**63], pa.uint64()),
    "too large": [2**70],
    "too large for float32": [[numpy.inf, -1e39]],
    "null inside a list": [[1, None]],
    "a null inside": [[[1], None]],
    "timestamp.*cast it to int64": [datetime.datetime(2020, 1, 1)],
    "date32": [[datetime.date(2020, 1, 1)]],
    "decimal": [decimal.Decimal("0.1")],
    "can't hold map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64())),
    "can't hold struct": [[{"k": 1}]],
    "none deeper": [[[[1]]]],
    "no type": [[]],
    "permutation": _transposed(),
    "not one str": "a",
    "2 rows": [1, 2],
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_an_example_cannot_hold_is_refused_by_name(uri, message):
    write(uri, b"old")
    with pytest.raises(tfio.InvalidArgumentError, match=f"column 'bad': .*{message}"):
        tfio.write_examples(uri, {"good": [1], "bad": REFUSED[message]})
    assert read(uri) == b"old"


@pytest.mark.parametrize(
    ("message", "table"),
    [
        ("'a': another column", pa.table([[1], [2]], ["a", "a"])),
        ("'a/b': another column", {"a": [{"b": 1}], "a/b": [2]}),
        ("'n': it holds float32, and held int64", [TABLE, pa.table({"n": [0.5]})]),
        ("name is text", {1: [1]}),
        ("from_pylist", [{"a": [1, 2]}]),
        ("met str", "table.csv"),
        ("met NoneType", None),
    ],
)
def test_what_is_no_table_of_examples(uri, message, table):
    with pytest.raises(tfio.InvalidArgumentError, match=message):
        tfio.write_examples(uri, table)
    assert not tfio.exists(uri)


@quick_on("local", "s3")
def test_large_rows_and_all_or_nothing(root):
    values = [bytes([n]) * size for n, size in enumerate([1 << 20] * 5 + [9 << 20, 0, 3])]
    table, uri = pa.table({"v": values}), f"{root}/train"
    tfio.write_examples(uri, table)

    def failing():
        yield table[::-1]
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        tfio.write_examples(uri, failing())
    assert rows_in(uri) == [{"v": [value]} for value in values]


def test_a_table_is_widened_a_slice_at_a_time(tmp_path):
    table = {"pixels": numpy.ones((8192, 4096), "uint8")}  # 256 MiB as int64
    tfio.write_examples(tmp_path / "train", TABLE)
    tracemalloc.start()
    try:
        tfio.write_examples(tmp_path / "train", table)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
