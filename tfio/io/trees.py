"""Listing a whole directory tree."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass, field

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import Code, FailedPreconditionError
from tfio.core.interface import Capability, Entry, implements
from tfio.core.location import resolve
from tfio.core.options import invoke
from tfio.io import files
from tfio.io.layers.calls import list_all, look_up
from tfio.io.places import path_within
from tfio.io.runtime.pool import run_all

_DEEPEST = 200  # Deeper than this is a cycle of links.


@dataclass(frozen=True)
class Tree:
    """Paths relative to a root. Parents come before their children."""

    root: str
    directories: list[str]
    files: list[str]
    entries: dict[str, Entry] = field(default_factory=dict)  # a directory's path ends in a slash

    def sources(self) -> dict[str, str]:
        return {name: uris.join(self.root, name) for name in self.files}

    def listed(self) -> dict[str, Entry]:
        """Each file's entry, by its URI."""
        return {uri: self.entries[name] for name, uri in self.sources().items()}


def scan_directory(directory: str, *, complete: bool = False) -> list[Entry]:
    """Like `files.entries`, with all the sizes and times that the plugin can list."""
    found = list_all(resolve(directory), lambda fs, at: invoke(fs, "list_dir", at, details=True))
    return files.reachable(directory, found, complete=complete)


def list_at_once(root: str) -> dict[str, list[Entry]] | None:
    """The entries of each directory, unchecked, if the plugin can list a whole tree."""
    location = resolve(root)
    if implements(location.filesystem, "scan_tree"):
        with ignoring(Code.UNIMPLEMENTED):
            return look_up(
                location,
                lambda fs, at: {name: list(e) for name, e in fs.scan_tree(at).items()},
                may_hedge=False,
            )
    return None


def scan(root: str, *, to_copy: bool = True, by_level: bool = False) -> Tree:
    """Everything under `root`.

    For a copy, links are followed, and a key that no path reaches is an error. Some stores keep
    emptied directories that have no marker, and only a scan `by_level` shows those.
    """
    whole = None if by_level else list_at_once(root)

    def children(name: str) -> list[Entry]:
        if whole is None:
            return scan_directory(uris.join(root, name), complete=to_copy)
        return files.reachable(uris.join(root, name), whole.get(name, []), complete=to_copy)

    tree = Tree(root, [], [])
    level = [""]
    for _ in range(_DEEPEST):
        listings = run_all(children, level, None if whole is None else 1)
        tree.directories.extend(level)
        parents, level = level, []
        for parent, listing in zip(parents, listings, strict=True):
            for child in listing:
                name = uris.join(parent, child.name)
                if not child.is_directory or (child.is_link and not to_copy):
                    tree.files.append(name)
                    tree.entries[name] = child
                    continue
                if child.is_link:
                    _refuse_cycle(root, name)
                tree.entries[name + "/"] = child  # A bucket can have a file of the same name.
                level.append(name)
        if not level:
            return tree
    raise FailedPreconditionError(f"directories nest more than {_DEEPEST} deep", root)


def _refuse_cycle(root: str, name: str) -> None:
    link = uris.join(root, name)
    while name:
        name = posixpath.dirname(name)
        if path_within(uris.join(root, name), link) is not None:
            raise FailedPreconditionError("this link leads back to a directory above it", link)


def is_link(uri: str) -> bool:
    location = resolve(uri)
    is_flat = location.mount.has(Capability.IMPLICIT_PARENTS)
    if is_flat and not implements(location.filesystem, "is_link"):
        return False  # Object stores have no links, and may not let the parent be listed.
    return look_up(location, lambda filesystem, path: filesystem.is_link(path))
