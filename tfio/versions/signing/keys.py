"""ECDSA keys. All cryptography is the `cryptography` library's."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

from tfio.core.errors import FailedPreconditionError, InvalidArgumentError
from tfio.core.registry import as_uri
from tfio.io.read.blocks import expecting
from tfio.io.read.reader import Reader

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric import ec

Key: TypeAlias = "str | os.PathLike[str] | bytes"
"""The path or URI of a PEM file, or the PEM text itself."""
Keys: TypeAlias = "Key | Iterable[Key]"

PASSWORD_VARIABLE = "TFIO_KEY_PASSWORD"
_HASHES = {"secp256r1": "SHA256", "secp384r1": "SHA384", "secp521r1": "SHA512"}
_PEM = b"-----BEGIN "
_LARGEST_PEM = 1 << 16


class PasswordNeededError(InvalidArgumentError):
    """The key is encrypted, and no password was given."""


def _require_library() -> None:
    try:
        import cryptography  # noqa: F401
    except ModuleNotFoundError as error:
        problem = "signatures need the cryptography package: pip install 'tfio[signing]'"
        raise FailedPreconditionError(problem) from error


def _pem_of(key: Key) -> tuple[bytes, str | None]:
    """The text of a key, and its file if it has one. No error may show the text."""
    _require_library()
    if isinstance(key, bytes):
        return key, None
    if isinstance(key, str) and ("-----" in key or "\n" in key):
        return key.encode(), None
    if not (uri := as_uri(key)):
        raise InvalidArgumentError("the key's path is empty")
    with expecting(None), Reader.open(os.path.expanduser(uri)) as file:
        return file.read(0, _LARGEST_PEM), uri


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
    return [_public_key(key) for key in keys]


def _public_key(key: Key) -> PublicKey:
    pem, uri = _pem_of(key)
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    if b"PRIVATE KEY" in pem:
        advice = "get its public key with `openssl pkey -in KEY -pubout`"
        raise InvalidArgumentError(f"this is a private key; {advice}", uri)
    if pem.count(_PEM) > 1:
        raise InvalidArgumentError("this holds several keys; give each by itself", uri)
    try:
        loaded = load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        raise InvalidArgumentError("this is not a public key in PEM form", uri) from None
    return PublicKey(loaded, uri)


class PrivateKey:
    """Without `password`, that of an encrypted key comes from the environment."""

    def __init__(self, key: Key, password: str | bytes | None = None) -> None:
        pem, uri = _pem_of(key)
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric import ec
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        secret = None
        if b"ENCRYPTED" in pem:
            if not (secret := os.fsencode(password or os.environ.get(PASSWORD_VARIABLE, ""))):
                raise PasswordNeededError(f"the key is encrypted; set {PASSWORD_VARIABLE}", uri)
        elif b"PUBLIC KEY" in pem and b"PRIVATE KEY" not in pem:
            raise InvalidArgumentError("this is a public key, and signing needs the private", uri)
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
