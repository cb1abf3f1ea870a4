"""A write that must not replace another never does, whatever the server makes of preconditions."""

import base64
import contextlib
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import boto3
import pytest

import tfio
from tests.io.clocks import FastClock
from tests.stores import relays
from tests.stores.matrix import mostly_exhaustive
from tests.stores.workflows import MIB, content
from tests.support import servers
from tests.support.files import read, write
from tests.support.proxy import LostReply, Reply, s3_error
from tfio.plugin import Checksum, Context

on_garage = pytest.mark.parametrize("proxy", ["garage"], indirect=True)
on_minio = pytest.mark.parametrize("proxy", ["minio"], indirect=True)
CONFLICT = s3_error(409, "ConditionalRequestConflict")


def put(path, data, mode):
    with tfio.open(path, mode) as file:
        file.write(data)


def located(uri):
    return {"Bucket": servers.BUCKET, "Key": uri.removeprefix(f"s3://{servers.BUCKET}/")}


def is_probe(request):
    return ".tfio-part-probe-" in request.path


def is_lock(request):
    return ".tfio-part-lock-" in request.path + request.query.get("prefix", "")


@pytest.fixture
def other_program(proxy):
    """A client that goes straight to the server behind the proxy."""
    url = f"http://127.0.0.1:{proxy.upstream_port}"
    return boto3.Session().client("s3", endpoint_url=url)


def keys_under(client, root):
    listing = client.list_objects_v2(Bucket=servers.BUCKET, Prefix=located(root)["Key"])
    names = (item["Key"].rpartition("/")[2] for item in listing.get("Contents", []))
    return [name for name in names if name]  # Not the markers of folders.


@on_minio
@pytest.mark.parametrize("stray", [Reply(400), relays.INVALID, Reply(501), relays.NOT_IMPLEMENTED])
@pytest.mark.parametrize("count", mostly_exhaustive([1, 2, 3, 6], 2))
@pytest.mark.parametrize("mode", ["wb", "xb"])
def test_refusals_that_name_nothing_turn_nothing_off(proxy, stray, count, mode):
    for name in "ab":
        strays = [stray] * count
        proxy.rule = lambda r, left=strays: left.pop() if left and r.method == "PUT" else None
        with contextlib.suppress(tfio.InvalidArgumentError, tfio.UnimplementedError):
            put(f"{proxy.root}/{name}", b"content", mode)
    if mode == "xb":
        assert all("if-none-match" in r.headers for r in proxy.log if r.method == "PUT")
    proxy.rule = lambda _: None
    put(f"{proxy.root}/later", b"content", "xb")
    assert {"if-none-match", "x-amz-checksum-crc32c"} <= proxy.log[-1].headers.keys()


@on_minio
def test_stray_refusals_of_lookups_leave_reads_checked(proxy):
    write(path := f"{proxy.root}/file", b"content")
    strays = [Reply(400)] * 4
    proxy.rule = lambda request: strays.pop() if strays and request.method == "HEAD" else None
    tfio.stat(path)
    assert not strays and tfio.stat(path).crc32c is not None


@on_minio
def test_a_server_that_heeds_conditions_is_probed_once_and_takes_no_lock(proxy, other_program):
    proxy.sees_probes = True
    write(f"{proxy.root}/plain", b"content")
    tfio.makedirs(f"{proxy.root}/folder")
    assert not any(map(is_probe, proxy.log))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: put(f"{proxy.root}/{name}", b"content", "xb"), "abcdefgh"))
    assert sorted(r.method for r in proxy.log if is_probe(r)) == ["DELETE", "PUT", "PUT"]
    for mode in ("ab", "r+b"):
        put(f"{proxy.root}/b", b"content", mode)
    put(f"{proxy.root}/large", bytes(9 * MIB), "xb")
    assert len({request.path for request in proxy.log if is_probe(request)}) == 3
    assert not any(map(is_lock, proxy.log))
    assert keys_under(other_program, proxy.root) == [*"abcdefgh", "large", "plain"]


