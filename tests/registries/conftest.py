import pytest

from tests.registries.support import Layout, port_of, registry
from tests.support.proxy import proxy_to
from tfio.plugin import current_context


@pytest.fixture(autouse=True)
def docker_folder(tmp_path, monkeypatch):
    """No test sees the user's logins, or what another test's requests have left in the process."""
    (folder := tmp_path / "docker").mkdir()
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    current_context().reset()
    return folder


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    return tmp_path_factory.mktemp("registry")


@pytest.fixture(scope="session")
def shared_storage(stored):
    return {"filesystem": {"rootdirectory": str(stored)}}


@pytest.fixture(scope="session")
def host(shared_storage):
    with registry(shared_storage) as started:
        yield started


@pytest.fixture
def front(host):
    """A proxy before the registry, whose `root` a repository's name follows."""
    with proxy_to(port_of(host)) as started:
        started.root = started.url.replace("http", "oras")
        yield started


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path / "layout")
