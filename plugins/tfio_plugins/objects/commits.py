"""Writes and deletes that are harmless when they are repeated, or carried out late.

A request that timed out may have been done, or may still be done. So every request names the
version that it expects, and is sent again only if that version is still in place. Where a store
enforces no preconditions, a look just before the request stands in for them, and a write that must
not replace another holds a lock from that look until it has landed.
"""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Generic, TypeVar

import tfio
from tfio.plugin import MUST_BE_ABSENT, lock_by_listing, retry, run_all
from tfio_plugins.objects.features import Feature
from tfio_plugins.objects.probes import Outcome, Probes
from tfio_plugins.objects.records import (
    HIDDEN_PREFIX,
    Expect,
    Listed,
    Object,
    Write,
    is_overwrite,
    is_strict,
    same_write,
)
from tfio_plugins.objects.rights import Right, needing
from tfio_plugins.objects.store import CLEANUP_SECONDS, Store

T = TypeVar("T")
Condition = str | None
"""The version that a request expects, MUST_BE_ABSENT, or None for no precondition."""
_MOST_RACES = 100
_BATCH_DELETES = Feature("batch deletes")
_NAMES_A_CONDITION = "if-(none-)?match|condition"
_IN_DOUBT = "another writer changed it while a reply was lost, so this write may have been stored"


class Superseded(tfio.AbortedError):
    """The reply to an overwrite was lost, and another overwrite has landed since.

    Whether ours landed or not, the object is as if ours had come just before the other.
    """


class Declined(tfio.AbortedError):
    """A write was refused although its target is as expected, so the cause lies elsewhere."""


class _LockError(tfio.FailedPreconditionError):
    """Carries the lock's own `AbortedError` past `commit`, which would take it for a lost race."""


class _Attempts(Generic[T]):
    """One conditional request, with its retries."""

    def __init__(
        self,
        store: Store,
        key: str,
        expected: Object | None,
        send: Callable[[Condition], T],
        kind: str,
    ) -> None:
        self._store, self._key, self._expected, self._send = store, key, expected, send
        self._kind, self._probes = kind, Probes(store)
        self.looks_first = False
        self.is_strict = False  # Whether it must fail rather than replace another write.
        self.in_doubt = False  # Whether an attempt got no answer, and so may have been done.
        self.found: Object | None = None  # What a look showed in place of the expected version.

    def run(self, *, conditional: bool = True) -> T:
        condition = self._expected.version if self._expected else MUST_BE_ABSENT
        if self.is_strict:
            self._probes.wait(self._key, not condition, self._kind)
        return retry(lambda: self._attempt(condition if conditional else None), self._store.scope)

    def _attempt(self, condition: Condition) -> T:
        # On S3 equal bytes have equal ETags, so the precondition alone can miss a later write.
        if self.in_doubt or self.looks_first:
            self._check()
        try:
            if condition is None:
                return self._send(None)
            if not self._may_be_enforced():
                self._store.features.warn_unconditional()
                return self._send_unenforced()
            # A store can take one of the two conditions, or take them only on some requests.
            name = f"{'If-Match' if condition else 'If-None-Match'} on {self._kind}"
            return self._store.features.attempt(
                Feature(name, is_condition=True, named_by=_NAMES_A_CONDITION),
                lambda: self._send_conditional(condition),
                self._send_unenforced,
                otherwise=self._send_after_unexplained,
            )
        except (ConnectionError, TimeoutError):
            self.in_doubt = True
            raise

    def _may_be_enforced(self) -> bool:
        outcome = self._probes.known(self._expected is None, self._kind)
        return self._store.conditional_writes and outcome is Outcome.ENFORCED

    def _send_after_unexplained(self, refusal: tfio.Error) -> T:
        """After refusals that named nothing, a probe tells whether conditions are the cause."""
        if isinstance(refusal, tfio.UnimplementedError):
            self._probes.wait(self._key, self._expected is None, self._kind, force=True)
        if not self._may_be_enforced():
            self._store.features.warn_unconditional()
        elif self.is_strict:
            refusal.message += " (for a store without preconditions, set conditional_writes=False)"
            raise refusal
        return self._send_unenforced()

    def _send_unenforced(self) -> T:
        if not self.is_strict:
            return self._send_checked(None)
        try:
            with _locked(self._store, self._key):
                try:
                    self._require_expected()
                    return self._send(None)
                except tfio.AbortedError as error:
                    lost_race = error
        except tfio.AbortedError as error:
            raise _LockError(error.message) from error
        raise lost_race

    def _send_conditional(self, condition: str) -> T:
        bare = condition.strip('"')
        if bare == condition:
            return self._send(condition)
        # Ceph compares the quotes too. Another store might ignore a bare ETag, so that is tried
        # only once the refusal has proved false.
        features, quotes = self._store.features, Feature(f"quoted ETags on {self._kind}")
        if features.lacks(quotes):
            return self._send(bare)
        return features.attempt(
            quotes,
            lambda: self._send(condition),
            lambda: self._send_checked(bare),
            refusals=(tfio.AbortedError,),
        )

    def _send_checked(self, condition: Condition) -> T:
        self._check()
        return self._send(condition)

    def _check(self) -> None:
        with contextlib.suppress(tfio.PermissionDeniedError):
            self._require_expected()

    def _require_expected(self) -> None:
        found = self._store.identify(self._key)
        if not same_write(found, self._expected):
            self.found = found
            raise tfio.AbortedError("another writer changed the object")


