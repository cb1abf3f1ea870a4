"""Run as a program: real TensorFlow writes checkpoints, and reads those that tfio wrote.

Each step leaves its answer in a pickle. TensorFlow's threads so stay out of the test process.
"""

import pickle
import sys
import traceback
from pathlib import Path

import numpy
import tensorflow as tf

from tests.loaders.samples import NUMPY_TYPES, QUANTIZED, every_dtype, sample

tf1 = tf.compat.v1


def tensor(name, array):
    if name in QUANTIZED:
        return tf.bitcast(array, getattr(tf, name))
    return tf.constant(array, tf.string if array.dtype == object else None)


def save_v2(prefix, arrays):
    tensors = [tensor(*item) for item in arrays.items()]
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(arrays),
        shape_and_slices=[""] * len(arrays),
        tensors=tensors,
    )
    return arrays


def dtypes(prefix):
    return save_v2(prefix, every_dtype())


def long_index(prefix):
    names = (f"{i * 7919 % 6000:04}/{'layer' * 20}" for i in range(6000))
    return save_v2(prefix, {name: numpy.full(3, i, "int32") for i, name in enumerate(names)})


def boxes(array):
    """Uneven pieces along both axes, with a whole axis spelled in both ways."""
    whole = f"{array.shape[0]} {array.shape[1]} "
    return {
        whole + "0,70:-": array[:70],
        whole + "70,100:0,2": array[70:170, :2],
        whole + "70,100:2,3": array[70:170, 2:],
        whole + "170,9030:0,5": array[170:],
    }


def slices(prefix):
    arrays = {name: sample(name, (9200, 5)) for name in ("float32", "float16", "string")}
    parts = [(name, *part) for name in arrays for part in boxes(arrays[name]).items()]
    for i, (name, spec, piece) in enumerate(parts):
        tf.raw_ops.SaveV2(
            prefix=f"{prefix}_parts/{i}",
            tensor_names=[name],
            shape_and_slices=[spec],
            tensors=[tensor(name, piece)],
        )
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=[f"{prefix}_parts/{i}" for i in range(len(parts))],
        destination_prefix=prefix,
    )
    return arrays


def max_shard_size(prefix):
    arrays = {"cube": sample("float32", (11, 13, 17)), "half": sample("float16", (50, 31))}
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=700)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    tf.train.Checkpoint(**{k: tf.Variable(v) for k, v in arrays.items()}).write(prefix, options)
    return {f"{name}/.ATTRIBUTES/VARIABLE_VALUE": array for name, array in arrays.items()}


def cut_strings(prefix):
    words = numpy.array([bytes([i]) * (190 + i) for i in range(9)], object)
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=700)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    tf.train.Checkpoint(words=tf.Variable(words)).write(prefix, options)
    return {"words/.ATTRIBUTES/VARIABLE_VALUE": words}


def objects(prefix):
    weight = tf.Variable([1.0, 2.0], name="weight")
    optimizer = tf1.train.MomentumOptimizer(0.1, 0.9)
    optimizer.apply_gradients([(tf.ones(2), weight)])
    iterator = iter(tf.data.Dataset.range(9).shuffle(4))
    next(iterator)
    root = tf.train.Checkpoint(layers={"a.b/c": weight}, optimizer=optimizer, iterator=iterator)
    manager = tf.train.CheckpointManager(root, prefix, max_to_keep=3)
    manager.save()
    return manager.save()


def v1(prefix):
    names = {*NUMPY_TYPES, "string", "qint8", "quint8", "qint32"} - {"uint32", "uint64"}
    arrays = {name: sample(name) for name in sorted(names)}
    arrays |= {"large": sample("float32", (300, 300)), "scalar": sample("int64", ())}
    tensors = [tensor(*item) for item in arrays.items()]
    tf.raw_ops.Save(filename=prefix, tensor_names=list(arrays), data=tensors)
    return arrays


def v1_shards(prefix):
    array = sample("float32", (9200, 5))
    for i, (spec, piece) in enumerate(boxes(array).items()):
        tf.raw_ops.SaveSlices(
            filename=f"{prefix}-{i:05}-of-00004",
            tensor_names=["w", f"only{i}"],
            shapes_and_slices=[spec, ""],
            data=[piece, numpy.int32(-i)],
        )
    return {"w": array} | {f"only{i}": numpy.array(-i, "int32") for i in range(4)}


