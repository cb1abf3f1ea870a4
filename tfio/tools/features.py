"""What `inspect` learns about the features of examples, as their records go by."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import pyarrow
import pyarrow.compute

from tfio.core.errors import Error
from tfio.formats.examples.decoding import Batcher
from tfio.formats.records import Run
from tfio.tools.batches import layout_of, small_batcher
from tfio.tools.frozen import FrozenMapping


@dataclass(frozen=True)
class FeatureInfo:
    """One feature of the examples that `inspect` read.

    Attributes:
        dtype: "int64", "float32" or "bytes", or "unknown" if no example gives it a type.
        examples: How many examples have it.
        lengths: The fewest and the most values in one of those, or in one step of a feature list.
        steps: The fewest and the most steps, or None if it is no feature list.
    """

    dtype: str
    examples: int
    lengths: tuple[int, int]
    steps: tuple[int, int] | None = None


class FeatureSummary:
    """It never raises for what the records hold, but gives up and keeps the reason in `problem`."""

    def __init__(self) -> None:
        self.problem: Error | None = None
        self._batcher: Batcher | None = None
        self._schema = pyarrow.schema([])
        self._examples: dict[str, int] = {}
        self._lengths: dict[str, tuple[int, int]] = {}
        self._steps: dict[str, tuple[int, int]] = {}

    def add(self, run: Run) -> None:
        self._count(lambda batcher: batcher.add(run))

    def finish(self) -> Mapping[str, FeatureInfo] | None:
        self._count(Batcher.flush)
        if self.problem:
            return None
        features = {}
        for field in sorted(self._schema, key=lambda field: field.name):
            name, (dtype, is_sequence) = field.name, layout_of(field.type)
            steps = self._steps.get(name, (0, 0)) if is_sequence else None
            lengths = self._lengths.get(name, (0, 0))
            features[name] = FeatureInfo(dtype, self._examples[name], lengths, steps)
        return FrozenMapping(features)

    def _count(self, decode: Callable[[Batcher], Iterable[pyarrow.RecordBatch]]) -> None:
        if self.problem:
            return
        try:
            self._batcher = self._batcher or small_batcher()
            for batch in decode(self._batcher):
                self._count_batch(batch)
        except Error as error:  # Without its traceback, which holds a buffer of the file.
            self.problem, self._batcher = type(error)(error.message, error.uri), None

    def _count_batch(self, batch: pyarrow.RecordBatch) -> None:
        self._schema = batch.schema  # It has all that earlier ones had.
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            present = len(column) - column.null_count
            self._examples[name] = self._examples.get(name, 0) + present
            if present and pyarrow.types.is_list(column.type.value_type):
                _widen(self._steps, name, column)
                _widen(self._lengths, name, column.values)
            elif present:
                _widen(self._lengths, name, column)


def _widen(ranges: dict[str, tuple[int, int]], name: str, lists: pyarrow.Array) -> None:
    if len(lists):
        found = pyarrow.compute.min_max(lists.value_lengths()).as_py()
        low, high = ranges.get(name, (found["min"], found["max"]))
        ranges[name] = min(low, found["min"]), max(high, found["max"])
