"""`verified://SCHEME:HOST/FOLDER/signed-DIGEST/NAME`: a folder's signed files, and no other byte.

The key is used once, by `verified`. The URI then holds the SHA-256 of the statement that it
accepted, so any process can check the signature's file, and through it every block, with no key.
`manifest-DIGEST` does the same by a version's manifest.
"""

from __future__ import annotations

import bisect
import dataclasses
import os
import re
from collections.abc import Iterable, Iterator

from tfio.core import uri as uris
from tfio.core.errors import (
    AbortedError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)
from tfio.core.interface import Capability, Entry, Plugin, RandomAccessFile, Scheme, Stat
from tfio.core.location import resolve
from tfio.core.uri import PathArg
from tfio.formats import signature
from tfio.io.places import pinned
from tfio.io.read.blocks import AlteredError
from tfio.io.runtime.context import current_context
from tfio.tensors import published, views
from tfio.tensors.manifest_file import ManifestFile
from tfio.tensors.probes import split_query
from tfio.tensors.published import VERIFIED
from tfio.versions.signing.keys import Keys, PublicKey, public_keys
from tfio.versions.signing.signed import (
    UNSIGNED,
    NoSignatureError,
    Signed,
    read_envelope,
    read_signature,
    signed_by_envelope,
    statement_of,
)

_PATH = re.compile(r"(.*?)/(signed|manifest)-([0-9a-f]{64})(?:/(.*))?", re.DOTALL)
_MOST_KEPT = 8
_NO_SIGNATURE = (NoSignatureError, NotFoundError, PermissionDeniedError)


def verified(uri: PathArg, public_key: Keys) -> str:
    """Check a model's signature, and return a read-only URI whose every byte is checked against it.

    Give the result, or a path below it, to any loader, to `tfio.open`, or to TensorFlow and Keras
    through the bridge. It shows only signed files, and a read of bytes that were not signed raises
    `DataLossError`. It is plain text, and works in any process that has tfio.

    Args:
        uri: The folder that holds `model.sig`, or a file or checkpoint in that folder.
        public_key: A PEM file or the PEM text, or several. Any key in them may have signed.

    Raises:
        DataLossError: It is not signed, or not by these keys, or as a version of another number.
        NotFoundError: Nothing is at `uri`.
        InvalidArgumentError: A key is not an ECDSA public key.
        UnimplementedError: The extra `signing` is not installed.

    Example:
        arrays = tfio.load_checkpoint(tfio.verified("s3://bucket/ranker/2", public_key="team.pub"))
    """
    signed, name = find_signature(pinned(uri), public_keys(public_key))
    if _is_local(signed.folder):  # A link such as `current` may lead elsewhere tomorrow.
        signed = dataclasses.replace(signed, folder=os.path.realpath(resolve(signed.folder).path))
    above = views.spelled(VERIFIED, signed.folder)
    if match := _PATH.fullmatch(resolve(above).path):  # Reads would go by that digest instead.
        raise InvalidArgumentError(f"rename the folder {match[2]}-{match[3]}", signed.folder)
    root = uris.join(above, f"signed-{signed.digest}")
    _keep(resolve(root).path, signed)
    return uris.join(root, name) if name else root


def _is_local(uri: str) -> bool:
    return uris.scheme_of(uri) in ("", "file")


def find_signature(uri: str, keys: list[PublicKey]) -> tuple[Signed, str]:
    """The signature of the folder that `uri` is or lies in, and its name there."""
    if not uri or split_query(uri)[1]:
        raise InvalidArgumentError("name the signed folder, without a query", uri)
    if _is_local(uri):
        uri = os.path.abspath(resolve(uri).path)
    try:
        return read_signature(uris.as_folder(uri), keys), ""
    except _NO_SIGNATURE as error:
        if not uris.may_be_file(uri):
            raise
        failure = error
    try:
        signed = read_signature(uris.parent(uri), keys)
    except _NO_SIGNATURE:
        raise failure from None
    name = published.name_within(uri, signed.folder) or ""
    exists = isinstance(failure, NoSignatureError)
    marks = "/" if exists else "/.-"  # A checkpoint's prefix is no file itself.
    if name in signed.statement.files or any(_has_name_starting(signed, name + m) for m in marks):
        return signed, name
    raise AlteredError(UNSIGNED, uri) if exists else failure


def _has_name_starting(signed: Signed, prefix: str) -> bool:
    at = bisect.bisect_left(signed.sorted_names, prefix)
    return any(name.startswith(prefix) for name in signed.sorted_names[at : at + 1])


def _children(signed: Signed, folder: str) -> Iterator[Entry]:
    """Found by bisection: for deep names, a table of all folders could be far larger than they."""
    names, prefix = signed.sorted_names, uris.join(folder, "")
    at = bisect.bisect_left(names, prefix)
    while at < len(names) and names[at].startswith(prefix):
        child, slash, _ = names[at].removeprefix(prefix).partition("/")
        yield Entry(child, is_directory=bool(slash))
        # In order, `0` comes right after `/`.
        at = bisect.bisect_left(names, f"{prefix}{child}0") if slash else at + 1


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
    if name and name not in signed.statement.files and not _has_name_starting(signed, name + "/"):
        if signature.is_within(name, signed.statement.files):
            raise NotADirectoryError("a file is in the way")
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
    fetched = ManifestFile(folder).fetched
    if not fetched or fetched.digest != digest:
        raise AbortedError("the version has been removed or replaced since it was loaded", folder)
    return Signed(folder, statement_of(fetched.manifest), digest, published.AUTHORITY)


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
        return views.UnderlyingFile(signed.open(name), _version(signed, name))

    def list_dir(self, path: str) -> Iterable[Entry]:
        signed, name = _look_up(path)
        if name in signed.statement.files:
            raise NotADirectoryError("is not a directory")
        return _children(signed, name)


def _version(signed: Signed, name: str) -> str:
    return views.digest_of(ascii((signed.digest, name)).encode())


plugin = Plugin(
    VERIFIED,
    [
        Scheme(
            VERIFIED,
            _Filesystem,
            random_access_file=views.UnderlyingFile,
            capabilities=[Capability.LIST, Capability.REMOTE, Capability.PINNED_READS],
        )
    ],
)
