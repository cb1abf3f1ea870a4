"""Fills many buffers from a socket in a few calls, without the GIL.

A thread that comes back from moving megabytes finds the interpreter gone from the processor's
caches, so each trip through it costs many times what it would in a loop.
"""

from __future__ import annotations

import array
import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ENDED = -1
_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t


class _State(ctypes.Structure):
    _fields_ = (
        ("buffers", _POINTER),
        ("buffer_count", _SIZE),
        ("head", ctypes.c_char_p),
        ("head_size", _SIZE),
        ("fd", ctypes.c_int),
        ("openssl", _POINTER),
        ("ssl", _POINTER),
        ("error", ctypes.c_int),
    )


@functools.cache
def library() -> tuple[Any, Any] | None:
    """The functions of fill.c, or None if tfio was built without a compiler."""
    path = Path(__file__).with_name("libtfio_fill.so")
    if not path.exists():
        return None
    step = ctypes.CDLL(str(path)).tfio_fill
    step.restype = ctypes.c_ssize_t
    return step, ctypes.PyDLL(str(path)).tfio_unread  # Too brief to give up the GIL for.


class Fill:
    """Puts `head` into the buffers, which must be longer, and then what the socket receives.

    `tls` is the addresses of OpenSSL's functions and of the socket's SSL. It needs the `library`.
    """

    def __init__(
        self, fd: int, buffers: Sequence[memoryview], head: bytes, tls: tuple[int, ...]
    ) -> None:
        functions = library()
        assert functions
        self._step, self._unread = functions
        self._exports = []  # They keep the memory where it is.
        extents: list[int] = []
        for buffer in filter(len, buffers):
            self._exports.append(start := ctypes.c_char.from_buffer(buffer))
            extents += ctypes.addressof(start), len(buffer)
        self._extents = array.array("L", extents)  # Of struct iovec.
        address = self._extents.buffer_info()[0]
        self._state = _State(address, len(self._exports), head, len(head), fd, *tls)
        self._reference = ctypes.byref(self._state)

    def step(self, flowing_seconds: float) -> int:
        """How much arrives in a moment, which may be nothing, or `ENDED`. `head` is not counted.

        While bytes arrive quickly, it goes on for up to `flowing_seconds`.
        """
        return self._step(self._reference, int(flowing_seconds * 1000))  # type: ignore[no-any-return]

    def unread(self) -> int:
        """The bytes in the socket's queue."""
        return self._unread(self._reference)  # type: ignore[no-any-return]

    @property
    def errno(self) -> int:
        """Why it has `ENDED`, or 0 if the socket's next read will say."""
        return int(self._state.error)
