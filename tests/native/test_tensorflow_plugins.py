"""Libraries built against TensorFlow's own header. TensorFlow stays out of pytest's process."""

import contextlib
import ctypes
import importlib.util
import json
import logging.handlers
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tfio
from tests.bridge.process import TensorFlowProcess
from tests.conformance.support import command
from tests.native.build import compile_library
from tests.support.needs import ROOT, program
from tfio.core.location import resolve
from tfio.plugin import Capability, plugin_from_library

pytestmark = pytest.mark.integration

TENSORFLOW = Path(importlib.util.find_spec("tensorflow").origin).parent


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """The plugin with TensorFlow's symbols left undefined, and linked with no search path."""
    folder = tmp_path_factory.mktemp("tensorflow-plugin")
    source, compiled = Path(__file__).with_name("tensorflow_plugin.cc"), folder / "plugin.o"
    flags = ["-std=c++17", "-fPIC", "-c", f"-I{TENSORFLOW}/include"]
    subprocess.run([program("c++"), *flags, source, "-o", compiled], check=True)
    # Linking needs only the library's name, and the real one takes seconds to read.
    (folder / "empty.c").write_text("int empty;")
    soname = "-Wl,-soname,libtensorflow_framework.so.2"
    stand_in = compile_library([folder / "empty.c"], folder / "stand-in.so", soname)
    for name, extra in {"unlinked": [], "linked": ["-Wl,--no-as-needed", stand_in]}.items():
        subprocess.run(
            ["c++", "-shared", compiled, *extra, "-o", folder / f"{name}.so"], check=True
        )
    return folder / "unlinked.so", folder / "linked.so"


@pytest.fixture(scope="module")
def _process():
    with contextlib.closing(TensorFlowProcess()) as process:
        yield process


@pytest.fixture
def apart(_process):
    """Runs a function in a process that has not imported TensorFlow, then unregisters all."""
    yield _process.plain
    _process.plain(lambda: tfio.core.registry.REGISTRY.set_registered({}))


@pytest.fixture
def library(libraries, tmp_path):
    return str(shutil.copy(libraries[0], tmp_path / "libacme.so"))


@contextlib.contextmanager
def warnings_logged():
    handler, found = logging.handlers.BufferingHandler(100), []
    logging.getLogger("tfio").addHandler(handler)
    yield found
    logging.getLogger("tfio").removeHandler(handler)
    found += [record.getMessage() for record in handler.buffer]


def counter(library, name):
    return ctypes.c_int.in_dll(ctypes.CDLL(library), name).value


def conformance(*arguments):
    return command("--plugin", *arguments)


def test_the_suite_tests_the_librarys_scheme_and_not_tfios(libraries, tmp_path):
    done = conformance(libraries[1], f"s3://{tmp_path}", "--json")
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    (report,) = json.loads(done.stdout)["schemes"]
    assert report["capabilities"] == ["list", "write", "append"]
    assert sum(case["outcome"] == "passed" for case in report["cases"]) > 200


def test_the_suite_does_not_guess_where_a_store_is(library):
    done = conformance(library)
    assert done.returncode
    assert "give a URI to test it at; its schemes are acme, bucket, sparse, s3" in done.stderr


def test_schemes_in_use_are_left_alone_unless_replaced(apart, library, tmp_path):
    @apart
    def _():
        with warnings_logged() as logged:
            plugin = tfio.load_library(library)
            assert tfio.load_library(library) == plugin
        assert [scheme.name for scheme in plugin.schemes] == ["acme", "Bucket", "sparse"]
        assert len(logged) == 1
        assert "['s3']" in logged[0]
        assert counter(library, "started") == 3
        with pytest.raises(tfio.AlreadyExistsError, match="replace=True"):
            tfio.load_library(library, schemes=["s3"])
        with pytest.raises(tfio.InvalidArgumentError, match="no scheme 'gs'"):
            tfio.load_library(library, schemes=["gs"])
        with pytest.raises(tfio.InvalidArgumentError, match="list of names"):
            tfio.load_library(library, schemes="s3")
        tfio.load_library(library, schemes=["s3"], replace=True)
        assert resolve("s3a://b/k").mount.plugin.name == "libacme.so"
        assert tfio.listdir(f"s3://{tmp_path}") == ["libacme.so"]
        assert "tensorflow" not in sys.modules


def test_names_are_translated_as_tensorflow_would_and_freed_by_the_plugin(apart, library, tmp_path):
    @apart
    def _():
        tfio.load_library(library)
        assert resolve("acme://host/a//b/../c/").path == "/a/c"
        assert resolve("BUCKET://host/a//b").path == "Bucket://host/a//b"
        assert resolve(Path("bucket://host/a")).path == "Bucket://host/a"
        assert resolve(Path("acme:///a/b")).path == "/a/b"
        tfio.makedirs(f"bucket://{tmp_path}/a/b")
        assert tfio.listdir(f"bucket://{tmp_path}/a") == ["b"]
        assert counter(library, "live_blocks") == 0


def test_empty_slots_and_short_reads(apart, library, tmp_path):
    (tmp_path / "f").write_bytes(b"four")

    @apart
    def _():
        acme, _, sparse = tfio.load_library(library).schemes
        assert acme.capabilities == {Capability.LIST, Capability.WRITE, Capability.APPEND}
        assert not sparse.capabilities
        root = f"sparse://{tmp_path}"
        assert tfio.isdir(root)
        assert tfio.stat(f"{root}/f").size == 4
        assert not tfio.exists(f"{root}/absent")
        with pytest.raises(tfio.UnimplementedError):
            tfio.listdir(root)
        filesystem, buffer = resolve(root).filesystem, bytearray(9)
        assert filesystem.open_read(f"{tmp_path}/f").read_into(1, memoryview(buffer)) == 3
        assert buffer[:3] == b"our"
        with tfio.open(f"acme://{tmp_path}/empty", "wb"):
            pass
        assert counter(library, "appends") == 1
        with pytest.raises(tfio.UnimplementedError, match="no close"):
            filesystem.open_write(f"{tmp_path}/g").close()


