"""What must be at a path for a change to go ahead, and the check for plugins that can't make it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from tfio.core.errors import AbortedError, AlreadyExistsError
from tfio.core.interface import Capability, Stat
from tfio.core.location import Location
from tfio.core.options import MUST_BE_ABSENT, takes_condition
from tfio.io import versions
from tfio.io.write.locks import locked


@dataclass(frozen=True)
class Condition:
    expected: Stat | None  # None means that nothing may be there.

    @classmethod
    def of(cls, exclusive: bool, replaces: Stat | None) -> Condition | None:
        return cls(replaces) if exclusive or replaces else None

    def option_for(self, location: Location, operation: str) -> str | None:
        """The `condition` to pass, or None if the plugin's operation can't be given one."""
        option = (self.expected.version or None) if self.expected else MUST_BE_ABSENT
        if option is None or not takes_condition(location.filesystem, operation, option):
            return None
        return option

    def check(self, location: Location) -> None:
        if self.expected is None:
            if versions.stat_if_present(location):
                raise AlreadyExistsError("already exists", location.uri)
        elif not versions.same_version(versions.current(location), self.expected):
            raise AbortedError("another writer changed it meanwhile", location.uri)

    @contextlib.contextmanager
    def held(self, location: Location) -> Iterator[None]:
        """Check it, for a write that the block then makes without a condition.

        Writers that replace a version keep each other out with a lock, where the plugin can list.
        """
        is_lockable = self.expected and location.mount.has(Capability.LIST)
        with locked(location) if is_lockable else contextlib.nullcontext():
            self.check(location)
            yield
