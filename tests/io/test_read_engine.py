"""Bulk reads, read-ahead and the worker pool, on a file whose fetches can be seen."""

import itertools
import mmap
import random
import threading
from functools import partial
from unittest.mock import Mock, patch

import pytest

import tfio
from tests.bridge.process import wait_until
from tests.faults.clocks import ManualClock
from tests.support.fake_remote import FakeFile
from tfio.io.layers.bucket import limit_for
from tfio.io.read.block_cache import cache_for, flush_caches
from tfio.io.read.ranges import Range, read_ranges
from tfio.io.read.reader import Reader
from tfio.io.read.running_checksum import RunningChecksum
from tfio.io.runtime import buffers
from tfio.io.runtime.pool import run_all
from tfio.plugin import Checksum, Context

KIB, MIB = 1 << 10, 1 << 20
CONTENT = random.Random(0).randbytes(40 * MIB)


@pytest.fixture
def file():
    flush_caches()
    return FakeFile(CONTENT)


def empty(size):
    return memoryview(bytearray(size))


@pytest.mark.parametrize("seed", range(20))
def test_any_ranges_get_their_bytes_and_one_callback_when_whole(file, seed):
    chance, seen = random.Random(seed), []
    ranges = []
    for index in range(30):
        size = chance.choice([0, 1, 4 * KIB, chance.randrange(5 * MIB)])
        adjacent = ranges and ranges[-1].offset + len(ranges[-1].buffer) + chance.choice([0, 99])
        offset = min(chance.choice([adjacent or 0, chance.randrange(len(CONTENT))]), 35 * MIB)
        buffer = empty(size)

        def check(index=index, offset=offset, buffer=buffer):
            seen.append((index, bytes(buffer) == CONTENT[offset : offset + len(buffer)]))

        ranges.append(Range(offset, buffer, check))
    read_ranges([(file, ranges)])
    assert sorted(seen) == [(index, True) for index in range(30)]


@pytest.mark.parametrize("seed", range(4))
def test_waiting_requests_are_split_when_the_limit_rises(file, seed, monkeypatch):
    chance, limit, seen = random.Random(seed), Mock(**{"value.return_value": 2}), []
    monkeypatch.setattr("tfio.io.read.ranges.limit_for", lambda _: limit)
    monkeypatch.setattr("tfio.io.read.ranges._SMALLEST_REQUEST", 300 * KIB)
    file.during_fetch = lambda _: setattr(limit.value, "return_value", min(128, limit.value() * 4))
    cuts = [0, *sorted(chance.sample(range(len(CONTENT)), 20)), len(CONTENT)]
    whole, ranges, expected = empty(len(CONTENT)), [], Checksum.of("md5", CONTENT)
    checksum = RunningChecksum(len(CONTENT), lambda: expected)
    for start, stop in itertools.pairwise(cuts):
        place = slice(start, stop - seed % 2)  # Odd seeds leave gaps.

        def check(place=place):
            seen.append(bytes(whole[place]) == CONTENT[place])

        ranges.append(Range(start, whole[place], check))
    read_ranges([(file, ranges)], {file.source: checksum})
    assert seen == [True] * 21
    assert len(file.fetches) > 8
    assert checksum.is_complete() == checksum.matches(lambda *_: ()) == (seed % 2 == 0)


@pytest.mark.parametrize(("cooperative", "sizes"), [(True, [12, 20]), (False, [16, 16])])
def test_the_first_round_is_shorter_and_adds_no_request(file, cooperative, sizes, monkeypatch):
    monkeypatch.setattr(file.source.location.filesystem, "cooperative", cooperative)
    tfio.configure(concurrency=1)
    read_ranges([(file, [Range(0, whole := empty(32 * MIB))])])
    assert [size / MIB for _, size in file.fetches] == sizes
    assert bytes(whole) == CONTENT[: 32 * MIB]


def test_a_long_request_is_not_copied_whole_for_a_plugin_that_fills_one_buffer(file, monkeypatch):
    monkeypatch.setattr(file.source.location.filesystem, "cooperative", True)
    whole = empty(40 * MIB)
    file.source.fill(0, [whole[:MIB], whole[MIB : 39 * MIB], whole[39 * MIB :]])
    assert [size / MIB for _, size in file.fetches] == [16, 16, 8]
    assert bytes(whole) == CONTENT


def sizes_of_a_read(total):
    """The MiB of each request of a read of `total` bytes, none of which is stored or touched."""
    source, sizes = FakeFile(b"").source, []
    source.size = total
    source.fill = lambda offset, buffers: sizes.append((offset, sum(map(len, buffers))))
    untouched = memoryview(mmap.mmap(-1, total, mmap.MAP_PRIVATE, mmap.PROT_READ))
    with patch.object(source.location.filesystem, "cooperative", True):
        read_ranges([(Mock(source=source), [Range(0, untouched)])])
    offsets, lengths = zip(*sorted(sizes), strict=True)
    assert (*offsets, total) == tuple(itertools.accumulate(lengths, initial=0))
    return [length / MIB for length in lengths]


def test_a_large_read_makes_few_requests_and_ends_with_short_ones():
    rounds = [12, 32, 64, 106, 53, 26, 27]
    assert sizes_of_a_read(10 << 30) == [size for size in rounds for _ in range(32)]


@pytest.mark.parametrize(("rate", "rounds"), [(80e6, [32]), (10e6, [12, 20])])
def test_the_short_round_is_left_out_once_connections_are_known_to_be_fast(rate, rounds):
    tfio.configure(concurrency=8)
    with Context(ManualClock()) as context:
        limit = limit_for(FakeFile(b"").source.location.uri)
        for _ in range(80):
            context.clock.now += 0.05 / 8
            limit.moved(int(rate * 0.05), 0.05)
        assert sizes_of_a_read(256 * MIB) == [size for size in rounds for _ in range(8)]


