"""Random tables of every type that examples hold, each with the values that must come back."""

import random

import numpy
import pyarrow as pa

import tfio

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TEXTS = [pa.string(), pa.large_string(), pa.string_view()]
BINARIES = [pa.binary(), pa.large_binary(), pa.binary_view()]
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]


def _leaf(chance):
    """A type, how to draw a value of it, and what that is in an example."""
    match chance.choice(["integer", "integer", "bool", "float", "text", "binary", "fixed"]):
        case "integer":
            bounds = numpy.iinfo(name := chance.choice(INTEGERS))
            low, high = int(bounds.min), min(int(bounds.max), 2**63 - 1)

            def integer():
                return chance.choice([low, high, high >> chance.randrange(64), 0, 1 + high // 2])

            return pa.type_for_alias(name), integer, int
        case "bool":
            return pa.bool_(), lambda: chance.random() < 0.5, int
        case "float":
            return (
                chance.choice([pa.float32(), pa.float64()]),
                lambda: chance.choice([chance.gauss(0, 9), -numpy.inf, 3e38, 0.0]),
                lambda value: float(numpy.float32(value)),
            )
        case "text":
            return chance.choice(TEXTS), lambda: "é\0x" * chance.choice([0, 1, 50]), str.encode
        case "binary":
            sizes = [0, 1, 127, 128, 300]
            return chance.choice(BINARIES), lambda: chance.randbytes(chance.choice(sizes)), bytes
    return pa.binary(3), lambda: chance.randbytes(3), bytes


def _column(chance, rows):
    kind, draw, stored = _leaf(chance)
    # Each level of lists: its fixed size, or None.
    levels = chance.choice([[], [], [None], [2], [2, 3], [None, None], [None, 2], [2, None, 3]])
    is_sequence = len(levels) > 1 and None in levels

    def value(sizes):
        if not sizes:
            return draw()
        return [value(sizes[1:]) for _ in range(sizes[0] or chance.choice([0, 1, 4]))]

    def flat(item):
        return [v for each in item for v in flat(each)] if type(item) is list else [stored(item)]

    for size in reversed(levels):
        kind = pa.list_(kind, size) if size else chance.choice(LISTS)(kind)
    nulls, skipped = chance.choice([0, 0.3]), chance.randrange(10)
    values = [None if chance.random() < nulls else value(levels) for _ in range(skipped + rows)]
    array = pa.array(values, kind)
    if not levels and "view" not in str(kind) and chance.random() < 0.4:
        array = array.dictionary_encode(chance.choice(["mask", "encode"]))
    cut = chance.randint(skipped, len(array))
    expected = [v if v is None else list(map(flat, v)) if is_sequence else flat(v) for v in values]
    return pa.chunked_array([array[skipped:cut], array[cut:]]), expected[skipped:]


def random_table(seed):
    """A table, and its rows as `rows_in` must give them."""
    chance = random.Random(seed)
    rows = chance.choice([1, 7, 40])
    names = chance.sample(["a", "b/c", "é", "", "x" * 200, "y#steps"], chance.randint(1, 5))
    columns = {name: _column(chance, rows) for name in names}
    return pa.table({name: column for name, (column, _) in columns.items()}), [
        {name: values[row] for name, (_, values) in columns.items() if values[row] is not None}
        for row in range(rows)
    ]


def present(rows):
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


def rows_in(uri):
    """Each example's features."""
    return present(row for batch in tfio.read_examples(uri) for row in batch.to_pylist())


def write_records(uri, payloads, compression=None):
    with tfio.RecordWriter(uri, compression) as writer:
        for payload in payloads:
            writer.write(payload)
    return uri


def serialized(folder, **columns):
    """The records that `write_examples` makes of these columns."""
    tfio.write_examples(uri := f"{folder}/.serialized", columns)
    records = list(tfio.read_records(uri))
    tfio.remove(uri)
    return records
