"""The headers that authorise a request, from Google's default credential chain."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections.abc import Mapping
from datetime import UTC
from typing import Any

import tfio
from tfio.plugin import time_left
from tfio_plugins.cloud.credentials import Chain
from tfio_plugins.web.client import briefly_unavailable

SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
_TOKEN_SECONDS = 20.0


def _token_transport() -> Any:
    """google-auth's own transport, which would wait two minutes whatever the deadline."""
    requests: Any = importlib.import_module("google.auth.transport.requests")

    class Transport(requests.Request):  # type: ignore[misc]
        def __call__(self, *arguments: Any, **options: Any) -> Any:
            timeout = min(options.pop("timeout", None) or _TOKEN_SECONDS, time_left() / 2)
            return super().__call__(*arguments, timeout=max(0.05, timeout), **options)

    return Transport()


class Identity(Chain[Mapping[str, str]]):
    def __init__(
        self, file: str | None, quota_project: str | None, universe: str, endpoint: str
    ) -> None:
        super().__init__()
        self._file = file
        self._quota_project = quota_project
        self._universe = universe
        self._endpoint = endpoint
        self._auth: Any = importlib.import_module("google.auth")

    def _search(self) -> Any:
        credentials = self._from_file() if self._file else self._default()
        if credentials and credentials.universe_domain.lower() != self._universe:
            raise ValueError(
                f"they are for the universe {credentials.universe_domain}, not {self._universe};"
                " set GOOGLE_CLOUD_UNIVERSE_DOMAIN"
            )
        self._transport = _token_transport()
        return credentials

    def _from_file(self) -> Any:
        # The warning is about files from untrusted sources. This one is the user's own.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            credentials, _ = self._auth.load_credentials_from_file(
                self._file, quota_project_id=self._quota_project
            )
        # A user's login has its scopes already, and asking for others fails.
        return self._auth.credentials.with_scopes_if_required(credentials, SCOPES)

    def _default(self) -> Any:
        try:
            return self._auth.default(SCOPES, quota_project_id=self._quota_project)[0]
        except self._auth.exceptions.DefaultCredentialsError as error:
            # Only the message tells no credentials from broken ones.
            if "default credentials were not found" in str(error):
                return None
            raise

    def _secret_of(self, credentials: Any) -> Mapping[str, str]:
        headers: dict[str, str] = {}
        credentials.before_request(self._transport, "GET", self._endpoint, headers)
        return headers

    def _expiry(self, credentials: Any) -> float:
        expiry = credentials.expiry
        return float(expiry.replace(tzinfo=UTC).timestamp()) if expiry else 0.0

    def _explain(self, error: Exception) -> Exception:
        message = f"can't get Google credentials: {error}"
        transient = isinstance(error, self._auth.exceptions.TransportError)
        if transient or getattr(error, "retryable", False):
            return briefly_unavailable(message)
        return tfio.UnauthenticatedError(message)


identity = functools.lru_cache(maxsize=32)(Identity)
