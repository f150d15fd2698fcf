"""The sequence models against their definitions, token by token. Most cases are the conformance suite's."""

from __future__ import annotations

import runpy
import subprocess

import numpy as np
import pytest

from environment import ROOT
from numerics import f64, normal, softmax, uniform

BF16 = {"F": "bf16"}
MODELS = {
    "based": ("based.tk", {}),
    "hedgehog": ("hedgehog.tk", {}),
    "mamba2": ("linear_attention.tk", BF16),
    "gated_deltanet": ("gated_deltanet.tk", BF16),
}


def run_conformance_case(check, rng, model, number):
    cases = runpy.run_path(str(ROOT / f"tests/conformance/sequence/{model}.py"))["cases"]
    case = list(cases(rng))[number]
    file, defines = MODELS[model]
    check(file, model, defines | case.get("defines", {}), case["inputs"], case["expected"], case["tolerance"])


@pytest.mark.parametrize("model", MODELS)
def test_several_chunks(check, rng, model):
    run_conformance_case(check, rng, model, 0)


@pytest.mark.parametrize("number", [1, 2, 3])
@pytest.mark.parametrize("model", MODELS)
def test_short_sequences_and_extreme_inputs(check_without_sim, rng, model, number):
    run_conformance_case(check_without_sim, rng, model, number)


def recurrence_case(rng, d, dv, rate, delta_rule, resets=None):
    """Two heads share q and k, and start from a given state. `resets` gives some tokens' gates."""
    batch, n, heads = 1, 200, 2
    q, k = (normal(rng, (batch, n, 1, d), std=d**-0.5) for _ in range(2))
    inputs = {"q": q, "k": k, "v": normal(rng, (batch, n, heads, dv))}
    inputs["g"] = uniform(rng, (batch, n, heads), -rate, 0)
    for token, gate in (resets or {}).items():
        inputs["g"][:, token] = gate
    inputs["initial"] = normal(rng, (batch, heads, d, dv), "f32")
    if delta_rule:
        inputs["beta"] = uniform(rng, (batch, n, heads), 0, 1)
    state, o = f64(inputs["initial"]), np.zeros(inputs["v"].shape)
    for t in range(n):
        key, value = f64(k[:, t, :, :, None]), inputs["v"][:, t]
        state *= np.exp(f64(inputs["g"][:, t, :, None, None]))
        if delta_rule:
            value = inputs["beta"][:, t, :, None] * (value - (key * state).sum(2))
        state += key * value[:, :, None]
        o[:, t] = d**-0.5 * (q[:, t, :, :, None] * state).sum(2)
    return inputs, {"o": o, "final": state}


def test_linear_attention(check, rng):
    case = recurrence_case(rng, 128, 128, 0.02, delta_rule=False)
    check("linear_attention.tk", "linear_attention", BF16, *case, 8e-3)


@pytest.mark.parametrize("model", ["linear_attention", "gated_deltanet"])
@pytest.mark.parametrize(("d", "dv", "rate"), [(64, 160, 0.01), (256, 64, 8)])
def test_other_widths_and_decays(check_without_sim, rng, model, d, dv, rate):
    """At the higher rate a chunk decays by far more than exp(-88)."""
    case = recurrence_case(rng, d, dv, rate, delta_rule=model == "gated_deltanet")
    check_without_sim(f"{model}.tk", model, BF16, *case, 1e-2)


@pytest.mark.parametrize("model", ["linear_attention", "gated_deltanet"])
def test_gates_that_reset_the_state(check, rng, model):
    resets = {10: -1e6, 64: -np.inf, 80: -1e9, 81: -np.inf, 191: -3e38}
    case = recurrence_case(rng, 16, 16, 0.3, model == "gated_deltanet", resets)
    check(f"{model}.tk", model, BF16, *case, 8e-3)


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_mamba2_with_negative_steps_and_resets(check, rng, dtype):
    """The second head forgets everything at every token, and the third at one."""
    n = 100
    x, (q, k) = normal(rng, (1, n, 3, 16), dtype), normal(rng, (2, 1, n, 1, 16), dtype)
    dt, a = uniform(rng, (1, n, 3), 0.1, 1), np.float32([-0.2, -np.inf, -1e9])
    dt[0, ::3, 0] *= -1
    dt[0, 5, 0], dt[0, :, 2], dt[0, 10, 2] = 0, 1e-10, 1
    state, y = np.zeros((1, 3, 16, 16)), np.zeros(x.shape)
    for t in range(n):
        step = f64(dt[:, t, :, None, None])
        state = np.exp(step * a[:, None, None]) * state + step * k[:, t, :, :, None] * x[:, t, :, None]
        y[:, t] = (q[:, t, :, :, None] * state).sum(2)
    inputs = {"x": x, "dt": dt, "a": a, "q": q, "k": k}
    check("linear_attention.tk", "mamba2", {"F": dtype}, inputs, {"y": y, "final": state}, 8e-3)


