"""Ctrl-C stops the work beside the caller's at once, also while clean-up waits for something."""

import threading
from unittest import mock

import pytest

import tfio
from tfio.io.runtime.pool import Task, alongside
from tfio.io.write.overlap import Overlap
from tfio.plugin import retry, submit

URI = "memory://ctrl-c/x"


class Late:
    """Work that has started, and sends a request when it is let go."""

    def __init__(self):
        self.started, self.let_go, self.sent = threading.Event(), threading.Event(), []

    def __call__(self):
        self.started.set()
        self.let_go.wait()
        retry(lambda: self.sent.append("request"), URI)


def test_work_alongside_stops_before_the_block_has_unwound():
    late = Late()
    with pytest.raises(KeyboardInterrupt), alongside(late) as task:
        late.started.wait()
        try:
            raise KeyboardInterrupt
        finally:
            submit(lambda: None).wait()  # as a writer's clean-up does
            late.let_go.set()
            task.wait()
    assert not late.sent


def test_writes_stop_while_they_are_awaited_after_a_failure():
    late = Late()
    waiting = mock.patch.object(Task, "result", side_effect=KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt), waiting, Overlap(URI) as overlap:
        task = overlap.start(1, late)
        late.started.wait()
        raise tfio.ResourceExhaustedError("another write has failed")
    late.let_go.set()
    task.wait()
    assert not late.sent
