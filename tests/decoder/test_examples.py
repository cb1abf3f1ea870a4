"""`read_examples` and `parse_examples`. test_tensorflow.py checks the values of odd records."""

import gc
import os
import random
import re
from array import array
from concurrent.futures import ThreadPoolExecutor

import numpy
import pyarrow
import pytest

import tfio
from tests.decoder.encoded import Writer, entry, example, feature, feature_lists, field, write
from tests.formats.matrix import quick_on
from tests.support import corpus
from tests.support.files import run_python
from tfio.formats import limits, native, records
from tfio.formats.examples import decoding, features


def parsed(payloads, columns=None):
    batch = tfio.parse_examples(payloads, columns)
    batch.validate(full=True)
    return batch.to_pydict()


@pytest.mark.core_workflow
@quick_on("local", "s3")
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_examples_become_batches(root, compression):
    rows = [{"id": [n], "text": [b"%d" % n, b""], "x": [n / 2] * (n % 3 + 1)} for n in range(2500)]
    uri = write(f"{root}/train", (example(**row) for row in rows), compression)
    batches = list(tfio.read_examples(uri))
    assert [batch.num_rows for batch in batches] == [1024, 1024, 452]
    types = [pyarrow.int64(), pyarrow.binary(), pyarrow.float32()]
    assert batches[0].schema.types == [pyarrow.list_(each) for each in types]
    assert pyarrow.Table.from_batches(batches).to_pylist() == rows


def test_missing_is_null_and_empty_is_an_empty_list():
    payloads = [example(a=[1]), b"", example(a=field(3)), example(a=b"", b=b""), example(a=[2])]
    assert parsed(payloads * 5) == {"a": [[1], None, [], None, [2]] * 5, "b": [None] * 25}


@pytest.mark.parametrize("batch_size", [1, 7, 8, 9, 1000])
def test_the_size_of_batches_changes_no_value(tmp_path, batch_size):
    writer = Writer(5, 0.1)
    payloads = [writer.sequence_example() for _ in range(60)]
    columns = {"b": None, "f": None, "label": tfio.Feature("int64", None, sequence=True)}
    batches = list(tfio.read_examples(write(tmp_path / "r", payloads), columns, batch_size))
    for batch in batches:
        batch.validate(full=True)
    found = [row["label"] for batch in batches for row in batch.to_pylist()]
    assert found == parsed(payloads)["label#steps"]


def test_records_of_every_size_across_chunks(tmp_path):
    chance = random.Random(0)
    images = [chance.randbytes(chance.choice([0, 120, 8180, 16_380, 100_000])) for _ in range(150)]
    path = write(tmp_path / "r", (example(image=[image]) for image in images))
    table = pyarrow.table(tfio.read_examples(path, batch_size=64))
    assert table["image"].to_pylist() == [[image] for image in images]


@pytest.mark.parametrize("size", [50, 20_000])
@pytest.mark.parametrize("number", [0, 1, 5, 9])
def test_every_checksum_is_verified(tmp_path, size, number):
    framed = [bytearray(records.encode(example(a=[bytes(size)]))) for _ in range(10)]
    framed[number][-10] ^= 1
    (tmp_path / "r").write_bytes(b"".join(framed))
    with pytest.raises(tfio.DataLossError, match=f"record {number} at .* match their checksum"):
        list(tfio.read_examples(tmp_path / "r", ["other"]))


@pytest.mark.core_workflow
@pytest.mark.parametrize("size", [0, 1, 7, 8, 9, 1000, 20_000])
def test_intact_records_are_found_in_c(size):
    """If its CRC were wrong, Python would take over, and be right but slow."""
    data = records.encode(random.Random(0).randbytes(size)) * 20
    assert [len(run.starts) for run in records.runs([data], len(data), None)] == [1, 19]


@pytest.fixture
def late(tmp_path):
    return write(tmp_path / "r", [example(m=[1]), example(m=[2]), example(a=[b"x"], m=[3])])


def test_a_late_feature_is_a_new_last_column(late):
    batches = list(tfio.read_examples(late, batch_size=2))
    assert [batch.schema.names for batch in batches] == [["m"], ["m", "a"]]
    assert batches[1].to_pydict() == {"m": [[3]], "a": [[b"x"]]}
    with pytest.raises(pyarrow.ArrowInvalid, match="Schema at index 1"):
        pyarrow.Table.from_batches(batches)


