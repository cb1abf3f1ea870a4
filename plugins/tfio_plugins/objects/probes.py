"""Finding out whether a server heeds a condition. Garage accepts both, and writes regardless.

A probe writes to an unused hidden key under a condition that can't hold. It starts in the
background when a write that needs the condition is opened, so that it overlaps that write's own
requests. A process probes each bucket once for each condition, with plain writes and with uploads.
"""

from __future__ import annotations

import contextlib
import enum
import sys
from collections.abc import Callable, Iterator
from functools import partial

import tfio
from tfio.plugin import MUST_BE_ABSENT, Task, bucket_for, clock, retry, run_all, submit
from tfio_plugins.objects.records import HIDDEN_PREFIX, Expect, Object, Write
from tfio_plugins.objects.store import CLEANUP_SECONDS, Store
from tfio_plugins.objects.upload import Upload

UPLOADS = "multipart uploads"  # The `kind` that a store gives `commit` for an upload's completion.
_NO_SUCH_VERSION = f'"{"f" * 32}"'


class Outcome(enum.Enum):
    """What a server does with a condition."""

    ENFORCED = enum.auto()
    REFUSED = enum.auto()
    IGNORED = enum.auto()


def _at_once(*steps: Callable[[], object]) -> None:
    run_all(lambda step: step(), steps, len(steps))


class _Probe:
    """Of one condition on one kind of request, in the folder of `key`."""

    def __init__(self, store: Store, key: str, must_be_absent: bool, in_parts: bool) -> None:
        self._store = store
        self._key = f"{key[: key.rfind('/') + 1]}{HIDDEN_PREFIX}probe-{clock().token(8)}"
        self._condition = MUST_BE_ABSENT if must_be_absent else _NO_SUCH_VERSION
        self._in_parts = in_parts
        self._unfinished: list[Upload] = []
        self.outcome = Task(self._find_outcome)
        self.cleanup = Task(self._clean_up)

    def finding(self) -> Outcome | None:
        """The outcome, if there is one by now."""
        return self.outcome.result() if self.outcome.done() and not self.outcome.failed() else None

    def _find_outcome(self) -> Outcome | None:
        """None after a refusal of access. Rights differ from key to key, so it teaches nothing."""
        send = self._upload if self._in_parts else self._put
        with contextlib.suppress(tfio.PermissionDeniedError):
            first = [self._try(send)] if self._in_parts else self._try_two_puts()
            if Outcome.ENFORCED in first:
                return Outcome.ENFORCED
            if Outcome.REFUSED in first:
                send(None)  # The refusal is about the condition only if this succeeds.
            return self._try(send)
        return None

    def _try_two_puts(self) -> list[Outcome | None]:
        """Send at once one that creates the object and one that must fail, to save a round trip."""

        def put(condition: str | None) -> Outcome | None:
            if condition is None:
                self._put(None)
            else:
                with contextlib.suppress(tfio.NotFoundError):  # It came before the object.
                    return self._try(self._put)
            return None

        return run_all(put, [self._condition, None if self._condition else MUST_BE_ABSENT], 2)

    def _try(self, send: Callable[[str | None], None]) -> Outcome:
        try:
            send(self._condition)
        except tfio.AbortedError:
            return Outcome.ENFORCED
        except tfio.UnimplementedError:
            return Outcome.REFUSED
        return Outcome.IGNORED

    def _put(self, condition: str | None) -> None:
        write = Write(self._key)
        retry(lambda: self._store.put(write, memoryview(b""), condition), self._store.scope)

    def _upload(self, condition: str | None) -> None:
        expected: Object | Expect = Expect.ANYTHING if condition is None else Expect.NOTHING
        if condition:
            expected = Object(self._key, 0, 0, condition)

        def attempt() -> None:
            # A new upload each time, since a repeated completion fails whatever its condition.
            upload = self._store.start_upload(Write(self._key, expected, _is_probe=True))
            self._unfinished.append(upload)

            def send_part() -> None:
                upload.begin(None)
                upload.put_part(1, memoryview(b"\0"))

            _at_once(send_part, partial(self._put, None))
            upload.complete(None)
            self._unfinished.pop()

        retry(attempt, self._store.scope)

    def _clean_up(self) -> None:
        self.outcome.run()
        self.outcome.wait()
        store = self._store
        delete = partial(store.delete, self._key, None)
        aborts = [upload.abort for upload in self._unfinished]
        with contextlib.suppress(tfio.Error):  # Listings hide what is left.
            _at_once(partial(retry, delete, store.scope, deadline=CLEANUP_SECONDS), *aborts)


