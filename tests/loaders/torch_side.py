"""Loading and saving with real PyTorch. test_frameworks.py runs it."""

import io
import sys
import warnings
import weakref
from pathlib import Path

import numpy
import safetensors.torch
import torch

import tfio
from tests.loaders import frameworks_side as shared
from tests.loaders.samples import ML_TYPES, NUMPY_TYPES, sample

LACKING = {"float8_e4m3b11fnuz", "int4", "uint4", "int2", "uint2", "float4_e2m1fn"}


def bytes_of(tensor):
    plain = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return bytes(plain.reshape(-1).view(torch.uint8).tolist()) if plain.numel() else b""


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
        assert bytes_of(found[name]) == bytes_of(tensor), name


def check_loaders():
    shared.check_every_loader("torch", torch.is_tensor, bytes_of, LACKING)
    shared.check_loading_copies_nothing("torch", torch.Tensor.data_ptr)
    assert "jax" not in sys.modules


def check_saved_model():
    model = tfio.load_saved_model(sys.argv[1], framework="torch")
    found, plain = model.variables.read_many(), tfio.load_checkpoint(sys.argv[1])
    assert model.variables.object_graph()
    numbers = {name: torch.from_numpy(a) for name, a in plain.items() if a.dtype != object}
    assert numbers and len(numbers) < len(found)
    assert_same({name: found[name] for name in numbers}, numbers)


def check_mapped_tensors_can_be_written():
    tfio.save_checkpoint(
        "ckpt", {"a": numpy.ones(3, "i1"), "b": numpy.ones(5000)}
    )  # b is unaligned
    for _ in range(2):
        for tensor in tfio.load_checkpoint("ckpt", framework="torch", mmap=True).values():
            assert tensor.data_ptr() % tensor.element_size() == 0
            assert (tensor.add_(1) == 2).all()


def check_a_stream_keeps_no_tensor():
    tfio.save_checkpoint("ckpt", {"a": numpy.ones(3), "b": numpy.ones(3)})
    stream = tfio.open_checkpoint("ckpt", framework="torch").stream()
    first = weakref.ref(next(stream)[1])
    assert first() is None
    stream.close()


def check_small_tensors_are_saved_alone_by_torch():
    tfio.save_checkpoint("ckpt", {"a": numpy.ones(3), "b": numpy.ones(20_000)})
    torch.save(tfio.load_checkpoint("ckpt", framework="torch")["a"], file := io.BytesIO())
    assert file.tell() < 10_000


def check_against_safetensors():
    names = {*NUMPY_TYPES, *ML_TYPES} - LACKING - {"complex128"}
    tensors = {
        name: torch.frombuffer(bytearray(sample(name).tobytes()), dtype=getattr(torch, name))
        for name in sorted(names)
    }
    tensors |= {"scalar": torch.tensor(1.5).bfloat16(), "empty": torch.ones(0, 3).bfloat16()}
    assert_same(
        safetensors.torch.load_file(tfio.save_safetensors("a.safetensors", tensors)), tensors
    )
    safetensors.torch.save_file(tensors, "b.safetensors")
    assert_same(tfio.load_checkpoint("b.safetensors", framework="torch"), tensors)


def check_views_and_parameters():
    base = torch.arange(24.0).reshape(4, 6)
    conjugated = torch.complex(base, -base).conj()
    tensors = {
        "parameter": torch.nn.Parameter(base.bfloat16()),
        "computed": torch.nn.Parameter(base) * 2,
        "transposed": base.bfloat16().T,
        "float8 column": base.to(torch.float8_e4m3fn)[:, 1],
        "one of a column": base[1:2, 1],
        "expanded": base[1].expand(3, 6),
        "rows": base[2:],
        "conjugated": conjugated,
        "negated": conjugated.imag,
        "zeros with no memory": torch._efficientzerotensor(30)[1:],
        "tied": base,
        "tied too": base,
    }
    for name, save in shared.SAVERS.items():
        uri = save(name, tensors, max_shard_bytes=200)
        assert_same(tfio.load_checkpoint(uri, framework="torch"), tensors)
    base.resize_(1000)  # as FSDP and quantization's observers do
    shared.check_saving_copies_nothing(tensors["parameter"], tensors["parameter"].data_ptr())


def network():
    layers = [torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4)]
    layers[2].weight = layers[0].weight
    return torch.nn.Sequential(*layers).bfloat16()


def check_state_dicts():
    trained = network()
    trained(torch.randn(8, 4).bfloat16()).sum().backward()
    for name, save in shared.SAVERS.items():
        uri, fresh = save(name, trained.state_dict()), network()
        fresh.load_state_dict(tfio.load_checkpoint(uri, framework="torch"))
        assert_same(fresh.state_dict(), trained.state_dict())
    uri = tfio.save_safetensors("nested.safetensors", {"net": trained.state_dict()})
    torch.nn.ModuleDict({"net": network()}).load_state_dict(safetensors.torch.load_file(uri))


class Remote(torch.Tensor):
    """Stands in for a tensor on a GPU: its values can be had only as a copy."""

    copies = most_copies = 0

    def __new__(cls, values):
        tensor = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device="lazy")
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten.detach.default:
            return cls(args[0].held)
        assert kwargs["device"].type == "cpu"
        array = args[0].held.numpy().copy()
        cls.copies += 1
        cls.most_copies = max(cls.most_copies, cls.copies)
        weakref.finalize(array, lambda: setattr(cls, "copies", cls.copies - 1))
        return torch.from_numpy(array)


def check_other_devices_are_fetched_one_at_a_time():
    tensors = {str(n): torch.full((100_000,), n) for n in range(6)}
    for name, save in shared.SAVERS.items():
        save(name, {key: Remote(t) for key, t in tensors.items()}, progress=lambda *_: None)
        assert Remote.most_copies == 1
        assert all(
            map(
                torch.equal,
                tfio.load_checkpoint(name, framework="torch").values(),
                tensors.values(),
            )
        )


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return cls._make_wrapper_subclass(cls, (2,))


def check_refusals():
    freed = torch.ones(5)
    freed.untyped_storage().resize_(0)
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls some of these unstable.
        refused = {
            "meta device": torch.empty(2, device="meta"),
            "sparse_coo.*to_dense": torch.eye(2).to_sparse(),
            "sparse_csr": torch.eye(2).to_sparse_csr(),
            "nested": torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
            "quantized": torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
            "not initialized": torch.nn.LazyLinear(2).weight,
            "complex32": torch.empty(2, dtype=torch.complex32),
            "freed": freed,
            "only wraps": Wrapper._make_wrapper_subclass(Wrapper, (2,)),
            "requires grad": [torch.ones(2, requires_grad=True)],
        }
    for reason, value in refused.items():
        shared.check_refused(value, reason)


def check_convert_rounds_as_torch_does():
    values = torch.randn(10_000, generator=torch.manual_seed(0)) * 30
    tfio.save_checkpoint("ckpt", {"w": values})
    for dtype in (torch.bfloat16, torch.half, torch.float8_e4m3fn, torch.float8_e5m2):
        tfio.convert("ckpt", "out.safetensors", dtype=dtype)
        assert_same(
            safetensors.torch.load(Path("out.safetensors").read_bytes()), {"w": values.to(dtype)}
        )


if __name__ == "__main__":
    warnings.simplefilter("error", UserWarning)  # PyTorch only warns of a read-only array.
    shared.run_checks(globals())
