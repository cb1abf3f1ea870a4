"""Comparing the tensors of two checkpoints, within a bound on memory."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfio.core.errors import DataLossError, InvalidArgumentError
from tfio.formats import dtypes, messages, object_graph
from tfio.formats.entry import TensorEntry, stored_parts
from tfio.io.runtime.buffers import transfer_budget
from tfio.io.runtime.pool import run_all
from tfio.io.runtime.progress import Progress
from tfio.tensors.source import TensorSource
from tfio.tensors.streaming import batches
from tfio.tools import filters
from tfio.tools.diff.report import Comparison, Difference, describe, only_in_one

if TYPE_CHECKING:
    from tfio.tools.diff.distance import Distance


@dataclass(frozen=True)
class Options:
    """The arguments of `diff`, already checked."""

    atol: float
    rtol: float
    include: Sequence[str]
    exclude: Sequence[str]
    quick: bool


def compare_tensors(
    old: TensorSource | None, new: TensorSource | None, options: Options, progress: Progress
) -> Comparison:
    """Compare the tensors that `options` selects. None is a model without variables."""
    before, after = (source.entries if source else {} for source in (old, new))

    @functools.cache
    def variables() -> dict[str, str]:
        sources = filter(None, (old, new))
        return {key: name for source in sources for key, name in source.variable_names().items()}

    partners = _pair_names(before.keys(), after.keys(), {})
    # A conversion that renames leaves out the object graph.
    one_graph = (object_graph.KEY in before) != (object_graph.KEY in after)
    if one_graph and len(partners) < len(after if object_graph.KEY in before else before):
        partners = max(partners, _pair_names(before.keys(), after.keys(), variables()), key=len)
    chosen = _select(before.keys() | after.keys(), partners, options, variables)
    pairs = {name: other for name, other in partners.items() if name in chosen}
    removed = {name: describe(before[name]) for name in chosen & before.keys() - pairs.keys()}
    added = {name: describe(after[name]) for name in chosen & after.keys() - {*pairs.values()}}
    differences = list(only_in_one("tensor", removed, added))
    if not (old and new):
        return Comparison(tuple(differences))

    comparer = _Comparer(old, new, pairs, options, progress)
    comparer.run()
    for item in comparer.differences:
        is_graph = item.name == object_graph.KEY and item.before == item.after == "string []"
        if is_graph and _without_generated_names(old) == _without_generated_names(new):
            comparer.differences.remove(item)
            comparer.same += 1
            break
    ignored = comparer.ignored
    ignored += [Difference("tensor", a, "renamed", a, b) for a, b in pairs.items() if a != b]
    # A conversion drops the object graph if it changes the format or the names.
    converted = comparer.formats_differ or any(a != b for a, b in partners.items())
    for item in differences:
        is_graph = item.name == object_graph.KEY and (item.before or item.after) == "string []"
        (ignored if is_graph and converted and pairs else comparer.differences).append(item)
    return Comparison(
        _by_name(comparer.differences),
        comparer.same,
        tuple(sorted(comparer.undecided)),
        _by_name(ignored),
    )


def _without_generated_names(source: TensorSource) -> object:
    """The object graph, without the numbers that make dense of one build dense_1 of the next."""
    encoded = source.read([object_graph.KEY], True)[object_graph.KEY].item()
    try:
        graph = messages.parse("ObjectGraph", encoded)
    except DataLossError:  # It has passed its checksum, so it is some other string.
        return encoded
    for node in graph.nodes:
        for attribute in node.attributes:
            attribute.full_name = re.sub(r"_\d+(?=/|\Z)", "", attribute.full_name)
    # Keras fills this list from a set, so its order changes with each export.
    for child in (child for root in graph.nodes[:1] for child in root.children):
        if child.local_name == "_all_variables" and 0 <= child.node_id < len(graph.nodes):
            items = graph.nodes[child.node_id].children
            for item, node_id in zip(items, sorted(item.node_id for item in items), strict=True):
                item.node_id = node_id
    return graph


def _by_name(items: list[Difference]) -> tuple[Difference, ...]:
    return tuple(sorted(items, key=lambda item: item.name))


def _pair_names(
    before: Collection[str], after: Collection[str], variables: Mapping[str, str]
) -> dict[str, str]:
    """Each name's counterpart: the same name, or else what `convert` would rename it to or from."""
    common = {name: name for name in before if name in after}

    def shortened(long: Collection[str], short: Collection[str]) -> dict[str, str]:
        names = object_graph.renamed((name for name in long if name not in common), variables)
        return {a: b for a, b in names.items() if b in short and b not in common}

    pairs = shortened(before, after)
    taken = set(pairs.values())
    for b, a in shortened(after, before).items():
        if a not in pairs and b not in taken:
            pairs[a] = b
    return common | pairs


