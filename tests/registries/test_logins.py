"""Logins, tokens and redirects."""

import base64
import datetime
import http.server
import json
import logging
import time
import traceback
import types
from urllib.parse import parse_qsl, urlsplit

import bcrypt
import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

import tfio
from tests.registries.support import (
    assert_same,
    blob_requests,
    port_of,
    push_files,
    registry,
    run,
    weights,
)
from tests.support import servers
from tests.support.files import read
from tests.support.proxy import Reply, proxy_to
from tests.versions.signing import TEAM
from tfio.plugin import Context

USER, PASSWORD, IDENTITY = "reader", "p\u00e4ss:word-of-reader", "identity-of-reader"
PAIR = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
ARRAYS, CONTENT = weights(4, 1 << 20)
PUBLIC, PRIVATE = "public/model:1", "private/model:1"
FILES = {"model.safetensors": CONTENT, "a": b"a"}


@pytest.fixture(scope="module", autouse=True)
def _models(host):
    for name in (PUBLIC, PRIVATE):
        push_files(host, FILES, name=name)


@pytest.fixture
def configure(docker_folder):
    return lambda **config: (docker_folder / "config.json").write_text(json.dumps(config))


@pytest.fixture(scope="module")
def htpasswd(tmp_path_factory):
    path = tmp_path_factory.mktemp("htpasswd") / "users"
    path.write_bytes(
        b"%s:%s" % (USER.encode(), bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)))
    )
    return {"htpasswd": {"realm": "models", "path": str(path)}}


@pytest.fixture(scope="module")
def basic(shared_storage, htpasswd):
    with registry(shared_storage, auth=htpasswd) as started:
        yield started


def self_signed():
    name, today = x509.Name.from_rfc4514_string("CN=tokens"), datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(1)
    builder = x509.CertificateBuilder(
        name, name, TEAM.key.public_key(), 1, today - day, today + day
    )
    return builder.sign(TEAM.key, hashes.SHA256())


CERTIFICATE = self_signed()


