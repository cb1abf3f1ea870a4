"""A tar's members for a plugin to show as its own files, such as the layers of an image."""

from __future__ import annotations

import dataclasses
import posixpath
import tarfile
from collections.abc import Callable

from tfio.core.checksum import CRCS, Checksum
from tfio.core.interface import RandomAccessFile
from tfio.formats import limits
from tfio.io.read.reader import Reader
from tfio.tensors.archives.archive import Archive
from tfio.tensors.archives.filesystem import MemberFile
from tfio.tensors.archives.members import MEMBERS, Validator, tar_files, tar_kind
from tfio.tensors.probes import errors_name

_MOST_SKIPPED = 10 * MEMBERS
_SMALL_BYTES = 1 << 20
_LEAST_REST, _MOST_REST = 64 << 10, 16 << 20


class Tar:
    """A tar that is plain or compressed with gzip or zstd, in any scheme. Threads may share it.

    A plain one is read by range. A compressed one is read once, now, and checked against the
    store's checksum. Its wanted files then lie in `TMPDIR` for as long as this object or one of its
    open files lives.

    Args:
        uri: The tar.
        wanted: Says by a member's name whether to keep it. The default keeps all.

    Raises:
        DataLossError: It is damaged or past a limit, or a wanted name has `..` or comes twice.
    """

    members: dict[str, tarfile.TarInfo]
    """The wanted members, folders and links included, by name without a leading `/` or `./`."""

    def __init__(self, uri: str, wanted: Callable[[str], bool] | None = None) -> None:
        self.members = {}
        file = Reader.open(uri)
        kind, validate, skipped = tar_kind(file), Validator(file, keeps_macos_files=True), 0

        def choose(info: tarfile.TarInfo) -> str | None:
            nonlocal skipped
            written = info.name.lstrip("/")
            name = posixpath.normpath(f"/{written}")[1:]
            if wanted and not wanted(name):
                limits.check("the number of members", skipped := skipped + 1, _MOST_SKIPPED)
                return None
            limits.check("the length of a link", len(info.linkname), limits.PATH_LENGTH)
            info.pax_headers = {}  # They have been applied, and may be large.
            if validate(written, info.size, is_folder=info.isdir()) or name not in self.members:
                self.members[name] = info
            return name if info.isreg() and not info.issparse() else None

        with errors_name(file.uri):
            self._archive = Archive(file, kind, "", tar_files(file, kind, choose))
        if kind != "tar":
            file.close()

    def open(self, name: str, version: str) -> RandomAccessFile:
        """Return a regular file among `members`, for `open_read` to give with this `version`.

        In a plain tar, a read of the whole file is checked against the store's digest of the tar if
        that is at most 1 MiB, or if the rest of it is smaller than the file and than 16 MiB.
        """
        return _File(self._archive, name, version)


class _File(MemberFile):
    def checksum(self) -> Checksum | None:
        archive, tar = self._archive, self._archive.file
        if tar.size <= _SMALL_BYTES:
            archive.checksum_members()
        start = archive.members[self._name].start
        if not start or tar.size - self.size > min(max(_LEAST_REST, self.size), _MOST_REST):
            return super().checksum()
        whole = tar.source.stored_checksum()
        if not whole or whole.parts or whole.algorithm in CRCS:
            return super().checksum()
        before, after = tar.read(0, start()), tar.read(start() + self.size, _MOST_REST)
        return dataclasses.replace(whole, prefix=whole.prefix + before, suffix=after + whole.suffix)
