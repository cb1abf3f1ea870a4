"""The file functions that act on one path or one pair. Paths are literal."""

from __future__ import annotations

import logging
from collections.abc import Callable

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import (
    AbortedError,
    AlreadyExistsError,
    Code,
    InvalidArgumentError,
    NotDirectoryError,
    UnimplementedError,
)
from tfio.core.interface import Capability, Entry, Stat, implements
from tfio.core.location import Location, resolve
from tfio.core.options import MUST_BE_ABSENT, invoke, takes
from tfio.core.uri import PathArg
from tfio.io import versions
from tfio.io.layers.calls import list_all, look_up, run_once
from tfio.io.read.block_cache import flush_caches, forget
from tfio.io.read.reader import Reader
from tfio.io.write import locks
from tfio.io.write.conditions import Condition
from tfio.io.write.writer import Mode, Writer, resolve_target

_log = logging.getLogger("tfio")


def stat(path: PathArg) -> Stat:
    """Return the `Stat` of a file or directory: `size`, `mtime_ns`, `is_directory` and more.

    Raises:
        NotFoundError: Nothing is at `path`.
        FailedPreconditionError: An ancestor of `path` is a file.
    """
    return look_up(resolve(path), lambda filesystem, at: filesystem.stat(at))


def stat_if_present(path: PathArg) -> Stat | None:
    return versions.stat_if_present(resolve(path))


def stat_if_visible(path: PathArg) -> Stat | None:
    """Like `stat_version`, with None for a refusal too. That is no proof of absence, so use it
    only where a precondition or a later error makes up for a wrong guess."""
    with ignoring(Code.PERMISSION_DENIED):
        return stat_version(path)
    return None


def stat_version(path: PathArg) -> Stat | None:
    """Like `stat_if_present`, with a version to pass to `Writer` or `remove_version`."""
    return versions.current(resolve(path))


def exists(path: PathArg) -> bool:
    """Return whether a file or directory is at `path`.

    A failure to find out, such as `PermissionDeniedError`, is raised and never means False.
    """
    return stat_if_present(path) is not None


def isdir(path: PathArg) -> bool:
    """Return whether a directory is at `path`. Failures are raised, as in `exists`."""
    found = stat_if_present(path)
    return found is not None and found.is_directory


def entries(
    path: PathArg, prefix: str = "", *, complete: bool = False, diagnose: bool = True
) -> list[Entry]:
    """A directory's children, sorted.

    Object keys can hold `//` or `..`, which no path reaches. Those are left out with a warning,
    or refused if the caller needs the listing to be `complete`. Without `diagnose`, a path that is
    no directory may give no entries instead of an error, which saves requests.
    """
    location = resolve(path)
    listed: list[Entry] = list_all(
        location, lambda fs, at: invoke(fs, "list_dir", at, prefix=prefix, diagnose=diagnose)
    )
    found = [entry for entry in listed if entry.name.startswith(prefix)]
    return reachable(location.uri, found, complete=complete)


def reachable(directory: str, found: list[Entry], *, complete: bool) -> list[Entry]:
    for entry in found:
        if not uris.is_plain_name(entry.name):
            problem = f"holds keys under the name {entry.name!r}, which no path can reach"
            if complete:
                raise InvalidArgumentError(problem, directory)
            _log.warning("%r %s", uris.hide_secrets(directory), problem)
    shown = (e for e in found if uris.is_plain_name(e.name) and not locks.ENTRY.fullmatch(e.name))
    return sorted(shown, key=lambda entry: entry.name)


def listdir(path: PathArg) -> list[str]:
    """Return the names of the children of the directory `path`, sorted.

    Raises:
        NotFoundError: Nothing is at `path`.
        FailedPreconditionError: `path` is a file.
        UnimplementedError: The scheme can't list directories.
    """
    return list(dict.fromkeys(entry.name for entry in entries(path)))


def makedirs(path: PathArg, *, exist_ok: bool = True) -> None:
    """Create the directory `path` and its missing ancestors. Buckets are never created.

    Raises:
        AlreadyExistsError: `path` exists and `exist_ok` is false.
        FailedPreconditionError: `path` or an ancestor is a file.
    """
    location = resolve(path)
    if not exist_ok and exists(location.uri):
        raise AlreadyExistsError("already exists", location.uri)
    run_once(location, lambda filesystem, at: filesystem.create_dirs(at))


def remove(path: PathArg) -> None:
    """Delete the file `path`. A link is deleted, and its target stays.

    Raises:
        NotFoundError: Nothing is at `path`.
        FailedPreconditionError: `path` is a directory; use `rmtree`.
    """
    location = resolve(path)
    _refuse_file_named_as_directory(location)
    run_once(location, lambda filesystem, at: filesystem.delete_file(at))
    forget(location)


def _refuse_file_named_as_directory(location: Location) -> None:
    uri = location.uri
    if uri.endswith("/") and (found := stat_if_present(uri)) and not found.is_directory:
        raise NotDirectoryError("a name that ends in / is a directory, but this is a file", uri)


