"""A company's network: a real proxy with a password, and a CA of its own."""

import logging
import random
import shutil
import ssl
import subprocess

import certifi
import pytest

import tfio
from tests.cli.running import run
from tests.faults.wire import authority_in, listening, relay_to
from tests.support import needs, servers
from tests.support.files import read, write
from tests.support.proxy import Reply, proxy_to
from tfio_plugins.web import tls_fill
from tfio_plugins.web.fill import Fill
from tfio_plugins.web.proxies import PROXY_VARIABLES, proxy_for
from tfio_plugins.web.trust import CA_VARIABLES, Trust, tls_context

CONTENT = random.Random(0).randbytes(9 << 20)


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in (*PROXY_VARIABLES, *CA_VARIABLES):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def tinyproxy(tmp_path):
    port, config = servers.free_port(), tmp_path / "tinyproxy.conf"
    config.write_text(f"Port {port}\nListen 127.0.0.1\nBasicAuth me hunter2\n")
    with servers.running([needs.program("tinyproxy"), "-d", "-c", str(config)], port):
        yield port


@pytest.fixture(params=["http", "https"])
def proxy_url(request, tinyproxy, authority):
    with listening(
        relay_to(tinyproxy), authority.context if request.param == "https" else None
    ) as url:
        yield url


@pytest.fixture
def secure_file(tmp_path, http_server, authority):
    write(f"{tmp_path}/file", CONTENT)
    with proxy_to(int(http_server(tmp_path).rpartition(":")[2]), authority.context) as server:
        yield f"{server.url}/file"


def test_s3_through_a_proxy(minio_server, minio_root, context, proxy_url, monkeypatch):
    with listening(relay_to(minio_server.port), context) as endpoint:
        variable = endpoint.partition(":")[0] + "_proxy"
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        monkeypatch.setenv(variable, proxy_url.replace("://", "://me:hunter%32@"))
        write(f"{minio_root}/a b+c", CONTENT)
        assert read(f"{minio_root}/a b+c") == CONTENT

        monkeypatch.setenv(variable, proxy_url)
        retries = tfio.stats().retries
        with pytest.raises(tfio.UnauthenticatedError, match=f"proxy {proxy_url} answered 407"):
            tfio.exists(f"{minio_root}/a b+c")
        assert tfio.stats().retries == retries

        monkeypatch.setenv("no_proxy", "example.com, 127.0.0.1")
        assert tfio.exists(f"{minio_root}/a b+c")


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_untrusted_tls_proxy_never_gets_the_password(tmp_path, scheme, monkeypatch):
    heard = []
    with listening(
        lambda client: heard.append(client.recv(99)), authority_in(tmp_path).context
    ) as url:
        monkeypatch.setenv("ALL_PROXY", url.replace("://", "://me:hunter2@"))
        with pytest.raises(PermissionError, match=rf"proxy {url}\) is not trusted"):
            tfio.exists(f"{scheme}://127.0.0.1:1/file")
    assert not heard


@pytest.mark.parametrize("host", ["10.1.2.3", "a.example.com", "example.org"])
@pytest.mark.parametrize("no_proxy", ["", "*", ".example.com", "10.0.0.0/8", "example.org:8443"])
@pytest.mark.parametrize("variable", ["https_proxy", "HTTPS_PROXY", "http_proxy", "ALL_PROXY"])
def test_the_proxy_is_the_one_that_the_vendors_choose(host, no_proxy, variable, monkeypatch):
    import botocore.utils
    import requests.utils

    monkeypatch.setenv(variable, "http://127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    url = f"https://{host}:8443/"
    for client, expected in {
        "botocore": botocore.utils.get_environ_proxies(url).get("https"),
        "requests": requests.utils.select_proxy(url, requests.utils.get_environ_proxies(url)),
    }.items():
        assert str(proxy_for("https", host, 8443, client)) == str(expected)


@pytest.mark.parametrize("address", ["socks5://me:hunter2@127.0.0.1:1", "me:hunter2/x@127.0.0.1"])
def test_an_unusable_proxy_is_named_without_its_password(address, monkeypatch):
    monkeypatch.setenv("http_proxy", address)
    with pytest.raises(tfio.InvalidArgumentError, match="http_proxy") as raised:
        tfio.exists("http://127.0.0.1:1/file")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("variable", [*CA_VARIABLES[:3], "TFIO_HTTPS_CA_BUNDLE"])
def test_a_ca_from_the_environment(secure_file, authority, variable, monkeypatch):
    with pytest.raises(PermissionError, match="not trusted"):
        tfio.exists(secure_file)
    monkeypatch.setenv(variable, authority.file)
    assert tfio.exists(secure_file)


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "TFIO_HTTPS_CA_BUNDLE"])
def test_a_ca_directory(secure_file, authority, tmp_path, variable, monkeypatch):
    shutil.copy(authority.file, tmp_path)
    subprocess.run([needs.program("openssl"), "rehash", tmp_path], check=True)
    monkeypatch.setenv(variable, str(tmp_path))
    assert tfio.exists(secure_file)


def test_certifi_is_trusted_where_the_system_has_no_cas(
    secure_file, authority, tmp_path, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent"))
    monkeypatch.setattr(certifi, "where", lambda: authority.file)
    assert tfio.exists(secure_file)


def test_a_variable_adds_to_the_system_and_a_setting_replaces_it(
    secure_file, authority, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", authority.file)
    for other in (certifi.where(), "/absent.pem"):
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", other)
        assert tfio.exists(secure_file)
    tfio.configure("https", ca_bundle=certifi.where())
    with pytest.raises(PermissionError, match="not trusted"):
        tfio.exists(secure_file)
    assert not tls_context(Trust()).verify_flags & ssl.VERIFY_X509_STRICT


def test_a_signed_query_stays_out_of_every_log(caplog):
    with proxy_to(0) as server, caplog.at_level(logging.DEBUG):
        server.rule = lambda _: Reply(200, b"data")
        assert read(f"{server.url}/file?sig=hunter2") == b"data"
    assert "urllib3" in caplog.text and "hunter2" not in caplog.text


@pytest.mark.parametrize("state", ["active", "turned off", "self-check"])
def test_the_c_loop_reads_tls_bodies(secure_file, authority, tmp_path, state, monkeypatch):
    filled, step = [], Fill.step
    monkeypatch.setattr(Fill, "step", lambda *given: filled.append(n := step(*given)) or n)
    tfio.configure("https", ca_bundle=shutil.copy(authority.file, tmp_path))  # A new context.
    if state == "turned off":
        monkeypatch.setenv("TFIO_NATIVE_TLS", "off")
    if state == "self-check":
        monkeypatch.setattr(tls_fill, "_FIELDS_OFFSET", tls_fill._FIELDS_OFFSET + 8)
    assert read(secure_file) == CONTENT
    status = run("config", "https", "--json").json["https://"]["native_tls_status"]
    if state == "active":
        assert status["value"] == "active", status["source"]
        assert sum(filled) > len(CONTENT) // 2
    else:
        assert (status["value"], filled) == ("inactive", []) and state in status["source"]