def test_a_request_skips_no_more_than_16_mib(file, monkeypatch):
    monkeypatch.setattr("tfio.io.read.ranges._SMALLEST_REQUEST", len(CONTENT))
    sizes = []
    file.source.fill = lambda _, buffers: sizes.append(sum(map(len, buffers)) // MIB)
    read_ranges([(file, [Range(at, empty(KIB)) for at in range(0, len(CONTENT), 100 * KIB)])])
    assert sorted(sizes) == [7, 16, 16]


def test_neighbours_merge_and_distant_ranges_do_not(file):
    read_ranges([(file, [Range(at, empty(100)) for at in (5000, 0, 100, 10 * MIB)])])
    assert sorted(file.fetches) == [(0, 5100), (10 * MIB, 100)]


def test_a_large_range_is_split_and_fetched_at_once_past_the_cache(file):
    reader = Reader(file.source)
    reader.read(39 * MIB, 10)
    cached = cache_for(file.source.location).size
    everyone = threading.Barrier(4, timeout=20)
    file.during_fetch = lambda _: everyone.wait()
    read_ranges([(reader, [Range(0, empty(8 * MIB))])])
    assert len(file.fetches) == 5
    assert cache_for(file.source.location).size == cached > 0


def test_a_range_outside_the_file_is_refused(file):
    with pytest.raises(tfio.OutOfRangeError):
        read_ranges([(file, [Range(len(CONTENT) - 1, empty(2))])])


def test_a_small_read_costs_one_small_block(file):
    assert Reader(file.source).read(len(CONTENT) - 48, 48) == CONTENT[-48:]
    assert file.fetches == [(len(CONTENT) - 256 * KIB, 256 * KIB)]


def test_a_scan_is_read_ahead_in_few_requests_and_stays_out_of_the_cache(file):
    reader, threads = Reader(file.source), set()
    file.during_fetch = lambda _: threads.add(threading.current_thread())
    pieces = [reader.read(at, 16 * KIB) for at in range(0, len(CONTENT), 16 * KIB)]
    assert b"".join(pieces) == CONTENT
    assert len(file.fetches) <= 45
    assert sum(size for _, size in file.fetches) <= len(CONTENT) + MIB
    assert threads - {threading.current_thread()}
    assert cache_for(file.source.location).size <= MIB


def test_read_ahead_of_many_files_shares_one_budget():
    tfio.configure(transfer_bytes=16 * MIB)
    before, peaks = buffers.borrowed_bytes(), []
    watch = lambda _: peaks.append(buffers.borrowed_bytes() - before)  # noqa: E731
    readers = [Reader(FakeFile(CONTENT, str(n), during_fetch=watch).source) for n in range(8)]
    for at in range(0, 20 * MIB, 512 * KIB):
        for reader in readers:
            assert reader.read(at, 512 * KIB) == CONTENT[at : at + 512 * KIB]
    assert 4 * MIB < max(peaks) <= 17 * MIB


@pytest.mark.parametrize("seed", range(10))
def test_any_mix_of_reads_gives_the_files_bytes(file, seed):
    chance, reader, offset = random.Random(seed), Reader(file.source), 0
    tfio.configure(transfer_bytes=chance.choice([0, 4 * MIB, 64 * MIB]))
    for _ in range(60):
        jump = chance.choice(
            [0, 0, 0, -70_000, 900_000, chance.randrange(-offset, 41 * MIB - offset)]
        )
        offset, size = max(0, offset + jump), chance.choice([0, 5, 200 * KIB, 3 * MIB])
        expected = CONTENT[offset : offset + size]
        if chance.random() < 0.5:
            assert reader.read(offset, size) == expected
        else:
            buffer = empty(size)
            assert bytes(buffer[: reader.read_into(offset, buffer)]) == expected
        offset = min(offset + size, len(CONTENT))


def test_tasks_can_wait_on_tasks_far_beyond_the_number_of_workers():
    def total(depth, _):
        return sum(run_all(partial(total, depth - 1), range(12))) if depth else 1

    assert total(3, None) == 12**3


def test_after_a_failure_no_further_item_starts():
    started = []

    def fail(item):
        started.append(item)
        raise KeyError(item)

    with pytest.raises(KeyError):
        run_all(fail, range(1000), limit=4)
    assert len(started) <= 4


def test_a_borrowed_buffer_is_not_reused_while_a_view_of_it_lives():
    keeps_spares = buffers.borrow(10)
    first = buffers.borrow(MIB)
    first[:3] = b"abc"
    view = first[:3]
    del first
    buffers.borrow(MIB)[:3] = b"xyz"
    assert (bytes(view), len(keeps_spares)) == (b"abc", 10)


def test_of_several_failures_the_earliest_items_is_raised():
    later_has_failed = threading.Event()

    def fail(number):
        if number == 0:
            assert later_has_failed.wait(60)
        later_has_failed.set()
        raise KeyError(number)

    with pytest.raises(KeyError, match="0"):
        run_all(fail, range(2), 2)


def test_a_window_that_was_left_behind_does_not_halve_the_read_ahead(file):
    tfio.configure(transfer_bytes=32 * MIB)
    reader = Reader(file.source)
    reader.expect_scan()
    furthest = lambda: max(at + size for at, size in file.fetches)  # noqa: E731
    for at in range(2 * MIB + 1, 14 * MIB, MIB):  # As TensorFlow passes over a large tensor.
        reader.read(at, MIB)
    wait_until(lambda: furthest() >= 34 * MIB)
