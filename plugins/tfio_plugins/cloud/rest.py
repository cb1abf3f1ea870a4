"""The request loop that the cloud stores share."""

from __future__ import annotations

import base64
import contextlib
import hashlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import tfio
from tfio.plugin import HOST_SETTINGS, Setting, retry
from tfio_plugins.objects import MUST_BE_ABSENT, Object, Store, Write
from tfio_plugins.web.client import Body, ConnectionOptions, Response, briefly_unavailable
from tfio_plugins.web.ranges import range_header, read_range, replaced
from tfio_plugins.web.trust import Trust

T = TypeVar("T")
Condition = str | None  # As for `Store.put`.
_CLEANUP_SECONDS = 1.5  # Cleaning up follows a failure, and must not double the wait for it.


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Body = ()

    @property
    def query_string(self) -> str:
        return urlencode(sorted(self.query.items()), quote_via=quote)


class RestStore(Store):
    conditional = True

    def __init__(self, scope: str, address: str, settings: Sequence[Setting[Any]]) -> None:
        self.scope = scope
        self.address = address
        self._settings = HOST_SETTINGS | {setting.name: setting for setting in settings}

    @property
    def conditional_writes(self) -> bool:
        setting = self._settings.get("conditional_writes")
        return setting is None or bool(setting.value(self.scope))

    @property
    def part_bytes(self) -> int | None:
        setting = self._settings.get("part_size")
        return setting.value(self.scope) if setting else None

    def connection_options(self, trust: Trust) -> ConnectionOptions:
        return ConnectionOptions.configured(trust, self._settings, self.scope)

    @abstractmethod
    def send(self, request: Request) -> Response:
        """One attempt, signed. Raises unless the status is a success."""

    def check(self, response: Response) -> Response:
        """Raise if a reply with a success status holds an error."""
        return response

    def call_once(self, request: Request) -> Response:
        return self.check(self.send(request).load())

    def call_for(self, request: Request, parse: Callable[[Response], T]) -> T:
        """Parsing is part of each attempt, so that a garbled reply is retried."""
        return retry(lambda: parse(self.call_once(request)), self.scope)

    def call(self, request: Request) -> Response:
        return self.call_for(request, lambda response: response)

    def call_once_if_present(self, request: Request) -> Response | None:
        with contextlib.suppress(tfio.NotFoundError):
            return self.call_once(request)
        return None

    def call_if_present(self, request: Request) -> Response | None:
        return retry(lambda: self.call_once_if_present(request), self.scope)

    def version_if_stored(self, write: Write) -> str | None:
        """For a write whose last request failed, though an earlier attempt may have succeeded."""
        with contextlib.suppress(tfio.PermissionDeniedError):
            found = self.identify(write.key)
            return found.version if found and found.write_id == write.id else None
        return None

    def clean_up(self, request: Request) -> None:
        deadline = min(_CLEANUP_SECONDS, self._settings["deadline"].value(self.scope))
        with contextlib.suppress(tfio.NotFoundError, tfio.AbortedError):
            retry(lambda: self.send(request).load(), self.scope, deadline=deadline)

    def read_pinned(
        self,
        request: Request,
        source: Object,
        offset: int,
        buffers: Sequence[memoryview],
        version_header: str,
    ) -> int:
        """Send a GET that names one version, for a range of it."""
        headers = {**request.headers, **range_header(offset, buffers)}
        try:
            response = self.send(replace(request, headers=headers))
        except (tfio.NotFoundError, tfio.AbortedError, tfio.OutOfRangeError) as error:
            raise replaced() from error
        with response:
            # Not every server honours the precondition.
            version = response.headers.get(version_header, source.version)
            if not source.is_same_write(replace(source, version=version)):
                raise replaced()
            return read_range(response, source.size, offset, buffers)


def precondition_headers(condition: str | None) -> dict[str, str]:
    if condition == MUST_BE_ABSENT:
        return {"If-None-Match": "*"}
    return {"If-Match": condition} if condition else {}


def md5_header(*body: bytes | memoryview) -> dict[str, str]:
    digest = hashlib.md5(usedforsecurity=False)
    for piece in body:
        digest.update(piece)
    return {"Content-MD5": base64.b64encode(digest.digest()).decode()}


def encode_crc32c(value: int) -> str:
    return base64.b64encode(value.to_bytes(4)).decode()


def garbled(response: Response) -> tfio.Error:
    return briefly_unavailable(f"{response.origin} did not answer as an object store does")


def parse_xml(response: Response, expected_root: str) -> ElementTree.Element:
    """The reply's root element, with namespaces dropped."""
    try:
        root = ElementTree.fromstring(response.body.lstrip())
    except ElementTree.ParseError:
        raise garbled(response) from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag != expected_root:
        raise garbled(response)
    return root
