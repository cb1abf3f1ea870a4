"""The interface that an object store implements, on which `ObjectFilesystem` is built."""

from __future__ import annotations

import builtins
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import tfio
from tfio.plugin import Checksum, retry
from tfio_plugins.objects.features import Features, Refusals
from tfio_plugins.objects.pages import scan_ranges
from tfio_plugins.objects.records import Listed, Object, Write
from tfio_plugins.objects.upload import Upload

CLEANUP_SECONDS = 1.5  # Cleaning up follows a failure, and must not double the wait for it.


class Store(ABC):
    """One bucket of keys and values. Write `head`, `read`, `list`, `put` and `delete`.

    Each of those makes one attempt, and the kit repeats it after a `ConnectionError` or a
    `TimeoutError`. Raise `PermissionError` for a refusal. The other members are optional, and send
    their own requests through `tfio.plugin.retry` unless they say "one attempt". Threads and forked
    children share a store.

    Attributes:
        conditional: Whether `put` and `delete` check their condition, in one step with the change.
        scope: `scheme://bucket`, whose settings apply. The kit sets it on stores that it makes.
        address: Tells apart buckets of one name at different endpoints.
        lists_metadata: Whether listings give `version`, `mtime_ns` and `write_id`.
        batch_size: The most keys that `delete_batch` takes, or 0 without it.
        smallest_base: The smallest object that `can_extend` may accept.
        extends_only_parts: Whether it accepts only objects that were uploaded in parts.
        equal_parts: Whether to extend with `Upload.begin_in_parts`.
        refusals: The errors with which the store declines a `Feature`.
        permission_names: The store's names for `read`, `list`, `write` and `delete`, for messages.
        may_ignore_conditions: Whether some servers of this protocol accept a condition and write
            regardless. The kit then tests the server before it relies on one.
    """

    conditional: ClassVar[bool] = False
    scope: str
    address: str = ""
    lists_metadata: ClassVar[bool] = False
    batch_size: ClassVar[int] = 0
    smallest_base: ClassVar[int] = 1
    extends_only_parts: ClassVar[bool] = False
    equal_parts: ClassVar[bool] = False
    refusals: ClassVar[Refusals] = (tfio.UnimplementedError,)
    permission_names: ClassVar[Mapping[str, str]] = {}
    may_ignore_conditions: bool = False

    def __init__(self, bucket: str) -> None:
        self.bucket = bucket

    @abstractmethod
    def head(self, key: str) -> Object | None:
        """Describe the object. Return None only if it is truly absent."""

    def read(self, key: str, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or a leading part. Required, unless `read_into` is.

        The kit then checks with `head` that the object is still the one that was opened. If it is
        not, the result or error is ignored.
        """
        raise tfio.UnimplementedError(f"{type(self).__name__} has no read")

    def list(self, start: str, end: str, limit: int) -> Iterable[Listed]:
        """Return the first keys with `start <= key < end`, in order. Required, unless `scan` is.

        The order is that of their UTF-8 bytes. Return about `limit`, and none only if there are
        none. A slash is an ordinary character, and may end a key.
        """
        raise tfio.UnimplementedError(f"{type(self).__name__} has no list")

    @abstractmethod
    def put(self, write: Write, data: memoryview, condition: str | None) -> str:
        """Store `data` and `write.id` under `write.key` in one step, and return the new version.

        `condition` is None unless the store is `conditional`. Then it may be the version that must
        be there, or `MUST_BE_ABSENT`, which is "". Raise `tfio.AbortedError` if it does not hold.
        `data` is valid only during the call.
        """

    @abstractmethod
    def delete(self, key: str, version: str | None) -> None:
        """Delete the object. Deleting what is absent succeeds.

        `version` is None unless the store is `conditional`. Then raise `tfio.AbortedError` if
        another version is there.
        """

    def read_into(self, source: Object, offset: int, buffers: Sequence[memoryview]) -> int:
        """Make one attempt to fill the buffers, or a leading part, and return the count.

        Raise `tfio.AbortedError` if `source.version` is gone. Where the store can read a given
        version, write this in place of `read`, to save a request and a copy.
        """
        wanted = sum(map(len, buffers))
        try:
            data = memoryview(self.read(source.key, offset, wanted) or b"")
        except (ConnectionError, TimeoutError):
            raise
        except Exception:
            _require_unchanged(self, source)
            raise
        _require_unchanged(self, source)
        if (count := len(data)) > wanted or (wanted and not count):
            raise tfio.InternalError(f"{type(self).__name__}.read gave {count} bytes for {wanted}")
        for buffer in buffers:
            piece, data = data[: len(buffer)], data[len(buffer) :]
            buffer[: len(piece)] = piece
        return count

    def scan(self, prefix: str, *, recursive: bool = False, page: int = 1000) -> Iterator[Listed]:
        """Yield the keys that start with `prefix`, fetching each page when it is reached.

        Unless `recursive`, keys with a further slash are given once, cut after that slash. Pages
        come in key order. Where the store lists this way, write this in place of `list`.
        """

        def list_range(start: str, end: str) -> builtins.list[Listed]:
            return retry(lambda: list(self.list(start, end, page)), self.scope)

        return scan_ranges(list_range, prefix, recursive)

    def start_upload(self, write: Write) -> Upload:
        """Return a multipart upload. Without this, a file is held in memory and `put` whole."""
        raise tfio.UnimplementedError(f"{type(self).__name__} has no multipart uploads")

    def abort_uploads(self, prefix: str, should_abort: Callable[[str, int], bool]) -> None:
        """`Filesystem.abort_uploads`, for keys that start with `prefix`. Names are what follows."""
        return None

    def copy(self, origin: Store, source: Object, write: Write) -> None:
        """Copy `source`, which is in `origin`, server-side and through `commit`.

        Raise `tfio.UnimplementedError` to have the bytes pass through this process instead.
        """
        raise tfio.UnimplementedError("this store can't copy server-side")

    def can_extend(self, base: Object) -> bool:
        """Return whether an upload can begin with `base`. If not, appending sends it again."""
        return False

    def delete_batch(self, items: Sequence[Listed]) -> Sequence[Listed]:
        """Make one attempt to delete these versions, and return those whose condition failed."""
        raise tfio.UnimplementedError("this store deletes one key at a time")

    @property
    def part_bytes(self) -> int | None:
        """The size of an upload's parts, or None for 8 MiB."""
        return None

    @property
    def conditional_writes(self) -> bool:
        """Whether to send conditions now. If not, the kit locks and looks instead.

        Where that depends on the server, return the value of a setting called `conditional_writes`.
        """
        return self.conditional

    @property
    def features(self) -> Features:
        """What this process has learnt that the bucket lacks."""
        return Features(self.address, self.scope, self.refusals)

    def identify(self, key: str) -> Object | None:
        """Like `head` with retries, for a caller that has no use for the checksum."""
        return look_up(self, key)

    def peek(self, key: str) -> Object | None:
        """Like `head` with retries, adding the first bytes if they cost no further request."""
        return look_up(self, key)

    def peek_at(self, key: str, size: int) -> Object | None:
        """Like `peek`, for a caller that wants this many of the first bytes."""
        return self.peek(key)

    def attributes_of(self, source: Object) -> Mapping[str, Any]:
        """Return the attributes for a write that copies or continues `source`."""
        return source.attributes

    def checksum_of(self, source: Object) -> Checksum | None:
        """Return a checksum that takes further requests, for an object that came without one."""
        return None

    def is_folder(self, key: str) -> bool:
        """Return whether the store flags this key as a directory."""
        return False

    def create_marker(self, directory: str) -> None:
        """Keep an empty directory in being. Without this, the kit puts the object `directory/`."""
        raise tfio.UnimplementedError("this store has no markers of its own")

    def delete_markers(self, directories: Sequence[str]) -> None:
        """Undo `create_marker` for each."""
        raise tfio.UnimplementedError("this store has no markers of its own")

    def delete_any(self, key: str) -> None:
        """Call `delete` with retries, for a key that holds no data or is never used again."""
        retry(lambda: self.delete(key, None), self.scope)


def look_up(store: Store, key: str) -> Object | None:
    return retry(lambda: store.head(key), store.scope)


def implements(store: type[Store], method: str) -> bool:
    return getattr(store, method) is not getattr(Store, method)


def stamp(store: Store, found: Object) -> str:
    """The `Stat.version` of an object. An ETag alone is the same for the same bytes."""
    parts = store.address, store.scope, found.key, found.version, found.write_id or found.mtime_ns
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def _require_unchanged(store: Store, source: Object) -> None:
    if not source.is_same_write(store.head(source.key)):
        raise tfio.AbortedError("the file was replaced or deleted while it was open")
