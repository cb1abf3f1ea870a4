"""Sockets for http.client that move large bodies with few trips through the interpreter.

Every call waits only briefly, and `Transfer` keeps the time. The kernel's own timeouts would not
do: a signal restarts them, and gevent bypasses them.
"""

from __future__ import annotations

import contextlib
import fcntl
import io
import os
import select
import socket
import ssl
import struct
import termios
import time
from collections.abc import Sequence
from typing import Any

from urllib3.util.ssltransport import SSLTransport

from tfio.plugin import Transfer
from tfio_plugins.web.fill import ENDED, Fill, library
from tfio_plugins.web.tls_fill import FillingSocket

HEADER_BUFFER = 32 << 10
_TLS_RECORD_BYTES = 16 << 10
_TLS_WRITE_BYTES = 256 << 10
_NESTED_WRITE_SECONDS = 30.0


def cut_short() -> OSError:
    return ConnectionResetError("the reply broke off")


class Channel:
    """What http.client needs of a socket. It serves one `Transfer` at a time."""

    _native: tuple[int, ...] | None = None  # The `tls` of a `Fill`, if one can read this socket.

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._users = 1  # http.client may close the connection while a body is still being read.
        self._closed = False

    def begin(self, transfer: Transfer) -> None:
        self.transfer = transfer
        self.in_body = False
        self.failure: OSError | None = None
        self.upload_cut = False
        self._early_reply = b""

    def sendall(self, data: bytes | memoryview) -> None:
        """Stops if the server refuses the upload before its end. The reply then says why."""
        view = memoryview(data)
        while view and not self.upload_cut:
            self._check()
            try:
                count = self._send(view)
            except (ConnectionError, ssl.SSLError):
                self.upload_cut = True
                return
            self.transfer.sent += count or 0
            view = view[count:]
            if count is None and self._is_ready(select.POLLIN, 0):
                self._take_early_reply()

    def _take_early_reply(self) -> None:
        buffer = memoryview(bytearray(HEADER_BUFFER))
        if (count := self._receive(buffer, fill=False)) is not None:
            self._early_reply += buffer[:count]
            self.upload_cut = not count or buffer[9] != ord("1")  # "HTTP/1.1 100" is no refusal.

    def receive(self, buffer: memoryview, *, fill: bool) -> int:
        if early := self._early_reply[: len(buffer)]:
            buffer[: len(early)], self._early_reply = early, self._early_reply[len(early) :]
            return len(early)
        while True:
            self._check()
            if (count := self._receive(buffer, fill=fill)) is not None:
                self.transfer.received += count
                return count

    def can_fill(self, size: int) -> bool:
        return self._native is not None and size > HEADER_BUFFER and not self._early_reply

    def fill(self, head: bytes, buffers: Sequence[memoryview], size: int) -> int:
        """Put `head` and the body's next bytes into buffers of `size` bytes, and count them.

        It may stop early. Then either `failure` is set, or `receive` can go on.
        """
        assert self._native is not None
        transfer, total = self.transfer, len(head)
        fill = Fill(self.fileno(), buffers, head, self._native)
        try:
            while (count := fill.step(transfer.flowing_seconds)) != ENDED:
                total += count
                transfer.received += count
                if total == size:
                    break
                if transfer.is_check_due():
                    transfer.check(0, fill.unread())
            else:
                if fill.errno:
                    self.failure = OSError(fill.errno, os.strerror(fill.errno))
        except OSError as error:
            self.failure = error.with_traceback(None)
        finally:
            del fill  # Or a traceback would keep the caller from resizing or closing its memory.
        return total

    def _send(self, data: memoryview) -> int | None:
        """How much was sent, or None if nothing could be for a moment."""
        raise NotImplementedError

    def _receive(self, buffer: memoryview, *, fill: bool) -> int | None:
        """How much arrived, or None if nothing did for a moment."""
        raise NotImplementedError

    def _check(self) -> None:
        if self.transfer.is_check_due():
            self.transfer.check(self._queued(termios.TIOCOUTQ), self._queued(termios.FIONREAD))

    def _queued(self, queue: int) -> int:
        return int(struct.unpack("i", fcntl.ioctl(self.fileno(), queue, bytes(4)))[0])

    def _is_ready(self, event: int, seconds: float) -> bool:
        poller = select.poll()
        poller.register(self.fileno(), event)
        return bool(poller.poll(seconds * 1000))

    def fileno(self) -> int:
        return self._socket.fileno()

    def settimeout(self, _seconds: float | None) -> None:
        """urllib3's timeout covers connecting. After that, the transfer's applies."""

    def makefile(self, _mode: str) -> io.BufferedReader[_Input]:
        self._users += 1
        return io.BufferedReader(_Input(self), HEADER_BUFFER)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.release()

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            self._socket.close()


