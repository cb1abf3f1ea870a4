"""A folder's signature, and the check of each file's bytes against it."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from tfio.core import uri as uris
from tfio.core.errors import DataLossError, NotFoundError
from tfio.core.fork import cached_property
from tfio.formats import limits, manifest, signature
from tfio.formats.manifest import Manifest
from tfio.formats.signature import Envelope, SignedFile, Statement
from tfio.io import files
from tfio.io.read.blocks import AlteredError, Blocks, Sha256s, expecting, wrong_size
from tfio.io.read.reader import Reader
from tfio.tensors.manifest_file import PREFETCH_BYTES
from tfio.tensors.probes import errors_name, named_in, parsing, read_whole
from tfio.tensors.published import number_of, number_of_folder
from tfio.tensors.views import digest_of
from tfio.versions.signing.keys import PublicKey
from tfio.versions.signing.large_shards import LargeShards

AUTHORITY = "the signature"
UNSIGNED = "it is not signed"
MISSING = "the file is signed, and missing"
_LARGEST_SHARD = 16 << 20  # A larger one is not fetched again for each read.


class NoSignatureError(DataLossError):
    """The folder is there, and has no signature."""


@dataclass(frozen=True, eq=False)
class Signed:
    """What a folder's files must be. `digest` identifies the statement that says so."""

    folder: str = field(repr=False)
    statement: Statement
    digest: str
    authority: str = AUTHORITY
    fingerprint: str = ""  # of the key that accepted it
    _large: dict[tuple[str, int], LargeShards] = field(default_factory=dict, repr=False)

    @cached_property
    def sorted_names(self) -> list[str]:
        return sorted(self.statement.files)

    def blocks_in(self, name: str, size: int) -> Blocks:
        """What a file of this name and size must hold. Raises if it can't be right."""
        if not (file := self.statement.files.get(name)):
            raise AlteredError(UNSIGNED)
        if file.size not in (size, None):
            raise wrong_size(size, file.size or 0, self.authority)
        if not size and file.digests not in (b"", hashlib.sha256().digest()):
            raise AlteredError(f"it is empty, which does not match {self.authority}")
        shard_bytes = min(file.shard_bytes or size, size) or 1
        if shard_bytes <= _LARGEST_SHARD:
            return Sha256s(shard_bytes, file.digests, self.authority)
        return self._large_shards(name, size)

    def _large_shards(self, name: str, size: int) -> LargeShards:
        file, uri = self.statement.files[name], named_in(self.folder, name)
        new = LargeShards(uri, size, file.shard_bytes or size, file.digests, self.authority)
        return self._large.setdefault((name, size), new)

    def open(self, name: str) -> Reader:
        """A signed file, none of whose reads returns a byte that was not signed."""
        uri = named_in(self.folder, name)
        with expecting(None):
            file = Reader.find(uri)
        if not file:
            raise AlteredError(MISSING, uri)  # Absence could make a loader take another path.
        with errors_name(uri):
            file.source.expect(self.blocks_in(name, file.size))
            if file.size and self.statement.files[name].size is None:
                # Only the digest shows a cut, which a read past it would take for the end.
                self._large_shards(name, file.size).first_pass(0)
        return file

    def read_manifest(self) -> Manifest | None:
        if manifest.NAME not in self.statement.files:
            return None
        with self.open(manifest.NAME) as file, parsing(file):
            return manifest.decode(read_whole(file, limits.JSON_BYTES))

    def with_files_of(self, listed: Manifest | None) -> Signed:
        """A signed manifest vouches for the files that another tool's signature leaves out."""
        if listed is None:
            return self
        both = {**statement_of(listed).files, **self.statement.files}
        statement = dataclasses.replace(self.statement, files=both, omits_empty_files=False)
        return dataclasses.replace(self, statement=statement)

    def signed_number(self) -> int | None:
        """The version number that the signature covers, by the manifest or the folder's name."""
        listed = self.read_manifest()
        return listed.number if listed else number_of(self.statement.subject)

    def refuse_moved(self) -> None:
        """Raise if an older version, say, has been put under this folder's number."""
        here = number_of_folder(self.folder)
        if here is None or number_of(self.statement.subject) == here:
            return
        if (signed := self.signed_number()) not in (here, None):
            raise AlteredError(f"it was signed as version {signed}", self.folder)


def statement_of(listed: Manifest) -> Statement:
    """A manifest's digests, as a signature gives them."""
    block = listed.sha256_block_bytes
    signed = {name: SignedFile(f.sha256, f.size, block) for name, f in listed.files.items()}
    return Statement(str(listed.number), signed, ())


def read_envelope(folder: str) -> Envelope:
    uri = uris.join(folder, signature.NAME)
    with expecting(None):
        file = Reader.find(uri, prefetch=PREFETCH_BYTES)
    if not file:
        if not files.exists(folder):
            raise NotFoundError("no such folder", folder)
        raise NoSignatureError(f"{UNSIGNED}: it has no {signature.NAME}", folder)
    with file, parsing(file), limits.memory_for("the signature"):
        file.skip_checksum()
        file.skip_disk_cache()
        return signature.decode_bundle(read_whole(file, limits.JSON_BYTES))


def signed_by_envelope(folder: str, envelope: Envelope, fingerprint: str = "") -> Signed:
    """For an envelope that is known to be genuine."""
    with errors_name(uris.join(folder, signature.NAME)):
        statement = signature.decode_statement(envelope.payload)
    return Signed(folder, statement, digest_of(envelope.payload), fingerprint=fingerprint)


def read_signature(folder: str, keys: Sequence[PublicKey]) -> Signed:
    """The folder's signature. Raises `DataLossError` unless one of the keys made it."""
    envelope = read_envelope(folder)
    with limits.memory_for("the signature"):
        message = signature.signed_message(envelope.payload)
    for key in keys:
        if any(key.accepts(one, message) for one in envelope.signatures):
            signed = signed_by_envelope(folder, envelope, key.fingerprint)
            signed.refuse_moved()
            return signed
    which = "any of the given keys" if keys[1:] else "the given key"
    problem = f"the signature was not made with {which}, or has been altered"
    raise AlteredError(problem, uris.join(folder, signature.NAME))
