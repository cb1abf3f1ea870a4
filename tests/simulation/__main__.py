"""Runs many schedules, and prints the shortest of each kind that breaks an invariant."""

import argparse
import collections
import functools
import multiprocessing
import os
import re
import sys
import tempfile

from tests.simulation.planted import PLANTED
from tests.simulation.scenarios.past_races import RACES
from tests.simulation.simulator import SHARES, Simulator, scenario_of

_BATCH = 200
_simulator = functools.cache(Simulator)


def _run(race, seeds):
    """How many schedules ended in each way, and the shortest report of each kind of problem."""
    endings, reports = collections.Counter(), {}
    for outcome in (_simulator().run(seed, race) for seed in seeds):
        ending = "held"
        if outcome.problem:
            problem = re.sub(r"\w*\d\w*", "N", outcome.problem.strip().splitlines()[-1])[:110]
            ending = f"excused: {outcome.excuse}" if outcome.excuse else f"FAILED: {problem}"
            ending += f" ({type(outcome.scenario).__name__})"
            _keep_shortest(reports, ending, outcome.report())
        endings[ending] += 1
    return endings, reports


def _run_all(batches, jobs, race):
    run = functools.partial(_run, race)
    if jobs == 1:
        yield from map(run, batches)
        return
    with multiprocessing.get_context("fork").Pool(jobs) as workers:
        yield from workers.imap(run, batches)


def _keep_shortest(reports, ending, report):
    reports[ending] = min(reports.get(ending, report), report, key=lambda text: text.count("\n"))


def _parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    add = parser.add_argument
    add("count", type=int, nargs="?", default=100_000, help="how many seeds")
    add("--first", type=int, default=0, help="the first seed")
    add("--only", nargs="+", choices=[s.__name__ for s in SHARES], help="skip other scenarios")
    add("--race", choices=RACES, help="run this aimed race under every seed")
    add("--jobs", type=int, default=os.cpu_count(), help="how many processes to use")
    add("--keep-going", action="store_true", help="go on after a violation")
    add("--trace", action="store_true", help="print every schedule")
    add("--plant", choices=PLANTED, help="break tfio in this way first")
    return parser.parse_args()


def main():
    options = _parse_arguments()
    os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
    if os.access("/dev/shm", os.W_OK):
        tempfile.tempdir = "/dev/shm"  # Publishers and mirrors sync every file.
    if options.plant:
        PLANTED[options.plant].plant()
    seeds = range(options.first, options.first + options.count)
    seeds = [s for s in seeds if not options.only or scenario_of(s).__name__ in options.only]
    simulator = _simulator()  # The workers inherit it.
    if options.trace:
        for seed in seeds:
            print(simulator.run(seed, options.race).report(), end="\n\n")
        return False
    sought = PLANTED[options.plant].symptom if options.plant else ""
    size = 1 if options.plant else _BATCH
    batches = [seeds[at : at + size] for at in range(0, len(seeds), size)]
    endings, reports = collections.Counter(), {}
    for ended, reported in _run_all(batches, options.jobs, options.race):
        endings += ended
        for ending, report in reported.items():
            if ending.startswith("FAILED"):
                _keep_shortest(reports, ending, report)
        if not options.keep_going and any(re.search(sought, ending) for ending in reports):
            break
    for report in reports.values():
        print(report, end="\n\n")
    for ending, count in endings.most_common():
        print(f"{count:8,} {ending}")
    return bool(reports)


if __name__ == "__main__":
    sys.exit(main())
