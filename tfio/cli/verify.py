"""`tfio verify`."""

from __future__ import annotations

import dataclasses

import click

from tfio.cli import output
from tfio.cli.arguments import URI, public_key_option
from tfio.cli.progress import progress


@click.command("verify")
@click.argument("uris", metavar="URI...", type=URI, nargs=-1, required=True)
@public_key_option
@click.option("--finite", is_flag=True, help="Also report tensors that hold NaN or infinity.")
@output.json_option
def command(
    uris: tuple[str, ...], public_key: tuple[str, ...], finite: bool, as_json: bool
) -> None:
    """Check a model, checkpoint or set of record files for damage.

    The exit status is 1 if there is any, and 2 if the check could not be made, as for a
    format that tfio does not read.

    In a model's folder, every other model and record file that is not hidden is checked too. In a
    training folder, only the latest checkpoint is. A bad length ends the check of a record file,
    since the next record can't be found. So do 100,000 bad records in a compressed file.
    """
    from tfio.tools.contents import RECORDS
    from tfio.versions.verify import verify

    with progress("verifying") as bar:
        report = verify(uris, public_key or None, finite, progress=bar)
    if as_json:
        facts = dataclasses.asdict(report)
        renamed = {"damage" if key == "problems" else key: value for key, value in facts.items()}
        output.print_json({"ok": report.ok, **renamed})
    elif report.problems:
        for problem in report.problems:
            output.line(str(problem))
        output.line(f"{report.uri}: damaged, {output.counted(len(report.problems), 'problem')}")
    else:
        for file in report.unchecked:
            state = "empty" if report.kind == RECORDS else "readable, but has no checksum"
            output.line(f"{file}: {state}")
        count = (report.records, "record") if report.kind == RECORDS else (report.tensors, "tensor")
        output.line(f"{report.uri}: ok, {output.counted(*count)}")
    if not report.ok:
        raise click.exceptions.Exit(1)
