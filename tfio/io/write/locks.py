"""Mutual exclusion on a store that can't check a condition in one step with a change."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping

from tfio.core.defaults import ignoring
from tfio.core.errors import (
    AbortedError,
    Code,
    Error,
    FailedPreconditionError,
    PermissionDeniedError,
)
from tfio.core.location import Location
from tfio.core.options import invoke
from tfio.io.layers.calls import look_up, run_once
from tfio.io.runtime.context import clock
from tfio.io.runtime.jobs import as_clean_up

ENTRY = re.compile(r"\.tfio-lock-[0-9a-f]{16}-[0-9a-f]{16}")
_LEASE_SECONDS = 20.0  # An older entry is taken for that of a killed process.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0

Scan = Callable[[str], Mapping[str, int | None]]


@contextlib.contextmanager
def lock_by_listing(
    path: str, stem: str, create: Callable[[str], object], scan: Scan, delete: Callable[[str], None]
) -> Iterator[None]:
    """Keep other holders of this lock away from `path`, on a store that has no conditional writes.

    A writer creates an entry beside `path`, and lists the entries. It holds the lock if its own is
    the only one, and otherwise withdraws and tries again. Of two that overlap, the later listing
    shows both, provided that listings show every finished write. An entry expires after 20 s.

    Args:
        path: The file or key to lock.
        stem: Begins the name of each entry.
        create: Creates the empty file with the given path.
        scan: Gives each path that starts with the given text, and its `mtime_ns` or None.
        delete: Deletes the given path, which may be gone already.

    Raises:
        AbortedError: The lock could not be had, or it expired before the block ended.
    """
    digest = hashlib.blake2b(ascii(posixpath.basename(path)).encode(), digest_size=8).hexdigest()
    prefix = f"{path[: path.rfind('/') + 1]}{stem}{digest}-"
    first_seen: dict[str, float] = {}
    give_up_at = clock().monotonic() + 3 * _LEASE_SECONDS
    for attempt in itertools.count():
        # A new name each time, so that a late delete can't remove a later entry.
        entry, since = prefix + clock().token(8), clock().time()
        try:
            with _explaining_refusals():
                create(entry)
                is_held = _is_alone(entry, dict(scan(prefix)), first_seen, delete)
            if is_held:
                yield
                if clock().time() - since > _LEASE_SECONDS / 2 and entry not in scan(prefix):
                    raise AbortedError(
                        "the write was stored so late that another writer had taken its lock, and"
                        " may have replaced that writer's bytes"
                    )
                return
        finally:
            # It expires, and the write's outcome matters more.
            with contextlib.suppress(Error), as_clean_up():
                delete(entry)
        if clock().monotonic() > give_up_at:
            raise AbortedError("other writers keep it locked, so nothing was written")
        clock().sleep(clock().random.uniform(0, min(_LONGEST_PAUSE, _FIRST_PAUSE * 2**attempt)))


@contextlib.contextmanager
def _explaining_refusals() -> Iterator[None]:
    try:
        yield
    except (PermissionDeniedError, FailedPreconditionError) as refusal:
        refusal.message += (
            "; the store enforces no preconditions, so this write takes a lock, for which tfio"
            " must write, list and delete in the file's folder"
        )
        raise


def _is_alone(
    own: str,
    times: dict[str, int | None],
    first_seen: dict[str, float],
    delete: Callable[[str], None],
) -> bool:
    """Whether `own` is the only entry that counts. Those that have expired are deleted."""
    if own not in times:
        raise AbortedError(
            "the store enforces no preconditions, and its listings lag behind its writes, so tfio"
            " can't keep other writers away; nothing was written"
        )
    now, store_now, alone = clock().monotonic(), times.pop(own), True
    for entry, written in times.items():
        watched = now - first_seen.setdefault(entry, now)
        age = (store_now - written) / 1e9 if store_now and written else 0  # By the store's clock.
        if max(age, watched) > _LEASE_SECONDS:
            delete(entry)
        else:
            alone = False
    return alone


def locked(location: Location) -> contextlib.AbstractContextManager[None]:
    """`lock_by_listing`, through any plugin that can list, write and delete."""

    def create(entry: str) -> None:
        run_once(location, lambda fs, _: invoke(fs, "open_write", entry, is_new=True).close())

    def scan(prefix: str) -> dict[str, int | None]:
        folder, name = posixpath.split(prefix)
        listed = look_up(
            location, lambda fs, _: list(invoke(fs, "list_dir", folder or ".", prefix=name))
        )
        found = (entry for entry in listed if entry.name.startswith(name))
        return {prefix.removesuffix(name) + entry.name: entry.mtime_ns for entry in found}

    def delete(entry: str) -> None:
        with ignoring(Code.NOT_FOUND):
            run_once(location, lambda filesystem, _: filesystem.delete_file(entry))

    return lock_by_listing(location.path, ".tfio-lock-", create, scan, delete)
