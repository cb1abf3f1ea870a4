"""Runs ray_side.py on a real cluster, in a network namespace that has only loopback."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import tfio
from tests.support import needs

# Ray's native code is out of sight of tests/support/loopback_only.
ISOLATED = ["unshare", "--user", "--map-root-user", "--net"]
LOOPBACK_UP_AND_PYTEST = """
import fcntl, socket, struct, sys, pytest
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
sys.exit(pytest.main())
"""


@pytest.mark.integration
def test_on_a_cluster(monkeypatch):
    if not (needs.has_library("ray") and needs.has_library("pandas")):
        needs.missing("Ray is not installed (pip install 'ray[data]')")
    if not shutil.which("unshare") or subprocess.call([*ISOLATED, "true"]):
        pytest.skip("this system gives no network namespaces")
    path = [os.environ["PYTHONPATH"], sysconfig.get_path("purelib"), needs.FRAMEWORKS]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(path))
    tests = [Path(__file__).with_name("ray_side.py"), "-rP", "--show-capture=stdout", "--tb=short"]
    command = [*ISOLATED, sys.executable, "-c", LOOPBACK_UP_AND_PYTEST, *tests]
    assert subprocess.run(command, cwd=needs.ROOT).returncode == 0


def test_without_ray_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.data", None)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(tfio.UnimplementedError, match=r"pip install 'ray\[data\]'"):
        tfio.ray_datasource("train@8")
