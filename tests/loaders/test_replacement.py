"""A model that is replaced during a read gives one whole version or an error, never damage."""

import itertools
import json
import pickle

import numpy
import pytest
import safetensors.numpy

import tfio
from tests.loaders.hooked import Hooked
from tests.support import corpus
from tests.support.files import read, write
from tfio import verify
from tfio.formats import bundle, table
from tfio.formats.checksum import crc32c
from tfio.plugin import Clock, Context
from tfio.tensors.locate import locate
from tfio.tools.diff.models import diff
from tfio_plugins.memory import MemoryFile


def sharded_safetensors(number):
    """The files of one version, its markers last. Every version has the same JSON index."""
    homes = {name: f"model-0000{i}-of-00002.safetensors" for i, name in enumerate("ab", 1)}
    files = {
        home: safetensors.numpy.save({name: numpy.full(4, number)}) for name, home in homes.items()
    }
    return files | {"model.safetensors.index.json": json.dumps({"weight_map": homes}).encode()}


def checkpoint(number, prefix="ckpt", shard_bytes=1):
    """Each tensor ends in its own CRC-32C, so every version has the same index."""
    start = bytes([number]) * 8
    tensor = numpy.frombuffer(start + crc32c(start).to_bytes(4, "little"), "uint8")
    folder = f"memory://scratch/{next(_folders)}"
    tfio.save_checkpoint(f"{folder}/c", {"a": tensor, "b": tensor}, max_shard_bytes=shard_bytes)
    return {prefix + name[1:]: read(f"{folder}/{name}") for name in sorted(tfio.listdir(folder))}


_folders = itertools.count()
_MARKERS = (".index", ".json", "model.pb", "ckpt-00000-of-00002")
_GRAPHS = ("serving_half_plus_two_tf2", "tfx_transform_fn")


def one_shard(number):
    return checkpoint(number, shard_bytes=1000)


def saved_model(number):
    graph = (corpus.folder(_GRAPHS[number]) / "saved_model.pb").read_bytes()
    fingerprint = bytes([8, number + 1])
    variables = checkpoint(number, "variables/variables")
    return variables | {"fingerprint.pb": fingerprint, "saved_model.pb": graph}


def put(root, files):
    """Replace a model as tfio's writers do."""
    for name in reversed(files):
        if name.endswith(_MARKERS) and tfio.exists(f"{root}/{name}"):
            tfio.remove(f"{root}/{name}")
    for name, content in files.items():
        tfio.makedirs(f"{root}/{name}".rpartition("/")[0])
        write(f"{root}/{name}", content)


class Forwards(Clock):
    def start(self, work):
        raise RuntimeError("no threads, so each task runs when it is waited for")


class Backwards(Clock):
    def start(self, work):
        work()  # at once, and so before the caller's own share


@pytest.fixture(params=[Forwards, Backwards])
def store(request, monkeypatch):
    """Tasks run in the caller's thread, so that each order of requests can be repeated."""
    if request.param is Backwards:
        monkeypatch.setattr(
            "tfio.tensors.probes.run_all", lambda work, items: [*map(work, items[::-1])][::-1]
        )
    with Context(clock=request.param()):
        yield Hooked()


def outcomes(store, old, new, reader):
    """What `reader` gives with the replacement before each of its requests in turn."""
    for step in itertools.count():
        put(store.root, old)
        requests = itertools.count()

        def before(operation, path, step=step, requests=requests):
            if next(requests) == step:
                put(store.root, new)

        store.before = before
        try:
            yield reader(store.root)
        except tfio.AbortedError:
            yield "aborted"
        store.before = lambda operation, path: None
        if next(requests) <= step:
            return


def first_values(arrays):
    return tuple(int(array[0]) for array in arrays.values())


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize(
    ("files", "name"), [(sharded_safetensors, ""), (checkpoint, "/ckpt"), (one_shard, "/ckpt")]
)
def test_a_load_never_mixes_shards(store, files, name, checked):
    def load(root):
        return first_values(tfio.load_checkpoint(root + name, verify=checked))

    assert set(outcomes(store, files(0), files(1), load)) == {(0, 0), (1, 1), "aborted"}


def test_v1_shards_are_of_one_save(store):
    first = (corpus.folder("serving_v1_sharded_name") / "export-00000-of-00001").read_bytes()
    second = table.encode([(b"", b"\n\0")])  # metadata that lists no tensor
    marker, other = "ckpt-00000-of-00002", "ckpt-00001-of-00002"

    def names(root):
        return frozenset(tfio.open_checkpoint(f"{root}/ckpt-?????-of-00002").tensors)

    # The shards change places, so a mixture has the same one twice.
    old, new = {other: second, marker: first}, {other: first, marker: second}
    put(store.root, old)
    assert set(outcomes(store, old, new, names)) == {names(store.root), "aborted"}


