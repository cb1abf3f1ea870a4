"""Keys, and signatures that are made without tfio, as another signer might make them."""

import base64
import functools
import hashlib
import json
from typing import NamedTuple

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import tfio
from tests.support.files import tree, write

CURVES = {"P-256": ec.SECP256R1, "P-384": ec.SECP384R1, "P-521": ec.SECP521R1}
PAYLOAD_TYPE = "application/vnd.in-toto+json"


class Pair(NamedTuple):
    key: object

    def private_pem(self, password=None, form=serialization.PrivateFormat.PKCS8):
        encryption = serialization.NoEncryption()
        if password:
            encryption = serialization.BestAvailableEncryption(password.encode())
        return self.key.private_bytes(serialization.Encoding.PEM, form, encryption)

    @property
    def private(self):
        return self.private_pem()

    @property
    def public(self):
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        return self.key.public_key().public_bytes(serialization.Encoding.PEM, form)

    def saved_in(self, folder):
        (folder / "team.pem").write_bytes(self.private)
        (folder / "team.pub").write_bytes(self.public)
        return folder / "team.pem", folder / "team.pub"


@functools.cache
def pair(secret, curve="P-256"):
    """The same in every process."""
    return Pair(ec.derive_private_key(secret, CURVES[curve]()))


TEAM, STRANGER = pair(1001), pair(1002)


def signed(folder):
    """Sign a folder, and return its verified URI."""
    tfio.sign(folder, TEAM.private)
    return tfio.verified(folder, TEAM.public)


def statement(files, shard_size=None, subject="model"):
    """By whole files, or else by shards."""
    serialized = {"method": "files", "hash_type": "sha256", "ignore_paths": ["model.sig"]}
    if shard_size:
        serialized |= {"method": "shards", "shard_size": shard_size}
        files = {
            f"{name}:{at}:{min(at + shard_size, len(data))}": data[at : at + shard_size]
            for name, data in files.items()
            for at in range(0, len(data), shard_size)
        }
    digests = {name: hashlib.sha256(data).digest() for name, data in files.items()}
    root = hashlib.sha256(b"".join(digests.values())).hexdigest()
    parts = [{"name": n, "algorithm": "sha256", "digest": d.hex()} for n, d in digests.items()]
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": subject, "digest": {"sha256": root}}],
        "predicateType": "https://model_signing/signature/v1.0",
        "predicate": {"serialization": serialized, "resources": parts},
    }


def bundle(stated):
    payload = stated if isinstance(stated, bytes) else json.dumps(stated).encode()
    message = f"DSSEv1 {len(PAYLOAD_TYPE)} {PAYLOAD_TYPE} {len(payload)} ".encode() + payload
    signature = TEAM.key.sign(message, ec.ECDSA(hashes.SHA256()))
    envelope = {
        "payload": base64.b64encode(payload).decode(),
        "payloadType": PAYLOAD_TYPE,
        "signatures": [{"sig": base64.b64encode(signature).decode()}],
    }
    return json.dumps({"dsseEnvelope": envelope}).encode()


def signed_elsewhere(folder, shard_size=None):
    write(f"{folder}/model.sig", bundle(statement(tree(str(folder)), shard_size)))
    return tfio.verified(folder, TEAM.public)
