"""A folder's manifest, fetched in the background."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tfio.core import uri as uris
from tfio.core.defaults import OUT_OF_REACH, ignoring
from tfio.formats import limits, manifest
from tfio.formats.manifest import Manifest
from tfio.io.read.blocks import expecting
from tfio.io.read.reader import Reader
from tfio.io.runtime import one_pass
from tfio.io.runtime.context import current_context
from tfio.io.runtime.pool import Task, submit
from tfio.tensors.pins import Pin
from tfio.tensors.probes import is_url, parsing, read_whole
from tfio.tensors.views import digest_of

PREFETCH_BYTES = 16 << 20  # A manifest or a signature of up to this size takes one request.


class Fetched(NamedTuple):
    manifest: Manifest
    digest: str
    pin: Pin


@dataclass
class _Latest:
    """TensorFlow opens a model's files one by one, and each must not download the manifest."""

    fetched: Fetched | None = None


class ManifestFile:
    """`file` is known after one round trip, and `fetched` may take another. It pickles."""

    def __init__(self, folder: str) -> None:
        self._uri = uris.absolute(uris.join(folder, manifest.NAME))
        latest = None if one_pass.active.get() else current_context().shared(_Latest).fetched
        known = latest if latest and latest.pin.uri == self._uri else None
        with expecting(None):
            self._opening = submit(lambda: self._open(0 if known else PREFETCH_BYTES))
            self._reading = submit(lambda: self._read(known))

    def __getstate__(self) -> tuple[Reader | None, Fetched | None]:
        return self.file, self.fetched

    def __setstate__(self, state: tuple[Reader | None, Fetched | None]) -> None:
        self._opening, self._reading = Task(lambda: state[0]), Task(lambda: state[1])

    @property
    def file(self) -> Reader | None:
        return self._opening.result()

    @property
    def fetched(self) -> Fetched | None:
        return self._reading.result()

    def abandon(self) -> None:
        """Stop looking for it, once the load has failed."""
        if not self._opening.done():
            self._opening.cancel()

    def drop_cached(self) -> None:
        """After a mismatch, since it may be the manifest that arrived damaged."""
        current_context().shared(_Latest).fetched = None
        if file := self.file:
            file.drop_cached()

    def _open(self, prefetch: int) -> Reader | None:
        file = None
        with ignoring(*OUT_OF_REACH):
            file = Reader.find(self._uri, prefetch=prefetch or None)
        if file:
            file.skip_checksum()  # That takes a request, and damage shows as a mismatch anyway.
            file.skip_disk_cache()
            # Some web servers answer every unknown path with a page.
            if is_url(self._uri) and file.read(0, 64).lstrip().startswith(b"<"):
                return None
        return file

    def _read(self, known: Fetched | None) -> Fetched | None:
        if not (file := self.file):
            return None
        if known and (known.pin.size, known.pin.version) == (file.size, file.version):
            return known
        with parsing(file):
            data = read_whole(file, limits.JSON_BYTES)
            fetched = Fetched(manifest.decode(data), digest_of(data), Pin.of(file, data))
        if file.source.is_remote and file.version is not None:
            current_context().shared(_Latest).fetched = fetched
        return fetched
