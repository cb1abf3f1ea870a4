"""`convert` with `dtype`."""

import os
import tracemalloc

import ml_dtypes
import numpy
import pytest

import tfio
from tests.cli.running import fails, ok
from tests.loaders.samples import assert_same, every_dtype, sample

FLOAT8 = [f"float8_{end}" for end in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e4m3b11fnuz")]
TARGETS = ["out/ckpt", "out/m.safetensors", "out/m.npz"]


def converted(root, arrays, dtype):
    source = tfio.save_checkpoint(f"{root}/source", arrays)
    return tfio.load_checkpoint(tfio.convert(source, f"{root}/target", dtype=dtype).uri)


def test_only_floats_that_are_as_wide_or_wider_change(memory_root):
    arrays = every_dtype()
    source = tfio.save_checkpoint(f"{memory_root}/a", arrays)
    reports = []
    done = tfio.convert(
        source, f"{memory_root}/b", dtype="bf16", progress=lambda *n: reports.append(n)
    )
    changed = ["empty", "float16", "float32", "float64", "scalar"]
    assert dict(done.narrowed) == {name: arrays[name].dtype.name for name in changed}
    expected = arrays | {name: arrays[name].astype("bfloat16") for name in changed}
    assert_same(tfio.load_checkpoint(done.uri), expected)
    assert done.size == sum(info.nbytes for info in tfio.open_checkpoint(done.uri).tensors.values())
    assert reports[-1][0] == reports[-1][1]


def test_scales_stay_as_they_are(memory_root):
    arrays = {"scale": numpy.array([2.0**-100, 2.0**100], ml_dtypes.float8_e8m0fnu)}
    source = tfio.save_safetensors(f"{memory_root}/a.safetensors", arrays)
    done = tfio.convert(source, f"{memory_root}/b.safetensors", dtype="float8_e4m3fn")
    assert_same(tfio.load_checkpoint(done.uri), arrays)


def test_nothing_is_widened_and_a_warning_says_so(memory_root, caplog):
    arrays = {"w": sample("bfloat16")}
    assert_same(converted(memory_root, arrays, "bfloat16"), arrays)
    assert not caplog.text
    assert_same(converted(memory_root, arrays, "float32"), arrays)
    assert "no tensor became float32" in caplog.text


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", *FLOAT8])
def test_every_tie_goes_to_even_and_its_neighbours_to_the_nearest(source, dtype, memory_root):
    width = numpy.dtype(dtype).itemsize
    with numpy.errstate(invalid="ignore"):
        grid = numpy.arange(1 << 8 * width - 1, dtype=f"u{width}").view(dtype).astype(float)
    grid = grid[numpy.isfinite(grid)]  # every value from zero up, with the even ones first
    low, high = grid[:-1], grid[1:]
    ties = ((low + high) / 2).astype(source)
    given = numpy.stack(
        [low, numpy.nextafter(ties, 0), ties, numpy.nextafter(ties, numpy.inf), high]
    )
    even = numpy.where(numpy.arange(len(ties)) % 2, high, low)
    expected = numpy.stack([low, low, even, high, high])
    found = converted(memory_root, {"w": numpy.stack([given, -given]).astype(source)}, dtype)["w"]
    assert found.dtype == dtype
    assert numpy.array_equal(found.astype(float), numpy.stack([expected, -expected]))


def test_values_at_the_edges_are_kept(memory_root):
    values = numpy.array([numpy.inf, -numpy.inf, numpy.nan, -0.0, 1e-300, 65519.999999])
    expected = numpy.array([numpy.inf, -numpy.inf, numpy.nan, -0.0, 0, 65504], "float16")
    assert_same(converted(memory_root, {"w": values}, "float16"), {"w": expected})


@pytest.mark.parametrize(
    ("value", "source", "dtype", "outcome"),
    [
        (65520, "float32", "float16", "infinite"),
        (-1e5, "bfloat16", "float16", "infinite"),
        (3.4e38, "float32", "bfloat16", "infinite"),
        (1e300, "float64", "bfloat16", "infinite"),
        (1e39, "float64", "float32", "infinite"),
        (61440, "float32", "float8_e5m2", "infinite"),
        (465, "float16", "float8_e4m3fn", "NaN"),
        (448, "float8_e4m3fn", "float8_e4m3fnuz", "NaN"),
        (-numpy.inf, "float32", "float8_e4m3fn", "NaN"),
    ],
)
@pytest.mark.parametrize("neighbour", [0, numpy.nan])
def test_a_value_out_of_range_is_refused(value, source, dtype, outcome, neighbour, memory_root):
    values = numpy.zeros(200_000, source)
    values[[-2, -1]] = neighbour, value
    with pytest.raises(
        tfio.InvalidArgumentError, match=f"'w': .* would become {outcome} in {dtype}"
    ):
        converted(memory_root, {"w": values}, dtype)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("root", ["local", "s3"], indirect=True)
def test_the_target_verifies_and_a_refusal_leaves_it(root, target):
    arrays = {
        "large": sample("float32", (600, 300)),
        "step": numpy.array(7),
        "z": sample("float64"),
    }
    source, target = tfio.save_checkpoint(f"{root}/a", arrays), f"{root}/{target}"
    expected = arrays | {name: arrays[name].astype("float16") for name in ("large", "z")}
    done = ok("convert", source, target, "--dtype", "fp16", "--json").json
    assert done["narrowed"] == {"large": "float32", "z": "float64"}
    ok("verify", target)
    assert (
        tfio.open_checkpoint(target).read("large", 500).tobytes()
        == expected["large"][500].tobytes()
    )
    before = tfio.listdir(f"{root}/out")
    tfio.save_checkpoint(source, arrays | {"step": 8, "z": [1e6]})
    assert "'z': its value 1000000 would become" in fails("convert", source, target, "--dtype=fp16")
    assert tfio.listdir(f"{root}/out") == before
    assert_same(tfio.load_checkpoint(target), expected)


def test_a_local_source_gives_the_new_bytes_checksums(tmp_path):
    source = tfio.save_checkpoint(tmp_path / "a", {"w": sample("float32", (600, 300))})
    tfio.convert(source, target := tmp_path / "m.safetensors", dtype="bfloat16")
    with open(target, "r+b") as file:
        file.seek(-2, os.SEEK_END)
        file.write(b"\xff\xff")
    with pytest.raises(tfio.DataLossError):
        tfio.open_checkpoint(target).read("w", -1)


def test_rounding_needs_little_more_than_its_result(tmp_path):
    source = tfio.save_checkpoint(tmp_path / "a", {"w": numpy.ones(count := 4 << 20)})
    tracemalloc.start()  # It does not see the pages that the source is read into.
    try:
        tfio.convert(source, tmp_path / "b", dtype="bfloat16")
        assert 2 * count < tracemalloc.get_traced_memory()[1] < 3 * count
    finally:
        tracemalloc.stop()


def test_spellings(memory_root):
    for name, spellings in {
        "bfloat16": ["bf16", "BF16", "torch.bfloat16", ml_dtypes.bfloat16, numpy.dtype("bfloat16")],
        "float16": ["fp16", "f16", "half", numpy.float16, numpy.dtype(">f2")],
        "float32": ["fp32", "F32"],
        "float8_e4m3fn": ["F8_E4M3", "fp8_e4m3", "fp8_e4m3fn"],
    }.items():
        for spelling in spellings:
            assert converted(memory_root, {"w": 1.0}, spelling)["w"].dtype == name


def test_a_wrong_dtype_is_refused_before_the_source_is_sought(tmp_path):
    for dtype in ("int8", "fp8", "float", float, "float64", "float4_e2m1fn", "", 16):
        with pytest.raises(tfio.InvalidArgumentError, match=r"dtype can't be .*: choose from"):
            tfio.convert(tmp_path / "absent", tmp_path / "out", dtype=dtype)
    for target, dtype in [("m.npz", "bfloat16"), ("m.safetensors", "float8_e4m3b11fnuz")]:
        with pytest.raises(tfio.InvalidArgumentError, match=f"{dtype} can't be written to"):
            tfio.convert(tmp_path / "absent", tmp_path / target, dtype=dtype)


def test_the_target_need_not_hold_the_sources_type(memory_root):
    source = tfio.save_checkpoint(f"{memory_root}/a", {"w": numpy.ones(2, "bfloat16")})
    assert "1 tensor (1 narrowed)" in ok("convert", source, f"{source}.npz", "--dtype=half").out


def test_records_have_no_dtype(tmp_path):
    tfio.write_examples(source := tmp_path / "a.tfrecord", {"x": [1.0]})
    with pytest.raises(tfio.InvalidArgumentError, match="dtype is for models"):
        tfio.convert(source, tmp_path / "a.parquet", dtype="float16")
