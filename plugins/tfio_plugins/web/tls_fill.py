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
from types import SimpleNamespace
from typing import NoReturn

from tfio.plugin import HOST_SETTINGS, Setting
from tfio_plugins.web import fill
from tfio_plugins.web.symbols import hidden_functions

_POINTER = ctypes.c_void_p
_READ_AHEAD_BYTES = 64 << 10  # OpenSSL moves what is left of this for every record.
# CPython's private _ssl._SSLSocket is an object header followed by these.
_Fields = _POINTER * 3  # A weak reference to the socket, OpenSSL's SSL*, and the context.
_FIELDS_OFFSET = object.__basicsize__
_METHOD_WORDS = 4  # An SSL points to its SSL_METHOD within these, from OpenSSL 1.1.1 on.
_PROTOTYPES = {
    "TLS_client_method": ctypes.CFUNCTYPE(_POINTER),
    "SSL_get_fd": ctypes.CFUNCTYPE(ctypes.c_int, _POINTER),
    "SSL_set_read_ahead": ctypes.CFUNCTYPE(None, _POINTER, ctypes.c_int),
    "SSL_set_default_read_buffer_len": ctypes.CFUNCTYPE(None, _POINTER, ctypes.c_size_t),
}
_LOOP_FUNCTIONS = ("SSL_read", "SSL_get_error", "ERR_clear_error")  # fill.c's struct openssl.


def _addresses() -> dict[str, int]:
    """Of OpenSSL's functions in the file that holds `_ssl`, or else in the libraries it loads."""
    path = getattr(_ssl, "__file__", None)  # None if it is built into the interpreter.
    library, names = ctypes.CDLL(path), [*_PROTOTYPES, *_LOOP_FUNCTIONS]
    # Python never calls SSL_read. So a link-time optimiser, which may change how a hidden function
    # is called, would also have dropped that one.
    hidden = hidden_functions(library, "PyInit__ssl" if path else "Py_GetVersion", names)
    return hidden or {name: ctypes.cast(library[name], _POINTER).value or 0 for name in names}


@functools.cache
def _openssl() -> tuple[ctypes.Array[_POINTER], SimpleNamespace]:
    addresses = _addresses()
    functions = {name: prototype(addresses[name]) for name, prototype in _PROTOTYPES.items()}
    loop = (_POINTER * len(_LOOP_FUNCTIONS))(*(addresses[name] for name in _LOOP_FUNCTIONS))
    return loop, SimpleNamespace(**functions)


def _borrow_ssl(connection: ssl.SSLSocket) -> int | None:
    """The SSL* of a client's socket before its handshake, if `_openssl` can work on it."""
    owner = getattr(connection, "_sslobj", None)
    kind = type(owner)
    if kind.__module__ != "_ssl" or kind.__basicsize__ < _FIELDS_OFFSET + ctypes.sizeof(_Fields):
        return None
    # The pointer is followed only if the fields on both sides of it are as expected.
    reference, pointer, context = _Fields.from_address(id(owner) + _FIELDS_OFFSET)
    if reference not in [id(known) for known in weakref.getweakrefs(connection)]:
        return None
    if context != id(connection.context) or not pointer:
        return None
    # A process may hold several copies of OpenSSL. Each has its methods at addresses of its own.
    openssl = _openssl()[1]
    if openssl.TLS_client_method() not in (_POINTER * _METHOD_WORDS).from_address(pointer)[:]:
        return None
    return int(pointer) if openssl.SSL_get_fd(pointer) == connection.fileno() else None


def obstacle() -> str | None:
    """Why this process can't use the loop, or None if it can."""
    if sys.implementation.name != "cpython":
        return "it needs CPython"
    if ssl.SSLContext.sslsocket_class.__module__ != "ssl":
        return "a library such as gevent has replaced Python's sockets"
    if not fill.library():
        return "tfio was built without a C compiler"
    try:
        _openssl()
    except (OSError, AttributeError) as error:
        return f"OpenSSL's functions can't be found: {error}"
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