@pytest.mark.parametrize("columns", [None, ["a", "m"]])
def test_a_stream_refuses_a_late_feature(late, columns):
    reader = pyarrow.RecordBatchReader.from_stream(tfio.read_examples(late, columns, 2))
    with pytest.raises(pyarrow.ArrowException, match="feature 'a' first appears after"):
        list(reader)


def test_declared_features_keep_one_schema_and_asking_for_it_loses_no_row(late):
    batches = tfio.read_examples(late, {"a": ("bytes", None), "m": "int64"}, 2)
    assert pyarrow.RecordBatchReader.from_stream(batches).schema.names == ["a", "m"]
    assert pyarrow.table(batches).to_pydict() == {"a": [None, None, [b"x"]], "m": [1, 2, 3]}


def test_an_empty_file_and_rows_without_columns(tmp_path):
    assert pyarrow.table(tfio.read_examples(write(tmp_path / "r", []))).shape == (0, 0)
    assert tfio.parse_examples([b"", field(1)]).num_rows == 2
    assert tfio.parse_examples([example(a=[1])], []).num_rows == 1


@pytest.mark.parametrize("columns", [None, ["a"]])
def test_a_change_of_type_names_the_file_and_the_record(tmp_path, columns):
    write(tmp_path / "0", [example(a=[1])])
    write(tmp_path / "1", [example(b=[1]), example(a=[1.5])])
    problem = "record 1: feature 'a' holds float32, and earlier held int64"
    with pytest.raises(tfio.InvalidArgumentError, match=problem) as raised:
        list(tfio.read_examples(tmp_path, columns, 1))
    assert raised.value.uri.endswith("/1")


@pytest.mark.parametrize(
    "payload",
    [
        b"plain text",
        b'{"a": 1}',
        b"\xff\xd8\xff\xe0",
        example(a=[1])[:-1],
        example(a=field(2, field(1, b"12345"))),
        example(a=field(3, field(1, b"\x80"))),
        field(1, field(1, field(1, b"a"), field(2, feature([1])), field(2, feature([2])))),
        b"\x08\x01" + field(2),
        field(3, b"other"),
        b"\x4b" * 5000,
    ],
    ids=range(10),
)
def test_a_record_that_is_no_example_is_named(tmp_path, payload):
    path = write(tmp_path / "r", [example(b=[1])] * 5000 + [payload])
    with pytest.raises(tfio.DataLossError, match=r"record 5000: it is not a tf\.train") as raised:
        list(tfio.read_examples(path))
    assert raised.value.uri.endswith("/r")


@pytest.mark.parametrize("name", ["agents_event_log", "nucleus_gzip_named_header", "rust_records"])
def test_real_files_of_other_records_are_refused(name):
    with pytest.raises(tfio.DataLossError, match=r"record 0: it is not a tf\.train"):
        list(tfio.read_examples(corpus.target(name, corpus.folder(name))))


def test_other_features_are_not_decoded():
    payloads = [example(a=[1], b=b"\xff", c=[1]), example(a=[2], c=[b""])]
    assert parsed(payloads, ["z", "a"]) == {"z": [None, None], "a": [[1], [2]]}
    assert parsed([example(a=[1]) + field(2, b"\xff")], {"a": "int64"}) == {"a": [1]}


def test_a_name_in_both_parts_of_a_sequence_example_and_names_that_arrow_cannot_hold():
    record = field(1, entry(b"\xff", [1]), entry("n\0l", [2]), entry("a", [3]), entry("", [4]))
    record += feature_lists(a=[[1.5], [2.5, 3.5]])
    steps = {"a": [[3]], "a#steps": [[[1.5], [2.5, 3.5]]]}
    assert parsed([record]) == {"": [[4]], **steps, "n\\x00l": [[2]], "\\xff": [[1]]}
    assert parsed([record], ["a"]) == steps


@pytest.mark.parametrize(
    "declared",
    [
        tfio.Feature("int64", (2,), 7),
        ("int64", [2], [7, 7]),
        (numpy.int64, 2, 7),
        {"dtype": pyarrow.int64(), "shape": (2,), "default": numpy.int32(7)},
    ],
)
def test_the_ways_to_declare_a_feature(declared):
    assert parsed([example(a=[1, 2]), example()], {"a": declared}) == {"a": [[1, 2], [7, 7]]}


