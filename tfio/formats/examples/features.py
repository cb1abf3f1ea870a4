"""Which features to decode, and as what."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy

from tfio.core.errors import InvalidArgumentError
from tfio.formats import limits, varint

KINDS = ("unknown", "bytes", "float32", "int64")  # by the number of the list's field in a Feature
_SPELLINGS = {"string": "bytes", "str": "bytes", "binary": "bytes", "object": "bytes"}
_SPELLINGS |= {"bytes_": "bytes", "object_": "bytes", "float": "float32", "int": "int64"}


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


class Source(enum.IntEnum):
    """Where a column's rows come from. Mirrored in columns.h."""

    FEATURE = 0
    FEATURE_LIST = 1  # of a SequenceExample
    CUT_FEATURE = 2  # one feature, whose values are cut into steps of the column's shape


@dataclass(frozen=True)
class Declared:
    """A `Feature` that has been checked. By default, one of which nothing is known."""

    source: Source
    kind: int = 0
    shape: tuple[int, ...] | None = None
    default: bytes = b""  # as an encoded tf.train.Feature


Chosen: TypeAlias = "dict[str, list[Declared]] | None"
_EITHER = (Source.FEATURE, Source.FEATURE_LIST)


def chosen(columns: Columns) -> Chosen:
    """Each wanted name, with what it may be found as. None stands for all."""
    if columns is None:
        return None
    if isinstance(columns, str | bytes):
        raise InvalidArgumentError(f"expected a list of names, such as [{columns!r}]")
    found = {}
    for name, given in (
        columns.items() if isinstance(columns, Mapping) else ((n, None) for n in columns)
    ):
        if not isinstance(name, str):
            raise InvalidArgumentError(f"a feature's name is text, and {name!r} is not")
        try:
            found[name] = _alternatives(given)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"feature {name!r}: {error}") from error
    return found


def _alternatives(given: Any) -> list[Declared]:
    """TensorFlow's classes are known by name. Some serve for features and feature lists alike."""
    match type(given).__name__:
        case "NoneType":
            return [Declared(source) for source in _EITHER]
        case "FixedLenFeature":
            return [_declared(Feature(given.dtype, given.shape, given.default_value))]
        case "FixedLenSequenceFeature":
            steps = _declared(Feature(given.dtype, given.shape, sequence=True))
            return [steps, replace(steps, source=Source.CUT_FEATURE)]
        case "RaggedFeature" if given.partitions or given.value_key:
            raise ValueError("declare its values and partitions as features of their own")
        case "VarLenFeature" | "RaggedFeature":
            return [Declared(source, _kind_of(given.dtype)) for source in _EITHER]
        case "tuple" | "list":
            return [_declared(Feature(*given))]
        case "dict":
            return [_declared(Feature(**given))]
    return [_declared(given if isinstance(given, Feature) else Feature(given))]


def _kind_of(dtype: Any) -> int:
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
    if (name := _SPELLINGS.get(name, name)) not in KINDS[1:]:
        raise ValueError(f"its dtype is int64, float32 or bytes, and not {name}")
    return KINDS.index(name)


def _declared(feature: Feature) -> Declared:
    kind, shape = _kind_of(feature.dtype), None
    if feature.shape is not None:
        axes = [feature.shape] if isinstance(feature.shape, int) else feature.shape
        shape = tuple(map(operator.index, axes))
        largest = math.prod(max(size, 1) for size in shape)
        if len(shape) > limits.RANK or min(shape, default=0) < 0 or largest >= 1 << 31:
            raise ValueError(f"it can't have the shape {shape}; for lists of any length give None")
    default = b""
    if feature.default is not None:
        if shape is None or feature.sequence:
            raise ValueError("only a feature with a shape, and no sequence, can have a default")
        default = _encoded(KINDS[kind], feature.default, math.prod(shape))
    return Declared(
        Source.FEATURE_LIST if feature.sequence else Source.FEATURE, kind, shape, default
    )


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
