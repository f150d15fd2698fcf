"""The attention library, and the variants in samples/attention, against their definitions in NumPy."""

from __future__ import annotations

import argparse
import re
import runpy
import shlex
import subprocess

import numpy as np
import pytest

from environment import ROOT
from numerics import ROUND, attention_scores, f32, f64, logsumexp, normal, prefix_sums, softmax
from run import Case, run_case

LIBRARY, SAMPLES = ROOT / "stdlib/attention.tk", ROOT / "samples/attention"
FORWARD_TOLERANCE, BACKWARD_TOLERANCE = 6e-3, 1e-2


@pytest.fixture(params=["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def check(request, tkc):
    """Runs a case under every tune choice, since small inputs would get only the small tiles."""

    def run(program, kernel, defines, inputs, expected, tolerance=FORWARD_TOLERANCE):
        options = argparse.Namespace(
            tkc=str(tkc),
            on=request.param,
            arch="sm_90a",
            prefix=[],
            timeout=300,
            keep=False,
            all_choices=True,
        )
        outcome = run_case(Case(program, 0, inputs, expected, tolerance, defines, kernel), options)
        assert not outcome.failure, f"{outcome.failure}\n{outcome.details}"

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def forward(q, k, v, causal):
    scores = attention_scores(q, k, q.shape[-1] ** -0.5, causal)
    return {"o": softmax(scores) @ f64(v), "lse": logsumexp(scores)}


def backward(q, k, v, dout, causal, dtype):
    """Gives the inputs and the expected results."""
    scale = q.shape[-1] ** -0.5
    scores = attention_scores(q, k, scale, causal)
    p, dp = softmax(scores), f64(dout) @ f64(v).swapaxes(2, 3)
    ds = scale * p * (dp - (p * dp).sum(3, keepdims=True))
    saved = {"o": ROUND[dtype](p @ f64(v)), "lse": f32(logsumexp(scores))}
    gradients = {"dq": ds @ f64(k), "dk": ds.swapaxes(2, 3) @ f64(q), "dv": p.swapaxes(2, 3) @ f64(dout)}
    return {"q": q, "k": k, "v": v, "dout": dout, **saved}, gradients


@pytest.mark.slow
@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize(("name", "kernel"), [("forward", "attention"), ("backward", "attention_backward")])
def test_the_library_passes_the_conformance_cases(check, rng, name, kernel, number):
    """They have grouped queries, ragged lengths, rows with no keys, f16, and padding that would stand out."""
    cases = runpy.run_path(str(ROOT / f"tests/conformance/attention/{name}.py"))["cases"]
    case = list(cases(rng))[number]
    defines = {key: value for key, value in case["defines"].items() if key not in ("BM", "BN")}
    check(LIBRARY, kernel, defines, case["inputs"], case["expected"], case["tolerance"])


@pytest.mark.parametrize(("dtype", "d", "causal"), [("f16", 64, False), ("bf16", 128, True)])
def test_maxima_that_jump_or_creep(check, rng, dtype, d, causal):
    """The lazy maximum moves only past a slack of 8 powers of two, so some rows of a warp rescale alone."""
    nq, nk = 70, 600
    q, k, v = (normal(rng, (1, 1, n, d), dtype) for n in (nq, nk, nk))
    # Every 128 keys, a row's scores change by its step, in powers of two.
    steps = np.resize([0, 3, 7.5, 8.5, 40, -40], nq)
    steps[16:32] = 0  # One warp never rescales.
    q[..., 0] = ROUND[dtype](steps * np.log(2) * d**0.5 / 16)
    k[..., 0] = np.arange(nk) // 128 * 16
    defines = {"F": dtype, "CAUSAL": causal}
    check(LIBRARY, "attention", defines, {"q": q, "k": k, "v": v}, forward(q, k, v, causal))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("d", "nq", "nk", "causal"),
    [
        (96, 200, 333, True),
        (256, 200, 333, True),
        (256, 130, 65, False),
        (128, 300, 40, True),
        (64, 5, 0, False),
    ],
)
def test_head_sizes_and_lengths(check, rng, d, nq, nk, causal):
    q, k, v = (normal(rng, (1, 2, n, d)) for n in (nq, nk, nk))
    defines = {"F": "bf16", "CAUSAL": causal}
    check(LIBRARY, "attention", defines, {"q": q, "k": k, "v": v}, forward(q, k, v, causal))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "d", "nq", "nk"), [("f16", 128, 210, 150), ("bf16", 256, 100, 141)])
def test_causal_gradients(check, rng, dtype, d, nq, nk):
    q, k, v, dout = (normal(rng, (1, 1, n, d), dtype) for n in (nq, nk, nk, nq))
    inputs, expected = backward(q, k, v, dout, True, dtype)
    check(LIBRARY, "attention_backward", {"F": dtype, "CAUSAL": True}, inputs, expected, BACKWARD_TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize(("d", "window"), [(128, 300), (64, 1)])
def test_sliding_window(check, rng, d, window):
    q, k, v = (normal(rng, (1, 1, 601, d), std=std) for std in (2, 1, 1))
    scores = np.where(np.tri(601, k=-window), -np.inf, attention_scores(q, k, d**-0.5, True))
    expected = {"o": softmax(scores) @ f64(v)}
    check(SAMPLES / "sliding_window.tk", None, {"window": window}, {"q": q, "k": k, "v": v}, expected)


@pytest.mark.slow
@pytest.mark.parametrize(("d", "cap"), [(128, 2.0), (64, 30.0)])
def test_soft_cap(check, rng, d, cap):
    q, k, v = (normal(rng, (1, 2, 333, d), std=std) for std in (8, 1, 1))
    capped = cap * np.tanh(attention_scores(q, k, d**-0.5, False) / cap)
    expected = {"o": softmax(np.where(np.tri(333), capped, -np.inf)) @ f64(v)}
    check(SAMPLES / "soft_cap.tk", None, {"cap": cap}, {"q": q, "k": k, "v": v}, expected)


@pytest.mark.slow
def test_variable_length(check, rng):
    """The third sequence is all NaN, which must not reach its neighbours."""
    starts = prefix_sums([131, 0, 7, 300, 1])
    q, k, v = (normal(rng, (starts[-1], 2, 128)) for _ in range(3))
    o = np.zeros(q.shape)
    for rows in map(slice, starts, starts[1:]):
        o[rows] = forward(*(x[rows].swapaxes(0, 1) for x in (q, k, v)), True)["o"].swapaxes(0, 1)
    for x in q, k, v, o:
        x[starts[2] : starts[3]] = np.nan
    check(SAMPLES / "variable_length.tk", None, {}, {"q": q, "k": k, "v": v, "starts": starts}, {"o": o})


@pytest.mark.slow
@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.tk")), ids=lambda path: path.stem)
def test_the_command_in_the_header_works(tkc, sample):
    (arguments,) = re.findall(r"^#   tkc (.*)$", sample.read_text(), re.MULTILINE)
    subprocess.run([tkc, *shlex.split(arguments)], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