def _select(
    names: set[str],
    partners: Mapping[str, str],
    options: Options,
    variables: Callable[[], Mapping[str, str]],
) -> set[str]:
    """Apply the filters to both sides at once, so that a tensor missing from one still counts."""

    def matching(patterns: Sequence[str]) -> set[str]:
        found = filters.matching_names(names, patterns, last_resort=variables)
        return found.union(*(pair for pair in partners.items() if not found.isdisjoint(pair)))

    chosen = matching(options.include) if options.include else names
    if options.exclude and not (chosen := chosen - matching(options.exclude)):
        raise InvalidArgumentError("the patterns leave no tensor to compare")
    return chosen


def _regions(entry: TensorEntry) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """The start and shape of each stored slice."""
    whole = (0,) * len(entry.shape), entry.shape
    return [(piece.start, piece.entry.shape) for piece in entry.pieces] or [whole]


class _Comparer:
    """Compares the tensors that both sides have. Each goes by its name in `old`."""

    def __init__(
        self,
        old: TensorSource,
        new: TensorSource,
        pairs: Mapping[str, str],
        options: Options,
        progress: Progress,
    ) -> None:
        self._old, self._new, self._pairs = old, new, pairs
        self._options, self._progress = options, progress
        self._limit = transfer_budget() // 4
        self.formats_differ = type(old) is not type(new)
        self.differences: list[Difference] = []
        self.ignored: list[Difference] = []
        self.undecided: list[str] = []
        self.same = 0

    def run(self) -> None:
        to_read = []
        for name in self._pairs:
            first, second = entries = self._entries(name)
            readable = all(e.dtype in dtypes.WIDTHS or e.dtype == "string" for e in entries)
            if first.dtype != second.dtype and not self._retyped(name):
                self.ignored.append(self._difference(name, "retyped"))
            if first.shape != second.shape:
                self.differences.append(self._difference(name, "reshaped"))
            elif readable and not self._options.quick:
                to_read.append(name)
            else:
                self._compare_indexes(name)
        for name, distance in self._distances(to_read):
            if (retyped := self._retyped(name)) or distance.differing:
                change = "retyped" if retyped else "changed"
                found = self._difference(name, change, distance.differing, distance.largest)
                self.differences.append(found)
            else:
                self.same += 1

    def _entries(self, name: str) -> tuple[TensorEntry, TensorEntry]:
        return self._old.entries[name], self._new.entries[self._pairs[name]]

    def _difference(
        self, name: str, change: str, differing: int | None = None, largest: float | None = None
    ) -> Difference:
        first, second = self._entries(name)
        before, after = describe(first), describe(second)
        return Difference("tensor", name, change, before, after, differing, largest)

    def _retyped(self, name: str) -> bool:
        """Whether the dtype changed. Across formats, qint8 and int8 are the same, and so on."""
        first, second = (entry.dtype for entry in self._entries(name))
        if self.formats_differ:
            return first.removeprefix("q") != second.removeprefix("q")
        return first != second

    def _compare_indexes(self, name: str) -> None:
        dtype, same = self._old.entries[name].dtype, self._same_checksums(name)
        has_tolerance = self._options.atol or self._options.rtol
        # Different checksums don't say how far apart the numbers are.
        may_be_close = has_tolerance and dtype in dtypes.WIDTHS and dtype != "bool"
        if self._retyped(name):
            self.differences.append(self._difference(name, "retyped"))
        elif same:
            self.same += 1
        elif same is None or may_be_close:
            self.undecided.append(name)
        else:
            self.differences.append(self._difference(name, "changed"))

    def _same_checksums(self, name: str) -> bool | None:
        """Whether the indexes have the same checksums, or None if those aren't comparable."""
        first, second = self._entries(name)
        if 0 in first.shape:
            return True
        sums = [[part.checksum for part in stored_parts(entry)] for entry in (first, second)]
        if None in sums[0] + sums[1] or self._old.big_endian != self._new.big_endian:
            return None
        return sums[0] == sums[1] if _regions(first) == _regions(second) else None

    def _distances(self, names: list[str]) -> Iterator[tuple[str, Distance]]:
        old, limit = self._old, self._limit
        names.sort(key=lambda name: (old.entries[name].shard, old.entries[name].offset, name))
        # A batch is sized by whichever side is larger.
        smaller: list[str] = []
        larger: dict[str, str] = {}  # by their names in `new`
        for name in names:
            first, second = self._entries(name)
            if second.size > first.size:
                larger[self._pairs[name]] = name
            else:
                smaller.append(name)
        groups = list(batches(old, smaller, limit))
        for batch, size in batches(self._new, list(larger), limit):
            groups.append(([larger[name] for name in batch], size))
        self._progress.expect(sum(size for _, size in groups))
        for batch, size in groups:
            if size > limit:
                yield batch[0], self._read_by_rows(batch[0])
            else:
                yield from self._read_whole(batch).items()
            self._progress.advance(size)

    def _new_distance(self) -> Distance:
        from tfio.tools.diff.distance import Distance  # imports NumPy, which `quick` does without

        return Distance(self._options.atol, self._options.rtol)

    def _read_whole(self, names: list[str]) -> dict[str, Distance]:
        sides = (self._old, names), (self._new, [self._pairs[name] for name in names])
        before, after = run_all(lambda side: side[0].read(side[1], True), sides)
        found = {name: self._new_distance() for name in names}
        for name, distance in found.items():
            distance.add(before[name], after[self._pairs[name]])
        return found

    def _read_by_rows(self, name: str) -> Distance:
        """Hold one side whole, and read the other by rows if its format allows."""
        sides = [(self._old, name), (self._new, self._pairs[name])]
        order = 1 if self._new.reads_rows else -1
        (whole, whole_name), (by_rows, rows_name) = sides[::order]
        entry = by_rows.entries[rows_name]
        if not by_rows.reads_rows or entry.dtype == "string" or not entry.shape or not entry.size:
            return self._read_whole([name])[name]
        distance, rows = self._new_distance(), entry.shape[0]
        step = max(1, self._limit * rows // entry.size)
        columns = [range(size) for size in entry.shape[1:]]
        array = whole.read([whole_name], True)[whole_name]
        for start in range(0, rows, step):
            stop = min(start + step, rows)
            part = by_rows.read_boxes({rows_name: (range(start, stop), *columns)}, True)
            # Back in the order (old, new), since `rtol` is relative to the second.
            distance.add(*(array[start:stop], part.pop(rows_name))[::order])
        del array
        # Without checksums of its blocks, the rows are still unverified, unless they are
        # identical to the verified side and have its checksums.
        identical = not (distance.differing or distance.tolerated) and self._same_checksums(name)
        if by_rows.has_checksums and not (entry.blocks or identical):
            by_rows.verify([rows_name])
        return distance
