"""Views: read-only schemes that show other files in another way, such as an archive as a folder.

Layouts read a view like any store. Its scheme is registered when a process first needs it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, Self
from urllib.parse import quote, unquote

from tfio.core import uri as uris
from tfio.core.checksum import Checksum
from tfio.core.interface import Capability, Filesystem, Plugin, RandomAccessFile, Scheme
from tfio.core.registry import REGISTRY
from tfio.io.read.reader import Reader
from tfio.tensors.probes import is_url

_CAPABILITIES = (Capability.LIST, Capability.REMOTE, Capability.PROCESS_LOCAL)


class View(Filesystem):
    uses_host = True
    # It reads through tfio, whose layers already surround the store beneath.
    retries_itself = True
    cooperative = True


class UnderlyingFile(RandomAccessFile):
    """A view's file that is another file, whole."""

    is_fetched = True  # What the store serves is counted and cached for the file beneath.

    def __init__(self, reader: Reader, version: str | None) -> None:
        self._reader, self.size, self.version = reader, reader.size, version
        self.content_encoding = reader.source.content_encoding
        self.alignment = reader.source.alignment

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return self.read_scattered(offset, [buffer])

    def read_scattered(self, offset: int, buffers: Sequence[memoryview]) -> int:
        self._reader.source.fill(offset, buffers)
        return sum(map(len, buffers))

    def checksum(self) -> Checksum | None:
        source = self._reader.source
        return source.stored_checksum() if source.may_have_checksum() else None

    def drop_cached(self) -> None:
        self._reader.drop_cached()

    def close(self) -> None:
        self._reader.close()


def open_through(uri: str, version: str) -> RandomAccessFile:
    """Return the file at `uri`, for a plugin's `open_read` to give as its own, with this `version`.

    It is retried, checked and cached on disk as `uri`, so files that show the same one share that.
    Set `retries_itself` and `cooperative` in a filesystem that reads through tfio.
    """
    return UnderlyingFile(Reader.open(uri), version)


def spelled(view: str, uri: str) -> str:
    """`VIEW://SCHEME:HOST/PATH`, for `SCHEME://HOST/PATH`."""
    scheme, host, path = uris.split(uris.absolute(uri))
    path = unquote(path, errors="surrogateescape") if is_url(uri) else path
    return f"{view}://{scheme or 'file'}:{host}{path}"


def beneath(uri: str) -> str:
    """The reverse of `spelled`."""
    _, store, path = uris.split(uri)
    root = store.replace(":", "://", 1)
    if root == "file://":
        return path or "/"
    return root + (quote(path, errors="surrogateescape") if is_url(root) else path)


def digest_of(document: bytes) -> str:
    """How a URI names the manifest or the statement that it goes by."""
    return hashlib.sha256(document).hexdigest()


def register(name: str, view: type[View], file: type[RandomAccessFile]) -> None:
    with REGISTRY.lock:
        if name not in REGISTRY.registered():
            scheme = Scheme(name, view, random_access_file=file, capabilities=_CAPABILITIES)
            REGISTRY.register(Plugin(name, [scheme]))


class Version(str):
    """The version of a file in a view. Every pickle of an open file holds its version, so this
    one sets the view up in the process that receives it, by `receive(text, *arguments)`."""

    _pickle: tuple[Any, ...]

    @classmethod
    def of(cls, text: str, receive: Callable[..., str], *arguments: str) -> Self:
        version = cls(text)
        version._pickle = receive, (str(version), *arguments)
        return version

    def __reduce__(self) -> tuple[Any, ...]:
        return self._pickle
