"""`shard=` gives each record to one worker, reports all damage, and fetches little twice."""

import gzip
import itertools
import random
import zlib

import pytest

import tfio
from tests.formats.matrix import quick_only
from tests.records.framed import far_root, framed, random_payloads, save  # noqa: F401
from tests.support.files import write
from tfio.formats.records import encode
from tfio.plugin import current_context
from tfio.records import boundaries


def shares(source, workers):
    return [list(tfio.read_records(source, shard=(w, workers))) for w in range(workers)]


def joined(source, workers):
    return list(itertools.chain(*shares(source, workers)))


def seeds(quick):
    return pytest.mark.parametrize("seed", quick_only(range(10 * quick), *range(quick)))


@pytest.fixture
def place(request):
    return request.getfixturevalue(f"{request.param}_root")


def on(*places):
    return pytest.mark.parametrize("place", places, indirect=True)


def nested(rng, size, depth=2):
    """About `size` bytes that are or hold a record file: whole, cut short, or nested again."""
    step = max(1, size // rng.choice([2, 10, 60]))
    deeper = depth > 1 and rng.random() < 0.4
    inner = framed(
        nested(rng, step, depth - 1) if deeper else rng.randbytes(step)
        for _ in range(size // (step + 16) + 1)
    )
    cut = rng.choice([0, 0, 1, 4, 16, rng.randrange(len(inner))])
    before, after = (rng.randbytes(rng.choice([0, 0, 3, size // 3])) for _ in "12")
    return before + inner[: len(inner) - cut] + after


def awkward(rng, total, largest):
    """Payloads of every kind. Those that look like records have up to about `largest` bytes."""
    kinds = [
        lambda: [b""] * rng.randrange(40),
        lambda: random_payloads(rng, rng.randrange(100), 1, 12, 200),
        lambda: [rng.randrange(9000).to_bytes(8, "little") for _ in range(rng.randrange(99))],
        lambda: [rng.randbytes(rng.randrange(total // rng.choice([2, 30, 30, 30]) + 1))],
        lambda: [nested(rng, rng.randrange(1, largest))],
        lambda: [encode(bytes(rng.randrange(total + 1)))[:12] + rng.randbytes(largest // 2)],
    ]
    weights, payloads, size = [rng.random() ** 2 for _ in kinds], [], 0
    while size < total:
        payloads += (more := rng.choices(kinds, weights)[0]())
        size += sum(map(len, more)) + 16 * len(more)
    return payloads


@on("local", "far", "s3")
@seeds(5)
def test_any_set_of_files_is_dealt_exactly_once(place, seed):
    rng, expected = random.Random(seed), []
    for number in range(rng.randint(1, 6)):
        payloads = awkward(rng, rng.choice([0, 1, 300, 20_000]), 5000)
        pack = rng.choice([bytes, bytes, bytes, gzip.compress, zlib.compress])
        write(f"{place}/part-{number}", pack(framed(payloads)))
        expected += payloads
    for workers in (2, rng.randint(3, 9)):
        assert sorted(joined(place, workers)) == sorted(expected)


@on("local", "far")
@pytest.mark.parametrize("workers", [1, 2, 7, 75, 200])
def test_more_workers_than_records_or_bytes(place, workers):
    payloads = save(f"{place}/a", [b"", framed([b"x"]), b"", b"last"])
    assert joined(f"{place}/a", workers) == payloads


def check_searched(uri, rng, workers):
    """Many small records come first, so that a walk gives up."""
    payloads = [b"%d" % n for n in range(2000)] + awkward(rng, 400_000, 100_000 // workers)
    save(uri, payloads)
    assert joined(uri, workers) == payloads


@seeds(25)
def test_a_search_is_not_misled_by_payloads_shorter_than_a_share(far_root, seed):  # noqa: F811
    rng = random.Random(seed)
    check_searched(f"{far_root}/a", rng, rng.choice([2, 3, 8, 19]))


@seeds(2)
def test_nor_on_s3(s3_root, seed):
    check_searched(f"{s3_root}/a", random.Random(seed), 5)


@on("local", "far")
@seeds(20)
def test_any_payloads_give_the_right_records_or_an_error_that_an_index_cures(
    place, seed, monkeypatch
):
    rng, uri = random.Random(seed), f"{place}/a"
    if seed % 2:  # Shares of several windows, without files of gigabytes.
        monkeypatch.setattr(boundaries, "WINDOW_BYTES", 20_000)
    payloads, workers = save(uri, awkward(rng, 500_000, 200_000)), rng.choice([2, 5, 16])
    try:
        assert joined(uri, workers) == payloads
    except tfio.FailedPreconditionError:
        assert place.startswith("far")
    tfio.index_records(uri)
    assert joined(uri, workers) == payloads


INNER = framed(b"inner %d" % n * 9 for n in range(6000))
SMALL = [b"outer %d" % n for n in range(5000)]
MISLEADING = {
    "alone": [INNER],
    "only such": [INNER[: 90_000 + n] for n in range(30)],
    "after some records": [*SMALL[:40], INNER, *SMALL],
    "in a small file": [*SMALL[:2000], INNER[:150_000], *SMALL[:500]],
    "after one that warns": [INNER, *SMALL, INNER, *SMALL],
    "the number 8": [(8).to_bytes(8, "little")] * 20_001,
}


@on("local", "far")
@pytest.mark.parametrize("name", MISLEADING)
def test_payloads_that_span_whole_shares(place, name):
    payloads = save(f"{place}/a", MISLEADING[name])
    for workers in (7, 37):
        assert joined(f"{place}/a", workers) == payloads


def test_what_no_cheap_look_can_show_is_an_error_until_it_is_indexed(s3_root):
    payloads = save(uri := f"{s3_root}/a", [*SMALL, INNER, *SMALL])
    with pytest.raises(tfio.FailedPreconditionError, match=r"a: .*run `tfio index`"):
        list(tfio.read_records(uri, shard=(0, 5)))
    tfio.index_records(uri)
    assert joined(uri, 5) == payloads


@on("local", "far")
@seeds(4)
def test_an_index_changes_no_workers_records(place, seed):
    rng = random.Random(seed)
    for name in "ab":
        save(f"{place}/{name}", SMALL + awkward(rng, 300_000, 9000))
    before = shares(place, 7)
    tfio.index_records(place)
    assert shares(place, 7) == before


def reported(uri, workers, payloads):
    """Whether a worker raises. None gives a record that is not one, before or instead."""
    found, errors = [], 0
    for worker in range(workers):
        try:
            for record in tfio.read_records(uri, shard=(worker, workers)):
                found.append(record)
        except tfio.DataLossError:
            errors += 1
    remaining = iter(payloads)
    assert all(record in remaining for record in found)
    return errors > 0


@on("local", "far")
@seeds(6)
def test_damage_anywhere_is_reported(place, seed):
    rng, uri, workers = random.Random(seed), f"{place}/a", 4
    payloads = SMALL[:1500] + awkward(rng, 300_000, 9000)
    data = framed(payloads)
    starts = [0, *itertools.accumulate(len(payload) + 16 for payload in payloads)]
    cut = len(data) * rng.randrange(1, workers) // workers
    after = next(start for start in starts if start >= cut)
    before = starts[starts.index(after) - 1]
    places = {0, before, before + 9, after - 1, after, after + 9, cut, len(data) - 1}
    for at in {min(at, len(data) - 1) for at in (*places, rng.randrange(len(data)))}:
        write(uri, data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        assert reported(uri, workers, payloads), at
    zeroed = data[: cut - 99] + bytes(min(99_000, len(data) - cut)) + data[cut + 98_901 :]
    for damaged in (zeroed, data[:-1], data[:-13], data + b"x", data + bytes(len(data))):
        write(uri, damaged)
        assert reported(uri, workers, payloads)


def test_a_false_header_does_not_lead_a_worker_past_damage(far_root):  # noqa: F811
    filler = [bytes(84)] * 3000
    false_header = encode(bytes(1000))[:12]  # It ends where the tenth record after it does.
    data = bytearray(framed([*filler, false_header, *filler, bytes(112)]))
    data[300_028 + 550] ^= 1
    write(f"{far_root}/a", data)
    with pytest.raises(tfio.DataLossError, match="offset 300528"):
        list(tfio.read_records(f"{far_root}/a", shard=(1, 2)))


def lognormal(rng, count, median):
    return [rng.randbytes(int(median * rng.lognormvariate(0, 0.6))) for _ in range(count)]


WORKLOADS = {  # the files' payloads, and the number of workers
    "tiny records": lambda rng: ([random_payloads(rng, 40_000, 0, 30)], 8),
    "numbers": lambda rng: ([[n.to_bytes(8, "little") for n in range(40_000)]], 16),
    "a small file": lambda rng: ([random_payloads(rng, 1500, 200)], 8),
    "a tiny file of few records": lambda rng: ([random_payloads(rng, 12, 9000)], 5),
    "small files": lambda rng: ([random_payloads(rng, 50, 200) for _ in range(16)], 4),
    "uneven files": lambda rng: ([lognormal(rng, n, 3000) for n in (100, 900, 0, 300)], 7),
    "few large records": lambda rng: ([random_payloads(rng, 5, 900_000, 1_500_000)], 12),
    "images": lambda rng: ([lognormal(rng, 90, 40_000)], 8),
    "long shares": lambda rng: ([lognormal(rng, 900, 9000)], 3),
    "short nested payloads": lambda rng: ([[nested(rng, 3000) for _ in range(700)]], 8),
    "long nested payloads": lambda rng: ([[nested(rng, 300_000) for _ in range(6)]], 16),
}


def check_cost(root, name, fetched):
    files, workers = WORKLOADS[name](random.Random(0))
    for number, payloads in enumerate(files):
        save(f"{root}/{number}", payloads)
    expected = sorted(itertools.chain(*files))
    for _ in ("without indexes", "with them"):
        current_context().reset()  # It empties the cache.
        before = fetched()
        assert sorted(joined(root, workers)) == expected
        assert 1 <= (fetched() - before) / len(framed(expected)) <= 1.1
        tfio.index_records(root)


@pytest.mark.parametrize("name", WORKLOADS)
def test_all_workers_together_fetch_little_more_than_the_data(far_root, name):  # noqa: F811
    check_cost(far_root, name, lambda: tfio.stats().bytes_read)


@pytest.mark.parametrize("name", quick_only(WORKLOADS, "a small file", "few large records"))
def test_also_as_a_proxy_counts(proxy, name):
    def fetched():
        return sum(r.bytes_down for r in proxy.log if "list-type" not in r.query)

    check_cost(proxy.root, name, fetched)


def test_shares_are_even_in_bytes(local_root):
    for number, count in enumerate((100, 1000, 300)):
        save(f"{local_root}/{number}", [bytes(84)] * count)
    assert [len(share) for share in shares(local_root, 7)] == [200] * 7


def test_every_spelling_of_a_set_has_one_order(local_root):
    for number in random.Random(0).sample(range(11), 11):
        save(f"{local_root}/train-{number:05}-of-00011", [b"%d" % number] * 3)
    spellings = [f"{local_root}/{name}" for name in ("", "train@11", "train@*")]
    assert all(shares(spelling, 4) == shares(local_root, 4) for spelling in spellings)


def test_a_file_that_is_replaced_after_it_was_split(local_root):
    save(f"{local_root}/a", SMALL)
    share = tfio.read_records(f"{local_root}/a", shard=(1, 2))
    save(f"{local_root}/a", SMALL[:9])
    with pytest.raises(tfio.AbortedError):
        next(share)


@pytest.mark.parametrize("shard", [(2, 2), (-1, 2), (0, 0), (0.0, 2), 3, (0, 1, 2), "01"])
def test_a_wrong_shard_is_refused_at_once(shard):
    with pytest.raises(tfio.InvalidArgumentError, match="worker, workers"):
        tfio.read_records("absent", shard=shard)
