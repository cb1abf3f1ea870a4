"""Verifying a model, and storing it as the next numbered version."""

from __future__ import annotations

import contextlib
import datetime
import os

from tfio.core import uri as uris
from tfio.core.errors import InvalidArgumentError, as_error
from tfio.core.location import as_uri
from tfio.core.uri import PathArg
from tfio.formats import manifest, names, signature
from tfio.io.places import path_within, pinned
from tfio.io.runtime.context import clock
from tfio.io.runtime.progress import Progress, ProgressCallback
from tfio.io.trees import scan
from tfio.tensors.layouts import pending
from tfio.tensors.locate import locate
from tfio.tensors.probes import is_url, split_query
from tfio.tensors.published import BOOKKEEPING, checking
from tfio.versions.hashing import describe
from tfio.versions.interface import require_same_interface
from tfio.versions.new_version import Seal, Staged, add_version, staging_folder
from tfio.versions.signing.keys import Key, PrivateKey
from tfio.versions.signing.sign import bundle_of
from tfio.versions.staging import Source, fill

_LONGEST_NOTE = 10_000


def publish(
    source: PathArg,
    base: PathArg,
    note: str | None = None,
    finite: bool = False,
    same_interface: bool = False,
    key: Key | None = None,
    *,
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
        finite: Refuse a model with NaN or infinity in any tensor.
        same_interface: Refuse a SavedModel unless the inputs and outputs of its serving signatures
            have the names, dtypes and shapes of those of the newest version that is ready, if any.
        key: Sign the version, and its number, with this private key. It is as for `sign`.
        password: That of an encrypted key. The default is `TFIO_KEY_PASSWORD`.
        progress: Called as `progress(done, total)` with counts of bytes. The total grows.

    Raises:
        DataLossError: The model is damaged or lacks a file, is not `finite`, or is in a format
            that tfio can't read.
        InvalidArgumentError: `source` is only a part of a model, such as one shard, or is no
            SavedModel although `same_interface` is set.
        NotFoundError: No model is at `source`.
        AbortedError: Another writer changed the model while it was copied; publish again.
        FailedPreconditionError: `base` is a file, a SavedModel, or a version or part of one. Or
            the interface differs.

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
        with checking(source := pinned(source)) as manifests:
            model = Source(source, locate(source, models=True))
            if model.is_whole_folder and path_within(base, pending.plain(model.folder)) is not None:
                raise InvalidArgumentError(f"can't be published inside itself, at {base}", source)
            if same_interface and not model.is_saved_model:
                raise InvalidArgumentError("is no SavedModel, so it has no interface", source)
            staged = stack.enter_context(staging_folder(base))
            fill(staged, model, manifests.found if manifests else None, finite, counter)
        try:
            seal = _seal(staged, source, note, private, counter)
            if same_interface:
                require_same_interface(str(staged.path), source, base)
            return add_version(staged, base, seal, counter)
        except OSError as error:
            raise as_error(error, base)  # noqa: B904


def _seal(
    staged: Staged, source: str, note: str | None, key: PrivateKey | None, progress: Progress
) -> Seal:
    """Hash the files now. The number, which the manifest and the signature hold, comes later."""
    if key:  # The source's own signature gives way.
        (staged.path / signature.NAME).unlink(missing_ok=True)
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
