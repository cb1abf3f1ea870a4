"""V1 checkpoints: one table, or `P-?????-of-N`. Values are read a block at a time, verified."""

from __future__ import annotations

import bisect
import collections
import contextlib
import functools
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from tfio.core.errors import DataLossError, Error
from tfio.core.uri import join
from tfio.formats import bundle, limits, state, table, v1
from tfio.formats.entry import Piece, TensorEntry, tensor_error
from tfio.io.files import stat_if_visible
from tfio.io.read.ranges import Range, read_ranges
from tfio.io.read.reader import Reader
from tfio.io.runtime.buffers import allocate, transfer_budget
from tfio.io.runtime.pool import run_all
from tfio.tensors.layouts.base import (
    Checker,
    Layout,
    Match,
    Model,
    Search,
    Stage,
    grouped,
    only,
)
from tfio.tensors.pins import SAMPLE_BYTES, Pin, confirming, unless_replaced
from tfio.tensors.probes import Probes, errors_name, parsing, suffixes_of
from tfio.tensors.source import TensorSource

if TYPE_CHECKING:
    from tfio.formats.arrays import Array
    from tfio.tensors.boxes import Box

_Wanted = list[tuple[str, Piece, "Box | None"]]  # each with the box to keep of the piece


GRAPH_SUFFIX = ".meta"  # TensorFlow 1 writes its graph beside a checkpoint of either version
_CKPT = re.compile(r"ckpt(-\d+)?\Z")
_MAYBE_V1 = re.compile(r"(\.ckpt(-\d+)?|(?<!\.data)-00000-of-\d{5})\Z")


class V1Layout(Layout):
    name = "checkpoint_v1"

    def match_content(self, file: Reader, probes: Probes) -> Match | None:
        size = len(table.MAGIC)
        is_table = file.size >= size and file.read(file.size - size, size) == table.MAGIC
        return match_for(file.uri, probes) if is_table else None

    def match_listing(self, search: Search, names: Collection[str]) -> list[Match]:
        def match(name: str) -> Match | None:
            file = Reader.find(join(search.uri, name))
            return self.match_content(file, search.probes) if file else None

        likely = [name for name in names if _MAYBE_V1.search(name) or name + GRAPH_SUFFIX in names]
        return list(filter(None, run_all(match, likely)))

    def models_among(self, search: Search, names: Collection[str]) -> list[Match]:
        return self.match_listing(search, names)

    def match_loosely(self, search: Search) -> Match | None:
        return at(search.uri, search.probes) if search.name else None

    def open(self, match: Match) -> TensorSource:
        return V1Source(match)

    def verify_files(self, match: Match, checker: Checker) -> None:
        for uri in v1.shard_names(match.uri):
            with checker.noting(), Reader.open(uri) as file:
                _check_blocks(file)

    def pin_marker(self, match: Match) -> Pin:
        return match.probes.pin(v1.shard_names(match.uri)[0], SAMPLE_BYTES)

    def models(self, names: Collection[str]) -> Iterator[Model]:
        """There is no index, so the first shard is the marker. Data sets have such names too."""
        for prefix, own in grouped(names, _prefix_of).items():
            folder, stem = posixpath.split(prefix)
            graph = [name for name in [prefix + GRAPH_SUFFIX] if name in names]
            shards = [name for name in own if name != prefix]
            if prefix in own:
                yield Model(prefix, Stage.SINGLE, [prefix], graph)
            is_sure = bool(graph or _CKPT.search(stem))
            is_likely = "ckpt" in stem or posixpath.join(folder, state.FILE_NAME) in names
            if shards and (is_sure or is_likely):
                first = [name for name in shards if name.startswith(f"{prefix}-00000-of-")]
                members = [name for name in (*shards, *graph) if name not in first]
                yield Model(prefix, Stage.INDEX, first, members, shards if is_sure else [])

    def files_at_prefix(self, prefix: str) -> tuple[str, list[str]] | None:
        stem = prefix.partition("-?????-of-")[0]  # as a state file names it
        if not (match := at(prefix, Probes())):
            return None
        with contextlib.closing(self.open(match)) as source:
            return stem, [*source.data_files(), *graph_file(stem)]


LAYOUT = V1Layout()


def _prefix_of(name: str) -> str | None:
    if shard := v1.SHARD_SUFFIX.search(name):
        return name.removesuffix(shard[0])
    return name if _MAYBE_V1.search(name) else None


def spelled_in_state_file(name: str) -> str | None:
    """How a state file names the checkpoint whose marker this is, if its name suggests one."""
    return match_for(name, Probes()).uri if _MAYBE_V1.search(name) else None


def graph_file(prefix: str) -> list[str]:
    """Most checkpoints have none, and without permission to list that looks like a refusal."""
    return [prefix + GRAPH_SUFFIX] if stat_if_visible(prefix + GRAPH_SUFFIX) else []


def match_for(uri: str, probes: Probes) -> Match:
    """The checkpoint that is this file, or of which it is a shard."""
    shard = v1.SHARD_SUFFIX.search(uri)
    return Match(LAYOUT, f"{uri[: shard.start()]}-?????-of-{shard[2]}" if shard else uri, probes)


