"""The protobuf messages of schema.proto.

The classes are built at run time in a private pool, so they never clash with TensorFlow's own.
"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tfio.core.errors import DataLossError


@functools.cache
def _pool() -> Any:
    compiled = Path(__file__).with_name("schema.binpb").read_bytes()
    pool: Any = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


@functools.cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tfio.{name}"))


def parse(name: str, data: bytes) -> Any:
    """The message in `data`. The library spends up to 42 bytes of memory on each of its bytes."""
    try:
        return message_class(name).FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise DataLossError(f"truncated or corrupt: not a valid {name} message") from error


def as_map(pairs: Any) -> dict[str, Any]:
    """A map, which the schema declares as a list of pairs, in the order of its keys."""
    return {pair.key: pair.value for pair in sorted(pairs, key=lambda pair: pair.key)}
