"""Files of examples as a source for Ray Data."""

from __future__ import annotations

import dataclasses
import functools
import logging
import math
import pickle
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cloudpickle
import pyarrow

from tfio.bridge import ray_schemas
from tfio.bridge.helper import fsspec_state, state
from tfio.core import settings
from tfio.core.errors import FailedPreconditionError, InvalidArgumentError
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.core.mount import Mount
from tfio.core.registry import REGISTRY
from tfio.core.uri import absolute, hide_secrets
from tfio.formats.errors import MissingPackageError
from tfio.formats.examples import decoding, features
from tfio.formats.examples.features import Columns
from tfio.io.runtime.pool import run_all
from tfio.records import sets, shards
from tfio.records.examples import read_examples

_SAMPLE_ROWS, _SAMPLE_BYTES, _MOST_SAMPLE_SHARDS = 16, 32 << 10, 10_000
_BATCH_ROWS, _BATCH_BYTES = 8192, 16 << 20


class _File(NamedTuple):
    uri: str
    size: int
    is_compressed: bool


@dataclasses.dataclass(repr=False)
class _Part:
    """One call of `read_examples`."""

    uris: list[str]
    size: int
    shard: shards.Shard | None = None


def ray_datasource(source: sets.Paths, columns: Columns = None) -> Any:
    """Return a `ray.data.Datasource` of the rows that `read_examples(source, columns)` gives.

    The files are found now, and divided by size into as many tasks as Ray asks for. A compressed
    file is never split. Dense numbers with a shape become tensor columns. A feature that is not in
    the first examples is a column only in the blocks that have it; declare it to keep one
    schema. One that changes its type is an error.

    Workers need tfio. They are sent what `configure` and `register` have set by now, **including
    any keys**, but no environment variables.

    Raises:
        NotFoundError: A file or shard does not exist.
        InvalidArgumentError: Only this process can see the files, as with `memory://`, or the
            first examples do not fit `columns`.
        FailedPreconditionError: A registered plugin can't be pickled.
        UnimplementedError: Ray is not installed.

    Example:
        dataset = ray.data.read_datasource(tfio.ray_datasource("s3://bucket/train@8"))
    """
    try:
        from ray.data import Datasource, ReadTask
        from ray.data.block import BlockMetadata
    except ImportError as error:
        problem = f"Ray Data can't be imported ({error}): pip install 'ray[data]'"
        raise MissingPackageError(problem) from error

    if isinstance(columns, Iterator):
        columns = list(columns)
    files = _find(source)
    sample = _sample(files, columns)
    rows = min(_BATCH_ROWS, _BATCH_BYTES * len(sample) // (sample.nbytes or 1)) or 1
    schema, setup = sample.schema, _pickled_setup()
    chosen = features.chosen(columns)
    dataset = None if chosen and all(chosen.values()) else secrets.token_hex(16)

    def task_for(parts: list[_Part], row_limit: int | None) -> Any:
        def read() -> Iterator[pyarrow.Table]:
            _adopt(setup)
            return _blocks(parts, columns, schema, rows if schema.names else _SAMPLE_ROWS, dataset)

        metadata = BlockMetadata(
            num_rows=None,
            size_bytes=sum(part.size for part in parts),
            input_files=[hide_secrets(uri) for part in parts for uri in part.uris],
            exec_stats=None,
        )
        return ReadTask(read, metadata, per_task_row_limit=row_limit)

    # Ray logs the attributes of a datasource, so URIs and settings stay in the closure.
    class ExamplesDatasource(Datasource):  # type: ignore[misc]
        def estimate_inmemory_data_size(self) -> int:
            return sum(file.size for file in files)

        def get_read_tasks(
            self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
        ) -> list[Any]:
            if dataset:
                ray_schemas.start()
            return [task_for(parts, per_task_row_limit) for parts in _divide(files, parallelism)]

    return ExamplesDatasource()


def _find(source: sets.Paths) -> list[_File]:
    uris = [absolute(uri) for uri in sets.files_of(source)]
    for uri in uris:
        if resolve(uri).mount.has(Capability.PROCESS_LOCAL):
            raise InvalidArgumentError("Ray's workers can't see the files of this process", uri)
    looks = zip(uris, run_all(shards.look_at, uris), strict=True)
    return [_File(uri, file.size, is_compressed) for uri, (file, is_compressed) in looks]


def _sample(files: Sequence[_File], columns: Columns) -> pyarrow.RecordBatch:
    """The first examples, whose types every task must keep to."""
    first = next((file for file in files if file.size), files[0])
    parts = 1 if first.is_compressed else min(first.size // _SAMPLE_BYTES, _MOST_SAMPLE_SHARDS)
    batches = read_examples(first.uri, columns, _SAMPLE_ROWS, (0, parts or 1))
    return next(batches, pyarrow.record_batch({}))


def _divide(files: Sequence[_File], tasks: int) -> Iterable[list[_Part]]:
    """Each task's work, in the files' order. A file gets the tasks that its bytes span."""
    total, passed, stop = sum(file.size for file in files) or 1, 0, 0
    work: defaultdict[int, list[_Part]] = defaultdict(list)
    for uri, size, is_compressed in files:
        passed += size
        start, stop = stop, round(passed * tasks / total)
        if (count := stop - start) > 1 and not is_compressed:
            for number in range(count):
                work[start + number].append(_Part([uri], size // count, (number, count)))
            continue
        parts = work[min(start, tasks - 1)]
        if not parts or parts[-1].shard:
            parts.append(_Part([], 0))
        parts[-1].uris.append(uri)
        parts[-1].size += size
    return work.values()


def _blocks(
    parts: Sequence[_Part], columns: Columns, schema: pyarrow.Schema, rows: int, dataset: str | None
) -> Iterator[pyarrow.Table]:
    for part in parts:
        for batch in read_examples(part.uris, columns, rows, part.shard):
            tables = [schema.empty_table(), pyarrow.table(batch)]
            try:  # Ray would make floats of both, if one file had integers and another floats.
                table = pyarrow.concat_tables(tables, promote_options="default")
                if dataset and table.schema != schema:
                    ray_schemas.agree(dataset, table.schema)
            except pyarrow.ArrowTypeError as error:
                problem = f"a feature changes its type: {error}"
                raise InvalidArgumentError(problem, sets.label(part.uris)) from error
            schema = table.schema
            yield _with_tensors(table)


def _with_tensors(table: pyarrow.Table) -> pyarrow.Table:
    """Ray makes a dense NumPy array of a tensor column, but an array of objects of lists."""
    for number, field in enumerate(table.schema):
        if not pyarrow.types.is_fixed_size_list(field.type):
            continue
        shape, values = decoding.dense_values(table.column(number).chunks[-1])
        if len(values) and values.type != pyarrow.binary():
            flat = pyarrow.FixedSizeListArray.from_arrays(values, math.prod(shape))
            tensors = pyarrow.fixed_shape_tensor(values.type, shape).wrap_array(flat)
            table = table.set_column(number, field.name, tensors)
    return table


def _pickled_setup() -> bytes:
    mounts = REGISTRY.registered()
    plugins = {}
    for number, plugin in {mount.registration: mount.plugin for mount in mounts.values()}.items():
        try:
            plugins[number] = cloudpickle.dumps(plugin)
        except Exception as error:
            problem = f"the plugin {plugin.name!r} can't be sent to Ray's workers: {error}"
            raise FailedPreconditionError(problem) from error
    setup = state.State(
        log_level=logging.getLogger("tfio").getEffectiveLevel(),
        overrides=cloudpickle.dumps(dict(settings.overrides())),
        fsspec=fsspec_state.take(),
        plugins=plugins,
        mounts={name: mount.key for name, mount in mounts.items()},
    )
    return pickle.dumps(setup)


@functools.lru_cache(maxsize=1)  # New settings would cost the worker its connections.
def _adopt(setup: bytes) -> None:
    """Put the driver's settings and plugins over the worker's own, in place of earlier ones."""
    overrides, mounts = _workers_own()
    state.load(pickle.loads(setup), strict=False)
    settings.set_overrides({**overrides, **settings.overrides()})
    REGISTRY.set_registered(mounts | REGISTRY.registered())


@functools.cache
def _workers_own() -> tuple[settings.Overrides, dict[str, Mount]]:
    return settings.overrides(), REGISTRY.registered()