def at(prefix: str, probes: Probes) -> Match | None:
    """The checkpoint with this name, which may leave out the suffix of its shards."""
    if probes.get(v1.shard_names(prefix)[0]):
        return match_for(prefix, probes)
    probes.raise_refusal(prefix + bundle.INDEX_SUFFIX, prefix)
    shards = filter(v1.SHARD_SUFFIX.match, (f"-{end}" for end in suffixes_of(prefix + "-")))
    found = [match_for(prefix + end, probes) for end in shards]
    return only(found, prefix) if found else None


class V1Source(TensorSource):
    reads_rows = False

    def __init__(self, location: Match) -> None:
        self.uri = location.uri
        first, *others = v1.shard_names(self.uri)
        marker = location.probes.open(first)
        pins = [Pin.of(marker, limit=SAMPLE_BYTES)] if others else []
        with unless_replaced(pins):
            # Not from the probes, which may have opened them before the marker.
            self._files = [marker, *run_all(Reader.open, others)]
            with confirming(pins):
                shards = run_all(lambda i: _scan(self._files[i], i), range(len(self._files)))
            self._blocks = [blocks for blocks, _ in shards]
            with errors_name(self.uri):
                self.entries = v1.merge([tensor for _, tensors in shards for tensor in tensors])

    def shard_files(self) -> dict[int, str]:
        return {shard: file.uri for shard, file in enumerate(self._files)}

    def read_boxes(self, wanted: Mapping[str, Box | None], verify: bool) -> dict[str, Array]:
        from tfio.tensors import boxes  # imports NumPy, which listing does without

        pieces: _Wanted = []
        for name, box in wanted.items():
            for piece in self.entries[name].pieces:
                if box is None:
                    pieces.append((name, piece, None))
                elif found := boxes.overlap(box, piece.start, piece.entry.shape):
                    pieces.append((name, piece, found[1]))
        values = self._read_pieces(pieces)
        return {name: _assemble(self.entries[name], box, values) for name, box in wanted.items()}

    def verify_piece(self, name: str, piece: Piece) -> None:
        self._read_pieces([(name, piece, None)])

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _read_pieces(self, wanted: _Wanted) -> dict[Piece, Array]:
        by_block: dict[tuple[int, table.Block], _Wanted] = collections.defaultdict(list)
        for name, piece, box in wanted:
            shard = piece.entry.shard
            blocks = self._blocks[shard]
            position = bisect.bisect_left(blocks, piece.key, key=lambda block: block.bound)
            by_block[shard, blocks[min(position, len(blocks) - 1)]].append((name, piece, box))

        values: dict[Piece, Array] = {}
        wave: dict[Reader, list[Range]] = collections.defaultdict(list)
        staged = 0
        for (shard, block), members in by_block.items():
            if staged and staged + block.size > transfer_budget() // 4:  # decoding makes copies
                read_ranges(wave.items())
                wave.clear()
                staged = 0
            file, buffer = self._files[shard], allocate(block.size)
            done = functools.partial(_decode_block, file, buffer, members, values)
            wave[file].append(Range(block.offset, buffer, done))
            staged += block.size
        read_ranges(wave.items())
        return values


def _check_blocks(file: Reader) -> None:
    """Raise at the first damage in one file, which needs no metadata and no other shard."""
    with errors_name(file.uri):
        for block in _blocks_of(file):
            table.unpack(file.read(block.offset, block.size), limits.MESSAGE_BYTES)


def _blocks_of(file: Reader) -> list[table.Block]:
    blocks = table.list_blocks(file.read, file.size)
    for block in blocks:
        limits.check("the size of a block", block.size, limits.MESSAGE_BYTES)
    return blocks


def _scan(file: Reader, shard: int) -> tuple[list[table.Block], list[tuple[str, TensorEntry]]]:
    """A file's blocks, and its metadata, which is the first entry of the first."""
    file.skip_checksum()  # its blocks have their own
    with parsing(file):
        blocks = _blocks_of(file)
        for block in blocks[:1]:
            stored = file.read(block.offset, block.size)
            key, value = next(
                table.entries(table.unpack(stored, limits.MESSAGE_BYTES)), (None, b"")
            )
            if key == b"":
                return blocks, v1.decode_meta(value, shard)
        raise DataLossError("not a V1 checkpoint: it has no metadata")


def _decode_block(
    file: Reader, stored: memoryview, members: _Wanted, values: dict[Piece, Array]
) -> None:
    from tfio.tensors import boxes

    name = members[0][0]
    keys = {piece.key for _, piece, _ in members}
    try:
        block = table.unpack(stored, limits.MESSAGE_BYTES)
        found = {key: value for key, value in table.entries(block) if key in keys}
        del block
        for name, piece, box in members:  # noqa: B007 (the error below names it)
            if piece.key not in found:
                raise DataLossError(f"the file lacks its piece at {piece.start}")
            array = v1.decode_piece(found[piece.key], piece.entry)
            values[piece] = array if box is None else boxes.take(array, box).copy()
    except Error as error:
        file.drop_cached()
        raise tensor_error(name, error, file.uri) from error


def _assemble(entry: TensorEntry, box: Box | None, values: dict[Piece, Array]) -> Array:
    """Allocates only now, when the pieces have shown that the shape is real."""
    from tfio.formats import arrays
    from tfio.tensors import boxes

    box = boxes.whole(entry.shape) if box is None else box
    array = boxes.empty(boxes.shape_of(box), arrays.numpy_dtype(entry.dtype))
    for piece in entry.pieces:
        if found := boxes.overlap(box, piece.start, piece.entry.shape):
            array[found[0] or ...] = values.pop(piece)
    return array
