"""Which archive a location means, and which model in it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator

from tfio.core.errors import Error, NotFoundError, PermissionDeniedError
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.core.uri import join, may_be_file, split
from tfio.formats import file_types
from tfio.formats.errors import UnknownFormatError
from tfio.io.read.reader import Reader
from tfio.tensors.archives.archive import Archive
from tfio.tensors.archives.filesystem import PREFIX, root_of, split_member
from tfio.tensors.archives.members import folders_of, kind_of
from tfio.tensors.foreign import start_of
from tfio.tensors.hints import hint_for_folder
from tfio.tensors.layouts import LAYOUTS
from tfio.tensors.layouts.base import (
    Match,
    NoCheckpointError,
    Search,
    ambiguous,
)
from tfio.tensors.layouts.saved_model import GRAPH_FILES
from tfio.tensors.probes import Probes, named_in, names_in, split_query

_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".zip")
_USUAL_NAME = "model.tar.gz"

Find = Callable[[Search], Match]


def with_archives(search: Search, find: Find, *, graphs_only: bool = False) -> Match:
    """What `find` finds at the location or, failing that, in the archive that it stands for."""
    if known := split_member(search.uri):
        root, name = known
        return _within(Reader.open(root.archive_uri), name, search, find, graphs_only)
    search.uri = uri = search.uri.removeprefix(PREFIX)  # as a report of another process has it
    try:
        return find(search)
    except (UnknownFormatError, NotFoundError, PermissionDeniedError) as error:
        if not (place := _archive_at(uri, search.probes, error)):
            raise
        # An archive without a model leaves the kind of error as it was.
        is_foreign = isinstance(error, UnknownFormatError) and not graphs_only
    empty = UnknownFormatError if is_foreign else NoCheckpointError
    return _within(*place, search, find, graphs_only, empty)


def _archive_at(uri: str, probes: Probes, failure: Error) -> tuple[Reader, str] | None:
    """The archive and the path in it, for a location where a plain search has failed."""
    if isinstance(failure, UnknownFormatError):
        file = probes.opened(uri) or Reader.find(uri)
        if file and kind_of(file):
            return file, ""
        if file:
            file.refuse_encoded()
        return None
    if place := next(_around(uri, probes), None):
        return place
    file = _in_folder(uri, probes) if isinstance(failure, NoCheckpointError) else None
    return (file, "") if file else None


def _around(uri: str, probes: Probes) -> Iterator[tuple[Reader, str]]:
    """An archive that the URI leads into, and the rest of the path."""
    address, query = split_query(uri)
    is_remote = resolve(uri).mount.has(Capability.REMOTE)
    path = split(address)[2]
    for folder in folders_of(path):
        # A request for each parent would slow every search for a checkpoint that is not there.
        if may_be_file(folder) and (not is_remote or folder.lower().endswith(_SUFFIXES)):
            file = probes.get(address.removesuffix(path) + folder + query)
            if file and kind_of(file):
                yield file, path[len(folder) :].strip("/")


def _in_folder(folder: str, probes: Probes) -> Reader | None:
    """The archive that a folder stands for: its model.tar.gz, or all that it holds."""
    names = [name for name in names_in(folder) if not name.startswith(".")]
    archives = [name for name in names if name.lower().endswith(_SUFFIXES)]
    if not archives or (archives != names and archives != [_USUAL_NAME]):
        return None
    if len(archives) > 1:
        raise ambiguous([named_in(folder, name) for name in archives], folder)
    file = probes.get(named_in(folder, archives[0]))
    return file if file and kind_of(file) else None


def _within(
    file: Reader,
    name: str,
    outer: Search,
    find: Find,
    graphs_only: bool,
    empty: type[Error] = NoCheckpointError,
) -> Match:
    root = root_of(file.uri)
    archive = root.archive(file)
    probes = Probes(archive)
    if name in archive.folders:
        found = _models(archive, root.uri, name, probes, graphs_only)
        if len(found) > 1:
            address, query = split_query(file.uri)
            raise ambiguous([join(address, folder) + query for folder in found], file.uri)
        if not found and not name:
            if graphs_only and _models(archive, root.uri, name, probes, False):
                raise NotFoundError("the archive holds a checkpoint, but no SavedModel", file.uri)
            raise empty(_without_model(archive, root.uri), file.uri)
        name = found[0] if found else name
    uri = join(root.uri, name, "") if name in archive.folders else join(root.uri, name)
    return find(dataclasses.replace(outer, uri=uri, probes=probes))


def _without_model(archive: Archive, root: str) -> str:
    if found := file_types.foreign(start_of(archive.file)):  # a format that is built on zip
        return str(found)
    if archive.members and all(name.endswith(".npy") for name in archive.members):
        return "this holds NumPy arrays, and no SavedModel"
    hint = hint_for_folder(root, archive.members) or "; unpack it to use its files"
    return f"this {archive.kind} archive holds no checkpoint or SavedModel{hint}"


def _models(archive: Archive, root: str, top: str, probes: Probes, graphs_only: bool) -> list[str]:
    """The outermost folders that hold a model. As in a folder, secondary formats come last."""
    for secondary in (False,) if graphs_only else (False, True):
        layouts = [] if graphs_only else [one for one in LAYOUTS if one.secondary == secondary]
        found, waiting = [], [top]
        while waiting:
            children = archive.folders[folder := waiting.pop()]
            files: Collection[str] = {name: None for name in children if not children[name]}
            search = Search(join(root, folder), probes)
            if any(graph in files for graph in GRAPH_FILES) or any(
                layout.match_listing(search, files) for layout in layouts
            ):
                found.append(folder)
            else:
                waiting += [join(folder, name) for name in children if children[name]]
        if found:
            return sorted(found)
    return []
