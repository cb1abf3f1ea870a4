"""A change with a condition happens if that holds, and otherwise changes nothing."""

from __future__ import annotations

from functools import partial

from tfio.core.errors import Code
from tfio.core.options import invoke, takes
from tfio.plugin import MUST_BE_ABSENT
from tfio_conformance import trees
from tfio_conformance.case import ALREADY_EXISTS, OK, WRITE, Verb
from tfio_conformance.checks import show
from tfio_conformance.folder import Folder, Handle, Tree

verb = Verb("condition")
_SOURCE = b"the source"


def _change(folder: Folder, operation: str, target: str, condition: str) -> None:
    names = ["source", target] if operation in ("copy_file", "rename_file") else [target]
    did = f"{operation}({', '.join(map(show, names))}, condition={show(condition)})"
    call = partial(invoke, folder.access.filesystem, operation, condition=condition)
    file = folder.step(did, lambda: call(*map(folder.path, names)))
    if operation == "open_write":
        folder.unclosed.add(writer := Handle(folder, target, file))
        writer.append(_SOURCE)
        writer.close()


def _check(folder: Folder, operation: str, *, by_version: bool) -> None:
    """A plugin may answer UNIMPLEMENTED, and tfio then checks the condition itself."""
    tree: Tree = trees.build(folder, {"source": _SOURCE, "target": b"first"})
    target, false, true = "free", MUST_BE_ABSENT, MUST_BE_ABSENT
    if by_version:
        stale = folder.stat("target").version
        tree |= trees.build(folder, {"target": b"other"})
        if not stale or not (current := folder.stat("target").version):
            return
        target, false, true = "target", stale, current
    with folder.expecting(Code.ABORTED if by_version else ALREADY_EXISTS, Code.UNIMPLEMENTED):
        _change(folder, operation, "target", false)
    folder.release()
    trees.expect_tree(folder, tree)
    with folder.expecting(OK, Code.UNIMPLEMENTED):
        _change(folder, operation, target, true)
        tree[target] = _SOURCE
        tree.pop({"rename_file": "source", "delete_file": target}.get(operation, ""), None)
    trees.expect_tree(folder, tree)


@verb.case(WRITE, gfile=False)
def copy_file_copies_only_the_version_that_it_is_given(folder: Folder) -> None:
    """`publish` relies on `content_of` to store the bytes that it verified."""
    filesystem = folder.access.filesystem
    if not takes(filesystem, "copy_file", "content_of"):
        return
    trees.build(folder, {"source": b"first"})
    stale = folder.stat("source").version
    tree: Tree = trees.build(folder, {"source": _SOURCE})
    if not stale or not (current := folder.stat("source").version):
        return

    def copy(version: str) -> None:
        paths = folder.path("source"), folder.path("target")
        did = f"copy_file({show('source')}, {show('target')}, content_of={show(version)})"
        folder.step(did, lambda: invoke(filesystem, "copy_file", *paths, content_of=version))

    with folder.expecting(Code.ABORTED, Code.UNIMPLEMENTED):
        copy(stale)
    trees.expect_tree(folder, tree)
    with folder.expecting(OK, Code.UNIMPLEMENTED):
        copy(current)
        tree["target"] = _SOURCE
    trees.expect_tree(folder, tree)


for _operation in ("open_write", "copy_file", "rename_file", "delete_file"):
    _declare = partial(verb.case, WRITE, gfile=False, tests_preconditions=True)
    if _operation != "delete_file":
        _declare(name=f"{_operation}_if_absent")(
            partial(_check, operation=_operation, by_version=False)
        )
    _declare(name=f"{_operation}_if_unchanged")(
        partial(_check, operation=_operation, by_version=True)
    )
