"""Uploads that a killed writer left, which no listing of files shows."""

from __future__ import annotations

import logging
from collections.abc import Callable

from tfio.core import uri as uris
from tfio.core.errors import PermissionDeniedError, UnimplementedError
from tfio.core.interface import implements
from tfio.core.location import resolve
from tfio.io.layers.calls import run_once
from tfio.io.runtime.context import clock
from tfio.writing.replacement import ABANDONED_SECONDS

_log = logging.getLogger("tfio")


def abort_uploads(folder: str, is_of_model: Callable[[str], bool], dry_run: bool) -> list[str]:
    """Abort the abandoned uploads of a model's files, and return the URIs of those files.

    Other files, such as logs, may well be open for days.
    """
    location, found = resolve(folder), set()
    latest = (clock().time() - ABANDONED_SECONDS) * 1e9

    def should_abort(name: str, started_ns: int) -> bool:
        if is_abandoned := started_ns < latest and is_of_model(name):
            found.add(uris.join(folder, name))
        return is_abandoned and not dry_run

    try:
        if implements(location.filesystem, "abort_uploads"):
            run_once(location, lambda filesystem, at: filesystem.abort_uploads(at, should_abort))
    except (PermissionDeniedError, UnimplementedError) as error:
        _log.warning("unfinished multipart uploads, if there are any, stay: %r", str(error))
        return []
    return sorted(found)
