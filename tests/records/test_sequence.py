"""`open_records`."""

import collections.abc
import gc
import gzip
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy
import psutil
import pytest

import tfio
from tests.formats.matrix import quick_on
from tests.records.framed import framed, random_payloads, save
from tests.support import forks
from tests.support.files import write

either_way = pytest.mark.parametrize("indexed", [False, True], ids=["scanned", "indexed"])


def opened(source, indexed):
    if indexed:
        tfio.index_records(source)
    return tfio.open_records(source)


def downloaded(proxy):
    return sum(request.bytes_down for request in proxy.log)


@either_way
@quick_on("local", "s3")
def test_it_behaves_as_a_list_does(root, indexed):
    rng, expected = random.Random(0), []
    for number, count in enumerate((0, 128, 1, 0, 257, 0)):
        expected += save(f"{root}/{number}", random_payloads(rng, count, 0, 1, 50, 20_000))
    expected += save(f"{root}/9", [rng.randbytes(2_500_000), framed([b"inner"] * 9)])
    records = pickle.loads(pickle.dumps(opened(root, indexed)))
    assert isinstance(records, collections.abc.Sequence)
    assert len(records) == len(expected) and list(records) == expected
    keys = [0, 127, 128, 129, 256, 257, -1, -2, -len(expected), 127, numpy.uint8(200)]
    assert [records[key] for key in keys] == [expected[key] for key in keys]
    assert records.__getitems__(keys) == [expected[key] for key in keys]
    assert records.__getitems__(numpy.arange(3)) == expected[:3]
    assert records.__getitems__([]) == [] and list(reversed(records)) == expected[::-1]
    for _ in range(8):
        part, same = records, expected
        for _ in range(rng.randint(1, 2)):
            ends = (rng.choice([None, rng.randrange(-400, 400)]) for _ in "12")
            cut = slice(*ends, rng.choice([1, 1, 1, -1, 29]))
            part, same = part[cut], same[cut]
        assert len(part) == len(same) and list(part) == same
        assert not same or part[-1] == same[-1]
    for key in (len(expected), -len(expected) - 1, 10**30):
        with pytest.raises(IndexError):
            records[key]
    with pytest.raises(TypeError):
        records[1.0]


def test_readers_take_it_and_share_it_evenly(local_root):
    examples = [b"\n\x0c\n\n\n\x01n\x12\x05\x1a\x03\n\x01" + bytes([n]) for n in range(100)]
    save(f"{local_root}/a", examples[:90]), save(f"{local_root}/b", examples[90:])
    rest = tfio.open_records(local_root)[30:]
    assert tfio.open_records(rest) is rest and list(tfio.read_records(rest)) == examples[30:]
    shares = [list(tfio.read_records(rest, shard=(worker, 3))) for worker in range(3)]
    assert shares == [examples[30:53], examples[53:76], examples[76:]]
    for part, numbers in ((rest, range(65, 100)), (rest[::-7], range(64, 29, -7))):
        (batch,) = tfio.read_examples(part, shard=(1, 2))
        assert batch["n"].to_pylist() == [[number] for number in numbers]


@either_way
def test_a_batch_or_a_slice_fetches_its_own_bytes(proxy, indexed):
    rng = random.Random(0)
    payloads = save(f"{proxy.root}/a", random_payloads(rng, 600, 9984))
    records, keys = opened(f"{proxy.root}/a", indexed), rng.sample(range(600), 24)
    proxy.log.clear()
    assert records.__getitems__(keys) == [payloads[key] for key in keys]
    assert 240_000 <= downloaded(proxy) <= 250_000
    assert len({request.client_port for request in proxy.log}) > 1  # so they ran in parallel
    proxy.log.clear()
    assert list(records[300:550]) == payloads[300:550]
    assert downloaded(proxy) <= 2_505_000 and len(proxy.log) < 10


