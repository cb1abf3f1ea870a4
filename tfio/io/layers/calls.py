"""Every call into a filesystem passes through here, and gets the layers that it needs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar, cast

from tfio.core.defaults import between_steps
from tfio.core.errors import Error, as_error
from tfio.core.interface import Capability, Filesystem, WritableFile
from tfio.core.location import Location
from tfio.core.settings import DEADLINE
from tfio.core.uri import hide_secrets
from tfio.io.layers.bucket import current_uri
from tfio.io.layers.retry import TRANSIENT, Request
from tfio.io.layers.worker import BYTES_PER_TIMEOUT, Writes, run_read
from tfio.io.layers.writable import RemoteWritableFile, WritableFileOnWorker
from tfio.io.runtime.jobs import raise_if_stopped, stop_after_ctrl_c
from tfio.io.runtime.pool import Task

T = TypeVar("T")
_TIMEOUTS_PER_TREE = 30  # Nothing says how much a directory holds.


def is_direct(location: Location) -> bool:
    """Whether it is like a local disk, whose calls need no layer until one fails."""
    return location.filesystem.cooperative and not location.mount.has(Capability.REMOTE)


def request_for(location: Location, *, is_fetched: bool = False) -> Request:
    is_remote = location.mount.has(Capability.REMOTE) and not is_fetched
    return Request(location.uri, location.setting(DEADLINE), is_remote=is_remote)


def look_up(
    location: Location, operation: Callable[[Filesystem, str], T], *, may_hedge: bool = True
) -> T:
    """Run an operation that is safe to repeat, even while it still runs."""
    filesystem = location.filesystem
    call: Callable[[], T] = partial(operation, filesystem, location.path)
    token = current_uri.set(location.uri)
    try:
        if not filesystem.cooperative:
            kind = getattr(operation, "__code__", None) if may_hedge else None
            call = partial(run_read, location, call, kind)
        if filesystem.retries_itself:
            return call()
        if is_direct(location):
            with contextlib.suppress(*TRANSIENT):
                return call()
        return request_for(location).run(call)
    except Exception as error:
        raise as_error(error, location.uri)  # noqa: B904
    finally:
        current_uri.reset(token)


def list_all(location: Location, listing: Callable[[Filesystem, str], Iterable[T]]) -> list[T]:
    """Look up a listing. Each entry is progress, and a long one does not lag behind short ones."""

    def gather(filesystem: Filesystem, path: str) -> list[T]:
        entries, note_step = [], between_steps.get()
        for entry in listing(filesystem, path):
            entries.append(entry)
            note_step()
        return entries

    return look_up(location, gather, may_hedge=False)


def run_once(
    location: Location,
    operation: Callable[[Filesystem, str], T],
    *,
    to: Location | None = None,
    is_recursive: bool = False,
) -> T:
    """Run a change once: only the plugin can tell whether a failed one took effect.

    `to` is the target of a copy or rename. That, and a change that `is_recursive`, gets time for
    its size. A file that it opens gets the layers too.
    """
    stop_after_ctrl_c()
    filesystem, direct = location.filesystem, is_direct(location)
    call: Callable[[], T] = partial(operation, filesystem, location.path)
    token = current_uri.set((to or location).uri)
    try:
        if not filesystem.cooperative:
            raise_if_stopped()
            size = partial(_size, location) if to or is_recursive else lambda: 0
            writes = Writes(location)
            call = partial(writes.run, call, size)
        if direct or filesystem.retries_itself:
            result = call()
        else:
            result = request_for(location).run(call, may_repeat=False)
    except Exception as error:
        failure = as_error(error, location.uri)
        if to:
            failure.message += f" (the target is {hide_secrets(to.uri)})"
        try:
            raise failure
        finally:
            del failure  # It and this frame would hold each other.
    finally:
        current_uri.reset(token)
    if direct or not isinstance(result, WritableFile):
        return result
    if filesystem.cooperative:
        return cast("T", RemoteWritableFile(location, result))
    return cast("T", WritableFileOnWorker(location, result, writes))


def _size(location: Location) -> int:
    """The bytes that a slow copy, rename or delete may have to move, to scale its timeout."""
    # In a task, which gets a fresh deadline: that of the slow call has passed.
    lookup = Task(lambda: look_up(location, lambda filesystem, path: filesystem.stat(path)))
    with contextlib.suppress(Error):
        stat = lookup.result()
        return _TIMEOUTS_PER_TREE * BYTES_PER_TIMEOUT if stat.is_directory else stat.size
    return 0
