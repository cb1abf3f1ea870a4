"""What every checkpoint format gives to the code above it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar

from tfio.formats.entry import Piece, TensorEntry

if TYPE_CHECKING:
    from tfio.formats.arrays import Array
    from tfio.tensors.boxes import Box


class TensorSource(ABC):
    """An open checkpoint. It is thread-safe, and pickles pinned to its version.

    Names given to it are distinct, and among its `entries`.
    """

    uri: str
    entries: dict[str, TensorEntry]
    reads_rows: ClassVar[bool] = True  # whether `read_boxes` fetches less than the whole tensor
    has_checksums = True  # of its own, as opposed to only the store's
    opens_shards_late: ClassVar[bool] = False  # so that one may turn out missing or short
    metadata: Mapping[str, str] = MappingProxyType({})
    optimizer_slots: frozenset[str] = frozenset()  # where the format tells, and names do not
    mapped = False  # whether to give views of the files, where the format allows that
    big_endian = False  # as stored, which is what the checksums cover

    @abstractmethod
    def shard_files(self) -> dict[int, str]:
        """The files that hold the values, by `TensorEntry.shard`. Numbers may be skipped."""

    def data_files(self) -> list[str]:
        """The files that hold the values, in order."""
        return list(self.shard_files().values())

    def files_without_checksums(self) -> dict[int, str]:
        """Those of `shard_files` that only the store's checksum can cover."""
        return {} if self.has_checksums else self.shard_files()

    def index_file(self) -> str | None:
        """The file that makes the data files loadable, if the format has one apart."""
        return None

    def require_shards(self) -> None:
        """Raise unless every shard is there and long enough, if opening has not shown that."""
        return None

    @abstractmethod
    def read_boxes(self, wanted: Mapping[str, Box | None], verify: bool) -> dict[str, Array]:
        """A box of each tensor, or for None all of it, in one parallel fetch. No box is empty."""

    def read(self, names: Sequence[str], verify: bool) -> dict[str, Array]:
        return self.read_boxes(dict.fromkeys(names), verify)

    def variable_names(self) -> dict[str, str]:
        """The names that the saving program gave the tensors, if the format keeps them apart."""
        return {}

    def for_one_pass(self) -> TensorSource:
        """The same files, for several reads whose bytes are to be checked together."""
        return self

    def verify(self, names: Sequence[str]) -> None:
        """Raise at the first damage in these tensors, which need have no array form."""
        self.read(names, verify=True)

    def verify_piece(self, name: str, piece: Piece) -> None:
        """The same for one piece of a partitioned tensor, in the formats that have those."""
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None: ...
