"""Signing a model's folder."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

from tfio.core import uri as uris
from tfio.core.errors import AbortedError, FailedPreconditionError, InvalidArgumentError
from tfio.core.interface import Entry
from tfio.core.location import as_uri
from tfio.core.uri import PathArg
from tfio.formats import limits, manifest, signature
from tfio.formats.manifest import ListedFile, Manifest
from tfio.formats.signature import SignedFile
from tfio.io import files
from tfio.io.read.blocks import AlteredError, sha256_table
from tfio.io.read.reader import Reader
from tfio.io.runtime.progress import Progress, ProgressCallback
from tfio.io.trees import scan
from tfio.io.write.writer import Writer
from tfio.tensors.pins import REPLACED
from tfio.tensors.probes import read_whole
from tfio.tensors.published import (
    AUTHORITY,
    BOOKKEEPING,
    Published,
    is_bookkeeping,
    number_of_folder,
)
from tfio.tools.fetch import Stamp
from tfio.versions import numbers
from tfio.versions.hashing import describe
from tfio.versions.signing.keys import Key, PrivateKey

_GIT_FOLDER = ".git/"


def sign(
    uri: PathArg,
    key: Key,
    *,
    password: str | bytes | None = None,
    progress: ProgressCallback | None = None,
) -> str:
    """Sign all the files in a model's folder, and return the URI of the `model.sig` put there.

    The format is OpenSSF's, which `model-signing` verifies too. An earlier signature is replaced.
    A published version must still match its manifest, and is signed with its number.

    Args:
        uri: The folder, on any scheme that can be listed and written.
        key: An ECDSA private key on P-256, P-384 or P-521: a PEM file, or the PEM text.
        password: That of an encrypted key. The default is `TFIO_KEY_PASSWORD`.
        progress: Called as `progress(done, total)` with counts of bytes.

    Raises:
        InvalidArgumentError: The key or its password is wrong, or `uri` is a file or is empty.
        DataLossError: The version has been altered since it was published.
        AbortedError: Another writer changed the folder meanwhile.
        UnimplementedError: The extra `signing` is not installed.

    Example:
        tfio.sign("s3://bucket/model", key="team.pem")
    """
    private, folder = PrivateKey(key, password), uris.as_folder(as_uri(uri))
    if not folder or not files.stat(folder).is_directory:
        raise InvalidArgumentError("only a folder can be signed; name the model's folder", folder)
    tree, number = scan(folder), number_of_folder(folder)
    for name in tree.files:
        if is_bookkeeping(name) and name not in BOOKKEEPING:
            raise FailedPreconditionError("a write to this folder is unfinished", folder)
    listed = Published(folder).manifest if number is not None else None
    if not listed:
        numbers.refuse_lost_manifest(folder)
    sources = {
        name: source
        for name, source in tree.sources().items()
        if name not in BOOKKEEPING and (listed or not name.startswith(_GIT_FOLDER))
    }
    if all(signature.is_within(name, signature.GIT_PATHS) for name in sources):
        raise InvalidArgumentError("the folder has no file to sign", folder)
    total = sum(tree.entries[name].size or 0 for name in sources)
    block_bytes = listed.sha256_block_bytes if listed else manifest.sha256_block_bytes(total)
    whole: dict[str, bytes] = {}
    with Progress(progress) as counter:
        found = describe(sources, block_bytes, counter, whole)
    data = _matching_manifest(folder, listed, found) if listed else None
    subject = (uris.basename(uris.absolute(folder)) or "model") if number is None else str(number)
    has_links = any(entry.is_link for entry in tree.entries.values())
    bundle = bundle_of(subject, found, whole, block_bytes, private, data, has_links=has_links)
    if _stamps(scan(folder).entries) != _stamps(tree.entries):
        raise AbortedError(REPLACED, folder)
    with Writer(target := uris.join(folder, signature.NAME)) as writer:
        writer.append(bundle)
    return target


def _matching_manifest(folder: str, listed: Manifest, found: Mapping[str, ListedFile]) -> bytes:
    """The bytes of a version's manifest, if it is true of the version."""
    if changed := dict(found.items() ^ listed.files.items()):
        problem = f"{min(changed)!r} does not match {AUTHORITY}, so nothing was signed"
        raise AlteredError(problem, folder)
    if listed.number != number_of_folder(folder):
        problem = f"it was published as version {listed.number}; publish it again instead"
        raise AlteredError(problem, folder)
    with Reader.open(uris.join(folder, manifest.NAME)) as file:
        if manifest.decode(data := read_whole(file, limits.JSON_BYTES)) != listed:
            raise AbortedError(REPLACED, folder)
    return data


def _stamps(entries: Mapping[str, Entry]) -> dict[str, Stamp]:
    return {
        name: Stamp.of(entry)
        for name, entry in entries.items()
        if name not in BOOKKEEPING and not name.endswith("/") and not name.startswith(_GIT_FOLDER)
    }


def bundle_of(
    subject: str,
    listed: Mapping[str, ListedFile],
    whole: Mapping[str, bytes],
    block_bytes: int,
    key: PrivateKey,
    manifest_data: bytes | None,
    *,
    has_links: bool = False,
) -> bytes:
    """The content of `model.sig`, for files that `describe` has hashed, and their manifest."""
    signed = {
        name: SignedFile(file.sha256, file.size, block_bytes)
        for name, file in listed.items()
        if not signature.is_within(name, signature.GIT_PATHS)
    }
    if manifest_data is not None:
        table = sha256_table([memoryview(manifest_data)], 0, block_bytes)
        signed[manifest.NAME] = SignedFile(table, len(manifest_data), block_bytes)
        whole = {**whole, manifest.NAME: hashlib.sha256(manifest_data).digest()}
    ignored = {*BOOKKEEPING, *signature.GIT_PATHS} - signed.keys()
    payload = signature.encode_statement(subject, signed, whole, ignored, has_links=has_links)
    message = signature.signed_message(payload)
    return signature.encode_bundle(payload, key.sign(message), key.public.fingerprint)
