"""Verifying a model, and storing it as the next numbered version."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import os
from collections.abc import Sequence
from pathlib import Path

from tfio.core import uri as uris
from tfio.core.errors import DataLossError, Error, InvalidArgumentError, NotFoundError, as_error
from tfio.core.registry import as_uri
from tfio.core.uri import PathArg
from tfio.formats import manifest, names, signature
from tfio.io.places import path_within
from tfio.io.read.blocks import expecting
from tfio.io.runtime.context import clock
from tfio.io.runtime.progress import SILENT, Progress, ProgressCallback
from tfio.io.trees import scan
from tfio.tensors.archives.filesystem import split_member
from tfio.tensors.layouts import LAYOUTS, pending
from tfio.tensors.layouts.base import Match
from tfio.tensors.locate import locate
from tfio.tensors.probes import Probes, is_url, split_query
from tfio.tensors.published import BOOKKEEPING, MIRROR_RECORD, Published, checking
from tfio.tools.fetch import Snapshot, fetch
from tfio.tools.other_files import whole_folder
from tfio.tools.verify import Problem, verify_formats
from tfio.versions import numbers
from tfio.versions.audit import check_copy
from tfio.versions.hashing import describe
from tfio.versions.new_version import Seal, Staged, add_version, staging_folder
from tfio.versions.signing.keys import Key, PrivateKey
from tfio.versions.signing.sign import bundle_of
from tfio.writing import state_file

_LONGEST_NOTE = 10_000


def publish(
    source: PathArg,
    base: PathArg,
    note: str | None = None,
    *,
    key: Key | None = None,
    password: str | bytes | None = None,
    progress: ProgressCallback | None = None,
) -> str:
    """Verify a model, store it in a new numbered folder of `base`, and return that folder's URI.

    The model is copied to a private folder, and that copy is verified and published. For a bucket
    the folder is in `TMPDIR`, which needs room for it. Nothing is overwritten, publishers that
    race get different numbers, and the version is complete only once all of it is there.
    Its manifest lists every file's checksums, and loads are checked against that. Within one store,
    the server copies the large files, if they are still the ones that were verified.

    A file gets its format's usual ending if the version would not load without it. On a scheme
    without `ATOMIC_RENAME`, the version's folder appears before it is complete, and the file that
    completes it comes last.

    Args:
        source: A SavedModel, checkpoint, Keras model or safetensors, in any spelling that `verify`
            takes. An archive is unpacked, and a `.keras` file is not.
        base: The folder above the versions. It is created if it is missing.
        note: Text of up to 10,000 characters, to keep in the manifest.
        key: Sign the version, and its number, with this private key. It is as for `sign`.
        password: That of an encrypted key. The default is `TFIO_KEY_PASSWORD`.
        progress: Called as `progress(done, total)` with counts of bytes. The total grows.

    Raises:
        DataLossError: The model is damaged or lacks a file, or tfio can't read its format.
        InvalidArgumentError: `source` is only a part of a model, such as one shard.
        NotFoundError: No model is at `source`.
        AbortedError: Another writer changed the model while it was copied; publish again.
        FailedPreconditionError: `base` is a file, a SavedModel, or a version or part of one.

    Example:
        tfio.publish("export", "s3://bucket/serving")  # "s3://bucket/serving/1"
    """
    source, base = as_uri(source), as_uri(base)
    if not base:
        raise InvalidArgumentError("a path is empty")
    if note is not None and (not isinstance(note, str) or len(note) > _LONGEST_NOTE):
        raise InvalidArgumentError(f"a note is text of up to {_LONGEST_NOTE:,} characters")
    private = None if key is None else PrivateKey(key, password)
    with Progress(progress) as counter, contextlib.ExitStack() as stack:
        with checking(source) as manifests:
            model = _Model(source, locate(source, models=True))
            if model.is_whole_folder and path_within(base, pending.plain(model.folder)) is not None:
                raise InvalidArgumentError(f"can't be published inside itself, at {base}", source)
            staged = stack.enter_context(staging_folder(base))
            _fill(staged, model, manifests.found if manifests else None, counter)
        try:
            return add_version(staged, base, _seal(staged, source, note, private, counter), counter)
        except OSError as error:
            raise as_error(error, base)  # noqa: B904


def _fill(staged: Staged, model: _Model, version: Published | None, progress: Progress) -> None:
    """Copy and verify the model. `version` is the published one that it comes from, if any."""
    snapshot, folder = model.snapshot(), str(staged.path)

    def prepare() -> None:
        with expecting(None):
            if version and model.is_whole_folder and not split_member(model.folder):
                check_copy(version, pending.plain(model.folder), folder)
            elif model.is_whole_folder and manifest.NAME not in snapshot.files:
                numbers.refuse_lost_manifest(uris.as_folder(model.folder))
            _prepare(model, folder, progress)

    read = fetch(
        snapshot, staged.path, checks=[prepare], will_sync=staged.is_in_base, progress=progress
    )
    for name, written in read.versions.items():
        if written:
            stored_as = model.stored_as if name == model.name else name
            staged.origins[stored_as] = snapshot.files[name], written


def _seal(
    staged: Staged, source: str, note: str | None, key: PrivateKey | None, progress: Progress
) -> Seal:
    """Hash the files now. The number, which the manifest and the signature hold, comes later."""
    tree = scan(str(staged.path))
    sources = {name: uri for name, uri in tree.sources().items() if name not in BOOKKEEPING}
    for name in sources:
        if not names.stays_inside(name) or (key and not names.is_text(name)):
            raise InvalidArgumentError(f"a version can't hold a file named {name!r}", source)
    block = manifest.sha256_block_bytes(sum(map(os.path.getsize, sources.values())))
    whole: dict[str, bytes] = {}
    listed = describe(sources, block, progress, whole if key else None)
    staged.origins.pop(signature.NAME, None)
    staged.origins.pop(manifest.NAME, None)

    def seal(name: str) -> dict[str, bytes]:
        now = datetime.datetime.fromtimestamp(clock().time(), datetime.UTC)
        data = manifest.encode(
            manifest.Manifest(int(name), now, _without_secrets(source), note, block, listed)
        )
        if key is None:
            return {manifest.NAME: data}
        bundle = bundle_of(name, listed, whole, block, key, data)
        return {manifest.NAME: data, signature.NAME: bundle}

    return seal


def _without_secrets(source: str) -> str:
    """A login can be a token in the place of a user's name, and a query a signature."""
    scheme, host, path = uris.split(address := uris.absolute(split_query(source)[0]))
    if is_url(address) or ":" in host.rpartition("@")[0]:
        address = f"{scheme}://{host.rpartition('@')[2]}{path}"
    return uris.hide_secrets(address)


