"""Keys as people save them, what `sign` refuses, and signatures that are malformed or hostile."""

import base64
import json
import os
import pty
import subprocess
import traceback

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import PrivateFormat

import tfio
from tests.cli.running import fails, ok, run
from tests.loaders import samples
from tests.support import forks
from tests.support.files import read, run_python, write
from tests.tools.models import make_model
from tests.versions.signing import PAYLOAD_TYPE, TEAM, Pair, bundle, statement
from tests.versions.support import flip

PASSWORD = "correct horse é"
SEC1 = PrivateFormat.TraditionalOpenSSL
PARAMETERS = b"-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n"


@pytest.fixture
def model(tmp_path):
    write(f"{tmp_path}/model/weights", b"weights")
    return tmp_path / "model"


@pytest.mark.parametrize("form", [SEC1, PrivateFormat.PKCS8])
@pytest.mark.parametrize(
    "saved",
    [
        lambda pem: pem.replace(b"\n", b"\r\n"),
        lambda pem: b"\xef\xbb\xbf" + pem,
        lambda pem: PARAMETERS + pem,
        lambda pem: b"The team's key, not ENCRYPTED\n\n" + pem.strip(),
    ],
    ids=["CRLF", "BOM", "parameters", "comment"],
)
def test_keys_work_as_they_are_saved(saved, form, model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "team.pem").write_bytes(saved(TEAM.private_pem(form=form)))
    (tmp_path / "team.pub").write_bytes(public := saved(TEAM.public))
    assert ok("sign", model, "--key=~/team.pem").out == f"{model}/model.sig\n"
    write("memory://keys/team.pub", public)
    for key in ("~/team.pub", tmp_path / "team.pub", "memory://keys/team.pub", public.decode()):
        assert read(tfio.verified(model / "weights", key)) == b"weights"


@pytest.mark.parametrize("form", [SEC1, PrivateFormat.PKCS8])
def test_an_encrypted_key_takes_its_password_from_the_environment(form, model, monkeypatch):
    key = TEAM.private_pem(PASSWORD, form)
    with pytest.raises(tfio.InvalidArgumentError, match="set TFIO_KEY_PASSWORD"):
        tfio.sign(model, key)
    tfio.sign(model, key, password=PASSWORD)
    monkeypatch.setenv("TFIO_KEY_PASSWORD", PASSWORD + "\n")
    tfio.sign(model, key)
    tfio.sign(model, TEAM.private)
    assert tfio.verify(model, TEAM.public).ok
    assert "--password" not in ok("sign", "--help").out + ok("publish", "--help").out


@pytest.mark.parametrize("command", ["sign", "publish"])
def test_a_terminal_is_asked_for_the_password_of_a_key_from_a_pipe(command, tmp_path):
    model, pipe = make_model(tmp_path / "model", 1), tmp_path / "pipe"
    os.mkfifo(pipe)
    arguments = [model] if command == "sign" else [model, tmp_path / "base"]
    ours, theirs = (os.fdopen(end, "r+b", 0) for end in pty.openpty())
    arguments = ["-m", "tfio", command, *arguments, "--key", pipe]
    with ours, theirs, forks.PYTHON.start(*arguments, stdin=theirs, stderr=theirs) as process:
        pipe.write_bytes(TEAM.private_pem(PASSWORD))
        shown = b""
        while not shown.endswith(b": "):
            shown += ours.read(100)
        ours.write(PASSWORD.encode() + b"\n")
        assert process.wait() == 0
        shown += ours.read(10_000)
        folder = process.stdout.read().strip().removesuffix("/model.sig")
    assert b"Password" in shown and b"horse" not in shown
    assert tfio.verify(folder, TEAM.public).ok


def body_of(pem):
    return "".join(pem.decode().splitlines()[1:-1])


OTHER_KINDS = [ed25519.Ed25519PrivateKey.generate(), ec.generate_private_key(ec.SECP256K1())]
BAD_PRIVATE_KEYS = {
    "public": (TEAM.public, "this is a public key"),
    "cut": (TEAM.private[:-40].decode(), "not a private key in PEM"),
    "on one line": (TEAM.private.decode().replace("\n", "\\n"), "not a private key in PEM"),
    "bare": (body_of(TEAM.private), "neither a file"),
    "encoded": (base64.b64encode(TEAM.private).decode(), "neither a file"),
    "wrong password": (TEAM.private_pem("another"), "the password is wrong"),
    "Ed25519": (Pair(OTHER_KINDS[0]).private, "must be an ECDSA key on P-256"),
    "another curve": (Pair(OTHER_KINDS[1]).private, "must be an ECDSA key on P-256"),
    "absent": ("absent.pem", r"absent\.pem: No such file"),
    "empty": ("", "path is empty"),
}


