"""`prune` on a base. Its races and kills are in the simulator too."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tfio
from tests.cli.running import fails, ok, run
from tests.formats.matrix import quick_on
from tests.support.files import tree, write
from tests.support.proxy import s3_error
from tests.support.servers import BUCKET, s3_client
from tests.tools import models
from tests.versions.support import SHARD, direct_writer, flip, once_before
from tfio.plugin import Clock, Context


@pytest.fixture
def model(tmp_path):
    return models.make_model(tmp_path / "model", 1)


def publish(model, base, count):
    return [tfio.publish(model, base) for _ in range(count)]


def left(base):
    return [name for name in tfio.listdir(base) if name != ".tfio-claims"]


def age(folder, hours=25):
    for path in [Path(folder), *Path(folder).rglob("*")]:
        os.utime(path, (time.time() - hours * 3600,) * 2)


@quick_on("local", "memory", "s3", "gcs")
def test_the_newest_are_kept(root, model):
    versions = publish(model, base := f"{root}/base", 4)
    before = tree(base)
    planned = tfio.prune(base, keep=2, dry_run=True)
    assert (planned.removed, planned.kept) == (tuple(versions[:2]), tuple(versions[2:]))
    assert tree(base) == before
    assert tfio.prune(base, 2) == planned
    assert left(base) == ["3", "4"]
    assert tfio.prune(base, 2).removed == ()


def test_the_command(local_root, model):
    first, *others = publish(model, local_root, 4)
    assert ok("prune", local_root, "--dry-run").out.startswith(f"would remove {first}\nwould keep")
    report = ok("prune", local_root, "--json").json
    assert report == {"dry_run": False, "removed": [first], "kept": others, "aborted": []}
    assert ok("prune", local_root, "--keep", 2).out.splitlines() == [
        f"{verb} {uri}" for verb, uri in zip(["removed", "kept", "kept"], others, strict=True)
    ]
    assert "--keep" in fails("prune", local_root, "--keep", 0)


@pytest.mark.parametrize("keep", [0, -1, True, 1.5, "2", None])
def test_a_bad_count(local_root, keep):
    with pytest.raises(tfio.InvalidArgumentError, match="keep must be"):
        tfio.prune(local_root, keep)


def test_what_cannot_be_served_does_not_count_and_stays_until_it_is_old(memory_root, model):
    versions = publish(model, memory_root, 7)
    for number in 1, 7:
        tfio.withdraw(versions[number - 1])
    for number in 2, 6:
        tfio.remove(f"{versions[number - 1]}/{SHARD}")
    tfio.remove(f"{versions[3]}/saved_model.pb")
    assert tfio.prune(memory_root, keep=3).removed == ()
    assert tfio.prune(memory_root, keep=2).removed == tuple(versions[:2])
    assert left(memory_root) == [".tfio-withdrawn-7", "3", "4", "5", "6", "7"]


def test_the_last_good_version_stays_although_a_listing_shows_no_damage(local_root, model):
    first, good, *bad = publish(model, local_root, 4)
    for version in bad:
        flip(f"{version}/{SHARD}")
    result = run("prune", local_root, "--keep", 1, "--json")
    assert (result.json["removed"], result.json["kept"]) == ([first], [good, *bad])
    assert result.err.count("does not count") == 2


def test_the_newest_signed_version_stays(memory_root, model):
    for version in publish(model, memory_root, 4)[:2]:
        write(f"{version}/model.sig", b"")
    tfio.prune(memory_root, keep=1)
    assert left(memory_root) == ["2", "4"]


def test_a_version_that_a_link_leads_to_stays_and_no_link_is_followed(local_root, model):
    os.symlink(model, f"{local_root}/1")
    publish(model, local_root, 3)
    os.symlink("2", f"{local_root}/stable")
    tfio.prune(local_root, keep=1)
    assert left(local_root) == ["2", "4", "stable"]
    assert tfio.verify(model).ok


def test_the_number_of_another_program_s_version_is_not_given_out_again(local_root, model):
    for number in 5, 6:
        models.make_model(f"{local_root}/{number}", number)
    tfio.prune(local_root, keep=1)
    tfio.rmtree(f"{local_root}/6")
    assert int(tfio.publish(model, local_root).rpartition("/")[2]) > 5


def test_only_uploads_of_models_that_are_idle_for_a_day_are_cleared(local_root, model):
    _, killed, running, withdrawn, lost_marker = publish(model, local_root, 5)
    tfio.withdraw(withdrawn)
    for version in killed, running, withdrawn:
        tfio.remove(f"{version}/{SHARD}")
    for version in killed, running, withdrawn, lost_marker:
        tfio.remove(f"{version}/saved_model.pb")
    idle, busy = (f".tfio-publish-{digit * 16}" for digit in "01")
    for name in f"6/{SHARD}", f"7/{SHARD}", "8/model.onnx", "notes/x", f"{idle}/x", f"{busy}/x":
        write(f"{local_root}/{name}", b"data")
    age(local_root)
    age(f"{running}/assets/vocab", hours=23)
    age(f"{local_root}/7/variables", hours=0)  # as when files are copied with their times
    age(f"{local_root}/7/{SHARD}")
    age(f"{local_root}/{busy}/x", hours=0)
    assert tfio.prune(local_root).removed == (killed, f"{local_root}/6", f"{local_root}/{idle}")
    assert left(local_root) == [busy, ".tfio-withdrawn-4", "1", "3", "4", "5", "7", "8", "notes"]


@quick_on("s3", "gcs")
def test_the_store_s_times_say_what_is_abandoned(root, model, monkeypatch):
    _, killed = publish(model, base := f"{root}/base", 2)
    for name in "saved_model.pb", SHARD:
        tfio.remove(f"{killed}/{name}")
    assert tfio.prune(base).removed == ()
    monkeypatch.setattr(Clock, "time", lambda _: time.time() + 25 * 3600)
    assert tfio.prune(base, dry_run=True).removed == (killed,)


def test_a_folder_that_is_no_base_is_refused(model, tmp_path):
    for year in 2023, 2024:
        write(f"{tmp_path}/data/{year}/part-0.parquet", b"PAR1")
        write(f"{tmp_path}/data/{year}/_SUCCESS", b"")
    version, _ = publish(model, f"{tmp_path}/base", 2)
    ok("mirror", tmp_path / "base", tmp_path / "served")
    tfio.save_checkpoint(f"{tmp_path}/base/ckpt-1", models.weights(1), update_state=True)
    age(tmp_path)
    before = tree(str(tmp_path))
    for folder, complaint in {
        tmp_path / "data": "neither",
        tmp_path: "neither",
        version: "name the folder above",
        tmp_path / "served": "a mirror's folder",
        tmp_path / "base": "both",
    }.items():
        assert complaint in fails("prune", folder, "--keep", 1)
    assert tree(str(tmp_path)) == before


def test_the_next_prune_finishes_one_that_was_cut_short(proxy, model):
    first, _ = publish(model, proxy.root, 2)
    refused = s3_error(403, "AccessDenied")
    proxy.rule = lambda r: refused if r.method == "DELETE" and SHARD in r.path else None
    with pytest.raises(tfio.PermissionDeniedError):
        tfio.prune(proxy.root, keep=1)
    proxy.rule = lambda request: None
    assert tfio.exists(f"{first}/{SHARD}") and not tfio.exists(f"{first}/saved_model.pb")
    assert [version.state for version in tfio.list_versions(proxy.root)] == ["pruning", "ready"]
    assert tfio.prune(proxy.root, keep=5).removed == (first,)
    assert left(proxy.root) == ["2"]


def test_a_rollback_during_a_prune_keeps_its_fallback(proxy, s3_server, model):
    publish(model, proxy.root, 3)
    put = direct_writer(s3_server)
    once_before(
        proxy,
        lambda request: request.method == "PUT" and ".tfio-pruning-" in request.path,
        lambda: put(f"{proxy.root}/.tfio-withdrawn-3", b""),
    )
    tfio.prune(proxy.root, keep=1)
    assert left(proxy.root) == [".tfio-withdrawn-3", "2", "3"]


def test_the_mark_of_a_prune_that_never_began_expires(local_root, model):
    publish(model, local_root, 2)
    write(f"{local_root}/.tfio-pruning-1.{'0' * 16}", b"")
    age(local_root)
    assert tfio.prune(local_root, keep=2).removed == ()
    assert left(local_root) == ["1", "2"]


def test_pruners_and_publishers_share_a_local_base(local_root, model):
    def work(_):
        for _ in range(5):
            tfio.publish(model, local_root)
            tfio.prune(local_root, keep=2)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    tfio.prune(local_root, keep=2)
    assert left(local_root) == ["14", "15"]


class Tomorrow(Clock):
    def time(self):
        return super().time() + 25 * 3600


@pytest.mark.parametrize("kind", ["base", "training"])
@pytest.mark.parametrize("server", ["minio", "moto"])
def test_abandoned_multipart_uploads_of_models_are_aborted(request, server, model, kind):
    folder = request.getfixturevalue(f"{server}_root") + "/folder"
    if kind == "base":
        tfio.publish(model, folder)
    else:
        tfio.save_checkpoint(f"{folder}/ckpt-1", models.weights(1), update_state=True)
    own = f"{folder}/{'2/weights' if kind == 'base' else 'ckpt-2.data-00000-of-00001'}"
    client = s3_client(os.environ["AWS_ENDPOINT_URL"])
    uris = [own, f"{folder}/events.out.tfevents.1", f"{folder}2/2/ckpt.data-00000-of-00001"]
    keys = {uri: uri.removeprefix(f"s3://{BUCKET}/") for uri in uris}
    for key in keys.values():
        client.create_multipart_upload(Bucket=BUCKET, Key=key)

    def unfinished():
        listings = {u: client.list_multipart_uploads(Bucket=BUCKET, Prefix=keys[u]) for u in uris}
        return [uri for uri in uris if listings[uri].get("Uploads")]

    if server == "minio":  # To moto, every upload is years old.
        assert (tfio.prune(folder).aborted, unfinished()) == ((), uris)
    with Context(Tomorrow()):
        assert (tfio.prune(folder, dry_run=True).aborted, unfinished()) == ((own,), uris)
        assert (tfio.prune(folder).aborted, unfinished()) == ((own,), uris[1:])
