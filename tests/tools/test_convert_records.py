import gzip
import io
import random
import zlib

import pyarrow as pa
import pyarrow.parquet
import pytest

import tfio
from tests.cli.running import fails, ok
from tests.formats.matrix import quick_on
from tests.support import corpus
from tests.support.files import read, run_python, tree, write
from tests.tools.tables import present, random_table, rows_in, serialized, write_records
from tfio.tools import parquet

ROWS = [{"id": [1], "image/a": [b"x"], "image/b": []}, {"id": [2], "image/b": [0.5]}]


def parquet_rows(uri):
    return present(pyarrow.parquet.ParquetFile(pa.BufferReader(read(uri))).read().to_pylist())


def write_parquet(uri, **columns):
    pyarrow.parquet.write_table(pa.table(columns), content := io.BytesIO())
    write(uri, content.getvalue())
    return uri


def write_rows(folder):
    columns = {name: [row.get(name) for row in ROWS] for name in ROWS[0]}
    tfio.write_examples(uri := f"{folder}/train.tfrecord", columns)
    return uri


@pytest.fixture
def small_row_groups(monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 1)


@quick_on("local", "s3")
def test_there_and_back(root):
    source = write_rows(root)
    size = tfio.inspect(source).nbytes
    said = ok("convert", source, middle := f"{root}/new/a.parquet").out
    assert said == f"{middle}: parquet, 2 records, {size} B\n"
    assert parquet_rows(middle) == ROWS
    report = tfio.convert(middle, back := f"{root}/back.tfrecord.gz")
    assert (report.format, report.records, report.size) == ("tfrecord", 2, size)
    assert list(report.names) == list(ROWS[0])
    assert gzip.decompress(read(back)) == read(source)


def test_random_tables_go_there_and_back(memory_root):
    a, b, c = (f"{memory_root}/{name}" for name in ("a", "b.parquet", "c"))
    for seed in range(60):
        table, expected = random_table(seed)
        if any(expected):
            tfio.write_examples(a, table)
            tfio.convert(a, b)
            tfio.convert(b, c)
            assert parquet_rows(b) == expected and read(c) == read(a), seed


@pytest.mark.parametrize("name", corpus.items("tfrecord"))
def test_corpus(name, memory_root):
    source = corpus.target(name, corpus.folder(name))
    tfio.convert(source, plain := f"{memory_root}/plain.tfrecord")
    digest = corpus.digest_of_strings(tfio.read_records(plain))
    assert digest == corpus.expected(name)["records"]["sha256"]
    if tfio.inspect(plain).features:
        tfio.convert(plain, f"{memory_root}/a.parquet")
        tfio.convert(f"{memory_root}/a.parquet", back := f"{memory_root}/back")
        assert rows_in(back) == rows_in(plain)


@pytest.mark.parametrize(
    ("name", "unpack"),
    [
        *((name, bytes) for name in ("a.tfrecord", "a.TFRECORDS-00001-of-00002", "a-1", "v1.2")),
        *((name, gzip.decompress) for name in ("a.tfrecord.gz", "a-00001-of-00002.gz", "a.gz")),
        ("a.tfrecord.zlib", zlib.decompress),
    ],
)
def test_any_records_are_compressed_as_the_name_says(memory_root, name, unpack):
    for records in ([b"text", b"", random.Random(0).randbytes(50_000)], []):
        plain = write_records(f"{memory_root}/plain", records)
        for source in (plain, write_records(f"{memory_root}/packed", records, "gzip")):
            assert tfio.convert(source, target := f"{memory_root}/{name}").records == len(records)
            assert unpack(read(target)) == read(plain)


