"""What `cp` and `rm` mean by their arguments: files, directories and checkpoint prefixes."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence

from tfio.core import glob
from tfio.core import uri as uris
from tfio.core.defaults import ABSENT, ignoring
from tfio.core.errors import (
    AbortedError,
    Code,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
)
from tfio.core.interface import Entry, Stat
from tfio.core.location import resolve
from tfio.core.uri import may_be_file
from tfio.formats.bundle import INDEX_SUFFIX
from tfio.io import files
from tfio.io.places import as_file, path_within, pinned
from tfio.io.runtime.pool import alongside, run_all
from tfio.io.runtime.progress import SILENT, Progress
from tfio.io.trees import is_link
from tfio.tensors.layouts import LAYOUTS, bundle, journal, pending
from tfio.tensors.probes import split_query, suffixes_of
from tfio.writing import markers, state_file, switch, trees
from tfio.writing import suffixes as endings
from tfio.writing.commit import Copied, copy_files
from tfio.writing.plan import Plan, plan_additions, plan_replacement
from tfio.writing.removal import remove_in_order
from tfio.writing.selection import Selection, without_temporary_files
from tfio.writing.target import list_target

_NOT_EXPANDED = "wildcards are not expanded, so name each path"
_log = logging.getLogger(__name__)


def copy(
    sources: Sequence[str],
    target: str,
    *,
    recursive: bool,
    clobber: bool = True,
    progress: Progress = SILENT,
    narrow: Callable[[Selection], Selection] = lambda whole: whole,
) -> Copied:
    """Copy. One directory's contents go into `target`; several sources keep their names there.

    `narrow` chooses among the files, each time that they are listed.
    """
    select, folder = _interpret(sources, target, recursive)
    return copy_files(lambda: narrow(select()), folder, progress, clobber=clobber)


def plan(
    sources: Sequence[str],
    target: str,
    *,
    recursive: bool,
    clobber: bool = True,
    narrow: Callable[[Selection], Selection] = lambda whole: whole,
) -> Plan:
    """What `copy` would do now. Nothing is changed."""
    select, folder = _interpret(sources, target, recursive)
    selection = without_temporary_files(narrow(select()))
    if (listing := list_target(selection, folder)).journals:  # `copy` would finish them first.
        listing = list_target(selection, folder := pending.view_of(folder))
    return (plan_replacement if clobber else plan_additions)(selection, folder, listing)


def _interpret(
    sources: Sequence[str], target: str, recursive: bool
) -> tuple[Callable[[], Selection], str]:
    """What finds the files to copy, and the folder that they go to."""
    if "" in (*sources, target):
        raise InvalidArgumentError("a path is empty")
    given = [as_file(source) for source in sources]
    sources = _pinned_together(given)
    if "." in uris.split(target)[1]:  # `memory://name` may mean a new folder, but not `name.npz`.
        target = as_file(target)
    with alongside(functools.partial(run_all, _stat_unless_prefix, sources)) as looking:
        if (viewed := _through_journals(sources)) == sources:
            found = looking.result()
        else:
            looking.cancel()
            found = run_all(_stat_unless_prefix, sources := viewed)
    folders = [s for s, stat in zip(sources, found, strict=True) if stat and stat.is_directory]
    if folders and not recursive:
        raise IsDirectoryError("is a directory; add -r to copy it", folders[0])
    occupant = None
    with ignoring(Code.PERMISSION_DENIED):  # Copying one file needs only write permission.
        occupant = files.stat_if_present(target)
    into = bool(folders) or len(sources) > 1 or not may_be_file(target)
    if into and occupant and not occupant.is_directory:
        raise NotDirectoryError("is a file, where a directory is needed", target)
    into = into or bool(occupant and occupant.is_directory)
    stats = dict(zip(sources, found, strict=True))
    spellings = dict(zip(sources, given, strict=True))
    select = functools.partial(_select, stats, spellings, target, into)
    return select, target if into else uris.parent(target)


def _pinned_together(sources: list[str]) -> list[str]:
    """Several may be files of one model, so all must have held at one moment."""
    found = run_all(pinned, sources)
    if len(sources) > 1 and found != sources and run_all(pinned, sources) != found:
        raise AbortedError("a source changed as the copy began; copy again", sources[0])
    return found


def _through_journals(sources: list[str]) -> list[str]:
    """Files that are named one by one may be of a model whose replacement is pending."""
    folders = {uris.parent(uri) for uri in sources if may_be_file(uri) and not split_query(uri)[1]}
    found = zip(folders, run_all(journal.pending, folders), strict=True)
    changing = {folder for folder, is_pending in found if is_pending}
    return [pending.view_of(uri) if uris.parent(uri) in changing else uri for uri in sources]


def _stat_unless_prefix(source: str) -> Stat | None:
    """None also for a checkpoint's prefix, which is no file and so may be refused."""
    try:
        return files.stat_if_present(source)
    except PermissionDeniedError as error:
        refusal = error
    if _readable_checkpoint(source):
        return None
    raise refusal


