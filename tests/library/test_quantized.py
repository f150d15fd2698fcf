"""stdlib/quantized.tk and stdlib/grouped.tk against their definitions in NumPy."""

from __future__ import annotations

import runpy

import numpy as np
import pytest

from environment import ROOT
from numerics import ROUND, dequantize, e4m3, e8m0, f32, f64, normal, prefix_sums, uniform

BF16 = {"F": "bf16"}


def first_conformance_case(rng, name):
    case = next(runpy.run_path(str(ROOT / f"tests/conformance/scaled/{name}.py"))["cases"](rng))
    return case["defines"], case["inputs"], case["expected"], case["tolerance"]


def test_fp8_matmul(check, rng):
    a, b = normal(rng, (130, 288), "e5m2", std=64), normal(rng, (136, 288), "e4m3", std=64)
    defines = {"A": "e5m2", "B": "e4m3", "alpha": 0.25}
    check("quantized.tk", "fp8_matmul", defines, {"a": a, "b": b}, {"c": 0.25 * f64(a) @ b.T})


def test_fp8_matmul_keeps_long_sums(check, rng):
    a, b = (uniform(rng, (16, 4096), 0, 1, "e4m3") for _ in "ab")
    defines = {"A": "e4m3", "B": "e4m3", "F": "f32"}
    check("quantized.tk", "fp8_matmul", defines, {"a": a, "b": b}, {"c": f64(a) @ b.T}, tolerance=1e-3)


def test_fp8_block_matmul(check, rng):
    a, b = normal(rng, (150, 400), "e4m3", std=64), normal(rng, (264, 400), "e4m3", std=64)
    a_scales, b_scales = uniform(rng, (4, 150), 0.1, 2), uniform(rng, (4, 3), 0.1, 2)
    c = dequantize(a, a_scales.T, 1, 128) @ dequantize(b, b_scales.T, 128, 128).T
    inputs = {"a": a, "a_scales": a_scales, "b": b, "b_scales": b_scales}
    check("quantized.tk", "fp8_block_matmul", {}, inputs, {"c": c})


