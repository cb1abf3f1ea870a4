"""The norm of every tensor of a checkpoint, on a Dask cluster. Each task reads one part.

pip install "dask[distributed]"
python examples/dask_norms.py s3://bucket/model [SCHEDULER_ADDRESS]
"""

import collections
import math
import sys

import numpy
from dask.distributed import Client

import tfio

TASK_BYTES = 8 << 20


def shares(checkpoint):
    """Lists of (name, rows) of about TASK_BYTES: small tensors together, large ones in parts."""
    share, size = [], 0
    for name, tensor in checkpoint.tensors.items():
        if "float" not in tensor.dtype:
            continue
        if tensor.nbytes > TASK_BYTES:
            step = max(1, tensor.shape[0] * TASK_BYTES // tensor.nbytes)
            for start in range(0, tensor.shape[0], step):
                yield [(name, slice(start, start + step))]
            continue
        share.append((name, None))
        size += tensor.nbytes
        if size >= TASK_BYTES:
            yield share
            share, size = [], 0
    if share:
        yield share


def sums_of_squares(checkpoint, share):
    """Runs on a worker, which fetches only its share."""
    arrays = checkpoint.read_many(name for name, rows in share if rows is None)
    arrays |= {name: checkpoint.read(name, rows) for name, rows in share if rows is not None}
    return {name: numpy.square(array.astype("float64")).sum() for name, array in arrays.items()}


def norms(client, checkpoint):
    # Sent once to each worker. Only the URI and the version travel, and no tensor.
    remote = client.scatter(checkpoint, broadcast=True, hash=False)
    tasks = [client.submit(sums_of_squares, remote, share) for share in shares(checkpoint)]
    totals = collections.Counter()
    for sums in client.gather(tasks):
        totals.update(sums)
    return {name: math.sqrt(total) for name, total in sorted(totals.items())}


def main(uri, scheduler=None):
    local = {} if scheduler else {"n_workers": 2, "dashboard_address": None}
    with tfio.open_checkpoint(uri) as checkpoint, Client(scheduler, **local) as client:
        for name, norm in norms(client, checkpoint).items():
            print(f"{norm:.6g}  {name!r}")
        for worker, size in client.run(lambda: tfio.stats().bytes_read).items():
            print(f"{worker} fetched {size:,} bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
