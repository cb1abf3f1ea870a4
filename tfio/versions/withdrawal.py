"""Taking a version out of service, and putting it back. Its files are not touched."""

from __future__ import annotations

import logging

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import Code, FailedPreconditionError, InvalidArgumentError, NotFoundError
from tfio.core.location import as_uri
from tfio.core.uri import PathArg
from tfio.io import files
from tfio.io.write.writer import Writer
from tfio.versions import numbers
from tfio.versions.catalog import READY, Base, Version

_log = logging.getLogger("tfio")


def withdraw(uri: PathArg) -> Version | None:
    """Take the version at `uri` out of service, and return the one that is now current.

    Mirrors drop it at their next poll, and fetch the newest version that is ready. If none is
    left, the result is None and a warning is logged: a mirror never empties its folder, so it goes
    on serving what it has. Withdrawing twice is harmless.

    The files stay, and still load by their URI. The mark is a file beside the version, which
    a server that polls the store itself does not heed.

    Raises `InvalidArgumentError` if `uri` does not end in a number, `NotFoundError` if that version
    is not there, and `FailedPreconditionError` for a folder that is no version, or a mirror's copy.

        tfio.withdraw("s3://bucket/ranker/2")
    """
    base, number = _find(uri)
    numbers.reserve(base, number)  # Or a later version could get its number, and with it the mark.
    Writer(_mark(base, number)).close()
    return _current(base)


def reinstate(uri: PathArg) -> Version | None:
    """Undo `withdraw`, and return the version that is now current.

    That is the newest one that is ready, so it need not be this one. For a version that is not
    withdrawn, nothing changes. The errors are those of `withdraw`.
    """
    base, number = _find(uri)
    with ignoring(Code.NOT_FOUND):
        files.remove(_mark(base, number))
    return _current(base)


def _mark(base: str, number: int) -> str:
    return uris.join(base, numbers.withdrawal_mark(number))


def _find(uri: PathArg) -> tuple[str, int]:
    """The base and the number of the version at `uri`."""
    folder = as_uri(uri)
    if uris.basename(folder) == ".":
        folder = uris.absolute(folder)
    if (number := numbers.number_of(uris.basename(folder))) is None:
        problem = "is not a version; name one numbered folder, as `tfio versions BASE` lists them"
        raise InvalidArgumentError(problem, folder)
    base = Base(uris.parent(folder))
    base.refuse_mirror()
    own = [uris.join(base.uri, each.name) for each in base.folders if each.number == number]
    if not own:
        raise NotFoundError("there is no such version", folder)
    if not (any(map(numbers.has_marker, own)) or files.exists(numbers.claim_of(base.uri, number))):
        problem = f"is not a version: it has neither saved_model.pb nor {numbers.COMPLETE}"
        raise FailedPreconditionError(problem, folder)
    return base.uri, number


def _current(base: str) -> Version | None:
    """Listed after the mark has changed: a racing `prune` sees the mark, or this sees its marks."""
    current = next((each for each in Base(base).newest_first() if each.state == READY), None)
    if current is None:
        _log.warning(
            "%s: no version is ready to be served. A mirror never empties its folder, so it goes on"
            " serving what it has until one is published or reinstated",
            uris.printable(base),
        )
    return current
