"""Starts fetching a SavedModel's other files while TensorFlow is still building its graph."""

from __future__ import annotations

import contextlib
from functools import partial

from tfio.bridge.helper.logs import start_timer
from tfio.bridge.helper.manifests import checking_model_file
from tfio.bridge.helper.operations import OpenReader, Operations, Wrapper
from tfio.bridge.helper.wire import Op, Reply
from tfio.core.errors import Error
from tfio.core.interface import Capability
from tfio.core.registry import resolve
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import submit

# TensorFlow looks for this file when it loads a model, but not when it only describes one.
_SIGN_OF_A_LOAD = "/debug/saved_model_debug_info.pb"
_DATA_FILE = "/variables/variables.data-00000-of-00001"
_SMALL_FILES = ("/variables/variables.index", "/fingerprint.pb")
_SMALL_BYTES = 512 << 10
_OBJECT_GRAPH_BYTES = 128 << 10  # It is read first, and lies at the end of the data file.
_KEPT_SECONDS = 10.0


class Prefetch(Wrapper):
    """Every open still asks the store for the current version, so none is answered from here."""

    def __init__(self, inner: Operations) -> None:
        super().__init__(inner)
        self._readers: list[Reader] = []  # Of the latest load.

    def look_up(self, op: Op, uri: str) -> Reply:
        is_load = op is Op.EXISTS and uri.endswith(_SIGN_OF_A_LOAD)
        if is_load and resolve(uri).mount.has(Capability.REMOTE):
            self._readers.clear()  # Their timers would keep the buffers.
            readers: list[Reader] = []
            self._readers = readers
            for name in (_DATA_FILE, *_SMALL_FILES):
                submit(partial(_prefetch, uri.removesuffix(_SIGN_OF_A_LOAD) + name, readers))
        return self.inner.look_up(op, uri)

    def open_read(self, uri: str) -> OpenReader:
        """Share a prefetching reader, if it has the file's current version."""
        file = self.inner.open_read(uri)
        now = file.reader.source
        for started in self._readers.copy():
            source = started.source
            if (source.location, source.cache_version) == (now.location, now.cache_version):
                return OpenReader(started)
        return file


def _prefetch(uri: str, readers: list[Reader]) -> None:
    with contextlib.suppress(Error):  # TensorFlow's own read reports any error.
        with checking_model_file(uri):
            reader = Reader.find(uri)
        if not reader:
            return
        readers.append(reader)
        start_timer(_KEPT_SECONDS, readers.clear)
        if uri.endswith(_DATA_FILE):
            reader.expect_scan()
            reader.expect_read(max(0, reader.size - _OBJECT_GRAPH_BYTES), _OBJECT_GRAPH_BYTES)
        else:
            if reader.source.may_have_checksum():
                reader.source.expect_checksum()
            reader.expect_read(0, _SMALL_BYTES)
