"""Which files an ORAS artifact, a ModelPack and a modelcar show, and how URIs are spelled."""

import json
import platform
import random
import tarfile

import pytest

import tfio
from tests.conformance.support import command_json, failures, make_tree
from tests.registries.support import (
    COMPRESS,
    MANIFEST,
    TITLE,
    blob_requests,
    digest_of,
    link,
    noise,
    push_files,
    push_folder,
    push_modelpack,
    run,
    tar,
)
from tests.support.files import read, run_python, tree
from tests.support.proxy import Reply
from tfio.plugin import Context

FILES = {"config.json": b"{}", "empty": b"", "sub/na\u00efve name": noise(300_000), "._x": b"x"}
BASE = {"bin": link("usr/bin"), "dev/null": link("", tarfile.CHRTYPE), "etc/passwd": b"root"}


def in_models(files):
    return {f"models/{name}": content for name, content in files.items()}


@pytest.mark.parametrize("layers", [(), ("config.json", "empty", "._x", "sub"), (".",)])
def test_an_artifact_shows_its_files_and_folders(host, layers):
    assert tree(f"oras://{host}/{push_files(host, FILES, *layers)}") == FILES


def test_an_artifact_may_have_the_config_type_of_an_image(host):
    config = "--config", "config.json:application/vnd.oci.image.config.v1+json"
    assert tree(f"oras://{host}/{push_files(host, FILES, *config, '._x')}") == {"._x": b"x"}


@pytest.mark.parametrize(
    ("form", "domain"), [("raw", "cncf"), ("tar", "cnai"), *((form, "cncf") for form in COMPRESS)]
)
def test_a_modelpack_shows_its_files(host, form, domain):
    assert tree(f"oras://{host}/{push_modelpack(host, FILES, form, domain)}") == FILES


def test_only_the_layer_of_a_file_is_read(host, front):
    root = f"{front.root}/{push_modelpack(host, FILES, 'tar+gzip')}"
    assert read(f"{root}/config.json") == b"{}"
    assert not tfio.exists(f"{root}/saved_model.pb")
    assert len({request.path for request in blob_requests(front)}) == 1


@pytest.mark.parametrize(
    "options", [(), ("--format", "v2s2"), ("--dest-compress-format", "zstd")], ids=str
)
def test_a_modelcar_shows_what_its_layers_leave_in_models(host, layout, options):
    lower = dict.fromkeys(["kept", "old", "gone", "dir/a", "opaque/a", "was_dir/a"], b"1")
    upper = {"old": b"2", ".wh.gone": b"", ".wh.dir": b"", "was_dir": b"2", "assets": None}
    upper |= {"opaque/b": b"2", "opaque/.wh..wh..opq": b"", "./salt": str(options).encode()}
    layers = [BASE, in_models(lower), {}, in_models(upper) | {"/models/absolute": b"2"}]
    image = layout.image(layers, "tar", annotations={TITLE: "a title"})
    root = f"oras://{host}/{layout.push(host, image, *options)}"
    expected = dict.fromkeys(["old", "was_dir", "opaque/b", "absolute"], b"2")
    assert tree(root) == expected | {"kept": b"1", "salt": str(options).encode()}
    assert tfio.listdir(f"{root}/assets") == []
    for name in ("gone", "dir/a", "opaque/a", "was_dir/a", ".wh.gone", "etc/passwd"):
        assert not tfio.exists(f"{root}/{name}")


def apply_layer(files, layer):
    """What unpacking does: removals first, and then what the layer adds."""
    for name in layer:
        folder, _, last = f"/{name}".rpartition("/")
        gone = folder if last == ".wh..wh..opq" else f"{folder}/{last.removeprefix('.wh.')}"
        for old in list(files):
            if f"/{old}/".startswith(f"{gone}/") or name.startswith(f"{old}/"):
                del files[old]
    files.update({name: data for name, data in layer.items() if ".wh." not in name})


def test_random_layers_give_what_unpacking_them_in_order_gives(host, layout):
    choice, expected, layers = random.Random(0), {}, [{} for _ in range(6)]
    for case in range(60):
        for number, layer in enumerate(layers):
            folders = choice.choices("ab", k=choice.randrange(3))
            last = choice.choice(["a", "b", "c", "d", ".wh.a", ".wh.b", ".wh..wh..opq"])
            layer["/".join([str(case), *folders, last])] = b"%d" % number
    for layer in layers:
        apply_layer(expected, layer)
    name = layout.push(host, layout.image(map(in_models, layers)))
    assert tree(f"oras://{host}/{name}") == expected


