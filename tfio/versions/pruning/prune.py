"""`prune`: telling a base from a training folder."""

from __future__ import annotations

from dataclasses import dataclass

from tfio.core import uri as uris
from tfio.core.errors import FailedPreconditionError, InvalidArgumentError
from tfio.core.location import as_uri
from tfio.core.uri import PathArg
from tfio.formats import state
from tfio.io.runtime.progress import Progress, ProgressCallback
from tfio.versions import numbers
from tfio.versions.catalog import DAMAGED, READY, Base
from tfio.versions.pruning.base import prune_base
from tfio.versions.pruning.checkpoints import prune_checkpoints
from tfio.versions.pruning.kept import Keeper
from tfio.versions.pruning.uploads import abort_uploads


@dataclass(frozen=True)
class Pruning:
    """What `prune` did, or in a dry run would do.

    Attributes:
        removed: The URIs of the versions, unfinished uploads or checkpoints that went.
        kept: Those of the versions or checkpoints that stay. Both are oldest first.
        aborted: Those of the files whose abandoned multipart uploads were discarded, as on S3.
    """

    removed: tuple[str, ...]
    kept: tuple[str, ...]
    aborted: tuple[str, ...] = ()


def prune(
    base: PathArg, keep: int = 3, dry_run: bool = False, *, progress: ProgressCallback | None = None
) -> Pruning:
    """Remove all that is older than the newest `keep` usable versions or checkpoints.

    Withdrawn, incomplete and damaged ones don't count towards `keep`. They stay as evidence until
    they are older than those that do. Before any is removed, the newest that counts is read in
    full, as by `verify`, and it does not count if it fails. It is safe beside other writers and
    mirrors, and after a kill the next `prune` finishes the job.

    In a base, the newest signed version stays too, as does one that a link there points to, and
    one whose state is "unknown". Unfinished uploads of models go once they are a day old.

    In a training folder, the state file gives the order, and loses the entries of what goes.
    Checkpoints that it does not name stay, unless it keeps no history, as after
    `tf.train.Checkpoint.save`: then `ckpt-9` counts as the one before `ckpt-10`.

    Args:
        base: The folder above the versions, or a folder with a state file named `checkpoint`.
        keep: How many to keep, at least 1.
        dry_run: Change nothing, and report what would go.
        progress: Called as `progress(done, total)` with counts of the bytes that are verified.

    Raises:
        FailedPreconditionError: The folder is neither kind, or both, or is a mirror's.
        AbortedError: Other writers kept changing which versions are usable.

    Example:
        tfio.prune("s3://bucket/ranker", keep=5).removed
    """
    if isinstance(keep, bool) or not isinstance(keep, int) or keep < 1:
        raise InvalidArgumentError(f"keep must be a whole number, 1 or more, not {keep!r}")
    listing = Base(as_uri(base))
    listing.refuse_mirror()
    versions = listing.contents()
    is_base = numbers.CLAIMS in listing.names or any(v.state in (READY, DAMAGED) for v in versions)
    is_training = any(e.name == state.FILE_NAME and not e.is_directory for e in listing.entries)
    if is_base == is_training:
        both = "holds both numbered versions and a state file, so it is unclear which to prune"
        neither = "has neither numbered versions of a model, nor a state file named 'checkpoint'"
        raise FailedPreconditionError(both if is_base else neither, listing.uri)
    with Progress(progress) as counter:
        keeper = Keeper(keep, counter)
        if is_base:
            removed, kept = prune_base(listing, versions, keeper, dry_run)
        else:
            removed, kept = prune_checkpoints(uris.as_folder(listing.uri), keeper, dry_run)
    aborted = abort_uploads(listing.uri, _is_in_version if is_base else _is_shard, dry_run)
    return Pruning(tuple(removed), tuple(kept), tuple(aborted))


def _is_in_version(name: str) -> bool:
    return "/" in name and numbers.number_of(name.partition("/")[0]) is not None


def _is_shard(name: str) -> bool:
    return "/" not in name and ".data-" in name
