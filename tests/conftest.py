"""Servers, and a fresh folder on each for every test."""

import contextlib
import functools
import gc
import os
import runpy
import shutil
import signal
import tempfile
import uuid
import zlib
from pathlib import Path
from unittest import mock

import pytest

import tfio
from tests.support import needs, ram_disk, s3_servers, servers
from tests.support.fake_gcs import fake_gcs
from tests.support.hedging import reads_the_log
from tests.support.proxy import proxy_to
from tfio.core import settings
from tfio.core.registry import REGISTRY
from tfio_plugins.objects.filesystem import ObjectFile

GUARD = Path(__file__).parent / "support" / "loopback_only"
SLOW_SERVERS = [*needs.S3_SERVERS[:-1], "gcs", "azure"]
SCHEMES = ["local", "memory", needs.S3_SERVERS[-1]]
SCHEMES += [pytest.param(name, marks=pytest.mark.slow_server) for name in SLOW_SERVERS]
_USERS_OWN = ("AWS_", "S3_", "GCS_", "GOOGLE_", "STORAGE_EMULATOR", "AZURE_", "TF_AZURE_", "TFIO_")
_USERS_OWN += ("HF_", "HUGGING_FACE_", "HUGGINGFACE_")


def pytest_configure(config):
    until_the_end = contextlib.ExitStack()
    config.add_cleanup(until_the_end.close)
    until_the_end.enter_context(ram_disk.as_temporary_directory())
    config.addinivalue_line(
        "markers", "s3_server: uses MinIO, or moto without it; mostly set for you"
    )
    config.addinivalue_line("markers", "hedging: needs it on, though it reads `proxy.log`")
    # A shell's background job ignores Ctrl-C, and the processes that tests interrupt would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in list(os.environ):
        if name.startswith(_USERS_OWN) and not name.startswith("TFIO_TESTS_"):
            del os.environ[name]
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",  # No metadata address is asked.
        GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
        GCSFS_NO_TELEMETRY="1",
        HF_ENDPOINT="http://127.0.0.1:1",
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_HUB_DISABLE_XET="1",
        HF_TOKEN_PATH=os.devnull,
        NO_GCE_CHECK="true",
        no_proxy="127.0.0.1,localhost",
        OPENBLAS_NUM_THREADS="1",  # Its idle threads spin, which doubles NumPy's start-up cost.
        TF_CPP_MIN_LOG_LEVEL="2",
        PYTHONPATH=os.pathsep.join(filter(None, [str(GUARD), os.environ.get("PYTHONPATH")])),
    )
    runpy.run_path(str(GUARD / "sitecustomize.py"))


def _is_in_make_test(item):
    """A test of `root` gets GCS, Azure or neither, and always the same.

    moto would repeat what MinIO shows, and `make test-pip-only` runs them all on it.
    """
    if item.get_closest_marker("exhaustive"):
        return False
    if not item.get_closest_marker("slow_server"):
        return True
    # The choice ignores what is installed, so that CI has run what any machine runs.
    chosen = (None, "gcs", "azure")[zlib.crc32(item.originalname.encode()) % 3]
    return item.callspec.params["root"] == chosen


def _uses_s3_server(item):
    """Also by a parameter, such as `proxy`'s, that names the fixture to ask for."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    fixtures = set(getattr(item, "fixturenames", ()))
    values = [v for each in parameters.values() for v in (each if type(each) is tuple else [each])]
    names = [getattr(value, "__name__", value) for value in values]
    names = [name for name in names if isinstance(name, str)]
    return bool(
        fixtures & {"s3_server", "start_s3"}
        or ("proxy" in fixtures and "proxy" not in parameters)
        or any("s3" in name or name in ("Bucket", needs.S3_SERVERS[-1]) for name in names)
    )


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    if not needs.WHOLE_SUITE:
        items[:] = filter(_is_in_make_test, items)
    for item in filter(_uses_s3_server, items):
        item.add_marker("s3_server")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skip fails, unless it is for a version (`skipif`) or for what the kernel forbids."""
    report = yield
    if needs.REQUIRE_ALL and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not (item.get_closest_marker("skipif") or reason.startswith("Skipped: this system")):
            report.outcome, report.longrepr = "failed", reason
    return report


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()  # Or each full collection walks through every test and all that they import.
        gc.enable()


def pytest_unconfigure(config):
    # The one hook that runs after pytest's own last line. What xdist's workers print is dropped.
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal and "skipped" in terminal.stats:
        terminal.write_line(needs.summary(terminal.stats["skipped"]))


@pytest.fixture(scope="module", autouse=True)
def _later_collections_pass_over_what_a_module_leaves():
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _service_models_are_parsed_once():
    """And not by each botocore session, of which s3fs makes one for every filesystem."""
    from botocore.loaders import JSONFileLoader

    load = functools.cache(JSONFileLoader().load_file)
    with mock.patch.object(JSONFileLoader, "load_file", staticmethod(load)):
        yield


