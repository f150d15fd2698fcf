"""stdlib/experts.tk against its definitions in NumPy."""

from __future__ import annotations

import numpy as np
import pytest

from numerics import f32, f64, normal, prefix_sums, sigmoid, softmax


def test_routing_by_softmax(check, rng):
    logits = normal(rng, (9, 60))
    logits[1] = 0  # Ties go to the first.
    logits[2, 1:] = -np.inf  # No expert is taken twice.
    experts = np.argsort(-logits, 1, kind="stable")[:, :4]
    expected = {"experts": np.int32(experts), "weights": softmax(np.take_along_axis(logits, experts, 1))}
    check("experts.tk", "route", {"F": "bf16", "TOP": 4}, {"logits": logits}, expected, 1e-5)


def test_a_bias_counts_only_for_the_choice(check_without_sim, rng):
    logits, bias = normal(rng, (5, 16), "f32"), normal(rng, 16, "f32")
    experts = np.argsort(-sigmoid(logits) - bias, 1)[:, :3]
    expected = {
        "experts": np.int32(experts),
        "weights": 2.5 * sigmoid(np.take_along_axis(logits, experts, 1)),
    }
    defines = {"F": "f32", "TOP": 3, "SIGMOID": True, "NORMALIZE": False, "scale": 2.5}
    check_without_sim("experts.tk", "route", defines, {"logits": logits, "bias": bias}, expected, 1e-5)


@pytest.mark.parametrize("is_sigmoid", [False, True])
def test_a_nan_logit_gives_nan_weights(check_without_sim, is_sigmoid):
    defines, logits = {"F": "f32", "TOP": 2, "SIGMOID": is_sigmoid}, f32([[1, 2, 3, np.nan]])
    check_without_sim(
        "experts.tk", "route", defines, {"logits": logits}, {"weights": np.full((1, 2), np.nan)}
    )


def test_the_sort_is_stable_and_keeps_wrong_experts_outside(check, rng):
    experts = rng.choice(np.int32([0, 1, 3, 4, -1, -7, 5, 2**31 - 1]), 2100)
    order = np.argsort(np.clip(experts, -1, 5), kind="stable")
    starts = [(experts < e).sum() for e in range(6)]
    expected = {
        "starts": np.int32(starts),
        "places": np.int32(np.argsort(order)),
        "tokens": np.int32(order // 3),
    }
    check("experts.tk", "sort_by_expert", {"TOP": 3, "E": 5}, {"experts": experts}, expected)


@pytest.mark.parametrize("rows", [8, 64])
def test_each_row_meets_its_own_expert(check, rng, rows):
    counts = [3, 0, 20]
    x, (w_gate, w_up) = normal(rng, (7, 136)), normal(rng, (2, 3, 72, 136), std=0.1)
    tokens, experts = rng.integers(7, size=23, dtype=np.int32), np.repeat(range(3), counts)
    gates, ups = (np.einsum("rk,rnk->rn", f64(x[tokens]), w[experts]) for w in (w_gate, w_up))
    inputs = {"x": x, "w_gate": w_gate, "w_up": w_up, "tokens": tokens, "starts": prefix_sums(counts)}
    check(
        "experts.tk",
        "expert_swiglu",
        {"F": "bf16", "ROWS": rows},
        inputs,
        {"y": gates * sigmoid(gates) * ups},
    )


def test_a_token_with_no_such_expert_gives_nan(check, rng):
    rows, weights = normal(rng, (6, 40)), normal(rng, (3, 2), "f32")
    places = np.int32([[2, 1], [3, 0], [5, 4]])
    y = np.einsum("tj,tjk->tk", weights, f64(rows[places])) * np.array([[1], [np.nan], [np.nan]])
    inputs = {"rows": rows, "weights": weights, "places": places, "starts": np.int32([1, 3, 5])}
    check("experts.tk", "combine", {"F": "bf16"}, inputs, {"y": y})
