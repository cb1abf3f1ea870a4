"""The tests that need Ray. test_ray.py runs them."""

import contextlib
import dataclasses
import io
import os
import random
import runpy
import tempfile
import threading
from pathlib import Path
from unittest import mock

import numpy
import pyarrow
import pytest
from pyarrow import parquet

import tfio
from tests import test_docs
from tests.support import labelled, needs
from tfio.plugin import Plugin
from tfio_plugins.local import plugin as local_plugin


@pytest.fixture(scope="module")
def ray():
    assert Path("/proc/net/route").read_text().splitlines()[1:] == [], "run test_ray.py instead"
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # Short enough for a socket's path.
        # Without this file Ray asks the clouds' metadata servers, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Use 127.0.0.1, on Linux too.
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:1",  # Workers need the driver's settings.
        }
        with mock.patch.dict(os.environ, variables):
            import ray

            ray.init(
                "local",
                num_cpus=2,
                num_gpus=0,
                resources={"TPU": 0},
                include_dashboard=False,
                object_store_memory=200 << 20,
                _temp_dir=home,
            )
            ray.logs = Path(home, "session_latest", "logs")
            yield ray
            ray.shutdown()


@pytest.fixture
def bucket(ray, s3_server):
    """A folder that only `configure` gives access to."""
    tfio.configure(
        s3_server.root,
        endpoint=s3_server.url,
        access_key=s3_server.environment["AWS_ACCESS_KEY_ID"],
        secret_key=s3_server.environment["AWS_SECRET_ACCESS_KEY"],
    )
    return s3_server.root


def read(ray, source, columns=None, **options):
    return ray.data.read_datasource(tfio.ray_datasource(source, columns), **options)


def write(uri, **columns):
    tfio.write_examples(uri, pyarrow.table(columns))


def test_the_workers_of_the_example_fetch_the_data_once(ray, bucket):
    """First, because a worker's counters never go back."""
    size = labelled.write(f"{bucket}/labels")
    before = tfio.stats()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(needs.ROOT / "examples" / "ray_label_counts.py"))["main"](
            f"{bucket}/labels"
        )
    by_driver = (tfio.stats() - before).bytes_read
    fetched = labelled.fetched_by_workers(printed.getvalue())
    print(f"of {size:,} bytes the workers fetched {fetched}, and the driver {by_driver:,}")
    assert size <= sum(fetched) + by_driver < 1.1 * size


def test_the_page(ray, bucket):
    steps = list(test_docs.steps(needs.ROOT / "docs" / "training-data.md"))
    names = {}
    for text in ("source =", "features =", test_docs.NEEDS_A_CLUSTER):
        (step,) = [step for step in steps if text in step]
        exec(step, names)
    assert names["dataset"].count() == 1000


def test_tasks_are_as_many_as_asked_and_give_each_row_once_in_order(ray, tmp_path):
    choices = random.Random(0)
    for trial in range(25):
        files, rows = [], 0
        for number in range(choices.randint(1, 6)):
            count = choices.choice([0, 1, 7, 300]) if number else 5
            files.append(tmp_path / f"{trial}-{number}")
            write(files[-1], id=pyarrow.array(range(rows, rows + count), "int64"))
            rows += count
        source = tfio.ray_datasource(files, {"id": tfio.Feature("int64")})
        assert source.estimate_inmemory_data_size() == sum(f.stat().st_size for f in files)
        tasks = source.get_read_tasks(asked := choices.choice([1, 2, 3, 8, 40]))
        assert len(tasks) == asked
        ids = [n for task in tasks for block in task() for n in block["id"].to_pylist()]
        assert ids == list(range(rows))


def test_a_compressed_file_is_read_by_one_task(ray, tmp_path):
    tfio.write_examples(tmp_path / "a", pyarrow.table({"id": range(100)}), compression="gzip")
    (task,) = tfio.ray_datasource(tmp_path / "a").get_read_tasks(8)
    assert sum(map(len, task())) == 100


