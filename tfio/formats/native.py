"""The C library for records and examples. Every call into it releases the GIL."""

from __future__ import annotations

import ctypes
import enum
import functools
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from tfio.core.errors import FailedPreconditionError
from tfio.formats.checksum import Bytes


class Status(enum.IntEnum):
    OK = 0
    FULL = 1
    MALFORMED = 2
    OTHER_KIND = 3
    OTHER_COUNT = 4
    MISSING = 5
    TOO_MANY_COLUMNS = 6
    TOO_LARGE = 7
    NO_MEMORY = 8


class Column(ctypes.Structure):
    _fields_ = (
        ("exported", c_int64 * 10),
        ("name", c_void_p),
        ("name_size", c_int64),
        ("kind", c_int32),
        ("source", c_int32),
        ("found_in", c_int64),
        ("misfit", c_int64),
    )


class Decoder(ctypes.Structure):
    _fields_ = (
        ("status", c_int32),
        ("culprit", c_void_p),
        ("rows", c_int64),
        ("count", c_int64),
        ("columns", POINTER(c_void_p)),
        ("changes", c_int64),
    )


_DATA = c_void_p, c_int64  # bytes and their number
_FUNCTIONS: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "tfio_scan_records": (c_int64, *_DATA, c_int64, c_int64, c_int32, c_void_p, c_void_p, c_int64),
    "tfio_skip_records": (c_int64, *_DATA, c_int64, c_int64, POINTER(c_int64)),
    "tfio_find_header": (c_int64, *_DATA, c_int64),
    "tfio_decoder_new": (c_void_p, c_int64, c_uint64),
    "tfio_decoder_free": (None, c_void_p),
    "tfio_decoder_select": (
        *(c_void_p, c_void_p, c_char_p, c_int64, c_int32, c_int32, c_int32),
        *(c_void_p, c_char_p, c_int64),
    ),
    "tfio_decoder_add": (c_int64, c_void_p, c_void_p, c_void_p, c_void_p, c_int64),
    "tfio_decoder_take": (c_int32, c_void_p, c_void_p, c_int64),
    "tfio_encode_examples": (c_int64, c_void_p, c_int64, c_int64, c_void_p, c_int64, *_DATA),
}


@functools.cache
def library_if_built() -> ctypes.CDLL | None:
    path = Path(__file__).parent / "examples" / "libtfio_examples.so"
    if not path.exists():
        return None
    loaded = ctypes.CDLL(str(path))
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def library() -> ctypes.CDLL:
    if loaded := library_if_built():
        return loaded
    raise FailedPreconditionError(
        "this tfio was built without its C code; install a wheel, or build it with a C compiler"
    )


def pointer_to(data: Bytes) -> Any:
    """An argument for the address of `data`, which keeps it alive. Nothing is copied."""
    if isinstance(data, bytes):
        return data
    view = memoryview(data)
    if not view:
        return b""
    if not view.readonly:
        return ctypes.byref(ctypes.c_char.from_buffer(view))
    if isinstance(view.obj, bytes) and len(view.obj) == len(view):
        return view.obj
    import numpy  # ctypes takes no other read-only memory.

    return numpy.frombuffer(view, numpy.uint8).ctypes
