"""`tfio diff`."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from tfio.cli import output
from tfio.cli.arguments import URI
from tfio.cli.progress import progress

if TYPE_CHECKING:
    from tfio.tools.diff.report import Comparison, Difference


def _details(item: Difference) -> str:
    parts = [" -> ".join(dict.fromkeys(filter(None, (item.before, item.after))))]
    if item.differing is not None:
        parts.append(output.counted(item.differing, "differing element"))
    if (largest := item.largest_difference) is not None:
        parts.append(f"largest difference {largest:{'d' if isinstance(largest, int) else '.6g'}}")
    return ", ".join(parts)


def _print(result: Comparison) -> None:
    if result.ignored:
        counts = Counter(item.change for item in result.ignored)
        phrases = {
            "renamed": output.counted(counts["renamed"], "shortened name"),
            "retyped": f"{output.counted(counts['retyped'], 'quantized tensor')} as integers",
            "unlisted": "any other files in a folder that can't be listed",
        }
        effects = (phrases.get(change, "the object graph on one side") for change in sorted(counts))
        output.line(f"ignored: {', '.join(effects)}")
    if result.equal:
        output.line(f"equal, {output.counted(result.same, 'tensor')}")
        return
    output.table((d.change, d.what, d.name, _details(d)) for d in result.differences)
    undecided = f", {len(result.undecided):,} not compared" if result.undecided else ""
    output.line(
        f"{output.counted(len(result.differences), 'difference')};"
        f" {output.counted(result.same, 'tensor')} the same{undecided}"
    )


@click.command("diff")
@click.argument("first", metavar="A", type=URI)
@click.argument("second", metavar="B", type=URI)
@click.option("--atol", default=0.0, help="Allow numbers to differ by this much.")
@click.option("--rtol", default=0.0, help="Also allow this fraction of the value in B.")
@click.option("--include", metavar="PATTERN", multiple=True, help="Compare only these tensors.")
@click.option("--exclude", metavar="PATTERN", multiple=True, help="Leave out these tensors.")
@click.option("--quick", is_flag=True, help="Compare from the indexes alone, reading no weights.")
@output.json_option
def command(first: str, second: str, as_json: bool, **options: Any) -> None:
    """Compare two models or checkpoints.

    The exit status is 0 if they are equal, 1 if they are not, and 2 if that can't be decided.

    Tensors count, and whatever else both sides can hold: signatures, assets, graphs, Keras's
    configuration, metadata, and the other files of two folders. Graphs that compute one thing by
    different operations differ, and two saved_model.pbtxt are undecided unless identical.

    These are ignored: generated names, times of saving, Keras's version, fingerprint.pb, debug/,
    _SUCCESS, model.sig, .git, .cache, tfio's and macOS's own files, the state file and older
    checkpoints. So is what a conversion changes: shortened names, a dropped object graph, qint8
    stored as int8.

    A pattern may hold * ? and [set], is tried on the full and the short name, and may be given
    more than once. --quick compares checksums, which V1 and others' safetensors lack.
    """
    from tfio.tools.diff.definitions import TEXT_GRAPH
    from tfio.tools.diff.models import diff

    with progress("comparing") as bar:
        result = diff(first, second, **options, progress=bar)
    if as_json:
        fields = dataclasses.asdict(result)
        if not result.ignored:
            del fields["ignored"]
        output.print_json({"equal": result.equal, **fields})
    else:
        _print(result)
    if result.equal is None and TEXT_GRAPH in result.undecided:
        raise click.ClickException(
            f"nothing else differs, but a {TEXT_GRAPH} can be compared only with an identical"
            " one: name each model's variables/variables to compare the weights alone"
        )
    if result.equal is None:
        advice = "leave out --quick" if options["quick"] else "their dtype has no array form"
        inexact = options["quick"] and (options["atol"] or options["rtol"])
        missing = "matching" if inexact else "comparable"
        raise click.ClickException(
            f"names, dtypes and shapes match, but the indexes have no {missing} checksums for"
            f" {output.counted(len(result.undecided), 'item')}, such as {result.undecided[0]!r}:"
            f" {advice}"
        )
    if not result.equal:
        raise click.exceptions.Exit(1)
