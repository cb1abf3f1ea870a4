"""The plugin interface: four operation tables, and the records that describe a plugin.

A table is a subclass of one of the four classes here. Operations that it leaves out keep the
default. They may raise tfio's errors or the matching built-in ones.
"""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from tfio.core import defaults
from tfio.core.checksum import Checksum
from tfio.core.errors import UnimplementedError
from tfio.core.settings import Setting

# The API number rises when the C tables gain an operation; the ABI number when old tables can't
# work. Python's tables inherit a default for every operation that they lack.
ABI_VERSION = 0
API_VERSION = 1


class Capability(enum.StrEnum):
    """What a scheme promises, beyond reading files.

    Declare each by its name, since later releases may add more. The races meant below are between
    threads and, without `PROCESS_LOCAL`, processes.
    """

    LIST = "list"
    """Directories can be listed."""
    WRITE = "write"
    """Files and directories can be created, copied, renamed and deleted."""
    APPEND = "append"
    """Files can be opened to append."""
    ATOMIC_WRITES = "atomic_writes"
    """New content appears only at `close` or `sync`, and `abort` leaves the old content."""
    IMPLICIT_PARENTS = "implicit_parents"
    """Writing needs no parent directory, and a directory may vanish with its last file."""
    PINNED_READS = "pinned_reads"
    """An open file gives the bytes that it had when opened, or raises `AbortedError`."""
    REMOTE = "remote"
    """Requests are slow, so tfio caches blocks, reads ahead and keeps many requests in flight."""
    PROCESS_LOCAL = "process_local"
    """The files live in this process, and no other sees them."""
    ATOMIC_RENAME = "atomic_rename"
    """A rename is one step, which a copy and a delete are not. The target is always the old file
    or the new one, whole, and is the new one once the source is gone. Of calls that race to move
    one file, one succeeds and the rest raise `FileNotFoundError`. `rename_dir`, if the scheme has
    it, makes the whole directory appear at once. Either may raise `UnimplementedError` where it
    can't do so, as between two disks."""
    EXCLUSIVE_CREATE = "exclusive_create"
    """Of writers that race to `open_write` one free name with `MUST_BE_ABSENT`, exactly one
    succeeds, and the file has its bytes. The rest raise `FileExistsError`, at `close` at the
    latest."""
    SAFE_APPEND = "safe_append"
    """Appends that race lose nothing: the bytes of each `sync` or `close` that succeeds are in the
    file once, in order. A writer that loses raises `AbortedError`, or `FileExistsError` if the
    file was new, and adds nothing more. Writers may interleave, but one `append` of up to 4 KiB
    that is committed by itself stays in one piece."""


@dataclass(frozen=True, slots=True)
class Stat:
    """What is known of a path: its size in bytes, and when it was last modified.

    `mtime_ns` is nanoseconds since the epoch, or 0 if the store does not say.
    """

    size: int = 0
    mtime_ns: int = 0
    is_directory: bool = False
    _: KW_ONLY
    crc32c: int | None = None
    """The CRC-32C of the whole file, where the store keeps one."""
    checksum: Checksum | None = field(default=None, repr=False)
    """The store's checksum of the whole file, where it gives no `crc32c`."""
    version: str | None = field(default=None, compare=False, repr=False)
    """Names one write of this file: no other file or write has it, even with the same bytes."""
    digest: str | None = field(default=None, compare=False, repr=False)
    """Two files of one size that share it have the same bytes; different digests prove nothing.
    tfio can match a local file to an MD5 in lower-case hex, and to S3's multipart `MD5-PARTS`."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A child of a directory, by its bare name. A link describes what it points to.

    `size`, `mtime_ns`, `version` and `digest` are each what `stat` would give, or None where the
    listing does not tell.
    """

    name: str
    is_directory: bool
    _: KW_ONLY
    is_link: bool = False
    size: int | None = field(default=None, compare=False)
    mtime_ns: int | None = field(default=None, compare=False)
    version: str | None = field(default=None, compare=False, repr=False)
    digest: str | None = field(default=None, compare=False, repr=False)

    def with_stat(self, stat: Stat) -> Entry:
        """Return this entry with the size, time, version and digest of `stat`."""
        return Entry(
            self.name,
            self.is_directory,
            is_link=self.is_link,
            size=stat.size,
            mtime_ns=stat.mtime_ns,
            version=stat.version,
            digest=stat.digest,
        )


