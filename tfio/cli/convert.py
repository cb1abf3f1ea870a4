"""`tfio convert`."""

from __future__ import annotations

import click

from tfio.cli import output
from tfio.cli.arguments import STREAM, URI
from tfio.cli.progress import progress
from tfio.core.uri import basename
from tfio.io import files


def _ending(uri: str) -> str:
    """`tfrecord` for `train.tfrecord-00000-of-00008` too."""
    return "".join(basename(uri).split(".")[1:][-1:]).partition("-")[0]


@click.command("convert")
@click.argument("sources", metavar="SOURCE...", type=URI, nargs=-1, required=True)
@click.argument("target", type=URI)
@click.option("--include", metavar="PATTERN", multiple=True, help="Take only what matches.")
@click.option("--exclude", metavar="PATTERN", multiple=True, help="Leave out what matches.")
@click.option("--no-optimizer-slots", is_flag=True, help="Leave out moments and other slots.")
@click.option("--short-names", is_flag=True, help="Shorten object-graph names that stay unique.")
@click.option("--variable-names", is_flag=True, help="Use the variables' own names, from inspect.")
@click.option("--dtype", metavar="TYPE", help="Narrow floating-point tensors, as to bf16 or fp16.")
@output.json_option
def command(
    sources: tuple[str, ...],
    target: str,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    no_optimizer_slots: bool,
    short_names: bool,
    variable_names: bool,
    dtype: str | None,
    as_json: bool,
) -> None:
    """Write a model, record files or Parquet in another format.

    For a model, TARGET is NAME.safetensors, NAME.npz or a checkpoint's prefix. For record files
    and Parquet it is NAME.parquet, or NAME.tfrecord with .gz or .zlib after it to compress.

    A pattern chooses tensors or features. It may hold * ? and [set], is tried on a tensor's full
    and short name, and may be given more than once.

    --dtype rounds to float32, float16, bfloat16 or a float8 type such as float8_e4m3fn. It never
    widens, and it fails if a value would become infinite or NaN.
    """
    from tfio.tools.convert import convert

    if STREAM in (*sources, target):
        raise click.UsageError("convert needs files, and can't use - for a pipe.")
    if len(sources) > 1 and _ending(target) == _ending(sources[-1]) and files.exists(target):
        # As after `tfio convert train-*` with the target forgotten.
        raise click.UsageError(
            "The target exists, and looks like one more source; remove it first."
        )
    with progress("converting") as bar:
        done = convert(
            sources,
            target,
            include=include,
            exclude=exclude,
            no_optimizer_slots=no_optimizer_slots,
            short_names=short_names,
            variable_names=variable_names,
            dtype=dtype,
            progress=bar,
        )
    if as_json:
        output.print_json({key: value for key, value in vars(done).items() if value is not None})
        return
    for name, reason in done.skipped.items():
        output.line(f"skipped {name}: {reason}")
    count, noun = (len(done.names), "tensor") if done.records is None else (done.records, "record")
    narrowed = "" if done.narrowed is None else f" ({len(done.narrowed):,} narrowed)"
    amount = f"{output.counted(count, noun)}{narrowed}, {output.size(done.size)}"
    output.line(f"{done.uri}: {done.format}, {amount}")
