"""Writing V2 checkpoints."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tfio.core.errors import Error, InvalidArgumentError
from tfio.core.location import as_uri
from tfio.core.settings import parse_size
from tfio.core.uri import PathArg, join, parent, scheme_of
from tfio.formats import arrays, bundle, dtypes, limits, payloads, state
from tfio.formats.block_crcs import BLOCK_BYTES, BlockCrcs
from tfio.formats.checksum import mask, masked_crc32c, unmask
from tfio.formats.entry import (
    Shape,
    TensorEntry,
    decode_name,
    encode_name,
    fixed_size,
    tensor_error,
)
from tfio.io.places import as_file
from tfio.io.runtime.pool import alongside
from tfio.io.runtime.progress import Progress, ProgressCallback
from tfio.tensors.layouts import saved_model
from tfio.tensors.probes import Probes
from tfio.writing import state_file, suffixes
from tfio.writing.replacement import Replacement
from tfio.writing.save_values import Pairs, TensorBytes, describe, flatten, to_array


def save_checkpoint(
    prefix: PathArg,
    arrays: Mapping[str, Any] | Pairs,
    *,
    max_shard_bytes: int | str | None = None,
    update_state: bool = False,
    overwrite: bool | None = None,
    progress: ProgressCallback | None = None,
) -> str:
    """Write a checkpoint that TensorFlow restores, and return its prefix.

    `arrays` is a mapping, or (name, array) pairs, which are taken one at a time. A value is a
    tensor of PyTorch or JAX on any device, or anything that `numpy.asarray` takes. It may also be
    a mapping, or a list or tuple that holds one: their keys, positions or field names are joined
    with `/`, and a None in them is left out.

    A new shard is begun before `max_shard_bytes` (a number, or text such as "1GB") is passed; a
    larger tensor gets a shard to itself. `update_state` names this checkpoint as the latest in the
    folder's state file. `progress(done, total)` is called with counts of bytes; for pairs, the
    total grows. The index holds checksums by which any range of rows is verified.

    A failed save leaves an earlier checkpoint as it was. On a scheme that can't promise so,
    replacing needs `overwrite=True`. With `overwrite=False`, an existing checkpoint raises
    `AlreadyExistsError`. Raises `InvalidArgumentError` for a name or dtype that can't be stored,
    and for a prefix that is a model's folder or ends like another format's file, such as `x.npz`.
    Raises `AbortedError` if another writer's save to the same prefix is in the way, or if an array
    changes while it is being written.

        tfio.save_checkpoint("s3://bucket/run/ckpt-1", {"w": weights}, update_state=True)
    """
    spelled = as_uri(prefix).removesuffix(bundle.INDEX_SUFFIX)
    prefix = as_file(spelled)
    suffixes.require_prefix(prefix)
    limit, counter, sizes = shard_limit(max_shard_bytes), Progress(progress), None
    if (limit or progress) and isinstance(arrays, dict | list | tuple):
        # Knowing the number of shards beforehand saves renaming them.
        sizes = {name: _size(name, value) for name, value in flatten(arrays, "/")}
        counter.expect(sum(sizes.values()))
    with alongside(lambda: _check_place(prefix, update_state)) as checking:
        replacement = Replacement(prefix, overwrite)
        checking.result()
    try:
        packer = _Packer(flatten(arrays, "/"), limit, counter)
        if limit is None or sizes is not None:
            names = replacement.shard_names(len(split_into_shards(sizes or {}, limit)))
            with replacement.writing(limit if names[1:] else None, copies=False) as write:
                for shard, uri in enumerate(names):
                    write(uri, packer.fill(shard, last=shard == len(names) - 1))
        else:
            _write_then_name(replacement, packer, limit)
        # Elsewhere TensorFlow merges through the bridge, which corrects the count.
        is_local = scheme_of(prefix) in ("", "file")
        index = bundle.encode_index(packer.entries, replacement.num_shards, guards_merging=is_local)
        unpacked = len(index) + sum(len(encode_name(name)) for name in packer.entries)
        if unpacked > limits.INDEX_BYTES:
            raise InvalidArgumentError("its index would be too large to read back", prefix)
        replacement.commit(index)
    except BaseException:
        replacement.abandon()
        raise
    if update_state:
        state_file.name_latest(prefix)
    return spelled


def _check_place(prefix: str, update_state: bool) -> None:
    """Fail before the upload if `prefix` is a model's folder, or the state file is unreadable."""
    probes, inner = Probes(), [join(prefix, state.FILE_NAME), saved_model.index_uri(prefix)]
    probes.ask(*inner, *([join(parent(prefix), state.FILE_NAME)] if update_state else []))
    if any(map(probes.get, inner)):
        problem = "is a folder of checkpoints or a model; name a prefix such as FOLDER/ckpt-1"
        raise InvalidArgumentError(problem, prefix)
    if update_state:
        state_file.read(prefix, probes)


