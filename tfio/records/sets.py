"""From a list, a folder or a spelling such as `train@8` to the files that it means."""

from __future__ import annotations

import collections
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tfio.core.defaults import ignoring
from tfio.core.errors import Code, InvalidArgumentError, NotFoundError, PermissionDeniedError
from tfio.core.location import as_uri
from tfio.core.uri import PathArg, basename, may_be_file, parent
from tfio.formats import limits
from tfio.formats.records import Run
from tfio.io.files import entries, stat_if_present, stat_if_visible
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_all
from tfio.tensors import hints
from tfio.tensors.probes import is_url, named_in, names_in, split_query

Paths: TypeAlias = "PathArg | Iterable[PathArg]"
Source: TypeAlias = "Paths | Numbered"

MISSING = "the shard is missing"
_SPELLING = re.compile(
    r"(?P<stem>.*)(@|-(?P<marks>\?+)-of-)(?P<total>\d{1,9}|\*|\?+)(?P<ending>[._-][^/@]*)?",
    re.DOTALL,
)
_SHARD = re.compile(r"(.*)-(\d{1,5})-of-(\d{1,5})(\D.*)?", re.DOTALL)
# What Hadoop, Beam, TFDS, TensorBoard, desktops and people leave beside the shards.
_NOT_RECORDS = re.compile(
    r"[._].*|(README|LICENSE).*|events\.out\.tfevents\..*|Thumbs\.db|desktop\.ini"
    r"|.*(\.(crc|json|md|txt|pbtxt|idx|index|dvc)|_\$folder\$)",
    re.DOTALL,
)


class Numbered(ABC):
    """Records whose places are known: what `open_records` returns."""

    @abstractmethod
    def _runs(self, worker: int, workers: int) -> Iterator[Run]:
        """One worker's share."""


@dataclass(frozen=True)
class RecordSet:
    """Files in reading order."""

    uri: str  # as it was spelled
    files: tuple[str, ...]
    missing: tuple[str, ...] = ()
    opened: Reader | None = None  # if one file was named, which finding it opened

    def require_all(self) -> None:
        if self.missing:
            others = ", ".join(map(basename, self.missing[1:6]))
            count = f" ({len(self.missing):,} in all)"
            raise NotFoundError(
                f"{MISSING}; also {others}{count}" if others else MISSING, self.missing[0]
            )


def as_uris(paths: Paths) -> list[str]:
    if isinstance(paths, Numbered):  # Each of its records would be taken for a path.
        raise InvalidArgumentError("name the files, not what open_records returned for them")
    many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes | os.PathLike)
    if uris := [as_uri(path) for path in (paths if many else [paths])]:  # type: ignore[arg-type, union-attr]
        return uris
    raise InvalidArgumentError("the list of files is empty")


def label(uris: list[str]) -> str:
    return uris[0] if len(uris) == 1 else f"{uris[0]} and {len(uris) - 1:,} more"


def is_spelled(uri: str) -> bool:
    """Whether `uri` has the form of a set of shards."""
    return _spelling(uri) is not None


def find(uris: list[str], *, prefetch: int | None = None) -> RecordSet:
    """The files that the URIs mean. Those that should be there and are not come as `missing`."""
    if len(uris) == 1:
        return _find_one(uris[0], prefetch)
    parts = run_all(_find_listed, uris)
    return RecordSet(
        label(uris),
        tuple(file for part in parts for file in part.files),
        tuple(file for part in parts for file in part.missing),
    )


def find_names(uris: list[str]) -> RecordSet:
    """The same, fetching no content and leaving no file open."""
    found = find(uris, prefetch=0)
    if found.opened:
        found.opened.close()
    return RecordSet(found.uri, found.files, found.missing)


def files_of(paths: Paths) -> Sequence[str]:
    """The files that `paths` means, none of them missing, for a caller that reads only parts."""
    found = find_names(as_uris(paths))
    found.require_all()
    return found.files


def _find_listed(uri: str) -> RecordSet:
    try:
        return find_names([uri])  # A list may be longer than the limit on open files.
    except NotFoundError:
        return RecordSet(uri, (), (uri,))


