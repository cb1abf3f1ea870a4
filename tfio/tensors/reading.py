"""Reads stored tensors into arrays, for the formats that keep each as one run of bytes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import MappingProxyType

from tfio.core.errors import DataLossError, release_frames
from tfio.formats import arrays, dtypes
from tfio.formats.arrays import Array
from tfio.formats.entry import TensorEntry, stored_parts, tensor_error
from tfio.io.read.ranges import Checksums
from tfio.io.read.reader import Reader
from tfio.io.runtime import one_pass
from tfio.io.runtime.buffers import transfer_budget
from tfio.io.runtime.pool import run_all
from tfio.tensors import boxes
from tfio.tensors.boxes import ALIGNMENT, Box
from tfio.tensors.partial_reads import Share, add_box, shares_of
from tfio.tensors.read_plan import ReadPlan, is_plain
from tfio.tensors.windows import is_fetched_whole

# Small tensors share an allocation, and neighbours in a file share a range.
_SMALL_BYTES = 256 << 10
_SLAB_BYTES = 2 << 20
# A larger read is a bulk load, which happens once and would only displace the cache.
_CACHED_BYTES = 1 << 20
_CACHED_TENSORS = 64


def read_tensors(
    wanted: Mapping[str, TensorEntry],
    shards: Mapping[int, Reader],
    *,
    verify: bool,
    big_endian: bool = False,
    opaque: bool = False,
    checksums: Checksums | None = None,
    mapped: bool = False,
    cut: Mapping[str, Box] = MappingProxyType({}),
) -> dict[str, Array]:
    """Read tensors in parallel. With `opaque`, very large ones and those with no array form are
    verified but not returned.

    Of a tensor in `cut`, only that box is returned. Those that are not fetched whole add nothing
    to `checksums`.

    With `mapped`, those that are stored as NumPy holds them are views of their mapped files.
    """
    # A manifest's blocks stand in for the tensors' checksums, which `publish` verified.
    verify = verify and (opaque or not all(shard.source.blocks for shard in shards.values()))
    _check_extents(wanted, shards)
    sparse = {name for name, box in cut.items() if not is_fetched_whole(wanted[name], box)}
    if checksums and sparse:

        def read(is_sparse: bool) -> dict[str, Array]:
            own = {name: entry for name, entry in wanted.items() if (name in sparse) == is_sparse}
            own_cut = {name: box for name, box in cut.items() if name in own}
            running = None if is_sparse else checksums
            return read_tensors(own, shards, verify=verify, checksums=running, cut=own_cut)

        first, second = run_all(read, [False, True])
        return first | second
    shares = {
        name: list(shares_of(wanted[name], cut[name], shards, verify))
        for name in sorted(cut, key=lambda name: (wanted[name].shard, wanted[name].offset))
        if wanted[name].dtype in dtypes.WIDTHS  # Where a string lies depends on all before it.
    }
    whole = {name: e for name, e in wanted.items() if name not in shares} if shares else wanted
    # Verifying must see the store's own bytes, and swapping changes them in place.
    is_cached = _is_small(whole, shares) and not (opaque or one_pass.active.get() or big_endian)
    plan = ReadPlan(shards, verify, big_endian, checksums, is_cached)
    try:
        for name, found in shares.items():
            add_box(plan, name, wanted[name], cut[name], found)
        _lay_out(plan, plan.add_views(whole) if mapped and not big_endian else whole, opaque)
        plan.run()
    except Exception as error:
        # The traceback would keep a model's worth of memory from whoever tries again.
        plan.discard()
        release_frames(error)
        raise
    for name, box in cut.items():
        if name not in shares:
            plan.arrays[name] = boxes.take(plan.arrays[name], box).copy()
        elif big_endian:
            arrays.swap_bytes(arrays.byte_view(plan.arrays[name]), wanted[name].dtype)
    return {name: plan.arrays[name] for name in wanted if name in plan.arrays}


def _is_small(whole: Mapping[str, TensorEntry], shares: Mapping[str, list[Share]]) -> bool:
    sizes = [window.size for own in shares.values() for share in own for window in share.windows]
    if len(whole) + len(sizes) > _CACHED_TENSORS:
        return False
    return sum(sizes) + sum(entry.size for entry in whole.values()) <= _CACHED_BYTES


def _is_checked_in_steps(entry: TensorEntry) -> bool:
    has_checksums = all(part.checksum is not None for part in stored_parts(entry))
    return has_checksums and entry.dtype != "string" and entry.size > transfer_budget() // 2


def _lay_out(plan: ReadPlan, wanted: Mapping[str, TensorEntry], opaque: bool) -> None:
    small = []
    for name, entry in wanted.items():
        if entry.size < _SMALL_BYTES and is_plain(entry):
            small.append((entry.shard, entry.offset, name, entry))
        elif opaque and entry.dtype not in dtypes.WIDTHS and entry.dtype != "string":
            plan.add_opaque(name, entry)
        elif opaque and _is_checked_in_steps(entry):
            plan.check_in_steps(name, entry)
        else:
            plan.add(name, entry)
    small.sort()
    slab: list[tuple[str, TensorEntry, int]] = []
    used = 0
    for _, _, name, entry in small:
        slab.append((name, entry, used))
        used += entry.size + -entry.size % ALIGNMENT
        if used >= _SLAB_BYTES:
            plan.add_slab(slab, used)
            slab, used = [], 0
    if slab:
        plan.add_slab(slab, used)


def _check_extents(wanted: Mapping[str, TensorEntry], shards: Mapping[int, Reader]) -> None:
    """Nothing is allocated for bytes that the files do not have."""
    sizes = {shard: reader.size for shard, reader in shards.items()}
    unclaimed = dict(sizes)
    for name, entry in wanted.items():
        parts = stored_parts(entry) if entry.pieces else (entry,)
        for dtype, shape, shard, offset, size, _, _, _ in parts:
            unclaimed[shard] -= size
            if size and offset + size > sizes[shard]:
                problem = (
                    f"truncated: the file needs {offset + size:,} bytes or more,"
                    f" and has {sizes[shard]:,}"
                )
            elif unclaimed[shard] < 0:
                problem = "the index gives its bytes to other tensors too"
            elif dtype == "string" and math.prod(shape) > size:
                problem = f"{math.prod(shape):,} strings can't fit in {size:,} bytes"
            else:
                continue
            raise tensor_error(name, DataLossError(problem), shards[shard].uri)
