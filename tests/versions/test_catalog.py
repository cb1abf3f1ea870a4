"""`list_versions`, and `tfio versions`."""

import datetime
import json
import time

import pytest

import tfio
from tests.cli.running import fails, ok
from tests.formats.matrix import quick_on
from tests.support.files import read, write
from tests.support.proxy import s3_error
from tests.tools import models
from tests.versions.signing import STRANGER, TEAM
from tests.versions.support import MANIFEST, SHARD, model_files


@pytest.fixture
def model(tmp_path):
    return models.make_model(tmp_path / "model", 1)


@quick_on("local", "s3", "azure")
def test_versions_of_every_origin_are_listed(root, model):
    base, began = f"{root}/base", time.time()
    tfio.publish(model, base, note="first")
    models.make_model(f"{base}/02", 2)  # as TensorFlow exports it
    models.make_safetensors(f"{base}/3", 3)  # as the last release published it
    for name in "3/_SUCCESS", ".tfio-claims/3", "10/model.onnx", "11/_SUCCESS", "v12/x", "13":
        write(f"{base}/{name}", b"")
    found = tfio.list_versions(base + "/")
    assert [(v.number, v.uri.removeprefix(base), v.state, v.note) for v in found] == [
        (1, "/1", "ready", "first"),
        (2, "/02", "ready", None),
        (3, "/3", "ready", None),
        (10, "/10", "incomplete", None),
        (11, "/11", "unknown", None),
    ]
    assert found[0].size == found[1].size == sum(map(len, model_files(f"{base}/1").values()))
    assert all(began - 2 <= version.time.timestamp() <= time.time() for version in found)
    assert found[0].time.tzinfo == datetime.UTC and not found[0].signed


@quick_on("local", "memory")
def test_a_signed_source_gets_the_publisher_s_signature(root, model):
    tfio.sign(model, STRANGER.private)
    version = tfio.publish(model, root, None, True, True, TEAM.private)
    assert [(each.state, each.signed) for each in tfio.list_versions(root)] == [("ready", True)]
    assert tfio.verify(version, TEAM.public, True).ok


def rewrite_manifest(version, **fields):
    uri = f"{version}/{MANIFEST}"
    write(uri, json.dumps(json.loads(read(uri)) | fields).encode())


@pytest.mark.parametrize(
    ("change", "state", "problem"),
    [
        (lambda v: tfio.remove(f"{v}/{SHARD}"), "damaged", f"{SHARD}: the file is missing"),
        (lambda v: write(f"{v}/{SHARD}", b"x"), "damaged", "has 1 bytes, and was published with"),
        (lambda v: write(f"{v}/extra", b""), "damaged", "extra: it was added"),
        (lambda v: write(f"{v}/{MANIFEST}", b"{"), "damaged", MANIFEST),
        (lambda v: tfio.remove(f"{v}/{MANIFEST}"), "damaged", "manifest, which is missing"),
        (lambda v: rewrite_manifest(v, format=2), "unknown", "upgrade tfio"),
        (lambda v: tfio.remove(f"{v}/saved_model.pb"), "incomplete", ""),
    ],
)
def test_a_fault_spoils_only_its_own_row(memory_root, model, change, state, problem):
    first, _ = (tfio.publish(model, memory_root) for _ in "12")
    change(first)
    bad, good = tfio.list_versions(memory_root)
    assert (bad.state, good.state, good.problem) == (state, "ready", None)
    assert problem in (bad.problem or "")


@pytest.mark.parametrize("lost", [SHARD, "variables/variables.index"])
def test_lost_variables_show_without_a_manifest(memory_root, lost):
    models.make_model(f"{memory_root}/1", 1)
    tfio.remove(f"{memory_root}/1/{lost}")
    assert [version.state for version in tfio.list_versions(memory_root)] == ["damaged"]


def test_a_refusal_spoils_a_row_and_no_weights_are_read(proxy, model):
    for _ in "12":
        tfio.publish(model, proxy.root)
    proxy.log.clear()
    refused = s3_error(403, "AccessDenied")
    proxy.rule = lambda request: refused if request.path.endswith(f"1/{MANIFEST}") else None
    assert [version.state for version in tfio.list_versions(proxy.root)] == ["unknown", "ready"]
    assert all("list-type" in each.query or MANIFEST in each.path for each in proxy.log)


def test_the_command_keeps_a_note_as_text(local_root, model):
    note = "fix\n2 ready \x1b[2J \udc80 é"
    rewrite_manifest(tfio.publish(model, local_root, note), time="2031-02-03T04:05:06+01:00")
    write(f"{local_root}/1/model.sig", b"")
    (facts,) = ok("versions", local_root, "--json").json
    assert (facts["number"], facts["note"], facts["signed"]) == (1, note, True)
    assert ok("versions", local_root).out == (
        f"1  ready  2031-02-03T03:05:06Z  {facts['size']} B  signed"
        "  fix\\n2 ready \\x1b[2J \\udc80 é\n"
    )


def test_what_is_no_base(local_root, model):
    assert ok("versions", local_root).out == f"{local_root}: no versions\n"
    assert "name the folder above" in fails("versions", model)
    assert "empty" in fails("versions", "")
    with pytest.raises(tfio.NotFoundError):
        tfio.list_versions(f"{local_root}/nothing")
