"""stdlib/gemm.tk and stdlib/linear.tk against their definitions in NumPy."""

from __future__ import annotations

import numpy as np
import pytest

from numerics import f64, gelu, normal, sigmoid

M, N, K = 150, 264, 136
BF16 = {"F": "bf16"}
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * sigmoid(x),
    "gelu": gelu,
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
}


def slope(name, x):
    """By differences, so that it shares no formula with the library."""
    return (ACTIVATIONS[name](f64(x) + 1e-7) - ACTIVATIONS[name](f64(x) - 1e-7)) / 2e-7


def weights(rng, rows=N, columns=K):
    return normal(rng, (rows, columns), std=columns**-0.5)


def test_matmul(check_without_sim, rng):
    a, b = normal(rng, (M, K), "f16"), normal(rng, (K, N), "f16")
    check_without_sim("gemm.tk", "matmul", {"F": "f16"}, {"a": a, "b": b}, {"c": f64(a) @ b}, 1e-3)


def test_batched_matmul(check, rng):
    a, b = normal(rng, (2, 70, K)), normal(rng, (2, K, N))
    check("gemm.tk", "batched_matmul", BF16, {"a": a, "b": b}, {"c": f64(a) @ b})


def test_split_k_matmul(check, rng):
    a, b = normal(rng, (5, 2504)), normal(rng, (136, 2504))
    check("gemm.tk", "split_k_matmul", BF16, {"a": a, "b": b}, {"c": f64(a) @ b.T})


@pytest.mark.parametrize(("m", "k"), [(3, 0), (0, 8), (3, 21)])
def test_empty_and_odd_sums(check_without_sim, rng, m, k):
    a, b = normal(rng, (m, k)), normal(rng, (7, k))
    check_without_sim("gemm.tk", "split_k_matmul", BF16, {"a": a, "b": b}, {"c": f64(a) @ b.T})


def test_linear(check_without_sim, rng):
    x, w, bias = normal(rng, (M, K)), weights(rng), normal(rng, N, "f32")
    check_without_sim("linear.tk", "linear", BF16, {"x": x, "w": w}, {"y": f64(x) @ w.T})
    defines, expected = BF16 | {"ACTIVATION": "gelu", "V": "f32"}, {"y": gelu(f64(x) @ w.T + bias)}
    check_without_sim("linear.tk", "linear", defines, {"x": x, "w": w, "bias": bias}, expected)


def test_linear_training(check, rng):
    x, w, bias = normal(rng, (M, K)), weights(rng), normal(rng, N)
    sums = f64(x) @ w.T + bias
    defines = BF16 | {"ACTIVATION": "gelu_tanh", "V": "bf16"}
    expected = {"y": ACTIVATIONS["gelu_tanh"](sums), "sums": sums}
    check("linear.tk", "linear_training", defines, {"x": x, "w": w, "bias": bias}, expected)


def test_linear_residual(check, rng):
    inputs = {"x": normal(rng, (M, K)), "w": weights(rng), "residual": normal(rng, (M, N))}
    inputs |= {"bias": normal(rng, N), "gate": normal(rng, N)}
    y = inputs["residual"] + inputs["gate"] * (f64(inputs["x"]) @ inputs["w"].T + inputs["bias"])
    check("linear.tk", "linear_residual", BF16 | {"R": "bf16", "V": "bf16"}, inputs, {"y": y})


def test_gate_backward(check, rng):
    dy, sums, gate = normal(rng, (M, N)), normal(rng, (M, N)), normal(rng, N)
    expected = {"dsums": f64(dy) * gate, "dgate": (f64(dy) * sums).sum(0)}
    defines = BF16 | {"R": "bf16", "V": "f32"}
    check("linear.tk", "gate_backward", defines, {"dy": dy, "sums": sums, "gate": gate}, expected)


def swiglu_case(rng):
    inputs = {"x": normal(rng, (M, K)), "w_gate": weights(rng), "w_up": weights(rng)}
    gates, ups = (f64(inputs["x"]) @ inputs[name].T for name in ("w_gate", "w_up"))
    return inputs, {"y": ACTIVATIONS["silu"](gates) * ups, "gates": gates, "ups": ups}