@pytest.mark.parametrize("marker", ["models/.wh..wh..opq", ".wh.models", None])
def test_a_base_layer_is_read_only_while_it_could_matter(host, front, layout, marker):
    top = {"models/a": b"a"} | ({marker: b""} if marker else {})
    root = f"{front.root}/{layout.push(host, layout.image([BASE | {'models/b': b'b'}, top]))}"
    assert read(f"{root}/a") == b"a"
    assert len({request.path for request in blob_requests(front)}) == 1
    assert tfio.listdir(root) == (["a"] if marker else ["a", "b"])
    assert len({request.path for request in blob_requests(front)}) == (1 if marker else 2)


@pytest.mark.parametrize(("machine", "chosen"), [("aarch64", b"arm64"), ("riscv64", b"amd64")])
def test_an_index_gives_the_nearest_platform(host, layout, monkeypatch, machine, chosen):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    kinds = ["unknown", "s390x", "arm64", "amd64"]
    entries = [layout.image([{"models/for": k.encode()}], architecture=k) for k in kinds]
    entries[0]["annotations"] = {"vnd.docker.reference.type": "attestation-manifest"}
    entries[0]["platform"]["os"] = "unknown"
    assert read(f"oras://{host}/{layout.push(host, layout.index(entries))}/for") == chosen


def test_an_index_of_several_models_is_not_guessed_at(host, front, layout):
    entries = [layout.image([{"models/a": content}]) for content in (b"1", b"2")]
    index = {"manifests": [entry | {"platform": None} for entry in entries]}
    front.rule = lambda request: Reply(200, json.dumps(index).encode())
    with pytest.raises(tfio.InvalidArgumentError, match=f"name one: @{entries[0]['digest']}"):
        tfio.listdir(f"{front.root}/model:1")


def test_links_are_followed_only_within_the_model(host, layout, tmp_path):
    inside = {"blobs/x": b"x", "a/relative": link("../blobs/x"), "latest": link("blobs")}
    inside |= {"absolute": link("/models/blobs/x"), "hard": link("models/blobs/x", tarfile.LNKTYPE)}
    root = f"oras://{host}/{layout.push(host, layout.image([BASE, in_models(inside)]))}"
    tfio.copytree(root, tmp_path / "copy")
    names = ["blobs/x", "a/relative", "latest/x", "absolute", "hard"]
    assert tree(str(tmp_path / "copy")) == dict.fromkeys(names, b"x")

    bad = {"up": link("../etc/passwd"), "root": link("/etc/passwd"), "top": link("/")}
    bad |= {"hard": link("etc/passwd", tarfile.LNKTYPE), "loop": link("loop")}
    layers = [BASE | in_models(bad | {"endless/self": link(".")})]
    root = f"oras://{host}/{layout.push(host, layout.image(layers))}"
    assert tfio.listdir(root) == sorted([*bad, "endless"])
    for name in bad:
        with pytest.raises(tfio.InvalidArgumentError, match=r"outside|too many"):
            read(f"{root}/{name}")
    with pytest.raises(tfio.InvalidArgumentError, match="second link"):
        tfio.copytree(f"{root}/endless", tmp_path / "endless")


def test_names_that_lead_outside_are_refused(host, layout, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "x").write_bytes(b"x")
    unchecked = "--disable-path-validation"
    names = [push_folder(host, tmp_path / "sub", unchecked, x) for x in ("../x", tmp_path / "x")]
    names.append(layout.push(host, layout.image([{"../models/x": b"x"}])))
    notes = {"layer": {"org.cncf.model.filepath": "folder"}}
    files = {"layer": tar({"other/x": b"x"}, "tar+gzip"), "notes": json.dumps(notes).encode()}
    names.append(
        push_files(
            host,
            files,
            "layer:application/vnd.cncf.model.weight.v1.tar+gzip",
            "--annotation-file",
            "notes",
        )
    )
    for name in names:
        with pytest.raises(tfio.Error, match="outside"):
            tfio.copytree(f"oras://{host}/{name}", tmp_path / "copy")


def manifest_with(**changes):
    layer = {"mediaType": "x", "digest": digest_of(b""), "size": 0, "annotations": {TITLE: "a"}}
    return json.dumps({"layers": [layer | changes]}).encode()