@pytest.mark.parametrize("case", BAD_PRIVATE_KEYS)
def test_a_bad_key_is_named_and_never_shown(case, model):
    key, problem = BAD_PRIVATE_KEYS[case]
    with pytest.raises(tfio.Error, match=problem) as caught:
        tfio.sign(model, key, password=PASSWORD)
    shown = "".join(traceback.format_exception(caught.value))
    secrets = [PASSWORD, body_of(TEAM.private)[20:60], BAD_PRIVATE_KEYS["encoded"][0][60:100]]
    assert [secret for secret in secrets if secret in shown] == []
    assert os.listdir(model) == ["weights"]


@pytest.mark.parametrize(
    ("key", "problem"),
    [
        (TEAM.private, "this is a private key"),
        (Pair(OTHER_KINDS[0]).public, "must be an ECDSA key"),
        (b"", "not a public key"),
    ],
    ids=["private", "Ed25519", "empty"],
)
def test_a_bad_public_key_is_an_error_and_no_verdict(key, problem, model, tmp_path):
    (path := tmp_path / "key").write_bytes(key)
    assert problem in fails("verify", model, "--public-key", path)
    assert problem in fails("mirror", model, tmp_path / "served", "--public-key", path)


def test_an_empty_option_does_not_turn_signatures_off(model, tmp_path):
    assert "is empty" in fails("verify", model, "--public-key", "")
    assert "is empty" in fails("mirror", model, tmp_path / "served", "--public-key", "")
    assert "is empty" in fails("publish", model, tmp_path / "base", "--key", "")


def test_the_library_is_loaded_only_for_a_key_and_is_named_if_missing(model):
    code = f"""
import sys
tfio.sign, tfio.verified, tfio.verify, tfio.publish
assert not {{"cryptography", "pyarrow", "botocore"}} & set(sys.modules)
sys.modules["cryptography"] = None
for call in (tfio.sign, tfio.verified, tfio.verify):
    try:
        call({str(model)!r}, "key.pem")
    except tfio.UnimplementedError as error:
        print(error)
"""
    finished = run_python(code)
    assert finished.stdout.count("pip install 'tfio[signing]'") == 3, finished.stderr


def test_what_cannot_be_signed_is_refused(model, tmp_path):
    write(f"{tmp_path}/git/.gitignore", b"*")
    write(f"{tmp_path}/odd/back\\", b"x")
    write(f"{tmp_path}/bytes/\udcff", b"x")
    write(f"{tmp_path}/unfinished/.tfio-journal", b"")
    for name, problem in {
        "model/weights": "only a folder",
        "git": "no file to sign",
        "odd": "can't hold the name",
        "bytes": "can't hold the name",
        "unfinished": "unfinished",
    }.items():
        with pytest.raises(tfio.Error, match=problem):
            tfio.sign(tmp_path / name, TEAM.private)
    with pytest.raises(tfio.AbortedError):
        tfio.sign(model, TEAM.private, progress=lambda *_: (model / "added").touch())
    assert not list(tmp_path.rglob("model.sig"))


def test_a_rewrite_of_the_same_size_and_second_stops_the_signing(s3_root):
    def rewrite(done, total):
        if done:
            write(f"{s3_root}/weights", b"new")

    write(f"{s3_root}/weights", b"old")
    with pytest.raises(tfio.AbortedError):
        tfio.sign(s3_root, TEAM.private, progress=rewrite)
    assert tfio.listdir(s3_root) == ["weights"]


def test_a_version_is_signed_later_only_as_it_was_published(tmp_path):
    versions = [tfio.publish(make_model(tmp_path / "export", 1), tmp_path / "base") for _ in "123"]
    tfio.sign(versions[0], TEAM.private)
    assert tfio.verify(versions[0], TEAM.public).ok and tfio.verify(versions[0]).ok
    flip(f"{versions[1]}/assets/vocab")
    tfio.remove(f"{versions[2]}/.tfio-manifest.json")
    tfio.copytree(versions[0], tmp_path / "base/4")
    for name, problem in {"2": "'assets/vocab' does not", "3": "missing", "4": "version 1"}.items():
        with pytest.raises(tfio.DataLossError, match=problem):
            tfio.sign(tmp_path / "base" / name, TEAM.private)


def test_verify_exits_1_for_what_is_not_signed(model, tmp_path):
    private, public = TEAM.saved_in(tmp_path)
    assert run("verify", model, "--public-key", public).status == 1
    ok("sign", model, "--key", private)
    ok("verify", model, "--public-key", public)
    flip(f"{model}/weights")
    result = run("verify", model, "--public-key", public)
    assert result.status == 1 and "do not match the signature" in result.out


