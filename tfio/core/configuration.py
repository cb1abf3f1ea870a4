"""Setting values in code, and reporting the ones in force."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tfio.core import settings, uri
from tfio.core.errors import InvalidArgumentError
from tfio.core.registry import REGISTRY
from tfio.core.settings import HOST_SETTINGS, TRANSFER_BYTES, Setting


@dataclass(frozen=True)
class EffectiveSetting:
    name: str
    value: object
    source: str


def _settings_of(scope: str) -> tuple[str, dict[str, Setting[Any]]]:
    """The scope as settings spell it, and the settings that exist there."""
    if not scope:
        return "", HOST_SETTINGS
    name, host, path = uri.split(scope if "://" in scope else scope + "://")
    if not name or path.strip("/"):
        raise InvalidArgumentError("a scope is a scheme or a bucket, such as s3://bucket", scope)
    mount = REGISTRY.mount(name)
    known = {**HOST_SETTINGS, **mount.settings}
    del known[TRANSFER_BYTES.name]  # One budget serves the whole process.
    return f"{mount.scheme.name.lower()}://{host}", known


def configure(scope: str = "", /, **values: object) -> None:
    """Change settings for the whole process, for a scheme or for one bucket.

    The narrowest scope wins, then the environment, then the default. `tfio config` lists the
    settings, and docs/settings.md describes them.

    Args:
        scope: Empty for every scheme, or a scheme ("s3"), or a bucket ("s3://name").
        values: Settings by name. Sizes may be text, such as "64MiB". None unsets a value.

    Raises:
        InvalidArgumentError: The scope, a name or a value is not valid. Nothing is changed.
        UnimplementedError: No plugin serves the scheme.

    Example:
        tfio.configure("s3://lab", endpoint="http://127.0.0.1:9000", deadline=600)
    """
    scope, known = _settings_of(scope)
    given, removed = {}, set()
    for name, value in values.items():
        if name not in known:
            where = scope or "all schemes at once"
            raise InvalidArgumentError(f"no setting {name!r} for {where}; try {', '.join(known)}")
        if value is None:
            removed.add((scope, name))
        else:
            given[scope, name] = known[name].checked(str(value), known[name].parse, name)
    settings.update_overrides(given, removed)


def effective_settings(scope: str = "") -> list[EffectiveSetting]:
    """Every setting of a scope, with secrets hidden."""
    scope, known = _settings_of(scope)
    report = []
    for setting in known.values():
        value, source = setting.lookup(scope)
        if setting.secret and value is not None:
            value = "***"
        elif isinstance(value, str):
            value = uri.hide_secrets(value)
        report.append(EffectiveSetting(setting.name, value, source))
    return report
