"""Within one store, `publish` has the server copy exactly the bytes that it verified."""

import base64

import pytest

import tfio
from tests.stores.policies import POLICIES, Grant
from tests.support.files import read, tree, write
from tests.support.proxy import Reply, s3_error
from tests.support.servers import BUCKET, azure_container, s3_client
from tests.tools.models import make_model
from tests.versions.support import model_files, noise

LARGE = "assets/vocab"
CONTENT = noise(2 << 20)
STORES = pytest.mark.parametrize("proxy", ["minio", "fake_gcs", "azure"], indirect=True)


def key_of(uri):
    return uri.partition(f"/{BUCKET}/")[2]


def is_copy(request):
    headers = request.headers
    return (
        "x-amz-copy-source" in headers
        or "x-ms-copy-source" in headers
        or "rewriteTo" in request.path
    )


def uploaded(proxy):
    return sum(request.bytes_up for request in proxy.log)


def make_source(root):
    source = make_model(f"{root}/export", 1)
    write(f"{source}/{LARGE}", CONTENT)
    return source


@pytest.fixture
def server_side(request, proxy):
    """Set as the proxy's rule. Azurite has no Put Block From URL, so this stands in for it."""
    if not proxy.root.startswith("az"):
        return lambda _: None
    container = azure_container(request.getfixturevalue("azure_server").url)

    def put_block_from_url(request):
        if not is_copy(request):
            return None
        name = key_of(request.headers["x-ms-copy-source"].partition("?")[0])
        source = container.get_blob_client(name)
        if not source.exists():
            return Reply(404, headers={"x-ms-error-code": "CannotVerifyCopySource"})
        if (blob := source.download_blob()).properties.etag != request.headers[
            "x-ms-source-if-match"
        ]:
            return Reply(412, headers={"x-ms-error-code": "CannotVerifyCopySource"})
        block = base64.b64decode(request.query["blockid"]).decode()
        container.get_blob_client(key_of(request.path)).stage_block(block, blob.readall())
        return Reply(201)

    return put_block_from_url


@STORES
def test_large_files_are_not_uploaded(proxy, server_side):
    source = make_source(proxy.root)
    proxy.log.clear()
    proxy.rule = server_side
    version = tfio.publish(source, f"{proxy.root}/base")
    assert uploaded(proxy) < 100_000
    assert model_files(version) == tree(source) and tfio.verify(version).ok


@STORES
@pytest.mark.integration
@pytest.mark.parametrize("change", ["replaced", "deleted"])
@pytest.mark.parametrize("moment", ["claim", "copy"])
def test_a_source_that_changes_after_it_was_verified(proxy, server_side, change, moment):
    file = f"{(source := make_source(proxy.root))}/{LARGE}"
    pending = [lambda: tfio.remove(file) if change == "deleted" else write(file, CONTENT[::-1])]

    def rule(request):
        is_claim = ".tfio-claims/1" in f"{request.path} {request.query} {request.body[:999]}"
        if pending and (is_claim if moment == "claim" else is_copy(request)):
            pending.pop()()
        return server_side(request)

    proxy.rule = rule
    version = tfio.publish(source, f"{proxy.root}/base")
    assert not pending and read(f"{version}/{LARGE}") == CONTENT and tfio.verify(version).ok


@pytest.mark.parametrize("proxy", ["minio"], indirect=True)
def test_a_store_that_ignores_the_condition_on_the_source(proxy, minio_server):
    client, file = s3_client(minio_server.url), f"{(source := make_source(proxy.root))}/{LARGE}"

    def copy_whatever_is_there(request):
        if not is_copy(request):
            return None
        for key in (key_of(file), key_of(request.path)):
            etag = client.put_object(Bucket=BUCKET, Key=key, Body=CONTENT[::-1])["ETag"]
        return Reply(200, f"<CopyObjectResult><ETag>{etag}</ETag></CopyObjectResult>".encode())

    proxy.rule = copy_whatever_is_there
    version = tfio.publish(source, f"{proxy.root}/base")
    assert read(f"{version}/{LARGE}") == CONTENT != read(file)


@pytest.mark.parametrize("proxy", ["minio"], indirect=True)
@pytest.mark.parametrize("tags", [{}, {"Tagging": "expire=soon"}], ids=["copied", "tagged"])
def test_nothing_but_the_bytes_is_inherited_on_s3(proxy, minio_server, tags):
    client, source = s3_client(minio_server.url), make_source(proxy.root)
    own = {
        "StorageClass": "REDUCED_REDUNDANCY",
        "Metadata": {"run": "7"},
        "CacheControl": "private",
    }
    client.put_object(Bucket=BUCKET, Key=key_of(f"{source}/{LARGE}"), Body=CONTENT, **own, **tags)
    copy = {"Bucket": BUCKET, "Key": key_of(f"{tfio.publish(source, proxy.root)}/{LARGE}")}
    assert any(map(is_copy, proxy.log)) == (not tags)
    found = client.head_object(**copy)
    assert found.get("StorageClass", "STANDARD") == "STANDARD" and "CacheControl" not in found
    assert "run" not in found["Metadata"] and not client.get_object_tagging(**copy)["TagSet"]


def test_nothing_but_the_bytes_is_inherited_on_gcs(fake_gcs_root, fake_gcs_bucket):
    blob = fake_gcs_bucket.blobs[key_of(f"{(source := make_source(fake_gcs_root))}/{LARGE}")]
    blob.fields |= {"storageClass": "ARCHIVE", "kmsKeyName": "training-key", "customTime": "2020"}
    blob.metadata["run"] = "7"
    copy = fake_gcs_bucket.blobs[key_of(f"{tfio.publish(source, fake_gcs_root)}/{LARGE}")]
    assert copy.content is blob.content and "run" not in copy.metadata
    assert not {"ARCHIVE", "training-key", "2020"}.intersection(copy.fields.values())


@pytest.mark.parametrize("proxy", ["azure"], indirect=True)
@pytest.mark.parametrize("tags", [None, {"expire": "soon"}], ids=["copied", "tagged"])
def test_nothing_but_the_bytes_is_inherited_on_azure(proxy, server_side, azure_server, tags):
    container, source = azure_container(azure_server.url), make_source(proxy.root)
    blob = container.get_blob_client(key_of(f"{source}/{LARGE}"))
    blob.upload_blob(CONTENT, overwrite=True, metadata={"run": "7"}, tags=tags)
    blob.set_standard_blob_tier("Cool")
    proxy.rule = server_side
    copy = container.get_blob_client(key_of(f"{tfio.publish(source, proxy.root)}/{LARGE}"))
    assert any(map(is_copy, proxy.log)) == (not tags)
    found = copy.get_blob_properties()
    assert found.blob_tier == "Hot" and "run" not in found.metadata and not copy.get_blob_tags()


def test_a_refused_copy_is_uploaded(proxy):
    source = make_source(proxy.root)
    proxy.rule = lambda request: s3_error(403, "AccessDenied") if is_copy(request) else None
    assert model_files(tfio.publish(source, f"{proxy.root}/base")) == tree(source)
    assert any(map(is_copy, proxy.log))


@pytest.mark.integration
def test_it_needs_no_right_to_delete_or_to_list_the_bucket(minio_server, monkeypatch):
    grant = Grant(minio_server, POLICIES["no delete"], monkeypatch)
    source = make_source(grant.team)
    with grant.limited() as relay:
        version = tfio.publish(source, f"{grant.team}/base")
        assert uploaded(relay) < 100_000
    assert model_files(version) == tree(source)
