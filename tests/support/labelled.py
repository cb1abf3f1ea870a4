"""Examples for the programs that count labels on a cluster, and a check of what they print."""

import re

import pyarrow

import tfio

ROWS, LABELS = 3000, 3


def write(folder):
    """Three files, so that two workers must share one. Returns their size."""
    table = pyarrow.table(
        {"label": [n % LABELS for n in range(ROWS)], "image": [b"x" * 2000] * ROWS}
    )
    for number in range(3):
        tfio.write_examples(f"{folder}/train-{number:05}-of-00003", table)
    return 3 * tfio.stat(f"{folder}/train-00000-of-00003").size


def fetched_by_workers(printed):
    counts = re.findall(r"label (\d+): (\S+)", printed)
    assert counts == [(str(label), f"{3 * ROWS // LABELS:,}") for label in range(LABELS)]
    return [int(size.replace(",", "")) for size in re.findall(r"fetched (\S+) bytes", printed)]
