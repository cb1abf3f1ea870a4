"""A writer dies after each change of the store in turn. The old model or the new one then loads."""

import contextlib
import functools
import itertools
import json
import os
import pickle
import signal
import sys
import threading

import pytest
import safetensors.numpy

import tfio
from tests.cli.running import ok, run
from tests.loaders.hooked import Hooked
from tests.support import forks
from tests.support.files import tree
from tests.support.proxy import s3_error
from tests.tools.models import weights
from tests.writing.kinds import KINDS, STOCK, files_of, put, scratch, version_at, writer

WRITES = [("copytree", kind) for kind in KINDS] + [
    ("cp prefix", "checkpoint"),
    ("cp files", "shards"),
    ("save shards", "variant_to_one_file"),
    ("save shards", "variant_to_shards"),
    ("save one file", "to_one_file"),
    ("convert", "to_one_file"),
]
_SIMILAR = [
    *(("copytree", kind) for kind in ("checkpoint", "shards", "saved_model", "to_one_file")),
    *(("copytree", kind) for kind in ("variant_to_shards", "fewer_shards")),
    *(("cp files", "shards"), ("save one file", "to_one_file")),
]
_LAST_WITHDRAWN = {
    "assets": "variables/variables.index",
    "checkpoint": "ckpt.index",
    "keras_unzipped": "config.json",
    "version": "model.safetensors.index.json",
}
_READS = ("GET", "HEAD")
_CHANGES_ON_DISK = {"os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir"}


class Countdown:
    """Lets a number of changes pass."""

    def __init__(self, changes):
        self._numbers, self._changes, self.is_over = itertools.count(), changes, False

    def __call__(self):
        self.is_over |= next(self._numbers) >= self._changes
        return self.is_over


class Disk:
    """A forked process is killed just before a system call that changes a directory."""

    def __init__(self, request):
        self.root = request.getfixturevalue("local_root")

    def run(self, work, is_over):
        def audit(event, _):
            if event in _CHANGES_ON_DISK and is_over():
                os.kill(os.getpid(), signal.SIGKILL)

        if not (child := os.fork()):
            try:
                sys.addaudithook(audit)
                work()
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status == 0


class Bucket:
    """To the store, a dead writer is one whose changes all fail, also those that would tidy up."""

    def __init__(self, request):
        self._proxy = request.getfixturevalue("proxy")
        self.root = self._proxy.root

    def run(self, work, is_over):
        refusal = s3_error(400, "InvalidRequest")
        self._proxy.rule = lambda r: refusal if r.method not in _READS and is_over() else None
        with contextlib.suppress(tfio.Error, AssertionError):
            work()
        self._proxy.rule = lambda request: None
        return not is_over.is_over


class Plugin:
    """The same for a store that promises nothing about races, and renames by copying."""

    def __init__(self, request=None):
        self._store = Hooked()
        self._store.filesystem.rename_file = self._rename
        self.root = self._store.root

    def _rename(self, source, target):
        raise NotImplementedError

    def run(self, work, is_over):
        lock = threading.Lock()

        def before(operation, path):
            with lock:
                if operation in ("close", "delete_file") and is_over():
                    raise tfio.InternalError("dead")

        self._store.before = before
        with contextlib.suppress(tfio.Error, AssertionError):
            work()
        self._store.before = lambda operation, path: None
        return not is_over.is_over


def kills(store, reset, work):
    """A folder after each kill, and last after a run to the end."""
    for changes in itertools.count():
        reset(folder := f"{store.root}/{changes}")
        has_finished = store.run(lambda: work(folder), Countdown(changes))
        yield folder
        if has_finished:
            return


def visible(files):
    """Local disk names a new file before it renames it, and a kill leaves that hidden name."""
    return {n: data for n, data in files.items() if "/.tfio-" not in f"/{n}" or "journal" in n}


