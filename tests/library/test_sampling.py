"""stdlib/sampling.tk against a definition that sorts."""

from __future__ import annotations

import numpy as np
import pytest

from numerics import f32, f64, normal, rand, softmax


def drawn(logits, seed, temperature, top_k, top_p):
    if temperature == 0:
        return logits.argmax()
    ordered = np.sort(f64(logits))[::-1]
    ordered = ordered[ordered >= ordered[min(top_k or len(ordered), len(ordered)) - 1]]
    enough = np.searchsorted(np.cumsum(softmax(ordered / temperature)), top_p) if top_p < 1 else -1
    waits = 2.0**-25 - np.log1p(-f64(rand(int(seed), np.arange(len(logits)))))
    return np.where(logits >= ordered[enough], softmax(logits / temperature) / waits, 0).argmax()


def check_sample(check, logits, dtype, settings, tokens=None):
    seeds = np.arange(len(logits)) * 2**33 + 5
    temperature, top_k, top_p = zip(*settings)
    inputs = {"temperature": f32(temperature), "top_k": np.int32(top_k), "top_p": f32(top_p)}
    tokens = tokens or [drawn(row, seed, *setting) for row, seed, setting in zip(logits, seeds, settings)]
    inputs |= {"logits": logits, "seeds": seeds}
    check("sampling.tk", "sample", {"F": dtype}, inputs, {"tokens": np.int32(tokens)})


SETTINGS = [
    (1, 0, 1),
    (0, 3, 0.5),
    (5, 4, 1),
    (2, 0, 0.3),
    (9, 20, 0.4),
    (3, 1, 1),
    (9, 10**6, 0.5),
    (9, 290, 0.2),
]


def test_a_draw_follows_from_its_seed(check, rng):
    logits = normal(rng, (8, 300), mean=-3)
    logits[:, 100:200] = -np.inf  # As a grammar leaves them. The last top_k reaches into these.
    check_sample(check, logits, "bf16", SETTINGS)


@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_cuts_tell_close_logits_apart(check_without_sim, rng, dtype):
    step = 2.0**-10 if dtype == "f16" else 2.0**-23
    logits = f32([sign * (1 + step * rng.permutation(40)) for sign in (1, -1) * 20])
    check_sample(check_without_sim, logits, dtype, [(1, 3, 1), (1, 3, 1), (1, 0, 0.06), (1, 0, 0.06)] * 10)


def test_a_row_wider_than_the_registers(check_without_sim, rng):
    check_sample(check_without_sim, normal(rng, (2, 270_000)), "bf16", [(0, 0, 1), (1, 50, 0.9)])


def test_wrong_settings_and_logits_give_no_token(check_without_sim):
    wrong = [(-1, 0, 1), (np.nan, 0, 1), (np.inf, 0, 1), (1, -1, 1), (1, 0, 0), (1, 0, 1.5), (1, 0, np.nan)]
    logits = f32([[0, 1]] * len(wrong) + [[np.nan, 1], [0, np.inf], [-np.inf, -np.inf]] * 2)
    check_sample(
        check_without_sim, logits, "f32", wrong + [(1, 0, 1)] * 3 + [(0, 0, 1)] * 3, [-1] * len(logits)
    )