@on_minio
def test_the_probe_overlaps_the_requests_of_the_write(proxy):
    """Each request is answered only once the one that it should overlap has arrived too."""
    first, last = threading.Barrier(3), threading.Barrier(2)

    def rule(request):
        if request.method == ("PUT" if is_probe(request) else "HEAD"):
            first.wait(30)
        elif request.method == ("DELETE" if is_probe(request) else "PUT"):
            last.wait(30)

    proxy.rule, proxy.sees_probes = rule, True
    put(f"{proxy.root}/file", b"content", "xb")
    assert sum(map(is_probe, proxy.log)) == 3 and not (first.broken or last.broken)


@on_minio
@pytest.mark.parametrize(("header", "mode"), [("if-none-match", "xb"), ("if-match", "r+b")])
def test_a_server_that_ignores_one_condition_is_found_out(proxy, other_program, header, mode):
    def ignoring(request):
        if request.method == "PUT" and not request.query and header in request.headers:
            key = unquote(request.path).removeprefix(f"/{servers.BUCKET}/")
            stored = other_program.put_object(Bucket=servers.BUCKET, Key=key, Body=request.body)
            return Reply(200, b"", {"ETag": stored["ETag"]})

    path = f"{proxy.root}/file"
    if mode == "r+b":
        write(path, b"old")
    proxy.rule, proxy.sees_probes = ignoring, True
    with pytest.raises((FileExistsError, tfio.AbortedError)), tfio.open(path, mode) as loser:
        loser.write(b"two")
        put(path, b"one", mode)
    assert read(path) == b"one" and any(map(is_lock, proxy.log))


@on_minio
def test_a_probe_that_failed_is_not_held_against_a_later_write(proxy):
    proxy.rule, proxy.sees_probes = lambda r: relays.INVALID if is_probe(r) else None, True
    with pytest.raises(tfio.InvalidArgumentError):
        put(f"{proxy.root}/file", b"content", "xb")
    proxy.rule = lambda _: None
    put(f"{proxy.root}/file", b"content", "xb")
    assert read(f"{proxy.root}/file") == b"content"


@on_garage
@pytest.mark.parametrize("setting", mostly_exhaustive([None, False], None))
@pytest.mark.parametrize("mode", ["xb", "ab", "r+b"])
def test_racers_on_garage_have_one_winner(proxy, other_program, mode, setting):
    tfio.configure("s3", conditional_writes=setting)
    path, racers = f"{proxy.root}/file", 4
    if mode != "xb":
        write(path, b"-")
    opened = threading.Barrier(racers)

    def race(number):
        with contextlib.suppress(FileExistsError, tfio.AbortedError):
            with tfio.open(path, mode) as file:
                file.write(b"%d" % number)
                opened.wait()
            return b"%d" % number

    with ThreadPoolExecutor(racers) as pool:
        (winner,) = filter(None, pool.map(race, range(racers)))
    assert read(path) == (b"-" if mode == "ab" else b"") + winner
    assert keys_under(other_program, proxy.root) == ["file"]


@on_garage
@pytest.mark.parametrize(("mode", "error"), [("xb", FileExistsError), ("ab", tfio.AbortedError)])
@pytest.mark.parametrize("step", ["uploads", "partNumber", "completion"])
def test_a_program_that_takes_no_lock_loses_nothing(proxy, other_program, mode, error, step):
    path = f"{proxy.root}/file"
    if mode == "ab":
        write(path, b"old")

    def rule(request):
        if step in request.query or (step == "completion" and relays.is_completion(request)):
            other_program.put_object(**located(path), Body=b"theirs")

    proxy.rule = rule
    with pytest.raises(error):
        put(path, b"ours", mode)
    assert read(path) == b"theirs"


def test_garage_takes_empty_files_and_large_ones_of_any_client(garage_root):
    put(f"{garage_root}/empty", b"", "xb")
    put(f"{garage_root}/ours", content(9 * MIB), "xb")
    theirs = located(f"{garage_root}/theirs")
    boto3.Session().client("s3").upload_fileobj(io.BytesIO(content(9 * MIB)), **theirs)
    assert read(f"{garage_root}/empty") == b""
    assert read(f"{garage_root}/ours") == read(f"{garage_root}/theirs") == content(9 * MIB)


