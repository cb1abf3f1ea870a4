"""The login that Docker has for a registry, in its config.json or from a credential helper.

The `oras` package knows no identity tokens, and logs a token server's replies. The `docker` package
takes a damaged config.json for an empty one, and waits for a helper without limit.
"""

from __future__ import annotations

import base64
import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tfio
from tfio.plugin import Setting, time_left
from tfio_plugins.oras.references import DOCKER_HUB, registry_named

DOCKER_CONFIG = Setting("docker_config", str, "~/.docker", {"DOCKER_CONFIG": str})
IDENTITY_TOKEN = "<token>"  # The user name that says that the secret is one.
_HELPER_SECONDS = 60.0
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError)


@dataclass(frozen=True)
class Login:
    user: str
    secret: str = field(repr=False)

    def as_basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.user}:{self.secret}".encode()).decode()


def config_file(host: str) -> Path:
    return Path(os.path.expanduser(DOCKER_CONFIG.value(f"oras://{host}")), "config.json")


def find_login(host: str) -> Login | None:
    path = config_file(host)
    try:
        config = json.loads(path.read_bytes().strip() or b"{}")
        helper = _for_host(config.get("credHelpers"), host) or config.get("credsStore")
        stored = _stored_login(_for_host(config.get("auths"), host) or {})
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, *_MALFORMED) as error:  # Its text may quote a secret.
        problem = getattr(error, "strerror", None) or "it is not valid"
        raise tfio.UnauthenticatedError(f"can't read Docker's {path}: {problem}") from None
    return (_ask_helper(f"docker-credential-{helper}", host) if helper else None) or stored


def _for_host(table: dict[str, Any] | None, host: str) -> Any:
    """A key may be a whole URL, as Docker Hub's always is."""
    table = table or {}
    keys = (key for key in table if registry_named(key.split("://")[-1].split("/")[0]) == host)
    return table.get(host) or table.get(next(keys, host))


def _stored_login(entry: dict[str, str]) -> Login | None:
    if token := entry.get("identitytoken"):
        return Login(IDENTITY_TOKEN, token)
    if pair := entry.get("auth"):
        return Login(*base64.b64decode(pair).decode().split(":", 1))
    return Login(entry["username"], entry["password"]) if entry.get("password") else None


def _ask_helper(program: str, host: str) -> Login | None:
    server = "https://index.docker.io/v1/" if host == DOCKER_HUB else host
    try:
        done = subprocess.run(
            [program, "get"],
            input=server.encode(),
            capture_output=True,
            timeout=max(1.0, min(_HELPER_SECONDS, time_left())),
        )
        if done.returncode and b"credentials not found" in done.stdout:
            return None
        done.check_returncode()
        answer = json.loads(done.stdout)
        return Login(answer["Username"], answer["Secret"]) if answer["Secret"] else None
    except OSError as error:
        problem = f"can't be run: {error.strerror}"
    except (subprocess.SubprocessError, *_MALFORMED):  # What it printed may hold a secret.
        problem = f"gave no login; to see why, run: echo {server} | {program} get"
    raise tfio.UnauthenticatedError(f"{program}, which {config_file(host)} names, {problem}")
