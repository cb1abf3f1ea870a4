"""URIs are `scheme://host/path`, taken literally: no percent-decoding, query or fragment."""

from __future__ import annotations

import functools
import os
import posixpath
import re
from typing import TypeAlias

PathArg: TypeAlias = "str | os.PathLike[str]"

SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*")
_URI = re.compile(rf"({SCHEME.pattern})://([^/]*)(.*)", re.DOTALL)
_PASSWORD = re.compile(r"(?<=://)([^/\s:@]*):[^/\s]*@")
_WEB_QUERY = re.compile(r"(?i)(https?://[^\s?]*)\?\S*[^\s:]")


@functools.lru_cache(maxsize=256)  # Each request asks several times.
def split(uri: str) -> tuple[str, str, str]:
    """The scheme in lower case, the host and the path. A plain path has no scheme or host."""
    match = _URI.fullmatch(uri)
    return (match[1].lower(), match[2], match[3]) if match else ("", "", uri)


def scheme_of(uri: str) -> str:
    return split(uri)[0]


def clean(path: str) -> str:
    """Merge slashes, and resolve `.` and `..` textually."""
    if not path:
        return ""
    # normpath keeps exactly two leading slashes, as POSIX allows.
    return posixpath.normpath("/" + path.lstrip("/") if path[0] == "/" else path)


def join(base: str, *names: str) -> str:
    for name in names:
        base += name if not base or base.endswith("/") else "/" + name
    return base


def absolute(uri: str) -> str:
    """A spelling that still holds after the working folder changes."""
    return uri if scheme_of(uri) or os.path.isabs(uri) else join(os.getcwd(), uri)


def _root_and_path(uri: str) -> tuple[str, str]:
    """A local path keeps its `..`, since only the disk knows where `link/..` leads."""
    scheme, _, path = split(uri)
    root = uri.removesuffix(path)
    if scheme not in ("", "file") or not re.search(r"/\.\.(/|\Z)", path):
        return root, clean(path)
    names = [name for name in path.split("/") if name not in ("", ".")]
    return root, "/" * path.startswith("/") + "/".join(names)


def parent(uri: str) -> str:
    """The containing directory: `.` for a bare name, and the root itself for a root."""
    root, path = _root_and_path(uri)
    if posixpath.basename(path) in (".", ".."):
        return root + join(path, "..").removeprefix("./")
    folder = posixpath.dirname(path)
    if root:
        return root + folder
    return "./" + folder if folder.partition("/")[0].endswith(":") else folder or "."  # Or a URI.


def basename(uri: str) -> str:
    return posixpath.basename(clean(split(uri)[2]))


def may_be_file(uri: str) -> bool:
    """False for a URI that ends in `/`, `.` or `..`, which can only be a directory."""
    return split(uri)[2].rpartition("/")[2] not in ("", ".", "..")


def as_folder(uri: str) -> str:
    """Without trailing slashes, unless it is a root."""
    return uri.rstrip("/") if split(uri)[2].strip("/") else uri


def is_plain_name(name: str) -> bool:
    """Whether joining `name` to a directory gives a path directly inside it."""
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name


def hide_secrets(text: str) -> str:
    """Blank out the passwords and the signed queries of any URLs in `text`."""
    return _WEB_QUERY.sub(r"\1?***", _PASSWORD.sub(r"\1:***@", text))


def printable(text: str) -> str:
    """`text` with secrets hidden and control characters escaped, for a terminal or XML."""
    text = hide_secrets(text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