def remove_version(path: PathArg, expected: Stat) -> bool:
    """Delete a file if it is still that version. False if another is in its place."""
    location = resolve(path)
    try:
        with ignoring(Code.NOT_FOUND):
            _remove_version(location, Condition(expected))
    except AbortedError:
        return False
    forget(location)
    return True


def _remove_version(location: Location, condition: Condition) -> None:
    if option := condition.option_for(location, "delete_file"):
        with ignoring(Code.UNIMPLEMENTED):
            run_once(location, lambda fs, at: invoke(fs, "delete_file", at, condition=option))
            return
    if now := versions.current(location):  # Absence is no conflict.
        if not versions.same_version(now, condition.expected):
            raise AbortedError("another writer changed it meanwhile", location.uri)
        run_once(location, lambda filesystem, at: filesystem.delete_file(at))


def rmdir(path: PathArg) -> None:
    """Delete the empty directory `path`. A file that arrives in it meanwhile is never deleted.

    Raises:
        NotFoundError: Nothing is at `path`.
        FailedPreconditionError: The directory is not empty, or `path` is a file.
    """
    run_once(resolve(path), lambda filesystem, at: filesystem.delete_dir(at))


def delete_tree(path: PathArg) -> None:
    """Delete a directory and everything in it. Links are removed, not followed."""
    location = resolve(path)
    _refuse_file_named_as_directory(location)
    try:
        run_once(location, lambda filesystem, at: filesystem.delete_tree(at), is_recursive=True)
    finally:
        flush_caches()


def copy(source: PathArg, target: PathArg) -> None:
    """Copy one file, within a scheme or between two. The store does it itself where it can.

    Args:
        source: The file to copy.
        target: The name of the copy, not its directory. A file that is there is replaced.

    Raises:
        NotFoundError: `source` does not exist.
        FailedPreconditionError: Either path is a directory; use `copytree`.
        AbortedError: Another writer replaced `source` during the copy.
    """
    transfer(source, target, lambda _: None)


def transfer(
    source: PathArg,
    target: PathArg,
    step: Callable[[int], None],
    *,
    origin: str | None = None,
    exclusive: bool = False,
    replaces: Stat | None = None,
    is_new: bool = False,
) -> None:
    """`copy`, telling `step` the size of each piece that streams. It may raise to abort.

    `origin` is a version that the source had before this call, for the target to record.
    `exclusive` is `Writer`'s mode `x`, and `replaces` and `is_new` are as for `Writer`.
    """
    here, there = resolve(source), resolve_target(target)
    if _within_store("copy_file", here, there, Condition.of(exclusive, replaces), is_new):
        return
    with Reader.open(here.uri) as reader:
        reader.skip_disk_cache()
        if is_same(here, there):
            return
        mode: Mode = "x" if exclusive else "w"
        with Writer(there.uri, mode, replaces=replaces, is_new=is_new) as writer:
            # Two local files are simply compared.
            if origin and any(side.mount.has(Capability.REMOTE) for side in (here, there)):
                writer.note_origin(origin)
            for view in reader.views(0, reader.size):
                writer.append(view)
                step(len(view))


def copy_content(source: PathArg, version: str, target: PathArg) -> None:
    """Have the store create `target` with the bytes of that version of `source`.

    Raises `UnimplementedError` if it can't, and `AbortedError` if that version is gone.
    """
    here, there = resolve(source), resolve_target(target)
    if here.mount is not there.mount or not takes(here.filesystem, "copy_file", "content_of"):
        raise UnimplementedError("the store can't copy this file by itself", here.uri)
    options = {"condition": MUST_BE_ABSENT, "content_of": version}
    run_once(here, lambda fs, at: invoke(fs, "copy_file", at, there.path, **options), to=there)


def rename_file(
    source: Location, target: Location, *, exclusive: bool = False, replaces: Stat | None = None
) -> None:
    """Move one file. `exclusive` and `replaces` are conditions on `target`, as in `transfer`."""
    _refuse_file_named_as_directory(source)
    if _within_store("rename_file", source, target, Condition.of(exclusive, replaces)):
        return
    copied = versions.with_version(source, stat(source.uri))
    transfer(source.uri, target.uri, lambda _: None, exclusive=exclusive, replaces=replaces)
    # If another writer has replaced the source since, the rename simply came first.
    if not is_same(source, target):
        remove_version(source.uri, copied)


def is_same(first: Location, second: Location) -> bool:
    return first.mount is second.mount and first.path == second.path


def _within_store(
    operation: str,
    source: Location,
    target: Location,
    condition: Condition | None,
    is_new: bool = False,
) -> bool:
    """Have the plugin copy or rename by its own means. False if it has none for this pair."""
    if source.mount is not target.mount or is_same(source, target):
        return False
    option = condition.option_for(target, operation) if condition else None
    if option is None and not implements(source.filesystem, operation):
        return False
    if condition and option is None:
        condition.check(target)
    with ignoring(Code.UNIMPLEMENTED):
        run_once(
            source,
            lambda fs, at: invoke(fs, operation, at, target.path, condition=option, is_new=is_new),
            to=target,
        )
        forget(source)
        forget(target)
        return True
    return False
