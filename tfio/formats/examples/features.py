"""Which features to decode, and as what."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy

from tfio.core.errors import InvalidArgumentError
from tfio.formats import limits, varint

KINDS = ("unknown", "bytes", "float32", "int64")  # by the number of the list's field in a Feature
_SPELLINGS = {"string": "bytes", "str": "bytes", "binary": "bytes", "object": "bytes"}
_SPELLINGS |= {"float": "float32", "int": "int64"}


@dataclass(frozen=True)
class Feature:
    """What `read_examples` is to find under one name, like TensorFlow's `FixedLenFeature`.

    Attributes:
        dtype: "int64", "float32" or "bytes", or NumPy's, Arrow's or TensorFlow's type for it.
        shape: That of each example's value, which makes the column dense: `()` is one value.
            None leaves a list of any length, or a null where the feature is missing.
        default: For examples that lack a dense feature, which are otherwise an error. One value
            fills the whole shape.
        sequence: Whether it is a feature list of a `SequenceExample`. `shape` is then each step's.
    """

    dtype: Any
    shape: Sequence[int] | None = ()
    default: Any = None
    sequence: bool = False


Columns: TypeAlias = "Iterable[str] | Mapping[str, Any] | None"


@dataclass(frozen=True)
class Declared:
    """A `Feature` that has been checked."""

    kind: int
    shape: tuple[int, ...] | None
    default: bytes  # as an encoded tf.train.Feature
    is_sequence: bool


def chosen(columns: Columns) -> dict[str, Declared | None] | None:
    """Each wanted name, with its declaration if it has one. None stands for all."""
    if columns is None:
        return None
    if isinstance(columns, str | bytes):
        raise InvalidArgumentError(f"expected a list of names, such as [{columns!r}]")
    found: dict[str, Declared | None] = {}
    for name, given in (
        columns.items() if isinstance(columns, Mapping) else ((n, None) for n in columns)
    ):
        if not isinstance(name, str):
            raise InvalidArgumentError(f"a feature's name is text, and {name!r} is not")
        try:
            found[name] = None if given is None else _declared(_as_feature(given))
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"feature {name!r}: {error}") from error
    return found


def _as_feature(given: Any) -> Feature:
    if isinstance(given, Feature):
        return given
    match type(given).__name__:  # TensorFlow's, which is not imported for this
        case "FixedLenFeature":
            return Feature(given.dtype, given.shape, given.default_value)
        case "FixedLenSequenceFeature":
            return Feature(given.dtype, given.shape, sequence=True)
        case "VarLenFeature":
            return Feature(given.dtype, None)
        case "tuple" | "list":
            return Feature(*given)
    return Feature(given)


def _declared(feature: Feature) -> Declared:
    dtype = feature.dtype
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
    if (name := _SPELLINGS.get(name, name)) not in KINDS[1:]:
        raise ValueError(f"its dtype is int64, float32 or bytes, and not {name}")
    shape = None
    if feature.shape is not None:
        axes = [feature.shape] if isinstance(feature.shape, int) else feature.shape
        shape = tuple(map(operator.index, axes))
        if len(shape) > limits.RANK or not all(
            0 <= n < 1 << 31 for n in (*shape, math.prod(shape))
        ):
            raise ValueError(f"it can't have the shape {shape}; for lists of any length give None")
    default = b""
    if feature.default is not None:
        if shape is None or feature.sequence:
            raise ValueError("only a feature with a shape, and no sequence, can have a default")
        default = _encoded(name, feature.default, math.prod(shape))
    return Declared(KINDS.index(name), shape, default, bool(feature.sequence))


def _encoded(dtype: str, default: Any, count: int) -> bytes:
    values = numpy.asarray(default, object if dtype == "bytes" else None).ravel()
    if len(values) not in (1, count):
        raise ValueError(f"its default has {len(values):,} values, and its shape {count:,}")
    values = numpy.resize(values, count)
    if dtype == "bytes":
        texts = (
            value.encode() if isinstance(value, str) else memoryview(value) for value in values
        )
        body = b"".join(_delimited(1, bytes(text)) for text in texts)
    elif dtype == "float32":
        body = _delimited(1, values.astype("<f4", casting="same_kind").tobytes())
    else:
        numbers = values.astype("int64", casting="safe" if count else "unsafe").view("uint64")
        body = _delimited(1, b"".join(map(varint.encode, numbers.tolist())))
    return _delimited(KINDS.index(dtype), body)


def _delimited(number: int, body: bytes) -> bytes:
    return bytes([number << 3 | 2]) + varint.encode(len(body)) + body
