"""The cache on disk: its rules, and each hazard that other caches have met."""

import contextlib
import errno
import fcntl
import itertools
import os
import random
import shutil
import signal
import threading
import zlib

import numpy as np
import pytest

import tfio
from tests.cli.running import fails, ok
from tests.loaders.packing import files_of, packed
from tests.support import forks, needs
from tests.support.fake_remote import FakeFile
from tests.support.files import read, write
from tests.support.proxy import Stall, s3_error
from tests.support.waiting import wait_until
from tfio.io.read.disk_cache.cached_file import BLOCK_BYTES as BLOCK
from tfio.io.read.ranges import Range, read_ranges
from tfio.io.read.reader import Reader

CONTENT = random.Random(0).randbytes(2 * BLOCK + 12345)
WEIGHTS = {"w": np.frombuffer(CONTENT, np.uint8)}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFIO_DISK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def blocks(cache):
    return sorted(path for path in cache.glob("*/v1/*/*") if path.name.isdigit())


def stored(cache):
    return sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())


def fetched(content=CONTENT, name="a", **options):
    """Read a whole file, check it, and return how many bytes came from the store."""
    file, buffer = FakeFile(content, name, **options), bytearray(len(content))
    file.source.fill(0, [memoryview(buffer)])
    assert buffer == content
    return sum(size for _, size in file.fetches)


def load(uri, **options):
    before = tfio.stats()
    assert tfio.load_checkpoint(uri, **options)["w"].tobytes() == CONTENT
    return (tfio.stats() - before).bytes_read


def test_a_warm_load_fetches_only_the_start_of_each_file(root, cache):
    uri = tfio.save_checkpoint(f"{root}/ckpt", WEIGHTS)
    if uri.startswith(("/", "memory:")):
        assert not load(uri) and not cache.exists()
    else:
        assert load(uri) >= len(CONTENT)
        assert load(uri) < 300_000
        assert {path.stat().st_mode & 0o77 for path in cache.rglob("*")} == {0}


def test_any_ranges_are_right_in_any_state(cache):
    chance = random.Random(1)
    for _ in range(15):
        ranges, offset = [], chance.randrange(len(CONTENT))
        while offset < len(CONTENT) and len(ranges) < 30:
            size = min(int(2 ** chance.uniform(0, 23)), len(CONTENT) - offset)
            ranges.append(Range(offset, memoryview(bytearray(size))))
            offset += size + chance.choice([0, 1, 100_000, 300_000])
        read_ranges([(FakeFile(CONTENT), ranges)])
        assert all(bytes(got) == CONTENT[at : at + len(got)] for at, got, _ in ranges)
        if found := blocks(cache):
            chance.choice(found).unlink()


def test_a_new_version_or_another_file_is_a_miss():
    assert [fetched(), fetched()] == [len(CONTENT), 0]
    assert fetched(CONTENT[::-1], version="2") == fetched(CONTENT[::-1], "b") == len(CONTENT)


def test_a_file_without_a_version_is_never_cached(cache):
    assert fetched(version=None) == fetched(CONTENT[::-1], version=None) == len(CONTENT)
    assert not cache.exists()


def test_a_small_read_fetches_little():
    file = FakeFile(CONTENT)
    assert Reader(file.source).read(BLOCK + 5, 10) == CONTENT[BLOCK + 5 : BLOCK + 15]
    assert file.fetches == [(BLOCK, 256 << 10)]


def test_what_the_caller_writes_to_its_buffer_is_not_stored():
    buffer = memoryview(bytearray(BLOCK))

    class Scribbled(FakeFile):
        def read_into(self, offset, target):
            count = super().read_into(offset, target)
            buffer[:4] = b"mine"
            return count

    Scribbled(CONTENT[:BLOCK]).source.fill(0, [buffer])
    assert fetched(CONTENT[:BLOCK]) == 0


