"""V2 checkpoints: a prefix with an index, and shards that are opened when first needed."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfio.core.errors import AbortedError, DataLossError, FailedPreconditionError, NotFoundError
from tfio.core.fork import cached_property
from tfio.core.uri import absolute, as_folder, join, may_be_file
from tfio.formats import bundle, dtypes, limits, object_graph, payloads
from tfio.formats.entry import Piece, TensorEntry, stored_parts, tensor_error
from tfio.io.files import stat_if_visible
from tfio.io.read.blocks import Expectation, expectation, expecting
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_all
from tfio.tensors.foreign import naming_formats
from tfio.tensors.hints import hint_for_file
from tfio.tensors.layouts import v1
from tfio.tensors.layouts.base import (
    Layout,
    Match,
    Model,
    Search,
    Stage,
    ending_in,
    grouped,
)
from tfio.tensors.pins import REPLACED, Pin, confirming, unless_replaced
from tfio.tensors.probes import Probes, parsing, read_whole
from tfio.tensors.source import TensorSource

if TYPE_CHECKING:
    from tfio.formats.arrays import Array
    from tfio.tensors.boxes import Box

_SPOT_CHECK_BYTES = 16 << 10
_OPEN_SHARDS = 64  # a checkpoint may have more shards than a process has file descriptors
# What a pickle keeps: the digest of the index, and the version of each shard that was opened.
Pins = tuple[bytes | None, Mapping[int, str | None]]


_INDEX = bundle.INDEX_SUFFIX
_PART_OF_BUNDLE = re.compile(rf"\.(index|meta)\Z|{bundle.SHARD_SUFFIX.pattern}")


class BundleLayout(Layout):
    name = "checkpoint_v2"

    def match_name(self, search: Search) -> Match | None:
        if not (part := _PART_OF_BUNDLE.search(search.name)):
            return None
        uri, probes = search.uri, search.probes
        prefix = uri.removesuffix(part[0])
        if match := at(prefix, probes) or (part[0] == v1.GRAPH_SUFFIX and v1.at(prefix, probes)):
            return match
        if part[0] != _INDEX and not at(uri, probes) and probes.get(uri):
            probes.raise_refusal(prefix + _INDEX)
            problem = f"the checkpoint's index is missing{hint_for_file(uri)}"
            raise NotFoundError(problem, prefix + _INDEX)
        return None

    def likely_files(self, search: Search) -> Iterable[str]:
        return first_files(search.uri, search) if search.name else ()

    def match_likely(self, search: Search, found: list[Match]) -> list[Match]:
        match = search.name and at(search.uri, search.probes)
        return [*found, match] if match else found

    def match_listing(self, search: Search, names: Collection[str]) -> list[Match]:
        prefixes = (name.removesuffix(_INDEX) for name in ending_in(_INDEX, names))
        return [Match(self, join(search.uri, prefix), search.probes) for prefix in prefixes]

    def models_among(self, search: Search, names: Collection[str]) -> list[Match]:
        with_shards = {model.name for model in self.models(names) if model.shards}

        def is_index(name: str) -> bool:  # Other programs' files end in .index too.
            if name in with_shards:
                return True
            file = search.probes.get(join(search.uri, name))
            return bool(file and v1.LAYOUT.match_content(file, search.probes))

        return self.match_listing(search, list(filter(is_index, ending_in(_INDEX, names))))

    def match_loosely(self, search: Search) -> Match | None:
        prefix = as_folder(search.uri)  # without its stray slash
        return at(prefix, search.probes) if may_be_file(prefix) else None

    def spelling(self, uri: str) -> str:
        return uri + _INDEX

    def open(self, match: Match) -> TensorSource:
        return BundleSource.open(match)

    def pin_marker(self, match: Match) -> Pin:
        return match.probes.pin(match.uri + _INDEX, limits.INDEX_BYTES)

    def models(self, names: Collection[str]) -> Iterator[Model]:
        for index, own in grouped(names, _index_of).items():
            yield Model(
                index,
                Stage.INDEX,
                markers=[name for name in own if name == index],
                members=[name for name in own if name != index],
                shards=list(filter(bundle.SHARD_SUFFIX.search, own)),
                names_shards=True,
            )

    def files_at_prefix(self, prefix: str) -> tuple[str, list[str]] | None:
        if not stat_if_visible(prefix + _INDEX):  # The next layout raises a refusal.
            return None
        with contextlib.closing(self.open(Match(self, prefix, Probes()))) as source:
            return prefix, [*source.data_files(), prefix + _INDEX, *v1.graph_file(prefix)]


LAYOUT = BundleLayout()


def _index_of(name: str) -> str | None:
    part = _PART_OF_BUNDLE.search(name)
    return part and name.removesuffix(part[0]) + _INDEX


def at(prefix: str, probes: Probes) -> Match | None:
    return Match(LAYOUT, prefix, probes) if probes.get(prefix + _INDEX) else None


def first_files(prefix: str, search: Search) -> list[str]:
    """The index and, for a load, the shard that most checkpoints have."""
    return [prefix + _INDEX, *([bundle.shard_name(prefix, 0, 1)] if search.for_loading else [])]


class BundleSource(TensorSource):
    """Nothing in a shard says which save it is from. Its checksums don't either: all tensors that
    end in their own CRC-32C have the same one. So the first read of a shard confirms the index."""

    opens_shards_late = True

    def __init__(
        self, index: Reader, pins: Pins | None = None, expected: Expectation | None = None
    ) -> None:
        self._expected = expected  # of the shards, which are opened later
        index.skip_checksum()  # its blocks have their own
        with parsing(index):
            data = read_whole(index, limits.INDEX_BYTES)
            decoded = bundle.decode_index(data)
        self.uri = index.uri.removesuffix(bundle.INDEX_SUFFIX)
        self._prefix = absolute(self.uri)  # shards are opened later
        self.entries = decoded.entries
        self._num_shards, self.big_endian = decoded.num_shards, decoded.big_endian
        self._index = index
        self._closed = False
        self._pin = Pin.of(index, data)
        self._digest = None if index.version else self._pin.digest
        self._shards: dict[int, Reader] = {}
        self._versions = dict(pins[1]) if pins else {}
        if pins and pins[0] != self._digest:
            raise AbortedError(REPLACED, index.uri)
        self._guessed: list[Pin] = []  # opened alongside the index, so perhaps before it
        self._confirmed: set[int] = set()
        self._spot_checked: set[int] = set()

    @classmethod
    def open(cls, location: Match) -> BundleSource:
        source = cls(location.probes.open(location.uri + _INDEX), expected=expectation.get())
        shard = location.probes.opened(bundle.shard_name(source.uri, 0, source._num_shards))
        if shard and shard.version is not None:  # or it can't be confirmed
            source._keep(0, shard)
            source._guessed.append(Pin.of(shard))
        return source

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._index, (self._digest, dict(self._versions)), self._expected)

    def shard_files(self) -> dict[int, str]:
        used = sorted(bundle.used_shards(self.entries))
        return {shard: bundle.shard_name(self.uri, shard, self._num_shards) for shard in used}

    def index_file(self) -> str:
        return self._index.uri

    def require_shards(self) -> None:
        """One that is open costs no request."""
        ends: dict[int, int] = {}
        for entry in self.entries.values():
            for part in stored_parts(entry):
                end = part.offset + part.size if part.size else 0
                ends[part.shard] = max(ends.get(part.shard, 0), end)

        def require(shard: int) -> None:
            uri = bundle.shard_name(self.uri, shard, self._num_shards)
            if not (file := self._shards.get(shard) or Reader.find(uri, prefetch=0)):
                raise NotFoundError("a shard of the model's variables is missing", uri)
            if file.size < ends[shard]:
                problem = f"truncated: its tensors end at byte {ends[shard]:,}"
                raise DataLossError(f"{problem}, and the file has {file.size:,}", uri)

        run_all(require, sorted(ends))

    def read_boxes(self, wanted: Mapping[str, Box | None], verify: bool) -> dict[str, Array]:
        from tfio.tensors import boxes, windows  # These import NumPy, which listing does without.

        entries = {name: self.entries[name] for name in wanted}
        cut = {name: box for name, box in wanted.items() if box is not None}
        unchecked = set()
        for name, box in cut.items():
            if entries[name].dtype in dtypes.WIDTHS:
                entries[name] = boxes.crop(entries[name], box)
                large = (
                    p for p in stored_parts(entries[name]) if p.size > windows.MOST_EXTRA_BYTES
                )
                unchecked |= {part.shard for part in large if not part.blocks}
        spot_checks = self._spot_checks_for(unchecked) if verify else {}
        arrays = self._fetch(spot_checks | entries, verify, cut=cut)
        self._spot_checked.update(entry.shard for entry in spot_checks.values())
        return {name: arrays[name] for name in wanted}

    def variable_names(self) -> dict[str, str]:
        entry = self.entries.get(object_graph.KEY)
        if entry is None or (entry.dtype, entry.shape) != ("string", ()) or entry.pieces:
            return {}
        pins = [self._pin, *self._guessed]
        with unless_replaced(pins):  # Not by `_fetch`, since listing does without NumPy.
            shard = self._open_shards({object_graph.KEY: entry})[entry.shard]
            with confirming(pins), parsing(shard):
                limits.check("the size of the object graph", entry.size, limits.INDEX_BYTES)
                stored = shard.read(entry.offset, entry.size)
                if len(stored) < entry.size:
                    raise DataLossError("truncated: it ends before the object graph does")
                (graph,) = payloads.decode_strings(stored, entry, self.big_endian, verify=True)
                names = object_graph.variable_names(object_graph.decode(graph))
        return {key: name for key, name in names.items() if key in self.entries}

    def verify(self, names: Sequence[str]) -> None:
        self._fetch({name: self.entries[name] for name in names}, True, opaque=True)

    def verify_piece(self, name: str, piece: Piece) -> None:
        self._fetch({name: piece.entry}, True, opaque=True)

    def close(self) -> None:
        self._closed = True
        for reader in (self._index, *self._shards.values()):
            reader.close()

    def _spot_checks_for(self, shards: set[int]) -> dict[str, TensorEntry]:
        """For rows that can't be checked, as in a large tensor that TensorFlow saved: a small
        tensor from each shard, whose checksum shows that the shard fits this index."""
        found = (self._spot_checks.get(shard) for shard in shards - self._spot_checked)
        return {name: self.entries[name] for name in found if name is not None}

    @cached_property
    def _spot_checks(self) -> dict[int, str]:
        # The largest of the small ones is the least likely to be the same in two saves.
        small = [
            (entry.size, name, entry.shard)
            for name, entry in self.entries.items()
            if 0 < entry.size <= _SPOT_CHECK_BYTES
            and entry.dtype in dtypes.WIDTHS
            and not entry.pieces
        ]
        return {shard: name for _, name, shard in sorted(small)}

    def _fetch(
        self,
        wanted: dict[str, TensorEntry],
        verify: bool,
        opaque: bool = False,
        cut: Mapping[str, Box] | None = None,
    ) -> dict[str, Array]:
        from tfio.tensors import reading  # imports NumPy, which listing does without

        def fetch_group(group: dict[str, TensorEntry]) -> dict[str, Array]:
            shards = self._open_shards(group)
            with confirming([] if shards.keys() <= self._confirmed else pins):
                arrays = reading.read_tensors(
                    group,
                    shards,
                    mapped=self.mapped,
                    verify=verify,
                    big_endian=self.big_endian,
                    opaque=opaque,
                    cut={name: box for name, box in (cut or {}).items() if name in group},
                )
            self._confirmed.update(shards)
            return arrays

        pins = [self._pin, *self._guessed]
        with naming_formats(), unless_replaced(pins):
            if self._num_shards <= _OPEN_SHARDS:
                return fetch_group(wanted)
            groups: dict[int, dict[str, TensorEntry]] = {}
            for name, entry in wanted.items():
                groups.setdefault(entry.shard // _OPEN_SHARDS, {})[name] = entry
            found = dict(item for group in groups.values() for item in fetch_group(group).items())
            return {name: found[name] for name in wanted if name in found}

    def _shard_uri(self, shard: int) -> str:
        return bundle.shard_name(self._prefix, shard, self._num_shards)

    def _open_shards(self, wanted: dict[str, TensorEntry]) -> dict[int, Reader]:
        if self._closed:
            raise FailedPreconditionError("the checkpoint is closed", self.uri)
        users = {}
        for name, entry in wanted.items():
            users[entry.shard] = name
            for piece in entry.pieces:
                users[piece.entry.shard] = name
        shards = {shard: reader for shard in users if (reader := self._shards.get(shard))}

        def open_shard(shard: int) -> None:
            uri = self._shard_uri(shard)
            try:
                with expecting(self._expected):
                    shards[shard] = Reader.open(uri)
            except NotFoundError as error:
                raise tensor_error(
                    users[shard], NotFoundError("its shard is missing", uri)
                ) from error
            self._keep(shard, shards[shard])

        run_all(open_shard, sorted(users.keys() - shards.keys()))
        return shards

    def _keep(self, shard: int, reader: Reader) -> None:
        if self._versions.setdefault(shard, reader.version) != reader.version:
            raise AbortedError(REPLACED, reader.uri)
        self._shards[shard] = reader
        for oldest in list(self._shards)[:-_OPEN_SHARDS]:
            self._shards.pop(oldest, None)  # it closes once no read is using it
            self._confirmed.discard(oldest)
