"""s3:// and gs:// through s3fs, pyarrow and gcsfs."""

import sys
import uuid

import pytest

import tfio
from tests.adapters.conftest import is_sampled
from tests.native.suite import failures
from tests.stores import workflows
from tests.support import forks, servers
from tests.support.files import read, write
from tests.support.proxy import s3_error
from tfio.core.location import resolve
from tfio.plugin import Capability

pytestmark = pytest.mark.integration

S3_BACKENDS = ["s3fs", "pyarrow"]
AGENTS = {"s3fs": "aiobotocore", "pyarrow": "aws-sdk-c", "gcsfs": "gcsfs"}
every_backend = pytest.mark.parametrize(
    ("backend", "proxy"),
    [("s3fs", "s3"), ("pyarrow", "s3"), ("gcsfs", "gcs")],
    indirect=["proxy"],
)


def header(request, name):
    return {key.lower(): value for key, value in request.headers.items()}.get(name, "")


def clients(proxy, name=""):
    """Who has made requests since the last call. gcsfs's may come late, so a name tells whose."""
    requests = [request for request in proxy.log if name in request.path]
    agents = {header(request, "user-agent").lower() for request in requests}
    proxy.log.clear()
    return {next((b for b in AGENTS if AGENTS[b] in agent), "tfio") for agent in agents}


@every_backend
def test_it_serves_the_same_uris_and_is_switched_back(backend, proxy):
    scheme, _, rest = proxy.root.partition("://")
    alias = {"s3": "s3a", "gs": "gcs"}[scheme]
    write(f"{proxy.root}/f", b"content")
    write(f"{proxy.root}/later", b"content")
    for back in (None, "tfio"):
        proxy.log.clear()
        tfio.configure(scheme, backend=backend)
        assert read(f"{alias}://{rest}/f") == read(f"{proxy.root}/f") == b"content"
        assert clients(proxy) == {backend}
        tfio.configure(alias, backend=back)
        assert read(f"{proxy.root}/later") == b"content"
        assert clients(proxy, "later") == {"tfio"}


@pytest.fixture(
    params=[
        ("s3fs", "s3"),
        ("pyarrow", "s3"),
        pytest.param(("gcsfs", "gcs"), marks=pytest.mark.exhaustive),
    ],
    ids=lambda pair: pair[0],
)
def selected(request, monkeypatch):
    backend, server = request.param
    monkeypatch.setenv("TFIO_GCS_BACKEND" if server == "gcs" else "TFIO_S3_BACKEND", backend)
    return request.getfixturevalue(f"{server}_root")


def test_it_conforms(selected):
    # The emulator cuts a name at a semicolon or a last carriage return.
    left_out = ["names"] if selected.startswith("gs:") else []
    failed = failures(selected, wanted=lambda case: is_sampled(case) and case.verb not in left_out)
    if selected.startswith("gs:"):  # The emulator ignores generations; test_registration races.
        failed.pop("race/exclusive_create_has_one_winner", None)
    assert failed == {}


@pytest.mark.exhaustive
def test_the_workflows(selected):
    for workflow in workflows.WORKFLOWS:
        workflow(selected)


def test_a_uri_without_a_bucket_is_refused(selected):
    scheme, _, rest = selected.partition("://")
    for uri in (f"{scheme}://", f"{scheme}:///{rest}"):
        with pytest.raises(tfio.InvalidArgumentError, match="names no bucket"):
            tfio.rmtree(uri)


def test_capabilities_are_those_of_each_buckets_backend():
    tfio.configure("s3", backend="pyarrow")
    tfio.configure("s3://own", backend="tfio")
    assert not resolve("s3://any/f").mount.has(Capability.PINNED_READS)
    assert resolve("s3a://own/f").mount.has(Capability.PINNED_READS)


