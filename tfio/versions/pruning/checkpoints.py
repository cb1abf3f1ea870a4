"""Pruning the checkpoints of a training folder. docs/writes.md has the steps."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import Code, FailedPreconditionError
from tfio.core.interface import Stat
from tfio.formats import bundle, state, v1
from tfio.io import files
from tfio.io.runtime.context import clock
from tfio.io.runtime.pool import run_all
from tfio.io.write.writer import Writer
from tfio.tensors import layouts
from tfio.tensors.layouts.base import grouped
from tfio.tensors.layouts.v1 import GRAPH_SUFFIX
from tfio.versions.numbers import PRUNING
from tfio.versions.pruning.kept import Keeper
from tfio.writing import state_file, switch
from tfio.writing.removal import remove_versions

_log = logging.getLogger("tfio")
_AT_ONCE = 4
_LONGEST_SAVE_SECONDS = 3600  # from a checkpoint's last file to its entry in the state file
_COPY_SECONDS = 5  # The files of a folder that was copied have their times in any order.
_UNREADABLE = (
    Code.ABORTED,
    Code.DATA_LOSS,
    Code.INVALID_ARGUMENT,
    Code.NOT_FOUND,
    Code.UNIMPLEMENTED,
)
_Files = dict[str, dict[str, Stat]]  # by checkpoint, and then by name
_ENDING = re.compile(rf"\.(index|meta)\Z|{bundle.SHARD_SUFFIX.pattern}|{v1.SHARD_SUFFIX.pattern}")


def prune_checkpoints(folder: str, keeper: Keeper, dry_run: bool) -> tuple[list[str], list[str]]:
    """The prefixes of the checkpoints that go, and of those in the history that stay."""
    if not dry_run:
        switch.finish_pending(folder)  # Or it would bring files back.
    run = _TrainingFolder(folder)
    counted, outdated = run.divide(keeper)
    doomed = run.files_to_remove(counted, outdated)
    if not dry_run:
        doomed = _remove(run, counted, outdated, doomed)
    stays = [name for name in run.history if name in run.files and name not in doomed]
    return [run.uri_of(name) for name in doomed], [run.uri_of(name) for name in stays]


def _prefix_of(path: str) -> str:
    """As TensorFlow's savers know a checkpoint, from its entry in the state file."""
    return v1.SHARD_SUFFIX.sub("", state.last_component(path))


