"""`tfio index`: what it stores, and that only a valid index is ever used."""

import os
import random

import pytest

import tfio
from tests.cli.running import fails, ok
from tests.formats.matrix import quick_on
from tests.records.framed import framed, random_payloads, save
from tests.support import forks
from tests.support.files import read, tree, write
from tests.support.proxy import s3_error
from tests.tools.models import make_model
from tfio.formats import record_index
from tfio.plugin import Context

PAYLOADS = random_payloads(random.Random(0), 300, 0, 10, 100)


def reads_right(uri, payloads, **options):
    records = tfio.open_records(uri, **options)
    shares = [record for w in range(3) for record in tfio.read_records(uri, shard=(w, 3))]
    return records.__getitems__(range(len(records))[::-1])[::-1] == payloads == shares


def scanned(uri, **options):
    """Whether opening reads more than headers."""
    with Context():  # whose cache is empty
        tfio.open_records(uri, **options)
        return tfio.stats().bytes_read > 1000


def test_the_command(local_root):
    save(f"{local_root}/a", PAYLOADS), save(f"{local_root}/b", [])
    assert ok("index", f"{local_root}/a").out == "indexed 300 records in 1 file\n"
    files = [
        {
            "uri": f"{local_root}/{name}",
            "index": f"{local_root}/.tfio-index/{name}.offsets",
            "records": count,
            "written": name == "b",
        }
        for name, count in (("a", 300), ("b", 0))
    ]
    assert ok("index", local_root, "--json").json == {"records": 300, "files": files}
    assert ok("index", local_root).out == "indexed 300 records in 2 files (2 up to date)\n"
    assert "absent" in fails("index", f"{local_root}/absent")


def test_a_file_at_the_top_of_memory(memory_root):
    with tfio.RecordWriter(memory_root) as writer:
        writer.write(b"x")
    assert [tfio.index_records(memory_root)[0].written for _ in "12"] == [True, False]


def test_progress(local_root):
    save(f"{local_root}/a", PAYLOADS), save(f"{local_root}/b", PAYLOADS)
    calls, size = [], 2 * len(framed(PAYLOADS))
    tfio.index_records(local_root, progress=lambda *call: calls.append(call))
    assert (calls[0], calls[-1]) == ((0, size), (size, size))


STORED = (
    "7466696f2d696478010000000403020123000000000000000200000000000000"
    "000102030405060708090a0b0c0d0e0f0deabcaa"
    "000000000000000013000000000000002300000000000000ef347479"
)


def test_the_format_stays():
    header = record_index.Header(0x01020304, 35, 2, bytes(range(16)))
    assert b"".join(record_index.encode(header, [0, 19, 35])).hex() == STORED
    data = bytes.fromhex(STORED)
    assert record_index.decode_header(data, len(data)) == header
    assert record_index.decode_block(header, 0, data[52:]) == (0, 19, 35)


def test_opening_takes_a_look_at_each_file_and_its_index(proxy):
    for number in range(3):
        save(f"{proxy.root}/{number}", PAYLOADS)
    tfio.index_records(proxy.root)
    proxy.log.clear()
    assert len(tfio.open_records(f"{proxy.root}/")) == 900
    of_files = [r for r in proxy.log if r.path.removesuffix(".offsets")[-2:] in ("/0", "/1", "/2")]
    assert (
        sorted((r.method, r.bytes_down) for r in of_files) == [("GET", 52)] * 3 + [("HEAD", 0)] * 3
    )


@quick_on("local", "memory", "s3")
def test_a_stale_index_is_not_used_and_is_replaced(root, caplog):
    save(uri := f"{root}/a", PAYLOADS)
    tfio.index_records(uri)
    assert reads_right(uri, PAYLOADS) and "tfio index" not in caplog.text
    assert reads_right(uri, save(uri, PAYLOADS[::-1])) and "tfio index" in caplog.text
    assert [tfio.index_records(uri)[0].written for _ in "12"] == [True, False]


