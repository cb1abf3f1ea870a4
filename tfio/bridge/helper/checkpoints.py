"""Commits TensorFlow's checkpoints as `save_checkpoint` does, so that none is ever half replaced.

Each of TensorFlow's two ops makes a fixed series of calls, all from one thread:

    save   write T.data-00000-of-00001.tempstate1, rename it to drop the suffix,
           write T.index.tempstate2, rename it likewise
    merge  for each part T: look up T.index, and read it
           rename each T.data-* to P.data-*, write P.index, delete each T.index

The renames are only noted. The data is stored under a fresh name, and the last step commits an
index that points there. If a thread strays from its series, the files are first put where it
believes them to be, so a program that merely uses such names sees an ordinary filesystem.
"""

from __future__ import annotations

import contextlib
import io
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from tfio.bridge.helper import bundles
from tfio.bridge.helper.bundles import Bundle
from tfio.bridge.helper.operations import (
    CALLER,
    OpenReader,
    OpenWriter,
    Operations,
    Wrapper,
)
from tfio.bridge.helper.wire import Op, Reply
from tfio.core.errors import AbortedError, AlreadyExistsError, Error
from tfio.core.interface import Capability
from tfio.core.location import resolve
from tfio.formats.bundle import INDEX_SUFFIX, SHARD_SUFFIX, shard_name
from tfio.io import files
from tfio.io.write.writer import Mode, Writer
from tfio.writing.replacement import RACE

_DATA = re.compile(r"(.+)\.data-00000-of-00001\.tempstate\d+", re.DOTALL)
_INDEX = re.compile(r"(.+)\.index\.tempstate\d+", re.DOTALL)
_log = logging.getLogger("tfio")


@dataclass
class _Save:
    """A thread's progress through the save op, with the names that it believes its files have."""

    bundle: Bundle
    data_uri: str
    index_uri: str | None = None

    def settle(self) -> None:
        self.bundle.move_to(self.data_uri, self.index_uri)


@dataclass
class _Merge:
    """A thread's progress through what may be the merge op."""

    only_part: _Save | None = None
    opened: list[str] = field(default_factory=list)  # prefixes
    renames: dict[str, str] = field(default_factory=dict)  # source by target
    prefix: str | None = None
    unstored_index: str | None = None  # The only part's, once it is committed.

    def settle(self) -> None:
        if self.only_part:
            self.only_part.settle()
        for target, source in self.renames.items():  # Never over a shard that an index names.
            files.rename_file(resolve(source), resolve(target), exclusive=True)


@dataclass
class _Part:
    """One of several, as this process last stored it. Without `data_uri` it may not be merged."""

    data_uri: str | None
    thread: int
    is_contended: bool


