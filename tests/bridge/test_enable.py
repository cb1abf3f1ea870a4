"""Switching the bridge on, and what follows the program into the helper."""

import contextlib
import dataclasses
import os
import pathlib
import sys
import threading

import pytest

import tfio
from tests.bridge import models
from tests.bridge.process import helpers_of
from tests.native.build import posix_library
from tests.support.files import read, write
from tfio.bridge.host import process_local
from tfio.io import files
from tfio.io.write.writer import Writer
from tfio.plugin import Filesystem, Plugin, RandomAccessFile, Scheme, Setting, Stat, WritableFile
from tfio_plugins import memory

STATUSES = [kind for kind in tfio.Error.__subclasses__() if kind.__name__ in tfio.__all__]


def sized_plugin(name, extra=None):
    """Pickled by value, like a plugin in a script. A file's size is the setting `size`."""
    size = Setting("size", int, 1, {"SIZED_SIZE": int})

    class Sized(Filesystem):
        def stat(self, path):
            if path != "/f":
                raise STATUSES[int(path[1:])]("as requested")
            return Stat(size.value(f"{name}://"))

    (filesystem := Sized()).extra = extra
    return Plugin(name, [Scheme(name, filesystem, settings=[size])])


@pytest.mark.core_workflow
def test_later_plugins_and_settings_reach_the_helper_and_its_successor(tensorflow):
    @tensorflow
    def _(tf):
        def size():
            return tf.io.gfile.stat("sized:///f").length

        tfio.register(sized_plugin("sized"))
        tfio.enable_tensorflow()
        assert size() == 1
        os.environ["SIZED_SIZE"] = "2"
        assert size() == 2
        tfio.configure("sized", size=3)
        assert size() == 3
        helpers_of(os.getpid())[0].kill()
        assert size() == 3
        tfio.configure("sized", size=None)
        del os.environ["SIZED_SIZE"]
        assert size() == 1


def test_replacing_and_unregistering_reach_the_helper_and_its_successor(tensorflow, memory_root):
    @tensorflow
    def _(tf):
        (scheme,) = memory.plugin.schemes
        tf.io.write_file(uri := f"{memory_root}/f", "built in")
        tfio.register(Plugin("mine", [scheme]), replace=True)
        assert not tf.io.gfile.exists(uri)
        write(uri, b"mine")
        assert tf.io.read_file(uri) == b"mine"
        tfio.unregister("memory")
        assert tf.io.read_file(uri) == read(uri) == b"built in"

        for name in ("s3", "gs", "brief"):
            tfio.register(sized_plugin(name), replace=True)
        tfio.unregister("brief")
        for _ in range(2):
            assert [tf.io.gfile.stat(f"{name}:///f").length for name in ("s3a", "gcs")] == [1, 1]
            with pytest.raises(tf.errors.UnimplementedError, match="no plugin serves brief"):
                tf.io.gfile.stat("brief:///f")
            helpers_of(os.getpid())[0].kill()
        tfio.unregister("s3")
        tfio.unregister("gs")


def test_a_replacement_that_a_new_helper_cannot_load_does_not_fall_back(tensorflow, tmp_path):
    (needed := tmp_path / "needed").touch()

    @tensorflow
    def _(tf):
        class NeedsAFile:
            def __reduce__(self):
                return os.stat, (str(needed),)

        tfio.register(sized_plugin("memory", NeedsAFile()), replace=True)
        needed.unlink()
        helpers_of(os.getpid())[0].kill()
        with pytest.raises(tf.errors.FailedPreconditionError, match="fails to load"):
            tf.io.write_file("memory://b/f", "text")
        tfio.unregister("memory")


def test_a_relative_path_in_a_setting_starts_where_the_program_is(tensorflow, tmp_path):
    write(f"{tmp_path}/first/f", b"1")
    write(f"{tmp_path}/second/f", b"22")

    @tensorflow
    def _(tf):
        path = Setting("path", str, "")

        class Sized(Filesystem):
            def stat(self, _):
                return Stat(os.path.getsize(path.value("relative://")))

        tfio.register(Plugin("relative", [Scheme("relative", Sized, settings=[path])]))
        tfio.configure("relative", path="f")
        with contextlib.chdir(tmp_path / "first"):
            helpers_of(os.getpid())[0].kill()
            assert tf.io.gfile.stat("relative:///").length == 1
        with contextlib.chdir(tmp_path / "second"):
            assert tf.io.gfile.stat("relative:///").length == tfio.stat("relative:///").size == 2


def test_every_status_arrives_as_its_class(tensorflow):
    @tensorflow
    def names(tf):
        tfio.register(sized_plugin("statuses"))
        tfio.configure("statuses", deadline=0.01)
        found = []
        for number in range(len(STATUSES)):
            with pytest.raises(tf.errors.OpError, match="as requested") as caught:
                tf.io.gfile.stat(f"statuses:///{number}")
            found.append(caught.type.__name__)
        return found

    assert names == [kind.__name__ for kind in STATUSES]


def test_plugins_that_cannot_work_are_refused_with_the_reason(tensorflow):
    @tensorflow
    def _(tf):
        class Fragile:
            def __reduce__(self):
                return int, ("only here",)

        for extra, reason in [(threading.Lock(), "cannot pickle"), (Fragile(), "only here")]:
            with pytest.raises(tfio.FailedPreconditionError, match=f"'refused'.*helper.*{reason}"):
                tfio.register(sized_plugin("refused", extra))
        assert "refused" not in [*tfio.schemes(), *tf.io.gfile.get_registered_schemes()]
        with pytest.raises(tfio.AlreadyExistsError, match="already has a filesystem for ram"):
            tfio.register(sized_plugin("ram"))
        (scheme,) = sized_plugin("my-store").schemes
        tfio.register(Plugin("aliased", [dataclasses.replace(scheme, aliases=["mystore"])]))
        assert tfio.stat("my-store:///f").size == tf.io.gfile.stat("mystore:///f").length == 1
        with pytest.raises(tf.errors.InvalidArgumentError, match="give the scheme an alias"):
            tf.io.gfile.exists("my-store:///f")

    assert "TensorFlow can't use my-store://" in tensorflow.output()


