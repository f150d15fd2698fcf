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


def scores_of(q, k, causal, window=None, cap=None, gain=1, bias=0):
    """Gives the masked scores, and their derivative by the scaled products."""
    scores = attention_scores(q, k, q.shape[-1] ** -0.5, False)
    slope = 1 - np.tanh(scores / cap) ** 2 if cap else gain
    scores = cap * np.tanh(scores / cap) if cap else scores * gain + bias
    nq, nk = scores.shape[-2:]
    seen = np.tri(nq, nk, nk - nq if causal else nk, bool)
    if window:
        seen &= ~np.tri(nq, nk, nk - nq - window, bool)
    return np.where(seen, scores, -np.inf), slope


def forward(q, k, v, causal, **form):
    scores, _ = scores_of(q, k, causal, **form)
    return {"o": softmax(scores) @ f64(v), "lse": logsumexp(scores)}


def backward(q, k, v, dout, causal, dtype, dlse=0, **form):
    """Gives the inputs and the expected results."""
    scores, slope = scores_of(q, k, causal, **form)
    p, dp = softmax(scores), f64(dout) @ f64(v).swapaxes(-1, -2)
    ds = q.shape[-1] ** -0.5 * slope * p * (dp - (p * dp).sum(-1, keepdims=True) + f64(dlse)[..., None])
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
    dlse = normal(rng, (2, 2, 200), "f32", std=8)
    saved, gradients = backward(*qkv.transpose(2, 0, 3, 1, 4), dout.swapaxes(1, 2), True, "bf16", dlse)
    defines, outputs = {"F": "bf16", "CAUSAL": True}, {"o": saved["o"].swapaxes(1, 2), "lse": saved["lse"]}
    check(LIBRARY, "attention_packed", defines, {"qkv": qkv}, outputs)
    dqkv = np.stack(list(gradients.values())).transpose(1, 3, 0, 2, 4)
    inputs = {"qkv": qkv, "dout": dout, "dlse": dlse, **outputs}
    check(LIBRARY, "attention_packed_backward", defines, inputs, {"dqkv": dqkv}, BACKWARD_TOLERANCE)


@pytest.mark.parametrize("size", [1, pytest.param(2**20, marks=pytest.mark.slow)])
def test_sequences_of_any_lengths(check, rng, size):
    """Two query heads share the keys. Sequences lack queries or keys, and one has more queries than keys.

    The tokens before the first sequence and after the last hold NaN, and must give zeros.
    """
    q_starts, k_starts = 2 + prefix_sums([1, 0, 131, 20, 3]), 3 + prefix_sums([1, 7, 150, 9, 0])
    q, dout = (normal(rng, (q_starts[-1] + 5, 2, 128)) for _ in range(2))
    k, v = (normal(rng, (k_starts[-1] + 4, 1, 128)) for _ in range(2))
    dlse = normal(rng, (2, len(q)), "f32", std=8)
    q[q_starts[3] : q_starts[4]] *= size
    for x, starts in (q, q_starts), (dout, q_starts), (dlse.T, q_starts), (k, k_starts), (v, k_starts):
        x[: starts[0]] = x[starts[-1] :] = np.nan
    o, lse = np.zeros(q.shape, np.float32), np.full((2, len(q)), -np.inf, np.float32)
    gradients = {"dq": np.zeros(q.shape), "dk": np.zeros(k.shape), "dv": np.zeros(v.shape)}
    for rows, columns in zip(map(slice, q_starts, q_starts[1:]), map(slice, k_starts, k_starts[1:])):
        own = (x.swapaxes(0, 1) for x in (q[rows], k[columns], v[columns], dout[rows]))
        saved, parts = backward(*own, True, "bf16", dlse[:, rows])
        o[rows], lse[:, rows] = saved["o"].swapaxes(0, 1), saved["lse"]
        gradients["dq"][rows] = parts["dq"].swapaxes(0, 1)
        gradients["dk"][columns, 0], gradients["dv"][columns, 0] = parts["dk"].sum(0), parts["dv"].sum(0)
    defines = {"F": "bf16", "CAUSAL": True}
    inputs = {"q": q, "k": k, "v": v, "q_starts": q_starts, "k_starts": k_starts}
    check(LIBRARY, "attention_varlen", defines, inputs, {"o": o, "lse": lse})
    inputs |= {"o": o, "lse": lse, "dout": dout, "dlse": dlse}
    check(LIBRARY, "attention_varlen_backward", defines, inputs, gradients, BACKWARD_TOLERANCE)


