"""What an hf:// path names: `[KIND/]ORG/NAME[@REVISION]/PATH`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from urllib.parse import quote, unquote

_PATH = re.compile(
    r"/(?:(model|dataset|space|kernel)s/)?"
    r"(?!(?:dataset|space|kernel|model|bucket)s(?:/|\Z))"
    r"([^/@]+(?:/[^/@]+)?)"
    r"(?:@(refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?"  # Other revisions escape their slashes.
    r"(?:/(.*))?",
    re.DOTALL,
)
_NAME = re.compile(r"\w([\w.-]{0,94}\w)?", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def is_in_bucket(path: str) -> bool:
    return path.startswith("/buckets/")


@dataclass(frozen=True)
class Place:
    kind: str
    repository: str
    revision: str | None
    inner: str

    @classmethod
    def parse(cls, path: str) -> Place | None:
        """None if no repository can have this path."""
        if not (match := _PATH.fullmatch(path)):
            return None
        kind, repository, revision, inner = match.groups()
        revision = revision and unquote(revision)
        if revision in (".", "..") or not all(map(_NAME.fullmatch, repository.split("/"))):
            return None
        return cls(kind or "model", repository, revision, inner or "")

    @property
    def is_pinned(self) -> bool:
        return bool(_COMMIT.fullmatch(self.revision or ""))

    @property
    def url_path(self) -> str:
        """The repository as the Hub's addresses spell it."""
        return self.repository if self.kind == "model" else f"{self.kind}s/{self.repository}"

    @property
    def path(self) -> str:
        """One spelling for all, so that a file is never moved onto itself."""
        revision = self.revision or "main"
        is_implied = revision == "main" and "/" in self.repository
        root = self.url_path if is_implied else f"{self.url_path}@{quote(revision, safe='')}"
        return f"/{root}/{self.inner}".removesuffix("/")

    def without_organisation(self) -> Place | None:
        """The other reading of `gpt2/config.json`: the oldest repositories have one name."""
        first, _, second = self.repository.partition("/")
        if self.revision or not second:
            return None
        return replace(self, repository=first, inner=f"{second}/{self.inner}".removesuffix("/"))
