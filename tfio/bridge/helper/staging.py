"""Saves requests in the staging folders of host/saves.py, which are new and which nobody loads."""

from __future__ import annotations

import re

from tfio.bridge.helper.operations import OpenWriter, Wrapper
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.io.write.writer import Mode, Writer
from tfio.tensors.layouts.journal import is_temporary

# TensorFlow writes a graph under such a name and renames it, so that none is seen half written.
_TEMPORARY_SUFFIX = re.compile(r"\.tmp[0-9a-f]{32}\Z")


class Staging(Wrapper):
    def open_write(self, uri: str, mode: Mode) -> OpenWriter:
        if mode == "w" and is_temporary(uri):
            return Writer(_TEMPORARY_SUFFIX.sub("", uri), is_new=True)
        return self.inner.open_write(uri, mode)

    def transfer(self, source: str, target: str, *, move: bool) -> None:
        if not (move and is_temporary(source) and _TEMPORARY_SUFFIX.sub("", source) == target):
            self.inner.transfer(source, target, move=move)

    def create_dir(self, uri: str, *, parents: bool) -> None:
        if not (is_temporary(uri) and resolve(uri).mount.has(Capability.IMPLICIT_PARENTS)):
            self.inner.create_dir(uri, parents=parents)
