"""The checksums that tfio's saves add: any read gives the true values or DataLossError."""

import json
import pickle
import random

import numpy
import pytest
import safetensors.numpy
from numpy import s_

import tfio
from tests.loaders.packing import packed
from tests.loaders.samples import assert_same, exact, sample
from tests.support.files import read, write
from tests.support.flipped_bits import Wire
from tests.support.hedging import without_hedging
from tfio.formats import bundle, messages, safetensors_checksums, table
from tfio.formats.block_crcs import BlockCrcs
from tfio.formats.checksum import crc32c, mask
from tfio.formats.entry import TensorEntry
from tfio.tensors.locate import locate

BLOCK = 64 << 10
SAVES = {"ckpt": tfio.save_checkpoint, "m.safetensors": tfio.save_safetensors}
ARRAYS = {"rows": sample("float32", (300, 1024)), "bias": sample("float32", (9,))}
ROW = 4096
each_format = pytest.mark.parametrize("name", SAVES)


def save(folder, name, arrays=ARRAYS):
    return SAVES[name](f"{folder}/{name}", arrays)


def place(uri, tensor):
    """The file that holds a tensor, and its offset there."""
    source = locate(uri).open()
    entry = source.entries[tensor]
    return source.shard_files()[entry.shard], entry.offset


def flip(uri, tensor, at):
    file, offset = place(uri, tensor)
    data = bytearray(read(file))
    data[offset + at] ^= 1
    write(file, bytes(data))


def header_and_data(uri):
    content = read(uri)
    end = 8 + int.from_bytes(content[:8], "little")
    return content[8:end], content[end:]


def write_safetensors(uri, header, data):
    write(uri, len(header).to_bytes(8, "little") + header + data)


def change_block_crcs(prefix, change):
    """Edit each entry that has them, as a program does that keeps unknown fields."""
    values = table.decode(read(f"{prefix}.index"))
    for key in filter(None, values):
        if (entry := messages.parse("BundleEntry", values[key])).tfio_block_crcs:
            change(entry)
            values[key] = entry.SerializeToString()
    write(f"{prefix}.index", table.encode(values.items()))


def as_tensorflow_saves(folder, arrays=ARRAYS):
    prefix = save(folder, "ckpt", arrays)
    change_block_crcs(prefix, lambda entry: entry.ClearField("tfio_block_crcs"))
    return prefix


