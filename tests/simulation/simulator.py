"""Runs schedules by their seeds, and keeps what one can reuse from another."""

import logging
import traceback
from typing import NamedTuple

import tfio
from tests.simulation import shortcuts
from tests.simulation.observer import Files, Observer
from tests.simulation.samples import make_samples
from tests.simulation.scenarios import files, models, pruning, versions, windows
from tests.simulation.scenarios.past_races import RACES
from tests.simulation.stores import STORES
from tests.simulation.world import Violation
from tfio.plugin import current_context
from tfio.versions import new_version

# Each scenario's share of the seeds. test_past_requests.py relies on their places.
SHARES = {
    files.Files: 10,
    pruning.Operators: 1,
    pruning.Training: 1,
    windows.Windows: 2,
    models.Saves: 6,
    models.LateDeletes: 2,
    models.Model: 5,
    models.Recovery: 2,
    models.Readers: 5,
    models.Removal: 1,
    models.Moves: 1,
    models.StateFile: 1,
    versions.Publishers: 1,
    versions.Mirrors: 1,
    versions.SignedMirrors: 1,
}
_BY_SEED = [scenario for scenario, share in SHARES.items() for _ in range(share)]


def scenario_of(seed):
    return _BY_SEED[seed % len(_BY_SEED)]


def _refuse(method, url, headers, body):
    raise AssertionError(f"{method} {url} was sent from outside any simulated process")


class Outcome(NamedTuple):
    seed: int
    scenario: object
    problem: str | None = None
    excuse: str | None = None

    @property
    def is_violation(self):
        return bool(self.problem and not self.excuse)

    def report(self):
        scenario = self.scenario
        setting = f"seed {self.seed}: {type(scenario).__name__} on {scenario.store.name}"
        lines = [setting, *(scenario.world.trace() if scenario.world else ()), self.problem]
        return "\n".join(filter(None, lines))


class Simulator:
    """It registers schemes and sets the stores' endpoints, so give it a process of its own."""

    def __init__(self):
        logging.disable(logging.WARNING)
        current_context().transport = _refuse
        for store in STORES:
            tfio.configure("/".join(store.root.split("/")[:3]), **store.settings)
        self.samples = make_samples()
        Files(self.samples).register("samples")
        self.observer = Observer()
        self.prepared = {}  # stores, by how they were set up
        self.passed = set()  # the hashes of the states in which a later call has succeeded
        new_version._SMALLEST_COPY = 0  # The samples are tiny.
        shortcuts.install()

    @staticmethod
    def turn_of(seed):
        """How many lower seeds have the same scenario."""
        rounds, place = divmod(seed, len(_BY_SEED))
        return rounds * SHARES[_BY_SEED[place]] + _BY_SEED[:place].count(_BY_SEED[place])

    def run(self, seed, race=None):
        """With `race`, one of past_races.py takes the place of the seed's own scenario."""
        scenario = (RACES[race] if race else scenario_of(seed))(self, seed)
        try:
            scenario.run()
        except Violation as violation:
            met = scenario.world.limits_met if scenario.world else ()
            excuse = next((limit for limit in met if limit in scenario.excuses), None)
            return Outcome(seed, scenario, str(violation), excuse)
        except Exception:
            return Outcome(seed, scenario, traceback.format_exc())
        return Outcome(seed, scenario)
