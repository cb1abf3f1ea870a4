"""Comparing two models or checkpoints."""

from __future__ import annotations

import contextlib
import numbers
import sys
from collections.abc import Iterable, Iterator

from tfio.core.errors import InvalidArgumentError
from tfio.core.location import as_uri
from tfio.core.uri import PathArg
from tfio.formats.saved_model import MetaGraph
from tfio.io.places import pinned
from tfio.io.runtime.pool import run_all
from tfio.io.runtime.progress import Progress, ProgressCallback
from tfio.tensors.layouts.base import Contents
from tfio.tensors.locate import locate
from tfio.tensors.pins import confirm, unless_replaced
from tfio.tools.contents import named_folder
from tfio.tools.diff.definitions import changes_in, compare_graphs, keras_changes, metadata_changes
from tfio.tools.diff.files import compare_folders
from tfio.tools.diff.report import Comparison, Difference, describe
from tfio.tools.diff.tensors import Options, compare_tensors
from tfio.tools.filters import as_patterns


def diff(
    a: PathArg,
    b: PathArg,
    *,
    atol: float = 0,
    rtol: float = 0,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    quick: bool = False,
    progress: ProgressCallback | None = None,
) -> Comparison:
    """Compare two SavedModels or checkpoints, which may be in different formats.

    Tensors are compared bit for bit, unless a tolerance is given. Whatever else both sides can
    hold counts too: signatures and graphs, Keras's configuration, metadata, and the other files of
    two folders. Times of saving and generated ids do not. A model equals its own conversion, if
    that kept every variable: see `Comparison.ignored`. Between `.keras` and `.h5`, only the
    settings that both store are compared.

    Args:
        a: A SavedModel, or anything that `open_checkpoint` takes.
        b: The one to compare it with.
        atol: Absolute tolerance. Numbers match if `|a - b| <= atol + rtol * |b|`. A NaN matches
            only a NaN, and an infinity only itself. Strings and booleans must be equal.
            64-bit integers are not rounded, and complex numbers go by the difference's magnitude.
            Tensors of different dtypes are still "retyped".
        rtol: Relative tolerance.
        include: A glob pattern, or several. Only tensors whose full or short name matches one
            are compared.
        exclude: Patterns of tensors to leave out. Patterns and tolerances apply to tensors only.
        quick: Compare the checksums in the indexes, and read no weights. Tensors and large
            files that checksums can't decide are listed in `undecided`. Large means above 16 MiB.
            Tensors that are sliced differently, or may be within a tolerance, can't be decided.
        progress: Called as `progress(done_bytes, total_bytes)` while tensors are read. An
            exception from it stops the work and is raised.

    Returns:
        A `Comparison`, with `equal` and `differences`.

    Raises:
        NotFoundError: A side is missing, or a pattern matches no tensor on either side.
        InvalidArgumentError: A tolerance is negative or not finite, or no tensor is left.
        DataLossError: A side is damaged. Damage is never reported as a difference.

    Example:
        report = tfio.diff("s3://bucket/model", "model.safetensors", atol=1e-6)
        assert report.equal, report.differences
    """
    tolerances = _tolerance("atol", atol), _tolerance("rtol", rtol)
    options = Options(*tolerances, as_patterns(include), as_patterns(exclude), quick)
    with Progress(progress) as counter, contextlib.ExitStack() as opened:

        def open_side(uri: PathArg) -> Contents:
            contents = locate(uri, models=True).contents()
            if contents.source:
                opened.callback(contents.source.close)
            return contents

        a, b = run_all(pinned, (a, b))
        old, new = run_all(open_side, (a, b))
        parts = _compare_the_rest(a, b, old, new, quick)
        parts.append(compare_tensors(old.source, new.source, options, counter))
    return Comparison(
        tuple(item for part in parts for item in part.differences),
        parts[-1].same,
        tuple(name for part in parts for name in part.undecided),
        tuple(item for part in parts for item in part.ignored),
    )


def _tolerance(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= sys.float_info.max:
        raise InvalidArgumentError(f"{name} must be a finite number, 0 or more, not {value!r}")
    return float(value)


def _interface(graphs: Iterable[MetaGraph]) -> dict[str, dict[str, str | None]]:
    """The tags and signatures that callers rely on, without the graph's internal names."""
    parts: dict[str, dict[str, str | None]] = {
        what: {} for what in ("meta graph", "signature", "input", "output")
    }
    for graph in graphs:
        tags = f"[{','.join(sorted(graph.tags))}]"
        parts["meta graph"][tags] = None
        for name, signature in graph.signatures.items():
            parts["signature"][f"{tags} {name}"] = signature.method_name
            for what, specs in (("input", signature.inputs), ("output", signature.outputs)):
                for key, spec in specs.items():
                    kind = "" if spec.kind == "dense" else f"{spec.kind} "
                    parts[what][f"{tags} {name}: {key}"] = kind + describe(spec)
    return parts


def interface_changes(old: Iterable[MetaGraph], new: Iterable[MetaGraph]) -> Iterator[Difference]:
    for (what, before), after in zip(
        _interface(old).items(), _interface(new).values(), strict=True
    ):
        yield from changes_in(what, before, after)


def _compare_the_rest(
    a: PathArg, b: PathArg, old: Contents, new: Contents, quick: bool
) -> list[Comparison]:
    """All but the tensors."""
    found = []
    pins = old.pins + new.pins
    with unless_replaced(pins):
        if old.graphs and new.graphs:
            changes = interface_changes(old.graphs, new.graphs)
            found += [Comparison(tuple(changes)), compare_graphs(old, new)]
        found.append(Comparison((*keras_changes(old, new), *metadata_changes(old, new))))
        first, second = named_folder(as_uri(a), old.location), named_folder(as_uri(b), new.location)
        if first and second:
            found.append(compare_folders((first, second), old, new, quick))
    confirm(pins)  # Those files were read by name, so maybe from a later save.
    return found
