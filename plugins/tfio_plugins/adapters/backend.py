"""The small interface that wraps an fsspec or pyarrow filesystem."""

from __future__ import annotations

import os
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import tfio
from tfio.plugin import Capability, Entry, PerProcess, Stat

COPY_BYTES = 4 << 20


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What is known of a kind of store. The defaults promise the least."""

    writable: bool = True
    remote: bool = True
    on_disk: bool = False  # Its paths are this machine's, so they may be links.
    process_local: bool = False
    has_buckets: bool = False  # Directories are only prefixes, and copies stay in the store.
    puts_whole: bool = False  # An upload appears whole or not at all.
    moves: bool = False  # It can move a file over another, and takes the paths literally.
    appends: bool = False
    exact_versions: bool = False
    puts_exclusively: bool = False  # An exclusive upload is refused in the step that stores it.

    def capabilities(self) -> set[Capability]:
        kept = {
            Capability.LIST: True,
            Capability.WRITE: self.writable,
            Capability.APPEND: self.writable,
            Capability.IMPLICIT_PARENTS: self.writable,
            Capability.ATOMIC_WRITES: self.writable and (self.puts_whole or self.moves),
            Capability.PINNED_READS: self.exact_versions,
            Capability.REMOTE: self.remote,
            Capability.PROCESS_LOCAL: self.process_local,
            Capability.ATOMIC_RENAME: self.on_disk,
            Capability.EXCLUSIVE_CREATE: self.on_disk or self.puts_exclusively,
            Capability.SAFE_APPEND: self.on_disk,
        }
        return {capability for capability, is_kept in kept.items() if is_kept}


ON_DISK = Traits(remote=False, on_disk=True, moves=True, appends=True)
HADOOP = Traits(moves=True, appends=True)
VERSIONED_BUCKETS = Traits(
    has_buckets=True, puts_whole=True, exact_versions=True, puts_exclusively=True
)
# pyarrow can't abort an output stream, so even in a bucket a file is staged and then moved.
STAGED_BUCKETS = Traits(has_buckets=True, moves=True)


@dataclass(frozen=True)
class Info:
    stat: Stat
    tag: str = ""  # Whatever else the store has that tells one version from another.
    kms_key: str = ""  # Where the library's lookup gives it.


@dataclass(frozen=True)
class Opened:
    info: Info
    read: Callable[[int, int], bytes]
    close: Callable[[], object] = lambda: None
    is_pinned: bool = False  # Whether `read` keeps to this version even if the file is replaced.


def without_version(gcs_kms_key: str) -> str:
    return gcs_kms_key.partition("/cryptoKeyVersions/")[0]


class Backend(ABC):
    """Its paths are literal and in the library's own form, as `native` gives them."""

    def __init__(self, filesystem: Any, traits: Traits, root: str) -> None:
        self.traits = traits
        self._root = root
        self._given = filesystem
        self._owner_pid = os.getpid()
        self._client = PerProcess(self._connect)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._given, self.traits, self._root)

    @property
    def fs(self) -> Any:
        return self._client.get()

    def _connect(self) -> Any:
        """A forked child must not use its parent's connections and file offsets."""
        is_local = self.traits.on_disk or self.traits.process_local
        is_usable = is_local or self._owner_pid == os.getpid()
        return self.prepare(self._given if is_usable else self.reopen())

    def reopen(self) -> Any:
        """A new instance of the user's filesystem, for a forked child."""
        try:
            return pickle.loads(pickle.dumps(self._given))
        except Exception as error:
            raise tfio.UnimplementedError(
                f"a forked process can't open its own {type(self._given).__name__}: {error}"
            ) from error

    def prepare(self, filesystem: Any) -> Any:
        """The client to use, given the user's."""
        return filesystem

    def native(self, path: str) -> str:
        """The library's name for one of tfio's paths, which start with a slash."""
        inner = path.strip("/")
        if self._root in ("", "/"):
            return self._root + inner
        return f"{self._root}/{inner}" if inner else self._root

    def is_link(self, path: str) -> bool:
        return self.traits.on_disk and os.path.islink(path)

    def can_move(self, source: str, target: str) -> bool:
        return self.traits.moves

    def kms_key(self, path: str, info: Info) -> str:
        """The key that a new copy of this object might lack, where the library shows it."""
        return info.kms_key

    @abstractmethod
    def info(self, path: str) -> Info:
        """Raises FileNotFoundError only where the path is truly absent."""

    @abstractmethod
    def children(self, path: str) -> list[Entry]: ...

    @abstractmethod
    def open(self, path: str, info: Info) -> Opened: ...

    @abstractmethod
    def upload(self, content: BinaryIO, path: str, *, exclusive: bool = False) -> None:
        """Write `content`, a file on disk at its start. `exclusive` is kept where it can be."""

    def rewrite(self, content: BinaryIO, path: str) -> None:
        """`upload` for an append: the file stays the same one, with whatever properties it has."""
        self.upload(content, path)

    @abstractmethod
    def append(self, content: BinaryIO, path: str) -> None:
        """Add the rest of `content`, in a store that appends."""

    @abstractmethod
    def copy(self, source: str, target: str) -> None:
        """Copy a file, in a store that has buckets."""

    @abstractmethod
    def move(self, source: str, target: str) -> None: ...

    @abstractmethod
    def make_dirs(self, path: str) -> None:
        """Create a directory and its ancestors, but never a bucket."""

    @abstractmethod
    def delete_file(self, path: str) -> None: ...

    @abstractmethod
    def delete_dir(self, path: str) -> None:
        """Delete a directory that was just seen to be empty."""