def _locked(store: Store, key: str) -> contextlib.AbstractContextManager[None]:
    def create(entry: str) -> None:
        write = Write(entry)
        retry(lambda: store.put(write, memoryview(b""), None), store.scope)

    def scan(prefix: str) -> dict[str, int | None]:
        return {item.key: item.mtime_ns for item in store.scan(prefix)}

    def delete(entry: str) -> None:
        retry(lambda: store.delete(entry, None), store.scope, deadline=CLEANUP_SECONDS)

    return lock_by_listing(key, HIDDEN_PREFIX + "lock-", create, scan, delete)


def _visible(store: Store, key: str) -> Object | None:
    """The object, or None if it is absent or may not be read."""
    with contextlib.suppress(tfio.PermissionDeniedError):
        return store.identify(key)
    return None


def commit(
    store: Store, write: Write, send: Callable[[str | None], str], kind: str = "writes"
) -> str:
    """Make the request that puts a write in place, and return the new version.

    It is retried, and is harmless if a reply is lost or the request arrives late.

    Args:
        store: The target's store.
        write: The write, whose `id` the request must store.
        send: Makes one attempt under the condition that it is given, as `Store.put` does.
        kind: Names the request, since a store may take conditions on one kind and not on another.

    Raises:
        AlreadyExistsError: The key had to be free, and another writer took it.
        AbortedError: Another writer changed the object that this write replaces.
    """
    overwriting = write.replaces is Expect.ANYTHING
    expected = write.replaces if isinstance(write.replaces, Object) else None
    if write._is_probe:
        return send(None if overwriting else expected.version if expected else MUST_BE_ABSENT)
    if overwriting and not write._presumed_new:
        expected = _visible(store, write.key)
    unexplained = 0
    for _ in range(_MOST_RACES):
        attempts = _Attempts(store, write.key, expected, send, kind)
        # Some stores heed a condition on a plain write, and silently ignore it on the others.
        attempts.looks_first = kind != "writes" and not overwriting
        attempts.is_strict = is_strict(write)
        try:
            # A precondition can't be met if the object is unreadable, or the store misjudges it.
            version = attempts.run(conditional=unexplained < 2)
        except _LockError as unlocked:
            raise tfio.AbortedError(unlocked.message) from unlocked
        except (tfio.AbortedError, tfio.NotFoundError) as refusal:
            current = attempts.found or _visible(store, write.key)
            if current and current.write_id == write.id:
                return current.version
            if not overwriting:
                raise _lost_race(write, current, refusal, attempts.in_doubt) from refusal
            if same_write(current, expected):
                unexplained += 1
                # It is about the bucket, the upload or the source of a copy.
                if isinstance(refusal, tfio.NotFoundError):
                    raise
                if unexplained > 2:
                    raise Declined(refusal.message) from refusal
            elif attempts.in_doubt:
                error = Superseded if current and is_overwrite(current) else tfio.AbortedError
                raise error(_IN_DOUBT) from refusal
            expected = current
        else:
            if unexplained >= 2 and expected:
                store.features.warn_unconditional()
            return version
    raise tfio.AbortedError("other writers keep changing it")


