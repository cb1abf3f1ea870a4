"""What a test may find missing on a fresh machine."""

import collections
import os
import shutil
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FRAMEWORKS = str(ROOT / ".tools" / "frameworks")  # Where CI puts PyTorch, Ray and the like.
CORPUS = Path(os.environ.get("TFIO_TESTS_CORPUS", ROOT.parent / "shared" / "corpus"))
REQUIRE_ALL = bool(os.environ.get("TFIO_TESTS_REQUIRE_ALL"))
WHOLE_SUITE = bool(os.environ.get("TFIO_TESTS_WHOLE_SUITE"))
S3_SERVERS = ["moto", "minio"] if REQUIRE_ALL or shutil.which("minio") else ["moto"]
HOW_TO_GET = {
    "azurite-blob": "npm install -g azurite",
    "docker-registry": "apt install docker-registry",
    "garage": "conda install -c conda-forge garage",
    "minio": "conda install -c conda-forge minio-server",
    "oras": "conda install -c conda-forge oras",
    "rclone": "conda install -c conda-forge rclone",
    "skopeo": "apt install skopeo",
    "tinyproxy": "apt install tinyproxy-bin",
}


def missing(reason):
    """Skip, or fail where everything should be installed. The reason says how to get the thing."""
    if REQUIRE_ALL:
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def program(name):
    how = HOW_TO_GET.get(name, "install it")
    return shutil.which(name) or missing(f"{name} is not on PATH ({how})")


def has_library(name):
    return PathFinder.find_spec(name, [*sys.path, FRAMEWORKS]) is not None


def summary(skipped):
    """One line on pytest's reports of skipped tests, with the commonest reason first."""
    reasons = collections.Counter(each.longrepr[2].removeprefix("Skipped: ") for each in skipped)
    ordered = sorted(reasons, key=lambda reason: (-reasons[reason], reason))
    return f"{len(skipped)} skipped: " + "; ".join(f"{reasons[r]} because {r}" for r in ordered)
