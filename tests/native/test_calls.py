import errno
import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfio
from tests.support.files import read
from tfio.core.errors import Code
from tfio.core.location import resolve


def table(probe):
    return resolve(probe.root + "/").filesystem


def test_every_status_becomes_its_error(probe):
    for number, code in list(enumerate(Code))[1:]:
        with pytest.raises(tfio.Error, match="as asked") as caught:
            table(probe).stat(f"/status/{number}")
        assert caught.value.code == code
    with pytest.raises(tfio.UnknownError, match="status 99"):
        tfio.exists(probe.root + "/status/99")
    with pytest.raises(tfio.DataLossError, match="/silent: data loss"):
        tfio.exists(probe.root + "/silent")
    assert tfio.exists(probe.root + "/recovered")


@pytest.mark.parametrize(
    ("number", "error"),
    [
        (errno.ENOENT, tfio.NotFoundError),
        (errno.ENOTDIR, NotADirectoryError),
        (errno.EACCES, tfio.PermissionDeniedError),
        (errno.ENOSPC, tfio.ResourceExhaustedError),
        (0, tfio.UnknownError),
    ],
)
def test_errno_becomes_its_error(probe, number, error):
    with pytest.raises(error, match=os.strerror(number)):
        tfio.stat(f"{probe.root}/errno/{number}")


def test_names_and_lists_go_back_to_the_plugins_own_deallocator(probe):
    assert tfio.listdir(probe.root + "/") == ["dir", "file"]
    assert tfio.listdir(probe.root + "/dir") == []
    assert (probe.count("live_blocks"), probe.count("foreign_frees")) == (0, 0)


def test_two_threads_are_inside_the_plugin_at_once(probe):
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(read, [probe.root + "/meeting"] * 2)) == [b"hello"] * 2


def test_a_short_read_delivers_its_bytes(probe):
    buffer = bytearray(9)
    assert table(probe).open_read("/file").read_into(2, memoryview(buffer)) == 3
    assert buffer[:3] == b"llo"


def test_impossible_answers_are_errors(probe):
    for name in ("too-much", "minus-one"):
        with pytest.raises(tfio.InternalError, match="says that it read"):
            read(f"{probe.root}/{name}")
    with pytest.raises(tfio.InternalError, match="no list"):
        tfio.listdir(probe.root + "/no-list")
    with pytest.raises(tfio.InvalidArgumentError, match="does not accept this name"):
        tfio.exists(probe.root + "/refused")


def test_an_empty_slot_is_unimplemented(probe):
    with pytest.raises(tfio.UnimplementedError):
        tfio.remove(probe.root + "/file")
    with pytest.raises(tfio.UnimplementedError):
        tfio.open(probe.root + "/file", "a")


def test_each_file_ends_once_and_a_dropped_writer_is_aborted(probe):
    filesystem = table(probe)
    reader, closed, aborted = filesystem.open_read("/file"), *map(filesystem.open_write, "ab")
    reader.close()
    reader.close()
    closed.close()
    aborted.abort()
    filesystem.open_write("/dropped")
    with pytest.raises(IsADirectoryError):
        filesystem.open_read("/dir")
    for use in (closed.close, lambda: reader.read_into(0, memoryview(bytearray(1)))):
        with pytest.raises(tfio.FailedPreconditionError, match="closed"):
            use()
    gc.collect()
    assert [probe.count(name) for name in ("commits", "aborts", "open_files")] == [1, 2, 0]


def test_a_signal_during_a_failing_call_is_not_taken_for_success(probe):
    def interrupt(*_):
        raise InterruptedError

    writer = table(probe).open_write("/interrupted")
    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises((InterruptedError, tfio.ResourceExhaustedError)):
            writer.close()
    finally:
        signal.signal(signal.SIGUSR1, before)
