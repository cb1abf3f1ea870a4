"""Times one job in this fresh process, and prints the result as JSON."""

import gc
import importlib
import json
import re
import sys
import time
from pathlib import Path

import psutil

import tfio

READY = "Press Enter to start."


def _peak_bytes(pid: int) -> int:
    match = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) * 1024 if match else 0


def _loopback_bytes() -> int:
    """Unlike tfio's own count, this has the bytes of requests that were given up."""
    return int(psutil.net_io_counters(pernic=True)["lo"].bytes_recv)


def _settle() -> None:
    """Remove costs that the measured code does not cause."""
    gc.collect()  # Imports leave a full collection due.
    print(f"\n{READY}", flush=True)
    sys.stdin.readline()
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak of the preparations.


def main(job: str, *arguments: str) -> None:
    module, _, name = job.partition(".")
    work = getattr(importlib.import_module(f"benchmarks.{module}"), name)(*arguments)
    _settle()
    carried = _loopback_bytes()
    started, used = time.perf_counter(), time.process_time()
    result = work()
    seconds, used = time.perf_counter() - started, time.process_time() - used
    process = psutil.Process()
    figures = {
        "seconds": seconds,
        "processor_seconds": used,
        "peak_bytes": _peak_bytes(process.pid),
        "helper_bytes": sum(_peak_bytes(child.pid) for child in process.children(recursive=True)),
        "loopback_bytes": _loopback_bytes() - carried,
        "requests": tfio.stats().requests,
        "bytes_read": tfio.stats().bytes_read,
    }
    print("\n" + json.dumps(figures | getattr(result, "figures", {})))
    del result


if __name__ == "__main__":
    main(*sys.argv[1:])