class _TrainingFolder:
    """A folder's state file, and a listing taken after it. A checkpoint's name is its prefix."""

    def __init__(self, folder: str) -> None:
        self.folder, uri = folder, uris.join(folder, state.FILE_NAME)
        self._state_written = files.stat(uri).mtime_ns
        text = state_file.read(uri, known_to_exist=True)
        listed = [entry.name for entry in files.entries(folder) if not entry.is_directory]
        self.marked = [name.removeprefix(PRUNING) for name in listed if name.startswith(PRUNING)]
        others = (n for n in listed if n != state.FILE_NAME and not n.startswith(PRUNING))
        self.files = grouped(others, lambda name: _ENDING.sub("", name))
        self._named = list(dict.fromkeys(map(_prefix_of, reversed(state.paths(text)))))[::-1]
        if self.files.keys().isdisjoint(self._named):
            raise FailedPreconditionError("it names no checkpoint that is in its folder", uri)
        self.history = self._named
        # A saver that keeps a history leaves a checkpoint out of it in order to preserve it.
        if not (state.keeps_history(text) or self._named[-1] + GRAPH_SUFFIX in listed):
            self.history = [*state_file.earlier_steps(self._named[-1], self.files), *self._named]

    def uri_of(self, name: str) -> str:
        return uris.join(self.folder, name)

    def divide(self, keeper: Keeper) -> tuple[list[str], list[str]]:
        """The checkpoints that count, and the history before them."""
        if len(self.history) <= keeper.count:
            return [], []
        whole = map(self.uri_of, filter(self._is_whole, reversed(self.history)))
        counted = [uris.basename(uri) for uri in keeper.choose(whole)]
        return counted, self.history[: self.history.index(counted[-1])] if counted else []

    def _is_whole(self, name: str) -> bool:
        with ignoring(*_UNREADABLE):
            for layout in layouts.LAYOUTS if name in self.files else ():
                if found := layout.files_at_prefix(self.uri_of(name)):
                    return set(map(uris.basename, found[1])) <= set(self.files[name])
        return False

    def _stats(self, name: str) -> dict[str, Stat]:
        """A file that is named just as the prefix is part of it only if it is a V1 checkpoint."""
        own = [file for file in self.files.get(name, ()) if file != name]
        if name in self.files.get(name, ()) and {*own} <= {name + GRAPH_SUFFIX}:
            own += [name] * self._is_whole(name)
        stats = run_all(files.stat_version, map(self.uri_of, own))
        return {file: stat for file, stat in zip(own, stats, strict=True) if stat}

    def files_to_remove(self, counted: list[str], outdated: list[str]) -> _Files:
        """Those of the outdated checkpoints, and of any that a killed prune had marked.

        A checkpoint that has been written again since it was outdated stays.
        """
        cutoffs = {}
        for name in sorted(set(self.marked).difference(self._named, counted)):
            if mark := files.stat_if_present(self.uri_of(PRUNING + name)):
                cutoffs[name] = mark.mtime_ns  # The prune that made it was killed.
        if outdated:
            latest = max(self._state_written, _last_written(self._stats(counted[0]).values()))
            long_ago = int((clock().time() - _LONGEST_SAVE_SECONDS) * 1e9)
            cutoffs |= dict.fromkeys(outdated, max(latest + _COPY_SECONDS * 10**9, long_ago))
        doomed = {}
        for name, stats in zip(cutoffs, run_all(self._stats, cutoffs), strict=True):
            if _last_written(stats.values()) > cutoffs[name]:
                why = "was written after the latest checkpoint, and stays for now"
                _log.warning("%s %s", uris.printable(self.uri_of(name)), why)
            elif stats:
                doomed[name] = stats
        return doomed

    def is_dangling(self, path: str) -> bool:
        """Whether an entry of the state file means this folder, which has none of its files."""
        here = uris.join(uris.absolute(self.folder), state.last_component(path))
        is_here = path == state.last_component(path) or uris.absolute(path) == here
        return is_here and _prefix_of(path) not in self.files


def _last_written(stats: Iterable[Stat]) -> int:
    return max((stat.mtime_ns for stat in stats), default=0)


def _remove(
    run: _TrainingFolder,
    counted: list[str],
    outdated: list[str],
    doomed: _Files,
) -> _Files:
    """Return what was removed. A checkpoint that a saver has listed anew meanwhile is spared."""

    def choose(paths: list[str]) -> list[str]:
        end = next((i for i, path in enumerate(paths) if _prefix_of(path) in counted), 0)
        older = (path for path in paths[:end] if _prefix_of(path) in outdated)
        return [path for path in older if _prefix_of(path) in doomed or run.is_dangling(path)]

    unmarked = (name for name in doomed if name in outdated)
    run_all(lambda name: Writer(run.uri_of(PRUNING + name)).close(), unmarked)
    named = set(map(_prefix_of, state_file.forget(run.folder, choose)))
    going = {name: stats for name, stats in doomed.items() if name not in named}
    replaced = run_all(lambda stats: remove_versions(run.folder, stats), going.values(), _AT_ONCE)
    # The mark of a checkpoint that is still named may be that of a prune which is running.
    stale = {*doomed, *(name for name in run.marked if name not in run.history)}
    switch.remove_all(run.folder, [PRUNING + name for name in stale])
    return {name: going[name] for name, stays in zip(going, replaced, strict=True) if not stays}
