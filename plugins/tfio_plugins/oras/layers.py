"""What one layer adds, and what it hides in those below."""

from __future__ import annotations

import posixpath
import tarfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import tfio
from tfio.plugin import Checksum, RandomAccessFile, Tar, open_through
from tfio_plugins.oras.blobs import checksum_in

# A raw file, a tar that is known to be a folder, any other tar of an artifact, or an image's layer.
Kind = Literal["file", "folder", "tar", "image"]
MODELS = "models"  # The folder of a modelcar that holds the model.
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"


class Node(NamedTuple):
    """A folder, a symbolic link, a file that `open(version)` reads, or else something unusable."""

    is_folder: bool = False
    link: str | None = None
    open: Callable[[str], RandomAccessFile] | None = None
    size: int = 0
    digest: str | None = None
    checksum: Checksum | None = None


FOLDER = Node(is_folder=True)


def is_within(name: str, folder: str) -> bool:
    return not folder or f"{name}/".startswith(f"{folder}/")


def lineage(name: str) -> list[str]:
    """The root, which is "", each folder on the way, and the name itself."""
    parts = name.split("/") if name else []
    return ["/".join(parts[:depth]) for depth in range(len(parts) + 1)]


@dataclass
class Contents:
    nodes: dict[str, Node] = field(default_factory=dict)
    children: dict[str, set[str]] = field(default_factory=dict)
    covered: set[str] = field(default_factory=set)  # Lower layers don't count at or under these.

    def add(self, name: str, node: Node) -> None:
        self.nodes[name] = node
        if not node.is_folder:
            self.covered.add(name)
        while name:
            name, child = posixpath.split(name)
            self.nodes.setdefault(name, FOLDER)
            self.children.setdefault(name, set()).add(child)


@dataclass(eq=False)
class Layer:
    uri: str
    digest: str
    size: int
    top: str  # All that it holds is here or below.
    kind: Kind
    _contents: Contents | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def contents(self) -> Contents:
        """The first call reads a tar's headers, or unpacks it if it is compressed."""
        with self._lock:
            self._contents = self._contents or self._read()
            return self._contents

    def _read(self) -> Contents:
        found = Contents()
        if self.kind == "file":
            node = Node(open=partial(open_through, self.uri), size=self.size, digest=self.digest)
            return Contents({self.top: node._replace(checksum=checksum_in(self.digest))})
        tar = Tar(self.uri, _concerns_models if self.kind == "image" else None)
        base = self._base_of(tar)
        for name in tar.members:
            folder, last = posixpath.split(name)
            if self.kind == "image" and last.startswith(_WHITEOUT):
                hidden = posixpath.join(folder, last.removeprefix(_WHITEOUT))
                found.covered.add(folder if last == _OPAQUE else hidden)
                found.add(folder, FOLDER)
            elif name:
                found.add(posixpath.join(base, name), self._node(tar, name))
        return found

    def _base_of(self, tar: Tar) -> str:
        """The folder that its names start from: the root, or that of the layer's own name."""
        for base in ("", posixpath.dirname(self.top)):
            names = ((posixpath.join(base, n), info) for n, info in tar.members.items() if n)
            strays = [
                name
                for name, info in names
                if not (is_within(name, self.top) or (info.isdir() and is_within(self.top, name)))
            ]
            if not strays:
                return base
        problem = f"the layer for {self.top!r} holds {strays[0][:200]!r}, which is outside that"
        raise tfio.InvalidArgumentError(problem)

    def _node(self, tar: Tar, name: str) -> Node:
        info: tarfile.TarInfo | None = tar.members[name]
        if info and info.islnk():
            info = tar.members.get(name := posixpath.normpath(info.linkname).lstrip("/"))
            info = info if info and info.isreg() else None
        if info and info.isreg() and not info.issparse():
            return Node(
                open=partial(tar.open, name), size=info.size, digest=f"{self.digest}/{name}"
            )
        if info and info.issym():
            return Node(link=info.linkname)
        return FOLDER if info and info.isdir() else Node()


def _concerns_models(name: str) -> bool:
    return is_within(name, MODELS) or name in (_WHITEOUT + MODELS, _OPAQUE)
