"""Opening a file, and reading it at any offset."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable
from functools import partial

from tfio.core.errors import Code
from tfio.core.options import invoke, takes
from tfio.plugin import Capability
from tfio_conformance import trees
from tfio_conformance.case import APPEND, FAILED_PRECONDITION, MIB, NOT_FOUND, OK, WRITE, Verb
from tfio_conformance.checks import expect, noise, require, show
from tfio_conformance.folder import Folder, Handle, Tree
from tfio_conformance.situations import Row

verb = Verb("read")


def _holds_the_file(folder: Folder, name: str, tree: Tree, reader: Handle) -> None:
    content = trees.files(tree)[name]
    expect(f"size of the open {show(name)}", reader.size, len(content))
    reader.expect_range(content, 0, len(content))


Row(lambda folder, name: folder.open("open_read", name), _holds_the_file).declare(
    verb,
    "open to read",
    {
        "absent": NOT_FOUND,
        "no_parent": NOT_FOUND,
        "file": OK,
        "dir": FAILED_PRECONDITION,
        "under_file": FAILED_PRECONDITION,
    },
    {"empty_file": OK, "full_dir": FAILED_PRECONDITION, "start_of_a_name": NOT_FOUND},
)


def largest_file(folder: Folder, size: int) -> tuple[str, bytes]:
    tree = trees.sample(folder, {"f": noise(size)})
    return max(trees.files(tree).items(), key=lambda item: len(item[1]))


@verb.case(gfile=False)
def prefetched_bytes_are_the_start_of_the_file(folder: Folder) -> None:
    filesystem = folder.access.filesystem
    if not takes(filesystem, "open_read", "prefetch_bytes"):
        return
    name, content = largest_file(folder, 100_000)
    for count in (1, 70_000, 16 * MIB):
        did = f"open_read({show(name)}, prefetch_bytes={count})"
        opening = partial(invoke, filesystem, "open_read", folder.path(name), prefetch_bytes=count)
        reader = Handle(folder, name, folder.step(did, opening))
        leading = bytes(reader.file.leading_bytes)
        expect(f"size after {did}", reader.size, len(content))
        expect(f"leading_bytes after {did}", leading, content[: len(leading)])
        reader.close()


@verb.case()
def every_range_of_a_small_file(folder: Folder) -> None:
    name, content = largest_file(folder, 6)
    reader = folder.open("open_read", name)
    for start, end in itertools.combinations(range(min(len(content), 6) + 1), 2):
        reader.expect_range(content, start, end - start)


@verb.case()
def across_block_boundaries_and_backwards(folder: Folder) -> None:
    name, content = largest_file(folder, 2 * MIB + 77)
    reader = folder.open("open_read", name)
    for edge in [len(content) - 1, *(1 << power for power in range(21, 7, -1))]:
        if 0 < edge < len(content):
            reader.expect_range(content, edge - 1, 2)
            reader.expect_range(content, edge, min(300, len(content) - edge))
    reader.expect_range(content, 0, len(content))


@verb.case()
def random_ranges(folder: Folder) -> None:
    name, content = largest_file(folder, MIB + 13)
    reader = folder.open("open_read", name)
    chance = random.Random(folder.seed)
    for _ in range(folder.rounds(200, remote=20)):
        offset = chance.randrange(len(content))
        longest = min(len(content) - offset, 1 << chance.randrange(20))
        reader.expect_range(content, offset, chance.randint(1, longest))


@verb.case(gfile=False)
def into_several_buffers(folder: Folder) -> None:
    name, content = largest_file(folder, 200_000)
    reader = folder.open("open_read", name)
    # The second has more buffers than one system call takes.
    for sizes in ([1, 70_000, 3, 4096], [5] * 1500, [9]):
        offset = len(content) // 3
        edges = sorted({min(e, len(content) - offset) for e in [0, *itertools.accumulate(sizes)]})
        buffers = [memoryview(bytearray(b - a)) for a, b in itertools.pairwise(edges)]
        count = reader.do("read_scattered", offset, buffers)
        did = f"read_scattered({offset}, {len(buffers)} buffers) on {show(name)}"
        holds = isinstance(count, int) and 0 < count <= edges[-1]
        require(holds, did, f"a count from 1 to {edges[-1]:,}", count)
        expect(did, b"".join(buffers)[:count], content[offset : offset + count])


@verb.case()
def closing_one_reader_leaves_another_open(folder: Folder) -> None:
    name, content = largest_file(folder, 100_000)
    first, second = folder.open("open_read", name), folder.open("open_read", name)
    first.expect_range(content, len(content) - 1, 1)
    second.expect_range(content, 0, 1)
    first.close()
    second.expect_range(content, 0, len(content))


@verb.case(WRITE)
def two_files_at_once(folder: Folder) -> None:
    contents = {name: noise(1000, name) for name in ("a/f", "b/f")}
    trees.build(folder, {**contents})
    readers = [folder.open("open_read", name) for name in contents]
    for offset, reader in itertools.product((0, 500), readers):
        reader.expect_range(contents[reader.name], offset, 500)


@verb.case(gfile=False)
def find_file_gives_only_files(folder: Folder) -> None:
    tree = trees.sample(folder, {"d/f": b"four"})
    name = next(iter(trees.files(tree)))
    reader = folder.open("find_file", name)
    require(reader.file is not None, f"find_file({show(name)})", "an open file", None)
    _holds_the_file(folder, name, tree, reader)
    directories = trees.directories(tree)[:1] if folder.has(Capability.LIST) else []
    for other in ["tfio-absent", f"{name}/x", *directories]:
        expect(f"find_file({show(other)})", folder.do("find_file", other), None)


def _rename_over(folder: Folder, content: bytes) -> None:
    folder.write("new", content)
    folder.do("rename_file", "new", "f")


def _copy_over(folder: Folder, content: bytes) -> None:
    folder.write("new", content)
    folder.do("copy_file", "new", "f")


def _recreate(folder: Folder, content: bytes) -> None:
    folder.do("delete_file", "f")
    folder.write("f", content)


def _overwrite(folder: Folder, content: bytes) -> None:
    folder.write("f", content)


_REPLACEMENTS: list[Callable[[Folder, bytes], None]]
_REPLACEMENTS = [_overwrite, _rename_over, _copy_over, _recreate]


@verb.case(WRITE)
def a_new_reader_sees_each_replacement(folder: Folder) -> None:
    folder.expect_absent("f")
    folder.write("f", b"first")
    folder.expect_file("f", b"first")
    for number, replace in enumerate(_REPLACEMENTS):
        for content in (noise(9 + number), noise(9 + number, "the same size")):
            replace(folder, content)
            folder.expect_file("f", content)
            folder.expect_stat("f", content)


@verb.case(WRITE, gfile=False)
def the_version_changes_with_the_content(folder: Folder) -> None:
    seen: dict[str, bytes] = {}

    def check(content: bytes) -> None:
        reader = folder.open("open_read", "f")
        version = reader.file.version
        reader.close()
        require(isinstance(version, str | None), "version of 'f'", "a str or None", version)
        if version is not None:
            holds = seen.setdefault(version, content) == content
            require(holds, "version of 'f' after a change", "one that it never had", version)

    # One size, and the same at both ends: only the middle tells these apart.
    contents = (bytes(5000) + noise(8, number) + bytes(5000) for number in itertools.count())
    for replace in [*[_overwrite] * folder.rounds(12, remote=3), *_REPLACEMENTS, _recreate]:
        replace(folder, content := next(contents))
        check(content)
    if folder.has(APPEND):
        folder.write("f", b"more", "open_append")
        check(content + b"more")


@verb.case(WRITE, Capability.PINNED_READS)
def an_open_file_is_pinned(folder: Folder) -> None:
    old = noise(300_000)
    changes = [
        *((replace, len(old)) for replace in _REPLACEMENTS),
        (_overwrite, len(old) + 1000),
        (_overwrite, 1000),
        (lambda folder, _: folder.do("delete_file", "f"), 0),
    ]
    for (replace, size), used in zip(changes, itertools.cycle([False, True, True])):
        folder.write("f", old)
        reader = folder.open("open_read", "f")
        if used:
            reader.expect_range(old, 0, 100)
        replace(folder, noise(size, "new"))
        expect("size of a file that was open while it changed", reader.size, len(old))
        with folder.expecting(OK, Code.ABORTED):
            reader.expect_range(old, 200_000, 100_000)
        reader.close()
