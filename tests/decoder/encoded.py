"""Examples encoded by hand, also in the ways that protobuf allows and no usual writer takes.

As a program, it writes a file of them for driver.c.
"""

import random
import struct
import sys

import tfio

BYTES, FLOATS, INTEGERS = 1, 2, 3
DTYPES = {BYTES: "string", FLOATS: "float32", INTEGERS: "int64"}
# Names of every length that is hashed in its own way, and two that differ only in the middle.
NAMES = {"b": BYTES, "f": FLOATS, "i": INTEGERS, "label": INTEGERS, "größe/höhe": FLOATS}
NAMES |= {"image/object/a/bbox/xmin": BYTES, "image/object/b/bbox/xmin": INTEGERS}
_INTEGERS = [0, 1, -1, 127, 128, 300, 2**31, 2**63 - 1, -(2**63)]
_FLOAT_BITS = [0, 1, 0x80000000, 0x3FC00000, 0x7F800000, 0x7FC00001, 0xFFC12345]


def varint(number, padding=0):
    number %= 1 << 64
    count = min(max(1, -(-number.bit_length() // 7)) + padding, 10)
    return bytes(number >> 7 * i & 0x7F | 0x80 * (i < count - 1) for i in range(count))


def field(number, *parts, padding=0):
    body = b"".join(parts)
    return varint(number << 3 | 2) + varint(len(body), padding) + body


def feature(values):
    """A Feature as usual writers make it. The values' type gives its kind."""
    if isinstance(values[0], bytes):
        return field(BYTES, *(field(1, value) for value in values))
    if isinstance(values[0], float):
        return field(FLOATS, field(1, struct.pack(f"<{len(values)}f", *values)))
    return field(INTEGERS, field(1, *map(varint, values)))


def entry(name, value):
    name = name.encode() if isinstance(name, str) else name
    return field(1, field(1, name), field(2, value if isinstance(value, bytes) else feature(value)))


def example(**features):
    return field(1, *(entry(*item) for item in features.items()))


def feature_lists(**lists):
    steps = {name: b"".join(field(1, feature(s)) for s in each) for name, each in lists.items()}
    return field(2, *(entry(*item) for item in steps.items()))


def write(uri, records, compression=None):
    with tfio.RecordWriter(uri, compression) as writer:
        for record in records:
            writer.write(record)
    return uri


class Writer:
    """Makes random records. Each quirk appears with the chance `quirks`.

    Only with `ambiguous` do some mean one thing to protobuf and another to `parse_example`.
    """

    def __init__(self, seed, quirks, *, ambiguous=False, counts=(0, 1, 1, 2, 2, 2, 4, 70)):
        self.chance = random.Random(seed)
        self.quirks, self.ambiguous, self.counts = quirks, ambiguous, counts

    def sometimes(self):
        return self.chance.random() < self.quirks

    def message(self, number, parts):
        return field(number, *self.with_unknown(parts), padding=2 * self.sometimes())

    def with_unknown(self, parts):
        parts = list(parts)
        if self.sometimes():
            unknown = [b"\x48\x96\x01", b"\x49" + bytes(8), field(300, b"\n\1"), b"\x4d1234"]
            group = b"\x4b\x48\x01\x4c"
            parts.insert(self.chance.randint(0, len(parts)), self.chance.choice([*unknown, group]))
        return parts

    def value(self, kind):
        chance = self.chance
        if kind == BYTES:
            return chance.randbytes(chance.choice([0, 1, 12, 12, 12, 126, 300]))
        if kind == FLOATS:
            return struct.pack("<I", chance.choice([*_FLOAT_BITS, chance.getrandbits(30)]))
        return varint(chance.choice([*_INTEGERS, chance.getrandbits(64)]), 3 * self.sometimes())

    def values(self, kind):
        values = [self.value(kind) for _ in range(self.chance.choice(self.counts))]
        if kind == BYTES:
            return [field(1, value) for value in values]
        if self.chance.random() < 0.3:
            return [(b"\x0d" if kind == FLOATS else b"\x08") + value for value in values]
        return [field(1, *values)] if values or self.sometimes() else []

    def feature(self, kind):
        """Its fields."""
        if self.sometimes():
            return []
        values = self.values(kind)
        if self.ambiguous and self.sometimes():
            values += self.values(kind)
        lists = [self.message(kind, values)]
        if self.ambiguous and self.sometimes():
            other = self.chance.choice(list(DTYPES))
            lists.append(self.message(other, self.values(other)))
        return lists

    def steps(self, kind):
        return [self.message(1, self.feature(kind)) for _ in range(self.chance.randrange(4))]

    def entry(self, name, value):
        parts = [field(1, name.encode()), self.message(2, value)]
        parts = parts[::-1] if self.sometimes() else parts
        # protobuf's parsers disagree about an unknown field in a map's entry.
        return self.message(1, parts) if self.ambiguous else field(1, *parts)

    def part(self, number, make):
        names = [name for name in NAMES if self.chance.random() < 0.8]
        self.chance.shuffle(names)
        entries = []
        for name in names:
            entries.append(self.entry(name, make(NAMES[name])))
            if self.sometimes():  # One that is replaced, and may be of another kind.
                replaced = self.entry(name, make(self.chance.choice([*DTYPES, NAMES[name]])))
                entries.insert(self.chance.randrange(len(entries)), replaced)
        cut = self.chance.randint(0, len(entries))
        pieces = [entries[:cut], entries[cut:]] if self.chance.random() < 0.2 else [entries]
        return [self.message(number, piece) for piece in pieces]

    def example(self):
        return b"".join(self.with_unknown(self.part(1, self.feature)))

    def sequence_example(self):
        return b"".join(self.with_unknown(self.part(1, self.feature) + self.part(2, self.steps)))


def seeds():
    odd, even = Writer(0, 0.1, ambiguous=True, counts=(0, 1, 2)), Writer(1, 0.02, counts=(2,))
    records = [make() for w in (odd, even) for make in (w.example, w.sequence_example) * 12]
    return [*records, b"", example(**{f"n{i}": [i] for i in range(40)}), example(b=[bytes(17_000)])]


if __name__ == "__main__":
    write(sys.argv[1], seeds())
