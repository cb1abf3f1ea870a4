"""`pending://SCHEME:HOST/PATH`: a store as it will be once its committed journals are finished.

A name stands for its staged file if that is still there, and otherwise for itself. The view keeps
no state, so each open reads the journal again. It is used only after a marker was missed.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from urllib.parse import quote, unquote

from tfio.core import uri as uris
from tfio.core.checksum import Checksum
from tfio.core.defaults import ignoring
from tfio.core.errors import Code, NotFoundError
from tfio.core.interface import Entry, RandomAccessFile, Stat
from tfio.io import files, trees
from tfio.io.read.reader import Reader
from tfio.tensors import views
from tfio.tensors.layouts import journal as journals
from tfio.tensors.probes import Probes, is_url, split_query

PREFIX = "pending://"


def view_of(uri: str) -> str:
    """The same place, read through its journal."""
    views.register("pending", _Filesystem, _File)
    if uri.startswith(PREFIX):
        return uri
    scheme, host, path = uris.split(uris.absolute(uri))
    return f"{PREFIX}{scheme or 'file'}:{host}{unquote(path) if is_url(uri) else path}"


def plain(uri: str) -> str:
    """The reverse of `view_of`. Any other URI stays as it is."""
    if not uri.startswith(PREFIX):
        return uri
    _, store, path = uris.split(uri)
    root = store.replace(":", "://", 1)
    return path if root == "file://" else root + (quote(path) if is_url(root) else path)


def view_if_pending(uri: str, probes: Probes | None = None) -> str | None:
    """The view of a file, prefix or folder, if a committed journal lies in it or beside it."""
    if uri.startswith(PREFIX) or split_query(uri)[1]:
        return None
    probes = probes or Probes()
    folders = [uri, uris.parent(uri)] if uris.may_be_file(uri) else [uri]
    probes.ask(*(uris.join(folder, journals.NAME) for folder in folders))
    return view_of(uri) if any(journals.pending(folder, probes) for folder in folders) else None


def scan(root: str) -> trees.Tree:
    """`trees.scan`, through the view if the tree has a journal. Use the URIs that it gives."""
    return resolved(trees.scan(root))


def resolved(tree: trees.Tree) -> trees.Tree:
    """The same for a tree that is scanned already."""
    has_journal = any(posixpath.basename(name) == journals.NAME for name in tree.files)
    return trees.scan(view_of(tree.root)) if has_journal else tree


def _changes(folder: str) -> dict[str, str | None]:
    """For each file of `folder` that a journal names: its staged file, or None if it is to go."""
    if not (journal := journals.pending(folder)):
        return {}
    inner = uris.join(folder, "").removeprefix(uris.join(journal.folder, "")).rstrip("/")
    staged = journal.staged
    escape = quote if is_url(folder) else str
    return {
        posixpath.basename(name): (
            uris.join(journal.folder, escape(staged[name])) if name in staged else None
        )
        for name in journal.names
        if escape(posixpath.dirname(name)) == inner
    }


def _candidates(path: str) -> tuple[str, str]:
    """The staged file to try first, if any, and the file itself."""
    uri = plain(PREFIX + path[1:])
    staged = _changes(uris.parent(uri)).get(posixpath.basename(path), "")
    if staged is None or posixpath.basename(path) == journals.NAME:
        raise NotFoundError("it belongs to the model that was replaced")
    return staged, uri


class _File(RandomAccessFile):
    is_fetched = True  # What the store serves is counted for the file beneath.

    def __init__(self, reader: Reader) -> None:
        self._reader, self.size = reader, reader.size
        self.content_encoding = reader.source.content_encoding
        self.version = reader.version and views.Version.of(reader.version, _received)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return self.read_scattered(offset, [buffer])

    def read_scattered(self, offset: int, buffers: Sequence[memoryview]) -> int:
        self._reader.source.fill(offset, buffers)
        return sum(map(len, buffers))

    def checksum(self) -> Checksum | None:
        return self._reader.source.stored_checksum()

    def drop_cached(self) -> None:
        self._reader.drop_cached()


def _received(text: str) -> str:
    view_of(PREFIX)
    return views.Version.of(text, _received)


class _Filesystem(views.View):
    def stat(self, path: str) -> Stat:
        staged, uri = _candidates(path)
        return (staged and files.stat_if_visible(staged)) or files.stat(uri)

    def open_read(self, path: str) -> RandomAccessFile:
        staged, uri = _candidates(path)
        return _File((staged and Probes().get(staged)) or Reader.open(uri))

    def list_dir(self, path: str) -> Iterable[Entry]:
        folder = plain(PREFIX + path[1:])
        changes, entries = _changes(folder), []
        with ignoring(*([Code.NOT_FOUND] if changes else [])):
            entries = files.entries(folder)
        has_stub = any(entry.name == journals.NAME for entry in entries)
        changes = changes or (_changes(folder) if has_stub else {})  # It may be committed by now.
        return [
            *(Entry(name, is_directory=False) for name, staged in changes.items() if staged),
            *(e for e in entries if e.name not in changes and not _is_hidden(e.name, changes)),
        ]


def _is_hidden(name: str, changes: dict[str, str | None]) -> bool:
    """Staged files stay listed where nothing is committed, as they show an unfinished copy."""
    return name == journals.NAME or (bool(changes) and journals.is_temporary(name))
