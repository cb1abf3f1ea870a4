"""Fuzz targets for `model.sig`: the bundle, which anyone can write, and the statement in it."""

import json
import posixpath

from tests.versions.signing import bundle, statement
from tfio.formats import signature

_FILES = {"a/b": b"12345", "c:1": b"", "é": b"x"}


def fuzz_signature(data):
    payload, signatures = signature.decode_bundle(data)
    assert all(type(each) is bytes for each in (payload, *signatures))


def seeds_signature():
    return [bundle(b"{}")]


def fuzz_statement(data):
    found = signature.decode_statement(data)
    for name, (digests, size, shard_bytes) in found.files.items():
        assert posixpath.normpath(f"/model/{name}") == f"/model/{name}"
        assert len(digests) == 32 * (1 if size is None else -(-size // shard_bytes))
        found.ignores(name)


def seeds_statement():
    files, whole = {"a/b": signature.SignedFile(bytes(64), 5, 4)}, {"a/b": bytes(32)}
    others = [json.dumps(statement(_FILES, size)).encode() for size in (None, 2)]
    return [signature.encode_statement("1", files, whole, ["model.sig"]), *others]
