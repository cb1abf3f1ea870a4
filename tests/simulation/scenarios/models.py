"""One model that is created, replaced, read, copied, moved and removed."""

import collections
import itertools
import re
from functools import partial

import tfio
from tests.simulation import samples, tensorflow_calls
from tests.simulation.observer import load
from tests.simulation.odds import Fate
from tests.simulation.samples import MARKERS, ONE_TENSOR, VERSIONS, under, weights
from tests.simulation.scenarios.base import Scenario, copy_sample, entry, put, require
from tests.simulation.world import Call, Limit
from tfio.writing.arguments import copy

_LAST = 9  # The version that is written when all else is over.


def save_checkpoint(root, path, version, shard_bytes=None, streamed=False, update_state=False):
    arrays = iter(weights(version).items()) if streamed else weights(version)
    options = {"max_shard_bytes": shard_bytes, "update_state": update_state}
    tfio.save_checkpoint(f"{root}/{path}", arrays, **options)


def _is_ordinary(key):
    """Whether it is a file of a model, and not one of those that tfio keeps while it writes."""
    return "tfio" not in key and not key.endswith("tmp")


class Model(Scenario):
    """Writers of every kind race for the model in the folder `m`."""

    excuses = frozenset(Limit) - {Limit.RECREATED}
    kinds = tuple(MARKERS)
    lengths = (25, 8, 2, 6)
    killed = None  # a call that was cut short before the schedule began

    def set_up(self):
        self.kind = self.random.choice(self.kinds)
        self.path, self.folder = entry(self.kind, "m"), f"{self.root}/m"
        self.sources = self.random.choice([self.root, "samples://"])
        self.put_first_model()
        if self.sources == self.root:  # So they are copied on the server.
            for key, content in self.simulator.samples.items():
                if key.startswith(self.kind):
                    self.store.add(key, content)
        self.states = [(0, self.loads(self.path))]  # (step, the version that loads)
        self._effective, self._in_place = set(), None

    def put_first_model(self):
        if self.random.random() < 0.8:
            self.prepare(copy_sample, self.kind, self.random.choice([1, 1, 3]), "m")

    def call(self):
        return self.writer()

    def writer(self):
        version, ways = self.random.choice([1, 2, 2, 3]), [self.copy]
        if self.kind != "SavedModel":
            ways += [self.copy, self.save, self.save, self.convert]
        if self.kind == "checkpoint":
            ways.append(self.save_through_bridge)
        if not self.states[0][1]:
            ways.append(self.add)
        name, work = self.random.choice(ways)(version)
        return Call(name, work, {"version": version})

    def copy(self, version):
        source = f"{self.sources}/{self.kind}-{version}"
        return f"copy {version}", partial(tfio.copytree, source, self.folder)

    def add(self, version):
        sources = [f"{self.sources}/{self.kind}-{version}"]
        return f"cp -n {version}", partial(
            copy, sources, self.folder, recursive=True, clobber=False
        )

    def save(self, version):
        limit = self.random.choice([None, ONE_TENSOR])
        if self.kind == "checkpoint":
            streamed = self.random.random() < 0.2
            work = partial(save_checkpoint, self.root, "m/ckpt", version, limit, streamed)
        else:
            target = f"{self.folder}/model.safetensors"
            work = partial(tfio.save_safetensors, target, weights(version), max_shard_bytes=limit)
        return f"save {version}{' in shards' if limit else ''}", work

    def save_through_bridge(self, version):
        bundle, merges = self.sample("bundle", version), self.random.random() < 0.5
        work = partial(tensorflow_calls.save, f"{self.folder}/ckpt", bundle, merges=merges)
        return f"TensorFlow's save {version}", work

    def convert(self, version):
        target = "ckpt" if self.kind == "checkpoint" else "model.safetensors"
        source = f"samples:///checkpoint-{version}/ckpt"
        return f"convert {version}", lambda: tfio.convert(source, f"{self.folder}/{target}").uri

    def versions_during(self, call):
        before = [version for step, version in self.states if step <= call.began][-1:]
        return before + [version for step, version in self.states if step > call.began]

    def may_be_gone(self):
        return False

    def check_change(self, call, change):
        if not change.key.startswith("m/"):
            return
        self._note_two_models()
        self._note_shared_shards()
        before, version = self.states[-1][1], self.loads(self.path)
        if before and not self.may_be_gone():
            require(version, f"neither the old model nor the new one loads: {self.why_not}")
        if not self.may_be_gone():
            self.require_whole_for_others("m")
        if version != before:
            self.states.append((self.world.step, version))
            if before and change.key == "m/ckpt.index" and change.after and not change.before:
                # A save has come between a copy's commit and its switch, and the copy will win.
                self._effective.discard(self._in_place)
            if version:
                self._find_its_writer(call, version)

    def _note_two_models(self):
        keys = {f"m/{name}" for name in MARKERS["safetensors"]}
        if keys <= self.store.files.keys():
            self.require_whole_for_others("m")
            writers = {c.key: call for _, call, c in self.history if c.key in keys and c.after}
            if len(set(writers.values())) == 2:
                self.world.limits_met.append(Limit.TWO_MODELS)

    def _note_shared_shards(self):
        writers = collections.defaultdict(list)  # of each file, since it was created
        for _, call, change in self.history:
            writers[change.key] = [*writers[change.key], call] if change.after else []
        if len(writers["m/ckpt.index"]) == 1:
            (saver,) = writers["m/ckpt.index"]
            takes_no_lock = not saver.name.startswith(("copy", "cp -n"))
            is_unsettled = saver.outcome != "ok" or self.world.had_faults
            is_taken = any(saver in calls and calls[-1] is not saver for calls in writers.values())
            if takes_no_lock and is_unsettled and is_taken:
                self.world.limits_met.append(Limit.SHARED_SHARDS)

    def require_whole_for_others(self, folder):
        """Other programs know only the markers, and the files that those name."""
        files = {key: data for key, data in self.store.files.items() if _is_ordinary(key)}
        for marker in MARKERS[self.kind]:
            if (path := f"{folder}/{marker}") in files:
                require(self.loads(path, files), f"{path} is there, and does not load")

    def _find_its_writer(self, changer, version):
        """Each call puts its model in place at most once, and not after it has returned."""
        for call in (changer, *reversed(self.world.calls), self.killed):
            is_free = call and call not in self._effective and call.outcome != "ok"
            if is_free and call.details.get("version") == version:
                self._effective.add(call)
                self._in_place = call
                return
        require(False, f"version {version} came back")

    def check_call(self, call):
        if call.outcome == "ok" and "version" in call.details and not self.may_be_gone():
            during = self.versions_during(call)
            # An overwrite of one file may count as done just before another call's.
            overtaken = (
                self.kind == "safetensors"
                and self.world.had_faults
                and any(
                    step > call.began and change.key == "m/model.safetensors" and change.after
                    for step, _, change in self.history
                )
            )
            in_place = call.details["version"] in during
            is_left_out = call.name.startswith("cp -n") and not call.result.files
            require(
                in_place or overtaken or is_left_out,
                f"{call.name} returned, and was never in place",
            )

    def at_the_end(self):
        left = [key for key in self.store.files if not _is_ordinary(key)]
        is_troubled = self.world.had_faults or self.killed
        if not is_troubled and all(call.outcome == "ok" for call in self.world.calls):
            require(not left, f"every call succeeded, and files are left behind: {left}")
            counts = set(re.findall(r"-of-\d+", " ".join(under("m", self.store.files))))
            require(len(counts) <= 1, "every call succeeded, and old shards are left behind")
        elif left or self.random.random() < 0.2:  # A clean state is much like a first one.
            self.afterwards(self.write_once_more, "m")

    def write_once_more(self):
        tfio.copytree(f"samples:///{self.kind}-2", self.folder)
        stored = under("m", self.store.files)
        require(self.sample(self.kind, 2).items() <= stored.items(), "a later copy is not whole")
        require(self.loads(self.path) == 2, "a later copy does not load")


