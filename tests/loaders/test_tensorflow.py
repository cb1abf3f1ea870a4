"""Against real TensorFlow: the kinds of file that the corpus lacks, in both directions."""

import pickle
from pathlib import Path

import numpy
import pytest

import tfio
from tests.formats.matrix import quick_on
from tests.loaders import samples
from tests.loaders.samples import assert_same, exact, sample
from tests.support import forks
from tfio import verify
from tfio.formats import object_graph
from tfio.tensors.locate import locate

AWKWARD = {
    "fortran": numpy.asfortranarray(sample("float32")),
    "strided": sample("int16", (8, 8))[::-2, 1::3],
    "broadcast": numpy.broadcast_to(numpy.float64(2), (3, 4)),
    "big_endian": sample("complex64").astype(">c8"),
    "big_endian_fortran": numpy.asfortranarray(sample("int32").astype(">i4")),
}


def as_tensorflow_spells_them(arrays):
    return {
        name: array.view([(name, array.dtype)]) if name in samples.QUANTIZED else array
        for name, array in arrays.items()
    }


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    base = tmp_path_factory.mktemp("tensorflow")
    ours = base / "restored"
    arrays = as_tensorflow_spells_them(samples.every_dtype())
    tfio.save_checkpoint(ours / "whole", arrays)
    tfio.save_checkpoint(ours / "sharded", arrays, max_shard_bytes=100)
    tfio.save_checkpoint(ours / "streamed", iter(arrays.items()), max_shard_bytes=100)
    tfio.save_checkpoint(ours / "replaced", samples.small_model())
    tfio.save_checkpoint(ours / "replaced", arrays)
    tfio.save_checkpoint(ours / "long", {f"{i}/{'x' * 200}": i for i in range(3000)})
    tfio.save_checkpoint(ours / 'é "awkward"', AWKWARD, update_state=True)
    forks.TENSORFLOW.run("-m", "tests.loaders.tensorflow_side", base, check=True)
    return base


def answer(base, step):
    found = pickle.loads((base / f"{step}.answer").read_bytes())
    if isinstance(found, Exception):
        raise found
    return found


KINDS = ["dtypes", "long_index", "slices", "max_shard_size", "cut_strings", "v1", "v1_shards"]


@pytest.mark.parametrize("kind", KINDS)
def test_tfio_reads_what_tensorflow_wrote(base, kind):
    expected = answer(base, kind)
    checkpoint = tfio.open_checkpoint(base / kind)
    for arrays in (tfio.load_checkpoint(base / kind), dict(checkpoint.stream())):
        arrays.pop(object_graph.KEY, None)
        assert_same(arrays, expected)
        assert all(array.flags.writeable and array.flags.aligned for array in arrays.values())
    assert_same(pickle.loads(pickle.dumps(checkpoint)).read_many(list(expected)), expected)


@pytest.mark.parametrize("kind", ["slices", "v1_shards"])
@quick_on("s3")
def test_shards_and_slices_on_every_scheme(base, kind, root):
    for file in base.glob(f"{kind}[.-][!a]*"):
        tfio.copy(file, f"{root}/{file.name}")
    assert_same(tfio.load_checkpoint(root), answer(base, kind))


def test_dtypes_have_tensorflows_names(base):
    tensors = tfio.open_checkpoint(base / "dtypes").tensors
    for name in (*samples.NUMPY_TYPES, *samples.ML_TYPES, *samples.QUANTIZED, "string"):
        assert tensors[name].dtype == name


@pytest.mark.parametrize("kind", ["slices", "max_shard_size", "v1_shards"])
def test_rows_across_pieces(base, kind):
    checkpoint = tfio.open_checkpoint(base / kind)
    random = numpy.random.default_rng(1)
    for name, array in answer(base, kind).items():
        for _ in range(12 if array.ndim else 0):
            rows = slice(*sorted(random.integers(min(len(array), 250) + 1, size=2)))
            assert exact(checkpoint.read(name, rows)) == exact(array[rows])
            index = samples.random_index(random, array.shape)
            assert exact(checkpoint.read(name, index)) == exact(samples.indexed(array, index))


