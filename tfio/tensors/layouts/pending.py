"""`pending://SCHEME:HOST/PATH`: a store as it will be once its committed journals are finished.

A name stands for its staged file if that is still there, and otherwise for itself. The view keeps
no state, so each open reads the journal again. It is used only after a marker was missed.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from urllib.parse import quote

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import Code, NotFoundError
from tfio.core.interface import Entry, RandomAccessFile, Stat
from tfio.io import files, trees
from tfio.io.read.blocks import expecting
from tfio.io.read.reader import Reader
from tfio.tensors import views
from tfio.tensors.layouts import journal as journals
from tfio.tensors.probes import Probes, is_url, split_query

PREFIX = "pending://"


def view_of(uri: str) -> str:
    """The same place, read through its journal."""
    views.register("pending", _Filesystem, views.UnderlyingFile)
    if uri.startswith(PREFIX):
        return uri
    return views.spelled("pending", uri)


def plain(uri: str) -> str:
    """The reverse of `view_of`. Any other URI stays as it is."""
    return views.beneath(uri) if uri.startswith(PREFIX) else uri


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


def _find(path: str) -> views.UnderlyingFile | None:
    with expecting(None):  # A manifest that is in place may be the old model's.
        staged, uri = _candidates(path)
        reader = (staged and Probes().get(staged)) or Reader.find(uri)
    if reader is None:
        return None
    return views.UnderlyingFile(
        reader, reader.version and views.Version.of(reader.version, _received)
    )


def _received(text: str) -> str:
    view_of(PREFIX)
    return views.Version.of(text, _received)


class _Filesystem(views.View):
    def stat(self, path: str) -> Stat:
        staged, uri = _candidates(path)
        return (staged and files.stat_if_visible(staged)) or files.stat(uri)

    def open_read(self, path: str, *, diagnose: bool = True) -> RandomAccessFile:
        if file := _find(path):
            return file
        if diagnose and self.stat(path).is_directory:
            raise IsADirectoryError("is a directory")
        raise NotFoundError("no such file")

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
