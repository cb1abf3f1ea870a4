"""Which versions the mirror keeps, and what that costs."""

import gzip
import io
import os
import random
import shutil
import stat
import sys

import numpy
import pytest

import tfio
from tests.cli.running import fails, ok, run
from tests.formats.matrix import quick_on, quick_only
from tests.support.files import read, tree, write
from tests.support.proxy import Reply, s3_error
from tests.tools.models import make_model, make_safetensors
from tests.versions.support import SHARD, Watcher, flip, leftovers, served, without_graph
from tfio.tensors.published import MIRROR_RECORD as RECORD


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "models" / "ranker"


@quick_on("local", "s3")
def test_the_newest_versions_arrive_byte_for_byte(root, folder):
    for number in (2, 9, 10):
        make_model(f"{root}/{number}", number)
    write(f"{root}/10/assets.extra/large", random.Random(0).randbytes((2 << 20) + 5))
    write(f"{root}/10/assets.extra/a b%20é", b"")
    write(f"{root}/11", b"a file")
    make_model(f"{root}/latest", 12)
    tfio.configure(transfer_bytes="1MiB")

    assert ok("mirror", root, folder).out == "added 10\nadded 9\nmirrored: 10, 9\n"
    assert served(folder) == {9: 9, 10: 10}
    assert tree(f"{folder}/10") == tree(f"{root}/10") | {RECORD: read(f"{folder}/10/{RECORD}")}
    report = ok("mirror", f"{root}/", folder, "--keep", 1, "--json").json
    assert report == {"versions": ["10"], "added": [], "removed": ["9"], "skipped": {}}
    assert (served(folder), leftovers(folder)) == ({10: 10}, [])


def test_new_versions_and_rollbacks_at_one_listing_for_an_idle_poll(proxy, folder):
    watcher = Watcher(proxy.root, folder, keep=2)
    for number in (1, 2, 3):
        make_model(f"{proxy.root}/{number}", number)
        assert watcher.poll().added == [str(number)]
    assert served(folder) == {2: 2, 3: 3}
    proxy.log.clear()
    for _ in range(5):
        assert watcher.poll().versions == ["3", "2"]
    assert [request.query.get("list-type") for request in proxy.log] == ["2"] * 5

    tfio.rmtree(f"{proxy.root}/3")
    report = watcher.poll()
    assert (report.added, report.removed, served(folder)) == (["1"], ["3"], {1: 1, 2: 2})


def test_an_incomplete_version_costs_little_and_is_taken_once_complete(proxy, folder):
    make_model(f"{proxy.root}/1", 1)
    complete = without_graph(make_model(f"{proxy.root}/2", 2))
    watcher = Watcher(proxy.root, folder)
    assert (watcher.poll().skipped, served(folder)) == ({"2": "incomplete"}, {1: 1})
    proxy.log.clear()
    for _ in range(60):
        watcher.poll()
    assert len(proxy.log) <= 80
    complete()
    assert (watcher.poll(after=60 / 4).added, served(folder)) == (["2"], {2: 2})