@pytest.fixture(autouse=True)
def _settings_and_plugins_in_code_last_one_test():
    overrides, before = settings.overrides(), REGISTRY.registered()
    yield
    settings.set_overrides(overrides)
    while added := [n for n, mount in REGISTRY.registered().items() if before.get(n) is not mount]:
        tfio.unregister(added[0])


@pytest.fixture
def tmp_path(tmp_path, request):
    """Emptied afterwards, since it is in memory, unless the test is marked `on_disk`."""
    if request.node.get_closest_marker("on_disk"):
        with tempfile.TemporaryDirectory(dir=ram_disk.real_disk()) as folder:
            yield Path(folder).resolve()
        return
    yield tmp_path
    shutil.rmtree(tmp_path, ignore_errors=True)
    tmp_path.mkdir(exist_ok=True)  # Or the next test could get the same name.


@pytest.fixture(scope="session")
def moto_server():
    with servers.moto() as server:
        yield server


@pytest.fixture(scope="session")
def minio_server():
    needs.program("minio")
    with servers.minio() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server(request):
    """MinIO, or moto without it. A test that moto can't serve asks for `minio_server`."""
    return request.getfixturevalue(f"{needs.S3_SERVERS[-1]}_server")


@pytest.fixture
def start_s3():
    """`with start_s3(tls=False) as server` starts another of the same kind as `s3_server`."""
    if "minio" in needs.S3_SERVERS:
        needs.program("minio")
    return getattr(servers, needs.S3_SERVERS[-1])


@pytest.fixture(scope="session")
def garage_server():
    needs.program("garage")
    with s3_servers.garage() as server:
        yield server


@pytest.fixture(scope="session")
def gcs_server():
    with servers.gcs_emulator() as server:
        yield server


@pytest.fixture(scope="session")
def azure_server():
    needs.program("azurite-blob")
    with servers.azurite() as server:
        yield server


def fresh_folder(server, monkeypatch):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return f"{server.root}/{uuid.uuid4().hex}"


@pytest.fixture
def local_root(tmp_path):
    (tmp_path / "root").mkdir()
    return str(tmp_path / "root")


@pytest.fixture
def memory_root():
    return f"memory://{uuid.uuid4().hex}"


@pytest.fixture
def moto_root(moto_server, monkeypatch):
    return fresh_folder(moto_server, monkeypatch)


@pytest.fixture
def minio_root(minio_server, monkeypatch):
    return fresh_folder(minio_server, monkeypatch)


@pytest.fixture
def s3_root(s3_server, monkeypatch):
    return fresh_folder(s3_server, monkeypatch)


@pytest.fixture
def garage_root(garage_server, monkeypatch):
    return fresh_folder(garage_server, monkeypatch)


@pytest.fixture
def gcs_root(gcs_server, monkeypatch):
    return fresh_folder(gcs_server, monkeypatch)


@pytest.fixture
def fake_gcs_bucket():
    with fake_gcs() as (server, bucket):
        bucket.server = server
        yield bucket


@pytest.fixture
def fake_gcs_server(fake_gcs_bucket):
    return fake_gcs_bucket.server


@pytest.fixture
def fake_gcs_root(fake_gcs_server, monkeypatch):
    return fresh_folder(fake_gcs_server, monkeypatch)


@pytest.fixture
def azure_root(azure_server, monkeypatch):
    return fresh_folder(azure_server, monkeypatch)


@pytest.fixture(params=SCHEMES)
def root(request):
    """A folder for one test, on each scheme in turn. On a bucket it exists once it is used."""
    return request.getfixturevalue(f"{request.param}_root")


@pytest.fixture
def proxy(request, monkeypatch):
    """A fault-injecting proxy in front of `s3_server`, or of the server that a parameter names."""
    server = request.getfixturevalue(f"{getattr(request, 'param', 's3')}_server")
    hedging = request.node.get_closest_marker("hedging") or not reads_the_log(request.function)
    with proxy_to(server.port, hedging=hedging) as started:
        started.root = fresh_folder(server, monkeypatch)
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value.replace(server.url, started.url))
        yield started


@pytest.fixture
def http_server():
    """`http_server(folder, ranges=True)` serves a folder and gives its URL."""
    with contextlib.ExitStack() as stack:
        yield lambda folder, ranges=True: stack.enter_context(servers.file_server(folder, ranges))


@pytest.fixture
def damaged_transfers(monkeypatch):
    """Within `with damaged_transfers():`, a bit of each large read from a bucket is flipped."""
    real = ObjectFile.read_scattered

    def read_scattered(self, offset, buffers):
        count = real(self, offset, buffers)
        if len(buffers[0]) > 1 << 20:
            buffers[0][1 << 20] ^= 1
        return count

    @contextlib.contextmanager
    def damaging():
        with monkeypatch.context() as patch:
            patch.setattr(ObjectFile, "read_scattered", read_scattered)
            yield

    return damaging
