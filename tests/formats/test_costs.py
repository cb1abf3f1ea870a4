"""Hostile files are refused under a cap on memory and time, and large real ones still open."""

import gzip
import json
import os
import re
import shutil
import subprocess
import zlib

import pyarrow
import pytest

import tfio
from tests.formats.crafted import index_of, message, table_of
from tests.loaders import samples
from tests.support import needs
from tfio.cli.main import main
from tfio.formats import limits, records, safetensors, saved_model, slices, table, varint
from tfio.formats.checksum import crc32c, mask
from tfio.formats.entry import TensorEntry

MB = 1 << 20
HEADER = (b"", message("BundleHeader", num_shards=1))
HUGE = 1 << 40


def field(number, *parts):
    body = b"".join(parts)
    return varint.encode(number << 3 | 2) + varint.encode(len(body)) + body


def framed(header):
    return len(header).to_bytes(8, "little") + header


def snappy(block):
    return table_of(pyarrow.compress(block + bytes(4), "snappy", asbytes=True), 1)


def one_entry(value):
    return table.encode([HEADER, (b"t", value)])


def zeros_record(ending):
    """A gzip file of one record of 400 MiB, made of many streams since that is quick."""
    zeros, crc = bytes(4 * MB), 0
    for _ in range(100):
        crc = crc32c(zeros, crc)
    length = (400 * MB).to_bytes(8, "little")
    footer = {"whole": mask(crc).to_bytes(4, "little"), "cut": b"", "wrong": bytes(4)}[ending]
    start = gzip.compress(length + records.encode(length)[-4:])
    return start + gzip.compress(zeros) * 100 + gzip.compress(footer)


def repeated_piece():
    name, shape = b"n" * MB, message("Shape", dim=[{"size": 0}])
    whole = message("BundleEntry", dtype=1, shape=shape, slices=[{"extent": [{}]}] * 50_000)
    piece = (slices.key(name, [(0, -1)]), message("BundleEntry", dtype=1, shape=shape))
    others = [(b"z%d" % number, b"") for number in range(50_000)]
    return table.encode([HEADER, (name, whole), piece, *others])


def v1_of(meta, values=b""):
    return table.encode([(b"", field(1, meta)), (slices.key(b"t", []), values)])


def bundle_of(**entries):
    return {"c.index": index_of(entries), "c.data-00000-of-00001": 1 << 20}


def v1_declaring(dtype, size):
    tensor = {"name": b"t", "type": dtype, "shape": {"dim": [{"size": size}]}}
    meta = message("V1Value", meta={"tensor": [tensor | {"slice": [{"extent": [{}]}]}]})
    return {"c.ckpt": table.encode([(b"", meta), (slices.key(b"t", [(0, -1)]), b"")])}


def safetensors_of(header):
    return {"model.safetensors": len(header).to_bytes(8, "little") + header}


def long_shared_keys():
    first = b"\0" + varint.encode(1 << 20) + b"\0" + b"k" * (1 << 20)
    rest = (varint.encode(1 << 20) + b"\3\0" + i.to_bytes(3) for i in range(50_000))
    return table_of(first + b"".join(rest) + bytes(4))