class Recovery(Model):
    """Writers meet a replacement that was cut short."""

    def put_first_model(self):
        first, second = self.random.choice([(1, 2), (1, 2), (1, 3), (3, 2)])
        self.prepare(copy_sample, self.kind, first, "m")
        self.prepare_halfway(copy_sample, self.kind, second, "m")
        self.killed = Call("copy", None, {"version": second}, outcome="killed")

    def calls(self):
        return [[self.writer()] for _ in range(self.random.choice([1, 2]))]


class Saves(Model):
    """Savers of one prefix, which never use a shard's name twice."""

    excuses = frozenset([Limit.BLIND_WRITE])
    kinds = ("checkpoint",)
    lengths = (12, 3, 1, 2)
    delayed = ("write", "overwrite", "overwrite", "delete")

    def put_first_model(self):
        for _ in range(self.random.choice([0, 1, 1, 2])):
            self.prepare(save_checkpoint, "m/ckpt", 1)

    def call(self):
        way = self.random.choice([self.save, self.save, self.save_through_bridge])
        name, work = way(version := self.random.choice(VERSIONS))
        return Call(name, work, {"version": version})

    def check_change(self, call, change):
        require(change.after or change.key != "m/ckpt.index", "a save deleted the index")
        super().check_change(call, change)

    def write_once_more(self):
        save_checkpoint(self.root, "m/ckpt", _LAST)
        require(self.loads(self.path) == _LAST, "a later save does not load")


class LateDeletes(Saves):
    """One saver, whose deletes of old shards may arrive after its next save."""

    store_shares = (2, 1, 1, 6, 0)  # It must be safe without conditional deletes.
    lengths = (12, 3, 1, 1)
    failing, fates = ("delete",), {Fate.TIMED_OUT: 1}

    def put_first_model(self):
        self.prepare(save_checkpoint, "m/ckpt", 1)

    def calls(self):
        return [[self.call(), self.call()]]


