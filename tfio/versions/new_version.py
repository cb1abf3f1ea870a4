"""Adding a numbered version to a base folder.

A publisher owns a number once it has created `BASE/.tfio-claims/NUMBER`, which only one can. On a
scheme where several can, it must also find its own `NUMBER.TOKEN` alone there.
Claims are never deleted, so a number is not given out again after its version is removed.
"""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import (
    AbortedError,
    AlreadyExistsError,
    Code,
    FailedPreconditionError,
)
from tfio.core.interface import Capability, Entry, implements
from tfio.core.location import resolve
from tfio.io import files
from tfio.io.layers.calls import run_once
from tfio.io.runtime.cleanup import clean_up
from tfio.io.runtime.context import clock
from tfio.io.runtime.pool import run_all
from tfio.io.runtime.progress import Progress
from tfio.io.runtime.temporary import private_folder
from tfio.io.trees import scan
from tfio.io.write.writer import Writer
from tfio.tensors.published import LARGEST_NUMBER
from tfio.versions import numbers
from tfio.versions.numbers import CLAIMS
from tfio.writing import claims
from tfio.writing.commit import create
from tfio.writing.removal import remove_in_order
from tfio.writing.replacement import prepare_folder
from tfio.writing.swap import swap, sync, sync_tree

Seal = Callable[[str], Mapping[str, bytes]]
"""Gives the files that depend on the version's name: its manifest, and any signature."""
# Sending a smaller file takes fewer requests than copying it.
_SMALLEST_COPY = 1 << 20
# The source has changed or gone, or the store won't copy it.
_NO_COPY = (
    *(Code.ABORTED, Code.NOT_FOUND, Code.PERMISSION_DENIED, Code.UNIMPLEMENTED),
    *(Code.INVALID_ARGUMENT, Code.FAILED_PRECONDITION),
)


@dataclass(frozen=True)
class Staged:
    """A private local folder in which a version is assembled."""

    path: Path
    is_in_base: bool
    # By name: the file that each was read from, and its version then.
    origins: dict[str, tuple[str, str]] = field(default_factory=dict)


@contextlib.contextmanager
def staging_folder(base: str) -> Iterator[Staged]:
    """In `base` if that is local, and otherwise in `TMPDIR`."""
    location = resolve(base)
    _refuse_within_version(base)
    _children(base)  # A base that can't be used fails before the model is read.
    if location.mount.scheme.name != "file":
        with private_folder() as folder:
            yield Staged(Path(folder), is_in_base=False)
        return
    path = Path(location.path, _hidden_name()).absolute()
    files.makedirs(path)
    try:
        yield Staged(path, is_in_base=True)
    finally:
        shutil.rmtree(path, ignore_errors=True)


def add_version(staged: Staged, base: str, seal: Seal, progress: Progress) -> str:
    """Make the contents of a `staging_folder` the next version of `base`, and return its URI."""
    if staged.is_in_base:
        sync_tree(staged.path)
    elif _renames_folders(base):
        return _upload_and_rename(staged, base, seal, progress)
    name = _claim_number(base)
    version = uris.join(base, name)
    written = _write_seal(staged, seal(name))
    if staged.is_in_base:
        run_all(sync, [*written, staged.path])
        with ignoring(Code.UNIMPLEMENTED):
            swap(staged.path, staged.path.with_name(name))
            return version
    _upload(staged, version, progress)
    return version


def _write_seal(staged: Staged, contents: Mapping[str, bytes]) -> list[Path]:
    for name, data in contents.items():
        (staged.path / name).write_bytes(data)
    return [staged.path / name for name in contents]


def _hidden_name() -> str:
    """It is not a number, so servers and mirrors pass over it."""
    return f".tfio-publish-{clock().token(8)}"


def _renames_folders(base: str) -> bool:
    location = resolve(base)
    is_flat = location.mount.has(Capability.IMPLICIT_PARENTS)
    is_atomic = location.mount.has(Capability.ATOMIC_RENAME)
    return is_atomic and not is_flat and implements(location.filesystem, "rename_dir")


def _upload_and_rename(staged: Staged, base: str, seal: Seal, progress: Progress) -> str:
    """TensorFlow Serving loads a numbered folder as soon as it exists, also from HDFS."""
    hidden = uris.join(base, _hidden_name())

    def discard() -> None:
        with ignoring(Code.NOT_FOUND):
            files.delete_tree(hidden)

    try:
        _upload(staged, hidden, progress)
        version = uris.join(base, name := _claim_number(base))
        create(hidden, {path.name: str(path) for path in _write_seal(staged, seal(name))})
        target = resolve(version)
        with ignoring(Code.UNIMPLEMENTED):
            run_once(resolve(hidden), lambda fs, at: fs.rename_dir(at, target.path), to=target)
            return version
        _upload(staged, version, progress)
        return version
    finally:
        clean_up(base, discard)


