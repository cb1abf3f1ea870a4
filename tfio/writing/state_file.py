"""Keeping a folder's state file true, as checkpoints are saved and removed."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator

from tfio.core.defaults import ignoring
from tfio.core.errors import AbortedError, Code, DataLossError
from tfio.core.interface import Stat
from tfio.core.uri import basename, join, parent
from tfio.formats import limits, names, state
from tfio.formats.bundle import INDEX_SUFFIX
from tfio.formats.v1 import shard_names
from tfio.io import files
from tfio.io.runtime.cleanup import clean_up
from tfio.io.runtime.context import clock
from tfio.io.write.writer import compare_and_swap
from tfio.tensors.layouts import v1
from tfio.tensors.probes import Probes, errors_name, names_in, read_whole

_MOST_RACES = 1000
_STEP = re.compile(r"(.*\D|)(\d+)(\D*)", re.DOTALL)


def read(prefix: str, probes: Probes | None = None, *, known_to_exist: bool = False) -> bytes:
    """The state file beside `prefix`, which is empty if none can be seen. Raises if garbled."""
    uri = join(parent(prefix), state.FILE_NAME)
    for _ in range(_MOST_RACES):
        probes = probes or Probes()
        with contextlib.suppress(AbortedError):  # It was replaced while it was being read.
            old = probes.get(uri)
            if known_to_exist:
                probes.raise_refusal()
            with errors_name(uri):
                text = read_whole(old, limits.SMALL_FILE_BYTES) if old else b""
                state.names(text)
            return text
        probes = None
    raise AbortedError("other writers keep changing it", uri)


def name_latest(prefix: str) -> None:
    """By compare-and-swap, so that no other saver's entry is lost."""
    uri, name = join(parent(prefix), state.FILE_NAME), basename(prefix)
    was_listed = None
    for attempt in range(_MOST_RACES):
        # A refusal may mean that there is none yet. Creating it exclusively finds that out.
        version = files.stat_version(uri) if attempt else files.stat_if_visible(uri)
        text = read(prefix, known_to_exist=version is not None)
        is_listed = name in state.names(text)
        if is_listed and was_listed is False:
            return  # Our entry was stored, and the reply lost. It must not pass later ones.
        was_listed = is_listed
        if _swap(uri, version, state.with_latest(text, name, clock().time())):
            return
    raise AbortedError("other writers keep changing it", uri)


def _swap(uri: str, version: Stat | None, text: bytes) -> bool:
    """Whether the file was still `version`, and now holds `text`. Without text it is removed."""
    if version and not text:
        return files.remove_version(uri, version)
    return compare_and_swap(uri, version, text)


@contextlib.contextmanager
def unlisting(folder: str, leaving: Collection[str]) -> Iterator[None]:
    """Around the removal of these files: first take their checkpoints out of the state file.

    If the block fails and they are all still there, the state file is put back.
    """
    uri = join(folder, state.FILE_NAME)
    change = None
    if state.FILE_NAME not in leaving and (prefixes := _prefixes(leaving)):
        change = _unlist(folder, prefixes)

    def put_back(old: bytes, new: bytes) -> None:
        if all(files.exists(join(folder, name)) for name in leaving):
            version = files.stat_version(uri)
            if read(uri) == new:
                _swap(uri, version, old)

    try:
        yield
    except Exception:
        if change:
            clean_up(uri, lambda: put_back(*change))
        raise


def forget(folder: str, choose: Callable[[list[str]], Iterable[str]]) -> list[str]:
    """Drop the paths that `choose` picks from the history, and return the rest. The latest stays.

    `choose` is asked again whenever a saver has changed the file meanwhile.
    """
    uri = join(folder, state.FILE_NAME)
    for _ in range(_MOST_RACES):
        version = files.stat_version(uri)
        old = read(uri, known_to_exist=True)
        if not (version and (paths := state.paths(old))):
            break
        dropped = set(choose(paths)) - {paths[-1]}
        if not dropped or _swap(uri, version, state.without(old, dropped, paths[-1])):
            return [path for path in paths if path not in dropped]
    raise AbortedError("other writers keep changing it", uri)


def _prefixes(listed: Collection[str]) -> set[str]:
    """How a state file names the checkpoints whose markers are among these files."""
    indexed = {name.removesuffix(INDEX_SUFFIX) for name in listed if name.endswith(INDEX_SUFFIX)}
    return indexed | set(filter(None, map(v1.spelled_in_state_file, listed)))


def _unlist(folder: str, leaving: set[str]) -> tuple[bytes, bytes] | None:
    """The old text and the new, if there was anything to change."""
    uri = join(folder, state.FILE_NAME)
    for _ in range(_MOST_RACES):
        if not (version := files.stat_if_visible(uri)) or version.is_directory:
            return None
        try:
            old = read(uri, known_to_exist=True)
        except DataLossError:
            return None  # It is some other file, or names no checkpoint that could be resumed.
        paths = state.paths(old)
        if not (dropped := {path for path in paths if state.last_component(path) in leaving}):
            return None
        latest: str | None = paths[-1]
        if latest in dropped:
            older = (path for path in reversed(paths) if path not in dropped)
            latest = next((path for path in older if _is_there(folder, path)), None)
            latest = latest or _previous_step(folder, state.last_component(paths[-1]), leaving)
            # An entry after the new latest one names a checkpoint that is gone.
            dropped.update(paths[paths.index(latest) + 1 :] if latest in paths else paths)
        new = state.without(old, dropped, latest) if latest else b""
        if _swap(uri, version, new):
            return old, new
    raise AbortedError("other writers keep changing it", uri)


def _is_there(folder: str, path: str) -> bool:
    prefixes = filter(names.stays_inside, dict.fromkeys([state.last_component(path), path]))
    markers = (marker for one in prefixes for marker in (one + INDEX_SUFFIX, shard_names(one)[0]))
    return any(files.stat_if_visible(join(folder, marker)) for marker in markers)


def _previous_step(folder: str, name: str, leaving: set[str]) -> str | None:
    """`ckpt-9` for `ckpt-10`. The history may not tell: `tf.train.Checkpoint.save` keeps none."""
    if not (own := _STEP.fullmatch(name)):
        return None
    with ignoring(Code.PERMISSION_DENIED):
        if earlier := earlier_steps(name, _prefixes(names_in(folder, own[1])) - leaving):
            return earlier[-1]
    return None


def earlier_steps(name: str, others: Iterable[str]) -> list[str]:
    """Those that differ from `name` only by a lower last number, in that number's order."""
    if not (own := _STEP.fullmatch(name)):
        return []
    matches = filter(None, map(_STEP.fullmatch, others))
    steps = sorted((int(m[2]), m[0]) for m in matches if m.group(1, 3) == own.group(1, 3))
    return [other for step, other in steps if step < int(own[2])]
