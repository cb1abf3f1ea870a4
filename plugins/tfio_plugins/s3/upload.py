"""S3's multipart uploads, of our own bytes and of ranges of other objects."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple
from urllib.parse import quote
from xml.sax.saxutils import escape

import tfio
from tfio.plugin import repeatable, run_all
from tfio_plugins.cloud.ranges import byte_ranges
from tfio_plugins.cloud.rest import (
    Condition,
    Request,
    encode_crc32c,
    md5_header,
    parse_xml,
    precondition_headers,
)
from tfio_plugins.objects import Feature, Object, Upload, Write, commit
from tfio_plugins.s3 import tags
from tfio_plugins.s3.client import CRC32C, S3Client
from tfio_plugins.s3.duplicates import Encryption, encryption_of
from tfio_plugins.s3.notes import METADATA

_UPLOADS = "multipart uploads"  # The kind of request, for `commit`.
PART_COPIES = Feature("part copies")
_WHOLE_CRC32C = Feature("a CRC-32C of a whole multipart upload", named_by="checksum|crc")
_PINNED_PART_COPIES = Feature("conditions on the source of a part copy")
_PINNED = "x-amz-copy-source-if-match"


class Conflict(tfio.AbortedError):
    """Another operation on the key has invalidated the upload. Only a new one can succeed."""


class _CompletionConflict(tfio.FailedPreconditionError):
    """Carries a `Conflict` past `commit`, which would answer an `AbortedError` by repeating."""


def copy_source(bucket: str, source: Object) -> dict[str, str]:
    return {
        "x-amz-copy-source": quote(f"/{bucket}/{source.key}"),
        _PINNED: source.version,
    }


class Unfinished(NamedTuple):
    key: str
    id: str
    started_ns: int


def unfinished_uploads(store: S3Client, prefix: str) -> Iterator[Unfinished]:
    query = {"uploads": "", "prefix": prefix}
    while True:
        root = store.call_for(
            Request("GET", "", query), lambda r: parse_xml(r, "ListMultipartUploadsResult")
        )
        for upload in root.iterfind("Upload"):
            if started := upload.findtext("Initiated"):
                started_ns = int(datetime.fromisoformat(started).timestamp()) * 10**9
                yield Unfinished(
                    upload.findtext("Key", ""), upload.findtext("UploadId", ""), started_ns
                )
        markers = {
            "key-marker": root.findtext("NextKeyMarker", ""),
            "upload-id-marker": root.findtext("NextUploadIdMarker", ""),
        }
        if root.findtext("IsTruncated") != "true" or markers.items() <= query.items():
            return
        query = query | markers


class MultipartUpload(Upload):
    def __init__(self, store: S3Client, write: Write) -> None:
        self._store = store
        self._write = write
        self._with_crc = False
        self._parts: dict[int, str] = {}
        self._id = ""
        self._encryption: Encryption = ()

    def create(self, extra: Mapping[str, str]) -> None:
        """Start an upload whose parts are checked by MD5, unless `extra` says otherwise."""
        headers = {**self._write.attributes, **self._write.metadata(METADATA), **extra}
        request = Request("POST", self._write.key, {"uploads": ""}, headers)
        with tags.naming_rights(tags.HEADER in headers):
            root, self._encryption = self._store.call_for(
                request, lambda r: (parse_xml(r, "InitiateMultipartUploadResult"), encryption_of(r))
            )
        self._id = root.findtext("UploadId", "")

    def _create_with_crc(self) -> None:
        self.create({"x-amz-checksum-algorithm": "CRC32C", "x-amz-checksum-type": "FULL_OBJECT"})
        self._with_crc = True

    def begin(self, base: Object | None) -> int:
        assert base is None
        features = self._store.features
        if self._store.config.checksum == "md5" or features.lacks(CRC32C):
            self.create({})
        else:
            features.attempt(_WHOLE_CRC32C, self._create_with_crc, lambda: self.create({}))
        return 0

    def begin_in_parts(self, base: Object, part_bytes: int) -> int:
        # MinIO refuses to copy parts into an upload that names a checksum algorithm.
        self.create({})
        if extents := byte_ranges(base.size - base.size % part_bytes, part_bytes):
            self._store.features.attempt(
                PART_COPIES, lambda: self.copy_parts(self._store, base, extents), self._parts.clear
            )
        return len(self._parts)

    def _part_request(self, number: int, headers: dict[str, str], *body: memoryview) -> Request:
        query = {"partNumber": str(number), "uploadId": self._id}
        return Request("PUT", self._write.key, query, headers, body)

    def _record(self, number: int, etag: str, crc32c: str | None) -> None:
        checksum = f"<ChecksumCRC32C>{crc32c}</ChecksumCRC32C>" if crc32c else ""
        self._parts[number] = (
            f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(etag)}</ETag>{checksum}</Part>"
        )

    def put_part(self, number: int, data: memoryview) -> None:
        def send(headers: dict[str, str]) -> None:
            duplicates = self._store.part_duplicates
            with repeatable(lambda: duplicates.are_harmless(self._encryption)):
                response = self._store.call(self._part_request(number, headers, data))
            duplicates.learn(self._encryption, data, response.headers["ETag"])
            self._record(number, response.headers["ETag"], headers.get("x-amz-checksum-crc32c"))

        if self._with_crc:
            self._store.with_checksum(data, send)
        else:
            send(md5_header(data))

    def copy_parts(self, origin: S3Client, source: Object, extents: Sequence[str]) -> None:
        def copy_all(headers: dict[str, str]) -> None:
            def copy_part(numbered: tuple[int, str]) -> None:
                number, extent = numbered
                # S3 takes a range only of a source larger than 5 MB.
                whole = extent == f"bytes=0-{source.size - 1}"
                sent = headers if whole else headers | {"x-amz-copy-source-range": extent}
                request = self._part_request(number, sent)
                result = self._store.call_for(request, lambda r: parse_xml(r, "CopyPartResult"))
                self._record(number, result.findtext("ETag", ""), None)

            run_all(copy_part, enumerate(extents, 1))

        def check_source() -> None:
            if not source.is_same_write(origin.identify(source.key)):
                raise tfio.AbortedError("another writer changed the object while it was copied")

        def copy_between_checks() -> None:
            check_source()
            copy_all({name: value for name, value in pinned.items() if name != _PINNED})
            check_source()

        pinned = copy_source(origin.bucket, source)
        refusals = (*self._store.refusals, tfio.AbortedError)
        self._store.features.attempt(
            _PINNED_PART_COPIES, lambda: copy_all(pinned), copy_between_checks, refusals
        )

    def _send_completion(self, condition: Condition, crc32c: int | None) -> str:
        """One attempt."""
        parts = "".join(part for _, part in sorted(self._parts.items()))
        body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()

        def post(headers: Mapping[str, str]) -> str:
            request = Request("POST", self._write.key, {"uploadId": self._id}, headers, [body])
            try:
                reply = self._store.call_once(request)
            except tfio.UnavailableError as error:
                if "ConditionalRequestConflict" in error.message:
                    raise _CompletionConflict(error.message) from error
                raise
            return parse_xml(reply, "CompleteMultipartUploadResult").findtext("ETag", "")

        plain = precondition_headers(condition)
        if not self._with_crc or crc32c is None:
            return post(plain)
        checked = plain | {
            "x-amz-checksum-crc32c": encode_crc32c(crc32c),
            "x-amz-checksum-type": "FULL_OBJECT",
        }
        features = self._store.features
        return features.attempt(_WHOLE_CRC32C, lambda: post(checked), lambda: post(plain))

    def complete(self, crc32c: int | None) -> str:
        try:
            send = partial(self._send_completion, crc32c=crc32c)
            version = commit(self._store, self._write, send, _UPLOADS)
        except _CompletionConflict as conflict:
            # The conflict may have been with an earlier attempt of this upload, which succeeded.
            if not (version := self._store.version_if_stored(self._write) or ""):
                raise Conflict(
                    "another writer came first, so the store has dropped this upload; write the"
                    f" file again ({conflict.message})"
                ) from conflict
        except tfio.InvalidArgumentError as error:
            if len(self._parts) <= self.equal_part_count:
                raise
            raise tfio.InvalidArgumentError(
                f"{error.message} (parts grow after the first {self.equal_part_count:,}; if the "
                "store needs equal parts, raise part_size or TFIO_S3_PART_SIZE)"
            ) from error
        if tags.HEADER in self._write.attributes:
            tags.restore(self._store, self._write, version, lambda: self._write.attributes)
        return version

    def abort(self) -> None:
        if self._id:
            request = Request("DELETE", self._write.key, {"uploadId": self._id})
            self._store.clean_up(request)
