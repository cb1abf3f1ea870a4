"""Bringing a plan's files into the store, in parallel and within the transfer budget."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial

from tfio.core import uri as uris
from tfio.core.errors import AbortedError, AlreadyExistsError
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.io import files
from tfio.io.read.reader import Reader
from tfio.io.runtime.clock import Event
from tfio.io.runtime.context import clock
from tfio.io.runtime.pool import run_all
from tfio.io.runtime.progress import Progress
from tfio.io.versions import same_version
from tfio.io.write.overlap import Overlap
from tfio.io.write.writer import Mode, Writer
from tfio.tensors.layouts.base import Stage
from tfio.writing.plan import Plan, model_files
from tfio.writing.selection import Generated

DISTURBED = "another writer changed it during the copy; copy again"
GRACE_SECONDS = 3.0
# A large file is parallel in itself, and holds buffers that the budget can't refuse.
_LARGE_BYTES = 4 << 20
_LARGE_AT_ONCE = 4


class _Stopped(Exception):
    """Ends a transfer because another failed, whose error is the one to report."""


class Upload:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self._progress = plan, progress
        self._sources = plan.selection.sources
        self._members = {name: model.members for model in plan.models for name in model.markers}
        self._essential = model_files([model for model in plan.models if model.members])
        singles = {model.name for model in plan.models if model.stage is Stage.SINGLE}
        self._singles = singles if len(plan.selection.contents) > 1 else set()
        self.skipped: set[str] = set()  # of a plan that only adds: taken first, and of no model
        self._stopping = False
        self._under_way: list[Event] = []

    def make_directories(self) -> None:
        names, directories = self._plan.selection.contents, self._plan.selection.directories
        needed = {*directories, *map(posixpath.dirname, names)}
        if resolve(self._plan.target).mount.has(Capability.IMPLICIT_PARENTS):
            needed -= {posixpath.dirname(name) for name in (*directories, *names) if name}
        for directory in sorted(needed):
            files.makedirs(uris.join(self._plan.target, directory))

    def send(self, names: Collection[str], staged: Mapping[str, str]) -> None:
        """Write each file under its name in `staged`, or else under its own."""
        plan = self._plan

        def send_one(name: str) -> None:
            self._transfer(name, staged.get(name, name))

        contents = plan.selection.contents
        generated = sorted(name for name in names if isinstance(contents[name], Generated))
        copied = sorted(self._sources.keys() & names)
        large = {name for name in copied if plan.stats[name].size > _LARGE_BYTES}
        if len(generated) == 1:  # In the caller's thread, so that Ctrl-C reaches it.
            send_one(generated.pop())
        with Overlap(plan.target) as overlap:
            for name in generated:
                overlap.make_room(size := plan.stats[name].size)
                overlap.start(size, partial(send_one, name))
        run_all(send_one, sorted(large), _LARGE_AT_ONCE)
        run_all(send_one, [name for name in copied if name not in large])

    def stop(self) -> None:
        """End the transfers at their next step."""
        self._stopping = True

    @contextlib.contextmanager
    def ending_on_failure(self) -> Iterator[None]:
        """Stop the transfers and give them a moment to abort, or their uploads would stay open."""
        try:
            yield
        except BaseException:
            self.stop()
            give_up_at = clock().monotonic() + GRACE_SECONDS
            for ended in list(self._under_way):
                ended.wait(max(0.0, give_up_at - clock().monotonic()))
            raise

    def check_sources(self, names: Iterable[str]) -> None:
        """Raise `AbortedError` unless these are still the versions that were planned for."""
        names = sorted(self._sources.keys() & names)
        stats = run_all(files.stat_version, [self._sources[name] for name in names])
        for name, now in zip(names, stats, strict=True):
            if not same_version(now, self._plan.stats[name]):
                raise AbortedError(DISTURBED, self._sources[name])

    def _transfer(self, name: str, stored_as: str) -> None:
        left = self._plan.stats[name].size

        def step(size: int) -> None:
            nonlocal left
            if self._stopping:
                raise _Stopped
            left -= size
            self._progress.advance(size)

        self._under_way.append(ended := clock().event())
        try:
            with contextlib.suppress(_Stopped):
                step(0)
                self._write_unless_taken(name, stored_as, step)
                step(max(left, 0))  # A copy within a store takes no steps.
        except BaseException:
            self._stopping = True
            raise
        finally:
            ended.set()
            self._under_way.remove(ended)

    def _write_unless_taken(self, name: str, stored_as: str, step: Callable[[int], None]) -> None:
        with contextlib.suppress(AlreadyExistsError):
            self._write(name, stored_as, step)
            return
        if self._plan.only_adds and name not in self._essential:
            self.skipped.add(name)
            return
        uri = uris.join(self._plan.target, name)
        if name in self._plan.expected:
            Reader.find(uri)  # Raises if it was there all along, and can't be seen.
        raise AbortedError("another writer created it first, so the model was not stored", uri)

    def _write(self, name: str, stored_as: str, step: Callable[[int], None]) -> None:
        plan, is_final = self._plan, stored_as == name
        uri, content = uris.join(plan.target, stored_as), plan.selection.contents[name]
        exclusive = is_final and name in plan.exclusive
        is_new = not is_final or name in plan.absent
        # A model in one file must still be the one that its unchanged configuration is for.
        replaces = plan.expected.get(name) if is_final and name in self._singles else None
        mode: Mode = "x" if exclusive else "w"
        if isinstance(content, Generated):
            with Writer(uri, mode, replaces=replaces, is_new=is_new) as writer:
                _append(writer, content.parts(), step)
        elif is_final and (members := self._members.get(name)):
            # This write commits a model, so its source is confirmed between reading and closing.
            with (
                Reader.open(self._sources[name]) as reader,
                Writer(uri, mode, is_new=is_new) as writer,
            ):
                _append(writer, reader.views(0, reader.size), step)
                self.check_sources([name, *members])
        else:
            origin = plan.stats[name].version
            options = {"exclusive": exclusive, "is_new": is_new}
            files.transfer(
                self._sources[name], uri, step, origin=origin, replaces=replaces, **options
            )


def _append(
    writer: Writer, parts: Iterable[bytes | memoryview], step: Callable[[int], None]
) -> None:
    for part in parts:
        writer.append(part)
        step(len(part))
        del part  # before the next one is made
