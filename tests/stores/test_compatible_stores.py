"""S3 stores that refuse a feature: the work gets done, and what is weaker is said once."""

import contextlib
import random

import pytest

import tfio
from tests.bridge.process import TensorFlowProcess
from tests.stores import relays, workflows
from tests.stores.matrix import mostly_exhaustive
from tests.stores.relays import INVALID, NOT_IMPLEMENTED, RELAYS, is_conditional_write
from tests.stores.workflows import MIB, content
from tests.support import needs, servers
from tests.support.files import read, write
from tests.support.proxy import LostReply, proxy_to, s3_error
from tfio_plugins.cloud.ranges import copy_ranges
from tfio_plugins.objects.writer import part_size

DENIED = s3_error(403, "AccessDenied")
TAGS = [{"Key": "team", "Value": "a b+c=d"}]


@pytest.fixture(autouse=True)
def _relays_play_their_part_in_probes(request):
    if "proxy" in request.fixturenames:
        request.getfixturevalue("proxy").sees_probes = True


@pytest.fixture
def client(s3_server):
    return servers.s3_client(s3_server.url)


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def refused(proxy):
    return [request for request in proxy.log if request.status in (400, 412, 501)]


def located(uri):
    return {"Bucket": servers.BUCKET, "Key": uri.removeprefix(f"s3://{servers.BUCKET}/")}


def append(path, data):
    with tfio.open(path, "ab") as file:
        file.write(data)


@pytest.mark.parametrize("relay", mostly_exhaustive(RELAYS, relays.b2))
@pytest.mark.integration
def test_workflows(proxy, client, relay, caplog):
    proxy.rule = relay(client)
    for workflow in (*workflows.WORKFLOWS, *[workflows.rename_large] * needs.WHOLE_SUITE):
        workflow(f"{proxy.root}/first")
    assert refused(proxy)
    del proxy.log[:]
    for workflow in workflows.WORKFLOWS:
        workflow(f"{proxy.root}/again")
    assert not refused(proxy)
    weaker = relay in (relays.b2, relays.gcs)
    assert ["take a lock" in text for text in warnings_in(caplog)] == [True] * weaker


@pytest.mark.exhaustive
def test_tensorflow_trains_on_each(s3_root, s3_server, client):
    with contextlib.ExitStack() as stack:
        tensorflow = stack.enter_context(contextlib.closing(TensorFlowProcess()))
        for relay in RELAYS:
            proxy = stack.enter_context(proxy_to(s3_server.port))
            proxy.rule, proxy.sees_probes = relay(client), True

            def train(tf, root=f"{s3_root}/{relay.__name__}", endpoint=proxy.url):
                tfio.configure("s3", endpoint=endpoint)
                workflows.train(tf, root)

            tensorflow(train)
            assert any("tfevents" in request.path for request in proxy.log)


@pytest.mark.parametrize("relay", RELAYS)
@pytest.mark.parametrize("size", mostly_exhaustive([3, 9 * MIB], 3))
def test_the_loser_of_a_race_is_told(proxy, client, relay, size):
    proxy.rule, path = relay(client), f"{proxy.root}/file"
    for _ in ("while it learns", "once it knows"):
        with pytest.raises(FileExistsError), tfio.open(path, "xb") as file:
            file.write(bytes(size))
            client.put_object(**located(path), Body=b"first")
        with pytest.raises(tfio.AbortedError), tfio.open(path, "ab") as file:
            file.write(bytes(size))
            client.put_object(**located(path), Body=b"second")
        append(path, b" and more")
        assert read(path) == b"second and more"
        tfio.remove(path)


def test_a_completion_does_not_rely_on_its_condition_alone(proxy, client):
    """Ceph ignores it there."""
    path = f"{proxy.root}/file"
    with pytest.raises(FileExistsError), tfio.open(path, "xb") as file:
        file.write(bytes(9 * MIB))
        client.put_object(**located(path), Body=b"first")
    assert not any(relays.is_completion(r) and r.path.endswith("/file") for r in proxy.log)


def test_ceph_enforces_the_condition_to_the_last_moment(proxy, client):
    path, ceph = f"{proxy.root}/file", relays.ceph(client)

    def rule(request):
        if request.method == "PUT" and not ceph(request):
            client.put_object(**located(path), Body=b"theirs")
        return ceph(request)

    write(path, b"old")
    proxy.rule = rule
    with pytest.raises(tfio.AbortedError):
        append(path, b"ours")
    assert read(path) == b"theirs"


