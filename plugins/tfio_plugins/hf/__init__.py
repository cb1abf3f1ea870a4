"""hf://, the Hugging Face Hub. tfio reads repositories; writes and buckets go through fsspec."""

from __future__ import annotations

import dataclasses
import importlib.metadata

from tfio.plugin import Plugin
from tfio_plugins.adapters.filesystem import scheme_for
from tfio_plugins.hf.file import HubFile
from tfio_plugins.hf.filesystem import HubFilesystem
from tfio_plugins.settings import require


def plugin() -> Plugin:
    require("huggingface_hub", extra="hf")
    scheme = dataclasses.replace(scheme_for("hf", HubFilesystem()), random_access_file=HubFile)
    return Plugin("hf", [scheme], version=importlib.metadata.version("huggingface_hub"))