def test_records_copies_and_verify_stay_out(s3_root, cache, tmp_path):
    for name in "ab":
        with tfio.RecordWriter(f"{s3_root}/records/{name}") as writer:
            writer.write(CONTENT)
    assert list(tfio.read_records(f"{s3_root}/records")) == [CONTENT] * 2
    uri = tfio.save_checkpoint(f"{s3_root}/model/ckpt", WEIGHTS)
    tfio.copytree(f"{s3_root}/model", tmp_path / "copy")
    assert tfio.verify(uri) and not blocks(cache)
    load(uri)
    before = tfio.stats()
    assert tfio.verify(uri) and (tfio.stats() - before).bytes_read >= len(CONTENT)


def loader(uri, preamble=""):
    code = f"import tfio, zlib\n{preamble}\nprint(zlib.crc32(tfio.load_checkpoint({uri!r})['w']))"
    return forks.PYTHON.start("-c", code)


def is_bulk(request):
    """Whether it asks for more than the first bytes, which come with opening a file."""
    return request.headers.get("range") not in (None, "bytes=0-65535", "bytes=0-262143")


def test_eight_cold_processes_fetch_each_block_once(proxy):
    uri = tfio.save_checkpoint(f"{proxy.root}/ckpt", WEIGHTS)
    ready = f"tfio.open_checkpoint({uri!r}); import numpy; print(flush=True); input()"
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(loader(uri, ready)) for _ in range(8)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
        printed = {int(process.stdout.read()) for process in processes}
    assert printed == {zlib.crc32(CONTENT)}
    assert sum(request.bytes_down for request in proxy.log if is_bulk(request)) == len(CONTENT)


FORK_ON_REQUEST = """
import os, threading, time
def fork():
    input()
    if not os.fork():
        print(os.getpid(), flush=True)
        time.sleep(100)
        os._exit(0)
threading.Thread(target=fork).start()
"""


@pytest.mark.parametrize(
    "fate", [pytest.param("killed", marks=pytest.mark.exhaustive), "stopped", "killed after a fork"]
)
@pytest.mark.hedging
def test_the_process_that_fills_holds_up_nobody(proxy, cache, fate):
    uri = tfio.save_checkpoint(f"{proxy.root}/ckpt", WEIGHTS)
    proxy.rule = lambda request: Stall(0.5) if is_bulk(request) else None
    with loader(uri, FORK_ON_REQUEST) as filler, contextlib.ExitStack() as stack:
        wait_until(lambda: sum(is_bulk(r) and r.bytes_down > 0 for r in proxy.log) >= 3)
        if "fork" in fate:
            print(file=filler.stdin, flush=True)
            stack.callback(os.kill, int(filler.stdout.readline()), signal.SIGKILL)
        filler.send_signal(signal.SIGSTOP if fate == "stopped" else signal.SIGKILL)
        proxy.rule = lambda request: None
        tfio.configure(stall_timeout=0.5 if fate == "stopped" else 600)
        waiter = threading.Thread(target=load, args=[uri], daemon=True)
        waiter.start()
        waiter.join(60)
        assert not waiter.is_alive() and load(uri) < 300_000
    assert not list(cache.rglob("*.lock"))