def test_nor_after_a_rewrite_in_place_with_the_same_size_and_time(local_root):
    save(path := f"{local_root}/a", [bytes(20), bytes(20)])
    tfio.index_records(path)
    status = os.stat(path)
    with open(path, "r+b") as file:
        file.write(framed(others := [b"", b"", bytes(24)]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert os.stat(path).st_size == status.st_size and reads_right(path, others)


def test_it_survives_a_copy_to_a_store_that_keeps_checksums(local_root, minio_root):
    save(f"{local_root}/a", PAYLOADS), save(f"{local_root}/big", [bytes(1 << 20)] * 20)
    ok("index", local_root)
    ok("cp", "-r", local_root, f"{minio_root}/copy")
    assert not scanned(f"{minio_root}/copy") and reads_right(f"{minio_root}/copy/a", PAYLOADS)
    save(f"{minio_root}/copy/a", PAYLOADS[::-1])
    assert scanned(f"{minio_root}/copy/a")


def test_a_damaged_index_is_not_used_and_is_replaced(memory_root):
    save(uri := f"{memory_root}/a", PAYLOADS)
    whole = read(place := tfio.index_records(uri)[0].index)
    places = [*range(0, 56, 3), *range(56, len(whole), 211), len(whole) - 1]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    swapped = whole[:52] + whole[1088:2124] + whole[52:1088] + whole[2124:]
    for damaged in [*flipped, swapped, b"", whole[:30], whole[:-1], whole + b"x"]:
        write(place, damaged)
        assert reads_right(uri, PAYLOADS)
        assert tfio.index_records(uri)[0].written and read(place) == whole


def test_an_index_may_go_while_it_is_in_use(local_root):
    save(f"{local_root}/a", PAYLOADS)
    tfio.index_records(local_root)
    records = tfio.open_records(local_root)
    tfio.rmtree(f"{local_root}/.tfio-index")
    assert records[200] == PAYLOADS[200]


def forge(uri, offsets, **changes):
    """Give the file an index with these offsets and valid checksums."""
    data = read(place := tfio.index_records(uri)[0].index)
    header = record_index.decode_header(data, len(data))._replace(**changes)
    pieces = record_index.encode(header, offsets)
    write(place, b"".join(pieces) if offsets else next(pieces))


@pytest.mark.parametrize(
    ("offsets", "count"),
    [([], 1 << 60), ([], 0), ([], 4), ([0, 90, 30, 78], 3), ([0, 26, 1 << 63, 78], 3)],
)
def test_an_impossible_index_is_not_used(memory_root, offsets, count, caplog):
    payloads = save(uri := f"{memory_root}/a", [bytes(10)] * 3)
    forge(uri, offsets, records=count)
    assert reads_right(uri, payloads) and "tfio index" in caplog.text


@pytest.mark.parametrize("offsets", [[0, 78], [0, 20, 52, 78], [0, 16, 32, 52, 78]])
def test_a_lying_index_gives_no_wrong_record(memory_root, offsets):
    payloads = save(uri := f"{memory_root}/a", [bytes(10)] * 3)
    forge(uri, offsets, records=len(offsets) - 1)
    with pytest.raises(tfio.DataLossError, match=r"a\.offsets; delete that"):
        tfio.open_records(uri)[0]
    assert [r for w in range(4) for r in tfio.read_records(uri, shard=(w, 4))] == payloads


def test_an_index_that_may_not_be_read_is_done_without(proxy):
    save(uri := f"{proxy.root}/a", PAYLOADS)
    proxy.rule = lambda r: s3_error(403, "AccessDenied") if ".tfio-index" in r.path else None
    assert reads_right(uri, PAYLOADS)
    assert "--index-dir" in fails("index", uri)


def test_a_folder_of_indexes_keeps_files_of_one_name_apart(s3_root, tmp_path):
    both = {f"{s3_root}/x/a": PAYLOADS, f"{s3_root}/y/a": PAYLOADS[::-1]}
    for uri, payloads in both.items():
        save(uri, payloads)
    ok("index", *both, "--index-dir", folder := tmp_path / "new" / "indexes")
    assert len(os.listdir(folder)) == 2 and set(tree(s3_root)) == {"x/a", "y/a"}
    for uri, payloads in both.items():
        assert not scanned(uri.replace("s3:", "s3a:"), index_dir=folder) and scanned(uri)
        assert reads_right(uri, payloads, index_dir=folder)


def test_read_only_data_needs_a_folder_of_indexes(local_root, http_server, tmp_path):
    save(f"{local_root}/a b", PAYLOADS)
    url = f"{http_server(local_root)}/a%20b"
    assert "--index-dir" in fails("index", url)
    assert "hush" not in ok("index", f"{url}?sig=hush", "--index-dir", tmp_path, "--json").out
    assert not scanned(f"{url}?sig=renewed", index_dir=tmp_path)


def test_the_report_shows_no_secret(local_root, http_server, tmp_path):
    save(f"{local_root}/train", PAYLOADS)
    shown = repr(tfio.index_records(f"{http_server(local_root)}/train?sig=hush", tmp_path))
    assert "/train" in shown and "hush" not in shown


@pytest.mark.parametrize("name", ["index_records", "verify", "inspect", "convert"])
def test_records_are_not_taken_for_the_names_of_files(local_root, name):
    save(uri := f"{local_root}/train", [b"a record"])
    target = [f"{local_root}/copy.parquet"] if name == "convert" else []
    with pytest.raises(tfio.InvalidArgumentError, match="name the files"):
        getattr(tfio, name)(tfio.open_records(uri), *target)


def test_other_tools_pass_over_indexes(local_root):
    save(f"{local_root}/train-00000-of-00001", PAYLOADS)
    before = [ok(command, local_root, "--json").json for command in ("verify", "inspect")]
    ok("index", local_root)
    assert [ok(command, local_root, "--json").json for command in ("verify", "inspect")] == before
    assert list(tfio.read_records(local_root)) == PAYLOADS


def test_a_published_version_stays_as_it_was(local_root):
    make_model(f"{local_root}/model", 1)
    for name in ("early", "late"):
        save(f"{local_root}/model/data/{name}", PAYLOADS)
    ok("index", f"{local_root}/model/data/early")
    ok("publish", f"{local_root}/model", f"{local_root}/base")
    version = tfio.list_versions(f"{local_root}/base")[0].uri
    assert "--index-dir" in fails("index", f"{version}/data/late")
    ok("index", f"{version}/data", "--index-dir", f"{local_root}/indexes")
    assert tfio.verify(version).ok


def test_tensorflows_patterns_match_no_index(local_root):
    save(name := f"{local_root}/train-00000-of-00001.tfrecord", PAYLOADS)
    tfio.index_records(local_root)
    code = f"""
import tensorflow as tf
for pattern in ("train-*", "*.tfrecord", "*.tfrecord*", "*-of-*"):
    assert tf.io.gfile.glob("{local_root}/" + pattern) == [{name!r}], pattern
"""
    forks.TENSORFLOW.run("-c", code, check=True)
