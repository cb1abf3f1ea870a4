"""Moving the bytes, in parallel ranges and bounded memory."""

from __future__ import annotations

import contextlib
import io
import itertools
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from tfio.core.checksum import CRCS
from tfio.core.location import resolve
from tfio.core.settings import CONCURRENCY
from tfio.io.read.reader import Reader
from tfio.io.read.running_checksum import combine_crcs
from tfio.io.runtime.buffers import allocate, transfer_budget
from tfio.io.runtime.pool import run_all
from tfio.io.runtime.progress import Progress
from tfio.tensors.archives.members import Kind, kind_of, members
from tfio.tensors.pins import SAMPLE_BYTES, Pin
from tfio.tensors.probes import split_query
from tfio.tools.fetch.output import create_file, start_writeback, write_at
from tfio.tools.fetch.snapshot import Snapshot

_SMALLEST_RANGE = 1 << 20
_LARGEST_RANGE = 8 << 20
_OPEN_AT_ONCE = 64
_CRC32C = CRCS["crc32c"]


class Reusable(Protocol):
    """Blocks of the files that the caller has already. Their size is a power of two."""

    block_bytes: int

    def fill(self, name: str, offset: int, block: memoryview) -> bool:
        """Put a block's bytes, checked, into `block`. False if they must be downloaded."""


def archive_kind(file: Reader) -> Kind | None:
    """A zip counts only by its name: the libraries of .keras, .npz and the like want it whole."""
    kind = kind_of(file)
    return None if kind == "zip" and not split_query(file.uri)[0].lower().endswith(".zip") else kind


def _unpack(file: Reader, kind: Kind, folder: Path) -> None:
    """`members` checks the CRCs, and gives only regular files whose names stay inside."""
    folder.mkdir()
    for member in members(file, kind):
        path = folder / member.name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as output:
            output.writelines(member.chunks())


