"""How often each label occurs in files of examples, with Ray Data. Each task reads its own part.

pip install "ray[data]"
python examples/ray_label_counts.py s3://bucket/train@8 [FEATURE]

Ray starts a local cluster, unless RAY_ADDRESS names one.
"""

import collections
import sys

import ray

import tfio


def count_labels(block):
    """Runs on the worker that read the block, since Ray fuses the two steps."""
    counts = collections.Counter(block.column(0).to_pylist())
    return {
        "label": list(counts),
        "count": list(counts.values()),
        "worker": [ray.get_runtime_context().get_worker_id()] * len(counts),
        "fetched": [tfio.stats().bytes_read] * len(counts),
    }


def main(source, feature="label"):
    examples = ray.data.read_datasource(
        tfio.ray_datasource(source, {feature: tfio.Feature("int64")})
    )
    counted = examples.map_batches(count_labels, batch_size=None, batch_format="pyarrow")
    totals, fetched = collections.Counter(), collections.Counter()
    for row in counted.iter_rows():
        totals[row["label"]] += row["count"]
        fetched[row["worker"]] = max(fetched[row["worker"]], row["fetched"])
    for label, count in sorted(totals.items()):
        print(f"label {label}: {count:,}")
    for worker, size in fetched.items():
        print(f"worker {worker[:8]} fetched {size:,} bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
