"""Both directions with OpenSSF's own `model-signing`."""

import os
import random

import pytest
from click.testing import CliRunner

import tfio
from tests.cli.running import ok
from tests.support.files import read, tree, write
from tests.tools.models import make_model, make_safetensors
from tests.versions.signing import CURVES, TEAM, pair
from tests.versions.support import flip, served

WEIGHTS = random.Random(0).randbytes(2_500_000)


@pytest.fixture(scope="module")
def tool():
    import model_signing

    return model_signing


@pytest.fixture
def command():
    """Runs its command line, and gives the last line that it prints."""
    from importlib.metadata import entry_points

    main = entry_points(group="console_scripts")["model_signing"].load()
    return lambda *words: CliRunner().invoke(main, map(str, words)).output.splitlines()[-1]


def with_extras(folder):
    extras = {".gitattributes": b"* binary", "empty": b"", "é 1:2": b"x", "large.bin": WEIGHTS}
    for name, content in extras.items():
        write(f"{folder}/{name}", content)
    return folder


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("make", [make_model, make_safetensors])
def test_it_accepts_what_tfio_signed_and_mirrored(make, curve, tool, command, s3_root, tmp_path):
    private, public = pair(7, curve).saved_in(tmp_path)
    make(export := tmp_path / "export", 1)
    ok("publish", with_extras(export), s3_root, "--key", private)
    ok("mirror", s3_root, tmp_path / "served", "--public-key", public)
    copy = tmp_path / "served/1"
    assert tree(str(export)).items() <= tree(str(copy)).items()
    verifier = tool.verifying.Config().use_elliptic_key_verifier(public_key=public)
    verifier.verify(copy, copy / "model.sig")
    words = "verify", "key", copy, "--signature", copy / "model.sig", "--public_key", public
    assert command(*words) == "Verification succeeded"
    os.chmod(copy / "large.bin", 0o644)
    flip(f"{copy}/large.bin")
    assert "Hash mismatch for 'large.bin'" in command(*words)


def test_it_accepts_a_folder_that_tfio_signed(command, tmp_path):
    private, public = TEAM.saved_in(tmp_path)
    write(f"{with_extras(model := tmp_path / 'model')}/.git/HEAD", b"main")
    signature = tfio.sign(model, private)
    words = "verify", "key", model, "--signature", signature, "--public_key", public
    assert command(*words) == "Verification succeeded"


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("shard_size", [None, 1_000_000, 1_000_000_000])
def test_tfio_accepts_what_it_signed(shard_size, curve, tool, command, tmp_path):
    private, public = pair(7, curve).saved_in(tmp_path)
    model = with_extras(make_model(tmp_path / "base/1", 1))
    signature = f"{model}/model.sig"
    if shard_size:  # Its command line has only whole files.
        hashing = tool.hashing.Config().use_shard_serialization(shard_size=shard_size)
        signer = tool.signing.Config().use_elliptic_key_signer(private_key=private)
        signer.set_hashing_config(hashing).sign(model, signature)
    else:
        words = "sign", "key", model, "--signature", signature, "--private_key", private
        assert command(*words) == "Signing succeeded"
    uri = tfio.verified(model, public)
    assert read(f"{uri}/large.bin") == WEIGHTS and read(f"{uri}/é 1:2") == b"x"
    assert tfio.load_checkpoint(uri)["a"][0, 0] == 1
    assert tfio.exists(f"{uri}/empty") == (not shard_size)
    assert not tfio.exists(f"{uri}/.gitattributes")
    ok("mirror", tmp_path / "base", tmp_path / "served", "--public-key", public)
    assert served(tmp_path / "served") == {1: 1}
    assert (tmp_path / "served/1/empty").exists() == (not shard_size)
    assert tfio.verify(model, public).ok
    flip(f"{model}/large.bin")
    write(f"{model}/empty", b"filled")
    problems = tfio.verify(model, public).problems
    assert [problem.file for problem in problems] == [f"{model}/empty", f"{model}/large.bin"]
