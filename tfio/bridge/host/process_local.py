"""Schemes such as memory://, whose files live in one process.

The helper can't call back into TensorFlow's process, so the files move to the helper, and this
process reaches them there.
"""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tfio.bridge.helper import process_local as helper
from tfio.bridge.host.shim_library import helper_is_running, invoke
from tfio.core.checksum import Checksum
from tfio.core.errors import FailedPreconditionError
from tfio.core.interface import Capability, Filesystem, RandomAccessFile, WritableFile
from tfio.core.location import resolve
from tfio.core.mount import Mount, names_of
from tfio.core.registry import REGISTRY
from tfio.io.write.writer import Writer

_HOW_URIS_ARE_READ = ("uses_host", "uses_urls", "root_depth")


class _ReaderInHelper(RandomAccessFile):
    def __init__(self, key: str, size: int, version: str | None) -> None:
        self._key, self.size, self.version = key, size, version

    def read_into(self, offset: int, buffer: memoryview) -> int:
        data = invoke(helper.read, self._key, offset, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def checksum(self) -> Checksum | int | None:
        found: Checksum | int | None = invoke(helper.on_file, self._key, "checksum")
        return found

    def close(self) -> None:
        invoke(helper.on_file, self._key, "close")


class _WriterInHelper(WritableFile):
    def __init__(self, key: str) -> None:
        self._key = key

    def append(self, data: memoryview) -> None:
        invoke(helper.append, self._key, bytes(data))

    def tell(self) -> int:
        return int(invoke(helper.on_file, self._key, "tell"))

    def note_origin(self, version: str) -> None:
        invoke(helper.on_file, self._key, "note_origin", version)

    def flush(self) -> None:
        invoke(helper.on_file, self._key, "flush")

    def sync(self) -> None:
        invoke(helper.on_file, self._key, "sync")

    def close(self) -> None:
        invoke(helper.on_file, self._key, "close")

    def abort(self) -> None:
        invoke(helper.on_file, self._key, "abort")


class _FilesystemInHelper(Filesystem):
    """The base of the classes that `_in_helper` makes, one for each scheme."""

    cooperative = True  # It only forwards, so it needs no worker thread.


def _in_helper(mount: Mount) -> Mount:
    if not mount.has(Capability.PROCESS_LOCAL):
        return mount

    def forward(operation: str) -> Callable[..., Any]:
        def call(_: Filesystem, *paths: str, condition: str | None = None) -> Any:
            result = invoke(helper.on_filesystem, mount.key, operation, condition, *paths)
            if not isinstance(result, helper.OpenFile):
                return result
            key, size, version = result
            return _WriterInHelper(key) if size is None else _ReaderInHelper(key, size, version)

        return call

    # These keep their defaults. A region can get here only by being read, and the helper can't
    # call `abort_uploads`'s callback.
    own = {"open_region", "abort_uploads"}
    operations = {name for name, member in vars(Filesystem).items() if callable(member)}
    members = {name: forward(name) for name in operations - own}
    members |= {name: getattr(mount.filesystem, name) for name in _HOW_URIS_ARE_READ}
    table = type(type(mount.filesystem).__name__, (_FilesystemInHelper,), members)
    return replace(mount, filesystem=table())


def refuse_open_writers() -> None:
    """Raise if a file is open for writing, since its commit would not reach the helper's copy."""
    if movable := _not_yet_moved():
        for found in gc.get_objects():
            if type(found) is Writer and not found.closed and resolve(found.uri).mount in movable:
                raise FailedPreconditionError("close this before enabling TensorFlow", found.uri)


def _not_yet_moved() -> list[Mount]:
    return [
        mount
        for mount in REGISTRY.mounts()
        if mount.has(Capability.PROCESS_LOCAL)
        and not isinstance(mount.filesystem, _FilesystemInHelper)
    ]


def hand_over(schemes: set[str]) -> None:
    """Move the files that these schemes hold to the helper."""
    for mount in _not_yet_moved():
        if not schemes.isdisjoint(names_of(mount.scheme)):
            try:
                invoke(helper.adopt, helper.pickled([mount]))
            except Exception as error:
                raise FailedPreconditionError(
                    f"the files of {mount.scheme.name}:// can't move to TensorFlow's helper "
                    f"process: {error}"
                ) from error
            REGISTRY.set_filesystem(mount, _in_helper(mount).filesystem)


def share_from_now_on() -> None:
    """Serve later schemes from the helper too, and give forked children a copy, as fork does."""
    forking = threading.local()

    def before_fork() -> None:
        forking.files = invoke(helper.export) if helper_is_running() else None

    def after_fork_in_child() -> None:
        if files := vars(forking).pop("files", None):
            invoke(helper.adopt, files)

    REGISTRY.adapters.append(_in_helper)
    os.register_at_fork(
        before=before_fork,
        after_in_parent=lambda: vars(forking).clear(),
        after_in_child=after_fork_in_child,
    )