def cases(in_make_test):
    for store, write in itertools.product([Plugin, Disk, Bucket], WRITES):
        is_quick = (store, *write) in in_make_test or (store is Plugin and write not in _SIMILAR)
        marks = [] if is_quick else [pytest.mark.exhaustive]
        name = f"{store.__name__}-{'-'.join(write)}"
        yield pytest.param(store, *write, marks=marks, id=name)


@pytest.mark.parametrize(
    ("store", "command", "kind"),
    list(cases([(Disk, "copytree", "checkpoint"), (Bucket, "save one file", "to_one_file")])),
)
def test_a_replacement(store, command, kind, request):
    write, old = writer(command, kind), files_of(kind, 1)
    write(clean := put(old, scratch()), 2)
    new, seen = tree(clean), []
    for folder in kills(store(request), lambda at: put(old, at), lambda at: write(at, 2)):
        # No version or time is needed, so a plain copy of the folder loads in the same way.
        seen.append(version_at(elsewhere := put(tree(folder), scratch())))
        assert version_at(folder) == seen[-1]
        if "saved_model.pb" in new:
            assert tfio.load_saved_model(folder).variables.read_many()
        with contextlib.suppress(tfio.AbortedError):  # as a source whose new index is yet to come
            tfio.copytree(elsewhere, copy := scratch())
            assert (old, new)[version_at(copy) - 1].items() <= tree(copy).items()
        write(folder, 2)
        assert visible(tree(folder)) == new
    assert [version for version, _ in itertools.groupby(seen)] == [1, 2]


@pytest.mark.parametrize("store", [Disk, pytest.param(Bucket, marks=pytest.mark.exhaustive)])
def test_a_checkpoint_saved_over_another(store, request):
    def save(folder, version):
        tfio.save_checkpoint(f"{folder}/ckpt", weights(version), update_state=True)

    seen = []
    for folder in kills(store(request), lambda at: save(at, 1), lambda at: save(at, 2)):
        seen.append(version_at(folder))
        save(folder, 3)
        assert version_at(folder) == 3
    assert [version for version, _ in itertools.groupby(seen)] == [1, 2]


@pytest.mark.parametrize("kind", ["assets", "training"])
def test_a_first_copy_and_then_one_of_another_model(kind, request):
    write = writer("copytree", kind)
    for folder in kills(Plugin(request), tfio.makedirs, lambda at: write(at, 1)):
        with contextlib.suppress(tfio.NotFoundError):
            assert version_at(folder) == 1
        write(folder, 2)
        assert tree(folder) == files_of(kind, 2)


@pytest.mark.parametrize("store", [Plugin, pytest.param(Bucket, marks=pytest.mark.exhaustive)])
def test_a_rename_leaves_one_side_whole(store, request):
    def loads(uri):
        with contextlib.suppress(tfio.NotFoundError):
            return version_at(uri) == int(tfio.load_saved_model(uri).tensorflow_version) == 1
        return False

    store, outcomes = store(request), set()
    if isinstance(store, Plugin):
        store._store.filesystem.rename_dir = store._rename
    for top in kills(
        store,
        lambda top: put(files_of("assets", 1), f"{top}/a"),
        lambda top: tfio.rename(f"{top}/a", f"{top}/b"),
    ):
        outcomes.add((loads(f"{top}/a"), loads(f"{top}/b")))
    assert outcomes == {(True, False), (True, True), (False, True)}


@functools.cache
def half_replaced(kind):
    """The files that a kill leaves when the old markers are gone, and no new file has moved."""
    old, write = files_of(kind, 1), writer("copytree", kind)
    for folder in kills(Plugin(), lambda at: put(old, at), lambda at: write(at, 2)):
        left = tree(folder)
        if _LAST_WITHDRAWN[kind] not in left:
            return left
    raise AssertionError("the old markers never go")