SCALAR = field(1, message("V1Tensor", name=b"t", type=1, slice=[{}]))
PB, TEXT, WEIGHTS = "saved_model.pb", "saved_model.pbtxt", "model.safetensors"
LIMIT, MEMORY = "LimitError: .*past the limit", "ResourceExhaustedError: .*not enough memory"
COSTLY = {
    "meta graphs": (PB, lambda: b"\x12\0" * 600_000, LIMIT),
    "axes of inputs": (
        PB,
        lambda: field(2, field(5, field(2, field(1, field(2, field(3, b"\x12\0" * MB)))))),
        LIMIT,
    ),
    "nodes": (PB, lambda: field(2, field(2, b"\x0a\0" * 12_000_000)), MEMORY),
    "signatures": (PB, lambda: field(2, b"\x2a\0" * 2_000_000), LIMIT),
    "asset name": (
        PB,
        lambda: b"\x08\x01" + field(2, field(6, field(2, b"ab/" * 8 * MB))),
        "DataL.*not a file",
    ),
    "objects": ("object_graph", lambda: b"\x0a\0" * 4_000_000, LIMIT),
    "one line": ("checkpoint", lambda: b"a:1 " * 200_000, LIMIT),
    "text fields": ("checkpoint", lambda: b"a:1 " * 1_400_000, LIMIT),
    "short lines": ("checkpoint", lambda: b"a:1\n" * 1_400_000, LIMIT),
    "lists of numbers": (TEXT, lambda: (b"a:[%s1]\n" % (b"1," * 4000)) * 400, LIMIT),
    "adjacent strings": (TEXT, lambda: b"a:" + (b'""' * 4000 + b"\n") * 400, LIMIT),
    "spaces": ("checkpoint", lambda: b" " * 15 * MB, LIMIT),
    "backslashes": (TEXT, lambda: b'meta_graphs{a:"%s"}' % (b"\\" * 8 * MB), LIMIT),
    "short runs of backslashes": (TEXT, lambda: b'a:"%s"\n' % (b"\\" * 8000) * 500, LIMIT),
    "text": (TEXT, lambda: b"some_field:1\n" * 2 * MB, LIMIT),
    "constant": (TEXT, lambda: b'meta_graphs {\n s: "%s"\n}' % (b"\\" * 8 * MB), "loaded"),
    "escapes": ("checkpoint", lambda: b'model_checkpoint_path:"%s"' % (b"\\n" * 7 * MB), LIMIT),
    "json lists": (WEIGHTS, lambda: framed(b'{"a":[' + b"[]," * 8_000_000 + b"0]}"), MEMORY),
    "json in utf-16": (
        f"{WEIGHTS}.index.json",
        lambda: ('{"\u2200":[' + "{}," * 4_000_000 + "0]}").encode("utf-16"),
        f"{MEMORY}|DataL.*no weight_map",
    ),
    "packed entries": (
        "c.index",
        lambda: snappy(b"".join(b"\0\3\0" + n.to_bytes(3) for n in range(500_000))),
        "DataL.*no header",
    ),
    "packed index": ("c.index", lambda: table_of(varint.encode(90 * MB) + bytes(3 * MB), 1), LIMIT),
    "blocks": (
        "c.index",
        lambda: table_of(
            bytes(MB),
            index=b"".join(b"\0\0\4" + varint.encode(20_000 + 5 * n) + b"\0" for n in range(30_000))
            + bytes(4),
        ),
        "DataL.*checksum",
    ),
    "entry": ("c.index", lambda: one_entry(b"\x3a\0" * 12_000_000), LIMIT),
    "shape": ("c.index", lambda: one_entry(field(2, b"\x12\0" * MB)), LIMIT),
    "axes": (
        "c.index",
        lambda: one_entry(field(2, b"\x12\0" * 32) + b"\x3a\0" * 100_000),
        "LimitError.*axes in all pieces",
    ),
    "repeated piece": ("c.index", repeated_piece, "DataL.*listed twice"),
    "v1 tensors": ("c.ckpt", lambda: v1_of(b"\x0a\0" * 8_000_000), f"{LIMIT}|{MEMORY}"),
    "v1 names": ("c.ckpt", lambda: v1_of(field(1, field(1, b"n" * MB), b"\x22\0" * 9999)), LIMIT),
    "v1 nulls": ("c.ckpt", lambda: v1_of(field(1, field(1, bytes(6 * MB)), b"\x22\0")), "DataL"),
    "v1 runs": (
        "c.ckpt",
        lambda: v1_of(SCALAR, field(2, field(3, b"\x2a\0" * 5 * MB))),
        f"{LIMIT}|{MEMORY}",
    ),
    "cut record": ("r.gz", lambda: zeros_record("cut"), "DataL.*truncated"),
    "wrong record": ("r.gz", lambda: zeros_record("wrong"), "DataL.*do not match"),
    "whole record": ("r.gz", lambda: zeros_record("whole"), "ResourceExhaustedError.*a record"),
}
if not needs.WHOLE_SUITE:  # Each takes a second or two, and is much like another.
    for case in (
        *("cut record", "whole record", "json in utf-16", "json lists", "v1 tensors", "v1 runs"),
        *("signatures", "text fields", "adjacent strings", "backslashes", "escapes", "spaces"),
        *("packed entries", "asset name"),
    ):
        del COSTLY[case]

