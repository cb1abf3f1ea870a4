"""The savers take nested dicts."""

import collections
import weakref

import numpy
import pytest

import tfio
from tests.loaders.samples import assert_same

Moments = collections.namedtuple("Moments", "step mean")
each_saver = pytest.mark.parametrize(
    ("save", "name", "separator"),
    [(tfio.save_checkpoint, "ckpt", "/"), (tfio.save_safetensors, "m.safetensors", ".")],
)


@each_saver
@pytest.mark.parametrize("limit", [None, 16])
def test_names_are_joined(save, name, separator, limit, memory_root):
    tree = {
        "model": {"layers": [{"w": [1.5, 2.5]}, {"w": [[3]]}], "unused": {}},
        "state": {0: {"step": 4}},
        "groups": [{"betas": (0.5, 0.25), "fused": None}],
        "adam": (Moments(5, {"w": 6}),),
        "stacked": [numpy.ones(2), numpy.zeros(2)],
    }
    expected = {
        "model layers 0 w": [1.5, 2.5],
        "model layers 1 w": [[3]],
        "state 0 step": 4,
        "groups 0 betas": [0.5, 0.25],
        "adam 0 step": 5,
        "adam 0 mean w": 6,
        "stacked": [[1.0, 1.0], [0.0, 0.0]],
    }
    expected = {key.replace(" ", separator): numpy.array(value) for key, value in expected.items()}
    for given in (tree, iter(tree.items())):
        uri = save(f"{memory_root}/{name}", given, max_shard_bytes=limit)
        assert_same(tfio.load_checkpoint(uri), expected)


@each_saver
def test_refusals_leave_the_old_model(save, name, separator, memory_root):
    uri = save(f"{memory_root}/{name}", {"old": 1})
    endless_dict, endless_list = {}, []
    endless_dict["a"] = endless_dict
    endless_list += [endless_list, endless_list]
    for tree, reason in [
        ({"a": {"b": 1}, f"a{separator}b": 2}, "two tensors are named 'a.b'"),
        ({"a": {1: 1, "1": 2}}, "two tensors are named 'a.1'"),
        ({"a": {(1, 2): 1}}, "keys are names or integers"),
        ({"a": {"": 1}}, "keys are names or integers"),
        ({"a": {"b": {1}}}, "tensor 'a.b': it holds a set"),
        ({"a": None}, "tensor 'a'"),
        ([{"w": 1, "b": 2}], "not several dicts"),
        (endless_dict, "hold themselves"),
        ({"a": endless_list}, "hold themselves"),
    ]:
        for limit in (None, 8):
            with pytest.raises(tfio.InvalidArgumentError, match=reason):
                save(uri, tree, max_shard_bytes=limit)
        assert list(tfio.load_checkpoint(uri)) == ["old"]


def test_nested_pairs_are_taken_one_at_a_time(tmp_path):
    made = []

    def layer(number):
        assert not any(earlier() is not None for earlier in made)
        made.append(weakref.ref(array := numpy.ones(100_000)))
        return str(number), {"dense": {"w": array}}

    uri = tfio.save_checkpoint(tmp_path / "ckpt", map(layer, range(3)))
    assert list(tfio.load_checkpoint(uri)) == ["0/dense/w", "1/dense/w", "2/dense/w"]