def test_swiglu(check_without_sim, rng):
    inputs, expected = swiglu_case(rng)
    check_without_sim("linear.tk", "swiglu", BF16, inputs, {"y": expected["y"]})


def test_swiglu_training(check, rng):
    check("linear.tk", "swiglu_training", BF16, *swiglu_case(rng))


@pytest.mark.parametrize("fused", [False, True])
def test_swiglu_backward(check, rng, fused):
    gates, ups = normal(rng, (M, N), std=2), normal(rng, (M, N))
    inputs = {"dy": normal(rng, (M, K if fused else N)), "gates": gates, "ups": ups}
    inputs |= {"w_down": weights(rng, K, N)} if fused else {}
    dout = f64(inputs["dy"]) @ inputs["w_down"] if fused else f64(inputs["dy"])
    expected = {"dgates": dout * ups * slope("silu", gates), "dups": dout * ACTIVATIONS["silu"](f64(gates))}
    check("linear.tk", "swiglu_backward", BF16, inputs, expected)


def test_swiglu_backward_takes_the_slope_of_its_activation(check_without_sim, rng, refusal):
    dy, gates, ups = normal(rng, (3, M, N))
    inputs, expected = {"dy": dy, "gates": gates, "ups": ups}, {"dgates": f64(dy) * ups * (gates > 0)}
    check_without_sim("linear.tk", "swiglu_backward", BF16 | {"ACTIVATION": "relu"}, inputs, expected)
    assert "give SLOPE" in refusal("linear.tk", "swiglu_backward", F="bf16", ACTIVATION="tanh", M=1, N=8, P=8)


def test_input_gradient_through_an_activation(check, rng):
    inputs = {"dy": normal(rng, (M, K)), "w": weights(rng, K, N), "sums": normal(rng, (M, N), std=2)}
    dx = f64(inputs["dy"]) @ inputs["w"] * slope("gelu_tanh", inputs["sums"])
    check("linear.tk", "linear_input_gradient", BF16 | {"SLOPE": "gelu_tanh_slope"}, inputs, {"dx": dx})


def test_input_gradient_added_to_another(check_without_sim, rng):
    inputs = {"dy": normal(rng, (M, N)), "w": weights(rng), "other": normal(rng, (M, K))}
    dx = f64(inputs["dy"]) @ inputs["w"] + inputs["other"]
    check_without_sim("linear.tk", "linear_input_gradient", BF16, inputs, {"dx": dx})


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_slopes(check_without_sim, rng, name):
    """In f32, with inputs at which exp overflows."""
    dy, sums = normal(rng, (9, 300), "f32"), normal(rng, (9, 300), "f32", std=2)
    sums[0, :2] = -200, 200
    defines, expected = {"F": "f32", "SLOPE": f"{name}_slope"}, {"dsums": dy * slope(name, sums)}
    check_without_sim("linear.tk", "activation_backward", defines, {"dy": dy, "sums": sums}, expected, 1e-5)


def test_weight_gradient(check, rng):
    dy, x = normal(rng, (2100, 72)), normal(rng, (2100, K))
    defines, expected = BF16 | {"W": "f32"}, {"dw": f64(dy).T @ x}
    check("linear.tk", "linear_weight_gradient", defines, {"dy": dy, "x": x}, expected, 1e-5)


def test_bias_gradient(check, rng):
    dy = normal(rng, (700, N))
    check(
        "linear.tk", "linear_bias_gradient", BF16 | {"V": "f32"}, {"dy": dy}, {"dbias": f64(dy).sum(0)}, 1e-5
    )


def test_a_slope_needs_its_sums(refusal):
    sizes = {"F": "bf16", "M": 1, "N": 8, "K": 8}
    assert "go together" in refusal("linear.tk", "linear_input_gradient", SLOPE="gelu_slope", **sizes)
