"""Pluggable filesystems and fast tensor I/O. The names here and in `tfio.plugin` are public."""

import importlib
import sys as _sys
from typing import TYPE_CHECKING

from tfio.core import tensorflow_io as _tensorflow_io
from tfio.core.configuration import configure
from tfio.core.errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
    UnknownError,
)
from tfio.core.interface import Stat
from tfio.core.registry import register, schemes, unregister
from tfio.io.files import copy, exists, isdir, listdir, makedirs, remove, rmdir, stat
from tfio.io.listing import glob, scandir, walk
from tfio.io.runtime.stats import stats
from tfio.io.write.file_objects import open

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tfio.bridge.host.enable import enable_keras, enable_tensorflow
    from tfio.bridge.ray_data import ray_datasource
    from tfio.formats.examples.features import Feature
    from tfio.formats.saved_model import Signature, TensorSpec
    from tfio.native.loader import load_library
    from tfio.records import RecordWriter, read_records
    from tfio.records.examples import parse_examples, read_examples
    from tfio.records.indexing import IndexedFile, index_records
    from tfio.records.sequence import Records, open_records
    from tfio.records.tables import write_examples
    from tfio.tensors.checkpoint import Checkpoint, TensorInfo, load_checkpoint, open_checkpoint
    from tfio.tensors.locate import latest_checkpoint
    from tfio.tensors.saved_model import SavedModel, load_saved_model
    from tfio.tools.conversion import Conversion
    from tfio.tools.convert import convert
    from tfio.tools.diff.models import diff
    from tfio.tools.diff.report import Comparison, Difference
    from tfio.tools.features import FeatureInfo
    from tfio.tools.inspect import Inspection, inspect
    from tfio.tools.verify import Problem, Verification
    from tfio.versions.catalog import Version, list_versions
    from tfio.versions.local_copy import local_copy
    from tfio.versions.local_output import local_output
    from tfio.versions.pruning.prune import Pruning, prune
    from tfio.versions.publish import publish
    from tfio.versions.signing.sign import sign
    from tfio.versions.signing.view import verified
    from tfio.versions.verify import verify
    from tfio.versions.withdrawal import reinstate, withdraw
    from tfio.writing.save import save_checkpoint
    from tfio.writing.save_safetensors import save_safetensors
    from tfio.writing.trees import copytree, rename, rmtree
else:
    # Imported on first use, so that working with files loads neither NumPy nor protobuf.
    _MODULE_OF = {
        "enable_keras": "tfio.bridge.host.enable",
        "enable_tensorflow": "tfio.bridge.host.enable",
        "ray_datasource": "tfio.bridge.ray_data",
        "Signature": "tfio.formats.saved_model",
        "TensorSpec": "tfio.formats.saved_model",
        "TensorInfo": "tfio.tensors.checkpoint",
        "load_library": "tfio.native.loader",
        "Checkpoint": "tfio.tensors.checkpoint",
        "load_checkpoint": "tfio.tensors.checkpoint",
        "open_checkpoint": "tfio.tensors.checkpoint",
        "latest_checkpoint": "tfio.tensors.locate",
        "RecordWriter": "tfio.records",
        "read_records": "tfio.records",
        "Feature": "tfio.formats.examples.features",
        "parse_examples": "tfio.records.examples",
        "read_examples": "tfio.records.examples",
        "Records": "tfio.records.sequence",
        "open_records": "tfio.records.sequence",
        "IndexedFile": "tfio.records.indexing",
        "index_records": "tfio.records.indexing",
        "write_examples": "tfio.records.tables",
        "save_checkpoint": "tfio.writing.save",
        "SavedModel": "tfio.tensors.saved_model",
        "load_saved_model": "tfio.tensors.saved_model",
        "diff": "tfio.tools.diff.models",
        "Comparison": "tfio.tools.diff.report",
        "Difference": "tfio.tools.diff.report",
        "copytree": "tfio.writing.trees",
        "rename": "tfio.writing.trees",
        "rmtree": "tfio.writing.trees",
        "save_safetensors": "tfio.writing.save_safetensors",
        "publish": "tfio.versions.publish",
        "list_versions": "tfio.versions.catalog",
        "Version": "tfio.versions.catalog",
        "withdraw": "tfio.versions.withdrawal",
        "reinstate": "tfio.versions.withdrawal",
        "prune": "tfio.versions.pruning.prune",
        "Pruning": "tfio.versions.pruning.prune",
        "local_copy": "tfio.versions.local_copy",
        "local_output": "tfio.versions.local_output",
        "sign": "tfio.versions.signing.sign",
        "verified": "tfio.versions.signing.view",
        "verify": "tfio.versions.verify",
        "Verification": "tfio.tools.verify",
        "Problem": "tfio.tools.verify",
        "convert": "tfio.tools.convert",
        "Conversion": "tfio.tools.conversion",
        "FeatureInfo": "tfio.tools.features",
        "inspect": "tfio.tools.inspect",
        "Inspection": "tfio.tools.inspect",
    }

    def __getattr__(name):
        if advice := _tensorflow_io.advice_for(name):
            # `from tfio import NAME` would replace an AttributeError's message with its own.
            if _tensorflow_io.is_importing(_sys._getframe(1)):
                raise ImportError(advice, name=__name__)
            raise AttributeError(advice)
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'tfio' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_OF[name]), name)

    def __dir__():
        return [*__all__, "__version__"]


__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "Checkpoint",
    "Comparison",
    "Conversion",
    "DataLossError",
    "DeadlineExceededError",
    "Difference",
    "Error",
    "FailedPreconditionError",
    "Feature",
    "FeatureInfo",
    "IndexedFile",
    "Inspection",
    "InternalError",
    "InvalidArgumentError",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "Problem",
    "Pruning",
    "RecordWriter",
    "Records",
    "ResourceExhaustedError",
    "SavedModel",
    "Signature",
    "Stat",
    "TensorInfo",
    "TensorSpec",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
    "Verification",
    "Version",
    "configure",
    "convert",
    "copy",
    "copytree",
    "diff",
    "enable_keras",
    "enable_tensorflow",
    "exists",
    "glob",
    "index_records",
    "inspect",
    "isdir",
    "latest_checkpoint",
    "list_versions",
    "listdir",
    "load_checkpoint",
    "load_library",
    "load_saved_model",
    "local_copy",
    "local_output",
    "makedirs",
    "open",
    "open_checkpoint",
    "open_records",
    "parse_examples",
    "prune",
    "publish",
    "ray_datasource",
    "read_examples",
    "read_records",
    "register",
    "reinstate",
    "remove",
    "rename",
    "rmdir",
    "rmtree",
    "save_checkpoint",
    "save_safetensors",
    "scandir",
    "schemes",
    "sign",
    "stat",
    "stats",
    "unregister",
    "verified",
    "verify",
    "walk",
    "withdraw",
    "write_examples",
]
