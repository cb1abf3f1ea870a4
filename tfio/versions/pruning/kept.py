"""Choosing the models to keep, so that at least one of them is sound."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterable

from tfio.core import uri as uris
from tfio.core.errors import (
    AbortedError,
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from tfio.io.runtime.progress import Progress
from tfio.versions.verify import verify

_log = logging.getLogger("tfio")
# It is damaged, of a kind that tfio can't check, or being removed or replaced.
_UNPROVEN = (AbortedError, DataLossError, InvalidArgumentError, NotFoundError, UnimplementedError)


class Keeper:
    def __init__(self, count: int, progress: Progress) -> None:
        self.count, self._progress = count, progress

    def choose(self, newest_first: Iterable[str]) -> list[str]:
        """`count` of these URIs, from the first one that verifies. Empty if there are too few."""
        from_sound = itertools.dropwhile(lambda uri: not self._verifies(uri), newest_first)
        chosen = list(itertools.islice(from_sound, self.count))
        return chosen if len(chosen) == self.count else []

    def _verifies(self, uri: str) -> bool:
        reported = [0, 0]

        def report(done: int, total: int) -> None:
            self._progress.expect(total - reported[1])
            self._progress.advance(done - reported[0])
            reported[:] = done, total

        try:
            problems = [*map(str, verify(uri, progress=report).problems)]
        except _UNPROVEN as error:
            problems = [str(error)]
        for problem in problems[:1]:
            _log.warning(uris.printable(f"{uri} does not count as one to keep: {problem}"))
        return not problems