def _rename_while_committing(kind, step):
    """A writer that has staged its files commits before that request of a rename, and is killed.

    Returns the folder above both sides, and whether it did commit, or None if it came too late.
    """
    old, cut_short = files_of(kind, 1), half_replaced(kind)
    journals = {name: data for name, data in cut_short.items() if name.endswith("journal")}
    locks = {name: data.replace(b'"committed": true, ', b"") for name, data in journals.items()}
    plugin, requests, outcome = Plugin(), itertools.count(), [None]
    store, source = plugin._store, f"{plugin.root}/m"
    store.filesystem.rename_dir = plugin._rename
    put(old | cut_short | locks, source)

    def before(operation, path):
        if operation in ("list_dir", "delete_file") and next(requests) == step:
            store.before = lambda operation, path: None
            found = {}
            with contextlib.suppress(tfio.NotFoundError):  # Other deletes go on meanwhile.
                found = tree(source)
            outcome[0] = old.items() <= found.items() and found.keys().isdisjoint(journals)
            if outcome[0]:
                put(journals, source)
                for name in old.keys() - cut_short.keys():
                    tfio.remove(f"{source}/{name}")

    store.before = before
    with contextlib.suppress(tfio.AbortedError, tfio.NotFoundError):
        tfio.rename(source, f"{plugin.root}/moved")
    store.before = lambda operation, path: None
    return plugin.root, outcome[0]


@pytest.mark.parametrize("kind", ["checkpoint", "assets"])
def test_a_rename_leaves_the_files_of_a_writer_that_commits_meanwhile(kind):
    outcomes = set()
    for step in itertools.count():
        top, has_committed = _rename_while_committing(kind, step)
        outcomes.add(has_committed)
        if has_committed:
            tfio.copytree(f"{top}/m", copied := scratch())
            assert tree(copied) == files_of(kind, 2)
        else:  # What it had staged is gone with the folder.
            assert tree(top) == {f"moved/{name}": data for name, data in files_of(kind, 1).items()}
        if has_committed is None:
            break
    assert outcomes == {True, False, None}


@pytest.mark.parametrize("kind", _LAST_WITHDRAWN)
def test_every_reader_gets_the_new_model_and_changes_nothing(kind, tmp_path):
    left = half_replaced(kind)
    folder, new = put(left, str(tmp_path / "m")), put(files_of(kind, 2), scratch())
    assert ".tfio-journal" in left
    assert tfio.verify(folder).ok and tfio.verify(folder).tensors == tfio.verify(new).tensors
    assert tfio.inspect(folder).tensors == tfio.inspect(new).tensors
    ok("diff", folder, new)
    with tfio.local_copy(folder) as path:
        assert version_at(path) == 2
    assert version_at(tfio.publish(folder, tmp_path / "versions")) == 2
    assert version_at(tfio.convert(folder, tmp_path / "w.npz").uri) == 2
    assert ok("cp", "-r", "--dry-run", new, folder, "--json").json["files"] == 0
    if kind == "checkpoint":
        assert tfio.latest_checkpoint(folder) == f"{folder}/ckpt"
        ok("cp", f"{folder}/ckpt", tmp_path / "best")
        assert version_at(tmp_path / "best") == version_at(f"{folder}/ckpt") == 2
    assert tree(folder) == left


def test_a_reader_needs_no_listing_and_a_pickle_no_preparation(tmp_path, http_server):
    folder = put(half_replaced("assets"), str(tmp_path / "a b"))
    url = f"{http_server(tmp_path)}/a%20b"
    assert version_at(url) == version_at(f"{url}/variables/variables") == 2
    with tfio.open(tfio.load_saved_model(url).assets["vocab"], "rb") as asset:
        assert asset.read() == b"2"
    code = "import pickle, sys; print(pickle.loads(sys.stdin.buffer.read()).read('a').max())"
    pickled = pickle.dumps(tfio.open_checkpoint(folder))
    assert forks.PYTHON.run("-c", code, input=pickled, check=True).stdout == "2.0\n"