def described_by_load(root):
    model = tfio.load_saved_model(root)
    values = first_values(model.variables.read_many())
    return tuple(model.signatures), model.fingerprint, values


def described_by_contents(root):
    contents = locate(root, models=True).contents(fingerprint=True)
    values = first_values(contents.source.read(["a", "b"], True))
    return tuple(contents.graphs[0].signatures), contents.fingerprint, values


@pytest.mark.parametrize("describe", [described_by_load, described_by_contents])
def test_a_graph_comes_with_its_own_variables_and_fingerprint(store, describe):
    versions, whole = [saved_model(0), saved_model(1)], {"aborted"}
    for files in versions:
        put(store.root, files)
        whole.add(describe(store.root))
    assert len(whole) == 3
    assert set(outcomes(store, *versions, describe)) == whole


def test_a_pickled_model_reads_no_later_fingerprint(memory_root):
    put(memory_root, saved_model(0))
    model = pickle.loads(pickle.dumps(tfio.load_saved_model(memory_root)))
    put(memory_root, saved_model(1))
    with pytest.raises(tfio.AbortedError):
        _ = model.fingerprint


def test_verify_does_not_call_a_replacement_damage(store):
    old = one_shard(0)
    prefix = tfio.save_checkpoint(f"memory://scratch/{next(_folders)}/ckpt", {"a": 1})
    new = {name: read(prefix + name.removeprefix("ckpt")) for name in old}
    found = outcomes(store, old, new, lambda root: tuple(verify(f"{root}/ckpt").problems))
    assert set(found) == {(), "aborted"}


def test_diff_compares_the_assets_of_the_graph_that_it_read(store):
    folder = corpus.folder(_GRAPHS[0])
    paths = sorted(filter(lambda path: path.is_file(), folder.rglob("*")), reverse=True)
    paths.sort(key=lambda path: (path.name == "saved_model.pb", path.suffix == ".index"))
    old = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    (asset,) = (name for name in old if name.startswith("assets/"))
    new = old | {asset: b"other"} | checkpoint(1, "variables/variables")
    new["saved_model.pb"] = new.pop("saved_model.pb")

    def changed(root):
        return frozenset(d.what for d in diff(str(folder), root, quick=True).differences)

    expected = {frozenset(), frozenset({"asset", "tensor"}), "aborted"}
    assert set(outcomes(store, old, new, changed)) == expected


@pytest.mark.parametrize(
    "versions",
    [itertools.repeat(None), map(str, itertools.count()), itertools.cycle("aab")],
    ids=["none", "always new", "replicas"],
)
def test_versions_that_say_nothing_fall_back_on_content(memory_root, monkeypatch, versions):
    opened = MemoryFile.__init__

    def open_file(self, file):
        opened(self, file)
        self.version = next(versions)

    monkeypatch.setattr(MemoryFile, "__init__", open_file)
    for number, files in enumerate((sharded_safetensors, one_shard, saved_model)):
        put(f"{memory_root}/{number}", files(1))
        assert first_values(tfio.load_checkpoint(f"{memory_root}/{number}")) == (1, 1)
    assert described_by_load(f"{memory_root}/2")[2] == (1, 1)
    model = tfio.load_saved_model(f"{memory_root}/2")
    graph = read(f"{memory_root}/2/saved_model.pb")
    write(f"{memory_root}/2/saved_model.pb", graph[::-1])
    if next(versions) not in ("a", "b"):  # a replica's version would change with the content
        with pytest.raises(tfio.AbortedError):
            _ = model.fingerprint


def test_only_the_shards_that_entries_use_need_exist(memory_root):
    files = checkpoint(1)
    entries = bundle.decode_index(files["ckpt.index"]).entries
    entries["b"] = entries["b"]._replace(shard=5)
    prefix = f"{memory_root}/ckpt"
    names = [bundle.shard_name(prefix, shard, 907) for shard in (0, 5)]
    for name, content in zip(names, files.values(), strict=False):
        write(name, content)
    write(f"{prefix}.index", bundle.encode_index(entries, 907))
    assert locate(prefix).open().data_files() == names
    assert first_values(tfio.load_checkpoint(prefix)) == (1, 1)
    assert verify(prefix).ok
    tfio.remove(names[1])
    assert {damage.file for damage in verify(prefix).problems} == {names[1]}


def test_reprs_hide_a_password(memory_root):
    root = "memory://user:hunter2@host/model"
    put(root, saved_model(0))
    model = tfio.load_saved_model(root)
    for shown in map(repr, (model, model.variables)):
        assert "user:***@host/model" in shown and "hunter2" not in shown
    assert b"hunter2" in pickle.dumps(model)
