"""Fetching one version of a set of files.

Each file is read at the version that was opened. Afterwards the files are chosen again, and each
must still be at that version. So they were all in the store together, with their marker, which a
writer removes before it changes any of the others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from tfio.core.errors import (
    AbortedError,
    DataLossError,
    NotFoundError,
    PermissionDeniedError,
    as_error,
)
from tfio.io.runtime.pool import run_together
from tfio.io.runtime.progress import SILENT, Progress
from tfio.tensors.pins import REPLACED, Pin, confirm
from tfio.tools.fetch.download import Download, Reusable
from tfio.tools.fetch.snapshot import Snapshot


def fetch(
    snapshot: Snapshot,
    folder: Path,
    *,
    checks: Sequence[Callable[[], object]] = (),
    unpack: bool = False,
    will_sync: bool = False,
    with_crcs: bool = False,
    progress: Progress = SILENT,
    reusable: Reusable | None = None,
) -> Download:
    """Copy the files into `folder`, which exists, from the disk cache if that is on.

    Each file is checked against the store's checksum. After a failure, the caller removes `folder`.
    A caller that finds damage later calls `drop_cached()` on the result.

    Args:
        checks: Verify the copy, by its format's own checksums. They run in parallel.
        unpack: Turn an archive into a folder of the same name.
        will_sync: Start writing to the disk at once, which shortens the caller's sync.
        with_crcs: Compute the CRC-32C of each file as it arrives, for `crcs` of the result.
        reusable: Gives the blocks that need not be downloaded.

    Raises:
        AbortedError: Another writer changed the files meanwhile.
        DataLossError: The copy is damaged. Nothing of it stays in any cache.
    """
    download = Download(
        snapshot,
        folder,
        progress,
        reusable,
        unpack=unpack,
        will_sync=will_sync,
        with_crcs=with_crcs,
    )

    def require_unchanged() -> None:
        _require_unchanged(snapshot, download.pins)

    try:
        try:
            download.run()
        except (DataLossError, NotFoundError, PermissionDeniedError):
            require_unchanged()  # A replacement can look like any of these.
            raise
        # The first error wins, so that a mixture of two models is not reported as damage.
        run_together(require_unchanged, *checks)
    except DataLossError:
        download.drop_cached()
        raise
    except OSError as error:
        raise as_error(error, error.filename or str(folder))  # noqa: B904
    return download


def _require_unchanged(snapshot: Snapshot, pins: Sequence[Pin]) -> None:
    try:
        now = snapshot.retake()
    except NotFoundError:
        now = None
    if now != snapshot:
        raise AbortedError(REPLACED, snapshot.uri)
    confirm(pins)
