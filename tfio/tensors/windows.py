"""Which stored bytes to fetch for a box of a tensor, and how to check them."""

from __future__ import annotations

import numpy

from tfio.core.checksum import as_checksum
from tfio.core.errors import DataLossError
from tfio.formats import dtypes, payloads
from tfio.formats.block_crcs import BLOCK_BYTES, CRC_BYTES
from tfio.formats.checksum import crc32c, mask, unmask
from tfio.formats.entry import TensorEntry, Window
from tfio.io.read.ranges import REMOTE_GAP
from tfio.io.read.running_checksum import RunningChecksum
from tfio.tensors import boxes
from tfio.tensors.boxes import Box

# So much more is fetched, if that lets the checksum of the whole tensor cover a box.
MOST_EXTRA_BYTES = 2 * BLOCK_BYTES


def is_fetched_whole(entry: TensorEntry, box: Box | None) -> bool:
    """Whether the box has some of every row, and the rows are too short to skip the rest."""
    return box is None or (len(box[0]) == entry.shape[0] and entry.size <= len(box[0]) * REMOTE_GAP)


def windows_for(part: TensorEntry, box: Box, alignment: int, verify: bool) -> list[Window]:
    """In order. No two share one of the tensor's blocks, or of the file's of `alignment` bytes."""
    checksum = part.checksum if verify else None
    everything = [Window(part.offset, part.size, checksum)]
    if is_fetched_whole(part, box):
        return everything
    # Local files too: each window costs as much time in Python as copying such a gap does.
    starts, stops = boxes.extents(box, part.shape, dtypes.WIDTHS[part.dtype], REMOTE_GAP)
    blocks = None if checksum is None else part.blocks
    if blocks:
        starts = starts - starts % blocks.block_bytes
        stops = numpy.minimum(stops + -stops % blocks.block_bytes, part.size)
    elif checksum is not None:
        has_every_row = len(box[0]) == part.shape[0]
        if has_every_row or part.size - (stops - starts).sum() <= MOST_EXTRA_BYTES:
            return everything
    ends, nexts = part.offset + stops[:-1], part.offset + starts[1:]
    is_near = (nexts - ends <= REMOTE_GAP) | ((ends - 1) // alignment == nexts // alignment)
    starts, stops = boxes.joined(starts, stops, is_near)
    runs = zip(starts.tolist(), stops.tolist(), strict=True)
    if not blocks:
        return [Window(part.offset + start, stop - start, None) for start, stop in runs]
    return [
        Window(part.offset + start, stop - start, mask(blocks.up_to(stop)), blocks.up_to(start))
        for start, stop in runs
    ]


class WindowCheck:
    """Checks a window that arrives in this many steps, in any order and on any threads."""

    def __init__(self, window: Window, steps: int) -> None:
        self._window, self._tickets = window, list(range(steps))
        self._running = None
        if steps > 1 and window.checksum is not None:
            expected = as_checksum(unmask(window.checksum))
            self._running = RunningChecksum(window.size, lambda: expected, window.offset)

    def add(self, offset: int, data: memoryview) -> None:
        """The last call raises `DataLossError` if any step was damaged."""
        window, running = self._window, self._running
        if not running:
            if window.checksum is not None:
                payloads.check(crc32c(data, window.crc_before), window)
            return
        # To continue from a CRC is the same as to XOR it into the first four bytes.
        before = window.crc_before if offset == window.offset else 0
        head = data[:CRC_BYTES]
        start = (int.from_bytes(head, "little") ^ before).to_bytes(len(head), "little")
        running.add(offset, [start, data[CRC_BYTES:]])
        if self._tickets.pop() == 0 and not (
            running.is_complete() and running.matches(lambda *_: ())
        ):
            where = f"the {window.size:,} bytes at offset {window.offset:,}"
            raise DataLossError(f"{where} do not match their checksum")
