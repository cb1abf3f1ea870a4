import logging
import sys
import threading
import traceback

import fsspec.config
import pytest
from huggingface_hub import constants

import tfio
from tests.hub.models import URI, single, values
from tests.support.fake_hub import STRANGER, TOKEN, Refusal
from tests.support.files import read
from tests.support.servers import free_port
from tfio.plugin import Clock, Context
from tfio_plugins import hf

FILE = f"{URI}/config.json"


@pytest.mark.parametrize("login", ["variable", "saved", "fsspec"])
def test_each_kind_of_login_is_used(hub, login, monkeypatch, tmp_path):
    hub.create("org/model", single(1), "private")
    if login == "variable":
        monkeypatch.setenv("HF_TOKEN", TOKEN)
    elif login == "saved":
        (tmp_path / "token").write_text(TOKEN + "\n")
    else:
        monkeypatch.setitem(fsspec.config.conf, "hf", {"token": TOKEN})
    assert values(tfio.load_checkpoint(URI)) == {1}


@pytest.mark.parametrize(
    ("access", "token", "error", "message"),
    [
        ("private", "", tfio.UnauthenticatedError, "does not exist, or is private and needs a"),
        ("private", STRANGER, tfio.PermissionDeniedError, "private and this token has no access"),
        (None, TOKEN, tfio.PermissionDeniedError, "org/model does not exist, or is private"),
        ("gated", "", tfio.UnauthenticatedError, "is gated: .* HF_TOKEN"),
        ("gated", STRANGER, tfio.PermissionDeniedError, "is gated: ask for access"),
        ("public", "hf_expired0123", tfio.UnauthenticatedError, "token is not valid"),
    ],
)
def test_a_refusal_says_why_and_is_never_absence(hub, monkeypatch, access, token, error, message):
    monkeypatch.setenv("HF_TOKEN", token)
    if access:
        hub.create("org/model", single(1), access)
    lookups = [] if access == "gated" else [tfio.exists, tfio.listdir]  # Its listing is public.
    for job in (tfio.load_checkpoint, tfio.latest_checkpoint, lambda _: read(FILE), *lookups):
        with pytest.raises(error, match=message):
            job(URI)


def test_an_old_repository_of_the_organisations_name_hides_no_refusal(hub):
    hub.create("org", single(1))
    hub.create("org/model", single(1), "private")
    with pytest.raises(tfio.UnauthenticatedError, match="org/model"):
        tfio.exists(FILE)


def test_hashes_that_were_hidden_are_used_once_access_is_granted(hub, monkeypatch):
    hub.create("org/model", single(1), "gated")
    assert tfio.stat(f"{URI}/model.safetensors").checksum is None
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert tfio.stat(f"{URI}/model.safetensors").checksum.algorithm == "sha256"


@pytest.mark.parametrize("revision", ["nope", "f" * 40])
def test_a_missing_revision_is_named(hub, revision):
    hub.create("org/model", single(1))
    with pytest.raises(tfio.NotFoundError, match=f"has no revision '{revision}'"):
        tfio.load_checkpoint(f"{URI}@{revision}")
    assert not tfio.exists(f"{URI}@{revision}")


@pytest.mark.parametrize("uri", ["hf://", "hf://datasets", "hf://org/a b", "hf://org/model@.."])
def test_an_impossible_name_costs_no_request(hub, uri):
    with pytest.raises(tfio.NotFoundError, match="expected hf://ORG/NAME"):
        tfio.stat(uri)
    assert not hub.requests


def test_a_listed_file_that_is_not_served_is_not_absent(hub):
    def lose(request):
        if request.to_storage:
            raise Refusal(404)

    hub.create("org/model", single(1))
    hub.rule = lose
    with pytest.raises(tfio.AbortedError, match="had listed"):
        tfio.latest_checkpoint(URI)


def test_offline_mode_fails_at_once(hub, monkeypatch):
    commit = hub.create("org/model", single(1)).branches["main"]
    tfio.listdir(URI)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    for uri in (URI, f"{URI}@{commit}"):
        with pytest.raises(tfio.UnavailableError, match=r"HF_HUB_OFFLINE.* 1 attempts"):
            tfio.load_checkpoint(uri)
    assert not hub.requests


class Impatient(Clock):
    def __init__(self):
        super().__init__()
        self.pauses = []

    def sleep(self, seconds, wake=None):
        self.pauses.append(seconds)


@pytest.mark.parametrize("step", ["/revision/", "/resolve/"])
def test_a_rate_limit_is_waited_out_unless_it_outlasts_the_deadline(hub, step):
    def limit(request):
        if step in request.path and waits:
            raise Refusal(429, RateLimit=f'"api";r=0;t={waits.pop()}')

    hub.create("org/model", single(1))
    hub.rule, waits = limit, [3000, 50]
    with Context(clock := Impatient()), pytest.raises(tfio.UnavailableError) as raised:
        read(FILE)
    assert [round(pause) for pause in clock.pauses] == [50]
    raised.match(r"rate limit.*HF_TOKEN.*wait of 3000 s")
    waits.append(0)
    assert read(FILE) == b"{}"


@pytest.mark.parametrize("step", ["/revision/", "/tree/", "/resolve/"])
def test_a_token_that_the_server_echoes_is_in_no_message_or_log(hub, step, monkeypatch, caplog):
    def echo(request):
        if step in request.path:
            raise Refusal(403, "", f"you sent {request.token}")

    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.create("org/model", single(1))
    hub.rule = echo
    caplog.set_level(logging.DEBUG, "tfio")
    with pytest.raises(tfio.PermissionDeniedError, match="you sent") as raised:
        tfio.load_checkpoint(URI)
    assert TOKEN not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_a_malformed_token_is_not_quoted(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\x01x")
    with pytest.raises(tfio.UnauthenticatedError) as raised:
        tfio.exists(URI)
    assert TOKEN not in "".join(traceback.format_exception(raised.value))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(tfio.UnimplementedError, match=r"pip install 'tfio\[hf\]'"):
        hf.plugin()


def test_a_hub_that_stalls_is_given_up_at_the_deadline(hub):
    hub.create("org/model", single(1))
    over = threading.Event()
    hub.rule = lambda request: "/tree/" in request.path and over.wait(30)
    tfio.configure("hf", deadline=0.3, stall_timeout=0.3)
    with pytest.raises(tfio.DeadlineExceededError):
        tfio.exists(FILE)
    over.set()


def test_a_hub_that_is_down_is_unavailable(hub, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{free_port()}")
    tfio.configure("hf", deadline=0.1)
    with pytest.raises((tfio.UnavailableError, tfio.DeadlineExceededError)):
        tfio.exists(FILE)
