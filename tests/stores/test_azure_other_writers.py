"""Azure blobs that other programs write, have written, or hold on to."""

import base64

import pytest

import tfio
from tests.stores import workflows
from tests.stores.test_azure import AZURE, blob_at
from tests.support.data_lake import refuse
from tests.support.files import read, write
from tests.support.proxy import Reply

PART = 64 << 10
OLD, NEW = workflows.content(3 * PART), workflows.content(3 * PART)[::-1]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setenv("TFIO_AZ_PART_SIZE", str(PART))


def put_blocks(blob, content, **options):
    blob.stage_block("0" * 48, content)
    blob.commit_block_list(["0" * 48], **options)


@pytest.mark.parametrize(
    "rewrite", [put_blocks, lambda blob, *a, **k: blob.upload_blob(*a, overwrite=True, **k)]
)
@pytest.mark.parametrize("size", [100, len(OLD)], ids=["whole", "blocks"])
def test_notes_count_only_for_the_bytes_that_they_were_written_for(
    azure_server,
    azure_root,
    tmp_path,
    wire,
    size,
    rewrite,
):
    write(f"{tmp_path}/file", OLD[:size])
    tfio.copytree(tmp_path, azure_root)
    uri, wire.flip = f"{azure_root}/file", 50
    with pytest.raises(tfio.DataLossError):
        read(uri)
    assert tfio.stat(uri).crc32c is not None
    wire.flip, blob = None, blob_at(azure_server, uri)
    rewrite(blob, NEW[:size], metadata=blob.get_blob_properties().metadata)
    assert read(uri) == NEW[:size]
    assert tfio.stat(uri).crc32c is None
    tfio.copytree(tmp_path, azure_root)
    assert read(uri) == OLD[:size]


def overtaken(proxy, server, uri):
    """Has another tool commit to the blob just before tfio does. Gives tfio's commits."""
    commits = []

    def rule(request):
        if request.method == "PUT" and request.query.get("comp") == "blocklist":
            if not commits:
                put_blocks(blob_at(server, uri), b"rival")
            commits.append(request)

    proxy.rule = rule
    return commits


@AZURE
def test_a_short_write_that_is_overtaken_starts_again(proxy, azure_server):
    overtaken(proxy, azure_server, uri := f"{proxy.root}/file")
    write(uri, NEW)
    assert read(uri) == NEW


@AZURE
def test_a_long_write_that_is_overtaken_says_so_at_once(proxy, azure_server, monkeypatch):
    monkeypatch.delenv("TFIO_AZ_PART_SIZE")
    commits = overtaken(proxy, azure_server, uri := f"{proxy.root}/file")
    with pytest.raises(tfio.AbortedError, match="another writer came first"):
        write(uri, bytes((24 << 20) + 1))
    assert read(uri) == b"rival" and len(commits) <= 2


@AZURE
@pytest.mark.parametrize(("mode", "error"), [("xb", FileExistsError), ("ab", tfio.AbortedError)])
def test_starting_again_never_replaces_a_rival_that_must_win(proxy, azure_server, mode, error):
    uri = f"{proxy.root}/file"
    if mode == "ab":
        write(uri, b"start")
    overtaken(proxy, azure_server, uri)
    with pytest.raises(error, match="another writer"), tfio.open(uri, mode) as file:
        file.write(NEW)
    assert read(uri) == b"rival"


def test_blocks_that_another_tool_left_uncommitted_are_no_obstacle(azure_server, azure_root):
    blob_at(azure_server, uri := f"{azure_root}/file").stage_block("short", b"left behind")
    write(uri, NEW)
    assert read(uri) == NEW


@pytest.mark.parametrize("name", ["Hdi_isfolder", "HDI_ISFOLDER"])
def test_a_folder_marker_in_any_case(azure_server, azure_root, name):
    blob_at(azure_server, f"{azure_root}/folder").upload_blob(b"", metadata={name: "True"})
    assert next(iter(tfio.walk(azure_root)))[1:] == (["folder"], [])
    assert tfio.isdir(f"{azure_root}/folder")