def meta_graphs(folder):
    for suffix, as_text in (("", False), ("_text", True)):
        asset = Path(f"{folder}_vocab.txt")
        asset.write_text("word")
        builder = tf1.saved_model.Builder(folder + suffix)
        with tf.Graph().as_default(), tf1.Session() as session:
            x = tf1.placeholder(tf.float16, [None, 3], name="x")
            weight = tf1.get_variable("w", initializer=[1.0, 2.0])
            tf1.add_to_collection(tf1.GraphKeys.ASSET_FILEPATHS, tf.constant(str(asset)))
            session.run(weight.initializer)
            assets = tf1.get_collection(tf1.GraphKeys.ASSET_FILEPATHS)
            signature = tf1.saved_model.predict_signature_def({"x": x}, {"y": x * 2})
            builder.add_meta_graph_and_variables(session, ["train"], {"fit": signature}, assets)
            builder.add_meta_graph(["serve", "gpu"], {"predict": signature})
        builder.save(as_text)


def object_model(folder):
    module = tf.Module()
    module.w = tf.Variable([1.0, 2.0])
    ragged = tf.RaggedTensorSpec([None, None], tf.int32)
    module.f = tf.function(lambda x: {"y": x.flat_values}, input_signature=[ragged])
    tf.saved_model.save(module, folder, module.f)
    return tf.saved_model.experimental.read_fingerprint(folder).singleprint()


def restored(folder):
    """What TensorFlow makes of the checkpoints that tfio wrote."""
    answers = {}
    for index in Path(folder).glob("*.index"):
        prefix = str(index.with_suffix(""))
        types = tf.train.load_checkpoint(prefix).get_variable_to_dtype_map()
        values = tf.raw_ops.RestoreV2(
            prefix=prefix,
            tensor_names=list(types),
            shape_and_slices=[""] * len(types),
            dtypes=list(types.values()),
        )
        answers[index.stem] = {
            name: (dtype.name, numpy.array(value.numpy(), object if dtype == tf.string else None))
            for (name, dtype), value in zip(types.items(), values, strict=True)
        }
    return answers, tf.train.latest_checkpoint(folder)


def round_trip(folder):
    """An object-based checkpoint still restores after tfio has read, changed and written it."""
    import tfio

    weight = tf.Variable([1.0, 2.0])
    root = tf.train.Checkpoint(weight=weight)
    manager = tf.train.CheckpointManager(root, folder, max_to_keep=5)
    arrays = tfio.load_checkpoint(manager.save())
    arrays["weight/.ATTRIBUTES/VARIABLE_VALUE"] *= 10
    tfio.save_checkpoint(f"{folder}/edited", arrays, update_state=True)
    manager = tf.train.CheckpointManager(root, folder, max_to_keep=5)
    root.restore(manager.latest_checkpoint).assert_consumed()
    return weight.numpy().tolist(), [Path(path).name for path in manager.checkpoints]


def merged(folder):
    """TensorFlow reads, slices and merges tensors whose entries hold tfio's block checksums."""
    import tfio

    arrays = {name: sample("float32", (300, 256), seed) for seed, name in enumerate("ab")}
    parts = [tfio.save_checkpoint(f"{folder}/{name}/part", {name: arrays[name]}) for name in arrays]
    found = {"a": tf.train.load_checkpoint(parts[0]).get_tensor("a")}
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=f"{folder}/ckpt")
    (found["rows of b"],) = tf.raw_ops.RestoreV2(
        prefix=f"{folder}/ckpt",
        tensor_names=["b"],
        shape_and_slices=["300 256 100,50:-"],
        dtypes=[tf.float32],
    )
    found["b"] = tf.Variable(tf.zeros((300, 256)))
    tf1.train.Saver({"b": found["b"]}).restore(None, f"{folder}/ckpt")
    return arrays, {name: numpy.array(value) for name, value in found.items()}


def replaced_often(folder):
    """TensorFlow restores and deletes a checkpoint whose shard count exceeds its files."""
    import tfio

    weight = tf.Variable([1.0, 2.0])
    root = tf.train.Checkpoint(weight=weight, other=tf.Variable(3.0))
    prefix = tf.train.CheckpointManager(root, folder, max_to_keep=1).save()
    arrays = tfio.load_checkpoint(prefix)
    for limit in (None, 1, None, 1, 1):
        arrays["weight/.ATTRIBUTES/VARIABLE_VALUE"] *= 2
        tfio.save_checkpoint(prefix, arrays, max_shard_bytes=limit)
    before = tfio.listdir(folder)
    manager = tf.train.CheckpointManager(root, folder, max_to_keep=1)
    root.restore(manager.latest_checkpoint).assert_consumed()
    manager.save()
    return weight.numpy().tolist(), before, tfio.listdir(folder)


if __name__ == "__main__":
    base = Path(sys.argv[1])
    steps = (dtypes, long_index, slices, max_shard_size, cut_strings, objects, v1, v1_shards)
    for step in (*steps, meta_graphs, object_model, restored, round_trip, merged, replaced_often):
        try:
            answer = step(str(base / step.__name__))
        except Exception:
            answer = RuntimeError(traceback.format_exc())
        (base / f"{step.__name__}.answer").write_bytes(pickle.dumps(answer))
