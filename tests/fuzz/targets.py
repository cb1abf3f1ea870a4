"""One function for each parser. Each takes any bytes, and may raise only what is in REFUSALS.

Inputs get valid checksums where they would otherwise stop at the first one.
"""

import fnmatch
import math
import re

import safetensors.numpy

import tfio
from tests.formats.crafted import message, table_of
from tests.fuzz.examples import fuzz_examples, seeds_examples  # noqa: F401
from tests.fuzz.manifest import fuzz_manifest, seeds_manifest  # noqa: F401
from tests.fuzz.record_index import fuzz_record_index, seeds_record_index  # noqa: F401
from tests.fuzz.records import fuzz_records, seeds_records  # noqa: F401
from tests.fuzz.signatures import (  # noqa: F401
    fuzz_signature,
    fuzz_statement,
    seeds_signature,
    seeds_statement,
)
from tests.loaders.packing import KINDS, packed
from tests.loaders.samples import sample, small_model
from tests.support.files import read, write
from tfio.core import glob, uri
from tfio.formats import bundle, messages, slices, table, text
from tfio.formats.entry import Piece, TensorEntry
from tfio.io.read.reader import Reader
from tfio.tensors.archives.members import kind_of, members

REFUSALS = (tfio.DataLossError, tfio.UnimplementedError)
_SEPARATOR = b"\xa5\x5a"
_FOLDER = "memory://fuzz"


def _as_table(data):
    parts = data.split(_SEPARATOR)
    return table.encode(dict(zip(parts[::2], parts[1::2], strict=False)).items())


def _as_input(values):
    return _SEPARATOR.join(part for item in values.items() for part in item)


def _load(location, verify=True):
    checkpoint = tfio.open_checkpoint(location, verify=verify)
    for name, array in checkpoint.read_many().items():
        assert array.shape == checkpoint.tensors[name].shape
        if array.ndim:
            assert checkpoint.read(name, slice(1, 3)).tobytes() == array[1:3].tobytes() or (
                checkpoint.read(name, slice(1, 3)).tolist() == array[1:3].tolist()
            )


def fuzz_table(data):
    kind, body = data[:1], data[1:]
    sealed = {b"r": table_of(body), b"s": table_of(body, 1), b"i": table_of(bytes(4), index=body)}
    found = table.decode(sealed.get(kind, body))
    assert table.decode(table.encode(found.items())) == found


def seeds_table():
    data = table.encode([(b"", b"h"), (b"key1", b"a" * 200), (b"key2", b"")])
    block = data[: table.list_blocks(lambda at, n: data[at : at + n], len(data))[0].size - 5]
    return [b"w" + data, b"r" + block, b"s\x04\x0c\0\0\0\0", b"i\0\1\2k\0\4" + bytes(4)]


def fuzz_bundle(data):
    index, _, shard = data.partition(_SEPARATOR * 3)
    write(f"{_FOLDER}/c.index", _as_table(index))
    write(f"{_FOLDER}/c.data-00000-of-00001", shard)
    try:
        _load(f"{_FOLDER}/c.index", verify=len(data) % 4 == 0)
    except tfio.NotFoundError as error:
        assert "shard is missing" in str(error)


def seeds_bundle():
    arrays = {"a": sample("int16", (2, 3)), "b": sample("int16", (2, 3)), "s": [b"ab", b"", b"c"]}
    prefix = tfio.save_checkpoint(f"{_FOLDER}/seed", arrays)
    values = table.decode(read(f"{prefix}.index"))
    shard = read(
        bundle.shard_name(prefix, 0, bundle.decode_index(read(f"{prefix}.index")).num_shards)
    )
    values[b""] = message("BundleHeader", num_shards=1)
    halves = [[(0, -1), (0, 3)], [(0, -1), (3, 3)]]
    sliced = values | {
        slices.key(b"w", h): values[k] for h, k in zip(halves, (b"a", b"b"), strict=True)
    }
    sliced[b"w"] = message(
        "BundleEntry",
        dtype=5,
        shape=message("Shape", dim=[{"size": 2}, {"size": 6}]),
        slices=[{"extent": [{}, {"start": start, "length": 3}]} for start in (0, 3)],
    )
    del sliced[b"a"], sliced[b"b"]
    return [_as_input(found) + _SEPARATOR * 3 + shard for found in (values, sliced)]


