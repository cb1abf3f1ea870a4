"""save_checkpoint: what it takes, and what it leaves after a failure or a race."""

import concurrent.futures
import contextlib
import itertools
import os
import threading
import time
import weakref

import numpy
import pytest

import tfio
from tests.loaders.hooked import Hooked
from tests.loaders.samples import assert_same, every_dtype, same, sample, small_model
from tests.support.files import read, tree, write
from tests.support.proxy import LostReply, s3_error
from tfio.plugin import Capability


def save(prefix, seed, streamed=False):
    arrays = small_model(seed)
    tensors = iter(arrays.items()) if streamed else arrays
    tfio.save_checkpoint(prefix, tensors, max_shard_bytes=1000, update_state=True)


def shards(folder):
    return [name for name in tfio.listdir(folder) if ".data-" in name]


@pytest.mark.parametrize("streamed", [False, True])
def test_round_trip(root, streamed):
    arrays = every_dtype()
    tensors = iter(arrays.items()) if streamed else arrays
    tfio.save_checkpoint(f"{root}/new/ckpt", tensors, max_shard_bytes=400)
    assert_same(tfio.load_checkpoint(f"{root}/new"), arrays)
    sizes = [tfio.stat(f"{root}/new/{name}").size for name in shards(f"{root}/new")]
    assert len(sizes) > 3 and 0 < min(sizes) <= max(sizes) <= 400


def test_python_values_and_text(tmp_path):
    values = {"i": 3, "f": [[1.5]], "nul": b"a\0", "list": ["é", b"\0"], "u": numpy.array(["é"])}
    loaded = tfio.load_checkpoint(tfio.save_checkpoint(tmp_path / "ckpt.index", values))
    assert {name: array.tolist() for name, array in loaded.items()} == values | {
        "list": ["é".encode(), b"\0"],
        "u": ["é".encode()],
    }
    assert tfio.load_checkpoint(tfio.save_checkpoint(tmp_path / "none", {})) == {}


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (("", 1), "can't be named"),
        ((7, 1), "can't be named"),
        (("\0a", 1), "can't be named"),
        (("\ud800", 1), "can't be named"),
        (("first", 1), "two tensors"),
        (("x", None), "'x'.*NoneType"),
        (("x", [1, "a"]), "'x'.*mixes"),
        (("x", [[1], [2, 3]]), "'x'.*not an array"),
        (("x", numpy.datetime64("2020")), "'x'.*can't be stored"),
        (("x", numpy.zeros(2, [("float32", "i8")])), "'x'.*can't be stored"),
    ],
)
def test_a_bad_tensor_is_named_and_leaves_the_old_checkpoint(tmp_path, pair, message):
    prefix = tfio.save_checkpoint(tmp_path / "ckpt", small_model())
    before = tfio.listdir(tmp_path)
    with pytest.raises(tfio.InvalidArgumentError, match=message):
        tfio.save_checkpoint(prefix, [("first", 1), ("second", 2), pair], max_shard_bytes=1)
    assert tfio.listdir(tmp_path) == before
    assert_same(tfio.load_checkpoint(prefix), small_model())


@pytest.mark.parametrize("end", ["/", "/.", "/model.safetensors"])
def test_a_prefix_that_is_not_one(tmp_path, end):
    with pytest.raises(tfio.InvalidArgumentError, match="expected a prefix"):
        tfio.save_checkpoint(f"{tmp_path}{end}", {"a": 1})


def test_a_first_save_of_pairs_names_the_true_count_as_merging_needs(root):
    pairs = ((name, numpy.ones(9)) for name in "abc")
    tfio.save_checkpoint(f"{root}/ckpt", pairs, max_shard_bytes=80)
    assert sorted(shards(root)) == [f"ckpt.data-{shard:05}-of-00003" for shard in range(3)]


def test_a_list_of_pairs_is_saved_without_renaming(proxy):
    pairs = [(name, numpy.ones(9)) for name in "abc"]
    tfio.save_checkpoint(f"{proxy.root}/ckpt", pairs, max_shard_bytes=80)
    assert [r for r in proxy.log if "x-amz-copy-source" in r.headers] == []
    assert len(shards(proxy.root)) == 3
    assert_same(tfio.load_checkpoint(f"{proxy.root}/ckpt"), dict(pairs))


