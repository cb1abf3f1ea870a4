"""What the stores share: keys, preconditions, listings, and a record of what each request did."""

import base64
import functools
import hashlib
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import formatdate
from typing import NamedTuple
from urllib.parse import unquote

from fastcrc import crc32

ENDPOINT = "https://store.invalid"  # Requests go to the simulator's transport, never to a socket.
ABSENT = "absent"  # The precondition that a key is free.
_GENERATION = "ifGenerationMatch"
_TELLING = (
    *("prefix", "comp", "delete", "uploads", "uploadId", "upload_id", "alt"),
    *(_GENERATION, "if-match", "if-none-match"),
)


class Request:
    def __init__(self, method, url, headers, body):
        self.method, self.url, self.body = method, url, body
        self.path, _, query = url.removeprefix(ENDPOINT).partition("?")
        pairs = (pair.partition("=") for pair in query.split("&") if pair)
        self.query = {name: unquote(value) for name, _, value in pairs}
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.is_read = method in ("GET", "HEAD")

    def __str__(self):
        return self._description

    @functools.cached_property
    def _description(self):
        """One line of a trace: the keys and the conditions."""
        query, headers = self.query, self.headers
        words = [self.method, re.sub(r"^.*?/bucket(/o\b)?/?", "", unquote(self.path))]
        if self.method == "POST":
            names = re.findall(rb'(?:<Key>|"name": ")([^<"]+)', self.body[:2000])
            words += [name.decode() for name in names]
        words += [f"{name}={query[name]}" for name in _TELLING if name in query]
        words += [f"{name}={headers[name][:11]}" for name in _TELLING if name in headers]
        if source := headers.get("x-amz-copy-source") or headers.get("x-ms-copy-source"):
            words += ["from", unquote(source).partition("/bucket/")[2].partition("?")[0]]
        return " ".join(filter(None, words))

    def headers_like(self, prefix):
        return {name: value for name, value in self.headers.items() if name.startswith(prefix)}

    def condition(self):
        return ABSENT if "if-none-match" in self.headers else self.headers.get("if-match")


class Reply(NamedTuple):
    status: int
    headers: dict = {}  # noqa: RUF012 (never changed)
    body: bytes = b""


class Refusal(Exception):
    """A status, and the service's code for it."""


@dataclass(eq=False)
class Blob:
    """One write. Two with the same content are different objects, whatever their versions say."""

    content: bytes
    version: str
    metadata: dict
    written_at: float
    parts: dict = field(default_factory=dict)  # by number or id, if it was uploaded in parts

    @functools.cached_property
    def crc32c(self):
        return base64.b64encode(crc32.iscsi(self.content).to_bytes(4)).decode()

    @functools.cached_property
    def md5(self):
        return base64.b64encode(hashlib.md5(self.content).digest()).decode()

    @functools.cached_property
    def http_date(self):
        return formatdate(self.written_at, usegmt=True)

    @functools.cached_property
    def iso_date(self):
        return datetime.fromtimestamp(self.written_at, UTC).isoformat(timespec="milliseconds")


class Change(NamedTuple):
    key: str
    before: Blob | None
    after: Blob | None
    condition: str | None
    enforced: bool  # Whether this store would have heeded a precondition on the request.


def within(content, extent):
    """The offset and the bytes that a `Range` header selects."""
    start, last = map(int, re.findall(r"\d+", extent)) if extent else (0, len(content))
    return start, content[start : last + 1]


class Store:
    """One bucket. Every request is atomic, and every read sees all earlier writes."""

    name: str
    root: str
    settings: dict  # for `tfio.configure`
    smallest_part: int
    heeds_writes = heeds_deletes = True

    def __init__(self):
        self.blobs = {}
        self.files = {}  # The content under each key, without folders' markers.
        self.now = 0.0
        self.serial = 0
        self.uploads = {}
        self.snapshots = None  # If it is a list, it gets a clone after every change.
        self.changes = []  # what the last request changed
        self.shown = {}  # the write, or the absence, that it revealed under each key

    def clone(self):
        """A store with the same objects, and no upload in progress."""
        other = type(self)()
        other.blobs, other.files, other.serial = dict(self.blobs), dict(self.files), self.serial
        other.now = self.now
        return other

    def add(self, key, content):
        """Store a file as another program would."""
        self.put(key, None, content, self.new_version(content), {})

    def new_version(self, content):
        raise NotImplementedError

    def serve(self, request):
        self.changes, self.shown = [], {}
        try:
            reply = self.answer(request)
        except Refusal as refusal:
            return self.refuse(*refusal.args)
        if self.changes and self.snapshots is not None:
            self.snapshots.append(self.clone())
        return reply

    def answer(self, request):
        raise NotImplementedError

    def refuse(self, status, code):
        raise NotImplementedError

    def kind_of(self, request):
        if request.is_read or "-probe-" in request.path:  # A probe changes no file.
            return "read"
        if request.method == "DELETE" or "delete" in request.query:
            return "delete"
        names_a_version = "if-match" in request.headers
        return (
            "overwrite"
            if names_a_version or request.query.get(_GENERATION, "0") != "0"
            else "write"
        )

    def is_folder_marker(self, key, blob):
        return key.endswith("/")

    def next_serial(self):
        self.serial += 1
        return str(self.serial)

    def find(self, key, missing):
        self.shown[key] = blob = self.blobs.get(key)
        if blob is None:
            raise Refusal(404, missing)
        return blob

    def holds(self, key, condition):
        blob = self.blobs.get(key)
        return condition in (None, blob.version if blob else ABSENT)

    def put(self, key, condition, content, version, metadata, parts=None):
        blob = self.shown[key] = Blob(content, version, metadata, self.now, parts or {})
        self.changes.append(Change(key, self.blobs.get(key), blob, condition, self.heeds_writes))
        self.blobs[key] = blob
        if not self.is_folder_marker(key, blob):
            self.files[key] = content
        return blob

    def delete(self, key, condition):
        self.changes.append(Change(key, self.blobs.pop(key), None, condition, self.heeds_deletes))
        self.files.pop(key, None)
        self.shown[key] = None

    def page(self, query, size, after):
        """Keys with their blobs, shared prefixes with None, and the token for the next page."""
        prefix, found = query.get("prefix", ""), {}
        for key in sorted(key for key in self.blobs if key.startswith(prefix)):
            end = key.find("/", len(prefix)) if "delimiter" in query else -1
            name = key if end < 0 else key[: end + 1]
            if name > query.get(after, ""):
                found[name] = self.blobs[key] if end < 0 else None
        items = list(found.items())[: int(query[size])]
        self.shown |= {key: blob for key, blob in items if blob}
        return items, items[-1][0] if len(items) < len(found) else ""

    def download(self, request, blob, headers):
        start, piece = within(blob.content, request.headers["range"])
        if not piece:
            raise Refusal(416, "InvalidRange")
        extent = f"bytes {start}-{start + len(piece) - 1}/{len(blob.content)}"
        return Reply(206, headers | {"Content-Range": extent}, piece)
