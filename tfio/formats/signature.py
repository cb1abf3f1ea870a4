"""`model.sig` of OpenSSF Model Signing 1.0: a Sigstore bundle around a signed in-toto statement."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfio.core.errors import DataLossError, Error, InvalidArgumentError, UnimplementedError
from tfio.formats import json_text, limits, names

NAME = "model.sig"
# The reference tool neither signs these nor expects them to be signed.
GIT_PATHS = (".git", ".gitattributes", ".github", ".gitignore")
_BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PREDICATE_TYPE = "https://model_signing/signature/v1.0"
# Digests of whole files that `shards` leaves out. Other verifiers ignore a field like this.
_UNSHARDED = "tfio_unsharded"
_SHARD = re.compile(r"(.+):([0-9]{1,19}):([0-9]{1,19})", re.DOTALL)
_DIGEST = re.compile(r"[0-9a-fA-F]{64}")
_MOST_SIGNATURES = 16


class Envelope(NamedTuple):
    payload: bytes
    signatures: Sequence[bytes]


class SignedFile(NamedTuple):
    """The SHA-256 of each shard. A file that was hashed whole has no signed size or shards."""

    digests: bytes
    size: int | None = None
    shard_bytes: int | None = None


@dataclass(frozen=True)
class Statement:
    subject: str  # the name of the folder that was signed
    files: Mapping[str, SignedFile] = field(repr=False)
    ignored: Collection[str]  # files and folders that may be there unsigned
    omits_empty_files: bool = False

    def ignores(self, name: str) -> bool:
        return is_within(name, self.ignored)


def is_within(name: str, paths: Collection[str]) -> bool:
    return name in paths or any(parent in paths for parent in names.parents(name))


def signed_message(payload: bytes) -> bytes:
    """What the key signs: DSSE's pre-authentication encoding."""
    kind = _PAYLOAD_TYPE.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def encode_bundle(payload: bytes, signature: bytes, key_hint: str) -> bytes:
    envelope = {
        "payload": base64.b64encode(payload).decode(),
        "payloadType": _PAYLOAD_TYPE,
        "signatures": [{"sig": base64.b64encode(signature).decode(), "keyid": ""}],
    }
    material = {"publicKey": {"hint": key_hint}, "tlogEntries": []}
    bundle = {"mediaType": _BUNDLE_TYPE, "verificationMaterial": material, "dsseEnvelope": envelope}
    data = json.dumps(bundle).encode()
    if len(data) > limits.JSON_BYTES:
        raise InvalidArgumentError("the model is too large for a signature to list")
    return data


def encode_statement(
    subject: str,
    sharded: Mapping[str, tuple[int, bytes]],
    shard_bytes: int,
    unsharded: Mapping[str, bytes],
    ignored: Collection[str],
    *,
    has_links: bool = False,
) -> bytes:
    """`sharded` gives each file's size and digests, and `unsharded` one digest of each."""
    resources, root = [], hashlib.sha256()
    for name, (size, digests) in sorted(sharded.items()):
        if not names.is_text(name):
            raise InvalidArgumentError(f"a signature can't hold the name {name!r}")
        root.update(digests)
        resources += [
            {
                "name": f"{name}:{start}:{min(start + shard_bytes, size)}",
                "algorithm": f"sha256-sharded-{shard_bytes}",
                "digest": digests[32 * number : 32 * (number + 1)].hex(),
            }
            for number, start in enumerate(range(0, size, shard_bytes))
        ]
    if len(resources) > limits.ITEMS:
        raise InvalidArgumentError("the model is too large for a signature to list")
    serialization = {
        "method": "shards",
        "hash_type": "sha256",
        "shard_size": shard_bytes,
        "allow_symlinks": has_links,
        "ignore_paths": sorted(ignored),
    }
    predicate = {
        "serialization": serialization,
        "resources": resources,
        _UNSHARDED: {name: digest.hex() for name, digest in sorted(unsharded.items())},
    }
    statement = {
        "_type": _STATEMENT_TYPE,
        "subject": [{"name": subject, "digest": {"sha256": root.hexdigest()}}],
        "predicateType": _PREDICATE_TYPE,
        "predicate": predicate,
    }
    return json.dumps(statement, separators=(",", ":")).encode()