def _refuse_within_version(base: str) -> None:
    """A numbered folder is a version if it is complete, or if versions are published beside it."""
    folder = uris.as_folder(uris.absolute(base))
    while name := uris.basename(folder):
        above = uris.parent(folder)
        if numbers.number_of(name) is not None:
            with ignoring(Code.PERMISSION_DENIED):  # Rights may end at the base.
                if numbers.has_marker(folder) or files.exists(uris.join(above, CLAIMS)):
                    problem = f"{folder} is a version; name the folder above the versions"
                    raise FailedPreconditionError(problem, base)
        folder = above


def _children(base: str, *, diagnose: bool = True) -> list[Entry]:
    with ignoring(Code.NOT_FOUND):
        children = files.entries(base, diagnose=diagnose)
        numbers.refuse_model_as_base(base, {child.name for child in children})
        return children
    return []


def _claim_number(base: str) -> str:
    """The name of a version that is higher than any so far, and that nobody else will get."""
    children = _children(base, diagnose=False)  # `staging_folder` has found the base usable.
    folder = uris.join(base, CLAIMS)
    taken = [child.name for child in children]  # Unfinished versions and files count too.
    if CLAIMS in taken:
        # On a bucket the folder may have held only a rival's probe of the store, now deleted.
        with ignoring(Code.NOT_FOUND):
            taken += files.listdir(folder)
    else:
        prepare_folder(folder)
    highest = max((numbers.number_of(name) or 0 for name in taken), default=0)
    existing = numbers.versions_in(children)
    width = len(existing[-1].name) if existing and existing[-1].name.startswith("0") else 0
    number = highest + 1
    while number <= LARGEST_NUMBER:
        name = str(number).zfill(width)
        claim = numbers.claim_of(base, number)
        step = _numbers_to_pass(claim) if _create(claim, is_new=number == highest + 1) else 1
        if not step:
            if all(entry.name != name for entry in files.entries(base, prefix=name)):
                return name
            with ignoring(Code.PERMISSION_DENIED):  # Another program's version has no manifest.
                Writer(claim).close()
        number += step or 1
    raise FailedPreconditionError(f"no version number above {highest} fits in 64 bits", base)


def _numbers_to_pass(claim: str) -> int:
    """0 if this publisher owns the claim, and otherwise how far to move on.

    Where a create is not exclusive, rivals that see each other move on by different steps.
    """
    if not claims.is_needed(claim):
        return 0
    own = claims.write(claim)
    claimants = claims.listed_with(own, uris.basename(claim) + ".")
    return 1 + claimants.index(uris.basename(own)) if claimants[1:] else 0


def _create(claim: str, *, is_new: bool) -> bool:
    """False if the claim is taken. With `is_new` it is not looked up first, and a publisher that
    may not read then gets `AbortedError` for a taken one."""
    with contextlib.suppress(AlreadyExistsError, *([AbortedError] if is_new else [])):
        with Writer(claim, "x", is_new=is_new) as writer:
            writer.append(numbers.CLAIM_WITH_MANIFEST)
        return True
    return False


def _upload(staged: Staged, version: str, progress: Progress) -> None:
    """Create each file, and last the one that servers wait for."""
    tree = scan(str(staged.path))
    sources = tree.sources()
    last = {name: sources.pop(name) for name in tree.files if numbers.marker_among([name])}
    large = [n for n in sources if n in staged.origins and _size(staged, n) >= _SMALLEST_COPY]
    try:
        done = run_all(lambda name: _copy_on_server(staged, name, version, progress), large, 4)
        copied = {name for name, is_copied in zip(large, done, strict=True) if is_copied}
        rest = {name: uri for name, uri in sources.items() if name not in copied}
        create(version, rest, directories=tree.directories, progress=progress)
    except AbortedError:
        raise  # Another writer is in the folder, and these names may be its files.
    except BaseException:
        clean_up(version, lambda: remove_in_order(version, sources))
        raise
    # Nothing is removed after this: a write that fails may still land.
    create(version, last, progress=progress)


def _size(staged: Staged, name: str) -> int:
    return (staged.path / name).stat().st_size


def _copy_on_server(staged: Staged, name: str, version: str, progress: Progress) -> bool:
    """Have the store copy the very write that was verified. False if it must be uploaded."""
    (source, written), target = staged.origins[name], uris.join(version, name)
    try:
        with ignoring(*_NO_COPY):
            files.copy_content(source, written, target)
            now = files.stat_if_visible(source)
            if not now or now.version != written:  # Some stores ignore a condition on the source.
                files.copy(staged.path / name, target)
            progress.expect(size := _size(staged, name))
            progress.advance(size)
            return True
    except AlreadyExistsError as error:
        problem = "another writer created it first, so the model was not stored"
        raise AbortedError(problem, target) from error
    return False
