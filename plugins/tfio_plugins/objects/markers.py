"""The objects that keep empty directories in being."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import tfio
from tfio_plugins.objects import commits
from tfio_plugins.objects.keys import Key
from tfio_plugins.objects.records import Expect, Listed, Write
from tfio_plugins.objects.rights import Right, needing
from tfio_plugins.objects.store import Store, look_up

T = TypeVar("T")


def create(key: Key) -> None:
    # Ancestors get markers too, or they would vanish with this directory.
    for name in reversed(key.missing_ancestors()):
        with contextlib.suppress(tfio.PermissionDeniedError):  # It may lie above the grant.
            _create_one(key.store, name)
    if key.name:
        with needing(key.store, Right.WRITE):
            _create_one(key.store, key.name)


def _create_one(store: Store, directory: str) -> None:
    try:
        store.create_marker(directory)
    except tfio.UnimplementedError:
        with contextlib.suppress(tfio.AlreadyExistsError, tfio.AbortedError):
            commits.put_whole(store, Write(directory + "/", Expect.NOTHING), memoryview(b""))


def delete(store: Store, directories: Sequence[str]) -> None:
    try:
        store.delete_markers(directories)
    except tfio.UnimplementedError:
        commits.delete_listed(store, [Listed(directory + "/") for directory in directories])


def delete_own(key: Key) -> None:
    """Delete the directory's marker, and the empty object of its name that some tools use."""
    with needing(key.store, Right.DELETE):
        delete(key.store, [key.name])
    namesake = None
    with contextlib.suppress(tfio.PermissionDeniedError):  # Rights on `team/*` don't cover `team`.
        namesake = look_up(key.store, key.name)
    if namesake and namesake.size == 0:
        commits.delete(key.store, namesake)


def delete_emptied_directories(store: Store, prefix: str) -> None:
    """Real directories outlast their files, show only in their parent, and go from the inside."""
    inner = [item.key for item in store.scan(prefix) if item.key[-1] == "/" and item.key != prefix]
    for directory in inner:
        delete_emptied_directories(store, directory)
    delete(store, [directory[:-1] for directory in inner])


def unless_emptied_directory(key: Key, require: Callable[[], T]) -> T | None:
    """Lets "absent" through, except for a real directory that has no marker and no files left."""
    try:
        return require()
    except FileNotFoundError as error:
        absent = error  # A request in this block would count as clean-up, which is never stopped.
    try:
        with contextlib.suppress(tfio.PermissionDeniedError):
            if look_up(key.store, key.prefix):
                return None
        raise absent
    finally:
        del absent  # It and this frame would hold each other.
