"""Decoding `tf.train.Example` records: tfio's jobs and its peers'."""

import importlib
import itertools
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import tfio
from benchmarks.ours import _import_everything
from benchmarks.peers import Work, started_tensorflow
from benchmarks.workloads import EXAMPLE_COUNT, FEATURES

# Without their requirements: tfx-bsl's decoder needs neither Beam nor its older TensorFlow.
_INSTALLED_APART = Path(__file__).parents[1] / ".tools" / "example-readers"
_BATCH_SIZE = 1024


def read(uri: str) -> Callable[[], int]:
    _import_everything()
    importlib.import_module("tfio.records.examples")
    return lambda: sum(batch.num_rows for batch in tfio.read_examples(uri))


def read_on_threads(uri: str, threads: str) -> Work:
    """Eight passes over the file."""
    one_pass, pool = read(uri), ThreadPoolExecutor(int(threads))
    return lambda: list(pool.map(lambda _: one_pass(), range(8)))


def _parse_example() -> Callable[[object], object]:
    tf = started_tensorflow()
    specs = {name: tf.io.FixedLenFeature((), dtype) for name, dtype in FEATURES.items()}
    return lambda batch: tf.io.parse_example(batch, specs)


def _in_memory(path: str) -> list[list[bytes]]:
    records = list(tfio.read_records(path))
    return [records[at : at + _BATCH_SIZE] for at in range(0, len(records), _BATCH_SIZE)]


def tensorflow(path: str) -> Work:
    """Tracing is not timed, and no batch reaches Python."""
    tf = started_tensorflow()
    batches = tf.data.TFRecordDataset(path).batch(_BATCH_SIZE).map(_parse_example())
    count = tf.function(lambda: batches.reduce(0, lambda n, batch: n + tf.size(batch["int_0"])))
    return count.get_concrete_function()


def tensorflow_in_memory(path: str) -> Work:
    tf = started_tensorflow()
    batches = [tf.constant(batch) for batch in _in_memory(path)]
    parse = tf.function(_parse_example()).get_concrete_function(tf.TensorSpec([None], tf.string))
    return lambda: sum(len(parse(batch)) for batch in batches)


def tfx_bsl_in_memory(path: str) -> Work:
    sys.path.append(str(_INSTALLED_APART))
    importlib.import_module("pyarrow")
    from tfx_bsl.cc.tfx_bsl_extension.coders import ExamplesToRecordBatchDecoder

    batches, decoder = _in_memory(path), ExamplesToRecordBatchDecoder()
    return lambda: sum(decoder.DecodeBatch(batch).num_rows for batch in batches)


def tfrecord(path: str) -> Work:
    """It is so slow that a fortieth of the file is timed. It checks no checksum."""
    sys.path.append(str(_INSTALLED_APART))
    from tfrecord.reader import example_loader

    def work() -> object:
        started = time.perf_counter(), time.process_time()
        count = sum(1 for _ in itertools.islice(example_loader(path, None), EXAMPLE_COUNT // 40))
        figures = {
            "seconds": (time.perf_counter() - started[0]) * EXAMPLE_COUNT / count,
            "processor_seconds": (time.process_time() - started[1]) * EXAMPLE_COUNT / count,
        }
        return SimpleNamespace(figures=figures)

    return work
