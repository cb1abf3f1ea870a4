"""Resumable uploads: they need only the right to create, and store nothing until they finish.

A session writes its object at most once, so a repeated or late request does no harm.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

import tfio
from tfio.plugin import clock, retry
from tfio_plugins.cloud.rest import Request, encode_crc32c, garbled
from tfio_plugins.gcs.client import INCOMPLETE, GcsClient
from tfio_plugins.gcs.resources import json_request, media_type, parse_json, precondition
from tfio_plugins.objects import MUST_BE_ABSENT, Expect, Object, Upload, Write
from tfio_plugins.web.client import Body, Response

CHUNK_UNIT = 256 << 10  # Every chunk but the last is a multiple of this.


def _session_of(response: Response) -> dict[str, str]:
    """Only the query of the session's URL, so that requests stay at the configured endpoint."""
    query = dict(parse_qsl(urlsplit(response.headers.get("Location", "")).query))
    if "upload_id" not in query:
        raise garbled(response)
    return query


def _stored_bytes(response: Response) -> int:
    match = re.fullmatch(r"bytes=0-(\d+)", response.headers.get("Range", ""))
    return int(match[1]) + 1 if match else 0


def _skip(body: Body, count: int) -> Body:
    rest = []
    for piece in body:
        rest.append(piece[count:])
        count = max(0, count - len(piece))
    return [piece for piece in rest if piece]


class ResumableUpload(Upload):
    most_in_flight = 2  # One is sent, and the next is ready.

    def __init__(self, store: GcsClient, write: Write) -> None:
        self._store = store
        self._write = write
        self._session: Mapping[str, str] = {}
        self._stored = 0
        self._tail = b""  # Less than a CHUNK_UNIT, which goes with the next chunk.
        self._sent = {0: clock().event()}  # By part number. Parts must go in order.
        self._sent[0].set()
        self._failed = False

    def begin(self, base: Object | None) -> int:
        assert base is None
        write, target = self._write, self._store.target_of(self._write)
        query = {"uploadType": "resumable", "name": write.key, **target.query()}
        # The precondition is fixed here, and checked when the upload finishes.
        if isinstance(write.replaces, Object):
            query |= precondition(write.replaces.version)
        elif write.replaces is Expect.NOTHING:
            query |= precondition(MUST_BE_ABSENT)
        resource = {"name": write.key, **target.resource(write)}
        request = json_request(self._store.upload_path, query, resource)
        headers = {**request.headers, "X-Upload-Content-Type": media_type(resource)}
        with self._explaining_refusals():
            self._session = self._store.call_for(replace(request, headers=headers), _session_of)
        return 0

    def put_part(self, number: int, data: memoryview) -> None:
        previous, own = (self._sent.setdefault(n, clock().event()) for n in (number - 1, number))
        try:
            if not self._failed:
                previous.wait()
            if self._failed:
                raise tfio.CancelledError("the upload was given up")
            self._send_whole_units(data)
        except BaseException:
            self._failed = True
            raise
        finally:
            own.set()

    def _send_whole_units(self, data: memoryview) -> None:
        count = len(data) - (len(self._tail) + len(data)) % CHUNK_UNIT
        if count <= 0:
            self._tail += data
            return
        with self._explaining_refusals():
            self._send([self._tail, data[:count]], {}, last=False)
        self._tail = bytes(data[count:])

    def _send(self, body: Body, headers: Mapping[str, str], *, last: bool) -> Response:
        """Send the next chunk, or after a failure as much of it as the server lacks."""
        start = self._stored
        end = start + sum(map(len, body))
        total = str(end) if last else "*"
        in_doubt = False

        def put(rest: Body) -> Response:
            span = f"{self._stored}-{end - 1}" if rest else "*"
            sent = {**headers, "Content-Range": f"bytes {span}/{total}"}
            request = Request("PUT", self._store.upload_path, self._session, sent, rest)
            response = self._store.call_once(request)
            if response.status == INCOMPLETE:
                self._stored = _stored_bytes(response)
                if not start <= self._stored <= end:
                    raise tfio.DataLossError(f"the server has {self._stored} of {end} bytes sent")
            elif not last:
                raise garbled(response)
            return response

        def done(response: Response) -> bool:
            return response.status != INCOMPLETE or (self._stored == end and not last)

        def attempt() -> Response:
            nonlocal in_doubt
            if in_doubt and done(response := put([])):
                return response
            in_doubt = True
            while True:
                before = self._stored
                if done(response := put(_skip(body, before - start))):
                    return response
                if self._stored <= before:
                    raise tfio.UnavailableError(f"{response.origin} stored none of a chunk")

        return retry(attempt, self._store.scope)

    def complete(self, crc32c: int | None) -> str:
        headers = {} if crc32c is None else {"X-Goog-Hash": f"crc32c={encode_crc32c(crc32c)}"}
        with self._explaining_refusals():
            try:
                version = parse_json(self._send([self._tail], headers, last=True))["generation"]
            except (tfio.NotFoundError, tfio.AbortedError):
                # Some servers forget a finished session, whose last reply may have been lost.
                if not (version := self._store.version_if_stored(self._write)):
                    raise
        return str(version)

    @contextlib.contextmanager
    def _explaining_refusals(self) -> Iterator[None]:
        try:
            yield
        except tfio.AbortedError as refusal:
            if self._write.replaces is Expect.NOTHING:
                raise tfio.AlreadyExistsError("another writer created it first") from refusal
            if isinstance(self._write.replaces, Object):
                raise tfio.AbortedError("another writer changed it while it was open") from refusal
            raise
        except tfio.NotFoundError as error:
            if not self._session:
                raise  # It is about the bucket.
            raise tfio.AbortedError(f"the upload session has ended: {error.message}") from error

    def abort(self) -> None:
        self._failed = True
        for event in list(self._sent.values()):
            event.set()
        if self._session:
            # A session that can't be cancelled holds no object, and expires in a week.
            with contextlib.suppress(tfio.Error):
                self._store.clean_up(Request("DELETE", self._store.upload_path, self._session))
