"""PyTorch's and Grain's loaders take `open_records`' sequence as it is."""

import subprocess
import sys
from importlib.machinery import PathFinder

import pytest

import tfio
from tests.records.framed import save
from tests.support import needs

pytestmark = pytest.mark.integration
TORCH = """
from torch.utils.data import DataLoader
for method, workers in (("fork", 2), ("spawn", 1)):
    loader = DataLoader(
        records, 16, shuffle=True, num_workers=workers, multiprocessing_context=method
    )
    found = [record for batch in loader for record in batch]
    assert found != expected and sorted(found) == expected, method
"""
GRAIN = """
import grain
assert sorted(grain.MapDataset.source(records).shuffle(0).to_iter_dataset()) == expected
def start(source):
    sampler = grain.samplers.IndexSampler(len(source), shuffle=True, num_epochs=1, seed=0)
    return iter(grain.DataLoader(data_source=source, sampler=sampler))
first = start(records)
found = [next(first) for _ in range(30)]
second = start(tfio.open_records(sys.argv[1]))
second.set_state(first.get_state())
assert sorted([*found, *second]) == expected
"""


@pytest.mark.parametrize("library", ["torch", "grain"])
def test_loader(library, s3_root):
    if not PathFinder.find_spec(library, [*sys.path, needs.FRAMEWORKS]):
        needs.missing(f"{library} is not installed (pip install {library})")
    for part in range(2):
        save(f"{s3_root}/{part}", [b"%02d" % n for n in range(40 * part, 40 * part + 40)])
    tfio.index_records(f"{s3_root}/0")
    start = f"""
import sys, tfio
sys.path.append({needs.FRAMEWORKS!r})
records, expected = tfio.open_records(sys.argv[1]), [b"%02d" % n for n in range(80)]
assert records[0] == b"00"  # So a fork inherits an open file.
"""
    code = TORCH if library == "torch" else GRAIN
    subprocess.run([sys.executable, "-P", "-c", start + code, s3_root], check=True, timeout=100)
