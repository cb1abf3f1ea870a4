"""Working out what a key is: a file, a directory, under a file, or nothing.

Credentials may allow reading without listing or the reverse, often under one prefix only, and S3
refuses to read a missing key unless it may be listed. So each question is put in the other way
before a refusal is raised. A refusal never counts as absence.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import tfio
from tfio_plugins.objects.records import Listed, Object
from tfio_plugins.objects.rights import Right, describe, needing
from tfio_plugins.objects.store import Store, look_up


@dataclass(frozen=True)
class Key:
    store: Store
    name: str

    @property
    def prefix(self) -> str:
        return self.name and self.name + "/"

    def children(
        self, start: str = "", *, recursive: bool = False, page: int = 1000
    ) -> Iterator[Listed]:
        with needing(self.store, Right.LIST):
            yield from self.store.scan(self.prefix + start, recursive=recursive, page=page)

    def has_children(self) -> bool:
        """Whether anything, even its own marker, lies under it. The bucket always counts."""
        return any(True for _ in self.children(page=1)) or not self.name

    def find(self) -> Object | None:
        """The object of exactly this name."""
        try:
            with needing(self.store, Right.READ):
                return look_up(self.store, self.name) if self.name else None
        except tfio.PermissionDeniedError as refusal:
            return self.find_by_listing(refusal)

    def peek(self, size: int = 0) -> Object | None:
        """Like `find`, for reading: with the first bytes, and a file must be readable."""
        try:
            with needing(self.store, Right.READ):
                if not self.name:
                    return None
                return self.store.peek_at(self.name, size) if size else self.store.peek(self.name)
        except tfio.PermissionDeniedError as refusal:
            if (found := self.find_by_listing(refusal)) and not found.is_folder:
                raise
            return found

    def find_by_listing(self, refusal: tfio.PermissionDeniedError) -> Object | None:
        """For when reading was refused. The object then has no time and no checksum."""
        try:
            first = self._first_listed()
        except tfio.PermissionDeniedError:
            listing = describe(self.store, Right.LIST)
            refusal.message += f", or to {listing} to find that there is no such file"
            raise refusal from None
        if first is None or first.key not in (self.name, self.prefix):
            return None
        return Object(self.name, first.size, 0, first.version, is_folder=first.key != self.name)

    def _first_listed(self) -> Listed | None:
        with contextlib.suppress(tfio.PermissionDeniedError):
            # A name sorts before all others that begin with it.
            return next(self.store.scan(self.name, page=1), None)
        # A policy may name the exact folders that can be listed.
        siblings = self.store.scan(self.name[: self.name.rfind("/") + 1])
        return next((item for item in siblings if item.key in (self.name, self.prefix)), None)

    def inspect(self, *, is_childless: bool = False) -> Object | bool:
        """The file, or whether there is a directory. `is_childless` if a listing was just empty."""
        try:
            found = self.find()
        except tfio.PermissionDeniedError:
            if self._is_top_of_grant() or self._has_marker():
                return True
            raise
        return False if is_childless and self.name and not found else self._classify(found)

    def _classify(self, found: Object | None) -> Object | bool:
        if found is None:
            try:
                return self.has_children()
            except tfio.PermissionDeniedError:
                if self._has_marker():
                    return True
                raise
        if found.size == 0:  # Some tools mark a directory with an empty object of its name.
            with contextlib.suppress(tfio.PermissionDeniedError):
                return found.is_folder or self.has_children() or found
        return found

    def inspect_as_file(self) -> Object | bool:
        """Like `inspect`, but a directory that can't be seen is not in the way."""
        found = self.find()
        with contextlib.suppress(tfio.PermissionDeniedError):
            return self._classify(found)
        return False

    def _is_top_of_grant(self) -> bool:
        """Rights on `team/*` don't cover `team`. Like a bucket, it exists even when empty."""
        with contextlib.suppress(tfio.PermissionDeniedError):
            self.has_children()
            return True
        return False

    def _has_marker(self) -> bool:
        with contextlib.suppress(tfio.PermissionDeniedError):
            return bool(self.name and look_up(self.store, self.prefix))
        return False

    def missing_ancestors(self) -> list[str]:
        """Nearest first. Raises if the nearest that exists is a file."""
        missing = []
        name = self.name
        # Credentials are often limited to a prefix, and what they can't see is not in the way.
        with contextlib.suppress(tfio.PermissionDeniedError):
            while name := name.rpartition("/")[0]:
                ancestor = Key(self.store, name)
                if ancestor.has_children():
                    break
                if found := ancestor.find():
                    if found.is_folder:
                        break
                    raise NotADirectoryError(f"{name} is a file")
                missing.append(name)
        return missing

    def require(self) -> Object | bool:
        return self._present(self.inspect())

    def require_file(self) -> Object:
        return self.as_file(self.inspect())

    def as_file(self, found: Object | bool) -> Object:
        """The file that an inspection found, or the error for what is there instead."""
        if not isinstance(found := self._present(found), Object):
            raise IsADirectoryError("is a directory")
        return found

    def _present(self, found: Object | bool) -> Object | bool:
        if found is False:
            self.missing_ancestors()
            raise FileNotFoundError("no such file or directory")
        return found

    def require_directory(self, *, is_childless: bool = False) -> None:
        if isinstance(self._present(self.inspect(is_childless=is_childless)), Object):
            raise NotADirectoryError("is a file")

    def refuse_directory(self) -> None:
        with contextlib.suppress(tfio.PermissionDeniedError):  # Writers needn't be able to list.
            if self.has_children() or self.store.is_folder(self.name):
                raise IsADirectoryError("is a directory")
