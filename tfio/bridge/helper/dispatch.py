"""Turns the shim's requests into calls of `Operations`, and keeps the table of open files."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import logging
import os
import pickle
import secrets
import socket
from collections.abc import Mapping
from typing import TypeVar

from tfio.bridge.helper import loads, state
from tfio.bridge.helper.growing_reader import is_event_file
from tfio.bridge.helper.operations import CALLER, OpenReader, OpenWriter, Operations, initial_size
from tfio.bridge.helper.wire import Connection, Disconnected, Op, Reply, Request, join_names
from tfio.core import uri as uris
from tfio.core.defaults import ABSENT
from tfio.core.errors import AbortedError, FailedPreconditionError, as_error
from tfio.io.read.block_cache import flush_caches
from tfio.io.runtime.pool import run_all, submit
from tfio.io.write.writer import Mode
from tfio.writing import markers

T = TypeVar("T")
_WRITES = {Op.OPEN_WRITE, Op.OPEN_APPEND, Op.FLUSH, Op.SYNC, Op.CLOSE, Op.DROP, Op.RENAME, Op.COPY}
_WRITES |= {Op.DELETE_FILE, Op.DELETE_TREE}
_log = logging.getLogger("tfio")


class Dispatch:
    def __init__(self, operations: Operations) -> None:
        self._operations = operations
        self._program = state.Program()
        self._readers: dict[int, OpenReader] = {}
        self._writers: dict[int, OpenWriter] = {}
        self._handles = itertools.count(1)
        # The shim reads this word to learn whether it may copy from this process's memory.
        self._probe = ctypes.c_int64(secrets.randbits(63))

    def serve(self, stream: socket.socket) -> None:
        """Answer the requests on one connection until it closes."""
        connection = Connection(stream)
        with stream, contextlib.suppress(Disconnected):
            while True:
                self._answer(connection, connection.receive())

    def _answer(self, connection: Connection, request: Request) -> None:
        if request.op is Op.RELEASE:
            self._release(request.handle)
            return
        reply = None
        try:
            reply = self.perform(request) or Reply()
            connection.reply(request, reply)
        except Disconnected:
            if reply and request.op in (Op.OPEN_READ, Op.OPEN_WRITE, Op.OPEN_APPEND):
                self._release(reply.values[0])
            raise
        except Exception as cause:
            error = as_error(cause)
            if error.code not in ABSENT or request.op is Op.DROP:
                _log_if_swallowed(request, str(error))
            connection.fail(error)

    def perform(self, request: Request) -> Reply | None:
        operations, op, uri = self._operations, request.op, request.uri
        if not request.handle and op not in (Op.SET_UP, Op.INVOKE, Op.FINISH):
            self._program.require_loaded()
            CALLER.set(request.offset)
        if op in _WRITES:
            loads.note_write(request.offset)
        match op:
            case Op.READ:
                reader = _open_file(self._readers, request)
                return Reply(pieces=reader.views(request.offset, request.count))
            case Op.READER_SIZE:
                return Reply((_open_file(self._readers, request).measure(), 0, 0))
            case Op.APPEND | Op.FLUSH | Op.SYNC | Op.CLOSE | Op.DROP:
                self._write(request)
            case Op.OPEN_READ:
                return self._open_read(uri, request.second_text, request.count - 1)
            case Op.OPEN_WRITE | Op.OPEN_APPEND:
                return self._open_write(uri, "a" if op is Op.OPEN_APPEND else "w")
            case Op.EXISTS | Op.STAT | Op.LIST | Op.GLOB:
                return operations.look_up(op, uri)
            case Op.CREATE_DIR | Op.CREATE_DIRS:
                operations.create_dir(uri, parents=op is Op.CREATE_DIRS)
            case Op.DELETE_FILE | Op.DELETE_DIR | Op.DELETE_TREE:
                operations.delete(op, uri)
            case Op.RENAME | Op.COPY:
                operations.transfer(uri, request.second_text, move=op is Op.RENAME)
            case Op.FLUSH_CACHES:
                flush_caches()
            case Op.SET_UP:
                self._program.set_up(request.count, request.first, request.second)
                return Reply((os.getpid(), ctypes.addressof(self._probe), self._probe.value))
            case Op.INVOKE:
                return Reply(body=_invoke(request.second))
            case Op.FINISH:
                operations.finish()
                self.finish()
        return None

    def _open_read(self, uri: str, expected_version: str, expected_size: int) -> Reply:
        """`expected_size` is what TensorFlow was told just before, or -1."""
        file = self._operations.open_read(uri)
        size, version = file.identity()[0], repr(file.identity())
        if expected_version not in ("", version):
            raise AbortedError("the file was replaced after it was opened", uri)
        if expected_size >= 0 and file.measure() != expected_size and not is_event_file(uri):
            raise AbortedError("the file was replaced after its size was read", uri)
        self._readers[handle := next(self._handles)] = file
        return Reply((handle, size, 0), join_names([_printable(uri), version]))

    def _open_write(self, uri: str, mode: Mode) -> Reply:
        writer = self._operations.open_write(uri, mode)
        size = initial_size(writer, mode)
        self._writers[handle := next(self._handles)] = writer
        return Reply((handle, size, 0), join_names([_printable(uri)]))

    def _write(self, request: Request) -> None:
        writer = _open_file(self._writers, request)
        writer.append(request.second)
        if request.op is Op.FLUSH:
            writer.flush()
        elif request.op is Op.SYNC:
            writer.sync()
        elif request.op is not Op.APPEND:
            writer.close()
            self._writers.pop(request.handle, None)

    def _release(self, handle: int) -> None:
        """Close a reader or abort a writer, without keeping the connection waiting."""
        self._readers.pop(handle, None)
        if writer := self._writers.pop(handle, None):
            submit(writer.abort)

    def finish(self) -> None:
        """TensorFlow's process is ending: publish what it had synced, and discard the rest."""
        run_all(lambda writer: writer.abort(), list(self._writers.values()))


def _open_file(table: Mapping[int, T], request: Request) -> T:
    if (file := table.get(request.handle)) is None:
        raise FailedPreconditionError("the file is closed")
    return file


def _printable(uri: str) -> str:
    return repr(uris.hide_secrets(uri))[1:-1]


def _invoke(request: memoryview) -> bytes:
    try:
        return pickle.dumps((pickle.loads(request)(), None))
    except Exception as error:
        return pickle.dumps((None, as_error(error)))


def _log_if_swallowed(request: Request, error: str) -> None:
    """Some failures never reach the program, so the log is the only place for them."""
    if request.op is Op.DROP:
        _log.error("a file that was never closed could not be written: %r", error)
    elif request.op in (Op.LIST, Op.GLOB):
        _log.error("a listing failed, which TensorFlow may take for an empty one: %r", error)
    elif request.op is Op.STAT or markers.is_pointer(request.uri):
        _log.error("a lookup failed, which TensorFlow may take for absence: %r", error)