@pytest.mark.parametrize("command", ["save", "rm prefix", "rm -r", "rename", "cp -n"])
def test_every_writer_finishes_the_journal_first(command):
    folder, new = put(half_replaced("checkpoint"), scratch()), files_of("checkpoint", 2)
    if command == "save":
        tfio.save_checkpoint(f"{folder}/ckpt", {"w": [3.0]})
        assert version_at(folder) == 3 and len(tree(folder)) == 2
    elif command == "rename":
        tfio.rename(folder, moved := scratch())
        assert tree(moved) == new
    elif command == "cp -n":
        assert run("cp", "-rn", put(files_of("checkpoint", 1), scratch()), folder).status == 0
        assert tree(folder) == new
    else:
        ok("rm", "-r", folder if command == "rm -r" else f"{folder}/ckpt")
        assert not tfio.exists(folder) or not tree(folder)


@pytest.mark.parametrize(
    "text",
    [
        b"{{{",
        b"[]",
        b'{"format": 1, "token": "a", "committed": true, "obsolete": ["../kept"]}',
        b'{"format": 1, "token": "a", "committed": true, "move": [{"ckpt.index": "ckpt.meta"}]}',
    ],
)
def test_a_journal_that_is_not_ours_is_named_and_can_be_removed(text, tmp_path):
    put({"kept": b"", "m/.tfio-journal": text}, tmp_path)
    with pytest.raises(tfio.DataLossError, match="tfio-journal"):
        tfio.save_checkpoint(tmp_path / "m/ckpt", {"w": 1})
    ok("rm", tmp_path / "m/.tfio-journal")
    assert tree(str(tmp_path)) == {"kept": b""}


def removing(name):
    return json.dumps(
        {"format": 1, "token": "a" * 16, "committed": True, "obsolete": [name]}
    ).encode()


def test_a_journal_deletes_nothing_through_a_link(tmp_path):
    put({"outside/kept": b"", "m/.tfio-journal": removing("link/kept")}, tmp_path)
    (tmp_path / "m/link").symlink_to(tmp_path / "outside")
    tfio.rmtree(tmp_path / "m")
    assert tree(str(tmp_path)) == {"outside/kept": b""}


@pytest.mark.parametrize("is_ours", [False, True])
def test_another_users_journal_in_a_shared_folder_is_ignored(is_ours, tmp_path, monkeypatch):
    put({"named": b"", ".tfio-journal": removing("named")}, tmp_path)
    tmp_path.chmod(0o1777)
    lstat = os.lstat

    def with_another_owner(path, **options):
        found = lstat(path, **options)
        is_planted = str(path).endswith(".tfio-journal") and not is_ours
        return os.stat_result((*found[:4], found.st_uid + 1, *found[5:])) if is_planted else found

    monkeypatch.setattr(os, "lstat", with_another_owner)  # Only root could give a file away.
    tfio.save_checkpoint(tmp_path / "ckpt", {"w": 1})
    assert (tmp_path / "named").exists() != is_ours


@pytest.mark.parametrize("kind", ["assets", "to_one_file", "training"])
def test_the_temporary_files_of_an_earlier_release_do_no_harm(kind):
    left = {f"{name}.{'a' * 16}.tfio-tmp": data for name, data in files_of(kind, 2).items()}
    folder = put(files_of(kind, 1) | left, scratch())
    assert version_at(folder) == 1 and tfio.verify(folder).ok
    tfio.copytree(folder, copy := scratch())
    assert tree(copy) == files_of(kind, 1)
    writer("copytree", kind)(folder, 2)
    assert tree(folder) == files_of(kind, 2)


def test_stock_libraries_load_a_finished_replacement(tmp_path):
    for kind in *STOCK, "training", "to_one_file":
        for version in 1, 2:
            writer("copytree", kind)(tmp_path / kind, version)
        assert tree(str(tmp_path / kind)) == files_of(kind, 2)
    loaded = forks.TENSORFLOW.run("-m", "tests.writing.stock", "load", tmp_path, check=True)
    assert json.loads(loaded.stdout) == {kind: [2] for kind in (*STOCK, "training")}
    assert not list(tmp_path.glob("training/ckpt-[12].*"))  # CheckpointManager deleted them.
    assert safetensors.numpy.load_file(tmp_path / "to_one_file/model.safetensors")["a"].max() == 2