def fuzz_slices(data):
    shape = (4, 3)
    described = messages.parse("BundleEntry", data).slices
    boxes = [slices.box(slices.extents_of(piece), shape) for piece in described]
    slices.check_cover([Piece(at, TensorEntry("int8", size, 0, 0, 0)) for at, size in boxes], shape)
    cells = {(y + i, x + j) for (y, x), (h, w) in boxes for i in range(h) for j in range(w)}
    assert len(cells) == sum(math.prod(size) for _, size in boxes) == math.prod(shape)


def seeds_slices():
    pieces = [{"extent": [{"start": start, "length": 2}, {}]} for start in (0, 2)]
    return [message("BundleEntry", slices=pieces)]


def fuzz_v1(data):
    write(f"{_FOLDER}/v1-00000-of-00001", _as_table(data))
    _load(f"{_FOLDER}/v1-00000-of-00001")


def seeds_v1():
    kinds = {1: {"float_val": [bytes(8)]}, 3: {"int_val": [1, -2]}, 7: {"string_val": [b"a", b""]}}
    tensor = {"name": b"t", "shape": {"dim": [{"size": 2}]}, "slice": [{"extent": [{}]}]}
    return [
        _as_input(
            {
                b"": message("V1Value", meta={"tensor": [tensor | {"type": dtype}]}),
                slices.key(b"t", [(0, -1)]): message("V1Value", data={"data": elements}),
            }
        )
        for dtype, elements in kinds.items()
    ]


def fuzz_safetensors(data):
    header, _, payload = data.partition(_SEPARATOR)
    write(f"{_FOLDER}/m.safetensors", len(header).to_bytes(8, "little") + header + payload)
    _load(f"{_FOLDER}/m.safetensors")


def seeds_safetensors():
    arrays = {name: small_model()[name] for name in ("bias", "step")}
    ours = read(tfio.save_safetensors(f"{_FOLDER}/m.safetensors", arrays))
    files = [safetensors.numpy.save(arrays), ours]
    ends = {data: 8 + int.from_bytes(data[:8], "little") for data in files}
    return [data[8:end] + _SEPARATOR + data[end:] for data, end in ends.items()]


def fuzz_text(data):
    text.parse("SavedModel", data)


def seeds_text():
    return [
        b'meta_graphs { meta_info_def { tags: "s\\303\\251" other: [1, 2] } signature_def {'
        b' key: "k" value { inputs { key: "x" value < dtype: DT_HALF > } } } collection_def { value'
        b' { any_list { value { [type.googleapis.com/tensorflow.AssetFileDef] { filename: "f" }'
        b" } } } } } # comment"
    ]


def fuzz_uri(data):
    text = data.decode(errors="surrogateescape")
    scheme, host, path = uri.split(text)
    assert text.endswith(host + path) and "/" not in host and scheme == scheme.lower()
    assert uri.clean(uri.clean(path)) == uri.clean(path)
    assert uri.scheme_of(uri.parent(text)) == scheme
    assert "/" not in uri.basename(text)
    assert uri.basename(uri.join(text.rstrip("/"), "name")) == "name"
    uri.hide_secrets(text)


def seeds_uri():
    return [b"s3://bucket/a/../b//c", b"https://user:word@host/p?q#f", b"../a", b"file:///"]


def fuzz_glob(data):
    pattern, _, name = data.decode(errors="surrogateescape").replace("/", "").partition("|")
    component = glob.parse(pattern)
    if component.matches(name):
        assert name.startswith(component.prefix)
    if not re.search(r"[\\[]", pattern):
        assert component.matches(name) == fnmatch.fnmatchcase(name, pattern)
    escaped = glob.parse(glob.escape(name))
    assert escaped.is_literal and escaped.prefix == name


def seeds_glob():
    return [b"a*b?c|axxbyc", b"[!a-c\\]]*\\*|d*", b"*a*a*a*b|aaaaaaaa", b"[]-^]|]"]


def fuzz_archive(data):
    write(f"{_FOLDER}/archive", data)
    with Reader.open(f"{_FOLDER}/archive") as file:
        for member in members(file, kind) if (kind := kind_of(file)) else ():
            assert not {"", ".", ".."} & set(member.name.split("/"))
            assert sum(map(len, member.chunks())) == member.size


def seeds_archive():
    return [packed(kind, {"1/a": b"abc" * 9, "é" * 60: b""}) for kind in KINDS]


NAMES = [name.removeprefix("fuzz_") for name in list(globals()) if name.startswith("fuzz_")]


def seeds(name):
    return globals()[f"seeds_{name}"]()


def accepts(name, data):
    try:
        globals()[f"fuzz_{name}"](data)
    except REFUSALS:
        return False
    return True
