"""fsspec's and pyarrow's filesystems as tfio schemes, and tfio's schemes as theirs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import tfio
from tfio.plugin import Plugin
from tfio_plugins.adapters.filesystem import OneBackend, scheme_for
from tfio_plugins.adapters.unwrap import backend_for
from tfio_plugins.settings import require

__all__ = ["as_plugin", "to_fsspec", "to_pyarrow"]


def as_plugin(scheme: str, filesystem: object, *, read_only: bool = False) -> Plugin:
    """Return a `Plugin` that serves `scheme://path` from an fsspec or `pyarrow.fs` filesystem.

    Args:
        scheme: The name to serve it under.
        filesystem: An instance, not a class.
        read_only: Whether to refuse every change.

    Raises:
        InvalidArgumentError: `filesystem` is from neither library.

    Example:
        tfio.register(as_plugin("lake", s3fs.S3FileSystem()))
    """
    backend = backend_for(filesystem)
    traits = replace(backend.traits, writable=False) if read_only else backend.traits
    return Plugin(type(filesystem).__name__, [scheme_for(scheme, OneBackend(backend, traits))])


def to_pyarrow(scheme: str) -> Any:
    """Return a `pyarrow.fs.FileSystem` whose paths are what follows `scheme://`.

    Raises:
        InvalidArgumentError: `scheme` is not in `tfio.schemes()`.
    """
    from pyarrow.fs import PyFileSystem

    from tfio_plugins.adapters.for_pyarrow import SchemeHandler

    return PyFileSystem(SchemeHandler(_known(scheme)))


def to_fsspec(scheme: str, *, auto_mkdir: bool = False) -> Any:
    """Return an fsspec filesystem whose paths are what follows `scheme://`.

    Args:
        scheme: One of `tfio.schemes()`.
        auto_mkdir: Create missing parent directories when a file is opened to write, as the
            option of fsspec's local filesystem does. Buckets don't need it.

    Raises:
        InvalidArgumentError: `scheme` is not in `tfio.schemes()`.

    Example:
        fsspec.register_implementation("s3", type(to_fsspec("s3")), clobber=True)
    """
    require("fsspec", extra="fsspec")
    from tfio_plugins.adapters.for_fsspec import filesystem_for

    return filesystem_for(_known(scheme), auto_mkdir)


def _known(scheme: str) -> str:
    name = scheme.lower().removesuffix("://")
    if name not in tfio.schemes():
        raise tfio.InvalidArgumentError(
            f"{scheme!r} is not one of tfio's schemes: {', '.join(tfio.schemes())}"
        )
    return name
