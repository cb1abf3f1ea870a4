"""S3. An ETag comes from the content, so two writes of the same bytes have the same version."""

import hashlib
import re
from urllib.parse import unquote
from xml.sax.saxutils import unescape

from tests.simulation.stores.base import ABSENT, ENDPOINT, Refusal, Reply, Store, within

_METADATA = "x-amz-meta-"


def _etag(content, suffix=""):
    return f'"{hashlib.md5(content).hexdigest()}{suffix}"'


def _xml(root, text):
    return Reply(200, {}, f"<{root}>{text}</{root}>".encode())


class S3(Store):
    name, root = "S3", "s3://bucket"
    smallest_part = 5 << 20
    settings = {"endpoint": ENDPOINT, "anonymous": True, "part_size": smallest_part}  # noqa: RUF012

    def new_version(self, content):
        return _etag(content)

    def refuse(self, status, code):
        return Reply(status, {}, f"<Error><Code>{code}</Code></Error>".encode())

    def answer(self, request):
        key, query = unquote(request.path.removeprefix("/bucket/")), request.query
        if "list-type" in query:
            return self._list(query)
        if request.is_read and "uploads" in query:  # No schedule lasts until one is abandoned.
            return _xml("ListMultipartUploadsResult", "")
        if request.is_read:
            return self._read(key, request)
        if "delete" in query:
            return self._delete_batch(request.body.decode())
        if "uploads" in query:
            self.uploads[name := self.next_serial()] = request.headers_like(_METADATA), {}
            return _xml("InitiateMultipartUploadResult", f"<UploadId>{name}</UploadId>")
        if "uploadId" in query:
            return self._continue_upload(key, request)
        if request.method == "DELETE":
            self._delete(key, request.condition())
            return Reply(204)
        content, metadata = request.body, request.headers_like(_METADATA)
        if source := self._source(request):
            content = source.content
            if request.headers.get("x-amz-metadata-directive") != "REPLACE":
                metadata = source.metadata
        etag = self._commit(key, request, content, _etag(content), metadata).version
        if source:
            return _xml("CopyObjectResult", f"<ETag>{etag}</ETag>")
        return Reply(200, {"ETag": etag})

    def _matching(self, key, etag):
        blob = self.find(key, "NoSuchKey")
        if etag is not None and etag.strip('"') != blob.version.strip('"'):
            raise Refusal(412, "PreconditionFailed")
        return blob

    def _source(self, request):
        if source := request.headers.get("x-amz-copy-source"):
            etag = request.headers.get("x-amz-copy-source-if-match")
            return self._matching(unquote(source).removeprefix("/bucket/"), etag)
        return None

    def _read(self, key, request):
        blob = self._matching(key, request.condition())
        headers = {"ETag": blob.version, "Last-Modified": blob.http_date, **blob.metadata}
        if request.method == "GET":
            return self.download(request, blob, headers)
        if "x-amz-checksum-mode" in request.headers:
            headers |= {"x-amz-checksum-crc32c": blob.crc32c, "x-amz-checksum-type": "FULL_OBJECT"}
        return Reply(200, headers | {"Content-Length": str(len(blob.content))})

    def _list(self, query):
        items, token = self.page(query, "max-keys", "continuation-token")
        text = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(blob.content)}</Size><ETag>{blob.version}</ETag>"
            f"<LastModified>{blob.iso_date}</LastModified></Contents>"
            if blob
            else f"<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>"
            for key, blob in items
        )
        if token:
            text += "<IsTruncated>true</IsTruncated>"
            text += f"<NextContinuationToken>{token}</NextContinuationToken>"
        return _xml("ListBucketResult", text)

    def _commit(self, key, request, content, etag, metadata):
        condition = request.condition()
        if self.heeds_writes and condition == ABSENT and key in self.blobs:
            raise Refusal(412, "PreconditionFailed")
        if self.heeds_writes and condition not in (None, ABSENT):
            self._matching(key, condition)  # A missing key gives 404, not 412.
        return self.put(key, condition, content, etag, metadata)

    def _continue_upload(self, key, request):
        name = request.query["uploadId"]
        if name not in self.uploads:
            raise Refusal(404, "NoSuchUpload")
        metadata, parts = self.uploads[name]
        if request.method == "PUT":
            content = request.body
            if source := self._source(request):
                _, content = within(source.content, request.headers.get("x-amz-copy-source-range"))
            parts[request.query["partNumber"]] = content, (etag := _etag(content))
            if source:
                return _xml("CopyPartResult", f"<ETag>{etag}</ETag>")
            return Reply(200, {"ETag": etag})
        reply = Reply(204)
        if request.method == "POST":
            numbers = re.findall(r"<PartNumber>(\d+)", request.body.decode())
            contents, etags = zip(*(parts[number] for number in numbers), strict=True)
            if any(len(content) < self.smallest_part for content in contents[:-1]):
                raise Refusal(400, "EntityTooSmall")
            digests = b"".join(bytes.fromhex(etag.strip('"')) for etag in etags)
            etag = _etag(digests, f"-{len(etags)}")
            self._commit(key, request, b"".join(contents), etag, metadata)
            reply = _xml("CompleteMultipartUploadResult", f"<ETag>{etag}</ETag>")
        del self.uploads[name]
        return reply

    def _delete(self, key, etag):
        if self.heeds_deletes and etag:
            self._matching(key, etag)
        if key in self.blobs:
            self.delete(key, etag)

    def _delete_batch(self, body):
        failures = ""
        for key, etag in re.findall(r"<Key>(.*?)</Key>(?:<ETag>(.*?)</ETag>)?", body):
            try:
                self._delete(key, unescape(etag) or None)
            except Refusal as refusal:
                failures += f"<Error><Key>{key}</Key><Code>{refusal.args[1]}</Code></Error>"
        return _xml("DeleteResult", failures)


class S3WithoutConditionalDeletes(S3):
    """As many S3-compatible stores."""

    name, heeds_deletes = "S3 without conditional deletes", False


class S3WithoutConditions(S3WithoutConditionalDeletes):
    """As Garage, it accepts a precondition on a write, and writes regardless."""

    name, heeds_writes = "S3 without conditions", False


class S3WithoutCopies(S3):
    """A move then reads the file and writes it, so its write can land after the source is gone."""

    name = "S3 without copies"

    def _source(self, request):
        if "x-amz-copy-source" in request.headers:
            raise Refusal(501, "NotImplemented")