class TokenServer(http.server.BaseHTTPRequestHandler):
    """Anyone may pull from `public/`, and the user from everywhere."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        login = self.headers["Authorization"]
        self.answer(dict(parse_qsl(urlsplit(self.path).query)), login, f"Basic {PAIR}", "token")

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.answer(form, form[form["grant_type"]], IDENTITY, "access_token")

    def answer(self, form, login, expected, field):
        kind, name, _ = form["scope"].split(":")
        actions = ["pull"] if login or name.startswith("public/") else []
        claims = {"iss": "tokens", "aud": form["service"], "exp": int(time.time()) + 300}
        claims["access"] = [{"type": kind, "name": name, "actions": actions}]
        chain = [base64.b64encode(CERTIFICATE.public_bytes(serialization.Encoding.DER)).decode()]
        token = jwt.encode(claims, TEAM.key, "ES256", {"x5c": chain})
        is_wrong = login not in (None, expected)
        self.send_response(401 if is_wrong else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"error": login} if is_wrong else {field: token}).encode())


@pytest.fixture(scope="module")
def _bearer(shared_storage, tmp_path_factory):
    bundle = tmp_path_factory.mktemp("tokens") / "root.pem"
    bundle.write_bytes(CERTIFICATE.public_bytes(serialization.Encoding.PEM))
    with servers.serving(TokenServer) as url, proxy_to(port_of(url)) as realm:
        token = {"realm": f"{realm.url}/token", "service": "models", "issuer": "tokens"}
        with registry(
            shared_storage, auth={"token": token | {"rootcertbundle": str(bundle)}}
        ) as host:
            yield host, realm


@pytest.fixture
def bearer(_bearer):
    """A registry that wants tokens, and the proxies before it and before its token server."""
    host, realm = _bearer
    realm.rule, realm.log = lambda request: None, []
    with proxy_to(port_of(host)) as front:
        yield types.SimpleNamespace(host=urlsplit(front.url).netloc, front=front, realm=realm)


def refusal(uri, caplog):
    """The message, once it is known that no secret is in its traceback or in the log."""
    caplog.set_level(logging.DEBUG)
    with pytest.raises(tfio.UnauthenticatedError) as caught:
        tfio.exists(uri)
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert [secret for secret in (PASSWORD, PAIR, IDENTITY, "eyJ") if secret in shown] == []
    return str(caught.value)


def test_a_login_by_oras_is_used_as_soon_as_it_is_there(basic, caplog, monkeypatch, tmp_path):
    monkeypatch.delenv("DOCKER_CONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "docker login" in refusal(f"oras://{basic}/{PRIVATE}", caplog)
    login = "login", "--plain-http", "-u", USER, "--password-stdin", basic
    run("oras", *login, input=PASSWORD)
    assert_same(tfio.load_checkpoint(f"oras://{basic}/{PRIVATE}"), ARRAYS)


def test_a_wrong_password_is_a_refusal(basic, bearer, configure, caplog):
    wrong = {"username": "other", "password": PASSWORD}
    configure(auths={basic: wrong, bearer.host: {"identitytoken": f"{IDENTITY}-of-old"}})
    for host in (basic, bearer.host):
        assert "Docker's login" in refusal(f"oras://{host}/{PRIVATE}", caplog)


def test_an_anonymous_token_is_fetched_once_and_opens_only_what_is_public(bearer, caplog):
    assert_same(tfio.load_checkpoint(f"oras://{bearer.host}/{PUBLIC}"), ARRAYS)
    assert len(bearer.realm.log) == 1
    assert "docker login" in refusal(f"oras://{bearer.host}/{PRIVATE}", caplog)


@pytest.mark.parametrize("entry", [{"auth": PAIR}, {"auth": "MDA6", "identitytoken": IDENTITY}])
def test_a_token_that_expires_in_mid_transfer_is_renewed(bearer, configure, entry):
    configure(auths={f"https://{bearer.host}/v2/": entry})
    challenge = {"WWW-Authenticate": f'Bearer realm="{bearer.realm.url}/token",service="models"'}

    def expire(request):
        first, *later = blob_requests(bearer.front) or [request]
        if later and request.headers["authorization"] == first.headers["authorization"]:
            return Reply(401, headers=challenge)

    bearer.front.rule = expire
    assert_same(tfio.load_checkpoint(f"oras://{bearer.host}/{PRIVATE}"), ARRAYS)
    assert len(bearer.realm.log) == 2
    assert not any(PAIR in str(request.headers) for request in bearer.front.log)


@pytest.fixture
def helper(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def install(name, server, answer, status=0):
        (tmp_path / f"{name}.out").write_text(answer)
        path = tmp_path / f"docker-credential-{name}"
        test = f'[ "$1 $(cat)" = "get {server}" ] || exit 9'
        path.write_text(f"#!/bin/sh\n{test}\ncat '{tmp_path}/{name}.out'\nexit {status}\n")
        path.chmod(0o755)

    return install


@pytest.mark.parametrize("login", [(USER, PASSWORD), ("<token>", IDENTITY)])
def test_credential_helpers(bearer, configure, helper, login):
    helper("good", bearer.host, json.dumps({"Username": login[0], "Secret": login[1]}))
    helper("empty", bearer.host, "credentials not found in native keychain", 1)
    for name, config in [
        (PRIVATE, {"credsStore": "good", "auths": {bearer.host: {}}}),
        (PRIVATE, {"credsStore": "empty", "credHelpers": {bearer.host: "good"}}),
        (PUBLIC, {"credsStore": "empty", "credHelpers": {"other.test": "absent"}}),
    ]:
        configure(**config)
        with Context():
            assert read(f"oras://{bearer.host}/{name}/a") == b"a"


def test_a_broken_configuration_is_named(basic, configure, docker_folder, helper, caplog):
    uri = f"oras://{basic}/{PRIVATE}"
    helper("failing", basic, PASSWORD, 1)
    helper("garbled", basic, PASSWORD)
    for name in ("absent", "failing", "garbled"):
        configure(credsStore=name)
        assert f"docker-credential-{name}" in refusal(uri, caplog)
    (docker_folder / "config.json").write_text(f'{{"auths": "{PAIR}')
    assert "config.json: it is not valid" in refusal(uri, caplog)


@pytest.mark.parametrize("status", [302, 404, 403, 200])
def test_a_token_server_that_gives_no_token_is_a_refusal(bearer, front, configure, caplog, status):
    configure(auths={bearer.host: {"auth": PAIR}})
    bearer.realm.rule = lambda request: Reply(status, PAIR.encode(), {"Location": front.url})
    assert f"answered {status}" in refusal(f"oras://{bearer.host}/{PRIVATE}", caplog)
    assert front.log == []


@pytest.mark.parametrize(
    ("server", "realm", "is_sent"),
    [
        ("docker.io", "https://auth.test", True),
        ("docker.io", "http://auth.test", False),
        ("docker.io", "http://127.0.0.1", False),
        ("localhost", "http://auth.test", False),
    ],
)
def test_a_login_goes_to_a_realm_only_over_tls(configure, caplog, server, realm, is_sent):
    configure(auths=dict.fromkeys(["https://index.docker.io/v1/", "localhost"], {"auth": PAIR}))  # noqa: RUF024
    logins = []

    def transport(method, url, headers, body):
        logins.append(headers.get("Authorization"))
        return 401, {"WWW-Authenticate": f'Bearer realm="{realm}"'}, b""

    with Context(transport=transport):
        message = refusal(f"oras://{server}/model:1", caplog)
    assert (f"Basic {PAIR}" in logins, "does not use https" not in message) == (is_sent, is_sent)


def test_a_login_for_loopback_goes_through_no_proxy(basic, front, configure, monkeypatch):
    configure(auths={basic: {"auth": PAIR}})
    monkeypatch.delenv("no_proxy")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("http_proxy", front.url)
    assert read(f"oras://{basic}/{PRIVATE}/a") == b"a"
    assert front.log == []


@pytest.mark.parametrize("status", [401, 404])
@pytest.mark.parametrize("is_same_server", [False, True])
def test_a_redirect_gets_no_token_and_its_answer_proves_nothing(
    bearer, front, configure, status, is_same_server
):
    configure(auths={bearer.host: {"auth": PAIR}})
    assert tfio.exists(f"oras://{bearer.host}/{PRIVATE}")
    target = bearer.front if is_same_server else front
    challenge = {"WWW-Authenticate": f'Bearer realm="{target.url}/stolen"'}
    moved = Reply(307, headers={"Location": f"{target.url}/signed?signature=of-the-url"})
    front.rule = bearer.front.rule = lambda request: (
        moved if request.path.startswith("/v2/") else Reply(status, b"of-the-url", challenge)
    )
    with pytest.raises(tfio.Error, match="after the registry's redirect") as caught:
        tfio.exists(f"oras://{bearer.host}/{PRIVATE}")
    assert "of-the-url" not in str(caught.value)
    (redirected,) = (request for request in target.log if not request.path.startswith("/v2/"))
    assert "authorization" not in redirected.headers


@pytest.mark.integration
def test_presigned_redirects_to_s3_get_no_login_and_are_renewed(minio_server, htpasswd, configure):
    with proxy_to(minio_server.port) as s3:
        driver = {"region": "us-east-1", "regionendpoint": s3.url, "bucket": servers.BUCKET}
        driver |= {"accesskey": servers.ACCESS_KEY, "secretkey": servers.SECRET_KEY}
        with registry({"s3": driver | {"rootdirectory": "/registry"}}, auth=htpasswd) as host:
            configure(auths={host: {"auth": PAIR}})
            name = push_files(host, FILES)

            def presigned():
                return [request for request in s3.log if "X-Amz-Signature" in request.query]

            s3.log.clear()
            s3.rule = lambda r: (
                Reply(403, b"Request has expired") if r in presigned()[1:2] else None
            )
            assert_same(tfio.load_checkpoint(f"oras://{host}/{name}"), ARRAYS)
    assert {request.status for request in presigned()} == {206, 403}
    assert not any("authorization" in request.headers for request in presigned())
