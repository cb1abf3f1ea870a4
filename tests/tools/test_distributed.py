import ast
import re
import subprocess
import sys

import numpy
import pytest

import tfio
from tests.loaders.samples import sample
from tests.support import labelled, needs


@pytest.mark.exhaustive
def test_the_workers_of_the_dask_example_fetch_the_model_once(proxy):
    arrays = {f"layer{i:02}": sample("float32", (256, 256), i) for i in range(64)}
    arrays |= {"embedding": sample("float32", (12_001, 1024)), "half": sample("bfloat16")}
    prefix = tfio.save_checkpoint(f"{proxy.root}/ckpt", arrays | {"words": [b"skipped"]})
    size = sum(array.nbytes for array in arrays.values())
    proxy.log.clear()

    command = [sys.executable, "-P", needs.ROOT / "examples" / "dask_norms.py", prefix]
    printed = subprocess.check_output(command, text=True, timeout=200)

    norms = {ast.literal_eval(n): float(v) for v, n in re.findall(r"(\S+)  ('.*')", printed)}
    expected = {name: numpy.linalg.norm(array.astype("float64")) for name, array in arrays.items()}
    assert norms == pytest.approx(expected, rel=1e-5)
    fetched = [int(n.replace(",", "")) for n in re.findall(r"fetched (\S+) bytes", printed)]
    assert len(fetched) == 2 and max(fetched) < size
    assert size <= sum(fetched) <= sum(request.bytes_down for request in proxy.log) < 1.05 * size


@pytest.mark.integration
def test_the_dask_workers_that_count_labels_fetch_the_data_once(proxy):
    size = labelled.write(proxy.root)
    proxy.log.clear()
    command = [sys.executable, "-P", needs.ROOT / "examples" / "dask_label_counts.py", proxy.root]
    printed = subprocess.check_output(command, text=True, timeout=200)
    fetched = labelled.fetched_by_workers(printed)
    print(f"of {size:,} bytes the workers fetched {fetched}")
    assert len(fetched) == 2
    assert size <= sum(fetched) <= sum(request.bytes_down for request in proxy.log) < 1.1 * size
