"""Which place a URI names: whether it is another's, lies within it, or can move."""

from __future__ import annotations

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import Code
from tfio.core.interface import Capability, implements
from tfio.core.location import as_uri, resolve
from tfio.io.files import isdir
from tfio.io.layers.calls import look_up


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


def pinned(path: uris.PathArg) -> str:
    """The URI at the commit or digest that its branch or tag has now. Others stay as they are.

    Whatever reads several files of a model calls this first, and then uses only the result.
    """
    uri = as_uri(path)
    if not uris.scheme_of(uri) or not implements((at := resolve(uri)).filesystem, "pinned_uri"):
        return uri
    fixed = look_up(at, lambda filesystem, path: filesystem.pinned_uri(path)) or uri
    return fixed if uris.may_be_file(uri) else uris.join(fixed, "")


def canonical(uri: str) -> tuple[str, str, str]:
    """The scheme, host and path that every spelling of `uri` shares."""
    location = resolve(uri)
    spelled = location.filesystem.canonical_uri(location.path)
    return uris.split(spelled) if spelled else (location.mount.scheme.name, "", location.path)
