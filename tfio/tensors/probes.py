"""Looking for files by name, several to a round trip, with no need to list."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Iterator
from urllib.parse import quote

from tfio.core.defaults import ABSENT, ignoring
from tfio.core.errors import Code, DataLossError, Error, NotFoundError, PermissionDeniedError
from tfio.core.location import resolve
from tfio.core.uri import basename, join, parent
from tfio.formats import limits
from tfio.io.files import entries, stat_if_visible
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_all
from tfio.tensors.pins import Pin

# How much to fetch along with a file, so that the checksums of a save of a few GB come with it.
_PREFETCH_BYTES = {".index": 256 << 10, ".safetensors": 128 << 10}


class Probes:
    """Remembers each answer, so that a file which was found is not opened again.

    A store that may not be listed answers 403 for a missing name. So a refusal does not end a
    search that can still succeed; but whoever concludes "absent" must call `raise_refusal` first.
    """

    def __init__(self, archive: object = None) -> None:
        self.archive = archive  # The one that the files are in, if any. This keeps it open.
        self._answers: dict[str, Reader | PermissionDeniedError | None] = {}

    def ask(self, *uris: str) -> None:
        fresh = [uri for uri in dict.fromkeys(uris) if uri not in self._answers]
        self._answers.update(zip(fresh, run_all(_find, fresh), strict=True))

    def get(self, uri: str) -> Reader | None:
        """The file, if it is there and can be read."""
        self.ask(uri)
        answer = self._answers[uri]
        return answer if isinstance(answer, Reader) else None

    def opened(self, uri: str) -> Reader | None:
        """Like `get`, but never makes a request."""
        return self.get(uri) if uri in self._answers else None

    def open(self, uri: str) -> Reader:
        return self.opened(uri) or Reader.open(uri)

    def pin(self, uri: str, limit: int) -> Pin:
        """Pin the file, or its absence."""
        file = self.get(uri)
        return Pin.of(file, limit=limit) if file else Pin.absent(uri)

    def have_changed(self) -> bool:
        """Ask for all again, and say whether a file has come or gone. If so, all is forgotten."""
        uris = list(self._answers)
        now = [isinstance(answer, Reader) for answer in run_all(_find, uris)]
        if changed := now != [self.get(uri) is not None for uri in uris]:
            self._answers.clear()
        return changed

    def excuse_outside(self, folder: str) -> None:
        """If `folder` is one, it is no file or prefix, and refusals of those guesses are moot.
        Rights on `team/*` cover neither `team` nor `team.index`."""
        outside = [
            uri
            for uri, answer in self._answers.items()
            if isinstance(answer, PermissionDeniedError) and not uri.startswith(join(folder, ""))
        ]
        if outside and (found := stat_if_visible(folder)) and found.is_directory:
            self._answers.update(dict.fromkeys(outside))

    def raise_refusal(self, *uris: str) -> None:
        """Raise the first refusal among `uris`, or among all that were asked."""
        for uri in uris or self._answers:
            if isinstance(answer := self._answers.get(uri), PermissionDeniedError):
                raise PermissionDeniedError(answer.message, answer.uri or uri)


def _find(uri: str) -> Reader | PermissionDeniedError | None:
    try:
        return Reader.find(uri, prefetch=_PREFETCH_BYTES.get(posixpath.splitext(uri)[1]))
    except PermissionDeniedError as refusal:
        return refusal.with_traceback(None)  # its frames would keep the other readers open


def names_in(folder: str, prefix: str = "") -> list[str]:
    """Nothing, if there is no such folder or the scheme can't list."""
    return list(names_or_reason(folder, prefix)[0])


def names_or_reason(folder: str, prefix: str = "") -> tuple[dict[str, bool], str]:
    """Whether each name is a folder. Also why `folder` was not found, since the store may say
    that the bucket is missing."""
    with ignoring(*ABSENT, Code.UNIMPLEMENTED):
        try:
            return {entry.name: entry.is_directory for entry in entries(folder, prefix)}, ""
        except NotFoundError as error:
            return {}, error.message
    return {}, ""


def suffixes_of(prefix: str) -> list[str]:
    """What follows `prefix` in the names of the files that begin with it."""
    name = basename(prefix)
    with ignoring(*ABSENT, Code.UNIMPLEMENTED):
        children = entries(parent(prefix), name)
        return [child.name.removeprefix(name) for child in children if not child.is_directory]
    return []


def is_url(uri: str) -> bool:
    """Whether `%`, `?` and `#` have their meaning on the web, rather than being part of a name."""
    return resolve(uri).filesystem.uses_urls


def split_query(uri: str) -> tuple[str, str]:
    """A URL's address, and its query with the `?`. Other URIs have no query."""
    address, mark, query = uri.partition("?")
    return (address, mark + query) if mark and is_url(uri) else (uri, "")


def named_beside(file: str, path: str) -> str:
    """The URI of a relative path that `file` holds. It keeps the query, which may grant access."""
    address, query = split_query(file)
    return named_in(parent(address), path) + query


def named_in(folder: str, path: str) -> str:
    """The URI of a relative path that was read from a file."""
    return join(folder, quote(path, errors="surrogateescape") if is_url(folder) else path)


@contextlib.contextmanager
def errors_name(uri: str) -> Iterator[None]:
    """Name the file in errors from the parsers, which know only its bytes."""
    try:
        yield
    except Error as error:
        error.uri = error.uri or uri
        raise


@contextlib.contextmanager
def parsing(file: Reader) -> Iterator[None]:
    """Like `errors_name`, but drops damaged bytes from the cache, so that a retry fetches them."""
    try:
        with errors_name(file.uri):
            yield
    except DataLossError:
        file.drop_cached()
        raise


def read_whole(reader: Reader, limit: int) -> bytes:
    with errors_name(reader.uri):
        limits.check("the size of the file", reader.size, limit)
    return reader.read_all()
