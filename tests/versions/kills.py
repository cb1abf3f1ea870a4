"""Run as a program: kills mirrors at random, and checks what a server would find each time."""

import itertools
import os
import random
import signal
import sys
from pathlib import Path

from tests.tools.models import make_model
from tests.versions.support import leftovers, served
from tfio.versions.mirror import Mirror

CHANGES = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod"}


def killed_at(step, base, folder):
    """Poll in a child that gets SIGKILL at its `step`th operation in the folder."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    steps = itertools.count()

    def die(event, arguments):
        inside = event in CHANGES and str(arguments[0]).startswith(str(folder))
        if inside and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(die)
    os._exit(bool(Mirror(str(base), str(folder), 1).poll().error))


def main(root, most_kills):
    base, aside, folder = root / "base", root / "aside", root / "folder"
    for number in (1, 2, 3):
        make_model(base / str(number), number)
    make_model(aside, 30)
    make_model(folder / "0", 99)  # The user's own.
    Mirror(str(base), str(folder), 1).poll()
    choices, kills, states = random.Random(0), 0, set()
    while kills < most_kills:
        newest = max(base.iterdir())
        change = choices.choice(["roll back or publish", "publish again"])
        if change == "publish again" and newest.name == "3":
            newest.rename(root / "swap"), aside.rename(newest), (root / "swap").rename(aside)
        elif newest.name == "3":
            newest.rename(root / "withdrawn")
        else:
            (root / "withdrawn").rename(base / "3")
        if killed_at(choices.randrange(60), base, folder):
            kills += 1
            states.update(name.partition("-")[0] for name in leftovers(folder))
        found = served(folder)
        assert found.pop(0) == 99 and found, "nothing is served"
        assert set(found.items()) <= {(2, 2), (3, 3), (3, 30)}, found
    assert states - {"record"} == {"staged", "discarded"}, states
    assert not killed_at(-1, base, folder)
    assert (len(served(folder)), leftovers(folder)) == (2, [])


if __name__ == "__main__":
    os.fsync = lambda descriptor: None  # It is slow, and makes no difference to a kill.
    main(Path(sys.argv[1]), int(sys.argv[2]))
