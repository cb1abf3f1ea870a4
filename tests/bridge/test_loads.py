"""A load of a SavedModel asks the store in a few rounds, and sees one version or fails."""

import functools
import http.server
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy
import pytest

import tfio
from tests.bridge.models import linear
from tests.support.files import read, write
from tests.support.proxy import s3_error
from tests.support.servers import serving

pytestmark = pytest.mark.core_workflow
FILES = ["variables/variables.data-00000-of-00001", "variables/variables.index", "fingerprint.pb"]


def save(tf, folder, number, size=1):
    """The number is both in the graph and in the variables."""
    model = linear(tf, number)
    model.large = tf.Variable(numpy.zeros(size, "int8"))
    model.number = tf.function(lambda: tf.constant(number), input_signature=[])
    tf.saved_model.save(model, str(folder))


def numbers(tf, folder):
    model = tf.saved_model.load(folder)
    return {int(model.number()), int(model.kernel[0, 1])}


def upload(local, folder):
    """As any careful writer does: the marker goes first, and comes back last."""
    if tfio.exists(f"{folder}/saved_model.pb"):
        tfio.remove(f"{folder}/saved_model.pb")
    for name in [*FILES, "saved_model.pb"]:
        write(f"{folder}/{name}", read(f"{local}/{name}"))


def before_the_restore(action):
    from tensorflow.python.saved_model.load import Loader

    restore = Loader._restore_checkpoint
    return mock.patch.object(Loader, "_restore_checkpoint", lambda me: (action(), restore(me)))


@pytest.fixture
def saved(tensorflow, tmp_path):
    tensorflow(lambda tf: [save(tf, tmp_path / f"v{n}", n) for n in (1, 2)])
    return tmp_path / "v1", tmp_path / "v2"


class Rounds:
    """A proxy's rule that holds requests until no more come, and then lets all of them go."""

    def __init__(self):
        self.count = self._arrived = 0
        self._changed = threading.Condition()

    def __call__(self, request):
        with self._changed:
            self._arrived += 1
            mine, number = self.count, self._arrived
            if not self._changed.wait_for(lambda: self.count > mine, 0.2):
                if number == self._arrived:
                    self.count += 1
                    self._changed.notify_all()
                self._changed.wait_for(lambda: self.count > mine)


@pytest.mark.parametrize("kind", ["plain", "published", "saved over"])
def test_a_load_takes_at_most_five_round_trips(tensorflow, proxy, tmp_path, kind):
    folder, size = f"{proxy.root}/model", 17 << 20  # TensorFlow gives it a thread of its own.
    tensorflow(lambda tf: save(tf, tmp_path if kind == "published" else folder, 1, size))
    if kind == "published":
        folder = tfio.publish(tmp_path, folder)
    elif kind == "saved over":
        tensorflow(lambda tf: save(tf, folder, 1, size))
        assert not tfio.exists(f"{folder}/{FILES[0]}")
    for _ in range(3):  # A busy machine can split a round in two.
        proxy.rule = rounds = Rounds()
        assert tensorflow(lambda tf: numbers(tf, folder)) == {1}
        if rounds.count <= 5:
            break
    assert 2 <= rounds.count <= 5


def test_a_replacement_before_any_request_gives_one_model_or_an_error(tensorflow, proxy, saved):
    def outcome(tf, folder):
        try:
            return numbers(tf, folder)
        except tf.errors.AbortedError:
            return "aborted"
        except (tf.errors.DataLossError, OSError):  # TensorFlow met the mixture or the gap first.
            return "failed"

    seen = []
    for moment in itertools.count():
        folder, lookups, replaced = f"{proxy.root}/m{moment}", itertools.count(), []
        proxy.rule = lambda request: None
        upload(saved[0], folder)
        turn = threading.Lock()

        def replace(request, folder=folder, due=moment, lookups=lookups, done=replaced, turn=turn):
            if request.method == "GET" and request.path.endswith((*FILES, "saved_model.pb")):
                with turn:
                    if next(lookups) == due:
                        upload(saved[1], folder)
                        done.append(True)

        proxy.rule = replace
        seen.append(tensorflow(lambda tf, folder=folder: outcome(tf, folder)))
        if not replaced:
            break
    assert all(found in ({1}, {2}, "aborted", "failed") for found in seen)
    assert "aborted" in seen and seen[-1] == {1}


