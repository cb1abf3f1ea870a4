"""A client that is not thread-safe is never entered twice, even to close a file."""

import gc
import io
import threading

import pytest
from fsspec import AbstractFileSystem

import tfio
from tests.adapters.conftest import mount
from tests.support.waiting import wait_until
from tfio.core.location import resolve


class OneConnection(AbstractFileSystem):
    """Logs its calls, and runs `meanwhile` in the middle of a lookup."""

    cachable = False

    def __init__(self):
        super().__init__()
        self.log, self.meanwhile = [], []

    def info(self, path):
        self.log.append("begin")
        while self.meanwhile:
            self.meanwhile.pop()()
        self.log.append("end")
        return {"name": path, "type": "file", "size": 1}

    def open(self, path, mode):
        log = self.log

        class File(io.BytesIO):
            def close(self):
                log.append("close" if mode == "rb" else self.getvalue())
                super().close()

        return File(b"x" if mode == "rb" else b"")


def on_another_thread(action):
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    thread.join(120)
    assert not thread.is_alive()


@pytest.mark.parametrize("run", [lambda action: action(), on_another_thread])
@pytest.mark.parametrize("how", ["closed", "dropped"])
def test_a_file_that_ends_during_a_call_is_closed_after_it(how, run):
    client = OneConnection()
    first, second = (resolve(mount(client) + "f") for _ in range(2))
    files = [first.filesystem.open_read(first.path)]
    end = files[0].close if how == "closed" else lambda: (files.clear(), gc.collect())
    client.log.clear()
    client.meanwhile.append(lambda: run(end))
    for _ in range(2):
        second.filesystem.stat(second.path)
    assert client.log == ["begin", "end", "close", "begin", "end"]


def test_a_writer_that_is_collected_during_a_call_is_committed_after_it():
    client = OneConnection()
    uri = mount(client) + "f"
    cycles = [[tfio.open(uri, "wb")]]
    cycles[0][0].write(b"content")
    cycles[0].append(cycles[0])
    client.log.clear()
    client.meanwhile.append(lambda: (cycles.clear(), gc.collect()))
    tfio.stat(uri)
    wait_until(lambda: b"content" in client.log)
    assert client.log[:2] == ["begin", "end"]