def changed(*path, to, shard_size=None):
    stated = place = statement({"weights": b"weights"}, shard_size)
    for step in path[:-1]:
        place = place[step]
    place[path[-1]] = to(place[path[-1]]) if callable(to) else to
    return bundle(stated)


def envelope(**fields):
    fields = {"payload": "", "payloadType": PAYLOAD_TYPE, "signatures": []} | fields
    return json.dumps({"dsseEnvelope": fields}).encode()


def with_other_payload():
    genuine, other = (json.loads(bundle(statement({"weights": data}))) for data in (b"a", b"b"))
    return envelope(**genuine["dsseEnvelope"] | {"payload": other["dsseEnvelope"]["payload"]})


RESOURCE, SERIALIZATION = ("predicate", "resources", 0), ("predicate", "serialization")
BLOCKS = {"tfio_size": 1 << 62, "tfio_block_size": 1, "tfio_blocks": ""}
BAD_BUNDLES = {
    "empty": (b"", "not valid JSON"),
    "nested": (b"[" * 50_000, "not valid JSON"),
    "no envelope": (b"{}", "lacks 'dsseEnvelope'"),
    "no signature": (envelope(), "not made with"),
    "junk signature": (envelope(signatures=[{"sig": "AAAA"}]), "not made with"),
    "many signatures": (envelope(signatures=[{"sig": ""}] * 17), "number of signatures"),
    "payload type": (envelope(payloadType="text/plain"), "no in-toto statement"),
    "other payload": (with_other_payload(), "has been altered"),
    "no model": (changed("predicateType", to="https://slsa.dev/provenance/v1"), "not a model"),
    "hash": (changed(*SERIALIZATION, "hash_type", to="blake3"), "with sha256"),
    "root": (changed(*RESOURCE, "digest", to="0" * 64), "do not add up"),
    "twice": (changed("predicate", "resources", to=lambda r: r * 2), "do not add up"),
    "blocks": (changed(*RESOURCE, to=lambda r: r | BLOCKS), "do not add up"),
    "single file": (changed(*RESOURCE, "name", to="."), "a single file"),
    "gap": (changed(*RESOURCE, "name", to="weights:1:4", shard_size=4), "leave a gap"),
    "vast": (changed(*RESOURCE, "name", to=f"a:0:{1 << 62}", shard_size=7), "leave a gap"),
    **{
        f"shard_size {size}": (
            changed(*SERIALIZATION, "shard_size", to=size, shard_size=4),
            "not a valid model signature",
        )
        for size in (0, -4, 4.5, 1e300, float("inf"), "4", None)
    },
    **{
        f"name {name[:9]!r}": (changed(*RESOURCE, "name", to=name), "name")
        for name in ("../x", "a/../../x", "/etc/x", "s3://b/x", "a//b", "./a", "", "\0", "a" * 5000)
    },
}


@pytest.mark.parametrize("case", BAD_BUNDLES)
def test_a_malformed_signature_gets_a_clear_error(case, model):
    content, problem = BAD_BUNDLES[case]
    (model / "model.sig").write_bytes(content)
    with pytest.raises((tfio.DataLossError, tfio.UnimplementedError), match=problem) as caught:
        tfio.verified(model, TEAM.public)
    assert caught.value.uri == f"{model}/model.sig"


@pytest.mark.integration
def test_a_huge_signature_fits_the_caps_on_memory_and_time(tmp_path):
    deep = {f"{number}/{'a/' * 2000}b": b"" for number in range(1000)}
    cases = {
        "values": (b'{"a": [' + b"[]," * 5_000_000 + b"0]}", "LimitError"),
        "payload": (envelope(payload="A" * 40_000_000), "not made with"),
        "statement": (bundle(b'{"a": [' + b"[]," * 4_000_000 + b"0]}"), "LimitError"),
        "deep names": (bundle(statement(deep)), "loaded"),
        "size": (b"", "LimitError"),
    }
    for name, (content, _) in cases.items():
        write(f"{tmp_path}/{name}/model.sig", content)
        write(f"{tmp_path}/{name}/team.pub", TEAM.public)
    os.truncate(tmp_path / "size/model.sig", 1 << 40)
    output = subprocess.check_output(samples.python("tests.formats.capped", tmp_path))
    outcomes = dict(map(json.loads, output.splitlines()))
    assert [name for name in cases if cases[name][1] not in outcomes[name]] == [], outcomes
