"""Putting a new V2 checkpoint at a prefix, so that readers find the old one or the new one.

A shard's name holds the number of shards. Each save takes a higher number than the last, so it
never touches the old shards, and a delete that arrives late names a file that nobody wants. One
compare-and-swap of the index switches over. Readers open only the shards that the index uses.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import re
from collections.abc import Callable, Iterator

from tfio.core.defaults import ABSENT, ignoring
from tfio.core.errors import (
    AbortedError,
    AlreadyExistsError,
    Code,
    DataLossError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnimplementedError,
)
from tfio.core.interface import Capability, Stat
from tfio.core.location import resolve
from tfio.core.uri import basename, join, parent
from tfio.formats import bundle, limits
from tfio.io import files
from tfio.io.runtime.cleanup import clean_up
from tfio.io.runtime.context import clock
from tfio.io.runtime.pool import run_all, run_together
from tfio.io.write.overlap import Overlap
from tfio.io.write.writer import Writer, compare_and_swap
from tfio.tensors.probes import Probes
from tfio.writing import claims, lock, switch
from tfio.writing.save_values import TensorBytes
from tfio.writing.shards import ParallelShards, append

_log = logging.getLogger(__name__)
_OWN_SUFFIX = re.compile(
    r"\.data-\d{5}-(?:(?:of|claim)-(\d{5})(?:\.[0-9a-f]{16})?|[0-9a-f]{16}\.tmp)"
)
_STAGED_SHARD = re.compile(r"-of-(\d{5})\.[0-9a-f]{16}\.tfio-tmp\Z")
_CLAIM = ".data-00000-claim-"  # It sorts first, so a listing misses it or the shard, never both.
# Files that no marker covers are from a write that was killed, or from one that is still running.
ABANDONED_SECONDS = 24 * 3600
RACE = "another writer is saving to this prefix, and this save is not in place"


class Replacement:
    """One save: `shard_names`, `writing` the shards, then `commit`, or `abandon` after an error."""

    def __init__(self, prefix: str, overwrite: bool | None) -> None:
        self._prefix = prefix
        self._index_uri = prefix + bundle.INDEX_SUFFIX
        self._mount = resolve(prefix).mount
        self._created: list[str] = []
        self._overlap = Overlap(prefix)
        self._count = 0
        self._claim: str | None = None
        self._must_be_first = overwrite is False
        self._may_be_live = False
        self._folder = parent(self._index_uri)
        self._name = basename(self._index_uri).removesuffix(bundle.INDEX_SUFFIX)
        self._old_version: Stat | None = None
        self._old_index: bytes | None = None
        self._old_count = 0
        self._old_shards: set[int] = set()
        self._found: dict[str, tuple[int, Stat]] = {}  # each shard, with the count in its name
        self._staged_counts: set[int] = set()  # of shards that a copy is about to move here
        self._listed = False
        self._counts: dict[str, int] = {}  # of the shards that were listed
        looks = [lambda: switch.finish_pending(self._folder), self._find_old_index, self._list]
        if run_together(*looks)[0]:
            run_together(*looks[1:])
        if self._old_version:
            self._refuse_to_replace(overwrite)
        # The index's version comes first: if its content or a shard is newer, the commit fails.
        run_together(self._read_old_index, lambda: self._found.update(_look_up(self._counts)))
        if count := self._old_count:  # The listing may be refused, or older than the index.
            old = {bundle.shard_name(prefix, shard, count) for shard in self._old_shards}
            self._found |= _look_up(dict.fromkeys(sorted(old - self._found.keys()), count))
        prepare_folder(self._folder)
        self._abandoned = {uri for uri, (_, stat) in self._found.items() if _is_abandoned(stat)}

    def _refuse_to_replace(self, overwrite: bool | None) -> None:
        if overwrite is False:
            raise AlreadyExistsError("a checkpoint is already here", self._prefix)
        if overwrite is None and not self._mount.has(Capability.ATOMIC_WRITES):
            raise AlreadyExistsError(
                "a checkpoint is already here, and on this scheme a failed save would destroy it;"
                " pass overwrite=True to take that risk",
                self._prefix,
            )

    def _find_old_index(self) -> None:
        # If the store refuses to say, the index is created exclusively, which replaces nothing.
        self._old_version = files.stat_if_visible(self._index_uri)

    def _read_old_index(self) -> None:
        self._old_index = self._index() if self._old_version else None
        old = _decode(self._old_index)
        self._old_count = old.num_shards if old else 0
        self._old_shards = bundle.used_shards(old.entries) if old else set()

    def _list(self) -> None:
        """Find the shards at the prefix. A temporary one has the count 0."""
        with ignoring(*ABSENT, Code.PERMISSION_DENIED, Code.UNIMPLEMENTED):
            names = []
            with ignoring(Code.NOT_FOUND):
                names = [entry.name for entry in files.entries(self._folder, self._name + ".data-")]
            self._listed, self._counts = True, {}
            for name in names:
                if match := _OWN_SUFFIX.fullmatch(name, len(self._name)):
                    self._counts[join(self._folder, name)] = int(match[1] or 0)
                elif match := _STAGED_SHARD.search(name):
                    self._staged_counts.add(int(match[1]))

    def shard_names(self, needed: int) -> list[str]:
        """The names of this save's shards, under a number that the prefix has not had."""
        after_old = max(needed, self._old_count + 1)
        # Abandoned shards are about to be deleted, so pass their numbers too, if there is room.
        start = max([after_old, *(self._found[uri][0] + 1 for uri in self._abandoned)])
        taken = {self._old_count, *(count for count, _ in self._found.values())}
        taken |= self._staged_counts
        end = limits.SHARDS + 1
        for count in itertools.chain(range(start, end), range(after_old, end), range(needed, end)):
            names = [bundle.shard_name(self._prefix, shard, count) for shard in range(needed)]
            if count not in taken and (self._listed or not Probes().get(names[0])):
                if step := self._numbers_to_pass(count):
                    taken.update(range(count, count + step))
                    continue
                self._count = count
                return names
        raise InvalidArgumentError(f"{needed:,} shards are too many", self._prefix)

    def _numbers_to_pass(self, count: int) -> int:
        """0 if the number is this save's. Creating the first shard decides that, if it can."""
        if not (self._listed and claims.is_needed(self._prefix)):
            return 0
        name = self._name
        self._claim = claims.write(f"{self._prefix}{_CLAIM}{count:05}")
        own, same = basename(self._claim), []
        for other in claims.listed_with(self._claim, f"{name}.data-"):
            uri = join(self._folder, other)
            is_rival = other != own and other.startswith(name + _CLAIM)
            if is_rival and self._must_be_first and uri not in self._abandoned:
                raise AbortedError(f"{RACE}; if none is running, remove this file", uri)
            if (match := _OWN_SUFFIX.fullmatch(other, len(name))) and int(match[1] or 0) == count:
                same.append(other)
        if same == [own]:
            return 0
        self.release()
        return 1 + same.index(own)

    def release(self) -> None:
        """Give up the claim on the number, if this scheme needed one."""
        if claim := self._claim:
            self._claim = None
            with contextlib.suppress(NotFoundError, PermissionDeniedError):
                files.remove(claim)

    @property
    def num_shards(self) -> int:
        return self._count

    def temporary_name(self, shard: int) -> str:
        return f"{self._prefix}.data-{shard:05}-{clock().token(8)}.tmp"

    @contextlib.contextmanager
    def writing(
        self, limit: int | None, *, copies: bool
    ) -> Iterator[Callable[[str, Iterator[TensorBytes]], None]]:
        """A function to call with each shard's name and bytes. All are stored when the block ends.

        `limit` is the usual size of a shard, or None if there is just one.
        """
        if limit is None or not self._mount.has(Capability.REMOTE):
            yield self._create
            return
        with self._overlap:
            yield ParallelShards(self.creating, self._overlap, limit, copies=copies).write

    def _create(self, uri: str, parts: Iterator[TensorBytes]) -> None:
        with self.creating(uri) as writer:
            for part in parts:
                append(writer, part)
                del part  # before the next one is made

    @contextlib.contextmanager
    def creating(self, uri: str) -> Iterator[Writer]:
        """Write one of this save's shards."""
        with contextlib.suppress(AlreadyExistsError):
            with Writer(uri, "x", is_new=self._listed) as writer:
                yield writer
            self.created(uri)
            return
        _require_readable(uri)
        raise AbortedError(RACE, uri)

    def created(self, uri: str) -> None:
        """Note a shard that the caller has created exclusively."""
        self._created.append(uri)

    def name_shards(self, temporaries: list[str]) -> None:
        """Rename the shards that were written before their number was known."""
        names = self.shard_names(len(temporaries))
        # Each name is created first, as some stores can't rename exclusively.
        self._create(names[0], iter(()))

        def move(shard: int) -> None:
            if shard:
                self._create(names[shard], iter(()))
            source, target = resolve(temporaries[shard]), resolve(names[shard])
            empty = files.stat_version(target.uri)
            if not empty or empty.size:  # A copy has taken the name.
                raise AbortedError(RACE, target.uri)
            files.rename_file(source, target, replaces=empty)
            self._created.remove(temporaries[shard])

        run_all(move, range(len(names)), None if self._mount.has(Capability.REMOTE) else 1)

    def commit(self, index: bytes) -> None:
        # Some plugins have no preconditions, or no versions.
        checks = run_together(
            lambda: self._is_complete(may_read=self._old_version is not None),
            lambda: not self._old_version or self._index() == self._old_index,
        )
        if not all(checks):
            raise AbortedError(RACE, self._prefix)
        self._may_be_live = True
        is_swapped = compare_and_swap(self._index_uri, self._old_version, index)
        # If the index is there all the same, it was stored and the reply lost.
        if not is_swapped and (current := self._index()) != index:
            if current is None:
                _require_readable(self._index_uri)
            self._may_be_live = False
            raise AbortedError(RACE, self._prefix)
        clean_up(self._prefix, self.release)
        if self._abandoned and not self._has_no_rival(index):
            self._abandoned = set()
        run_all(self._remove_if_obsolete, self._found)
        is_complete, _ = run_together(lambda: self._is_complete(may_read=True), self._settle_copy)
        if not is_complete and self._index() == index:
            raise AbortedError("its shards were removed or moved during the save", self._prefix)

    def _has_no_rival(self, index: bytes) -> bool:
        """A copy may be going on from abandoned shards. It locks and then looks at the index, and
        this save has written the index and now looks at the lock, so one sees the other."""
        with contextlib.suppress(Error):  # The checkpoint is saved, and the shards can wait.
            lock.clear(self._folder, if_naming=[basename(self._index_uri)])
            return self._index() == index
        return False

    def _settle_copy(self) -> None:
        """Stop or finish a copy that saw no index, and may be replacing this save's shards."""
        with contextlib.suppress(Error):  # The checkpoint is saved.
            if not self._old_version:
                lock.clear_rival(self._folder, self._created)

    def _is_complete(self, *, may_read: bool) -> bool:
        """For a writer that may read, a refusal is how some stores say that a shard is gone."""

        def is_there(uri: str) -> bool:
            with contextlib.suppress(PermissionDeniedError):
                return files.exists(uri)
            return not may_read

        return all(run_all(is_there, self._created))

    def _remove_if_obsolete(self, uri: str) -> None:
        count, stat = self._found[uri]
        spent = uri in self._abandoned or (0 < count < self._count and not stat.size)
        try:
            if spent or 0 < count == self._old_count:
                files.remove_version(uri, stat)
        except Error as error:
            _log.warning("the checkpoint is saved, but an old shard remains: %r", str(error))

    def abandon(self) -> None:
        """Remove what this save wrote, unless its index may have arrived."""

        def discard_all() -> None:
            stored = set(self._created)
            self._discard(stored)
            self._overlap.join()  # After Ctrl-C, some shards are still under way.
            self._discard(set(self._created) - stored)
            self.release()

        if not self._may_be_live:
            clean_up(self._prefix, discard_all)

    def _discard(self, uris: set[str]) -> None:
        if not (found := _look_up(dict.fromkeys(sorted(uris), self._count))):
            return
        # A copy may have put its own shards under these names. If so, its index is there by now.
        switch.finish_pending(self._folder)
        live = index.num_shards if (index := _decode(self._index())) else 0
        # The next save would take this number if it looked free, and our deletes may arrive late.
        reserves = self._mount.has(Capability.REMOTE) and live < self._count

        def discard(uri: str) -> None:
            _, stat = found[uri]
            if reserves and uri == bundle.shard_name(self._prefix, 0, self._count):
                if stat.size:
                    Writer(uri, replaces=stat).close()
            elif live != self._count or not bundle.SHARD_SUFFIX.search(uri):
                files.remove_version(uri, stat)

        run_all(discard, found)

    def _index(self) -> bytes | None:
        found = Probes().get(self._index_uri)
        return found.read(0, limits.INDEX_BYTES + 1) if found else None


def prepare_folder(folder: str) -> None:
    """Create the folder, if the scheme needs it before a file can be written there."""
    if not resolve(folder).mount.has(Capability.IMPLICIT_PARENTS):
        files.makedirs(folder)


def _look_up(counts: dict[str, int]) -> dict[str, tuple[int, Stat]]:
    stats = zip(counts, run_all(files.stat_if_visible, counts), strict=True)
    return {uri: (counts[uri], stat) for uri, stat in stats if stat}


def _require_readable(uri: str) -> None:
    """A name that is taken and can't be read is an earlier save's, as likely as a rival's."""
    probes = Probes()
    probes.ask(uri)
    probes.raise_refusal()


def _is_abandoned(stat: Stat) -> bool:
    return 0 < stat.mtime_ns < (clock().time() - ABANDONED_SECONDS) * 1e9


def _decode(index: bytes | None) -> bundle.Index | None:
    with contextlib.suppress(DataLossError, UnimplementedError):
        return bundle.decode_index(index or b"")
    return None  # its shards stay, as those of a killed save do
