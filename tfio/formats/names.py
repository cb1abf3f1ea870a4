"""Checks the relative paths that are stored inside files."""

import re
from collections.abc import Collection, Iterator

from tfio.core.errors import DataLossError
from tfio.formats import limits

_ROOTED = re.compile(r"([^/\\]*:)?[/\\]")  # A root, a drive, or any spelling of a URI.


def stays_inside(path: str) -> bool:
    """Whether `path`, joined to a folder on any system, names something within that folder."""
    parts = "/" + path.replace("\\", "/") + "/"
    return not (
        _ROOTED.match(path) or "/../" in parts or parts.endswith(("//", "/./")) or "\0" in path
    )


def is_text(name: str) -> bool:
    """False for a name that holds undecodable bytes."""
    return name.isascii() or not any("\ud800" <= char <= "\udfff" for char in name)


def checked_relative(what: str, path: str) -> str:
    if not stays_inside(path):
        raise DataLossError(f"the {what} {path[:1000]!r} is not a file inside its folder")
    return path


def parents(path: str) -> Iterator[str]:
    """`a/b` and `a`, for `a/b/c`."""
    while path := path.rpartition("/")[0]:
        yield path


def check_tree(paths: Collection[str]) -> None:
    """Raise unless each is the one spelling of a file inside a folder."""
    for path in paths:
        limits.check("the length of a name", len(path), limits.PATH_LENGTH)
        if not {"", "."}.isdisjoint(checked_relative("name", path).split("/")):
            raise DataLossError(f"the name {path[:1000]!r} is not a plain relative path")
