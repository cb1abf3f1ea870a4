"""Each vendor's own client, to check what tfio stored and to store what tfio would not."""

from urllib.parse import urlsplit

import pytest

from tests.support import needs, servers
from tests.support.flipped_bits import Wire


class Vendor:
    def __init__(self, server, root):
        self.root = root
        self.prefix = root.partition(f"/{servers.BUCKET}/")[2] + "/"
        self.kind = urlsplit(root).scheme
        if self.kind == "s3":
            self.client = servers.s3_client(server.url)
        elif self.kind == "az":
            self.client = servers.azure_container(server.url)
        else:
            from google.cloud import storage

            self.client = storage.Client.create_anonymous_client().bucket(servers.BUCKET)

    def put(self, name, content):
        key = self.prefix + name
        if self.kind == "s3":
            self.client.put_object(Bucket=servers.BUCKET, Key=key, Body=content)
        elif self.kind == "az":
            self.client.upload_blob(key, content, overwrite=True)
        else:
            self.client.blob(key).upload_from_string(content)

    def get(self, name):
        key = self.prefix + name
        if self.kind == "s3":
            return self.client.get_object(Bucket=servers.BUCKET, Key=key)["Body"].read()
        if self.kind == "az":
            return self.client.download_blob(key).readall()
        return self.client.blob(key).download_as_bytes()

    def names(self):
        if self.kind == "s3":
            listing = self.client.list_objects_v2(Bucket=servers.BUCKET, Prefix=self.prefix)
            keys = [item["Key"] for item in listing.get("Contents", [])]
        elif self.kind == "az":
            keys = [blob.name for blob in self.client.list_blobs(self.prefix)]
        else:
            keys = [blob.name for blob in self.client.list_blobs(prefix=self.prefix)]
        return sorted(key.removeprefix(self.prefix) for key in keys)


@pytest.fixture(params=[*needs.S3_SERVERS, "gcs", "azure"])
def vendor(request):
    server, root = (request.getfixturevalue(f"{request.param}_{x}") for x in ("server", "root"))
    return Vendor(server, root)


@pytest.fixture
def copies_in_parts(monkeypatch):
    """On S3, above 1 MiB. No setting moves the real limit, which `rename_large` passes."""
    monkeypatch.setattr("tfio_plugins.s3.store._LARGEST_SINGLE_COPY", 1 << 20)


@pytest.fixture
def wire(monkeypatch):
    return Wire(monkeypatch)
