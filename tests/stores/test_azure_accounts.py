"""Where Azure requests go, and with which credential. Nothing here is sent."""

import random
import time
from types import SimpleNamespace

import azure.identity
import pytest
from azure.core.credentials import AccessToken
from azure.core.exceptions import ClientAuthenticationError
from azure.core.pipeline.transport import HttpRequest
from azure.storage.blob import BlobClient
from azure.storage.blob._shared.authentication import SharedKeyCredentialPolicy

import tfio
from tfio.core.registry import REGISTRY
from tfio_plugins.azure import accounts, credentials
from tfio_plugins.azure import client as azure_client
from tfio_plugins.cloud.rest import Request
from tfio_plugins.objects import Object, Write

SAS = "sv=2022-11-02&sp=r&sig=c2ln"
STRING = "AZURE_STORAGE_CONNECTION_STRING"


@pytest.fixture(autouse=True)
def login(monkeypatch):
    """Stands in for the default chain's members, so that no metadata address is asked."""
    member = SimpleNamespace(get_token=lambda *_, **__: AccessToken("login", time.time() + 3600))
    chain = azure.identity.ChainedTokenCredential
    monkeypatch.setattr(azure.identity, "DefaultAzureCredential", lambda: chain(member))
    monkeypatch.setattr(accounts, "token_chain", credentials.TokenChain)
    monkeypatch.setattr(azure_client, "send", lambda *_: pytest.fail("a request was sent"))
    return member


def store_of(root):
    filesystem = REGISTRY.mount(root.partition(":")[0]).filesystem
    return filesystem.locate(filesystem.translate_name(f"{root}/key"))[0]


def signed(root):
    """The URL of a request, and its Authorization without the signature."""
    url, headers, _ = store_of(root).sign(Request("GET", "key"))
    return url.removesuffix("?"), headers.get("authorization", "").partition(":")[0]


def with_login(account):
    return f"https://{account}.blob.core.windows.net/box/key", "Bearer login"


@pytest.mark.parametrize(
    "endpoint",
    [
        "https://prod.blob.core.windows.net/",
        "https://prod-secondary.blob.core.windows.net",
        "https://prod.z12.blob.storage.azure.net",
        "https://prod.privatelink.blob.core.windows.net",
        "http://127.0.0.1:10000/prod",
    ],
)
@pytest.mark.parametrize("form", ["string", "variables", "url"])
def test_an_endpoint_and_its_signature_serve_their_own_account(monkeypatch, endpoint, form):
    if form == "string":
        monkeypatch.setenv(STRING, f"BlobEndpoint={endpoint};SharedAccessSignature={SAS}")
    elif form == "url":
        tfio.configure("az", endpoint=f"{endpoint}?{SAS}")
    else:
        monkeypatch.setenv("TF_AZURE_STORAGE_BLOB_ENDPOINT", endpoint)
        monkeypatch.setenv("TF_AZURE_STORAGE_SAS", SAS)
    for root in ("az://prod/box", "abfs://box", "abfss://box@prod"):
        assert signed(root) == (f"{endpoint.rstrip('/')}/box/key?{SAS}", "")
    for root in ("az://scratch/box", "abfss://box@scratch.dfs.core.windows.net"):
        assert signed(root) == with_login("scratch")


def test_a_custom_domain_needs_its_account_named(monkeypatch):
    monkeypatch.setenv(STRING, f"BlobEndpoint=https://files.test;SharedAccessSignature={SAS}")
    own = (f"https://files.test/box/key?{SAS}", "")
    assert signed("abfs://box") == own
    with pytest.raises(tfio.InvalidArgumentError, match="add AccountName="):
        signed("az://scratch/box")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "prod")
    assert (signed("az://prod/box"), signed("az://scratch/box")) == (own, with_login("scratch"))


