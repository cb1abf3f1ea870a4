"""Runs the comparisons, with the contenders taking turns, each in a fresh process."""

import argparse
import contextlib
import json
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.comparisons import COMPARISONS, Comparison
from benchmarks.link import Link, shaped
from benchmarks.measure import READY
from tests.support import servers

_STAY_ON_LOOPBACK = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "GCSFS_NO_TELEMETRY": "1",
    "NO_GCE_CHECK": "true",
}


def _python(environment: dict[str, str], module: str, *arguments: str, megabytes: int = 0) -> str:
    """Run a module, and return its last line.

    A virtual machine gives idle memory back to its host, and pays to use it again. So that many
    megabytes are kept in use until the module is ready to be timed.
    """
    memory = np.empty(megabytes << 20, np.uint8)
    memory[:: mmap.PAGESIZE] = 1
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            [sys.executable, "-m", module, *arguments],
            env=inherited | _STAY_ON_LOOPBACK | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        line = ""
        for line in process.stdout:
            if line.strip() == READY:
                del memory
                print(file=process.stdin, flush=True)
        if process.wait():
            errors.seek(0)
            sys.exit(f"{module} {' '.join(arguments)} failed:\n{errors.read()}")
    return line


@contextlib.contextmanager
def _stage(comparison: Comparison, data: Path) -> Iterator[dict[Link, dict[str, str]]]:
    """A server that holds the workloads, and the environment that reaches it over each link."""
    if comparison.server is None:
        _python({}, "benchmarks.workloads", str(data), "", *comparison.workloads)
        os.sync()
        yield {comparison.link: {}}
        return
    if comparison.server == "gcs":
        starting, variable = servers.gcs_emulator(), "STORAGE_EMULATOR_HOST"
    else:
        starting = servers.minio(tls=comparison.server == "tls", data=data / "minio")
        variable = "AWS_ENDPOINT_URL"
    with starting as server, contextlib.ExitStack() as relays:
        arguments = [str(data), server.root, *comparison.workloads]
        _python(server.environment, "benchmarks.workloads", *arguments)
        os.sync()
        yield {
            link: server.environment | {variable: relays.enter_context(shaped(server.url, link))}
            for link in {comparison.link, *comparison.peer_links.values()}
        }


def _measure(
    comparison: Comparison, job: str | float, data: Path, environment: dict[str, str]
) -> dict[str, float]:
    if isinstance(job, float):
        return {comparison.ratio_of: job}
    words, warm = [word.format(data=data) for word in job.split()], comparison.warm_megabytes
    return json.loads(_python(environment, "benchmarks.measure", *words, megabytes=warm))


def _paired_ratios(
    ours: list[dict[str, float]], theirs: list[dict[str, float]], figure: str
) -> dict[str, float]:
    """Neighbouring runs share the machine's slow spells, which their ratio cancels."""
    ratios = [a[figure] / b[figure] for a, b in zip(ours, theirs, strict=True)]
    low, ratio, high = np.quantile(ratios, [0.25, 0.5, 0.75]).tolist()
    return {"ratio": ratio, "low_quartile": low, "high_quartile": high, "pairs": len(ratios)}


def _compare(
    comparison: Comparison, data: Path, runs: int, peers: int | None
) -> dict[str, dict[str, float]]:
    contenders = {report.OURS: comparison.ours, **dict(list(comparison.peers.items())[:peers])}
    samples: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}
    with _stage(comparison, data) as environments:
        # The first reader would pay for filling the page cache, so that run is not counted.
        _measure(comparison, comparison.ours, data, environments[comparison.link])
        for run in range(runs):
            for name, job in list(contenders.items())[:: -1 if run % 2 else 1]:
                link = comparison.peer_links.get(name, comparison.link)
                samples[name].append(_measure(comparison, job, data, environments[link]))
    for name, taken in samples.items():
        print(f"  {name}:", *(f"{sample[comparison.shown]:.2f}" for sample in taken))
    return {
        name: {figure: statistics.median(s[figure] for s in taken) for figure in taken[0]}
        | _paired_ratios(samples[report.OURS], taken, comparison.ratio_of)
        for name, taken in samples.items()
    }


def main() -> None:
    names = [comparison.name for comparison in COMPARISONS]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", choices=[[], *names], help="default: all of them")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--peers", type=int, help="run only this many of each job's peers")
    parser.add_argument("--data", type=Path, default=".tools/benchmarks", help="needs 33 GB")
    parser.add_argument("--publish", action="store_true", help="rewrite these rows of the docs")
    options = parser.parse_args()
    data = options.data.resolve()
    data.mkdir(parents=True, exist_ok=True)
    commit = report.commit()
    for comparison in COMPARISONS:
        if comparison.name in (options.only or names):
            measured = _compare(comparison, data, options.runs, options.peers)
            print(*(rows := report.rows(comparison, measured, commit)), sep="\n", flush=True)
            if options.publish:
                report.publish(comparison, rows)


if __name__ == "__main__":
    main()