@either_way
def test_every_read_is_verified(local_root, indexed):
    save(path := f"{local_root}/a", [b"first", b"second", b"third"])
    records, status = opened(path, indexed), os.stat(path)
    assert records[1] == b"second"
    for at in (21, 30, 33, 41):  # the length, its checksum, the payload and its checksum
        data = bytearray(framed([b"first", b"second", b"third"]))
        data[at] ^= 1
        with open(path, "r+b") as file:
            file.write(data)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # as when a disk decays
        for read in (lambda: records[1], lambda: list(records)):
            with pytest.raises(tfio.DataLossError, match=f"{path}: record 1 at offset 21"):
                read()
        assert records[2] == b"third"


@either_way
@quick_on("local", "s3")
def test_it_is_pinned(root, indexed):
    save(f"{root}/a", [b"old"]), save(f"{root}/b", [b"old"])
    records, used = opened(root, indexed), opened(root, indexed)
    assert used[0] == b"old"
    save(f"{root}/a", [b"new"]), tfio.remove(f"{root}/b")
    for read in (lambda: records[0], lambda: records[1], lambda: list(used)):
        with pytest.raises(tfio.AbortedError):
            read()
    with pytest.raises(tfio.AbortedError):
        pickle.loads(pickle.dumps(used))[0]


@either_way
def test_threads_share_it_and_few_files_stay_open(local_root, indexed):
    for number in range(150):
        write(f"{local_root}/{number}", framed([b"%d" % number]))
    gc.collect()
    before = psutil.Process().num_fds()
    records, keys = opened(local_root, indexed), random.Random(0).choices(range(150), k=900)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(records.__getitem__, keys)) == [b"%d" % key for key in keys]
    assert psutil.Process().num_fds() <= before + 64
    del records
    assert psutil.Process().num_fds() <= before


def test_pickles_are_small_and_outlast_a_change_of_folder(local_root, monkeypatch):
    monkeypatch.chdir(local_root)
    payloads = save("a", random_payloads(random.Random(0), 20_000, *range(100)))
    scanned, indexed = (pickle.dumps(opened("a", indexed)[5:]) for indexed in (False, True))
    assert len(scanned) < 21_000 and len(indexed) < 1000
    monkeypatch.chdir("/")
    assert pickle.loads(scanned)[-9] == pickle.loads(indexed)[-9] == payloads[-9]
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[0].hex())"
    assert forks.PYTHON.run("-c", code, input=indexed).stdout.strip() == payloads[5].hex()


def test_its_repr_tells_data_apart_and_has_no_secret(local_root, http_server):
    save(f"{local_root}/a", [b"1", b"2"]), save(f"{local_root}/b", [b"3"])
    save(f"{local_root}/c", [b"4"])
    url = http_server(local_root)

    def shown(names, secret="hush"):
        return repr(tfio.open_records([f"{url}/{name}?sig={secret}" for name in names]))

    assert shown("ab") == shown("ab", "renewed") != shown("ac") and "hush" not in shown("ab")
    scanned = tfio.open_records(local_root)
    assert repr(scanned) == repr(opened(local_root, True)) != repr(scanned[1:])


def test_what_it_cannot_open(local_root):
    for content, error, words in [
        (gzip.compress(framed([b"x"])), tfio.InvalidArgumentError, "gzip.*`tfio convert "),
        (framed([b"x", b"y"])[:-1], tfio.DataLossError, "record 1 .*truncated"),
        (b"just some words, and no records", tfio.DataLossError, "not a TFRecord|text"),
    ]:
        write(f"{local_root}/a", content)
        for function in (tfio.open_records, tfio.index_records):
            with pytest.raises(error, match=f"{local_root}/a: .*({words})"):
                function(f"{local_root}/a")
    assert not tfio.glob(f"{local_root}/.tfio-index/*")
    with pytest.raises(tfio.NotFoundError):
        tfio.open_records([f"{local_root}/a", f"{local_root}/absent"])
