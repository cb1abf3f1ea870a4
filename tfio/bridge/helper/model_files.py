"""The files of one SavedModel, all opened at once and fetched before TensorFlow asks for them."""

from __future__ import annotations

import contextlib
from functools import partial

from tfio.bridge.helper.disk_cache import check_new_blocks
from tfio.bridge.helper.manifests import is_checked
from tfio.bridge.helper.operations import key_of
from tfio.core import uri as uris
from tfio.core.errors import Error
from tfio.formats import bundle, limits
from tfio.io.layers.retry import TRANSIENT
from tfio.io.read.blocks import expecting
from tfio.io.read.reader import Reader
from tfio.io.runtime.buffers import transfer_budget
from tfio.io.runtime.pool import Task, submit
from tfio.tensors.layouts.saved_model import GRAPH_FILES, VARIABLES
from tfio.tensors.pins import SAMPLE_BYTES, Pin, confirm
from tfio.tensors.probes import parsing, read_whole
from tfio.tensors.published import Manifests, versions_around

GRAPH, INDEX = GRAPH_FILES[0], VARIABLES + bundle.INDEX_SUFFIX
DEBUG_INFO = "debug/saved_model_debug_info.pb"
_USUAL_SHARD = bundle.shard_name(VARIABLES, 0, 1)
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"  # It is read first, and lies at a shard's end.
_OBJECT_GRAPH_BYTES = 512 << 10
_PREFETCH_BYTES = {GRAPH: 1 << 20, INDEX: 1 << 20}
_MOST_SHARDS = 32  # TensorFlow opens any others itself.


class ModelFiles:
    """One round of requests opens `names`. With the index among them, the variables follow."""

    def __init__(self, folder: str, names: list[str]) -> None:
        self._folder = folder
        self._manifests = Manifests(versions_around(folder))
        self._opening: dict[str, Task[Reader | None]] = {}  # By key, like `_opened`.
        self._opened: dict[str, Reader] = {}
        self._names = names
        for name in [*names, _USUAL_SHARD] if INDEX in names else names:
            self._start_opening(name)
        self._shards = submit(self._start_variables if INDEX in names else list)
        self._is_confirmation_due = False
        self._other_versions: list[Pin] = []
        self._confirming: Task[list[Pin]] | None = None

    def key(self, name: str) -> str:
        return key_of(uris.join(self._folder, name))

    def file(self, key: str) -> Reader | None:
        """Wait for the file, if it is one of these and can be read."""
        if bundle.SHARD_SUFFIX.search(key.rstrip("/")):
            self._shards.result()
        return self._wait_for(key)

    def is_absent(self, key: str) -> bool:
        """Whether the store has said that there is no such file."""
        task = self._opening.get(key)
        return bool(task and not self._wait_for(key) and not task.failed())

    def shared(self, key: str, reader: Reader) -> Reader | None:
        """Ours, if it has the version of a file that has just been opened in the store."""
        ours = self._opened.get(key)
        if ours and ours.source.cache_version == reader.source.cache_version:
            return ours
        if self._confirming:
            if ours:
                self._other_versions.append(Pin.of(reader, limit=SAMPLE_BYTES))
            parts = (*self._names, "variables", "assets")
            self._is_confirmation_due |= key.startswith(tuple(map(self.key, parts)))
        return None

    def start_confirming(self) -> None:
        """Files that were opened at once are of one save if all are still in place afterwards."""
        self._confirming = submit(self._pin_and_confirm)

    def confirm(self) -> None:
        """Raise AbortedError unless all that was read is of one save. It seldom takes a request."""
        pins = self._confirming.result() if self._confirming else []
        # Without a version, an open file may change too.
        is_unpinned = any(pin.version is None and pin.size is not None for pin in pins)
        if pins and (self._is_confirmation_due or is_unpinned):
            confirm([*pins, *self._other_versions])

    def release(self) -> None:
        """Stop what is under way. TensorFlow may still have some of the readers."""
        for task in (self._confirming, self._shards, *self._opening.copy().values()):
            if task and not task.done():
                task.cancel()
        self._opening.clear()
        self._opened.clear()

    def _start_opening(self, name: str) -> None:
        if (key := self.key(name)) not in self._opening:
            self._opening[key] = submit(partial(self._open, name))

    def _open(self, name: str) -> Reader | None:
        uri = uris.join(self._folder, name)
        with expecting(self._manifests if is_checked(uri) else None):
            reader = Reader.find(uri, prefetch=_PREFETCH_BYTES.get(name))
        if reader:
            if reader.source.may_have_checksum():
                reader.source.expect_checksum()
            if name.startswith(VARIABLES):
                check_new_blocks(reader)
            self._opened[self.key(name)] = reader
        return reader

    def _wait_for(self, key: str) -> Reader | None:
        try:
            return task.result() if (task := self._opening.get(key)) else None
        except TRANSIENT:
            raise  # It has had all its retries.
        except Error:
            return None  # The call that TensorFlow makes itself explains it best.

    def _start_variables(self) -> list[str]:
        """Return the names of the shards that are being opened."""
        with contextlib.suppress(Error):  # TensorFlow's own read reports it.
            file = self._wait_for(self.key(INDEX))
            if file and (GRAPH not in self._names or self._wait_for(self.key(GRAPH))):
                with parsing(file):
                    index = bundle.decode_index(read_whole(file, limits.MESSAGE_BYTES))
                numbers = sorted(bundle.used_shards(index.entries))[:_MOST_SHARDS]
                shards = {n: bundle.shard_name(VARIABLES, n, index.num_shards) for n in numbers}
                for name in shards.values():
                    self._start_opening(name)
                submit(partial(self._read_ahead, index, shards))
                return list(shards.values())
        return []

    def _read_ahead(self, index: bundle.Index, shards: dict[int, str]) -> None:
        graph, room = index.entries.get(_OBJECT_GRAPH), transfer_budget() // 2
        for number, name in shards.items():
            if not (reader := self._wait_for(self.key(name))):
                return
            if graph and graph.shard == number:
                size = min(graph.size, _OBJECT_GRAPH_BYTES)
                submit(partial(reader.expect_read, graph.offset, size))
            if room > 0:  # TensorFlow restores the shards in this order.
                reader.expect_scan()
            room -= reader.size

    def _pin_and_confirm(self) -> list[Pin]:
        if not self._wait_for(self.key(GRAPH)):
            return []
        pins = []
        for name in (*self._names, *self._shards.result()):
            if reader := self._wait_for(self.key(name)):
                pins.append(Pin.of(reader, limit=SAMPLE_BYTES))
            elif self.is_absent(self.key(name)):
                pins.append(Pin.absent(uris.join(self._folder, name)))
        confirm(pins)
        return pins
