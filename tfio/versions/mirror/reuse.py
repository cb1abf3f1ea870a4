"""Blocks that the mirror has already, in any of its versions, found by their SHA-256."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tfio.core.errors import Error
from tfio.formats.manifest import ListedFile, Manifest
from tfio.io.read.blocks import SHA256_BYTES, AlteredError
from tfio.tensors.published import Published, blocks_in


class LocalBlocks:
    """Fills in the version `wanted` from those in `folders`, except for the `refetched` files."""

    def __init__(
        self, wanted: Manifest, folders: Iterable[Path], refetched: Collection[str]
    ) -> None:
        self.block_bytes = wanted.sha256_block_bytes
        self._wanted, self._refetched = wanted, refetched
        self._places: dict[bytes, dict[Path, int]] = {}  # by digest: an offset in each file
        for folder in folders:
            for name, file in _files_in(folder, self.block_bytes):
                path = folder / name
                for offset in range(0, file.size, self.block_bytes):
                    self._places.setdefault(self._digest(file, offset), {})[path] = offset

    def _digest(self, file: ListedFile, offset: int) -> bytes:
        start = offset // self.block_bytes * SHA256_BYTES
        return file.sha256[start : start + SHA256_BYTES]

    def fill(self, name: str, offset: int, block: memoryview) -> bool:
        if name in self._refetched or not (file := self._wanted.files.get(name)):
            return False
        for path, at in self._places.get(self._digest(file, offset), {}).items():
            # The copy may have been damaged or removed.
            with contextlib.suppress(OSError, AlteredError), path.open("rb") as copy:
                copy.seek(at)
                if copy.readinto(block) == len(block):
                    blocks_in(self._wanted, name, file.size).check(offset, [block])
                    return True
        return False


def _files_in(folder: Path, block_bytes: int) -> Iterator[tuple[str, ListedFile]]:
    listed = None
    with contextlib.suppress(Error):
        listed = Published(str(folder)).manifest
    if listed and listed.sha256_block_bytes == block_bytes:
        yield from listed.files.items()
