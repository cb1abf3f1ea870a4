"""What the savers take: arrays, the tensors of PyTorch and JAX, and nested dicts of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tfio.core.errors import AbortedError, InvalidArgumentError
from tfio.formats import arrays
from tfio.formats.arrays import Array
from tfio.formats.checksum import crc32c
from tfio.formats.entry import Shape, tensor_error
from tfio.tensors import frameworks

Pairs = Iterable[tuple[str, Any]]
_DEPTH = 64


class TensorBytes(NamedTuple):
    """With the CRC-32C that is stored for them, if they may lie in the caller's memory."""

    name: str
    data: bytes | memoryview
    crc: int | None

    def require_unchanged(self) -> None:
        """Call this once they are written. Or a model that fails its checksums would be stored."""
        if self.crc is not None and crc32c(self.data) != self.crc:
            raise tensor_error(self.name, AbortedError("it changed while it was being saved"))


def flatten(values: Mapping[str, Any] | Pairs, separator: str) -> Iterator[tuple[str, Any]]:
    """Each tensor, named by the keys that lead to it. None is held while the next is made."""

    def leaves(path: tuple[Any, ...], value: Any) -> Iterator[tuple[str, Any]]:
        if not _is_nested(value, len(path)):
            if len(path) == 1:
                yield path[0], value
            elif value is not None:  # as an optimizer's unset options are
                yield separator.join(map(_key_text, path)), value
            return
        for key, child in _children(value):
            yield from leaves((*path, key), child)
            del child

    def leaves_of(pair: tuple[str, Any]) -> Iterator[tuple[str, Any]]:
        if isinstance(pair, Mapping):  # One with two keys would pass for a pair.
            raise InvalidArgumentError("expected a dict or (name, array) pairs, not several dicts")
        name, value = pair
        return leaves((name,), value)

    pairs = values.items() if isinstance(values, Mapping) else values
    return itertools.chain.from_iterable(map(leaves_of, pairs))


def _is_nested(value: Any, depth: int) -> bool:
    """A list with no mapping in it is one array, as it is to NumPy."""
    if depth > _DEPTH:
        raise InvalidArgumentError(f"the values hold themselves, or are over {_DEPTH} levels deep")
    if not isinstance(value, list | tuple):
        return isinstance(value, Mapping)
    may_nest = any(issubclass(kind, list | tuple | Mapping) for kind in set(map(type, value)))
    return may_nest and any(_is_nested(item, depth + 1) for item in value)


def _children(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    return zip(getattr(value, "_fields", range(len(value))), value, strict=True)


def _key_text(key: object) -> str:
    if isinstance(key, str) and key:
        return key
    if type(key) is int:
        return str(key)
    raise InvalidArgumentError(f"a nested dict's keys are names or integers, not {key!r}")


def describe(value: Any) -> tuple[Any, str, Shape]:
    """What to give `to_array` later, with its dtype and shape. A tensor stays on its device."""
    if framework := frameworks.owner_of(value):
        return value, framework.stored_dtype(value), tuple(value.shape)
    array = arrays.as_array(value)
    return array, arrays.dtype_name(array.dtype), array.shape


def to_array(described: Any) -> Array:
    framework = frameworks.owner_of(described)
    array: Array = framework.to_numpy(described) if framework else described
    return array
