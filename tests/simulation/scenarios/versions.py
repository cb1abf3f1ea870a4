"""Numbered versions: publishers, and the mirror that swaps them into a local folder."""

import os
import shutil
import tempfile
from functools import partial

import tfio
from tests.simulation.odds import Aim
from tests.simulation.samples import VERSIONS, files_in, under
from tests.simulation.scenarios.base import Scenario, copy_sample, entry, is_journal, put, require
from tests.simulation.world import Call, Limit, run_alone
from tests.versions.signing import TEAM
from tfio.formats.manifest import NAME as MANIFEST
from tfio.versions.mirror import Mirror


def publish(root, kind, version, key=None):
    return tfio.publish(f"samples:///{kind}-{version}", f"{root}/base", key=key)


class Publishers(Scenario):
    """Publishers race for the numbers of one base, while its newest version is rolled back.

    Some have the store copy their source, which another process may replace meanwhile.
    """

    excuses = frozenset([Limit.BLIND_WRITE])
    lengths = (10, 6, 1, 2)
    delayed = ("read", "write", "write")

    def set_up(self):
        self.kind = self.random.choice(["SavedModel", "checkpoint", "safetensors"])
        self.marker = "saved_model.pb" if self.kind == "SavedModel" else "_SUCCESS"
        self.owners, self.completed, self.removed = {}, {}, set()  # by number
        if self.random.random() < 0.5:
            self.prepare(publish, self.kind, 1)
            self.completed[1] = 0, None
        self.exported = set()  # the versions that the folder `export` may have held
        if self.kind == "SavedModel" and self.random.random() < 0.8:
            self.prepare(copy_sample, self.kind, 1, "export")
            self.exported.add(1)

    def calls(self):
        if not self.exported:
            return super().calls()
        work = partial(tfio.publish, f"{self.root}/export", f"{self.root}/base")
        copier = Call("publish export", work, {"version": None})
        if self.random.random() < 0.3:
            return [[copier], [self.call()]]
        self.exported.add(2)
        return [
            [copier],
            [Call("export 2", partial(copy_sample, self.root, self.kind, 2, "export"))],
        ]

    def odds(self):
        if 2 in self.exported and self.random.random() < 0.5:  # after the source was verified
            return Aim({"A": self.random.choice([".*tfio-claims/", ".*(from export|rewriteTo)"])})
        return super().odds()

    def _roll_back(self):
        if self.completed:
            self.removed.add(number := max(self.completed))
            tfio.rmtree(f"{self.root}/base/{number}")

    def call(self):
        if self.random.random() < 0.2:
            return Call("roll back", self._roll_back)
        version = self.random.choice(VERSIONS)
        work = partial(publish, self.root, self.kind, version)
        return Call(f"publish {version}", work, {"version": version})

    def check_change(self, call, change):
        if change.key.startswith("export/"):
            return
        _, folder, name = change.key.split("/", 2)
        if "version" not in call.details:
            is_marked = f"base/{folder}/{self.marker}" in self.store.files
            require(not is_marked or Limit.RECREATED in self.world.limits_met, "a version is torn")
            return
        if change.before and change.after and 2 in self.exported:
            # The source changed after the store had copied it, so the publisher uploads it too.
            require(change.before.content == change.after.content, f"{change.key} was overwritten")
            return
        require(not (change.before and change.after), f"{change.key} was overwritten")
        if not folder.isdecimal():
            return
        number = int(folder)
        require(self.owners.setdefault(number, call) is call, f"two publishers share {number}")
        if number in self.removed and self.completed[number][1] is call:
            return  # A late request can bring back a removed file, with the same content.
        require(number not in self.completed, f"version {number} changed after it was complete")
        if name == self.marker and change.after:
            self.completed[number] = self.world.step, call
            stored = under(f"base/{number}", self.store.files)
            meant = [call.details["version"]] if call.details["version"] else self.exported
            whole = any(self.sample(self.kind, each).items() <= stored.items() for each in meant)
            whole = whole and MANIFEST in stored
            require(whole, f"version {number} is marked complete, and is not")
            earlier = [other for other, (step, _) in self.completed.items() if step < call.began]
            require(number > max(earlier, default=0), f"{number} is below an earlier version")

    def check_call(self, call):
        if call.outcome == "ok" and "version" in call.details:
            _, publisher = self.completed.get(int(call.result.rpartition("/")[2]), (0, None))
            require(publisher is call, f"{call.name} returned a version that it did not complete")
        elif call.outcome == "failed" and "version" in call.details and self.store.heeds_writes:
            collided = isinstance(call.result, tfio.AbortedError | tfio.AlreadyExistsError)
            is_excused = 2 in self.exported  # Its source was replaced.
            require(not collided or is_excused, f"{call.name} lost a race: {call.result}")

    def at_the_end(self):
        self.afterwards(self._publish_once_more, "base")

    def _publish_once_more(self):
        number = int(publish(self.root, self.kind, 2).rpartition("/")[2])
        require(number > max([0, *self.owners, *self.completed]), f"{number} was given out again")
        require(self.loads(entry(self.kind, f"base/{number}")) == 2, "a later version is not whole")


