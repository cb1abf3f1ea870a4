import random

import pytest

import tfio
from tests.cli.running import fails, ok
from tests.support.files import read, write
from tests.tools.tables import serialized, write_records


@pytest.fixture
def uri(memory_root):
    return f"{memory_root}/train"


def test_values_are_legible(uri):
    table = {
        "ids": [list(range(1000)), []],
        "image": [b"\xff\xd8\xff" + bytes(2000), b"\xfe"],
        "score": [0.1, None],
        "steps": [[[1.5], []], None],
        "text\n": ["é\x1b[2J", "ab" * 100],
    }
    tfio.write_examples(uri, table)
    assert ok("head", uri).out.splitlines() == [
        "record 0",
        f"  ids     int64    [{', '.join(map(str, range(21)))}, ... 979 more]",
        "  image   bytes    <JPEG image, 2.0 kB>",
        "  score   float32  0.1",
        "  steps   float32  [[1.5], []]",
        r"  text\n  bytes    'é\x1b[2J'",
        "record 1",
        "  ids     int64  []",
        "  image   bytes  <binary, 1 B>",
        rf"  text\n  bytes  '{'ab' * 36}'... (200 characters)",
    ]
    assert ok("head", uri, "-n1", "--columns", "score,typo").out.split() == [
        *("record", "0", "score", "float32", "0.1", "typo", "(missing)")
    ]


def test_json_is_whole_and_exact(uri):
    url = "https://example.com/?q=" + "x" * 100
    tfio.write_examples(uri, {"f": [[0.1, float("nan")]], "b": [[b"\xff", url.encode()]]})
    features = {"b": [{"base64": "/w=="}, url], "f": [0.1, "nan"]}
    assert ok("head", uri, "--json").json == [{"features": features}]
    assert ok("head", uri, "--json", "-n", 0).json == []


def test_odd_records_hide_no_others(memory_root):
    write_records(f"{memory_root}/a", [b"plain text", b""], "gzip")
    records = serialized(memory_root, x=[1]) + serialized(memory_root, x=["one", "unseen"])
    write_records(f"{memory_root}/b", records)
    assert ok("head", memory_root, "-n", 4).out.splitlines() == [
        "record 0: it is not a tf.train.Example or SequenceExample",
        "  'plain text'",
        "record 1: no features",
        *("record 2", "  x  int64  1", "record 3", "  x  bytes  'one'"),
    ]
    assert ok("head", memory_root, "--json").json[0]["record"] == "plain text"


def test_damage_counts_only_where_it_is_shown(uri):
    tfio.write_examples(uri, {"x": [1, 2, 3]})
    write(uri, read(uri)[:-1])
    assert len(ok("head", uri, "-n", 2, "--json").json) == 2
    assert "record 2" in fails("head", uri)
    write(uri, b"PAR1\x15" + bytes(99))
    assert "a Parquet file" in fails("head", uri)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_only_the_start_is_fetched(proxy, compression):
    table = {"image": [random.Random(n).randbytes(50_000) for n in range(60)]}
    for name in "ab":
        tfio.write_examples(f"{proxy.root}/{name}", table, compression)
    for uri in (proxy.root, f"{proxy.root}/a"):
        proxy.log.clear()
        assert ok("head", uri, "-n", 3).out.count("<binary, 50.0 kB>") == 3
        assert sum(request.bytes_down for request in proxy.log) < 300_000
