"""Safetensors: one file, or shards with a JSON index."""

from __future__ import annotations

import collections
import copy
import itertools
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfio.core.errors import DataLossError, NotFoundError
from tfio.core.uri import basename, join
from tfio.formats import limits, safetensors
from tfio.formats.entry import TensorEntry, tensor_error
from tfio.io.read.reader import Reader
from tfio.io.read.running_checksum import UNASKED_BYTES, RunningChecksum
from tfio.io.runtime.pool import run_all
from tfio.tensors.layouts import safetensors_names as naming
from tfio.tensors.layouts.base import (
    Checker,
    Layout,
    Match,
    Model,
    Search,
    Stage,
    ending_in,
    grouped,
)
from tfio.tensors.pins import Pin, confirming, unless_replaced
from tfio.tensors.probes import Probes, errors_name, named_beside, parsing, read_whole, split_query
from tfio.tensors.source import TensorSource

if TYPE_CHECKING:
    from tfio.formats.arrays import Array
    from tfio.tensors.boxes import Box


_SUFFIX, _INDEX = safetensors.SUFFIX, safetensors.INDEX_SUFFIX


def _is_index(uri: str) -> bool:
    return naming.is_index(split_query(uri)[0])


def lists_single_file(index: str, probes: Probes, name: str = "") -> bool:
    """Whether `NAME.safetensors` is one of its index's shards, as MLX saves a small model.

    Otherwise the two are from different saves, and times can't tell which is newer after a copy.
    """
    data = read_whole(probes.open(index), limits.JSON_BYTES)
    try:
        shards = set(safetensors.decode_weight_map(data).values())
    except DataLossError:
        return False
    single = f"{naming.stem_of(basename(name or index))}{_SUFFIX}"
    return single in map(posixpath.normpath, shards)


def _indexes_among(names: Collection[str]) -> list[str]:
    return list(filter(naming.is_index, ending_in(".json", names)))


def _without_spare_shards(files: Sequence[str]) -> list[str]:
    """Shards beside a single file of their name are an older save's, or an unfinished one's."""
    present = set(files)
    return [
        name
        for name in files
        if not (naming.shard_count(name) and f"{naming.stem_of(name)}{_SUFFIX}" in present)
    ]


def _require_indexes(folder: str, files: Iterable[str], indexes: Iterable[str]) -> None:
    """Raise if one of `files` is a shard of several, and its model has no index."""
    indexed = set(map(naming.stem_of, indexes))
    for name in files:
        if naming.shard_count(name) > 1 and (stem := naming.stem_of(name) or "") not in indexed:
            index = join(folder, naming.index_names(stem)[0])
            raise NotFoundError("the index of the sharded model is missing", index)


