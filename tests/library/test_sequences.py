"""The sequence models against their definitions, token by token. Most cases are the conformance suite's."""

from __future__ import annotations

import runpy
import subprocess

import numpy as np
import pytest

from environment import ROOT
from numerics import f64, normal, uniform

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


def recurrence_case(rng, d, dv, rate, delta_rule):
    """Two heads share q and k, and start from a given state."""
    batch, n, heads = 1, 200, 2
    q, k = (normal(rng, (batch, n, 1, d), std=d**-0.5) for _ in range(2))
    inputs = {"q": q, "k": k, "v": normal(rng, (batch, n, heads, dv))}
    inputs["g"] = uniform(rng, (batch, n, heads), -rate, 0)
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


def convolution_case(rng, batch, heads, length):
    u, filters = normal(rng, (batch, heads, length)), normal(rng, (heads, length), std=length**-0.5)
    y = sum(f64(u[:, :, j, None]) * np.roll(filters, j, 1) for j in range(length))
    inputs = {"u": u.reshape(batch, heads, 64, -1), "filters": filters.reshape(heads, 64, -1)}
    return inputs, {"y": y.reshape(inputs["u"].shape)}


@pytest.mark.parametrize("length", [1024, 4096])
def test_fft_convolution(check, rng, length):
    """The third sequence has no partner."""
    check("fft_conv.tk", "fft_conv", {}, *convolution_case(rng, 3, 2, length), 1.2e-2)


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
