"""Run as a program: `capped FOLDER` loads each subfolder within a cap on memory and time."""

import json
import os
import resource
import sys
from pathlib import Path

import tfio
import tfio.tensors.reading
from tfio.formats import object_graph

SPARE_BYTES, PROCESSOR_SECONDS = 300 << 20, 10


def outcome(folder):
    file = min(folder.iterdir())
    try:
        if file.suffix == ".gz":
            list(tfio.read_records(file))
        elif file.name == "object_graph":
            object_graph.decode(file.read_bytes())
        elif file.name == "model.sig":
            tfio.listdir(tfio.verified(folder, folder / "team.pub"))
        elif file.stem == "saved_model":
            tfio.load_saved_model(folder)
        else:
            tfio.load_checkpoint(folder)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "loaded"


def report(folder):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_SECONDS,) * 2)
    print(json.dumps([folder.name, outcome(folder)]), flush=True)


if __name__ == "__main__":
    tfio.configure(concurrency=1)  # every thread reserves address space
    for folder in Path(sys.argv[1]).iterdir():
        if not os.fork():  # so that each has the caps to itself
            report(folder)
            os._exit(0)
        os.wait()
