"""Between NumPy arrays and the tensors of PyTorch and JAX, in shared memory where they allow it.

Neither is imported until it is named: whoever saves its tensors has imported it already.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from tfio.core.errors import InvalidArgumentError
from tfio.formats import dtypes
from tfio.formats.errors import MissingPackageError

if TYPE_CHECKING:
    from tfio.formats.arrays import Array

Tensor = Any  # a NumPy array, a `torch.Tensor` or a `jax.Array`


class Framework(ABC):
    tensor_class: ClassVar[str]

    def __init__(self, module: Any) -> None:
        self._module = module

    @abstractmethod
    def from_numpy(self, array: Array) -> Tensor:
        """The array itself, if the framework has no type that holds its values exactly."""

    @abstractmethod
    def stored_dtype(self, tensor: Tensor) -> str:
        """The name of its dtype. Raises if it can't be saved. No value is fetched."""

    @abstractmethod
    def to_numpy(self, tensor: Tensor) -> Array:
        """For a tensor that `stored_dtype` accepts. A copy lasts only as long as the result."""


class _Torch(Framework):
    tensor_class = "Tensor"

    def _shares(self, dtype: str) -> bool:
        # PyTorch's `int4` and the like are placeholders, and its `qint8` comes with a scale.
        is_whole = not dtype.startswith(("q", "int2", "int4", "uint2", "uint4"))
        return dtype in dtypes.WIDTHS and is_whole and hasattr(self._module, dtype)

    def from_numpy(self, array: Array) -> Tensor:
        torch, dtype = self._module, array.dtype.name
        if not self._shares(dtype):
            return array
        # PyTorch has no read-only tensors: a write to a mapped file's pages would crash.
        if not (array.flags.writeable and array.flags.aligned) or min((0, *array.strides)) < 0:
            array = array.copy()
        if array.dtype.type.__module__ == "numpy":
            return torch.from_numpy(array)
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, dtype))

    def stored_dtype(self, tensor: Tensor) -> str:
        torch, dtype = self._module, str(tensor.dtype).removeprefix("torch.")
        if torch.nn.parameter.is_lazy(tensor):
            problem = "it is not initialized; run its module once first"
        elif tensor.is_meta:
            problem = "it is on the meta device, so it has no values"
        elif tensor.is_nested:
            problem = "it is a nested tensor; save the parts that unbind() gives"
        elif tensor.layout != torch.strided:
            problem = f"its layout is {tensor.layout}; save its to_dense()"
        elif tensor.is_quantized:
            problem = "it is quantized; save its dequantize(), or its int_repr() and scale"
        elif not self._shares(dtype):
            problem = f"the dtype {tensor.dtype} can't be stored"
        else:
            return dtype
        raise InvalidArgumentError(problem)

    def to_numpy(self, tensor: Tensor) -> Array:
        import numpy

        from tfio.formats.arrays import numpy_dtype

        torch, dtype = self._module, numpy_dtype(self.stored_dtype(tensor))
        host = tensor.detach().cpu().resolve_conj().resolve_neg()
        if type(host).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            hint = "save a plain tensor, such as a DTensor's full_tensor()"
            raise InvalidArgumentError(f"a {type(host).__name__} only wraps its values; {hint}")
        if host.numel() and not host.untyped_storage().nbytes():
            raise InvalidArgumentError("its storage has been freed")
        if host.data_ptr() <= host.storage_offset() * dtype.itemsize:
            host = host.clone()  # Autograd's zeros have no memory, and DLPack would export garbage.
        if dtype.type.__module__ != "numpy":
            host = host.view(getattr(torch, f"int{8 * dtype.itemsize}"))
        # After `Tensor.numpy()`, the caller's tensor could never be resized again.
        return numpy.from_dlpack(host).view(dtype)


class _Jax(Framework):
    tensor_class = "Array"

    def _keeps(self, dtype: Any) -> bool:
        """Unless x64 is on, JAX cuts 64-bit values to 32 bits."""
        return bool(self._module.dtypes.canonicalize_dtype(dtype) == dtype)

    def from_numpy(self, array: Array) -> Tensor:
        jax = self._module
        is_known = not array.dtype.hasobject and hasattr(jax.numpy, array.dtype.name)
        return jax.device_put(array) if is_known and self._keeps(array.dtype) else array

    def stored_dtype(self, tensor: Tensor) -> str:
        jax, dtype = self._module, str(tensor.dtype)
        if jax.dtypes.issubdtype(tensor.dtype, jax.dtypes.prng_key):
            problem = "it is a random key; save its jax.random.key_data()"
        elif dtype not in dtypes.WIDTHS:
            problem = f"the dtype {dtype} can't be stored"
        elif isinstance(tensor, jax.core.Tracer):
            problem = "it is being traced, so it has no values; save outside of jit"
        elif tensor.is_deleted():
            problem = "it has been deleted or donated"
        elif not (tensor.is_fully_addressable or tensor.is_fully_replicated):
            problem = "other processes hold parts of it; gather it with process_allgather()"
        else:
            return dtype
        raise InvalidArgumentError(problem)

    def to_numpy(self, tensor: Tensor) -> Array:
        import numpy

        if tensor.is_fully_replicated:
            tensor = tensor.addressable_data(0)
        is_on_host = [device.platform for device in tensor.devices()] == ["cpu"]
        if not is_on_host and self._keeps(tensor.dtype):
            # An array keeps what was fetched from it for as long as it lives.
            tensor = tensor.copy()
        return numpy.asarray(tensor)


_FRAMEWORKS: dict[str, type[Framework]] = {"torch": _Torch, "jax": _Jax}


def require(name: str) -> Framework | None:
    """Import the framework that a loader was asked for. NumPy needs none."""
    if name == "numpy":
        return None
    if not isinstance(name, str) or name not in _FRAMEWORKS:
        raise InvalidArgumentError(f"framework is 'numpy', 'torch' or 'jax', not {name!r}")
    try:
        return _FRAMEWORKS[name](importlib.import_module(name))
    except ImportError as error:
        problem = f"framework={name!r} can't be imported ({error}): pip install {name}"
        raise MissingPackageError(problem) from error


def convert(arrays: dict[str, Array], name: str) -> dict[str, Tensor]:
    """Replace the arrays in place, so that each one that was copied is freed at once."""
    if framework := require(name):
        for key in arrays:
            arrays[key] = framework.from_numpy(arrays[key])
    return arrays


def convert_each(pairs: Iterator[tuple[str, Array]], name: str) -> Iterator[tuple[str, Tensor]]:
    """The same for a generator of pairs. No array is held while the next is fetched."""

    def converted(framework: Framework) -> Iterator[tuple[str, Tensor]]:
        assert isinstance(pairs, Generator)
        with contextlib.closing(pairs):
            yield from itertools.starmap(lambda key, a: (key, framework.from_numpy(a)), pairs)

    return converted(framework) if (framework := require(name)) else pairs


def owner_of(value: object) -> Framework | None:
    """The framework whose tensor this is."""
    for name, framework in _FRAMEWORKS.items():
        module = sys.modules.get(name)
        if isinstance(value, getattr(module, framework.tensor_class, ())):
            return framework(module)
    return None
