"""Concurrency follows throughput and throttling."""

import heapq
import random
import threading

import pytest

import tfio
from tests.support.proxy import Slow, s3_error
from tfio.io.read import ranges
from tfio.io.read.reader import Reader
from tfio.io.runtime.pool import run_adaptively
from tfio.plugin import current_concurrency, report_progress, report_throttling, retry

BUCKET = "memory://bucket"


def limits_on(clock, each, whole, seconds=4, wanted=1000):
    """The limit every 50 ms, on a link with these rates for each connection and for all."""
    limits = []

    def transfer():
        for _ in range(round(seconds * 20)):
            limits.append(current_concurrency(BUCKET))
            requests = min(wanted, limits[-1])
            for _ in range(requests):
                clock.now += 0.05 / requests
                report_progress(int(min(each, whole / requests) * 0.05), 0.05)

    retry(transfer, BUCKET)
    return limits


@pytest.mark.parametrize(
    ("each", "whole", "settles_at"),
    [(10e6, 1e12, 128), (10e6, 640e6, 64), (80e6, 1e9, 32), (80e6, 1e6, 2), (50e3, 1e12, 128)],
)
def test_it_settles_where_more_requests_would_add_nothing(clock, each, whole, settles_at):
    assert limits_on(clock, each, whole)[-1] == settles_at


@pytest.mark.parametrize(("each", "steps"), [(10e6, {32, 128}), (80e6, {32, 64, 128})])
def test_it_skips_a_step_only_where_each_connection_is_narrow(clock, each, steps):
    assert set(limits_on(clock, each, 1e12)) == steps


@pytest.mark.parametrize("seed", range(6))
def test_reports_that_come_seldom_and_unevenly_do_not_raise_it(clock, seed):
    """Connections share a link. Each starts within 150 ms, and then reports every 200 ms."""
    draw, due, whole = random.Random(seed).random, [], 1e9

    def transfer():
        moved = 0  # By a connection that was there from the start.
        while clock.now < 5:
            limit = current_concurrency(BUCKET)
            while len(due) < limit:
                delay = 0.15 * draw()
                heapq.heappush(due, (clock.now + delay + 0.2, moved + delay * whole / limit))
            moved += (due[0][0] - clock.now) * whole / len(due)
            clock.now, before = heapq.heappop(due)
            report_progress(int(moved - before), 0.2)
            if len(due) < limit:
                heapq.heappush(due, (clock.now + 0.2, moved))

    retry(transfer, BUCKET)
    assert current_concurrency(BUCKET) == 32


def test_a_short_transfer_on_fast_connections_opens_no_more(clock):
    for _ in range(3):
        assert set(limits_on(clock, 80e6, 1e12, seconds=0.8)) == {32}
        assert set(limits_on(clock, 80e6, 200e6, seconds=0.8)) == {32}  # A busy machine's dip.
        clock.now += 1


def test_it_does_not_rise_while_it_is_not_used(clock):
    assert set(limits_on(clock, 10e6, 1e12, wanted=8)) == {32}
    assert limits_on(clock, 10e6, 1e12, wanted=32)[-1] == 32


@pytest.mark.parametrize("ceiling", [1, 8, 32, 200])
@pytest.mark.parametrize("where", ["code", "variable"])
def test_a_value_that_is_set_is_a_ceiling(clock, monkeypatch, ceiling, where):
    current_concurrency(BUCKET)
    if where == "code":
        tfio.configure(concurrency=ceiling)
    else:
        monkeypatch.setenv("TFIO_CONCURRENCY", str(ceiling))
    assert set(limits_on(clock, 10e6, 1e12, seconds=1)) == {ceiling}


def test_it_stays_within_the_memory_budget(clock):
    tfio.configure(transfer_bytes="100MiB")
    assert max(limits_on(clock, 10e6, 1e12)) == 50


@pytest.mark.parametrize("cure", ["successes", "time"])
def test_throttling_lowers_it_for_one_bucket_until_it_ends(clock, cure):
    retry(lambda: [report_throttling() for _ in range(50)], BUCKET)
    assert (current_concurrency(BUCKET), current_concurrency("memory://other")) == (2, 32)
    clock.now += 31 * (cure == "time")
    for _ in range(120 * (cure == "successes")):
        retry(lambda: None, BUCKET)
    assert current_concurrency(BUCKET) == 32


def test_running_work_follows_a_limit_that_rises_and_falls():
    limit, running, seen, everyone = [2], set(), {}, threading.Barrier(8, timeout=30)

    def work(item):
        running.add(item)
        seen[item] = len(running if item < 8 else running - set(range(8)))
        if item < 8:
            limit[0] = 8
            everyone.wait()
            limit[0] = 1
            everyone.wait()
        running.discard(item)
        return item

    assert run_adaptively(work, range(60), lambda: limit[0]) == list(range(60))
    assert max(seen.values()) == 8 and {seen[item] for item in range(8, 60)} == {1}


def test_a_store_that_throttles_gets_fewer_requests_under_that_prefix(proxy, no_pauses):
    replies = [s3_error(503, "SlowDown")] * 4
    proxy.rule = lambda _: replies.pop() if replies else None
    assert not tfio.exists(hot := f"{proxy.root}/hot/file")
    assert current_concurrency(hot) < 16
    assert current_concurrency(f"{proxy.root}/healthy/file") == 32


def test_throttling_in_two_folders_lowers_it_for_all_that_they_share(clock):
    for folder in ("run/1", "run/2"):
        retry(report_throttling, f"{BUCKET}/{folder}/key")
    assert [current_concurrency(f"{BUCKET}/{at}/key") for at in ("run/3", "other")] == [20, 32]


@pytest.mark.exhaustive  # It needs a link that takes real time.
def test_a_load_opens_more_connections_where_each_is_slow(proxy, monkeypatch):
    for size in ("_SMALLEST_REQUEST", "_FIRST_REQUEST", "_LAST_REQUEST", "_STORE_BLOCK"):
        monkeypatch.setattr(ranges, size, getattr(ranges, size) // 32)  # As if it were 768 MiB.
    with tfio.open(path := f"{proxy.root}/file", "wb") as file:
        file.write(bytes(24 << 20))
    proxy.rule = lambda _: Slow(300_000)
    with Reader.open(path) as reader:
        reader.read_into(0, memoryview(bytearray(24 << 20)))
    assert len({request.client_port for request in proxy.log}) > 48
