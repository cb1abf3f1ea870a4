"""Finding files: listing a directory, walking a tree, and matching a pattern."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfio.core import glob as patterns
from tfio.core import uri as uris
from tfio.core.defaults import ABSENT, ignoring
from tfio.core.interface import Capability, Entry
from tfio.core.location import as_uri, resolve
from tfio.core.settings import CONCURRENCY
from tfio.core.uri import PathArg
from tfio.io.files import entries, exists, isdir, stat_if_present
from tfio.io.runtime.pool import Task, run_all, submit
from tfio.io.trees import scan, scan_directory


def scandir(path: PathArg, *, recursive: bool = False) -> list[Entry]:
    """Return the children of the directory `path`, sorted, with their sizes and times.

    Each has `name`, `is_directory`, `is_link`, `size` and `mtime_ns`, as `stat` would give them.
    They come from the listing; where a plugin's listings lack them, files are looked up in
    parallel. A directory's `mtime_ns` may be 0. A link to nothing, and a file that was deleted
    meanwhile, have None for both. The errors are those of `listdir`.

    Args:
        path: The directory.
        recursive: Give all that lies below it, named by relative path. Links are not followed.

    Example:
        sum(entry.size or 0 for entry in tfio.scandir("s3://bucket/data", recursive=True))
    """
    top = as_uri(path)
    if recursive:
        below = sorted(scan(top, to_copy=False).entries.items())
        found = [replace(entry, name=name.removesuffix("/")) for name, entry in below]
    else:
        found = scan_directory(top)

    def complete(entry: Entry) -> Entry:
        if entry.is_directory:
            return replace(entry, size=0, mtime_ns=entry.mtime_ns or 0)
        if entry.size is not None and entry.mtime_ns is not None:
            return entry
        stat = stat_if_present(uris.join(top, entry.name))
        return entry.with_stat(stat) if stat else replace(entry, size=None, mtime_ns=None)

    lacking = any(None in (e.size, e.mtime_ns) and not e.is_directory for e in found)
    return run_all(complete, found, None if lacking else 1)


def walk(top: PathArg) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield `(directory, subdirectory names, file names)` for `top` and each directory below it.

    Like `os.walk`, it goes top down, does not follow links, and skips subdirectories that you
    remove from the list. Unlike `os.walk`, it raises errors, which are those of `listdir`.
    On a remote store, the next directories are listed in parallel, ahead of their turn.
    """
    pending = [as_uri(top)]
    is_remote = resolve(pending[0]).mount.has(Capability.REMOTE)
    started: dict[str, Task[list[Entry]]] = {}
    try:
        while pending:
            directory = pending.pop()
            for upcoming in pending[: -CONCURRENCY.value() : -1] if is_remote else ():
                if upcoming not in started:
                    started[upcoming] = submit(partial(entries, upcoming))
            task = started.pop(directory, None)
            children = task.result() if task else entries(directory)
            links = {child.name for child in children if child.is_link}
            folders = [child.name for child in children if child.is_directory]
            yield directory, folders, [child.name for child in children if not child.is_directory]
            pending += [uris.join(directory, n) for n in reversed(folders) if n not in links]
    finally:
        for task in started.values():
            task.cancel()


def glob(pattern: PathArg) -> list[str]:
    """Return the files and directories that match `pattern`, sorted. No match gives `[]`.

    Args:
        pattern: A path in TensorFlow's syntax. `*` and `?` match within one name, `[a-z]` is a
            set, and a backslash escapes. `**` is the same as `*`. A final `/` keeps directories.

    Raises:
        PermissionDeniedError: A directory that could hold a match may not be listed.
        UnimplementedError: The scheme is unknown, or can't list directories.

    Example:
        tfio.glob("s3://bucket/*/ckpt-[0-9]*.index")
    """
    text = as_uri(pattern)
    resolve(text)  # An unknown scheme is an error, not "no match".
    path = uris.split(text)[2]
    root = text.removesuffix(path) + ("/" if path.startswith("/") else "")
    components = [patterns.parse(part) for part in path.split("/") if part]
    only_directories = path.endswith("/")
    matches = [root]
    for index, component in enumerate(components, 1):
        if component.is_literal:
            matches = [uris.join(match, component.prefix) for match in matches]
        else:
            expand = partial(_expand, component, only_directories or index < len(components))
            matches = [child for found in run_all(expand, matches) for child in found]
    if not components or components[-1].is_literal:
        present = run_all(isdir if only_directories else exists, matches)
        matches = [match for match, is_there in zip(matches, present, strict=True) if is_there]
    return sorted(set(matches))


def _expand(component: patterns.Component, only_directories: bool, directory: str) -> list[str]:
    with ignoring(*ABSENT):
        return [
            uris.join(directory, child.name)
            for child in entries(directory or ".", component.prefix)
            if component.matches(child.name) and (child.is_directory or not only_directories)
        ]
    return []
