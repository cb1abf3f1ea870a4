"""HDF5 objects through pyfive, with bounds on what a file can make it do.

pyfive is pure Python, so a damaged file can't crash the process, and each object can be read on
its own thread. It is given bytes only, so it can't open another file.
"""

from __future__ import annotations

import collections
import contextlib
import math
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy
from pyfive import btree, dataobjects, misc_low_level, p5t
from pyfive.core import UNDEFINED_ADDRESS
from pyfive.h5d import DatasetID

from tfio.core.errors import DataLossError, Error, UnimplementedError
from tfio.formats import arrays, dtypes, hdf5_chunks, limits
from tfio.formats.arrays import Array
from tfio.formats.entry import Shape, checked_shape
from tfio.formats.errors import LimitError
from tfio.formats.keras.legacy import Attribute

_COMPACT, _CONTIGUOUS, _CHUNKED, _VIRTUAL = range(4)
_SHARED_MESSAGE = 2
_STRING_REFERENCE_BYTES = 16
_NAME_BYTES = 1024
_LINK_COUNT_MESSAGE = 0x16
_TREE_HEADER_BYTES, _MOST_CHILDREN = 24, 32
_LINKS_LOST = "damaged: its table of links is incomplete"
_HEAP_ALIGNMENT = 8
_REREADS = 16
_UNWRITTEN = "its values were never written"
_NOT_FOLLOWED = "which tfio does not follow; copy the values into the file with h5py"
_REPACK = "rewrite the file with `h5repack -f NONE -l CONTI`"


class Group(NamedTuple):
    links: dict[str, int]
    attributes: dict[str, Attribute]


class Dataset(NamedTuple):
    address: int
    dtype: str
    shape: Shape
    stored: numpy.dtype[Any]  # an element as it lies in the file
    offset: int | None  # None unless the values are one run of bytes

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.stored.itemsize

    @property
    def is_plain(self) -> bool:
        """Whether the bytes in the file are those of the array."""
        return self.offset is not None and self.stored.isnative and self.dtype in dtypes.WIDTHS


