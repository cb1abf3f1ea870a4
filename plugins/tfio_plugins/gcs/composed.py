"""Parallel uploads and appends: hidden part objects beside the target, composed at the end."""

from __future__ import annotations

import contextlib
import itertools
import logging
from functools import partial

import tfio
from tfio.plugin import run_all
from tfio_plugins.cloud.rest import Condition, Request, encode_crc32c
from tfio_plugins.gcs.client import GcsClient
from tfio_plugins.gcs.resources import json_request, precondition
from tfio_plugins.objects import HIDDEN_PREFIX, Expect, Object, Upload, Write, commit

_MOST_SOURCES = 32
_log = logging.getLogger("tfio.gcs")


def part_prefix(key: str, write_id: str) -> str:
    folder, slash, _ = key.rpartition("/")
    return f"{folder}{slash}{HIDDEN_PREFIX}{write_id}-"


class ComposedUpload(Upload):
    def __init__(self, store: GcsClient, write: Write) -> None:
        self._store = store
        self._write = write
        self._names = part_prefix(write.key, write.id)
        self._target = store.target_of(write)
        self._serial = itertools.count()
        self._temporary: list[str] = []
        self._sources: dict[int, dict[str, str]] = {}

    def _temporary_key(self) -> str:
        key = self._names + str(next(self._serial))
        self._temporary.append(key)
        return key

    def begin(self, base: Object | None) -> int:
        if base:
            self._sources[1] = {"name": base.key, "generation": base.version}
        return len(self._sources)

    def put_part(self, number: int, data: memoryview) -> None:
        key = self._temporary_key()
        write = Write(key, Expect.NOTHING)
        version = commit(self._store, write, partial(self._store.put_as, self._target, write, data))
        self._sources[number] = {"name": key, "generation": version}

    def _compose(self, write: Write, sources: list[dict[str, str]], crc32c: int | None) -> str:
        target = self._target
        destination = {"contentType": "application/octet-stream", **target.resource(write)}
        if crc32c is not None:
            destination["crc32c"] = encode_crc32c(crc32c)

        def request(condition: Condition, **options: bool) -> str:
            body = {"sourceObjects": sources, "destination": destination, **options}
            query = target.query("kmsKeyName", "destinationPredefinedAcl") | precondition(condition)
            sent = json_request(self._store.path_of(write.key) + "/compose", query, body)
            return str(self._store.call_json_once(sent)["generation"])

        def send(condition: Condition) -> str:
            if all(source["name"].startswith(self._names) for source in sources):
                # Parts that are deleted any other way are kept, and billed, by soft delete.
                with contextlib.suppress(tfio.PermissionDeniedError):
                    return request(condition, deleteSourceObjects=True)
            return request(condition)

        return commit(self._store, write, send)

    def _compose_group(self, sources: list[dict[str, str]]) -> dict[str, str]:
        write = Write(self._temporary_key(), Expect.NOTHING)
        return {"name": write.key, "generation": self._compose(write, sources, None)}

    def complete(self, crc32c: int | None) -> str:
        sources = [source for _, source in sorted(self._sources.items())]
        while len(sources) > _MOST_SOURCES:
            starts = range(0, len(sources), _MOST_SOURCES)
            sources = run_all(self._compose_group, [sources[s : s + _MOST_SOURCES] for s in starts])
        version = self._compose(self._write, sources, crc32c)
        try:
            run_all(self._store.delete_any, self._temporary)
        except tfio.Error as error:
            _log.warning("the object is written, but parts %r* remain: %r", self._names, str(error))
        return version

    def abort(self) -> None:
        requests = [Request("DELETE", self._store.path_of(key)) for key in self._temporary]
        run_all(self._store.clean_up, requests)
