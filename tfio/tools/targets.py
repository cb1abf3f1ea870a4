"""The formats that `convert` writes: what each can hold, and how it is written."""

from __future__ import annotations

import re
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy

from tfio.core.errors import FailedPreconditionError, InvalidArgumentError
from tfio.core.uri import basename, may_be_file, parent
from tfio.formats import arrays, bundle, dtypes, safetensors
from tfio.formats.arrays import Array
from tfio.formats.names import is_text, stays_inside
from tfio.io import files
from tfio.io.write import file_objects
from tfio.tensors.probes import split_query
from tfio.tools.contents import RECORDS
from tfio.writing import commit, switch
from tfio.writing.replacement import prepare_folder
from tfio.writing.save import save_checkpoint
from tfio.writing.save_safetensors import Crcs, Load, Specs, generate
from tfio.writing.suffixes import is_prefix

PARQUET = "parquet"
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zlib": "zlib", "zz": "zlib"}
_RECORD_ENDINGS = ("tfrecord", "tfrecords", "tfrec", "tfr", "record", "records")
_DATA_NAME = re.compile(
    r"(?s).*?(\.(?P<ending>7z|[a-z]+\d?))?(-\d+(-of-\d+)?)?(\.(?P<packed>gz|gzip|zlib|zz))?"
)


@dataclass(frozen=True)
class Tensors:
    specs: Specs
    load: Load
    metadata: Mapping[str, str]
    crcs: Crcs | None  # for a format that needs checksums before the values, if they can be had


class Target(ABC):
    name: ClassVar[str]
    holds_metadata: ClassVar[bool] = False

    @abstractmethod
    def holds_dtype(self, dtype: str) -> bool: ...

    @abstractmethod
    def holds_name(self, name: str, others: Collection[str]) -> bool: ...

    @abstractmethod
    def write(self, uri: str, tensors: Tensors) -> str:
        """Write the tensors one at a time, and return the URI."""


class _Checkpoint(Target):
    name = "checkpoint"

    def holds_dtype(self, dtype: str) -> bool:
        known = dtypes.BY_NAME.get(dtype)
        return known is not None and known.number is not None and dtype not in dtypes.OPAQUE

    def holds_name(self, name: str, others: Collection[str]) -> bool:
        return name[:1] not in ("", "\0")

    def write(self, uri: str, tensors: Tensors) -> str:
        def pair(array: Array, name: str) -> tuple[str, Array]:
            dtype = tensors.specs[name][0]
            return name, array.view([(dtype, array.dtype)]) if dtype[0] == "q" else array

        # The arrays come first, so that `map` runs their generator to its end.
        return save_checkpoint(uri, map(pair, tensors.load(list(tensors.specs)), tensors.specs))


class _Safetensors(Target):
    name = "safetensors"
    holds_metadata = True

    def holds_dtype(self, dtype: str) -> bool:
        return safetensors.can_hold(dtype.removeprefix("q"))  # as plain integers

    def holds_name(self, name: str, others: Collection[str]) -> bool:
        return safetensors.can_name(name)

    def write(self, uri: str, tensors: Tensors) -> str:
        specs = tensors.specs.items()
        plain = {name: (dtype.removeprefix("q"), shape) for name, (dtype, shape) in specs}
        file = generate(plain, tensors.load, tensors.metadata, tensors.crcs)
        commit.replace(parent(uri), {basename(uri): file})
        return uri


class _Npz(Target):
    name = "npz"

    def holds_dtype(self, dtype: str) -> bool:
        # Strings would need pickling, and NumPy reads other libraries' dtypes back as raw bytes.
        return dtype in dtypes.WIDTHS and arrays.numpy_dtype(dtype).type.__module__ == "numpy"

    def holds_name(self, name: str, others: Collection[str]) -> bool:
        shadowed = name.endswith(".npy") and name.removesuffix(".npy") in others
        return is_text(name) and stays_inside(name + ".npy") and not shadowed

    def write(self, uri: str, tensors: Tensors) -> str:
        if files.stat_if_visible(index := uri + bundle.INDEX_SUFFIX):
            problem = "this checkpoint would be loaded instead of the new file; remove it first"
            raise FailedPreconditionError(problem, index)
        prepare_folder(parent(uri))
        switch.finish_pending(parent(uri))
        loaded = iter(tensors.load(list(tensors.specs)))
        with file_objects.open(uri, "wb") as file, zipfile.ZipFile(file, "w") as archive:
            for name in tensors.specs:
                with archive.open(zipfile.ZipInfo(name + ".npy"), "w", force_zip64=True) as member:
                    numpy.lib.format.write_array(member, next(loaded), allow_pickle=False)
            next(loaded, None)  # The end of the source may yet show damage.
        return uri


CHECKPOINT = _Checkpoint()


def target_named(uri: str) -> Target:
    """The format that a name asks for."""
    named = (
        target for target in (_Safetensors(), _Npz()) if uri.lower().endswith("." + target.name)
    )
    return next(named, CHECKPOINT)


def target_for(uri: str) -> Target:
    """The same, if a model can be written there."""
    found = target_named(uri)
    is_usable = is_prefix(uri) if found is CHECKPOINT else may_be_file(uri)
    if not is_usable or _is_folder(uri):
        expected = "NAME.safetensors, NAME.npz or a checkpoint prefix such as run/ckpt-1"
        raise InvalidArgumentError(f"the source is a model, so expected {expected}", uri)
    return found


class DataTarget(NamedTuple):
    """Parquet or a record file."""

    name: str
    compression: str | None = None


def data_target_named(uri: str) -> DataTarget | None:
    """Record files often have no extension, as in `train-00000-of-00008`."""
    parts = _DATA_NAME.fullmatch(basename(split_query(uri)[0]).lower())
    if not (parts and may_be_file(uri)):
        return None
    ending, packed = parts["ending"], parts["packed"]
    if ending in _COMPRESSIONS and not packed:  # There is nothing before it.
        ending, packed = None, ending
    if ending == PARQUET and not packed:
        return DataTarget(PARQUET)
    if ending in (None, *_RECORD_ENDINGS):
        return DataTarget(RECORDS, _COMPRESSIONS.get(packed))
    return None


def data_target_for(uri: str) -> DataTarget:
    """The format that a name asks for, if the source is records or Parquet."""
    if (found := data_target_named(uri)) is None or _is_folder(uri):
        raise InvalidArgumentError(
            "the source holds records, so expected NAME.parquet, NAME.tfrecord or NAME.tfrecord.gz",
            uri,
        )
    return found


def _is_folder(uri: str) -> bool:
    occupant = files.stat_if_visible(uri)
    return bool(occupant and occupant.is_directory)
