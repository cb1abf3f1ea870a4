"""What release 983af67 added to the stored formats still opens."""

import json
import os

import pytest

import tfio
from tests.cli.running import ok
from tests.release import written_983af67 as written
from tests.release.raw import Local, mirror_record, restore
from tests.support import needs
from tests.support.files import read, tree, write
from tests.tools.models import make_model
from tfio.core.location import resolve

RELEASE = "983af67"


@pytest.fixture
def mirror(store, raw, root, tmp_path):
    restore(f"{RELEASE}/{store}-mirror", Local(None, folder := tmp_path / "mirror"))
    for file in folder.glob("*/.tfio-mirror.json"):
        file.write_text(json.dumps(mirror_record(json.loads(file.read_text()), raw, root)))
    return folder


def holds(uri, number):
    found = {name: array.tolist() for name, array in tfio.load_checkpoint(uri).items()}
    return found == {name: array.tolist() for name, array in written.weights(number).items()}


def test_versions_open_and_their_mirror_is_adopted_and_moves_on(root, mirror, tmp_path):
    base = f"{root}/base"
    for name in written.MIRRORED:
        assert holds(f"{base}/{name}", int(name)) and holds(mirror / name, int(name))
        assert tfio.verify(f"{base}/{name}").ok
        with tfio.local_copy(f"{base}/{name}") as path:
            assert tree(path).items() < tree(f"{mirror}/{name}").items()
    assert read(tfio.load_saved_model(f"{base}/1").assets["vocab"]) == b"1"

    before = tfio.stats()
    report = ok("mirror", base, mirror, "--keep", 3, "--json").json
    assert report == {"versions": ["3", "2", "1"], "added": [], "removed": [], "skipped": {}}
    assert (tfio.stats() - before).bytes_read == 0

    assert tfio.publish(make_model(tmp_path / "new", 8), base) == f"{base}/5"  # 4 is claimed.
    tfio.copytree(make_model(tmp_path / "other", 9), f"{base}/1")
    tfio.rmtree(f"{base}/3")
    report = ok("mirror", base, mirror, "--keep", 3, "--json").json
    assert (report["added"], report["removed"]) == (["5", "1"], ["3"])
    assert holds(mirror / "5", 8) and holds(mirror / "1", 9)
    ok("mirror", base, mirror, "--keep", 1)
    assert sorted(os.listdir(mirror)) == [".tfio-mirror", "5"]
    assert os.listdir(mirror / ".tfio-mirror") == ["lock"]


def test_shard_numbers_go_on_rising_and_all_can_be_replaced_and_removed(root, raw):
    def counts():
        return {int(uri[-5:]) for uri in tfio.glob(f"{root}/run/ckpt.data-*")}

    [old] = counts()
    assert old > 2 and holds(f"{root}/run", 7)
    tfio.save_checkpoint(f"{root}/run/ckpt", written.weights(8), max_shard_bytes=32)
    [new] = counts()
    assert new > old and holds(f"{root}/run", 8)
    tfio.save_safetensors(f"{root}/base/2/model.safetensors", written.weights(9))
    assert holds(f"{root}/base/2", 9)
    tfio.rmtree(root)
    assert raw.dump() == {}


@pytest.mark.on_disk
def test_a_note_of_a_copys_origin_is_read_and_does_not_hide_a_change(root, store, tmp_path):
    uri, version = f"{root}/copy/file", read(f"{root}/version-of-origin").decode()
    copy = resolve(uri)
    if store == "local" and not os.listxattr(uri):
        needs.missing("this disk keeps no extended attributes")
    if store == "s3":
        needs.program("minio")  # A note counts only beside a checksum, and moto keeps none.
    # On Azure the release's notes aren't tied to the bytes, so they prove nothing.
    assert copy.filesystem.is_copy_of(copy.path, version) == (store != "azure")
    assert not copy.filesystem.is_copy_of(copy.path, "another version")
    for content, skipped in [(written.ORIGINAL, 1), (written.ORIGINAL[::-1], 0)]:
        write(f"{tmp_path}/origin/file", content)
        assert (
            ok("cp", "-r", tmp_path / "origin", f"{root}/copy", "--json").json["skipped"] == skipped
        )
        assert read(uri) == content
