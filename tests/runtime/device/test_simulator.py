"""The device against plain numpy, and what happens without each of the driver's precautions."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsirt.device import OutOfDeviceMemory, Settings, Simulator, simulator
from tsirt.device.program import assemble
from tsirt.device.tolerance import deviation, within_tolerance
from tsirt.errors import TsirtError

CPU = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "SWIGLU": lambda gate, up: gate / (1 + np.exp(-gate)) * up,
    "NEG": np.negative,
    "ABS": np.abs,
    "SQR": np.square,
    "SQRT": np.sqrt,
    "INV": np.reciprocal,
    "SIN": np.sin,
    "SIGMOID": lambda x: 1 / (1 + np.exp(-x)),
    "SILU": lambda x: x / (1 + np.exp(-x)),
    "RMS_NORM": lambda x: x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 0.01),
    "SOFT_MAX": lambda x: np.exp(x / 2) / np.exp(x / 2).sum(-1, keepdims=True),
    "MUL_MAT": lambda weight, x: x @ weight.swapaxes(-1, -2),
}
BINARY = ["ADD", "SUB", "MUL", "DIV", "SWIGLU"]
KERNELS = [
    (op, dtype)
    for op in CPU
    for dtype in (np.float32, np.float16)
    if op != "MUL_MAT" and (op, dtype) != ("SOFT_MAX", np.float16)
]
EVERY_PRODUCT = {"advanced_matmul_shape_offload": True, "advanced_matmul_broadcast_offload": True}

widths = st.sampled_from([1, 31, 32, 33, 64, 240]) | st.integers(1, 400)
heights = st.integers(1, 9)
engine_counts = st.sampled_from([1, 2, 3, 20])


def device(blobs, variant="both", **settings):
    return Simulator(blobs, variant, Settings(**settings))


def tensors(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [(random.uniform(0.5, 3, s) * random.choice([-1, 1], s)).astype(dtype) for s in shapes]


def agrees(opu, op, *operands):
    """Schedule an op as a runtime would, and compare its result with the CPU's."""
    expected = CPU[op](*(operand.astype(np.float64) for operand in operands))
    if not opu.supports(op, *operands):
        return within_tolerance(CPU[op](*operands), expected, 1e-3)
    before = [operand.copy() for operand in operands]
    result = opu.run(op, *operands, eps=0.01, scale=0.5)
    assert result.dtype == operands[0].dtype
    assert all(map(np.array_equal, before, operands))
    return within_tolerance(result, expected, 1e-3 if result.dtype == np.float16 else 2e-5)


def with_program(blobs, file, source):
    return [replace(b, program=assemble(source)) if b.file == file else b for b in blobs]


@pytest.mark.parametrize(("op", "dtype"), KERNELS)
@given(rows=heights, width=widths, engines=engine_counts)
def test_vector_ops_agree_with_the_cpu(blobs, capsys, op, dtype, rows, width, engines):
    opu = device(blobs, txe_count=engines)
    operands = tensors(*[(rows, width)] * (2 if op in BINARY else 1), dtype=dtype)
    assert agrees(opu, op, *(map(np.abs, operands) if op == "SQRT" else operands))
    assert opu.kernel_runs == {op: rows}
    assert capsys.readouterr().out == ""


@given(st.sampled_from(BINARY), st.tuples(heights, heights, widths), engine_counts, st.data())
def test_broadcasts_agree_with_the_cpu(blobs, op, shape, engines, data):
    part = [data.draw(st.sampled_from([size, 1])) for size in shape][data.draw(st.integers(0, 2)) :]
    opu = device(blobs, txe_count=engines)
    a, b = tensors(shape, part)
    assert agrees(opu, op, a, b)
    assert bool(opu.kernel_runs) == (b.size > 1 or a.size == 1)


@given(widths)
def test_operands_need_not_be_contiguous(blobs, width):
    (x,) = tensors((width, 3, 4))
    assert agrees(device(blobs), "RMS_NORM", x.T)


@pytest.mark.parametrize("program", ["a b dot c add", "c a b dot add"], ids=["fused", "tiled"])
@given(m=st.integers(1, 40), n=widths, k=widths, engines=engine_counts, batch=st.integers(0, 2))
def test_products_agree_with_the_cpu(blobs, program, m, n, k, engines, batch):
    kernels = with_program(blobs, "txe_mul_mat_tile_f32_k32.blob", program)
    opu = device(kernels, txe_count=engines, **EVERY_PRODUCT)
    of_weight, of_x = [((), ()), ((2,), (2,)), ((2, 1), (2, 3))][batch]
    assert agrees(opu, "MUL_MAT", *tensors((*of_weight, n, k), (*of_x, m, k)))
    assert opu.kernel_runs["MUL_MAT"] > 0


@pytest.mark.parametrize("op", ["ADD", "RMS_NORM"])
@pytest.mark.parametrize(
    ("dtype", "padding"),
    [(np.float32, lambda width, _: width), (np.float16, lambda width, _: width + -width % 32)],
    ids=["none", "as-if-f32"],
)
def test_without_padding_rows_are_corrupted(blobs, monkeypatch, capsys, op, dtype, padding):
    operands = tensors(*[(4, 81)] * (2 if op == "ADD" else 1), dtype=dtype)
    assert agrees(device(blobs), op, *operands)
    monkeypatch.setattr(simulator, "_padded_width", padding)
    assert not agrees(device(blobs), op, *operands)
    assert "TXE::align_address(): Warning: Unaligned memory access" in capsys.readouterr().out


