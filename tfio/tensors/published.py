"""Checking a load against the manifest of the numbered folder that it lies in.

The manifest is asked for along with the first files, and is needed only once their bytes have
arrived, so it adds no round trip.
"""

from __future__ import annotations

import contextlib
import hashlib
import posixpath
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from tfio.core import uri as uris
from tfio.core.errors import AbortedError
from tfio.core.interface import Capability
from tfio.core.location import as_uri, resolve
from tfio.formats import manifest, signature
from tfio.formats.manifest import Manifest
from tfio.io import files
from tfio.io.read.blocks import (
    AlteredError,
    Blocks,
    Expectation,
    RunningCrcs,
    expectation,
    expecting,
    wrong_size,
)
from tfio.io.read.reader import Reader
from tfio.tensors import views
from tfio.tensors.layouts import journal, pending
from tfio.tensors.layouts.saved_model import VERSION_MARKERS
from tfio.tensors.layouts.version import COMPLETE
from tfio.tensors.manifest_file import ManifestFile
from tfio.tensors.pins import REPLACED, Pin, confirm
from tfio.tensors.probes import errors_name, is_url, named_in, split_query

MIRROR_RECORD = ".tfio-mirror.json"
BOOKKEEPING = (manifest.NAME, signature.NAME, COMPLETE, MIRROR_RECORD)  # No manifest lists these.
AUTHORITY = "the version's manifest"
UNLISTED = "it was added after the version was published"
MISSING = "the file is missing"
LARGEST_NUMBER = 2**63 - 1  # TensorFlow Serving reads a version as an int64.
VERIFIED = "verified"  # The scheme that checks a signature, and so needs no manifest.
_DIGITS = re.compile(r"[0-9]{1,255}")
_MOST_LOOKUPS = 3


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
    return RunningCrcs(manifest.crc_block_bytes(size), file.crc32c, AUTHORITY, manifest.START_BYTES)


class Published(Expectation):
    """A folder that may have a manifest."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._place = folder  # or its view, once a file has been read through a journal
        self.source = ManifestFile(folder)

    @property
    def file(self) -> Reader | None:
        return self.source.file

    @property
    def manifest(self) -> Manifest | None:
        return fetched.manifest if (fetched := self.source.fetched) else None

    def name_of(self, uri: str) -> str | None:
        return name_within(pending.plain(uri), pending.plain(self.folder))

    def blocks_of(self, uri: str, size: int, version: str | None) -> Blocks | None:
        if not (name := self.name_of(uri)) or is_bookkeeping(name):
            return None
        if uri.startswith(pending.PREFIX) and not self._place.startswith(pending.PREFIX):
            view = pending.view_of(self.folder)  # The journal may bring another manifest.
            self.source, self._place = ManifestFile(view), view
        if not (file := (source := self.source).file):
            return None
        pin = Pin(uris.absolute(uri), size, version, hashlib.sha256().digest())
        blocks = _PendingBlocks(source, pin, file.source.cache_version, name, size)
        if not size:  # No read will check it.
            with errors_name(uri):
                blocks.check(0, [])
        return blocks

    def refuse_lost(self, names: Collection[str]) -> None:
        """Raise if the manifest lists one of these files, which were not found."""
        fetched = self.source.fetched
        if not fetched or not (lost := fetched.manifest.files.keys() & names):
            return
        uri = named_in(self._place, min(lost))
        with expecting(None):
            markers = (uris.join(self._place, name) for name in VERSION_MARKERS)
            if not any(map(files.stat_if_visible, markers)) or Reader.find(uri):
                raise AbortedError(REPLACED, self.folder)  # It is being published or removed.
            confirm([fetched.pin])
        raise AlteredError(MISSING, pending.plain(uri))


@dataclass(frozen=True)
class _PendingBlocks:
    """A file's blocks, while the manifest may still be on its way."""

    source: ManifestFile = field(compare=False)
    pin: Pin = field(compare=False)
    manifest_version: Hashable
    name: str
    size: int
    start_bytes = manifest.START_BYTES

    @property
    def block_bytes(self) -> int:
        return manifest.crc_block_bytes(self.size)

    def check(self, offset: int, buffers: Sequence[memoryview]) -> None:
        fetched = self.source.fetched
        assert fetched is not None
        try:
            blocks_in(fetched.manifest, self.name, self.size).check(offset, buffers)
        except AlteredError:
            self.source.drop_cached()
            with expecting(None):  # The two may be from before and after a replacement.
                confirm([fetched.pin, self.pin])
            raise


