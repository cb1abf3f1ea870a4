"""Keras: a `.keras` zip or folder, an HDF5 file, or HDF5 shards with a JSON index."""

from __future__ import annotations

import contextlib
import importlib.util
import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from tfio.core.errors import DataLossError, NotFoundError
from tfio.core.uri import join
from tfio.formats.errors import MissingPackageError
from tfio.formats.keras import CONFIG, WEIGHTS, WEIGHTS_IN_ZIP, container, has_user_block
from tfio.io.read.reader import Reader
from tfio.tensors import zips
from tfio.tensors.foreign import naming_formats
from tfio.tensors.layouts.base import (
    Checker,
    Layout,
    Match,
    Model,
    Search,
    Stage,
    ending_in,
    grouped,
)
from tfio.tensors.probes import Probes, is_url, named_in, split_query

if TYPE_CHECKING:
    from tfio.formats.arrays import Array
    from tfio.tensors.keras.files import Files
    from tfio.tensors.keras.source import KerasSource

_INDEX, _FIRST_SHARD = ".weights.json", "_00000.weights.h5"
_SUFFIXES = (".keras", _INDEX, ".h5", ".hdf5")
_ZIP_BY_KERAS = re.compile(rb'(?s).{30}metadata\.json.{0,64}"keras_version"')
_INDEX_START = re.compile(rb'\s*\{.*"weight_map"\s*:\s*\{[^}]*\.weights\.h5"', re.DOTALL)
_SNIFF_BYTES = 1024
_SHARD = re.compile(r"(.*)_\d{5,}\.weights\.h5", re.DOTALL)
_PART_OF_UNZIPPED = re.compile(r"(?s)(|.*/)(metadata\.json|model\.weights\.h5|assets/.*)")


class KerasLayout(Layout):
    name = "keras"
    secondary = True

    def match_content(self, file: Reader, probes: Probes) -> Match | None:
        start, address = file.read(0, _SNIFF_BYTES), split_query(file.uri)[0]
        if (kind := container(file.read)) == "zip":
            is_ours = _is_keras_zip(file, start, address.endswith(".keras"))
        else:
            is_index = address.endswith(_INDEX) or bool(_INDEX_START.match(start))
            is_ours = kind == "hdf5" or is_index
            is_ours = is_ours or (
                address.endswith(_SUFFIXES) and has_user_block(file.read, file.size)
            )
        return Match(self, file.uri, probes) if is_ours else None

    def match_listing(self, search: Search, names: Collection[str]) -> list[Match]:
        found = [WEIGHTS] if WEIGHTS in names and CONFIG in names else keras_files(names)
        for name in found:
            if name.endswith(_FIRST_SHARD):
                index = named_in(search.uri, name.removesuffix(_FIRST_SHARD) + _INDEX)
                raise NotFoundError("the index of the sharded weights is missing", index)
        uris = [join(search.uri, name) for name in found]
        if len(uris) == 1 and uris[0].endswith(".keras") and not search.probes.get(uris[0]):
            uris = [join(uris[0], WEIGHTS)]  # an unzipped model
        return [Match(self, uri, search.probes) for uri in uris]

    def match_loosely(self, search: Search) -> Match | None:
        """An unzipped model on a web server, which can't list."""
        uri = join(search.uri, WEIGHTS)
        return Match(self, uri, search.probes) if is_url(uri) and search.probes.get(uri) else None

    def open(self, match: Match) -> KerasSource:
        files = _open_files(match)
        from tfio.tensors.keras.source import KerasSource

        return KerasSource(match.uri, files)

    def load(self, match: Match, verify: bool) -> dict[str, Array]:
        with naming_formats(match.uri):
            files = _open_files(match)
            from tfio.tensors.keras.source import load

            return load(match.uri, files, verify)

    def verify(self, match: Match, checker: Checker) -> None:
        checker.pins.append(self.pin_marker(match))
        with naming_formats(match.uri):
            source = self.open(match)
        from tfio.tensors.keras.files import check_other_members

        if source.has_checksums:
            with checker.noting():
                check_other_members(match.probes.open(match.uri))
            with checker.noting():
                source.check_zip(checker.byte_observer(source))
        else:
            for name in source.entries:
                with checker.noting():
                    source.verify([name])
        checker.tensors(source)

    def usual_suffix(self, match: Match) -> str:
        with Reader.open(match.uri) as file:  # The match's own is closed once it is verified.
            return {"hdf5": ".h5", "zip": ".keras", None: _INDEX}[container(file.read)]

    def models(self, names: Collection[str]) -> Iterator[Model]:
        """Spare shards are not the model's to remove: a file for each epoch is named like one."""

        def marker_of(name: str) -> str | None:
            if (shard := _SHARD.fullmatch(name)) and shard[1] + _INDEX in names:
                return shard[1] + _INDEX
            part = _PART_OF_UNZIPPED.fullmatch(name)
            if part and part[1] + CONFIG in names and part[1] + WEIGHTS in names:
                return part[1] + CONFIG
            return name if name.endswith(_SUFFIXES) else None

        for marker, own in grouped(names, marker_of).items():
            stage = Stage.SINGLE if own == [marker] and _INDEX not in marker else Stage.INDEX
            yield Model(marker, stage, [marker], [name for name in own if name != marker])


LAYOUT = KerasLayout()


def keras_files(names: Collection[str]) -> list[str]:
    """The names in a folder that look like Keras models. An index stands for its shards."""
    return [
        name
        for suffix in _SUFFIXES
        for name in ending_in(suffix, names)
        if not ((shard := _SHARD.fullmatch(name)) and shard[1] + _INDEX in names)
    ]


def _is_keras_zip(file: Reader, start: bytes, by_name: bool) -> bool:
    with contextlib.suppress(DataLossError):
        names = {member.filename for member in zips.members(file)}
        return CONFIG in names and (by_name or not names.isdisjoint(WEIGHTS_IN_ZIP))
    return by_name or bool(_ZIP_BY_KERAS.match(start))  # so that opening reports the damage


def _open_files(match: Match) -> Files:
    if not importlib.util.find_spec("pyfive"):
        problem = "reading Keras files needs pyfive; install it with: pip install 'tfio[keras]'"
        raise MissingPackageError(problem, match.uri)
    from tfio.tensors.keras.files import open_files

    return open_files(match)
