"""A mirror with a clock that tests move, and what a server would see in its folder."""

import os
import random
import threading

import tfio
from tests.support.files import read, tree, write
from tests.support.servers import BUCKET, s3_client
from tests.tools.models import loaded_version
from tfio.io.runtime.progress import Progress
from tfio.versions.mirror import Mirror

SHARD = "variables/variables.data-00000-of-00001"
MANIFEST = ".tfio-manifest.json"


def model_files(version):
    """Every file of a published version, except its manifest."""
    found = tree(version)
    del found[MANIFEST]
    return found


class Watcher:
    def __init__(self, base, folder, keep=1):
        self.now = 0.0
        self.mirror = Mirror(base, str(folder), keep, clock=lambda: self.now)

    def poll(self, after=1, progress=None):
        self.now += after
        return self.mirror.poll(Progress(progress))


def served(folder):
    """Each numbered folder, with the model that it holds whole."""
    names = [name for name in os.listdir(folder) if name.isdecimal()]
    return {int(name): loaded_version(f"{folder}/{name}", "saved_model.pb") for name in names}


def leftovers(folder):
    return sorted(set(os.listdir(folder / ".tfio-mirror")) - {"lock"})


def flip(uri, offset=-1):
    content = bytearray(read(uri))
    content[offset] ^= 1
    write(uri, content)


def without_graph(version):
    """Leave what a killed publisher would, and return the function that completes it."""
    graph = read(f"{version}/saved_model.pb")
    tfio.remove(f"{version}/saved_model.pb")
    return lambda: write(f"{version}/saved_model.pb", graph)


def once_before(proxy, matches, act):
    """Call `act` before the first request that matches. Other requests wait meanwhile."""
    one_at_a_time, acted = threading.Lock(), []

    def rule(request):
        with one_at_a_time:
            if not acted and matches(request):
                acted.append(act())

    proxy.rule = rule
    return acted


def direct_writer(server):
    """Gives `put(uri, content)`, which does not pass through a proxy."""
    client = s3_client(server.url)
    return lambda uri, content: client.put_object(
        Bucket=BUCKET, Key=uri.removeprefix(f"s3://{BUCKET}/"), Body=content
    )


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def downloaded(proxy):
    return sum(request.bytes_down for request in proxy.log)