@contextlib.contextmanager
def _parsing(what: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise DataLossError(f"is not a valid {what}: {cause[:200]}") from error


def decode_bundle(data: bytes) -> Envelope:
    """Nothing here can be trusted yet, so the payload is left unparsed."""
    bundle = json_text.decode_object(data, most_values=limits.SMALL_JSON_VALUES)
    with _parsing("Sigstore bundle"):
        envelope = bundle["dsseEnvelope"]
        if envelope["payloadType"] != _PAYLOAD_TYPE:
            raise ValueError("its payload is no in-toto statement")
        limits.check("the number of signatures", len(envelope["signatures"]), _MOST_SIGNATURES)
        signatures = [_from_base64(one["sig"]) for one in envelope["signatures"]]
        return Envelope(_from_base64(envelope["payload"]), signatures)


def _from_base64(text: str) -> bytes:
    return base64.b64decode(text, altchars="-_")  # DSSE allows both alphabets.


def decode_statement(payload: bytes) -> Statement:
    statement = json_text.decode_object(payload, most_values=5 * limits.ITEMS)
    with _parsing("model signature"):
        if (kind := statement["predicateType"]) != _PREDICATE_TYPE:
            raise UnimplementedError(f"it signs {kind!r:.200}, and not a model in version 1.0")
        (subject,), predicate = statement["subject"], statement["predicate"]
        serialization, resources = predicate["serialization"], predicate["resources"]
        method, algorithm = serialization["method"], serialization["hash_type"]
        if method not in ("files", "shards") or algorithm != "sha256":
            raise UnimplementedError(
                f"it hashes {method!r:.40} with {algorithm!r:.40}; sign files or shards with sha256"
            )
        limits.check("the number of signed parts", len(resources), limits.ITEMS)
        digests = {one["name"]: _digest(one["digest"]) for one in resources}
        root = hashlib.sha256(b"".join(digests.values())).digest()
        if len(digests) < len(resources) or root != _digest(subject["digest"]["sha256"]):
            raise ValueError("its parts do not add up to its subject's digest")
        if not all(re.fullmatch(r"sha256(-sharded-[0-9.]+)?", r["algorithm"]) for r in resources):
            raise ValueError("a part is not hashed with sha256")
        whole = {name: _digest(text) for name, text in predicate.get(_UNSHARDED, {}).items()}
        files = {name: SignedFile(digest) for name, digest in whole.items()}
        if method == "files":
            files |= {name: SignedFile(digest) for name, digest in digests.items()}
        else:
            files |= _sharded_files(digests, serialization["shard_size"])
        names.check_tree(files)
        ignored = frozenset(path.rstrip("/") for path in serialization.get("ignore_paths", ()))
        omits_empty_files = method == "shards" and _UNSHARDED not in predicate
        return Statement(str(subject["name"]), files, ignored, omits_empty_files)


def _digest(text: str) -> bytes:
    if not _DIGEST.fullmatch(text):
        raise ValueError("a digest is not 64 hexadecimal digits")
    return bytes.fromhex(text)


def _sharded_files(digests: Mapping[str, bytes], given_size: Any) -> dict[str, SignedFile]:
    shard_bytes = int(given_size)  # The reference tool writes a float.
    if shard_bytes != given_size or not 0 < shard_bytes < 1 << 63:
        raise ValueError("its shard_size is not a positive whole number")
    shards: dict[str, list[tuple[int, int, bytes]]] = {}
    for label, digest in digests.items():
        if not (match := _SHARD.fullmatch(label)):
            raise ValueError(f"the shard {label!r} is not named PATH:START:END")
        shards.setdefault(match[1], []).append((int(match[2]), int(match[3]), digest))
    files = {}
    for name, own in shards.items():
        own.sort()
        size = own[-1][1]
        starts = range(0, size, shard_bytes)
        if size > len(own) * shard_bytes or [shard[:2] for shard in own] != [
            (start, min(start + shard_bytes, size)) for start in starts
        ]:
            raise ValueError(f"the shards of {name!r} overlap or leave a gap")
        files[name] = SignedFile(b"".join(shard[2] for shard in own), size, shard_bytes)
    return files
