"""Finding, reading and writing Parquet files on any scheme, in bounded memory."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import pyarrow
import pyarrow.parquet

from tfio.core.defaults import ignoring
from tfio.core.errors import AbortedError, Code, DataLossError, Error, InvalidArgumentError
from tfio.io import files
from tfio.io.runtime.progress import Progress
from tfio.io.write import file_objects
from tfio.records import sets
from tfio.tensors.foreign import start_at
from tfio.tensors.probes import named_in
from tfio.tools.batches import layout_of

_MAGIC = b"PAR1"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # Any other spelling, such as 007, stays text.
_TRANSACTION_LOGS = ("_delta_log", ".hoodie")
_BATCH_BYTES, _BATCH_ROWS, _READ_BYTES = 8 << 20, 8192, 1 << 20
_GROUP_BYTES, _GROUP_ROWS = 32 << 20, 1 << 20


@dataclass(frozen=True)
class ParquetSet:
    """Files in reading order, each with the values of the `key=value` folders that it lies in."""

    uri: str
    files: tuple[str, ...]
    partitions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)


def find(uris: list[str]) -> ParquetSet | None:
    """The files that the URIs mean, if the first is Parquet."""
    found = itertools.chain.from_iterable(_files_at(uri, {}) for uri in uris)
    first = None
    with ignoring(Code.NOT_FOUND, Code.PERMISSION_DENIED):  # The caller has a better error.
        first = next(found, None)
    if not (first and (start_at(first[0].files[0]) or b"").startswith(_MAGIC)):
        return None
    parts = [first, *found]
    for part, _ in parts:
        part.require_all()
    return ParquetSet(
        sets.label(uris),
        tuple(file for part, _ in parts for file in part.files),
        {file: values for part, values in parts for file in part.files},
    )


def _files_at(uri: str, values: dict[str, str]) -> Iterator[tuple[sets.RecordSet, dict[str, str]]]:
    """Within one folder, files are chosen and ordered as record files are."""
    if not ((stat := files.stat_if_visible(uri)) and stat.is_directory):
        yield sets.find_names([uri]), values
        return
    folders = [entry.name for entry in files.entries(uri) if entry.is_directory]
    if any(name in folders for name in _TRANSACTION_LOGS):
        problem = "only this table's log says which files count; give its reader to write_examples"
        raise InvalidArgumentError(problem, uri)
    with ignoring(Code.NOT_FOUND):  # It holds only folders.
        yield sets.find([uri]), values
    for name in folders:
        key, is_partition, value = map(unquote, name.partition("="))
        if is_partition or not name.startswith((".", "_")):
            yield from _files_at(
                named_in(uri, name), values | ({key: value} if is_partition else {})
            )


def read(
    found: ParquetSet, choose: Callable[[list[str]], list[str]], progress: Progress
) -> Iterator[pyarrow.RecordBatch]:
    """`choose` picks from each file's columns. `progress` has been told of the files' sizes."""
    texts = {
        key
        for values in found.partitions.values()
        for key, value in values.items()
        if value != _NULL_PARTITION and not _INTEGER.fullmatch(value)
    }
    for uri in found.files:
        constants = {
            key: None if value == _NULL_PARTITION else value if key in texts else int(value)
            for key, value in found.partitions[uri].items()
        }
        with file_objects.open(uri, "rb") as stream, _as_damage(uri):
            if size := stream.seek(0, 2):  # Writers leave empty files as markers.
                yield from _read_file(stream, size, constants, choose, progress)


def _read_file(
    stream: Any,
    size: int,
    constants: dict[str, Any],
    choose: Callable[[list[str]], list[str]],
    progress: Progress,
) -> Iterator[pyarrow.RecordBatch]:
    file = pyarrow.parquet.ParquetFile(
        stream, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True
    )
    own = file.schema_arrow.names
    chosen = choose([*own, *(key for key in constants if key not in own)])
    stored, rows, counted = [name for name in chosen if name in own], 0, 0
    for number in range(file.num_row_groups):
        step = _batch_rows(file.metadata.row_group(number))
        for batch in file.iter_batches(step, [number], stored, use_threads=False):
            if len(batch.schema) > len(stored):  # pyarrow takes "a.b" for a path too.
                batch = batch.select(stored)
            for key in chosen[len(stored) :]:
                batch = batch.append_column(key, pyarrow.repeat(constants[key], len(batch)))
            yield batch
            rows += len(batch)
            progress.advance((reached := size * rows // file.metadata.num_rows) - counted)
            counted = reached
    if rows != file.metadata.num_rows:
        raise pyarrow.ArrowInvalid(f"it has {rows:,} of its {file.metadata.num_rows:,} rows")
    progress.advance(size - counted)


def _batch_rows(group: Any) -> int:
    chunks = map(group.column, range(group.num_columns))
    size = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
    return int(max(1, min(group.num_rows * _BATCH_BYTES // (size + 1), _BATCH_ROWS)))


@contextlib.contextmanager
def _as_damage(uri: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except (pyarrow.ArrowException, OSError) as error:
        raise DataLossError(f"it can't be read as Parquet: {error}".strip(), uri) from error


class _NewFeature(Exception):
    """The schema that is being written can't hold a batch, whose own schema is the argument."""


