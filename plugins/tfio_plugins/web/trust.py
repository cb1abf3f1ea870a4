"""Which certificates are trusted: those that the vendor's client trusts, and the system's."""

from __future__ import annotations

import logging
import os
import ssl
from dataclasses import dataclass
from typing import Literal

import certifi

import tfio

CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


@dataclass(frozen=True)
class Trust:
    verify: bool = True
    ca_file: str | None = None  # A file or a hashed directory. If given, nothing else is trusted.
    # Whose reading of the environment to follow. Google's and Azure's clients use requests.
    client: Literal["requests", "botocore", "docker"] = "requests"


def _load(context: ssl.SSLContext, bundle: str) -> None:
    path = os.path.expanduser(bundle)
    try:
        context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
    except OSError as error:
        raise tfio.InvalidArgumentError(f"can't load the CA bundle {bundle}: {error}") from error


def tls_context(trust: Trust) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Not VERIFY_X509_STRICT, Python's default from 3.13, which refuses many companies' own CAs.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if key_log := os.environ.get("SSLKEYLOGFILE"):
        context.keylog_filename = key_log
    if not trust.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif trust.ca_file:
        _load(context, trust.ca_file)
    else:
        context.load_default_certs()
        bundle = os.environ.get("REQUESTS_CA_BUNDLE")
        if trust.client == "requests":
            bundle = bundle or os.environ.get("CURL_CA_BUNDLE")
        try:
            _load(context, bundle or certifi.where())
        except tfio.InvalidArgumentError as error:  # The variable may be meant for another program.
            logging.getLogger("tfio").warning("trusting only the system's CAs: %s", error)
    return context
