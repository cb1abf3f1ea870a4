"""What huggingface_hub tells: the endpoint, the token, a revision's commit and its files."""

from __future__ import annotations

import contextlib
import functools
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import tfio
from tfio.plugin import Checksum, Stat, report_progress, time_left
from tfio_plugins.hf import errors
from tfio_plugins.hf.names import Place
from tfio_plugins.web.client import briefly_unavailable

Listing = dict[str, Stat]
DIRECTORY = Stat(is_directory=True)
_COMMITS_KEPT = 32
_HASHES = {40: "sha1", 64: "sha256"}


def _stat_of(item: Any) -> Stat:
    """A file in LFS or Xet has the SHA-256 of its bytes, and any other has Git's hash."""
    if not hasattr(item, "blob_id"):
        return DIRECTORY
    text, prefix = (item.lfs.sha256, b"") if item.lfs else (item.blob_id, b"blob %d\0" % item.size)
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text):  # A gated repository hides it.
        return Stat(item.size)
    checksum = Checksum(_HASHES[len(text)], bytes.fromhex(text), prefix=prefix)
    return Stat(item.size, checksum=checksum, digest=f"{'git' if prefix else 'sha256'}:{text}")


class Hub:
    """A commit never changes, so its listings are kept. A branch is asked about each time."""

    def __init__(self, endpoint: str, token: str | bool | None) -> None:
        from huggingface_hub import HfApi

        self.endpoint, self._token = endpoint, token
        self._api = HfApi(endpoint=endpoint, token=token, library_name="tfio")
        self._has_answered = False
        self._listings = functools.lru_cache(_COMMITS_KEPT)(lambda _root: dict[str, Listing]())

    def headers(self) -> dict[str, str]:
        """For a request to the Hub itself. The login is read each time, since it may be renewed."""
        from huggingface_hub import constants
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        if constants.HF_HUB_OFFLINE:
            raise errors.offline()
        try:
            headers = build_hf_headers(token=self._token, library_name="tfio")
        except Exception as error:  # Or a missing file of the login would mean "absent".
            raise tfio.UnauthenticatedError(f"can't get the Hub's token: {error}") from error
        if re.search(r"[^ -~]", headers.get("authorization", "")):
            raise tfio.UnauthenticatedError("the Hub's token holds a character that HTTP forbids")
        return headers

    def pin(self, place: Place) -> Place:
        """The same file at the commit that its revision has now."""
        try:
            return self._at_commit(place)
        except PermissionError:
            if other := place.without_organisation():
                with contextlib.suppress(PermissionError, FileNotFoundError):
                    other = self._at_commit(other)
                    if other.inner.partition("/")[0] in self.listing(replace(other, inner="")):
                        return other
            raise

    def _at_commit(self, place: Place) -> Place:
        if place.is_pinned:
            return place
        with self._asking(place):
            found = self._api.repo_info(
                place.repository,
                repo_type=place.kind,
                revision=place.revision or "main",
                expand=["sha"],  # type: ignore[arg-type]  # Its annotation lacks the list.
                timeout=min(max(time_left(), 1), 3600),
            )
        if not (pinned := replace(place, revision=found.sha)).is_pinned:
            raise tfio.UnknownError(f"the Hub names no commit of {place.repository}")
        return pinned

    def stat(self, place: Place) -> Stat:
        """Of a pinned place. Going down from the root, most missing names cost no request."""
        found, folder = DIRECTORY, ""
        for name in filter(None, place.inner.split("/")):
            if not found.is_directory:
                raise NotADirectoryError(f"{folder} is a file")
            if name not in (listing := self.listing(replace(place, inner=folder))):
                raise FileNotFoundError("no such file or directory")
            found, folder = listing[name], posixpath.join(folder, name)
        return found

    def listing(self, folder: Place) -> Listing:
        known = self._listings(replace(folder, inner=""))
        if folder.inner in known:
            return known[folder.inner]
        return self.listings(folder, recursive=False)[folder.inner]

    def listings(self, folder: Place, *, recursive: bool) -> dict[str, Listing]:
        """Of a pinned folder, and perhaps those below it, by their paths in the repository."""
        found: dict[str, Listing] = {folder.inner: {}}
        with self._asking(folder):
            for item in self._api.list_repo_tree(
                folder.repository,
                folder.inner or None,
                recursive=recursive,
                revision=folder.revision,
                repo_type=folder.kind,
            ):
                parent, name = posixpath.split(item.path)
                found.setdefault(parent, {})[name] = _stat_of(item)
                report_progress(0, 0)
        # Hashes that are hidden now will be needed once access is granted.
        if all(
            s.is_directory or s.checksum for listing in found.values() for s in listing.values()
        ):
            self._listings(replace(folder, inner="")).update(found)
        return found

    @contextlib.contextmanager
    def _asking(self, place: Place) -> Iterator[None]:
        """The library's errors are left out of the chain, since they quote the server."""
        from huggingface_hub.errors import HfHubHTTPError

        token = self.headers().get("authorization", "").removeprefix("Bearer ")
        try:
            yield
        except HfHubHTTPError as error:
            status, headers = error.response.status_code, error.response.headers
            reason = headers.get("X-Error-Message", "")
            reason = ascii(reason.replace(token, "***") if token else reason)[1:-1]
            raise errors.refusal(place, status, headers, reason, has_token=bool(token)) from None
        except Exception as error:
            message = f"asking the Hub failed: {type(error).__name__}: {error}"
            # By name, since the library has changed its HTTP client twice.
            if not any(kind.__name__ == "TransportError" for kind in type(error).__mro__):
                raise tfio.UnknownError(message) from None
            transient = tfio.UnavailableError if self._has_answered else briefly_unavailable
            raise transient(message) from None
        self._has_answered = True