@pytest.mark.parametrize("relay", RELAYS)
@pytest.mark.parametrize("size", mostly_exhaustive([3, 9 * MIB], 3))
def test_a_lost_reply_appends_nothing_twice(proxy, client, relay, size):
    path, refuse, faults = f"{proxy.root}/file", relay(client), [LostReply()]

    def rule(request):
        commits = relays.is_completion(request) or (request.method == "PUT" and not request.query)
        return refuse(request) or (faults.pop() if commits and faults else None)

    write(path, content(size))
    proxy.rule = rule
    append(path, b"once")
    assert not faults and read(path) == content(size) + b"once"


@pytest.mark.parametrize("relay", [relays.r2, relays.seaweedfs])
def test_a_source_that_changes_under_unconditional_part_copies(
    proxy, client, relay, copies_in_parts
):
    source, refuse = f"{proxy.root}/source", relay(client)

    def rule(request):
        if relays.is_part_copy(request) and not refuse(request):
            client.put_object(**located(source), Body=bytes(9 * MIB))
        return refuse(request)

    write(source, content(9 * MIB))
    proxy.rule = rule
    with pytest.raises(tfio.AbortedError):
        tfio.rename(source, f"{proxy.root}/target")
    assert tfio.listdir(proxy.root) == ["source"]


@pytest.mark.parametrize("code", [(400, "InvalidArgument"), (501, "NotImplemented")])
@pytest.mark.parametrize("header", ["if-none-match", "x-amz-checksum-type"])
def test_a_refusal_at_completion_does_not_lose_the_upload(proxy, header, code):
    refusal = relays.unsupported(*code, header)
    proxy.rule = lambda r: refusal if relays.is_completion(r) and header in r.headers else None
    write(f"{proxy.root}/file", content(17 * MIB))
    assert refused(proxy) and sum(request.bytes_up for request in proxy.log) < 18 * MIB
    assert read(f"{proxy.root}/file") == content(17 * MIB)


def test_an_error_with_another_cause_costs_no_feature(proxy, caplog):
    proxy.rule = lambda request: INVALID if request.method == "PUT" else None
    with pytest.raises(tfio.InvalidArgumentError):
        write(f"{proxy.root}/file", b"content")
    proxy.rule = lambda _: None
    write(f"{proxy.root}/file", b"content")
    assert {"if-none-match", "x-amz-checksum-crc32c"} <= proxy.log[-1].headers.keys()
    assert not warnings_in(caplog)


def test_what_one_store_lacks_is_still_asked_of_another(proxy, client, s3_server):
    proxy.rule = relays.b2(client)
    write(f"{proxy.root}/file", b"content")
    with proxy_to(s3_server.port) as other:
        tfio.configure("s3", endpoint=other.url)
        write(f"{proxy.root}/file", b"content")
        assert is_conditional_write(other.log[-1])


def test_a_store_that_ignores_conditions_is_checked_first(proxy, client, monkeypatch, caplog):
    monkeypatch.setenv("TFIO_S3_CONDITIONAL_WRITES", "false")
    with pytest.raises(FileExistsError), tfio.open(f"{proxy.root}/file", "xb"):
        client.put_object(**located(f"{proxy.root}/file"), Body=b"first")
    assert read(f"{proxy.root}/file") == b"first"
    for workflow in workflows.WORKFLOWS:
        workflow(proxy.root)
    assert not any(map(is_conditional_write, proxy.log))
    assert len(warnings_in(caplog)) == 1


@pytest.mark.parametrize(
    ("base", "added"),
    mostly_exhaustive(
        [(5, 7 * MIB), (5, 9 * MIB), (16, 9 * MIB), (17, 8 * MIB), (65, 1)],
        (5, 7 * MIB),
        (16, 9 * MIB),
    ),
)
def test_appends_have_equal_parts_and_download_less_than_one(proxy, client, base, added):
    proxy.rule, path = relays.r2(client), f"{proxy.root}/file"
    base = base * MIB + base % 2
    client.put_object(**located(path), Body=content(base))
    append(path, content(added, seed=1))
    assert sum(request.bytes_down for request in proxy.log) < (8 * MIB if added > 1 else 5000)
    assert read(path) == content(base) + content(added, seed=1)


def test_parts_are_equal_up_to_50_gib_and_in_copies_of_any_size():
    assert {part_size(number) for number in range(1, 50 * 128 + 1)} == {8 * MIB}
    numbers = random.Random(0)
    for size in (int(2 ** numbers.uniform(26, 42)) for _ in range(100)):
        spans = [text.removeprefix("bytes=").split("-") for text in copy_ranges(size)]
        *others, last = sizes = [int(end) - int(start) + 1 for start, end in spans]
        assert len(set(others)) == 1 and last <= others[0] and sum(sizes) == size


