"""TensorFlow's saves replace a model whole: under a kill, a failure, or a second saver."""

import contextlib
import itertools
import threading

import pytest

import tfio
from tests.bridge.kills import each_state
from tests.support.files import read, write
from tests.support.proxy import s3_error

pytestmark = pytest.mark.core_workflow
DATA = "data-00000-of-00001"
REFUSAL = s3_error(403, "AccessDenied")


def save_op(tf, prefix, **tensors):
    names, values = list(tensors), list(tensors.values())
    slices = [""] * len(names)
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=values)


def save_parts(tf, folder, value, numbers=(0, 1)):
    for n in numbers:
        save_op(tf, f"{folder}/c_temp/part-0000{n}-of-00002", **{f"t{n}": value})


def merge_parts(tf, folder):
    parts = [f"{folder}/c_temp/part-0000{n}-of-00002" for n in range(2)]
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=f"{folder}/c")


class OneShard:
    """Each kind saves a model in which everything is `value`, and loads the set of its values."""

    @staticmethod
    def save(tf, folder, value):
        tf.train.Checkpoint(v=tf.Variable(value)).write(f"{folder}/c")

    @staticmethod
    def load(tf, folder):
        reader = tf.train.load_checkpoint(f"{folder}/c")
        names = [name for name in reader.get_variable_to_shape_map() if name[0] != "_"]
        return {int(reader.get_tensor(name)) for name in names}


class Unsharded(OneShard):
    @staticmethod
    def save(tf, folder, value):
        save_op(tf, f"{folder}/c", v=value)


class TwoShards(OneShard):
    @staticmethod
    def save(tf, folder, value):
        save_parts(tf, folder, value)
        merge_parts(tf, folder)


class WithGraph:
    @staticmethod
    def save(tf, folder, value):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.constant(value, name="constant")
            session.run(tf.compat.v1.Variable(value, name="v").initializer)
            tf.compat.v1.train.Saver(save_relative_paths=True).save(session, f"{folder}/c")

    @staticmethod
    def load(tf, folder):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            saver = tf.compat.v1.train.import_meta_graph(f"{folder}/c.meta")
            saver.restore(session, tf.train.latest_checkpoint(folder))
            return set(map(int, session.run(["constant:0", tf.compat.v1.global_variables()[0]])))


class SavedModel:
    @staticmethod
    def save(tf, folder, value):
        write("asset.txt", b"%d" % value)
        model = tf.train.Checkpoint(v=tf.Variable(value), asset=tf.saved_model.Asset("asset.txt"))
        model.constant = tf.function(lambda: tf.constant(value), [], autograph=False)
        tf.saved_model.save(model, folder, signatures={})

    @staticmethod
    def load(tf, folder):
        model = tf.saved_model.load(folder)
        return {int(model.v), int(model.constant()), int(tf.io.read_file(model.asset).numpy())}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def path_of(kind, folder):
    return folder if kind is SavedModel else f"{folder}/c"


def names_under(root):
    return sorted(name for _, _, names in tfio.walk(root) for name in names)


def values_by_tfio(uri):
    return {int(v) for name, v in tfio.load_checkpoint(uri).items() if name[0] in "tv"}


@pytest.mark.parametrize(
    "kind", [OneShard, SavedModel, *map(slow, [Unsharded, TwoShards, WithGraph])]
)
def test_a_kill_at_any_request_leaves_the_old_model_or_the_new(tensorflow, proxy, tmp_path, kind):
    folder = f"{proxy.root}/live"
    tensorflow(lambda tf: kind.save(tf, folder, 1))
    before = names_under(folder)
    with each_state(proxy, folder) as copies:
        tensorflow(lambda tf: kind.save(tf, folder, 2))

    if kind is SavedModel:  # Until the first journal, only temporary files differ.
        copies = list(itertools.dropwhile(lambda c: not tfio.exists(f"{c}/.tfio-journal"), copies))
    found = tensorflow(lambda tf: [kind.load(tf, copy) for copy in copies])
    assert [values for values, _ in itertools.groupby(found)] == [{1}, {2}]
    found = [values_by_tfio(path_of(kind, copy)) for copy in copies]
    assert [values for values, _ in itertools.groupby(found)] == [{1}, {2}]

    # The finished save has only the usual files, and TensorFlow alone loads a download of them.
    assert len(names_under(folder)) == len(before)
    tfio.copytree(folder, tmp_path)
    assert tensorflow(lambda tf: kind.load(tf, str(tmp_path))) == {2}

    # The next save succeeds after a kill before the commit, and after one soon after it.
    for copy in copies[found.index({2}) - 1 :][:2]:
        tensorflow(lambda tf, copy=copy: kind.save(tf, copy, 3))
        assert tensorflow(lambda tf, copy=copy: kind.load(tf, copy)) == {3}


