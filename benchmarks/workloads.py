"""The files that are measured. Each is made once, by TensorFlow where it is TensorFlow's."""

import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tfio
from tests.versions.signing import TEAM
from tfio.core.location import resolve
from tfio.plugin import run_all
from tfio_plugins.objects import Write
from tfio_plugins.objects.commits import put_whole

SHARD = "large/variables/variables.data-00000-of-00001"
RECORD_BYTES, RECORD_COUNT = 100_000, 10_000
EXAMPLE_COUNT = 200_000
FEATURES = {
    f"{name}_{index}": dtype
    for name, dtype, count in [
        ("float", "float32", 20),
        ("int", "int64", 15),
        ("text", "string", 5),
    ]
    for index in range(count)
}


def large_tensors(layers: int = 18) -> Iterator[tuple[str, Any]]:
    """217 float32 tensors, 1.04 GB."""
    shapes = [(1024, 1024)] * 4 + [(1024, 4096), (4096, 1024)] + [(1024,)] * 6
    generator = np.random.default_rng(0)
    yield "embedding", generator.random((32000, 1024), np.float32)
    for layer in range(layers):
        for index, shape in enumerate(shapes):
            yield f"layer{layer}_{index}", generator.random(shape, np.float32)


def large_module() -> Any:
    import tensorflow as tf

    module = tf.Module()
    for name, array in large_tensors():
        setattr(module, name, tf.Variable(array))
    return module


def _small_tensors(count: int) -> dict[str, Any]:
    values = np.random.default_rng(0).random((count, 1024), np.float32)
    return {f"tensor_{index:06}": row for index, row in enumerate(values)}


def _large(folder: str, *, is_changed: bool = False) -> None:
    import tensorflow as tf

    module = large_module()
    if is_changed:
        module.layer9_6.assign_add(tf.ones(1024))  # 4 kB
    look_up = tf.function(lambda ids: tf.gather(module.embedding, ids))
    signature = look_up.get_concrete_function(tf.TensorSpec([None], tf.int32))
    tf.saved_model.save(module, folder, signatures=signature)


def _many(folder: str) -> None:
    import tensorflow as tf

    tensors = _small_tensors(20_000)
    names, values = list(tensors), list(tensors.values())
    tf.raw_ops.SaveV2(
        prefix=f"{folder}/ckpt", tensor_names=names, shape_and_slices=[""] * 20_000, tensors=values
    )


def _safetensors(folder: str) -> None:
    from safetensors.numpy import save_file

    save_file(dict(large_tensors()), f"{folder}/model.safetensors")


def _published(*models: Callable[[str], object]) -> Callable[[str], None]:
    def make(base: str) -> None:
        for model in models:
            with tempfile.TemporaryDirectory(dir=Path(base).parent) as export:
                model(export)
                tfio.publish(export, base, key=TEAM.private)

    return make


def _keras(folder: str) -> None:
    """120 dense layers, 240 tensors, 1.0 GB."""
    import keras

    layers = [keras.layers.Dense(1448) for _ in range(120)]
    keras.Sequential([keras.Input((1448,)), *layers]).save(f"{folder}/model.keras")


def _records(folder: str) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(f"{folder}/data.tfrecord") as writer:
        for _ in range(RECORD_COUNT):
            writer.write(os.urandom(RECORD_BYTES))


def _write_examples(folder: str, rows: Iterable[dict[str, Any]], copies: int = 1) -> None:
    import tensorflow as tf

    lists = {float: "float_list", int: "int64_list", bytes: "bytes_list"}

    def serialized(row: dict[str, Any]) -> bytes:
        features = {name: {lists[type(value)]: {"value": [value]}} for name, value in row.items()}
        return tf.train.Example(features={"feature": features}).SerializeToString()

    with tf.io.TFRecordWriter(f"{folder}/data.tfrecord") as writer:
        for record in list(map(serialized, rows)) * copies:
            writer.write(record)


def _examples(folder: str) -> None:
    chance = random.Random(0)
    makers = {
        "float32": chance.random,
        "int64": lambda: chance.getrandbits(chance.randint(1, 32)),
        "string": partial(chance.randbytes, 12),
    }
    rows = ({n: makers[dtype]() for n, dtype in FEATURES.items()} for _ in range(10_000))
    _write_examples(folder, rows, EXAMPLE_COUNT // 10_000)


def _images(folder: str) -> None:
    rows = ({"image": os.urandom(RECORD_BYTES), "label": label} for label in range(1000))
    _write_examples(folder, rows, RECORD_COUNT // 1000)


def _streamed(copies: int) -> Callable[[str], None]:
    def make(folder: str) -> None:
        tensors = dict(large_tensors())
        pairs = ((f"{n}/{name}", a) for n in range(copies) for name, a in tensors.items())
        tfio.save_checkpoint(f"{folder}/ckpt", pairs)

    return make


def _keys(count: int) -> Callable[[str], None]:
    def make(folder: str) -> None:
        location = resolve(folder)
        store, key = location.filesystem.locate(location.path)
        run_all(
            lambda n: put_whole(store, Write(f"{key}/{n:06}"), memoryview(b"")), range(count), 8
        )

    return make


def _checkpoint(tensors: Callable[[], dict[str, Any]]) -> Callable[[str], object]:
    return lambda folder: tfio.save_checkpoint(f"{folder}/ckpt", tensors())


ON_DISK: dict[str, Callable[[str], object]] = {
    "large": _large,
    "versions": lambda folder: _large(f"{folder}/1"),
    "many": _many,
    "safetensors": _safetensors,
    "published": _published(_large, partial(_large, is_changed=True)),
    "published-safetensors": _published(_safetensors),
    "keras": _keras,
    "records": _records,
    "examples": _examples,
    "images": _images,
    "medium": _checkpoint(lambda: dict(large_tensors(layers=2))),
}
ONLY_IN_THE_BUCKET: dict[str, Callable[[str], object]] = {
    "stream-1": _streamed(1),
    "stream-10": _streamed(10),
    "many-10": _checkpoint(lambda: _small_tensors(200_000)),
    "keys-1": _keys(10_000),
    "keys-10": _keys(100_000),
}


def prepare(name: str, data: Path, bucket: str) -> None:
    """Make a workload on disk and in any bucket, unless it is there from an earlier run."""
    folder = data / name
    if name in ON_DISK and not folder.exists():
        staging = data / f"{name}.partial"
        staging.mkdir(parents=True, exist_ok=True)
        ON_DISK[name](str(staging))
        staging.rename(folder)
    if bucket and not tfio.exists(f"{bucket}/{name}.done"):
        if name in ON_DISK:
            tfio.copytree(folder, f"{bucket}/{name}")
        else:
            if tfio.exists(f"{bucket}/{name}"):
                tfio.rmtree(f"{bucket}/{name}")
            ONLY_IN_THE_BUCKET[name](f"{bucket}/{name}")
        tfio.open(f"{bucket}/{name}.done", "wb").close()


if __name__ == "__main__":
    for workload in sys.argv[3:]:
        prepare(workload, Path(sys.argv[1]), sys.argv[2])