def _find_one(uri: str, prefetch: int | None) -> RecordSet:
    spelling, refusal = _spelling(uri), None
    is_name = not (spelling and spelling["marks"] and is_url(uri))  # or `?` begins a query
    try:
        if is_name and may_be_file(uri) and (file := Reader.find(uri, prefetch=prefetch)):
            return RecordSet(uri, (uri,), opened=file)
    except PermissionDeniedError as error:  # how a missing name looks without the right to list
        refusal = error
    stat = (stat_if_visible if spelling or refusal else stat_if_present)(uri) if is_name else None
    if stat and stat.is_directory:
        return _in_folder(uri)
    if refusal and (stat or not spelling):
        raise refusal
    if spelling:
        return _spelled(uri, spelling)
    try:
        return RecordSet(uri, (uri,), opened=Reader.open(uri))
    except NotFoundError as error:  # the store's own, which may say that the bucket is missing
        raise NotFoundError(error.message + hints.hint_for_pattern(uri), error.uri) from error


def _spelling(uri: str) -> re.Match[str] | None:
    match = _SPELLING.fullmatch(uri)
    return match if match and match["marks"] else _SPELLING.fullmatch(split_query(uri)[0])


def _spelled(uri: str, spelling: re.Match[str]) -> RecordSet:
    stem, ending, total = spelling["stem"], spelling["ending"] or "", spelling["total"]
    start = basename(stem + "-")
    shard = re.compile(rf"{re.escape(start)}(\d+)-of-(\d+){re.escape(ending)}")
    listed: list[re.Match[str]] = []
    # A count is enough to name every shard, so the listing only saves requests then.
    with ignoring(*([Code.PERMISSION_DENIED] if total.isdecimal() else [])):
        listed = list(filter(None, map(shard.fullmatch, names_in(parent(stem + "-"), start))))
    if not total.isdecimal():
        totals = sorted({match[2] for match in listed})
        if not totals:
            raise NotFoundError("no shard with this name is listed", uri)
        if len(totals) > 1:
            counts = " and ".join(str(int(count)) for count in totals)
            raise InvalidArgumentError(f"there are sets of {counts} shards; give the count", uri)
        total = totals[0]
    if not 0 < int(total) <= limits.SHARDS:
        raise InvalidArgumentError(f"a set has from 1 to {limits.SHARDS:,} shards", uri)
    width = len(spelling["marks"] or "?????")
    total = total if spelling["marks"] else total.zfill(width)
    present = {match[1] for match in listed if match[2] == total}
    query = uri[spelling.end() :]
    files = {n: f"{stem}-{n}-of-{total}{ending}{query}" for n in _numbers(total, width, present)}
    unlisted = [file for number, file in files.items() if number not in present]
    stats = run_all(stat_if_present, unlisted)
    missing = dict.fromkeys(file for file, stat in zip(unlisted, stats, strict=True) if not stat)
    if len(missing) == len(files):
        raise NotFoundError(f"there is no such file, and no {basename(unlisted[0])}", uri)
    return RecordSet(uri, tuple(f for f in files.values() if f not in missing), tuple(missing))


def _numbers(total: str, width: int, present: Collection[str]) -> list[str]:
    """Shards count from 0, unless the names show that they count from 1."""
    seen = set(map(int, present))
    first = int(int(total) in seen and 0 not in seen)
    return [f"{number:0{width}}" for number in range(first, first + int(total))]


def _in_folder(folder: str) -> RecordSet:
    children = (entry.name for entry in entries(folder) if not entry.is_directory)
    names = sorted((name for name in children if not _NOT_RECORDS.fullmatch(name)), key=_by_number)
    if not names:
        raise NotFoundError("the folder holds no record files", folder)
    groups = collections.defaultdict(set)
    for shard in filter(None, map(_SHARD.fullmatch, names)):
        groups[shard[1], shard[3], shard[4] or ""].add(shard[2])
    missing = []
    for (stem, total, ending), present in groups.items():
        seen = set(map(int, present))
        numbers = _numbers(total, min(map(len, present)), present)
        missing += [f"{stem}-{n}-of-{total}{ending}" for n in numbers if int(n) not in seen]
    return RecordSet(
        folder,
        tuple(named_in(folder, name) for name in names),
        tuple(named_in(folder, name) for name in missing),
    )


def _by_number(name: str) -> list[str | int]:
    """Puts `part-2` before `part-10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]
