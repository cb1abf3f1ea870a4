"""Schedules beyond the usual seeds, in which a request once came too late or too often."""

import pytest

from tests.simulation.scenarios.past_races import RACES
from tests.simulation.test_simulation import simulate

SEEDS = {
    "a worker goes on to serve the next call": 1334,
    "a worker goes on to serve the next rename": 3966,
    "a retry can't see that its first attempt was removed": 2604,
    "a copy is stopped between its look and its write": 2629,
    "a lock is released after Ctrl-C while others copy": 2950,
    "a listing that found nothing looks for an emptied directory": 3678,
    "a save checks its place alongside, after Ctrl-C": 3716,
    "a save finds its first shard taken, after Ctrl-C": 11095,
    "the right to delete is tried after Ctrl-C, while uploads end": 200623,
    "a source that is read through its journal loses a shard": 2910,
    "a folder is removed while a journal in it is committed": 39394,
    "a save takes the index that cp -n was about to add": 40702,
    "a retry sees its first attempt, which is then removed": 39803,
}


@pytest.mark.parametrize("case", SEEDS)
def test_every_invariant_holds(case):
    run = simulate(1, "--first", SEEDS[case])
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("race", RACES)
def test_an_aimed_race_breaks_no_invariant(race):
    run = simulate(30 if race == "IndexWithdrawnBetweenLooks" else 8, "--race", race)
    assert run.returncode == 0, run.stdout + run.stderr