@pytest.mark.parametrize("include", [(), ["id", "late", "steps"]])
@pytest.mark.parametrize(("first", "passes"), [(100, 1), (9000, 2)])
def test_a_late_feature_is_kept(memory_root, small_row_groups, first, passes, include):
    untyped = pa.array([[]] * first, pa.list_(pa.list_(pa.null())))
    tfio.write_examples(f"{memory_root}/in/a", {"id": range(first), "steps": untyped})
    tfio.write_examples(f"{memory_root}/in/b", {"late": ["x"], "steps": [[[1]]]})
    seen, size = [], sum(map(len, tree(memory_root).values()))
    report = tfio.convert(
        *(f"{memory_root}/in", target := f"{memory_root}/out.parquet"),
        include=include,
        progress=lambda *counts: seen.append(counts),
    )
    early = [{"id": [n], "steps": []} for n in range(first)]
    assert parquet_rows(target) == [*early, {"late": [b"x"], "steps": [[1]]}]
    assert report.records == first + 1
    assert (seen[0], seen[-1]) == ((0, size), (passes * size,) * 2) and seen == sorted(seen)


def test_no_chosen_feature_in_the_first_row_group(memory_root, small_row_groups):
    tfio.write_examples(uri := f"{memory_root}/a", {"id": range(5000), "x": [None] * 4999 + [1]})
    for choice in ({"include": "x"}, {"exclude": "id"}):
        for name, rows in (("b.parquet", parquet_rows), ("b", rows_in)):
            tfio.convert(uri, f"{memory_root}/{name}", **choice)
            assert rows(f"{memory_root}/{name}") == [{}] * 4999 + [{"x": [1]}]


@pytest.mark.parametrize("route", ["tfrecord parquet", "parquet tfrecord", "tfrecord tfrecord"])
def test_choosing_features(memory_root, route):
    tfio.convert(write_rows(memory_root), f"{memory_root}/train.parquet")
    source, target = map("{}/{}.{}".format, [memory_root] * 2, ["train", "out"], route.split())
    rows = parquet_rows if target.endswith("parquet") else rows_in
    for options, names in [
        (["--include", "id"], ["id"]),
        (["--exclude", "image/*"], ["id"]),
        (["--include", "i*", "--exclude", "image/a"], ["id", "image/b"]),
    ]:
        assert list(ok("convert", source, target, *options, "--json").json["names"]) == names
        assert rows(target) == [{name: row[name] for name in names} for row in ROWS]
    before = read(target)
    for option in ("--include", "--exclude"):
        assert "no feature matches 'typo'" in fails("convert", source, target, option, "typo")
    assert "no feature to write" in fails("convert", source, target, "--exclude", "*")
    assert "short_names is for models" in fails("convert", source, target, "--short-names")
    assert read(target) == before


def test_a_folder_of_parquet_with_partitions(local_root):
    write_parquet(f"{local_root}/in/year=2020/tag=a%2Fb/part-10.parquet", x=[2])
    write_parquet(f"{local_root}/in/year=2020/tag=a%2Fb/part-9.parquet", x=[1], y=["new"])
    write_parquet(f"{local_root}/in/year=__HIVE_DEFAULT_PARTITION__/tag=7/000000_0", x=[3])
    write_parquet(f"{local_root}/in/_temporary/part-0.parquet", x=[0])
    write(f"{local_root}/in/_SUCCESS", b"")
    seen = []
    tfio.convert(f"{local_root}/in", f"{local_root}/out", progress=lambda *at: seen.append(at))
    assert rows_in(f"{local_root}/out") == [
        {"x": [1], "y": [b"new"], "year": [2020], "tag": [b"a/b"]},
        {"x": [2], "year": [2020], "tag": [b"a/b"]},
        {"x": [3], "tag": [b"7"]},
    ]
    assert seen[0] == (0, seen[-1][0]) and seen[-1][0] == seen[-1][1]
    tfio.convert(f"{local_root}/in", f"{local_root}/out", include="tag")
    assert rows_in(f"{local_root}/out") == [{"tag": [tag]} for tag in (b"a/b", b"a/b", b"7")]
    write(f"{local_root}/in/_delta_log/0.json", b"{}")
    assert "table's log" in fails("convert", f"{local_root}/in", f"{local_root}/out")