def _probes_at(address: str) -> dict[tuple[bool, bool], _Probe]:
    """By whether the condition is absence, and whether the request completes an upload."""
    return {}


class Probes:
    """What this process has found out about one bucket. `kind` is as for `commit`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._probes = bucket_for(store.scope).shared(_probes_at, store.address)
        self._handled = id(sys.exception())  # A program may write while it handles Ctrl-C.

    def start(self, key: str, must_be_absent: bool, kind: str = "writes") -> None:
        """Start a probe in the background, if the server is in doubt and none has been started."""
        if self._is_needed() and self.known(must_be_absent, kind) is Outcome.ENFORCED:
            self._started(key, must_be_absent, kind == UPLOADS)

    @contextlib.contextmanager
    def overlapping(self, key: str, must_be_absent: bool) -> Iterator[None]:
        """`start`, for a block that opens a writer, which calls `finish` unless the block fails."""
        self.start(key, must_be_absent)
        try:
            yield
        except Exception:
            self.finish()
            raise

    def wait(self, key: str, must_be_absent: bool, kind: str, *, force: bool = False) -> Outcome:
        """Probe if need be. With `force`, do so even if the store trusts its server."""
        if not (force or self._is_needed()):
            return self.known(must_be_absent, kind)
        self._await(key, must_be_absent, False)
        if kind == UPLOADS and self.known(must_be_absent, "writes") is Outcome.ENFORCED:
            self._await(key, must_be_absent, True)
        return self.known(must_be_absent, kind)

    def known(self, must_be_absent: bool, kind: str) -> Outcome:
        """ENFORCED, unless a probe has shown otherwise. What plain writes lack, all kinds lack."""
        for in_parts in (False, True) if kind == UPLOADS else (False,):
            probe = self._probes.get((must_be_absent, in_parts))
            if probe and (outcome := probe.finding()) and outcome is not Outcome.ENFORCED:
                return outcome
        return Outcome.ENFORCED

    def finish(self) -> None:
        """Give probes a moment to delete their objects, in case the process is about to end."""
        probes = list(self._probes.values())
        if isinstance(error := sys.exception(), KeyboardInterrupt) and id(error) != self._handled:
            for probe in probes:
                probe.outcome.cancel()
        for probe in probes:
            probe.cleanup.wait(CLEANUP_SECONDS)

    def _is_needed(self) -> bool:
        return self._store.may_ignore_conditions and self._store.conditional_writes

    def _started(self, key: str, must_be_absent: bool, in_parts: bool) -> _Probe:
        subject = must_be_absent, in_parts
        probe = self._probes.get(subject)
        if probe and probe.outcome.done() and not probe.finding():
            self._probes.pop(subject, None)
            probe = None
        if probe is None:
            ours = _Probe(self._store, key, must_be_absent, in_parts)
            if (probe := self._probes.setdefault(subject, ours)) is ours:
                submit(probe.cleanup.run)
        return probe

    def _await(self, key: str, must_be_absent: bool, in_parts: bool) -> None:
        def find_out() -> None:
            outcome = self._started(key, must_be_absent, in_parts).outcome
            outcome.result()
            if outcome.failed():
                raise tfio.CancelledError("Ctrl-C stopped the check of the store's conditions")

        try:
            find_out()
        except (ConnectionError, TimeoutError):
            raise
        except tfio.Error:  # It may have been another writer's, which was cancelled.
            find_out()
