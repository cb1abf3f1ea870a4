"""Serves a load of a SavedModel from one round of lookups, instead of one for each of its calls.

The host says when a load begins and ends. Only that thread's calls are answered from the round,
and only until then. Any other open asks the store, and shares what was fetched if its version is
the same. That covers the threads on which TensorFlow restores large tensors, and loads by its C++,
which nobody announces.
"""

from __future__ import annotations

from dataclasses import dataclass

from tfio.bridge.helper.logs import start_timer
from tfio.bridge.helper.model_files import DEBUG_INFO, GRAPH, INDEX, ModelFiles
from tfio.bridge.helper.operations import CALLER, OpenReader, Operations, Wrapper, key_of
from tfio.bridge.helper.wire import Op, Reply, join_names
from tfio.core.errors import NotFoundError, UnavailableError
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.tensors.layouts.saved_model import FINGERPRINT

_UNANNOUNCED_SECONDS = 10.0  # How long what was fetched for such a load is kept.
_WILDCARDS = frozenset("*?[\\")


@dataclass
class _Load:
    folder: str
    thread: int
    has_variables: bool
    files: ModelFiles | None = None  # From its first call on, which brings the program's settings.
    has_written: bool = False


_loads: dict[str, _Load] = {}  # By token. One load may begin within another.


def begin(token: str, folder: str, thread: int, *, has_variables: bool) -> None:
    _loads[token] = _Load(folder, thread, has_variables)


def confirm(token: str) -> None:
    """Raise unless all that the load has read is of one save."""
    if not (load := _loads.get(token)):
        raise UnavailableError("tfio's helper process died during the load")
    if load.files:
        load.files.confirm()


def end(token: str) -> None:
    if (load := _loads.pop(token, None)) and load.files:
        load.files.release()


def note_write(thread: int) -> None:
    """A thread that changes a file must see that at once, even within its load."""
    for load in _loads.copy().values():
        load.has_written |= load.thread == thread


def _is_remote(uri: str) -> bool:
    return resolve(uri).mount.has(Capability.REMOTE)


def _callers_files(opening: str = "") -> ModelFiles | None:
    """Those of the load that this call belongs to, if they are of a model."""
    own = (load for load in reversed(_loads.copy().values()) if load.thread == CALLER.get())
    if not (load := next(own, None)) or load.has_written or not _is_remote(load.folder):
        return None
    if load.files and opening == load.files.key(GRAPH) and not load.files.file(opening):
        load.files.release()  # TensorFlow has found it since, so a save has just ended.
        load.files = None
    if not load.files:
        names = [GRAPH, DEBUG_INFO, FINGERPRINT, *([INDEX] if load.has_variables else [])]
        load.files = ModelFiles(load.folder, names)
        load.files.start_confirming()
    return load.files if load.files.file(load.files.key(GRAPH)) else None


class Loads(Wrapper):
    def __init__(self, inner: Operations) -> None:
        super().__init__(inner)
        self._unannounced: ModelFiles | None = None  # Of the latest such load.

    def look_up(self, op: Op, uri: str) -> Reply:
        files = _callers_files()
        if files and op is Op.EXISTS:
            if files.file(key := key_of(uri)):
                return Reply()
            if key in map(files.key, (DEBUG_INFO, FINGERPRINT)) and files.is_absent(key):
                raise NotFoundError("no such file or directory", uri)
        elif files and op is Op.GLOB:
            if uri.endswith(INDEX) and _WILDCARDS.isdisjoint(uri) and files.file(key_of(uri)):
                return Reply(body=join_names([uri]))
        # TensorFlow looks for this file when it loads a model, but not when it only describes one.
        elif op is Op.EXISTS and uri.endswith(f"/{DEBUG_INFO}") and _is_remote(uri):
            self._prefetch(uri.removesuffix(DEBUG_INFO))
        return self.inner.look_up(op, uri)

    def open_read(self, uri: str) -> OpenReader:
        key = key_of(uri)
        if (own := _callers_files(key)) and (reader := own.file(key)):
            return OpenReader(reader)
        file = self.inner.open_read(uri)
        under_way = [self._unannounced, *(load.files for load in _loads.copy().values())]
        shared = [files.shared(key, file.reader) for files in under_way if files]
        return next((OpenReader(reader) for reader in reversed(shared) if reader), file)

    def _prefetch(self, folder: str) -> None:
        if self._unannounced:
            self._unannounced.release()
        self._unannounced = ModelFiles(folder, [FINGERPRINT, INDEX])
        start_timer(_UNANNOUNCED_SECONDS, self._unannounced.release)
