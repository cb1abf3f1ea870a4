"""Memory for transfers, and the one budget that read-ahead and uploads share."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Sequence

from tfio.core.errors import ResourceExhaustedError
from tfio.core.settings import TRANSFER_BYTES
from tfio.io.runtime.context import current_context

_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
DISCARDED = memoryview(bytearray(128 << 10))  # Any thread reads unwanted bytes into it.


def _padding(storage: bytearray | mmap.mmap, alignment: int) -> int:
    return -ctypes.addressof(ctypes.c_char.from_buffer(storage)) % alignment


def allocate(size: int) -> memoryview:
    """Writable, 64-byte aligned memory. Large pieces get huge pages, which fault far less."""
    try:
        if size < _HUGE_PAGE:
            storage = bytearray(size + _ALIGNMENT)
            start = _padding(storage, _ALIGNMENT)
            return memoryview(storage)[start : start + size]
        pages = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError, MemoryError) as error:
        raise ResourceExhaustedError(f"can't allocate {size:,} bytes of memory") from error
    # Only whole huge pages of the view, so that its tail can't cost 2 MiB.
    start = _padding(pages, _HUGE_PAGE)
    with contextlib.suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE, start, size - size % _HUGE_PAGE)
    return memoryview(pages)[start : start + size]


def transfer_budget() -> int:
    return TRANSFER_BYTES.value()


class _Lender:
    """Lends buffers, and takes each back when its last view is gone, so none is reused early."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()  # Buffers come back from the collector, at any point.
        self._spare: list[memoryview] = []
        self.lent = 0

    def lend(self, size: int, *, always: bool) -> memoryview | None:
        capacity = _round_up(size)
        budget = transfer_budget()
        with self._lock:
            if not always and self.lent + capacity > budget:
                return None
            self.lent += capacity
            match = next((i for i, b in enumerate(self._spare) if len(b) == capacity), None)
            storage = None if match is None else self._spare.pop(match)
            while self._spare and self.lent + sum(map(len, self._spare)) > budget:
                del self._spare[0]
        storage = allocate(capacity) if storage is None else storage
        owner = (ctypes.c_char * capacity).from_buffer(storage)
        weakref.finalize(owner, self._take_back, storage).atexit = False
        return memoryview(owner).cast("B")[:size]

    def _take_back(self, storage: memoryview) -> None:
        if self._pid != os.getpid():
            return  # Lent before a fork.
        with self._lock:
            self.lent -= len(storage)
            if self.lent:
                self._spare.append(storage)
            else:
                self._spare.clear()  # An idle process holds nothing.


def _round_up(size: int) -> int:
    """Few distinct capacities, so that buffers can be reused."""
    if size > _HUGE_PAGE:
        return -(-size // _HUGE_PAGE) * _HUGE_PAGE
    return 1 << max(size - 1, 4095).bit_length()


class _ScratchLender(_Lender):
    """Its buffers are counted apart."""


def try_borrow(size: int) -> memoryview | None:
    """Like `borrow`, but return None if the budget has no room. Use it for optional work."""
    return current_context().shared(_Lender).lend(size, always=False)


def borrow(size: int) -> memoryview:
    """Return a writable buffer of `size` bytes, which may hold old data.

    It counts towards the `transfer_bytes` budget until its last view is dropped, and is given
    even if the budget is used up.

    Raises:
        ResourceExhaustedError: The system is out of memory.
    """
    buffer = current_context().shared(_Lender).lend(size, always=True)
    assert buffer is not None
    return buffer


def scratch(size: int) -> memoryview:
    """A reused buffer for the length of one request. Read-ahead does not shrink to pay for it."""
    buffer = current_context().shared(_ScratchLender).lend(size, always=True)
    assert buffer is not None
    return buffer


def address_of(buffer: memoryview) -> int:
    """Where a writable buffer, which is not empty, lies."""
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def _copy_bytes(target: memoryview, source: memoryview) -> None:
    """`target[:] = source` for writable buffers, without the GIL if they are large."""
    if len(target) == len(source) > 64 << 10:
        ctypes.memmove(address_of(target), address_of(source), len(target))
    else:
        target[:] = source


def scatter(data: memoryview, buffers: Sequence[memoryview]) -> None:
    """Copy `data` into consecutive buffers, until either ends."""
    for buffer in buffers:
        piece, data = data[: len(buffer)], data[len(buffer) :]
        _copy_bytes(buffer[: len(piece)], piece)


def borrowed_bytes() -> int:
    return current_context().shared(_Lender).lent
