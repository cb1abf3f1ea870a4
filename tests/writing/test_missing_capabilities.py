"""What guarantees.md says of saving and publishing on a scheme without the race capabilities."""

import contextlib
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import tfio
from tests.support.files import tree, write
from tests.tools import models
from tests.versions.support import model_files
from tfio.plugin import Capability, Filesystem, Plugin, Scheme
from tfio.versions.numbers import has_marker
from tfio_plugins.local import LocalFile, LocalFilesystem, MappedRegion
from tfio_plugins.local.writer import InPlaceWriter

USUAL = [Capability.LIST, Capability.WRITE, Capability.ATOMIC_WRITES]
LOOKS_THEN_WRITES = {"open_write": lambda disk, path: LocalFilesystem.open_write(disk, path)}


@pytest.fixture
def mount(tmp_path):
    """A folder on a local disk that has these operations, and declares only these capabilities."""
    name = f"weak{uuid.uuid4().hex}"

    def register(*capabilities, **operations):
        tables = {"random_access_file": LocalFile, "writable_file": InPlaceWriter}
        filesystem = type("Disk", (LocalFilesystem,), operations)
        declared = [*USUAL, *capabilities]
        scheme = Scheme(
            name, filesystem, **tables, memory_region=MappedRegion, capabilities=declared
        )
        tfio.register(Plugin(name, [scheme]))
        return f"{name}://{tmp_path}/store"

    yield register
    tfio.unregister(name)


def overtake_a_save(prefix):
    def pairs():
        yield "a", numpy.zeros(3)
        tfio.save_checkpoint(prefix, {"a": numpy.ones(3), "b": numpy.ones(3)})
        yield "b", numpy.zeros(3)

    with pytest.raises(tfio.AbortedError):
        tfio.save_checkpoint(prefix, pairs())


@pytest.mark.parametrize("is_exclusive", [True, False])
def test_a_save_that_loses_harms_nothing(is_exclusive, mount):
    root = mount(Capability.EXCLUSIVE_CREATE) if is_exclusive else mount(**LOOKS_THEN_WRITES)
    overtake_a_save(f"{root}/ckpt")
    assert tfio.load_checkpoint(f"{root}/ckpt")["b"].tolist() == [1, 1, 1]
    assert len(tfio.listdir(root)) == 2


def in_step(*parts):
    """Operations that hold two racers together, the first time each opens a file of these kinds."""
    gates = {part: threading.Barrier(2) for part in parts}

    def meeting(operation):
        def opening(disk, path):
            writer = operation(disk, path)
            for part in parts:
                if part in path and (gate := gates.get(part)):
                    gate.wait(60)
                    gates.pop(part, None)
            return writer

        return opening

    return {
        "open_write": meeting(LocalFilesystem.open_write),
    }


def race(work, numbers=(1, 2)):
    """What each call returned, of those that did not lose."""

    def attempt(number):
        with contextlib.suppress(tfio.AbortedError, tfio.AlreadyExistsError):
            return work(number)

    with ThreadPoolExecutor(len(numbers)) as threads:
        results = dict(zip(numbers, threads.map(attempt, numbers), strict=True))
    return {number: result for number, result in results.items() if result}


@pytest.mark.parametrize("overwrite", [None, False])
def test_without_exclusive_create_two_savers_leave_one_whole_checkpoint(overwrite, mount):
    root = mount(**in_step("/ckpt.data-"))
    won = race(
        lambda number: tfio.save_checkpoint(
            f"{root}/ckpt", models.weights(number), max_shard_bytes=32, overwrite=overwrite
        )
    )
    assert len(won) <= 1 if overwrite is False else won
    assert models.loaded_version(root, "ckpt.index") in (won or [None])
    assert not tfio.glob(f"{root}/*claim*")


def test_a_killed_savers_claim_blocks_no_later_save(mount):
    root = mount(**LOOKS_THEN_WRITES)
    write(f"{root}/ckpt.data-00000-claim-00001.{'0' * 16}", b"")
    tfio.save_checkpoint(f"{root}/ckpt", models.weights(1))
    assert tfio.listdir(root) == ["ckpt.data-00000-of-00002", "ckpt.index"]


def test_a_save_needs_neither_atomic_rename_nor_safe_append(mount, caplog):
    loaded = []

    def rename_in_steps(disk, source, target):
        for step in (
            lambda: disk.delete_file(target),
            lambda: disk.copy_file(source, target),
            lambda: disk.delete_file(source),
        ):
            step()
            loaded.append(tfio.load_checkpoint(prefix)["a"].tolist())

    root = mount(rename_file=rename_in_steps, open_append=Filesystem.open_append)
    prefix = f"{root}/ckpt"
    for value in (1, 2):
        loaded.clear()
        pairs = ((name, numpy.full(2, value)) for name in "ab")
        limit = None if value == 1 else 16  # Only shards of unknown number are renamed.
        tfio.save_checkpoint(prefix, pairs, max_shard_bytes=limit, update_state=True)
    assert loaded == [[1, 1]] * 6
    assert tfio.load_checkpoint(root)["a"].tolist() == [2, 2]
    assert not caplog.text


def assert_publishers_get_their_own_numbers(base, tmp_path, count):
    sources = {number: str(tmp_path / f"source-{number}") for number in range(count)}
    for number, source in sources.items():
        models.make_safetensors(source, number)
    won = race(lambda number: tfio.publish(sources[number], base), list(sources))
    assert len(set(won.values())) == count
    for number, version in won.items():
        assert model_files(version) == tree(sources[number]) | {"_SUCCESS": b""}


def test_without_exclusive_create_two_publishers_get_different_numbers(mount, tmp_path):
    base = mount(**in_step("/.tfio-claims/1"))
    assert_publishers_get_their_own_numbers(base, tmp_path, 2)


def test_without_exclusive_create_a_lone_publisher_counts_up(mount, tmp_path, caplog):
    base, model = mount(**LOOKS_THEN_WRITES), models.make_model(tmp_path / "model", 1)
    assert [tfio.publish(model, base) for _ in range(2)] == [f"{base}/1", f"{base}/2"]
    assert not caplog.text


def test_publishers_on_a_store_that_ignores_preconditions(garage_root, tmp_path):
    assert_publishers_get_their_own_numbers(garage_root, tmp_path, 4)


def test_savers_on_a_store_that_ignores_preconditions(garage_root):
    for numbers in (1, 2, 3), (4, 5, 6):
        won = race(
            lambda n: tfio.save_checkpoint(
                f"{garage_root}/ckpt", models.weights(n), max_shard_bytes=32
            ),
            numbers,
        )
        assert models.loaded_version(garage_root, "ckpt.index") in won


@pytest.mark.parametrize("capabilities", [[], [Capability.ATOMIC_RENAME]])
def test_without_atomic_rename_a_versions_folder_appears_before_it_is_complete(
    capabilities, mount, tmp_path
):
    base, model = mount(*capabilities), models.make_model(tmp_path / "model", 1)
    unfinished = []

    def look(*_):
        for version in tfio.glob(f"{base}/[0-9]*"):
            if has_marker(version):
                assert model_files(version) == tree(model)
            else:
                unfinished.append(version)

    assert model_files(tfio.publish(model, base, progress=look)) == tree(model)
    assert bool(unfinished) == (not capabilities)
