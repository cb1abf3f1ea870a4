"""The rules for stalls and hedging, as a cooperative plugin meets them, by a clock."""

import pytest

import tfio
from tfio.plugin import Transfer, repeatable, report_progress, report_throttling, retry, time_left

BUCKET = "memory://bucket"
STEP, MIB = 0.05, 1 << 20


def in_request(work):
    return retry(work, BUCKET)


def wait_for_reply(clock, seconds, upload=None):
    """Send a request that the server takes this long over, and return how often it was sent."""
    transfer, sent = Transfer(30, "kind", upload), 0
    while True:
        sent += 1
        transfer.start()
        try:
            for _ in range(round(seconds / STEP)):
                clock.now += STEP
                transfer.check()
        except OSError as error:
            if transfer.should_repeat(error):
                continue
            raise
        transfer.answered()
        return sent


def test_a_request_that_is_hard_for_the_server_is_repeated_three_times_and_then_left(clock):
    assert [in_request(lambda s=s: wait_for_reply(clock, s)) for s in (0.05, 0.2, 10)] == [1, 1, 4]


def test_repeats_are_rationed(clock):
    for _ in range(100):
        in_request(lambda: wait_for_reply(clock, 0.05))
    repeats = sum(in_request(lambda: wait_for_reply(clock, 0.4)) - 1 for _ in range(30))
    assert 16 <= repeats <= 16 + 3


def test_a_store_that_throttles_gets_no_repeats_for_a_while(clock):
    for _ in range(4):
        in_request(lambda: wait_for_reply(clock, 0.05))
    in_request(report_throttling)
    assert in_request(lambda: wait_for_reply(clock, 2)) == 1
    clock.now += 10
    assert in_request(lambda: wait_for_reply(clock, 2)) > 1


@pytest.mark.parametrize("is_harmless", [None, False, True])
def test_a_write_is_repeated_only_if_it_is_marked(clock, is_harmless):
    def write(seconds):
        return in_request(lambda: wait_for_reply(clock, seconds, upload=4))

    with repeatable():
        write(0.05)
    if is_harmless is None:
        assert write(2) == 1
    else:
        with repeatable(lambda: is_harmless):
            assert (write(2) > 1) == is_harmless


@pytest.mark.parametrize(
    ("rates", "step", "lagging"),
    [
        ([80e6] * 8, STEP, []),
        ([1e6] * 8, STEP, []),  # A thin link.
        ([1e6] + [80e6] * 7, STEP, [0]),
        ([1e6] + [80e6] * 7, 0.4, []),  # A client that is too busy to tell.
    ],
)
def test_only_a_body_that_is_slower_than_its_peers_is_given_up(clock, rates, step, lagging):
    def download():
        transfers, given_up = [Transfer(30, "kind", None) for _ in rates], []
        bodies = [transfer.resumable(1000 * MIB) for transfer in transfers]
        for transfer, body in zip(transfers, bodies, strict=True):
            transfer.start()
            transfer.answered()
            body.__enter__()
        for _ in range(20):
            clock.now += step
            for number, transfer in enumerate(transfers):
                transfer.received += int(rates[number] * step)
                try:
                    number in given_up or transfer.check()
                except OSError:
                    given_up.append(number)
        return given_up

    assert in_request(download) == lagging


def keep_busy(clock, rate):
    """Let the bucket learn how fast its connections are."""
    for _ in range(10 * 32):
        clock.now += STEP / 32
        report_progress(int(rate * STEP), STEP)


@pytest.mark.parametrize(("rate", "wait"), [(30e3, STEP), (80e6, 0.2)])
def test_a_large_upload_is_checked_less_often_only_on_fast_connections(clock, rate, wait):
    in_request(lambda: keep_busy(clock, rate))
    assert in_request(lambda: Transfer(30, "kind", 8 * MIB).wait_seconds) == wait


@pytest.mark.parametrize("waits", [1, 1.6, 2.8])
def test_a_slow_upload_is_given_up_however_its_waits_fall_between_checks(clock, waits):
    """One send may wait for room and then for the kernel, and begin just before a check is due."""

    def upload():
        keep_busy(clock, 80e6)
        rates, given_up = [1e6] + [80e6] * 7, []
        transfers = [Transfer(30, "kind", 1000 * MIB) for _ in rates]
        for transfer in transfers:
            transfer.start()
        for _ in range(10):
            clock.now += (step := waits * transfers[0].wait_seconds)
            for number, transfer in enumerate(transfers):
                transfer.sent += int(rates[number] * step)
                try:
                    number in given_up or transfer.check()
                except OSError:
                    given_up.append(number)
        return given_up

    with repeatable():
        assert in_request(upload) == [0]


def test_a_pause_of_the_client_is_not_taken_for_a_late_reply(clock):
    def wait():
        (transfer := Transfer(30, "kind", None)).start()
        clock.now += 0.28
        transfer.check()

    in_request(lambda: wait_for_reply(clock, 0.05))
    in_request(wait)
    assert not clock.pauses  # It was not tried again.


def test_a_server_that_keeps_everyone_waiting_gets_no_repeats(clock):
    def wait_together():
        transfers = [Transfer(30, "kind", None) for _ in range(8)]
        for transfer in transfers:
            transfer.start()
        for _ in range(40):
            clock.now += STEP
            for transfer in transfers:
                transfer.check()

    in_request(lambda: wait_for_reply(clock, 0.05))
    in_request(wait_together)
    clock.now += 1
    assert in_request(lambda: wait_for_reply(clock, 2)) > 1


def move(clock, direction, bytes_per_second, seconds, keep_alive=False):
    transfer = Transfer(30, None, MIB if direction == "sent" else None)
    transfer.start()
    if keep_alive:
        transfer.allow_keep_alive()
    for _ in range(seconds):
        clock.now += 1
        setattr(transfer, direction, getattr(transfer, direction) + bytes_per_second)
        transfer.check()
    return time_left()


@pytest.mark.parametrize("direction", ["sent", "received"])
def test_a_slow_link_neither_stalls_nor_uses_up_the_deadline(clock, direction):
    assert in_request(lambda: move(clock, direction, 2000, 1000)) > 115


@pytest.mark.parametrize("direction", ["sent", "received"])
def test_a_trickle_is_a_stall(clock, direction):
    with pytest.raises(tfio.DeadlineExceededError, match="after 4 attempts"):
        in_request(lambda: move(clock, direction, 20, 1000))


def test_spaces_keep_a_long_copy_on_the_server_alive(clock):
    assert in_request(lambda: move(clock, "received", 1, 600, keep_alive=True)) > 115
