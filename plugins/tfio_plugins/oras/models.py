"""The files of one manifest: its layers on top of each other, each read only when it matters."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

import tfio
from tfio.plugin import run_all
from tfio_plugins.oras.layers import FOLDER, MODELS, Contents, Layer, Node, is_within, lineage

_MOST_STACKED = 256  # Docker allows half as many layers.
_MOST_LINKS = 40


class Model:
    def __init__(self, digest: str, layers: list[Layer]) -> None:
        self.digest = digest
        self._root = MODELS if layers[0].kind == "image" else ""
        self._layers_at: dict[str, dict[int, Layer]] = {}  # by their `top`, then their height
        self._known = Contents({"": FOLDER})  # The folders that the manifest alone shows.
        for height, layer in enumerate(layers):
            self._layers_at.setdefault(layer.top, {})[height] = layer
            folder, name = posixpath.split(layer.top)
            self._known.add(layer.top if layer.kind == "folder" else folder, FOLDER)
            if name:
                self._known.children.setdefault(folder, set()).add(name)
        for layer in layers:
            if layer.kind == "file" and layer.top in self._known.nodes:
                raise tfio.InvalidArgumentError(f"{layer.top!r} is both a file and a folder")
        if max(map(len, self._layers_at.values())) > _MOST_STACKED:
            raise tfio.ResourceExhaustedError(f"it stacks more than {_MOST_STACKED} layers")

    def find(self, name: str) -> Node:
        """A folder or a file that opens, at the end of any links."""
        return self._resolve(name)[1]

    def children(self, name: str) -> Iterator[tuple[str, Node, bool]]:
        """Each name, what it leads to, and whether it is a link."""
        folder, node = self._resolve(name)
        if not node.is_folder:
            raise NotADirectoryError("is not a directory")
        names = set(self._known.children.get(folder, ()))
        paths = {posixpath.join(folder, child) for child in names} - self._known.nodes.keys()
        stacks = (self._layers_at[path].values() for path in paths)
        run_all(
            Layer.contents, [layer for stack in stacks for layer in stack if layer.kind == "tar"]
        )
        for contents in self._visible(folder):
            names.update(contents.children.get(folder, ()))
        for child in names:
            if found := self._node(posixpath.join(folder, child)):
                target = found if found.link is None else self._target(folder, child)
                # Links between folders could make a small layer an endless tree.
                if target.is_folder and found.link and folder != self._full(name):
                    raise tfio.InvalidArgumentError(f"{child!r} is a second link to a folder")
                yield child, target, found.link is not None

    def _full(self, name: str) -> str:
        return posixpath.join(self._root, name).rstrip("/")

    def _target(self, folder: str, link: str) -> Node:
        """A link that leads nowhere is listed, and opening it says why."""
        try:
            return self._walk(folder, link, [])[1]
        except (_UnusableError, _AbsentError, NotADirectoryError):
            return Node()

    def _resolve(self, name: str) -> tuple[str, Node]:
        if not self._node(self._root):
            raise tfio.NotFoundError(f"the image has no /{MODELS}")
        return self._walk("", self._full(name), [])

    def _walk(self, at: str, path: str, links: list[str]) -> tuple[str, Node]:
        node = FOLDER
        for part in path.split("/"):
            if not node.is_folder:
                raise NotADirectoryError("a file is in the way")
            if part in ("", "."):
                continue
            folder, at = at, posixpath.dirname(at) if part == ".." else posixpath.join(at, part)
            if (part == ".." and not folder) or (at and not is_within(at, self._root)):
                raise _outside(links)
            if not (found := self._node(at)):
                raise _AbsentError("the model has no such file")
            if (node := found).link is not None:
                links.append(at)
                if len(links) > _MOST_LINKS:
                    raise _UnusableError(f"the link {at!r} leads through too many others")
                if (is_absolute := node.link.startswith("/")) and not self._root:
                    raise _outside(links)
                at, node = self._walk("" if is_absolute else folder, node.link, links)
                if not is_within(at, self._root):
                    raise _outside(links)
        if not (node.is_folder or node.open):
            raise _UnusableError(f"{at!r} is a device, a sparse file or a hard link to the outside")
        return at, node

    def _node(self, name: str) -> Node | None:
        if name in self._known.nodes:
            return FOLDER
        return next(filter(None, (each.nodes.get(name) for each in self._visible(name))), None)

    def _visible(self, name: str) -> Iterator[Contents]:
        """The layers that can have a say about `name`, from the top down."""
        path = lineage(name)
        layers = {h: layer for top in path for h, layer in self._layers_at.get(top, {}).items()}
        for height in sorted(layers, reverse=True):
            yield (contents := layers[height].contents())
            if not contents.covered.isdisjoint(path):
                return


class _AbsentError(FileNotFoundError):
    pass


class _UnusableError(ValueError):
    pass


def _outside(links: list[str]) -> _UnusableError:
    return _UnusableError(f"the link {links[-1]!r} leads outside the model")
