"""One S3 bucket, through the REST API."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from types import MappingProxyType
from typing import NoReturn, TypeVar
from urllib.parse import unquote_plus
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from fastcrc import crc32

import tfio
from tfio.plugin import Checksum, retry
from tfio_plugins.cloud.rest import (
    Condition,
    Request,
    RestStore,
    encode_crc32c,
    md5_header,
    parse_xml,
    precondition_headers,
)
from tfio_plugins.objects import (
    Feature,
    Listed,
    Object,
    Write,
)
from tfio_plugins.s3 import attributes, checksums, errors, mistakes, tags
from tfio_plugins.s3.duplicates import PartDuplicates
from tfio_plugins.s3.notes import METADATA, noted_checksum
from tfio_plugins.s3.settings import SETTINGS, Config
from tfio_plugins.s3.transport import Transport
from tfio_plugins.web.client import Response

T = TypeVar("T")
_LEADING_BYTES = 64 << 10
CRC32C = Feature("CRC-32C", named_by="checksum|crc")
_CHECKSUM_MODE = Feature("checksums in replies", named_by="checksum")
_BATCH_CONDITIONS = Feature("ETags in batch deletes", True, named_by="ETag|MalformedXML")


@dataclass(frozen=True, slots=True)
class _Found(Object):
    composite: Checksum | None = None  # It can be used only with the sizes of the parts.
    has_attributes: bool = True  # Whether the server may be asked with GetObjectAttributes.


class S3Client(RestStore):
    batch_size = 1000
    refusals = (tfio.UnimplementedError, tfio.InvalidArgumentError)
    permission_names = MappingProxyType(
        {
            "read": "s3:GetObject",
            "list": "s3:ListBucket",
            "write": "s3:PutObject",
            "delete": "s3:DeleteObject",
        }
    )

    def __init__(self, bucket: str, config: Config) -> None:
        super().__init__(f"s3://{bucket}", config.endpoint or "s3", SETTINGS)
        self.bucket = bucket
        self.config = config
        self.may_ignore_conditions = bool(config.endpoint)  # AWS documents that it enforces them.
        self.transport = Transport(bucket, config)
        self.part_duplicates = PartDuplicates(config.endpoint)

    def send(self, request: Request) -> Response:
        return self.transport.send(request, self.connection_options(self.config.trust))

    def check(self, response: Response) -> Response:
        # A copy or a completion sends its status first, and can still fail after that.
        if re.match(rb"\s*(<\?xml[^>]*>)?\s*<Error[ >]", response.body):
            raise errors.error_for(response, signed=True)
        return response

    def head(self, key: str) -> Object | None:
        try:
            return self.features.attempt(
                _CHECKSUM_MODE,
                lambda: self._head(key, {"x-amz-checksum-mode": "ENABLED"}),
                lambda: self._head(key, {}),
            )
        except tfio.PermissionDeniedError:
            # The checksum of a KMS object needs kms:Decrypt. That says nothing of other objects.
            return self._head(key, {})

    def identify(self, key: str) -> Object | None:
        return retry(lambda: self._head(key, {}), self.scope)

    def _head(self, key: str, headers: Mapping[str, str]) -> Object | None:
        response = self.call_once_if_present(Request("HEAD", key, headers=headers))
        if response is None:
            mistakes.refuse_query(key)
            return None
        found = _describe(key, response)
        checksum, kind = checksums.checksum_in(response)
        if checksum is None or kind != "FULL_OBJECT":
            noted = noted_checksum(response.headers.get(METADATA + "crc32c"), found.digest)
            # Garage, which names no kind, answers GetObjectAttributes with a 500.
            return replace(found, crc32c=noted, composite=checksum, has_attributes=bool(kind))
        if checksum.algorithm == "crc32c":
            return replace(found, crc32c=int.from_bytes(checksum.value))
        return replace(found, checksum=checksum)

    def checksum_of(self, source: Object) -> Checksum | None:
        if isinstance(source, _Found) and source.composite:
            sizes = checksums.part_sizes(self, source, source.has_attributes)
            return replace(source.composite, parts=sizes) if sizes else None
        return None

    def peek(self, key: str) -> Object | None:
        return self.peek_at(key, _LEADING_BYTES)

    def peek_at(self, key: str, size: int) -> Object | None:
        def attempt() -> Object:
            request = Request("GET", key, headers={"Range": f"bytes=0-{size - 1}"})
            with self.send(request) as response:
                return replace(_describe(key, response), leading_bytes=response.read(size))

        try:
            return retry(attempt, self.scope)
        except tfio.NotFoundError:
            mistakes.refuse_query(key)
            return None
        except tfio.OutOfRangeError:  # An empty object has no first byte.
            return super().peek(key)

    def read_into(self, source: Object, offset: int, buffers: Sequence[memoryview]) -> int:
        request = Request("GET", source.key, headers={"If-Match": source.version})
        return self.read_pinned(request, source, offset, buffers, version_header="ETag")

    def scan(self, prefix: str, *, recursive: bool = False, page: int = 1000) -> Iterator[Listed]:
        query = {"list-type": "2", "prefix": prefix, "max-keys": str(page), "encoding-type": "url"}
        query |= {} if recursive else {"delimiter": "/"}
        while True:
            root = self.call_for(
                Request("GET", "", query), lambda r: parse_xml(r, "ListBucketResult")
            )
            decode = unquote_plus if root.findtext("EncodingType") == "url" else str
            for item in root.iterfind("Contents"):
                key, size = decode(item.findtext("Key", "")), int(item.findtext("Size", "0"))
                etag, modified = item.findtext("ETag", ""), item.findtext("LastModified")
                yield Listed(key, size, etag, _whole_seconds_ns(modified), _digest(etag))
            for shared in root.iterfind("CommonPrefixes/Prefix"):
                yield Listed(decode(shared.text or ""))
            if root.findtext("IsTruncated") != "true":
                return
            token = root.findtext("NextContinuationToken")
            if not token or token == query.get("continuation-token"):
                raise tfio.InternalError("the server cut a listing short, with no way to go on")
            query = query | {"continuation-token": token}

    def attributes_of(self, source: Object) -> Mapping[str, str]:
        return {**source.attributes, **tags.header_for(self, source)}

    def with_checksum(self, data: memoryview, send: Callable[[dict[str, str]], T]) -> T:
        """Make a request with the header that lets the server check `data`."""
        if self.config.checksum == "md5":
            return send(md5_header(data))
        return self.features.attempt(
            CRC32C,
            lambda: send({"x-amz-checksum-crc32c": encode_crc32c(crc32.iscsi(data))}),
            lambda: send(md5_header(data)),
        )

    def put(self, write: Write, data: memoryview, condition: Condition) -> str:
        headers = {**write.attributes, **write.metadata(METADATA)} | precondition_headers(condition)
        with tags.naming_rights(tags.HEADER in headers):
            reply = self.with_checksum(
                data,
                lambda checksum: self.call_once(
                    Request("PUT", write.key, {}, headers | checksum, [data])
                ),
            )
        return str(reply.headers["ETag"])

    def delete(self, key: str, version: str | None) -> None:
        with contextlib.suppress(tfio.NotFoundError):
            self.call_once(Request("DELETE", key, headers=precondition_headers(version)))

    def delete_batch(self, items: Sequence[Listed]) -> Sequence[Listed]:
        unconditional = [Listed(item.key) for item in items]
        if not any(item.version for item in items):
            failures = self._delete_keys(items)
        elif self.conditional_writes:
            failures = self.features.attempt(
                _BATCH_CONDITIONS,
                lambda: self._delete_keys(items),
                lambda: self._delete_keys(unconditional),
                otherwise=_reraise,  # The kit then deletes each key under its own condition.
            )
        else:
            self.features.warn_unconditional()
            failures = self._delete_keys(unconditional)
        replaced = [i for i in items if isinstance(failures.get(i.key), tfio.AbortedError)]
        for item in replaced:
            del failures[item.key]
        # Checking an ETag needs permission to read.
        if refused := [key for key, e in failures.items() if not isinstance(e, ConnectionError)]:
            others = {key: failures[key] for key in failures.keys() - refused}
            failures = others | self._delete_keys([Listed(key) for key in refused])
        for key, error in failures.items():
            raise type(error)(f"{key} was not deleted: {error.message}")
        return replaced

    def _delete_keys(self, items: Sequence[Listed]) -> dict[str, tfio.Error]:
        """The keys that were not deleted, of which a reply of 200 can hold any number."""
        objects = "".join(
            f"<Object><Key>{escape(item.key)}</Key>"
            + (item.version and f"<ETag>{escape(item.version)}</ETag>")
            + "</Object>"
            for item in items
        )
        body = f"<Delete><Quiet>true</Quiet>{objects}</Delete>".encode()
        response = self.call_once(Request("POST", "", {"delete": ""}, md5_header(body), [body]))
        failures = {}
        for failure in parse_xml(response, "DeleteResult").iterfind("Error"):
            if failure.findtext("Code") != "NoSuchKey":
                response.body = ElementTree.tostring(failure)
                failures[failure.findtext("Key", "")] = errors.error_for(response, signed=True)
        return failures


def _reraise(error: tfio.Error) -> NoReturn:
    raise error


def _whole_seconds_ns(moment: str | None) -> int | None:
    """Listings have milliseconds, which the Last-Modified header lacks."""
    return int(datetime.fromisoformat(moment).timestamp()) * 10**9 if moment else None


def _digest(etag: str) -> str | None:
    """An ETag that has the form of an MD5. Some gateways give every object one of all zeros."""
    match = re.fullmatch(r"(?!0{32})[0-9a-f]{32}(-[0-9]+)?", etag.strip('"').lower())
    return match[0] if match else None


def _describe(key: str, response: Response) -> _Found:
    extent, version = response.content_range(), response.headers.get("ETag")
    if not extent or extent[0] or not version:
        raise tfio.InternalError(f"{response.origin} does not answer as an S3 server does")
    return _Found(
        key,
        extent[1],
        response.modified_ns(),
        version,
        digest=_digest(version),
        content_encoding=attributes.content_encoding(response),
        write_id=response.headers.get(METADATA + "write"),
        origin=response.headers.get(METADATA + "origin"),
        tagged=response.headers.get(tags.HEADER + "-count", "0") != "0",
        attributes=attributes.attributes_in(response),
    )