@pytest.mark.parametrize(
    ("declared", "problem"),
    [
        ("float64", "its dtype is int64, float32 or bytes, and not float64"),
        (("int64", [-1]), "can't have the shape (-1,)"),
        (("int64", [2**30] * 3 + [0]), "can't have the shape"),
        (("int64", [3], [1, 2]), "its default has 2 values, and its shape 3"),
        (("int64", (), 0.5), "Cannot cast"),
        (("int64", None, 0), "can have a default"),
        ({"type": "int64"}, "unexpected keyword"),
        ("float32", "record 0: feature 'a' holds int64, and is declared as float32"),
        (("int64", 3), "record 0: feature 'a' has 2 values, and its shape (3,) takes 3"),
        (("int64", 2), "record 1: feature 'a' is missing, and has no default"),
    ],
)
def test_a_wrong_declaration(declared, problem):
    with pytest.raises(tfio.InvalidArgumentError, match=re.escape(problem)):
        parsed([example(a=[1, 2]), example()], {"a": declared})


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3)])
@pytest.mark.parametrize(("dtype", "kind"), [("bytes", 1), ("float32", 2), ("int64", 3)])
def test_shapes_that_hold_nothing(dtype, kind, shape):
    payloads, columns = [example(a=field(kind)), example()], {"a": (dtype, shape, [])}
    assert parsed(payloads, columns) == {"a": numpy.zeros((2, *shape)).tolist()}
    assert tfio.parse_examples(payloads, columns, as_numpy=True)["a"].shape == (2, *shape)


def test_dense_numbers_reach_numpy_uncopied_and_outlive_the_reader(tmp_path):
    path = write(tmp_path / "r", [example(x=[float(n)] * 6) for n in range(100)])
    batches = tfio.read_examples(path, {"x": ("float32", (2, 3))}, 10, as_numpy=True)
    kept = [next(batches)["x"] for _ in range(5)]
    del batches
    gc.collect()
    assert numpy.concatenate(kept).tolist() == [[[n] * 3] * 2 for n in range(50)]
    assert not kept[0].flags.writeable and isinstance(kept[0].base.base, pyarrow.Array)


def test_threads_and_a_forked_child_decode_the_same(tmp_path):
    path = write(tmp_path / "r", [example(n=[n]) for n in range(5000)])

    def numbers(batches):
        return [n for batch in batches for n in batch["n"].to_pylist()]

    with ThreadPoolExecutor(4) as pool:
        readers = [tfio.read_examples(path, {"n": "int64"}, 50) for _ in range(4)]
        assert list(pool.map(numbers, readers)) == [list(range(5000))] * 4
    batches = tfio.read_examples(path, {"n": "int64"})
    next(batches)
    if not (child := os.fork()):
        try:
            os._exit(int(numbers(batches) != list(range(1024, 5000))))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert numbers(batches) == list(range(1024, 5000))


def test_a_batch_ends_before_its_offsets_could_overflow():
    data = example(label=[1], skipped=bytes(1 << 20))
    run = records.Run(data, array("q", [0] * 3000), array("q", [len(data)] * 3000))
    batches = decoding.batches([run], features.chosen(["label"]), 10_000)
    assert [batch.num_rows for batch in batches] == [2047, 953]


def test_the_limit_on_features():
    record = example(**{str(n): b"" for n in range(limits.FEATURES + 1)})
    with pytest.raises(tfio.DataLossError, match="over 20,000 features; choose with `columns`"):
        tfio.parse_examples([record])
    assert parsed([record], ["7"]) == {"7": [None]}


def test_memory_is_a_few_batches_even_if_one_column_of_each_is_kept(tmp_path):
    write(tmp_path / "large", [example(image=[bytes(10_000)], label=[1])] * 10_000)
    write(tmp_path / "small", [example(image=[bytes(10_000)], label=[1])] * 1000)
    code = """
for name in ("small", "large"):
    labels = [batch["label"] for batch in tfio.read_examples(name, batch_size=100)]
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    small, large = map(int, run_python(code, cwd=tmp_path).stdout.split())
    assert large - small < 10_000  # kB, of 90,000 more in the file


def test_without_the_c_library_records_are_read_and_examples_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(native, "library_if_built", lambda: None)
    payloads = [example(a=[n]) for n in range(9)]
    assert list(tfio.read_records(write(tmp_path / "r", payloads))) == payloads
    for refused in (lambda: tfio.read_examples(tmp_path / "r"), lambda: parsed(payloads)):
        with pytest.raises(tfio.FailedPreconditionError, match="install a wheel"):
            refused()
