"""Settings. A value given in code wins, narrowest scope first; then the environment."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from tfio.core.errors import InvalidArgumentError
from tfio.core.fork import PerProcess
from tfio.core.uri import split

T = TypeVar("T")

# Values given in code, by (scope, name). Never mutated, so `is` detects a change.
Overrides = Mapping[tuple[str, str], Any]
_overrides: Overrides = {}
# Each is told of new values before they apply, and may refuse them by raising.
observers: list[Callable[[Overrides], None]] = []
_lock = PerProcess(threading.RLock)


def overrides() -> Overrides:
    return _overrides


def set_overrides(values: Overrides) -> None:
    global _overrides
    values = dict(values)
    with _lock.get():
        for observer in observers:
            observer(values)
        _overrides = values


def update_overrides(given: Overrides, removed: Collection[tuple[str, str]]) -> None:
    """Change some values in one step, keeping what other threads set meanwhile."""
    with _lock.get():
        kept = {key: value for key, value in _overrides.items() if key not in removed}
        set_overrides({**kept, **given})


@functools.lru_cache(maxsize=256)  # Each request looks up several settings.
def _scopes_of(uri: str) -> tuple[str, ...]:
    scheme, host, _ = split(uri)
    return f"{scheme}://{host}", f"{scheme}://", ""


@dataclass(frozen=True)
class Setting(Generic[T]):
    """A value that `tfio.configure` or the environment sets. List it in `Scheme.settings`.

    Attributes:
        name: Its keyword in `tfio.configure`.
        parse: Turns text into the value, or raises `ValueError`.
        default: The value where nothing sets one.
        variables: Environment variables and their parsers. The first that is set wins.
        secret: Whether to hide the value in messages and in `tfio config`.
    """

    name: str
    parse: Callable[[str], T]
    default: T
    variables: Mapping[str, Callable[[str], T]] = field(default_factory=dict)
    secret: bool = False

    def value(self, uri: str = "") -> T:
        """Return the value in force for `uri`. A bad variable raises `InvalidArgumentError`."""
        return self.lookup(uri)[0]

    def lookup(self, uri: str = "") -> tuple[T, str]:
        """Like `value`, but return the value and the name of its source."""
        for scope in _scopes_of(uri):
            if (scope, self.name) in _overrides:
                return _overrides[scope, self.name], f"configure({scope})"
        for variable, parse in self.variables.items():
            if text := os.environ.get(variable, "").strip():
                return self.checked(text, parse, variable), variable
        return self.default, "default"

    def checked(self, text: str, parse: Callable[[str], T], source: str) -> T:
        """Return `parse(text)`, or raise an `InvalidArgumentError` that names `source`."""
        try:
            return parse(text)
        except ValueError as error:
            detail = "is not valid" if self.secret else f"can't be {text!r}: {error}"
            raise InvalidArgumentError(f"{source} {detail}") from None

    def also_from(self, variable: str, parse: Callable[[str], T]) -> Setting[T]:
        """Return a copy that also reads the environment `variable`, after the others."""
        return replace(self, variables={**self.variables, variable: parse})


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise ValueError("expected a size such as 4096, 64MiB or 1GB")
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * int((1024 if match[3] else 1000) ** power))


def parse_seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    raise ValueError("expected a positive number of seconds, with no unit")


def parse_flag(text: str) -> bool:
    """Return True for 1, true, yes or on, and False for their opposites, in any case.

    Raises:
        ValueError: `text` is anything else.
    """
    word = text.lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("expected true or false")
    return word in ("1", "true", "yes", "on")


def _parse_count(text: str) -> int:
    with contextlib.suppress(ValueError):
        if (count := int(text)) >= 1:
            return count
    raise ValueError("expected a whole number, 1 or more")


def _parse_folder(text: str) -> str | None:
    """An absolute local path, or None for a word such as `off`."""
    text = text.strip("\"'")  # Docker's env files keep them, which would make the path relative.
    try:
        if not text or not parse_flag(text):
            return None
    except ValueError:
        if "://" not in text and "\0" not in text:
            return os.path.abspath(os.path.expanduser(text))
    raise ValueError("expected the path of a local folder, or off")


HOST_SETTINGS: dict[str, Setting[Any]] = {}


def _host_setting(name: str, parse: Callable[[str], T], default: T) -> Setting[T]:
    HOST_SETTINGS[name] = Setting(name, parse, default, {f"TFIO_{name.upper()}": parse})
    return HOST_SETTINGS[name]


CACHE_BYTES = _host_setting("cache_bytes", parse_size, 128 << 20)
BLOCK_BYTES = _host_setting("block_bytes", parse_size, 256 << 10)
MAX_STALENESS: Setting[float | None] = _host_setting("max_staleness", parse_seconds, 300.0)
DISK_CACHE = _host_setting("disk_cache", _parse_folder, None)
DISK_CACHE_BYTES = _host_setting("disk_cache_bytes", parse_size, 20 * 10**9)
TRANSFER_BYTES = _host_setting("transfer_bytes", parse_size, 256 << 20)
CONCURRENCY = _host_setting("concurrency", _parse_count, 32)
DEADLINE = _host_setting("deadline", parse_seconds, 120.0)
_host_setting("connect_timeout", parse_seconds, 10.0)
STALL_TIMEOUT = _host_setting("stall_timeout", parse_seconds, 30.0)
_host_setting("native_tls", parse_flag, True)
HEDGING = _host_setting("hedging", parse_flag, True)