@pytest.mark.parametrize("k_starts", [[0, 4, 9], [-1, 4, 8], [0, 4, 3]])
def test_a_sequence_that_leaves_its_tensor_gives_nan(check, rng, k_starts):
    """The first row speaks for all the sequences, so the valid one shows it too."""
    q, k, v = (normal(rng, (8, 1, 16)) for _ in range(3))
    inputs = {"q": q, "k": k, "v": v, "q_starts": np.int32([0, 4, 8]), "k_starts": np.int32(k_starts)}
    o = np.full(q.shape, np.nan)
    if k_starts[0] < 0:
        o[4:, 0] = forward(q[4:, 0], k[4:, 0], v[4:, 0], False)["o"]
    check(LIBRARY, "attention_varlen", {"F": "bf16"}, inputs, {"o": o})


def check_both_passes(
    check, defines, inputs, gradients, program=LIBRARY, tolerance=BACKWARD_TOLERANCE, seed=0
):
    arguments, results = ({name: inputs[name] for name in names} for names in ("qkv", ("o", "lse")))
    forward_defines = {name: value for name, value in defines.items() if name != "SLOPE"}
    check(program, "attention", forward_defines, arguments, results, seed=seed)
    check(program, "attention_backward", defines, inputs, gradients, tolerance, seed=seed)


def test_the_gradient_of_the_log_sum_exp(check, rng):
    q, k, v, dout = (normal(rng, (1, 1, n, 64)) for n in (70, 50, 50, 70))
    dlse = normal(rng, (1, 1, 70), "f32", std=8)
    inputs, expected = backward(q, k, v, dout, True, "bf16", dlse)
    dlse[..., :20] = np.nan  # These queries see no key.
    defines = {"F": "bf16", "CAUSAL": True}
    check(LIBRARY, "attention_backward", defines, inputs | {"dlse": dlse}, expected, BACKWARD_TOLERANCE)


def test_weights_are_rounded_once(check, rng):
    """Rounding them before they meet their gradients too makes the error 2.9e-3."""
    q, k, v, dout = (normal(rng, (1, 1, 256, 64)) for _ in range(4))
    check(LIBRARY, "attention_backward", {"F": "bf16"}, *backward(q, k, v, dout, False, "bf16"), 2.55e-3)


@pytest.mark.parametrize(("nq", "nk", "window"), [(8, 12, 2**31 - 1), (12, 8, 2**62)])
def test_a_window_wider_than_any_sequence(check, rng, nq, nk, window):
    q, k, v, dout = (normal(rng, (1, 1, n, 16)) for n in (nq, nk, nk, nq))
    defines = {"F": "bf16", "CAUSAL": True, "WINDOW": window}
    check_both_passes(check, defines, *backward(q, k, v, dout, True, "bf16"))


SCORES = """
fn one(score, batch, head, query, key) = 1.0
fn by_key(score, batch, head, query, key) = score + 2.0 * key
fn odd_rows(score, batch, head, query, key) = where(query % 2 == 0, -inf, score)
fn fading_slope(score, batch, head, query, key) = rsqrt(query - key + 1)
fn fading(score, batch, head, query, key) = score * fading_slope(score, batch, head, query, key)
"""
QUERY, KEY = np.ogrid[:70, :70]


@pytest.mark.parametrize(
    ("score", "slope", "form"),
    [
        ("by_key", "one", {"bias": 2.0 * KEY}),  # Past the last query, its exponential overflows.
        ("odd_rows", "one", {"bias": np.where(QUERY % 2, 0, -np.inf)}),  # Some queries see nothing.
        ("fading", "fading_slope", {"gain": (abs(QUERY - KEY) + 1) ** -0.5}),  # It is NaN where it is masked.
    ],
)
def test_score_functions_that_are_not_finite_everywhere(check, rng, tmp_path, score, slope, form):
    program = tmp_path / "scores.tk"
    program.write_text(LIBRARY.read_text() + SCORES)
    q, k, v, dout = (normal(rng, (1, 1, 70, 16)) for _ in range(4))
    defines = {"F": "bf16", "CAUSAL": True, "SCORE": score, "SLOPE": slope}
    check_both_passes(check, defines, *backward(q, k, v, dout, True, "bf16", **form), program)


