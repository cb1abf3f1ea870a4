"""The manifest is as docs/manifest.md says, and a bad one gets a quick, clear error."""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess

import pytest
from fastcrc import crc32

import tfio
from tests.loaders import samples
from tests.support.files import read, tree, write
from tests.tools.models import make_model
from tests.versions.support import MANIFEST, Watcher, model_files, noise, served
from tfio.formats import manifest

KIB, MIB = 1 << 10, 1 << 20
EMPTY = {"size": 0, "crc32c": "", "sha256": ""}


@pytest.fixture
def model(tmp_path):
    return make_model(tmp_path / "model", 1)


def described(content, crc_block):
    ends = sorted({min(64 * KIB, len(content)), *range(0, len(content), crc_block), len(content)})
    crcs = [crc32.iscsi(content[:end]).to_bytes(4) for end in ends if end]
    digests = [hashlib.sha256(content[i : i + MIB]).digest() for i in range(0, len(content), MIB)]
    tables = {"crc32c": crcs, "sha256": digests}
    encoded = {name: base64.b64encode(b"".join(table)).decode() for name, table in tables.items()}
    return {"size": len(content), **encoded}


@pytest.mark.parametrize("crc_block", [64 * KIB, MIB])
def test_what_publish_writes(model, local_root, monkeypatch, crc_block):
    """The larger blocks are those of a file of more than 8 GiB."""
    if crc_block == MIB:
        monkeypatch.setattr(manifest, "crc_block_bytes", lambda n: MIB if n > MIB else 64 * KIB)
    for size in (0, 64 * KIB, 64 * KIB + 1, 8 * MIB + 5):
        write(f"{model}/extra/{size} é\udcff", noise(size))
    tfio.configure(transfer_bytes="1MiB")
    version = tfio.publish(model, local_root, "a note")
    found = json.loads(read(f"{version}/{MANIFEST}"))
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\+00:00", found.pop("time"))
    files = {
        name: described(content, crc_block if len(content) > MIB else 64 * KIB)
        for name, content in model_files(version).items()
    }
    facts = {"format": 1, "number": 1, "source": model, "note": "a note"}
    assert found == facts | {"sha256_block_bytes": MIB, "files": files}
    assert read(f"{local_root}/.tfio-claims/1") == b"manifest\n"
    assert crc_block == MIB or tfio.verify(version).ok


@pytest.mark.parametrize(
    ("size", "block"),
    [
        (1, 64),
        (1 << 30, 64),
        ((1 << 30) + 1, 128),
        (5 * 10**9, 512),
        (1 << 34, 1024),
        (1 << 50, 1024),
    ],
)
def test_block_sizes_are_part_of_the_format(size, block):
    assert manifest.crc_block_bytes(size) == block * KIB


def test_the_source_is_kept_without_its_secrets(model, tmp_path, http_server, memory_root):
    shutil.make_archive(tmp_path / "web/model", "tar", model)
    url = f"{http_server(tmp_path / 'web')}/model.tar"
    version = tfio.publish(f"{url}?signature=secret", memory_root)
    assert json.loads(read(f"{version}/{MANIFEST}"))["source"] == url


def naming(name):
    return lambda sound: sound | {"files": sound["files"] | {name: EMPTY}}


def listing(**fields):
    return lambda sound: sound | {"files": {"a": EMPTY | fields}}