def test_hedgehog_with_any_weights_and_very_large_scores(check, rng):
    """Each head has its own: alpha or beta is negative, beta is 0, and the scores are large, then huge."""
    n, alpha, beta = 150, np.float32([-0.05, 40, 1, 1, 1]), np.float32([8, -0.05, 0, 1, 1])
    size = np.float32([1, 1, 1, 2**11, 2**30])[:, None, None]
    q, k, v = normal(rng, (3, 1, 5, n, 128))
    q, k = q * size, k * size
    q_map, k_map = normal(rng, (2, 5, 128, 64), std=0.1)
    fq, fk = (
        np.concatenate([softmax(z), softmax(-z)], 3).clip(1e-6) for z in (f64(q) @ q_map, f64(k) @ k_map)
    )
    query, key = np.ogrid[:n, :n]
    far = key // 64 <= query // 64 - 2
    s = np.where(far | (key > query), -np.inf, f64(q) @ k.swapaxes(2, 3))
    near = beta[:, None, None] * np.exp((s - s.max(3, keepdims=True)) / 128**0.5)
    weights = near + alpha[:, None, None] * (fq @ fk.swapaxes(2, 3)) * far
    o = weights @ v / (weights.sum(3, keepdims=True) + 1e-6)
    inputs = {"q": q, "k": k, "v": v, "q_map": q_map, "k_map": k_map, "alpha": alpha, "beta": beta}
    check("hedgehog.tk", "hedgehog", {}, inputs, {"o": o}, 1e-2, seed=2)


def convolution_case(rng, batch, heads, length, mean=0):
    u, filters = (
        normal(rng, (batch, heads, length), mean=mean),
        normal(rng, (heads, length), std=length**-0.5),
    )
    y = sum(f64(u[:, :, j, None]) * np.roll(filters, j, 1) for j in range(length))
    inputs = {"u": u.reshape(batch, heads, 64, -1), "filters": filters.reshape(heads, 64, -1)}
    return inputs, {"y": y.reshape(inputs["u"].shape)}


@pytest.mark.parametrize("length", [1024, 4096])
def test_fft_convolution(check, rng, length):
    check("fft_conv.tk", "fft_conv", {}, *convolution_case(rng, 3, 2, length), 1.2e-2)


def test_fft_convolution_keeps_sequences_apart(check, rng):
    """Their means are not 0, so the row of sums matters."""
    inputs, expected = convolution_case(rng, 4, 1, 1024, mean=1)
    for x in inputs["u"], expected["y"]:
        x[0] = x[3] = np.nan
    check("fft_conv.tk", "fft_conv", {}, inputs, expected, 1.2e-2)


def test_fft_convolution_of_a_length_that_is_no_power_of_two(check_without_sim, rng):
    check_without_sim("fft_conv.tk", "fft_conv", {}, *convolution_case(rng, 2, 1, 3072), 1.2e-2)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "sm_100a"])
@pytest.mark.parametrize(
    "arguments",
    [
        "based.tk",
        "hedgehog.tk",
        "linear_attention.tk -DF=bf16 -DD=128 -DDV=128 -DP=64 -DS=128",
        "gated_deltanet.tk -DF=bf16 -DD=128 -DDV=128",
        "fft_conv.tk -DR=64",
        "channel_gates.tk --kernel kda -DF=bf16 -DD=128 -DDV=128",
    ],
)
def test_other_targets_compile_them_without_warnings(tkc, arguments, arch):
    command = [tkc, *arguments.split(), "--arch", arch, "--variant=aligned"]
    result = subprocess.run(command, cwd=ROOT / "stdlib", capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_refusals(refusal):
    sizes = {"F": "bf16", "B": 1, "N": 4, "H": 3, "HK": 2, "D": 64, "DV": 64}
    assert "must divide evenly" in refusal("linear_attention.tk", "linear_attention", **sizes)
    assert "at most 256 wide" in refusal("gated_deltanet.tk", "gated_deltanet", **sizes | {"D": 512})
    assert "multiple of 1024" in refusal("fft_conv.tk", "fft_conv", R=8, B=1, H=1)
