"""`tfio prune`."""

from __future__ import annotations

import dataclasses

import click

from tfio.cli import output
from tfio.cli.arguments import URI
from tfio.cli.progress import progress


@click.command("prune")
@click.argument("base", type=URI)
@click.option(
    "--keep", default=3, show_default=True, type=click.IntRange(1), help="How many to keep."
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@output.json_option
def command(base: str, keep: int, dry_run: bool, as_json: bool) -> None:
    """Remove old versions, or a training folder's old checkpoints.

    Withdrawn, incomplete and damaged ones don't count towards --keep, and stay until they are
    older than those that do. Before any is removed, the newest that counts is verified in full.

    The newest signed version stays too, as does one that a link in BASE points to, and any folder
    that tfio does not recognise. Unfinished uploads of models go once they are a day old.

    Checkpoints go in the order of the state file, and leave it first. Those that it does not name
    stay, unless it keeps no history: then ckpt-9 counts as the one before ckpt-10.
    """
    from tfio.versions.pruning.prune import prune

    with progress("verifying") as bar:
        report = prune(base, keep, dry_run, progress=bar)
    if as_json:
        output.print_json({"dry_run": dry_run, **dataclasses.asdict(report)})
        return
    for uri in report.removed:
        output.line(f"{'would remove' if dry_run else 'removed'} {uri}")
    for uri in report.aborted:
        output.line(f"{'would abort' if dry_run else 'aborted'} an unfinished upload of {uri}")
    for uri in report.kept:
        output.line(f"{'would keep' if dry_run else 'kept'} {uri}")