def saturating_inputs(rng, powers, d, n):
    """Each head's are whole numbers times its power of two, so their products are exact.

    Keys come in equal pairs, which lie far apart and share their weight.
    """
    size = 2.0 ** np.reshape(powers, (1, -1, 1, 1))
    q, half = (f32(size * rng.integers(-127, 128, (1, len(powers), rows, d))) for rows in (n, n // 2))
    return q, np.concatenate([half, half], 2), *(f32(rng.integers(-127, 128, q.shape) / 64) for _ in range(2))


@pytest.mark.parametrize(
    ("dtype", "d", "powers"), [("bf16", 128, [-7, 3, 6, 10, 13]), ("f16", 64, [3, 6, 7, 9])]
)
def test_very_large_scores(check, rng, dtype, d, powers):
    q, k, v, dout = saturating_inputs(rng, powers, d, 140)
    inputs, expected = backward(q, k, v, dout, True, dtype)
    # The pairs' gradients of dq cancel, but only before they are rounded.
    check_both_passes(check, {"F": dtype, "CAUSAL": True}, inputs, {"dv": expected["dv"]}, seed=2)


def test_a_saturated_softmax_passes_no_gradient_to_its_scores(check, rng):
    q, k = (normal(rng, (1, 1, 20, 64), std=1e4) for _ in range(2))
    v, dout = (normal(rng, q.shape) for _ in range(2))
    inputs, _ = backward(q, k, v, dout, False, "bf16")
    inputs["o"] = ROUND["bf16"](inputs["o"] * (1 + 2**-7))  # As the forward pass may round it.
    check(LIBRARY, "attention_backward", {"F": "bf16"}, inputs, {"dq": 0 * q, "dk": 0 * k}, 0, seed=2)


def test_a_large_log_sum_exp_of_more_keys_than_are_given(check_without_sim, rng):
    """As in ring attention, where each call sees one part of the keys."""
    q, k, v, dout = (normal(rng, (1, 1, 40, 16)) for _ in range(4))
    q[..., 0] = k[..., 0] = 192
    inputs, expected = backward(q, k, v, dout, False, "bf16")
    inputs |= {"k": k[:, :, :20], "v": v[:, :, :20]}
    part = {"dv": expected["dv"][:, :, :20]}
    check_without_sim(LIBRARY, "attention_backward", {"F": "bf16"}, inputs, part, BACKWARD_TOLERANCE)


def test_very_large_scores_in_the_sample(check, rng):
    q, k, v, _ = saturating_inputs(rng, [-7, 6, 10, 13], 64, 140)
    expected = {"o": forward(q, k, v, False)["o"]}
    check(
        ROOT / "samples/attention.tk", None, {}, {"q": q, "k": k, "v": v}, expected, all_choices=True, seed=2
    )


@pytest.mark.parametrize(
    ("defines", "text"),
    [
        ({"F": "e4m3"}, "floats of 16 bits or more"),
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
    """The third sequence is all NaN, which must not reach its neighbours. Some tokens are in no sequence."""
    starts = 2 + prefix_sums([131, 0, 7, 300, 1])
    q, k, v = (normal(rng, (starts[-1] + 3, 2, 128)) for _ in range(3))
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


@pytest.mark.parametrize(("d", "window", "gain"), [(64, None, 1), (128, 70, 1), (64, None, 2.0**28)])
def test_fp8_attention(check, rng, d, window, gain):
    """The weights are rounded to three bits of fraction. Under a huge gain, each row has one weight."""
    q, k, v = (normal(rng, (1, 2, count, d), "e4m3") for count in (70, 200, 200))
    scales = {f"{name}_scales": f32(rng.uniform(0.5, 1.5, (1, 2))) for name in "qkv"}
    scales["q_scales"] *= gain
    expected = forward(
        *(x * own[..., None, None] for x, own in zip((q, k, v), scales.values())), True, window=window
    )
    defines, inputs = {"CAUSAL": True, "WINDOW": window}, {"q": q, "k": k, "v": v, **scales}
    check("fp8_attention.tk", "fp8_attention", defines, inputs, expected, tolerance=0.03)