def write(uri: str, decode: Callable[[], Iterator[pyarrow.RecordBatch]]) -> None:
    """Write decoded examples, of which each batch has all the columns of those before it.

    A file has one schema, and the first row group nearly always shows it. If it does not, the file
    is discarded, the rest of the source shows the schema, and `decode` is called again.
    """
    batches = decode()
    try:
        _write(uri, batches, None)
        return
    except _NewFeature as found:
        (schema,) = found.args
    for batch in batches:
        schema = batch.schema
    try:
        _write(uri, decode(), schema)
    except _NewFeature:
        raise AbortedError("the source changed while it was being converted", uri) from None


def _write(uri: str, batches: Iterable[pyarrow.RecordBatch], schema: pyarrow.Schema | None) -> None:
    with file_objects.open(uri, "wb") as stream, contextlib.ExitStack() as stack:
        writer = None
        for group in _row_groups(batches):
            if writer is None:
                schema = group[-1].schema if schema is None else schema
                writer = pyarrow.parquet.ParquetWriter(stream, schema, write_page_checksum=True)
                stack.enter_context(writer)
            if not _fits(group[-1].schema, schema):
                raise _NewFeature(group[-1].schema)
            writer.write_table(pyarrow.Table.from_batches([_as(schema, each) for each in group]))
            group.clear()


def _row_groups(batches: Iterable[pyarrow.RecordBatch]) -> Iterator[list[pyarrow.RecordBatch]]:
    group, size, rows = [], 0, 0
    for batch in batches:
        group.append(batch)
        size, rows = size + batch.get_total_buffer_size(), rows + len(batch)
        if size >= _GROUP_BYTES or rows >= _GROUP_ROWS:
            yield group
            group, size, rows = [], 0, 0
    if group:
        yield group


def _fits(own: pyarrow.Schema, schema: pyarrow.Schema) -> bool:
    types = dict(zip(schema.names, schema.types, strict=True))
    return all(
        name in types and (kind == types[name] or _may_become(kind, types[name]))
        for name, kind in zip(own.names, own.types, strict=True)
    )


def _may_become(kind: pyarrow.DataType, later: pyarrow.DataType) -> bool:
    """Only a feature that has had no type yet can get one."""
    dtype, is_sequence = layout_of(kind)
    return dtype == "unknown" and is_sequence <= layout_of(later)[1]


def _as(schema: pyarrow.Schema, batch: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
    if batch.schema == schema:
        return batch
    own = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = [
        own[each.name].cast(each.type)
        if each.name in own and own[each.name].null_count < len(batch)
        else pyarrow.nulls(len(batch), each.type)
        for each in schema
    ]
    return pyarrow.RecordBatch.from_arrays(columns, schema=schema)
