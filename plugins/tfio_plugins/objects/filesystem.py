"""Directories on top of flat keys. A directory is any prefix with a key, or a marker, under it."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence

from fastcrc import crc32

import tfio
from tfio.plugin import (
    MUST_BE_ABSENT,
    Checksum,
    Entry,
    Filesystem,
    RandomAccessFile,
    Stat,
    WritableFile,
    run_all,
)
from tfio_plugins.objects import commits, listings, markers
from tfio_plugins.objects.keys import Key
from tfio_plugins.objects.probes import UPLOADS, Probes
from tfio_plugins.objects.records import (
    HIDDEN_PREFIX,
    Expect,
    Listed,
    Object,
    Write,
    is_strict,
    same_write,
)
from tfio_plugins.objects.rights import Right, needing
from tfio_plugins.objects.store import Store, look_up, stamp
from tfio_plugins.objects.writer import FIRST_PART_BYTES, ObjectWriter, copy_through

_log = logging.getLogger("tfio")


class ObjectFile(RandomAccessFile):
    def __init__(self, store: Store, source: Object) -> None:
        self._store = store
        self._source = source
        self.size = source.size
        self.version = stamp(store, source)
        self.leading_bytes = source.leading_bytes
        self.content_encoding = source.content_encoding

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return self.read_scattered(offset, [buffer])

    def read_scattered(self, offset: int, buffers: Sequence[memoryview]) -> int:
        with needing(self._store, Right.READ):
            return self._store.read_into(self._source, offset, buffers)

    def checksum(self) -> Checksum | int | None:
        if not self.leading_bytes:
            return self._checksum_of(self._source)
        # A reply to a ranged read carries no checksum, but its ETag may be the whole file's MD5.
        if (
            hashlib.md5(self.leading_bytes, usedforsecurity=False).hexdigest()
            == self._source.digest
        ):
            return crc32.iscsi(self.leading_bytes)
        with contextlib.suppress(tfio.PermissionDeniedError):
            now = look_up(self._store, self._source.key)
            return self._checksum_of(now) if now and same_write(now, self._source) else None
        return None

    def _checksum_of(self, found: Object) -> Checksum | int | None:
        if found.crc32c is not None:
            return found.crc32c
        return found.checksum or self._store.checksum_of(found)


class ObjectFilesystem(Filesystem):
    """The kit's `Filesystem`. Subclass it only where URIs are not `scheme://BUCKET/KEY`."""

    uses_host = True
    retries_itself = True

    @abstractmethod
    def locate(self, path: str) -> tuple[Store, str]:
        """Return the store of a path such as `/bucket/key`, with its `scope` set, and the key."""

    def translate_name(self, uri: str) -> str:
        scheme, _, rest = uri.partition("://")
        if rest[:1] == "/" and rest.strip("/"):
            # Most likely an empty variable; its first folder must not be taken for the bucket.
            raise tfio.InvalidArgumentError(f"names no bucket; write {scheme}://BUCKET/KEY")
        return super().translate_name(uri)

    def _key(self, path: str) -> Key:
        return Key(*self.locate(path))

    def stat(self, path: str, *, diagnose: bool = True) -> Stat:
        key = self._key(path)
        if found := key.require() if diagnose else key.inspect():
            return _stat(key.store, found)
        raise FileNotFoundError("no such file or directory")

    def open_read(
        self, path: str, *, diagnose: bool = True, prefetch: bool = True, prefetch_bytes: int = 0
    ) -> RandomAccessFile:
        key = self._key(path)
        found = key.peek(prefetch_bytes) if prefetch else key.find()
        if found and not found.is_folder:
            return ObjectFile(key.store, found)
        if diagnose:
            return ObjectFile(key.store, key.as_file(key.inspect_as_file()))
        raise FileNotFoundError("no such file")

    def list_dir(self, path: str, *, prefix: str = "", diagnose: bool = True) -> list[Entry]:
        key = self._key(path)
        try:
            children = {item.key[len(key.prefix) :]: item for item in key.children(prefix)}
        except tfio.PermissionDeniedError:
            if not prefix:
                raise
            # A policy may name the exact prefixes that can be listed.
            return self.list_dir(path)
        if diagnose and not children and not prefix:
            markers.unless_emptied_directory(key, lambda: key.require_directory(is_childless=True))
        return listings.entries_of(key.store, children)

    def scan_tree(self, path: str) -> dict[str, list[Entry]]:
        key = self._key(path)
        try:
            tree = listings.tree_of(key.store, key.prefix, key.children(recursive=True))
        except tfio.PermissionDeniedError as refusal:  # A policy may demand a delimiter.
            raise tfio.UnimplementedError("the tree may not be listed at once") from refusal
        if not tree:
            markers.unless_emptied_directory(key, key.require_directory)
        return tree or {"": []}

    def open_write(
        self, path: str, *, condition: str | None = None, is_new: bool = False
    ) -> WritableFile:
        key = self._key_to_write(path)
        if condition is None:
            if not is_new:
                key.refuse_directory()
            return ObjectWriter(key.store, Write(key.name, _presumed_new=is_new))
        with Probes(key.store).overlapping(key.name, condition == MUST_BE_ABSENT):
            if condition or is_new:
                return ObjectWriter(key.store, _continuing(key, _expected(key, condition)))
            try:
                if key.inspect_as_file():
                    raise FileExistsError("already exists")
            except tfio.PermissionDeniedError:  # The commit's precondition decides.
                key.refuse_directory()
                taken = FileExistsError("already exists")
                return ObjectWriter(key.store, Write(key.name, Expect.NOTHING), if_taken=taken)
            return ObjectWriter(key.store, Write(key.name, Expect.NOTHING))

    def open_append(self, path: str) -> WritableFile:
        key = self._key_to_write(path)
        try:
            found = key.inspect_as_file()
        except tfio.PermissionDeniedError as refusal:  # Only a new file can be written, then.
            key.refuse_directory()
            return ObjectWriter(key.store, Write(key.name, Expect.NOTHING), if_taken=refusal)
        base = key.as_file(found) if found else None
        write = _continuing(key, base or Expect.NOTHING)
        Probes(key.store).start(key.name, base is None)
        return ObjectWriter(key.store, write, base)

    def _key_to_write(self, path: str) -> Key:
        key = self._key(path)
        if key.name.rpartition("/")[2].startswith(HIDDEN_PREFIX):
            raise tfio.InvalidArgumentError(f"names that start with {HIDDEN_PREFIX} are reserved")
        return key

    def create_dir(self, path: str) -> None:
        key = self._key(path)
        if _seen(key):
            raise FileExistsError("already exists")
        markers.create(key)

    def create_dirs(self, path: str) -> None:
        key = self._key(path)
        found = _seen(key)
        if isinstance(found, Object):
            raise NotADirectoryError("is a file")
        if not found:
            markers.create(key)

    def delete_file(self, path: str, *, condition: str | None = None) -> None:
        key = self._key(path)
        if condition:
            now = key.find()
            if now and (stamp(key.store, now) != condition or not commits.delete(key.store, now)):
                raise tfio.AbortedError("another writer changed it meanwhile")
            return
        try:
            found = key.inspect_as_file()
        except tfio.PermissionDeniedError:
            key.refuse_directory()
            _delete_unseen(key)
            return
        while not commits.delete(key.store, key.as_file(found)):
            found = key.inspect_as_file()  # Another version came first, and is the one to delete.

    def delete_dir(self, path: str) -> None:
        key = self._key(path)
        markers.unless_emptied_directory(key, key.require_directory)
        if any(item.key != key.prefix for item in key.children(page=2)):
            raise tfio.FailedPreconditionError("the directory is not empty")
        if not key.name:
            raise tfio.InvalidArgumentError("is a bucket, and tfio doesn't delete those")
        markers.delete_own(key)

    def delete_tree(self, path: str) -> None:
        key = self._key(path)
        if isinstance(found := markers.unless_emptied_directory(key, key.require), Object):
            commits.delete(key.store, found)
            return
        directories = []
        with needing(key.store, Right.DELETE):
            for batch in _batches(key.children(recursive=True)):
                commits.delete_listed(key.store, [item for item in batch if item.key[-1] != "/"])
                directories += [item.key[:-1] for item in batch if item.key[-1] == "/"]
            markers.delete(key.store, directories)
            markers.delete_emptied_directories(key.store, key.prefix)
        if key.name:
            markers.delete_own(key)

    def abort_uploads(self, path: str, should_abort: Callable[[str, int], bool]) -> None:
        key = self._key(path)
        key.store.abort_uploads(key.prefix, should_abort)

    def is_copy_of(self, path: str, version: str) -> bool:
        found = self._key(path).find()
        return found is not None and found.origin == version and found.crc32c is not None

    def copy_file(
        self,
        source: str,
        target: str,
        *,
        condition: str | None = None,
        is_new: bool = False,
        content_of: str | None = None,
    ) -> None:
        if source == target:
            self._key(source).require_file()
        else:
            _copy(self._key(source), self._key(target), condition, is_new, content_of)

    def rename_file(self, source: str, target: str, *, condition: str | None = None) -> None:
        origin = self._key(source)
        if source == target:
            origin.require_file()
            return
        copied = _copy(origin, self._key(target), condition, is_new=False, is_move=True)
        # If another writer has replaced the source since, the rename simply came first.
        if same_write(origin.find(), copied):
            commits.delete(origin.store, copied)