class Manifests(Expectation):
    """Those of the nearest numbered folders that a URI names or lies in."""

    def __init__(self, candidates: list[Published]) -> None:
        self._candidates = candidates
        self._opened: set[str] = set()
        self._missed: set[str] = set()
        self._listings: dict[str, Collection[str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Manifests, ([self.found] if self.found else [],)

    @property
    def found(self) -> Published | None:
        return next((candidate for candidate in self._candidates if candidate.file), None)

    def blocks_of(self, uri: str, size: int, version: str | None) -> Blocks | None:
        self._opened.add(uri)
        return found.blocks_of(uri, size, version) if (found := self.found) else None

    def note_missing(self, uri: str) -> None:
        self._missed.add(uri)

    def note_listing(self, folder: str, names: Collection[str]) -> None:
        self._listings[folder] = names

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """A lost file can make a loader take another, such as a model's fp16 variant. That is
        looked for afterwards, when the manifest has arrived."""
        with expecting(self):
            yield
        found = self.found if self._missed or self._listings else None
        if not (found and (listed := found.manifest)):
            return
        missed = {found.name_of(uri) or "" for uri in self._missed.copy()}
        for folder, present in self._listings.items():
            if name := found.name_of(uris.join(folder, "_")):
                inner, parts = posixpath.dirname(name), map(posixpath.split, listed.files)
                missed |= {uris.join(a, b) for a, b in parts if a == inner and b not in present}
        found.refuse_lost(missed - set(map(found.name_of, self._opened.copy())))


def note_listing(folder: str, names: Collection[str]) -> None:
    """Tell the load's manifests which names it chooses a model from."""
    if isinstance(expected := expectation.get(), Manifests):
        expected.note_listing(folder, names)


def versions_around(uri: str) -> list[Published]:
    """The numbered folders that a URI names or lies in, nearest first."""
    uri = uris.absolute(uri)
    if uris.scheme_of(uri) == VERIFIED or split_query(uri)[1] or not uris.split(uri)[2]:
        return []
    folders: list[str] = []
    folder = uris.parent(uris.join(uri, "_"))
    while uris.basename(folder) not in ("", ".", "..") and len(folders) < _MOST_LOOKUPS:
        if number_of_folder(folder) is not None:
            folders.append(folder)
        folder = uris.parent(folder)
    return list(map(Published, folders))


@contextlib.contextmanager
def checking(path: uris.PathArg, *, enabled: bool = True) -> Iterator[Manifests | None]:
    """Files of a published version at `path` that the block opens are checked as they are read."""
    if not (enabled and (uri := as_uri(path)) and (candidates := versions_around(uri))):
        yield None
        return
    manifests = Manifests(candidates)
    try:
        with manifests.applied():
            yield manifests
    except BaseException:
        for candidate in candidates:
            candidate.source.abandon()
        raise


def checked_uri(uri: str, manifests: Manifests | None) -> str:
    """A URI of an asset in a published version that any later reader gets checked bytes from.

    A local one keeps its path, which other programs can open, and is checked now.
    """
    found = manifests.found if manifests else None
    if not (found and (fetched := found.source.fetched) and (name := found.name_of(uri))):
        return uri
    if resolve(uri).mount.has(Capability.REMOTE) and not uri.startswith(pending.PREFIX):
        return uris.join(views.spelled(VERIFIED, found.folder), f"manifest-{fetched.digest}", name)
    listed = fetched.manifest.files
    for each in [name] if name in listed else [n for n in listed if n.startswith(name + "/")]:
        with Reader.open(uri + each.removeprefix(name)) as file:
            for _ in file.views(0, file.size):
                pass
    return uri
