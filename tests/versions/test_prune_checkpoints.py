"""`prune` on a training folder."""

import os
import time

import pytest

import tfio
from tests.cli.running import fails, ok
from tests.formats.matrix import quick_on
from tests.support import forks
from tests.support.files import read, tree, write
from tests.support.proxy import s3_error
from tests.tools.models import weights
from tests.versions.support import direct_writer, flip, once_before
from tfio.formats import state

SHARD = ".data-00000-of-00001"


def train(folder, *names):
    for step, name in enumerate(names, 1):
        tfio.save_checkpoint(f"{folder}/{name}", weights(step), update_state=True)


def history(folder):
    return state.paths(read(f"{folder}/checkpoint"))


def stems(folder):
    return {name.partition(".")[0] for name in tfio.listdir(folder)} - {"checkpoint"}


@quick_on("local", "s3", "azure")
def test_the_state_file_gives_the_order_and_nothing_else_is_touched(root):
    train(root, "ckpt-10", "ckpt-1", "z", "a")
    tfio.save_checkpoint(f"{root}/ckpt-0", weights(0))
    others = ["ckpt-1.json", "ckpt-1", "ckpt-10_temp/part"]
    for name in "ckpt-1.meta", *others:
        write(f"{root}/{name}", b"text")
    before = tree(root)
    planned = ok("prune", root, "--keep", 2, "--dry-run", "--json").json
    assert tree(root) == before
    assert planned["removed"] == [f"{root}/ckpt-10", f"{root}/ckpt-1"]
    assert tfio.prune(root + "/", keep=2).kept == (f"{root}/z", f"{root}/a")
    kept = [name + end for name in ("z", "a", "ckpt-0") for end in (".index", SHARD)]
    assert tree(root).keys() == {"checkpoint", *kept, *others}
    assert history(root) == ["z", "a"]


def test_damaged_checkpoints_do_not_count(local_root):
    train(local_root, *"abcde")
    flip(f"{local_root}/e{SHARD}")
    tfio.remove(f"{local_root}/c{SHARD}")
    assert tfio.prune(local_root, keep=4).removed == ()
    assert tfio.prune(local_root, keep=2).removed == (f"{local_root}/a",)
    assert history(local_root) == [*"bcde"]


def test_a_copy_of_a_folder_is_pruned_and_its_original_is_not(tmp_path):
    train(original := f"{tmp_path}/original", *"abc")
    paths = [f"{tmp_path}/elsewhere/x", *(f"{original}/{name}" for name in "abc")]
    text = "".join(f'all_model_checkpoint_paths: "{path}"\n' for path in paths)
    write(f"{original}/checkpoint", f'model_checkpoint_path: "{paths[-1]}"\n{text}'.encode())
    tfio.copytree(original, copy := f"{tmp_path}/copy")
    tfio.prune(copy, keep=1)
    assert (stems(copy), stems(original)) == ({"c"}, {*"abc"})
    assert history(copy) == [paths[0], paths[-1]]


def test_a_checkpoint_that_is_being_saved_again_stays(local_root):
    train(local_root, *"abc")
    for name in os.listdir(local_root):
        os.utime(f"{local_root}/{name}", (time.time() - 60,) * 2)
    tfio.save_checkpoint(f"{local_root}/a", weights(4))  # Its entry would follow.
    assert tfio.prune(local_root, keep=1).removed == (f"{local_root}/b",)
    assert history(local_root) == ["a", "c"]


def test_a_checkpoint_that_becomes_the_latest_meanwhile_stays(proxy, s3_server):
    train(proxy.root, *"abc")
    uri, put = f"{proxy.root}/checkpoint", direct_writer(s3_server)
    later = state.with_latest(read(uri), "a", 0)
    once_before(proxy, lambda r: r.method == "PUT" and "pruning" in r.path, lambda: put(uri, later))
    assert tfio.prune(proxy.root, keep=1).removed == (f"{proxy.root}/b",)
    assert (history(proxy.root), stems(proxy.root)) == (["c", "a"], {"c", "a"})


def test_the_next_prune_finishes_one_that_was_cut_short(proxy):
    train(proxy.root, *"abc")
    refused = s3_error(403, "AccessDenied")
    proxy.rule = lambda r: refused if r.method == "DELETE" and SHARD in r.path else None
    with pytest.raises(tfio.PermissionDeniedError):
        tfio.prune(proxy.root, keep=2)
    proxy.rule = lambda request: None
    assert history(proxy.root) == ["b", "c"] and not tfio.exists(f"{proxy.root}/a.index")
    assert tfio.prune(proxy.root, keep=2).removed == (f"{proxy.root}/a",)
    assert stems(proxy.root) == {"b", "c"}


@pytest.mark.parametrize("text", [b"", b"\x00garbled", b'model_checkpoint_path: "../x"'])
def test_a_state_file_that_tells_nothing_is_refused(local_root, text):
    train(local_root, *"abc")
    write(f"{local_root}/checkpoint", text)
    assert "checkpoint" in fails("prune", local_root, "--keep", 1)
    assert stems(local_root) == {*"abc"}


@pytest.mark.integration
def test_beside_tensorflow_s_savers(tmp_path):
    forks.TENSORFLOW.run("-m", "tests.versions.training", tmp_path, check=True)
