"""The attention library, and the variants in samples/attention, against their definitions in NumPy."""

from __future__ import annotations

import re
import runpy
import shlex
import subprocess

import numpy as np
import pytest

from environment import ROOT
from numerics import ROUND, attention_scores, f32, f64, logsumexp, normal, prefix_sums, softmax

LIBRARY, SAMPLES = ROOT / "stdlib/attention.tk", ROOT / "samples/attention"
BACKWARD_TOLERANCE = 1e-2


def scores_of(q, k, causal, window=None, cap=None):
    """Gives the masked scores, and their derivative by the scaled products."""
    scores = attention_scores(q, k, q.shape[-1] ** -0.5, False)
    slope = 1 - np.tanh(scores / cap) ** 2 if cap else 1
    scores = cap * np.tanh(scores / cap) if cap else scores
    nq, nk = scores.shape[-2:]
    seen = np.tri(nq, nk, nk - nq if causal else nk, bool)
    if window:
        seen &= ~np.tri(nq, nk, nk - nq - window, bool)
    return np.where(seen, scores, -np.inf), slope


def forward(q, k, v, causal, **form):
    scores, _ = scores_of(q, k, causal, **form)
    return {"o": softmax(scores) @ f64(v), "lse": logsumexp(scores)}


def backward(q, k, v, dout, causal, dtype, **form):
    """Gives the inputs and the expected results."""
    scores, slope = scores_of(q, k, causal, **form)
    p, dp = softmax(scores), f64(dout) @ f64(v).swapaxes(-1, -2)
    ds = q.shape[-1] ** -0.5 * slope * p * (dp - (p * dp).sum(-1, keepdims=True))
    saved = {"o": ROUND[dtype](p @ f64(v)), "lse": f32(logsumexp(scores))}
    gradients = {"dq": ds @ f64(k), "dk": ds.swapaxes(-1, -2) @ f64(q), "dv": p.swapaxes(-1, -2) @ f64(dout)}
    return {"q": q, "k": k, "v": v, "dout": dout, **saved}, gradients


@pytest.mark.slow
@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize(("name", "kernel"), [("forward", "attention"), ("backward", "attention_backward")])
def test_the_library_passes_the_conformance_cases(check, rng, name, kernel, number):
    """They have grouped queries, ragged lengths, rows with no keys, f16, and padding that would stand out."""
    cases = runpy.run_path(str(ROOT / f"tests/conformance/attention/{name}.py"))["cases"]
    case = list(cases(rng))[number]
    defines = {key: value for key, value in case["defines"].items() if key not in ("BM", "BN")}
    check(LIBRARY, kernel, defines, case["inputs"], case["expected"], case["tolerance"], all_choices=True)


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


def test_a_window_and_a_score_function(check, rng):
    q, k, v, dout = (
        normal(rng, (1, 1, n, 64), std=std) for n, std in ((300, 30), (450, 1), (450, 1), (300, 1))
    )
    defines = {"F": "bf16", "CAUSAL": True, "WINDOW": 140, "SCORE": "cap_at_50"}
    inputs, expected = backward(q, k, v, dout, True, "bf16", window=140, cap=50)
    check(
        LIBRARY, "attention", defines, {"q": q, "k": k, "v": v}, {name: inputs[name] for name in ("o", "lse")}
    )
    check(LIBRARY, "attention_backward", defines | {"SLOPE": "cap_at_50_slope"}, inputs, expected, 2e-2)


def test_packed_projections(check, rng):
    qkv, dout = normal(rng, (2, 200, 3, 2, 64)), normal(rng, (2, 200, 2, 64))
    saved, gradients = backward(*qkv.transpose(2, 0, 3, 1, 4), dout.swapaxes(1, 2), True, "bf16")
    defines, outputs = {"F": "bf16", "CAUSAL": True}, {"o": saved["o"].swapaxes(1, 2), "lse": saved["lse"]}
    check(LIBRARY, "attention_packed", defines, {"qkv": qkv}, outputs)
    dqkv = np.stack(list(gradients.values())).transpose(1, 3, 0, 2, 4)
    inputs = {"qkv": qkv, "dout": dout, **outputs}
    check(LIBRARY, "attention_packed_backward", defines, inputs, {"dqkv": dqkv}, BACKWARD_TOLERANCE)


def test_sequences_of_any_lengths(check, rng):
    """Two query heads share the keys. Sequences lack queries or keys, and one has more queries than keys."""
    q_starts, k_starts = prefix_sums([1, 0, 131, 20, 3]), prefix_sums([1, 7, 150, 9, 0])
    q, dout = (normal(rng, (q_starts[-1], 2, 128)) for _ in range(2))
    k, v = (normal(rng, (k_starts[-1], 1, 128)) for _ in range(2))
    o, lse = np.zeros(q.shape, np.float32), np.zeros((2, len(q)), np.float32)
    gradients = {"dq": np.zeros(q.shape), "dk": np.zeros(k.shape), "dv": np.zeros(v.shape)}
    for rows, columns in zip(map(slice, q_starts, q_starts[1:]), map(slice, k_starts, k_starts[1:])):
        own = (x.swapaxes(0, 1) for x in (q[rows], k[columns], v[columns], dout[rows]))
        saved, parts = backward(*own, True, "bf16")
        o[rows], lse[:, rows] = saved["o"].swapaxes(0, 1), saved["lse"]
        gradients["dq"][rows] = parts["dq"].swapaxes(0, 1)
        gradients["dk"][columns, 0], gradients["dv"][columns, 0] = parts["dk"].sum(0), parts["dv"].sum(0)
    defines = {"F": "bf16", "CAUSAL": True}
    inputs = {"q": q, "k": k, "v": v, "q_starts": q_starts, "k_starts": k_starts}
    check(LIBRARY, "attention_varlen", defines, inputs, {"o": o, "lse": lse})
    inputs |= {"o": o, "lse": lse, "dout": dout}
    check(LIBRARY, "attention_varlen_backward", defines, inputs, gradients, BACKWARD_TOLERANCE)


@pytest.mark.parametrize(
    ("defines", "text"),
    [
        ({"D": 512}, "the head size must be from 16 to 256"),
        ({"WINDOW": 4}, "needs CAUSAL"),
        ({"H": 3}, "must divide evenly"),
    ],
)
def test_refusals(refusal, defines, text):
    sizes = {"F": "bf16", "D": 64, "B": 1, "H": 2, "HK": 2, "NQ": 4, "NK": 4}
    assert text in refusal("attention.tk", "attention", **sizes | defines)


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