def test_cached_blocks_do_not_cross_backends(proxy):
    def gets():
        proxy.log.clear()
        with tfio.open(f"{proxy.root}/f", "rb") as file:
            file.seek(2 << 20)
            assert file.read(10) == content[2 << 20 :][:10]
        return sum(request.bytes_down for request in proxy.log)

    write(f"{proxy.root}/f", content := workflows.content(3 << 20))
    assert gets() > gets()
    tfio.configure("s3", backend="s3fs")
    assert gets() > gets()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("tfio", "s3fs"),
        ("pyarrow", "tfio"),
        pytest.param("s3fs", "s3fs", marks=pytest.mark.exhaustive),
    ],
)
def test_files_move_between_buckets_that_differ(first, second, s3_root, s3_server):
    other = f"s3://{uuid.uuid4().hex}"
    servers.s3_client(s3_server.url).create_bucket(Bucket=other[5:])
    tfio.configure("s3", backend=first)
    tfio.configure(other, backend=second, stall_timeout=99)
    tfio.save_checkpoint(f"{s3_root}/run/ckpt", workflows.weights(0))
    tfio.copytree(f"{s3_root}/run", f"{other}/run")
    tfio.rename(f"{other}/run", f"{s3_root}/back")
    tfio.rename(f"{s3_root}/run/ckpt.index", f"{other}/index")
    workflows.assert_loads(f"{s3_root}/back/ckpt", workflows.weights(0))
    assert tfio.listdir(other) == ["index"]


@pytest.mark.parametrize("backend", S3_BACKENDS)
def test_region_profile_keys_and_anonymous_carry_over(backend, proxy, monkeypatch, tmp_path):
    def signature(**settings):
        tfio.configure("s3://bucket", **settings)
        with pytest.raises(tfio.PermissionDeniedError):
            tfio.stat(f"{proxy.root}/f")
        return header(proxy.log[-1], "authorization")

    profile = "[profile lab]\naws_access_key_id = LAB\naws_secret_access_key = secret\n"
    (tmp_path / "config").write_text(profile + "region = eu-north-1")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    proxy.rule = lambda request: s3_error(403, "AccessDenied")
    assert f"={servers.ACCESS_KEY}/" in signature(backend=backend)
    assert "=LAB/" in signature(profile="lab") and "/eu-north-1/" in signature()
    assert "/eu-west-3/" in signature(region="eu-west-3")
    assert "=GIVEN/" in signature(access_key="GIVEN", secret_key="secret")
    assert signature(anonymous=True) == ""


def test_the_endpoint_and_ca_bundle_carry_over(start_s3):
    with start_s3(tls=True) as server:
        tfio.configure(
            "s3",
            endpoint=server.url,
            ca_bundle=server.environment["AWS_CA_BUNDLE"],
            access_key=servers.ACCESS_KEY,
            secret_key=servers.SECRET_KEY,
        )
        for backend in S3_BACKENDS:
            tfio.configure("s3", backend=backend)
            write(f"{server.root}/{backend}", b"content")
        assert sorted(tfio.listdir(server.root)) == sorted(S3_BACKENDS)


@pytest.mark.parametrize("proxy", ["moto"], indirect=True)
def test_s3fs_writes_and_copies_with_the_write_settings(proxy):
    tfio.configure("s3", backend="s3fs", kms_key="key", acl="private", requester_pays=True)
    tfio.configure("s3", storage_class="STANDARD_IA")
    write(f"{proxy.root}/a", b"content")
    tfio.copy(f"{proxy.root}/a", f"{proxy.root}/b")
    sse = "server-side-encryption"
    names = (sse, f"{sse}-aws-kms-key-id", "acl", "storage-class")
    puts = [request for request in proxy.log if request.method == "PUT"]
    sent = {(put.path[-1], *(header(put, f"x-amz-{n}") for n in names)) for put in puts}
    assert sent == {(file, "aws:kms", "key", "private", "STANDARD_IA") for file in "ab/"}
    unpaid = {(r.method, r.path) for r in proxy.log if not header(r, "x-amz-request-payer")}
    assert unpaid <= {("HEAD", "/bucket")}  # botocore's HeadBucket has no such parameter.


@pytest.mark.parametrize("proxy", ["moto"], indirect=True)
def test_s3fs_keeps_an_objects_key_and_class_through_an_append_and_a_rename(proxy):
    tfio.configure("s3", backend="s3fs", kms_key="key", storage_class="STANDARD_IA")
    write(f"{proxy.root}/a", b"content")
    tfio.configure("s3", kms_key=None, storage_class=None)
    proxy.log.clear()
    with tfio.open(f"{proxy.root}/a", "ab") as file:
        file.write(b"!")
    tfio.rename(f"{proxy.root}/a", f"{proxy.root}/b")
    names = ("server-side-encryption-aws-kms-key-id", "storage-class")
    puts = [request for request in proxy.log if request.method == "PUT"]
    sent = [(put.path[-1], *(header(put, f"x-amz-{n}") for n in names)) for put in puts]
    assert sent == [(file, "key", "STANDARD_IA") for file in "ab"]
    assert read(f"{proxy.root}/b") == b"content!"


