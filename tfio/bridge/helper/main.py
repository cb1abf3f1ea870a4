"""The helper process: one thread for each of the shim's connections, until its parent is gone."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import socket
import sys
import threading

from tfio.bridge.helper.checkpoints import Checkpoints
from tfio.bridge.helper.disk_cache import DiskCache
from tfio.bridge.helper.dispatch import Dispatch
from tfio.bridge.helper.growing_reader import GrowingReads
from tfio.bridge.helper.journals import Journals
from tfio.bridge.helper.loads import Loads
from tfio.bridge.helper.logs import Logs
from tfio.bridge.helper.manifests import Manifests
from tfio.bridge.helper.operations import Operations, Wrapper
from tfio.bridge.helper.ordering import Ordering
from tfio.bridge.helper.staging import Staging

# Innermost first: a request meets the last one first.
POLICIES: list[type[Wrapper]] = [
    Manifests,
    DiskCache,
    Loads,
    GrowingReads,
    Logs,
    Staging,
    Journals,
    Checkpoints,
    Ordering,
]
_CLEANUP_SECONDS = 3.0


def with_policies() -> Operations:
    operations = Operations()
    for policy in POLICIES:
        operations = policy(operations)
    return operations


def _detach() -> socket.socket:
    """Close every inherited descriptor except standard error and the control socket."""
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    null = os.open(os.devnull, os.O_RDWR)
    while null <= 2:  # The parent had closed this one.
        null = os.open(os.devnull, os.O_RDWR)
    control = socket.socket(fileno=os.dup(0))
    os.dup2(null, 0)
    os.dup2(2, 1)
    os.close(null)
    # Schedulers send these to every process of a job, which then needs us to save a checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    return control


def main() -> None:
    control = _detach()
    logging.basicConfig(format="tfio: %(message)s")
    dispatch = Dispatch(with_policies())
    try:
        with contextlib.suppress(ConnectionError):
            while (message := socket.recv_fds(control, 1, 1))[0]:
                for descriptor in message[1]:
                    os.set_inheritable(descriptor, False)
                    stream = socket.socket(fileno=descriptor)
                    threading.Thread(target=dispatch.serve, args=(stream,), daemon=True).start()
        cleanup = threading.Thread(target=dispatch.finish, daemon=True)
        cleanup.start()
        cleanup.join(_CLEANUP_SECONDS)
    except Exception:
        logging.getLogger("tfio").exception("the helper process failed")
    finally:
        sys.stderr.flush()
        os._exit(0)  # No plugin's thread may keep this process alive.
