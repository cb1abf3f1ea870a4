"""Tidying up after a failure, without making the caller wait for a store that is silent."""

from __future__ import annotations

import logging
from collections.abc import Callable

from tfio.core.errors import Error
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.io.runtime.pool import submit

_SECONDS = 1.5
_log = logging.getLogger("tfio")


def clean_up(uri: str, work: Callable[[], object]) -> None:
    """Run `work`, which removes leftovers at `uri`. If it is slow, it goes on in the background."""

    def attempt() -> None:
        try:
            work()
        except Error as error:
            _log.warning("temporary files were left behind: %r", str(error))

    if resolve(uri).mount.has(Capability.REMOTE):
        submit(attempt).wait(_SECONDS)
    else:
        attempt()
