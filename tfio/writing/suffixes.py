"""File name endings that promise another format than a TensorFlow checkpoint."""

from __future__ import annotations

from tfio.core.errors import InvalidArgumentError
from tfio.core.uri import may_be_file
from tfio.formats.bundle import SHARD_SUFFIX

_OTHER_FORMATS = (
    *(".bin", ".bz2", ".csv", ".gguf", ".gz", ".h5", ".hdf", ".hdf5", ".joblib", ".json", ".keras"),
    *(".meta", ".msgpack", ".npy", ".npz", ".onnx", ".parquet", ".pb", ".pbtxt", ".pickle", ".pkl"),
    *(".pt", ".pth", ".safetensor", ".safetensors", ".tar", ".tflite", ".tfrecord", ".tfrecords"),
    *(".tgz", ".xz", ".zarr", ".zip", ".zst"),
)


def is_prefix(uri: str) -> bool:
    """False for what looks like the name of a folder, or of one file."""
    names_one_file = uri.lower().endswith(_OTHER_FORMATS) or SHARD_SUFFIX.search(uri)
    return may_be_file(uri) and not names_one_file


def require_prefix(uri: str) -> None:
    """Raise unless a checkpoint may be written there. No file would get this very name."""
    if not is_prefix(uri):
        raise InvalidArgumentError(
            "expected a prefix for a TensorFlow checkpoint's files, such as run/ckpt-1;"
            " for other formats, use save_safetensors or convert",
            uri,
        )