@pytest.mark.parametrize("scheme", ["acme", "bucket"])
def test_an_error_is_never_absence(apart, library, tmp_path, scheme):
    @apart
    def _():
        tfio.load_library(library)
        root = f"{scheme}://{tmp_path}"
        assert not tfio.exists(f"{root}/libacme.so/under/a/file")
        # TensorFlow gives a disconnected mount the same status as a path under a file.
        errors = {"unplugged": tfio.UnknownError, "forbidden": tfio.PermissionDeniedError}
        for name, error in errors.items():
            for lookup in (tfio.exists, tfio.isdir, tfio.listdir, lambda p: tfio.glob(f"{p}/*")):
                with pytest.raises(error):
                    lookup(f"{root}/{name}/x")
            with pytest.raises(error):
                resolve(root).filesystem.open_read(f"{tmp_path}/{name}")


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        ("abi", tfio.FailedPreconditionError, "writable_file table has TensorFlow's ABI 1"),
        ("allocator", tfio.FailedPreconditionError, "plugin_memory_free"),
        ("name", tfio.InvalidArgumentError, "no name"),
        ("slot", tfio.FailedPreconditionError, "required operation cleanup"),
        ("table", tfio.FailedPreconditionError, "no writable_file table"),
        ("init", tfio.UnauthenticatedError, "no token"),
    ],
)
def test_a_faulty_plugin_registers_nothing(apart, library, monkeypatch, fault, error, words):
    monkeypatch.setenv("ACME_FAULT", fault)

    @apart
    def _():
        with pytest.raises(error, match=words):
            tfio.load_library(library)
        assert "bucket" not in tfio.schemes()


def test_another_api_number_is_a_warning(apart, library, monkeypatch):
    monkeypatch.setenv("ACME_FAULT", "api")

    @apart
    def _():
        with warnings_logged() as logged:
            tfio.load_library(library, schemes=["acme"])
        assert "has API 1" in logged[0]
        assert tfio.isdir("acme:///")


def test_tensorflows_symbols_displace_nobody_elses(apart, tmp_path):
    (tmp_path / "curl.c").write_text('const char *curl_version(void) { return "its own"; }')
    curl = compile_library([tmp_path / "curl.c"], tmp_path / "curl.so", "-fvisibility=default")
    (tmp_path / "x.c").write_text(
        "const char *curl_version(void); void *TF_NewStatus(void);"
        "const char *used(void) { return curl_version(); }"
        "void TF_InitPlugin(void *info) { TF_NewStatus(); }"
    )
    path = compile_library([tmp_path / "x.c", curl], tmp_path / "x.so", "-fvisibility=default")

    @apart
    def _():
        with pytest.raises(tfio.FailedPreconditionError, match="plugin_memory_allocate"):
            plugin_from_library(path)
        assert ctypes.CFUNCTYPE(ctypes.c_char_p)(("used", ctypes.CDLL(path)))() == b"its own"
        assert hasattr(ctypes.CDLL("libtensorflow_framework.so.2", os.RTLD_NOLOAD), "curl_version")
        assert not hasattr(ctypes.CDLL(None), "TF_NewStatus")


def test_a_symbol_that_this_tensorflow_lacks_is_named(apart, tmp_path):
    (tmp_path / "x.c").write_text("void TF_Gone(void); void TF_InitPlugin(void *p) { TF_Gone(); }")
    path = compile_library([tmp_path / "x.c"], tmp_path / "x.so", "-fvisibility=default")

    @apart
    def _():
        with pytest.raises(tfio.FailedPreconditionError, match=r"TF_Gone; .* another release"):
            tfio.load_library(path)


def test_without_tensorflow_the_error_says_so(library, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(tfio.FailedPreconditionError, match=r"not installed: pip install"):
        tfio.load_library(library)


def test_the_guides_way_to_declare_capabilities(apart, library, tmp_path):
    guide = (ROOT / "docs" / "c-plugins.md").read_text()
    code = re.search(r"(?s)as `acme.py`.*?```py\n(.*?)```", guide)[1]

    @apart
    def _():
        with contextlib.chdir(tmp_path):
            exec(code, {})
        assert resolve("acme:///").mount.has(Capability.REMOTE)
        assert tfio.listdir(f"acme://{tmp_path}") == ["libacme.so"]


def test_tensorflow_can_be_imported_later_or_earlier_and_uses_the_plugin(libraries, tmp_path):
    unlinked, linked = libraries
    with contextlib.closing(TensorFlowProcess()) as process:
        process.plain(lambda: bool(tfio.load_library(unlinked, schemes=["acme"])))

        @process
        def _(tf):
            tfio.load_library(linked, schemes=["bucket"])
            saved = tf.train.Checkpoint(v=tf.Variable([1.0, 2.0])).save(f"acme://{tmp_path}/c")
            variable = tf.Variable([0.0, 0.0])
            tf.train.Checkpoint(v=variable).restore(saved.replace("acme:", "bucket:"))
            assert variable.numpy().tolist() == [1.0, 2.0]
            assert tfio.verify(saved).ok

        process.exit()
