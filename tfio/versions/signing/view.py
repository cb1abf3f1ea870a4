"""`verified://SCHEME:HOST/FOLDER/signed-DIGEST/NAME`: a folder's signed files, and no other byte.

The key is used once, by `verified`. The URI then holds the SHA-256 of the statement that it
accepted, so any process can check the signature's file, and through it every block, with no key.
`manifest-DIGEST` does the same by a version's manifest.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfio.core import uri as uris
from tfio.core.errors import AbortedError, InvalidArgumentError, NotFoundError
from tfio.core.interface import Capability, Entry, Plugin, RandomAccessFile, Scheme, Stat
from tfio.core.registry import as_uri, resolve
from tfio.core.uri import PathArg
from tfio.formats import limits
from tfio.io.read.blocks import AlteredError
from tfio.io.runtime.context import current_context
from tfio.tensors import published, views
from tfio.tensors.probes import read_whole, split_query
from tfio.tensors.published import VERIFIED, Published
from tfio.versions.signing.keys import Keys, PublicKey, public_keys
from tfio.versions.signing.signed import (
    NoSignatureError,
    Signed,
    read_envelope,
    read_signature,
    signed_by_envelope,
    statement_of,
)

_PATH = re.compile(r"(.*?)/(signed|manifest)-([0-9a-f]{64})(?:/(.*))?", re.DOTALL)
_MOST_KEPT = 8


def verified(uri: PathArg, public_key: Keys) -> str:
    """Check a model's signature, and return a read-only URI whose every byte is checked against it.

    Give the result, or a path below it, to any loader, to `tfio.open`, or to TensorFlow and Keras
    through the bridge. It shows only signed files, and a read of bytes that were not signed raises
    `DataLossError`. It is plain text, and works in any process that has tfio.

    Args:
        uri: The folder that holds `model.sig`, or a file or checkpoint in that folder.
        public_key: A PEM file or the PEM text, or several, of which one must have signed.

    Raises:
        DataLossError: It is not signed, or not by these keys, or as a version of another number.
        NotFoundError: Nothing is at `uri`.
        InvalidArgumentError: A key is not an ECDSA public key.

    Example:
        arrays = tfio.load_checkpoint(tfio.verified("s3://bucket/ranker/2", public_key="team.pub"))
    """
    signed, name = find_signature(as_uri(uri), public_keys(public_key))
    root = uris.join(views.spelled(VERIFIED, signed.folder), f"signed-{signed.digest}")
    _keep(resolve(root).path, signed)
    return uris.join(root, name) if name else root


def find_signature(uri: str, keys: list[PublicKey]) -> tuple[Signed, str]:
    """The signature of the folder that `uri` is or lies in, and its name there."""
    if not uri or split_query(uri)[1]:
        raise InvalidArgumentError("name the signed folder, without a query", uri)
    uri = views.anchored(uri)
    try:
        return read_signature(uris.as_folder(uri), keys), ""
    except (NoSignatureError, NotFoundError) as error:
        failure = error
    if uris.may_be_file(uri):
        name = published.name_within(uri, uris.parent(uri)) or ""
        try:
            signed = read_signature(uris.parent(uri), keys)
        except (NoSignatureError, NotFoundError):
            pass
        else:
            if any(file.startswith(name) for file in signed.statement.files):
                return signed, name
    raise failure


class _Kept(dict[str, Signed]):
    """A context's latest statements, by the path of their root. None can go stale."""


def _keep(root: str, signed: Signed) -> Signed:
    kept = current_context().shared(_Kept)
    for oldest in list(kept)[: 1 - _MOST_KEPT]:
        kept.pop(oldest, None)
    return kept.setdefault(root, signed)


def _look_up(path: str) -> tuple[Signed, str]:
    if not (match := _PATH.fullmatch(path)):
        raise NotFoundError("this is not in a model that tfio.verified has checked")
    above, kind, digest, name = match.groups("")
    root = f"{above}/{kind}-{digest}"
    if not (signed := current_context().shared(_Kept).get(root)):
        folder = views.beneath(f"{VERIFIED}:/{above}")
        signed = _keep(root, (_by_signature if kind == "signed" else _by_manifest)(folder, digest))
    if name not in signed.statement.files and name not in signed.directories:
        raise NotFoundError("no such file is signed")
    return signed, name


def _by_signature(folder: str, digest: str) -> Signed:
    try:
        envelope = read_envelope(folder)
    except NotFoundError as error:
        raise AbortedError("the model has been removed since it was verified", folder) from error
    if views.digest_of(envelope.payload) != digest:
        raise AlteredError("its signature has been replaced since it was verified", folder)
    return signed_by_envelope(folder, envelope)


def _by_manifest(folder: str, digest: str) -> Signed:
    version = Published(folder)
    if not (version.file and version.manifest) or digest != views.digest_of(
        read_whole(version.file, limits.JSON_BYTES)
    ):
        raise AbortedError("the version has been removed or replaced since it was loaded", folder)
    return Signed(folder, statement_of(version.manifest), digest, published.AUTHORITY)


class _Filesystem(views.View):
    def stat(self, path: str) -> Stat:
        signed, name = _look_up(path)
        if not (file := signed.statement.files.get(name)):
            return Stat(is_directory=True)
        if (size := file.size) is None:
            with signed.open(name) as opened:
                size = opened.size
        return Stat(size, version=_version(signed, name))

    def open_read(self, path: str) -> RandomAccessFile:
        signed, name = _look_up(path)
        if name not in signed.statement.files:
            raise IsADirectoryError("is a directory")
        return views.PassedOn(signed.open(name), _version(signed, name))

    def list_dir(self, path: str) -> Iterable[Entry]:
        signed, name = _look_up(path)
        if name in signed.statement.files:
            raise NotADirectoryError("is not a directory")
        return [Entry(*child) for child in signed.directories[name].items()]


def _version(signed: Signed, name: str) -> str:
    return f"{signed.digest}/{name}"


plugin = Plugin(
    VERIFIED,
    [
        Scheme(
            VERIFIED,
            _Filesystem,
            random_access_file=views.PassedOn,
            capabilities=[Capability.LIST, Capability.REMOTE, Capability.PINNED_READS],
        )
    ],
)
