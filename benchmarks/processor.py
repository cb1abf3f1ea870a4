"""The client's processor time for each GB that it loads, and how much of that can hold the GIL."""

import functools
import gc
import socket
import ssl
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock

import tfio
from benchmarks.ours import _import_everything
from benchmarks.peers import Work
from tfio.tensors import read_plan
from tfio_plugins.web.fill import Fill

# The calls that do their work without the GIL. All other time is counted as holding it, so the
# figure is an upper bound: it includes polling, and the hand-overs of the GIL.
_WITHOUT_GIL = [
    (socket.socket, "recv_into"),
    (ssl.SSLSocket, "read"),
    (Fill, "step"),
    (read_plan, "crc32c"),
]


def _timed(function: Callable[..., Any], times: list[float]) -> Callable[..., Any]:
    @functools.wraps(function)
    def timed(*arguments: Any) -> Any:
        started = time.thread_time()
        try:
            return function(*arguments)
        finally:
            times.append(time.thread_time() - started)

    return timed


def load_checkpoint(uri: str) -> Work:
    _import_everything()
    released: list[float] = []
    for owner, name in _WITHOUT_GIL:
        mock.patch.object(owner, name, _timed(getattr(owner, name), released)).start()

    def work() -> object:
        tfio.load_checkpoint(uri)  # Credentials and connections are not a cost of each GB.
        gc.collect()
        released.clear()
        started = time.process_time()
        arrays = tfio.load_checkpoint(uri)
        seconds = time.process_time() - started
        gigabytes = sum(array.nbytes for array in arrays.values()) / 1e9
        figures = {
            "processor_seconds_per_gb": seconds / gigabytes,
            "gil_seconds_per_gb": (seconds - sum(released)) / gigabytes,
        }
        return SimpleNamespace(arrays=arrays, figures=figures)

    return work