def _readable_checkpoint(prefix: str) -> list[str]:
    """The endings of its files, found without listing. Empty if none can be seen."""
    with ignoring(Code.PERMISSION_DENIED, Code.NOT_FOUND):
        return _checkpoint_files(prefix)[1]
    return []


def _select(
    sources: Mapping[str, Stat | None], spellings: Mapping[str, str], target: str, into: bool
) -> Selection:
    folder = target if into else uris.parent(target)
    wanted: dict[str, str] = {}
    directories: list[str] = []
    listed: dict[str, Entry] = {}
    for source, stat in sources.items():
        is_folder = stat is not None and stat.is_directory
        name = _name_of(spellings[source]) if into else uris.basename(target)
        if is_folder:
            name = name if len(sources) > 1 else ""
            tree = trees.scan_to_copy(source, uris.join(folder, name))
            listed |= tree.listed()
            directories += [uris.join(name, sub).rstrip("/") for sub in tree.directories]
            more = {uris.join(name, sub): uri for sub, uri in tree.sources().items()}
        elif stat:
            more = {name: source}
        else:
            prefix, suffixes = _checkpoint_files(source)
            # The target may be spelled as its index.
            stem = next(
                (name.removesuffix(end) for end in suffixes if markers.is_marker(end)), name
            )
            name = uris.basename(prefix) if into else stem
            if name != uris.basename(prefix) and suffixes != [""]:
                endings.require_prefix(uris.join(folder, name))
            more = {name + suffix: prefix + suffix for suffix in suffixes}
        for name, uri in more.items():
            if wanted.setdefault(name, uri) != uri:
                raise InvalidArgumentError(f"{wanted[name]} would be copied to the same name", uri)
            if not is_folder and path_within(uris.join(folder, name), pending.plain(uri)) == "":
                raise InvalidArgumentError("can't be copied onto itself", uri)
    return Selection(wanted, set(directories), listed=listed)


def _name_of(source: str) -> str:
    scheme, host, _ = uris.split(source := pending.plain(source))
    if resolve(source).filesystem.uses_urls:
        source = source.partition("?")[0]  # A signature is no part of the name.
    name = uris.basename(source if scheme else os.path.abspath(resolve(source).path)) or host
    return name if uris.is_plain_name(name) else ""


def _checkpoint_files(source: str) -> tuple[str, list[str]]:
    """The prefix that `source` is, and the endings of its files. Stale shards are left out."""
    for layout in LAYOUTS:
        if may_be_file(source) and (found := layout.files_at_prefix(source)):
            prefix, names = found
            return prefix, [name.removeprefix(prefix) for name in names]
    raise _not_found(source)


def _has_wildcard(uri: str) -> bool:
    return not all(glob.parse(part).is_literal for part in split_query(uri)[0].split("/"))


