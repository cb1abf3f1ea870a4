"""The fuzz target for indexes of record files, in the form that targets.py describes."""

import struct

from tfio.formats import record_index


def fuzz_record_index(data):
    """The data is a size, a count and offsets, which get valid checksums."""
    size, count, *offsets = struct.unpack_from(f"<{max(2, len(data) // 8)}Q", data + bytes(16))
    header = record_index.Header(0, size, count, bytes(16))
    pieces = record_index.encode(header, offsets)
    stored = b"".join(pieces) if count < len(offsets) else next(pieces)
    assert record_index.decode_header(stored, len(stored)) == header
    for block in range(header.blocks):
        found = record_index.decode_block(header, block, stored[slice(*header.place_of(block))])
        assert sorted(set(found)) == list(found) and found[-1] <= size


def seeds_record_index():
    lists = [0], [0, 16, 50, 900], range(0, 3000, 20)
    return [struct.pack(f"<{len(o) + 2}Q", o[-1], len(o) - 1, *o) for o in lists]