DAMAGE = {
    "a flipped bit": lambda at: flip(f"{at}/{SHARD}"),
    "a short shard": lambda at: write(f"{at}/{SHARD}", read(f"{at}/{SHARD}")[:-1]),
    "no shard": lambda at: tfio.remove(f"{at}/{SHARD}"),
    "no index": lambda at: tfio.remove(f"{at}/variables/variables.index"),
    "no asset": lambda at: tfio.remove(f"{at}/assets/vocab"),
    "a garbled graph": lambda at: write(f"{at}/saved_model.pb", b"\xff" * 9),
    "an empty graph": lambda at: write(f"{at}/saved_model.pb", b""),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("elements", [4, pytest.param(1 << 19, marks=pytest.mark.exhaustive)])
def test_a_damaged_version_is_passed_over(memory_root, folder, damage, elements):
    for number in (1, 2):
        make_model(f"{memory_root}/{number}", number)
    tfio.rmtree(f"{memory_root}/2/variables")
    tfio.save_checkpoint(f"{memory_root}/2/variables/variables", {"a": numpy.ones(elements)})
    DAMAGE[damage](f"{memory_root}/2")
    assert ok("mirror", memory_root, folder).out.startswith("skipped 2: damaged: ")
    assert (served(folder), leftovers(folder)) == ({1: 1}, [])
    tfio.rmtree(f"{memory_root}/1")
    assert "no version that can be served; 2: damaged" in fails("mirror", memory_root, folder)
    assert served(folder) == {1: 1}


def test_a_damaged_version_is_fetched_again_only_once_changed_or_after_an_hour(proxy, folder):
    for number in (1, 2):
        make_model(f"{proxy.root}/{number}", number)
    flip(f"{proxy.root}/2/{SHARD}")
    watcher = Watcher(proxy.root, folder)

    def downloads(after):
        proxy.log.clear()
        watcher.poll(after)
        return sum(r.method == "GET" and r.path.endswith(f"/2/{SHARD}") for r in proxy.log)

    assert [downloads(after) for after in (1, 1, 1, 600, 3600, 1)] == [1, 0, 0, 0, 1, 0]
    flip(f"{proxy.root}/2/{SHARD}")
    assert (watcher.poll(300).added, served(folder)) == (["2"], {2: 2})


@pytest.mark.parametrize("proxy", ["minio"], indirect=True)  # moto keeps no checksums.
def test_an_asset_is_checked_against_the_stores_checksum(proxy, folder):
    make_model(f"{proxy.root}/1", 1)
    write(f"{proxy.root}/1/assets/vocab", b"x" * (3 << 20))
    assert tfio.stat(f"{proxy.root}/1/assets/vocab").crc32c is not None
    tfio.configure(transfer_bytes="1MiB")
    headers = {"Content-Range": f"bytes {1 << 20}-{(2 << 20) - 1}/{3 << 20}"}
    wrong = Reply(206, b"y" * (1 << 20), headers)
    proxy.rule = lambda r: wrong if f"={1 << 20}-" in r.headers.get("range", "") else None
    assert "damaged: assets/vocab" in fails("mirror", proxy.root, folder)
    assert served(folder) == {}


@pytest.mark.parametrize("noticed_by", ["time", "a restart", "another version"])
def test_a_number_that_is_published_again(s3_root, folder, noticed_by):
    make_model(f"{s3_root}/5", 1)
    watcher = Watcher(s3_root, folder)
    watcher.poll()
    tfio.rmtree(f"{s3_root}/5")
    make_model(f"{s3_root}/5", 2)
    if noticed_by == "a restart":
        watcher = Watcher(s3_root, folder)
    elif noticed_by == "another version":
        make_model(f"{s3_root}/4", 4)
    assert watcher.poll(300 if noticed_by == "time" else 1).added == ["5"]
    assert (served(folder), leftovers(folder)) == ({5: 2}, [])


def test_a_good_copy_outlasts_a_damaged_one_of_its_number(memory_root, folder):
    for number in (1, 2):
        make_model(f"{memory_root}/{number}", number)
    watcher = Watcher(memory_root, folder)
    watcher.poll()
    flip(f"{memory_root}/2/{SHARD}")
    assert "damaged" in watcher.poll(300).skipped["2"]
    assert (watcher.poll().removed, served(folder)) == ([], {2: 2})


def test_no_error_or_empty_listing_removes_anything(proxy, folder):
    for number in (1, 2):
        make_model(f"{proxy.root}/{number}", number)
    watcher = Watcher(proxy.root, folder)
    watcher.poll()
    tfio.rmtree(f"{proxy.root}/2")
    tfio.configure(deadline=0.2)
    for fault in (s3_error(503, "SlowDown"), s3_error(403, "AccessDenied"), s3_error(404, "X")):
        for hit in (lambda r: True, lambda r: r.method == "GET" and r.path.endswith(SHARD)):
            proxy.rule = lambda r, fault=fault, hit=hit: fault if hit(r) else None
            assert watcher.poll().error
            assert (served(folder), leftovers(folder)) == ({2: 2}, [])
    proxy.rule = lambda request: None
    tfio.configure(deadline=30)
    without_graph(f"{proxy.root}/1")
    for empty in (lambda: None, lambda: tfio.rmtree(f"{proxy.root}/1")):
        empty()
        assert isinstance(watcher.poll().error, tfio.NotFoundError)
        assert served(folder) == {2: 2}
    make_model(f"{proxy.root}/3", 3)
    assert (watcher.poll().error, served(folder)) == (None, {3: 3})


def refusing(*endings):
    refusal = s3_error(403, "InvalidObjectState")
    return lambda r: refusal if r.method in ("GET", "HEAD") and r.path.endswith(endings) else None


@pytest.mark.parametrize(
    "unreadable", [[1, 2, 4], *(pytest.param([n], marks=pytest.mark.exhaustive) for n in (1, 2, 4))]
)
@pytest.mark.parametrize("removal", ["whole", "interrupted"])
def test_a_rollback_arrives_while_other_versions_are_unreadable(proxy, folder, unreadable, removal):
    for number in (1, 2, 3):
        make_model(f"{proxy.root}/{number}", number)
    watcher = Watcher(proxy.root, folder, keep=2)
    watcher.poll()
    (tfio.rmtree if removal == "whole" else without_graph)(f"{proxy.root}/3")
    if 4 in unreadable:
        make_model(f"{proxy.root}/4", 4)
    proxy.rule = refusing(*(f"/{number}/{SHARD}" for number in unreadable))
    report = watcher.poll(300)
    assert isinstance(report.error, tfio.PermissionDeniedError)
    assert (report.removed, served(folder)) == (["3"], {2: 2})


def test_a_rollback_goes_past_an_unreadable_version_if_it_must(proxy, folder):
    for number in (1, 2, 3):
        make_model(f"{proxy.root}/{number}", number)
    watcher = Watcher(proxy.root, folder)
    watcher.poll()
    tfio.rmtree(f"{proxy.root}/3")
    proxy.rule = refusing(f"/2/{SHARD}")
    assert watcher.poll().error and served(folder) == {1: 1}
    proxy.rule = lambda request: None
    assert not watcher.poll().error and served(folder) == {2: 2}


@pytest.mark.parametrize("cause", ["pyfive", "GGUF"])
def test_what_cannot_be_verified_is_not_called_damaged(memory_root, folder, monkeypatch, cause):
    make_model(f"{memory_root}/1", 1)
    if cause == "pyfive":
        monkeypatch.setitem(sys.modules, "pyfive", None)
        for name in [name for name in sys.modules if name.startswith("pyfive.")]:
            monkeypatch.setitem(sys.modules, name, None)
        with pytest.importorskip("h5py").File(content := io.BytesIO(), "w") as file:
            file["layers/dense/vars/0"] = numpy.ones(4)
        write(f"{memory_root}/2/model.weights.h5", content.getvalue())
    else:
        write(f"{memory_root}/2/model.gguf", b"GGUF\3\0\0\0" + bytes(99))
    write(f"{memory_root}/2/_SUCCESS", b"")
    result = run("mirror", memory_root, folder)
    assert (result.status, served(folder)) == (2, {1: 1})
    assert f"{memory_root}/2: can't be verified" in result.err
    assert cause in result.err or "tfio[keras]" in result.err
    assert "damaged" not in result.out + result.err and ".tfio-mirror" not in result.err
    watcher = Watcher(memory_root, folder)
    watcher.poll()
    before = tfio.stats()
    assert watcher.poll().error and not (tfio.stats() - before).bytes_read


@pytest.mark.parametrize(
    "files, base, said",
    [
        (["m/saved_model.pb", "m/variables/x"], "m", "a model's own folder"),
        (["m/3/saved_model.pb"], "m/3/", "mirror the folder above it"),
        (["m/v1/saved_model.pb"], "m", "'v1/', but a version's name must be a whole number"),
        (["m/2024-01-31/saved_model.pb"], "m", "whole number"),
        (["m/ranker/1/saved_model.pb"], "m", "it holds 'ranker/'; name the folder that holds 1/"),
        (["m/1/saved_model.pb"], "n", "check the spelling"),
        (["m/.tfio-claims/1"], "m", "has no versions yet"),
        (["m.keras"], "m.keras", "is a file"),
        (["m/1/model.safetensors"], "m", "the _SUCCESS that `tfio publish` adds"),
    ],
)
@pytest.mark.parametrize(
    "where", ["local_root", pytest.param("s3_root", marks=pytest.mark.exhaustive)]
)
def test_a_base_without_versions_says_what_to_do(request, where, folder, files, base, said):
    root = request.getfixturevalue(where)
    for name in files:
        write(f"{root}/{name}", b"x")
    assert said in fails("mirror", f"{root}/{base}", folder)


def test_it_removes_only_what_it_wrote(memory_root, folder):
    make_model(f"{memory_root}/1", 1)
    ok("mirror", memory_root, folder)
    shutil.copytree(folder / "1", folder / "50")
    make_model(folder / "4", 40)
    (folder / "5").mkdir()
    (folder / "6").symlink_to("nowhere")
    (folder / "1" / "assets" / "notes").write_text("mine")
    for number in (3, 4, 5, 6):
        make_model(f"{memory_root}/{number}", number)

    report = Watcher(memory_root, folder).poll()
    assert (report.added, report.removed, list(report.skipped)) == (["3"], ["1"], ["6", "5", "4"])
    assert served(folder) == {3: 3, 4: 40, 5: None, 6: None, 50: 1}
    ok("mirror", memory_root, folder)
    [left] = leftovers(folder)
    assert tree(f"{folder}/.tfio-mirror/{left}") == {"assets/notes": b"mine"}


def test_a_version_that_lost_a_file_is_restored(memory_root, folder):
    make_model(f"{memory_root}/1", 1)
    watcher = Watcher(memory_root, folder)
    watcher.poll()
    (folder / "1" / SHARD).unlink()
    assert (watcher.poll().added, served(folder)) == (["1"], {1: 1})


def test_any_user_can_read_the_files_whatever_the_umask(memory_root, folder):
    make_model(f"{memory_root}/1", 1)
    before = os.umask(0o077)
    try:
        ok("mirror", memory_root, folder)
    finally:
        os.umask(before)
    for path in (folder.parent, folder, folder / "1", *(folder / "1").rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o755 if path.is_dir() else 0o644), path


@pytest.mark.parametrize(
    "key",
    quick_only(
        ["../../../escaped", "assets/../../x", "assets", "n" * 256], "../../../escaped", "assets"
    ),
)
def test_keys_that_a_folder_cant_hold_spoil_only_their_version(moto_root, folder, tmp_path, key):
    from tests.support.servers import BUCKET, s3_client

    for number in (1, 2):
        make_model(f"{moto_root}/{number}", number)
    prefix = moto_root.partition(f"{BUCKET}/")[2]
    client = s3_client(os.environ["AWS_ENDPOINT_URL"])
    client.put_object(Bucket=BUCKET, Key=f"{prefix}/2/{key}", Body=b"outside")
    result = run("mirror", moto_root, folder, "--json")
    assert (result.status, list(result.json["skipped"])) == (2, ["2"])
    assert served(folder) == {1: 1}
    assert b"outside" not in tree(str(tmp_path)).values()


def test_a_file_that_is_stored_compressed_is_refused(moto_root, folder):
    from tests.support.servers import BUCKET, s3_client

    for number in (1, 2):
        make_model(f"{moto_root}/{number}", number)
    key = moto_root.partition(f"{BUCKET}/")[2] + "/2/assets/vocab"
    client = s3_client(os.environ["AWS_ENDPOINT_URL"])
    client.put_object(Bucket=BUCKET, Key=key, Body=gzip.compress(b"2"), ContentEncoding="gzip")
    said = fails("mirror", moto_root, folder)
    assert "gzip" in said and "damaged" not in said and served(folder) == {1: 1}
    with pytest.raises(tfio.InvalidArgumentError, match="gzip"), tfio.local_copy(f"{moto_root}/2"):
        pass


def test_other_formats_and_a_mirror_of_a_mirror(memory_root, folder, tmp_path):
    make_safetensors(f"{memory_root}/007", 7)
    assert "007: incomplete" in fails("mirror", memory_root, folder)
    write(f"{memory_root}/007/_SUCCESS", b"")
    ok("mirror", memory_root, folder)
    ok("mirror", folder, tmp_path / "second")
    assert tfio.load_checkpoint(tmp_path / "second" / "007")["b"][0, 0] == 7


def test_bad_arguments_fail_at_once_even_with_watch(memory_root, folder, local_root):
    make_model(f"{memory_root}/1", 1)
    ok("mirror", memory_root, folder)
    for arguments, message in [
        ((local_root, folder), f"mirrors {memory_root}"),
        ((memory_root, "memory://elsewhere"), "must be a local path"),
        ((local_root, f"{local_root}/in"), "outside the base"),
        (("nosuch://base", folder), "nosuch"),
        ((memory_root, folder / "1" / "saved_model.pb"), "ot a directory"),
        ((memory_root, folder, "--keep", 0), "--keep"),
    ]:
        assert message in fails("mirror", *arguments, "--watch", 1)
    for seconds in ("0", "nan", "soon"):
        assert "--watch" in fails("mirror", memory_root, folder, "--watch", seconds)
    assert served(folder) == {1: 1}


def test_downloads_stay_out_of_the_disk_cache(s3_root, folder, tmp_path):
    make_model(f"{s3_root}/1", 1)
    write(f"{s3_root}/1/assets/vocab", bytes(9 << 20))
    tfio.configure(disk_cache=str(tmp_path / "cache"))

    def cached_bytes():
        return sum(p.stat().st_size for p in (tmp_path / "cache").rglob("*") if p.is_file())

    ok("mirror", s3_root, folder)
    assert cached_bytes() < 1 << 20
    tfio.load_checkpoint(tfio.save_checkpoint(f"{s3_root}/ckpt", {"a": numpy.ones(1 << 20)}))
    assert cached_bytes() > 1 << 20


def test_a_copy_that_was_killed_before_its_marker_is_only_incomplete(memory_root, folder):
    for number in (1, 2):
        make_model(f"{memory_root}/{number}", number)
    graph = f"{memory_root}/2/saved_model.pb"
    tfio.rename(graph, f"{graph}.{'0' * 16}.tfio-tmp")
    assert ok("mirror", memory_root, folder).out.startswith("skipped 2: incomplete\nadded 1")


def test_a_garbled_journal_spoils_only_its_version(memory_root, folder):
    for number in (1, 2):
        make_model(f"{memory_root}/{number}", number)
    write(f"{memory_root}/2/.tfio-journal", b"garbled")
    assert ok("mirror", memory_root, folder).out.startswith("skipped 2: ")
    assert served(folder) == {1: 1}
