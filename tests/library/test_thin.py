"""The linear layers for few rows, and their quantisers, against their definitions in NumPy."""

from __future__ import annotations

import numpy as np
import pytest

from numerics import bf16, e2m1, e4m3, e8m0, f32, f64, normal, sigmoid, uniform

FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
in_both_kernels = pytest.mark.parametrize(
    "kernel", [("thin.tk", "thin_linear"), ("matvec.tk", "matvec")], ids=["thin", "matvec"]
)


def silu(x):
    return x * sigmoid(x)


def packed(codes):
    return np.uint8(codes[:, 0::2] + 16 * codes[:, 1::2])


def in_int4_order(codes):
    return packed(codes.reshape(-1, 4, 4, 2).transpose(0, 2, 3, 1).reshape(codes.shape))


def spread(groups, size, width):
    """From [groups, outputs] to [outputs, inputs]."""
    return f64(groups).T.repeat(size, 1)[:, :width]


def test_one_row_with_its_norm(check, rng):
    x, gain, (w, w_up) = normal(rng, (1, 576), std=3), normal(rng, 576), normal(rng, (2, 37, 576), std=0.05)
    bias, residual = normal(rng, 37), normal(rng, (1, 37))
    normed = x / np.sqrt((f64(x) ** 2).mean() + 1e-5) * gain
    defines = {"F": "bf16", "W": "bf16", "CONSTANT": True, "ACTIVATION": "silu"}
    inputs = {"x": x, "gain": gain}
    y = residual + silu(normed @ w.T + bias)
    check("matvec.tk", "matvec", defines, inputs | {"w": w, "bias": bias, "residual": residual}, {"y": y})
    y = silu(normed @ w.T) * (normed @ w_up.T)
    check("matvec.tk", "matvec_swiglu", defines, inputs | {"w_gate": w, "w_up": w_up}, {"y": y})


@pytest.mark.parametrize(("outputs", "inputs"), [(1000, 200), (72, 4200)])  # The second is summed in shares.
def test_few_rows(check, rng, outputs, inputs):
    x, w = normal(rng, (5, inputs)), normal(rng, (outputs, inputs), std=0.05)
    given = {"x": x, "w": w, "bias": normal(rng, outputs), "residual": normal(rng, (5, outputs), "f32")}
    y = given["residual"] + silu(f64(x) @ w.T + given["bias"])
    defines = {"F": "bf16", "W": "bf16", "R": "f32", "ACTIVATION": "silu", "ROWS": 8, "CONSTANT": True}
    check("thin.tk", "thin_linear", defines, given, {"y": y}, 1e-5)


@in_both_kernels
@pytest.mark.parametrize(("dtype", "code"), [("bf16", "e4m3"), ("f16", "i8")])
def test_weights_of_8_bits(check, rng, kernel, dtype, code):
    w = rng.integers(-128, 128, (72, 528), np.int8) if code == "i8" else normal(rng, (72, 528), code, std=99)
    x, scales = normal(rng, (19, 528), dtype), uniform(rng, (1, 72), 0.001, 0.01)
    y = f64(x) @ w.T * scales
    check(*kernel, {"F": dtype, "W": code}, {"x": x, "w": w, "scales": scales}, {"y": y})


@in_both_kernels
@pytest.mark.parametrize(("dtype", "group"), [("bf16", 128), ("f16", 32)])
def test_int4_weights(check, rng, kernel, dtype, group):
    x, codes, groups = normal(rng, (3, 576), dtype), rng.integers(16, size=(72, 576)), (-(-576 // group), 72)
    scales, zero_points = (
        uniform(rng, groups, 0.01, 0.1, dtype),
        rng.integers(16, size=groups, dtype=np.uint8),
    )
    w = (codes - spread(zero_points, group, 576)) * spread(scales, group, 576)
    defines = {"F": dtype, "W": "u8", "S": dtype, "R": "f32", "CODE": "u4", "GROUP": group, "CONSTANT": True}
    inputs = {"x": x, "w": in_int4_order(codes), "scales": scales, "zero_points": zero_points}
    check(*kernel, defines, inputs, {"y": f64(x) @ w.T}, 1e-5)


@in_both_kernels
def test_mxfp4_weights(check, rng, kernel):
    x, codes = normal(rng, (3, 288)), rng.integers(16, size=(80, 288))
    scales = f32(2.0 ** rng.integers(-9, 0, (9, 80)))
    w = np.concatenate([FP4, -FP4])[codes] * spread(scales, 32, 288)
    defines = {"F": "bf16", "W": "u8", "S": "e8m0", "R": "f32", "CODE": "e2m1", "GROUP": 32}
    check(*kernel, defines, {"x": x, "w": packed(codes), "scales": scales}, {"y": x @ w.T}, 1e-5)


def test_int4_codes_that_fit_exactly_come_back(check, rng):
    codes, zero_points = rng.integers(16, size=(35, 96)), rng.integers(16, size=(3, 35), dtype=np.uint8)
    codes[:, 0::16], codes[:, 1::16] = 0, 15
    scales = f32(2.0 ** rng.integers(-9, 9, (3, 35)))
    w = bf16((codes - spread(zero_points, 32, 96)) * spread(scales, 32, 96))
    w[0] = codes[0] = scales[:, 0] = zero_points[:, 0] = 0
    expected = {"codes": in_int4_order(codes), "scales": scales, "zero_points": zero_points}
    check("quantized.tk", "int4_quantize", {"F": "bf16", "GROUP": 32}, {"w": w}, expected, 0)
    check("quantized.tk", "int4_reorder", {}, {"bytes": packed(codes)}, {"codes": expected["codes"]}, 0)


def test_the_mxfp4_quantiser(check, rng):
    w = normal(rng, (35, 160))
    scales = e8m0(np.abs(w).reshape(35, 5, 32).max(2).T / 6)
    values = e2m1(w / spread(scales, 32, 160))
    codes = np.searchsorted(FP4, np.abs(values)) + 8 * np.signbit(values)
    check(
        "quantized.tk",
        "mxfp4_quantize",
        {"F": "bf16"},
        {"w": w},
        {"codes": packed(codes), "scales": scales},
        0,
    )


@pytest.mark.parametrize(("code", "largest"), [("e4m3", 448), ("i8", 127)])
def test_rows_are_scaled_to_fit(check, rng, code, largest):
    x = normal(rng, (3, 4200), std=20)
    x[:, 4100], scales = -largest, f32([1, 2**-20, 2**20])
    q = e4m3(x) if code == "e4m3" else np.int8(np.rint(x))
    inputs = {"x": x * scales[:, None]}
    check("quantized.tk", "quantize_rows", {"F": "bf16", "Q": code}, inputs, {"q": q, "scales": scales}, 1e-6)


def test_fp8_with_scales_for_rows_and_columns(check, rng):
    a, b = normal(rng, (20, 272), "e4m3"), normal(rng, (72, 272), "e4m3")
    inputs = {
        "a_scales": uniform(rng, 20, 0.1, 9),
        "b_scales": uniform(rng, 72, 0.1, 9),
        "bias": normal(rng, 72),
    }
    c = f64(a) @ b.T * inputs["a_scales"][:, None] * inputs["b_scales"] + inputs["bias"]
    check("quantized.tk", "fp8_row_matmul", {}, inputs | {"a": a, "b": b}, {"c": c})