def test_a_first_save_looks_up_each_free_name_once(proxy):
    tfio.save_checkpoint(f"{proxy.root}/ckpt", {"w": numpy.ones(9 << 20, "uint8")})
    looks = [r.path.rpartition("/")[2] for r in proxy.log if (r.method, r.status) == ("HEAD", 404)]
    assert looks == ["ckpt.index", "ckpt.data-00000-of-00001"]


@pytest.mark.parametrize(
    ("saver", "name", "limit"),
    [
        (tfio.save_checkpoint, "ckpt", None),
        (tfio.save_checkpoint, "ckpt", 1000),
        (tfio.save_safetensors, "m.safetensors", None),
    ],
)
def test_an_array_that_changes_during_a_save_leaves_the_old_model(proxy, saver, name, limit):
    old = {"w": numpy.ones(3)}
    uri = saver(f"{proxy.root}/{name}", old)
    new = {"step": 1, "w": numpy.zeros(9 << 20, "uint8")}

    def change(request):
        if "uploads" in request.query and "probe" not in request.path:
            new["w"][-1] = 1

    proxy.rule = change
    with pytest.raises(tfio.AbortedError, match=r"'w'.*changed while it was being saved"):
        saver(uri, new, max_shard_bytes=limit)
    assert_same(tfio.load_checkpoint(uri), old)


def test_pairs_are_taken_one_at_a_time(tmp_path):
    references = []

    def make():
        assert all(reference() is None for reference in references)
        array = numpy.full(1000, len(references))
        references.append(weakref.ref(array))
        return array

    for limit in (None, 20_000):
        pairs = ((f"{i}", make()) for i in range(9))
        tfio.save_checkpoint(tmp_path / "ckpt", pairs, max_shard_bytes=limit)
    assert tfio.open_checkpoint(tmp_path).read("8")[0] == 17


def test_replacing_removes_the_old_shards_and_no_neighbour(root):
    tfio.save_checkpoint(f"{root}/c[1]0", small_model(9))
    tfio.save_checkpoint(f"{root}/c1", small_model(9))
    neighbours = shards(root)
    saves = [(None, 1, 1), (None, 1, 2), (1, 4, 4), (None, 1, 5), (1, 4, 6)]
    for seed, (limit, used, count) in enumerate(saves):
        tfio.save_checkpoint(f"{root}/c[1]", small_model(seed), max_shard_bytes=limit)
        assert_same(tfio.load_checkpoint(f"{root}/c[1]"), small_model(seed))
        own = [f"c[1].data-{i:05}-of-{count:05}" for i in range(used)]
        assert shards(root) == sorted(neighbours + own)


def test_a_damaged_checkpoint_can_be_replaced(root):
    prefix = tfio.save_checkpoint(f"{root}/ckpt", small_model(0))
    write(f"{prefix}.index", b"garbage")
    tfio.save_checkpoint(prefix, small_model(1))
    assert_same(tfio.load_checkpoint(prefix), small_model(1))


def test_overwrite_is_refused_where_it_is_unsafe_or_unwanted(tmp_path):
    risky = tfio.save_checkpoint(
        Hooked(without=[Capability.ATOMIC_WRITES]).root + "/ckpt", small_model(0)
    )
    safe = tfio.save_checkpoint(tmp_path / "ckpt", small_model(0), overwrite=False)
    for prefix, overwrite in ((risky, None), (safe, False)):
        with pytest.raises(tfio.AlreadyExistsError):
            tfio.save_checkpoint(prefix, small_model(1), overwrite=overwrite)
        assert_same(tfio.load_checkpoint(prefix), small_model(0))
        tfio.save_checkpoint(prefix, small_model(1), overwrite=True)
        assert_same(tfio.load_checkpoint(prefix), small_model(1))


