"""The fuzz target for examples, as far as Arrow. tests/decoder fuzzes the C code by itself."""

import contextlib

import tfio
from tests.decoder import encoded


def fuzz_examples(data):
    """The second record takes the shortcuts for known features, and must give the same."""
    with contextlib.suppress(tfio.InvalidArgumentError):  # Steps may differ in type.
        batch = tfio.parse_examples([data, data])
        batch.validate(full=True)
        assert repr(batch[:1].to_pylist()) == repr(batch[1:].to_pylist())


def seeds_examples():
    return encoded.seeds()[:8]
