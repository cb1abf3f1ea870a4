"""Telling one write of a file from another."""

from __future__ import annotations

import dataclasses

from tfio.core.defaults import ABSENT, ignoring
from tfio.core.interface import Stat
from tfio.core.location import Location
from tfio.core.options import invoke
from tfio.io.layers.calls import look_up
from tfio.io.read.reader import Reader


def stat_if_present(location: Location) -> Stat | None:
    with ignoring(*ABSENT):
        found: Stat = look_up(location, lambda fs, at: invoke(fs, "stat", at, diagnose=False))
        return found
    return None


def current(location: Location) -> Stat | None:
    """What is there now, or None. A file has a version if its plugin gives one in any way."""
    with ignoring(*ABSENT):
        found = stat_if_present(location)
        return found and with_version(location, found)
    return None


def with_version(location: Location, stat: Stat) -> Stat:
    if stat.version is not None or stat.is_directory:
        return stat
    with Reader.open(location.uri) as file:
        return dataclasses.replace(stat, version=file.version)


def same_version(first: Stat | None, second: Stat | None) -> bool:
    """Whether both are absent, or one write. Without versions, the size and time must do."""
    return first == second and (not first or not second or first.version == second.version)