class Mirrors(Scenario):
    """A mirror polls while versions are added, overwritten and rolled back."""

    excuses = frozenset([Limit.SAME_BYTES, Limit.BLIND_DELETE, Limit.BLIND_WRITE])
    lengths = (8, 8, 2, 6)
    delayed = ("read", "read", "read", "delete")
    key = None

    def run(self):
        with tempfile.TemporaryDirectory() as top:
            self.folder, self._at_kill = f"{top}/served", f"{top}/at the kill"
            os.mkdir(self.folder)
            super().run()

    def set_up(self):
        self.prepare(copy_sample, "SavedModel", 1, "base/1")
        self.prepare(copy_sample, "SavedModel", 1, "base/2")
        self._keep, self._served, self._polls = self.random.choice([1, 1, 2]), {}, []

    def _poll(self):
        report = Mirror(f"{self.root}/base", self.folder, self._keep, public_key=self.key).poll()
        if report.error:
            raise report.error
        return report.versions

    def calls(self):
        self._polls = [Call("poll", self._poll) for _ in range(self.random.choice([1, 1, 2]))]
        return [self._polls, [self.call()]]

    def call(self):
        if self.random.random() < 0.2:
            return Call("roll back", partial(tfio.rmtree, f"{self.root}/base/2"))
        version, number = self.random.choice([2, 2, 3]), self.random.choice([2, 2, 2, 3])
        work = partial(copy_sample, self.root, "SavedModel", version, f"base/{number}")
        return Call(f"copy {version} to {number}", work)

    def before_kill(self, call):
        """A killed process runs no `finally`, so what its unwinding does to the disk is undone."""
        if call in self._polls and call.outcome == "running":
            shutil.copytree(self.folder, self._at_kill, dirs_exist_ok=True)

    def check_call(self, call):
        if call.outcome == "killed" and os.path.exists(self._at_kill):
            shutil.rmtree(self.folder)
            os.rename(self._at_kill, self.folder)

    def after_step(self):
        """A server loads a numbered folder as soon as it sees it."""
        with os.scandir(self.folder) as entries:
            served = {found.name: found.inode() for found in entries if found.name.isdecimal()}
        require(served or not self._served, "the mirror's folder was emptied")
        for name, _ in served.items() - self._served.items():
            require(self._local_version(name), f"the mirror shows a partial version {name}")
        self._served = served

    def _local_version(self, name):
        return self.loads("saved_model.pb", files_in(f"{self.folder}/{name}"))

    def at_the_end(self):
        stored = {name: self.loads(f"base/{name}/saved_model.pb") for name in "123"}
        newest = max(name for name, version in stored.items() if version)
        try:
            run_alone(self.store, self._poll, "later")
        except tfio.Error as error:
            require(False, f"a later poll fails on its own: {error!r}")
        self.after_step()
        # While a journal is unfinished, the old version and the new one are both right.
        is_switching = any(map(is_journal, self.store.files))
        require(max(self._served) == newest, "a later poll does not bring the newest version")
        is_current = self._local_version(newest) == stored[newest]
        require(is_current or is_switching, "a later poll keeps a version that was overwritten")


def publish_signed(root, version):
    return publish(root, "SavedModel", version, TEAM.private)


class SignedMirrors(Mirrors):
    """A mirror with a key polls while versions are published, withdrawn, pruned and tampered with.

    The model 3 is never signed.
    """

    lengths = (16, 6, 1, 4)

    def set_up(self):
        self.key = TEAM.public
        self.prepare(publish_signed, 1)
        self.prepare(publish_signed, 2)
        self._keep, self._served, self._polls = 1, {}, []
        if self.random.random() < 0.5:  # Its blocks are then reused.
            run_alone(self.store, self._poll, "earlier")

    def call(self):
        root, base = self.root, f"{self.root}/base"
        unsigned = self.sample("SavedModel", 3)["assets/vocab"]
        ways = {
            "publish signed": partial(publish_signed, root, 1),
            "publish unsigned": partial(publish, root, "SavedModel", 3),
            "withdraw 2": partial(tfio.withdraw, f"{base}/2"),
            "prune": partial(tfio.prune, base, 1),
            "alter 2": partial(put, root, "base/2/assets/vocab", unsigned),
            "move 1 to 3": partial(tfio.copytree, f"{base}/1", f"{base}/3"),
        }
        self._way = self.random.choice([*ways])
        return Call(self._way, ways[self._way])

    def _local_version(self, name):
        version = super()._local_version(name)
        signed = {"1": 1, "2": 2, "3": 1 if self._way == "publish signed" else None}
        require(version in (None, signed[name]), f"the mirror serves {name}, which is not signed")
        return version

    def at_the_end(self):
        run_alone(self.store, self._poll, "later")
        self.after_step()
        require(self._served, "a later poll brings nothing")
        if self._way != "alter 2":  # A good copy of it may stay.
            signed = "123" if self._way == "publish signed" else "12"
            offered = [n for n in signed if f"base/.tfio-withdrawn-{n}" not in self.store.files]
            newest = max(n for n in offered if self.loads(f"base/{n}/saved_model.pb"))
            require([*self._served] == [newest], "a later poll serves the wrong version")
