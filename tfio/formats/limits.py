"""Limits on what a file may declare. Each is far above real use, and docs/formats.md lists them."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sized

from tfio.core.errors import ResourceExhaustedError
from tfio.formats.errors import LimitError

MESSAGE_BYTES = (2 << 30) - 1  # protobuf's own limit: saved_model.pb, or one block of a V1 file
INDEX_BYTES = 256 << 20  # stored, and again once decompressed
TEXT_MODEL_BYTES = 256 << 20
JSON_BYTES = 100_000_000  # the safetensors library's limit
SMALL_FILE_BYTES = 16 << 20  # protobuf text to parse, the fingerprint, or one entry of an index
SMALL_JSON_VALUES = 100_000  # in a signature's bundle, which holds little but one long text
PATH_LENGTH = 4096
TEXT_VALUES = 1_000_000  # in protobuf text
TENSORS = 2_000_000  # pieces of partitioned tensors count too
ITEMS = 500_000  # of anything else that becomes a Python object each
FEATURES = 20_000  # of examples that are read without a choice of columns
SHARDS = 99_999  # file names have five digits
DEFLATE_EXPANSION = 1100  # deflate itself can reach 1032
RANK = 32  # NumPy 1 has no more


def check(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise LimitError(f"{what} is {amount:,}, past the limit of {limit:,}")


def check_items(what: str, lists: Iterable[Sized]) -> None:
    """Refuse lists that hold more than ITEMS together. It stops at the first that is too many."""
    if any(total > ITEMS for total in itertools.accumulate(map(len, lists))):
        raise LimitError(f"the number of {what} is past the limit of {ITEMS:,}")


@contextlib.contextmanager
def memory_for(what: str) -> Iterator[None]:
    """A file within every limit may still need more memory than there is."""
    try:
        yield
    except MemoryError as error:
        raise ResourceExhaustedError(f"there is not enough memory for {what}") from error
