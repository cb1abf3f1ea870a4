"""What copies, renames and appends keep of an S3 object, and mistaken URIs."""

import pytest

import tfio
from tests.stores.test_s3_conditions import put
from tests.stores.test_s3_options import admin, kms_server, new_bucket  # noqa: F401
from tests.stores.workflows import MIB, content
from tests.support.files import read, write
from tfio_plugins.cloud.rest import Request
from tfio_plugins.s3.options import headers_for

SSE = "x-amz-server-side-encryption"
KEY, BUCKET_KEY = f"{SSE}-aws-kms-key-id", f"{SSE}-bucket-key-enabled"
DESCRIBED = {
    "ServerSideEncryption": "aws:kms",
    "SSEKMSKeyId": "arn:aws:kms:models",
    "StorageClass": "REDUCED_REDUNDANCY",
    "ContentType": "text/csv",
    "ContentDisposition": 'attachment; filename="résumé à lire.csv"',
}


@pytest.mark.parametrize("size", [10, 6 * MIB])
def test_every_change_keeps_the_key_the_class_and_the_headers(admin, size, copies_in_parts):  # noqa: F811
    bucket, other = new_bucket(admin), new_bucket(admin)

    def described(bucket, key):
        found = admin.head_object(Bucket=bucket, Key=key)
        return {name: found.get(name) for name in DESCRIBED}

    admin.put_object(Bucket=bucket, Key="a", Body=content(size), **DESCRIBED)
    expected = described(bucket, "a")
    assert all(expected.values())
    put(f"s3://{bucket}/a", b"more", "ab")
    put(f"s3://{bucket}/a", b"edit", "r+b")
    tfio.copy(f"s3://{bucket}/a", f"s3://{bucket}/b")
    tfio.rename(f"s3://{bucket}/b", f"s3://{other}/c")
    assert described(bucket, "a") == described(other, "c") == expected
    assert read(f"s3://{other}/c") == b"edit" + content(size)[4:] + b"more"

    tfio.configure(f"s3://{other}", checksum="md5")  # The server can't copy between these.
    tfio.copy(f"s3://{bucket}/a", f"s3://{other}/d")
    assert described(other, "d") == expected

    tfio.configure("s3", encryption="AES256", storage_class="STANDARD")
    put(f"s3://{bucket}/a", b"more", "ab")
    chosen = {"ServerSideEncryption": "AES256", "SSEKMSKeyId": None, "StorageClass": None}
    assert described(bucket, "a") == expected | chosen


@pytest.mark.parametrize(
    ("mode", "settings", "expected"),
    [
        ("aws:kms", {}, {SSE: "aws:kms", KEY: "own", BUCKET_KEY: "true"}),
        ("aws:kms", {"bucket_key": False}, {SSE: "aws:kms", KEY: "own", BUCKET_KEY: "false"}),
        ("aws:kms:dsse", {"kms_key": "new"}, {SSE: "aws:kms:dsse", KEY: "new"}),
        ("aws:kms", {"encryption": "aws:kms:dsse"}, {SSE: "aws:kms:dsse", KEY: "own"}),
        ("aws:kms", {"headers": {SSE: "AES256"}}, {SSE: "AES256"}),
        ("aws:kms", {"customer_key": "A" * 43 + "="}, {}),
    ],
)
def test_settings_replace_only_what_they_name(mode, settings, expected):
    tfio.configure("s3://bucket", **settings)
    kept = {SSE: mode, KEY: "own", BUCKET_KEY: "true"}
    sent = headers_for(Request("PUT", "key", {}, kept), "bucket")
    assert {name: sent[name] for name in kept if name in sent} == expected


@pytest.mark.parametrize(
    ("uri", "remedy"),
    [
        ("{root}/model.safetensors?versionId=3sL4", "current version"),
        ("{root}/model.safetensors?X-Amz-Expires=60", "presigned"),
        ("s3://https://bucket.s3.amazonaws.com/key", "Copy S3 URI"),
        ("s3://bucket.s3.eu-west-1.amazonaws.com/key", "Copy S3 URI"),
        ("s3://s3.console.aws.amazon.com/s3/object/bucket?prefix=key", "Copy S3 URI"),
        ("s3://arn:aws:s3:::bucket/key", "what follows ':::'"),
        ("s3://s3://bucket/key", "scheme twice"),
        ("s3://localhost:9000/bucket/key", "AWS_ENDPOINT_URL"),
    ],
)
@pytest.mark.parametrize("call", [tfio.stat, tfio.exists, read, tfio.load_checkpoint])
def test_a_pasted_address_says_what_to_write(s3_root, uri, remedy, call):
    write(f"{s3_root}/model.safetensors", b"")
    with pytest.raises(tfio.InvalidArgumentError, match=remedy):
        call(uri.format(root=s3_root))


def test_an_object_whose_key_looks_like_a_query_is_read(admin):  # noqa: F811
    admin.put_object(Bucket=(bucket := new_bucket(admin)), Key="a?versionId=1", Body=b"content")
    assert read(f"s3://{bucket}/a?versionId=1") == b"content"
