"""Fails when TensorFlow or Keras changes a private part that the bridge uses."""

import importlib
import inspect

import pytest

pytestmark = pytest.mark.core_workflow


def test_the_parts_of_gfile(tensorflow, memory_root):
    @tensorflow
    def _(tf):
        from tensorflow.python.lib.io.file_io import FileIO

        tf.io.write_file(uri := f"{memory_root}/f", "a\nb")
        file = tf.io.gfile.GFile(uri)
        assert isinstance(file, FileIO)
        assert (file._read_buf, file._writable_file, file._read_check_passed) == (None, None, True)
        file._preread_check()
        assert (file._read_buf.readline(), file._read_buf.read(1)) == (b"a\n", b"b")
        assert file._prepare_value(b"a") == "a"


def test_the_file_utilities_of_keras(tensorflow):
    @tensorflow
    def _(tf):
        from tfio.bridge.host.keras import file_utils

        functions = inspect.getmembers(
            importlib.import_module(file_utils.MODULE), inspect.isfunction
        )
        uses_gfile = {name for name, each in functions if "gfile." in inspect.getsource(each)}
        public = {name for name in uses_gfile if not name.startswith("_")}
        assert {"File", "exists", "join"} <= public <= file_utils.REPLACEMENTS.keys()


def test_the_prompt_before_overwriting(tensorflow):
    @tensorflow
    def _(tf):
        for package in ("keras", "tf_keras"):
            ask = importlib.import_module(f"{package}.src.utils.io_utils")
            assert len(inspect.signature(ask.ask_to_proceed_with_overwrite).parameters) == 1