OUTSIDE = ["../outside", "a/../../outside", "/etc/passwd", "..\\outside", "s3://b/k", "a\0", ".."]
MALFORMED = {
    "empty": (lambda _: b"", "JSON"),
    "cut short": (lambda sound: json.dumps(sound).encode()[:-9], "JSON"),
    "a list": (lambda _: [], "not an object"),
    "no files": (lambda sound: sound | {"files": None}, "'files'"),
    "a number in text": (lambda sound: sound | {"number": "2"}, "'number'"),
    "no time zone": (lambda sound: sound | {"time": "2024-01-01"}, "'time'"),
    "before any time": (lambda sound: sound | {"time": "0001-01-01T00:00+09:00"}, "'time'"),
    "tiny blocks": (lambda sound: sound | {"sha256_block_bytes": 1}, "'sha256_block_bytes'"),
    "a negative size": (listing(size=-1), "'size'"),
    "a huge size": (listing(size=1 << 62), "'crc32c'"),
    "no base64": (listing(sha256="é"), "'sha256'"),
    "half a character": (naming("\ud800"), "'files'"),
    **{name: (naming(name), "name") for name in (*OUTSIDE, "", "./a", "a//b", "a/")},
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_manifest_spoils_only_its_version(model, local_root, tmp_path, case):
    edit, said = MALFORMED[case]
    version = [tfio.publish(model, local_root) for _ in range(2)][1]
    wrong = edit(json.loads(read(uri := f"{version}/{MANIFEST}")))
    write(uri, wrong if isinstance(wrong, bytes) else json.dumps(wrong).encode())
    for call in (
        tfio.load_checkpoint,
        tfio.load_saved_model,
        lambda v: tfio.local_copy(v).__enter__(),
    ):
        with pytest.raises(tfio.DataLossError, match=f"{MANIFEST}: .*{said}"):
            call(version)
    (problem,) = tfio.verify(version).problems
    assert problem.file == uri and said in problem.problem
    assert "damaged" in Watcher(local_root, tmp_path / "served").poll().skipped["2"]
    assert served(tmp_path / "served") == {1: 1}
    assert not [name for name in tree(str(tmp_path)) if name.endswith("outside")]


def test_a_later_format_asks_for_an_upgrade(model, memory_root):
    version = tfio.publish(model, memory_root)
    write(f"{version}/{MANIFEST}", b'{"format": 2}')
    for call in (tfio.load_checkpoint, tfio.verify):
        with pytest.raises(tfio.UnimplementedError, match="upgrade tfio"):
            call(version)


def test_files_that_a_manifest_invents_cost_no_request_each(model, proxy):
    version = tfio.publish(model, proxy.root)
    found = json.loads(read(uri := f"{version}/{MANIFEST}"))
    found["files"] |= {f"invented/{number}": EMPTY for number in range(500)}
    write(uri, json.dumps(found).encode())
    proxy.log.clear()
    assert len(tfio.verify(version).problems) == 500 and len(proxy.log) < 50


@pytest.mark.integration
def test_huge_manifests_are_refused_within_the_caps(model, tmp_path):
    sound = json.loads(read(f"{tfio.publish(model, tmp_path / 'base')}/{MANIFEST}"))
    cases = [
        (10**9, "size of the file .* past the limit"),
        (b'{"files": [' + b"{}," * 10**7 + b"0]}", "number of values .* past the limit"),
        (b'{"files": ' + b"[" * 10**6, "not valid JSON"),
        (b'{"format": ' + b"9" * 10**7 + b"}", "not valid JSON"),
        (sound | {"files": dict.fromkeys(map(str, range(500_001)), 0)}, "number of files"),
        (sound | {"files": {"a/" * 10**6 + "a": EMPTY}}, "length of a name"),
    ]
    for number, (content, _) in enumerate(cases):
        file = shutil.copytree(model, tmp_path / f"cases/{number}") / MANIFEST
        content = json.dumps(content).encode() if isinstance(content, dict) else content
        file.write_bytes(b"" if isinstance(content, int) else content)
        if isinstance(content, int):
            os.truncate(file, content)
    output = subprocess.check_output(samples.python("tests.formats.capped", tmp_path / "cases"))
    outcomes = dict(map(json.loads, output.splitlines()))
    for number, (_, said) in enumerate(cases):
        assert re.match(f"(DataLoss|Limit)Error: .*{MANIFEST}: .*{said}", outcomes[str(number)])
