"""Which proxy the environment names for a host, as the vendor's client reads it."""

from __future__ import annotations

import base64
import contextlib
import ipaddress
import urllib.request
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import tfio

_NAMES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
PROXY_VARIABLES = (*_NAMES, *map(str.upper, _NAMES))


@dataclass(frozen=True)
class Proxy:
    url: str  # Without the login.
    headers: dict[str, str] = field(repr=False)

    def __str__(self) -> str:
        return self.url


def basic_credentials(url: SplitResult) -> str:
    pair = unquote_to_bytes(f"{url.username}:{url.password or ''}")
    return "Basic " + base64.b64encode(pair).decode()


def _in_networks(host: str, no_proxy: str) -> bool:
    for entry in no_proxy.split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False


def is_loopback(host: str) -> bool:
    return host == "localhost" or _in_networks(host, "127.0.0.0/8,::1")


def proxy_for(scheme: str, host: str, port: int, client: str) -> Proxy | None:
    """requests also reads all_proxy, and networks such as 10.0.0.0/8 in no_proxy.

    Docker reads networks too, and reaches loopback directly, where its logins go unencrypted.
    """
    if client == "docker" and is_loopback(host):
        return None
    proxies, is_requests = urllib.request.getproxies(), client == "requests"
    name = "all" if is_requests and scheme not in proxies else scheme
    if not (address := proxies.get(name)) or urllib.request.proxy_bypass(f"{host}:{port}"):
        return None
    if client != "botocore" and _in_networks(host, proxies.get("no", "")):
        return None
    with contextlib.suppress(ValueError):  # Its message may quote a part of the password.
        url = urlsplit(address if "://" in address else "http://" + address.removeprefix("//"))
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            login = {"Proxy-Authorization": basic_credentials(url)} if url.username else {}
            return Proxy(f"{url.scheme}://{url.netloc.rpartition('@')[2]}", login)
    raise tfio.InvalidArgumentError(
        f"{name}_proxy is not an http:// or https:// URL; change it, or add {host} to no_proxy"
    )
