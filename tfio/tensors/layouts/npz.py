"""NumPy's .npz: a zip of .npy files. Nothing is ever unpickled."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

from tfio.core.errors import DataLossError, Error, UnimplementedError
from tfio.core.uri import join
from tfio.formats import dtypes
from tfio.formats.entry import TensorEntry, checked_shape, tensor_error
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_all
from tfio.tensors import zips
from tfio.tensors.layouts.base import Layout, Match, Model, Search, Stage, ending_in
from tfio.tensors.probes import Probes
from tfio.tensors.source import TensorSource

if TYPE_CHECKING:
    from tfio.formats.arrays import Array
    from tfio.tensors.boxes import Box

_STEP_BYTES = 8 << 20


class NpzLayout(Layout):
    name = "npz"
    secondary = True

    def match_content(self, file: Reader, probes: Probes) -> Match | None:
        if file.read(0, 2) != b"PK":
            return None
        names = []
        with contextlib.suppress(DataLossError):
            names = [member.filename for member in zips.members(file)]
        is_array = [name.endswith(".npy") for name in names]
        if file.uri.endswith(".npz"):  # An empty or damaged one is known only by its name.
            is_npz = not names or any(is_array)
        else:
            is_npz = bool(names) and all(is_array)
        return Match(self, file.uri, probes) if is_npz else None

    def match_listing(self, search: Search, names: Collection[str]) -> list[Match]:
        return [Match(self, join(search.uri, n), search.probes) for n in ending_in(".npz", names)]

    def usual_suffix(self, match: Match) -> str:
        return ".npz"

    def models(self, names: Collection[str]) -> list[Model]:
        return [Model(name, Stage.SINGLE, [name]) for name in ending_in(".npz", names)]

    def open(self, match: Match) -> TensorSource:
        return NpzSource(match.probes.open(match.uri))


LAYOUT = NpzLayout()


class NpzSource(TensorSource):
    """The zip's CRC-32 of an array is always checked, so all of it is read even for a box."""

    reads_rows = False

    def __init__(self, file: Reader) -> None:
        self.uri, self._file = file.uri, file
        members = {m.filename.removesuffix(".npy"): m for m in zips.members(file) if not m.is_dir()}
        self._members = dict(sorted(members.items()))
        self.entries = dict(zip(self._members, run_all(self._describe, self._members), strict=True))

    def shard_files(self) -> dict[int, str]:
        return {0: self.uri}

    def read_boxes(self, wanted: Mapping[str, Box | None], verify: bool) -> dict[str, Array]:
        arrays = run_all(lambda name: self._read(name, wanted[name]), wanted)
        return dict(zip(wanted, arrays, strict=True))

    def verify(self, names: Sequence[str]) -> None:
        for name in names:
            with self._open(name) as (member, *_):
                while member.read(_STEP_BYTES):
                    pass

    def close(self) -> None:
        self._file.close()

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, Any]]:
        """An array's bytes, its shape, whether it is in Fortran order, and its dtype."""
        from numpy.lib import format as npy

        try:
            with zips.as_damage(self._file):
                member = zips.open_member(self._file, self._members[name])
                is_first = npy.read_magic(member) == (1, 0)
                read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
                yield member, *read_header(member)
        except Error as error:
            raise tensor_error(name, error, self.uri) from error

    def _describe(self, name: str) -> TensorEntry:
        info = self._members[name]
        with self._open(name) as (member, shape, _, dtype):
            size = info.file_size - member.tell()
            count = math.prod(checked_shape(shape))
            if not dtype.hasobject and (size != count * dtype.itemsize or count > size):
                raise DataLossError(f"{dtype} {shape} does not take {size:,} bytes")
        kind = "string" if dtype.kind in "SU" else dtype.name
        return TensorEntry(kind, shape, 0, info.header_offset, size)

    def _read(self, name: str, box: Box | None) -> Array:
        from tfio.formats import arrays
        from tfio.tensors import boxes

        entry = self.entries[name]
        with self._open(name) as (member, shape, is_fortran, dtype):
            if entry.dtype != "string" and entry.dtype not in dtypes.WIDTHS:
                raise UnimplementedError(f"tfio does not read the dtype {dtype}")
            order = -1 if is_fortran else 1  # Its bytes are then those of its transpose.
            box = (boxes.whole(shape) if box is None else box)[::order]
            array = boxes.empty(boxes.shape_of(box), dtype)
            for start in range(0, entry.size, _STEP_BYTES):
                data = memoryview(member.read(_STEP_BYTES))
                if len(data) != min(_STEP_BYTES, entry.size - start):
                    raise DataLossError("it has fewer bytes than the zip's directory says")
                boxes.place(array, box, shape[::order], data, start)
            array = array.T if is_fortran else array
            if entry.dtype == "string":
                return arrays.string_array(arrays.strings_of(array), array.shape)
        if is_fortran or not dtype.isnative:
            plain = boxes.empty(array.shape, dtype.newbyteorder("="))
            plain[...] = array
            return plain
        return array
