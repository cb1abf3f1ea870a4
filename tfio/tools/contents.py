"""What `inspect`, `verify`, `diff` and `convert` find at a URI."""

from __future__ import annotations

from tfio.core.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)
from tfio.core.uri import basename, join, parent
from tfio.formats import file_types, records, state
from tfio.formats.errors import UnknownFormatError
from tfio.io.places import pinned
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_all
from tfio.records import sets
from tfio.records.reading import holds_records
from tfio.records.sets import RecordSet
from tfio.tensors.archives.filesystem import split_member
from tfio.tensors.foreign import refuse_placeholder, start_of
from tfio.tensors.layouts import pending, saved_model
from tfio.tensors.layouts.base import Match, NoCheckpointError
from tfio.tensors.locate import locate
from tfio.tensors.probes import split_query

RECORDS = "tfrecord"  # the kind of a file that is no checkpoint
_FILES_TO_SAMPLE = 8


def uris_of(source: sets.Paths) -> list[str]:
    """Pins a single URI. Several are record files, which may be too many to ask about."""
    uris = sets.as_uris(source)
    return [pinned(uris[0])] if len(uris) == 1 else uris


def identify(uris: list[str], *, models: bool = True) -> Match | RecordSet:
    """Where the model or checkpoint is, or else the record files. `models` is as for `locate`."""
    if len(uris) == 1:
        return _identify_one(uris[0], models)
    found = sets.find(uris)
    if not found.files:
        raise NoCheckpointError("none of these files exists", found.uri)
    if _has_records(found):
        return found
    # A shell expands `ckpt-?????-of-00002` into the files of one checkpoint.
    first, *others = run_all(lambda uri: _identify_one(uri, models), uris)
    if all(other.uri == first.uri for other in others):
        return first
    raise InvalidArgumentError("only record files can be taken together; name one model", first.uri)


def _identify_one(uri: str, models: bool) -> Match | RecordSet:
    """A model if one is there. Otherwise record files, or else the error that explains most."""
    try:
        location = locate(uri, models=models)
    except (DataLossError, NoCheckpointError, PermissionDeniedError) as error:
        is_shard_set = sets.is_spelled(uri)
        if isinstance(error, PermissionDeniedError) and not is_shard_set:
            raise
        try:
            found = sets.find([uri])
        except NotFoundError as absence:
            if is_shard_set and isinstance(error, NoCheckpointError):
                raise NoCheckpointError(absence.message, uri) from None
            raise error from error.__cause__
        if not found.opened and basename(error.uri or "") == state.FILE_NAME:
            raise  # The folder's state file is garbled or empty.
        is_no_model = isinstance(error, UnknownFormatError | NoCheckpointError) or not found.opened
        if _has_records(found, exactly=not is_no_model):
            return found
        if found.opened:
            raise
        if is_shard_set:  # the shards of a checkpoint, or files of another format
            return locate(found.files[0], models=models)
        if "record" in found.files[0]:
            refuse_placeholder(found.files[0])
        raise
    # One record file in 256 begins like a safetensors file.
    if location.uncertain and _has_records(found := sets.find([uri]), exactly=True):
        return found
    return location


def _has_records(found: RecordSet, *, exactly: bool = False) -> bool:
    """Whether one of the first few files that are not empty is a record file.

    With `exactly`, only an intact and uncompressed start counts.
    """
    others = 0
    for uri in found.files:
        start = start_of(found.opened or Reader.open(uri))
        if records.starts_plain(start) if exactly else holds_records(start):
            return True
        others += bool(start)
        if others == _FILES_TO_SAMPLE:
            break
    if not others and found.opened:
        raise UnknownFormatError(str(file_types.EMPTY), found.opened.uri)
    return False


def named_folder(uri: str, match: Match) -> str | None:
    """The folder that `uri` stands for, or None if it names only the weights that were found."""
    if match.layout is saved_model.LAYOUT:
        return match.uri
    if member := split_member(match.uri):
        named, found, archive = (
            basename(split_query(each)[0]) for each in (uri, match.uri, member[0].archive_uri)
        )
        is_own_name = named == found or named.startswith(found + ".")  # or a file of its prefix
        return None if is_own_name and named != archive else parent(match.uri)
    folder = pending.view_of(uri) if match.uri.startswith(pending.PREFIX) else uri
    return folder if match.uri.startswith(join(folder, "")) else None
