"""Comparing all of a folder with its manifest or signature, reading each byte once."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from tfio.core.defaults import ignoring
from tfio.core.errors import Code, DataLossError
from tfio.core.location import resolve
from tfio.formats.manifest import Manifest
from tfio.io import files, trees
from tfio.io.read.blocks import AlteredError, Blocks, Expectation, expecting
from tfio.io.read.reader import Reader
from tfio.io.runtime.progress import SILENT, Progress
from tfio.tensors import published
from tfio.tensors.layouts import pending
from tfio.tensors.pins import Pin, confirm
from tfio.tensors.probes import named_in
from tfio.tensors.published import BOOKKEEPING, MISSING, Published
from tfio.tools.verify import Problem, Verification
from tfio.versions import numbers
from tfio.versions.hashing import windows, with_each_file
from tfio.versions.signing.signed import UNSIGNED, Signed


@dataclass(eq=False)
class Audit(Expectation):
    """Notes the blocks that the formats' checks read, and afterwards reads all the others.

    With `prefix`, only the files that begin with it, and those that they lead to, are checked.
    """

    folder: str
    names: Collection[str]
    blocks_in: Callable[[str, int], Blocks]
    prefix: str = ""
    prefix_uri: str = ""
    problems: list[Problem] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    pins: list[Pin] = field(default_factory=list)  # Damage is reported only if these hold.
    _read: dict[str, set[int]] = field(default_factory=dict)
    _altered: dict[str, str] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return not self.prefix

    def blocks_of(self, uri: str, size: int, version: str | None) -> Blocks | None:
        name = published.name_within(uri, self.folder)
        if name is None or (name not in self.names and published.is_bookkeeping(name)):
            return None
        if name in self.names or not self.is_whole:
            with self.noting(name):
                blocks = self.blocks_in(name, size)
                return _Noted(self, name, blocks, self._read.setdefault(name, set()))
        return None

    @contextlib.contextmanager
    def noting(self, name: str) -> Iterator[None]:
        """Note a mismatch instead of raising it. Only a file's first is kept."""
        try:
            yield
        except AlteredError as error:
            self._altered.setdefault(name, error.message)

    def complete(self, report: Verification, progress: Progress) -> Verification:
        """Read the blocks that nothing has read yet, and add all the problems to `report`."""

        def find(name: str) -> Reader | None:
            if name in self._altered:
                return None
            if not (file := Reader.find(named_in(self.folder, name))):
                self._altered[name] = MISSING
            return file

        def read_rest(name: str, file: Reader) -> None:
            if name in self._altered:
                return
            step, done = file.source.alignment, self._read[name]
            groups = itertools.groupby(range(-(-file.size // step)), done.__contains__)
            for run in [[*blocks] for is_done, blocks in groups if not is_done]:
                start, end = run[0] * step, min((run[-1] + 1) * step, file.size)
                progress.expect(end - start)
                for _ in progress.counting(windows(file, start, end)):
                    if name in self._altered:
                        return

        # Files that the listing lacks are not looked up: a hostile manifest could name very many.
        lost = {problem.file for problem in self.problems}
        wanted = {*self._read, *(n for n in self.names if _begins_with(n, self.prefix))}
        with expecting(self):
            unseen = (name for name in sorted(wanted) if named_in(self.folder, name) not in lost)
            with_each_file(unseen, find, read_rest)
        found = [Problem(named_in(self.folder, n), None, why) for n, why in self._altered.items()]
        covered = (f for f in report.unchecked if published.name_within(f, self.folder) in wanted)
        unchecked = {*report.unchecked, *self.unchecked}.difference(covered)
        report = dataclasses.replace(report, unchecked=tuple(sorted(unchecked)))
        if self.problems or found:
            with expecting(None):
                confirm(self.pins)
        return with_problems(report, [*self.problems, *found])


def _begins_with(name: str, prefix: str) -> bool:
    """Whether it is that file, or one of that folder's or that checkpoint's."""
    return not prefix or (name + "/").startswith((prefix + "/", prefix + "."))


@dataclass(frozen=True, eq=False)
class _Noted:
    """A file's blocks, whose checks are reported to the audit."""

    audit: Audit
    name: str
    blocks: Blocks
    read: set[int]

    @property
    def block_bytes(self) -> int:
        return self.blocks.block_bytes

    def check(self, offset: int, buffers: Sequence[memoryview]) -> None:
        with self.audit.noting(self.name):
            self.blocks.check(offset, buffers)
        end = offset + sum(map(len, buffers))
        self.read.update(range(offset // self.block_bytes, -(-end // self.block_bytes)))


def audit_of_version(version: Published) -> Audit:
    present = None
    with ignoring(Code.PERMISSION_DENIED, Code.UNIMPLEMENTED):
        tree = pending.scan(version.folder)
        present = tree.files
        version = version if tree.root == version.folder else Published(tree.root)
    audit = audit_of_part(version, version.folder)
    if present is not None and (listed := version.manifest):
        audit.problems += differences(listed, present, version.folder)
    return audit


def audit_of_part(version: Published, uri: str) -> Audit:
    """For a file, folder or checkpoint in a version."""
    if not (fetched := version.source.fetched):
        raise AlteredError(numbers.LOST_MANIFEST, version.folder)
    listed, prefix = fetched.manifest, published.name_within(uri, version.folder) or ""
    blocks_in, prefix_uri = partial(published.blocks_in, listed), uri if prefix else ""
    return Audit(version.folder, listed.files, blocks_in, prefix, prefix_uri, pins=[fetched.pin])


def audit_of_signed(signed: Signed, name: str = "") -> Audit:
    """For a signed folder, or for the file, folder or checkpoint of this name in it."""
    if name:
        uri = named_in(signed.folder, name)
        return Audit(signed.folder, signed.statement.files, signed.blocks_in, name, uri)
    signed = signed.with_files_of(signed.read_manifest())
    audit = Audit(signed.folder, signed.statement.files, signed.blocks_in)
    with ignoring(Code.UNIMPLEMENTED):
        # Not through a journal, which anyone may have put there and other programs don't read.
        sources = trees.scan(signed.folder).sources()
        allowed, audit.problems = unsigned_files(signed, sources)
        audit.unchecked = [sources[each] for each in allowed]
    return audit


def unsigned_files(signed: Signed, sources: Mapping[str, str]) -> tuple[list[str], list[Problem]]:
    """Of the files that a signature does not list, the names that it allows, and a problem for
    each of the others. `sources` has the URIs of the folder's files by name."""
    statement, allowed, problems = signed.statement, [], []
    for name in sorted(sources.keys() - statement.files.keys() - {*BOOKKEEPING}):
        uri = sources[name]
        if statement.ignores(name) or (statement.omits_empty_files and not files.stat(uri).size):
            allowed.append(name)
        else:
            problems.append(Problem(uri, None, UNSIGNED))
    return allowed, problems


def check_signed(signed: Signed) -> None:
    """Raise unless the whole folder matches its signature."""
    raise_first(audit_of_signed(signed).complete(empty_report(signed.folder), SILENT).problems)


def check_copy(version: Published, source: str, copy: str) -> None:
    """Raise if a copy of all or part of a version, whose bytes are checked, has other files."""
    if os.path.isdir(copy) and version.manifest:
        check_names(version, source, trees.scan(copy).files)


def check_names(version: Published, source: str, names: Collection[str]) -> None:
    """Raise unless these are the manifest's files in `source`, the version or a folder in it."""
    if listed := version.manifest:
        inner = published.name_within(source, version.folder)
        prefix = f"{inner}/" if inner else ""
        raise_first(differences(listed, [prefix + name for name in names], version.folder, prefix))


def read_through(sources: Collection[str]) -> None:
    """Read each file to its end, which checks it against the manifest that is in force."""

    def read(_: str, file: Reader) -> None:
        for _window in windows(file, 0, file.size):
            pass

    with_each_file(sources, Reader.open, read)


def check_in_place(version: Published, source: str) -> None:
    """Raise unless the version, or the file or folder of it at `source`, matches the manifest."""
    if published.name_within(source, version.folder):
        check_copy(version, source, resolve(source).path)
        audit = audit_of_part(version, source)
    else:
        audit = audit_of_version(version)
    raise_first(audit.complete(empty_report(source), SILENT).problems)


def raise_first(problems: Sequence[Problem]) -> None:
    for damage in problems[:1]:
        tensor = "" if damage.tensor is None else f"tensor {damage.tensor!r}: "
        raise DataLossError(tensor + damage.problem, damage.file)


def empty_report(uri: str) -> Verification:
    return Verification(uri, None, 0, 0, (), ())


def differences(
    listed: Manifest, present: Collection[str], folder: str, inner: str = ""
) -> list[Problem]:
    """The files that a version with these names has lost or gained, in its folder `inner`."""
    lost = {name for name in listed.files if name.startswith(inner)}.difference(present)
    if not (inner or numbers.marker_among(present) or numbers.marker_among(listed.files)):
        lost.add(numbers.COMPLETE)
    added = (n for n in present if n not in listed.files and not published.is_bookkeeping(n))
    found = dict.fromkeys(lost, MISSING) | dict.fromkeys(added, published.UNLISTED)
    return [Problem(named_in(folder, name), None, found[name]) for name in sorted(found)]


def wrong_sizes(listed: Manifest, sizes: Mapping[str, int], folder: str) -> list[Problem]:
    """Those of these files that were published with another size."""
    problems = []
    for name, file in listed.files.items():
        if (size := sizes.get(name, file.size)) != file.size:
            problem = f"it has {size:,} bytes, and was published with {file.size:,}"
            problems.append(Problem(named_in(folder, name), None, problem))
    return problems


def with_problems(report: Verification, more: Collection[Problem]) -> Verification:
    problems = sorted({*report.problems, *more}, key=lambda p: (p.file, p.tensor or "", p.problem))
    return dataclasses.replace(report, problems=tuple(problems))
