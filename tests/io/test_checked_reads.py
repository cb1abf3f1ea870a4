"""Reads that are checked against known blocks give the file's bytes, or an error."""

import hashlib
import random

import pytest
from fastcrc import crc32

import tfio
from tests.formats.matrix import stride
from tests.support.fake_remote import FakeFile
from tfio.io.read.blocks import RunningCrcs, Sha256s
from tfio.io.read.ranges import Range, read_ranges
from tfio.io.read.reader import Reader


def running_crcs(content, block):
    start = block // 4 if len(content) > block else 0
    ends = sorted({start, *range(0, len(content), block), len(content)} - {0})
    table = b"".join(crc32.iscsi(content[:end]).to_bytes(4) for end in ends)
    return RunningCrcs(block, table, "the test", start)


def sha256s(content, block):
    pieces = (content[at : at + block] for at in range(0, len(content), block))
    return Sha256s(block, b"".join(hashlib.sha256(piece).digest() for piece in pieces), "the test")


def by_read(file, spans):
    return [file.read(start, end - start) for start, end in spans]


def by_read_into(file, spans):
    buffers = [memoryview(bytearray(end - start)) for start, end in spans]
    for (start, _), buffer in zip(spans, buffers, strict=True):
        assert file.read_into(start, buffer) == len(buffer)
    return list(map(bytes, buffers))


def by_ranges(file, spans):
    ranges = [Range(start, memoryview(bytearray(end - start))) for start, end in spans]
    read_ranges([(file, ranges)])
    return [bytes(each.buffer) for each in ranges]


def some_spans(chance, size, block):
    def place():
        near_a_boundary = chance.randrange(0, size + 1, block // 4) + chance.randint(-1, 1)
        return min(size, max(0, chance.choice([chance.randint(0, size), near_a_boundary])))

    starts = [place() for _ in range(chance.randint(1, 6))]
    return [sorted([at, chance.choice([place(), min(size, at + 9)])]) for at in starts]


@pytest.mark.parametrize("seed", range(0, 240, stride(4)))
def test_any_reads_give_the_true_bytes_or_notice_the_flipped_one(seed):
    chance = random.Random(seed)
    block = chance.choice([1 << 16, 1 << 18, 1 << 20])
    size = chance.choice([1, block - 1, block, 2 * block + 1, chance.randint(1, 3 << 20)])
    content, flipped = chance.randbytes(size), chance.randrange(size)
    damaged = content[:flipped] + bytes([content[flipped] ^ 1]) + content[flipped + 1 :]
    blocks = chance.choice([running_crcs, sha256s])(content, block)
    for stored in (content, damaged):
        source = FakeFile(stored, version=None).source
        source.expect(blocks)
        with Reader(source) as file:
            for way in (by_read, by_read_into, by_ranges):
                spans = some_spans(chance, size, block)
                try:
                    assert way(file, spans) == [content[start:end] for start, end in spans]
                except tfio.DataLossError:
                    assert stored is damaged


def test_a_buffer_keeps_no_byte_that_failed_the_check():
    source = FakeFile(b"wrong", version=None).source
    source.expect(sha256s(b"right", 1 << 16))
    with pytest.raises(tfio.DataLossError):
        read_ranges([(Reader(source), [Range(0, buffer := memoryview(bytearray(5)))])])
    assert buffer == bytes(5)
