"""Real servers on loopback, for the tests, the benchmarks and the demo."""

import contextlib
import http.server
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

BUCKET = "bucket"
ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"
AZURE_ACCOUNT, AZURE_KEY = "acct", "ZHVtbXlrZXk="
ON_MOTO = "TFIO_TESTS_ON_MOTO"  # Set in a test that uses it, even through a proxy.
_EMULATOR = [sys.executable, "-P", str(Path(__file__).resolve().with_name("emulators.py"))]


@dataclass(frozen=True)
class Server:
    url: str
    root: str
    environment: dict

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(command, port, environment=None):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, env=os.environ | (environment or {}), cwd=folder, stdout=log, stderr=log
        )
        try:
            give_up_at = time.monotonic() + 90
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if process.poll() is not None or time.monotonic() > give_up_at:
                    log.seek(0)
                    raise RuntimeError(f"{command} did not start: {log.read().decode()}")
                time.sleep(0.02)
            yield process
        finally:
            process.kill()
            process.wait()


def s3_environment(url):
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@cache
def _service_models():
    from botocore.loaders import create_loader

    return create_loader()


def s3_client(url, verify=None):
    import boto3
    import botocore.session
    from botocore.config import Config

    core = botocore.session.get_session()
    core.register_component("data_loader", _service_models())  # Parsing them takes 0.1 s.
    session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1", botocore_session=core)
    config = Config(retries={"max_attempts": 8})
    return session.client("s3", endpoint_url=url, verify=verify, config=config)


def _write_certificates(folder):
    import trustme

    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_pem.write_to_path(folder / "private.key")
    certificate.cert_chain_pems[0].write_to_path(folder / "public.crt")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return str(folder / "ca.pem")


@contextlib.contextmanager
def moto(tls=False):
    port = free_port()
    url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as certificates:
        ca_file = _write_certificates(Path(certificates)) if tls else None
        files = [f"{certificates}/public.crt", f"{certificates}/private.key"] if tls else []
        with running([*_EMULATOR, "moto", str(port), *files], port):
            s3_client(url, ca_file).create_bucket(Bucket=BUCKET)
            environment = s3_environment(url) | ({"AWS_CA_BUNDLE": ca_file} if tls else {})
            yield Server(url, f"s3://{BUCKET}", environment | {ON_MOTO: "1"})


@contextlib.contextmanager
def minio(tls=False, data="data"):
    port = free_port()
    url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
    variables = {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        # By default it allows so few requests at once on a small machine that it answers 503.
        "MINIO_API_REQUESTS_MAX": "1000",
        "MINIO_SCANNER_SPEED": "slowest",
    }
    with tempfile.TemporaryDirectory() as certificates:
        ca_file = _write_certificates(Path(certificates)) if tls else None
        command = ["minio", "server", str(data), "--address", f"127.0.0.1:{port}"]
        with running([*command, "--certs-dir", certificates], port, variables):
            client = s3_client(url, ca_file)
            with contextlib.suppress(client.exceptions.BucketAlreadyOwnedByYou):
                client.create_bucket(Bucket=BUCKET)
            environment = s3_environment(url) | ({"AWS_CA_BUNDLE": ca_file} if tls else {})
            yield Server(url, f"s3://{BUCKET}", environment)


@contextlib.contextmanager
def gcs_emulator():
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with running([*_EMULATOR, "gcs", str(port)], port):
        body, headers = json.dumps({"name": BUCKET}).encode(), {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(f"{url}/storage/v1/b", body, headers)).close()
        yield Server(url, f"gs://{BUCKET}", {"STORAGE_EMULATOR_HOST": url})


def azure_connection_string(url):
    return f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};BlobEndpoint={url}/{AZURE_ACCOUNT}"


def azure_container(url):
    from azure.storage.blob import ContainerClient

    return ContainerClient.from_connection_string(azure_connection_string(url), BUCKET)


@contextlib.contextmanager
def azurite():
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence"]
    with running(command, port, {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}):
        azure_container(url).create_container()
        environment = {"AZURE_STORAGE_CONNECTION_STRING": azure_connection_string(url)}
        yield Server(url, f"az://{AZURE_ACCOUNT}/{BUCKET}", environment)


class QuietServer(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # Clients may hang up whenever they like.
            super().handle_error(request, client_address)


@contextlib.contextmanager
def serving(handler, tls_context=None):
    """Run a request handler on a thread of this process, and give its URL."""
    with QuietServer(("127.0.0.1", 0), handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _Files(http.server.SimpleHTTPRequestHandler):
    """The standard library's file server, which ignores Range."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass


class _FilesWithRanges(_Files):
    def do_GET(self):
        path = Path(self.translate_path(self.path))
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not wanted or not path.is_file():
            return super().do_GET()
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            start = int(wanted[1])
            if start >= status.st_size:
                return self.send_error(416)
            body = os.pread(file.fileno(), int(wanted[2]) - start + 1, start)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{status.st_size}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{status.st_ino}-{status.st_mtime_ns}"')
        self.send_header("Last-Modified", self.date_time_string(status.st_mtime))
        self.end_headers()
        self.wfile.write(body)


def file_server(folder, ranges=True):
    return serving(partial(_FilesWithRanges if ranges else _Files, directory=str(folder)))
