"""Runs processes over one store, and decides the order and the fate of each of their requests.

Every choice comes from one seeded generator, so a seed gives the same schedule each time.
"""

import collections
import contextvars
import enum
import random
from dataclasses import dataclass, field
from functools import partial

import greenlet

import tfio
from tests.simulation.odds import Fate
from tests.simulation.process import Killed, Process, Thread, running_thread
from tests.simulation.stores.base import ABSENT, Request
from tfio_plugins.objects import HIDDEN_PREFIX

START = 1_800_000_000.0
_MOST_STEPS = 5000
_ROUND_TRIP_SECONDS = 0.001
_LONGEST_REPLY_SECONDS = 2.0  # A request that takes longer has the fate of timing out.
_PAST_ANY_DEADLINE = 200.0
# It follows the task, since a worker that one call started may go on to serve the next.
_current_call = contextvars.ContextVar("call")


class Violation(Exception):
    """An invariant does not hold."""


class Limit(enum.StrEnum):
    """The ways in which a store can't tell two writes apart."""

    RECREATED = "a name that was written and removed again looks free"
    SAME_BYTES = "a later write of the same bytes has the same ETag"
    BLIND_DELETE = "the store ignores the condition of a delete"
    BLIND_WRITE = "the store ignores the condition of a write"
    # These are tfio's: a model in one file, and a prefix's first save, are written without a lock.
    SHARED_SHARDS = "a copy replaced a shard of a first save that had not returned"
    TWO_MODELS = "one writer stored a single file, and another an index of the same name"


@dataclass(eq=False)
class Call:
    """One call of the public API, and what came of it."""

    name: str
    work: object
    details: dict = field(default_factory=dict)
    began: int | None = None
    outcome: str = "running"  # then ok, failed, interrupted or killed
    result: object = None
    is_interrupted: bool = False
    has_written: bool = False  # before any Ctrl-C
    changes: list = field(default_factory=list)
    unconfirmed: dict = field(default_factory=dict)  # by key, a write whose reply never came


@dataclass(eq=False)
class _Sent:
    request: Request
    thread: Thread
    process: Process
    call: Call
    at: float
    seen: dict  # what its process knew when it was sent
    place: tuple | None = None
    follows_interrupt: bool = False
    is_stalled: bool = False  # The other processes go first.

    @property
    def is_awaited(self):
        return self.thread.wait is self


class Watcher:
    """Is told what happens, while every process stands still."""

    def after_change(self, call, change):
        pass

    def after_step(self):
        pass

    def after_call(self, call):
        pass

    def after_interrupt(self, call, changes):
        """A request that the call sent after Ctrl-C was served."""

    def before_kill(self, call):
        pass


