"""TensorFlow's merge op, on checkpoints that have replaced others and so count too many shards."""

import numpy
import pytest

import tfio
from tests.support.files import tree


def save_parts(folder, value):
    for part in "ab":
        arrays = {f"{part}{shard}": numpy.full(9, value) for shard in range(2)}
        tfio.save_checkpoint(f"{folder}/{part}", arrays, max_shard_bytes=80)


def merge(tf, folder):
    """The refusal, if there is one."""
    parts = [f"{folder}/{part}" for part in "ab"]
    try:
        tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=f"{folder}/all")
    except tf.errors.InvalidArgumentError as refusal:
        return refusal.message
    return None


def load(tf, prefix):
    reader = tf.train.load_checkpoint(prefix)
    return {name: int(reader.get_tensor(name)[0]) for name in reader.get_variable_to_shape_map()}


@pytest.mark.parametrize(("place", "saves"), [("tmp_path", 1), ("s3_root", 2)])
def test_the_merged_checkpoint_loads_there_and_as_a_copy(
    tensorflow, request, tmp_path, place, saves
):
    folder, copy = f"{request.getfixturevalue(place)}/parts", f"{tmp_path}/copy"
    for value in range(1, saves + 1):
        save_parts(folder, value)
    assert tensorflow(lambda tf: merge(tf, folder)) is None
    tfio.copytree(folder, copy)
    found = tensorflow(lambda tf: [load(tf, f"{at}/all") for at in (folder, copy)])
    assert found == [dict.fromkeys(["a0", "a1", "b0", "b1"], saves)] * 2


def test_a_merge_on_local_disk_that_would_ruin_its_parts_is_refused(tensorflow, tmp_path):
    for value in 1, 2:
        save_parts(tmp_path, value)
    before = tree(str(tmp_path))
    assert "save it to a new prefix" in tensorflow(lambda tf: merge(tf, tmp_path))
    assert tree(str(tmp_path)) == before
    assert tensorflow(lambda tf: load(tf, f"{tmp_path}/a")) == {"a0": 2, "a1": 2}
    assert tfio.load_checkpoint(tmp_path / "b")["b1"][0] == 2


def test_a_merge_of_local_copies_loads_once_its_shards_are_renamed(tensorflow, s3_root, tmp_path):
    for value in 1, 2:
        save_parts(s3_root, value)
    tfio.copytree(s3_root, tmp_path)
    assert tensorflow(lambda tf: merge(tf, tmp_path)) is None
    with pytest.raises(tfio.Error, match="-of-00006"):
        tfio.load_checkpoint(tmp_path / "all")
    for shard in list(tmp_path.glob("all.data-*-of-00004")):
        shard.rename(shard.with_name(shard.name.replace("-of-00004", "-of-00006")))
    assert set(tensorflow(lambda tf: load(tf, f"{tmp_path}/all")).values()) == {2}
