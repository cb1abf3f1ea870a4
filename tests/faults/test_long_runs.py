"""Many threads, many opens, and forks in the middle of it all."""

import gc
import multiprocessing
import pickle
import random
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfio
from tests.support import forks
from tests.support.files import read, write
from tfio.core.location import resolve
from tfio.io.read.block_cache import cache_for
from tfio.io.read.reader import Reader
from tfio.io.runtime import buffers

MIB = 1 << 20
CONTENT = random.Random(0).randbytes(12 * MIB)
OTHER_ROOTS = ["local", "memory", "moto", "gcs", "azure"]
FORK = multiprocessing.get_context("fork")


def test_64_threads_on_a_cache_smaller_than_their_working_set(s3_root):
    tfio.configure(cache_bytes=MIB, block_bytes="64KiB", transfer_bytes=8 * MIB)
    contents = [CONTENT[n : n + 4 * MIB] for n in range(4)]
    for n, content in enumerate(contents):
        write(f"{s3_root}/{n}", content)
    readers = [Reader.open(f"{s3_root}/{n}") for n in range(4)]
    gc.collect()
    cache, before, borrowed = cache_for(resolve(s3_root)), tfio.stats(), buffers.borrowed_bytes()

    def work(seed):
        chance = random.Random(seed)
        for _ in range(3):
            n, at, size = chance.randrange(4), chance.randrange(4 * MIB), chance.randrange(100_000)
            buffer = memoryview(bytearray(size))
            count = readers[n].read_into(at, buffer)
            assert bytes(buffer[:count]) == contents[n][at : at + size]
            assert cache.size <= MIB and buffers.borrowed_bytes() - borrowed <= 8 * MIB

    with ThreadPoolExecutor(64) as pool:
        list(pool.map(work, range(64)))
    assert tfio.stats().evictions > before.evictions and tfio.stats().hits > before.hits


@pytest.mark.parametrize("root", ["local", "minio"], indirect=True)
@pytest.mark.parametrize("opens", [300, pytest.param(10_000, marks=pytest.mark.exhaustive)])
def test_descriptors_threads_and_memory_stay_flat_over_many_opens(root, opens):
    write(f"{root}/small", CONTENT[:100])
    write(f"{root}/large", CONTENT[: 3 * MIB])
    code = f"""
        import psutil, tfio
        def usage(opens):
            for n in range(opens):
                file = tfio.open("{root}/" + ("small" if n % 100 else "large"), "rb")
                file.read(2 << 20)
                if n % 2:
                    file.close()
            process = psutil.Process()
            return process.num_fds(), process.num_threads(), process.memory_info().rss >> 20
        print(*usage(200), *usage({opens}))
    """
    finished = forks.PYTHON.run("-c", textwrap.dedent(code))
    assert finished.returncode == 0, finished.stderr
    figures = list(map(int, finished.stdout.split()))
    growth = [after - before for before, after in zip(figures[:3], figures[3:], strict=True)]
    assert growth[0] <= 4 and growth[1] <= 4 and growth[2] <= 16, figures


@pytest.mark.parametrize(
    "root",
    ["s3", *(pytest.param(name, marks=pytest.mark.exhaustive) for name in OTHER_ROOTS)],
    indirect=True,
)
def test_fork_while_transfers_are_under_way(root):
    write(f"{root}/file", CONTENT)
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            write(f"{root}/busy", CONTENT[: 9 * MIB])
            assert read(f"{root}/file") == CONTENT

    def in_child():
        assert half_read.read() == CONTENT[MIB:]
        write(f"{root}/child", CONTENT[: 9 * MIB])
        assert read(f"{root}/child") == CONTENT[: 9 * MIB]
        with pytest.raises(OSError, match="parent process"):
            half_written.write(CONTENT)
        half_written.close()

    with ThreadPoolExecutor(1) as pool, tfio.open(f"{root}/written", "wb") as half_written:
        busy = pool.submit(keep_busy)
        try:
            half_written.write(CONTENT[: 9 * MIB])
            for _ in range(2):
                half_read = tfio.open(f"{root}/file", "rb")
                assert b"".join(half_read.read(MIB // 8) for _ in range(8)) == CONTENT[:MIB]
                child = FORK.Process(target=in_child, daemon=True)
                child.start()
                assert half_read.read() == CONTENT[MIB:]
                child.join(120)
                assert child.exitcode == 0
        finally:
            stop.set()
        busy.result()
        half_written.write(CONTENT[9 * MIB :])
    assert read(f"{root}/written") == CONTENT


@pytest.mark.parametrize("root", ["local", "memory", "s3", "fake_gcs", "azure"], indirect=True)
def test_a_pickled_reader_is_pinned_to_its_version(root):
    write(f"{root}/file", b"first")
    pickled = pickle.dumps(Reader.open(f"{root}/file"))
    assert pickle.loads(pickled).read_all() == b"first"
    write(f"{root}/file", b"other")
    with pytest.raises(tfio.AbortedError):
        pickle.loads(pickled).read_all()
