"""What work on many files costs in requests, on S3."""

import collections
import contextlib
import io
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from pyarrow.fs import FileSelector, PyFileSystem

import tfio
from tests.cli.running import ok
from tests.support import servers
from tests.support.files import read, write
from tfio_plugins.adapters.for_fsspec import filesystem_for
from tfio_plugins.adapters.for_pyarrow import SchemeHandler

FILES = {f"f{number:04}": b"%d" % number for number in range(1100)}
FOLDERS = {f"d{number:03}/f": b"%d" % number for number in range(200)}
PAGES = 2
LOOKUP = 2  # What `exists` takes for a directory, or for nothing.


def key_of(uri):
    return uri.removeprefix(f"s3://{servers.BUCKET}/")


def fill(server, uri, contents):
    """With bare requests that go past the proxy, which is several times quicker than boto3."""
    signer = S3SigV4Auth(Credentials(servers.ACCESS_KEY, servers.SECRET_KEY), "s3", "us-east-1")

    def put(name):
        url = f"{server.url}/{uri.removeprefix('s3://')}/{name}"
        signer.add_auth(request := AWSRequest("PUT", url, data=contents[name]))
        assert (
            pool.request("PUT", url, body=contents[name], headers=dict(request.headers)).status
            == 200
        )

    with urllib3.PoolManager(maxsize=4) as pool, ThreadPoolExecutor(4) as threads:
        list(threads.map(put, contents))
    return uri


@pytest.fixture(scope="module")
def many(s3_server):
    return fill(s3_server, f"{s3_server.root}/{os.urandom(8).hex()}", FILES)


@pytest.fixture
def folders(s3_server, proxy):
    return fill(s3_server, f"{proxy.root}/folders", FOLDERS)


@contextlib.contextmanager
def at_most(proxy, requests):
    proxy.log.clear()
    yield
    assert 0 < len(proxy.log) <= requests, collections.Counter(r.method for r in proxy.log)


def test_sizes_cost_the_pages_of_the_listing(proxy, many):
    sizes = {name: len(content) for name, content in FILES.items()}
    with at_most(proxy, PAGES):
        assert {entry.name: entry.size for entry in tfio.scandir(many)} == sizes
    with at_most(proxy, LOOKUP + PAGES):
        rows = ok("ls", "-l", "--json", many).json
    assert {row["name"]: row["size"] for row in rows} == sizes
    with at_most(proxy, LOOKUP + PAGES):
        assert filesystem_for("s3").du(many) == sum(sizes.values())
    with at_most(proxy, LOOKUP + PAGES):
        listed = filesystem_for("s3").ls(many, detail=True)
        assert [d["size"] for d in listed] == list(sizes.values())
    with at_most(proxy, PAGES):
        found = PyFileSystem(SchemeHandler("s3")).get_file_info(FileSelector(many[5:]))
    assert {info.base_name: info.size for info in found} == sizes


def test_many_folders_are_listed_and_removed_at_once(proxy, folders):
    with at_most(proxy, LOOKUP + 1):
        assert filesystem_for("s3").find(folders) == [f"{folders[5:]}/{n}" for n in FOLDERS]
    with at_most(proxy, 1):
        selector = FileSelector(folders[5:], recursive=True)
        assert len(PyFileSystem(SchemeHandler("s3")).get_file_info(selector)) == 400
    with at_most(proxy, LOOKUP + 1):
        assert len(ok("ls", "-lr", folders).out.splitlines()) == 400
    with at_most(proxy, 10):
        tfio.rmtree(folders)
    assert not tfio.exists(folders)


def test_a_deep_absent_key_takes_two(proxy):
    with at_most(proxy, 2):
        assert not tfio.exists(f"{proxy.root}/a/b/c/d/e/f")