@pytest.mark.exhaustive
def test_keras_2_and_exports_replace_a_saved_model_whole(tensorflow, proxy):
    folder = f"{proxy.root}/live"

    def net(keras, value):
        model = keras.Sequential([keras.Input([1]), keras.layers.Dense(value, use_bias=False)])
        model.set_weights([weights * 0 + value for weights in model.get_weights()])
        model(model.get_weights()[0][:, :1])
        return model

    def save_with_keras_2(tf):
        import tf_keras

        net(tf_keras, 2).save(folder)

    def outputs(tf, copy):
        serve = tf.saved_model.load(copy).signatures["serving_default"]
        return tf.nest.flatten(serve(tf.ones([1, 1])))[0].numpy().tolist()

    tensorflow(lambda tf: net(tf.keras, 1).export(folder))
    with each_state(proxy, folder) as copies:
        tensorflow(save_with_keras_2)
    found = tensorflow(lambda tf: [outputs(tf, copy) for copy in copies])
    assert [values for values, _ in itertools.groupby(found)] == [[[1]], [[2, 2]]]
    assert "keras_metadata.pb" in tfio.listdir(folder)
    tensorflow(lambda tf: net(tf.keras, 3).export(folder))
    assert "keras_metadata.pb" not in tfio.listdir(folder)


def test_two_first_saves_keep_each_graph_with_its_variables(tensorflow, fresh, proxy):
    root, rivals = proxy.root, [lambda tf: WithGraph.save(tf, root, 3)]

    def interfere(request):
        has_graph = any(r.method == "PUT" and r.path.endswith("/c.meta") for r in proxy.log)
        if rivals and has_graph and not request.path.endswith("/c.meta"):
            fresh(rivals.pop())

    def attempt(tf):
        with contextlib.suppress(tf.errors.OpError, ValueError):
            WithGraph.save(tf, root, 2)

    proxy.rule = interfere
    tensorflow(attempt)
    assert not rivals and tensorflow(lambda tf: WithGraph.load(tf, root)) in ({2}, {3})


def test_tensorflow_deletes_an_overwritten_checkpoint_wholly(tensorflow, proxy):
    folder = f"{proxy.root}/live"
    tensorflow(lambda tf: WithGraph.save(tf, folder, 1))
    with each_state(proxy, folder) as copies:
        tensorflow(lambda tf: WithGraph.save(tf, folder, 2))
    committed = [copy for copy in copies if values_by_tfio(f"{copy}/c") == {2}]
    for copy in (committed[0], folder):
        tensorflow(lambda tf, copy=copy: tf.compat.v1.train.remove_checkpoint(f"{copy}/c"))
        assert names_under(copy) == ["checkpoint"]


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        (OneShard, 1),
        *(slow(kind, 1) for kind in (Unsharded, TwoShards, WithGraph, SavedModel)),
    ],
)
def test_a_second_saver_at_any_write_leaves_one_whole_model(tensorflow, fresh, proxy, kind, step):
    """Deletes are not held up, since MinIO ignores their conditions."""

    def attempt(tf, folder, value):
        try:
            kind.save(tf, folder, value)
        except (tf.errors.OpError, ValueError):  # TensorFlow's word for a vanished staging folder.
            return set()
        return {value}

    for moment in itertools.count(0, step):
        folder, changes, saved = f"{proxy.root}/{moment}", itertools.count(), []
        tensorflow(lambda tf, folder=folder: kind.save(tf, folder, 1))

        def interfere(request, folder=folder, changes=changes, moment=moment, saved=saved):
            if request.method == "PUT" and next(changes) == moment:
                saved.append(fresh(lambda tf: attempt(tf, folder, 3)))

        proxy.rule = interfere
        first = tensorflow(lambda tf, folder=folder: attempt(tf, folder, 2))
        proxy.rule = lambda request: None
        (value,) = tensorflow(lambda tf, folder=folder: kind.load(tf, folder))
        assert value in (first.union(*saved) or {1}), moment
        if not saved:
            break
    assert moment > 0


def test_parts_from_two_processes_are_merged_with_one_copy_each(tensorflow, fresh, proxy):
    root = proxy.root
    for value in (1, 2):
        proxy.log.clear()
        fresh(lambda tf, value=value: save_parts(tf, root, value, [0]))
        tensorflow(
            lambda tf, value=value: save_parts(tf, root, value, [1]) or merge_parts(tf, root)
        )
        assert sum("x-amz-copy-source" in request.headers for request in proxy.log) == 2
        assert tfio.load_checkpoint(f"{root}/c") == {"t0": value, "t1": value}
        assert len(names_under(root)) == 3


def test_a_sharding_policy_overwrites_its_own_checkpoint(tensorflow, s3_root):
    @tensorflow
    def restored(tf):
        policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=1000)
        options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
        for value in (1.0, 2.0):
            checkpoint = tf.train.Checkpoint(v=tf.Variable(tf.fill([600], value)))
            checkpoint.write(f"{s3_root}/c", options)
        checkpoint.v.assign(tf.zeros([600]))
        checkpoint.read(f"{s3_root}/c")
        return set(checkpoint.v.numpy().tolist())

    assert restored == {2}
    *shards, index = tfio.listdir(s3_root)
    assert (len(shards) > 2, len({name[-5:] for name in shards}), index) == (True, 1, "c.index")


