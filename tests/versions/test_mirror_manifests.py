"""The mirror checks published versions, reuses the blocks that it has, and repairs its folder."""

import json
import os
import shutil

import pytest

import tfio
from tests.support.files import read, tree, write
from tests.support.waiting import wait_until
from tests.tools.models import make_model
from tests.versions.support import MANIFEST, SHARD, Watcher, downloaded, flip, noise, served
from tfio.formats.checksum import crc32c
from tfio.tensors.published import MIRROR_RECORD as RECORD

MIB = 1 << 20
LARGE, CONTENT = "assets.extra/table", noise(6 * MIB + 5)
SLACK = 100_000  # listings, small files, and the bytes that come with opening the large one


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "served"


@pytest.fixture
def publish(proxy, tmp_path):
    def next_version(number, content=CONTENT, name=LARGE):
        write(f"{(model := make_model(tmp_path / f'v{number}', number))}/{name}", content)
        return tfio.publish(model, proxy.root)

    return next_version


def cost_of_poll(proxy, watcher, added):
    proxy.log.clear()
    report = watcher.poll()
    assert (report.added, report.error, report.skipped) == (added, None, {})
    return downloaded(proxy)


def is_copy(folder, version):
    copy = tree(f"{folder}/{version.rpartition('/')[2]}")
    del copy[RECORD]
    return copy == tree(version)


def change_status(path, change):
    """A file's times move in ticks of the kernel's clock."""
    before = path.stat().st_ctime_ns
    wait_until(lambda: change() or path.stat().st_ctime_ns != before)


def flip_unseen(path, offset):
    """In place, with the same size and modification time."""
    before, wrong = path.stat(), bytes([path.read_bytes()[offset] ^ 1])
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), wrong, offset)
    change_status(path, lambda: os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns)))


def test_only_blocks_that_no_local_version_has_are_downloaded(proxy, publish, folder):
    watcher = Watcher(proxy.root, folder)
    publish(1)
    assert cost_of_poll(proxy, watcher, ["1"]) > len(CONTENT)
    changed = CONTENT[: 3 * MIB + 9] + noise(4000, 1) + CONTENT[3 * MIB + 4009 :]
    version = publish(2, changed)
    assert MIB < cost_of_poll(proxy, watcher, ["2"]) < MIB + SLACK and is_copy(folder, version)
    version = publish(3, changed[2 * MIB : 5 * MIB] + changed[:MIB], "assets.extra/renamed")
    assert cost_of_poll(proxy, watcher, ["3"]) < SLACK and is_copy(folder, version)


def test_a_damaged_local_block_is_not_reused(proxy, publish, folder):
    watcher = Watcher(proxy.root, folder)
    publish(1)
    watcher.poll()
    flip_unseen(folder / "1" / LARGE, 2 * MIB + 7)
    os.truncate(folder / "1" / LARGE, 5 * MIB + 7)
    version = publish(2)
    assert 2 * MIB < cost_of_poll(proxy, watcher, ["2"]) < 2 * MIB + SLACK
    assert is_copy(folder, version)


def test_a_file_cut_at_a_blocks_end_is_refused_though_no_block_is_fetched(proxy, publish, folder):
    watcher = Watcher(proxy.root, folder)
    publish(1)
    watcher.poll()
    write(f"{publish(2)}/{LARGE}", CONTENT[: 4 * MIB])
    report = watcher.poll()
    assert served(folder) == {1: 1}
    assert report.skipped["2"].startswith(f"damaged: {LARGE}: it has 4,194,304 bytes")


def test_its_own_folder_is_repaired_and_an_idle_poll_is_one_request(proxy, publish, folder):
    watcher, version, file = Watcher(proxy.root, folder), publish(1), folder / "1" / LARGE
    watcher.poll()
    flip_unseen(file, 4 * MIB)
    assert MIB < cost_of_poll(proxy, watcher, ["1"]) < MIB + SLACK and is_copy(folder, version)
    (folder / "1" / SHARD).unlink()
    assert cost_of_poll(proxy, watcher, ["1"]) < SLACK and is_copy(folder, version)
    (folder / "1" / MANIFEST).write_text("garbled")
    cost_of_poll(proxy, watcher, ["1"])
    assert is_copy(folder, version)

    inode = file.stat().st_ino
    change_status(file, lambda: os.chown(file, os.getuid(), os.getgid()))
    for _ in range(2):
        cost_of_poll(proxy, watcher, [])
        assert len(proxy.log) == 1 and file.stat().st_ino == inode
    stats = json.loads(read(f"{folder}/1/{RECORD}"))["inventory"]["stats"]
    assert file.stat().st_ctime_ns in stats[LARGE]  # So the file is not read at every poll.


@pytest.mark.parametrize("record", ["current", "of 983af67"])
def test_a_version_without_a_manifest_is_repaired_too(memory_root, folder, record):
    make_model(f"{memory_root}/1", 1)
    (watcher := Watcher(memory_root, folder)).poll()
    if record != "current":
        fields = json.loads((path := folder / "1" / RECORD).read_text())
        del fields["inventory"]
        path.write_text(json.dumps(fields))
        assert watcher.poll().added == []
    flip_unseen(folder / "1/assets/vocab", 0)
    assert (watcher.poll().added, served(folder)) == (["1"], {1: 1})


def test_the_crcs_taken_in_the_download_are_those_of_the_files(proxy, folder):
    write(f"{make_model(f'{proxy.root}/1', 1)}/{LARGE}", CONTENT)
    write(f"{proxy.root}/1/assets.extra/empty", b"")
    tfio.configure(transfer_bytes="1MiB")  # for several ranges
    Watcher(proxy.root, folder).poll()
    crcs = json.loads(read(f"{folder}/1/{RECORD}"))["inventory"]["crcs"]
    assert crcs == {name: crc32c(content) for name, content in tree(f"{proxy.root}/1").items()}


CHANGES = {
    "an asset changed": lambda at: flip(f"{at}/assets/vocab"),
    "another model": lambda at: make_model(at, 7),
    "a file lost": lambda at: tfio.remove(f"{at}/config.json"),
    "a file added": lambda at: write(f"{at}/assets.extra/tf_serving_warmup_requests", b""),
    "the manifest lost": lambda at: tfio.remove(f"{at}/{MANIFEST}"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_altered_version_is_not_served_and_displaces_no_good_copy(
    memory_root, folder, tmp_path, change
):
    for number in (1, 2):
        write(f"{(model := make_model(tmp_path / f'v{number}', number))}/config.json", b"{}")
        version = tfio.publish(model, memory_root)
    (watcher := Watcher(memory_root, folder)).poll()
    good = tree(f"{folder}/2")
    CHANGES[change](version)
    assert "damaged" in watcher.poll(300).skipped["2"] and tree(f"{folder}/2") == good
    shutil.rmtree(folder)
    assert "damaged" in Watcher(memory_root, folder).poll().skipped["2"]
    assert served(folder) == {1: 1}
