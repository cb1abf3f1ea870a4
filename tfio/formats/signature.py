"""`model.sig` of OpenSSF Model Signing 1.0: a Sigstore bundle around a signed in-toto statement.

tfio reads the methods `files` and `shards`. It writes `files`, the only one that every verifier
has, and adds the digests of each file's blocks in fields that the format tells others to ignore.
"""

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
# The format leaves these out of every signature.
GIT_PATHS = (".git", ".gitattributes", ".github", ".gitignore")
_BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PREDICATE_TYPE = "https://model_signing/signature/v1.0"
_SIZE, _BLOCK_SIZE, _BLOCKS = "tfio_size", "tfio_block_size", "tfio_blocks"
_SHARD = re.compile(r"(.+):([0-9]{1,19}):([0-9]{1,19})", re.DOTALL)
_DIGEST = re.compile(r"[0-9a-fA-F]{64}")
_DIGEST_BYTES = 32
_MOST_SIGNATURES = 16


class Envelope(NamedTuple):
    payload: bytes
    signatures: Sequence[bytes]


class SignedFile(NamedTuple):
    """The SHA-256 of each shard. A file that was only hashed whole has no size or shards."""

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
    files: Mapping[str, SignedFile],
    whole: Mapping[str, bytes],
    ignored: Collection[str],
    *,
    has_links: bool = False,
) -> bytes:
    """`whole` has the SHA-256 of all of each file."""
    for name in files:
        if not (names.is_text(name) and names.stays_inside(name)):
            raise InvalidArgumentError(f"a signature can't hold the name {name!r}")
    resources = [
        {
            "name": name,
            "algorithm": "sha256",
            "digest": whole[name].hex(),
            _SIZE: file.size,
            _BLOCK_SIZE: file.shard_bytes,
            _BLOCKS: base64.b64encode(file.digests).decode(),
        }
        for name, file in sorted(files.items())
    ]
    serialization = {
        "method": "files",
        "hash_type": "sha256",
        "allow_symlinks": has_links,
        "ignore_paths": sorted(ignored),
    }
    root = hashlib.sha256(b"".join(whole[name] for name in sorted(files)))
    statement = {
        "_type": _STATEMENT_TYPE,
        "subject": [{"name": subject, "digest": {"sha256": root.hexdigest()}}],
        "predicateType": _PREDICATE_TYPE,
        "predicate": {"serialization": serialization, "resources": resources},
    }
    return json.dumps(statement, separators=(",", ":")).encode()


@contextlib.contextmanager
def _parsing(what: str) -> Iterator[None]:
    try:
        with limits.memory_for(f"the {what}"):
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
    statement = json_text.decode_object(payload, most_values=6 * limits.ITEMS)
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
        if method == "files":
            files = {one["name"]: _whole_file(one) for one in resources}
        else:
            files = _sharded_files(digests, _count(serialization, "shard_size", least=1))
        if "." in files:
            raise UnimplementedError("it signs a single file; sign the file's folder instead")
        names.check_tree(files)
        ignored = frozenset(path.rstrip("/") for path in serialization.get("ignore_paths", ()))
        return Statement(str(subject["name"]), files, ignored, method == "shards")


def _digest(text: str) -> bytes:
    if not _DIGEST.fullmatch(text):
        raise ValueError("a digest is not 64 hexadecimal digits")
    return bytes.fromhex(text)


def _count(fields: Mapping[str, Any], name: str, *, least: int) -> int:
    count = int(fields[name])  # The reference tool writes a float.
    if count != fields[name] or not least <= count < 1 << 63:
        raise ValueError(f"its {name} is not a whole number of at least {least}")
    return count


def _whole_file(resource: Mapping[str, Any]) -> SignedFile:
    if _BLOCKS not in resource:
        return SignedFile(_digest(resource["digest"]))
    size, block_bytes = _count(resource, _SIZE, least=0), _count(resource, _BLOCK_SIZE, least=1)
    digests = base64.b64decode(resource[_BLOCKS], validate=True)
    if len(digests) != -(-size // block_bytes) * _DIGEST_BYTES:
        raise ValueError(f"the blocks of {resource['name']!r} do not add up to its size")
    return SignedFile(digests, size, block_bytes)


def _sharded_files(digests: Mapping[str, bytes], shard_bytes: int) -> dict[str, SignedFile]:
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
