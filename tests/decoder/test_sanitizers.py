"""The decoder and the framing, fuzzed under AddressSanitizer and UndefinedBehaviorSanitizer.

TFIO_TESTS_FUZZ_ROUNDS makes the run longer.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.bridge.test_sanitizers import FLAGS, runtime
from tests.decoder import encoded
from tests.support import needs
from tfio.formats.native import Status

SOURCES = needs.ROOT / "tfio/formats/examples"
ROUNDS = os.environ.get("TFIO_TESTS_FUZZ_ROUNDS", "30000")


@pytest.mark.integration
def test_no_input_or_failed_allocation_causes_a_leak_an_overrun_or_a_broken_column(tmp_path):
    runtime("libasan.so")
    sources = [SOURCES / name for name in ("decoder.c", "arrow.c", "framing.c")]
    compiler = ["gcc", *FLAGS, f"-I{SOURCES}"]
    subprocess.run(
        [*compiler, "-fsanitize-coverage=trace-pc", "-c", *sources], cwd=tmp_path, check=True
    )
    driver = [Path(__file__).with_name("driver.c"), "-DFUZZING", "-Wl,--wrap=realloc,--wrap=calloc"]
    subprocess.run([*compiler, *driver, *tmp_path.glob("*.o")], cwd=tmp_path, check=True)
    seeds = encoded.write(tmp_path / "seeds", encoded.seeds())
    result = subprocess.run([tmp_path / "a.out", seeds, ROUNDS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    print(report := json.loads(result.stdout))
    reached = {Status(number) for number, count in enumerate(report["statuses"]) if count}
    assert reached == set(Status) - {Status.FULL, Status.TOO_LARGE}  # Those take 2 GiB.
    assert report["batches"] > int(ROUNDS) / 10
