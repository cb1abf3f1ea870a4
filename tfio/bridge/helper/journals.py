"""Shows TensorFlow the new model, where a replacement is under way or was cut short.

A replacement removes the old markers first, so only a call that misses one looks for a journal.
The folder's other files, such as variables and assets, are then read through it too.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tfio.bridge.helper.operations import OpenReader, OpenWriter, Operations, Wrapper, key_of
from tfio.bridge.helper.wire import Op, Reply, join_names
from tfio.core import uri as uris
from tfio.core.errors import NotFoundError, PermissionDeniedError
from tfio.io.runtime.pool import alongside
from tfio.io.write.writer import Mode
from tfio.tensors.layouts import journal, pending
from tfio.tensors.layouts.v1 import GRAPH_SUFFIX
from tfio.tensors.probes import split_query
from tfio.writing import markers
from tfio.writing.switch import finish_pending

T = TypeVar("T")
# TensorFlow asks for these on an ordinary load too, but never without asking for saved_model.pb.
_RARE_GRAPHS = ("/saved_model.pbtxt", "/saved_model.cpb")


def _starts_a_load(uri: str) -> bool:
    is_marker = markers.is_marker(uri) and not uri.endswith(_RARE_GRAPHS)
    return (is_marker or uri.endswith(GRAPH_SUFFIX)) and not journal.is_temporary(uri)


class Journals(Wrapper):
    def __init__(self, inner: Operations) -> None:
        super().__init__(inner)
        self._folders: dict[str, str] = {}  # Those in which a journal was found, by key.

    def open_read(self, uri: str) -> OpenReader:
        if not uri.endswith(GRAPH_SUFFIX):
            return self._read(uri, self.inner.open_read)
        # A checkpoint's graph is read before its marker, and an old one may still be in place.
        with alongside(partial(self._find_journal, uri)) as search:
            file = self._read(uri, self.inner.open_read)
            is_pending = search.result()
        return self.inner.open_read(pending.view_of(uri)) if is_pending else file

    def look_up(self, op: Op, uri: str) -> Reply:
        if op is not Op.GLOB:
            return self._read(uri, partial(self.inner.look_up, op))
        reply = self._read(uri, partial(self.inner.look_up, op), lambda reply: not reply.body)
        names = reply.body.decode(errors="surrogateescape").split("\0")[:-1]
        return Reply(body=join_names(map(pending.plain, names)))

    def open_write(self, uri: str, mode: Mode) -> OpenWriter:
        self._finish_known(uri)
        return self.inner.open_write(uri, mode)

    def delete(self, op: Op, uri: str) -> None:
        # Otherwise the journal would bring back a marker whose files are gone.
        if op is Op.DELETE_FILE and _starts_a_load(uri):
            finish_pending(uris.parent(uri))
        self._finish_known(uri)
        self.inner.delete(op, uri)

    def transfer(self, source: str, target: str, *, move: bool) -> None:
        self._finish_known(target)
        if move:
            self._finish_known(source)
        elif self._pending_folder(source):
            source = pending.view_of(source)
        self.inner.transfer(source, target, move=move)

    def _read(
        self, uri: str, call: Callable[[str], T], is_miss: Callable[[T], bool] = lambda _: False
    ) -> T:
        if self._pending_folder(uri):
            return call(pending.view_of(uri))
        try:
            result = call(uri)
            if not (is_miss(result) and _starts_a_load(uri)):
                return result
        except (NotFoundError, PermissionDeniedError):  # Without the right to list, it is refused.
            if not _starts_a_load(uri):
                raise
        # If there is no journal, it may have been finished only now.
        return call(pending.view_of(uri) if self._find_journal(uri) else uri)

    def _find_journal(self, uri: str) -> bool:
        if found := not split_query(uri)[1] and journal.pending(uris.parent(uri)):
            self._folders[key_of(found.folder)] = found.folder
        return bool(found)

    def _pending_folder(self, uri: str) -> str | None:
        """The folder above `uri` whose journal was found earlier, if it is still there."""
        for key, folder in list(self._folders.items()):
            if key_of(uri).startswith(key) and not journal.is_temporary(uri):
                if journal.pending(folder):
                    return folder
                self._folders.pop(key, None)
        return None

    def _finish_known(self, uri: str) -> None:
        if folder := self._pending_folder(uri):
            finish_pending(folder)