class File:
    """One pass over some of a file's metadata. Threads may share it.

    `read(offset, size)` gives bytes within the file, and `expect(offsets)` may fetch ahead.
    """

    def __init__(
        self, size: int, read: Callable[[int, int], bytes], expect: Callable[[list[int]], None]
    ) -> None:
        self.size, self._read, self.expect = size, read, expect
        self._allowed = self._left = min(limits.INDEX_BYTES, (1 << 20) + 4 * size)
        self.heaps = _SharedHeaps()
        self.tree_owners: dict[int, int] = {}

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise DataLossError(f"damaged: its metadata points past the end, at byte {offset:,}")
        self._left -= max(size, 8)
        if self._left < 0:
            raise LimitError(f"its HDF5 metadata is past the limit of {self._allowed:,} bytes")
        return self._read(offset, size)

    def root(self) -> int:
        """The address of the root group."""
        with _as_damage():
            block = misc_low_level.SuperBlock(_Cursor(self), 0)
            if (end := block._contents["end_of_file_address"]) > self.size:
                raise DataLossError(f"truncated: it needs {end:,} bytes, and has {self.size:,}")
            return int(block.offset_to_dataobjects)

    def object_at(self, address: int) -> Group | Dataset:
        with _as_damage():
            header = _Header(self, address)
            if header.is_dataset:
                return _dataset(header)
            attributes = {key: _text(value) for key, value in header.get_attributes().items()}
            return Group(_links(header), attributes)

    def link_count(self, address: int) -> int:
        """How many links an object says that it has."""
        with _as_damage():
            header = _Header(self, address)
            for message in header.find_msg_type(_LINK_COUNT_MESSAGE):
                return int(header.unpack("<xI", message["offset_to_message"])[0])
            return int(header._header.get("object_reference_count", 1))

    def compact_values(self, dataset: Dataset) -> Array | None:
        """The stored elements, if the dataset's header holds them."""
        with _as_damage():
            storage = _storage(_Header(self, dataset.address))
            if storage.layout_class != _COMPACT:
                return None
            return numpy.frombuffer(storage._data, dataset.stored).reshape(dataset.shape)

    def chunk_layout(self, dataset: Dataset) -> hdf5_chunks.Layout:
        with _as_damage():
            header = _Header(self, dataset.address)
            storage = _storage(header)
            shape = checked_shape(storage.chunks)
            filters = [step["filter_id"] for step in storage.filter_pipeline or []]
            if unknown := [step for step in filters if step not in hdf5_chunks.FILTERS]:
                problem = f"it is compressed with HDF5 filter {unknown[0]}, not gzip; {_REPACK}"
                raise UnimplementedError(problem)
            if header._chunk_address == UNDEFINED_ADDRESS:
                raise DataLossError(_UNWRITTEN)
            padded = [-(-n // step) * step for n, step in zip(dataset.shape, shape, strict=True)]
            size = math.prod(padded) * dataset.stored.itemsize
            if size > limits.DEFLATE_EXPANSION * self.size:
                raise DataLossError(f"the file is too small for its chunks of {size:,} bytes")
            return hdf5_chunks.Layout(
                shape, dataset.stored.itemsize, filters, header._chunk_address
            )

    def chunks(
        self, dataset: Dataset, layout: hdf5_chunks.Layout, rows: range
    ) -> Iterator[hdf5_chunks.Chunk]:
        """The chunks that hold `rows`."""
        total = 0
        for chunk in layout.chunks(self.read, dataset.shape, rows):
            total += chunk.size
            if max(total, chunk.offset + chunk.size) > self.size:
                raise DataLossError("its chunks do not fit in the file")
            yield chunk

    def strings(self, dataset: Dataset, stored: Array) -> Array:
        """The bytes objects that a string dataset's stored elements stand for."""
        if stored.dtype.kind == "S":
            return arrays.string_array(arrays.strings_of(stored), stored.shape)
        with _as_damage():
            header, references = _Header(self, dataset.address), stored.tobytes()
            places = range(0, len(references), _STRING_REFERENCE_BYTES)
            found = [header._vlen_size_and_data(references, at)[1] or b"" for at in places]
        return arrays.string_array(found, stored.shape)


class _Cursor:
    """The file object for reading one HDF5 object."""

    closed = False

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0
        self._visits: collections.Counter[int] = collections.Counter()

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position
        self._visits[position] += 1
        if self._visits[position] > _REREADS:
            raise DataLossError(f"damaged: its metadata has a cycle at byte {position:,}")

    def read(self, size: int) -> bytes:
        if size < 0:
            raise DataLossError("damaged: its metadata has a negative size")
        self._position += size
        return self._file.read(self._position - size, size)


class _SharedHeaps(dict[int, Any]):
    def __setitem__(self, address: int, heap: Any) -> None:
        heap.heap_data += bytes(16)  # pyfive 1.0 reads past a heap that is full
        len(heap.objects)  # pyfive fills this on first use, which no other thread may see half done
        super().__setitem__(address, heap)


class _Names(misc_low_level.Heap):  # type: ignore[misc]
    def get_object_name(self, offset: int) -> bytes:
        name: bytes = super().get_object_name(offset)
        limits.check("the length of a name", len(name), _NAME_BYTES)
        return name

    def in_use(self) -> set[int]:
        """The offsets of the names. The first is empty, and free space is in a linked list."""
        free, at = {}, self._contents["offset_to_free_list"]
        while _HEAP_ALIGNMENT <= at < len(self.data) and at not in free:
            following, free[at] = struct.unpack_from("<QQ", self.data, at)
            at = following
        used, at = set(), _HEAP_ALIGNMENT
        while at < len(self.data):
            if at not in free and self.data[at]:
                used.add(at)
            length = free.get(at) or len(self.get_object_name(at)) + 1
            at += length + -length % _HEAP_ALIGNMENT
        return used


class _Header(dataobjects.DataObjects):  # type: ignore[misc]
    def __init__(self, file: File, address: int) -> None:
        self._file = file
        super().__init__(_Cursor(file), address)
        self._global_heaps = file.heaps

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack_from(layout, self.msg_data, offset)

    def _parse_attribute_msg(self, buffer: bytes, offset: int) -> Any:
        try:
            return super()._parse_attribute_msg(buffer, offset)
        except NotImplementedError:  # Keras writes no attribute of such a kind.
            return "", None

    def _attr_value(self, ptype: Any, buffer: bytes, count: int, offset: int) -> Any:
        """Read only text, and not at whatever size an array declares."""
        if not isinstance(ptype, p5t.P5StringType) or count > len(buffer):
            return [None]
        return super()._attr_value(ptype, buffer, count, offset)

    def _iter_links_btree_v1(self, tree: int, heap: int) -> Iterator[tuple[str, Any]]:
        """As in pyfive, but the tables of a large group are fetched together, and checked.

        Nothing here has a checksum. A count that is too low would hide links without a trace, but
        for what the group's other structures say.
        """
        if self._file.tree_owners.setdefault(tree, self.offset) != self.offset:
            raise DataLossError("damaged: two groups have the same table of links")
        nodes = btree.BTreeV1Groups(self.fh, tree).all_nodes
        self._file.expect([address for node in nodes[0] for address in node["addresses"]])
        names, unlinked = _Names(self.fh, heap), set()
        if any(self._file.read(*span).strip(b"\0") for span in _spare_children(tree, nodes)):
            unlinked = names.in_use()
        for node in nodes[0]:
            for address, last in zip(node["addresses"], node["keys"][1:], strict=True):
                table = misc_low_level.SymbolTable(self.fh, address)
                table.assign_name(names)
                offsets = [entry["link_name_offset"] for entry in table.entries]
                links = table.get_links(names)
                if offsets[-1:] != [last] or len(links) < len(offsets):
                    raise DataLossError(_LINKS_LOST)
                unlinked.difference_update(offsets)
                yield from links.items()
        if unlinked:
            raise DataLossError(_LINKS_LOST)


def _spare_children(root: int, nodes: dict[int, list[Any]]) -> Iterator[tuple[int, int]]:
    """Where each node of a group's B-tree would have one more child. HDF5 leaves zeros there."""
    addresses = [root]
    for level in sorted(nodes, reverse=True):
        for address, node in zip(addresses, nodes[level], strict=True):
            if (count := node["entries_used"]) < _MOST_CHILDREN:
                yield address + _TREE_HEADER_BYTES + 16 * count + 8, 8
        addresses = [child for node in nodes[level] for child in node["addresses"]]


def _text(value: object) -> Attribute:
    if isinstance(value, numpy.ndarray):
        return [text for item in value.flat if isinstance(text := _text(item), str)]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else None


def _links(header: _Header) -> dict[str, int]:
    if not any(
        header.find_msg_type(kind)
        for kind in (dataobjects.SYMBOL_TABLE_MSG_TYPE, dataobjects.LINK_INFO_MSG_TYPE)
    ):
        kinds = {message["type"] for message in header.msgs}
        if (
            dataobjects.DATATYPE_MSG_TYPE in kinds
            and dataobjects.DATA_STORAGE_MSG_TYPE not in kinds
        ):
            return {}  # a named datatype, which holds no values
        raise DataLossError("damaged: it is neither a group nor a dataset")
    try:
        pairs = list(header.iter_links())
    except AssertionError:  # which is how pyfive refuses an external link, too
        if header.find_msg_type(dataobjects.SYMBOL_TABLE_MSG_TYPE):  # which can't hold one
            raise
        raise UnimplementedError(f"it has an external link, {_NOT_FOLLOWED}") from None
    links = dict(pairs)
    if len(links) < len(pairs):
        raise DataLossError("damaged: two links have the same name")
    for name, target in pairs:
        limits.check("the length of a name", len(name), _NAME_BYTES)
        if not isinstance(target, int):
            raise UnimplementedError(f"{name!r} is a soft link, {_NOT_FOLLOWED}")
    return links


def _storage(header: _Header) -> Any:
    try:
        return DatasetID(header, noindex=True)
    except RuntimeError as error:
        problem = f"its chunks have the index of HDF5 1.10, which Keras does not write; {_REPACK}"
        raise UnimplementedError(problem) from error


def _dataset(header: _Header) -> Dataset:
    message, layout, properties = header.get_id_storage_params()
    if layout > _VIRTUAL:
        raise DataLossError("damaged: its kind of storage is unknown")
    if header.find_msg_type(dataobjects.DATATYPE_MSG_TYPE)[0]["flags"] & _SHARED_MESSAGE:
        raise UnimplementedError("it has a named datatype; write it again with a plain one")
    if layout == _VIRTUAL or header.find_msg_type(dataobjects.EXTERNAL_DATA_FILES_MSG_TYPE):
        raise UnimplementedError(f"it is virtual or has external storage, {_NOT_FOLLOWED}")
    shape = (0,) if header.shape is None else checked_shape(header.shape)
    dtype, stored = _dtype(header.ptype)
    dataset = Dataset(header.offset, dtype, shape, stored, 0)
    # Messages of version 3 and later hold the size as well.
    is_sized = layout == _CONTIGUOUS and header.msg_data[message] >= 3
    if is_sized and dtype in dtypes.WIDTHS and header.unpack("<8xQ", properties)[0] != dataset.size:
        raise DataLossError(f"damaged: its stored size is not that of {dtype} {shape}")
    if not dataset.size:
        return dataset
    offset = _storage(header).data_offset if layout == _CONTIGUOUS else None
    if offset == UNDEFINED_ADDRESS:
        raise DataLossError(_UNWRITTEN)
    return dataset._replace(offset=offset)


def _dtype(ptype: Any) -> tuple[str, numpy.dtype[Any]]:
    if isinstance(ptype, p5t.P5VlenStringType):
        return "string", numpy.dtype(f"V{_STRING_REFERENCE_BYTES}")
    if isinstance(ptype, p5t.P5OpaqueType):
        # HDF5 has no bfloat16, and only some versions of Keras label it.
        name = "bfloat16" if ptype.size == 2 else f"opaque{8 * ptype.size}"
        return name, numpy.dtype(f"V{ptype.size}")
    stored = numpy.dtype(ptype.dtype.str)
    if not stored.itemsize or stored.hasobject:
        raise UnimplementedError("its elements are sequences, which are not tensors")
    if isinstance(ptype, p5t.P5EnumType) and ptype.mapping == {"FALSE": 0, "TRUE": 1}:
        return "bool" if stored.itemsize == 1 else stored.name, stored
    return "string" if stored.kind == "S" else stored.name, stored


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    """pyfive has no error for damage: it fails wherever a bad value is first used."""
    try:
        yield
    except (Error, MemoryError, ImportError):
        raise
    except NotImplementedError as error:
        problem = f"it uses a feature of HDF5 that tfio does not read ({str(error)[:200]})"
        raise UnimplementedError(f"{problem}; h5py may read it") from error
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".removesuffix(": ")[:200]
        raise DataLossError(f"damaged, or not HDF5 as Keras writes it ({reason})") from error
