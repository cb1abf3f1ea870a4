"""Requests to a repository, and the answers to its challenges."""

from __future__ import annotations

import contextlib
import json
import re
import threading
from collections.abc import Mapping
from urllib.parse import SplitResult, urlencode, urlsplit

import tfio
from tfio.plugin import HOST_SETTINGS, Setting, bucket_for
from tfio_plugins.oras.logins import IDENTITY_TOKEN, Login, config_file, find_login
from tfio_plugins.oras.references import Repository
from tfio_plugins.settings import text_setting
from tfio_plugins.web.client import ConnectionOptions, Response, send
from tfio_plugins.web.proxies import is_loopback
from tfio_plugins.web.resource import Resource, is_same_server, quoted
from tfio_plugins.web.trust import Trust

# Hosts, and not a flag, so that the variable can't turn TLS off for every registry.
PLAIN_HTTP = Setting("plain_http", str.lower, "loopback", {"TFIO_ORAS_PLAIN_HTTP": str.lower})
CA_BUNDLE = text_setting("ca_bundle", "TFIO_ORAS_CA_BUNDLE")
_MOST_RENEWALS = 2  # Another thread's token may have expired as well.


class _Challenge(tfio.UnauthenticatedError):
    header = ""


class _Session:
    """What a process knows of its access to one repository."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._scope = repository, f"oras://{repository.host}"
        self._lock = threading.Lock()
        self.authorization: str | None = None
        self._login: Login | None = None

    def options(self) -> ConnectionOptions:
        trust = Trust(ca_file=CA_BUNDLE.value(self._scope), client="docker")
        return ConnectionOptions.configured(trust, HOST_SETTINGS, self._scope)

    def allows_plain_http(self, address: str) -> bool:
        allowed, host = PLAIN_HTTP.value(self._scope).replace(",", " ").split(), address.lower()
        name = urlsplit(f"//{host}").hostname or ""
        return host in allowed or name in allowed or ("loopback" in allowed and is_loopback(name))

    def advice(self) -> str:
        host = self._repository.host
        if self._login:
            return f"check the repository's name, and that Docker's login for {host} may read it"
        return f"if the name is right, use `docker login`: {config_file(host)} has none for {host}"

    def renew(self, refused: str | None, challenge: str) -> bool:
        """Return whether there is something new to send. The login is looked up afresh."""
        with self._lock:
            if self.authorization in (refused, None):
                self._login = login = find_login(self._repository.host)
                if bearer := re.search(r"(?i)\bbearer\s+(.*)", challenge):
                    self.authorization = f"Bearer {self._token(bearer[1], login)}"
                elif login and login.user != IDENTITY_TOKEN:
                    self.authorization = login.as_basic()
            return self.authorization != refused

    def _token(self, challenge: str, login: Login | None) -> str:
        pairs = re.findall(r'\b(\w+)=(?:"([^"]*)"|([^\s,]*))', challenge)
        given = {name.lower(): text or word for name, text, word in reversed(pairs)}
        realm = urlsplit(given.get("realm", ""))
        is_plain = all(map(self.allows_plain_http, (self._repository.host, realm.netloc)))
        if not realm.hostname or realm.scheme not in ("https", "http" if is_plain else "https"):
            raise tfio.UnauthenticatedError(
                f"the registry's token server, {realm.geturl()[:200]!r}, does not use https"
            )
        url, headers = quoted(realm.geturl()), dict[str, str]()
        scope = given.get("scope") or f"repository:{self._repository.name}:pull"
        form = {"service": given.get("service", ""), "scope": scope}
        if login and login.user == IDENTITY_TOKEN:
            form |= {"grant_type": "refresh_token", "refresh_token": login.secret}
            headers["Content-Type"] = "application/x-www-form-urlencoded"
            body = urlencode(form | {"client_id": "tfio"}).encode()
            reply = send("POST", url, headers, [body], self.options()).load()
        else:
            headers |= {"Authorization": login.as_basic()} if login else {}
            url += ("&" if realm.query else "?") + urlencode(form | {"scope": scope.split()}, True)
            reply = send("GET", url, headers, (), self.options()).load()
        # No redirect is followed and no reply is quoted, since either could give a secret away.
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            answer = json.loads(reply.body)
            if reply.status == 200 and (token := answer.get("token") or answer.get("access_token")):
                return str(token)
        if isinstance(error := reply.error("to a request for a token"), tfio.UnavailableError):
            raise error
        raise tfio.UnauthenticatedError(f"{error.message}, and gave none; {self.advice()}")


class Endpoint(Resource):
    """A manifest or a blob. `NotFoundError` means that the registry itself said so."""

    def __init__(self, repository: Repository, path: str) -> None:
        self._session = bucket_for(f"oras://{repository.host}").shared(_Session, repository)
        scheme = "http" if self._session.allows_plain_http(repository.host) else "https"
        url = f"{scheme}://{repository.host}/v2/{repository.name}/{path}"
        self._registry, self._is_at_registry = urlsplit(url), threading.local()
        super().__init__(url)

    def options(self) -> ConnectionOptions:
        return self._session.options()

    def credentials(self, url: SplitResult) -> dict[str, str]:
        """Only for the registry's API: one server may have the presigned URLs too."""
        is_api = is_same_server(self._registry, url) and url.path.startswith("/v2/")
        self._is_at_registry.now, authorization = is_api, self._session.authorization
        return {"Authorization": authorization} if is_api and authorization else {}

    def refusal(self, response: Response, reason: str) -> tfio.Error:
        error = response.error(reason)
        if not self._is_at_registry.now:
            is_lost = isinstance(error, tfio.NotFoundError)
            kind = tfio.UnknownError if is_lost else type(error)
            return kind(f"after the registry's redirect, {error.message}")
        if response.status == 401:
            challenge = _Challenge(error.message)
            challenge.header = ", ".join(response.headers.get_all("WWW-Authenticate", []))
            return challenge
        if response.status == 403:
            self._session.authorization = None  # So that a later login is noticed.
            return tfio.PermissionDeniedError(f"{error.message}; {self._session.advice()}")
        return error

    def get(self, headers: Mapping[str, str]) -> Response:
        renewals = 0
        while True:
            sent = self._session.authorization
            try:
                return super().get(headers)
            except IsADirectoryError:
                raise tfio.UnknownError("this server does not answer as a registry does") from None
            except _Challenge as challenge:
                message, header = challenge.message, challenge.header
            if (renewals := renewals + 1) > _MOST_RENEWALS or not self._session.renew(sent, header):
                raise tfio.UnauthenticatedError(f"{message}; {self._session.advice()}")
