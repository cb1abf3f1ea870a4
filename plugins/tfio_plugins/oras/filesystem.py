"""The operations of the scheme."""

from __future__ import annotations

import hashlib
import posixpath
from collections.abc import Iterable

from tfio.plugin import Entry, Filesystem, RandomAccessFile, Stat
from tfio_plugins.oras.blobs import Blob
from tfio_plugins.oras.layers import Node
from tfio_plugins.oras.models import Model
from tfio_plugins.oras.recent import model_at
from tfio_plugins.oras.references import parse


def _version(model: Model, name: str) -> str:
    """By the manifest: two tags may share a graph or an index, and differ in their weights."""
    return hashlib.sha256(ascii((model.digest, name)).encode()).hexdigest()


def _stat(model: Model, name: str, node: Node) -> Stat:
    if node.is_folder:
        return Stat(is_directory=True)
    version = _version(model, name)
    return Stat(node.size, checksum=node.checksum, version=version, digest=node.digest)


class RegistryFilesystem(Filesystem):
    uses_host = True
    cooperative = True
    retries_itself = True  # Unpacking a layer is many requests, each with its own deadline.

    def pinned_uri(self, path: str) -> str:
        with model_at(at := parse(path)) as model:
            return f"{at.repository.uri_of(model.digest)}/{at.name}"

    def stat(self, path: str) -> Stat:
        if (at := parse(path)).blob_size is not None:
            return Stat(at.blob_size)
        with model_at(at) as model:
            return _stat(model, at.name, model.find(at.name))

    def open_read(self, path: str) -> RandomAccessFile:
        if (at := parse(path)).blob_size is not None:
            return Blob(at.repository, at.target, at.blob_size)
        with model_at(at) as model:
            if not (open_file := model.find(at.name).open):
                raise IsADirectoryError("is a directory")
            return open_file(_version(model, at.name))

    def list_dir(self, path: str) -> Iterable[Entry]:
        entries = []
        with model_at(at := parse(path)) as model:
            for name, node, is_link in model.children(at.name):
                entry = Entry(name, node.is_folder, is_link=is_link)
                stat = _stat(model, posixpath.join(at.name, name), node)
                entries.append(entry.with_stat(stat) if node.is_folder or node.open else entry)
        return entries
