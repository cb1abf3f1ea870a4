"""The helper's half of host/process_local.py, which calls these functions through the shim."""

from __future__ import annotations

import pickle
import secrets
from collections.abc import Iterable
from typing import Any, NamedTuple

import cloudpickle

from tfio.core.errors import AbortedError
from tfio.core.interface import Capability, RandomAccessFile, WritableFile
from tfio.core.mount import Mount, MountKey
from tfio.core.options import invoke
from tfio.core.registry import REGISTRY

_open_files: dict[str, Any] = {}


class OpenFile(NamedTuple):
    key: str
    size: int | None = None  # None for a writer.
    version: str | None = None


def _mount(key: MountKey) -> Mount:
    registration, name = key
    mount = REGISTRY.mount(name) if registration else REGISTRY.installed_mount(name)
    if mount.key != key:
        raise AbortedError(f"the plugin for {name}:// was replaced or unregistered")
    return mount


def adopt(filesystems: bytes) -> None:
    for key, filesystem in pickle.loads(filesystems).items():
        REGISTRY.set_filesystem(_mount(key), filesystem)


def export() -> bytes | None:
    mounts = [mount for mount in REGISTRY.mounts() if mount.has(Capability.PROCESS_LOCAL)]
    return pickled(mounts) if mounts else None


def on_filesystem(mount: MountKey, operation: str, condition: str | None, *paths: str) -> Any:
    result = invoke(_mount(mount).filesystem, operation, *paths, condition=condition)
    if isinstance(result, RandomAccessFile | WritableFile):
        _open_files[key := secrets.token_hex(8)] = result
        if isinstance(result, WritableFile):
            return OpenFile(key)
        return OpenFile(key, result.size, result.version)
    return list(result) if operation.startswith("list_") else result


def _file(key: str) -> Any:
    if key not in _open_files:
        raise AbortedError("the file was opened in a helper process that no longer serves this one")
    return _open_files[key]


def read(key: str, offset: int, size: int) -> bytearray:
    buffer = bytearray(size)
    return buffer[: _file(key).read_into(offset, memoryview(buffer))]


def append(key: str, data: bytes) -> None:
    _file(key).append(memoryview(data))


def on_file(key: str, operation: str, *arguments: str) -> Any:
    try:
        return getattr(_file(key), operation)(*arguments)
    finally:
        if operation in ("close", "abort"):
            _open_files.pop(key, None)


def pickled(mounts: Iterable[Mount]) -> bytes:
    return bytes(cloudpickle.dumps({m.key: m.filesystem for m in mounts}))
