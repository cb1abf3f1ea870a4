"""Bringing one version into the mirror's folder, if it passes every check."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from tfio.core import uri as uris
from tfio.core.errors import (
    AbortedError,
    Code,
    DataLossError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from tfio.formats import manifest
from tfio.formats.errors import UnsupportedFileError
from tfio.formats.manifest import Manifest
from tfio.io.read.blocks import CRC_BYTES, AlteredError, expecting
from tfio.io.read.reader import EncodedFileError
from tfio.io.runtime import one_pass
from tfio.io.runtime.progress import SILENT, Progress
from tfio.tensors.layouts import pending
from tfio.tensors.published import Published
from tfio.tools.fetch import Snapshot, fetch
from tfio.tools.verify import verify_formats
from tfio.versions import numbers
from tfio.versions.audit import check_signed, differences, raise_first, unsigned_files, wrong_sizes
from tfio.versions.mirror import snapshot
from tfio.versions.mirror.folder import Folder, make_durable
from tfio.versions.mirror.inventory import Inventory
from tfio.versions.mirror.reuse import LocalBlocks
from tfio.versions.signing.keys import PublicKey
from tfio.versions.signing.signed import MISSING, Signed, read_signature

_REJECTIONS = (DataLossError, EncodedFileError, UnimplementedError)


def download(
    folder: Folder, name: str, found: Snapshot, keys: Sequence[PublicKey], progress: Progress
) -> Error | None:
    """Stage, check and install a version, or return why its files can't be served."""
    job = _Download(folder, name, found, keys)
    try:
        # The folder is a cache itself. A second copy would only evict what others need.
        with one_pass.reading():
            job.run(progress)
    except _REJECTIONS as error:
        if job.is_checked:
            raise
        if found.retake() != found:
            raise AbortedError("it changed while it was being checked", found.uri) from error
        return job.explain(error)
    return None


class _Download:
    def __init__(
        self, folder: Folder, name: str, found: Snapshot, keys: Sequence[PublicKey]
    ) -> None:
        self._folder, self._name, self._found, self._keys = folder, name, found, keys
        self._stage: Path | None = None
        self._fingerprint: str | None = None
        self.is_checked = False

    def run(self, progress: Progress) -> None:
        found, folder = self._found, self._folder
        chosen = self._signed_files(read_signature(found.uri, self._keys)) if self._keys else found
        manifest_uri = found.files.get(manifest.NAME)
        version = Published(uris.parent(manifest_uri)) if manifest_uri else None
        listed = version.manifest if version else None
        sizes = {name: found.stamps[name].size or 0 for name in chosen.files}
        if listed:
            raise_first(differences(listed, found.files, found.uri))
            # A read would notice too, but none is made if local versions have all the blocks.
            raise_first(wrong_sizes(listed, sizes, found.uri))
        stored = {name: snapshot.write_of(stamp) for name, stamp in found.stamps.items()}
        with folder.staging(self._name, snapshot.digest(found), sizes) as stage:
            self._stage = stage
            # They run side by side, so the processor's work fills the waits for store and disk.
            checks = [lambda: self._check(stage, listed), lambda: make_durable(stage)]
            if not version:
                checks.insert(0, lambda: numbers.refuse_lost_manifest(found.uri))
            with expecting(version):
                fetched = fetch(
                    chosen,
                    stage,
                    checks=checks,
                    will_sync=True,
                    with_crcs=not listed,
                    progress=progress,
                    reusable=self._local_blocks(listed, stored) if listed else None,
                )
            self.is_checked = True
            crcs = _crcs_in(listed) if listed else fetched.crcs
            inventory = Inventory.take(stage, sizes, crcs, stored, self._fingerprint)
            folder.note_inventory(stage, inventory)
            folder.install(stage, self._name)

    def _signed_files(self, signed: Signed) -> Snapshot:
        """The files to download, once their names have been checked against the signature.

        Those that it allows to be unsigned are left out.
        """
        self._require_own_number(signed)
        signed, found = signed.with_files_of(signed.read_manifest()), self._found
        if missing := signed.statement.files.keys() - found.files.keys():
            raise AlteredError(MISSING, uris.join(found.uri, min(missing)))
        allowed, problems = unsigned_files(signed, found.files)
        raise_first(problems)
        return found.without(set(allowed))

    def _require_own_number(self, signed: Signed) -> None:
        if signed.signed_number() != numbers.number_of(self._name):
            raise AlteredError(
                "its signature does not cover this number; publish with the key, or sign the"
                " version itself",
                signed.folder,
            )

    def _local_blocks(self, listed: Manifest, stored: dict[str, str]) -> LocalBlocks:
        """A file that was rewritten in the store is fetched, so that damage there is reported."""
        records = self._folder.records()
        before = own.inventory if (own := records.get(self._name)) else None
        rewritten = {n for n, now in stored.items() if before and before.stored.get(n, now) != now}
        copies = [self._folder.path / name for name in records]
        return LocalBlocks(listed, copies, rewritten)

    def _check(self, stage: Path, listed: Manifest | None) -> None:
        """A match with the manifest shows that these are the files which `publish` verified."""
        try:
            with expecting(None):
                if self._keys:
                    self._check_signature(stage)
                if not listed:
                    check_formats(stage)
        except _REJECTIONS:
            if not stage.exists():
                raise AbortedError("another mirror discarded this download", str(stage)) from None
            raise

    def _check_signature(self, stage: Path) -> None:
        """Check the signature again, on the very bytes that are to be served."""
        signed = read_signature(str(stage), self._keys)
        check_signed(signed)
        self._require_own_number(signed)
        self._fingerprint = signed.fingerprint

    def explain(self, rejection: Error) -> Error:
        """The error to report, which names the store's files and not the staged ones."""
        uri, message, file = self._found.uri, rejection.message, pending.plain(rejection.uri or "")
        if self._stage:
            message = message.replace(str(self._stage), uri)
            file = file.replace(str(self._stage), uri)
        why = f"{file.removeprefix(uri).strip('/') or 'the model'}: {message}"
        if rejection.code != Code.DATA_LOSS:
            return UnimplementedError(f"can't be verified: {why}", uri)
        is_untrusted = self._keys and not self._fingerprint
        return DataLossError(f"{'not trusted' if is_untrusted else 'damaged'}: {why}", uri)


def _crcs_in(listed: Manifest) -> dict[str, int]:
    """The last of a file's running CRCs is that of the whole file."""
    return {name: int.from_bytes(file.crc32c[-CRC_BYTES:]) for name, file in listed.files.items()}


def check_formats(folder: Path) -> None:
    """Raise the damage, or `UnimplementedError` if tfio can't read files that may be sound."""
    try:
        problems = verify_formats([f"{folder}/"], SILENT).problems
    except UnsupportedFileError as error:
        is_empty = bool(error.uri and os.path.isfile(error.uri) and not os.path.getsize(error.uri))
        kind = DataLossError if is_empty else UnimplementedError
        raise kind(error.message, error.uri) from error
    except (InvalidArgumentError, NotFoundError) as error:
        raise UnimplementedError(error.message, error.uri) from error
    raise_first(problems)