def _continuing(key: Key, replaces: Object | Expect) -> Write:
    kept = key.store.attributes_of(replaces) if isinstance(replaces, Object) else {}
    return Write(key.name, replaces, attributes=kept)


def _expected(key: Key, condition: str | None) -> Object | Expect:
    if condition is None:
        return Expect.ANYTHING
    if condition == MUST_BE_ABSENT:
        return Expect.NOTHING
    found = key.find()
    if found is None or stamp(key.store, found) != condition:
        raise tfio.AbortedError("another writer changed it meanwhile")
    return found


def _stat(store: Store, found: Object | bool) -> Stat:
    if isinstance(found, Object):
        return Stat(
            found.size,
            found.mtime_ns,
            crc32c=found.crc32c,
            checksum=found.checksum,
            version=stamp(store, found),
            digest=found.digest,
        )
    return Stat(is_directory=True)


def _seen(key: Key) -> Object | bool:
    """What is known to be there. A marker replaces nothing, so it may be made without knowing."""
    with contextlib.suppress(tfio.PermissionDeniedError):
        return key.inspect()
    return False


def _delete_unseen(key: Key) -> None:
    # With no version to name, a second attempt could delete a later write.
    with needing(key.store, Right.DELETE):
        key.store.delete(key.name, None)
    _log.warning("deleted %r if it was a file, which the credentials can't find out", key.name)