class Readers(Model):
    """Loads and copies of a model that is replaced meanwhile."""

    delayed = ("read", "read", "read", "write")
    lengths = (9, 5, 2, 5)
    put_unfinished_model = Recovery.put_first_model

    def put_first_model(self):
        if self.random.random() < 0.2:
            self.put_unfinished_model()
        else:
            self.prepare(copy_sample, self.kind, 1, "m")

    def calls(self):
        """The reader starts first. Version 2 has the names of version 1, so the two could mix."""
        is_copy = self.random.random() < 0.6
        writers = [Call(*self.copy(2), {"version": 2}) if is_copy else self.writer()]
        writers += [self.writer()] if self.random.random() < 0.15 else []
        return [[self.reader()], writers]

    def reader(self):
        chance = self.random.random()
        if chance < 0.35:
            self.lengths, self.delayed = (30, 5, 2, 5), ("read",)
            work = partial(tfio.copytree, self.folder, f"{self.root}/backup")
            return Call("copy to backup", work, {"backup": "backup"})
        if chance < 0.45:
            return Call("local_copy", self.fetch, {"reads": True})
        return Call("load", partial(load, f"{self.root}/{self.path}"), {"reads": True})

    def fetch(self):
        with tfio.local_copy(self.folder) as folder:
            files = {f"m/{name}": data for name, data in samples.files_in(folder).items()}
        return self.simulator.observer.loads(files, self.path)

    def check_change(self, call, change):
        if backup := call.details.get("backup"):
            require(change.key.startswith(backup), f"{call.name} changed its source")
            self.require_whole_for_others(backup)
        require("reads" not in call.details, f"{call.name} changed {change.key}")
        super().check_change(call, change)

    def check_call(self, call):
        during = self.versions_during(call)
        # Once a journal is committed, a reader may take its model before the old one has gone.
        writers = filter(None, [self.killed, *self.world.calls])
        during += [each.details.get("version", 0) for each in writers if each.outcome != "ok"]
        if "version" in call.details:
            super().check_call(call)
        elif call.outcome == "ok" and None not in during:
            backup = call.details.get("backup")
            got = self.loads(entry(self.kind, backup)) if backup else call.result
            require(got in during, f"{call.name} gave {got}, while {during} was in place")
        elif call.outcome == "failed" and None not in during:
            misleading = isinstance(call.result, tfio.NotFoundError | tfio.DataLossError)
            require(not misleading, f"{call.name} called a model absent or damaged: {call.result}")

    def at_the_end(self):
        pass


class Removal(Model):
    """A model is removed while it is written."""

    excuses = frozenset(Limit)

    def calls(self):
        self._removal = Call("rmtree", partial(tfio.rmtree, self.folder))
        others = [self._removal, *(self.writer() for _ in range(self.random.choice([0, 0, 1])))]
        self.random.shuffle(others)
        return self.random.sample([[self.writer()], others], 2)

    def may_be_gone(self):
        return self._removal.began is not None

    def _find_its_writer(self, changer, version):
        if not self.may_be_gone():
            super()._find_its_writer(changer, version)

    def at_the_end(self):
        self.afterwards(self.write_once_more, "m")


class Moves(Model):
    """A folder is renamed while its model is replaced."""

    excuses = frozenset(Limit)

    def put_first_model(self):
        self.prepare(put, "m/notes", b"n")
        self.prepare(copy_sample, self.kind, 1, "m")

    def calls(self):
        self._rename = Call("rename", partial(tfio.rename, self.folder, f"{self.root}/moved"))
        self._writer = self.writer()
        return self.random.sample([[self._rename], [self._writer]], 2)

    def _both_sides(self):
        return [self.loads(entry(self.kind, folder)) for folder in ("m", "moved")]

    def check_change(self, call, change):
        self.require_whole_for_others("moved")
        require(any(self._both_sides()), "the model is on neither side")

    def check_call(self, call):
        pass

    def at_the_end(self):
        if self._rename.outcome == self._writer.outcome == "ok":
            version = self._writer.details["version"]
            require(version in self._both_sides(), "the last model is on neither side")


class StateFile(Scenario):
    """Savers of different prefixes, which share the folder's state file."""

    excuses = frozenset([Limit.BLIND_WRITE])
    lengths = (16, 4, 1, 1)

    def set_up(self):
        self._steps = itertools.count(2)
        if self.random.random() < 0.5:
            self.prepare(save_checkpoint, "run/ckpt-1", 1, None, False, True)

    def call(self):
        step = next(self._steps)
        work = partial(save_checkpoint, self.root, f"run/ckpt-{step}", step, update_state=True)
        return Call(f"save ckpt-{step}", work, {"line": f'paths: "ckpt-{step}"'.encode()})

    def check_change(self, call, change):
        if change.key == "run/checkpoint":
            self.require_timely(call, change)
            kept = change.before.content.splitlines()[1:] if change.before else []
            require(set(kept) <= set(change.after.content.splitlines()), "an entry was lost")
            require(self.loads("run"), "the latest checkpoint does not load")

    def check_call(self, call):
        if call.outcome == "ok":
            require(call.details["line"] in self.store.files["run/checkpoint"], "an entry was lost")
