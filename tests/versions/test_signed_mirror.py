"""With a public key, the mirror adds only what is signed, whole, under its own number."""

import os
import shutil

import pytest

import tfio
from tests.cli.running import ok, run
from tests.support.files import write
from tests.tools.models import make_model
from tests.versions.signing import STRANGER, TEAM, signed_elsewhere
from tests.versions.support import SHARD, flip, served


@pytest.fixture
def base(tmp_path):
    return tmp_path / "base"


@pytest.fixture
def publish(base, tmp_path):
    def publish(model, key=TEAM):
        export = make_model(tmp_path / f"export-{model}", model)
        return tfio.publish(export, base, key=key and key.private)

    return publish


@pytest.fixture
def mirror(base, tmp_path):
    """Runs the command, and gives its result and what a server then sees."""

    def mirror(*keys, call=ok):
        options = [f"--public-key={key.public.decode()}" for key in keys]
        result = call("mirror", base, tmp_path / "served", "--keep=1", *options)
        return result, served(tmp_path / "served")

    return mirror


def replace_with_first(version):
    shutil.rmtree(version)
    shutil.copytree(version[:-1] + "1", version)


def replace_all_but_signature(version):
    other = tfio.publish(make_model(f"{version}-export", 9), f"{version}-base")
    shutil.copytree(other, version, dirs_exist_ok=True)


CHANGES = {
    "unsigned": (lambda v: tfio.remove(f"{v}/model.sig"), "it has no model.sig"),
    "another key": (lambda v: tfio.sign(v, STRANGER.private), "not made with the given key"),
    "garbled": (lambda v: write(f"{v}/model.sig", b"{"), "not valid JSON"),
    "altered": (lambda v: flip(f"{v}/{SHARD}"), "do not match"),
    "with its manifest": (replace_all_but_signature, ".tfio-manifest.json"),
    "no manifest": (lambda v: tfio.remove(f"{v}/.tfio-manifest.json"), "missing"),
    "lost": (lambda v: tfio.remove(f"{v}/assets/vocab"), "missing"),
    "added": (lambda v: write(f"{v}/assets.extra/warmup", b"x"), "warmup: it is not signed"),
    "added empty": (lambda v: write(f"{v}/assets/empty", b""), "empty: it is not signed"),
    "moved": (replace_with_first, "signed as version 1"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_untrusted_version_is_skipped_and_the_last_good_one_stays(change, publish, mirror):
    publish(1)
    assert mirror(TEAM)[1] == {1: 1}
    act, why = CHANGES[change]
    act(publish(2))
    result, models = mirror(TEAM)
    assert result.out.startswith("skipped 2: not trusted: ") and why in result.out
    assert models == {1: 1}
    publish(3)
    assert mirror(TEAM)[1] == {3: 3}


def test_without_a_manifest_the_signature_alone_shows_a_change_or_a_move(base, mirror):
    for number in (1, 2):
        tfio.sign(make_model(base / str(number), number), TEAM.private)
    write(f"{base}/2/assets/vocab", b"9")
    shutil.copytree(base / "1", base / "3")
    signed_elsewhere(make_model(base / "4", 4))
    result, models = mirror(TEAM)
    fourth, third, second, *_ = result.out.splitlines()
    assert "does not cover this number" in fourth and "signed as version 1" in third
    assert "do not match the signature" in second and models == {1: 1}


def test_a_file_that_may_go_unsigned_is_not_served(base, mirror, tmp_path):
    tfio.sign(make_model(base / "1", 1), TEAM.private)
    write(f"{base}/1/.github/added", b"x")
    assert mirror(TEAM)[1] == {1: 1}
    assert not (tmp_path / "served/1/.github/added").exists()


def test_a_copy_from_before_the_key_gives_way_to_any_signed_version(publish, mirror):
    first = publish(1, key=None)
    publish(2, key=None)
    assert mirror()[1] == {2: 2}
    result, models = mirror(TEAM, call=run)
    assert result.status == 2 and "not trusted" in result.err and models == {2: 2}
    tfio.sign(first, TEAM.private)
    assert mirror(TEAM)[1] == {1: 1}


def test_keys_are_rotated(publish, mirror):
    old, new = STRANGER, TEAM
    publish(1, new)
    second = publish(2, old)
    assert mirror(old, new)[1] == {2: 2}
    assert mirror(new)[1] == {1: 1}
    tfio.sign(second, new.private)
    assert mirror(new)[1] == {2: 2}


def test_a_good_copy_stays_when_its_signature_goes_and_is_repaired(publish, mirror, tmp_path):
    version = publish(1)
    mirror(TEAM)
    os.chmod(local := f"{tmp_path}/served/1/assets/vocab", 0o644)
    with open(local, "wb") as file:
        file.write(b"7")
    assert mirror(TEAM)[1] == {1: 1}
    tfio.remove(f"{version}/model.sig")
    make_model(version, 9)
    result, models = mirror(TEAM)
    assert "skipped 1: not trusted" in result.out and models == {1: 1}
