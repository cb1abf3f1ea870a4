import gc
import gzip
import random
import struct
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import tfio
from tests.cli.running import ok, run
from tests.formats.matrix import quick_on, quick_only
from tests.support import corpus, forks
from tests.support.files import read
from tfio.formats import records
from tfio.formats.checksum import masked_crc32c

SMALL = [b"abc", b"", b"\0" * 40, b"the last record"]
COMPRESSIONS = [None, "gzip", "zlib"]


def save(uri, items, compression=None):
    with tfio.RecordWriter(uri, compression) as writer:
        for item in items:
            writer.write(item)
    return read(uri)


def header(length):
    return struct.pack("<QI", length, masked_crc32c(struct.pack("<Q", length)))


def until_damage(data, chunk=1 << 20):
    """The records that come out, and the error that ends them, if any."""
    found = []
    chunks = (data[start : start + chunk] for start in range(0, len(data), chunk))
    try:
        for each in records.runs(chunks, len(data), records.compression_of(data[:12])):
            found += each.payloads()
    except tfio.DataLossError as error:
        return found, str(error)
    return found, None


@pytest.mark.parametrize("name", corpus.items("tfrecord"))
@quick_on("local")
def test_corpus(name, root):
    uri, expected = corpus.target(name, corpus.upload(name, root)), corpus.expected(name)["records"]
    assert corpus.digest_of_strings(tfio.read_records(uri)) == expected["sha256"]
    facts = ok("inspect", uri, "--json").json
    assert facts["records"] == expected["count"] == ok("verify", uri, "--json").json["records"]
    assert (facts["compression"] or "").upper() == (expected["compression"] or "")


def test_the_bytes_of_one_record(tmp_path):
    assert save(tmp_path / "a", [b"abc"]).hex() == "0300000000000000b099490e6162636e57f121"


@pytest.mark.parametrize("compression", COMPRESSIONS)
@quick_on("local", "s3")
def test_round_trip(compression, root):
    for items in ([], [*SMALL, random.Random(0).randbytes(1_500_000), bytes(3 << 20), b"end"]):
        save(f"{root}/a", items, compression)
        assert list(tfio.read_records(f"{root}/a")) == items


@pytest.mark.parametrize("seed", quick_only(range(20), *range(5)))
def test_any_records_in_any_chunks(seed, tmp_path):
    rng = random.Random(seed)
    items = [rng.randbytes(rng.choice([0, 1, 12, 300])) for _ in range(rng.randrange(30))]
    data = save(tmp_path / "a", items, rng.choice(COMPRESSIONS))
    assert until_damage(data, rng.choice([1, 2, 7, 16, 100])) == (items, None)


@pytest.mark.parametrize("length", [0x8B1F, 0x088B1F, 0x9C78])
def test_a_length_that_looks_like_a_magic_number(length, tmp_path):
    save(tmp_path / "a", [bytes(length)])
    assert list(tfio.read_records(tmp_path / "a")) == [bytes(length)]


def test_a_record_file_that_begins_like_safetensors_or_a_state_file(tmp_path):
    length = next(n for n in range(10_000) if header(n)[8:9] == b"{")
    for record in (bytes(length), b"model_checkpoint_path"):
        save(tmp_path / "a", [record])
        assert ok("verify", tmp_path / "a", "--json").json["records"] == 1


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_joined_streams_are_all_read_and_trailing_garbage_is_reported(compression, tmp_path):
    data = save(tmp_path / "a", SMALL, compression)
    assert until_damage(data * 2) == (SMALL * 2, None)
    assert until_damage(data + b"garbage")[1]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_every_flipped_bit_is_noticed_or_harmless(compression, tmp_path):
    data = save(tmp_path / "a", SMALL, compression)
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        found, error = until_damage(bytes(damaged))
        assert found == SMALL[: len(found)]
        assert error or (compression and found == SMALL)  # such as the time in a gzip header


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_every_truncation_is_reported(compression, tmp_path):
    data = save(tmp_path / "a", SMALL, compression)
    for size in range(1, len(data)):
        found, error = until_damage(data[:size])
        assert found == SMALL[: len(found)]
        between_records = data[:size] == b"".join(map(records.encode, found))
        assert between_records or ("truncated" in error and "offset" in error)