class Checkpoints(Wrapper):
    def __init__(self, inner: Operations) -> None:
        super().__init__(inner)
        self._threads: dict[int, _Save | _Merge] = {}
        self._only_parts: dict[str, _Save] = {}  # By prefix. They wait here for their merge.
        self._parts: dict[str, _Part] = {}

    @property
    def _state(self) -> _Save | _Merge | None:
        return self._threads.get(CALLER.get())

    def open_write(self, uri: str, mode: Mode) -> OpenWriter:
        state, thread = self._state, CALLER.get()
        if isinstance(state, _Save) and mode == "w" and _is_next_index(state, uri):
            return _IndexWriter(partial(_keep_index, state, uri))
        if isinstance(state, _Merge) and mode == "w" and uri == f"{state.prefix}{INDEX_SUFFIX}":
            del self._threads[thread]
            return _IndexWriter(partial(self._commit_merge, thread, state, uri))
        self._settle(uri)
        if mode == "w" and (data := _DATA.fullmatch(uri)):
            save = _Save(Bundle(data[1]), uri)
            return _DataWriter(save.bundle, partial(self._begin_save, thread, save))
        return self.inner.open_write(uri, mode)

    def transfer(self, source: str, target: str, *, move: bool) -> None:
        state = self._state
        if move and isinstance(state, _Save) and self._continue_save(state, source, target):
            return
        if move and isinstance(state, _Merge) and _continue_merge(state, source, target):
            return
        self._settle(source, target)
        self.inner.transfer(source, target, move=move)

    def look_up(self, op: Op, uri: str) -> Reply:
        if op is not Op.EXISTS or not uri.endswith(INDEX_SUFFIX):
            self._settle(uri)
            return self.inner.look_up(op, uri)
        state = self._state
        if not isinstance(state, _Merge) or state.prefix or not state.opened:
            self._settle()
            state = self._threads[CALLER.get()] = _Merge()
        if not state.only_part:
            state.only_part = self._only_parts.pop(uri.removesuffix(INDEX_SUFFIX), None)
        if state.only_part and state.only_part.index_uri == uri:
            return Reply()
        self._settle_only_parts(uri)
        return self.inner.look_up(op, uri)

    def open_read(self, uri: str) -> OpenReader:
        state, prefix = self._state, uri.removesuffix(INDEX_SUFFIX)
        if not isinstance(state, _Merge) or state.prefix or prefix == uri:
            self._settle(uri)
            return self.inner.open_read(uri)
        state.opened.append(prefix)
        if state.only_part and state.only_part.index_uri == uri:
            return _IndexReader(state.only_part.bundle.index)
        self._settle_only_parts(uri)
        return self.inner.open_read(uri)

    def create_dir(self, uri: str, *, parents: bool) -> None:
        self._settle()
        # A bucket needs no marker for a folder that has a new shard.
        has_shard = any(
            save.bundle.data_uri.rpartition("/")[0] == uri
            for save in list(self._only_parts.values())
        )
        if not (has_shard and resolve(uri).mount.has(Capability.IMPLICIT_PARENTS)):
            self.inner.create_dir(uri, parents=parents)

    def delete(self, op: Op, uri: str) -> None:
        state = self._state
        if isinstance(state, _Merge) and uri == state.unstored_index:
            del self._threads[CALLER.get()]
            return
        self._settle(uri)
        self.inner.delete(op, uri)

    def finish(self) -> None:
        for states in (self._threads, self._only_parts):
            while states:
                _put_in_place(states.popitem()[1])
        self.inner.finish()

    def _begin_save(self, thread: int, save: _Save) -> None:
        if earlier := self._threads.pop(thread, None):
            _put_in_place(earlier)
        self._threads[thread] = save

    def _continue_save(self, save: _Save, source: str, target: str) -> bool:
        bundle = save.bundle
        if (source, target) == (save.data_uri, shard_name(bundle.prefix, 0, 1)):
            save.data_uri = target
            return True
        if (source, target) != (save.index_uri, bundle.prefix + INDEX_SUFFIX):
            return False
        del self._threads[CALLER.get()]
        save.index_uri = target
        if bundle.is_only_part:
            if earlier := self._only_parts.pop(bundle.prefix, None):
                earlier.bundle.abandon()
            self._only_parts[bundle.prefix] = save
            return True
        with _abandoning_on_failure(bundle):
            bundle.commit()
        if not bundle.target:
            other = self._parts.get(bundle.prefix)
            is_contended = bool(other and other.data_uri and other.thread != CALLER.get())
            self._parts[bundle.prefix] = _Part(bundle.data_uri, CALLER.get(), is_contended)
        return True

    def _commit_merge(self, thread: int, merge: _Merge, uri: str, index: bytes) -> None:
        prefix, only = uri.removesuffix(INDEX_SUFFIX), merge.only_part
        shards = [merge.renames[target] for target in sorted(merge.renames)]
        if only and shards == [only.data_uri] and only.bundle.is_for(prefix):
            only.bundle.index = index
            with _abandoning_on_failure(only.bundle):
                only.bundle.commit()
            self._threads[thread] = _Merge(prefix=prefix, unstored_index=only.index_uri)
            return
        if only:
            only.settle()
        self._require_own_parts(merge.opened, shards, prefix)
        bundles.merge(prefix, shards, index)
        for part in merge.opened:
            self._parts.pop(part, None)

    def _require_own_parts(self, prefixes: list[str], shards: list[str], target: str) -> None:
        """Savers to one prefix use the same names for parts, and may replace each other's."""
        own = [part for prefix in prefixes if (part := self._parts.get(prefix))]
        stored = [(self._parts.get(SHARD_SUFFIX.sub("", shard)), shard) for shard in shards]
        is_replaced = any(part and part.data_uri != shard for part, shard in stored)
        is_mixed = any(part.is_contended for part in own) and len({p.thread for p in own}) > 1
        if is_replaced or is_mixed:
            for part in own:
                part.data_uri = None
            raise AbortedError(RACE, target)

    def _settle(self, *uris: str) -> None:
        """Before a call that belongs to neither op: make the store look as its caller expects."""
        if state := self._threads.pop(CALLER.get(), None):
            _put_in_place(state)
        self._settle_only_parts(*uris)

    def _settle_only_parts(self, *uris: str) -> None:
        for prefix in list(self._only_parts):
            is_touched = any(uri.startswith(prefix) for uri in uris)
            if is_touched and (save := self._only_parts.pop(prefix, None)):
                _put_in_place(save)