def _write_then_name(replacement: Replacement, packer: _Packer, limit: int) -> None:
    """For when the number of shards, which is part of their names, is known only at the end.

    A generous guess would spare the renaming, but TensorFlow's `MergeV2Checkpoints` ruins a
    checkpoint whose names count more shards than it has.
    """
    temporaries: list[str] = []
    with replacement.writing(limit, copies=True) as write:
        while not temporaries or packer.has_more():
            temporaries.append(replacement.temporary_name(len(temporaries)))
            write(temporaries[-1], packer.fill(len(temporaries) - 1))
    replacement.name_shards(temporaries)


class _Encoded(NamedTuple):
    name: str
    dtype: str
    shape: Shape
    data: bytes | memoryview
    checksum: int
    blocks: BlockCrcs | None = None


class _Packer:
    """Encodes tensors one at a time, and deals them out to shards."""

    def __init__(self, pairs: Pairs, max_shard_bytes: int | None, progress: Progress) -> None:
        self._progress = progress
        self.entries: dict[str, TensorEntry] = {}
        self._pairs = iter(pairs)
        self._limit = max_shard_bytes
        self._next: _Encoded | None = None

    def has_more(self) -> bool:
        if self._next is None:
            for name, value in self._pairs:
                self._check_name(name)
                self._next = _encode(name, value)
                break
        return self._next is not None

    def fill(self, shard: int, last: bool = False) -> Iterator[TensorBytes]:
        offset = 0
        while self.has_more():
            assert self._next is not None
            name, dtype, shape, data, checksum, blocks = self._next
            if _overflows(offset, len(data), self._limit) and not last:
                return
            self._next = None
            entry = TensorEntry(dtype, shape, shard, offset, len(data), checksum, (), blocks)
            self.entries[name] = entry
            offset += len(data)
            yield TensorBytes(name, data, None if dtype == "string" else unmask(checksum))
            self._progress.advance(len(data))
            del data  # before the next tensor is made

    def _check_name(self, name: object) -> None:
        # The empty key is the header's, and keys that begin with a null are those of pieces.
        if not isinstance(name, str) or name[:1] in ("", "\0") or not _is_encodable(name):
            raise InvalidArgumentError(f"a tensor can't be named {name!r}")
        if name in self.entries:
            raise InvalidArgumentError(f"two tensors are named {name!r}")
        if len(self.entries) == limits.TENSORS:
            raise InvalidArgumentError(f"a checkpoint holds at most {limits.TENSORS:,} tensors")


def _is_encodable(name: str) -> bool:
    try:
        return decode_name(encode_name(name)) == name
    except UnicodeError:
        return False


def _overflows(used: int, size: int, limit: int | None) -> bool:
    return limit is not None and used > 0 and size > 0 and used + size > limit


def shard_limit(max_shard_bytes: int | str | None) -> int | None:
    """The argument as a number of bytes."""
    try:
        limit = parse_size(max_shard_bytes) if isinstance(max_shard_bytes, str) else max_shard_bytes
        if limit is not None and limit < 1:
            raise ValueError("expected 1 or more")
    except ValueError as error:
        raise InvalidArgumentError(
            f"max_shard_bytes can't be {max_shard_bytes!r}: {error}"
        ) from None
    return limit


def split_into_shards(sizes: Mapping[str, int], limit: int | None) -> list[list[str]]:
    """The names in each shard, in order. There is at least one shard."""
    shards: list[list[str]] = [[]]
    used = 0
    for name, size in sizes.items():
        if _overflows(used, size, limit):
            shards.append([])
            used = 0
        shards[-1].append(name)
        used += size
    return shards


def _size(name: str, value: Any) -> int:
    try:
        value, dtype, shape = describe(value)
    except Error as error:
        raise tensor_error(name, error) from error
    size = fixed_size(dtype, shape)
    return len(_encode(name, value).data) if size is None else size


def _encode(name: str, value: Any) -> _Encoded:
    try:
        value, dtype, shape = describe(value)
        if dtypes.BY_NAME[dtype].number is None or len(shape) > limits.RANK:
            raise InvalidArgumentError(f"a checkpoint can't hold {dtype} of rank {len(shape)}")
        array = to_array(value)
        if dtype == "string":
            strings = arrays.strings_of(array)
            return _Encoded(name, dtype, array.shape, *payloads.encode_strings(strings))
    except Error as error:
        raise tensor_error(name, error) from error
    data = arrays.stored_bytes(array)
    if len(data) <= BLOCK_BYTES:
        return _Encoded(name, dtype, array.shape, data, masked_crc32c(data))
    blocks = BlockCrcs.of(data)
    return _Encoded(name, dtype, array.shape, data, mask(blocks.up_to(len(data))), blocks)
