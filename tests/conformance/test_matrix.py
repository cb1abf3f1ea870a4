"""The built-in schemes conform, and the manual's matrix is what they give."""

import os
from collections import Counter

import pytest

import tfio
from tests.conformance.support import command_json, failures, make_tree
from tests.native.build import posix_library
from tests.support import forks, needs

pytestmark = pytest.mark.timeout(900)  # A whole suite each, which has its own watch for hangs.


def check(row, *arguments):
    (scheme,) = command_json(*arguments)
    assert failures(scheme) == {}
    counts = Counter(case["outcome"] for case in scheme["cases"])
    page = (needs.ROOT / "docs" / "conformance.md").read_text()
    assert f"| {row} | {counts['passed']} | {counts['skipped']} |" in page


def test_local(tmp_path):
    check("Local", tmp_path)
    assert os.listdir(tmp_path) == []


def test_memory():
    check("Memory", "memory://")


def test_c(tmp_path):
    check("C", "--plugin", posix_library(), f"posix://{tmp_path}")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("store", ["minio", "fake_gcs", "azure"])
def test_each_object_store_keeps_what_it_declares(store, request):
    """A sample, for `make test`."""
    chosen = ["race/", "condition/", "abort/a_new", "pinned", "version", "list/facts", "prefetch"]
    if store == "minio":
        chosen += ["/absent", "under_file", "abort/", "append/", "many_parts", "names/", "fork/"]
    root = request.getfixturevalue(f"{store}_root")
    (scheme,) = command_json(root, *(f"--only={text}" for text in chosen))
    assert failures(scheme) == {}
    assert not tfio.exists(root)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("row", "store"), [("S3", "minio"), ("GCS", "fake_gcs"), ("Azure", "azure")]
)
def test_object_store(row, store, request):
    root = request.getfixturevalue(f"{store}_root")
    check(row, f"{root}/new/folders")
    assert not tfio.exists(root)


@pytest.mark.parametrize("ranges", [True, pytest.param(False, marks=pytest.mark.exhaustive)])
def test_http(ranges, http_server, tmp_path):
    check("HTTP", http_server(make_tree(tmp_path), ranges), "--tree", tmp_path)


@pytest.mark.exhaustive
def test_the_gcs_emulator_fails_where_it_ignores_generations(gcs_root):
    # Only some cases: it rewrites a record of all objects at each change, so 1,000 take minutes.
    its_faults = {"read/an_open_file_is_pinned", "write/exclusive_has_one_winner"}
    chosen = [*its_faults, "write/many_parts", "append/after", "/keeps_every_byte", "names/url"]
    (scheme,) = command_json(gcs_root, *(f"--only={text}" for text in chosen))
    assert set(failures(scheme)) == its_faults
    assert not any(failure["hint"] for failure in failures(scheme).values())  # No setting helps.


@pytest.mark.exhaustive
def test_s3_via_tensorflow(minio_root):
    check("S3, via TensorFlow", "--via", "tensorflow", minio_root)
    assert not tfio.exists(minio_root)


@pytest.mark.integration
def test_c_via_tensorflow(tmp_path):
    check(
        "C, via TensorFlow",
        "--via",
        "tensorflow",
        "--plugin",
        posix_library(),
        f"posix://{tmp_path}",
    )
    assert os.listdir(tmp_path) == []


def test_tensorflow_is_told_what_a_recursive_delete_left(tmp_path):
    # tf.io.gfile does not pass the counts on, but TensorFlow's C API does.
    make_tree(tmp_path / "tree")
    done = forks.TENSORFLOW.run(
        "-c",
        f"""
import ctypes, tensorflow as tf, tfio
tfio.load_library({str(posix_library())!r})
tfio.enable_tensorflow()
api = ctypes.CDLL(tf.sysconfig.get_lib() + "/libtensorflow_cc.so.2")
api.TF_NewStatus.restype = ctypes.c_void_p

def delete(name):
    counts, status = [ctypes.c_uint64(9) for _ in "fd"], ctypes.c_void_p(api.TF_NewStatus())
    uri = {f"posix://{tmp_path}/"!r} + name
    api.TF_DeleteRecursively(uri.encode(), *map(ctypes.byref, counts), status)
    return api.TF_GetCode(status), *(count.value for count in counts)

seen = [delete(name) for name in ("absent", "tree/four", "tree/sub/deeper", "tree")]
assert seen == [(tf.errors.NOT_FOUND, 0, 1), *[(tf.errors.OK, 0, 0)] * 3], seen
""",
    )
    assert done.returncode == 0, done.stderr
    assert os.listdir(tmp_path) == []
