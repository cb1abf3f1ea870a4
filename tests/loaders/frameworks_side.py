"""What torch_side.py and jax_side.py share. Each runs all its checks in one process."""

import contextlib
import pickle
import tempfile
from unittest import mock

import ml_dtypes
import numpy
import pytest

import tfio
from tests.loaders.samples import QUANTIZED, every_dtype, exact
from tfio.tensors import read_plan

SAVERS = {"ckpt": tfio.save_checkpoint, "model.safetensors": tfio.save_safetensors}


def run_checks(namespace):
    for name, check in list(namespace.items()):
        if name.startswith("check_"):
            with tempfile.TemporaryDirectory(dir=".") as folder, contextlib.chdir(folder):
                check()
            print(name)


def check_every_loader(framework, is_tensor, bytes_of, left_as_numpy):
    arrays = every_dtype()
    tfio.save_checkpoint(
        "ckpt", {n: a.view([(n, a.dtype)]) if n in QUANTIZED else a for n, a in arrays.items()}
    )
    scales = {"scales": numpy.array([0.5, 4], ml_dtypes.float8_e8m0fnu)}
    tfio.save_safetensors("scales.safetensors", scales)
    numpy.savez("odd.npz", big=numpy.arange(3, dtype=">i4"), f=numpy.eye(2, 3, 1, "f4", "F"))
    odd = {"big": numpy.arange(3, dtype="i4"), "f": numpy.eye(2, 3, 1, "f4")}
    for uri, expected in {"ckpt": arrays, "scales.safetensors": scales, "odd.npz": odd}.items():
        opened = tfio.open_checkpoint(uri, framework=framework)
        for found in (
            tfio.load_checkpoint(uri, framework=framework),
            tfio.load_checkpoint(uri, framework=framework, mmap=True),
            tfio.load_checkpoint(uri, framework=framework, progress=lambda *_: None),
            opened.read_many(),
            dict(opened.stream()),
            {name: opened.read(name) for name in expected},
            pickle.loads(pickle.dumps(opened)).read_many(),
        ):
            assert found.keys() == expected.keys()
            for name, array in expected.items():
                value = found[name]
                if array.dtype == object or array.dtype.name in left_as_numpy:
                    assert type(value) is numpy.ndarray and exact(value) == exact(array), name
                else:
                    assert is_tensor(value), name
                    described = str(value.dtype).removeprefix("torch."), value.shape
                    assert described == (array.dtype.name, array.shape), name
                    assert bytes_of(value) == array.tobytes(), name
    opened = tfio.open_checkpoint("ckpt", framework=framework)
    for index in (1, (1, 2), numpy.s_[::-1], numpy.s_[1:0:-1], numpy.s_[:0], numpy.s_[:, 1:]):
        part, wanted = opened.read("bfloat16", index), arrays["bfloat16"][index]
        assert is_tensor(part) and (part.shape, bytes_of(part)) == (wanted.shape, wanted.tobytes())


def check_loading_copies_nothing(framework, address_of):
    """Every tensor lies in memory that the file's bytes were read into."""
    arrays = {
        f"{dtype}/{size}": numpy.ones(size, dtype)
        for dtype in ("float32", "uint16", "bfloat16", "float8_e4m3fn", "complex64")
        for size in (3, 300_001)
    }
    buffers, allocate = [], read_plan.allocate

    def recording(size):
        buffers.append(numpy.frombuffer(buffer := allocate(size), "u1"))
        return buffer

    for name, save in SAVERS.items():
        uri = save(name, arrays)
        with mock.patch.object(read_plan, "allocate", recording):
            tensors = [*tfio.load_checkpoint(uri, framework=framework).items()]
            tensors += tfio.open_checkpoint(uri, framework=framework).stream()
        assert len(tensors) == 2 * len(arrays)
        for key, tensor in tensors:
            assert any(0 <= address_of(tensor) - b.ctypes.data < b.size for b in buffers), key


def check_saving_copies_nothing(tensor, address):
    """The file is given the tensor's own memory."""
    from tfio.io.write.writer import Writer

    given, append = [], Writer.append

    def recording(writer, data):
        given.append(numpy.frombuffer(data, "u1").ctypes.data)
        append(writer, data)

    for name, save in SAVERS.items():
        given.clear()
        with mock.patch.object(Writer, "append", recording):
            save(name, {"w": tensor})
        assert address in given, name


def check_refused(value, reason):
    for name, save in SAVERS.items():
        save(name, {"old": 1})
        with pytest.raises(tfio.InvalidArgumentError, match=f"tensor 'bad': .*{reason}"):
            save(name, {"good": numpy.ones(2), "bad": value})
        assert list(tfio.load_checkpoint(name)) == ["old"]
