"""Plugins with one fault each. `CAUGHT_BY` names, for each scheme, a case that must fail."""

import contextlib
import ctypes
import fcntl
import fnmatch
import io
import itertools
import os
import posixpath
import queue
import threading
import time
import unicodedata
import urllib.parse
from dataclasses import replace

import tfio
from tfio.core.defaults import find_file
from tfio.plugin import Capability, Entry, Filesystem, Plugin, Scheme
from tfio_plugins.local import LocalFile, LocalFilesystem, MappedRegion
from tfio_plugins.local.writer import InPlaceWriter
from tfio_plugins.memory import MemoryFile, MemoryWriter
from tfio_plugins.memory import MemoryFilesystem as Memory

RACES = {Capability.ATOMIC_RENAME, Capability.EXCLUSIVE_CREATE, Capability.SAFE_APPEND}
IN_MEMORY = frozenset(Capability) - {Capability.REMOTE, *RACES}
ON_DISK = IN_MEMORY - {Capability.PROCESS_LOCAL, Capability.IMPLICIT_PARENTS}
CAUGHT_BY = {}
SCHEMES = []
LOCKS = {}


def thread_lock(name="write"):
    """Made when it is first used, since this module is pickled for TensorFlow's helper."""
    return LOCKS.setdefault(name, threading.Lock())


def add(name, base, capabilities=None, **operations):
    usual = IN_MEMORY if issubclass(base, Memory) else ON_DISK
    SCHEMES.append(
        Scheme(
            name,
            type(name, (base,), operations),
            random_access_file=MemoryFile,
            writable_file=MemoryWriter,
            memory_region=MappedRegion,
            capabilities=usual if capabilities is None else capabilities,
        )
    )


def fault(name, case, base=Memory, capabilities=None, **operations):
    CAUGHT_BY[name] = case
    add(name, base, capabilities, **operations)


def reader(**members):
    kind = type("Reader", (MemoryFile,), members)
    return lambda self, path: kind(self._file(path))


def reader_with(**values):
    def open_read(self, path):
        file = Memory.open_read(self, path)
        vars(file).update({name: value(self._file(path)) for name, value in values.items()})
        return file

    return open_read


def writer(operation="open_write", **members):
    def open_writer(self, path):
        file = getattr(Memory, operation)(self, path)
        file.__class__ = type("Writer", (MemoryWriter,), members)
        return file

    return open_writer


def renaming(change):
    return lambda self, uri: change(Memory.translate_name(self, uri))


def raising(error):
    def operation(*_):
        raise error

    return operation


def replacing(operation, old, new):
    def changed(self, *paths):
        try:
            return getattr(Memory, operation)(self, *paths)
        except old:
            return new()

    return changed


def remembered(operation):
    answers = {}
    return lambda self, path: answers.setdefault(path, getattr(Memory, operation)(self, path))


def with_siblings(operation, matches):
    def careless(self, path):
        parent, name = posixpath.split(path)
        getattr(Memory, operation)(self, path)
        for entry in self.list_dir(parent):
            if matches(entry.name, name):
                self._unlink(f"{parent}/{entry.name}")

    return careless


