"""hf:// beside `snapshot_download` and a load: `python -m benchmarks.hub [ORG/MODEL LAYER]`.

Without arguments, a stand-in serves 384 MiB in four shards behind the usual link. With them, the
model comes from the Hub that the environment names, and LAYER is a prefix of tensors' names.
Each run is a fresh process with an empty cache, and imports are not timed.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy
import safetensors.numpy
from huggingface_hub import HfFileSystem, snapshot_download  # noqa: F401 (imported before the clock)

import tfio
from benchmarks.link import EVEN, shaped
from tests.support.fake_hub import fake_hub

_RUNS = 3
_SHARDS, _LAYERS_PER_SHARD, _LAYER_BYTES = 4, 4, 24 << 20
_TIME_GOAL, _BYTES_GOAL = 1.0, 0.2


def _snapshot(model: str, _layer: str) -> int:
    folder = snapshot_download(model, allow_patterns=["model*.safetensors*"])
    files = list(Path(folder).glob("*.safetensors"))
    shards = [safetensors.numpy.load_file(file) for file in files]
    assert shards
    return sum(file.stat().st_size for file in files)


def _all_tensors(model: str, _layer: str) -> int:
    assert tfio.load_checkpoint(f"hf://{model}")
    return tfio.stats().bytes_read


def _one_layer(model: str, layer: str) -> int:
    checkpoint = tfio.open_checkpoint(f"hf://{model}")
    assert checkpoint.read_many([name for name in checkpoint.tensors if name.startswith(layer)])
    return tfio.stats().bytes_read


_JOBS = {"snapshot_download": _snapshot, "all tensors": _all_tensors, "one layer": _one_layer}


@contextlib.contextmanager
def _stand_in() -> Iterator[dict[str, str]]:
    files, homes, random = {}, {}, numpy.random.default_rng(0)
    for shard in range(_SHARDS):
        name = f"model-{shard + 1:05}-of-{_SHARDS:05}.safetensors"
        layers = range(shard * _LAYERS_PER_SHARD, (shard + 1) * _LAYERS_PER_SHARD)
        arrays = {f"layer.{n}.weight": random.random(_LAYER_BYTES // 4, "float32") for n in layers}
        files[name] = safetensors.numpy.save(arrays)
        homes |= dict.fromkeys(arrays, name)
    files["model.safetensors.index.json"] = json.dumps({"weight_map": homes}).encode()
    with (
        fake_hub() as hub,
        shaped(hub.url, EVEN) as hub.url,
        shaped(hub.storage_url, EVEN) as hub.storage_url,
        tempfile.TemporaryDirectory() as home,
    ):
        hub.create("org/model", files)
        yield hub.environment(home) | {"HF_TOKEN": ""}


def _measure(job: str, model: str, layer: str, environment: dict[str, str]) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as cache:
        empty = {"HF_HUB_CACHE": cache, "HF_XET_CACHE": f"{cache}/xet", "TFIO_DISK_CACHE": ""}
        command = [sys.executable, "-m", __spec__.name, model, layer, job]
        output = subprocess.check_output(command, env=os.environ | environment | empty)
    return tuple(json.loads(output))


def _compare(model: str, layer: str, environment: dict[str, str]) -> None:
    runs = [[_measure(job, model, layer, environment) for job in _JOBS] for _ in range(_RUNS)]
    seconds = [statistics.median(run[n][0] for run in runs) for n in range(len(_JOBS))]
    sizes = [size for _, size in runs[0]]
    for job, median, size in zip(_JOBS, seconds, sizes, strict=True):
        print(f"{job:18} {median:6.2f} s {size / 1e6:8.1f} MB")
    print(f"time for all tensors: {seconds[1] / seconds[0]:.2f}x (goal {_TIME_GOAL}x)")
    print(f"bytes for one layer:  {sizes[2] / sizes[0]:.2f}x (goal {_BYTES_GOAL}x)")


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            with _stand_in() as variables:
                _compare("org/model", "layer.5.", variables)
        case [model, layer]:
            _compare(model, layer, {"HF_HUB_DISABLE_PROGRESS_BARS": "1"})
        case [model, layer, job]:
            start = time.perf_counter()
            size = _JOBS[job](model, layer)
            print(json.dumps([time.perf_counter() - start, size]))
        case _:
            sys.exit(__doc__)
