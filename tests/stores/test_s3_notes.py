"""S3's checksums, and the notes that tfio keeps in metadata."""

import io

import pytest

import tfio
from tests.stores.test_s3_conditions import located, put
from tests.stores.workflows import MIB, content
from tests.support import servers
from tests.support.files import read, write
from tests.support.proxy import s3_error
from tfio_plugins.objects.filesystem import ObjectFile
from tfio_plugins.s3.store import S3Store

pytestmark = pytest.mark.usefixtures("copies_in_parts")


@pytest.fixture
def client(minio_server):
    return servers.s3_client(minio_server.url)


def rewrite(client, path, data, **options):
    """As a script does that gets, edits and puts."""
    metadata = client.head_object(**located(path))["Metadata"]
    assert len(metadata) > 1
    client.put_object(**located(path), Body=data, Metadata=metadata, **options)


@pytest.mark.parametrize("size", [1000, 9 * MIB])
@pytest.mark.parametrize("algorithm", ["CRC32", "SHA256"])
@pytest.mark.parametrize("source", ["local", "minio"])
def test_a_rewritten_copy_is_copied_again(minio_root, client, request, source, size, algorithm):
    folder = request.getfixturevalue(f"{source}_root") + "/source"
    tfio.makedirs(folder)
    write(f"{folder}/table", content(size))
    tfio.copytree(folder, f"{minio_root}/up")
    rewrite(client, f"{minio_root}/up/table", bytes(size), ChecksumAlgorithm=algorithm)
    assert read(f"{minio_root}/up/table") == bytes(size)
    tfio.copytree(folder, f"{minio_root}/up")
    assert read(f"{minio_root}/up/table") == content(size)


@pytest.mark.parametrize("size", [1000, 9 * MIB])
def test_a_checksum_follows_a_rename_but_not_a_rewrite(minio_root, client, size):
    write(first := f"{minio_root}/first", content(size))
    crc32c = tfio.stat(first).crc32c
    tfio.rename(first, second := f"{minio_root}/second")
    assert tfio.stat(second).crc32c == crc32c is not None
    rewrite(client, second, bytes(size))
    assert tfio.stat(second).crc32c is None and read(second) == bytes(size)


def test_a_note_of_a_release_proves_nothing(minio_root, client):
    notes = {"tfio-crc32c": "200000-0badc0de", "tfio-write": "0" * 32}
    client.put_object(**located(f"{minio_root}/file"), Body=bytes(200_000), Metadata=notes)
    assert read(f"{minio_root}/file") == bytes(200_000)


@pytest.mark.parametrize("size", [10, 6 * MIB])
@pytest.mark.parametrize("room", [0, 60, 120])
def test_notes_give_way_to_the_users_metadata(minio_root, client, size, room):
    metadata = {"card": "x" * (2048 - len("x-amz-meta-card") - room)}
    client.put_object(**located(f"{minio_root}/a"), Body=content(size), Metadata=metadata)
    put(f"{minio_root}/a", b"more", "ab")
    tfio.copy(f"{minio_root}/a", f"{minio_root}/b")
    tfio.rename(f"{minio_root}/b", f"{minio_root}/c")
    assert client.head_object(**located(f"{minio_root}/c"))["Metadata"]["card"] == metadata["card"]
    assert read(f"{minio_root}/c") == content(size) + b"more"


@pytest.mark.parametrize("proxy", ["minio"], indirect=True)
@pytest.mark.parametrize("may_get_attributes", [True, False])
def test_an_upload_of_boto3s_is_checked_part_by_part(
    proxy, client, may_get_attributes, monkeypatch
):
    if not may_get_attributes:
        proxy.rule = lambda r: s3_error(403, "AccessDenied") if "attributes" in r.query else None
    path, data = f"{proxy.root}/file", content(9 * MIB)
    client.upload_fileobj(io.BytesIO(data), **located(path))
    assert read(path) == data
    assert any("partNumber" in r.query for r in proxy.log) != may_get_attributes
    client.upload_fileobj(io.BytesIO(data), **located(path + "2"))
    flip_first_bit(monkeypatch, ObjectFile, "read_scattered")
    with pytest.raises(tfio.DataLossError):
        read(path + "2")


def flip_first_bit(monkeypatch, owner, method):
    real = getattr(owner, method)

    def damaging(*arguments):
        count = real(*arguments)
        arguments[-1][0][0] ^= 1
        return count

    monkeypatch.setattr(owner, method, damaging)


@pytest.mark.parametrize("algorithm", ["CRC32", "SHA256", None])
def test_an_append_does_not_store_a_damaged_download(minio_root, client, algorithm, monkeypatch):
    write(path := f"{minio_root}/log", b"first")
    if algorithm:
        client.put_object(**located(path), Body=b"first", ChecksumAlgorithm=algorithm)
    with monkeypatch.context() as patch, pytest.raises(tfio.DataLossError):
        flip_first_bit(patch, S3Store, "read_into")
        put(path, b"second", "ab")
    assert read(path) == b"first"