class SafetensorsLayout(Layout):
    name = "safetensors"

    def match_name(self, search: Search) -> Match | None:
        is_there = naming.stem_of(search.name) is not None and search.probes.get(search.uri)
        return Match(self, search.uri, search.probes) if is_there else None

    def standard_files(self, search: Search) -> Iterable[str]:
        return [join(search.uri, "model" + end) for end in (_INDEX, _SUFFIX)]

    def match_standard(self, search: Search, found: list[Match]) -> list[Match]:
        files = list(filter(search.probes.get, self.standard_files(search)))
        if len(files) == 2 and lists_single_file(files[0], search.probes):
            del files[1]
        return [*found, *(Match(self, file, search.probes) for file in files)]

    def match_content(self, file: Reader, probes: Probes) -> Match | None:
        if _is_index(file.uri):
            return Match(self, file.uri, probes)
        if file.read(4, 5) != b"\0\0\0\0{":
            return None
        return Match(self, file.uri, probes, uncertain=_SUFFIX not in file.uri)

    def match_listing(self, search: Search, names: Collection[str]) -> list[Match]:
        stems = set(map(naming.stem_of, names)) - {None}
        # As in Hugging Face's libraries, a variant is taken only by name, or if it is alone.
        plain = {name: None for name in names if naming.plain_stem(name) not in stems}
        indexes = _indexes_among(plain)
        found = indexes[:] or _without_spare_shards(ending_in(_SUFFIX, plain))
        _require_indexes(search.uri, found, indexes)
        for index in indexes:
            single = f"{naming.stem_of(index)}{_SUFFIX}"
            if single in names and not lists_single_file(join(search.uri, index), search.probes):
                found.append(single)
        return [Match(self, join(search.uri, name), search.probes) for name in found]

    def usual_suffix(self, match: Match) -> str:
        return "" if _is_index(match.uri) else _SUFFIX

    def models_among(self, search: Search, names: Collection[str]) -> list[Match]:
        files, indexes = ending_in(_SUFFIX, names), _indexes_among(names)
        stems = set(map(naming.stem_of, files))
        if not indexes:
            _require_indexes(search.uri, _without_spare_shards(files), indexes)
        # A download of one variant often brings the other variants' indexes along.
        unused = {
            index
            for index in indexes
            if naming.stem_of(index) not in stems and naming.plain_stem(index) in stems
        }
        return [Match(self, join(search.uri, n), search.probes) for n in indexes if n not in unused]

    def open(self, match: Match) -> TensorSource:
        return SafetensorsSource(match)

    def verify_files(self, match: Match, checker: Checker) -> None:
        if not _is_index(match.uri):
            return
        index = read_whole(match.probes.open(match.uri), limits.JSON_BYTES)
        with errors_name(match.uri):
            names = set(safetensors.decode_weight_map(index).values())
        for name in sorted(names):
            with checker.noting():
                checker.tensors(Match(self, named_beside(match.uri, name), match.probes).open())

    def models(self, names: Collection[str]) -> Iterator[Model]:
        indexes = grouped(filter(naming.is_index, names), posixpath.dirname)
        by_stem = grouped((name for name in names if _SUFFIX in name), naming.stem_of)
        # An index may name any file, so one with no index of its own may be any index's.
        loose = (own for own in by_stem.values() if not any(map(naming.is_index, own)))
        unindexed = grouped(itertools.chain.from_iterable(loose), posixpath.dirname)
        for stem, own in by_stem.items():
            single, folder = stem + _SUFFIX, posixpath.dirname(stem)
            spellings = [single, *naming.index_names(stem)]
            markers = [name for name in own if name in indexes.get(folder, ())]
            members = [name for name in own if name not in markers]
            shards = [name for name in members if name != single]
            if single in own:
                yield Model(single, Stage.SINGLE, [single], supersedes=spellings)
            if markers or shards:
                members += unindexed.get(folder, []) if markers else []
                yield Model(single, Stage.INDEX, markers, members, shards, True, spellings)


LAYOUT = SafetensorsLayout()


