import pytest
from huggingface_hub import constants

import tfio
from tests.support.fake_hub import fake_hub
from tests.support.hedging import without_hedging
from tfio_plugins import hf


@pytest.fixture(scope="session")
def _running_hub():
    with fake_hub() as hub:
        yield hub


@pytest.fixture
def hub(_running_hub, monkeypatch, tmp_path):
    """An empty Hub, and no login. The library read its variables when it was imported."""
    hub = _running_hub
    hub.reset()
    for name, value in hub.environment(tmp_path / "home").items():
        monkeypatch.setenv(name, value)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)  # It makes a request.
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    tfio.register(hf.plugin(), replace=True)
    with without_hedging():  # Tests count `hub.requests`.
        yield hub
