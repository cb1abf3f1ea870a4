"""gcsfs's filesystem, made from tfio's settings. Importing this imports gcsfs."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

import aiohttp
from gcsfs.core import GCSFileSystem  # The package's default class adds a gRPC client.

import tfio
from tfio_plugins.gcs.credentials import SCOPES
from tfio_plugins.web.trust import Trust, tls_context


def _credentials(settings: Mapping[str, Any]) -> object:
    """gcsfs's own search would go anonymous after any error, and send a missing path as a token."""
    if settings["anonymous"]:
        return "anon"
    auth: Any = importlib.import_module("google.auth")
    options = {"default_scopes": SCOPES, "quota_project_id": settings.get("quota_project")}
    try:
        if file := settings.get("credentials_file"):
            return auth.load_credentials_from_file(file, **options)[0]
        return auth.default(**options)[0]
    except auth.exceptions.GoogleAuthError as error:
        raise tfio.UnauthenticatedError(
            f"can't get Google credentials: {error} For a public bucket, set anonymous"
        ) from None


class ConfiguredGcsfs(GCSFileSystem):  # type: ignore[misc]
    def __init__(self, settings: Mapping[str, Any], **options: Any) -> None:
        self._settings = settings
        self._tls = settings["ca_bundle"] and tls_context(Trust(ca_file=settings["ca_bundle"]))
        super().__init__(
            endpoint_url=settings["endpoint"],
            token=_credentials(settings),
            requester_pays=settings.get("user_project", False),
            requests_timeout=aiohttp.ClientTimeout(
                sock_connect=settings["connect_timeout"], sock_read=settings["stall_timeout"]
            ),
            session_kwargs={"headers": dict(settings["headers"]), "trust_env": True},
            **options,
        )

    async def _set_session(self) -> Any:
        if self._tls and self._session is None:  # A connector is made on the event loop.
            self.session_kwargs["connector"] = aiohttp.TCPConnector(ssl=self._tls)
        return await super()._set_session()

    async def _call(self, method: str, path: str, *names: str, **query: Any) -> Any:
        """gcsfs takes the key for some kinds of write, and the ACL for others."""
        key, acl = self._settings.get("kms_key"), self._settings.get("acl")
        if "/rewriteTo/" in path:
            query |= {"destinationKmsKeyName": key, "destinationPredefinedAcl": acl}
        elif "uploadType" in query:
            query |= {"kmsKeyName": key, "predefinedAcl": acl}
        return await super()._call(method, path, *names, **query)
