"""Lookups and reads of repositories. All else is left to huggingface_hub's fsspec filesystem."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import tfio
from tfio.plugin import Entry, Filesystem, RandomAccessFile, Stat
from tfio_plugins.adapters.backend import Backend, Traits
from tfio_plugins.adapters.filesystem import ConnectedBackends
from tfio_plugins.adapters.unwrap import backend_for
from tfio_plugins.hf.file import HubFile
from tfio_plugins.hf.hub import Hub, Listing
from tfio_plugins.hf.names import Place, is_in_bucket
from tfio_plugins.web.file import LEADING_BYTES


def _connect(_host: str) -> Backend:
    from huggingface_hub import HfFileSystem

    return backend_for(HfFileSystem(skip_instance_cache=True))


def _entries(listing: Listing) -> list[Entry]:
    return [Entry(name, stat.is_directory).with_stat(stat) for name, stat in listing.items()]


class HubFilesystem(ConnectedBackends):
    def __init__(self) -> None:
        super().__init__(_connect, Traits(), by_host=False)
        self._connected: Hub | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    @property
    def _hub(self) -> Hub:
        """With the endpoint and token of the writes, which fsspec's configuration can set."""
        if not self._connected:
            library = super().locate("/")[0].fs
            self._connected = Hub(library.endpoint, library.token)
        return self._connected

    def translate_name(self, uri: str) -> str:
        path = super().translate_name(uri)
        return place.path if (place := Place.parse(path)) else path

    def locate(self, path: str) -> tuple[Backend, str]:
        """Only changes come here with a repository's path."""
        if (place := Place.parse(path)) and place.is_pinned:
            raise PermissionError("a commit can't be changed; name a branch")
        return super().locate(path)

    def _pin(self, path: str) -> Place:
        if not (place := Place.parse(path)):
            raise FileNotFoundError("names no repository; expected hf://ORG/NAME[@REVISION]/PATH")
        return self._hub.pin(place)

    def _folder(self, path: str) -> Place:
        if not self._hub.stat(place := self._pin(path)).is_directory:
            raise NotADirectoryError("is a file")
        return place

    def pinned_uri(self, path: str) -> str | None:
        if not Place.parse(path):
            return None
        place = self._pin(path)
        # Listed now, or each of a loader's parallel probes would ask for the same listing.
        self._hub.listing(dataclasses.replace(place, inner=""))
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if self._hub.stat(place).is_directory:
                self._hub.listing(place)
        return f"hf:/{place.path}{'' if place.inner else '/'}"

    def stat(self, path: str) -> Stat:
        if is_in_bucket(path):
            return super().stat(path)
        if not (place := self._pin(path)).inner and place.path == path:
            self._hub.listing(place)  # Nothing else has shown that this commit exists.
        return self._hub.stat(place)

    def list_dir(self, path: str) -> list[Entry]:
        if is_in_bucket(path):
            return super().list_dir(path)
        return _entries(self._hub.listing(self._folder(path)))

    def scan_tree(self, path: str) -> Mapping[str, list[Entry]]:
        if is_in_bucket(path):
            raise tfio.UnimplementedError("a bucket is listed level by level")
        top = self._folder(path)
        listings = self._hub.listings(top, recursive=True)
        return {at.removeprefix(top.inner).lstrip("/"): _entries(listings[at]) for at in listings}

    def copy_file(self, source: str, target: str) -> None:
        Filesystem.copy_file(self, source, target)  # The source is only read, so may be a commit.

    def open_read(self, path: str, *, prefetch_bytes: int = 0) -> RandomAccessFile:
        if is_in_bucket(path):
            return super().open_read(path)
        if (stat := self._hub.stat(place := self._pin(path))).is_directory:
            raise IsADirectoryError("is a directory")
        return HubFile(self._hub, place, stat, prefetch_bytes or LEADING_BYTES)