@pytest.mark.parametrize("kind", ["AppendBlob", "PageBlob"])
def test_append_and_page_blobs_are_read_and_copied_but_not_changed(azure_server, azure_root, kind):
    blob = blob_at(azure_server, uri := f"{azure_root}/file")
    blob.upload_blob(OLD, blob_type=kind)
    settings = blob.get_blob_properties().content_settings
    settings.content_md5 = bytearray(16)  # from before it last changed
    blob.set_http_headers(settings)
    tfio.copy(uri, f"{azure_root}/copy")
    assert read(uri) == read(f"{azure_root}/copy") == OLD
    with pytest.raises(tfio.FailedPreconditionError, match="append blob or a page blob"):  # noqa: SIM117
        with tfio.open(uri, "ab") as file:
            file.write(b"more")
    assert blob.get_blob_properties().blob_type == kind and read(uri) == OLD


def test_snapshots_are_named_and_kept(azure_server, azure_root):
    write(uri := f"{azure_root}/file", b"content")
    snapshot = blob_at(azure_server, uri).create_snapshot()["snapshot"]
    for remove, path in (tfio.remove, uri), (tfio.rmtree, azure_root):
        with pytest.raises(tfio.FailedPreconditionError, match="has snapshots"):
            remove(path)
    assert tfio.listdir(azure_root) == ["file"]
    with pytest.raises(tfio.InvalidArgumentError, match="only the current version"):
        read(f"{uri}?snapshot={snapshot}")


@pytest.mark.parametrize("proxy", ["azure", "fake_gcs"], indirect=True)
@pytest.mark.parametrize("status", [400, 405, 501])
def test_a_stray_refusal_never_turns_preconditions_off(proxy, status):
    tfio.makedirs(proxy.root)
    strays = [refuse(status, "")] * 2
    writes = ("PUT", "POST")
    proxy.rule = lambda request: strays.pop() if strays and request.method in writes else None
    while strays:
        with pytest.raises(tfio.Error, match=str(status)), tfio.open(f"{proxy.root}/a", "xb") as f:
            f.write(b"content")
    with tfio.open(f"{proxy.root}/a", "xb") as file:
        file.write(b"content")
    last = [request for request in proxy.log if request.method in writes][-1]
    assert last.headers.get("if-none-match") == "*" or last.query["ifGenerationMatch"] == "0"


@AZURE
def test_a_copy_on_the_server_keeps_the_md5(proxy, azure_server):
    def copy_block(request):
        if "x-ms-copy-source" not in request.headers:
            return None
        block = base64.b64decode(request.query["blockid"]).decode()
        blob_at(azure_server, copy).stage_block(block, b"content")
        return Reply(201)

    first, copy = f"{proxy.root}/first", f"{proxy.root}/copy"
    blob_at(azure_server, first).upload_blob(b"content")
    proxy.rule = copy_block
    tfio.copy(first, copy)
    assert tfio.stat(copy).checksum == tfio.stat(first).checksum is not None


def test_a_rename_to_another_container_keeps_the_tier(azure_server, azure_root):
    blob = blob_at(azure_server, f"{azure_root}/file")
    blob.upload_blob(b"content")
    blob.set_standard_blob_tier("Cool")
    service = blob._get_container_client()._get_blob_service_client()
    other = service.create_container(azure_root.rpartition("/")[2])
    tfio.rename(f"{azure_root}/file", f"az://acct/{other.container_name}/file")
    assert other.get_blob_client("file").get_blob_properties().blob_tier == "Cool"


@AZURE
def test_an_encryption_scope_is_kept_or_the_copy_is_refused(proxy):
    properties = {"Content-Length": 0, "ETag": '"1"', "x-ms-encryption-scope": "team"}
    source = f"{proxy.root}/file"

    def rule(request):
        if request.method == "PUT":
            return Reply(201, headers={"ETag": '"2"'})
        if request.path.endswith("/file"):
            return Reply(200, headers=properties)
        return Reply(200, b"<EnumerationResults/>") if "comp" in request.query else Reply(404)

    proxy.rule = rule
    tfio.copy(source, "az://acct/other/copy")
    assert [r for r in proxy.log if r.method == "PUT"][-1].headers[
        "x-ms-encryption-scope"
    ] == "team"
    tfio.configure("az://other", endpoint=f"{proxy.url}/other", anonymous=True)
    with pytest.raises(tfio.InvalidArgumentError, match="encryption scope 'team'"):
        tfio.copy(source, "az://other/bucket/copy")
