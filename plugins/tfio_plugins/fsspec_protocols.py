"""Every fsspec protocol, as a scheme that needs no registration."""

from __future__ import annotations

import functools
import importlib.util
import re
from typing import Any

import tfio
from tfio.plugin import Plugin
from tfio_plugins.adapters.backend import Backend
from tfio_plugins.adapters.filesystem import ConnectedBackends, scheme_for
from tfio_plugins.adapters.from_fsspec.internals import options_in_url, path_in_url
from tfio_plugins.adapters.unwrap import backend_for

# KServe spells an image `oci://HOST/REPOSITORY:TAG`, and fsspec gives that scheme to Oracle.
_IMAGE = re.compile(
    r"(?i:oci)://([^/@]*[.:][^/@]*|localhost)/[a-z0-9._/-]+(:\w[\w.-]*|@sha256:\w+)(?=[/@]|\Z)"
)
_USE_ORAS = "for a model in a registry, write oras:// instead; oci:// is Oracle's object storage"


class _OracleStorage(ConnectedBackends):
    def translate_name(self, uri: str) -> str:
        if _IMAGE.match(uri):
            raise tfio.InvalidArgumentError(f"{_USE_ORAS}, as in oci://BUCKET@NAMESPACE/PATH")
        return super().translate_name(uri)


def _protocols() -> dict[str, str]:
    """fsspec's protocols by their lower-case names, installed or not."""
    if importlib.util.find_spec("fsspec") is None:
        return {}
    import fsspec

    names = [*fsspec.available_protocols(), *fsspec.registry]
    return {name.lower(): name for name in sorted(names) if "_" not in name}


def schemes() -> list[str]:
    """The protocols whose packages are installed."""
    if not (protocols := _protocols()):
        return []
    from fsspec.registry import known_implementations, registry

    def is_installed(protocol: str) -> bool:
        if protocol in registry:
            return True
        module = known_implementations[protocol]["class"].replace(":", ".").partition(".")[0]
        return importlib.util.find_spec(module) is not None

    return [name for name, protocol in protocols.items() if is_installed(protocol)]


def advice() -> str | None:
    return None if _protocols() else "for fsspec's, such as sftp: pip install 'tfio[fsspec]'"


def plugin_for(scheme: str) -> Plugin | None:
    if scheme == "oci" and scheme not in schemes():
        raise tfio.UnimplementedError(f"{_USE_ORAS}, which needs: pip install ocifs")
    if not (protocol := _protocols().get(scheme)):
        return None
    import fsspec

    from tfio_plugins.adapters.from_fsspec.kinds import kind_of

    try:
        implementation = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        raise tfio.UnimplementedError(f"fsspec can't serve {scheme}:// yet: {error}") from error
    filesystem = (_OracleStorage if scheme == "oci" else ConnectedBackends)(
        functools.partial(_connect, implementation, protocol),
        kind_of(implementation)[1],
        by_host=path_in_url(implementation).lstrip("/") == "name",
    )
    return Plugin(
        implementation.__name__, [scheme_for(scheme, filesystem)], version=fsspec.__version__
    )


def _connect(implementation: Any, protocol: str, host: str) -> Backend:
    try:
        options = options_in_url(implementation, f"{protocol}://{host}/") if host else {}
        return backend_for(implementation(**options))
    except (ConnectionError, TimeoutError, PermissionError):
        raise
    except Exception as error:
        # Converted, or a missing key file would look like a missing path.
        raise tfio.InvalidArgumentError(
            f"fsspec can't open {implementation.__name__} from the URI alone "
            f"({type(error).__name__}: {error}); register an instance with "
            "tfio_plugins.adapters.as_plugin"
        ) from error
