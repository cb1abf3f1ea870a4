"""How often each label occurs in files of examples, on a Dask cluster. Each task reads one shard.

pip install "dask[distributed]"
python examples/dask_label_counts.py s3://bucket/train@8 [FEATURE [SCHEDULER_ADDRESS]]
"""

import collections
import sys

from dask.distributed import Client

import tfio

LOCAL_CLUSTER = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def count_labels(source, feature, shard):
    """Runs on a worker, which fetches only its shard."""
    counts = collections.Counter()
    for batch in tfio.read_examples(source, {feature: tfio.Feature("int64")}, shard=shard):
        counts.update(batch[feature].to_pylist())
    return counts


def main(source, feature="label", scheduler=None):
    with Client(scheduler, **({} if scheduler else LOCAL_CLUSTER)) as client:
        shards = sum(client.nthreads().values()) or 1
        tasks = [client.submit(count_labels, source, feature, (n, shards)) for n in range(shards)]
        for label, count in sorted(sum(client.gather(tasks), collections.Counter()).items()):
            print(f"label {label}: {count:,}")
        for worker, size in client.run(lambda: tfio.stats().bytes_read).items():
            print(f"{worker} fetched {size:,} bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