@pytest.mark.parametrize("sizes", [[10], [5 * MIB, 10]])
@pytest.mark.parametrize("kind", ["COMPOSITE", "FULL_OBJECT"])
def test_a_rewrite_on_garage_that_keeps_the_metadata_is_checked(garage_root, wire, kind, sizes):
    client, path = boto3.Session().client("s3"), f"{garage_root}/file"
    put(path, b"ours", "xb")
    kept = client.head_object(**located(path))["Metadata"]
    created = client.create_multipart_upload(
        **located(path), Metadata=kept, ChecksumAlgorithm="CRC32C", ChecksumType=kind
    )
    upload, parts = located(path) | {"UploadId": created["UploadId"]}, []
    for number, size in enumerate(sizes, 1):
        crc = base64.b64encode(Checksum.of("crc32c", content(size)).value).decode()
        part = {"PartNumber": number, "ChecksumCRC32C": crc}
        parts.append(
            part | {"ETag": client.upload_part(**upload, **part, Body=content(size))["ETag"]}
        )
    client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
    if len(sizes) > 1:
        wire.flip = 4 * MIB
        with pytest.raises(tfio.DataLossError):
            read(path)
        wire.flip = None
    assert kept and read(path) == b"".join(map(content, sizes))
    put(path, b"more", "ab")
    assert read(path) == b"".join(map(content, sizes)) + b"more"


@on_garage
def test_the_lock_of_a_killed_writer_expires(proxy, other_program):
    path = f"{proxy.root}/file"
    proxy.rule = lambda r: Reply(204) if r.method == "DELETE" and is_lock(r) else None
    put(path, b"one", "ab")
    assert len(keys_under(other_program, proxy.root)) == 2 and tfio.listdir(proxy.root) == ["file"]
    proxy.rule = lambda _: None
    with Context(FastClock()):
        put(path, b"two", "ab")
    assert read(path) == b"onetwo" and keys_under(other_program, proxy.root) == ["file"]


@on_garage
def test_a_writer_whose_lock_was_taken_is_told(proxy, other_program):
    def rule(request):
        if relays.is_completion(request):
            clock.skipped += 11
            for name in keys_under(other_program, proxy.root):
                other_program.delete_object(**located(f"{proxy.root}/{name}"))

    proxy.rule, clock = rule, FastClock()
    with Context(clock), pytest.raises(tfio.AbortedError, match="had taken its lock"):
        put(f"{proxy.root}/file", b"content", "xb")


@on_garage
def test_without_the_right_to_lock_nothing_is_written(proxy, other_program):
    denied = s3_error(403, "AccessDenied")
    proxy.rule = lambda request: denied if "list-type" in request.query else None
    with pytest.raises(tfio.PermissionDeniedError, match="takes a lock"):
        put(f"{proxy.root}/file", b"content", "xb")
    assert keys_under(other_program, proxy.root) == []


@pytest.mark.parametrize("mode", ["wb", "xb", "ab"])
def test_a_conflict_at_completion_is_reported_at_once(proxy, mode):
    proxy.rule = lambda request: CONFLICT if relays.is_completion(request) else None
    with pytest.raises(tfio.AbortedError, match="another writer came first"):
        put(f"{proxy.root}/file", bytes(9 * MIB), mode)
    assert sum(map(relays.is_completion, proxy.log)) == 1
    assert proxy.log[-1].method == "DELETE" and "uploadId" in proxy.log[-1].query


def test_a_conflict_with_an_exclusive_rival_says_that_the_file_exists(proxy, other_program):
    def rule(request):
        if relays.is_completion(request):
            other_program.put_object(**located(f"{proxy.root}/file"), Body=b"theirs")
            return CONFLICT

    proxy.rule = rule
    with pytest.raises(FileExistsError):
        put(f"{proxy.root}/file", bytes(9 * MIB), "xb")


def test_a_copy_starts_a_new_upload_after_a_conflict(proxy, copies_in_parts):
    write(f"{proxy.root}/source", content(MIB + 1))
    faults = [LostReply(), CONFLICT]
    proxy.rule = lambda r: faults.pop() if faults and relays.is_completion(r) else None
    tfio.copy(f"{proxy.root}/source", f"{proxy.root}/target")
    assert len({r.query["uploadId"] for r in proxy.log if relays.is_completion(r)}) == 2
    assert read(f"{proxy.root}/target") == content(MIB + 1)