class _Table(ABC):  # noqa: B024
    # The numbers that the table was written for. These defaults never change.
    abi: ClassVar[int] = 0
    api: ClassVar[int] = 0


class RandomAccessFile(_Table):
    """A file that is open for reading. Threads share it."""

    size: int
    """Required. tfio never asks for bytes beyond it."""
    version: str | None = None
    """Differs whenever the content does. With it, cached blocks outlive this handle. A host's
    files that give the same `sha256:` and 64 hex digits share their blocks in the disk cache."""
    leading_bytes: bytes = b""
    """The start of the file, if opening it brought that along."""
    is_fetched: bool = False
    """Whether reads come from a copy on this machine, so that `tfio.stats` leaves them out."""
    alignment: int = 1
    """The size of the blocks that it fetches whole, if any. tfio then reads in multiples of it."""
    content_encoding: str | None = None
    """The `Content-Encoding` of the bytes that reads give, such as `gzip`."""
    cooperative: ClassVar[bool] = False
    """Whether reads are as `Filesystem.cooperative` describes, even if other calls are not."""

    @abstractmethod
    def read_into(self, offset: int, buffer: memoryview) -> int:
        """Read from `offset` into `buffer`, and return the number of bytes.

        A short read is allowed: tfio asks for the rest. Raise `AbortedError` if the file was
        replaced and the bytes that were opened are gone.
        """

    def read_scattered(self, offset: int, buffers: Sequence[memoryview]) -> int:
        """Like `read_into`, for consecutive bytes that go to several buffers."""
        return defaults.read_scattered(self, offset, buffers)

    def checksum(self) -> Checksum | int | None:
        """Return the store's checksum of this version, or None. It may cost a request.

        A number is a CRC-32C.
        """
        return None

    def close(self) -> None:
        """Release the file. tfio calls this after the last read has ended."""
        return None


class WritableFile(_Table):
    """A file being written, by one thread at a time. It ends with one `close` or one `abort`."""

    @abstractmethod
    def append(self, data: memoryview) -> None:
        """Write all of `data`, which is valid only during the call."""

    @abstractmethod
    def close(self) -> None:
        """Commit the file. Release everything, also when that fails."""

    def abort(self) -> None:
        """End without committing. With atomic writes, discard all that was not synced."""
        self.close()

    def tell(self) -> int:
        """Return the size of the file so far, in bytes."""
        raise UnimplementedError("this scheme's writers don't report their position")

    def note_origin(self, version: str) -> None:
        """Record, for `is_copy_of`, the `Stat.version` of the file that is about to be appended."""
        return None

    def flush(self) -> None:
        """Hand buffered bytes to the store if that is cheap. They need not become visible."""
        return None

    def sync(self) -> None:
        """Make everything written so far durable and visible."""
        self.flush()


class MemoryRegion(_Table):
    """A whole file's bytes, read-only."""

    @abstractmethod
    def data(self) -> memoryview:
        """Return the file's bytes as a read-only view."""

    def close(self) -> None:
        """Release the memory."""
        return None


