"""The Hub's refusals as tfio's errors."""

from __future__ import annotations

import re
from typing import Protocol

import tfio
from tfio.plugin import delay_retry, report_throttling
from tfio_plugins.hf.names import Place
from tfio_plugins.web.client import error_kind

_LOG_IN = "set HF_TOKEN or run `hf auth login`"
_RESET = re.compile(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})")  # RateLimit: "api";r=0;t=55


class Headers(Protocol):
    def get(self, name: str, default: str, /) -> str: ...


def refusal(
    place: Place, status: int, headers: Headers, reason: str, *, has_token: bool
) -> tfio.Error:
    """Only a missing revision is "absent": the Hub hides a private repository as a missing one."""
    code, name = headers.get("X-Error-Code", ""), f"the {place.kind} {place.repository}"
    denied = tfio.PermissionDeniedError if has_token else tfio.UnauthenticatedError
    said = f"the Hub answered {status} {reason}".rstrip()
    if code == "RevisionNotFound":
        return tfio.NotFoundError(f"{name} has no revision {place.revision or 'main'!r}")
    if code == "GatedRepo":
        remedy = "ask for access on its page" + ("" if has_token else f", then {_LOG_IN}")
        return denied(f"{name} is gated: {remedy} ({said})")
    if status == 401 and has_token and code != "RepoNotFound":
        return tfio.UnauthenticatedError(f"the token is not valid: {_LOG_IN} again ({said})")
    if code == "RepoNotFound" or status in (401, 404, 410):
        remedy = "this token has no access to it" if has_token else f"needs a login: {_LOG_IN}"
        return denied(f"{name} does not exist, or is private and {remedy}")
    if status == 429:
        report_throttling()
        if reset := _RESET.search(headers.get("RateLimit", "")):
            delay_retry(int(reset[1]))
        elif (seconds := headers.get("Retry-After", "")).isdecimal():
            delay_retry(int(seconds))
        remedy = "" if has_token else f"; for a higher one, {_LOG_IN}"
        return tfio.UnavailableError(f"the Hub's rate limit is reached{remedy}")
    return error_kind(status)(said)


def offline() -> tfio.Error:
    error = tfio.UnavailableError("HF_HUB_OFFLINE is set, so the Hub is not asked")
    error.retry_for = 0
    return error
