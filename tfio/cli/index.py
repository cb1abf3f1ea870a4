"""`tfio index`."""

from __future__ import annotations

import dataclasses

import click

from tfio.cli import output
from tfio.cli.arguments import URI
from tfio.cli.progress import progress


@click.command("index")
@click.argument("uris", metavar="URI...", type=URI, nargs=-1, required=True)
@click.option(
    "--index-dir", type=URI, help="Keep the indexes in this folder, as for read-only data."
)
@output.json_option
def command(uris: tuple[str, ...], index_dir: str | None, as_json: bool) -> None:
    """Store where each record begins, so that open_records needs no scan.

    Each uncompressed record file gets .tfio-index/NAME.offsets beside it, unless it has a valid
    index. Run it again after changing a file: a stale index is never used.
    """
    from tfio.records.indexing import index_records

    with progress("indexing") as bar:
        indexed = index_records(uris, index_dir, progress=bar)
    total = sum(file.records for file in indexed)
    if as_json:
        output.print_json({"records": total, "files": [*map(dataclasses.asdict, indexed)]})
        return
    kept = sum(not file.written for file in indexed)
    summary = f"{output.counted(total, 'record')} in {output.counted(len(indexed), 'file')}"
    output.line(f"indexed {summary}" + (f" ({kept:,} up to date)" if kept else ""))