@pytest.mark.parametrize(("rows", "least"), [(1, -9), (128, -9), (1, -60)])
def test_fp8_block_quantize(check, rng, rows, least):
    """Each block's largest element is 448 times a power of two, so no result hangs on a rounding."""
    scales = 2.0 ** rng.integers(least, least + 12, (-(-150 // rows), 3))
    q = normal(rng, (150, 272), "e4m3", std=64)
    q[::rows, ::128] = -448
    inputs, expected = {"x": f32(dequantize(q, scales, rows, 128))}, {"q": q, "scales": scales.T}
    check("quantized.tk", "fp8_block_quantize", BF16 | {"ROWS": rows}, inputs, expected, 1e-6)


@pytest.mark.parametrize("name", ["mxfp8", "nvfp4"])
def test_microscaled_matmul(check_without_sim, rng, name):
    check_without_sim("quantized.tk", f"{name}_matmul", *first_conformance_case(rng, name))


def test_nvfp4_quantize(check, rng):
    defines, inputs, expected, tolerance = first_conformance_case(rng, "nvfp4_quantize")
    check("quantized.tk", "nvfp4_quantize", defines | BF16, inputs, expected, tolerance)


@pytest.mark.parametrize("tensor_scale", [2.0**-30, 2.0**20])
def test_nvfp4_quantize_finds_the_tensors_scale(check, rng, tensor_scale):
    """The elements are exact at that scale, so no result hangs on a rounding."""
    q, scales = normal(rng, (40, 544), "e2m1", std=2), uniform(rng, (40, 34), 1, 400, "e4m3")
    q[:, ::16], scales[35, 33] = -6, 448
    expected = {"q": q, "scales": scales, "tensor_scale": f32([tensor_scale])}
    x = f32(dequantize(q, scales, 1, 16) * tensor_scale)
    check("quantized.tk", "nvfp4_quantize_dynamic", BF16, {"x": x}, expected, 1e-6)


def test_nvfp4_matmul_takes_scales_on_the_device(check_without_sim, rng):
    defines, inputs, expected, tolerance = first_conformance_case(rng, "nvfp4")
    inputs |= {"a_tensor_scale": f32([3]), "b_tensor_scale": f32([0.25])}
    check_without_sim("quantized.tk", "nvfp4_matmul", defines, inputs, {"c": 0.75 * expected["c"]}, tolerance)


def test_mxfp8_quantize(check, rng):
    blocks = ROUND["bf16"](normal(rng, (130, 5, 32)) * 2.0 ** rng.integers(-20, 20, (130, 5, 1)))
    blocks[0, 1] = 0
    scales = e8m0(np.abs(f64(blocks)).max(2, keepdims=True) / 448)
    expected = {"q": e4m3(blocks / f64(scales)).reshape(130, 160), "scales": scales[..., 0]}
    check("quantized.tk", "mxfp8_quantize", BF16, {"x": blocks.reshape(130, 160)}, expected, 0)


def test_refusals(refusal):
    sizes = {"M": 4, "N": 4, "K": 48}
    assert "multiple of 32" in refusal("quantized.tk", "mxfp8_matmul", **sizes)
    assert "e4m3 or e5m2" in refusal("quantized.tk", "fp8_matmul", A="bf16", **sizes)


@pytest.fixture
def experts(rng):
    """The second has no rows. The third's are NaN, which must not reach its neighbours.

    So are the first 3 rows and the last 5, which belong to no expert.
    """
    starts = 3 + prefix_sums([131, 0, 7, 70])
    x, dy, w = normal(rng, (216, 72)), normal(rng, (216, 136)), normal(rng, (4, 136, 72))
    for unused in slice(3), slice(134, 141), slice(-5, None):
        x[unused] = dy[unused] = np.nan
    return x, dy, w, starts, list(map(slice, starts, starts[1:]))


def test_grouped_matmul(check, experts):
    x, _, w, starts, rows = experts
    y = np.concatenate([f64(x[own]) @ weights.T for own, weights in zip(rows, w)])
    check(
        "grouped.tk",
        "grouped_matmul",
        BF16,
        {"x": x, "w": w, "starts": starts},
        {"y": np.pad(y, ((3, 5), (0, 0)))},
    )


def test_grouped_fp8_block_matmul(check, rng, experts):
    *_, starts, rows = experts
    x, w = normal(rng, (216, 272), "e4m3", std=64), normal(rng, (4, 136, 272), "e4m3", std=64)
    x_scales, w_scales = uniform(rng, (3, 216), 0.1, 2), uniform(rng, (4, 3, 2), 0.1, 2)
    wide = dequantize(x, x_scales.T, 1, 128)
    y = np.concatenate(
        [wide[own] @ dequantize(w[e], w_scales[e].T, 128, 128).T for e, own in enumerate(rows)]
    )
    inputs = {"x": x, "x_scales": x_scales, "w": w, "w_scales": w_scales, "starts": starts}
    check("grouped.tk", "grouped_fp8_block_matmul", {}, inputs, {"y": np.pad(y, ((3, 5), (0, 0)))})


def test_grouped_input_gradient(check, experts):
    _, dy, w, starts, rows = experts
    dx = np.concatenate([f64(dy[own]) @ weights for own, weights in zip(rows, w)])
    inputs = {"dy": dy, "w": w, "starts": starts}
    check("grouped.tk", "grouped_input_gradient", BF16, inputs, {"dx": np.pad(dx, ((3, 5), (0, 0)))})


def test_grouped_weight_gradient(check, experts):
    x, dy, _, starts, rows = experts
    dw = np.stack([f64(dy[own]).T @ x[own] for own in rows])
    check("grouped.tk", "grouped_weight_gradient", BF16, {"dy": dy, "x": x, "starts": starts}, {"dw": dw})


def test_an_expert_whose_rows_leave_the_tensor_gives_nan(check, rng):
    """The first row speaks for all the experts."""
    x, w, starts = normal(rng, (8, 16)), normal(rng, (3, 16, 16)), np.int32([0, 1, 4, 2**31 - 1])
    y, dw = np.full(x.shape, np.nan), np.full(w.shape, np.nan)
    y[1:4], dw[0], dw[1] = f64(x[1:4]) @ w[1].T, f64(x[:1]).T @ x[:1], f64(x[1:4]).T @ x[1:4]
    check("grouped.tk", "grouped_matmul", BF16, {"x": x, "w": w, "starts": starts}, {"y": y})
    check("grouped.tk", "grouped_weight_gradient", BF16, {"dy": x, "x": x, "starts": starts}, {"dw": dw})
