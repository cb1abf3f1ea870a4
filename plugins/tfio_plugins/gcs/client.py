"""One Google Cloud Storage bucket, through the JSON API."""

from __future__ import annotations

import base64
import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from types import MappingProxyType
from typing import Any
from urllib.parse import quote

from fastcrc import crc32

import tfio
from tfio.plugin import Checksum, clock
from tfio_plugins.cloud.rest import Condition, Request, RestStore, encode_crc32c
from tfio_plugins.gcs.resources import (
    METADATA,
    Target,
    attributes_of,
    media_type,
    parse_json,
    precondition,
)
from tfio_plugins.gcs.settings import SETTINGS, Config
from tfio_plugins.objects import Listed, Object, Write
from tfio_plugins.web.client import Body, Response, briefly_unavailable, send

# Statuses of a resumable upload that are no errors.
INCOMPLETE = 308
CANCELLED = 499


def _mtime_ns(resource: Mapping[str, Any]) -> int:
    return round(datetime.fromisoformat(resource["updated"]).timestamp() * 10**6) * 1000


def _digest(resource: Mapping[str, Any]) -> str | None:
    """A composed object has no MD5."""
    return base64.b64decode(resource.get("md5Hash") or "").hex() or None


class GcsClient(RestStore):
    lists_metadata = True
    refusals = ()  # Every bucket takes preconditions, so a refusal never means that it lacks them.
    permission_names = MappingProxyType(
        {
            "read": "storage.objects.get",
            "list": "storage.objects.list",
            "write": "storage.objects.create, and storage.objects.delete to replace",
            "delete": "storage.objects.delete",
        }
    )

    def __init__(self, bucket: str, config: Config) -> None:
        super().__init__(f"gs://{bucket}", config.endpoint, SETTINGS)
        self._config = config
        self._objects = f"/storage/v1/b/{bucket}/o"
        self.upload_path = "/upload" + self._objects

    def path_of(self, key: str) -> str:
        return f"{self._objects}/{quote(key, safe='')}"

    def send(self, request: Request) -> Response:
        config, identity = self._config, self._config.identity
        authorization = identity.secret() if identity else None
        headers = {**request.headers, **(authorization or {})}
        ours = {name.lower() for name in headers}
        headers |= {name: value for name, value in config.headers.items() if name not in ours}
        if config.user_project:
            request = replace(request, query={**request.query, "userProject": config.user_project})
        url = f"{config.endpoint}{request.path}?{request.query_string}"
        response = send(
            request.method, url, headers, request.body, self.connection_options(config.trust)
        )
        in_session = "upload_id" in request.query
        if response.status < 300 or (in_session and response.status in (INCOMPLETE, CANCELLED)):
            return response
        detail = ""
        with contextlib.suppress(ValueError, LookupError, TypeError):
            detail = str(json.loads(response.load().body)["error"]["message"])
        if response.status not in (400, 401, 403):
            raise response.error(detail)  # In a variable, it would keep the callers' buffers alive.
        error = response.error(detail)
        if response.status == 400 and "CRC32C" in detail:
            # Corrupted in transit. Only a session's bytes are no longer here to send again.
            raise (tfio.DataLossError if in_session else briefly_unavailable)(error.message)
        if response.status == 400 and "requester pays" in detail.lower():
            raise tfio.PermissionDeniedError(f"{error.message} (set TFIO_GS_USER_PROJECT)")
        if response.status == 400:
            raise error
        if response.status == 401 and identity and identity.renew(authorization):
            raise briefly_unavailable(f"the credentials were renewed after {error.message}")
        advice = "check" if authorization else "no credentials were used; set"
        raise type(error)(f"{error.message} ({advice} GOOGLE_APPLICATION_CREDENTIALS)")

    def call_json(self, request: Request) -> Any:
        return self.call_for(request, parse_json)

    def call_json_once(self, request: Request) -> Any:
        return parse_json(self.call_once(request))

    def head(self, key: str) -> Object | None:
        try:
            found = self.call_json_once(Request("GET", self.path_of(key)))
        except tfio.NotFoundError:
            return None
        metadata = found.get("metadata") or {}
        crc32c = Checksum.from_base64("crc32c", found.get("crc32c"))
        return Object(
            key,
            int(found["size"]),
            _mtime_ns(found),
            str(found["generation"]),
            crc32c=int.from_bytes(crc32c.value) if crc32c else None,
            checksum=None if crc32c else Checksum.from_base64("md5", found.get("md5Hash")),
            content_encoding=found.get("contentEncoding"),
            write_id=metadata.get(METADATA + "write"),
            origin=metadata.get(METADATA + "origin"),
            attributes=attributes_of(found),
            digest=_digest(found),
        )

    def read_into(self, source: Object, offset: int, buffers: Sequence[memoryview]) -> int:
        # Without this header, an object stored as gzip is inflated and the range is ignored.
        headers = {"Accept-Encoding": "gzip"}
        query = {"alt": "media", "generation": source.version}
        request = Request("GET", "/download" + self.path_of(source.key), query, headers)
        return self.read_pinned(request, source, offset, buffers, "x-goog-generation")

    def scan(self, prefix: str, *, recursive: bool = False, page: int = 1000) -> Iterator[Listed]:
        query = {"prefix": prefix, "maxResults": str(page)}
        query["fields"] = (
            "items(name,size,generation,updated,md5Hash,metadata),prefixes,nextPageToken"
        )
        query |= {} if recursive else {"delimiter": "/"}
        while True:
            listing = self.call_json(Request("GET", self._objects, query))
            for item in listing.get("items", ()):
                yield Listed(
                    item["name"],
                    int(item["size"]),
                    str(item.get("generation", "")),
                    _mtime_ns(item) if "updated" in item else None,
                    _digest(item),
                    (item.get("metadata") or {}).get(METADATA + "write"),
                )
            yield from map(Listed, listing.get("prefixes", ()))
            if not listing.get("nextPageToken"):
                return
            query = query | {"pageToken": listing["nextPageToken"]}

    def target_of(self, write: Write) -> Target:
        return Target.configured(self.scope).keeping(write.attributes)

    def put(self, write: Write, data: memoryview, condition: Condition) -> str:
        return self.put_as(self.target_of(write), write, data, condition)

    def put_as(self, target: Target, write: Write, data: memoryview, condition: Condition) -> str:
        boundary = clock().token(16)
        resource = {"name": write.key, **target.resource(write)}
        resource["crc32c"] = encode_crc32c(crc32.iscsi(data))
        content_type = media_type(resource)
        opening = (
            f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
            f"{json.dumps(resource)}\r\n"
            f"--{boundary}\r\nContent-Type: {content_type}\r\n\r\n"
        )
        headers = {"Content-Type": f"multipart/related; boundary={boundary}"}
        body: Body = [opening.encode(), data, f"\r\n--{boundary}--".encode()]
        query = {"uploadType": "multipart", **target.query(), **precondition(condition)}
        request = Request("POST", self.upload_path, query, headers, body)
        return str(self.call_json_once(request)["generation"])

    def delete(self, key: str, version: str | None) -> None:
        with contextlib.suppress(tfio.NotFoundError):
            self.call_once(Request("DELETE", self.path_of(key), precondition(version)))
