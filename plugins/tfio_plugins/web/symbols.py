"""Finds functions that were linked into a program or library without being exported.

uv's Pythons hold OpenSSL that way. The dynamic linker can't see it, but the file keeps the symbol
table that debuggers use.
"""

from __future__ import annotations

import ctypes
import functools
import os
import re
import struct
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian.
_HEADER = struct.Struct("<6s34xQ12xH2x")  # The magic, and the sections' offset and count.
_SECTION = struct.Struct("<4xI8xQQQI20x")
_SYMBOL = struct.Struct("<IBxHQQ")
_SHT_SYMTAB, _STT_FUNC = 2, 2


class _Section(NamedTuple):
    type: int
    address: int
    offset: int
    size: int
    link: int


class _Function(NamedTuple):
    address: int  # Before the file is loaded.
    code: bytes


def hidden_functions(
    library: ctypes.CDLL, exported: str, names: Collection[str]
) -> dict[str, int] | None:
    """The addresses of `names`, in the file that defines the library's function `exported`.

    It is None unless each is defined once there, and memory holds the same code as the file.
    """
    try:
        anchor = ctypes.cast(library[exported], ctypes.c_void_p).value or 0
        path, spans = _code_around(anchor)
        with open(path, "rb") as file:
            functions = _functions(functools.partial(os.pread, file.fileno()), {exported, *names})
        shift = anchor - functions[exported].address
        addresses = {name: functions[name].address + shift for name in names}
    except (AttributeError, LookupError, OSError, struct.error):
        return None
    for name, address in addresses.items():
        code = functions[name].code
        is_mapped = any(address in span and address + len(code) <= span.stop for span in spans)
        if not is_mapped or ctypes.string_at(address, len(code)) != code:
            return None
    return addresses


def _code_around(address: int) -> tuple[bytes, list[range]]:
    """The file whose code is loaded at `address`, and where all of its code is."""
    files: dict[bytes, list[range]] = {}
    maps = Path("/proc/self/maps").read_bytes()
    for start, end, path in re.findall(rb"(?m)^(\w+)-(\w+) r-xp \S+ \S+ \d+ +(/.*)$", maps):
        files.setdefault(path, []).append(range(int(start, 16), int(end, 16)))
    for path, spans in files.items():
        if any(address in span for span in spans):
            return path, spans
    raise LookupError("no file is loaded there")


def _functions(read: Callable[[int, int], bytes], names: Collection[str]) -> dict[str, _Function]:
    """Those of `names` that the ELF file's symbol table defines exactly once."""
    magic, offset, count = _HEADER.unpack(read(_HEADER.size, 0))
    if magic != _MAGIC:
        return {}
    sections = [*map(_Section._make, _SECTION.iter_unpack(read(count * _SECTION.size, offset)))]
    table = {section.type: section for section in sections}[_SHT_SYMTAB]
    strings = read(sections[table.link].size, sections[table.link].offset)
    wanted = {
        match.start(): name
        for name in names
        for match in re.finditer(re.escape(name.encode()) + b"\0", strings)
    }
    found: dict[str, set[_Function]] = {}
    for label, info, index, address, size in _SYMBOL.iter_unpack(read(table.size, table.offset)):
        if label in wanted and info & 0xF == _STT_FUNC and index and size:
            code = read(size, sections[index].offset + address - sections[index].address)
            found.setdefault(wanted[label], set()).add(_Function(address, code))
    return {name: functions.pop() for name, functions in found.items() if len(functions) == 1}
