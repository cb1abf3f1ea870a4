"""`tfio rm`."""

from __future__ import annotations

import click

from tfio.cli.arguments import URI


@click.command("rm")
@click.argument("uris", metavar="URI...", nargs=-1, required=True, type=URI)
@click.option("-r", "-R", "--recursive", is_flag=True, help="Remove directories.")
@click.option("-f", "--force", is_flag=True, help="Ignore paths that do not exist.")
@click.option("--no-preserve-root", is_flag=True, help="Allow a whole bucket or root.")
def command(uris: tuple[str, ...], recursive: bool, force: bool, no_preserve_root: bool) -> None:
    """Remove files, checkpoints or directories.

    A URI may be a checkpoint's prefix. A model stops being loadable before any data is deleted.
    A checkpoint leaves its folder's state file first. Wildcards are not expanded.

    Every argument is checked before anything is deleted, and links are not followed. A whole
    bucket, or a directory that holds the working or home directory, needs --no-preserve-root.
    """
    from tfio.writing.arguments import remove

    remove(uris, recursive=recursive, missing_ok=force, roots_ok=no_preserve_root)
