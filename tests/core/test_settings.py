"""Settings in code and in the environment, tensorflow-io's included."""

import time

import pytest

import tfio
from tests.support import servers
from tests.support.files import read, write
from tfio.core import settings
from tfio.core.configuration import effective_settings
from tfio.plugin import run_all
from tfio_plugins.azure import accounts as azure
from tfio_plugins.s3.settings import config_for


def effective(scope, name):
    return next((s.value, s.source) for s in effective_settings(scope) if s.name == name)


def test_the_narrowest_scope_wins_and_none_takes_a_value_back(monkeypatch):
    assert effective("s3://b", "deadline") == (120, "default")
    monkeypatch.setenv("TFIO_DEADLINE", "1")
    assert effective("s3://b", "deadline") == (1, "TFIO_DEADLINE")
    for seconds, scope in enumerate(["", "s3a", "S3://b/"], 2):
        tfio.configure(scope, deadline=seconds)
        assert effective("s3://b", "deadline")[0] == seconds
    assert effective("s3://other", "deadline") == (3, "configure(s3://)")
    tfio.configure("s3://b", deadline=None)
    assert effective("s3://b", "deadline")[0] == 3


@pytest.mark.parametrize(
    ("scope", "values", "message"),
    [
        ("", {"endpoint": "x"}, "no setting 'endpoint'"),
        ("s3", {"concurrency": 0}, "concurrency can't be '0'"),
        ("", {"cache_bytes": "lots"}, "such as 4096, 64MiB"),
        ("s3://b/key", {"deadline": 1}, "a scheme or a bucket"),
        ("s3", {"deadline": 1, "endpoint": "ftp://x"}, "expected a URL"),
    ],
)
def test_bad_settings_are_refused_whole(scope, values, message):
    with pytest.raises(ValueError, match=message):
        tfio.configure(scope, **values)
    assert effective("s3", "deadline")[1] == "default"


def test_a_bad_variable_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("TFIO_DEADLINE", "soon")
    with pytest.raises(ValueError, match="TFIO_DEADLINE can't be 'soon'"):
        tfio.exists("http://127.0.0.1:2/file")


@pytest.mark.parametrize(
    "name, text, advice",
    [("deadline", "120 s", "seconds, with no unit"), ("concurrency", "8.5", "a whole number")],
)
def test_a_bad_number_gets_advice(name, text, advice):
    with pytest.raises(tfio.InvalidArgumentError, match=advice):
        tfio.configure(**{name: text})


def test_secrets_are_hidden():
    tfio.configure("s3", secret_key="hunter2", endpoint="http://me:hunter2@127.0.0.1:9")
    assert "hunter2" not in repr(effective_settings("s3"))
    assert effective("s3", "secret_key") == ("***", "configure(s3://)")


@pytest.mark.parametrize(
    ("variable", "text", "scope", "name", "value"),
    [
        ("S3_ENDPOINT", "minio:9000", "s3", "endpoint", "https://minio:9000"),
        ("S3_CONNECT_TIMEOUT_MSEC", "1500", "s3", "connect_timeout", 1.5),
        ("S3_REQUEST_TIMEOUT_MSEC", "2500", "s3", "stall_timeout", 2.5),
        ("GCS_READ_CACHE_BLOCK_SIZE_MB", "2", "gs", "block_bytes", 2 << 20),
        ("GCS_READ_CACHE_MAX_SIZE_MB", "0", "gs", "cache_bytes", 0),
        ("GCS_READ_CACHE_MAX_STALENESS", "0", "gs", "max_staleness", None),
        ("GCS_READ_CACHE_MAX_STALENESS", "5", "gcs", "max_staleness", 5),
    ],
)
def test_tensorflow_io_variables(monkeypatch, variable, text, scope, name, value):
    monkeypatch.setenv(variable, text)
    assert effective(scope, name) == (value, variable)


def test_the_old_endpoint_variables_reach_a_server_and_yield_to_the_new(
    moto_server, moto_root, monkeypatch
):
    monkeypatch.setenv("S3_ENDPOINT", "127.0.0.1:1")
    write(f"{moto_root}/file", b"content")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("S3_ENDPOINT", f"127.0.0.1:{moto_server.port}")
    monkeypatch.setenv("S3_USE_HTTPS", "0")
    assert read(f"{moto_root}/file") == b"content"


def test_an_aws_profile_gives_endpoint_region_and_keys(s3_server, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        f"[profile lab]\nregion = us-east-1\nendpoint_url = {s3_server.url}\n"
        f"aws_access_key_id = {servers.ACCESS_KEY}\naws_secret_access_key = {servers.SECRET_KEY}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert tfio.isdir(s3_server.root)
    monkeypatch.setenv("AWS_PROFILE", "typo")
    with pytest.raises(ValueError, match="typo"):
        tfio.isdir(s3_server.root)


def test_an_ordinary_aws_endpoint_only_names_a_region(monkeypatch):
    monkeypatch.setenv("S3_ENDPOINT", "s3.eu-west-1.amazonaws.com")
    assert (config_for("s3://b").endpoint, config_for("s3://b").region) == (None, "eu-west-1")


def test_one_process_uses_two_endpoints(s3_root, moto_server):
    servers.s3_client(moto_server.url).create_bucket(Bucket="elsewhere")
    tfio.configure("s3://elsewhere", endpoint=moto_server.url, access_key="a", secret_key="b")
    write(f"{s3_root}/file", b"crosses")
    tfio.rename(f"{s3_root}/file", "s3://elsewhere/file")
    stored = servers.s3_client(moto_server.url).get_object(Bucket="elsewhere", Key="file")
    assert (stored["Body"].read(), tfio.exists(f"{s3_root}/file")) == (b"crosses", False)


def test_azure_variables_in_order(monkeypatch):
    def config():
        return azure.config_for("az://acct", "acct", "box")

    monkeypatch.setenv("TF_AZURE_STORAGE_KEY", "a2V5")
    assert (config().identity.key, config().endpoint) == (
        b"key",
        "https://acct.blob.core.windows.net",
    )
    for name in ("SAS", "acct_SAS", "acct_box_SAS"):
        monkeypatch.setenv(f"TF_AZURE_STORAGE_{name}", f"?sig={name}")
        assert config().identity.query == f"sig={name}"
    monkeypatch.setenv("TF_AZURE_STORAGE_USE_HTTP", "1")
    monkeypatch.setenv("TF_AZURE_STORAGE_BLOB_ENDPOINT", "host:1/acct")
    assert config().endpoint == "http://host:1/acct"
    monkeypatch.setenv("TF_AZURE_USE_DEV_STORAGE", "1")
    assert config().endpoint == "http://127.0.0.1:10000/devstoreaccount1"
    assert config().identity.account == "devstoreaccount1"
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING", servers.azure_connection_string("http://own")
    )
    assert (config().endpoint, config().identity.key) == ("http://own/acct", b"dummykey")


def test_a_connection_string_does_not_serve_another_account(monkeypatch):
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING", servers.azure_connection_string("http://own")
    )
    assert (
        azure.config_for("az://other", "other", "box").endpoint
        == "https://other.blob.core.windows.net"
    )


def test_no_value_is_lost_when_threads_configure_at_once(monkeypatch):
    monkeypatch.setattr(settings, "observers", [lambda values: time.sleep(0.001)])
    numbers = range(1, 65)
    run_all(lambda number: tfio.configure(f"s3://bucket-{number}", deadline=number), numbers, 8)
    assert [settings.DEADLINE.value(f"s3://bucket-{n}") for n in numbers] == list(numbers)