def _copy(
    source: Key,
    target: Key,
    condition: str | None,
    is_new: bool,
    content_of: str | None = None,
    *,
    is_move: bool = False,
) -> Object:
    """Return the version of `source` that was copied."""

    def look_at_target() -> Object | Expect:
        if not (condition or is_new):
            target.refuse_directory()
        return _expected(target, condition)

    origin, store, probes = source.store, target.store, Probes(target.store)
    with contextlib.ExitStack() as probing:
        if condition is not None:
            probes.start(target.name, condition == MUST_BE_ABSENT)
            probing.callback(probes.finish)
        found, replaces = run_all(lambda look: look(), [source.require_file, look_at_target])
        assert isinstance(found, Object)
        if content_of is not None:
            found = _bare(origin, found, content_of)
        noted = found.origin if is_move else stamp(origin, found)
        write = Write(target.name, replaces, origin=noted, _presumed_new=is_new)
        if is_strict(write) and found.size > FIRST_PART_BYTES:  # It may be copied in parts.
            probes.start(target.name, condition == MUST_BE_ABSENT, UPLOADS)
        with needing(store, Right.READ, Right.WRITE):
            try:
                with (
                    contextlib.suppress(commits.Superseded),
                    commits.noticing_a_rival(store, write),
                ):
                    store.copy(origin, found, write)
            except tfio.UnimplementedError:
                if origin.scope != store.scope or content_of:
                    raise  # tfio then streams it, with read-ahead and progress.
            else:
                return found
            copy_through(origin, found, store, write)  # In `except`, nothing could stop it.
    return found


def _bare(store: Store, found: Object, version: str) -> Object:
    """That version, to be copied as if written anew: not with a tag that expires it, say."""
    if stamp(store, found) != version:
        raise tfio.AbortedError("another writer changed it meanwhile")
    if found.tagged:
        raise tfio.UnimplementedError("a copy would keep its tags")
    return dataclasses.replace(found, attributes={})


def _batches(keys: Iterator[Listed]) -> Iterator[list[Listed]]:
    while batch := list(itertools.islice(keys, 8000)):
        yield batch
