"""Listing the datasets of an HDF5 file, and reading those that are not plain runs of bytes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy

from tfio.core.errors import DataLossError, Error, UnimplementedError
from tfio.formats import arrays, hdf5, hdf5_chunks, limits
from tfio.formats.arrays import Array
from tfio.formats.checksum import Bytes
from tfio.formats.entry import TensorEntry, tensor_error
from tfio.io.read.ranges import Range, read_ranges
from tfio.io.runtime.buffers import allocate
from tfio.io.runtime.pool import run_all
from tfio.tensors import boxes
from tfio.tensors.boxes import Box
from tfio.tensors.keras.volume import Download, MetadataCache, Volume
from tfio.tensors.reading import read_tensors

_BATCH_BYTES, _BATCH_CHUNKS = 32 << 20, 4096


class Listing(NamedTuple):
    datasets: dict[str, hdf5.Dataset]
    groups: dict[str, hdf5.Group]  # The root's path is "".


def metadata_of(volume: Volume) -> hdf5.File:
    blocks = MetadataCache(volume)
    return hdf5.File(volume.size, blocks.read, blocks.expect)


def root_group(file: hdf5.File) -> hdf5.Group:
    if not isinstance(root := file.object_at(file.root()), hdf5.Group):
        raise DataLossError("damaged: its root is not a group")
    return root


def list_all(volume: Volume, file: hdf5.File) -> Listing:
    """Walk the tree a level at a time, since each step is a round trip."""

    def visit(link: tuple[str, int]) -> hdf5.Group | hdf5.Dataset:
        try:
            return file.object_at(link[1])
        except Error as error:
            raise type(error)(f"{link[0] or '/'!r}: {error.message}", error.uri) from error

    listing, level = Listing({}, {}), [("", file.root())]
    seen = {level[0][1]}
    while level:
        found = run_all(visit, level, None if volume.file.source.is_remote else 1)
        parents, level = zip(level, found, strict=True), []
        for (path, _), item in parents:
            if path in listing.datasets or path in listing.groups:
                raise DataLossError(f"damaged: two objects have the path {path!r}")
            if isinstance(item, hdf5.Dataset):
                listing.datasets[path] = item
                continue
            listing.groups[path] = item
            for name, address in item.links.items():
                child = f"{path}/{name}" if path else name
                limits.check("the length of a path", len(child), limits.PATH_LENGTH)
                if not name or "/" in name:
                    raise DataLossError(f"damaged: {child!r} is not a valid path")
                if address in seen and file.link_count(address) > 1:
                    problem = f"{child!r} is a second link to an object, which tfio does not follow"
                    raise UnimplementedError(f"{problem}; make it a copy with h5py")
                if address in seen:
                    raise DataLossError(f"damaged: {child!r} links to another path's object")
                seen.add(address)
                level.append((child, address))
        limits.check("the number of groups and datasets", len(seen), limits.TENSORS)
    _check_extents(listing.datasets, volume.size)
    return listing


def _check_extents(datasets: dict[str, hdf5.Dataset], size: int) -> None:
    end = 0
    runs = [(d.offset, d.size, path) for path, d in datasets.items() if d.offset is not None]
    for offset, length, path in sorted(run for run in runs if run[1]):
        if offset < end or (end := offset + length) > size:
            problem = "its bytes lie beyond the file, or in another tensor"
            raise tensor_error(path, DataLossError(problem))
    total = sum(dataset.size for dataset in datasets.values())
    if total > limits.DEFLATE_EXPANSION * size:
        problem = f"its tensors' {total:,} bytes can't fit in it, so some were never written"
        raise DataLossError(problem)


def decode(volume: Volume, file: hdf5.File, dataset: hdf5.Dataset, cut: Box | None) -> Array:
    """Read a dataset of any kind, or a box of it."""
    dtype = arrays.numpy_dtype(dataset.dtype)
    box = boxes.whole(dataset.shape) if cut is None else cut
    shape, width = boxes.shape_of(box), dataset.stored.itemsize
    size, offset = math.prod(shape) * width, volume.start + (dataset.offset or 0)
    stored: Array
    if not size or (dataset.offset is not None and cut is None):
        stored = numpy.ndarray(shape, dataset.stored, data := allocate(size))
        read_ranges([(volume.file, [Range(offset, data)])])
    elif dataset.offset is not None:  # as a tensor with one more axis, for an element's bytes
        entry = TensorEntry("uint8", (*dataset.shape, width), 0, offset, dataset.size)
        found = read_tensors(
            {"": entry}, {0: volume.file}, verify=False, cut={"": (*box, range(width))}
        )
        stored = numpy.ndarray(shape, dataset.stored, arrays.byte_view(found[""]))
    elif (compact := file.compact_values(dataset)) is not None:
        stored = numpy.ndarray(shape, dataset.stored, allocate(size))
        stored[...] = boxes.take(compact, box)
    else:
        layout = file.chunk_layout(dataset)
        stored = numpy.ndarray(shape, dataset.stored, allocate(size))
        chunks = file.chunks(dataset, layout, range(box[0][0], box[0][-1] + 1))
        if cut is not None:
            chunks = (chunk for chunk in chunks if boxes.overlap(box, chunk.start, layout.shape))
        _read_chunks(volume, chunks, functools.partial(_place, layout, stored, box))
    if dataset.dtype == "string":
        return file.strings(dataset, stored)
    if not dataset.stored.isnative:
        stored.byteswap(inplace=True)
    return stored.view(dtype)


def check(volume: Volume, file: hdf5.File, dataset: hdf5.Dataset) -> None:
    """Raise if a dataset does not decode. Only a few pieces of its chunks are held at a time."""
    if dataset.dtype == "string":
        decode(volume, file, dataset, None)
    elif dataset.offset is None and file.compact_values(dataset) is None:
        layout = file.chunk_layout(dataset)

        def discard(chunk: hdf5_chunks.Chunk, pieces: Iterable[Bytes]) -> None:
            for _ in layout.decode(chunk, pieces)[0]:
                pass

        _read_chunks(volume, file.chunks(dataset, layout, range(dataset.shape[0])), discard)


def _read_chunks(
    volume: Volume,
    chunks: Iterable[hdf5_chunks.Chunk],
    use: Callable[[hdf5_chunks.Chunk, Iterable[Bytes]], None],
) -> None:
    """Small chunks are fetched and used in parallel, and a large one in steps."""

    def read(ranges: list[Range]) -> None:
        read_ranges([(volume.file, ranges)])
        if isinstance(download := volume.file.source, Download):  # whose chunks are each read once
            start = end = 0
            for offset, buffer, _ in ranges:
                if offset != end:
                    download.release(start, end)
                    start = offset
                end = offset + len(buffer)
            download.release(start, end)

    def steps(chunk: hdf5_chunks.Chunk) -> Iterator[Bytes]:
        for at in range(0, chunk.size, _BATCH_BYTES):
            data = allocate(min(_BATCH_BYTES, chunk.size - at))
            read([Range(volume.start + chunk.offset + at, data)])
            yield from _pieces(data)

    batch: list[Range] = []
    held = 0
    for chunk in chunks:
        if chunk.size > _BATCH_BYTES:
            use(chunk, steps(chunk))
            continue
        data = memoryview(bytearray(chunk.size))
        done = functools.partial(use, chunk, _pieces(data))
        if chunk.size:
            batch.append(Range(volume.start + chunk.offset, data, done))
        else:
            done()
        if (held := held + chunk.size) > _BATCH_BYTES or len(batch) == _BATCH_CHUNKS:
            read(batch)
            batch, held = [], 0
    read(batch)


def _pieces(data: memoryview) -> Iterator[Bytes]:
    step = hdf5_chunks.PIECE_BYTES
    return (data[at : at + step] for at in range(0, len(data), step))


def _place(
    layout: hdf5_chunks.Layout,
    target: Array,
    box: Box,
    chunk: hdf5_chunks.Chunk,
    stored: Iterable[Bytes],
) -> None:
    """Copy a chunk's rows as they are decoded, into the `target` that holds `box`."""
    pieces, is_shuffled = layout.decode(chunk, stored)
    height, *others = layout.shape
    width = 1 if is_shuffled else layout.itemsize  # of the bytes of an element that lie together
    row_bytes = math.prod(others) * width
    target_bytes = target.reshape(*target.shape, 1).view(numpy.uint8)
    held, position = bytearray(), 0
    for piece in pieces:
        held += piece
        while len(held) >= row_bytes:
            plane, row = divmod(position, height)
            count = min(len(held) // row_bytes, height - row)
            values = numpy.frombuffer(held[: count * row_bytes], numpy.uint8)
            del held[: count * row_bytes]
            position += count
            start = (chunk.start[0] + row, *chunk.start[1:])
            if found := boxes.overlap(box, start, (count, *others)):
                values = boxes.take(values.reshape(count, *others, width), found[1])
                target_bytes[(*found[0], slice(plane, plane + width))] = values
