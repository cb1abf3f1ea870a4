"""Lends a TLS connection to `Fill`, which decrypts whole buffers without the GIL.

Python's ssl module returns one 16 KiB record a call, and many threads doing that spend their time
handing the GIL around. The handshake, the verification and every error stay with that module.
"""

from __future__ import annotations

import _ssl
import ctypes
import functools
import socket
import ssl
import sys
import weakref
from typing import NoReturn

from tfio.plugin import HOST_SETTINGS, Setting
from tfio_plugins.web import fill

_POINTER = ctypes.c_void_p
_READ_AHEAD_BYTES = 64 << 10  # OpenSSL moves what is left of this for every record.
# CPython's private _ssl._SSLSocket is an object header followed by these.
_Fields = _POINTER * 3  # A weak reference to the socket, OpenSSL's SSL*, and the context.
_FIELDS_OFFSET = object.__basicsize__


@functools.cache
def _openssl() -> tuple[ctypes.Array[_POINTER], ctypes.CDLL]:
    openssl = ctypes.CDLL(_ssl.__file__)
    functions = (openssl.SSL_read, openssl.SSL_get_error, openssl.ERR_clear_error)
    openssl.SSL_get_fd.argtypes = [_POINTER]
    openssl.SSL_set_read_ahead.argtypes = [_POINTER, ctypes.c_int]
    openssl.SSL_set_default_read_buffer_len.argtypes = [_POINTER, ctypes.c_size_t]
    return (_POINTER * 3)(*(ctypes.cast(f, _POINTER) for f in functions)), openssl


def _borrow_ssl(connection: ssl.SSLSocket) -> int | None:
    """The socket's SSL*. It is followed only if the fields on both sides of it are as expected."""
    owner = getattr(connection, "_sslobj", None)
    kind = type(owner)
    if kind.__module__ != "_ssl" or kind.__basicsize__ < _FIELDS_OFFSET + ctypes.sizeof(_Fields):
        return None
    reference, pointer, context = _Fields.from_address(id(owner) + _FIELDS_OFFSET)
    if reference not in [id(known) for known in weakref.getweakrefs(connection)]:
        return None
    if context != id(connection.context) or not pointer:
        return None
    return int(pointer) if _openssl()[1].SSL_get_fd(pointer) == connection.fileno() else None


def obstacle() -> str | None:
    """Why this process can't use the loop, or None if it can."""
    if sys.implementation.name != "cpython":
        return "it needs CPython"
    if not hasattr(_ssl, "__file__"):
        return "this Python has OpenSSL built in, as uv's do"
    if ssl.SSLContext.sslsocket_class.__module__ != "ssl":
        return "a library such as gevent has replaced Python's sockets"
    if not fill.library():
        return "tfio was built without a C compiler"
    try:
        _openssl()
    except (OSError, AttributeError) as error:
        return f"a library is missing: {error}"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    near, far = socket.socketpair()
    with far, context.wrap_socket(near, False, False, server_hostname="localhost") as probe:
        return None if _borrow_ssl(probe) else "this Python's ssl module failed the self-check"


class FillingSocket(ssl.SSLSocket):
    """For `SSLContext.sslsocket_class`, where there is no `obstacle`. It needs a timeout."""

    borrowed: tuple[int, int] | None = None  # The `tls` of a `Fill`.

    def do_handshake(self, block: bool = False) -> None:
        if pointer := _borrow_ssl(self):
            self._owner = self._sslobj  # type: ignore[attr-defined]  # Keeps the SSL* alive.
            self._functions, openssl = _openssl()
            openssl.SSL_set_default_read_buffer_len(pointer, _READ_AHEAD_BYTES)
            openssl.SSL_set_read_ahead(pointer, 1)
            self.borrowed = ctypes.addressof(self._functions), pointer
        super().do_handshake(block)


class _Status(Setting[str | None]):
    """A line of `tfio config` that is found out rather than set."""

    def lookup(self, uri: str = "") -> tuple[str, str]:
        enabled, source = HOST_SETTINGS["native_tls"].lookup(uri)
        reason = obstacle() if enabled else f"native_tls is turned off by {source}"
        return ("inactive", reason) if reason else ("active", "self-check")


def _read_only(_text: str) -> NoReturn:
    raise ValueError("it only reports; set native_tls")


NATIVE_TLS_STATUS = _Status("native_tls_status", _read_only, None)
