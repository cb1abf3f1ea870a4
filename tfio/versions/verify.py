"""`verify`: a model against its manifest or signature, and against its format's own checksums."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import (
    Code,
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from tfio.formats.errors import LimitError
from tfio.formats.manifest import Manifest
from tfio.io import files, trees
from tfio.io.read.blocks import AlteredError, Blocks, expecting
from tfio.io.read.reader import Reader
from tfio.io.runtime import one_pass
from tfio.io.runtime.progress import SILENT, Progress, ProgressCallback
from tfio.records import sets
from tfio.tensors import published
from tfio.tensors.layouts import pending
from tfio.tensors.layouts.saved_model import GRAPH_FILES
from tfio.tensors.probes import named_in, split_query
from tfio.tensors.published import BOOKKEEPING, Manifests, Published
from tfio.tools.verify import Problem, Verification, verify_formats
from tfio.versions import numbers
from tfio.versions.hashing import windows, with_each_file
from tfio.versions.signing.keys import Keys, public_keys
from tfio.versions.signing.signed import UNSIGNED, Signed
from tfio.versions.signing.view import find_signature

MISSING = "the file is missing"


def verify(
    uri: sets.Paths, public_key: Keys | None = None, *, progress: ProgressCallback | None = None
) -> Verification:
    """Read all of a model, checkpoint or set of record files, and report all the damage.

    In a model's folder, every other model and record file is checked too. Of a training folder,
    only the latest checkpoint is. Record files are named as for `read_records`, and a missing
    shard is a problem. A published version, or a copy of one, must also match its manifest: a file
    that was changed, lost or added is a problem.

    With `public_key`, which is as for `verified`, the folder must be signed by one of those keys,
    and match its signature. It may then hold any format.

    The report has `ok` and `problems`, and is true if it is ok. `progress(done, total)` is called
    with counts of bytes.

    Whatever prevents an answer is raised: `NotFoundError` if nothing is there, a refusal, an
    outage, `DataLossError` for an empty file or a format that tfio does not read, and
    `AbortedError` for a model that is replaced meanwhile.

        assert tfio.verify("s3://bucket/model").ok
    """
    given = sets.as_uris(uri)
    keys = None if public_key is None else public_keys(public_key)
    if keys and len(given) != 1:
        raise InvalidArgumentError("a signature covers one folder; name just that")
    with Progress(progress) as counter, one_pass.reading():
        source = _folder_if_graph(given[0]) if len(given) == 1 else ""
        try:
            audit = _signed_audit(*find_signature(source, keys)) if keys else _audit_at(source)
        except LimitError:
            raise
        except DataLossError as error:
            problem = Problem(error.uri or source, None, error.message)
            if keys:
                return _with_problems(_nothing(source), [problem])
            return _with_problems(_formats_if_known([source], counter), [problem])
        if audit is None:
            return verify_formats(given, counter)
        with expecting(audit):
            report = _formats_if_known([audit.start or source], counter, audit.is_whole)
        return audit.complete(report, counter)


def _folder_if_graph(uri: str) -> str:
    return uris.parent(uri) if uris.basename(uri) in GRAPH_FILES else uri


def _formats_if_known(given: list[str], progress: Progress, lenient: bool = True) -> Verification:
    """Files that are all checked by other means may be in any format, or none."""
    try:
        return verify_formats(given, progress)
    except (DataLossError, NotFoundError, InvalidArgumentError, UnimplementedError):
        if not lenient:
            raise
    return _nothing(given[0])


def _with_problems(report: Verification, more: Collection[Problem]) -> Verification:
    problems = sorted({*report.problems, *more}, key=lambda p: (p.file, p.tensor or "", p.problem))
    return dataclasses.replace(report, problems=tuple(problems))


def _audit_at(uri: str) -> Audit | None:
    """For the folder at `uri` if it has a manifest, or else the version that `uri` lies in."""
    if not uri or split_query(uri)[1] or uris.scheme_of(uri) == published.VERIFIED:
        return None
    folder, above = uris.as_folder(uri), Manifests(uris.parent(uri))
    if (own := Published(folder)).file:
        return audit_of_version(own)
    numbers.refuse_lost_manifest(folder)
    if (found := above.found) and (listed := found.manifest):
        start = published.name_within(uri, found.folder) or ""
        return Audit(found.folder, listed.files, partial(published.blocks_in, listed), start, uri)
    return None


def audit_of_version(version: Published) -> Audit:
    present = None
    with ignoring(Code.PERMISSION_DENIED, Code.UNIMPLEMENTED):
        tree = pending.scan(version.folder)
        present = tree.files
        version = version if tree.root == version.folder else Published(tree.root)
    if not (listed := version.manifest):
        raise AlteredError(numbers.LOST_MANIFEST, version.folder)
    audit = Audit(version.folder, listed.files, partial(published.blocks_in, listed))
    if present is not None:
        audit.problems += differences(listed, present, version.folder)
    return audit


def check_copy(version: Published, source: str, copy: str) -> None:
    """Raise if a copy of all or part of a version, whose bytes were checked, lacks a file."""
    if os.path.isdir(copy) and (listed := version.manifest):
        inner = published.name_within(uris.join(source, "_"), version.folder) or "_"
        present = [inner[:-1] + name for name in trees.scan(copy).files]
        raise_first(differences(listed, present, version.folder, inner[:-1]))


def check_in_place(version: Published, source: str) -> None:
    """Raise unless the version, or the file or folder of it at `source`, matches the manifest."""
    name = published.name_within(source, version.folder)
    if not name:
        audit = audit_of_version(version)
    elif listed := version.manifest:
        audit = Audit(version.folder, listed.files, partial(published.blocks_in, listed), name)
    raise_first(audit.complete(_nothing(source), SILENT).problems)


def raise_first(problems: Sequence[Problem]) -> None:
    for damage in problems[:1]:
        tensor = "" if damage.tensor is None else f"tensor {damage.tensor!r}: "
        raise DataLossError(tensor + damage.problem, damage.file)


def _nothing(uri: str) -> Verification:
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


def _signed_audit(signed: Signed, start: str) -> Audit:
    if start:
        uri = named_in(signed.folder, start)
        return Audit(signed.folder, signed.statement.files, signed.blocks_in, start, uri)
    signed = signed.with_files_of(signed.read_manifest())
    audit = Audit(signed.folder, signed.statement.files, signed.blocks_in)
    with ignoring(Code.UNIMPLEMENTED):
        # Not through a journal, which anyone may have put there and other programs don't read.
        tree = trees.scan(signed.folder)
        for name, uri in tree.sources().items():
            if name in signed.statement.files or name in BOOKKEEPING:
                continue
            if may_go_unsigned(signed, name, uri):
                audit.unchecked.append(uri)
            else:
                audit.problems.append(Problem(uri, None, UNSIGNED))
    return audit


def may_go_unsigned(signed: Signed, name: str, uri: str) -> bool:
    """Whether the signature allows a file that it does not list."""
    statement = signed.statement
    return statement.ignores(name) or (statement.omits_empty_files and not files.stat(uri).size)


def signature_problems(signed: Signed) -> Sequence[Problem]:
    """All the ways in which a folder differs from its signature."""
    audit = _signed_audit(signed, "")
    return audit.complete(_nothing(signed.folder), SILENT).problems


@dataclass(eq=False)
class Audit:
    """Notes the blocks that the formats' checks read, and afterwards reads all the others.

    With `prefix`, only the files that begin with it, and those that they lead to, are checked.
    """

    folder: str
    names: Collection[str]
    blocks_in: Callable[[str, int], Blocks]
    prefix: str = ""
    start: str = ""  # the URI that `prefix` stands for
    problems: list[Problem] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    _read: dict[str, set[int]] = field(default_factory=dict)
    _altered: dict[str, str] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return not self.prefix

    def blocks_of(self, uri: str, size: int) -> Blocks | None:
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
        """One problem is enough for a file."""
        try:
            yield
        except AlteredError as error:
            self._altered.setdefault(name, error.message)

    def complete(self, report: Verification, progress: Progress) -> Verification:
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

        wanted = {*self._read, *(n for n in self.names if _begins_with(n, self.prefix))}
        with expecting(self):
            with_each_file(sorted(wanted), find, read_rest)
        found = [Problem(named_in(self.folder, n), None, why) for n, why in self._altered.items()]
        covered = (f for f in report.unchecked if published.name_within(f, self.folder) in wanted)
        unchecked = {*report.unchecked, *self.unchecked}.difference(covered)
        report = dataclasses.replace(report, unchecked=tuple(sorted(unchecked)))
        return _with_problems(report, [*self.problems, *found])


def _begins_with(name: str, prefix: str) -> bool:
    """Whether it is that file, or one of that folder's or that checkpoint's."""
    return not prefix or (name + "/").startswith((prefix + "/", prefix + "."))


@dataclass(frozen=True, eq=False)
class _Noted:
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