def test_c_plugins_and_fsspec_protocols(tensorflow, tmp_path):
    library = posix_library()

    @tensorflow
    def content(tf):
        tfio.load_library(library)
        tf.io.write_file(f"posix://{tmp_path}/f", "text")
        return tf.io.read_file(f"local://{tmp_path}/f").numpy()

    assert content == b"text"


def test_memory_loaded_later_is_one_filesystem_for_both(tensorflow, memory_root):
    @tensorflow
    def _(tf):
        tf.io.write_file(f"{memory_root}/d/from_tensorflow", "one")
        write(f"{memory_root}/d/from_tfio", b"two")
        tfio.rename(f"{memory_root}/d", f"{memory_root}/e")
        assert read(f"{memory_root}/e/from_tensorflow") == b"one"
        assert tf.io.read_file(f"{memory_root}/e/from_tfio") == b"two"
        assert tfio.listdir(memory_root) == ["e"]
        with pytest.raises(IsADirectoryError):
            read(f"{memory_root}/e")
        with pytest.raises(ZeroDivisionError), tfio.open(f"{memory_root}/e/from_tfio", "w") as file:
            file.write(f"half{1 / 0}")
        assert read(f"{memory_root}/e/from_tfio") == b"two"


def test_versions_in_memory_can_be_pruned(tensorflow, memory_root):
    @tensorflow
    def _(tf):
        tfio.save_safetensors(f"{memory_root}/model/model.safetensors", {"a": 1})
        first, _ = (tfio.publish(f"{memory_root}/model", f"{memory_root}/base") for _ in range(2))
        assert list(tfio.prune(f"{memory_root}/base", keep=1).removed) == [first]


def test_conditional_changes_reach_memory_in_the_helper(tensorflow, memory_root):
    @tensorflow
    def _(tf):
        write(uri := f"{memory_root}/f", b"one")
        first = files.stat(uri)
        late = Writer(uri, replaces=first)
        tf.io.write_file(uri, "one")
        with pytest.raises(tfio.AbortedError):
            late.close()
        assert not files.remove_version(uri, first)
        assert files.remove_version(uri, files.stat(uri))


def test_files_in_the_helper_forward_every_operation():
    def missing(table, proxy):
        return {name for name, member in vars(table).items() if callable(member)} - set(vars(proxy))

    assert missing(WritableFile, process_local._WriterInHelper) == set()
    # Its default calls read_into.
    assert missing(RandomAccessFile, process_local._ReaderInHelper) == {"read_scattered"}


def test_the_helper_serves_only_tfios_schemes_and_counts_apart(tensorflow, s3_root, tmp_path):
    @tensorflow
    def _(tf):
        before = tfio.stats()
        tf.io.write_file(f"{s3_root}/f", "text")
        assert tfio.stats() == before
        (helper,) = helpers_of(os.getpid())
        helper.kill()
        for uri in (f"{tmp_path}/f", f"file://{tmp_path}/f", "ram://d/f"):
            tf.io.write_file(uri, "text")
            assert tf.io.gfile.GFile(uri).read() == "text"
        assert set(helpers_of(os.getpid())) <= {helper}  # Nothing needed a new one.


def test_what_was_set_up_beforehand_comes_along_and_gs_can_be_ours(unstarted, gcs_root):
    @unstarted.plain
    def _():
        with tfio.open("memory://b/f", "w") as file:
            file.write("before")
            with pytest.raises(tfio.FailedPreconditionError, match="memory://b/f: close this"):
                tfio.enable_tensorflow(gcs=True)
        (scheme,) = memory.plugin.schemes
        tfio.register(Plugin("own", [dataclasses.replace(scheme, name="own")]))
        write("own://b/f", b"own")
        tfio.register(sized_plugin("locked", threading.Lock()))
        tfio.register(sized_plugin("sized"))
        tfio.configure("sized", size=5)
        with pytest.raises(tfio.FailedPreconditionError, match=r"'locked'.*cannot pickle"):
            tfio.enable_tensorflow(gcs=True)
        import tensorflow as tf

        assert "TF_USE_MODULAR_FILESYSTEM" not in os.environ
        assert tf.io.gfile.stat("sized:///f").length == 5
        assert tf.io.read_file("memory://b/f") == b"before"
        assert tf.io.read_file("own://b/f") == b"own"
        tfio.unregister("locked")
        assert models.gs_is_ours(tf)
        tf.io.write_file(f"{gcs_root}/f", "ours")

    assert read(f"{gcs_root}/f") == b"ours"


def test_gs_cannot_be_taken_from_an_imported_tensorflow(tensorflow):
    @tensorflow
    def _(tf):
        with pytest.raises(tfio.FailedPreconditionError, match="before TensorFlow is imported"):
            tfio.enable_tensorflow(gcs=True)


def test_what_is_missing_is_named(unstarted):
    @unstarted.plain
    def _():
        from tfio.bridge.host import shim_library

        built, shim_library.PATH = shim_library.PATH, pathlib.Path("absent/libtfio_shim.so")
        with pytest.raises(tfio.FailedPreconditionError, match="C compiler"):
            tfio.enable_tensorflow()
        shim_library.PATH, sys.modules["tensorflow"] = built, None
        with pytest.raises(tfio.FailedPreconditionError, match=r"tfio\[tensorflow\]"):
            tfio.enable_tensorflow()
