"""Checking a load against the manifest of the numbered folder that it lies in.

The manifest is asked for along with the first files, and is needed only once their bytes have
arrived, so it adds no round trip.
"""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import Code
from tfio.core.interface import Capability
from tfio.core.registry import as_uri, resolve
from tfio.formats import limits, manifest, signature
from tfio.formats.manifest import Manifest
from tfio.io.read.blocks import AlteredError, Blocks, RunningCrcs, expecting, wrong_size
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import submit
from tfio.tensors import views
from tfio.tensors.layouts import journal
from tfio.tensors.layouts.version import COMPLETE
from tfio.tensors.pins import Pin, confirm
from tfio.tensors.probes import is_url, parsing, read_whole, split_query

MIRROR_RECORD = ".tfio-mirror.json"
BOOKKEEPING = (manifest.NAME, signature.NAME, COMPLETE, MIRROR_RECORD)  # No manifest lists these.
AUTHORITY = "the version's manifest"
UNLISTED = "it was added after the version was published"
LARGEST_NUMBER = 2**63 - 1  # TensorFlow Serving reads a version as an int64.
PREFETCH_BYTES = 16 << 20  # A manifest or a signature of up to this size takes one request.
VERIFIED = "verified"  # The scheme that checks a signature, and so needs no manifest.
_DIGITS = re.compile(r"[0-9]{1,255}")
_MOST_LOOKUPS = 3
# How stores say that a name is missing, to one who may not list them.
_HIDDEN = (Code.PERMISSION_DENIED, Code.UNAUTHENTICATED, Code.INVALID_ARGUMENT)


def number_of(name: str) -> int | None:
    """The version number that a name spells, if any."""
    return int(name) if _DIGITS.fullmatch(name) and int(name) <= LARGEST_NUMBER else None


def number_of_folder(folder: str) -> int | None:
    """The same for a folder, which may be a link to a version."""
    location = resolve(folder)
    number = number_of(uris.basename(folder))
    if number is None and not location.mount.has(Capability.REMOTE):
        return number_of(uris.basename(location.filesystem.canonical_uri(location.path) or ""))
    return number


def is_bookkeeping(name: str) -> bool:
    is_journal = posixpath.basename(name) == journal.NAME
    return name in BOOKKEEPING or is_journal or journal.is_temporary(name)


def name_within(uri: str, folder: str) -> str | None:
    """The relative path of a URI that is spelled as one in `folder`."""
    inner, outer = (uris.split(uris.absolute(each)) for each in (uri, folder))
    path, top = uris.clean(inner[2]), uris.join(uris.clean(outer[2]) or "/", "")
    if inner[:2] != outer[:2] or not path.startswith(top):
        return None
    return unquote(path[len(top) :], errors="surrogateescape") if is_url(uri) else path[len(top) :]


def blocks_in(listed: Manifest, name: str, size: int) -> RunningCrcs:
    """What a file of this name and size must hold. Raises `AlteredError` if it can't be right."""
    if not (file := listed.files.get(name)):
        raise AlteredError(UNLISTED)
    if size != file.size:
        raise wrong_size(size, file.size, AUTHORITY)
    return RunningCrcs(manifest.crc_block_bytes(size), file.crc32c, AUTHORITY)


class Published:
    """A folder that may have a manifest, which is fetched in the background."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        with expecting(None):
            self._opening = submit(self._open)
            self._reading = submit(self._read)

    def _open(self) -> Reader | None:
        with ignoring(*_HIDDEN):
            return Reader.find(uris.join(self.folder, manifest.NAME), prefetch=PREFETCH_BYTES)
        return None

    def _read(self) -> Manifest | None:
        if not (file := self.file):
            return None
        file.skip_checksum()  # That takes a request, and damage shows as a mismatch anyway.
        file.skip_disk_cache()
        with parsing(file):
            return manifest.decode(read_whole(file, limits.JSON_BYTES))

    @property
    def file(self) -> Reader | None:
        return self._opening.result()

    @property
    def manifest(self) -> Manifest | None:
        return self._reading.result()

    def blocks_of(self, uri: str, size: int) -> Blocks | None:
        name = name_within(uri, self.folder)
        if not name or is_bookkeeping(name) or not (file := self.file):
            return None
        if not size and (listed := self.manifest):  # No read will check it.
            try:
                return blocks_in(listed, name, size)
            except AlteredError as error:
                raise AlteredError(error.message, uri) from None
        return _Awaited(self, file.source.cache_version, name, size)


@dataclass(frozen=True)
class _Awaited:
    """A file's blocks, while the manifest may still be on its way."""

    published: Published = field(compare=False)
    manifest_version: Hashable
    name: str
    size: int

    @property
    def block_bytes(self) -> int:
        return manifest.crc_block_bytes(self.size)

    def _arrived(self) -> RunningCrcs:
        listed = self.published.manifest
        assert listed is not None
        return blocks_in(listed, self.name, self.size)

    def check(self, offset: int, buffers: Sequence[memoryview]) -> None:
        self._arrived().check(offset, buffers)

    def __reduce__(self) -> tuple[Any, ...]:
        blocks = self._arrived()
        return RunningCrcs, (blocks.block_bytes, blocks.table, blocks.authority)


class Manifests:
    """Those of the nearest numbered folders that a URI names or lies in."""

    def __init__(self, uri: str) -> None:
        self._uri = uris.absolute(uri)
        self.candidates = [Published(folder) for folder in _numbered_folders(self._uri)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Manifests, (self._uri,)

    @property
    def found(self) -> Published | None:
        return next((candidate for candidate in self.candidates if candidate.file), None)

    def blocks_of(self, uri: str, size: int) -> Blocks | None:
        found = self.found
        return found.blocks_of(uri, size) if found else None


def _numbered_folders(uri: str) -> list[str]:
    if uris.scheme_of(uri) == VERIFIED or split_query(uri)[1] or not uris.split(uri)[2]:
        return []
    folders: list[str] = []
    folder = uris.parent(uris.join(uri, "_"))
    while uris.basename(folder) not in ("", ".", "..") and len(folders) < _MOST_LOOKUPS:
        if number_of_folder(folder) is not None:
            folders.append(folder)
        folder = uris.parent(folder)
    return folders


@contextlib.contextmanager
def checking(path: uris.PathArg, *, enabled: bool = True) -> Iterator[Manifests | None]:
    """Files of a published version at `path` that the block opens are checked as they are read."""
    manifests = Manifests(uri) if enabled and (uri := as_uri(path)) else None
    if not (manifests and manifests.candidates):
        yield None
        return
    try:
        with expecting(manifests):
            yield manifests
    except AlteredError:
        if (found := manifests.found) and found.file:  # The whole version may have been replaced.
            confirm([Pin.of(found.file)])
        raise


def checked_uri(uri: str, manifests: Manifests | None) -> str:
    """A URI of a file in a published version that any later reader gets checked bytes from.

    A local file keeps its path, which other programs can open, and is checked now.
    """
    found = manifests.found if manifests else None
    if not (found and found.file and (name := name_within(uri, found.folder))):
        return uri
    if found.file.source.is_remote:
        digest = views.digest_of(read_whole(found.file, limits.JSON_BYTES))
        return uris.join(views.spelled(VERIFIED, found.folder), f"manifest-{digest}", name)
    if listed := found.manifest:
        for each in (each for each in listed.files if (each + "/").startswith(name + "/")):
            with Reader.open(uris.join(found.folder, each)) as file:
                for _ in file.views(0, file.size):
                    pass
    return uri
