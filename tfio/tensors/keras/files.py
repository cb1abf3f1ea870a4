"""Opening the files of a Keras model: a zip, an HDF5 file, or an index with its shards."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from tfio.core.errors import DataLossError, UnimplementedError
from tfio.core.uri import basename, join
from tfio.formats import limits, names
from tfio.formats.keras import CONFIG, WEIGHTS, WEIGHTS_IN_ZIP, container, has_user_block
from tfio.formats.keras.index import decode_index
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_all
from tfio.tensors.archives.filesystem import root_of
from tfio.tensors.archives.members import Member, members
from tfio.tensors.keras.volume import Volume
from tfio.tensors.pins import Pin, confirm, unless_replaced
from tfio.tensors.probes import Probes, errors_name, named_beside, read_whole, split_query


class Files(NamedTuple):
    volumes: list[Volume]
    config: Callable[[], bytes | None] = lambda: None
    is_zip: bool = False
    weight_map: dict[str, list[int]] | None = None  # for an index, the volumes that hold each group


class Location(Protocol):
    """A `Match`, which can't be imported from here, since the layouts import this package."""

    @property
    def uri(self) -> str: ...

    @property
    def probes(self) -> Probes: ...


def open_files(location: Location) -> Files:
    file = location.probes.open(location.uri)
    file.skip_checksum()
    with errors_name(file.uri):
        if container(file.read) == "zip":
            return _zipped(file)
        if file.read(0, 8).lstrip()[:1] in (b"{", b""):
            return _sharded(file)
    if basename(split_query(file.uri)[0]) != WEIGHTS:
        return Files([_whole(file)])

    def config() -> bytes | None:
        found = location.probes.get(named_beside(file.uri, CONFIG))
        return read_whole(found, limits.JSON_BYTES) if found else None

    return Files([_whole(file)], config)


def check_other_members(file: Reader) -> None:
    """Check the CRC of all that a zip holds besides the weights."""
    for member in members(file, "zip"):
        if member.name not in WEIGHTS_IN_ZIP:
            for _ in member.chunks():
                pass


def _whole(file: Reader) -> Volume:
    file.skip_checksum()
    if container(file.read) != "hdf5":
        if has_user_block(file.read, file.size):
            problem = "the HDF5 file has a user block; remove it with `h5unjam`"
            raise UnimplementedError(problem, file.uri)
        raise DataLossError("damaged: it does not begin as an HDF5 file does", file.uri)
    return Volume(file, 0, file.size)


def _zipped(file: Reader) -> Files:
    found = {member.name: member for member in members(file, "zip")}
    weights = next((found[name] for name in WEIGHTS_IN_ZIP if name in found), None)
    if weights is None and "model.weights.npz" in found:
        raise UnimplementedError("its weights are pickled; save them with weights_format='h5'")
    if weights is None:
        raise DataLossError(f"the zip has no {WEIGHTS}")

    def config() -> bytes | None:
        return found[CONFIG].read(limits.JSON_BYTES) if CONFIG in found else None

    return Files([_member_volume(file, weights)], config, is_zip=True)


def _member_volume(file: Reader, member: Member) -> Volume:
    if member.start:
        return Volume(file, member.start(), member.size, member.crc)
    # HDF5 needs random access, so it is inflated to a temporary file, which checks its CRC.
    root = root_of(file.uri)
    archive = root.archive(file)
    archive.prepare(member.name)
    return _whole(Reader.open(join(root.uri, member.name)))


def _sharded(index: Reader) -> Files:
    text = read_whole(index, limits.JSON_BYTES)
    weight_map = decode_index(text)
    shards = sorted({name for listed in weight_map.values() for name in listed})
    limits.check("the number of shards", len(shards), limits.SHARDS)
    uris = [named_beside(index.uri, names.checked_relative("shard", name)) for name in shards]
    pins = [Pin.of(index, text)]
    with unless_replaced(pins):
        volumes = run_all(lambda uri: _whole(Reader.open(uri)), uris)
    confirm(pins)
    numbers = {name: number for number, name in enumerate(shards)}
    return Files(
        volumes, weight_map={path: [numbers[n] for n in weight_map[path]] for path in weight_map}
    )