class _Input(io.RawIOBase):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        channel = self._channel
        if not channel.in_body:
            # http.client would take the end of the stream for the end of the headers.
            if count := channel.receive(buffer, fill=False):
                return count
            raise cut_short()
        if channel.failure:
            return 0
        try:
            # Anything larger than the buffer is the caller's own, and all of it is on its way.
            return channel.receive(buffer, fill=len(buffer) > HEADER_BUFFER)
        except OSError as error:
            # Raising would lose the count of what has arrived, which is where a retry resumes.
            channel.failure = error.with_traceback(None)
            return 0

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._channel.release()


class _PlainChannel(Channel):
    """Blocking, so that one call moves a whole buffer. A call starts only when it can move some."""

    def __init__(self, connected: socket.socket) -> None:
        super().__init__(connected)
        connected.settimeout(None)
        self._wait_seconds = 0.0
        if type(connected).__module__ == "socket" and library():  # Not gevent's, which must yield.
            self._native = ()

    def begin(self, transfer: Transfer) -> None:
        super().begin(transfer)
        if transfer.wait_seconds != self._wait_seconds:
            self._wait_seconds = transfer.wait_seconds
            interval = struct.pack("ll", 0, int(self._wait_seconds * 1e6))
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                self._socket.setsockopt(socket.SOL_SOCKET, option, interval)

    def _send(self, data: memoryview) -> int | None:
        if not self.transfer.sent or self._is_ready(select.POLLOUT, self.transfer.wait_seconds):
            with contextlib.suppress(BlockingIOError):
                return self._socket.send(data)
        return None

    def _receive(self, buffer: memoryview, *, fill: bool) -> int | None:
        if self._is_ready(select.POLLIN, self.transfer.wait_seconds):
            with contextlib.suppress(BlockingIOError):
                return self._socket.recv_into(buffer, 0, socket.MSG_WAITALL if fill else 0)
        return None


class _TlsChannel(Channel):
    _socket: ssl.SSLSocket

    def __init__(self, connected: socket.socket) -> None:
        super().__init__(connected)
        if isinstance(connected, FillingSocket):
            self._native = connected.borrowed

    def begin(self, transfer: Transfer) -> None:
        super().begin(transfer)
        self._socket.settimeout(transfer.wait_seconds)

    def _send(self, data: memoryview) -> int | None:
        try:
            return self._socket.send(data[:_TLS_WRITE_BYTES])
        except TimeoutError as error:
            if error.errno:  # The kernel has given up on the connection.
                raise
            return None

    def _receive(self, buffer: memoryview, *, fill: bool) -> int | None:
        if fill and self._native:
            count = Fill(self.fileno(), [buffer], b"", self._native).step(0)
            if count != ENDED:
                return count or None
        read: Any = self._socket.read  # Given a buffer, it returns a count.
        total, size = 0, len(buffer)
        ends_at = time.monotonic() + self.transfer.wait_seconds if fill else 0
        try:
            # A call gives one record, so this loop spares each the way through http.client.
            while count := read(size - total, buffer[total:]):
                total += count
                if total == size or time.monotonic() >= ends_at:
                    break
        except OSError as error:
            if isinstance(error, TimeoutError) and not error.errno:
                return total or None
            if not total:
                raise
            self.failure = error.with_traceback(None)
        return total


class _NestedTlsChannel(_TlsChannel):
    """TLS inside a proxy's TLS, where a write that timed out can't be resumed."""

    def _send(self, data: memoryview) -> int | None:
        if not self._is_ready(select.POLLOUT, self.transfer.wait_seconds):
            return None
        self._socket.settimeout(_NESTED_WRITE_SECONDS)
        try:
            return self._socket.send(data[:_TLS_RECORD_BYTES])
        finally:
            self._socket.settimeout(self.transfer.wait_seconds)


def channel_for(connected: socket.socket, *, tls: bool) -> Channel:
    if isinstance(connected, SSLTransport):
        return _NestedTlsChannel(connected)
    return _TlsChannel(connected) if tls else _PlainChannel(connected)