def test_two_threads_do_not_merge_each_others_parts(tensorflow, s3_root):
    @tensorflow
    def _(tf):
        TwoShards.save(tf, s3_root, 1)
        save_parts(tf, s3_root, 2, [0])
        (other := threading.Thread(target=save_parts, args=(tf, s3_root, 3))).start()
        other.join()
        save_parts(tf, s3_root, 2, [1])
        for _ in range(2):
            with pytest.raises(tf.errors.AbortedError):
                merge_parts(tf, s3_root)
        assert TwoShards.load(tf, s3_root) == {1}
        TwoShards.save(tf, s3_root, 4)

    assert len(names_under(s3_root)) == 3


@pytest.mark.parametrize("kind", [OneShard, WithGraph, SavedModel])
def test_one_shard_is_never_copied_and_a_load_asks_for_no_journal(tensorflow, proxy, kind):
    root = proxy.root
    for value in (1, 2):
        tensorflow(lambda tf, value=value: kind.save(tf, root, value))
    assert not [r for r in proxy.log if ".data-" in r.headers.get("x-amz-copy-source", "")]
    proxy.log.clear()
    assert tensorflow(lambda tf: kind.load(tf, root)) == {2}
    # A graph's lookup is made alongside the opening of that graph.
    assert sum("journal" in request.path for request in proxy.log) <= (kind is WithGraph)


@pytest.mark.parametrize("refused", [".data-", "/c.index"])
def test_a_failed_save_keeps_the_old_checkpoint_and_can_be_repeated(tensorflow, proxy, refused):
    root = proxy.root
    tensorflow(lambda tf: OneShard.save(tf, root, 1))
    proxy.rule = lambda r: REFUSAL if r.method == "PUT" and refused in r.path else None

    @tensorflow
    def _(tf):
        with pytest.raises(tf.errors.PermissionDeniedError):
            OneShard.save(tf, root, 2)
        assert OneShard.load(tf, root) == {1}

    proxy.rule = lambda request: None
    tensorflow(lambda tf: OneShard.save(tf, root, 3))
    assert values_by_tfio(f"{root}/c") == {3}


def test_a_save_that_stops_after_its_first_rename_keeps_the_old_data(tensorflow, s3_root):
    @tensorflow
    def _(tf):
        Unsharded.save(tf, s3_root, 1)
        tf.io.write_file(f"{s3_root}/c.{DATA}.tempstate1", "new")
        tf.io.gfile.rename(f"{s3_root}/c.{DATA}.tempstate1", f"{s3_root}/c.{DATA}", overwrite=True)
        assert Unsharded.load(tf, s3_root) == {1}


def test_a_prefix_may_end_in_a_slash_or_name_a_folder(tensorflow, s3_root):
    @tensorflow
    def _(tf):
        SavedModel.save(tf, f"{s3_root}/m", 1)
        for prefix, value in itertools.product([f"{s3_root}/d/", f"{s3_root}/m"], [2, 3]):
            tf.train.Checkpoint(v=tf.Variable(value)).write(prefix)
            reader = tf.compat.v1.train.NewCheckpointReader(prefix)
            assert reader.get_tensor("v/.ATTRIBUTES/VARIABLE_VALUE") == value

    assert len(tfio.listdir(f"{s3_root}/d")) == 2


@pytest.mark.parametrize("look", ["read", "list", "final", "rename", "delete"])
def test_a_file_that_only_has_such_a_name_is_where_it_was_put(tensorflow, s3_root, look):
    name = f"c.part-00000-of-00001.{DATA}.tempstate1"
    uri = f"{s3_root}/{name}"

    @tensorflow
    def _(tf):
        gfile = tf.io.gfile
        tf.io.write_file(uri, "data")
        assert {
            "read": lambda: gfile.GFile(uri).read() == "data",
            "list": lambda: gfile.listdir(s3_root) == [name],
            "final": lambda: not gfile.exists(f"{s3_root}/c.{DATA}") and gfile.exists(uri),
            "rename": lambda: gfile.rename(uri, f"{s3_root}/other", overwrite=True) is None,
            "delete": lambda: gfile.remove(uri) is None,
        }[look]()

    expected = {"rename": [f"{s3_root}/other"], "delete": []}.get(look, [uri])
    assert tfio.glob(f"{s3_root}/*") == expected
    assert all(read(path) == b"data" for path in expected)


def test_a_part_that_is_never_merged_can_be_read(tensorflow, s3_root):
    prefix = f"{s3_root}/c.part-00000-of-00001"

    @tensorflow
    def value(tf):
        save_op(tf, prefix, v=5)
        return tf.train.load_checkpoint(prefix).get_tensor("v")

    assert value == tfio.load_checkpoint(prefix)["v"] == 5
