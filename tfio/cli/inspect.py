"""`tfio inspect`. For a model it loads no NumPy, so that it starts quickly."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import click

from tfio.cli import output
from tfio.cli.arguments import URI
from tfio.cli.progress import progress

if TYPE_CHECKING:
    from tfio.formats.saved_model import MetaGraph
    from tfio.tools.inspect import Inspection


def _graph_json(graph: MetaGraph) -> dict[str, object]:
    return {
        "tags": sorted(graph.tags),
        "tensorflow_version": graph.tensorflow_version,
        "signatures": {
            name: {
                "method_name": signature.method_name,
                "inputs": {key: vars(spec) for key, spec in signature.inputs.items()},
                "outputs": {key: vars(spec) for key, spec in signature.outputs.items()},
            }
            for name, signature in graph.signatures.items()
        },
        "assets": graph.assets,
    }


def _tensor_json(report: Inspection, name: str) -> dict[str, object]:
    tensor = report.tensors[name]
    found: dict[str, object] = {
        "dtype": tensor.dtype,
        "shape": tensor.shape,
        "nbytes": tensor.nbytes,
    }
    if name in report.variable_names:
        found["variable_name"] = report.variable_names[name]
    return found


def _report_json(report: Inspection) -> dict[str, object]:
    found: dict[str, object] = {"uri": report.uri, "kind": report.kind}
    if report.records is not None:
        found |= {"compression": report.compression, "records": report.records}
        if report.shards:
            found["shards"] = report.shards
        if report.features is None:
            found["features_problem"] = report.features_problem
        else:
            found["features"] = {name: vars(info) for name, info in report.features.items()}
    else:
        if report.meta_graphs:
            found["meta_graphs"] = [_graph_json(graph) for graph in report.meta_graphs]
            found["fingerprint"] = report.fingerprint
        found["tensors"] = {name: _tensor_json(report, name) for name in report.tensors}
        found["shards"] = report.shards
        if report.metadata:
            found["metadata"] = report.metadata
        if report.warnings:
            found["warnings"] = report.warnings
    return found | {"nbytes": report.nbytes}


def _print_graph(graph: MetaGraph) -> None:
    version = f" (TensorFlow {graph.tensorflow_version})" if graph.tensorflow_version else ""
    output.line()
    output.line(f"tags: {', '.join(sorted(graph.tags)) or '(none)'}{version}")
    for name, signature in graph.signatures.items():
        output.line(f"  signature {name}")
        output.table(
            (
                (side, key, spec.dtype, output.shape(spec.shape), spec.name or spec.kind)
                for side, specs in (("input", signature.inputs), ("output", signature.outputs))
                for key, spec in specs.items()
            ),
            indent="    ",
        )
    for name in graph.assets:
        output.line(f"  asset {name}")


def _print_model(report: Inspection) -> None:
    if report.fingerprint:
        output.line(f"fingerprint: {report.fingerprint}")
    for graph in report.meta_graphs:
        _print_graph(graph)
    elements = sum(math.prod(tensor.shape) for tensor in report.tensors.values())
    output.line()
    output.line(
        f"{output.counted(len(report.tensors), 'tensor')}, {output.counted(elements, 'element')},"
        f" {output.size(report.nbytes)} in {output.counted(report.shards, 'shard')}"
    )
    output.table(
        (
            (
                output.size(tensor.nbytes),
                tensor.dtype,
                output.shape(tensor.shape),
                name,
                report.variable_names.get(name, ""),
            )
            for name, tensor in report.tensors.items()
        ),
        indent="  ",
        right=[0],
    )


def _span(bounds: tuple[int, int], noun: str) -> str:
    low, high = bounds
    return output.counted(low, noun) if low == high else f"{low:,} to {high:,} {noun}s"


def _print_records(report: Inspection, count: int) -> None:
    shards = f" in {output.counted(report.shards, 'shard')}" if report.shards else ""
    output.line(
        f"{output.counted(count, 'record')}, {output.size(report.nbytes)}{shards},"
        f" {report.compression or 'not compressed'}"
    )
    if report.features is None:
        output.line(f"no features are listed: {report.features_problem}")
        return
    output.table(
        (
            (
                name,
                info.dtype,
                (f"{_span(info.steps, 'step')} of " if info.steps else "")
                + _span(info.lengths, "value"),
                "in all" if info.examples == count else f"in {info.examples:,}",
            )
            for name, info in report.features.items()
        ),
        indent="  ",
    )


@click.command("inspect")
@click.argument("uris", metavar="URI...", type=URI, nargs=-1, required=True)
@output.json_option
def command(uris: tuple[str, ...], as_json: bool) -> None:
    """Show what a model, checkpoint or set of record files holds.

    Tags, signatures, tensors and sizes come from the indexes; no weights are read. Record files
    are read through, for each feature's type, its lengths, and how many examples have it.
    """
    from tfio.tools.inspect import inspect

    with progress("counting") as bar:
        report = inspect(uris, progress=bar)
    if as_json:
        output.print_json(_report_json(report))
        return
    output.line(f"{report.uri}: {report.kind}")
    if report.records is None:
        _print_model(report)
    else:
        _print_records(report, report.records)
