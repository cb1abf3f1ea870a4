"""tfio's side of each comparison. Each function does its imports, and returns the work to time."""

import importlib
from typing import Any

import tfio
from benchmarks.peers import Work, command, count_records, prepare_scratch, started_tensorflow
from benchmarks.workloads import large_module


def _import_everything() -> None:
    """Nothing is connected, resolved or cached here."""
    modules = ["tfio.tensors.checkpoint", "tfio.tensors.reading", "tfio.records"]
    for module in [*modules, "tfio_plugins.s3", "tfio_plugins.gcs", "botocore.session"]:
        importlib.import_module(module)
    tfio.schemes()


def load_checkpoint(uri: str) -> Work:
    _import_everything()
    return lambda: tfio.load_checkpoint(uri)


def load_with_concurrency(uri: str, concurrency: str) -> Work:
    tfio.configure(concurrency=int(concurrency))
    return load_checkpoint(uri)


def load_keras(uri: str) -> Work:
    importlib.import_module("tfio.tensors.keras.source")
    return load_checkpoint(uri)


def list_keras(uri: str) -> Work:
    importlib.import_module("tfio.tensors.keras.source")
    _import_everything()
    return lambda: tfio.open_checkpoint(uri).tensors


def stream_checkpoint(uri: str) -> Work:
    _import_everything()
    return lambda: sum(array.nbytes for _, array in tfio.open_checkpoint(uri).stream())


def listdir(uri: str) -> Work:
    _import_everything()
    return lambda: tfio.listdir(uri)


def read_records(uri: str) -> Work:
    _import_everything()
    return lambda: sum(map(len, tfio.read_records(uri)))


def inspect(folder: str) -> Work:
    return command("tfio", "inspect", folder)


def _bridged_tensorflow() -> Any:
    tf = started_tensorflow()
    tfio.enable_tensorflow()
    tf.io.gfile.exists("s3://bucket/large.done")  # The helper's imports are imports too.
    return tf


def bridge_load(uri: str) -> Work:
    tf = _bridged_tensorflow()
    return lambda: tf.saved_model.load(uri)


def load_keras_model(uri: str) -> Work:
    _import_everything()
    _bridged_tensorflow()
    keras = importlib.import_module("keras")
    return lambda: keras.saving.load_model(uri)


def bridge_save(prefix: str) -> Work:
    prepare_scratch(prefix)
    checkpoint = _bridged_tensorflow().train.Checkpoint(model=large_module())
    return lambda: checkpoint.save("s3://bucket/scratch/ckpt")


def bridge_records(uri: str) -> Work:
    tf = _bridged_tensorflow()
    return lambda: count_records(tf, uri)
