"""Worker threads, and a bucket's limit on requests in flight."""

import threading
import weakref

import pytest

import tfio
from tests.support.files import tree, write
from tfio.plugin import Clock, Context, bucket_for, retry, run_all, submit


class Overlap:
    """Records how many calls are under way. Each waits briefly for one too many to arrive."""

    def __init__(self, limit):
        self.limit, self.running, self.counts, self.exceeded = limit, [], [], threading.Event()

    def __call__(self, _=None):
        self.running.append(None)
        self.counts.append(len(self.running))
        if self.counts[-1] > self.limit:
            self.exceeded.set()
        self.exceeded.wait(0.003)
        self.running.pop()


def test_the_pool_recovers_once_threads_can_start_again():
    class Refusing(Clock):
        def start(self, work):
            raise RuntimeError("can't start new thread")

    with Context(Refusing()) as context:
        assert [submit(lambda: 1).result() for _ in range(200)] == [1] * 200
        dropped = weakref.ref(submit(dict))
        assert dropped() is None
        context.clock = Clock()
        together = threading.Barrier(8, timeout=60)
        assert sorted(run_all(lambda _: together.wait(), range(8))) == list(range(8))


def test_a_context_has_buckets_and_counters_of_its_own_and_its_tasks_share_them():
    def client():
        return bucket_for("s3://lab/key").shared(object)

    outer, before = client(), tfio.stats()
    with Context():
        assert len({outer, *run_all(lambda _: retry(client, "s3://lab"), range(8))}) == 2
        assert tfio.stats().requests == 8
    assert (client(), tfio.stats()) == (outer, before)


def test_a_transport_replaces_the_network_beneath_the_retries():
    replies = [(200, {"Content-Length": "3"}, b"abc"), (503, {}, b"")]
    with Context(transport=lambda *_: replies.pop()):
        assert tfio.stat("http://127.0.0.1:2/file").size == 3


@pytest.mark.parametrize("scheme", [pytest.param("s3", marks=pytest.mark.exhaustive), "s3a"])
def test_a_buckets_concurrency_holds_for_work_on_trees(proxy, scheme):
    for number in range(8):
        write(f"{proxy.root}/tree/{number}/file", b"content")
    tfio.configure(proxy.root.rpartition("/")[0], concurrency=2)
    root = proxy.root.replace("s3", scheme, 1)
    proxy.rule = overlap = Overlap(2)
    tfio.copytree(f"{root}/tree", f"{root}/copy")
    tfio.rename(f"{root}/copy", f"{root}/moved")
    assert len(tfio.glob(f"{root}/moved/*/f*")) == len(tree(f"{root}/moved")) == 8
    tfio.rmtree(f"{root}/moved")
    assert max(overlap.counts) == 2


@pytest.mark.parametrize("limit", [1, 3])
def test_requests_within_requests_keep_the_limit_and_finish(limit):
    tfio.configure("s3://narrow", concurrency=limit)
    overlap = Overlap(limit)

    def request(work):
        return retry(work, "s3://narrow/key")

    def outer():
        submit(lambda: request(overlap)).result()
        run_all(lambda _: request(overlap), range(4))
        overlap()

    run_all(lambda _: request(outer), range(6))
    assert len(overlap.counts) == 36 and max(overlap.counts) <= limit


def test_waiting_for_a_busy_bucket_does_not_use_up_the_deadline():
    class Busy(Clock):
        now = 0

        def monotonic(self):
            return self.now

    def attempt():
        left.append(tfio.plugin.time_left())
        context.clock.now += 100
        overlap()

    tfio.configure("s3://narrow", concurrency=1)
    overlap, left = Overlap(1), []
    with Context(Busy()) as context:
        run_all(lambda _: retry(attempt, "s3://narrow", deadline=1000), range(30))
    assert min(left) > 500 and max(overlap.counts) == 1


def test_a_request_does_not_wait_for_ever_behind_a_silent_one():
    tfio.configure("s3://narrow", concurrency=1)
    started, released = threading.Event(), threading.Event()
    silent = submit(lambda: retry(lambda: started.set() or released.wait(60), "s3://narrow"))
    started.wait()
    retry(released.set, "s3://narrow", deadline=0.01)
    assert silent.result()