def no_locks(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize("flock", [lambda *_: None, no_locks])
def test_correctness_does_not_rest_on_locks(monkeypatch, cache, flock):
    monkeypatch.setattr(fcntl, "flock", flock)
    together, results = threading.Barrier(4, timeout=60), []

    def fill():
        results.append(fetched(during_fetch=lambda offset: offset or together.wait()))

    threads = [threading.Thread(target=fill) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(results) == 4 and fetched() == 0


@pytest.mark.parametrize("short", [False, True])
def test_a_disk_that_fills_midway(monkeypatch, cache, caplog, short):
    writes, real = itertools.count(), os.writev

    def writev(descriptor, parts):
        if next(writes) < 2:
            return real(descriptor, parts)
        if short:
            return real(descriptor, [parts[0][:100]])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "writev", writev)
        assert fetched() == len(CONTENT)
    assert caplog.text.count("can't be written") == 1 and not list(cache.rglob("*.tmp"))
    assert fetched() == len(CONTENT) - 2 * BLOCK


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a flipped bit": lambda path: flip(path, 1_000_000),
    "a flipped checksum": lambda path: flip(path, BLOCK + 2),
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "cut short": lambda path: os.truncate(path, 5000),
    "another block": lambda path: shutil.copy(path.with_name("0"), path),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_block_is_a_miss_and_is_replaced(cache, damage):
    fetched()
    DAMAGE[damage](blocks(cache)[1])
    assert [fetched(), fetched()] == [BLOCK, 0]


def test_files_deleted_and_folders_left(cache):
    fetched()
    for path in blocks(cache):
        path.unlink()
    assert [fetched(), fetched()] == [len(CONTENT), 0]


def test_clearing_during_a_fill(cache):
    assert fetched(during_fetch=lambda at: at == BLOCK and shutil.rmtree(cache)) == len(CONTENT)
    assert fetched() == 2 * BLOCK


def test_an_unknown_layout_is_a_miss(cache):
    fetched()
    (layout,) = cache.glob("*/v1")
    layout.rename(layout.with_name("v2"))
    assert fetched() == len(CONTENT)


def test_a_read_only_cache_serves_what_it_has(cache, monkeypatch):
    fetched()

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "mkdir", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert [fetched(), fetched(name="b"), fetched(name="b")] == [0, len(CONTENT), len(CONTENT)]


@pytest.mark.parametrize("fault", ["a file", "open to others for good", "a link"])
def test_an_unusable_folder_is_left_alone(cache, tmp_path, caplog, monkeypatch, fault):
    home = cache / f"tfio-{os.geteuid()}"
    if fault == "a file":
        cache.write_text("")
    elif fault == "a link":
        cache.mkdir()
        home.symlink_to(tmp_path)
    else:
        fetched()
        home.chmod(0o777)
        monkeypatch.setattr(os, "fchmod", lambda *_: None)
    assert fetched() == fetched() == len(CONTENT)
    assert caplog.text.count("disk cache") == 1


def test_the_cache_works_after_fs_group_and_trusts_nothing_that_was_exposed(cache, caplog):
    fetched(CONTENT[::-1])  # Valid blocks under the right names, as a group member could forge.
    for _ in range(2):
        for path in (cache, *cache.rglob("*")):
            path.chmod(path.stat().st_mode | (0o2770 if path.is_dir() else 0o660))
        assert [fetched(), fetched()] == [len(CONTENT), 0]
        assert {path.stat().st_mode & 0o77 for path in cache.rglob("*")} == {0}
    assert stored(cache) < 1.1 * len(CONTENT) and not caplog.text


def test_a_block_that_others_could_write_is_a_miss(cache):
    fetched()
    blocks(cache)[1].chmod(0o660)
    assert [fetched(), fetched()] == [BLOCK, 0]


def test_the_least_recently_used_goes_and_downloads_in_flight_count(cache):
    tfio.configure(disk_cache_bytes=(limit := int(2.5 * len(CONTENT))))
    for name in "aba":
        fetched(name=name)
        for entry in cache.glob("*/v1/*"):  # A minute passes.
            os.utime(entry, (0, entry.stat().st_mtime - 60))
    seen = []
    fetched(name="c", during_fetch=lambda _: seen.append(stored(cache)))
    assert seen[0] + len(CONTENT) <= limit
    assert [fetched(name=name) for name in "acb"] == [0, 0, len(CONTENT)]
    assert stored(cache) <= limit


def test_free_space_is_left(cache, monkeypatch):
    usage, room = shutil.disk_usage("/"), int(1.5 * len(CONTENT))

    def disk_usage(_):
        return usage._replace(total=20 << 30, free=(1 << 30) + room - stored(cache))

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    assert [fetched(name=name) for name in "abb"] == [len(CONTENT), len(CONTENT), 0]
    assert stored(cache) <= room
    room = -(1 << 29)  # Something else fills the disk.
    assert [fetched(name=name) for name in "ccb"] == [len(CONTENT), len(CONTENT), 0]


def test_a_model_larger_than_the_cache(cache, s3_root):
    tfio.configure(disk_cache_bytes=2 * BLOCK)
    fetched(CONTENT[:BLOCK])
    assert fetched(name="large") == len(CONTENT) and fetched(CONTENT[:BLOCK]) == 0
    shards = {f"w{n}": np.roll(WEIGHTS["w"][:BLOCK], n) for n in range(5)}
    tfio.save_safetensors(f"{s3_root}/model.safetensors", shards, max_shard_bytes=BLOCK)
    for _ in range(2):
        np.testing.assert_equal(tfio.load_checkpoint(s3_root), shards)
        assert stored(cache) <= 2 * BLOCK


def test_an_object_replaced_during_a_fill(s3_root):
    write(uri := f"{s3_root}/file", CONTENT)
    with Reader.open(uri) as old:
        assert old.read(0, BLOCK) == CONTENT[:BLOCK]
        write(uri, CONTENT[::-1])
        with pytest.raises(tfio.AbortedError):
            old.read(2 * BLOCK, BLOCK)
    assert read(uri) == read(uri) == CONTENT[::-1]


def test_one_bucket_name_on_two_endpoints(start_s3, moto_server, monkeypatch):
    with start_s3() as other:
        for is_warm in (False, True):
            for server, content in ((other, CONTENT), (moto_server, CONTENT[::-1])):
                for name, value in server.environment.items():
                    monkeypatch.setenv(name, value)
                if not is_warm:
                    write("s3://bucket/on-two-endpoints", content)
                assert read("s3://bucket/on-two-endpoints") == content


def test_revoked_credentials(proxy):
    load(uri := tfio.save_checkpoint(f"{proxy.root}/ckpt", WEIGHTS))
    proxy.rule = lambda request: s3_error(403, "AccessDenied")
    with pytest.raises(tfio.PermissionDeniedError):
        load(uri)


@pytest.mark.parametrize("name", ["ckpt", "model.safetensors", "model.npz", "model.tar", "file"])
def test_bytes_that_arrived_damaged_do_not_stay(s3_root, tmp_path, damaged_transfers, name):
    if name in ("model.safetensors", "file"):
        needs.program("minio")  # Only the store's checksum shows the damage, and moto keeps none.
    uri, use = f"{s3_root}/{name}", load
    local = tfio.save_checkpoint(tmp_path / "model" / "ckpt", WEIGHTS)
    if name == "file":
        write(uri, CONTENT)
        use = read
    elif name == "model.tar":
        write(uri, packed("tar", files_of(tmp_path / "model")))
    else:
        tfio.convert(local, uri)
    with damaged_transfers(), pytest.raises(tfio.DataLossError):
        use(uri)
    use(uri)


def test_the_command_shows_and_clears(cache, monkeypatch):
    fetched()
    (cache / "not ours").write_text("kept")
    shown = ok("cache", "--json").json
    assert (shown["folder"], shown["files"]) == (str(cache), 1)
    assert len(CONTENT) < shown["stored_bytes"] <= shown["reserved_bytes"] < shown["limit_bytes"]
    assert "16.8 MB of 1 file" in ok("cache").out
    monkeypatch.delenv("TFIO_DISK_CACHE")
    assert ok("cache", "--json").json == {"folder": None} and "off" in fails("cache", "clear")
    assert ok("cache", "clear", "--folder", cache, "--json").json["stored_bytes"] == 0
    assert [path.name for path in cache.iterdir()] == ["not ours"]


def test_the_setting(cache):
    for bad in (True, "s3://bucket/cache"):
        with pytest.raises(tfio.InvalidArgumentError, match="local folder"):
            tfio.configure(disk_cache=bad)
    tfio.configure(disk_cache="off")
    assert fetched() == len(CONTENT) and not cache.exists()


@pytest.mark.parametrize("quote", "\"'")
def test_quotes_that_an_env_file_kept_are_not_part_of_the_path(cache, monkeypatch, quote):
    monkeypatch.chdir(cache.parent)
    monkeypatch.setenv("TFIO_DISK_CACHE", f"{quote}off{quote}")
    assert fetched() == len(CONTENT) and not any(cache.parent.iterdir())
    monkeypatch.setenv("TFIO_DISK_CACHE", f"{quote}{cache}{quote}")
    assert fetched() == len(CONTENT) and list(cache.parent.iterdir()) == [cache]
