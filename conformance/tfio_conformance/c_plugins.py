"""Restates a failure for the author of a C plugin, whose code is in no Python stack."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace

import tfio
from tfio.core.location import resolve
from tfio_conformance.results import Failure

_ADAPTER = os.path.join(os.path.dirname(tfio.__file__), "native", "")
# Operations that need no choice between slots. The last three are what tfio derives from `stat`.
_SLOT_OF = {
    **{name: name for name in ("stat", "append", "tell", "flush", "sync", "close", "abort")},
    **dict.fromkeys(("read", "read_into", "read_scattered"), "read"),
    **dict.fromkeys(("exists", "isdir", "size"), "stat"),
}


def places(uri: str) -> dict[str, str]:
    """Each operation's slot and library, in words. Empty unless the plugin is in C."""
    mount = resolve(uri).mount
    if not (slots_in_use := getattr(mount.filesystem, "slots_in_use", None)):
        return {}
    slots = _SLOT_OF | slots_in_use()
    library = getattr(mount.plugin, "path", mount.plugin.name)
    return {operation: f"{slot} in {library}" for operation, slot in slots.items()}


def restated(failure: Failure, places: Mapping[str, str]) -> Failure:
    """With the slot that was called in place of tfio's frames, and without Python's exception."""
    if not places:
        return failure
    called = [frame.rpartition(" in ")[2] for frame in failure.stack if frame.startswith(_ADAPTER)]
    if asked := re.match(r"(?:\w+\.)?(\w+)\(", failure.did):
        called.append(asked[1])
    if not (place := next((places[name] for name in called if name in places), None)):
        return replace(failure, raised_at=None, exception=None)
    return replace(failure, raised_at=place, exception=None, stack=())