# A number stands for a sparse file of that size.
DECLARING = {
    "index size": (lambda: {"c.index": 1 << 30}, "past the limit"),
    "snappy": (
        lambda: {"c.index": table_of(varint.encode(1 << 31) + b"\0a", 1)},
        "can't decompress",
    ),
    "shared keys": (lambda: {"c.index": long_shared_keys()}, "malformed"),
    "shards": (lambda: {"c.index": index_of({}, 2**31 - 1)}, "past the limit"),
    "rank": (lambda: bundle_of(t=TensorEntry("int8", (1,) * 33, 0, 0, 1, 0)), "rank is 33"),
    "shape": (lambda: bundle_of(t=TensorEntry("int8", (0, HUGE, HUGE), 0, 0, 0, 0)), "impossible"),
    "tensor size": (lambda: bundle_of(t=TensorEntry("int8", (HUGE,), 0, 0, HUGE, 0)), "truncated"),
    "size for shape": (lambda: bundle_of(t=TensorEntry("int8", (HUGE,), 0, 0, 1, 0)), "takes"),
    "strings": (lambda: bundle_of(t=TensorEntry("string", (HUGE,), 0, 0, 9, 0)), "can't fit"),
    "same bytes": (
        lambda: bundle_of(
            **{f"t{i}": TensorEntry("int8", (1 << 20,), 0, 0, 1 << 20, 0) for i in range(5000)}
        ),
        "other tensors too",
    ),
    "v1 floats": (lambda: v1_declaring(1, HUGE), "bytes are stored"),
    "v1 strings": (lambda: v1_declaring(7, HUGE), "elements are stored"),
    "state file": (lambda: {"checkpoint": 1 << 30}, "past the limit"),
    "state nesting": (lambda: {"checkpoint": b"a{\n" * 1_000_000}, "nesting"),
    "model": (lambda: {"saved_model.pb": 1 << 31}, "past the limit"),
    "text model": (lambda: {"saved_model.pbtxt": 1 << 30}, "past the limit"),
    "text nesting": (lambda: {"saved_model.pbtxt": b"a<" * 2000 + b">" * 2000}, "nesting"),
    "header": (lambda: {"model.safetensors": HUGE.to_bytes(8, "little") + b"{}"}, "truncated"),
    "json nesting": (lambda: safetensors_of(b'{"a":' + b"[" * 1_000_000), "not valid JSON"),
    "offsets": (
        lambda: safetensors_of(
            b'{"t":{"dtype":"U8","shape":[%d],"data_offsets":[0,%d]}}' % (HUGE, HUGE)
        ),
        "truncated",
    ),
    "weight map": (lambda: {"model.safetensors.index.json": 1 << 30}, "past the limit"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    base = tmp_path_factory.mktemp("costs")
    folders = {case: {name: make()} for case, (name, make, _) in COSTLY.items()}
    for case, files in (folders | {case: make() for case, (make, _) in DECLARING.items()}).items():
        (base / case).mkdir()
        for name, content in files.items():
            (base / case / name).write_bytes(b"" if isinstance(content, int) else content)
            if isinstance(content, int):
                os.truncate(base / case / name, content)
    output = subprocess.check_output(samples.python("tests.formats.capped", base))
    shutil.rmtree(base)
    return dict(map(json.loads, output.splitlines()))


# One test, so that a parallel run makes the files only once.
def test_hostile_files_are_refused_within_the_caps(outcomes):
    expected = {case: pattern for case, (_, _, pattern) in COSTLY.items()}
    for case, (_, problem) in DECLARING.items():
        expected[case] = f"(DataLoss|Limit)Error: .*/{case}/.*{problem}"
    found = {case: outcomes.get(case, "killed") for case in expected}
    assert {c: found[c][:300] for c in found if not re.match(expected[c], found[c])} == {}


def test_graph_nodes_are_not_list_items():
    node = field(1, field(1, b"dense/kernel"), field(2, b"VarHandleOp"))
    model = field(2, field(2, node * (limits.ITEMS + 1)), field(3))
    assert saved_model.decode_meta_graphs(model, text=False)[0].has_variables


def test_tensors_may_be_named_like_the_fields_that_describe_them():
    names = ["dtype", "shape", "data_offsets", *map(str, range(100))]
    text = safetensors.encode_json([(n, "int8", (1, 1)) for n in names], {"dtype": '"[{,' * 99})
    start = safetensors.encode_header(text)
    spaced = json.dumps(json.loads(start[8:]), indent=2, sort_keys=True).encode()
    for header in (start[8:], spaced):
        assert list(safetensors.decode_header(header, 8 + len(header) + len(names))[0]) == names


@pytest.mark.parametrize("step", [7, 5000, 1 << 20])
def test_records_that_are_verified_first_are_read_whole(monkeypatch, step):
    monkeypatch.setattr(records, "_TRUSTED_BYTES", 100)
    noise = samples.sample("uint8", (70_000,)).tobytes()
    payloads = [b"a", noise, bytes(3 * MB), noise[:101], b"", noise[::-1]]
    parts = [records.encode(payload) for payload in payloads]
    parts.insert(2, parts[1][:-4] + bytes(4))
    stored = zlib.compress(b"".join(parts[:4])) + zlib.compress(b"".join(parts[4:]))
    chunks = (stored[start : start + step] for start in range(0, len(stored), step))
    problems = []
    runs = records.runs(chunks, len(stored), "zlib", problems.append)
    assert [record for run in runs for record in run.payloads()] == payloads
    assert [str(problem)[:8] for problem in problems] == ["record 2"]


def test_the_limit_on_bad_records():
    stored = zlib.compress((records.encode(b"")[:-4] + bytes(4)) * 100_001)
    with pytest.raises(tfio.DataLossError, match="more than 100,000 records are bad"):
        list(records.runs([stored], len(stored), "zlib", lambda problem: None))


@pytest.mark.parametrize(
    "name, content",
    [
        (TEXT, b"a:1 " * 5000),
        ("checkpoint", b"a:1 " * 5000),
        ("c.index", index_of({"t": TensorEntry("int8", (1,) * 33, 0, 0, 1, 0)})),
        (WEIGHTS, b"version https://git-lfs.github.com/spec/v1\n"),
    ],
    ids=["text model", "state file", "rank", "another format"],
)
@pytest.mark.parametrize("command", ["verify", "inspect", "diff", "convert", "publish"])
def test_no_command_calls_a_limit_or_another_format_damage(
    tmp_path, capsys, command, name, content
):
    (folder := tmp_path / "model").mkdir()
    (folder / name).write_bytes(content)
    second = {"diff": folder, "convert": tmp_path / "out.npz", "publish": tmp_path / "base"}
    assert main([command, str(folder), *([str(second[command])] if command in second else [])]) == 2
    shown = "".join(capsys.readouterr()).replace(str(tmp_path), "")
    assert "damage" not in shown
    # To convert, a model needs variables, which this one lacks.
    assert re.search("past the limit|Git LFS", shown) or (command, name) == ("convert", TEXT)
