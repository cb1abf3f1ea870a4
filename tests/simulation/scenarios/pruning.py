"""Pruning beside publishers, rollbacks, savers and other prunes."""

import re
from functools import partial

import tfio
from tests.simulation.samples import under
from tests.simulation.scenarios.base import Scenario, copy_sample, put, require
from tests.simulation.scenarios.models import save_checkpoint
from tests.simulation.scenarios.versions import publish
from tests.simulation.world import Call, Limit
from tfio.formats import state
from tfio.versions.numbers import PRUNING
from tfio_plugins.objects import HIDDEN_PREFIX

_KIND, _MARKER = "SavedModel", "saved_model.pb"
_MINUTE = 60


class Operators(Scenario):
    """A base has another program's version 1, the published 2 and 3, and maybe an unfinished 4."""

    excuses = frozenset([Limit.BLIND_WRITE])
    lengths = (30, 4, 1, 8)
    delayed = ("read", "write", "write", "delete")

    def set_up(self):
        self.base = f"{self.root}/base"
        self.prepare(copy_sample, _KIND, 1, "base/1")
        self.prepare(publish, _KIND, 2)
        self.prepare(publish, _KIND, 3)
        if self.random.random() < 0.2:
            self.prepare(put, "base/.tfio-withdrawn-3", b"")
        if self.random.random() < 0.3:
            self.prepare_halfway(publish, _KIND, 1)
        self._written_at = max(blob.written_at for blob in self.store.blobs.values())
        self._owners, self._promised = {}, set()
        self._ways = self.random.choices(
            ["prune", "publish", "withdraw", "reinstate"], [2, 2, 3, 1]
        )
        self._ways += self.random.choice([[], [], [], ["prune"], ["publish"]])

    def calls(self):
        return [
            [self._call(way)]
            for way in self.random.sample(["prune", *self._ways], 1 + len(self._ways))
        ]

    def _call(self, way):
        if way == "prune":
            keep = self.random.choice([1, 1, 1, 2])
            return Call(f"prune to {keep}", partial(tfio.prune, self.base, keep), {"keep": keep})
        if way == "publish":
            return Call(way, partial(publish, self.root, _KIND, 1))
        return Call(way, partial(getattr(tfio, way), f"{self.base}/3"))

    def _complete(self):
        found = (re.fullmatch(rf"base/(\d+)/{_MARKER}", key) for key in self.store.files)
        return sorted(int(match[1]) for match in found if match)

    def check_change(self, call, change):
        if not (match := re.fullmatch(r"base/(\d+)/(.*)", change.key)):
            return
        number, name, complete = int(match[1]), match[2], self._complete()
        if call.name == "publish":
            require(
                number > 3 and self._owners.setdefault(number, call) is call, "a number is reused"
            )
        else:
            require(
                "keep" in call.details and not change.after, f"{call.name} changed {change.key}"
            )
            require(f"base/.tfio-claims/{number}" in self.store.files, f"{number} has no claim")
            self._check_removal(call, number, name, complete)
        for each in complete:
            is_whole = self.loads(f"base/{each}/{_MARKER}")
            require(is_whole or Limit.RECREATED in self.world.limits_met, f"version {each} is torn")

    def _check_removal(self, call, number, name, complete):
        was_complete = name == _MARKER or any(
            change.key == f"base/{number}/{_MARKER}" for _, _, change in self.history
        )
        if name == _MARKER:
            newer = [each for each in complete if each > number]
            require(newer, f"the newest version, {number}, was pruned")
            is_replaced = any(each > 3 or each == 2 for each in newer) or "reinstate" in self._ways
            require(number not in self._promised or is_replaced, f"{number} was named as current")
        elif not was_complete:
            is_old = self.world.now - self._written_at > 24 * 3600
            require(is_old and number not in self._owners, f"{number} was in progress")

    def check_call(self, call):
        if call.name == "withdraw" and call.outcome == "ok" and call.result:
            self._promised.add(number := call.result.number)
            stays = any(each >= number and each != 3 for each in self._complete())
            require(stays, f"{number} was named as current, and is gone")
        if call.outcome == "failed" and not self.world.had_faults:
            is_pruned = call.name in ("withdraw", "reinstate") and 3 not in self._complete()
            require(is_pruned, f"{call.name} failed with no fault: {call.result}")

    def at_the_end(self):
        if Limit.RECREATED not in self.world.limits_met:
            self.afterwards(self._prune_once_more, "base")

    def _prune_once_more(self):
        number = int(publish(self.root, _KIND, 2).rpartition("/")[2])
        require(number > max([3, *self._owners]), f"{number} was given out again")
        begun = {
            change.key.split("/")[1] for _, call, change in self.history if "keep" in call.details
        }
        tfio.prune(self.base, 1)
        left = {name.partition("/")[0] for name in under("base", self.store.files)}
        require(self._complete() == [number], "a later prune leaves an old version")
        require(left & begun <= {".tfio-claims"}, f"a later prune leaves {sorted(left)}")


def _prune_run(root):
    tfio.prune(f"{root}/run", 1)


class Training(Scenario):
    """A folder's three checkpoints are pruned while a saver adds one, or saves the first again."""

    excuses = frozenset([Limit.BLIND_WRITE, Limit.BLIND_DELETE, Limit.SAME_BYTES])
    lengths = (30, 3, 1, 6)

    def set_up(self):
        for step in 1, 2, 3:
            self.prepare(save_checkpoint, f"run/ckpt-{step}", step, None, False, True)
        if self.random.random() < 0.3:
            self.prepare_halfway(_prune_run)
        self.store.now += _MINUTE

    def calls(self):
        def prune():
            keep = self.random.choice([1, 1, 2])
            return Call(f"prune to {keep}", partial(tfio.prune, f"{self.root}/run", keep))

        def save(step):
            work = partial(save_checkpoint, self.root, f"run/ckpt-{step}", 4, update_state=True)
            return Call(f"save ckpt-{step}", work, {"name": f"ckpt-{step}"})

        others = self.random.choice([[save(4)], [save(1)], [prune()], [prune(), save(4)]])
        return [[call] for call in self.random.sample([prune(), *others], 1 + len(others))]

    def _named(self):
        return state.paths(self.store.files["run/checkpoint"])

    def check_change(self, call, change):
        for name in self._named():
            require(self.loads(f"run/{name}"), f"the state file names {name}, which does not load")
        if change.key == "run/checkpoint" and "name" not in call.details:
            latest = state.decode_latest(change.before.content)
            require(self._named()[-1] == latest, "prune changed the latest checkpoint")

    def check_call(self, call):
        if call.outcome == "ok" and "name" in call.details:
            require(self._named()[-1] == call.details["name"], "the latest checkpoint was lost")
        if call.outcome == "failed" and not self.world.had_faults:
            # Its index may be pruned between the save's look and its conditional write.
            is_overtaken = call.name == "save ckpt-1" and isinstance(call.result, tfio.AbortedError)
            require(is_overtaken, f"{call.name} failed with no fault: {call.result}")

    def at_the_end(self):
        self.afterwards(self._prune_once_more, "run")

    def _prune_once_more(self):
        _prune_run(self.root)
        saved = {call.details.get("name") for call in self.world.calls}  # A save may be unfinished.
        names = [n for n in under("run", self.store.files) if not n.startswith(HIDDEN_PREFIX)]
        left = {name.removeprefix(PRUNING).partition(".")[0] for name in names}
        extra = left - {"checkpoint", self._named()[-1], *saved}
        require(not extra and self.loads("run"), f"a later prune leaves {sorted(extra)}")