class Filesystem(_Table):
    """The operations of a scheme. Subclass it; only `stat` is required. Threads share it.

    Each `path` is a result of `translate_name`. An operation with no default raises
    `UnimplementedError`.

    Some operations have options. To get one, add it to your method as a keyword with the default
    that is shown. Most are hints, which only save requests. The other is `condition=None`: what
    must be at the path that changes, checked in one step with the change. It is `MUST_BE_ABSENT`
    (else raise `FileExistsError`) or a `Stat.version` (else raise `AbortedError`). Raise
    `UnimplementedError` for a kind that you can't enforce. tfio then checks it itself, as it does
    for a method without the option.

    Operations raise tfio's errors or the matching built-in ones:

    Raises:
        FileNotFoundError: The path does not exist. Never use it for another failure.
        IsADirectoryError: A file is needed, and the path is a directory.
        NotADirectoryError: A directory is needed, and the path or an ancestor is a file.
        PermissionError: Access is refused.
        ConnectionError: A transient error. tfio retries reads and lookups.
    """

    uses_host: ClassVar[bool] = False
    """Whether `scheme://a/b` is the path `/a/b`. Otherwise the host is dropped, leaving `/b`."""
    uses_urls: ClassVar[bool] = False
    """Whether URIs are URLs, with `%` escapes and a `?` query. Otherwise they are literal."""
    root_depth: ClassVar[int] = 0
    """How many names after the host belong to the root: 1 for `scheme://account/bucket`."""
    retries_itself: ClassVar[bool] = False
    """Whether path operations pass each request through `retry`. If not, tfio retries lookups."""
    cooperative: ClassVar[bool] = False
    """Whether calls never wait for long, or else keep checking a `Transfer`. They then run on the
    caller's thread and read straight into its memory, where others run on a worker."""

    def translate_name(self, uri: str) -> str:
        """Return the path that the other operations get for `uri`.

        The default drops the scheme, merges slashes, and resolves `.` and `..`.
        """
        return defaults.translate_name(uri, uses_host=self.uses_host)

    def canonical_uri(self, path: str) -> str | None:
        """Return one URI for every spelling of `path`, which need not exist.

        tfio compares these, so that it never copies or moves a tree into itself. An empty host
        matches any host. The default, None, means that `path` is the only spelling.
        """
        return None

    def pinned_uri(self, path: str) -> str | None:
        """Return a URI at which `path` stays as it is now, such as that of a branch's commit.

        Loads and copies ask once, and read all their files there. `path` need not exist. End the
        URI with `/` if it can only be a directory, which spares looking for files beside it.
        The default, None, means that there is no such URI.
        """
        return None

    @abstractmethod
    def stat(self, path: str) -> Stat:
        """Return the `Stat` of a file or directory, following links.

        The hint `diagnose=True` is false where `FileNotFoundError` will do for a path under a file.
        """

    def is_link(self, path: str) -> bool:
        """Return whether `path` itself is a symbolic link. The default lists its parent."""
        return defaults.is_link(self, path)

    def open_read(self, path: str) -> RandomAccessFile:
        """Open a file for reading.

        The hint `diagnose=True` is false where `FileNotFoundError` will do for all that is no file.
        The hint `prefetch=True` is false where `leading_bytes` would go unused. The hint
        `prefetch_bytes=0` is how many of them are wanted, where a file is about to be read whole.
        """
        raise UnimplementedError("this scheme can't read files")

    def open_region(self, path: str) -> MemoryRegion:
        """Return a whole file as read-only memory. The default reads it into a buffer.

        An empty file raises `InvalidArgumentError`.
        """
        return _CopiedRegion(defaults.read_region(self, path))

    def list_dir(self, path: str) -> Iterable[Entry]:
        """Return an `Entry` for each child of a directory, in any order.

        With the hint `prefix=""`, children whose names don't start with it may be left out. The
        hint `details=False` is true where sizes and times are worth extra work, since tfio will
        ask `stat` about each file that lacks them. The hint `diagnose=True` is false where an empty
        listing will do for all that is no directory.
        """
        raise UnimplementedError("this scheme can't list directories")

    def scan_tree(self, path: str) -> Mapping[str, Iterable[Entry]]:
        """Return the entries of every directory in a tree, by relative path; the top is `""`.

        It is for stores that list a whole tree at once. Without this, tfio lists level by level.
        """
        raise UnimplementedError("this scheme can't list a tree at once")

    def open_write(self, path: str) -> WritableFile:
        """Open a file for writing, creating it or replacing its content.

        It may take a `condition`, which fails this call or the first commit. The hint
        `is_new=False` is true where a listing has just shown nothing, so looking is not needed.
        """
        raise UnimplementedError("this scheme is read-only")

    def open_append(self, path: str) -> WritableFile:
        """Open a file for writing at its end, creating it if it is missing."""
        raise UnimplementedError("this scheme can't append to files")

    def create_dir(self, path: str) -> None:
        """Create one directory. Raise `FileExistsError` if the path is taken."""
        raise UnimplementedError("this scheme can't create directories")

    def create_dirs(self, path: str) -> None:
        """Create a directory and its missing ancestors. It may exist already."""
        defaults.create_dirs(self, path)

    def delete_file(self, path: str) -> None:
        """Delete a file, or a link but not its target. It may take a version as its `condition`."""
        raise UnimplementedError("this scheme can't delete files")

    def delete_dir(self, path: str) -> None:
        """Delete an empty directory. Raise `FailedPreconditionError` if it has children."""
        raise UnimplementedError("this scheme can't delete directories")

    def delete_tree(self, path: str) -> None:
        """Delete a file or a whole directory. Carry on after a failure, and raise the first."""
        defaults.delete_tree(self, path)

    def abort_uploads(self, path: str, should_abort: Callable[[str, int], bool]) -> None:
        """Discard unfinished uploads under a directory, where the store keeps those out of sight.

        `should_abort(name, started_ns)` decides for each, by its relative path and its first time.
        """
        return None

    def copy_file(self, source: str, target: str) -> None:
        """Copy a file, replacing any at `target`. The default streams the bytes.

        It may take `condition` and `is_new`, about `target`, as `open_write` does. The option
        `content_of=None` is a `Stat.version` of `source`: copy just that version's bytes, without
        its attributes, or raise `AbortedError`. `publish` uploads where a plugin lacks it.
        """
        defaults.copy_file(self, source, target)

    def is_copy_of(self, path: str, version: str) -> bool:
        """Whether the file is known to be an unchanged copy of the one with this `Stat.version`."""
        return False

    def rename_file(self, source: str, target: str) -> None:
        """Move a file, replacing any at `target`. The default copies, then deletes.

        It may take a `condition` on `target`.
        """
        defaults.rename_file(self, source, target)

    def rename_dir(self, source: str, target: str) -> None:
        """Move a directory to a path that is free. Without this, tfio moves it file by file."""
        raise UnimplementedError("this scheme can't rename directories in one step")


