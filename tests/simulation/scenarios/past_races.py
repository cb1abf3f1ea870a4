"""Races that once broke an invariant. They are aimed, so they mean the same under any seed."""

from functools import partial

import tfio
from tests.simulation.odds import Aim, Fate
from tests.simulation.samples import ONE_TENSOR
from tests.simulation.scenarios.base import Scenario, copy_sample
from tests.simulation.scenarios.models import Recovery, save_checkpoint
from tests.simulation.scenarios.windows import CHECKPOINT, COMMIT, MARKER, Window, Windows
from tests.simulation.stores.s3 import S3WithoutConditions
from tests.simulation.world import Call

_TWO_DAYS = 48 * 3600


class _Race(Windows):
    window: Window

    def choose_window(self, turn):
        return self.window

    def save_in_shards(self, version, streamed=False):
        work = partial(save_checkpoint, self.root, "m/ckpt", version, ONE_TENSOR, streamed)
        return f"save {version} in shards", work

    def stream(self, version):
        return self.save_in_shards(version, streamed=True)


class ShardOfAFailingSave(_Race):
    """A copy finds the very bytes of its first shard there, which their saver then empties."""

    window = Window(
        CHECKPOINT, [0], ("save_in_shards", 2), r"PUT m/ckpt\.data-00001", ("copy", 2), COMMIT
    )


class ShardRenamedLate(_Race):
    """A copy takes the names that a save has created for its shards, before they are moved."""

    window = Window(CHECKPOINT, [3], ("stream", 1), r"PUT m/ckpt\.data-.* from", ("copy", 2))


class IndexWithdrawnBetweenLooks(_Race):
    """A save finishes one journal, and looks again in the middle of the next one's switch."""

    window = Window(CHECKPOINT, [], ("save", 3), r"HEAD m/\.tfio-journal", ("copy", 1), MARKER)

    def put_first_model(self):
        self.prepare(copy_sample, self.kind, 1, "m")
        self.prepare_halfway(copy_sample, self.kind, 2, "m")
        self.killed = Call("copy", None, {"version": 2}, outcome="killed")

    def at_the_end(self):
        Recovery.at_the_end(self)  # Some kills leave no journal to aim at.


class AbandonedShardsResumed(_Race):
    """A copy goes on from the shards that it left days ago, while a save sweeps them away."""

    window = Window(CHECKPOINT, [], ("copy", 2), COMMIT, ("save", 3))

    def put_first_model(self):
        self.sources = "samples://"
        self.prepare(_copy_only_shards)
        self.store.now += _TWO_DAYS


def _copy_only_shards(root):
    copy_sample(root, "checkpoint", 2, "m")
    tfio.remove(f"{root}/m/ckpt.index")


class SaveWithinAFirstSwitch(_Race):
    """A copy loads through its journal, then a save's index does, and then the copy wins."""

    window = Window(CHECKPOINT, [0], ("save_in_shards", 1), MARKER, ("copy", 3), MARKER)


class ShardsOlderThanTheIndex(_Race):
    """A copy with the same names comes between a save's listing and its look at the index."""

    window = Window(CHECKPOINT, [1], ("save", 3), r"HEAD m/ckpt\.index", ("copy", 2))


class ProbeAfterCtrlC(Scenario):
    """An upload is interrupted while it finds out whether the store heeds its condition."""

    excuses = frozenset()

    def choose_store(self):
        return S3WithoutConditions

    def set_up(self):
        pass

    def calls(self):
        def create():
            with tfio.open(f"{self.root}/x", "xb") as file:
                file.write(bytes(self.store.smallest_part + 1))

        return [[Call("create x", create)]]

    def odds(self):
        return Aim({"A": "POST x uploads"}, Fate.INTERRUPTED)


RACES = {race.__name__: race for race in (*_Race.__subclasses__(), ProbeAfterCtrlC)}