HOSTILE = {
    "huge": (b" " * (5 << 20), "past the limit"),
    "deep": (b"[" * 1_000_000, "not valid"),
    "page": (b"<html>", "not valid"),
    "number": (b"1", "not valid"),
    "digest": (manifest_with(digest="sha256:../../other"), "no digest"),
    "size": (manifest_with(size=-1), "no size"),
    "name": (manifest_with(annotations={TITLE: "a/" * 100}), "past the limit"),
    "unnamed": (manifest_with(annotations=None), "file name"),
    "empty index": (b'{"manifests": []}', "lists no image"),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_a_hostile_manifest_is_refused_with_one_request(front, case):
    content, problem = HOSTILE[case]
    front.rule = lambda request: Reply(200, content)
    with pytest.raises(tfio.Error, match=problem):
        tfio.exists(f"{front.root}/model:1/a")
    assert len(front.log) == 1


def test_a_digest_names_a_model_and_a_missing_tag_is_said_to_be(host):
    name = push_files(host, {"a": b"a"})
    digest = run("oras", "resolve", "--plain-http", f"{host}/{name}").strip()
    repository = f"oras://{host}/{name.removesuffix(':7')}"
    assert read(f"{repository}@{digest}/a") == read(f"{repository}:any@{digest}//./a") == b"a"
    assert not tfio.exists(f"{repository}:8")
    with pytest.raises(tfio.NotFoundError, match="no tag or manifest 8"):
        tfio.load_checkpoint(f"{repository}:8")
    for wrong in (repository, f"{repository}/a", f"{repository}@sha256:12", f"oras://{host}/A:1"):
        with pytest.raises(tfio.InvalidArgumentError, match="REPOSITORY:TAG"):
            tfio.load_checkpoint(wrong)
    with pytest.raises(tfio.UnimplementedError):
        tfio.open(f"{repository}:7/b", "w")


@pytest.mark.parametrize(
    ("uri", "plain", "url"),
    [
        ("docker.io/bert:1", "", "https://registry-1.docker.io/v2/library/bert"),
        ("index.docker.io/ai/bert:1", "", "https://registry-1.docker.io/v2/ai/bert"),
        ("hub.test:5000/a/b/c:1", "", "https://hub.test:5000/v2/a/b/c"),
        ("hub.test:5000/a:1", "other.test, hub.test:5000", "http://hub.test:5000/v2/a"),
        ("hub.test:5000/a:1", "true", "https://hub.test:5000/v2/a"),
        ("127.0.0.1.test/a:1", "", "https://127.0.0.1.test/v2/a"),
        ("[::1]:5000/a:1", "", "http://[::1]:5000/v2/a"),
        ("localhost/a:1", "none", "https://localhost/v2/a"),
    ],
)
def test_where_a_uri_leads(monkeypatch, uri, plain, url):
    monkeypatch.setenv("TFIO_ORAS_PLAIN_HTTP", plain)
    asked = []

    def transport(method, url, headers, body):
        asked.append(url)
        return 200, {"Content-Type": MANIFEST}, manifest_with()

    with Context(transport=transport):
        assert tfio.listdir(f"oras://{uri}") == ["a"]
    assert asked == [f"{url}/manifests/1"]


def test_a_mistaken_oci_uri_names_oras_and_a_real_one_goes_to_fsspec():
    with pytest.raises(tfio.UnimplementedError, match=r"write oras://.*pip install ocifs"):
        tfio.load_checkpoint("oci://host/repo:tag")
    finished = run_python("""
import fsspec, pytest
from fsspec.implementations.memory import MemoryFileSystem
fsspec.register_implementation("oci", MemoryFileSystem, clobber=True)
for uri in ("oci://a.b@namespace/run:1/file", "oci://bucket/run:1/file"):
    assert not tfio.exists(uri)
for rest in ("quay.io/a/b:1/c", "localhost/a:1", "127.0.0.1:5000/a@sha256:" + "0" * 64):
    with pytest.raises(tfio.InvalidArgumentError, match="write oras://"):
        tfio.exists(f"oci://{rest}")
""")
    assert finished.returncode == 0, finished.stderr


@pytest.mark.integration
@pytest.mark.parametrize("kind", ["artifact", "modelcar"])
def test_conformance(host, layout, tmp_path, kind):
    folder = make_tree(tmp_path / "tree")
    if kind == "artifact":
        name = push_folder(host, folder, "empty", "four", "sub/deeper/na\u00efve name")
    else:
        name = layout.push(host, layout.image([BASE, in_models(tree(str(folder)))], "tar"))
    (scheme,) = command_json(f"oras://{host}/{name}", "--tree", folder)
    assert failures(scheme) == {}
    assert sum(case["outcome"] == "passed" for case in scheme["cases"]) > 41
