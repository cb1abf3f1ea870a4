"""The fuzz target for record files, in the form that targets.py describes."""

import gzip
import zlib

from tfio.formats import records

_SEPARATOR = b"\xa5\x5a"
_WRAPPERS = {b"g": gzip.compress, b"z": zlib.compress}


def _decode(data, step):
    chunks = (data[start : start + step] for start in range(0, len(data), step))
    runs = records.runs(chunks, len(data), records.compression_of(data[:12]))
    return [record for run in runs for record in run.payloads()]


def fuzz_records(data):
    """The first byte picks a wrapper. After a separator, 8 bytes get a length's valid checksum."""
    kind, (body, *parts) = data[:1], data[1:].split(_SEPARATOR)
    for part in parts:
        body += part[:8] + records.encode(part[:8])[-4:] + part[8:]
    stored = _WRAPPERS.get(kind, bytes)(body)
    found = _decode(stored, 1 + len(data) % 17)
    assert found == _decode(stored, 1 << 20)
    if kind in _WRAPPERS or not records.compression_of(body[:12]):
        assert b"".join(map(records.encode, found)) == body


def seeds_records():
    framed = [records.encode(payload) for payload in (b"abc", b"", b"x" * 40)]
    unsealed = b"".join(_SEPARATOR + record[:8] + record[12:] for record in framed)
    packed = [wrap(b"".join(framed)) * 2 for wrap in _WRAPPERS.values()]
    return [*(kind + unsealed for kind in (b"p", b"g", b"z")), *(b"p" + data for data in packed)]
