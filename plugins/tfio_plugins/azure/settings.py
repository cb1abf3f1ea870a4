"""The settings of az:// and abfs://, each of which also holds under the other spelling."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tfio.plugin import HOST_SETTINGS, Setting, parse_flag
from tfio_plugins.azure.addresses import account_of_host
from tfio_plugins.settings import parse_endpoint, part_size_setting
from tfio_plugins.web.headers import headers_setting

T = TypeVar("T")
_TIERS = ("Hot", "Cool", "Cold")  # A blob in the archive tier can't be read.


@dataclass(frozen=True)
class Given(Generic[T]):
    """One value of a setting, and where it was set."""

    value: T
    source: str
    scope: str | None = None  # None for an environment variable.

    @property
    def is_for_one_account(self) -> bool:
        return bool(self.scope and self.scope.partition("://")[2])

    @property
    def rank(self) -> int:
        """Code for one account, other code, Azure's and tfio's variables, then tensorflow-io's."""
        if self.scope is None:
            return 3 if self.source.startswith("TF_") else 2
        return 0 if self.is_for_one_account else 1


@functools.lru_cache(maxsize=256)  # Each request looks up several settings.
def _scopes(uri: str) -> tuple[str, ...]:
    """The scopes whose settings apply, narrowest first."""
    scheme, _, rest = (uri or "az://").partition("://")
    host = rest.partition("/")[0]
    account = account_of_host(host if scheme == "az" else host.partition("@")[2])
    narrow = [host and f"{scheme}://{host}", account and f"az://{account}"]
    return *dict.fromkeys(filter(None, [*narrow, f"{scheme}://", "az://", "abfs://"])), ""


class AzureSetting(Setting[T]):
    def given(self, uri: str) -> Iterator[Given[T]]:
        """Every value that is set for `uri`, in order of precedence."""
        in_code = Setting(self.name, self.parse, self.default)
        for scope in _scopes(uri):
            value, source = in_code.lookup(scope)
            if source == f"configure({scope})":
                yield Given(value, source, scope)
        for variable, parse in self.variables.items():
            if text := os.environ.get(variable, "").strip():
                yield Given(self.checked(text, parse, variable), variable)

    def lookup(self, uri: str = "") -> tuple[T, str]:
        first = next(self.given(uri), Given(self.default, "default"))
        return first.value, first.source


def _shared(setting: Setting[T]) -> AzureSetting[T]:
    return AzureSetting(**vars(setting))


def _text(
    name: str, *variables: str, parse: Callable[[str], str] = str.strip, secret: bool = False
) -> AzureSetting[str | None]:
    return AzureSetting(name, parse, None, dict.fromkeys(variables, parse), secret)


def default_scheme() -> str:
    return "http" if os.environ.get("TF_AZURE_STORAGE_USE_HTTP") else "https"


def _legacy_endpoint(text: str) -> str:
    return parse_endpoint(text if "://" in text else f"{default_scheme()}://{text}")


def _parse_tier(text: str) -> str:
    if (tier := text.strip().capitalize()) not in _TIERS:
        raise ValueError(f"expected one of {', '.join(_TIERS)}")
    return tier


CONNECTION_STRING = _text("connection_string", "AZURE_STORAGE_CONNECTION_STRING", secret=True)
ACCOUNT = _text("account", "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME")
ACCOUNT_KEY = _text(
    "account_key",
    *("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY", "TF_AZURE_STORAGE_KEY"),
    secret=True,
)
SAS_TOKEN = _text("sas_token", "AZURE_STORAGE_SAS_TOKEN", "TF_AZURE_STORAGE_SAS", secret=True)
ENDPOINT: AzureSetting[str | None] = AzureSetting(
    "endpoint",
    parse_endpoint,
    None,
    {
        "AZURE_STORAGE_SERVICE_ENDPOINT": parse_endpoint,
        "TF_AZURE_STORAGE_BLOB_ENDPOINT": _legacy_endpoint,
    },
)
ANONYMOUS = AzureSetting("anonymous", parse_flag, False, {"AZURE_STORAGE_ANON": parse_flag})
CA_BUNDLE = _text("ca_bundle", "TFIO_AZ_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
ACCESS_TIER = _text("access_tier", "TFIO_AZ_ACCESS_TIER", parse=_parse_tier)
ENCRYPTION_SCOPE = _text("encryption_scope", "TFIO_AZ_ENCRYPTION_SCOPE")
HEADERS = _shared(headers_setting("TFIO_AZ_HEADERS"))
GENERAL = {name: _shared(setting) for name, setting in HOST_SETTINGS.items()}
SETTINGS: list[Setting[Any]] = [
    *(CONNECTION_STRING, ACCOUNT, ACCOUNT_KEY, SAS_TOKEN, ENDPOINT, ANONYMOUS, CA_BUNDLE),
    *(ACCESS_TIER, ENCRYPTION_SCOPE, HEADERS),
    _shared(part_size_setting("TFIO_AZ_PART_SIZE", "64KiB", "4000MiB")),
    *GENERAL.values(),
]


def request_scope(uri: str) -> str:
    """The scope to queue and retry requests in: the spelling that has its own limits."""
    for name in ("concurrency", "deadline"):
        given = next(GENERAL[name].given(uri), None)
        if given and given.scope:
            account = account_of_host(uri.partition("://")[2].rpartition("@")[2])
            return given.scope if given.is_for_one_account else given.scope + account
    return uri