class _CopiedRegion(MemoryRegion):
    def __init__(self, content: bytearray) -> None:
        self._content = content

    def data(self) -> memoryview:
        return memoryview(self._content).toreadonly()


@dataclass(frozen=True)
class Scheme:
    """A URI scheme, and the classes that serve it.

    Attributes:
        name: What comes before `://`.
        filesystem: An instance, or a class that is instantiated on registration.
        random_access_file: The class that `open_read` returns, if there is that operation.
        writable_file: The same for `open_write` and `open_append`.
        memory_region: The same for `open_region`.
        capabilities: What the scheme promises. The conformance suite tests each. Where the
            scheme's setting called `conditional_writes` is false, `EXCLUSIVE_CREATE` and
            `SAFE_APPEND` don't count.
        aliases: Other names for the scheme.
        settings: The scheme's own settings, for `tfio.configure`.
        backends: Other implementations of the same URIs, by name. Where the scheme's setting
            called `backend` has one of these names, that one's tables and capabilities apply.
    """

    name: str
    filesystem: Filesystem | type[Filesystem]
    _: KW_ONLY
    random_access_file: type[RandomAccessFile] | None = None
    writable_file: type[WritableFile] | None = None
    memory_region: type[MemoryRegion] | None = None
    capabilities: Collection[Capability] = ()
    aliases: Sequence[str] = ()
    settings: Sequence[Setting[Any]] = ()
    backends: Mapping[str, Scheme] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Plugin:
    """Schemes that are registered together, by `tfio.register` or through an entry point.

    `name` and `version` are what `tfio plugins` shows.
    """

    name: str
    schemes: Sequence[Scheme]
    _: KW_ONLY
    version: str = ""


def implements(filesystem: Filesystem | type[Filesystem], operation: str) -> bool:
    """Whether the table has its own `operation`, rather than the default."""
    table = filesystem if isinstance(filesystem, type) else type(filesystem)
    return getattr(table, operation) is not getattr(Filesystem, operation)
