"""The rules for every call, which need no knowledge of what the call means."""

import random
import re

import tfio
from tests.simulation.odds import Odds
from tests.simulation.samples import ENTRY, under
from tests.simulation.stores import STORES
from tests.simulation.world import Limit, Violation, Watcher, World, run_alone
from tests.support.files import write

_REQUESTS = ("read", "write", "overwrite", "delete")
_HOUR = 3600
_TOKEN = re.compile(r"[0-9a-f]{16}")


def require(condition, problem):
    if not condition:
        raise Violation(problem)


def is_mixture(loaded):
    return isinstance(loaded, str) and loaded.startswith("a mixture")


def is_journal(key):
    return key.endswith("/.tfio-journal")


def _commits_a_journal(change):
    return is_journal(change.key) and change.after and b'"committed"' in change.after.content


class Scenario(Watcher):
    # A violation is excused if it follows one of these limits of the store, and no other is.
    excuses = frozenset(Limit)
    store_shares = (3, 3, 3, 1, 1)  # in the order of STORES
    lengths = (8, 2, 1, 1)  # about how many requests a call makes, in the order of _REQUESTS
    delayed = _REQUESTS  # the kinds of request that other processes overtake
    failing = (*_REQUESTS, "write", "overwrite")
    fates = None  # their weights, if not the usual ones

    def __init__(self, simulator, seed):
        self.simulator, self.random = simulator, random.Random(seed)
        self.store = self.choose_store()()
        self.root = self.store.root
        self.world = None
        self.history = []  # (step, call, change)
        self._recipe = (type(self.store),)

    def choose_store(self):
        return self.random.choices(STORES, self.store_shares)[0]

    def run(self):
        self.set_up()
        calls = self.calls()
        self.store.now += self.random.choice([0, 0, 48 * _HOUR])  # Files may look abandoned.
        self.world = World(self.store, self.random, self, self.odds())
        self.world.run(dict(zip("ABCD", calls, strict=False)))
        self.at_the_end()

    def odds(self):
        lengths = dict(zip(_REQUESTS, self.lengths, strict=True))
        return Odds(self.random, lengths, self.delayed, self.failing, self.fates)

    def set_up(self):
        raise NotImplementedError

    def calls(self):
        """The calls of each process."""
        shape = self.random.choices([(1, 1), (1, 2), (1, 1, 1)], [7, 2, 1])[0]
        return [[self.call() for _ in range(count)] for count in shape]

    def call(self):
        raise NotImplementedError

    def at_the_end(self):
        pass

    def prepare(self, work, *arguments):
        """Set up the store with `work(root, *arguments)`, or take it from an earlier schedule."""
        self._recipe += (work, arguments)
        prepared = self.simulator.prepared
        if self._recipe not in prepared:
            name = f"set-up {len(self._recipe)}"
            run_alone(self.store, lambda: work(self.root, *arguments), name)
            prepared[self._recipe] = self.store
        self.store = prepared[self._recipe].clone()

    def prepare_halfway(self, work, *arguments):
        """Like `prepare`, but its process is killed after one of the changes that it makes."""
        self._recipe += ("halfway", work, arguments)
        prepared, store = self.simulator.prepared, self.store
        if self._recipe not in prepared:
            store.snapshots = []
            run_alone(store, lambda: work(self.root, *arguments), "killed")
            prepared[self._recipe] = store.snapshots
        self.store = self.random.choice(prepared[self._recipe]).clone()

    def afterwards(self, check, folder):
        """Run `check` in a new process, unless it has passed on the same files before."""
        files = under(folder, self.store.files).items()
        alike = frozenset((_TOKEN.sub("", name), _TOKEN.sub("", str(data))) for name, data in files)
        state = hash((check.__func__, type(self.store), alike))
        if state not in self.simulator.passed:
            try:
                run_alone(self.store, check, "later")
            except tfio.Error as error:
                raise Violation(f"a later call fails on its own: {error!r}") from error
            self.simulator.passed.add(state)

    def loads(self, path, files=None):
        """The version that a reader gets now, or None if it gets an error. Never a mixture."""
        loaded = self.simulator.observer.loads(self.store.files if files is None else files, path)
        require(not is_mixture(loaded), f"{path} loads as {loaded}")
        self.why_not = loaded
        return loaded if isinstance(loaded, int) else None

    def sample(self, kind, version):
        return under(f"{kind}-{version}", self.simulator.samples)

    def after_change(self, call, change):
        self.history.append((self.world.step, call, change))
        self.check_change(call, change)

    def after_call(self, call):
        unexpected = isinstance(call.result, tfio.InternalError | tfio.UnknownError)
        require(not unexpected, f"{call.name} raised {call.result!r}")
        require(not is_mixture(call.result), f"{call.name} returned {call.result}")
        swallowed = call.is_interrupted and call.outcome in ("ok", "failed")
        require(not swallowed, f"{call.name} swallowed Ctrl-C")
        self.check_call(call)

    def after_interrupt(self, call, changes):
        """Only clean-up may follow: it removes or empties files, or ends a journal."""
        require(call.has_written, f"{call.name} went on after Ctrl-C, with nothing to clean up")
        if not any(_commits_a_journal(change) for _, _, change in self.history):
            for change in changes:
                is_data = change.after and change.after.content and not is_journal(change.key)
                require(not is_data, f"{call.name} stored {change.key} after Ctrl-C")

    def check_change(self, call, change):
        pass

    def check_call(self, call):
        pass

    def require_timely(self, call, change):
        require(call.outcome != "ok", f"{call.name} changed {change.key} after it had returned")
        same = [c for c in call.changes if (c.key, not c.after) == (change.key, not change.after)]
        require(len(same) == 1, f"{call.name} was carried out twice on {change.key}")


def put(root, key, content):
    write(f"{root}/{key}", content)


def copy_sample(root, kind, version, folder):
    tfio.copytree(f"samples:///{kind}-{version}", f"{root}/{folder}")


def entry(kind, folder):
    return folder + ENTRY[kind]
