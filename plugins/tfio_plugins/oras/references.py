"""What the parts of a URI are."""

from __future__ import annotations

import re
from typing import NamedTuple

import tfio

DIGEST = r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}"
DOCKER_HUB = "registry-1.docker.io"
_PATH = re.compile(
    r"/(?P<host>([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:(?P<port>[0-9]{1,5}))?)"
    r"(?P<repository>(/[a-z0-9][a-z0-9._-]*)+)"
    r"(:(?P<tag>\w[\w.-]*))?"
    rf"(@(?P<digest>{DIGEST})(\+(?P<size>[0-9]{{1,19}})\Z|(?P<sibling>[._-][^/]*))?)?"
    r"(/(?P<name>.*))?",
    re.ASCII | re.DOTALL,
)


class Repository(NamedTuple):
    host: str
    name: str

    def uri_of(self, digest: str) -> str:
        return f"oras://{self.host}/{self.name}@{digest}"

    def blob_uri(self, digest: str, size: int) -> str:
        """A blob is a file of its own, so that every tag shares it in the caches."""
        return f"{self.uri_of(digest)}+{size}"


class Reference(NamedTuple):
    repository: Repository
    target: str  # a tag or a digest
    name: str  # within the model
    blob_size: int | None  # if the target is a blob's digest


def registry_named(host: str) -> str:
    host = host.lower()
    return DOCKER_HUB if host in ("docker.io", "index.docker.io") else host


def parse(path: str) -> Reference:
    match = _PATH.fullmatch(path)
    if not match or not (target := match["digest"] or match["tag"]):
        raise tfio.InvalidArgumentError(
            "expected oras://HOST/REPOSITORY:TAG/PATH, with the repository in lower case and a tag"
            " such as :latest, or @sha256: and 64 hex digits in its place"
        )
    if not 0 < int(match["port"] or 443) < 1 << 16:
        raise tfio.InvalidArgumentError(f"{match['port']} is no port")
    if match["sibling"]:  # Readers of checkpoints look for PREFIX.index.
        raise tfio.NotFoundError("no manifest has such a digest")
    host, repository = registry_named(match["host"]), match["repository"][1:]
    if host == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    size = int(match["size"]) if match["size"] else None
    return Reference(Repository(host, repository), target, match["name"] or "", size)
