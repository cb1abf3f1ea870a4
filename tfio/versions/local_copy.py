"""A real path to a file or a model, for libraries that can open nothing else."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tfio.core import uri as uris
from tfio.core.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
    as_error,
)
from tfio.core.location import as_uri, resolve
from tfio.formats import manifest, safetensors
from tfio.formats.errors import UnsupportedFileError
from tfio.io import files
from tfio.io.places import pinned
from tfio.io.read.blocks import expecting
from tfio.io.read.reader import Reader
from tfio.io.runtime.progress import SILENT
from tfio.io.runtime.temporary import private_folder
from tfio.io.trees import scan
from tfio.tensors.layouts import journal, pending
from tfio.tensors.layouts.base import NoCheckpointError, Stage
from tfio.tensors.locate import locate
from tfio.tensors.probes import split_query
from tfio.tensors.published import Manifests, Published, checking
from tfio.tools.fetch import Snapshot, archive_kind, fetch
from tfio.tools.filters import as_patterns
from tfio.tools.verify import verify_formats
from tfio.versions import numbers
from tfio.versions.audit import check_copy, check_in_place, check_names, read_through
from tfio.versions.numbers import COMPLETE, marker_among, number_of
from tfio.writing import markers
from tfio.writing.partial import needed_by
from tfio.writing.patterns import Patterns

_NO_MODEL = (NoCheckpointError, UnsupportedFileError, InvalidArgumentError, UnimplementedError)


@contextlib.contextmanager
def local_copy(
    uri: uris.PathArg,
    *,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
) -> Iterator[str]:
    """Yield a local path to a file or folder, which is valid until the `with` block ends.

    A tar, a gzipped tar or a `.zip` is unpacked, and gives its folder. Files are checked against
    the store's checksums, a model against its own, and a published version against its manifest.
    The copy is made in `TMPDIR`, from the disk cache if that is on. A local file or folder is
    checked, and not copied.

    `include` and `exclude` are one pattern or several, for paths within the folder. `*` crosses
    slashes, a folder's name stands for all that is in it, and `exclude` wins. Other files are not
    fetched, unless they are in an archive. Of a local folder, you get links to the chosen files.

    Raises `NotFoundError` if nothing is there or an `include` matches nothing, `DataLossError` for
    damage, `AbortedError` if it is replaced while it is being copied, and
    `FailedPreconditionError` for an unfinished version.

        with tfio.local_copy("s3://bucket/model.tar.gz") as path:
            model = tf.saved_model.load(path)
    """
    if not (source := as_uri(uri)):
        raise InvalidArgumentError("the path is empty")
    patterns = Patterns(*(as_patterns(() if each is None else each) for each in (include, exclude)))
    name = uris.basename(split_query(source)[0].rstrip("/"))
    name = name if uris.is_plain_name(name) else "copy"
    with contextlib.ExitStack() as stack:
        try:
            with checking(fixed := pinned(source)) as manifests:
                path = _obtain(fixed, name, patterns, stack, manifests)
        except OSError as error:
            raise as_error(error, source)  # noqa: B904
        yield path


def _obtain(
    source: str,
    name: str,
    patterns: Patterns,
    stack: contextlib.ExitStack,
    manifests: Manifests | None,
) -> str:
    origin, file = _open(source)
    version = manifests.found if manifests and origin == source else None
    location, is_packed = resolve(origin), bool(file and archive_kind(file))
    if file and not is_packed:
        patterns.choose([name], source)
        patterns = Patterns()
    local = None
    if location.mount.scheme.name == "file" and not is_packed:
        path = os.path.abspath(location.path)
        local = path if file or not _has_pending_replacement(path) else None
    if local and not patterns:
        _check(local, source, version, is_fetched=False)
        return local
    target = Path(stack.enter_context(private_folder()), name)
    if patterns and not file:
        _obtain_part(Snapshot.of_folder(origin), patterns, local, target, source, version)
        return str(target)

    def result() -> str:
        return str(_innermost(target) if is_packed else target)

    checks = [lambda: _check(result(), source, None if is_packed else version, is_fetched=True)]
    if file:
        fetch(Snapshot.of_file(file, target.name), target.parent, checks=checks, unpack=is_packed)
    else:
        target.mkdir()
        fetch(Snapshot.of_folder(origin), target, checks=checks)
    if patterns:
        unpacked = result()  # Only an archive gets here with patterns.
        links = Path(stack.enter_context(private_folder()), Path(unpacked).name)
        _link(patterns.choose(scan(unpacked).files, source), unpacked, links)
        return str(links)
    return result()


def _obtain_part(
    whole: Snapshot,
    patterns: Patterns,
    local: str | None,
    target: Path,
    source: str,
    version: Published | None,
) -> None:
    part = whole.matching(patterns)

    def check() -> None:
        _require_complete(source, whole.files)
        with expecting(None):
            if version and version.manifest:
                check_names(version, source, whole.files)
                return
            if manifest.NAME not in whole.files:
                numbers.refuse_lost_manifest(uris.as_folder(source))
            _check_part_formats(str(target), source, whole.files, patterns)

    if not local:
        target.mkdir()
        fetch(part, target, checks=[check])
        return
    _link(part.files, local, target)
    check()
    if version:
        read_through(part.files.values())


def _link(names: Iterable[str], folder: str, target: Path) -> None:
    target.mkdir()
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).symlink_to(Path(folder, name))


def _has_pending_replacement(root: str) -> bool:
    """Whether some model under a local folder is whole only when read through its journal."""
    return any(journal.NAME in names and journal.pending(at) for at, _, names in os.walk(root))


def _open(source: str) -> tuple[str, Reader | None]:
    """Where to read `source`, and the file unless it is a folder."""
    if not source.endswith("/") and (file := Reader.find(source)):
        return source, file
    try:
        return source, None if files.stat(source).is_directory else Reader.open(source)
    except NotFoundError:
        if not (view := pending.view_if_pending(source)):
            raise
    return _open(view)


def _innermost(folder: Path) -> Path:
    """An archive often holds nothing but the model's folder."""
    while len(children := list(folder.iterdir())) == 1 and children[0].is_dir():
        folder = children[0]
    return folder


