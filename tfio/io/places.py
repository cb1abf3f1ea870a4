"""Whether two URIs name one place, or one lies within the other."""

from __future__ import annotations

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import Code
from tfio.core.interface import Capability
from tfio.core.registry import resolve
from tfio.io.files import isdir


def path_within(inner: str, outer: str) -> str | None:
    """The path from `outer` down to `inner`, however they are spelled, or None if there is none.

    It is empty if they are the same place.
    """
    (scheme, host, path), (other_scheme, other_host, top) = canonical(inner), canonical(outer)
    if scheme != other_scheme or len({host, other_host} - {""}) > 1:
        return None
    path, top = uris.join(path, ""), uris.join(top, "")
    return path.removeprefix(top).rstrip("/") if path.startswith(top) else None


def as_file(uri: str) -> str:
    """`memory://name` as `memory:///name`, which has a folder and a name as other files do.

    Any other URI stays as it is. So does a directory's, and one whose host is a bucket or server.
    """
    scheme, host, path = uris.split(uri)
    if path or not host:
        return uri
    location, file = resolve(uri), f"{scheme}:///{host}"
    if location.mount.has(Capability.REMOTE) or not location.filesystem.uses_host:
        return uri
    with ignoring(Code.INVALID_ARGUMENT):  # The scheme needs a host.
        if resolve(file).path == location.path and isdir(f"{scheme}:///") and not isdir(uri):
            return file
    return uri


def canonical(uri: str) -> tuple[str, str, str]:
    """The scheme, host and path that every spelling of `uri` shares."""
    location = resolve(uri)
    spelled = location.filesystem.canonical_uri(location.path)
    return uris.split(spelled) if spelled else (location.mount.scheme.name, "", location.path)