def test_without_the_scalar_fallback_nothing_is_written(blobs, monkeypatch):
    x, scalar = tensors((3, 64), (1,))
    assert agrees(device(blobs), "MUL", x, scalar)
    monkeypatch.setattr(simulator, "_is_scalar_broadcast", lambda *_: False)
    assert not agrees(device(blobs), "MUL", x, scalar)
    assert not device(blobs).run("MUL", x, scalar).any()


def test_a_wrong_vector_program_changes_the_result_of_its_type_alone(blobs):
    opu = device(with_program(blobs, "txe_add.blob", "a b sub"))
    assert not agrees(opu, "ADD", *tensors((2, 64), (2, 64)))
    assert agrees(opu, "ADD", *tensors((2, 64), (2, 64), dtype=np.float16))


@pytest.mark.parametrize("tile", [32, 64, 128])
def test_a_wrong_tile_program_changes_the_products_that_use_it(blobs, tile):
    opu = device(with_program(blobs, f"txe_mul_mat_tile_f32_k{tile}.blob", "c a b dot sub"))
    assert not agrees(opu, "MUL_MAT", *tensors((5, 224), (3, 224)))
    assert agrees(opu, "MUL_MAT", *tensors((5, 224 - tile), (3, 224 - tile)))


@pytest.mark.parametrize(
    ("variant", "vector", "matrix"),
    [("both", True, True), ("tmu-only", False, True), ("tmu-disable", True, False)],
)
def test_variants(blobs, variant, vector, matrix):
    opu, operands = device(blobs, variant), tensors((4, 32), (4, 32))
    assert (opu.supports("ADD", *operands), opu.supports("MUL_MAT", *operands)) == (vector, matrix)


def test_an_unknown_variant_is_refused(blobs):
    with pytest.raises(TsirtError, match="both, tmu-only, tmu-disable"):
        device(blobs, "tvu")


@pytest.mark.parametrize(
    ("weight", "x", "key"),
    [
        ((8, 32), (1, 32), "advanced_matmul_shape_offload"),
        ((2, 8, 32), (2, 4, 32), "advanced_matmul_shape_offload"),
        ((1, 8, 32), (2, 4, 32), "advanced_matmul_broadcast_offload"),
    ],
)
def test_some_products_need_a_setting(blobs, weight, x, key):
    operands = tensors(weight, x)
    assert not device(blobs, **EVERY_PRODUCT | {key: False}).supports("MUL_MAT", *operands)
    assert device(blobs, **{key: True}).supports("MUL_MAT", *operands)


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("ROPE", tensors((2, 32))),
        ("ADD", tensors((2, 32))),
        ("ADD", tensors((2, 32), (3, 32))),
        ("ADD", tensors((32,), (2, 32))),
        ("ADD", tensors((2, 32)) + tensors((2, 32), dtype=np.float16)),
        ("NEG", tensors((0, 32))),
        ("NEG", tensors((2, 32), dtype=np.float64)),
        ("SOFT_MAX", tensors((2, 32), dtype=np.float16)),
        ("MUL_MAT", tensors((2, 32), (2, 32), dtype=np.float16)),
        ("MUL_MAT", tensors((2, 32), (2, 64))),
    ],
)
def test_what_it_cannot_run_is_left_to_the_cpu(blobs, op, operands):
    assert not device(blobs).supports(op, *operands)
    with pytest.raises(TsirtError, match=f"cannot run {op}"):
        device(blobs).run(op, *operands)


@pytest.mark.parametrize(
    ("threads", "of_rows", "of_tiles"),
    [(True, [2, 3, 2, 3], [4, 4, 4, 4]), (False, [10, 0, 0, 0], [4, 0, 0, 0])],
)
def test_work_is_split_over_the_engines(blobs, threads, of_rows, of_tiles):
    vector, matrix = (device(blobs, txe_count=4, multi_thread_enable=threads) for _ in range(2))
    vector.run("NEG", *tensors((10, 32)))
    matrix.run("MUL_MAT", *tensors((100, 128 + 64 + 32 + 1), (2, 225)))
    assert (vector.engine_runs, matrix.engine_runs) == (of_rows, of_tiles)


def test_soft_max_gives_masked_positions_nothing(blobs):
    scores = np.array([[1000, -np.inf, 1000]], np.float32)
    assert device(blobs).run("SOFT_MAX", scores).tolist() == [[0.5, 0, 0.5]]


def test_dram_runs_out_as_on_the_board(blobs):
    opu = device(blobs, user_dram_size_gb=1)
    opu.allocate(2**30 - 255)
    with pytest.raises(OutOfDeviceMemory, match=r"^Failed to allocate 129 in DRAM\.\.\.") as error:
        opu.allocate(129)
    assert error.value.exit_code == 134
    assert "user_dram_size_gb" in str(error.value)
    opu.allocate(128)
    assert opu.allocated == 2**30


@pytest.mark.parametrize("tolerance", [1e-3, np.inf])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_are_never_within_tolerance(bad, tolerance):
    for pair in (([1, bad], [1, 2]), ([1, 2], [1, bad]), ([1, bad], [1, bad])):
        assert not within_tolerance(*pair, tolerance)
        assert deviation(*pair) == np.inf


def test_tolerance_is_relative_to_the_largest_value():
    assert deviation([0.5, -100], [0, -100]) == 0.005
    assert within_tolerance([0, 0], [0, 0], 0)
    for pair in (([1e-9], [0]), ([1, 1], [1]), ([], [])):
        assert not within_tolerance(*pair, 1)


@pytest.mark.filterwarnings("error")
def test_overflow_is_silent_as_on_the_device(blobs):
    assert device(blobs).run("SILU", np.float32([-1000, 1000])).tolist() == [0, 1000]
    assert device(blobs).run("SQR", np.float16([2, 1000])).tolist() == [4, np.inf]
