"""`tfio cp`."""

from __future__ import annotations

import dataclasses
import sys
from typing import TYPE_CHECKING

import click

from tfio.cli import output
from tfio.cli.arguments import STREAM, URI
from tfio.cli.cat import to_standard_output
from tfio.cli.progress import progress
from tfio.core.errors import AlreadyExistsError, NotDirectoryError
from tfio.core.uri import hide_secrets, join, may_be_file, parent
from tfio.io.files import stat
from tfio.io.places import as_file
from tfio.io.runtime.progress import Progress
from tfio.io.write.writer import Writer
from tfio.writing.patterns import Patterns

if TYPE_CHECKING:
    from tfio.writing.commit import Copied
    from tfio.writing.plan import Plan

_CHUNK_BYTES = 1 << 20


def _from_standard_input(target: str, clobber: bool) -> Copied:
    from tfio.writing.commit import Copied
    from tfio.writing.replacement import prepare_folder
    from tfio.writing.switch import finish_pending

    prepare_folder(parent(target))
    finish_pending(parent(target))
    size = 0
    try:
        with Writer(target, "w" if clobber else "x") as writer:
            while chunk := sys.stdin.buffer.read(_CHUNK_BYTES):
                writer.append(chunk)
                size += len(chunk)
    except AlreadyExistsError:
        if clobber:
            raise
        return Copied(files=0, size=0, skipped=1)
    return Copied(files=1, size=size, skipped=0)


def _summary(verb: str, files: int, size: int, skipped: int) -> str:
    rest = f"; {skipped:,} already there" if skipped else ""
    return f"{verb} {output.counted(files, 'file')}, {output.size(size)}{rest}"


def _show_plan(plan: Plan, as_json: bool) -> None:
    from tfio.tensors.layouts.pending import plain

    target = plain(plan.target)
    copies = [
        {"source": hide_secrets(plain(uri)), "target": hide_secrets(join(target, name))}
        for name, uri in sorted(plan.selection.sources.items())
        if name in plan.changed
    ]
    removals = [hide_secrets(join(target, name)) for name in sorted(plan.removed)]
    counts = {"files": len(copies), "size": plan.size, "skipped": len(plan.stats) - len(copies)}
    if as_json:
        output.print_json({**counts, "copy": copies, "remove": removals})
        return
    for copy in copies:
        output.line(f"would copy {copy['source']} to {copy['target']}")
    for uri in removals:
        output.line(f"would remove {uri}")
    output.line(_summary("would copy", **counts))


def _show_result(done: Copied, as_json: bool) -> None:
    if as_json:
        output.print_json(dataclasses.asdict(done))
        return
    output.line(_summary("copied", done.files, done.size, done.skipped))


def _copy_matching(
    source: str, target: str, patterns: Patterns, *, clobber: bool, dry_run: bool, as_json: bool
) -> None:
    from tfio.versions import partial_copy

    if not stat(source).is_directory:
        raise NotDirectoryError("is a file, and patterns choose among a directory's", source)
    if dry_run:
        _show_plan(partial_copy.plan(source, target, patterns, clobber=clobber), as_json)
        return
    with progress("copying") as bar:
        done = partial_copy.copy(source, target, patterns, clobber=clobber, progress=Progress(bar))
    _show_result(done, as_json)


@click.command("cp")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=URI)
@click.argument("target", type=URI)
@click.option("-r", "-R", "--recursive", is_flag=True, help="Copy directories.")
@click.option("-n", "--no-clobber", is_flag=True, help="Leave existing files and models alone.")
@click.option("--include", metavar="PATTERN", multiple=True, help="Copy only these files.")
@click.option("--exclude", metavar="PATTERN", multiple=True, help="Leave out these files.")
@click.option("--dry-run", is_flag=True, help="Show what would be done, and change nothing.")
@output.json_option
def command(
    sources: tuple[str, ...],
    target: str,
    recursive: bool,
    no_clobber: bool,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
) -> None:
    """Copy files, checkpoints or directories between any two stores.

    A file or a checkpoint's prefix is copied to TARGET, or into it if that is a directory or ends
    in /. One directory's contents go into TARGET; several sources go into it under their own
    names. Links are followed, and missing directories are created.

    A model becomes loadable only once it is whole. It replaces the one of its name, whose shards,
    graph, fingerprint.pb and keras_metadata.pb are removed. With -n, a model is skipped if TARGET
    has one in that place, and refused if part of another is in the way.

    Patterns choose among the files of one directory, by their paths within it. * crosses slashes,
    and a folder's name stands for all that is in it. In any order, --exclude wins, unless it is
    just '*'. An index or other marker is not copied without the files that it needs, and the copy
    is refused if it would mix with another model in TARGET.

    As SOURCE, - is standard input, and as TARGET standard output. The stored file appears when the
    input ends, even if its producer failed, so check that program's status too.
    """
    from tfio.writing.arguments import copy, plan

    clobber = not no_clobber
    if include or exclude:
        if not recursive or len(sources) > 1 or STREAM in (*sources, target):
            raise click.UsageError("--include and --exclude need -r, and one directory as SOURCE.")
        options = {"clobber": clobber, "dry_run": dry_run, "as_json": as_json}
        _copy_matching(sources[0], target, Patterns(include, exclude), **options)
        return
    if dry_run:
        if STREAM in (*sources, target):
            raise click.UsageError("--dry-run can't be used with -.")
        _show_plan(plan(sources, target, recursive=recursive, clobber=clobber), as_json)
        return
    if STREAM in sources:
        target = as_file(target)
        if len(sources) > 1 or target == STREAM or not may_be_file(target):
            raise click.UsageError("- must be the only SOURCE, and TARGET must name a file.")
        done = _from_standard_input(target, clobber)
    elif target == STREAM:
        if as_json:
            raise click.UsageError("--json can't share standard output with the file.")
        to_standard_output(sources)
        return
    else:
        with progress("copying") as bar:
            done = copy(
                sources, target, recursive=recursive, clobber=clobber, progress=Progress(bar)
            )
    _show_result(done, as_json)