@each_format
def test_random_rows_with_a_bit_flipped_on_the_way(s3_root, monkeypatch, name):
    rng, wire, outcomes = random.Random(0), Wire(monkeypatch), []
    arrays = {"aligned": sample("uint8", (8, BLOCK)), "long": sample("uint8", (3000, 1001))}
    for number in range(8):
        dtype, width = rng.choice(["int8", "bfloat16", "float64"]), rng.choice([1, 37, 9001])
        arrays[f"{number}"] = sample(dtype, (rng.randrange(2, 150_000 // width), width), number)
    uri = save(s3_root, name, arrays)
    offsets = {tensor: place(uri, tensor)[1] for tensor in arrays}
    checkpoint = pickle.loads(pickle.dumps(tfio.open_checkpoint(uri)))
    for _ in range(150):
        tensor, array = rng.choice(list(arrays.items()))
        start = rng.randrange(len(array))
        rows = s_[start : start + rng.choice([0, 1, rng.randrange(len(array))])]
        first, size = start * array[0].nbytes, array[rows].nbytes
        wire.flip = offsets[tensor] + rng.choice(
            [first, first + size - 1, rng.randint(first - BLOCK, first + size + BLOCK)]
        )
        if wire.flip < min(offsets.values()):  # A safetensors header has been read already.
            wire.flip = None
        try:
            found = checkpoint.read(tensor, rows)
            outcomes.append("read")
        except tfio.DataLossError as error:
            assert repr(tensor) in str(error)
            outcomes.append("raised")
            wire.flip = None
            checkpoint.read(tensor, s_[:1])  # This opens the file again.
            before = tfio.stats().bytes_read
            found = checkpoint.read(tensor, rows)
            assert tfio.stats().bytes_read - before <= size + 2 * BLOCK
        assert exact(found) == exact(array[rows])
        assert found.flags.writeable and found.ctypes.data % 64 == 0
    assert min(map(outcomes.count, ["read", "raised"])) > 20


@each_format
def test_damage_fails_the_reads_of_its_block_and_no_others(tmp_path, name):
    uri = save(tmp_path, name)
    flip(uri, "rows", 100 * ROW)
    checkpoint = tfio.open_checkpoint(uri)
    for read_it in (
        lambda: checkpoint.read("rows", 100),
        lambda: checkpoint.read("rows", s_[1:299, :2]),
        lambda: checkpoint.read("rows"),
        lambda: checkpoint.read_many({"bias": s_[:2], "rows": s_[96:97]}),
        lambda: dict(checkpoint.stream()),
        lambda: tfio.load_checkpoint(uri, mmap=True),
    ):
        with pytest.raises(tfio.DataLossError, match=r"tensor 'rows'.* checksum"):
            read_it()
    for rows in (s_[:96], s_[112:]):
        assert exact(checkpoint.read("rows", rows)) == exact(ARRAYS["rows"][rows])
    report = tfio.verify(uri)
    assert [problem.tensor for problem in report.problems] == ["rows"] and not report.unchecked
    unverified = tfio.open_checkpoint(uri, verify=False).read("rows", s_[100:102])
    assert (unverified != ARRAYS["rows"][100:102]).sum() == 1


@each_format
def test_the_caches_keep_no_damage_and_serve_a_blocks_other_rows(
    s3_root, tmp_path, monkeypatch, name
):
    tfio.configure(disk_cache=str(tmp_path))
    uri, wire = save(s3_root, name), Wire(monkeypatch)
    wire.flip = place(uri, "rows")[1] + 200 * ROW
    checkpoint = tfio.open_checkpoint(uri)
    with pytest.raises(tfio.DataLossError):
        checkpoint.read("rows", 200)
    wire.flip = None
    assert exact(checkpoint.read("rows", 200)) == exact(ARRAYS["rows"][200])
    before = tfio.stats().requests
    assert exact(checkpoint.read("rows", 201)) == exact(ARRAYS["rows"][201])
    assert tfio.stats().requests == before


def test_a_file_that_ends_within_the_rows_block_is_damaged(tmp_path):
    prefix = save(tmp_path, "ckpt")
    file, _ = place(prefix, "rows")
    write(file, read(file)[: 2 * ROW])
    with pytest.raises(tfio.DataLossError, match="truncated"):
        tfio.open_checkpoint(prefix).read("rows", 0)


def test_rows_that_tensorflow_saved_are_checked_if_the_rest_is_small(tmp_path):
    prefix = as_tensorflow_saves(tmp_path)
    flip(prefix, "bias", 0)
    flip(prefix, "rows", 0)
    for tensor, rows in [("bias", s_[5:7]), ("rows", s_[10:290])]:
        with pytest.raises(tfio.DataLossError, match=f"'{tensor}'"):
            tfio.open_checkpoint(prefix).read(tensor, rows)
    with pytest.raises(tfio.DataLossError, match="'bias'"):  # It shows a shard of another save.
        tfio.open_checkpoint(prefix).read("rows", 100)


def test_a_safetensors_file_with_checksums_needs_none_from_the_store(s3_root, monkeypatch):
    uri = save(s3_root, "m.safetensors")
    write(f"{s3_root}/m.tar", packed("tar", {"m.safetensors": read(uri)}))
    wire = Wire(monkeypatch)
    for each in (uri, f"{s3_root}/m.tar"):
        assert_same(tfio.load_checkpoint(each), ARRAYS)
    assert wire.lookups == 0


def test_the_library_reads_the_same_and_what_it_saves_again_raises_no_alarm(tmp_path):
    for metadata in (None, {"format": "np"}):
        uri = tfio.save_safetensors(tmp_path / "m.safetensors", ARRAYS, metadata)
        assert header_and_data(uri)[0].rstrip() == (
            json.dumps(json.loads(header_and_data(uri)[0]), separators=(",", ":")).encode()
        )
        with safetensors.safe_open(uri, "np") as file:
            assert file.metadata() == metadata
            assert exact(file.get_slice("rows")[5:9]) == exact(ARRAYS["rows"][5:9])
        arrays = safetensors.numpy.load_file(uri)
        assert_same(arrays, ARRAYS)
        changed = {name: array + 1 for name, array in arrays.items()}
        safetensors.numpy.save_file(changed, uri, metadata)
        assert_same(tfio.load_checkpoint(uri), changed)
        assert tfio.verify(uri).unchecked == (uri,)


@pytest.mark.parametrize(
    "edit",
    [
        lambda header: json.dumps(json.loads(header)).encode(),
        lambda header: header.replace(b'"F32"', b'"I32"'),
        lambda header: header.replace(b"[300,1024]", b"[1024,300]"),
        lambda header: header.replace(b"}}   \t", b"}}   \n"),  # a later version
        lambda header: header[:-100],
        lambda header: header[:-100] + b"\r" * 100,
        lambda header: header.rstrip() + b"   \t" + b"\r" * 1000,
    ],
)
def test_checksums_that_do_not_fit_a_safetensors_header_are_ignored(tmp_path, edit):
    uri = save(tmp_path, "m.safetensors")
    header, data = header_and_data(uri)
    write_safetensors(uri, edit(header), bytes(len(data)))
    assert not tfio.open_checkpoint(uri).read("rows", s_[3:5]).any()
    report = tfio.verify(uri)
    assert report.ok and report.unchecked == (uri,)


@pytest.mark.parametrize(
    "edit",
    [
        lambda field, crc: field,
        lambda field, crc: field[:-8] + crc,
        lambda field, crc: field[:-4] + crc * 2,
        lambda field, crc: field[:1],
        lambda field, crc: b"\0" + field[1:-4] + crc,
        lambda field, crc: b"\xff" + crc,
    ],
)
def test_checksums_that_do_not_fit_a_checkpoints_entry_are_ignored(tmp_path, edit):
    prefix, zeros = save(tmp_path, "ckpt", {"rows": ARRAYS["rows"]}), bytes(300 * ROW)

    def change(entry):
        entry.crc32c = mask(crc32c(zeros))
        entry.tfio_block_crcs = edit(entry.tfio_block_crcs, crc32c(zeros).to_bytes(4))

    change_block_crcs(prefix, change)
    write(place(prefix, "rows")[0], zeros)
    assert not tfio.open_checkpoint(prefix).read("rows", s_[3:5]).any()


def test_a_model_of_which_another_program_saved_one_shard_again(tmp_path):
    index = tfio.save_safetensors(tmp_path / "m.safetensors", ARRAYS, max_shard_bytes=100)
    other, _ = place(index, "bias")
    safetensors.numpy.save_file({"bias": ARRAYS["bias"]}, other)
    assert_same(tfio.load_checkpoint(index), ARRAYS)
    flip(index, "rows", 0)
    with pytest.raises(tfio.DataLossError, match="'rows'"):
        tfio.load_checkpoint(index)
    assert other in tfio.verify(index).unchecked


def test_the_stored_forms_are_as_documented(tmp_path):
    data = bytes(range(256)) * 300
    crcs = crc32c(data[:BLOCK]).to_bytes(4, "big") + crc32c(data).to_bytes(4, "big")
    arrays = {"t": numpy.frombuffer(data, "uint8")}
    entry = table.decode(read(save(tmp_path, "ckpt", arrays) + ".index"))[b"t"]
    assert entry.endswith(b"\xb2\xc6\x0e\x09\x10" + crcs)  # field 29798, its length, 2 ** 16

    text = b'{"t":{"dtype":"U8","shape":[76800],"data_offsets":[0,76800]}}'
    spelled = b"\x01\x10" + crcs
    spelled += crc32c(text + spelled).to_bytes(4, "big")
    digits = bytes(b" \t\n\r"[byte >> shift & 3] for byte in spelled for shift in (6, 4, 2, 0))
    assert header_and_data(save(tmp_path, "m.safetensors", arrays)) == (
        text + digits + b"   ",
        data,
    )


@each_format
def test_a_large_model_gets_larger_blocks(tmp_path, monkeypatch, name):
    monkeypatch.setattr(bundle, "_MOST_BLOCKS", 5)
    monkeypatch.setattr(safetensors_checksums, "_USUAL_BLOCKS", 5)
    uri = save(tmp_path, name)
    flip(uri, "rows", 64 * ROW)
    checkpoint = tfio.open_checkpoint(uri)
    for rows in (s_[:64], s_[128:130], s_[299:]):
        assert exact(checkpoint.read("rows", rows)) == exact(ARRAYS["rows"][rows])
    with pytest.raises(tfio.DataLossError, match="262,144 bytes"):
        checkpoint.read("rows", 127)


def test_the_index_of_a_terabyte_stays_small():
    blocks = BlockCrcs(BLOCK, bytes(4 << 14))
    entry = TensorEntry("int8", (1 << 30,), 0, 0, 1 << 30, mask(0), blocks=blocks)
    index = bundle.encode_index({f"{number}": entry for number in range(1000)}, 1)
    assert len(index) < 1.1 * 2**20
    assert bundle.decode_index(index).entries["7"].blocks.block_bytes == 4 << 20


@without_hedging()
def test_the_checksums_of_a_gigabyte_come_with_the_first_request(s3_root):
    """Stood in for by a long name, and by metadata."""
    filler = "x" * 90_000
    index = tfio.save_checkpoint(f"{s3_root}/ckpt", {filler: 1}) + ".index"
    file = tfio.save_safetensors(f"{s3_root}/m.safetensors", ARRAYS, {"filler": filler})
    for uri in (index, file):
        before = tfio.stats().requests
        tfio.open_checkpoint(uri)
        assert tfio.stats().requests - before == 1


def by_the_library(folder):
    write(uri := f"{folder}/source.safetensors", safetensors.numpy.save(ARRAYS))
    return uri


@pytest.mark.parametrize(
    ("source", "where", "target", "checked"),
    [
        (by_the_library, "s3", "out", "rows"),
        (by_the_library, "local", "out.safetensors", "rows"),
        (as_tensorflow_saves, "local", "out.safetensors", "rows"),
        (lambda folder: save(folder, "ckpt"), "s3", "out.safetensors", "rows"),
        (lambda folder: save(folder, "m.safetensors"), "s3", "out.safetensors", "rows"),
        (as_tensorflow_saves, "s3", "out.safetensors", "tensors"),
        (by_the_library, "s3", "out.safetensors", "nothing"),
    ],
)
def test_what_a_conversion_can_check(request, tmp_path, source, where, target, checked):
    source = source(request.getfixturevalue(f"{where}_root"))
    before = tfio.stats().bytes_read
    uri = tfio.convert(source, tmp_path / target).uri
    assert tfio.stats().bytes_read - before < 1.5 * ARRAYS["rows"].nbytes
    assert_same(tfio.load_checkpoint(uri), ARRAYS)
    assert exact(tfio.open_checkpoint(uri).read("rows", 40)) == exact(ARRAYS["rows"][40])
    flip(uri, "rows", 40 * ROW)
    assert tfio.verify(uri).ok == (checked == "nothing")
    if checked == "rows":
        with pytest.raises(tfio.DataLossError):
            tfio.open_checkpoint(uri).read("rows", 40)