def _put_in_place(state: _Save | _Merge) -> None:
    """A failure does not concern the call that happens to come next, so it is only logged."""
    try:
        state.settle()
    except Error as error:
        _log.error("a file of an unfinished save was not put in place: %r", str(error))


def _is_next_index(save: _Save, uri: str) -> bool:
    index, prefix = _INDEX.fullmatch(uri), save.bundle.prefix
    is_renamed = save.data_uri == shard_name(prefix, 0, 1)
    return bool(index and index[1] == prefix and is_renamed and not save.index_uri)


def _keep_index(save: _Save, uri: str, index: bytes) -> None:
    save.index_uri, save.bundle.index = uri, index


def _continue_merge(merge: _Merge, source: str, target: str) -> bool:
    part, prefix = SHARD_SUFFIX.sub("", source), SHARD_SUFFIX.sub("", target)
    if part == source or part not in merge.opened or prefix in (target, part):
        return False
    if merge.prefix not in (None, prefix):
        return False
    merge.prefix, merge.renames[target] = prefix, source
    return True


@contextlib.contextmanager
def _abandoning_on_failure(bundle: Bundle) -> Iterator[None]:
    try:
        yield
    except BaseException:
        bundle.abandon()
        raise


class _DataWriter:
    def __init__(self, bundle: Bundle, on_close: Callable[[], None]) -> None:
        self._bundle, self._on_close = bundle, on_close
        with self._failing():
            self._writer = Writer(bundle.data_uri, "x", is_new=True)
        self.tell, self.flush = self._writer.tell, self._writer.flush
        self.sync = self.flush  # A sync would publish the file.

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        with _abandoning_on_failure(self._bundle):
            try:
                yield
            except AlreadyExistsError as error:
                raise AbortedError(RACE, self._bundle.data_uri) from error

    def append(self, data: memoryview) -> None:
        with self._failing():
            self._writer.append(data)

    def close(self) -> None:
        with self._failing():
            self._writer.close()
        if self._bundle.target:
            self._bundle.target.created(self._bundle.data_uri)
        self._on_close()

    def abort(self) -> None:
        self._writer.abort()
        self._bundle.abandon()


class _IndexWriter:
    """Gathers an index in memory."""

    def __init__(self, on_close: Callable[[bytes], None]) -> None:
        self._content, self._on_close = io.BytesIO(), on_close
        self.tell = self._content.tell
        self.flush = self.sync = self.abort = self._content.flush

    def append(self, data: memoryview) -> None:
        self._content.write(data)

    def close(self) -> None:
        self._on_close(self._content.getvalue())


class _IndexReader(OpenReader):
    def __init__(self, index: bytes) -> None:
        self._index = memoryview(index)

    def identity(self) -> tuple[int, str | None]:
        return len(self._index), None

    def measure(self) -> int:
        return len(self._index)

    def views(self, offset: int, size: int) -> Iterator[memoryview]:
        if piece := self._index[offset : offset + size]:
            yield piece
