"""Whether two files hold the same bytes."""

from __future__ import annotations

import operator
import re

from tfio.core.checksum import Checksum
from tfio.core.interface import Capability, Stat, implements
from tfio.core.location import resolve
from tfio.io.layers.calls import look_up
from tfio.io.read.reader import Reader
from tfio.io.read.running_checksum import has_checksum
from tfio.io.read.stored_checksum import stated_checksum

SMALL_BYTES = 1 << 20  # Up to here, comparing the bytes costs about as much as a lookup.
_STEP_BYTES = 4 << 20
_QUICKLY_HASHED_BYTES = 16 << 20
# The default part sizes of common clients, boto3's and the AWS CLI's first.
_PART_BYTES = [mebibytes << 20 for mebibytes in (8, 16, 5, 10, 15, 32, 50, 64, 100, 128, 256, 512)]
_MOST_GUESSES = 3
_kind_of = operator.attrgetter("algorithm", "parts", "prefix", "suffix")


def provably_different(first: Stat, second: Stat) -> bool:
    """Whether two files differ in size, or in checksums of one kind."""
    one, other = stated_checksum(first), stated_checksum(second)
    if one and other and _kind_of(one) == _kind_of(other):
        return first.size != second.size or one.value != other.value
    return first.size != second.size


def same_bytes(first: str, second: str) -> bool:
    with Reader.open(first) as one, Reader.open(second) as other:
        return one.size == other.size and all(
            one.read(offset, _STEP_BYTES) == other.read(offset, _STEP_BYTES)
            for offset in range(0, one.size, _STEP_BYTES)
        )


def provably_same(first: tuple[str, Stat], second: tuple[str, Stat]) -> bool:
    """Whether two files are known to match: by digests, a record of a copy, or their bytes.

    A CRC can only show that they differ, since blocks that end in their own CRC cancel out of it.
    """
    pair = (first, second)
    checksums = [found for _, stat in pair if (found := stated_checksum(stat))]
    if provably_different(first[1], second[1]):
        return False
    if _share_digest(first[1], second[1]):
        return True
    local = [uri for uri, _ in pair if _is_local(uri)]
    if len(local) == 2:
        return same_bytes(first[0], second[0])
    agreed = len(set(checksums)) < len(checksums)
    if local and checksums:
        with Reader.open(local[0]) as file:
            if not (agreed := has_checksum(file.views(0, file.size), file.size, checksums[0])):
                return False
    # Other tools keep a store's metadata, and so its record of a copy, when they rewrite a file.
    for (uri, _), (_, original) in (pair, pair[::-1]):
        if (agreed or uri in local) and is_copy(uri, original):
            return True
    if local and any(_has_digest(local[0], stat) for _, stat in pair):
        return True
    return (agreed or first[1].size <= SMALL_BYTES) and same_bytes(first[0], second[0])


def same_without_requests(first: tuple[str, Stat], second: tuple[str, Stat]) -> bool:
    """The part of `provably_same` that is cheaper than a lookup, for what listings tell."""
    if first[1].size != second[1].size:
        return False
    if _is_local(second[0]):
        first, second = second, first
    (uri, near), (other_uri, far) = first, second
    if _share_digest(near, far):
        return True
    if not _is_local(uri) or _is_local(other_uri) or near.size > _QUICKLY_HASHED_BYTES:
        return False
    return is_copy(uri, far) or _has_digest(uri, far)


def _is_local(uri: str) -> bool:
    return not resolve(uri).mount.has(Capability.REMOTE)


def _share_digest(first: Stat, second: Stat) -> bool:
    return first.digest is not None and first.digest == second.digest


def _has_digest(uri: str, other: Stat) -> bool:
    """Whether a local file has the other's MD5, or its multipart ETag at a usual part size."""
    if not (match := re.fullmatch(r"([0-9a-f]{32})(?:-([0-9]+))?", other.digest or "")):
        return False
    size, digest, count = other.size, bytes.fromhex(match[1]), int(match[2] or 0)
    fitting = [step for step in _PART_BYTES if -(-size // step) == count][:_MOST_GUESSES]
    splits = [tuple(min(step, size - at) for at in range(0, size, step)) for step in fitting]
    guesses = [()] if match[2] is None else [(size,)] if count == 1 else splits
    with Reader.open(uri) as file:
        return file.size == size and any(
            has_checksum(file.views(0, size), size, Checksum("md5", digest, parts))
            for parts in guesses
        )


def is_copy(uri: str, original: Stat) -> bool:
    """Whether the store has a record that this file was copied from that version."""
    location, version = resolve(uri), original.version
    if version is None or not implements(location.filesystem, "is_copy_of"):
        return False
    return look_up(location, lambda filesystem, path: filesystem.is_copy_of(path, version))