class Download:
    """`run` fills `folder`, and leaves in `pins` what must be confirmed of the files it opened."""

    def __init__(
        self,
        snapshot: Snapshot,
        folder: Path,
        progress: Progress,
        reusable: Reusable | None,
        *,
        unpack: bool,
        will_sync: bool,
        with_crcs: bool,
    ) -> None:
        self.pins: list[Pin] = []
        self.versions: dict[str, str | None] = {}  # of the files that were read, by name
        self.crcs: dict[str, int] = {}  # by name, if they were asked for
        self._reusable = reusable
        self._covered = snapshot.covered_by_open_markers()
        self._snapshot, self._folder, self._progress = snapshot, folder, progress
        self._unpack, self._will_sync, self._with_crcs = unpack, will_sync, with_crcs
        self._concurrency = resolve(snapshot.uri).setting(CONCURRENCY)
        share = transfer_budget() // self._concurrency
        # A power of two, so that no range lies across two blocks of the disk cache.
        self._range_bytes = min(1 << max(share, _SMALLEST_RANGE).bit_length() - 1, _LARGEST_RANGE)
        if reusable and reusable.block_bytes > self._range_bytes:
            self._concurrency = -(-self._concurrency * self._range_bytes // reusable.block_bytes)
            self._range_bytes = reusable.block_bytes
        self._opened: list[Reader] = []
        self._buffers: list[memoryview] = []

    def run(self) -> None:
        parents = {parent for name in self._snapshot.files for parent in Path(name).parents[:-1]}
        for directory in sorted(parents.union(map(Path, self._snapshot.directories))):
            # Never with its parents: a folder that was taken away must not come back half full.
            (self._folder / directory).mkdir()
        names = iter(self._snapshot.files)
        try:
            while batch := list(itertools.islice(names, _OPEN_AT_ONCE)):
                self._copy_batch(batch)
        finally:
            self._buffers.clear()

    def drop_cached(self) -> None:
        """Take the files out of the caches, since the copy has turned out to be damaged."""
        for file in self._opened:
            file.drop_cached()

    def _copy_batch(self, names: list[str]) -> None:
        with contextlib.ExitStack() as closing:
            opened = run_all(lambda name: self._open(name, closing), names, self._concurrency)
            copies = [copy for copy in opened if copy]
            self._progress.expect(sum(copy.size for copy in copies))
            ranges = [
                (copy, at) for copy in copies for at in range(0, copy.size, self._range_bytes)
            ]
            run_all(lambda each: self._copy_range(*each), ranges, self._concurrency)
        if self._with_crcs:
            self.crcs.update((copy.name, copy.crc()) for copy in copies)

    def _open(self, name: str, closing: contextlib.ExitStack) -> _Copy | None:
        """Pin a file, and return its copy unless that is finished already."""
        snapshot, path = self._snapshot, self._folder / name
        file = snapshot.opened.get(name) or Reader.open(snapshot.files[name])
        self._opened.append(closing.enter_context(file))
        self.versions[name] = file.version
        if self._needs_pin(name, file):
            self.pins.append(Pin.of(file, limit=SAMPLE_BYTES))
        if self._unpack and (kind := archive_kind(file)):
            _unpack(file, kind, path)
            return None
        file.refuse_encoded()
        return _Copy(name, file, closing.enter_context(create_file(path, file.size)))

    def _needs_pin(self, name: str, file: Reader) -> bool:
        """Whether it takes a request of its own to confirm that the file has not changed."""
        if file.version is None or not file.source.is_remote:
            return True
        if not (stamp := self._snapshot.stamps.get(name)):
            return len(self._snapshot.files) > 1  # A store serves only the version that was opened.
        if stamp.version == file.version:
            return False  # The second listing confirms it.
        # The pins of its markers show which save it is from, and the second listing shows other
        # bytes from a writer that leaves the markers alone.
        return not (name in self._covered and stamp.digest)

    def _copy_range(self, copy: _Copy, offset: int) -> None:
        size = min(self._range_bytes, copy.size - offset)
        try:
            buffer = self._buffers.pop()
        except IndexError:
            buffer = allocate(self._range_bytes)
        data = buffer[:size]
        for start, end in self._gaps(copy.name, offset, data):
            copy.file.source.fill(offset + start, [data[start:end]])
        if self._with_crcs:
            copy.add_to_crc(offset, data)
        copy.store(offset, data, self._will_sync)
        self._buffers.append(buffer)
        self._progress.advance(size)

    def _gaps(self, name: str, offset: int, data: memoryview) -> list[tuple[int, int]]:
        """Fill in the reusable blocks, and return the stretches of `data` that are left."""
        if not (reusable := self._reusable):
            return [(0, len(data))]
        gaps: list[tuple[int, int]] = []
        for start in range(0, len(data), reusable.block_bytes):
            block = data[start : start + reusable.block_bytes]
            if not reusable.fill(name, offset + start, block):
                first = gaps.pop()[0] if gaps and gaps[-1][1] == start else start
                gaps.append((first, start + len(block)))
        return gaps


class _Copy:
    """One file, whose ranges arrive in any order. The last one checks the store's checksum."""

    def __init__(self, name: str, file: Reader, target: io.FileIO) -> None:
        self.size = self._missing = file.size
        self.name, self.file, self._target = name, file, target
        self._lock = threading.Lock()
        self._crcs: list[tuple[int, int, int]] = []  # the offset, size and CRC of each range
        self._checksum = file.new_checksum() if file.size else None
        if self._checksum:
            file.source.expect_checksum()

    def add_to_crc(self, offset: int, buffer: memoryview) -> None:
        self._crcs.append((offset, len(buffer), _CRC32C.update(buffer, 0)))

    def crc(self) -> int:
        whole = 0
        for _, size, crc in sorted(self._crcs):
            whole = combine_crcs(whole, crc, size, _CRC32C)
        return whole

    def store(self, offset: int, buffer: memoryview, will_sync: bool) -> None:
        if self._checksum:
            self._checksum.add(offset, [buffer])
        write_at(self._target, offset, buffer)
        if will_sync:
            start_writeback(self._target, offset, len(buffer))
        with self._lock:
            self._missing -= len(buffer)
            is_last = not self._missing
        if is_last:
            self._target.close()  # NFS reports a full disk only now.
            if self._checksum:
                self.file.check(self._checksum, self._read_back)

    def _read_back(self, offset: int, size: int) -> Iterator[memoryview]:
        """An MD5 or SHA needs the bytes in order, and these came too early."""
        with Reader.open(self._target.name) as file:
            yield from file.views(offset, size)
