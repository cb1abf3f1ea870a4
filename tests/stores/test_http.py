"""http://, from servers with and without ranges."""

import json
import random
import ssl

import numpy as np
import pytest
import trustme

import tfio
from tests.support.files import read, write
from tests.support.proxy import Reply, Reset, ShortBody, Stall, proxy_to

CONTENT = random.Random(0).randbytes(3 << 20)
BOTH = pytest.mark.parametrize("ranges", [True, False])


@pytest.fixture
def folder(tmp_path):
    for name, content in {"file": CONTENT, "empty": b"", "d/a b#100%é": b"odd"}.items():
        write(f"{tmp_path}/{name}", content)
    return tmp_path


@BOTH
def test_reading(folder, http_server, ranges):
    url = http_server(folder, ranges)
    with tfio.open(f"{url}/d/../file?signed=1", "rb") as file:
        file.seek(2 << 20)
        assert file.read(10) == CONTENT[2 << 20 :][:10]
        file.seek(0)
        assert file.read() == CONTENT
    assert read(f"{url}/empty") == b""
    assert read(f"{url}/d/a b#100%é") == read(f"{url}/d/a%20b%23100%25%C3%A9") == b"odd"
    assert (tfio.stat(f"{url}/file").size, tfio.isdir(f"{url}/d")) == (len(CONTENT), True)
    assert not tfio.exists(f"{url}/absent")
    with pytest.raises(tfio.UnimplementedError, match="read-only"):
        tfio.open(f"{url}/file", "w")


def test_a_replaced_file_is_not_mixed_into_a_read(folder, http_server):
    with tfio.open(f"{http_server(folder)}/file", "rb") as file:
        write(f"{folder}/file", CONTENT[::-1])
        with pytest.raises(tfio.AbortedError):
            file.read()


@BOTH
def test_a_short_reply_is_not_the_end_of_the_file(folder, http_server, ranges):
    with proxy_to(int(http_server(folder, ranges).rpartition(":")[2])) as proxy:
        proxy.rule = lambda request: ShortBody() if request.number in (0, 2) else None
        assert read(f"{proxy.url}/file") == CONTENT


def test_a_redirect_is_followed_without_the_password(folder, http_server):
    port = int(http_server(folder).rpartition(":")[2])
    with proxy_to(port) as first, proxy_to(port) as second:
        first.rule = lambda _: Reply(302, headers={"Location": f"{second.url}/file"})
        assert read(first.url.replace("://", "://me:hunter2@") + "/moved") == CONTENT
    assert first.log[0].headers["authorization"] == "Basic bWU6aHVudGVyMg=="
    assert not any("authorization" in request.headers for request in second.log)


@pytest.mark.parametrize("fault", [ShortBody(), Reset(), Stall(0.5)], ids=repr)
def test_a_broken_tls_body_is_resumed(folder, http_server, fault):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    tfio.configure("https", ca_bundle=folder / "ca.pem", stall_timeout=0.3)
    with proxy_to(int(http_server(folder).rpartition(":")[2]), context) as proxy:
        proxy.rule = lambda request: fault if request.number in (0, 2, 3) else None
        retries = tfio.stats().retries
        assert read(f"{proxy.url}/file") == CONTENT
        assert tfio.stats().retries >= retries + 3


@pytest.fixture
def hub(folder, http_server):
    """A server that redirects each file to a signed URL on `hub.cdn`."""
    port = int(http_server(folder).rpartition(":")[2])
    with proxy_to(port) as hub, proxy_to(port) as hub.cdn:
        hub.signature = "first"
        hub.rule = lambda request: Reply(
            302, b"moved", {"Location": f"{hub.cdn.url}{request.path}?sig={hub.signature}"}
        )
        expired = Reply(403, b"<Error><Message>Request has expired</Message></Error>")
        hub.cdn.rule = lambda request: None if request.query["sig"] == hub.signature else expired
        yield hub


def test_one_redirect_a_file_until_its_target_expires(hub):
    with tfio.open(f"{hub.url}/file", "rb") as file:
        for offset, redirects in (1 << 20, 1), (2 << 20, 2), (1 << 19, 2):
            file.seek(offset)
            assert file.read(10) == CONTENT[offset:][:10]
            assert len(hub.log) == redirects
            hub.signature = "second"


@pytest.mark.parametrize("scope", ["host", "scheme", "variable"])
def test_headers_go_only_to_the_server_that_was_named(hub, scope, monkeypatch):
    headers = {"Authorization": "Bearer hunter2", "X-Api-Key": "hunter2"}
    monkeypatch.setenv("TFIO_HTTPS_HEADERS", "X-Secure: 1")
    if scope == "variable":
        monkeypatch.setenv("TFIO_HTTP_HEADERS", json.dumps(headers))
    else:
        tfio.configure(hub.url if scope == "host" else "http", headers=headers)
    assert read(f"{hub.url}/file") == CONTENT
    assert hub.log[0].headers["authorization"] == "Bearer hunter2"
    assert "x-secure" not in hub.log[0].headers
    assert len(hub.cdn.log) > 1 and not any("hunter2" in str(r.headers) for r in hub.cdn.log)


def test_a_login_survives_a_redirect_to_the_same_server(hub):
    moved = Reply(301, headers={"Location": f"{hub.url}/file"})
    hub.rule = lambda request: moved if request.path == "/moved" else None
    assert read(hub.url.replace("://", "://me:hunter2@") + "/moved") == CONTENT
    assert {request.headers["authorization"] for request in hub.log} == {"Basic bWU6aHVudGVyMg=="}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            b"<Error><Message>Request has expired</Message><Key>x</Key></Error>",
            "Request has expired",
        ),
        (b'{"error": "Access is gated"}', "Access is gated"),
        (b"\x1b[2Jbad token\nhunter2 or s3cr3t!", "[2Jbad token *** or ***"),
        (b"<html><body>...</body></html>", "Forbidden"),
    ],
)
def test_an_error_gives_the_servers_reason(hub, body, reason):
    tfio.configure("http", headers="Authorization: Bearer hunter2")
    hub.rule = lambda _: Reply(403, body)
    with pytest.raises(PermissionError) as raised:
        read(f"{hub.url}/file?sig=s3cr3t!")
    assert str(raised.value).endswith(f"answered 403 {reason}")


@pytest.mark.parametrize("query", ["?download=true", "?sig=a/b.safetensors"])
def test_an_index_with_a_query_finds_its_shards(folder, hub, query):
    arrays = {name: np.full(100, ord(name)) for name in "ab"}
    tfio.save_safetensors(f"{folder}/m/model.safetensors", arrays, max_shard_bytes=800)
    url = f"{hub.url}/m/model.safetensors.index.json{query}"
    np.testing.assert_equal(dict(tfio.load_checkpoint(url)), arrays)
    shards = [request for request in hub.log if request.path.endswith(".safetensors")]
    assert len(shards) == 2 and all(request.query for request in shards)
    assert tfio.verify(url).ok
