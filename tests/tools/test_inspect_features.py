import pickle

import pytest

import tfio
from tests.cli.running import fails, ok
from tests.support.files import read, write
from tests.tools.tables import serialized, write_records


def test_features_of_a_set(memory_root):
    tfio.write_examples(f"{memory_root}/a", {"id": range(5000), "v": [[0.5] * 3] * 5000}, "gzip")
    late = {"id": [1, 2], "late": [["a", "b"], []], "s": [[[1], [2, 3]], []], "v": [[1.0], None]}
    tfio.write_examples(f"{memory_root}/b", late)
    assert pickle.loads(pickle.dumps(tfio.inspect(memory_root))).features == {
        "id": tfio.FeatureInfo("int64", 5002, (1, 1)),
        "late": tfio.FeatureInfo("bytes", 2, (0, 2)),
        "s": tfio.FeatureInfo("int64", 2, (1, 2), (0, 2)),
        "v": tfio.FeatureInfo("float32", 5001, (1, 3)),
    }
    assert ok("inspect", memory_root).out.splitlines()[2:] == [
        "  id    int64    1 value                        in all",
        "  late  bytes    0 to 2 values                  in 2",
        "  s     int64    0 to 2 steps of 1 to 2 values  in 2",
        "  v     float32  1 to 3 values                  in 5,001",
    ]
    shown = ok("inspect", memory_root, "--json").json["features"]["s"]
    assert shown == {"dtype": "int64", "examples": 2, "lengths": [1, 2], "steps": [0, 2]}


@pytest.mark.parametrize("why", ["it is not a tf.train.Example", "feature 'x' holds bytes"])
def test_other_records_are_still_counted_and_checked(memory_root, why):
    odd = serialized(memory_root, x=["one"]) if "feature" in why else [b"text"]
    numbers = serialized(memory_root, x=range(5000))
    uri = write_records(f"{memory_root}/a", [numbers[0], *odd, *numbers])
    report = tfio.inspect(uri)
    assert (report.records, report.features) == (5002, None)
    assert report.features_problem.startswith(f"{uri}: record 1: {why}")
    assert f"no features are listed: {uri}: record 1: {why}" in ok("inspect", uri).out
    write(uri, read(uri)[:-1])
    assert "record 5001" in fails("inspect", uri)


def test_the_file_is_fetched_once(proxy):
    tfio.write_examples(uri := f"{proxy.root}/a", {"x": [bytes(100_000)] * 50})
    proxy.log.clear()
    assert tfio.inspect(uri).features["x"].examples == 50
    assert sum(request.bytes_down for request in proxy.log) < 6_500_000
