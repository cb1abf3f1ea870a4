"""Fetching a manifest, choosing in an index, and what each layer stands for."""

from __future__ import annotations

import contextlib
import hashlib
import json
import platform
import re
from collections.abc import Iterator
from typing import Any

import tfio
from tfio.plugin import retry
from tfio_plugins.oras.client import Endpoint
from tfio_plugins.oras.layers import Kind, Layer
from tfio_plugins.oras.references import DIGEST, Repository

_MOST_BYTES = 4 << 20  # What the distribution spec asks registries to accept.
_NAME_LENGTH, _NAME_DEPTH = 1024, 32
_ACCEPTED = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_IMAGE_CONFIGS = (
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
)
_TAR = r".*\.tar([+.](gzip|zstd))?"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@contextlib.contextmanager
def parsing() -> Iterator[None]:
    try:
        yield
    except tfio.Error:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        problem = f"{type(error).__name__}: {error}"[:200]
        raise tfio.DataLossError(f"its manifest is not valid: {problem!r}") from None


def _check_size(size: int) -> None:
    if size > _MOST_BYTES:
        raise tfio.ResourceExhaustedError(
            "its manifest or configuration is past the limit of 4 MiB"
        )


def fetch(repository: Repository, target: str) -> tuple[str, Any]:
    """The digest and the JSON of a manifest or an index."""

    def attempt() -> tuple[bytes, str | None]:
        endpoint = Endpoint(repository, f"manifests/{target}")
        with endpoint.get({"Accept": ", ".join(_ACCEPTED)}) as response:
            if "manifest.v1+prettyjws" in response.headers.get("Content-Type", ""):
                raise tfio.UnimplementedError("its manifest has Docker's schema 1; push it again")
            return response.read(_MOST_BYTES + 1), response.headers.get("Docker-Content-Digest")

    content, stated = retry(attempt, repository.uri_of(target))
    _check_size(len(content))
    expected = next((text for text in (target, stated) if text and re.fullmatch(DIGEST, text)), "")
    algorithm = expected.partition(":")[0] or "sha256"
    digest = f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"
    if expected not in ("", digest):
        raise tfio.DataLossError(f"its manifest does not match the digest {expected}")
    return digest, json.loads(content)


def _digest_of(descriptor: Any) -> str:
    if not re.fullmatch(DIGEST, digest := descriptor["digest"]):
        raise ValueError(f"{digest} is no digest")
    return str(digest)


def _blob_uri(repository: Repository, descriptor: Any) -> str:
    if type(size := descriptor["size"]) is not int or not 0 <= size < 1 << 63:
        raise ValueError(f"{size} is no size")
    return repository.blob_uri(_digest_of(descriptor), size)


def choose(index: Any) -> str:
    """The manifest for this machine or, since a model runs anywhere, for the likeliest other."""
    own = _ARCHITECTURES.get(platform.machine(), platform.machine())
    ranks: dict[str, int] = {}
    for entry in index["manifests"]:
        if "vnd.docker.reference.type" not in (entry.get("annotations") or {}):  # an attestation
            target = entry.get("platform") or {}
            system, machine = target.get("os"), target.get("architecture", "")
            if system in (None, "unknown"):
                rank = 5 if system else 4
            else:
                rank = 3 if system != "linux" else {"amd64": 1, own: 0}.get(machine, 2)
            ranks.setdefault(_digest_of(entry), rank)
    if not ranks:
        raise tfio.UnimplementedError("its index lists no image or artifact")
    best = min(ranks.values())
    first, *others = (digest for digest, rank in ranks.items() if rank == best)
    if others and best >= 4:  # With no platform to tell them apart, they may be different models.
        choices = f"@{first} or @{others[0]}"
        raise tfio.InvalidArgumentError(f"its index lists several artifacts; name one: {choices}")
    return first


def _plain_name(written: str) -> str:
    parts = [part for part in written.split("/") if part not in ("", ".")]
    if written.startswith("/") or ".." in parts or "\0" in written:
        raise tfio.InvalidArgumentError(f"the name {written[:200]!r} leads outside the model")
    if len(written) > _NAME_LENGTH or len(parts) > _NAME_DEPTH:
        most = f"{_NAME_LENGTH:,} characters or {_NAME_DEPTH} levels"
        raise tfio.ResourceExhaustedError(f"a layer's name is past the limit of {most}")
    return "/".join(parts)


def _role_in_artifact(descriptor: Any) -> tuple[str, Kind] | None:
    """ORAS calls a raw file a tar by default, so only ModelPack's media types count."""
    notes = descriptor.get("annotations") or {}
    path = notes.get("org.cncf.model.filepath") or notes.get("org.cnai.model.filepath")
    if re.fullmatch(rf"application/vnd\.(cncf|cnai)\.model{_TAR}", descriptor["mediaType"]):
        return path or "", "tar"
    if not (name := path or notes.get("org.opencontainers.image.title")):
        return None  # `oras pull` skips these too.
    return name, "folder" if notes.get("io.deis.oras.content.unpack") == "true" else "file"


def _has_root_filesystem(repository: Repository, config: Any) -> bool:
    uri = _blob_uri(repository, config)
    _check_size(config["size"])
    with tfio.open(uri, "rb") as file:
        return bool((json.loads(file.read() or b"{}").get("rootfs") or {}).get("diff_ids"))


def layers_of(repository: Repository, manifest: Any) -> list[Layer]:
    """From the bottom up."""
    descriptors, config = manifest["layers"], manifest.get("config") or {}
    roles = [_role_in_artifact(descriptor) for descriptor in descriptors]
    # An image's layers may have titles, and an artifact may have an image's type of config.
    if config.get("mediaType") in _IMAGE_CONFIGS and (
        not any(roles) or _has_root_filesystem(repository, config)
    ):
        roles = [("", "image")] * len(descriptors)
        if odd := [d["mediaType"] for d in descriptors if not re.fullmatch(_TAR, d["mediaType"])]:
            raise tfio.UnimplementedError(f"can't read a layer of the type {odd[0][:200]!r}")
    if not any(roles):
        raise tfio.UnimplementedError("it is no image, and none of its layers has a file name")
    return [
        Layer(
            _blob_uri(repository, each), each["digest"], each["size"], _plain_name(role[0]), role[1]
        )
        for each, role in zip(descriptors, roles, strict=True)
        if role
    ]
