"""From any natural spelling of a location to the checkpoint or model that it means."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from tfio.core.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError
from tfio.core.location import as_uri
from tfio.core.uri import PathArg, join, may_be_file
from tfio.formats import v1
from tfio.formats.errors import UnknownFormatError
from tfio.io.read.blocks import AlteredError
from tfio.io.read.reader import Reader
from tfio.tensors.archives.members import kind_of
from tfio.tensors.foreign import unrecognised
from tfio.tensors.hints import hint_for_listing
from tfio.tensors.layouts import LAYOUTS, journal, keras, pending, state_file
from tfio.tensors.layouts.base import (
    Layout,
    Match,
    NoCheckpointError,
    Search,
    only,
)
from tfio.tensors.locate_in_archive import Find, with_archives
from tfio.tensors.probes import Probes, is_url, names_or_reason
from tfio.tensors.published import checking, note_listing

_MOST_SEARCHES = 3


class _BeingReplaced(NoCheckpointError):
    """A journal is here, so what the names show is neither the old model nor the new one."""


def latest_checkpoint(directory: PathArg) -> str | None:
    """Find the checkpoint that training in `directory` should resume from.

    Returns the prefix that the folder's `checkpoint` state file names or, without one, that of
    the folder's only checkpoint. Where there is no other kind, a Keras file counts as one. None
    means that there truly is none.

    Raises `DataLossError` for a garbled state file, `NotFoundError` if it names a missing
    checkpoint, and `InvalidArgumentError` for several checkpoints with no state file. A refusal
    or an outage is raised too, so that training never restarts by accident.
    """
    with checking(folder := as_uri(directory) or "."):
        return _latest_in(folder)


def _latest_in(folder: str) -> str | None:
    probes = Probes()
    # An .npz file in a run's folder is more often data than weights, and nothing tells which.
    layouts = [layout for layout in LAYOUTS if not layout.secondary or layout is keras.LAYOUT]

    def find(search: Search) -> Match:
        return state_file.latest_in(search.uri, probes) or _search(search, layouts)

    try:
        found = _through_journal(find, Search(join(folder, ""), probes))
    except NoCheckpointError:
        is_file = may_be_file(folder) and probes.get(folder)  # such as the state file itself
        return _locate(Search(folder), layouts).uri if is_file else None
    if found.layout is keras.LAYOUT and not found.uri.endswith((".keras", ".weights.h5")):
        try:
            found.open().close()
        except UnknownFormatError:  # HDF5 files hold data sets too.
            return None
    return pending.plain(found.uri)


def locate(path: PathArg, *, models: bool = False, for_loading: bool = False) -> Match:
    """What `path` is. A SavedModel stands for its variables, unless `models` is set.

    `for_loading` opens the likeliest data file in the same round trip as the index.
    """
    if not (uri := as_uri(path)):
        raise InvalidArgumentError("the path is empty")
    search = Search(uri, models=models, for_loading=for_loading)
    return find_anywhere(search, lambda search: _locate(search, LAYOUTS))


def find_anywhere(search: Search, find: Find, *, graphs_only: bool = False) -> Match:
    """What `find` finds at the location or, failing that, through a journal or in an archive."""
    return with_archives(search, functools.partial(_through_journal, find), graphs_only=graphs_only)


def _through_journal(find: Find, search: Search) -> Match:
    """A replacement withdraws the old markers first, so only a search that misses one looks for
    its journal. If there is none, the replacement may just have ended."""
    uri, probes = search.uri, search.probes
    if probes.archive:  # An archive does not change.
        return find(search)
    for searches_left in reversed(range(_MOST_SEARCHES)):
        try:
            match = find(search)
            if match.layout in LAYOUTS:  # Otherwise it is a SavedModel without its graph.
                return match
            view = pending.view_if_pending(uri, probes)
            if not view and not (searches_left and probes.have_changed()):
                return match
        except _BeingReplaced:
            view = pending.view_of(uri)
        except (NotFoundError, PermissionDeniedError, InvalidArgumentError, AlteredError):
            view = pending.view_if_pending(uri, probes)
            if not view and not (searches_left and probes.have_changed()):
                raise
        search.uri = uri = view or uri
    return find(search)


def _locate(search: Search, layouts: Sequence[Layout]) -> Match:
    if is_url(search.uri) and "?" in _first_file(search.uri):  # nothing can be added to a query
        return _by_content(search.probes.open(search.uri), search.probes, layouts)
    return _first(layouts, lambda layout: layout.match_name(search)) or _search(search, layouts)


def _search(search: Search, layouts: Sequence[Layout]) -> Match:
    """Try the URI as a prefix, a folder and a file: the likeliest first, and a listing last."""
    uri, probes = search.uri, search.probes
    found: list[Match] = []
    probes.ask(*(file for layout in layouts for file in layout.likely_files(search)))
    for layout in layouts:
        found = layout.match_likely(search, found)
    if found:
        return only(found, uri)

    itself = [_first_file(uri)] if search.name else []
    standard = [file for layout in layouts for file in layout.standard_files(search)]
    probes.ask(*itself, *standard, join(uri, journal.NAME))
    if journal.pending(uri, probes):  # Another format may stand in for the withdrawn one.
        raise _BeingReplaced("", uri)
    for layout in layouts:
        found = layout.match_standard(search, found)
    if found:
        return only([match for match in found if match.layout is found[0].layout], uri)
    if itself and (file := probes.get(itself[0]) or probes.get(uri)):
        return _by_content(file, probes, layouts)

    probes.excuse_outside(uri)
    probes.raise_refusal()
    if search.name and pending.view_if_pending(uri, probes):
        raise _BeingReplaced("", uri)
    listed, reason = names_or_reason(uri)
    if journal.NAME in listed and not journal.is_lock(uri):
        raise _BeingReplaced("", uri)
    names = search.listed = dict.fromkeys(listed)
    if listed:
        note_listing(uri, names)
    for secondary in (False, True):
        peers = [layout for layout in layouts if layout.secondary == secondary]
        if found := [match for layout in peers for match in layout.match_listing(search, names)]:
            return only(found, uri)
        if match := _first(peers, lambda layout: layout.match_loosely(search)):
            return match
    what = "checkpoint or SavedModel" if search.models else "checkpoint"
    raise NoCheckpointError(f"no {what} is here{hint_for_listing(uri, listed, reason)}", uri)


def _by_content(file: Reader, probes: Probes, layouts: Sequence[Layout]) -> Match:
    if kind_of(file):  # An archive may begin with a state file, and is not one for that.
        layouts = [layout for layout in layouts if layout is not state_file.LAYOUT]
    if match := _first(layouts, lambda layout: layout.match_content(file, probes)):
        return match
    raise unrecognised(file)


def _first(layouts: Iterable[Layout], ask: Callable[[Layout], Match | None]) -> Match | None:
    return next(filter(None, map(ask, layouts)), None)


def _first_file(uri: str) -> str:
    """The file to recognise `uri` by, which may be a V1 checkpoint's pattern or shard."""
    return v1.shard_names(uri)[0] if v1.SHARD_SUFFIX.search(uri) else uri
