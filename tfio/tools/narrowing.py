"""Rounding floating-point tensors to a narrower type."""

from __future__ import annotations

import numpy

from tfio.core.errors import InvalidArgumentError
from tfio.formats import arrays, dtypes
from tfio.formats.arrays import Array

# Not `float8_e8m0fnu`, which holds only scales, nor `float4_e2m1fn`, which has no NaN.
_TARGETS = (
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e4m3b11fnuz",
)
FLOATS = frozenset({"float64", *_TARGETS})
_SPELLINGS = {
    spelling.lower(): name
    for name in _TARGETS
    for spelling in (name, name.replace("float", "fp"), dtypes.BY_NAME[name].safetensors or name)
} | {"half": "float16", "fp8_e4m3": "float8_e4m3fn"}
_STEP = 1 << 16  # elements, few enough to stay in the processor's cache


def target_dtype(dtype: object) -> str:
    """The name for a usual spelling, or for a dtype of NumPy, PyTorch, JAX or TensorFlow."""
    spelled = str(getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype))
    if name := _SPELLINGS.get(spelled.lower().rpartition(".")[2]):
        return name
    raise InvalidArgumentError(f"dtype can't be {spelled!r}: choose from {', '.join(_TARGETS)}")


def applies(source: str, target: str) -> bool:
    """A type of the same width is converted too, as from bfloat16 to float16."""
    return source in FLOATS - {target} and dtypes.WIDTHS[source] >= dtypes.WIDTHS[target]


def narrow(array: Array, dtype: str) -> Array:
    """Round to the nearest value, with ties to even. Raises for a value that is out of range."""
    values = array.reshape(-1)
    result = numpy.empty(values.size, arrays.numpy_dtype(dtype))
    with numpy.errstate(all="ignore"):
        for start in range(0, values.size, _STEP):
            step, rounded = values[start : start + _STEP], result[start : start + _STEP]
            rounded[:] = exact = step if dtype == "float32" else _as_float32(step)
            extremes = numpy.array([exact.min(), exact.max()]).astype(result.dtype)
            if not numpy.isfinite(extremes).all():
                _check_range(step.astype(float), rounded.astype(float), dtype)
    return result.reshape(array.shape)


def _as_float32(values: Array) -> Array:
    """Values that round to any narrower type as the originals do.

    ml_dtypes casts by way of float32, where a float64 just off a tie would land on it and then go
    the wrong way. Rounding to odd prevents that: truncate, and set the last bit if any were lost.
    """
    single = values.astype(numpy.float32, copy=False)
    if values.itemsize == 8:
        is_inexact, bits = single != values, single.view(numpy.uint32)
        bits -= numpy.abs(single) > numpy.abs(values)
        bits |= is_inexact
    return single


def _check_range(before: Array, after: Array, dtype: str) -> None:
    lost = ~numpy.isfinite(after) & ~numpy.isnan(before) & (after != before)
    if lost.any():
        first = lost.argmax()
        outcome = "NaN" if numpy.isnan(after[first]) else "infinite"
        raise InvalidArgumentError(
            f"its value {before[first]:.7g} would become {outcome} in {dtype};"
            " choose a dtype with more range, or exclude the tensor"
        )
