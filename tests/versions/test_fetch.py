"""What every way of fetching a model has in common."""

import ctypes
import errno
import itertools
import os
import random
import shutil

import pytest

import tfio
from tests.support.files import tree, write
from tests.support.proxy import s3_error
from tests.tools.models import loaded_version, make_model, make_safetensors
from tests.versions.support import MANIFEST, Watcher, direct_writer, model_files, once_before
from tfio.tools.fetch import output

INDEX = "model.safetensors.index.json"


def by_local_copy(base, scratch):
    with tfio.local_copy(f"{base}/1") as path:
        return shutil.copytree(path, f"{scratch}/1")


def by_publish(base, scratch):
    return tfio.publish(f"{base}/1", scratch)


def by_mirror(base, scratch):
    if error := Watcher(base, scratch).poll().error:
        raise error
    return f"{scratch}/1"


WAYS = [by_local_copy, by_publish, by_mirror]


@pytest.mark.parametrize("way", WAYS)
def test_any_tree_arrives_byte_for_byte(memory_root, tmp_path, way):
    choices, version = random.Random(way.__name__), make_model(f"{memory_root}/1", 1)
    sizes = [0, 1, (1 << 20) - 1, 1 << 20, (2 << 20) + 1, *choices.sample(range(999), 140)]
    for number, size in enumerate(sizes):
        folders = choices.choices(["a/", "b c/", "é%20/"], k=choices.randrange(4))
        write(f"{version}/assets.extra/{''.join(folders)}{number}", choices.randbytes(size))
    tfio.makedirs(f"{version}/empty/inner")
    tfio.configure(transfer_bytes="1MiB")
    copy = way(memory_root, tmp_path)
    assert tree(copy).items() >= tree(version).items() and os.path.isdir(f"{copy}/empty/inner")


@pytest.mark.parametrize("way", WAYS)
def test_a_replacement_at_any_request_gives_no_mixture(proxy, s3_server, tmp_path, way):
    old, new = (tree(make_model(tmp_path / f"source-{number}", number)) for number in (1, 2))
    put, outcomes = direct_writer(s3_server), set()

    def store(model):
        for name, content in model.items():
            put(f"{proxy.root}/1/{name}", content)

    for step in itertools.count(0, 3):
        store(old)
        countdown = itertools.count(step, -1)
        replaced = once_before(proxy, lambda _, left=countdown: not next(left), lambda: store(new))
        try:
            outcomes.add(loaded_version(way(proxy.root, tmp_path / str(step)), "saved_model.pb"))
        except tfio.AbortedError:
            outcomes.add("refused")
        if not replaced:
            break
    assert outcomes == {1, 2, "refused"}


def test_a_signal_while_space_is_reserved_stops_no_fetch(memory_root, tmp_path, monkeypatch):
    def interrupted(*_):
        ctypes.set_errno(errno.EINTR)
        return -1

    monkeypatch.setattr(output._libc, "fallocate", interrupted)
    version = make_model(f"{memory_root}/1", 1)
    assert tree(by_local_copy(memory_root, tmp_path)) == tree(version)


def interrupt_once_withdrawn(proxy, marker, source, target):
    """Leave what a writer would that is killed just after it removed the old marker."""
    removed = []

    def rule(request):
        if removed:
            return s3_error(403, "AccessDenied")
        if request.method == "DELETE" and request.path.endswith(f"/{marker}"):
            removed.append(request)

    proxy.rule = rule
    with pytest.raises(tfio.Error):
        tfio.copytree(source, target)
    proxy.rule = lambda r: None if r.method in ("GET", "HEAD") else s3_error(403, "AccessDenied")
    assert not tfio.exists(f"{target}/{marker}")


def test_a_pending_replacement_is_read_through_its_journal(proxy, tmp_path):
    new, version = make_model(tmp_path / "new", 2), make_model(f"{proxy.root}/1", 1)
    interrupt_once_withdrawn(proxy, "saved_model.pb", new, version)
    for name, content in tree(version).items():
        write(f"{tmp_path}/downloaded/1/{name}", content)
    for number, base in enumerate([proxy.root, f"{tmp_path}/downloaded"]):
        for way in WAYS:
            copied = tree(way(base, tmp_path / f"{way.__name__}-{number}"))
            for added in (".tfio-mirror.json", MANIFEST):
                copied.pop(added, None)
            assert copied == tree(new)
        with tfio.local_copy(f"{base}/1/saved_model.pb") as path:
            assert tree(os.path.dirname(path)).items() < tree(new).items()


def test_a_pending_replacement_in_a_subfolder(proxy, tmp_path):
    new, old = make_model(tmp_path / "new/encoder", 2), make_model(f"{proxy.root}/encoder", 1)
    interrupt_once_withdrawn(proxy, "saved_model.pb", new, old)
    for name, content in tree(old).items():
        write(f"{tmp_path}/pending/encoder/{name}", content)
    for side in ("new", "pending"):
        make_safetensors(f"{tmp_path}/{side}", 1)
    with tfio.local_copy(tmp_path / "pending") as path:
        assert tree(path) == tree(f"{tmp_path}/new")
    assert tfio.diff(tmp_path / "new", tmp_path / "pending").equal


def test_an_index_is_published_through_its_journal(proxy, tmp_path):
    make_safetensors(new := str(tmp_path / "new"), 2)
    make_safetensors(proxy.root, 1)
    interrupt_once_withdrawn(proxy, INDEX, new, proxy.root)
    for source in (proxy.root, f"{proxy.root}/{INDEX}"):
        assert model_files(tfio.publish(source, tmp_path / "base")) == tree(new) | {"_SUCCESS": b""}


@pytest.mark.parametrize("way", [by_local_copy, by_publish])
def test_the_disk_cache_spares_a_second_download(proxy, tmp_path, way):
    make_model(f"{proxy.root}/1", 1)
    write(f"{proxy.root}/1/assets/vocab", bytes(3 << 20))
    tfio.configure(disk_cache=tmp_path / "cache")
    way(proxy.root, tmp_path / "first")
    proxy.log.clear()
    assert tree(way(proxy.root, tmp_path / "second"))["assets/vocab"] == bytes(3 << 20)
    assert sum(request.bytes_down for request in proxy.log) < 1 << 20