def _name_of(uri: str) -> str:
    return uris.basename(split_query(uri)[0])


class _Model:
    """The files that a source stands for."""

    def __init__(self, source: str, match: Match) -> None:
        self.source = source
        self._match = match  # It keeps an archive open, at one version.
        self.is_prefix = False
        self.name = ""  # within `folder`; empty if the model is the folder
        if match.layout not in LAYOUTS:  # the variables of a model that lacks its graph
            _refuse_damage(source, verify_formats([source], SILENT).problems)
        self.folder = whole_folder(source, match) or ""
        self.is_whole_folder = bool(self.folder)
        if not self.is_whole_folder:
            self.name, self.folder = _name_of(match.uri), uris.parent(match.uri)
            self.is_prefix = match.layout.files_at_prefix(match.uri) is not None
        self.stored_as = self.name

    @property
    def usual_suffix(self) -> str:
        return self._match.layout.usual_suffix(self._match)

    def _own_files(self, uri: str) -> dict[str, str]:
        layout = self._match.layout
        if found := layout.files_at_prefix(uri):
            own = found[1]
        else:
            with contextlib.closing(Match(layout, uri, Probes()).open()) as source:
                own = [*source.data_files(), *filter(None, [source.index_file()])]
        above = uris.join(uris.parent(uri), "")
        return {split_query(file)[0].removeprefix(above): file for file in own}

    def snapshot(self) -> Snapshot:
        if self.is_whole_folder:
            return Snapshot.of_folder(self.folder)
        return Snapshot.of_model(self._match.uri, self._own_files)


def _prepare(model: _Model, staged: str, progress: Progress) -> None:
    """Turn the copy into a complete version, unless it is damaged."""
    # These speak of the version that the model came from. A signature would cover its manifest.
    stale = [signature.NAME] if Path(staged, manifest.NAME).exists() else []
    for name in (manifest.NAME, MIRROR_RECORD, *stale):
        Path(staged, name).unlink(missing_ok=True)
    if not model.is_whole_folder:
        _make_findable(model, staged)
    _require_intact(model, staged, progress)
    if not numbers.marker_among(os.listdir(staged)):
        Path(staged, numbers.COMPLETE).touch()


def _make_findable(model: _Model, staged: str) -> None:
    """See to it that the folder's name is enough to load the model, as a server has no other."""
    uri = uris.join(staged, model.name)
    if model.is_prefix:
        state_file.name_latest(uri)
    elif not _is_found(uri, staged):
        if (suffix := model.usual_suffix) and not uri.endswith(suffix):
            os.rename(uri, uri := uri + suffix)
            model.stored_as += suffix
        if not _is_found(uri, staged):
            raise InvalidArgumentError(
                "a version that holds only this file would not load; name the model's folder or"
                " index, or give the file its format's usual ending",
                model.source,
            )


def _is_found(uri: str, folder: str) -> bool:
    with contextlib.suppress(NotFoundError, DataLossError, InvalidArgumentError):
        found = locate(uris.join(folder, ""), models=True)
        return _name_of(found.uri) == _name_of(uri) and found.kind == locate(uri).kind
    return False


def _require_intact(model: _Model, staged: str, progress: Progress) -> None:
    def at_source(uri: str) -> str:
        return uri.replace(uris.join(staged, ""), uris.join(pending.plain(model.folder), ""))

    try:
        report = verify_formats([uris.join(staged, "")], progress)
    except Error as error:
        error.uri = error.uri and at_source(error.uri)
        raise
    problems = [dataclasses.replace(one, file=at_source(one.file)) for one in report.problems]
    _refuse_damage(model.source, problems)


def _refuse_damage(source: str, problems: Sequence[Problem]) -> None:
    if problems:
        more = f" (and {len(problems) - 1:,} more; verify lists them)" if problems[1:] else ""
        raise DataLossError(f"is damaged, and was not published: {problems[0]}{more}", source)
