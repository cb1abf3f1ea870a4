"""Picking tensors and features by name, for `convert` and `diff`."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from tfio.core.errors import InvalidArgumentError, NotFoundError
from tfio.formats import object_graph
from tfio.tensors.checkpoint import Checkpoint

# TensorFlow 1 names a slot after its variable and its optimizer.
_V1_SLOT = re.compile(
    r"(.+)/(?:Adadelta|Adagrad(?:DA)?|Adam(?:W|ax)?|Ftrl|LAMB|Momentum|Nadam|ProximalAdagrad"
    r"|RMSProp|adam_[mv])(?:_\d+)?"
)


def as_patterns(given: str | Iterable[str]) -> tuple[str, ...]:
    """One pattern or several, as a tuple. Anything else raises `InvalidArgumentError`."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    patterns = tuple(given) if several else (given,)
    texts = tuple(pattern for pattern in patterns if isinstance(pattern, str))
    if len(texts) < len(patterns):
        raise InvalidArgumentError(f"expected a pattern or a list of patterns, not {given!r}")
    return texts


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


def matching_names(
    tensors: Iterable[str],
    patterns: Iterable[str],
    uri: str | None = None,
    *,
    aliases: Mapping[str, str] | None = None,
    last_resort: Callable[[], Mapping[str, str]] = dict,
) -> set[str]:
    """The tensors whose full name, short name or alias matches a glob pattern.

    A pattern that is exactly a name is taken literally. One that matches nothing is tried on the
    names that `last_resort` gives by tensor, and then raises `NotFoundError`, which names `uri`.
    """
    also = aliases or {}
    spellings = [(name, object_graph.short_name(name), also.get(name, name)) for name in tensors]
    chosen: set[str] = set()
    for pattern in patterns:
        found = _matching(spellings, pattern) or _matching(last_resort().items(), pattern)
        if not found:
            raise NotFoundError(f"no tensor matches {pattern!r}", uri)
        chosen |= found
    return chosen


def _matching(spellings: Collection[tuple[str, ...]], pattern: str) -> set[str]:
    return {names[0] for names in spellings if pattern in names} or {
        names[0] for names in spellings if fnmatch.filter(names, pattern)
    }


def optimizer_slots(checkpoint: Checkpoint) -> set[str]:
    """The tensors that hold an optimizer's per-variable state, such as Adam's moments."""
    names = checkpoint.tensors
    return {
        *checkpoint._source.optimizer_slots,
        *filter(object_graph.is_optimizer_slot, names),
        *(name for name in names if (slot := _V1_SLOT.fullmatch(name)) and slot[1] in names),
        *_keras_slots(checkpoint.object_graph() or ()),
    }


def _keras_slots(nodes: Sequence[object_graph.ObjectNode]) -> Iterator[str]:
    """Keras optimizers keep slots in a plain list.

    Names can't tell: the model's own weights are often stored under the optimizer's path too.
    """
    for node in nodes:
        own = node.children
        if "_variables" in own and own.keys() & {"_iterations", "iterations"}:
            counters = set(own.values())  # the step and the learning rate are in the list too
            for slot in set(nodes[own["_variables"]].children.values()) - counters:
                yield from nodes[slot].keys.values()