def _not_found(uri: str) -> NotFoundError:
    hint = f"; {_NOT_EXPANDED}" if _has_wildcard(uri) else ""
    return NotFoundError(f"no such file, directory or checkpoint{hint}", uri)


def remove(targets: Sequence[str], *, recursive: bool, missing_ok: bool, roots_ok: bool) -> None:
    """Delete files, checkpoints and directories. A mistake in any argument deletes nothing."""
    directories = []
    unseen: list[str] = []
    by_folder: dict[str, list[str]] = {}
    for target in targets:
        if not target:
            raise InvalidArgumentError("a path is empty")
        if recursive and not roots_ok:
            _refuse_root(target)
    targets = [as_file(target) for target in targets]
    ordinary = (target for target in targets if uris.basename(target) != journal.NAME)
    for folder in sorted(set(map(uris.parent, ordinary))):
        switch.finish_pending(folder)  # Or it would bring the files back.
    for target in targets:
        try:
            stat = files.stat_if_present(target)
        except PermissionDeniedError:
            seen = _readable_checkpoint(target)
            if not seen and (recursive or not may_be_file(target)):
                raise
            names = by_folder.setdefault(uris.parent(target), [])
            names += [uris.basename(target) + suffix for suffix in seen]
            unseen += [] if seen else [target]
            if not seen and _has_wildcard(target):
                _log.warning("%s: %s", uris.hide_secrets(target), _NOT_EXPANDED)
            continue
        if (stat is None or stat.is_directory) and _is_link(target):
            suffixes = [""]
        elif stat and stat.is_directory:
            if not recursive:
                raise IsDirectoryError("is a directory; add -r to remove it", target)
            directories.append(target)
            continue
        elif not may_be_file(target):
            suffixes = []  # `run/ckpt-1/$UNSET` must not mean the checkpoint.
        else:
            suffixes = [""] if stat else _checkpoint_suffixes(target)
        if not suffixes and not missing_ok:
            raise _not_found(target)
        if not suffixes and _has_wildcard(target):
            _log.warning("%s: nothing was removed; %s", uris.hide_secrets(target), _NOT_EXPANDED)
        names = by_folder.setdefault(uris.parent(target), [])
        names += [uris.basename(target) + suffix for suffix in suffixes]
    # A marker among the files goes before the folders and directories that it covers.
    for folder, names in sorted(by_folder.items(), key=lambda item: uris.absolute(item[0])):
        with state_file.unlisting(folder, names):
            remove_in_order(folder, names)
    for target in unseen:
        with ignoring(*([Code.NOT_FOUND] if missing_ok else [])):
            files.remove(target)
    for directory in directories:
        with ignoring(Code.NOT_FOUND):  # It may have been inside an earlier one.
            trees.rmtree(directory)


def _is_link(target: str) -> bool:
    with ignoring(*ABSENT, Code.UNIMPLEMENTED):
        return is_link(target)
    return False


def _checkpoint_suffixes(prefix: str) -> list[str]:
    """Shards without an index count too, so that an interrupted removal can be finished."""
    models = bundle.LAYOUT.models(suffixes_of(prefix))
    own = (m for m in models if m.name == INDEX_SUFFIX and (m.markers or m.shards))
    return [end for model in own for end in (*model.markers, *model.members)]


def _refuse_root(target: str) -> None:
    location = resolve(target)
    if location.mount is resolve(".").mount:
        is_root = not _is_link(target) and any(
            path_within(place, target) is not None for place in (".", os.path.expanduser("~"))
        )
        what = "a root, or holds the working or home directory"
    else:
        path = uris.split(target)[2]
        depth = len([part for part in uris.clean("/" + path).split("/") if part])
        is_root, what = depth <= location.filesystem.root_depth, "a whole bucket or root"
    if is_root:
        raise InvalidArgumentError(f"is {what}; add --no-preserve-root if you mean it", target)