def test_the_next_load_asks_again_even_after_one_that_failed(tensorflow, s3_root, saved):
    @tensorflow
    def _(tf):
        for number, local in enumerate(saved, 1):
            upload(local, s3_root)
            assert numbers(tf, s3_root) == {number}
        with pytest.raises(ValueError, match="tags"):
            tf.saved_model.load(s3_root, tags="other")
        tfio.remove(f"{s3_root}/saved_model.pb")
        assert not tf.io.gfile.exists(f"{s3_root}/saved_model.pb")


@pytest.mark.parametrize("reader", ["another thread", "the writer"])
def test_a_write_during_a_load_is_seen_at_once_and_fails_it(tensorflow, s3_root, saved, reader):
    upload(saved[0], s3_root)
    uri, seen = f"{s3_root}/fingerprint.pb", []

    @tensorflow
    def _(tf):
        def write_and_read():
            tf.io.write_file(uri, new := read(f"{saved[1]}/fingerprint.pb"))
            seen.append(tf.io.read_file(uri).numpy() == new)

        def elsewhere():
            with ThreadPoolExecutor() as pool:
                pool.submit(write_and_read).result()

        action = write_and_read if reader == "the writer" else elsewhere
        with before_the_restore(action), pytest.raises(tf.errors.AbortedError):
            tf.saved_model.load(s3_root)
        assert seen == [True]


def test_an_asset_of_the_next_save_fails_the_load(tensorflow, s3_root, tmp_path):
    @tensorflow
    def _(tf):
        for number in (1, 2):
            (tmp_path / "words").write_text(f"word{number}\n")
            model = linear(tf, number)
            words = tf.lookup.TextFileInitializer(
                str(tmp_path / "words"), "string", -2, "int64", -1
            )
            model.table = tf.lookup.StaticHashTable(words, -1)
            tf.saved_model.save(model, str(tmp_path / f"v{number}"))
        tfio.copytree(tmp_path / "v1", folder := f"{s3_root}/m")
        tf.saved_model.load(folder)

        def replace():
            upload(tmp_path / "v2", folder)
            write(f"{folder}/assets/words", b"word2\n")

        with before_the_restore(replace), pytest.raises(tf.errors.AbortedError):
            tf.saved_model.load(folder)


@pytest.mark.parametrize("name", ["saved_model.pb", "debug_info.pb", "variables.index", "-00001"])
def test_a_failed_lookup_is_not_absence(tensorflow, proxy, saved, monkeypatch, name):
    upload(saved[0], folder := proxy.root)
    monkeypatch.setenv("TFIO_DEADLINE", "0.3")
    proxy.rule = lambda r: s3_error(503, "SlowDown") if r.path.endswith(name) else None

    @tensorflow
    def _(tf):
        with pytest.raises(tf.errors.OpError, match="answered 503"):
            tf.saved_model.load(folder)


def test_describing_a_model_fetches_no_weights(tensorflow, proxy, saved):
    upload(saved[0], folder := proxy.root)
    proxy.log.clear()

    @tensorflow
    def _(tf):
        assert tf.saved_model.contains_saved_model(folder)
        tf.__internal__.saved_model.parse_saved_model(folder)
        tf.saved_model.experimental.read_fingerprint(folder)
        skipping = tf.saved_model.LoadOptions(experimental_skip_checkpoint=True)
        tf.saved_model.load(folder, options=skipping)

    assert not [request for request in proxy.log if "/variables/" in request.path]


def test_a_web_server_that_cannot_list_serves_a_load(tensorflow, saved):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=saved[0].parent)
    with serving(handler) as url:
        assert tensorflow(lambda tf: numbers(tf, f"{url}/v2")) == {2}