def test_a_late_feature_is_kept_and_a_later_file_is_not_read(ray, tmp_path, monkeypatch):
    write(tmp_path / "0", id=[0, 1], early=[5, 6])
    write(tmp_path / "1", id=[2], late=[b"x"])
    monkeypatch.chdir(tmp_path)
    dataset = read(ray, ".", override_num_blocks=2)
    write(tmp_path / "2", id=[3])
    (table,) = dataset.iter_batches(batch_size=10, batch_format="pyarrow")
    assert sorted(table.to_pylist(), key=lambda row: row["id"]) == [
        {"early": [5], "id": [0], "late": None},
        {"early": [6], "id": [1], "late": None},
        {"early": None, "id": [2], "late": [b"x"]},
    ]
    dataset.repartition(1).write_parquet(tmp_path / "out")
    assert parquet.read_table(tmp_path / "out")["late"].drop_null().to_pylist() == [[b"x"]]
    chosen = read(ray, ["0", "1"], iter(["late"]), override_num_blocks=2)
    (table,) = chosen.iter_batches(batch_size=10, batch_format="pyarrow")
    assert sorted(table["late"].to_pylist(), key=bool) == [None, None, [b"x"]]


@pytest.mark.parametrize("unsampled", [0, 20])
def test_a_type_that_differs_between_tasks_is_an_error(ray, tmp_path, unsampled):
    for name, score in enumerate([(1 << 60) + 1, 0.5]):
        write(tmp_path / str(name), id=range(unsampled + 1), score=[None] * unsampled + [score])
    with pytest.raises(tfio.InvalidArgumentError, match=r"changes its type.*score"):
        read(ray, tmp_path, override_num_blocks=2).take_all()


def test_declared_features_are_dense_arrays(ray, tmp_path):
    values = numpy.arange(60).reshape(10, 2, 3)
    write(tmp_path / "a", x=values.reshape(10, 6).tolist(), words=[[b"a", b"b"]] * 10)
    features = {"x": tfio.Feature("int64", (2, 3)), "words": tfio.Feature("bytes", (2,))}
    features["weight"] = tfio.Feature("float32", default=0.5)
    batch = read(ray, tmp_path, features, override_num_blocks=1).take_batch(10)
    numpy.testing.assert_array_equal(batch["x"], values, strict=True)
    assert batch["weight"].tolist() == [0.5] * 10 and list(batch["words"][9]) == [b"a", b"b"]


def test_workers_get_a_registered_plugin_and_lose_it_again(ray, tmp_path):
    write(tmp_path / "a", id=[7])
    (scheme,) = local_plugin.schemes

    class Lab(scheme.filesystem):
        def translate_name(self, uri):
            return uri.replace("lab://", str(tmp_path) + "/")

    lab = Plugin("lab", [dataclasses.replace(scheme, name="lab", filesystem=Lab, aliases=[])])
    tfio.register(lab)
    assert read(ray, "lab://a").take_all() == [{"id": [7]}]
    tfio.unregister("lab")
    seen = read(ray, tmp_path, override_num_blocks=1).map(
        lambda _: {"lab": "lab" in tfio.schemes()}
    )
    assert seen.take_all() == [{"lab": False}]

    Lab.lock = threading.Lock()
    tfio.register(lab)
    with pytest.raises(tfio.FailedPreconditionError, match="'lab' can't be sent"):
        tfio.ray_datasource("lab://a")


def test_bad_input_is_refused_on_the_driver(ray, tmp_path, memory_root):
    write(f"{memory_root}/a", id=[1])
    with pytest.raises(tfio.InvalidArgumentError, match="workers can't see"):
        tfio.ray_datasource(memory_root)
    write(tmp_path / "a-00000-of-00002", id=[1])
    with pytest.raises(tfio.NotFoundError, match="a-00001-of-00002"):
        tfio.ray_datasource(tmp_path / "a@2")
    with pytest.raises(tfio.InvalidArgumentError, match="'id' holds int64"):
        tfio.ray_datasource(tmp_path / "a-00000-of-00002", {"id": tfio.Feature("bytes")})


def test_no_secret_is_shown_or_logged(ray, bucket, s3_server, tmp_path, http_server):
    write(tmp_path / "a", id=[1])
    source = tfio.ray_datasource(f"{http_server(tmp_path)}/a?X-Amz-Signature=hidden-signature")
    dataset = ray.data.read_datasource(source)
    assert dataset.take_all() == [{"id": [1]}]
    shown = [source, vars(source), dataset, dataset.stats(), dataset.input_files()]
    logs = [file.read_bytes() for file in ray.logs.rglob("*") if file.is_file()]
    text = repr(shown) + repr(logs)
    assert "ReadExamples" in text
    assert "hidden-signature" not in text
    assert s3_server.environment["AWS_SECRET_ACCESS_KEY"] not in text
    assert "a test tried to reach" not in text