@pytest.mark.parametrize("proxy", ["gcs"], indirect=True)
def test_gcsfs_writes_and_copies_with_the_write_settings(proxy):
    key = "projects/p/locations/l/keyRings/r/cryptoKeys/k"
    tfio.configure("gs", backend="gcsfs", kms_key=key, acl="private", user_project="payer")
    tfio.configure("gs", headers={"x-team": "lab"})
    write(f"{proxy.root}/small", b"content")
    write(f"{proxy.root}/large", bytes(6 << 20))
    tfio.copy(f"{proxy.root}/small", f"{proxy.root}/copy")
    uploads = [r.query for r in proxy.log if "uploadType" in r.query and "upload_id" not in r.query]
    assert {query["uploadType"] for query in uploads} == {"multipart", "resumable"}
    assert {(q["kmsKeyName"], q["predefinedAcl"]) for q in uploads} == {(key, "private")}
    (copy,) = [request.query for request in proxy.log if "/rewriteTo/" in request.path]
    assert (copy["destinationKmsKeyName"], copy["destinationPredefinedAcl"]) == (key, "private")
    assert {(r.query["userProject"], header(r, "x-team")) for r in proxy.log} == {("payer", "lab")}


@pytest.mark.parametrize(
    ("backend", "proxy", "name", "value"),
    [
        ("s3fs", "s3", "headers", "x-team: lab"),
        ("pyarrow", "s3", "kms_key", "key"),
        ("pyarrow", "s3", "verify", False),
        ("pyarrow", "s3", "bucket_key", False),
        ("gcsfs", "gcs", "storage_class", "NEARLINE"),
    ],
    indirect=["proxy"],
)
def test_a_setting_that_would_be_dropped_is_an_error(backend, proxy, name, value):
    tfio.configure(proxy.root.partition(":")[0], backend=backend, **{name: value})
    with pytest.raises(tfio.InvalidArgumentError, match=f"{backend} backend can't honour {name}"):
        write(f"{proxy.root}/f", b"content")
    assert not proxy.log


def test_an_unknown_backend_is_refused():
    with pytest.raises(tfio.InvalidArgumentError, match="expected tfio or gcsfs"):
        tfio.configure("gs", backend="s3fs")


def test_a_missing_library_names_the_command(s3_root, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    tfio.configure("s3", backend="s3fs", stall_timeout=98)  # No earlier client has this value.
    with pytest.raises(tfio.UnimplementedError, match=r"pip install 'tfio\[s3fs\]'"):
        tfio.exists(s3_root)


def test_a_command_uses_it(proxy, monkeypatch, tmp_path):
    write(f"{proxy.root}/f", b"content")
    proxy.log.clear()
    monkeypatch.setenv("TFIO_S3_BACKEND", "pyarrow")
    forks.PYTHON.run("-m", "tfio", "cp", f"{proxy.root}/f", tmp_path / "f", check=True)
    assert (tmp_path / "f").read_bytes() == b"content"
    assert clients(proxy) == {"pyarrow"}


def test_tensorflow_uses_it_whenever_it_is_set(proxy):
    script = """
import sys, tensorflow as tf, tfio
tfio.configure("s3", backend="s3fs")
tfio.enable_tensorflow()
for backend in ("s3fs", "tfio", "pyarrow"):
    if backend != "s3fs":
        tfio.configure("s3", backend=backend)
    assert tf.io.read_file(f"{sys.argv[1]}/by-{backend}").numpy() == b"content"
"""
    for backend in ("tfio", *S3_BACKENDS):
        write(f"{proxy.root}/by-{backend}", b"content")
    proxy.log.clear()
    forks.TENSORFLOW.run("-c", script, proxy.root, check=True)
    requests = list(proxy.log)
    for backend in ("tfio", *S3_BACKENDS):
        proxy.log[:] = requests
        assert clients(proxy, f"by-{backend}") == {backend}


@pytest.mark.exhaustive
def test_tensorflow_trains_through_it(selected):
    script = """
import sys, tensorflow as tf, tfio
from tests.stores import workflows
tfio.enable_tensorflow()
workflows.train(tf, sys.argv[1])
"""
    # gs:// would go to TensorFlow's own client, which a test must never call.
    forks.TENSORFLOW.run("-c", script, selected.replace("gs://", "gcs://"), check=True)
