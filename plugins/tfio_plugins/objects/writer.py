"""Streams an object up in parallel parts, within the transfer budget."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fastcrc import crc32

import tfio
from tfio.plugin import (
    Checksum,
    Task,
    WritableFile,
    borrow,
    clock,
    count_transfer,
    current_concurrency,
    retry,
    submit,
    try_borrow,
    verify_stream,
)
from tfio_plugins.objects.commits import Superseded, noticing_a_rival, put_whole
from tfio_plugins.objects.probes import UPLOADS, Outcome, Probes
from tfio_plugins.objects.records import Expect, Object, Write, is_strict
from tfio_plugins.objects.rights import Right, needing
from tfio_plugins.objects.store import CLEANUP_SECONDS, Store, implements
from tfio_plugins.objects.upload import Upload

FIRST_PART_BYTES = 8 << 20
EQUAL_PARTS = Upload.equal_part_count
_LARGEST_PART_BYTES = 4000 << 20
_SMALL_BUFFER_BYTES = 64 << 10
_POLL_SECONDS = 0.01


def part_size(number: int, first: int = FIRST_PART_BYTES) -> int:
    """Equal at first, as R2 demands. Then doubling, so that S3's 10,000 parts hold 5 TiB."""
    doublings = max(0, -((EQUAL_PARTS - number) // 300))
    return max(first, min(first << doublings, _LARGEST_PART_BYTES))


def pieces(store: Store, source: Object, offset: int = 0) -> Iterator[memoryview]:
    """An object's bytes, for when the server won't reuse them. Each lasts until the next.

    They will be sent under a new checksum, so a whole object is checked against its old one.
    """
    found = _download(store, source, offset)
    crc32c = source.crc32c
    expected = source.checksum if crc32c is None else Checksum("crc32c", crc32c.to_bytes(4))
    return verify_stream(found, source.size, expected) if expected and not offset else found


def _download(store: Store, source: Object, offset: int) -> Iterator[memoryview]:
    buffer = borrow(min(source.size - offset, FIRST_PART_BYTES))
    while offset < source.size:
        wanted = [buffer[: source.size - offset]]
        count = retry(partial(store.read_into, source, offset, wanted), store.scope)
        count_transfer(read=count, written=count)
        offset += count
        yield buffer[:count]


def copy_through(origin: Store, source: Object, destination: Store, write: Write) -> None:
    """Copy `source` by way of this process, keeping its attributes. It is for `Store.copy`."""
    writer = ObjectWriter(destination, replace(write, attributes=origin.attributes_of(source)))
    try:
        for piece in pieces(origin, source):
            writer.append(piece)
    except BaseException:
        with contextlib.suppress(tfio.Error):  # The first failure is the one to report.
            writer.abort()
        raise
    writer.close()


class ObjectWriter(WritableFile):
    def __init__(
        self,
        store: Store,
        write: Write,
        existing: Object | None = None,
        if_taken: Exception | None = None,
    ) -> None:
        """With `existing`, append to it. `if_taken` is the error for a name that the credentials
        could not look at, should it prove taken."""
        self._store, self._probes = store, Probes(store)
        self._if_taken = if_taken
        self._overwrites = write.replaces is Expect.ANYTHING
        self._write = write
        self._has_parts = implements(type(store), "start_upload")
        self._part_bytes = (
            (store.part_bytes or FIRST_PART_BYTES) if self._has_parts else sys.maxsize
        )
        self._base = existing  # Published content that the next publication starts with.
        self._position = existing.size if existing else 0
        self._crc32c = existing.crc32c if existing else 0
        self._published = existing is not None
        self._upload: Upload | None = None
        self._parts = 0
        self._in_flight: list[Task[None]] = []
        self._buffer = memoryview(b"")
        self._filled = 0

    def tell(self) -> int:
        return self._position

    def note_origin(self, version: str) -> None:
        self._write = replace(self._write, origin=version)

    def append(self, data: memoryview) -> None:
        if not data:
            return
        try:  # This is called for every record, and a context manager is slow.
            if self._published and self._base and not self._store.can_extend(self._base):
                self._download_base(self._base)
            self._published = False
            self._position += len(data)
            if self._crc32c is not None:
                self._crc32c = crc32.iscsi(data, self._crc32c)
            self._take(data)
        except tfio.PermissionDeniedError:
            with self._needing_rights():
                raise

    def _needing_rights(self) -> contextlib.AbstractContextManager[None]:
        continues = isinstance(self._write.replaces, Object)
        return needing(self._store, *([Right.READ] if continues else []), Right.WRITE)

    def _download_base(self, base: Object) -> None:
        self._base, self._crc32c = None, 0
        for piece in pieces(self._store, base):
            self._crc32c = crc32.iscsi(piece, self._crc32c)
            self._take(piece)

    def _take(self, data: memoryview) -> None:
        while data:
            if self._filled == len(self._buffer):
                self._make_room(len(data))
            piece = data[: len(self._buffer) - self._filled]
            self._buffer[self._filled : self._filled + len(piece)] = piece
            self._filled += len(piece)
            data = data[len(piece) :]

    def _make_room(self, incoming: int) -> None:
        if self._filled >= self._part_bytes:
            if self._upload is None:
                self._begin_upload(more_follows=True)  # This can refill the buffer.
            else:
                self._send_part()
                self._buffer = self._next_buffer(part_size(self._parts + 1, self._part_bytes))
            return
        # Most files are small, so the first buffer grows to a part's size only if need be.
        wanted = max(_SMALL_BUFFER_BYTES, 2 * self._filled, self._filled + incoming)
        larger = borrow(min(wanted, self._part_bytes))
        larger[: self._filled] = self._buffer
        self._buffer = larger

    def _next_buffer(self, size: int) -> memoryview:
        assert self._upload is not None
        while count := self._count_in_flight():
            most = min(current_concurrency(self._store.scope), self._upload.most_in_flight)
            if count < most and (buffer := try_borrow(size)):
                return buffer
            oldest = self._in_flight[0]
            oldest.wait(_POLL_SECONDS)  # Briefly, so that a slow part does not hold up the rest.
            oldest.run()  # In case no worker is free.
        return borrow(size)

    def _count_in_flight(self) -> int:
        """Forget the parts that have arrived. If one has failed, raise the earliest failure."""
        ended = [task for task in self._in_flight if task.done()]
        if any(task.failed() for task in ended):
            for task in self._in_flight:
                task.result()
        self._in_flight = [task for task in self._in_flight if task not in ended]
        return len(self._in_flight)

    def _begin_upload(self, *, more_follows: bool) -> None:
        if is_strict(self._write):  # It runs while the parts travel.
            self._probes.start(self._write.key, self._must_be_absent(), UPLOADS)
        self._upload = self._store.start_upload(self._write)
        base = self._base
        if base is None or not self._store.equal_parts:
            self._parts = self._upload.begin(base)
            return
        count = Upload.copy_part_count(base.size)
        step = base.size // count
        # A few large copies will do if just one part follows, which is no larger than they are.
        one_follows = not more_follows and self._filled + count <= min(step, self._part_bytes)
        if not one_follows and base.size <= EQUAL_PARTS * self._part_bytes:
            step = self._part_bytes
        self._parts = self._upload.begin_in_parts(base, step)
        if (reused := self._parts * step) < base.size:
            held, self._buffer, self._filled = self._buffer[: self._filled], memoryview(b""), 0
            for piece in pieces(self._store, base, reused):
                self._take(piece)
            self._take(held)

    def _send_part(self) -> None:
        assert self._upload is not None
        self._parts += 1
        part, self._buffer = self._buffer[: self._filled], memoryview(b"")
        self._filled = 0
        self._in_flight.append(submit(partial(self._upload.put_part, self._parts, part)))

    def sync(self) -> None:
        self._publish(closing=False)

    def _must_be_absent(self) -> bool:
        return self._write.replaces is Expect.NOTHING

    def _publish(self, *, closing: bool) -> None:
        if_taken, self._if_taken = self._if_taken, None
        try:
            with self._needing_rights():
                self._commit(closing)
        except tfio.AbortedError as error:
            if if_taken:
                raise if_taken from error
            raise
        except tfio.PermissionDeniedError:
            # On S3, naming the version of the last sync needs permission to read. While all the
            # bytes are still here, mode w can do without.
            synced = isinstance(self._write.replaces, Object)
            if not (self._overwrites and synced) or self._base or self._upload:
                raise
        else:
            return
        self._write = replace(self._write, replaces=Expect.ANYTHING)
        self._publish(closing=closing)

    def _commit(self, closing: bool) -> None:
        if self._published:
            return
        key = self._write.key
        # Where only an object made of parts can be extended, one that is synced is made of parts.
        in_parts = self._base or (self._filled and self._store.extends_only_parts and not closing)
        if self._upload is None and not in_parts:
            version = self._put(self._buffer[: self._filled])
        else:
            version = self._complete_upload()
        self._published = True
        self._base = Object(
            key, self._position, 0, version, write_id=self._write.id, crc32c=self._crc32c
        )
        self._write = Write(key, replaces=self._base, attributes=self._write.attributes)
        if self._filled and (self._position < self._store.smallest_base or not self._has_parts):
            self._base = None  # It can't be extended server-side, and is still here to send again.
        else:
            self._buffer, self._filled = memoryview(b""), 0

    def _put(self, data: memoryview) -> str:
        store, write = self._store, self._write
        if is_strict(write) and data and self._has_parts:  # Garage takes no empty part.
            outcome = self._probes.wait(write.key, self._must_be_absent(), "writes")
            if outcome is Outcome.IGNORED:
                # Garage ends an upload when another write takes its key, so that even a program
                # that takes no lock stops this one.
                self._upload = store.start_upload(write)
                with noticing_a_rival(store, write):
                    self._upload.begin(None)
                    self._upload.put_part(1, data)
                    version = self._upload.complete(crc32.iscsi(data))
                self._upload = None
                return version
        return put_whole(store, write, data)

    def _complete_upload(self) -> str:
        if self._upload is None:
            self._begin_upload(more_follows=False)
        self._send_part()
        assert self._upload is not None
        with noticing_a_rival(self._store, self._write):
            for task in self._in_flight:
                task.result()
            self._in_flight.clear()
            version = self._upload.complete(self._crc32c)
        self._upload = None
        return version

    def close(self) -> None:
        try:
            with contextlib.suppress(Superseded):
                self._publish(closing=True)
        finally:
            with contextlib.suppress(tfio.Error):  # The outcome of the write is what matters.
                self.abort()

    def abort(self) -> None:
        # A part that landed after the abort would stay, invisible and billed.
        for task in self._in_flight:
            task.cancel()
        give_up_at = clock().monotonic() + CLEANUP_SECONDS
        while self._in_flight:
            self._in_flight.pop().wait(max(0.0, give_up_at - clock().monotonic()))
        upload, self._upload, self._buffer = self._upload, None, memoryview(b"")
        if not self._overwrites:
            self._probes.finish()
        if upload:
            upload.abort()
