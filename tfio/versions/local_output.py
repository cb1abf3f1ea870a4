"""A real path to write a file or a model to, for libraries that can write to nothing else."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import (
    Code,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotDirectoryError,
    UnimplementedError,
    as_error,
)
from tfio.core.interface import Capability
from tfio.core.location import as_uri, resolve
from tfio.io import files
from tfio.io.places import as_file
from tfio.io.trees import scan
from tfio.io.write.writer import Writer
from tfio.tensors.layouts.journal import staged_name
from tfio.writing.commit import TRIAL_TOKEN, copy_files
from tfio.writing.selection import Selection

_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]*\Z")  # Not that of `llama-3.1-8b` or `v1.0`.


@contextlib.contextmanager
def local_output(uri: uris.PathArg) -> Iterator[str]:
    """Yield a local path, and store what was written there at `uri` when the `with` block ends.

    The path is a new, empty folder in `TMPDIR`. If `uri` is a file, or has an extension and is no
    folder yet, the path does not exist, so that it can become a file. End `uri` in `/` to be sure
    of a folder. Files beside the path, such as one that gained an extension, go beside `uri`.

    The files are stored as one model, as `copytree` would: they replace the model of their name
    with its old shards, and other files stay. After an exception in the block, nothing is stored
    and the files are deleted. A forked child stores nothing. If storing fails or is interrupted,
    the files are kept, and the error says where.

    A `uri` that can't be written to raises before the block runs, which a small file is written
    and deleted to find out. Raises `FailedPreconditionError` if the block wrote no file.

        with tfio.local_output("s3://bucket/tuned") as path:
            model.save_pretrained(path)
    """
    if not (target := as_uri(uri)):
        raise InvalidArgumentError("the path is empty")
    target = uris.absolute(target)  # The block may change the working folder.
    if _EXTENSION.search(uris.split(target)[1]):  # `memory://model.keras` names a file, not a host.
        target = as_file(target)
    is_folder = _is_folder(target)
    _require_writable(uris.join(target, "output") if is_folder else target)
    name = uris.basename(target)
    # Not a `private_folder`, which a later process would delete if this one died in the upload.
    top, owner = Path(tempfile.mkdtemp(prefix="tfio-output-")), os.getpid()
    path = top / (name if uris.is_plain_name(name) else "output")
    try:
        if is_folder:
            path.mkdir()
        yield str(path)
        if os.getpid() != owner:
            return
        if not any(names for _, _, names in os.walk(top, followlinks=True)):
            raise FailedPreconditionError("the block wrote no file, so nothing was stored", target)
    except BaseException:
        if os.getpid() == owner:
            shutil.rmtree(top, ignore_errors=True)
        raise
    if path.is_dir() and os.listdir(top) == [path.name]:
        _store(path, target, is_whole=True)
    else:  # a file, or something beside the path
        _store(top, uris.parent(target), is_whole=False)
    shutil.rmtree(top, ignore_errors=True)


def _is_folder(target: str) -> bool:
    if not resolve(target).mount.has(Capability.WRITE):
        raise UnimplementedError("this scheme is read-only", target)
    found = None
    with ignoring(Code.PERMISSION_DENIED):  # The right to write is enough.
        found = files.stat_if_present(uris.as_folder(target))
    if uris.may_be_file(target):
        return found.is_directory if found else not _EXTENSION.search(uris.basename(target))
    if found and not found.is_directory:
        raise NotDirectoryError("is a file, where a directory is needed", target)
    return True


def _require_writable(file: str) -> None:
    """No store tells without trying. Missing folders are not created yet."""
    trial = file
    mount = resolve(file).mount
    if not (mount.has(Capability.REMOTE) and mount.has(Capability.IMPLICIT_PARENTS)):
        while (folder := uris.parent(trial)) != trial and not files.exists(folder):
            trial = folder
    try:
        with Writer(trial := staged_name(trial, TRIAL_TOKEN)) as writer:
            writer.append(b"\n")
    except Error as error:
        error.uri = uris.parent(file)
        raise
    with ignoring(Code.NOT_FOUND, Code.PERMISSION_DENIED, Code.UNIMPLEMENTED):
        files.remove(trial)


def _store(local: Path, folder: str, *, is_whole: bool) -> None:
    def select() -> Selection:
        tree = scan(str(local))
        # Beside a file, only the folders that hold something are the block's own.
        used = {os.path.dirname(name) for name in tree.files} - {""}
        directories = tree.directories if is_whole else used
        return Selection(tree.sources(), set(directories), is_one_model=True)

    kept = f"the files are kept in {local}"
    try:
        copy_files(select, folder)
    except Exception as cause:
        error = as_error(cause, folder)
        error.message += f"; {kept}"
        error.args = (error.message,)
        raise error  # noqa: B904
    except BaseException as interruption:
        interruption.add_note(f"tfio: {kept}")
        raise
