"""The tensors of a Keras model."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tfio.core.errors import DataLossError, Error
from tfio.formats import hdf5, json_text
from tfio.formats.arrays import Array
from tfio.formats.entry import TensorEntry, tensor_error
from tfio.formats.errors import UnknownFormatError
from tfio.formats.keras import legacy as keras_legacy
from tfio.formats.keras import names as keras_names
from tfio.io.read.reader import Reader
from tfio.io.read.running_checksum import RunningChecksum
from tfio.io.runtime.pool import run_all
from tfio.tensors.boxes import Box
from tfio.tensors.keras import datasets
from tfio.tensors.keras.files import Files
from tfio.tensors.keras.volume import Download, Volume
from tfio.tensors.probes import errors_name, parsing, split_query
from tfio.tensors.reading import read_tensors
from tfio.tensors.source import TensorSource
from tfio.tensors.windows import is_fetched_whole

_NOT_KERAS = (
    "an HDF5 file that holds no Keras weights; read it with h5py.File(tfio.open(uri, 'rb'))"
)
_DECODED_AT_ONCE = 4


class KerasSource(TensorSource):
    """HDF5 has no checksums of values. A file is checked once all of its tensors have been read,
    against the zip's CRC-32 or the store's checksum."""

    def __init__(self, uri: str, files: Files) -> None:
        self.uri, self._volumes = uri, files.volumes
        self.has_checksums, self._is_sharded = files.is_zip, files.weight_map is not None
        self._in_progress: dict[int, _FileChecksum] = {}
        listings = run_all(functools.partial(_list, uri, files), self._volumes)
        entries, found = self._merge(listings, files.weight_map or {})
        groups: dict[str, dict[str, keras_legacy.Attribute]] = collections.defaultdict(dict)
        for listing in listings:
            for path, group in listing.groups.items():
                groups[path] |= group.attributes
        with errors_name(uri):
            if listings and keras_legacy.is_legacy(*listings[0].groups[""]):
                keras_legacy.check_lists(entries, groups)
                names = keras_names.legacy(entries, groups)
            else:
                config = files.config()
                described = json_text.decode_object(config) if config else {}
                names = keras_names.current(entries, groups, described)
        self.entries = dict(sorted((names[path], entry) for path, entry in entries.items()))
        self._datasets = {names[path]: dataset for path, dataset in found.items()}
        self.optimizer_slots = frozenset(
            names[path] for path in entries if keras_names.is_optimizer_slot(path, entries[path])
        )
        self._counts = collections.Counter(entry.shard for entry in entries.values())

    def _merge(
        self, listings: list[datasets.Listing], weight_map: Mapping[str, list[int]]
    ) -> tuple[dict[str, TensorEntry], dict[str, hdf5.Dataset]]:
        entries, found = {}, {}
        for shard, (volume, listing) in enumerate(zip(self._volumes, listings, strict=True)):
            for path, dataset in listing.datasets.items():
                if path in found:
                    problem = DataLossError("another shard has it too")
                    raise tensor_error(path, problem, volume.file.uri)
                offset = volume.start + (dataset.offset or 0)
                entries[path] = TensorEntry(
                    dataset.dtype, dataset.shape, shard, offset, dataset.size
                )
                found[path] = dataset
        for path, shards in weight_map.items():
            for shard in shards:
                if path not in listings[shard].groups and path not in listings[shard].datasets:
                    problem = DataLossError("the index puts it in this file, which lacks it")
                    raise tensor_error(path, problem, self._volumes[shard].file.uri)
        return entries, found

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_in_progress": {}}  # a copy starts its own

    def shard_files(self) -> dict[int, str]:
        if not self._is_sharded:
            return {0: self.uri}
        return {shard: volume.file.uri for shard, volume in enumerate(self._volumes)}

    def index_file(self) -> str | None:
        return self.uri if self._is_sharded else None

    def for_one_pass(self) -> TensorSource:
        return copy.copy(self)

    def read_boxes(self, wanted: Mapping[str, Box | None], verify: bool) -> dict[str, Array]:
        by_shard = collections.defaultdict(list)
        for name, box in wanted.items() if verify else ():
            if is_fetched_whole(self.entries[name], box):
                by_shard[self.entries[name].shard].append(name)
        running_by_shard = {s: p for s in by_shard if (p := self._checksum_for(s, by_shard[s]))}
        plain = {name: self.entries[name] for name in wanted if self._datasets[name].is_plain}
        cut = {name: box for name in plain if (box := wanted[name]) is not None}
        arrays = self._decode({name: box for name, box in wanted.items() if name not in plain})
        try:
            for volume in self._volumes:
                if isinstance(volume.file.source, Download):
                    volume.file.source.read_once = True
            checksums = {
                self._volumes[s].file.source: p.checksum for s, p in running_by_shard.items()
            }
            arrays |= read_tensors(
                plain,
                self._readers(),
                verify=False,
                checksums=checksums,
                mapped=self.mapped,
                cut=cut,
            )
            for shard, running in running_by_shard.items():
                if running.finish(len(by_shard[shard])) == self._counts[shard]:
                    self._volumes[shard].complete(running.checksum, self._plain_ranges(shard))
        except BaseException:
            arrays.clear()  # or the traceback keeps them from whoever tries again
            raise
        return {name: arrays[name] for name in wanted}

    def verify(self, names: Sequence[str]) -> None:
        """Only what has a structure can be checked alone. `check_zip` covers the rest."""
        for name in names:
            with self._volume_of(name) as volume:
                datasets.check(volume, datasets.metadata_of(volume), self._datasets[name])

    def is_plain(self, name: str) -> bool:
        return self._datasets[name].is_plain

    def check_zip(self, see: Callable[[int, int, memoryview], None]) -> None:
        """Read the weights against the zip's CRC, and call `see(shard, offset, data)` in order."""
        for shard, volume in enumerate(self._volumes):
            if volume.zip_crc is not None and (checksum := volume.new_checksum()):
                volume.complete(checksum, (), functools.partial(see, shard))

    def close(self) -> None:
        for volume in self._volumes:
            volume.file.close()

    def _readers(self) -> dict[int, Reader]:
        return {shard: volume.file for shard, volume in enumerate(self._volumes)}

    @contextlib.contextmanager
    def _volume_of(self, name: str) -> Iterator[Volume]:
        volume = self._volumes[self.entries[name].shard]
        try:
            yield volume
        except Error as error:
            raise tensor_error(name, error, volume.file.uri) from error

    def _decode(self, wanted: Mapping[str, Box | None]) -> dict[str, Array]:
        def decode(name: str) -> Array:
            with self._volume_of(name) as volume:
                metadata = datasets.metadata_of(volume)
                return datasets.decode(volume, metadata, self._datasets[name], wanted[name])

        return dict(zip(wanted, run_all(decode, wanted, _DECODED_AT_ONCE), strict=True))

    def _checksum_for(self, shard: int, names: list[str]) -> _FileChecksum | None:
        """The checksum that these reads continue. Reading a tensor again begins another."""
        if (running := self._in_progress.get(shard)) and running.claim(names):
            return running
        if not (checksum := self._volumes[shard].new_checksum()):
            return None
        fresh = _FileChecksum(checksum)
        fresh.claim(names)
        if running is None and self._in_progress.setdefault(shard, fresh) is not fresh:
            return self._checksum_for(shard, names)  # Another thread began one meanwhile.
        self._in_progress[shard] = fresh
        return fresh

    def _plain_ranges(self, shard: int) -> list[tuple[int, int]]:
        return [
            (entry.offset, entry.size)
            for name, entry in self.entries.items()
            if entry.shard == shard and entry.size and self._datasets[name].is_plain
        ]