@pytest.mark.exhaustive
def test_a_copy_costs_the_pages_and_the_files_that_move(proxy, many, s3_server, tmp_path):
    for name, content in list(FILES.items())[20:]:
        (tmp_path / name).write_bytes(content)
    (tmp_path / "f0030").write_bytes(b"no")  # The same size.
    with at_most(proxy, PAGES + 20 + 4):
        tfio.copytree(many, tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == FILES
    with at_most(proxy, PAGES):
        tfio.copytree(many, tmp_path)

    copy = fill(s3_server, f"{proxy.root}/copy", dict(list(FILES.items())[40:]))
    for name in list(FILES)[:20]:
        (tmp_path / name).unlink()
    with at_most(proxy, PAGES + 20):
        tfio.copytree(tmp_path, copy)
    with at_most(proxy, 2 * PAGES + 2 * 20):  # A copy first reads its source's metadata.
        tfio.copytree(many, copy)
    with at_most(proxy, 2 * PAGES):
        tfio.copytree(many, copy)
    assert [read(f"{copy}/{name}") for name in ("f0000", "f0039")] == [b"0", b"39"]


def test_a_new_target_is_not_asked_for_each_folder(proxy, tmp_path):
    for name, content in list(FOLDERS.items())[:30]:
        write(f"{tmp_path}/{name}", content)
    with at_most(proxy, 30 + 8):
        tfio.copytree(tmp_path, f"{proxy.root}/new")
    assert len(tfio.glob(f"{proxy.root}/new/*/f")) == 30


def test_a_file_that_comes_after_the_listing_is_replaced(proxy, s3_server, tmp_path):
    def arrive_first(request):
        if request.method == "PUT" and request.path.endswith("/a"):
            proxy.rule = lambda _: None
            fill(s3_server, proxy.root, {"a": b"theirs"})

    for name in "ab":
        write(f"{tmp_path}/{name}", b"ours")
    proxy.rule = arrive_first
    tfio.copytree(tmp_path, proxy.root)
    assert 412 in [request.status for request in proxy.log]
    assert read(f"{proxy.root}/a") == b"ours"


@pytest.mark.parametrize("first_copy", ["tfio", "another tool"])
@pytest.mark.parametrize("to_local", [True, False])
def test_an_unchanged_model_from_boto3_does_not_move(
    to_local, first_copy, proxy, s3_server, tmp_path
):
    shard, data = "variables/variables.data-00000-of-00001", random.Random(0).randbytes(9 << 20)
    model = {"saved_model.pb": data[: 2 << 20], "variables/variables.index": b"i", shard: data}
    client, source = servers.s3_client(s3_server.url), f"{proxy.root}/model"
    target = str(tmp_path) if to_local else f"{proxy.root}/copy"

    def upload(folder, name, content):
        if folder.startswith("s3://"):
            key = f"{key_of(folder)}/{name}"
            client.upload_fileobj(io.BytesIO(content), servers.BUCKET, key)
        else:
            write(f"{folder}/{name}", content)

    def copy():
        return ok("cp", "-r", "--json", source, target).json["files"]

    for name, content in model.items():
        for folder in [source] if first_copy == "tfio" else [source, target]:
            upload(folder, name, content)
    assert tfio.stat(f"{source}/{shard}").digest.endswith("-2")
    if first_copy == "tfio":
        assert copy() == 3
    if first_copy == "tfio" and not to_local:
        # The copy shares no checksum with an upload in parts, and its note could have outlived a
        # rewrite. So the server copies it again, and no byte comes this way.
        counted = tfio.stats()
        copy()
        assert (tfio.stats() - counted).bytes_read < 1 << 20
        assert read(f"{target}/{shard}") == data
        return
    before = tfio.stat(f"{target}/saved_model.pb").version
    proxy.log.clear()
    assert copy() == 0
    others = [r for r in proxy.log if r.method != "HEAD" and "list-type" not in r.query]
    assert {(r.method, r.status) for r in others} <= {("GET", 404)}  # The looks for a journal.
    assert tfio.stat(f"{target}/saved_model.pb").version == before

    upload(source, shard, changed := data[:-1] + bytes([data[-1] ^ 1]))
    assert copy() == 3
    assert read(f"{target}/{shard}") == changed