def test_saving_needs_no_right_to_list():
    store = Hooked()
    store.refuse_to_list()
    for seed in range(3):
        tfio.save_checkpoint(f"{store.root}/ckpt", small_model(seed))
        assert_same(tfio.load_checkpoint(f"{store.root}/ckpt"), small_model(seed))


def test_the_state_file_keeps_its_history(tmp_path):
    for name in "aba":
        tfio.save_checkpoint(tmp_path / name, {"x": 1}, update_state=True)
    assert (tmp_path / "checkpoint").read_text().splitlines() == [
        'model_checkpoint_path: "a"',
        'all_model_checkpoint_paths: "b"',
        'all_model_checkpoint_paths: "a"',
    ]
    write(str(tmp_path / "checkpoint"), b"{{{")
    with pytest.raises(tfio.DataLossError):
        tfio.save_checkpoint(tmp_path / "c", {"x": 1}, update_state=True)
    assert read(tmp_path / "checkpoint") == b"{{{"
    assert not list(tmp_path.glob("c.*"))


def test_shards_of_a_killed_save_go_only_when_a_day_old(tmp_path):
    old, recent = (tmp_path / f"ckpt.data-00000-of-0000{count}" for count in (1, 2))
    for shard in (old, recent):
        shard.write_bytes(b"data")
    os.utime(old, (0, time.time() - 25 * 3600))
    tfio.save_checkpoint(tmp_path / "ckpt", small_model())
    assert_same(tfio.load_checkpoint(tmp_path), small_model())
    assert (old.exists(), recent.exists()) == (False, True)


def test_a_failed_first_save_to_a_bucket_leaves_only_an_empty_first_shard(proxy):
    """It keeps the next save from taking names that a late delete may still reach."""
    prefix, refusal = f"{proxy.root}/ckpt", s3_error(403, "AccessDenied")
    proxy.rule = lambda r: refusal if r.method == "PUT" and ".data-00002-" in r.path else None
    with pytest.raises(tfio.PermissionDeniedError):
        save(prefix, 1)
    proxy.rule = lambda request: None
    assert tree(proxy.root) == {"ckpt.data-00000-of-00003": b""}
    save(prefix, 2)
    assert seed_at(prefix) == 2
    assert shards(proxy.root) == [f"ckpt.data-0000{i}-of-00004" for i in range(3)]


@pytest.mark.parametrize("existing", [False, True])
def test_saving_after_a_killed_save_needs_no_right_to_list(existing):
    store = Hooked()
    prefix = f"{store.root}/ckpt"
    if existing:
        tfio.save_checkpoint(prefix, small_model(0))
    left = f"{prefix}.data-00000-of-0000{1 + existing}"
    write(left, b"from the killed save")
    store.refuse_to_list()
    for seed in (1, 2):
        tfio.save_checkpoint(prefix, small_model(seed))
        assert_same(tfio.load_checkpoint(prefix), small_model(seed))
    assert read(left) == b"from the killed save"  # It might have been a running one.


def leave_abandoned_shard(folder, count):
    shard = folder / f"ckpt.data-00000-of-{count:05}"
    shard.write_bytes(b"data")
    os.utime(shard, (1, 1))


def counts_of_saves(folder, saves):
    for seed in range(saves):
        before = set(shards(folder))
        tfio.save_checkpoint(folder / "ckpt", small_model(seed))
        assert_same(tfio.load_checkpoint(folder), small_model(seed))
        (new,) = set(shards(folder)) - before
        yield int(new[-5:])


def test_the_shard_count_wraps_after_five_digits(tmp_path):
    leave_abandoned_shard(tmp_path, 99_997)
    assert list(counts_of_saves(tmp_path, 5)) == [99_998, 99_999, 1, 2, 3]
    assert shards(tmp_path) == ["ckpt.data-00000-of-00003"]


def test_an_abandoned_shard_with_the_last_count_does_not_make_names_repeat(tmp_path):
    leave_abandoned_shard(tmp_path, 99_999)
    assert list(counts_of_saves(tmp_path, 4)) == [1, 2, 3, 4]
    leave_abandoned_shard(tmp_path, 99_999)
    assert list(counts_of_saves(tmp_path, 2)) == [5, 6]
    assert shards(tmp_path) == ["ckpt.data-00000-of-00006"]