def test_the_error_names_file_record_and_offset(tmp_path):
    (tmp_path / "a").write_bytes(save(tmp_path / "a", SMALL)[:40])
    with pytest.raises(tfio.DataLossError, match=f"{tmp_path}/a: record 2 at offset 35: truncated"):
        list(tfio.read_records(tmp_path / "a"))


def test_verify_goes_on_past_bad_payloads(tmp_path):
    data = bytearray(save(tmp_path / "a", SMALL))
    data[13] ^= 1
    data[50] ^= 1
    (tmp_path / "a").write_bytes(data[:-1])
    result = run("verify", tmp_path / "a", "--json")
    places = [damage["problem"].split(":")[0] for damage in result.json["damage"]]
    assert places == ["record 0 at offset 0", "record 2 at offset 35", "record 3 at offset 91"]
    assert result.status == 1


@pytest.mark.parametrize(
    ("compress", "length", "problem"),
    [
        (bytes, 1 << 62, "truncated"),
        (bytes, 1 << 30, "truncated"),
        (gzip.compress, 1 << 31, "past the limit"),
        (zlib.compress, 1 << 30, "truncated"),
    ],
)
def test_a_declared_length_allocates_nothing(compress, length, problem, tmp_path):
    (tmp_path / "a").write_bytes(compress(header(length) + bytes(20 << 20)))
    tracemalloc.start()
    try:
        with pytest.raises(tfio.DataLossError, match=problem):
            next(tfio.read_records(tmp_path / "a"))
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_requests_grow_with_bytes_and_not_with_records(proxy):
    counts = []
    for number in (2, 20_000):
        save(f"{proxy.root}/{number}", [bytes(4_000_000 // number - 16)] * number)
        proxy.log.clear()
        assert sum(1 for _ in tfio.read_records(f"{proxy.root}/{number}")) == number
        counts.append(len(proxy.log))
    assert counts[0] == counts[1] <= 8


def test_a_missing_file_raises_before_iteration(tmp_path):
    with pytest.raises(tfio.NotFoundError):
        tfio.read_records(tmp_path / "absent")


@pytest.mark.parametrize("compression", [None, "gzip"])
@quick_on("local", "s3")
def test_a_failure_leaves_the_old_file(compression, root):
    before = save(f"{root}/a", SMALL)
    with pytest.raises(TypeError):
        save(f"{root}/a", [b"fine", "text"], compression)
    with pytest.raises(tfio.InvalidArgumentError, match="snappy"):
        tfio.RecordWriter(f"{root}/a", "snappy")
    gc.collect()
    assert read(f"{root}/a") == before


def test_threads_share_a_writer_and_any_buffer_is_taken(tmp_path):
    rows = numpy.random.default_rng(0).integers(0, 9, (200, 4000))[:, ::2]
    with tfio.RecordWriter(tmp_path / "a", "gzip") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.write, rows))
    assert sorted(tfio.read_records(tmp_path / "a")) == sorted(row.tobytes() for row in rows)
    writer.close()
    with pytest.raises(tfio.FailedPreconditionError):
        writer.write(b"late")


def test_a_writer_that_is_never_closed_is_finished_unless_the_program_crashes(tmp_path):
    tfio.RecordWriter(tmp_path / "dropped", "gzip").write(b"x")
    code = "import tfio, sys; w = tfio.RecordWriter(sys.argv[1], 'gzip'); w.write(b'x')"
    for name, ending in [("exited", ""), ("crashed", "; 1 / 0")]:
        forks.PYTHON.run("-c", code + ending, tmp_path / name)
    found = {file.name: list(tfio.read_records(file)) for file in tmp_path.iterdir()}
    assert found == {"dropped": [b"x"], "exited": [b"x"]}
