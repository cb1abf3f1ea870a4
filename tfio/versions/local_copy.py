"""A real path to a file or a model, for libraries that can open nothing else."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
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
from tfio.core.registry import as_uri, resolve
from tfio.formats import manifest
from tfio.formats.errors import UnsupportedFileError
from tfio.io import files
from tfio.io.places import pinned
from tfio.io.read.blocks import expecting
from tfio.io.read.reader import Reader
from tfio.io.runtime.progress import SILENT
from tfio.io.runtime.temporary import private_folder
from tfio.tensors.layouts import journal, pending
from tfio.tensors.layouts.base import NoCheckpointError
from tfio.tensors.locate import locate
from tfio.tensors.probes import split_query
from tfio.tensors.published import Manifests, Published, checking
from tfio.tools.fetch import Snapshot, archive_kind, fetch
from tfio.tools.verify import verify_formats
from tfio.versions import numbers
from tfio.versions.audit import check_copy, check_in_place
from tfio.versions.numbers import COMPLETE, marker_among, number_of

_NO_MODEL = (NoCheckpointError, UnsupportedFileError, InvalidArgumentError, UnimplementedError)


@contextlib.contextmanager
def local_copy(uri: uris.PathArg) -> Iterator[str]:
    """Yield a local path to a file or folder, which is valid until the `with` block ends.

    A tar, a gzipped tar or a `.zip` is unpacked, and gives its folder. Files are checked against
    the store's checksums, a model against its own, and a published version against its manifest.
    The copy is made in `TMPDIR`, from the disk cache if that is on. A local file or folder is
    checked, and not copied.

    Raises `NotFoundError` if nothing is there, `DataLossError` for damage, `AbortedError` if it is
    replaced while it is being copied, and `FailedPreconditionError` for an unfinished version.

        with tfio.local_copy("s3://bucket/model.tar.gz") as path:
            model = tf.saved_model.load(path)
    """
    if not (source := as_uri(uri)):
        raise InvalidArgumentError("the path is empty")
    name = uris.basename(split_query(source)[0].rstrip("/"))
    with contextlib.ExitStack() as stack:
        try:
            with checking(fixed := pinned(source)) as manifests:
                path = _obtain(fixed, name, stack, manifests)
        except OSError as error:
            raise as_error(error, source)  # noqa: B904
        yield path


def _obtain(
    source: str, name: str, stack: contextlib.ExitStack, manifests: Manifests | None
) -> str:
    origin, file = _open(source)
    version = manifests.found if manifests and origin == source else None
    location, is_packed = resolve(origin), bool(file and archive_kind(file))
    if location.mount.scheme.name == "file" and not is_packed:
        path = os.path.abspath(location.path)
        if file or not _has_pending_replacement(path):
            _check(path, source, version, is_fetched=False)
            return path
    target = Path(
        stack.enter_context(private_folder()), name if uris.is_plain_name(name) else "copy"
    )

    def result() -> str:
        return str(_innermost(target) if is_packed else target)

    checks = [lambda: _check(result(), source, None if is_packed else version, is_fetched=True)]
    if file:
        fetch(Snapshot.of_file(file, target.name), target.parent, checks=checks, unpack=is_packed)
    else:
        target.mkdir()
        fetch(Snapshot.of_folder(origin), target, checks=checks)
    return result()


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


def _require_complete(source: str, copy: str) -> None:
    """Refuse a version that `publish` has not finished, or that is being removed."""
    folder = source.rstrip("/")
    number = number_of(uris.basename(folder))
    if number is None or marker_among(os.listdir(copy)):
        return
    if files.stat_if_visible(numbers.claim_of(uris.parent(folder), number)):
        problem = f"this version is being published or removed: it has no {COMPLETE}"
        raise FailedPreconditionError(problem, source)


def _check(path: str, source: str, version: Published | None, *, is_fetched: bool) -> None:
    if os.path.isdir(path):
        _require_complete(source, path)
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
        if problems := verify_formats([path], SILENT).problems:
            raise DataLossError(str(problems[0]).replace(f"{path}/", ""), source)
