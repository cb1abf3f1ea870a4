"""The loop in C finds an unexported OpenSSL, as in uv's Pythons, and never the wrong copy."""

import _ssl
import ctypes
import random
import shutil

import pytest

from tests.faults.wire import listening, read_head
from tests.native.build import compile_library
from tfio_plugins.web import tls_fill
from tfio_plugins.web.client import ConnectionOptions, send
from tfio_plugins.web.symbols import hidden_functions
from tfio_plugins.web.trust import Trust

BODY = random.Random(0).randbytes(400_000)
EXPORTED = '__attribute__((visibility("default")))'
ANSWER = f"{EXPORTED} void anchor(void) {{}} int answer(void) {{ return 0x12345678; }}"

pytestmark = pytest.mark.usefixtures("fresh_context")


@pytest.fixture
def build(tmp_path):
    def build(*texts, flags=()):
        sources = [tmp_path / f"{n}.c" for n in range(len(texts))]
        for source, text in zip(sources, texts, strict=True):
            source.write_text(text)
        return compile_library(sources, tmp_path / "a library.so", *flags)

    return build


@pytest.fixture
def ssl_module(build, monkeypatch):
    """Makes `_ssl` seem to be a library whose hidden functions pass their calls on to OpenSSL."""

    def ssl_module(flags=(), **bodies):
        text = f"{EXPORTED} int calls; {EXPORTED} void PyInit__ssl(void) {{}}"
        for name, address in tls_fill._addresses().items():
            forward = f"return ((long (*)(long, long, long)){address})(a, b, c);"
            text += f"long {name}(long a, long b, long c) {{ {bodies.get(name, '')} {forward} }}"
        path = str(build(text, flags=flags))
        monkeypatch.setattr(_ssl, "__file__", path, raising=False)
        tls_fill._openssl.cache_clear()
        return ctypes.c_int.in_dll(ctypes.CDLL(path), "calls")

    yield ssl_module
    tls_fill._openssl.cache_clear()


@pytest.fixture
def download(authority):
    def handle(client):
        read_head(client)
        client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(BODY) + BODY)

    def download():
        options = ConnectionOptions(Trust(ca_file=authority.file), 5, 10)
        with listening(handle, authority.context) as url, send("GET", url, {}, (), options) as got:
            body = bytearray(len(BODY))
            assert got.read_into([memoryview(body)]) == len(BODY)
            return body

    return download


def test_hidden_functions_decrypt_a_body(ssl_module, download):
    calls = ssl_module(SSL_read="calls++;")
    assert tls_fill.obstacle() is None
    assert download() == BODY
    assert calls.value > 10


def test_without_a_symbol_table_python_decrypts_it(ssl_module, download):
    ssl_module(flags=["-s"])
    assert "can't be found" in tls_fill.obstacle()
    assert download() == BODY


def test_another_copy_of_openssl_is_never_given_a_connection(ssl_module, download):
    bodies = dict.fromkeys(tls_fill._addresses(), "calls++;")
    calls = ssl_module(**bodies | {"TLS_client_method": "static int own; return (long)&own;"})
    assert "self-check" in tls_fill.obstacle()
    assert download() == BODY
    assert calls.value == 0


def test_a_function_is_found_only_if_all_are(build):
    library = ctypes.CDLL(str(build(ANSWER)))
    assert not hasattr(library, "answer")
    address = hidden_functions(library, "anchor", ["answer"])["answer"]
    assert ctypes.CFUNCTYPE(ctypes.c_int)(address)() == 0x12345678
    assert hidden_functions(library, "anchor", ["answer", "swer"]) is None


def test_a_name_that_two_functions_have_is_not_found(build):
    namesake = "__attribute__((used)) static int answer(void) { return 1; }"
    library = ctypes.CDLL(str(build(ANSWER, namesake)))
    assert hidden_functions(library, "anchor", ["answer"]) is None


def test_a_file_that_was_replaced_since_it_was_loaded_is_not_believed(build, tmp_path):
    path = shutil.copy(build(ANSWER), tmp_path / "loaded.so")
    library = ctypes.CDLL(str(path))
    build("int first(int n) { return n * n; }", ANSWER).replace(path)
    assert hidden_functions(library, "anchor", ["answer"]) is None
    shutil.copy(build(ANSWER.replace("return", "return 1 +")), f"{path} (deleted)")  # Linux's name.
    assert hidden_functions(library, "anchor", ["answer"]) is None
