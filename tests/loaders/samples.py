"""Seeded arrays of every dtype, exact comparison, and child processes."""

import sys

import ml_dtypes
import numpy

from tests.support import needs

NUMPY_TYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
]
ML_TYPES = [
    *("bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz"),
    *("float8_e5m2fnuz", "int4", "uint4", "int2", "uint2", "float4_e2m1fn"),
]
QUANTIZED = ["qint8", "quint8", "qint16", "quint16", "qint32"]
STRINGS = numpy.array([[b"ab", b""], [b"\0\xff\0", b"x" * 300], ["é".encode(), b"z"]], object)


def sample(dtype, shape=(5, 3), seed=0):
    random = numpy.random.default_rng(seed)
    if dtype == "string":
        strings = [random.bytes(random.integers(200)) for _ in range(int(numpy.prod(shape)))]
        return numpy.array(strings, object).reshape(shape)
    kind = numpy.dtype(getattr(ml_dtypes, dtype) if dtype in ML_TYPES else dtype.removeprefix("q"))
    if dtype == "bool":
        values = random.integers(2, size=shape)
    elif "int" in dtype:
        limits = ml_dtypes.iinfo(kind)
        wide = numpy.uint64 if dtype == "uint64" else numpy.int64
        values = random.integers(limits.min, limits.max, shape, wide, endpoint=True)
    else:
        values = random.normal(size=shape)
        if "complex" in dtype:
            values = values + 1j * random.normal(size=shape)
    return numpy.asarray(values).astype(kind)


def every_dtype():
    arrays = {name: sample(name) for name in NUMPY_TYPES + ML_TYPES + QUANTIZED}
    return arrays | {
        "string": STRINGS,
        "scalar": sample("float32", ()),
        "scalar_string": sample("string", ()),
        "empty": sample("float32", (0, 3)),
        "empty_string": sample("string", (0,)),
        "ünï/cödé \t[1]": sample("int8", (1,) * 8),
    }


def small_model(seed=0):
    return {
        "bias": sample("float64", (7,), seed),
        "step": numpy.array(seed, numpy.int64),
        "table": sample("float32", (40, 6), seed),
        "words": sample("string", (3,), seed),
    }


def random_index(random, shape):
    """Any kind that NumPy takes, with at most one list."""
    parts, listed = [], random.integers(len(shape) + 1) if random.random() < 0.5 else 0
    for axis, size in enumerate(shape):
        kind = random.integers(5)
        if axis == listed and size and kind:
            count = [(0,), (1,), (5,), (2, 3), (min(size, 300),)][random.integers(5)]
            some = random.integers(-size, size, count)
            ends = random.integers(-size, size, 2).tolist()
            steps = range(*ends, int(random.choice([1, -1, 3, -size])))
            mask = random.random(size) < random.choice([0.5, 3 / size])
            forms = [some, some.tolist(), numpy.unique(some % size).astype("uint32"), steps, mask]
            parts.append(forms[random.integers(5)])
        elif kind == 1 and size:
            parts.append(int(random.integers(-size, size)))
        elif kind == 2:
            parts.append(slice(None))
        else:
            step = int(random.choice([1, 1, 2, -1, -3, size // 3 + 1, -size // 7 - 1]))
            ends = sorted(random.integers(size + 2, size=2).tolist(), reverse=step < 0)
            parts.append(slice(*(end if random.random() < 0.6 else None for end in ends), step))
    if random.random() < 0.4:
        start = random.integers(len(parts) + 1)
        parts[start : start + random.integers(2)] = [...]
    elif random.random() < 0.4:
        del parts[random.integers(len(parts) + 1) :]
    if random.random() < 0.2:
        parts.insert(random.integers(len(parts) + 1), None)
    return parts[0] if len(parts) == 1 and parts[0] is not None else tuple(parts)


def indexed(array, index):
    """`array[index]`, as an array even if it is one element."""
    return numpy.asarray(array[index], array.dtype)


def exact(array):
    content = array.tolist() if array.dtype == object else array.tobytes()
    return array.dtype, array.shape, content


def same(found, expected):
    return found.keys() == expected.keys() and all(
        exact(found[name]) == exact(expected[name]) for name in expected
    )


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name in expected:
        assert exact(found[name]) == exact(expected[name]), name


def python(module, *arguments):
    """The command to run a test module, without the checkout hiding an installed tfio."""
    start = f"import runpy, sys; sys.path.append({str(needs.ROOT)!r});"
    start += f"runpy.run_module({module!r}, run_name='__main__')"
    return [sys.executable, "-P", "-c", start, *map(str, arguments)]
