"""Converts between stored bytes and NumPy arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from tfio.core.errors import InvalidArgumentError, UnimplementedError
from tfio.formats import dtypes
from tfio.formats.entry import Shape
from tfio.formats.errors import MissingPackageError

Array = NDArray[Any]
STRING_KINDS = "OSUT"


@functools.cache
def numpy_dtype(name: str) -> numpy.dtype[Any]:
    """The dtype of the arrays that hold `name`. Quantized types are plain integers."""
    if name == "string":
        return numpy.dtype(object)
    if name not in dtypes.WIDTHS:
        raise UnimplementedError(f"the dtype {name} has no array form")
    plain = name.removeprefix("q")
    if plain in numpy.sctypeDict:
        return numpy.dtype(plain)

    import ml_dtypes

    if not hasattr(ml_dtypes, name):
        raise MissingPackageError(f"{name} needs a newer ml_dtypes: pip install -U ml_dtypes")
    scalar: type[numpy.generic] = getattr(ml_dtypes, name)
    return numpy.dtype(scalar)


@functools.lru_cache(maxsize=256)
def dtype_name(dtype: numpy.dtype[Any]) -> str:
    """TensorFlow's name for a NumPy dtype."""
    if dtype.kind in STRING_KINDS:
        return "string"
    # TensorFlow spells a quantized type as a record whose one field has the type's name.
    name = dtype.names[0] if dtype.names and len(dtype.names) == 1 else dtype.name
    if name not in dtypes.WIDTHS or (
        dtype.names and dtype[0].newbyteorder("=") != numpy_dtype(name)
    ):
        raise InvalidArgumentError(f"the dtype {dtype} can't be stored")
    return name


def as_array(value: Any) -> Array:
    try:
        # NumPy's fixed-width strings drop trailing nulls, and pad every element to the longest.
        first = value
        while isinstance(first, list | tuple) and first:
            first = first[0]
        array = numpy.asarray(value, object if isinstance(first, bytes | str) else None)
    except (TypeError, ValueError, RuntimeError) as error:  # PyTorch raises the last.
        raise InvalidArgumentError(f"it is not an array: {error}") from error
    if array.dtype.kind in "SU" and isinstance(first, int | float):
        raise InvalidArgumentError("it mixes numbers and strings")
    return array


def byte_view(array: Array) -> memoryview:
    """The bytes of a C-contiguous array, without a copy."""
    return array.reshape(-1).view(numpy.uint8).data


def stored_bytes(array: Array) -> memoryview:
    """A fixed-width array's little-endian bytes in C order, copied only if they differ."""
    if array.dtype.names:
        array = array[array.dtype.names[0]]
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"), order="C")
    return byte_view(numpy.ascontiguousarray(array))


def swap_bytes(data: memoryview, dtype: str) -> None:
    """Swap the bytes of big-endian elements, in place."""
    unit = dtypes.WIDTHS[dtype] // (2 if dtype.startswith("complex") else 1)
    numpy.frombuffer(data, f"u{unit}").byteswap(inplace=True)


def string_array(strings: Sequence[bytes], shape: Shape) -> Array:
    return numpy.fromiter(strings, object, len(strings)).reshape(shape)


def strings_of(array: Array) -> list[bytes]:
    """The elements of an array of bytes or text, in C order. Text is encoded as UTF-8."""
    strings = []
    for element in array.ravel().tolist():
        if not isinstance(element, bytes | str):
            raise InvalidArgumentError(f"it holds a {type(element).__name__}, not bytes or str")
        try:
            strings.append(element.encode() if isinstance(element, str) else element)
        except UnicodeError as error:
            raise InvalidArgumentError(f"it holds text that is not valid: {error}") from error
    return strings