class World:
    def __init__(self, store, random, watcher=None, odds=None):
        """Without a `watcher`, every request is served at once, and none fails."""
        self.store, self.random, self._watcher = store, random, watcher
        self.scheduler = greenlet.getcurrent()
        self.now, self.step = max(START, store.now), 0
        self.runnable = collections.deque()
        self.calls = []
        self.crashes = []  # errors that ended a thread
        self.limits_met = []
        self.had_faults = False
        self._log, self._sent, self._timers, self._ended = [], [], [], []
        self._removed_at = {}
        self._favourite = self._released = None
        self._odds = odds

    def trace(self):
        return [" ".join(map(str, line)) for line in self._log]

    # Called by the processes.

    def send(self, request):
        thread = running_thread()
        if not self._watcher:
            self.store.now = self.now
            return self.store.serve(request)
        seen = {} if request.is_read else dict(thread.process.seen)
        call = _current_call.get()
        self._sent.append(sent := _Sent(request, thread, thread.process, call, self.now, seen))
        sent.follows_interrupt = call.is_interrupted
        call.has_written |= not (request.is_read or sent.follows_interrupt)
        return thread.block(sent)

    def set_timer(self, seconds, thread, wait):
        self._timers.append((self.now + seconds, thread, wait))

    def _make_calls(self, process, calls):
        with process.context():
            for call in calls:
                call.began = self.step
                _current_call.set(call)
                self.calls.append(call)
                self._log.append((process.name, "calls", call.name))
                try:
                    call.result, call.outcome = call.work(), "ok"
                except tfio.Error as error:
                    call.result, call.outcome = error, "failed"
                except KeyboardInterrupt:
                    call.outcome = "interrupted"
                except Killed:
                    pass
                if process.is_dead:
                    call.outcome = "killed"
                self._log.append((process.name, f"{call.outcome}:", call.result))
                self._ended.append(call)
                if process.is_dead:
                    return

    # The scheduler.

    def run(self, calls_by_process):
        """Run until every process has ended, and every late request has landed."""
        processes = [Process(self, name) for name in calls_by_process]
        self._favourite = processes[0]
        for process, calls in zip(processes, calls_by_process.values(), strict=True):
            Thread.start(process, partial(self._make_calls, process, calls))
        try:
            while self._settle():
                self.step += 1
                if self.step > _MOST_STEPS:
                    raise Violation("the processes never finish")
                self._advance()
            if any(process.threads for process in processes):
                raise Violation("the processes are deadlocked")
        finally:
            self._watcher, self._log = None, (log := self._log)[:]
            for process in processes:
                process.kill()
            self._settle()
            self._log = log

    def _settle(self):
        """Let every thread run until it waits. Return whether anything is left to happen."""
        while self.runnable:
            thread, value = self.runnable.popleft()
            thread.switch(value)
            if self.crashes:
                raise self.crashes.pop()
            while self._watcher and self._ended:
                self._watcher.after_call(self._ended.pop(0))
        if self._watcher:
            self._watcher.after_step()
        self._timers = [timer for timer in self._timers if timer[1].wait is timer[2]]
        return bool(self._sent or self._timers)

    def _advance(self):
        chosen = self._choose()
        if isinstance(chosen, _Sent):
            self.now += _ROUND_TRIP_SECONDS
            self._decide(chosen)
        else:
            self.now = max(self.now, chosen)
        for due, thread, wait in self._timers:
            if due <= self.now:
                thread.wake(wait)

    def _choose(self):
        """The next request to decide, or else the time to move on to."""
        random = self.random
        if not self._watcher:
            return min(due for due, _, _ in self._timers)
        released, self._released = self._released, None
        if released:
            return released
        # Sorted, since the order in which they were sent can depend on the hashes of strings.
        self._sent.sort(key=lambda sent: sent.request.url)
        awaited = [sent for sent in self._sent if sent.is_awaited]
        delayed = [sent for sent in self._sent if sent.is_stalled or not sent.is_awaited]
        if delayed and random.random() < self._odds.release_rate:
            return random.choice(delayed)
        ready = {}
        for sent in awaited:
            if not sent.is_stalled:
                ready.setdefault(sent.process, []).append(sent)
        busy = {sent.process for sent in awaited}
        latest = min((sent.at for sent in awaited), default=float("inf")) + _LONGEST_REPLY_SECONDS
        for due, thread, _ in sorted(self._timers, key=lambda timer: timer[0]):
            if due <= latest and (thread.process not in busy or random.random() < 0.02):
                ready.setdefault(thread.process, []).append(due)
                busy.add(thread.process)
        if not ready:
            return random.choice(awaited or delayed)
        # Long stretches of one process are what let a whole call fit between two requests.
        if self._favourite not in ready or random.random() < self._odds.switch_rate:
            self._favourite = random.choice(sorted(ready, key=lambda process: process.name))
        chosen = random.choice(ready[self._favourite])
        if isinstance(chosen, _Sent):
            kind = self.store.kind_of(chosen.request)
            chosen.place = self._odds.place(chosen.process, kind, chosen.request)
            if self._odds.delays(chosen.place):
                chosen.is_stalled = True
                return self._choose()
        return chosen

    def _fate(self, sent):
        if not sent.is_awaited:
            return Fate.LATE
        fate = self._odds.fate(sent.process, sent.place)
        self.had_faults |= fate is not Fate.DONE
        is_interrupt = fate in (Fate.INTERRUPTED, Fate.DONE_THEN_INTERRUPTED)
        if is_interrupt and (sent.call.is_interrupted or sent.call.outcome != "running"):
            return Fate.KILLED
        return fate

    def _interrupt(self, sent):
        sent.call.is_interrupted, main = True, sent.process.threads[0]
        main.wake(main.wait, KeyboardInterrupt())

    def _decide(self, sent):
        fate, process = self._fate(sent), sent.process
        self._log.append(line := ["   ", process.name, sent.request, f"- {fate}"])
        match fate:
            case Fate.KILLED:
                self._watcher.before_kill(sent.call)
                process.kill()
            case Fate.INTERRUPTED:
                self._interrupt(sent)
            case Fate.TIMED_OUT | Fate.GIVEN_UP:
                process.time_lost += _PAST_ANY_DEADLINE * (fate is Fate.GIVEN_UP)
                sent.thread.wake(sent, TimeoutError("timed out"))
            case Fate.REFUSED | Fate.DENIED:
                self._sent.remove(sent)
                refusal = (503, "SlowDown") if fate is Fate.REFUSED else (507, "Full")
                sent.thread.wake(sent, self.store.refuse(*refusal))
            case _:
                self._sent.remove(sent)
                self.store.now = self.now
                reply = self.store.serve(sent.request)
                line.append(f"({reply.status})")
                if fate is Fate.DONE:
                    process.seen |= {key: (b, self.step) for key, b in self.store.shown.items()}
                    for key, shown in self.store.shown.items():
                        if sent.call.unconfirmed.get(key) is shown:
                            sent.call.unconfirmed.pop(key, None)
                if fate is Fate.DONE_THEN_INTERRUPTED:
                    self._interrupt(sent)
                sent.thread.wake(sent, ConnectionResetError() if fate is Fate.REPLY_LOST else reply)
                if sent.follows_interrupt:
                    line.append("sent after Ctrl-C")
                    self._watcher.after_interrupt(sent.call, self.store.changes)
                for change in self.store.changes:
                    self._record(sent, change)
                    if fate in (Fate.LATE, Fate.REPLY_LOST) and change.after:
                        sent.call.unconfirmed[change.key] = change.after
        if fate not in (Fate.DONE, Fate.LATE):
            self._favourite = None
            self._sent = [each for each in self._sent if self._is_on_its_way(each, process, fate)]

    def _is_on_its_way(self, sent, process, fate):
        if sent.is_awaited or sent.process is not process:
            return True
        may_be_unsent = fate in (Fate.KILLED, Fate.INTERRUPTED)
        return not sent.request.is_read and not (may_be_unsent and self.random.random() < 0.5)

    def _record(self, sent, change):
        if HIDDEN_PREFIX in change.key:  # a lock, a probe or a part
            return
        if limit := self._limit_met(sent, change):
            self.limits_met.append(limit)
            self._log.append(("        here", limit))
        if not change.after:
            self._removed_at[change.key] = self.step
        sent.call.changes.append(change)
        if not self.store.is_folder_marker(change.key, change.after or change.before):
            self._watcher.after_change(sent.call, change)
        # A delayed request does most harm just after another has changed its key.
        for other in self._sent:
            is_delayed = other.is_stalled or not other.is_awaited
            if is_delayed and change.key in str(other.request) and self.random.random() < 0.3:
                self._released = other

    def _limit_met(self, sent, change):
        """Why the store let a request hit another write than the one that its sender meant."""
        meant, looked_at = sent.seen.get(change.key, (None, sent.call.began))
        if not change.enforced and meant is not change.before:
            if change.after:
                return Limit.BLIND_WRITE
            if change.condition or not self.store.heeds_writes:
                return Limit.BLIND_DELETE
        if change.condition == ABSENT or not (change.enforced or change.before):
            # No look can tell a retry that its first attempt was stored, and removed since.
            is_retry = change.key in sent.call.unconfirmed
            is_unseen = self._removed_at.get(change.key, 0) > looked_at
            return Limit.RECREATED if is_retry or is_unseen else None
        if change.condition and meant not in (None, change.before):
            return Limit.SAME_BYTES if meant.version == change.before.version else None
        return None


def run_alone(store, work, name="alone"):
    """Return `work()`, as done by a new process that has the store to itself."""
    call = Call(name, work)
    World(store, random.Random(0)).run({name: [call]})
    if call.outcome != "ok":
        raise call.result
    return call.result