@pytest.mark.parametrize(
    ("proxy", "scheme"), [("s3", "S3"), ("fake_gcs", "GS"), ("azure", "AZ")], indirect=["proxy"]
)
def test_part_size(proxy, scheme, monkeypatch):
    variable = f"TFIO_{scheme}_PART_SIZE"
    monkeypatch.setenv(variable, "5MiB")
    write(f"{proxy.root}/file", content(11 * MIB))
    assert sorted(r.bytes_up // MIB for r in proxy.log if r.bytes_up >= MIB) == [1, 5, 5]
    assert read(f"{proxy.root}/file") == content(11 * MIB)
    for size in ("1KiB", "6GiB"):
        monkeypatch.setenv(variable, size)
        with pytest.raises(tfio.InvalidArgumentError, match=variable):
            write(f"{proxy.root}/file", b"")


def put_described(client, path, size):
    described = {"ContentType": "text/csv", "CacheControl": "no-cache", "Metadata": {"by": "me"}}
    client.put_object(
        **located(path), Body=content(size), Tagging="team=a%20b%2Bc%3Dd", **described
    )


def assert_described(client, path, tags):
    found = client.head_object(**located(path))
    kept = found["ContentType"], found["CacheControl"], found["Metadata"]["by"]
    assert kept == ("text/csv", "no-cache", "me")
    assert client.get_object_tagging(**located(path))["TagSet"] == tags


@pytest.mark.parametrize("size", [10, 9 * MIB])
@pytest.mark.parametrize("streamed", [False, True])
def test_type_metadata_and_tags_are_kept(proxy, client, size, streamed, copies_in_parts):
    if streamed:
        proxy.rule = lambda r: NOT_IMPLEMENTED if "x-amz-copy-source" in r.headers else None
    first, second, third = (f"{proxy.root}/{name}" for name in "abc")
    put_described(client, first, size)
    tfio.copy(first, second)
    tfio.rename(second, third)
    assert_described(client, third, TAGS)
    with tfio.open(third, "ab") as file:
        file.write(b"one")
        file.flush()
        file.write(b"two")
    assert_described(client, third, TAGS)
    assert read(third) == content(size) + b"onetwo"


@pytest.mark.parametrize("size", [10, 9 * MIB])
@pytest.mark.parametrize("may_read", [False, True])
def test_tags_are_never_dropped(proxy, client, size, may_read, copies_in_parts):
    def rule(request):
        copies = "x-amz-copy-source" in request.headers and not request.query
        inherits = copies and "x-amz-tagging-directive" not in request.headers
        direct = "tagging" in request.query and not (may_read and request.method == "GET")
        return DENIED if inherits or direct or "x-amz-tagging" in request.headers else None

    proxy.rule = rule
    put_described(client, f"{proxy.root}/a", size)
    with pytest.raises(tfio.PermissionDeniedError, match="s3:GetObjectTagging"):
        append(f"{proxy.root}/a", b"more")
    with pytest.raises(tfio.PermissionDeniedError, match="s3:PutObjectTagging"):
        tfio.rename(f"{proxy.root}/a", f"{proxy.root}/b")
    assert tfio.listdir(proxy.root) == ["a"]
    assert_described(client, f"{proxy.root}/a", TAGS)


@pytest.mark.parametrize("size", [10, 2 * MIB])
def test_tags_that_a_copy_drops_are_put_back(proxy, client, size, copies_in_parts):
    """Ceph drops them from a copy, whole or in parts."""

    def rule(request):
        copied = any(map(is_conditional_write, proxy.log[:-1]))
        if copied and request.method == "HEAD" and request.path.endswith("/b") and not dropped:
            dropped.append(client.delete_object_tagging(**located(f"{proxy.root}/b")))

    proxy.rule, dropped = rule, []
    put_described(client, f"{proxy.root}/a", size)
    tfio.rename(f"{proxy.root}/a", f"{proxy.root}/b")
    assert dropped
    assert_described(client, f"{proxy.root}/b", TAGS)


@pytest.mark.parametrize("proxy", ["minio"], indirect=True)  # moto keeps no checksums.
def test_kms_objects_are_seen_replaced_and_removed_without_the_right_to_decrypt(proxy):
    def rule(request):
        decrypts = "x-amz-checksum-mode" in request.headers or request.method == "GET"
        return DENIED if decrypts and request.path.endswith("/secret") else None

    write(f"{proxy.root}/secret", b"old")
    write(f"{proxy.root}/plain", b"content")
    proxy.rule = rule
    write(f"{proxy.root}/secret", b"content")
    assert "if-match" in proxy.log[-1].headers
    assert tfio.stat(f"{proxy.root}/secret").size == 7
    assert tfio.stat(f"{proxy.root}/plain").crc32c is not None
    tfio.remove(f"{proxy.root}/secret")
    assert tfio.listdir(proxy.root) == ["plain"]