@pytest.mark.parametrize(
    "variable",
    [
        *("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY", "TF_AZURE_STORAGE_KEY"),
        *("AZURE_STORAGE_SAS_TOKEN", "TF_AZURE_STORAGE_SAS"),
    ],
)
def test_a_variable_serves_the_account_named_beside_it(monkeypatch, variable):
    monkeypatch.setenv(variable, "a2V5")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "prod")
    tfio.configure("abfs://box", account="scratch")
    assert signed("az://scratch/box") == signed("abfs://box") == with_login("scratch")
    url = "https://prod.blob.core.windows.net/box/key"
    expected = (f"{url}?a2V5", "") if "SAS" in variable else (url, "SharedKey prod")
    assert signed("az://prod/box") == expected


def test_each_account_finds_its_own_key(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_KEY", "b25l")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "one")
    tfio.configure("az", account="two", account_key="dHdv")
    tfio.configure("az://six", account_key="c2l4")
    for name in ("one", "two", "six"):
        for root in (f"az://{name}/box", f"abfss://box@{name}.dfs.core.windows.net"):
            assert store_of(root)._config.identity == credentials.AccountKey(name, name.encode())


def test_a_namesake_in_another_cloud_is_another_account(monkeypatch):
    monkeypatch.setenv(STRING, "AccountName=a;AccountKey=a2V5;EndpointSuffix=core.chinacloudapi.cn")
    assert signed("az://a.blob.core.windows.net/box") == with_login("a")


@pytest.mark.parametrize(
    "host",
    [
        *("a.blob.not-azure.test", "a.dfs.core.windows.net.not-azure.test", "a.not-azure.test"),
        *("a.blob.notcore.windows.net", "a.web.core.windows.net", "a.x.blob.core.windows.net"),
    ],
)
@pytest.mark.parametrize("secret", [{}, {"sas_token": SAS}, {"account_key": "a2V5"}])
def test_a_host_that_is_not_azures_gets_no_credential(host, secret):
    tfio.configure("az", **secret)
    for root in (f"az://{host}/box", f"abfss://box@{host}"):
        with pytest.raises(tfio.InvalidArgumentError, match="not a host of Azure Storage"):
            signed(root)
    tfio.configure("az://a", endpoint=f"https://{host}")
    assert signed(f"az://{host}/box")[0].startswith(f"https://{host}/box/key")


@pytest.mark.parametrize(
    "host",
    [
        *("a.dfs.core.chinacloudapi.cn", "a.blob.core.usgovcloudapi.net"),
        *("a.privatelink.dfs.core.windows.net", "a.z07.dfs.storage.azure.net"),
        *("a-secondary.blob.core.windows.net", "onelake.dfs.fabric.microsoft.com"),
    ],
)
def test_azures_own_hosts_get_the_token(host):
    url = f"https://{host.replace('.dfs.', '.blob.')}/box/key"
    assert signed(f"abfss://box@{host}") == (url, "Bearer login")


def test_a_signature_goes_to_the_plain_endpoint_that_was_set_as_with_the_sdk():
    tfio.configure("az", endpoint="http://azurite:10000/a", sas_token=SAS)
    url, _ = signed("az://a/box")
    assert url.startswith("http://azurite:10000/a/box/key?") and "sig=" in url


def test_no_token_goes_in_clear_to_another_machine(monkeypatch):
    monkeypatch.setenv("TF_AZURE_STORAGE_USE_HTTP", "1")
    for endpoint in (None, "http://files.test/a", "http://127.0.0.1.files.test/a"):
        tfio.configure("az", endpoint=endpoint)
        with pytest.raises(tfio.InvalidArgumentError, match="plain HTTP"):
            signed("az://a/box")


@pytest.mark.parametrize(
    ("source", "target"), [(None, "https://files.test"), ("http://files.test",) * 2]
)
def test_a_copy_gives_no_credential_to_another_service_or_in_clear(source, target):
    tfio.configure("az://a", endpoint=source, account_key="a2V5")
    tfio.configure("az://b", endpoint=target, account_key="a2V5")
    with pytest.raises(tfio.UnimplementedError, match="source's token"):
        store_of("az://b/box").copy(store_of("az://a/box"), Object("k", 1, 0, "v"), Write("k"))


@pytest.mark.parametrize(
    "string",
    [
        "DefaultEndpointsProtocol=https;AccountName=a;AccountKey=a2V5;EndpointSuffix=core.windows.net",
        "DefaultEndpointsProtocol=http;AccountName=a;AccountKey=a2V5;EndpointSuffix=stack.test;",
        "DefaultEndpointsProtocol=http;AccountName=a;AccountKey=a2V5",
        "accountname=a;ACCOUNTKEY=a2V5eQ==;EndpointSuffix=core.chinacloudapi.cn",
        "AccountName=a;AccountKey=a2V5;BlobEndpoint=https://files.test/",
        "AccountName=a;AccountKey=a2V5;BlobEndpoint=files.test",
        "AccountName=a;AccountKey=a2V5;BlobEndpoint=http://azurite:10000/a;QueueEndpoint=http://q",
        "AccountName=a;AccountKey=a2V5;BlobEndpoint=https://a-secondary.blob.core.windows.net",
        f"AccountName=a;AccountKey=a2V5;SharedAccessSignature={SAS}",
        f"AccountName=a;SharedAccessSignature=?{SAS}",
        f"BlobEndpoint=https://a.blob.core.windows.net/;SharedAccessSignature={SAS}",
        f"BlobEndpoint=https://a.blob.core.windows.net/?{SAS}",
        "UseDevelopmentStorage=true",
    ],
)
@pytest.mark.parametrize("pasted", ["{}", ' "{}"\r\n'])
def test_the_url_and_signature_are_the_sdks(monkeypatch, string, pasted):
    monkeypatch.setenv(STRING, pasted.format(string))
    key, rng = "a b/ü+%#?.txt", random.Random(string)
    names = {"x-ms-meta-" + "".join(rng.choices("ab1_-", k=3)) + "z" for _ in range(40)}
    request = Request("PUT", key, {"comp": "block", "blockid": "a+b="}, dict.fromkeys(names, "v"))
    url, headers, _ = store_of("abfs://box").sign(request)
    client = BlobClient.from_connection_string(string, "box", key)
    address, _, query = client.url.partition("?")
    assert url.partition("?")[0] == address
    ours = set(url.partition("?")[2].split("&")) - set(request.query_string.split("&"))
    assert ours == set(filter(None, query.split("&")))
    theirs = HttpRequest("PUT", url, {n: v for n, v in headers.items() if n != "authorization"})
    if isinstance(client.credential, SharedKeyCredentialPolicy):
        context = SimpleNamespace(transport=None)
        client.credential.on_request(SimpleNamespace(http_request=theirs, context=context))
    assert headers.get("authorization") == theirs.headers.get("Authorization")


def failing(error):
    def get_token(*_, **__):
        raise error

    return get_token


@pytest.mark.parametrize(
    "kind", [ClientAuthenticationError, azure.identity.CredentialUnavailableError]
)
def test_an_expired_login_is_an_error(login, kind):
    login.get_token = failing(kind("AADSTS7000222: The client secret has expired."))
    with pytest.raises(tfio.UnauthenticatedError, match="secret has expired"):
        signed("az://a/box")


def test_requests_are_anonymous_only_if_no_login_is_set_up(login):
    login.get_token = failing(ClientAuthenticationError("no route"))
    with pytest.raises(tfio.UnavailableError, match="no route"):
        signed("az://a/box")
    login.get_token = failing(azure.identity.CredentialUnavailableError("not set up"))
    assert signed("az://a/box") == ("https://a.blob.core.windows.net/box/key", "")


def test_a_valid_token_outlasts_an_outage_of_the_token_service(login):
    login.get_token = lambda *_, **__: AccessToken("old", time.time() + 100)
    chain = credentials.TokenChain()
    assert chain.secret() == "old"
    login.get_token = failing(ClientAuthenticationError("no route"))
    assert chain.secret() == "old"
