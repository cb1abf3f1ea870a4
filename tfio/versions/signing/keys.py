"""ECDSA keys. All cryptography is the `cryptography` library's."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

from tfio.core.errors import Error, InvalidArgumentError, as_error
from tfio.core.location import as_uri
from tfio.core.uri import scheme_of
from tfio.formats.errors import MissingPackageError
from tfio.io.read.blocks import expecting
from tfio.io.read.reader import Reader

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric import ec

Key: TypeAlias = "str | os.PathLike[str] | bytes"
"""The path or URI of a PEM file, or the PEM text itself."""
Keys: TypeAlias = "Key | Iterable[Key]"

PASSWORD_VARIABLE = "TFIO_KEY_PASSWORD"
_HASHES = {"secp256r1": "SHA256", "secp384r1": "SHA384", "secp521r1": "SHA512"}
_ENCRYPTED = re.compile(rb"BEGIN ENCRYPTED PRIVATE KEY|Proc-Type: 4,ENCRYPTED")
_PUBLIC = re.compile(rb"-----BEGIN PUBLIC KEY-----[^-]*-----END PUBLIC KEY-----")
_BASE64 = re.compile(r"[A-Za-z0-9+/= ]{64,}")
_LARGEST_PEM = 1 << 16


class PasswordNeededError(InvalidArgumentError):
    """The key is encrypted, and no password was given."""


def _require_library() -> None:
    try:
        import cryptography  # noqa: F401
    except ModuleNotFoundError as error:
        problem = "signatures need the cryptography package: pip install 'tfio[signing]'"
        raise MissingPackageError(problem) from error


def read_pem(key: Key) -> tuple[bytes, str | None]:
    """The text of a key, and its file if it has one. No error may show the text."""
    _require_library()
    if isinstance(key, bytes):
        return key, None
    if isinstance(key, str) and ("-----" in key or "\n" in key):
        return os.fsencode(key), None
    if not (uri := as_uri(key)):
        raise InvalidArgumentError("the key's path is empty")
    try:
        return _read(uri), uri
    except (Error, OSError) as error:
        if not _BASE64.fullmatch(uri):
            raise as_error(error, uri)  # noqa: B904
    raise InvalidArgumentError("the key is neither a file that can be read nor PEM text")


def _read(uri: str) -> bytes:
    if scheme_of(uri):
        with expecting(None), Reader.open(uri) as stored:
            return stored.read(0, _LARGEST_PEM)
    with open(os.path.expanduser(uri), "rb") as file:  # It may be a pipe from a secret store.
        return file.read(_LARGEST_PEM)


def _algorithm(key: object, uri: str | None) -> ec.ECDSA:
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec

    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in _HASHES:
        raise InvalidArgumentError("the key must be an ECDSA key on P-256, P-384 or P-521", uri)
    return ec.ECDSA(getattr(hashes, _HASHES[key.curve.name])())


class PublicKey:
    def __init__(self, key: object, uri: str | None) -> None:
        from cryptography.hazmat.primitives.asymmetric import ec
        from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

        self.algorithm = _algorithm(key, uri)
        assert isinstance(key, ec.EllipticCurvePublicKey)
        self._key = key
        pem = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        self.fingerprint = hashlib.sha256(pem).hexdigest()

    def accepts(self, signature: bytes, message: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature

        try:
            self._key.verify(signature, message, self.algorithm)
        except InvalidSignature:
            return False
        return True


def public_keys(given: Keys) -> list[PublicKey]:
    keys = [given] if isinstance(given, str | bytes | os.PathLike) else list(given)
    if not keys:
        raise InvalidArgumentError("no public key was given")
    return [found for key in keys for found in _public_keys_in(key)]


def _public_keys_in(key: Key) -> list[PublicKey]:
    pem, uri = read_pem(key)
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    if b"PRIVATE KEY" in pem:
        advice = "get its public key with `openssl pkey -in KEY -pubout`"
        raise InvalidArgumentError(f"this is a private key; {advice}", uri)
    try:
        loaded = [load_pem_public_key(block) for block in _PUBLIC.findall(pem) or [pem]]
    except (ValueError, UnsupportedAlgorithm):
        raise InvalidArgumentError("this is not a public key in PEM form", uri) from None
    return [PublicKey(each, uri) for each in loaded]


class PrivateKey:
    """Without `password`, that of an encrypted key comes from the environment."""

    def __init__(self, key: Key, password: str | bytes | None = None) -> None:
        pem, uri = read_pem(key)
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric import ec
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        secret = None
        if _ENCRYPTED.search(pem):
            # A variable that is filled from a file often keeps the line's end.
            password = password or os.environ.get(PASSWORD_VARIABLE, "").rstrip("\r\n")
            if not (secret := os.fsencode(password)):
                raise PasswordNeededError(f"the key is encrypted; set {PASSWORD_VARIABLE}", uri)
        elif b"PUBLIC KEY" in pem and b"PRIVATE KEY" not in pem:
            raise InvalidArgumentError("this is a public key; sign with the private one", uri)
        try:
            loaded = load_pem_private_key(pem, secret)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            problem = "the password is wrong" if secret else "this is not a private key in PEM form"
            raise InvalidArgumentError(problem, uri) from None
        self.public = PublicKey(loaded.public_key(), uri)
        assert isinstance(loaded, ec.EllipticCurvePrivateKey)
        self._key = loaded

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message, self.public.algorithm)