@pytest.mark.parametrize(
    ("kind", "shard", "tensor", "missing"),
    [
        ("slices", "slices.data-{:05}-of-00012", "float32", []),
        ("slices", "slices.data-{:05}-of-00012", "float32", [1]),
        ("v1_shards", "v1_shards-{:05}-of-00004", None, []),
    ],
)
def test_verify_names_every_shard_with_a_bad_piece(base, tmp_path, kind, shard, tensor, missing):
    for file in base.glob(f"{kind}[.-][!a]*"):
        tfio.copy(file, tmp_path / file.name)
    for number in (0, 3):
        content = bytearray((tmp_path / shard.format(number)).read_bytes())
        content[len(content) // 2] ^= 1
        (tmp_path / shard.format(number)).write_bytes(content)
    for number in missing:
        (tmp_path / shard.format(number)).unlink()
    found = [Path(d.file).name for d in verify(str(tmp_path / kind)).problems if d.tensor == tensor]
    assert found == [shard.format(number) for number in (0, *missing, 3)]


def test_rows_need_only_the_shards_that_hold_them(base, tmp_path):
    for name in ("slices.index", "slices.data-00000-of-00012"):
        tfio.copy(base / name, tmp_path / name)
    checkpoint = tfio.open_checkpoint(tmp_path)
    assert exact(checkpoint.read("float32", slice(3, 60))) == exact(
        answer(base, "slices")["float32"][3:60]
    )
    with pytest.raises(tfio.NotFoundError, match=r"data-00001-of-00012: tensor 'float32'"):
        checkpoint.read("float32", slice(3, 80))


@pytest.mark.parametrize("suffix", ["", "-?????-of-00004", "-00002-of-00004"])
def test_spellings_of_a_sharded_v1_checkpoint(base, suffix):
    assert tfio.open_checkpoint(f"{base}/v1_shards{suffix}").uri.endswith("shards-?????-of-00004")


def test_a_missing_v1_shard_is_named(base, tmp_path):
    for i in (0, 1, 3):
        tfio.copy(base / f"v1_shards-0000{i}-of-00004", tmp_path / f"m-0000{i}-of-00004")
    with pytest.raises(tfio.NotFoundError, match="m-00002-of-00004"):
        tfio.open_checkpoint(tmp_path / "m")


def test_variants_are_listed_verified_and_no_obstacle(base, tmp_path):
    assert tfio.latest_checkpoint(base / "objects") == answer(base, "objects")
    checkpoint = tfio.open_checkpoint(base / "objects")
    (name,) = (name for name, info in checkpoint.tensors.items() if info.dtype == "variant")
    assert set(tfio.load_checkpoint(base / "objects")) == set(checkpoint.tensors) - {name}
    with pytest.raises(tfio.UnimplementedError, match=r"ITERATOR_STATE.*no array form"):
        checkpoint.read(name)

    tfio.copytree(base / "objects", tmp_path / "copy")
    source = locate(tmp_path / "copy").open()
    source.verify(list(source.entries))
    shard, entry = Path(source.data_files()[0]), source.entries[name]
    data = bytearray(shard.read_bytes())
    data[entry.offset + entry.size // 2] ^= 1
    shard.write_bytes(data)
    with pytest.raises(tfio.DataLossError, match="ITERATOR_STATE"):
        locate(tmp_path / "copy").open().verify([name])


def test_object_graph(base):
    checkpoint = tfio.open_checkpoint(base / "objects")
    nodes = checkpoint.object_graph()
    weight = nodes[nodes[0].children["layers"]].children["a.b/c"]
    slot = nodes[nodes[0].children["optimizer"]].slots[weight, "momentum"]
    keys = [nodes[node].keys["VARIABLE_VALUE"] for node in (weight, slot)]
    assert nodes[weight].variable_name == "weight"
    assert checkpoint.read(keys[1]).tolist() == [1, 1]
    assert [object_graph.is_optimizer_slot(key) for key in keys] == [False, True]
    assert list(object_graph.short_names(keys).values()) == [
        "layers/a.b/c",
        "layers/a.b/c/optimizer/momentum",
    ]
    assert tfio.open_checkpoint(base / "dtypes").object_graph() is None


@pytest.mark.parametrize("name", ["meta_graphs", "meta_graphs_text"])
def test_tags_select_a_meta_graph(base, name):
    answer(base, "meta_graphs")
    train = tfio.load_saved_model(base / name, "train")
    assert list(train.signatures) == ["fit"]
    assert list(train.assets) == ["meta_graphs_vocab.txt"]
    assert train.variables.read("w").tolist() == [1, 2]
    x = train.signatures["fit"].inputs["x"]
    assert (x.dtype, x.shape, x.name) == ("float16", (-1, 3), "x:0")
    for tags in (["gpu", "serve"], {"serve", "gpu"}, "serve, gpu"):
        assert list(tfio.load_saved_model(base / name, tags).signatures) == ["predict"]
    offered = r"\['train'\] and \['gpu', 'serve'\]"
    with pytest.raises(tfio.NotFoundError, match=offered):
        tfio.load_saved_model(base / name, ["serve"])
    with pytest.raises(tfio.InvalidArgumentError, match=offered):
        tfio.load_saved_model(base / name)


def test_fingerprint(base):
    model = tfio.load_saved_model(base / "object_model")
    assert model.fingerprint.singleprint == answer(base, "object_model")
    assert model.tensorflow_version.startswith("2.")
    assert list(model.signatures) == ["serving_default"]
    assert tfio.load_saved_model(base / "meta_graphs", "train").fingerprint is None


@pytest.mark.parametrize("name", ["whole", "sharded", "streamed", "replaced"])
def test_tensorflow_restores_every_dtype(base, name):
    restored = answer(base, "restored")[0][name]
    assert_same({key: array for key, (_, array) in restored.items()}, samples.every_dtype())
    assert all(restored[dtype][0] == dtype for dtype in samples.QUANTIZED + samples.ML_TYPES)


def test_tensorflow_restores_any_memory_order_and_follows_the_state_file(base):
    restored, latest = answer(base, "restored")
    assert latest == str(base / "restored" / 'é "awkward"')
    for name, array in AWKWARD.items():
        assert restored['é "awkward"'][name][1].tolist() == array.tolist()
    long = {name: int(array) for name, (_, array) in restored["long"].items()}
    assert long == {f"{i}/{'x' * 200}": i for i in range(3000)}


def test_the_data_file_is_tensorflows_byte_for_byte(base):
    answer(base, "dtypes")
    ours = base / "restored" / "whole.data-00000-of-00001"
    assert ours.read_bytes() == (base / "dtypes.data-00000-of-00001").read_bytes()


def test_tensorflow_ignores_the_block_checksums_and_a_merge_keeps_them(base):
    arrays, restored = answer(base, "merged")
    assert_same(restored, arrays | {"rows of b": arrays["b"][100:150]})
    for shard in base.glob("merged/ckpt.data-*"):
        shard.write_bytes(b"????" + shard.read_bytes()[4:])
    checkpoint = tfio.open_checkpoint(base / "merged/ckpt")
    for name, array in arrays.items():
        assert exact(checkpoint.read(name, slice(100, 150))) == exact(array[100:150])
        with pytest.raises(tfio.DataLossError, match="checksum"):
            checkpoint.read(name, 0)


def test_an_edited_checkpoint_restores_under_checkpoint_manager(base):
    assert answer(base, "round_trip") == ([10, 20], ["ckpt-1", "edited"])


def test_tensorflow_restores_and_deletes_a_checkpoint_that_was_replaced_often(base):
    weight, before, after = answer(base, "replaced_often")
    assert weight == [32, 64]
    shards = [name for name in before if ".data-" in name]
    assert 1 < len(shards) < int(shards[0][-5:])
    assert after == ["checkpoint", "ckpt-2.data-00000-of-00001", "ckpt-2.index"]