def test_a_missing_shard_of_parquet(memory_root):
    shards = [write_parquet(f"{memory_root}/in/a-0000{n}-of-00003.parquet", x=[n]) for n in (0, 1)]
    ok("convert", *shards, target := f"{memory_root}/out.tfrecord")
    assert rows_in(target) == [{"x": [0]}, {"x": [1]}]
    assert "00002-of-00003.parquet: the shard is" in fails("convert", f"{memory_root}/in", target)


@quick_on("local", "s3")
def test_a_failure_leaves_the_old_target(root, small_row_groups):
    good = serialized(root, id=range(5000), x=range(5000))
    changing = write_records(f"{root}/changing", good + serialized(root, id=[0], x=["text"]))
    other = write_records(f"{root}/other", [*good, b"text"])
    write(cut := f"{root}/cut", read(other)[:-1])
    tfio.convert(changing, intact := f"{root}/intact.parquet", include="id")
    write(flipped := f"{root}/flipped.parquet", read(intact).replace(b"\x87\x13", b"\x88\x13", 1))
    write(short := f"{root}/short.parquet", read(intact)[:-9])
    write(table := f"{root}/old.parquet", b"old")
    write(records := f"{root}/old.tfrecord", b"old")
    times = write_parquet(f"{root}/t.parquet", at=pa.array([1], pa.timestamp("ms")))
    before = tree(root)
    for source, target, message in [
        (changing, table, "record 5000: feature 'x' holds bytes"),
        (other, table, "record 5000: it is not a tf.train.Example"),
        (cut, table, "truncated"),
        (cut, records, "truncated"),
        (flipped, records, "checksum"),
        (short, records, "short.parquet: it can't be read as Parquet"),
        (times, records, "column 'at'"),
    ]:
        assert message in fails("convert", source, target)

    def cancel(done, total):
        if done:
            raise OSError("mine")

    for source, target in [(intact, records), (changing, records), (changing, table)]:
        with pytest.raises(OSError, match=r"^mine$"):
            tfio.convert(source, target, include="id", progress=cancel)
    assert tree(root) == before


def test_targets_that_are_mistakes(local_root):
    source, model = write_rows(local_root), tfio.save_checkpoint(f"{local_root}/m/ckpt", {"w": 1})
    table = write_parquet(f"{local_root}/p/a.parquet", x=[1])
    tfio.makedirs(f"{local_root}/s")
    shards = [write_records(f"{local_root}/s/a.tfrecord-{n}-of-3", [b"x"]) for n in range(3)]
    before = tree(local_root)
    for name in ("a.csv", "a.jsonl.gz", "a.safetensors", "a.parquet.gz", "a.tfrecord.zst", "m", ""):
        assert "expected NAME.parquet" in fails("convert", source, f"{local_root}/{name}")
    for name in ("a.parquet", "a.tfrecord"):
        assert "expected NAME.safetensors" in fails("convert", model, f"{local_root}/{name}")
    assert "source itself" in fails("convert", source, f"{local_root}/m/../train.tfrecord")
    assert "source itself" in fails("convert", f"{local_root}/s", shards[1])
    assert "checkpoint" not in fails("convert", f"{local_root}/absent", f"{local_root}/b.parquet")
    assert "one more source" in fails("convert", *shards)
    assert "Parquet already" in fails("convert", table, f"{local_root}/b.parquet")
    assert "a Parquet file" in fails("convert", table, f"{local_root}/b.safetensors")
    assert tree(local_root) == before


@pytest.mark.exhaustive
@pytest.mark.on_disk
def test_memory_does_not_grow_with_the_data(tmp_path):
    code = """
import os, resource, pyarrow, pyarrow.parquet
def run(parts):
    batches = (pyarrow.table({"v": [os.urandom(100_000) for _ in range(10)]}) for _ in range(parts))
    tfio.write_examples("a", batches)
    tfio.inspect("a")
    tfio.convert("a", "b.parquet")
    assert tfio.convert("b.parquet", "a").records == 10 * parts
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
print(run(100), run(400))
"""
    finished = run_python(code, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    small, large = map(int, finished.stdout.split())
    assert large - small < 100e6