class SafetensorsSource(TensorSource):
    """A file that tfio saved has checksums. Any other is checked against the store's once it is
    all read.

    Each file is pinned from the moment its header is read.
    """

    def __init__(self, location: Match) -> None:
        self.uri = location.uri
        self._headers: dict[int, bytes] = {}  # as parsed, of the files that have no checksums
        self._partial: dict[int, RunningChecksum] = {}  # of files read over several calls
        first = location.probes.open(self.uri)
        if not _is_index(self.uri):
            self._files = [first]
            entries, self.metadata = self._read_header(0)
            self.entries = dict(sorted(entries.items()))
        else:
            index = read_whole(first, limits.JSON_BYTES)
            pins = [Pin.of(first, index)]
            with unless_replaced(pins), parsing(first):
                self._open_shards(index, pins)
        self.has_checksums = not self._headers

    def _open_shards(self, index: bytes, pins: list[Pin]) -> None:
        with errors_name(self.uri):
            homes = safetensors.decode_weight_map(index)
        shards = {name: shard for shard, name in enumerate(sorted(set(homes.values())))}
        self._files = run_all(Reader.open, [named_beside(self.uri, name) for name in shards])
        with confirming(pins):
            headers = run_all(self._read_header, shards.values())
        self.entries = {}
        for name, home in sorted(homes.items()):
            if name not in headers[shards[home]][0]:
                problem = DataLossError("the index puts it in this file, which lacks it")
                raise tensor_error(name, problem, self._files[shards[home]].uri)
            self.entries[name] = headers[shards[home]][0][name]
        self.metadata = dict(collections.ChainMap(*(metadata for _, metadata in headers)))
        # The index says only where to look. A tensor that it leaves out is still the model's.
        for entries, _ in headers:
            for name in entries.keys() - homes.keys():
                if self.entries.setdefault(name, entries[name]) is not entries[name]:
                    problem = DataLossError("it is in several shards, and the index names none")
                    raise tensor_error(name, problem, self.uri)
        self.entries = dict(sorted(self.entries.items()))

    def _read_header(self, shard: int) -> tuple[dict[str, TensorEntry], dict[str, str]]:
        file = self._files[shard]
        file.skip_checksum()
        with parsing(file):
            start = file.read(0, safetensors.LENGTH_BYTES)
            header = file.read(len(start), safetensors.header_size(start, file.size))
            entries, metadata = safetensors.decode_header(header, file.size, shard)
        if not any(entry.checksum is not None for entry in entries.values()):
            self._headers[shard] = start + header
        return entries, metadata

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _partial={})  # a copy starts its own

    def shard_files(self) -> dict[int, str]:
        return {shard: file.uri for shard, file in enumerate(self._files)}

    def files_without_checksums(self) -> dict[int, str]:
        return {shard: self._files[shard].uri for shard in sorted(self._headers)}

    def index_file(self) -> str | None:
        return self.uri if _is_index(self.uri) else None

    def read_boxes(self, wanted: Mapping[str, Box | None], verify: bool) -> dict[str, Array]:
        return self._fetch(wanted, verify)

    def for_one_pass(self) -> TensorSource:
        return copy.copy(self)

    def verify(self, names: Sequence[str]) -> None:
        self._fetch(dict.fromkeys(names), verify=True, opaque=True)

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _fetch(
        self, wanted: Mapping[str, Box | None], verify: bool, opaque: bool = False
    ) -> dict[str, Array]:
        from tfio.tensors import reading, windows  # These import NumPy, which listing does without.

        entries = {name: self.entries[name] for name in wanted}
        whole = (e for name, e in entries.items() if windows.is_fetched_whole(e, wanted[name]))
        checksums = self._checksums_for(whole) if verify and self._headers else {}
        arrays = reading.read_tensors(
            entries,
            dict(enumerate(self._files)),
            verify=verify,
            opaque=opaque,
            mapped=self.mapped,
            checksums={self._files[shard].source: running for shard, running in checksums.items()},
            cut={name: box for name, box in wanted.items() if box is not None},
        )
        try:
            for shard, running in checksums.items():
                if running.is_complete():
                    self._partial.pop(shard, None)
                    self._files[shard].check(running)
        except BaseException:
            arrays.clear()  # or the traceback keeps them from whoever tries again
            raise
        return arrays

    def _checksums_for(self, wanted: Iterable[TensorEntry]) -> dict[int, RunningChecksum]:
        """One for each file that this read uses, if the store may have a checksum of it."""
        sizes: collections.Counter[int] = collections.Counter()
        for entry in wanted:
            sizes[entry.shard] += entry.size
        checksums = {}
        for shard in sizes.keys() & self._headers.keys():
            file, header = self._files[shard], self._headers[shard]
            if not (running := file.new_checksum()):
                continue
            if len(header) + sizes[shard] > min(file.size // 2, UNASKED_BYTES):
                file.source.expect_checksum()
            running.add(0, [header])
            if len(header) + sizes[shard] < file.size:
                running = self._partial.setdefault(shard, running)
            checksums[shard] = running
        return checksums
