"""Where the files of TensorFlow's checkpoints ("bundles") really go. See checkpoints.py."""

from __future__ import annotations

import re
import secrets

from tfio.core import uri as uris
from tfio.core.defaults import ignoring
from tfio.core.errors import AbortedError, AlreadyExistsError, Code, NotFoundError
from tfio.core.location import resolve
from tfio.formats import limits, messages, table
from tfio.formats.bundle import INDEX_SUFFIX, SHARD_SUFFIX, shard_name
from tfio.io import files
from tfio.io.runtime.cleanup import clean_up
from tfio.io.runtime.pool import run_all
from tfio.io.write.writer import Writer
from tfio.tensors.layouts import journal
from tfio.writing.replacement import RACE, Replacement
from tfio.writing.switch import remove_all

# A sharded save writes each part as a checkpoint of its own, and then merges them.
_PART = re.compile(r"((.+?)(?:\.|_temp(?:_[0-9a-f]+)?/)part-)\d{5}-of-(\d{5})", re.DOTALL)


def with_shard_count(index: bytes, count: int) -> bytes:
    """The index whose shards have `count` in their names."""
    values = table.decode(index)
    header = messages.parse("BundleHeader", values[b""])
    if header.num_shards == count:
        return index
    header.num_shards = count
    return table.encode((values | {b"": header.SerializeToString()}).items())


def _write(uri: str, content: bytes) -> None:
    with Writer(uri, is_new=journal.is_temporary(uri)) as writer:
        writer.append(content)


class Target:
    """A save to a prefix: shards under fresh names, and then one conditional write of the index.

    If the prefix is in a staging folder (see host/saves.py), only the index goes there.
    """

    def __init__(self, prefix: str, shards: int) -> None:
        self.prefix = prefix
        steps = prefix.split("/")
        final = "/".join(step for step in steps if not journal.STAGED.fullmatch(step))
        self._is_staged = final != prefix
        self._replacement = Replacement(final, overwrite=True)
        self.shard_uris = self._replacement.shard_names(shards)

    def created(self, uri: str) -> None:
        self._replacement.created(uri)

    def commit(self, index: bytes) -> None:
        index = with_shard_count(index, self._replacement.num_shards)
        if self._is_staged:
            _write(self.prefix + INDEX_SUFFIX, index)
            self.release()
        else:
            self._replacement.commit(index)

    def release(self) -> None:
        self._replacement.release()

    def abandon(self) -> None:
        self._replacement.abandon()


class Bundle:
    """One data file, as TensorFlow's save op writes it. It is stored at `data_uri` from the start.

    That is a fresh name at the final prefix, unless the file is one of several parts. Then another
    process may merge it, so it stays at the part's prefix. The shard count in its name is random
    there, which ties it to its own index while other savers use the same prefix.
    """

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        part = _PART.fullmatch(prefix)
        self._count = 10_000 + secrets.randbelow(limits.SHARDS - 10_000)
        self.target: Target | None = None
        if not part or int(part[3]) == 1:
            self.target = Target(part[2] if part else prefix, 1)
        self.data_uri = (
            self.target.shard_uris[0] if self.target else shard_name(prefix, 0, self._count)
        )
        self.index = b""

    @property
    def is_only_part(self) -> bool:
        return self.target is not None and not self.is_for(self.prefix)

    def is_for(self, prefix: str) -> bool:
        return self.target is not None and self.target.prefix == prefix

    def commit(self) -> None:
        """Store `index`, which completes a checkpoint or one of several parts."""
        if self.target:
            self.target.commit(self.index)
        else:
            _write(self.prefix + INDEX_SUFFIX, with_shard_count(self.index, self._count))

    def move_to(self, data_uri: str, index_uri: str | None) -> None:
        """Give up the shortcut, and put the files where TensorFlow believes them to be."""
        if data_uri != self.data_uri:
            may_be_live = self.is_for(SHARD_SUFFIX.sub("", data_uri))
            files.rename_file(resolve(self.data_uri), resolve(data_uri), exclusive=may_be_live)
        if self.target:
            self.target.release()
        if index_uri:
            _write(index_uri, self.index)

    def abandon(self) -> None:
        if self.target:
            self.target.abandon()
        else:
            clean_up(self.prefix, lambda: remove_all("", [self.data_uri]))


def merge(prefix: str, shards: list[str], index: bytes) -> None:
    """Make a checkpoint of these data files, which are copied to fresh names and then removed."""
    target = Target(prefix, len(shards))

    def copy(number: int) -> None:
        uri = target.shard_uris[number]
        try:
            files.transfer(shards[number], uri, lambda _: None, exclusive=True)
        except (AlreadyExistsError, NotFoundError) as error:
            raise AbortedError(RACE, prefix) from error
        target.created(uri)

    try:
        copy(0)  # The first name decides between savers that chose the same count.
        run_all(copy, range(1, len(shards)))
        target.commit(index)
    except BaseException:
        target.abandon()
        raise
    clean_up(prefix, lambda: remove_all("", {*shards, *_other_parts(shards[0])}))


def _other_parts(shard: str) -> list[str]:
    """The data files of parts beside this one, which include those of saves that were cut short."""
    with ignoring(Code.NOT_FOUND, Code.PERMISSION_DENIED, Code.UNIMPLEMENTED):
        if part := _PART.fullmatch(SHARD_SUFFIX.sub("", shard)):
            folder, _, start = part[1].rpartition("/")
            found = (uris.join(folder, entry.name) for entry in files.entries(folder, start))
            return [
                uri
                for uri in found
                if (suffix := SHARD_SUFFIX.search(uri)) and _PART.fullmatch(uri[: suffix.start()])
            ]
    return []
