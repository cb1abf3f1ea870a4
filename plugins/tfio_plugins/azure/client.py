"""One Azure Blob Storage container, through the REST API."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from email.utils import formatdate, parsedate_to_datetime
from functools import partial
from types import MappingProxyType
from urllib.parse import quote, unquote, urlencode

from fastcrc import crc32

import tfio
from tfio.plugin import Checksum, retry, run_all
from tfio_plugins.azure.accounts import Config
from tfio_plugins.azure.addresses import is_confidential
from tfio_plugins.azure.attributes import (
    ACCESS_TIER,
    ENCRYPTION_SCOPE,
    METADATA,
    TAGS,
    read_attributes,
    require_sendable,
)
from tfio_plugins.azure.blocks import has_own_blocks
from tfio_plugins.azure.credentials import API_VERSION, AccountKey, SharedAccess
from tfio_plugins.azure.errors import refusal
from tfio_plugins.azure.notes import read_note, write_note
from tfio_plugins.azure.settings import SETTINGS, request_scope
from tfio_plugins.cloud.rest import (
    Condition,
    Request,
    RestStore,
    md5_header,
    parse_xml,
    precondition_headers,
)
from tfio_plugins.objects import Listed, Object, Write, commit
from tfio_plugins.web.client import Response, send

_BLOCK_BLOB = {"x-ms-blob-type": "BlockBlob"}
# Tags take a permission of their own, and accounts with real directories may lack them.
_TAGS_REFUSED = (tfio.PermissionDeniedError, tfio.UnimplementedError)


def _tags_not_kept(error: tfio.Error) -> tfio.Error:
    # Not UnimplementedError, after which a copy would go on with the bytes alone.
    kind = type(error) if isinstance(error, PermissionError) else tfio.InvalidArgumentError
    return kind(
        "the blob has index tags, and keeping them takes blobs/tags/read and blobs/tags/write, or t"
        f" in a SAS, and an account that supports tags: {error.message}"
    )


def _put_blob(key: str, parts: Sequence[memoryview]) -> Request:
    return Request("PUT", key, {}, _BLOCK_BLOB | md5_header(*parts), parts)


@dataclass(frozen=True, slots=True)
class _Blob(Object):
    noted_crc32c: int | None = None  # Only the list of blocks can show that it still holds.


class AzureClient(RestStore):
    lists_metadata = True
    refusals = ()  # Every account takes preconditions, so a refusal never means that it lacks them.
    permission_names = MappingProxyType(
        {
            "read": "blobs/read, or r in a SAS",
            "list": "blobs/read, or l in a SAS",
            "write": "blobs/write, or w in a SAS",
            "delete": "blobs/delete, or d in a SAS",
        }
    )

    def __init__(self, uri: str, container: str, config: Config) -> None:
        super().__init__(request_scope(uri), config.endpoint, SETTINGS)
        self._uri = uri
        self._container = container
        self._config = config

    def _url(self, key: str) -> str:
        # The service changes these names silently, and so would reach another blob.
        if "\\" in key:
            raise tfio.InvalidArgumentError("Azure would take the backslash for a slash")
        if "./" in key + "/":
            raise tfio.InvalidArgumentError("Azure would drop the dot at the end of a name")
        return f"{self._config.endpoint}/{self._container}" + (key and "/" + quote(key))

    def _require_confidential(self) -> None:
        if not is_confidential(self._config.endpoint):
            raise tfio.InvalidArgumentError(
                "a token is not sent over plain HTTP to another machine; use an https:// endpoint"
            )

    def sign(self, request: Request) -> tuple[str, dict[str, str], str | None]:
        """The URL and headers to send, and the bearer token among them."""
        identity, token = self._config.identity, None
        url = f"{self._url(request.path)}?{request.query_string}"
        headers = {"x-ms-version": API_VERSION, "x-ms-date": formatdate(usegmt=True)}
        own = {name.lower() for name in request.headers}  # Metadata names keep their case.
        headers |= {name: text for name, text in self._config.headers.items() if name not in own}
        headers |= request.headers
        if isinstance(identity, AccountKey):
            headers["authorization"] = identity.authorization(request, url, headers)
        elif isinstance(identity, SharedAccess):
            url += ("&" if request.query else "") + identity.query
        elif identity and (token := identity.secret()):
            self._require_confidential()
            headers["authorization"] = f"Bearer {token}"
        return url, headers, token

    def send(self, request: Request) -> Response:
        url, headers, token = self.sign(request)
        response = send(
            request.method, url, headers, request.body, self.connection_options(self._config.trust)
        )
        if response.status < 300:
            return response
        raise refusal(response.load(), self._config, token)

    def head(self, key: str) -> Object | None:
        found = self._properties(key)
        if found and (crc32c := self._confirm_note(found)) is not None:
            return replace(found, crc32c=crc32c)
        return found

    def identify(self, key: str) -> Object | None:
        return retry(lambda: self._properties(key), self.scope)

    def peek(self, key: str) -> Object | None:
        found = self.identify(key)
        if not found and (query := re.search(r"\?(snapshot|versionid)=", key, re.IGNORECASE)):
            raise tfio.InvalidArgumentError(
                f"{query[0]} is taken as part of the blob's name, and tfio reads only the current"
                " version; copy the older one to a name of its own"
            )
        return found

    def checksum_of(self, source: Object) -> Checksum | None:
        """The noted CRC-32C of a blob made of blocks, which `peek` has not waited to confirm."""
        crc32c = self._confirm_note(source)
        return None if crc32c is None else Checksum("crc32c", crc32c.to_bytes(4))

    def _confirm_note(self, found: Object) -> int | None:
        if isinstance(found, _Blob) and found.noted_crc32c is not None:
            with contextlib.suppress(tfio.NotFoundError, tfio.PermissionDeniedError):
                return found.noted_crc32c if has_own_blocks(self, found) else None
        return None

    def _properties(self, key: str) -> _Blob | None:
        response = self.call_once_if_present(Request("HEAD", key))
        if response is None:
            return None
        headers = response.headers
        size, md5, noted = int(headers["Content-Length"]), None, None
        # The other types change in place, and keep the MD5 and metadata that they were made with.
        if headers.get("x-ms-blob-type", "BlockBlob") == "BlockBlob":
            md5 = Checksum.from_base64("md5", headers.get("Content-MD5"))
            noted = read_note(headers.get(METADATA + "crc32c", ""), size, md5)
        return _Blob(
            key,
            size,
            response.modified_ns(),
            headers["ETag"],
            crc32c=noted if md5 else None,
            noted_crc32c=None if md5 else noted,
            checksum=md5 if noted is None else None,
            content_encoding=headers.get("Content-Encoding"),
            write_id=headers.get(METADATA + "write"),
            origin=headers.get(METADATA + "origin"),
            is_folder=headers.get("x-ms-meta-hdi_isfolder", "").lower() == "true",
            attributes=read_attributes(headers.items()),
            tagged=headers.get("x-ms-tag-count", "0") != "0",
        )

    def is_folder(self, key: str) -> bool:
        found = self.identify(key)
        return found is not None and found.is_folder

    def read_into(self, source: Object, offset: int, buffers: Sequence[memoryview]) -> int:
        request = Request("GET", source.key, headers={"If-Match": source.version})
        read = partial(self.read_pinned, request, source, offset, buffers, "ETag")
        # tfio has queued the read under the URI's own spelling, which may not be the limited one.
        return read() if self.scope == self._uri else retry(read, self.scope)

    def scan(self, prefix: str, *, recursive: bool = False, page: int = 1000) -> Iterator[Listed]:
        query = {"restype": "container", "comp": "list", "include": "metadata"}
        query |= {"maxresults": str(page)} | ({"prefix": prefix} if prefix else {})
        query |= {} if recursive else {"delimiter": "/"}
        while True:
            request = Request("GET", "", query)
            root = self.call_for(request, lambda reply: parse_xml(reply, "EnumerationResults"))
            for item in root.iterfind("Blobs/*"):
                name = item.findtext("Name", "")
                if item.find("Name[@Encoded='true']") is not None:
                    name = unquote(name)
                # The names of metadata keep their case, which differs from tool to tool.
                metadata = {m.tag.lower(): m.text or "" for m in item.iterfind("Metadata/*")}
                if metadata.get("hdi_isfolder", "").lower() == "true":
                    name = name.removesuffix("/") + "/"
                size = int(item.findtext("Properties/Content-Length", "0"))
                etag = item.findtext("Properties/Etag", "").strip('"')  # Headers quote it.
                modified = item.findtext("Properties/Last-Modified")
                # Content-MD5 is no digest: a client may set it to anything.
                yield Listed(
                    name,
                    size,
                    etag and f'"{etag}"',
                    int(parsedate_to_datetime(modified).timestamp()) * 10**9 if modified else None,
                    write_id=metadata.get("tfiowrite"),
                )
            if not (marker := root.findtext("NextMarker")):
                return
            query = query | {"marker": marker}

    def attributes_of(self, source: Object) -> Mapping[str, str]:
        require_sendable(source.attributes)
        if not source.tagged:
            return source.attributes
        request = Request("GET", source.key, {"comp": "tags"})
        try:
            root = self.call_for(request, lambda reply: parse_xml(reply, "Tags"))
        except _TAGS_REFUSED as error:
            raise _tags_not_kept(error) from error
        tags = [(tag.findtext("Key", ""), tag.findtext("Value", "")) for tag in root.iter("Tag")]
        return {**source.attributes, TAGS: urlencode(tags, quote_via=quote)}

    def attributes_for(self, write: Write) -> dict[str, str]:
        """A blob that is continued stays as it is stored; a new one follows the settings."""
        config = self._config
        pairs = (ACCESS_TIER, config.access_tier), (ENCRYPTION_SCOPE, config.encryption_scope)
        chosen = {name: value for name, value in pairs if value}
        if isinstance(write.replaces, Object):
            return {**chosen, **write.attributes}
        return {**write.attributes, **chosen}

    def commit(self, write: Write, request: Request, size: int, crc32c: int | None) -> str:
        """Send the request that puts a write in place, and return the new version."""
        return commit(self, write, self._sender(write, request, size, crc32c))

    def _sender(
        self, write: Write, request: Request, size: int, crc32c: int | None
    ) -> Callable[[Condition], str]:
        headers = {**request.headers, **self.attributes_for(write), **write.metadata(METADATA)}
        if crc32c is not None:
            md5 = Checksum.from_base64("md5", request.headers.get("Content-MD5"))
            headers[METADATA + "crc32c"] = write_note(size, crc32c, md5)

        def send(condition: Condition) -> str:
            sent = replace(request, headers=headers | precondition_headers(condition))
            try:
                return str(self.call_once(sent).headers["ETag"])
            except _TAGS_REFUSED as error:
                if TAGS in headers:
                    raise _tags_not_kept(error) from error
                raise

        return send

    def put(self, write: Write, data: memoryview, condition: Condition) -> str:
        request = _put_blob(write.key, [data])
        return self._sender(write, request, len(data), crc32.iscsi(data))(condition)

    def put_whole(self, write: Write, parts: Sequence[memoryview], crc32c: int | None) -> str:
        return self.commit(write, _put_blob(write.key, parts), sum(map(len, parts)), crc32c)

    def rename_path(self, key: str, write: Write) -> str:
        """Move a blob into place through the Data Lake API, in an account with real directories."""
        endpoint = self.address.replace(".blob.", ".dfs.", 1)
        lake = AzureClient(self._uri, self._container, replace(self._config, endpoint=endpoint))
        source = f"/{self._container}/{quote(key)}"
        if isinstance(self._config.identity, SharedAccess):
            source += "?" + self._config.identity.query

        def send(condition: Condition) -> str:
            headers = {"x-ms-rename-source": source} | precondition_headers(condition)
            lake.call_once(Request("PUT", write.key, {"mode": "legacy"}, headers))
            moved = self.identify(write.key)  # The reply need not have an ETag.
            return moved.version if moved and moved.write_id == write.id else '"replaced"'

        return commit(self, write, send)

    @property
    def may_stage_blocks(self) -> bool:
        """The permission to create covers Put Blob alone."""
        identity = self._config.identity
        return not (isinstance(identity, SharedAccess) and identity.only_creates)

    def delete(self, key: str, version: str | None) -> None:
        with contextlib.suppress(tfio.NotFoundError):
            self.call_once(Request("DELETE", key, {}, precondition_headers(version)))

    def create_marker(self, directory: str) -> None:
        # The one form of marker that accounts with and without real directories both accept.
        headers = _BLOCK_BLOB | {"x-ms-meta-hdi_isfolder": "true", "If-None-Match": "*"}
        if self._config.encryption_scope:
            headers[ENCRYPTION_SCOPE] = self._config.encryption_scope
        with contextlib.suppress(tfio.AbortedError):
            self.call(Request("PUT", directory, {}, headers))

    def delete_markers(self, directories: Sequence[str]) -> None:
        def delete_marker(directory: str) -> None:
            self.delete_any(directory if self.is_folder(directory) else directory + "/")

        def depth(directory: str) -> int:
            return directory.count("/")

        # Real directories must be empty, so the deepest go first.
        for _, level in itertools.groupby(sorted(directories, key=depth, reverse=True), depth):
            run_all(delete_marker, level)