def seed_at(uri):
    """Which save is there, whole. Checksums are off, so that a mixture would load."""
    try:
        loaded = tfio.load_checkpoint(uri, verify=False)
    except tfio.NotFoundError as error:
        assert "no checkpoint" in str(error)
        return None
    assert same(loaded, small_model(int(loaded["step"])))
    return int(loaded["step"])


def interruptions(existing):
    """A fresh store for each step of a save. `at(action)` arms that step, and the last is idle."""
    for step in itertools.count():
        store, calls, reached = Hooked(), itertools.count(), []
        if existing:
            save(f"{store.root}/ckpt", 0)

        def at(action, onwards, store=store, calls=calls, step=step, reached=reached):
            def before(operation, path):
                if (now := next(calls)) == step or (onwards and now > step):
                    reached.append(now)
                    action()

            store.before = before

        yield store, at
        if not reached:
            assert step > 5
            return


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("onwards", [False, True], ids=["one-failure", "dead"])
def test_a_save_that_fails_at_any_step(existing, streamed, onwards):
    def full_disk():
        raise tfio.ResourceExhaustedError("injected")

    outcomes = set()
    for store, at in interruptions(existing):
        prefix = f"{store.root}/ckpt"
        at(full_disk, onwards)
        with contextlib.suppress(tfio.ResourceExhaustedError):
            save(prefix, 1, streamed)
        store.before = lambda operation, path: None
        outcomes.add(seed_at(prefix))
        save(prefix, 2, streamed)
        assert seed_at(store.root) == 2
    assert outcomes == {0 if existing else None, 1}


@pytest.mark.parametrize("rival_saves", [1, pytest.param(3, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("existing", [False, True])
def test_a_rival_that_saves_at_any_step(existing, streamed, rival_saves):
    for store, at in interruptions(existing):
        prefix, succeeded = f"{store.root}/ckpt", []

        def attempt(seed, prefix=prefix, succeeded=succeeded):
            with contextlib.suppress(tfio.AbortedError):
                save(prefix, seed, streamed)
                succeeded.append(seed)

        at(lambda: [attempt(2 + i) for i in range(rival_saves)], onwards=False)
        attempt(1)
        store.before = lambda operation, path: None
        assert seed_at(prefix) in succeeded


# The GCS emulator ignores preconditions, and moto does not check and write in one step.
@pytest.mark.parametrize("scheme", ["local", "memory", "s3", "fake_gcs", "azure"])
def test_racing_savers_on_real_stores(request, scheme):
    root = request.getfixturevalue(f"{scheme}_root")
    prefix, start = f"{root}/ckpt", threading.Barrier(2)

    def attempt(seed):
        start.wait()
        with contextlib.suppress(tfio.AbortedError):
            tfio.save_checkpoint(prefix, small_model(seed) | {"step": seed})
            return seed
        return None

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for seeds in ((1, 2), (3, 4), (5, 6), (7, 8)):
            succeeded = set(pool.map(attempt, seeds)) - {None}
            assert seed_at(prefix) in succeeded


@pytest.mark.parametrize("existing", [False, True])
def test_a_lost_reply_to_every_write(proxy, existing):
    prefix, seen = f"{proxy.root}/ckpt", set()
    if existing:
        save(prefix, 0)

    def rule(request):
        if request.method in ("PUT", "DELETE") and (request.method, request.path) not in seen:
            seen.add((request.method, request.path))
            return LostReply()
        return None

    proxy.rule = rule
    save(prefix, 1, streamed=True)
    assert seed_at(proxy.root) == 1
    assert len(shards(proxy.root)) == 3


def test_a_large_tensor_is_split_and_joined(root):
    arrays = {"odd": sample("uint8", (3,)), "large": numpy.arange(3_000_000)}
    assert_same(tfio.load_checkpoint(tfio.save_checkpoint(f"{root}/ckpt", arrays)), arrays)
