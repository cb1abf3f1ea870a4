"""The narrow places of the protocols, which chance seldom hits. A rival is let into each."""

import itertools
from typing import NamedTuple

from tests.simulation.odds import Aim, Fate
from tests.simulation.samples import MARKERS
from tests.simulation.scenarios.base import copy_sample, require
from tests.simulation.scenarios.models import Model, Readers
from tests.simulation.stores.azure import Azure
from tests.simulation.stores.s3 import S3, S3WithoutCopies
from tests.simulation.world import Call

LOCK = r"PUT m/\S*\.tfio-journal if-none-match"
COMMIT = r"PUT m/\S*\.tfio-journal if-match"
MARKER = r"PUT m/\S*(index|json|saved_model\.pb) "
CHECKPOINT, SAFETENSORS = ["checkpoint"], ["safetensors"]


class Window(NamedTuple):
    """The call `first` waits at the requests that match `at`, while `rival` runs.

    A call is a method of the scenario, and a version. With `fate`, the rival comes afterwards.
    """

    kinds: list
    old: list  # the versions that may be there, with 0 for none
    first: tuple
    at: str
    rival: tuple
    rival_at: str = "$"
    fate: Fate | None = None
    stores: tuple = (S3, Azure)


WINDOWS = [
    # Between a plan and its lock.
    Window([*MARKERS], [1], ("copy", 2), LOCK, ("copy", 3)),
    # Writers that take no lock, between a check and its switch.
    Window(CHECKPOINT, [0, 1], ("copy", 2), COMMIT, ("save", 3)),
    Window(SAFETENSORS, [0], ("copy", 2), f"{COMMIT}|{MARKER}", ("copy", 3)),
    # A listing that is older than the index.
    Window(CHECKPOINT, [1], ("copy", 2), "HEAD m/", ("copy", 3)),
    Window(CHECKPOINT, [1], ("save", 2), r"(HEAD|GET) m/ckpt\.index", ("save", 3)),
    # Markers that arrive in the middle of a switch. The save has taken the copy's shard names.
    Window([*MARKERS], [0], ("add", 2), f"{LOCK}|{MARKER}", ("copy", 1), MARKER),
    Window(CHECKPOINT, [3], ("save", 1), MARKER, ("copy", 2), MARKER),
    # A commit whose writer never learns of it.
    Window(CHECKPOINT, [1], ("copy", 3), COMMIT, ("copy", 2), fate=Fate.DONE_THEN_INTERRUPTED),
    # A move that lands after a whole replacement.
    Window(
        ["SavedModel"],
        [1],
        ("copy", 2),
        r"PUT m/assets/vocab \S+$",
        ("copy", 3),
        stores=[S3WithoutCopies],
    ),
    # A replacement between two files of a fetch.
    Window(SAFETENSORS, [1], ("fetch", 0), r"(HEAD|GET) m/model-00002", ("copy", 2)),
]


class Windows(Readers):
    excuses = frozenset()

    def __init__(self, simulator, seed):
        self._window = self.choose_window(simulator.turn_of(seed))
        self.kinds = self._window.kinds
        super().__init__(simulator, seed)

    def choose_window(self, turn):
        return WINDOWS[turn % len(WINDOWS)]

    def choose_store(self):
        return self.random.choice(self._window.stores)

    def put_first_model(self):
        if version := self.random.choice(self._window.old):
            self.prepare(copy_sample, self.kind, version, "m")

    def calls(self):
        window = self._window
        first, rival = itertools.starmap(self._call, [window.first, window.rival])
        return [[first, rival]] if window.fate else [[first], [rival]]

    def _call(self, way, version):
        if way == "fetch":
            return Call("local_copy", self.fetch, {"reads": True})
        return Call(*getattr(self, way)(version), {"version": version})

    def odds(self):
        self._aim = Aim({"A": self._window.at, "B": self._window.rival_at}, self._window.fate)
        return self._aim

    def at_the_end(self):
        require(self._aim.hits["A"], f"no request matches {self._window.at}, so aim anew")
        if any(call.outcome == "ok" for call in self.world.calls):
            require(self.loads(self.path), f"the model does not load: {self.why_not}")
        Model.at_the_end(self)