add("sound", Memory)
add("sound-disk", LocalFilesystem)
# Slow in ways that the contract allows.
add(
    "sound-short-reads",
    Memory,
    open_read=reader(read_into=lambda f, at, b: MemoryFile.read_into(f, at, b[: len(b) // 2 + 1])),
)
add(
    "sound-minimal",
    LocalFilesystem,
    {Capability.WRITE},
    list_dir=Filesystem.list_dir,
    open_append=Filesystem.open_append,
)

# Reading.
read = MemoryFile.read_into
fault(
    "offset-ignored",
    "read/every_range_of_a_small_file",
    open_read=reader(read_into=lambda f, at, b: read(f, 0, b)),
)
fault(
    "offset-wraps",
    "read/across_block_boundaries_and_backwards",
    open_read=reader(read_into=lambda f, at, b: read(f, at % (1 << 20), b)),
)
fault(
    "short-read-called-full",
    "write/sizes_around_buffers",
    open_read=reader(read_into=lambda f, at, b: read(f, at, b[: 1 << 20]) and len(b)),
)
fault(
    "read-gives-nothing",
    "read/file",
    open_read=reader(read_into=lambda f, at, b: read(f, at, b) and None),
)
fault(
    "scatters-backwards",
    "read/into_several_buffers",
    open_read=reader(read_scattered=lambda f, at, bs: MemoryFile.read_scattered(f, at, bs[::-1])),
)
fault("size-too-big", "read/file", open_read=reader_with(size=lambda f: len(f.content) + 1))
fault("bad-leading-bytes", "write/file", open_read=reader_with(leading_bytes=lambda f: b"?"))
fault(
    "version-is-size",
    "read/the_version_changes_with_the_content",
    open_read=reader_with(version=lambda f: str(len(f.content))),
)
fault(
    "version-in-seconds",
    "read/the_version_changes_with_the_content",
    open_read=reader_with(version=lambda f: str(f.mtime_ns // 10**9)),
)
fault("stale-reads", "read/a_new_reader_sees_each_replacement", open_read=remembered("open_read"))


def overrun(file, offset, buffer):
    ctypes.memset(ctypes.addressof(ctypes.c_char.from_buffer(buffer)) + len(buffer), 0, 1)
    return read(file, offset, buffer)


fault("overruns-buffer", "read/file", open_read=reader(read_into=overrun))


def open_unpinned(self, path):
    file = Memory.open_read(self, path)
    file.read_into = lambda at, buffer: Memory.open_read(self, path).read_into(at, buffer)
    return file


fault("not-pinned", "read/an_open_file_is_pinned", open_read=open_unpinned)


def open_with_a_position(self, path):
    file, stream = Memory.open_read(self, path), io.BytesIO(self._file(path).content)

    def read_into(offset, buffer):
        stream.seek(offset)
        return stream.readinto(buffer)

    file.read_into = read_into
    return file


fault("shared-position", "threads/share_one_reader", open_read=open_with_a_position)


# Writing.
def keep_buffer(file, data):
    vars(file).setdefault("views", []).append(data)
    file._position += len(data)


def close_kept(file):
    file._unsynced += b"".join(vars(file).get("views", []))
    file.sync()


def drop_last_part(file):
    if len(file._unsynced) > 8 << 20:
        del file._unsynced[len(file._unsynced) // (8 << 20) * (8 << 20) :]
    file.sync()


def open_without_truncating(self, path):
    return InPlaceWriter(os.open(path, os.O_WRONLY | os.O_CREAT))


fault(
    "keeps-buffer",
    "write/the_callers_buffer_is_not_kept",
    open_write=writer(append=keep_buffer, close=close_kept),
)
fault("drops-last-part", "write/sizes_around_parts", open_write=writer(close=drop_last_part))
fault(
    "no-empty-files",
    "write/an_untouched_writer_makes_an_empty_file",
    open_write=writer(close=lambda f: f._position and f.sync()),
)
fault(
    "changes-newlines",
    "write/bytes_are_not_interpreted",
    open_write=writer(append=lambda f, d: MemoryWriter.append(f, bytes(d).replace(b"\r\n", b"\n"))),
)
fault(
    "flush-forgets",
    "write/flush_loses_and_repeats_nothing",
    open_write=writer(flush=MemoryWriter.abort),
)
fault("idle-sync", "write/sync_makes_the_bytes_visible", open_write=writer(sync=lambda f: None))
fault("tell-stuck", "write/tell_counts_the_bytes", open_write=writer(tell=lambda f: 0))
fault("abort-commits", "abort/the_old_content_stays", open_write=writer(abort=MemoryWriter.sync))
fault("flush-publishes", "abort/the_old_content_stays", open_write=writer(flush=MemoryWriter.sync))
fault(
    "no-truncation",
    "write/overwriting_leaves_nothing_old",
    LocalFilesystem,
    ON_DISK - {Capability.ATOMIC_WRITES, Capability.PINNED_READS},
    open_write=open_without_truncating,
)
fault("append-replaces", "append/file", open_append=Memory.open_write)
fault(
    "append-lost",
    "append/after_each_reopening",
    open_append=writer("open_append", close=MemoryWriter.abort),
)
fault(
    "exclusive-overwrites",
    "write/exclusive_refuses_an_existing_file",
    open_exclusive=Memory.open_write,
)

# Names.
fault("folds-case", "names/case", translate_name=renaming(str.lower))
fault("strips-spaces", "names/spaces", translate_name=renaming(str.rstrip))
fault("unquotes", "names/url_escapes", translate_name=renaming(urllib.parse.unquote))
fault("cuts-at-hash", "names/url_delimiters", translate_name=renaming(lambda p: p.split("#")[0]))
fault("cuts-long-names", "names/long", translate_name=renaming(lambda path: path[:200]))
fault(
    "normalises",
    "names/unicode",
    translate_name=renaming(lambda path: unicodedata.normalize("NFC", path)),
)
fault(
    "backslash-is-slash",
    "names/awkward_ones_are_kept_or_refused",
    translate_name=renaming(lambda path: path.replace("\\", "/")),
)
fault("keeps-dots", "names/translation", translate_name=lambda _, uri: uri.partition("://")[2])
fault(
    "globs-on-delete",
    "names/glob_sets",
    delete_file=with_siblings("delete_file", fnmatch.fnmatchcase),
)
fault(
    "deletes-by-prefix",
    "delete/tree_spares_siblings_that_share_a_prefix",
    delete_tree=with_siblings("delete_tree", str.startswith),
)

# Listing and stat.
listing = Memory.list_dir
fault("one-page", "list/past_a_thousand_entries", list_dir=lambda f, p: listing(f, p)[:1000])
fault("lists-twice", "list/full_dir", list_dir=lambda f, p: listing(f, p) * 2)
fault(
    "lists-for-ever",
    "list/full_dir",
    list_dir=lambda f, p: itertools.cycle(listing(f, p)),
    delete_tree=Memory._unlink,
)
fault("stale-listing", "list/follows_every_change", list_dir=remembered("list_dir"))
fault("absent-is-empty", "list/absent", list_dir=replacing("list_dir", FileNotFoundError, list))
fault(
    "hides-dot-files",
    "names/dots",
    list_dir=lambda f, p: [entry for entry in listing(f, p) if entry.name[0] != "."],
)
fault(
    "lists-all-as-files",
    "agreement/every_view_of_a_tree",
    list_dir=lambda f, p: [Entry(entry.name, False) for entry in listing(f, p)],
)
fault(
    "lists-wrong-sizes",
    "list/facts_agree_with_stat",
    list_dir=lambda f, p: [replace(entry, size=0) for entry in listing(f, p)],
)
fault(
    "digest-of-the-size",
    "list/facts_follow_a_rewrite",
    stat=lambda f, p: replace(Memory.stat(f, p), digest=str(Memory.stat(f, p).size)),
)
fault(
    "prefix-taken-for-a-name",
    "list/by_prefix",
    list_dir=lambda f, path, prefix="": [e for e in listing(f, path) if prefix in ("", e.name)],
)
fault("stale-stat", "agreement/random_operations", stat=remembered("stat"))
fault(
    "error-is-absent",
    "stat/under_file",
    stat=replacing("stat", NotADirectoryError, raising(FileNotFoundError())),
)
fault(
    "time-in-seconds",
    "stat/the_time_is_in_nanoseconds_and_holds_still",
    stat=lambda f, p: replace(Memory.stat(f, p), mtime_ns=int(time.time())),
)
fault(
    "wrong-checksum",
    "stat/a_checksum_is_that_of_the_content",
    stat=lambda f, p: replace(Memory.stat(f, p), crc32c=0),
)


# Deleting, copying and renaming.
def copy_by_truncating(self, source, target):
    self.open_write(target).close()
    Memory.copy_file(self, source, target)


def rename_unless_taken(self, source, target):
    if not self._replaced_file(target):
        Memory.rename_file(self, source, target)


fault("deletes-full-dirs", "delete/dir_full_dir", delete_dir=Memory._unlink)
fault(
    "deletes-the-absent",
    "delete/file_absent",
    delete_file=replacing("delete_file", FileNotFoundError, lambda: None),
)
fault("rename-copies", "rename/from_file", rename_file=Memory.copy_file)
fault("rename-keeps-target", "rename/replaces_the_target", rename_file=rename_unless_taken)
fault("self-copy-empties", "copy/onto_itself", copy_file=copy_by_truncating)
fault(
    "copy-is-a-link",
    "copy/the_two_names_are_independent",
    LocalFilesystem,
    copy_file=lambda _, source, target: os.link(source, target),
)
fault(
    "dir-rename-loses-files",
    "rename/a_directory_moves_whole_and_alone",
    rename_dir=lambda f, source, target: (f._unlink(source), f.create_dir(target)),
)


# Conditions.
def ignoring_its_condition(operation):
    return {
        operation: lambda self, *paths, condition=None: getattr(Memory, operation)(self, *paths)
    }


def stat_with_a_version(self, path):
    found = Memory.stat(self, path)
    return found if found.is_directory else replace(found, version=self._file(path).content.hex())


for operation in ("open_write", "copy_file", "rename_file", "delete_file"):
    for kind in ("unchanged",) if operation == "delete_file" else ("absent", "unchanged"):
        fault(
            f"{operation.replace('_', '-')}-ignores-{kind}",
            f"condition/{operation}_if_{kind}",
            stat=stat_with_a_version,
            **ignoring_its_condition(operation),
        )
fault(
    "copies-any-version",
    "condition/copy_file_copies_only_the_version_that_it_is_given",
    stat=stat_with_a_version,
    copy_file=lambda self, source, target, content_of=None: Memory.copy_file(self, source, target),
)


def open_padded(self, path, prefetch_bytes=0):
    file = Memory.open_read(self, path)
    file.leading_bytes = bytes(self._file(path).content[:prefetch_bytes]).ljust(prefetch_bytes)
    return file


fault("pads-its-prefetch", "read/prefetched_bytes_are_the_start_of_the_file", open_read=open_padded)

# Capabilities.
fault("no-rename", "rename/from_file", rename_file=raising(tfio.UnimplementedError("no")))
fault("no-append", "append/file", open_append=raising(NotImplementedError()))
fault(
    "append-undeclared",
    "capabilities/append_is_as_declared",
    capabilities=IN_MEMORY - {Capability.APPEND},
)
fault(
    "parents-undeclared",
    "write/no_parent",
    capabilities=IN_MEMORY - {Capability.IMPLICIT_PARENTS},
)
fault("parents-not-kept", "write/no_parent", LocalFilesystem, {*ON_DISK, "implicit_parents"})
fault("not-shared", "fork/both_sides_write", capabilities=IN_MEMORY - {Capability.PROCESS_LOCAL})
fault(
    "not-atomic",
    "abort/nothing_shows_before_close",
    LocalFilesystem,
    open_write=lambda _, path: InPlaceWriter(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)),
)


# Forks, hangs and crashes.
class SeeksUnderALock(LocalFile):
    def read_into(self, offset, buffer):
        with thread_lock("seek"):
            os.lseek(self._descriptor, offset, os.SEEK_SET)
            return os.readv(self._descriptor, [buffer])


def stat_on_a_thread(self, path):
    if "jobs" not in vars(self):
        self.jobs = queue.Queue()
        threading.Thread(target=lambda: [job() for job in iter(self.jobs.get, None)]).start()
    done = threading.Event()
    self.jobs.put(done.set)
    done.wait()
    return Memory.stat(self, path)


fault(
    "offset-shared-by-fork",
    "fork/both_sides_share_an_open_reader",
    LocalFilesystem,
    open_read=lambda _, path: SeeksUnderALock(path),
)
add("thread-lost-in-fork", Memory, stat=stat_on_a_thread)
add("hangs", LocalFilesystem, open_read=lambda *_: time.sleep(3600))
add("crashes", LocalFilesystem, open_append=lambda *_: ctypes.string_at(0))
add("exits", LocalFilesystem, delete_tree=lambda *_: os._exit(0))
add("greedy", Memory, open_read=lambda *_: (b"x" * (200 << 20), time.sleep(3600)))
reads = itertools.count(1)
add(
    "third-read-fails",
    Memory,
    open_read=reader_with(size=lambda f: len(f.content) + (next(reads) == 3)),
)
add("never-deletes", LocalFilesystem, delete_file=lambda *_: None, delete_tree=lambda *_: None)
add("chatty", Memory, open_read=raising(OSError("\x1b[2J<&> https://u:hunter2@h/")))


# Sizes beyond the usual.
def flip_past_32_mib(file, offset, buffer):
    count = read(file, offset, buffer)
    if offset <= (at := (32 << 20) + 1000) < offset + count:
        buffer[at - offset] ^= 1
    return count


def whole_pages_of_5000(self, path):
    entries = listing(self, path)
    return entries[: len(entries) // 5000 * 5000 or None]


add("wrong-past-32-mib", Memory, open_read=reader(read_into=flip_past_32_mib))
add("drops-last-page", Memory, list_dir=whole_pages_of_5000, delete_tree=Memory._unlink)


# Races.
def race_fault(name, case, base=Memory, **operations):
    fault(name, case, base, RACES | (IN_MEMORY if base is Memory else ON_DISK), **operations)


def rename_after_deleting(self, source, target):
    if source != target and self._file(source) and self._replaced_file(target):
        self.delete_file(target)
    Memory.rename_file(self, source, target)


def rename_in_place(self, source, target):
    with open(source, "rb") as old, open(target, "wb", buffering=0) as new:
        new.write(old.read())
    os.unlink(source)


def rename_through_limbo(self, source, target):
    os.rename(source, source + ".limbo")
    os.rename(source + ".limbo", target)


def rename_by_copying(self, source, target):
    Memory.copy_file(self, source, target)
    with contextlib.suppress(FileNotFoundError):
        self.delete_file(source)


def rename_each_file(self, source, target):
    for entry in self.list_dir(source):
        self.rename_file(f"{source}/{entry.name}", f"{target}/{entry.name}")
    self.delete_dir(source)


def checking_then_writing(lock=contextlib.nullcontext):
    def open_exclusive(self, path):
        def commit(content, _):
            with lock():
                if find_file(self, path):
                    raise FileExistsError(path)
                store(self, path, content)

        return MemoryWriter(commit, 0)

    return open_exclusive


def reading_then_writing(lock=contextlib.nullcontext):
    def open_append(self, path):
        def commit(content, _):
            with lock():
                old = find_file(self, path) and bytes(self.open_region(path).data())
                store(self, path, (old or b"") + content)

        return MemoryWriter(commit, 0)

    return open_append


def appending(change):
    """`change(append, data)` adds the data; other writers are at work meanwhile."""

    def open_append(self, path):
        file = LocalFilesystem.open_append(self, path)
        file.append = lambda data: change(lambda part: InPlaceWriter.append(file, part), data)
        return file

    return open_append


def append_and_complain(append, data):
    append(data)
    if b"rival 1" in bytes(data):
        raise tfio.AbortedError("another writer came first")


ONE_STEP, ONE_MOVER = "race/rename_is_one_step", "race/rename_has_one_winner"
ONE_CREATOR, NO_LOSS = "race/exclusive_create_has_one_winner", "race/append_loses_nothing"
Disk = LocalFilesystem
race_fault("rename-deletes-first", ONE_STEP, rename_file=rename_after_deleting)
race_fault("rename-in-place", ONE_STEP, Disk, rename_file=rename_in_place)
race_fault("rename-through-limbo", ONE_STEP, Disk, rename_file=rename_through_limbo)
race_fault("rename-dir-by-files", ONE_STEP, rename_dir=rename_each_file)
race_fault("rename-by-copying", ONE_MOVER, rename_file=rename_by_copying)
race_fault("checks-then-writes", ONE_CREATOR, open_exclusive=checking_then_writing())
race_fault(
    "exclusive-in-one-process",
    ONE_CREATOR,
    Disk,
    open_exclusive=checking_then_writing(thread_lock),
)
race_fault("append-rewrites", NO_LOSS, open_append=reading_then_writing())
race_fault("append-in-one-process", NO_LOSS, Disk, open_append=reading_then_writing(thread_lock))
race_fault(
    "append-torn", NO_LOSS, Disk, open_append=appending(lambda f, d: (f(d[:999]), f(d[999:])))
)
race_fault("append-loser-stays", NO_LOSS, Disk, open_append=appending(append_and_complain))


class LockingWriter(InPlaceWriter):
    """Keeps other appenders waiting for as long as it is open."""

    def __init__(self, path):
        super().__init__(os.open(path, os.O_WRONLY | os.O_CREAT))
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        self._position = os.lseek(self._descriptor, 0, os.SEEK_END)


add("sound-races", Memory, IN_MEMORY | RACES)
add("sound-locking", Disk, ON_DISK | RACES | {"remote"}, open_append=lambda _, p: LockingWriter(p))
add("races-undeclared", Memory, rename_file=rename_after_deleting)
add("rename-hangs", Disk, ON_DISK | RACES, rename_file=lambda *_: time.sleep(3600))
add(
    "rival-crashes",
    Disk,
    ON_DISK | RACES,
    rename_file=lambda _, a, b: ctypes.string_at(0) if "processes" in a else os.rename(a, b),
)


# Denials and outages.
def check_access(path):
    """Names with "secret" are denied, and the store is cut off while the file $CUT exists."""
    if "secret" in path:
        raise PermissionError("access is denied")
    if os.path.exists(os.environ.get("CUT", "")):
        raise ConnectionRefusedError("connection refused")


class Guarded(Memory):
    def _node(self, path):
        check_access(path)
        return super()._node(path)

    def _put(self, path, node):
        check_access(path)
        super()._put(path, node)


def mistaking(error, operation, answer):
    def mistaken(self, *paths):
        try:
            return getattr(Guarded, operation)(self, *paths)
        except error:
            return answer()

    return {operation: mistaken}


def close_quietly(file):
    with contextlib.suppress(OSError):
        MemoryWriter.sync(file)


def open_unchecked(self, path):
    file = MemoryWriter(lambda content, _: store(self, path, content), 0)
    file.close = lambda: close_quietly(file)
    return file


def store(filesystem, path, content):
    file = (Memory if isinstance(filesystem, Memory) else Disk).open_write(filesystem, path)
    file.append(content)
    file.close()


def wrapping_its_errors(self, path):
    try:
        return Guarded.stat(self, path)
    except ConnectionError:
        raise RuntimeError("the client gave up")  # noqa: B904


ABSENT = raising(FileNotFoundError("no such key"))
add("guarded", Guarded)
add("wraps-errors", Guarded, stat=wrapping_its_errors)
add("outage-is-absent", Guarded, **mistaking(ConnectionError, "stat", ABSENT))
add("outage-is-none", Guarded, **mistaking(ConnectionError, "open_read", ABSENT))
add("outage-is-empty", Guarded, **mistaking(ConnectionError, "list_dir", list))
add("outage-crashes", Guarded, **mistaking(ConnectionError, "stat", lambda: ctypes.string_at(0)))
add("denial-is-absent", Guarded, **mistaking(PermissionError, "open_read", ABSENT))
add("close-swallows", Guarded, open_write=writer(close=close_quietly))
add("close-swallows-denial", Guarded, open_write=open_unchecked)


# Read-only.
def read_only(name, **operations):
    writes = ("open_write", "open_append", "create_dir", "delete_file")
    refusals = {operation: getattr(Filesystem, operation) for operation in writes}
    add(name, LocalFilesystem, {Capability.LIST}, **refusals | operations)


read_only("sound-read-only")
read_only("read-only-short", list_dir=lambda f, p: list(LocalFilesystem.list_dir(f, p))[1:])
add("writes-undeclared", LocalFilesystem, {Capability.LIST})

plugin = Plugin("faults", SCHEMES)
