"""Bringing one version into the mirror's folder, if it passes every check."""

from __future__ import annotations

import dataclasses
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
from tfio.tensors.published import BOOKKEEPING, Published
from tfio.tools.fetch import Snapshot, fetch
from tfio.tools.verify import verify_formats
from tfio.versions import numbers
from tfio.versions.audit import differences, raise_first
from tfio.versions.mirror import snapshot
from tfio.versions.mirror.folder import Folder, seal
from tfio.versions.mirror.inventory import Inventory, read_crcs
from tfio.versions.mirror.reuse import LocalBlocks
from tfio.versions.signing.keys import PublicKey
from tfio.versions.signing.signed import MISSING, UNSIGNED, Signed, read_signature
from tfio.versions.verify import may_go_unsigned, signature_problems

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
        version = self._published()
        listed = version.manifest if version else None
        if listed:
            raise_first(differences(listed, found.files, found.uri))
        sizes = {name: found.stamps[name].size or 0 for name in chosen.files}
        stored = {name: snapshot.write_of(stamp) for name, stamp in found.stamps.items()}
        with folder.staging(self._name, snapshot.digest(found), sizes) as stage:
            self._stage = stage
            reuse = self._local_blocks(listed, stored) if listed else None
            known = listed.files.items() if listed else ()
            crcs = {name: int.from_bytes(file.crc32c[-CRC_BYTES:]) for name, file in known}
            with expecting(version):
                fetch(
                    chosen,
                    stage,
                    checks=[  # The processor's work fills the wait for the disk.
                        lambda: self._check(stage, listed),
                        lambda: seal(stage),
                        lambda: crcs.update(read_crcs(stage, sizes.keys() - crcs.keys())),
                    ],
                    will_sync=True,
                    progress=progress,
                    at_hand=reuse,
                )
            self.is_checked = True
            inventory = Inventory.take(stage, sizes, crcs, stored, self._fingerprint)
            folder.note_inventory(stage, inventory)
            folder.install(stage, self._name)

    def _published(self) -> Published | None:
        if uri := self._found.files.get(manifest.NAME):
            return Published(uris.parent(uri))
        numbers.refuse_lost_manifest(self._found.uri)
        return None

    def _signed_files(self, signed: Signed) -> Snapshot:
        """What can be told before the download. Files that may go unsigned are left out."""
        if signed.signed_number() != numbers.number_of(self._name):
            raise AlteredError(
                "its signature does not cover this number; publish with the key, or sign the"
                " version itself",
                signed.folder,
            )
        signed, found = signed.with_files_of(signed.read_manifest()), self._found
        for name in sorted(signed.statement.files.keys() - found.files.keys()):
            raise AlteredError(MISSING, uris.join(found.uri, name))
        unsigned = found.files.keys() - signed.statement.files.keys() - {*BOOKKEEPING}
        for name in sorted(unsigned):
            if not may_go_unsigned(signed, name, found.files[name]):
                raise AlteredError(UNSIGNED, found.files[name])

        def without_unsigned(whole: Snapshot) -> Snapshot:
            kept = {name: uri for name, uri in whole.files.items() if name not in unsigned}
            return dataclasses.replace(whole, files=kept, retake=retake)

        def retake() -> Snapshot | None:
            return (now := found.retake()) and without_unsigned(now)

        return without_unsigned(found)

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
        """All of it again, on the very bytes that are to be served."""
        signed = read_signature(str(stage), self._keys)
        raise_first(signature_problems(signed))
        if signed.signed_number() != numbers.number_of(self._name):
            raise AlteredError("its signature does not cover this number", str(stage))
        self._fingerprint = signed.fingerprint

    def explain(self, rejection: Error) -> Error:
        uri, message, file = self._found.uri, rejection.message, pending.plain(rejection.uri or "")
        if self._stage:
            message, file = (
                message.replace(str(self._stage), uri),
                file.replace(str(self._stage), uri),
            )
        why = f"{file.removeprefix(uri).strip('/') or 'the model'}: {message}"
        if rejection.code != Code.DATA_LOSS:
            return UnimplementedError(f"can't be verified: {why}", uri)
        is_untrusted = self._keys and not self._fingerprint
        return DataLossError(f"{'not trusted' if is_untrusted else 'damaged'}: {why}", uri)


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