class _FileChecksum:
    """The checksum of one file's tensors, over reads that may run at once."""

    def __init__(self, checksum: RunningChecksum) -> None:
        self.checksum = checksum
        self._lock = threading.Lock()
        self._claimed: set[str] = set()
        self._finished = 0

    def claim(self, names: list[str]) -> bool:
        with self._lock:
            if are_new := self._claimed.isdisjoint(names):
                self._claimed.update(names)
            return are_new

    def finish(self, count: int) -> int:
        """Count tensors as read, and return how many are."""
        with self._lock:
            self._finished += count
            return self._finished


def load(uri: str, files: Files, verify: bool) -> dict[str, Array]:
    """Read every tensor. Remote files are downloaded first and listed in memory, since listing
    them in the store takes about as long as the download."""

    def download(volume: Volume) -> Volume:
        if not volume.file.source.is_remote:
            return volume
        with parsing(volume.file):
            _require_keras(uri, files, datasets.metadata_of(volume))
        return volume.downloaded(verify)

    volumes: list[Volume] = []
    try:
        volumes += run_all(download, files.volumes, _DECODED_AT_ONCE)
        source = KerasSource(uri, files._replace(volumes=volumes))
        return source.read(list(source.entries), verify)
    finally:
        for volume in files.volumes + volumes:
            volume.file.close()


def _list(uri: str, files: Files, volume: Volume) -> datasets.Listing:
    with parsing(volume.file):
        _require_keras(uri, files, metadata := datasets.metadata_of(volume))
        return datasets.list_all(volume, metadata)


def _require_keras(uri: str, files: Files, metadata: hdf5.File) -> None:
    if files.is_zip or files.weight_map is not None:
        return
    root = datasets.root_group(metadata)
    # Only the first shard has the marks of a Keras file.
    if not keras_names.is_keras(*root) and not split_query(uri)[0].endswith(".weights.h5"):
        raise UnknownFormatError(_NOT_KERAS, uri)
