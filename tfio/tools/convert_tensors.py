"""Rewriting tensors in another format, one at a time."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import textwrap
from collections.abc import Callable, Collection, Generator, Mapping, Sequence

from tfio.core.errors import Error, InvalidArgumentError
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.core.uri import hide_secrets
from tfio.formats import bundle, dtypes, object_graph
from tfio.formats.arrays import Array
from tfio.formats.block_crcs import UNDIVIDED
from tfio.formats.entry import fixed_size, known_crcs, tensor_error
from tfio.io.places import path_within
from tfio.io.runtime.progress import Progress
from tfio.tensors.checkpoint import Checkpoint
from tfio.tensors.layouts import pending
from tfio.tensors.source import TensorSource
from tfio.tools import filters, narrowing, targets
from tfio.tools.conversion import Conversion
from tfio.tools.frozen import FrozenMapping
from tfio.writing import markers
from tfio.writing.save_safetensors import Crcs, crcs_of

_log = logging.getLogger(__name__)


def convert_tensors(
    opened: TensorSource,
    kind: str,
    target: str,
    form: targets.Target,
    counter: Progress,
    include: Sequence[str],
    exclude: Sequence[str],
    dtype: str | None,
    *,
    no_optimizer_slots: bool,
    short_names: bool,
    variable_names: bool,
) -> Conversion:
    """`convert` for a model of this `kind`, which it closes."""
    with Checkpoint(opened) as checkpoint:
        # A safetensors file takes the place of the index of that name, and of its shards.
        indexes = [name for model in markers.models([target]) for name in model.supersedes]
        own = [pending.plain(uri) for uri in (opened.uri, *opened.data_files())]
        replaced = [target.removesuffix(bundle.INDEX_SUFFIX), *indexes]
        if any(path_within(uri, own[0]) == "" for uri in replaced) or any(
            path_within(target, uri) == "" for uri in own
        ):
            raise InvalidArgumentError("the target is the source itself", target)
        entries = opened.entries
        variables = functools.cache(opened.variable_names)
        matching = functools.partial(
            filters.matching_names,
            entries,
            uri=opened.uri,
            aliases=variables() if variable_names else None,
            last_resort=variables,
        )
        chosen = (matching(include) if include else set(entries)) - matching(exclude)
        if no_optimizer_slots:
            chosen -= filters.optimizer_slots(checkpoint)

        order = sorted(chosen, key=lambda key: (entries[key].shard, entries[key].offset, key))
        names = object_graph.short_names(order) if short_names else {key: key for key in order}
        if variable_names:
            names = _by_variable_name(order, variables(), opened.uri)
        types = {key: entries[key].dtype for key in order}
        narrowed = {
            key: old for key, old in types.items() if dtype and narrowing.applies(old, dtype)
        }
        types |= {key: dtype for key in narrowed if dtype}
        skipped = _obstacles(form, names, types)
        keys = {names[key]: key for key in order if key not in skipped}
        if not keys:
            why = f": {next(iter(skipped.values()))}" if skipped else ""
            raise InvalidArgumentError(f"no tensor is left to write{why}", opened.uri)
        if lost := [key for key in skipped if entries[key].dtype in dtypes.WIDTHS]:
            raise InvalidArgumentError(
                f"{len(lost):,} tensors of numbers would be lost, such as {lost[0]!r}:"
                f" {skipped[lost[0]]}; choose another format, or exclude them",
                target,
            )

        counter.expect(sum(entries[key].size for key in keys.values()))

        def cast(key: str, array: Array) -> Array:
            try:
                return narrowing.narrow(array, types[key]) if key in narrowed else array
            except Error as error:
                raise tensor_error(key, error, opened.uri) from None

        def load(wanted: list[str]) -> Generator[Array, None, None]:
            for key, array in checkpoint.stream(keys[name] for name in wanted):
                array = cast(key, array)
                yield array
                del array  # before the next one is fetched
                counter.advance(entries[key].size)

        specs = {name: (types[key], entries[key].shape) for name, key in keys.items()}
        with contextlib.ExitStack() as streams:
            tensors = targets.Tensors(
                specs,
                lambda wanted: streams.enter_context(contextlib.closing(load(wanted))),
                opened.metadata,
                _crcs(opened, keys, narrowed, cast),
            )
            uri = form.write(target, tensors)
    if kind == "safetensors" and opened.metadata and not form.holds_metadata:
        listed = textwrap.shorten(", ".join(map(repr, sorted(opened.metadata))), 200)
        _log.warning(
            "%s: %s can't hold the source's metadata: %s", hide_secrets(uri), form.name, listed
        )
    if dtype and not narrowed and dtype not in types.values():
        _log.warning(
            "%s: no tensor became %s, since dtype only narrows floating-point tensors",
            hide_secrets(uri),
            dtype,
        )
    written = {key: names[key] for key in sorted(keys.values())}
    size = sum(fixed_size(*specs[name]) or entries[key].size for name, key in keys.items())
    changed = FrozenMapping(dict(sorted(narrowed.items()))) if dtype else None
    return Conversion(
        uri, form.name, FrozenMapping(written), size, FrozenMapping(skipped), narrowed=changed
    )


def _crcs(
    source: TensorSource,
    keys: Mapping[str, str],
    narrowed: Collection[str],
    cast: Callable[[str, Array], Array],
) -> Crcs | None:
    """The best checksums that need no second download. `keys` are the source's names."""
    found = {
        name: known_crcs(source.entries[key]) for name, key in keys.items() if key not in narrowed
    }
    known = {name: crcs for name, crcs in found.items() if crcs and not source.big_endian}
    is_complete = len(known) == len(keys)
    covers_rows = is_complete and all(crcs.block_bytes < UNDIVIDED for crcs in known.values())
    if covers_rows or resolve(source.uri).mount.has(Capability.REMOTE):
        return functools.partial(map, known.__getitem__) if is_complete else None
    stream = Checkpoint(source).stream
    return crcs_of(lambda names: itertools.starmap(cast, stream(map(keys.__getitem__, names))))


def _by_variable_name(keys: list[str], variables: Mapping[str, str], uri: str) -> dict[str, str]:
    names = object_graph.renamed(keys, variables)
    if clashing := [variables[key] for key in keys if variables.get(key, names[key]) != names[key]]:
        _log.warning(
            "%s: short names are used for %d variables whose own names clash, such as %r",
            hide_secrets(uri),
            len(clashing),
            clashing[0],
        )
    return names


def _obstacles(
    form: targets.Target, names: Mapping[str, str], types: Mapping[str, str]
) -> dict[str, str]:
    """The tensors that the format can't hold, each with the reason."""
    taken, reasons = set(names.values()), {}
    for key in sorted(names):
        if not form.holds_dtype(types[key]):
            reasons[key] = f"{types[key]} can't be written to {form.name}"
        elif not form.holds_name(names[key], taken):
            reasons[key] = f"{form.name} can't hold this name"
        elif key == object_graph.KEY and taken != names.keys():
            reasons[key] = "it refers to tensors by their long names"
    return reasons
