"""The simulator finds nothing in tfio, and finds each planted fault."""

import os
import re
import subprocess
import sys

import pytest

from tests.simulation.planted import PLANTED
from tests.support import forks, needs

SEEDS = 700
SIMULATOR = forks.ForkServer("import tests.simulation.__main__")


def simulate(*arguments):
    return SIMULATOR.run("-m", "tests.simulation", *arguments, "--jobs", 1, timeout=900)


def test_every_invariant_holds():
    seeds = SEEDS if needs.WHOLE_SUITE else 160
    run = simulate(seeds)
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(run.stdout.split()[0].replace(",", "")) > 0.96 * seeds  # Few are excused.


@pytest.mark.parametrize("name", PLANTED)
@pytest.mark.integration
def test_a_planted_fault_is_found(name):
    seeds = 10 * SEEDS if PLANTED[name].is_rare else SEEDS  # The first violation ends the run.
    run = simulate(seeds, "--only", PLANTED[name].scenario, "--plant", name)
    assert re.search(f"FAILED: .*({PLANTED[name].symptom})", run.stdout), run.stdout + run.stderr


@pytest.mark.integration
def test_a_seed_gives_the_same_schedule_in_any_process():
    def trace(salt, count, first):
        command = [sys.executable, "-m", "tests.simulation", count, "--first", first, "--trace"]
        return subprocess.check_output(
            command, env=os.environ | {"PYTHONHASHSEED": salt}, text=True
        )

    assert trace("1", "28", "12").endswith(trace("2", "20", "20"))
