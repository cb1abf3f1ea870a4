"""Stock TensorFlow over the disk cache."""

import random
from unittest import mock

import numpy

import tfio
from tests.bridge import models
from tests.support.files import read, write
from tfio.bridge.helper.disk_cache import check_new_blocks
from tfio.formats.checksum import crc32c
from tfio.io.read.disk_cache.block_file import BlockFile
from tfio.io.read.disk_cache.cached_file import BLOCK_BYTES
from tfio.io.read.reader import Reader


def test_tensorflow_gains_and_is_not_poisoned(tensorflow, proxy, tmp_path, damaged_transfers):
    values, cache, root = numpy.arange(3_000_000.0), str(tmp_path / "cache"), proxy.root
    uri = tfio.save_checkpoint(f"{root}/ckpt", {"w": values})
    tfio.configure(disk_cache=cache)
    with damaged_transfers(), tfio.open(f"{uri}.data-00000-of-00001", "rb") as shard:
        shard.seek(1)  # As when TensorFlow reads it, tfio has no checksum to compare with.
        shard.read()
    assert read(f"{uri}.index") and list(tmp_path.glob("cache/*/*/*/1"))

    def load(tf):
        tfio.configure(disk_cache=cache)
        try:
            models.write_records(tf, f"{root}/records", [bytes(3 << 20)])
            assert len(list(tf.data.TFRecordDataset(f"{root}/records"))) == 1
            return tf.train.load_checkpoint(uri).get_tensor("w")
        finally:
            tfio.configure(disk_cache=None)

    numpy.testing.assert_equal(tensorflow(load), values)
    proxy.log.clear()
    numpy.testing.assert_equal(tensorflow(load), values)
    assert sum(request.bytes_down for request in proxy.log if "ckpt" in request.path) < 500_000
    assert len(list(tmp_path.glob("cache/*/*/*"))) == 1


def test_the_cache_knows_the_crc_of_any_range_that_it_holds(s3_root, tmp_path):
    chance = random.Random(0)
    write(uri := f"{s3_root}/f", content := chance.randbytes(2 * BLOCK_BYTES + 300_000))
    tfio.configure(disk_cache=str(tmp_path))
    cached = Reader.open(uri).source.on_disk
    assert cached.crc32c(0, 1) is None
    read(uri)
    places = [0, 1, 256 << 10, BLOCK_BYTES, BLOCK_BYTES + 1, len(content)]
    places += chance.sample(range(len(content)), 6)
    for start, end in ((a, b) for a in places for b in places if a <= b):
        assert cached.crc32c(start, end - start) == crc32c(content[start:end])
    assert cached.crc32c(1, len(content)) is None


def test_new_blocks_are_checked_without_reading_large_tensors(s3_root, tmp_path):
    tensors = {"a": numpy.arange(3.0), "b": numpy.arange(3e6), "c": numpy.arange(1e6)}
    prefix = tfio.save_checkpoint(f"{s3_root}/ckpt", tensors)
    tfio.configure(disk_cache=str(tmp_path))
    read(shard := f"{prefix}.data-00000-of-00001")
    reader = Reader.open(shard)
    with mock.patch.object(BlockFile, "read", autospec=True, side_effect=BlockFile.read) as reads:
        check_new_blocks(reader)
    assert all(block.is_marked() for block in reader.source.on_disk.blocks())
    assert sum(len(part) for call in reads.call_args_list for part in call.args[2]) < 2e6