def _require_complete(source: str, names: Collection[str]) -> None:
    """Refuse a version that `publish` has not finished, or that is being removed."""
    folder = source.rstrip("/")
    number = number_of(uris.basename(folder))
    if number is None or marker_among(names):
        return
    if files.stat_if_visible(numbers.claim_of(uris.parent(folder), number)):
        problem = f"this version is being published or removed: it has no {COMPLETE}"
        raise FailedPreconditionError(problem, source)


def _check(path: str, source: str, version: Published | None, *, is_fetched: bool) -> None:
    if os.path.isdir(path):
        _require_complete(source, os.listdir(path))
    with expecting(None):
        if not (version and version.manifest):
            if not os.path.exists(os.path.join(path, manifest.NAME)):
                numbers.refuse_lost_manifest(uris.as_folder(source))
            _check_formats(path, source)
        elif is_fetched:
            check_copy(version, source, path)
        else:
            check_in_place(version, source)


def _check_formats(path: str, source: str) -> None:
    """Verify a model. Anything else, such as one shard of a model, has nothing to verify."""
    is_file = os.path.isfile(path)
    # One file of a model, such as an index, is copied without the others that it names.
    expected = (*_NO_MODEL, NotFoundError) if is_file else _NO_MODEL
    with contextlib.suppress(*expected):
        found = locate(path, models=True)
        if is_file:
            if found.uri != path:
                return
            with contextlib.closing(found.open()) as tensors:
                if tensors.data_files() != [path]:
                    return
        _verify(path, source, path)


def _check_part_formats(path: str, source: str, names: Collection[str], patterns: Patterns) -> None:
    """Verify each model that was wanted whole, and the other files that can be checked alone."""
    copies = {name: os.path.join(path, name) for name in names if "/." not in "/" + name}
    unchecked, models = set(filter(patterns.wants, copies)), markers.models(copies)
    for model in reversed(models):  # Outer ones first.
        if model.stage not in (Stage.INDEX, Stage.GRAPH) or model.markers[0] not in unchecked:
            continue
        is_folder = model.stage is Stage.GRAPH
        members = set(model.members) if is_folder else needed_by(model, copies)
        if members & copies.keys() and all(map(patterns.wants, members)):
            name = posixpath.dirname(model.name) if is_folder else model.markers[0]
            with contextlib.suppress(*_NO_MODEL):
                _verify(os.path.join(path, name), source, path)
            unchecked -= {*members, *model.markers}
    singles = {model.name for model in models if model.stage is Stage.SINGLE}
    for name in sorted(unchecked):
        if name in singles or name.endswith(safetensors.SUFFIX):
            _check_formats(copies[name], uris.join(source, name))


def _verify(model: str, source: str, folder: str) -> None:
    if problems := verify_formats([model], SILENT).problems:
        raise DataLossError(str(problems[0]).replace(f"{folder}/", ""), source)
