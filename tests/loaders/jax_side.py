"""Loading and saving with real JAX, on two CPU devices. test_frameworks.py runs it."""

import sys
import tracemalloc

import jax
import numpy

import tfio
from tests.loaders import frameworks_side as shared
from tests.loaders.samples import assert_same, sample

WIDE = {"int64", "uint64", "float64", "complex128"}


def is_tensor(value):
    return isinstance(value, jax.Array)


def bytes_of(tensor):
    return numpy.asarray(tensor).tobytes()


def spread(array, *axes):
    mesh = jax.sharding.Mesh(jax.devices(), "rows")
    assert mesh.size == 2
    return jax.device_put(array, jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes)))


def check_loaders():
    shared.check_every_loader("jax", is_tensor, bytes_of, WIDE)
    shared.check_loading_copies_nothing("jax", lambda tensor: tensor.unsafe_buffer_pointer())
    assert "torch" not in sys.modules


def check_loaders_with_x64():
    with jax.enable_x64():
        shared.check_every_loader("jax", is_tensor, bytes_of, ())


def check_saved_model():
    variables = tfio.load_saved_model(sys.argv[1], framework="jax").variables
    found = variables.read_many()
    assert variables.object_graph() and any(map(is_tensor, found.values()))
    assert_same({n: numpy.asarray(t) for n, t in found.items()}, tfio.load_checkpoint(sys.argv[1]))


def check_a_mapped_tensor_is_shared_and_can_be_donated():
    tfio.save_checkpoint("ckpt", {"w": numpy.ones(5000, "f4")})
    tensor = tfio.load_checkpoint("ckpt", framework="jax", mmap=True)["w"]
    address = tensor.unsafe_buffer_pointer()
    with open("/proc/self/maps") as maps:
        assert any(line.startswith(f"{address:x}-") and "ckpt.data" in line for line in maps)
    assert set(jax.jit(lambda x: x + 1, donate_argnums=0)(tensor).tolist()) == {2}
    assert (tfio.load_checkpoint("ckpt")["w"] == 1).all()


def check_saving():
    arrays = {name: sample(name, (4, 6)) for name in ("bfloat16", "float8_e5m2", "int64", "bool")}
    with jax.enable_x64():  # They are saved after it ends.
        tree = {
            "single": jax.device_put(arrays),
            "layers": [spread(arrays, "rows"), spread(arrays, None, "rows"), spread(arrays)],
        }
    for (name, save), separator in zip(shared.SAVERS.items(), "/.", strict=True):
        expected = {
            jax.tree_util.keystr(path, simple=True, separator=separator): arrays[path[-1].key]
            for path, _ in jax.tree.leaves_with_path(tree)
        }
        assert_same(tfio.load_checkpoint(save(name, tree, max_shard_bytes=300)), expected)
    tensor = tree["single"]["bfloat16"]
    shared.check_saving_copies_nothing(tensor, tensor.unsafe_buffer_pointer())


def check_sharded_tensors_are_gathered_one_at_a_time():
    size = 1 << 20
    for name, save in shared.SAVERS.items():
        tensors = {str(n): spread(numpy.full(size, n, "u1"), "rows") for n in range(12)}
        save(name, {"warm": spread(numpy.zeros(size, "u1"), "rows")})
        tracemalloc.start()
        save(name, tensors)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert size < peak < 4 * size


def check_refusals():
    (deleted := jax.device_put(numpy.ones(2, "f4"))).delete()
    shared.check_refused(deleted, "deleted")
    shared.check_refused(jax.random.key(0), "key_data")
    jax.make_jaxpr(lambda traced: shared.check_refused(traced, "traced"))(1.0)


def check_convert_takes_its_dtypes():
    tfio.save_checkpoint("ckpt", {"w": numpy.ones(2)})
    tfio.convert("ckpt", "out", dtype=jax.numpy.bfloat16)
    assert tfio.open_checkpoint("out").tensors["w"].dtype == "bfloat16"


if __name__ == "__main__":
    shared.run_checks(globals())
