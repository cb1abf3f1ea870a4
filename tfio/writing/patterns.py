"""Choosing a folder's files by patterns, for `cp` and `local_copy`."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tfio.core.errors import InvalidArgumentError, NotFoundError


@dataclass(frozen=True)
class Patterns:
    """False if it has none. An `exclude` wins over an `include`."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.include or self.exclude)

    def wants(self, name: str) -> bool:
        if self.include and not any(_matches(name, pattern) for pattern in self.include):
            return False
        # `--exclude '*' --include PATTERN` is how users of the AWS command line say "only".
        exclude = (pattern for pattern in self.exclude if pattern != "*" or not self.include)
        return not any(_matches(name, pattern) for pattern in exclude)

    def choose(self, names: Collection[str], folder: str) -> list[str]:
        """The relative paths that are wanted. Raises if an `include`, or the whole, gives none."""
        chosen = list(filter(self.wants, names))
        for pattern in self.include:
            if any(_matches(name, pattern) for name in chosen):
                continue
            if any(_matches(name, pattern) for name in names):
                problem = f"every file that matches {pattern!r} is excluded, and an exclude wins"
                raise InvalidArgumentError(problem, folder)
            raise NotFoundError(f"no file matches {pattern!r}", folder)
        if names and not chosen:
            raise InvalidArgumentError("every file is excluded", folder)
        return chosen


def _matches(name: str, pattern: str) -> bool:
    """`*` crosses slashes, and a folder's name stands for all that is in it."""
    pattern = pattern.removeprefix("./")
    if (name + "/").startswith(pattern.rstrip("/") + "/"):
        return True
    return fnmatch.fnmatchcase(name, pattern + "*" if pattern.endswith("/") else pattern)
