"""Writing safetensors: one file, or shards with a JSON index."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfio.core.errors import Error, InvalidArgumentError
from tfio.core.location import as_uri
from tfio.core.uri import PathArg, basename, may_be_file, parent
from tfio.formats import arrays as conversions
from tfio.formats import dtypes, limits, safetensors, safetensors_checksums
from tfio.formats.arrays import Array
from tfio.formats.block_crcs import BlockCrcs
from tfio.formats.entry import Shape, fixed_size, tensor_error
from tfio.io.places import as_file
from tfio.io.runtime.progress import Progress, ProgressCallback
from tfio.tensors.layouts import safetensors_names as naming
from tfio.writing import commit
from tfio.writing.save import shard_limit, split_into_shards
from tfio.writing.save_values import Pairs, TensorBytes, describe, flatten, to_array
from tfio.writing.selection import Generated

Specs = Mapping[str, tuple[str, Shape]]  # name -> dtype and shape
Load = Callable[[list[str]], Iterable[Array]]  # gives the named tensors, one at a time and in order
Crcs = Callable[[list[str]], Iterable[BlockCrcs]]  # gives their checksums


def save_safetensors(
    path: PathArg,
    arrays: Mapping[str, Any] | Pairs,
    metadata: Mapping[str, str] | None = None,
    max_shard_bytes: int | str | None = None,
    *,
    progress: ProgressCallback | None = None,
) -> str:
    """Write arrays as safetensors, and return the URI to load: the file, or the JSON index.

    `path` ends in `.safetensors`. `arrays` is as for `save_checkpoint`, but nested names are joined
    with `.`, and all pairs are held at once. `metadata` maps text to text, and goes into every
    file. Each header ends in checksums, which other readers take for padding. Since those come
    first, tensors on another device are fetched twice, one at a time for each file being written.

    If the tensors exceed `max_shard_bytes` (a number, or text such as "5GB"), `model.safetensors`
    becomes `model-00001-of-00003.safetensors` and so on, with `model.safetensors.index.json`. A
    larger tensor gets a shard to itself. An earlier save to `path` is replaced as a whole, however
    it was sharded: the old model or the new one loads, also after a kill.
    `progress(done, total)` is called with counts of bytes.

    Raises `InvalidArgumentError`, before anything is written, for a dtype, name or metadata that
    the format can't hold, and `AbortedError` if another writer comes between or an array changes.

        tfio.save_safetensors("s3://bucket/m/model.safetensors", arrays, max_shard_bytes="5GB")
    """
    spelled, limit = as_uri(path), shard_limit(max_shard_bytes)
    uri = as_file(spelled)
    folder, given = parent(uri), basename(uri)
    if not may_be_file(uri) or not (given.endswith(safetensors.SUFFIX) or naming.is_index(given)):
        raise InvalidArgumentError("expected a file's name that ends in .safetensors", spelled)
    stem = naming.stem_of(given) if naming.is_index(given) else None
    stem = stem or given.removesuffix(safetensors.SUFFIX)
    values, specs = _describe_all(flatten(arrays, "."))
    sizes = {name: _size(*spec) for name, spec in specs.items()}
    groups = split_into_shards(sizes, limit)
    if len(groups) > limits.SHARDS:
        raise InvalidArgumentError(f"{len(groups):,} shards are too many", uri)

    def fetch(name: str) -> Array:
        try:
            return to_array(values[name])
        except Error as error:
            raise tensor_error(name, error) from error

    def file_of(names: Sequence[str]) -> Generated:
        load = functools.partial(map, fetch)
        own = {name: specs[name] for name in names}
        return generate(own, load, metadata, crcs_of(load), may_change=True)

    if len(groups) == 1:
        entry_point = stem + safetensors.SUFFIX
        new = {entry_point: file_of(groups[0])}
    else:
        shards = {
            f"{stem}-{number:05}-of-{len(groups):05}{safetensors.SUFFIX}": names
            for number, names in enumerate(groups, 1)
        }
        homes = {name: shard for shard, names in shards.items() for name in names}
        index = safetensors.encode_weight_map(homes, sum(sizes.values()))
        entry_point = given if naming.is_index(given) else naming.index_names(stem)[0]
        new = {shard: file_of(names) for shard, names in shards.items()}
        new[entry_point] = Generated(len(index), lambda: [index])
    commit.replace(folder, new, progress=Progress(progress))
    return spelled.removesuffix(given) + entry_point


def _describe_all(pairs: Pairs) -> tuple[dict[str, Any], Specs]:
    values, specs = {}, {}
    for name, value in pairs:
        if name in values or not safetensors.can_name(name):
            problem = "two tensors are" if name in values else "a tensor can't be"
            raise InvalidArgumentError(f"{problem} named {name!r}")
        try:
            values[name], dtype, shape = describe(value)
            if dtype == "string":  # To NumPy, any object may be one. This says what it is.
                conversions.strings_of(values[name])
            specs[name] = dtype.removeprefix("q"), shape
        except Error as error:
            raise tensor_error(name, error) from error
    return values, specs


def crcs_of(load: Load) -> Crcs:
    """Compute them in a pass of their own, since the header comes first."""
    return lambda names: map(BlockCrcs.of, map(conversions.stored_bytes, load(names)))


def generate(
    specs: Specs,
    load: Load,
    metadata: Mapping[str, str] | None,
    crcs: Crcs | None,
    *,
    may_change: bool = False,
) -> Generated:
    """One file. It gets checksums if there are `crcs`, and its header has room.

    With `may_change`, the values are compared with their checksums once they are written.
    """
    # Widest first, so that each is aligned for readers that map the file.
    order = sorted(specs, key=lambda name: -dtypes.WIDTHS.get(specs[name][0], 0))
    text = safetensors.encode_json(((name, *specs[name]) for name in order), metadata)
    sizes = list(itertools.starmap(functools.cache(_size), specs.values()))
    block_bytes = safetensors_checksums.block_bytes_for(sizes)
    length = len(text) + safetensors_checksums.encoded_size(sizes, block_bytes)
    if crcs is None or length > limits.JSON_BYTES:
        crcs, length = None, len(text)

    def parts() -> Iterator[bytes | memoryview]:
        tables = [*crcs(order)] if crcs else []
        padding = safetensors_checksums.encode(text, tables, block_bytes) if crcs else b""
        yield safetensors.encode_header(text + padding)
        values = map(conversions.stored_bytes, load(order))
        if not (crcs and may_change):
            yield from values
            return
        for name, table in zip(order, tables, strict=True):
            yield (data := next(values))
            TensorBytes(name, data, table.up_to(len(data))).require_unchanged()
            del data  # before the next one is fetched

    return Generated(safetensors.LENGTH_BYTES + length + -length % 8 + sum(sizes), parts)


def _size(dtype: str, shape: Shape) -> int:
    return fixed_size(dtype, shape) or 0