def _lost_race(write: Write, current: Object | None, refusal: tfio.Error, doubt: bool) -> Exception:
    if not isinstance(write.replaces, Object):
        if current:
            return tfio.AlreadyExistsError("another writer created it first")
    elif not write.replaces.is_same_write(current):
        return tfio.AbortedError(
            _IN_DOUBT if doubt else "another writer changed it while it was open"
        )
    # The target is as expected, so this is about the upload, or the source of a copy.
    return (Declined if isinstance(refusal, tfio.AbortedError) else type(refusal))(refusal.message)


def put_whole(store: Store, write: Write, data: memoryview) -> str:
    return commit(store, write, lambda condition: store.put(write, data, condition))


@contextlib.contextmanager
def noticing_a_rival(store: Store, write: Write) -> Iterator[None]:
    """Report an exclusive write that was aborted, and whose key is taken, as having come second.

    Garage, Azure and AWS may drop an upload when another write takes its key.
    """
    try:
        yield
    except tfio.AbortedError as error:
        found = _visible(store, write.key) if write.replaces is Expect.NOTHING else None
        if found and found.write_id != write.id:
            raise tfio.AlreadyExistsError("another writer created it first") from error
        raise


def delete(store: Store, target: Object) -> bool:
    """Delete one version. False if another has taken its place, and nothing was deleted."""
    with needing(store, Right.DELETE):
        try:
            return _delete_version(store, target)
        except tfio.PermissionDeniedError:
            if target.mtime_ns:
                raise
            # It is known from a listing, and on S3 a precondition needs permission to read.
            store.delete(target.key, None)
            return True


def _delete_version(store: Store, target: Object) -> bool:
    attempts = _Attempts(
        store, target.key, target, lambda match: store.delete(target.key, match), "deletes"
    )
    try:
        attempts.run()
    except tfio.AbortedError:
        current = _visible(store, target.key)
        if not same_write(current, target):
            return current is None or attempts.in_doubt
        attempts.run(conditional=False)  # The store misjudges the precondition.
        store.features.warn_unconditional()
    return True


def delete_listed(store: Store, items: Sequence[Listed]) -> None:
    """Delete the versions that a listing showed, and none that has come since."""

    def delete_one(item: Listed) -> None:
        if item.version:
            _delete_version(store, Object(item.key, item.size, 0, item.version))
        else:
            store.delete_any(item.key)

    def send_batch(batch: Sequence[Listed]) -> Sequence[Listed]:
        in_doubt = False

        def attempt() -> Sequence[Listed]:
            nonlocal in_doubt
            left = _still_there(store, batch) if in_doubt else batch
            in_doubt = True
            return store.delete_batch(left) if left else ()

        return retry(attempt, store.scope)

    def delete_each(batch: Sequence[Listed]) -> Sequence[Listed]:
        run_all(delete_one, batch)
        return ()

    def delete_batch(batch: Sequence[Listed]) -> None:
        if all(item.key.isprintable() for item in batch):  # XML can't carry control characters.
            batch = store.features.attempt(
                _BATCH_DELETES, partial(send_batch, batch), partial(delete_each, batch)
            )
        delete_each(batch)  # This tells a precondition that failed from one that was misjudged.

    if size := store.batch_size:
        run_all(delete_batch, [items[at : at + size] for at in range(0, len(items), size)])
    else:
        delete_each(items)


def _still_there(store: Store, items: Sequence[Listed]) -> list[Listed]:
    versions, last = {item.key: item.version for item in items}, max(item.key for item in items)
    prefix = os.path.commonprefix([item.key for item in items])  # noqa: RUF071 (keys, not paths)
    listing = itertools.takewhile(lambda item: item.key <= last, store.scan(prefix, recursive=True))
    return [item for item in listing if versions.get(item.key) in (item.version, "")]
