"""An S3 bucket, with its multipart uploads and server-side copies."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import tfio
from tfio_plugins.cloud.ranges import byte_ranges, copy_ranges
from tfio_plugins.cloud.rest import (
    Condition,
    Request,
    parse_xml,
    precondition_headers,
)
from tfio_plugins.objects import (
    Declined,
    Feature,
    Object,
    Store,
    Upload,
    Write,
    commit,
    copy_through,
)
from tfio_plugins.s3 import attributes, tags
from tfio_plugins.s3.client import S3Client
from tfio_plugins.s3.notes import METADATA, checksum_note
from tfio_plugins.s3.upload import (
    PART_COPIES,
    Conflict,
    MultipartUpload,
    copy_source,
    unfinished_uploads,
)

# One request can copy 5 GB, but parts run in parallel.
_LARGEST_SINGLE_COPY = 64 << 20
_LARGEST_COPY_REQUEST = 5 << 30
_COPY_CHECKSUMS = Feature("a CRC-32C of a copy", named_by="checksum|crc")
_PINNED_COPIES = Feature("conditions on a copy's source that was uploaded in parts")
_MOST_UPLOADS = 3
_USUAL_PART_BYTES = 8 << 20  # tfio's, boto3's and the AWS CLI's.


class S3Store(S3Client):
    smallest_base = 5 << 20  # Every part but the last must be this large.
    equal_parts = True

    def can_extend(self, base: Object) -> bool:
        return base.size >= self.smallest_base and not self.features.lacks(PART_COPIES)

    def start_upload(self, write: Write) -> Upload:
        return MultipartUpload(self, write)

    def abort_uploads(self, prefix: str, should_abort: Callable[[str, int], bool]) -> None:
        found = list(unfinished_uploads(self, prefix))
        if not found and self.config.endpoint:  # MinIO takes no prefix but a whole key.
            found = [
                upload for upload in unfinished_uploads(self, "") if upload.key.startswith(prefix)
            ]
        for key, upload_id, started_ns in found:
            if should_abort(key.removeprefix(prefix), started_ns):
                self.clean_up(Request("DELETE", key, {"uploadId": upload_id}))

    def copy(self, origin: Store, source: Object, write: Write) -> None:
        if not isinstance(origin, S3Store) or origin.address != self.address:
            raise tfio.UnimplementedError("the buckets have different endpoints")
        if origin.bucket != self.bucket and not self.config.endpoint:
            # AWS encrypts all objects at least so. Naming it would defeat a default of KMS.
            kept = dict(source.attributes.items() - {(attributes.SSE, "AES256")})
            source = replace(source, attributes=kept)
        if origin.config != self.config:
            if attributes.KMS_KEY not in source.attributes:
                raise tfio.UnimplementedError("the buckets have different credentials")
            return copy_through(origin, source, self, write)  # Unlike a stream, it keeps the key.
        whole = partial(self._copy_whole, origin, source, write)
        in_parts = partial(self._copy_in_parts, origin, source, write)
        # Without a CRC-32C, only an equal ETag lets a repeated copy skip the object.
        needs_its_etag = source.crc32c is None and len(_original_parts(origin, source)) > 1
        if source.size > _LARGEST_SINGLE_COPY or needs_its_etag:
            self.features.attempt(PART_COPIES, in_parts, whole)
        elif source.size and "-" in source.version:
            # SeaweedFS matches no condition to such an ETag. Parts can be checked afterwards.
            self.features.attempt(_PINNED_COPIES, whole, in_parts, refusals=(Declined,))
        else:
            whole()

    def _copy_whole(self, origin: S3Store, source: Object, write: Write) -> str:
        if source.size > _LARGEST_COPY_REQUEST:
            raise tfio.UnimplementedError("the store can't copy an object this large")
        # The copy is a write of its own, so it can't simply keep the source's metadata.
        headers = copy_source(origin.bucket, source) | {"x-amz-metadata-directive": "REPLACE"}
        headers |= {**source.attributes, **checksum_note(source), **write.metadata(METADATA)}

        def request(sent: Mapping[str, str]) -> str:
            reply = self.call_once(Request("PUT", write.key, {}, sent))
            return parse_xml(reply, "CopyObjectResult").findtext("ETag", "")

        def send(condition: Condition) -> str:
            plain = headers | precondition_headers(condition)
            if source.crc32c is None or self.config.checksum == "md5":
                return request(plain)
            checked = plain | {"x-amz-checksum-algorithm": "CRC32C"}
            return self.features.attempt(
                _COPY_CHECKSUMS, lambda: request(checked), lambda: request(plain)
            )

        with tags.naming_rights(source.tagged):
            version = commit(self, write, send, "copies")
        if source.tagged:
            tags.restore(self, write, version, lambda: tags.header_for(origin, source))
        return version

    def _copy_in_parts(self, origin: S3Store, source: Object, write: Write) -> str:
        write = replace(write, attributes=origin.attributes_of(source))
        for _ in range(_MOST_UPLOADS - 1):
            with contextlib.suppress(Conflict):
                return self._upload_copy(origin, source, write)
        return self._upload_copy(origin, source, write)

    def _upload_copy(self, origin: S3Store, source: Object, write: Write) -> str:
        extents = _original_parts(origin, source) or copy_ranges(source.size)
        upload = MultipartUpload(self, write)
        try:
            upload.create(checksum_note(source))
            upload.copy_parts(origin, source, extents)
            return upload.complete(source.crc32c)
        except BaseException:
            with contextlib.suppress(tfio.Error):  # The first failure is the one to report.
                upload.abort()
            raise


def _original_parts(origin: S3Store, source: Object) -> list[str]:
    """The ranges in which it was probably uploaded. A copy in the same ones gets the same ETag."""
    extents = byte_ranges(source.size, origin.part_bytes or _USUAL_PART_BYTES)
    return extents if (source.digest or "").endswith(f"-{len(extents)}") else []
