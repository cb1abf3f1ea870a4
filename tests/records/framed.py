"""Record files made of chosen payloads, and a remote store in memory to hold them."""

import pytest

import tfio
from tests.support.files import write
from tfio.formats.records import encode
from tfio.plugin import Capability, Plugin, Scheme
from tfio_plugins.memory import MemoryFile, MemoryFilesystem, MemoryWriter


def framed(payloads):
    return b"".join(map(encode, payloads))


def save(uri, payloads):
    write(uri, framed(payloads))
    return payloads


def random_payloads(rng, count, *sizes):
    return [rng.randbytes(rng.choice(sizes)) for _ in range(count)]


@pytest.fixture
def far_root():
    """Read as a bucket is, and counted by `tfio.stats`, without a server's cost for a request."""
    names = "list write atomic_writes implicit_parents pinned_reads remote process_local"
    scheme = Scheme(
        "far",
        MemoryFilesystem,
        random_access_file=MemoryFile,
        writable_file=MemoryWriter,
        capabilities=[*map(Capability, names.split())],
    )
    tfio.register(Plugin("far", [scheme]))
    return "far://data"
