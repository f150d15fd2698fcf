"""`rotary_append` of stdlib/rotary.tk against its definition in NumPy."""

from __future__ import annotations

import numpy as np
import pytest

from numerics import ROUND, f32, f64, normal


def turned(x, cosines, sines, interleaved):
    y, pairs = f64(x).copy(), cosines.shape[-1]
    a, b = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
        if interleaved
        else (slice(pairs), slice(pairs, 2 * pairs))
    )
    y[..., a], y[..., b] = x[..., a] * cosines - x[..., b] * sines, x[..., b] * cosines + x[..., a] * sines
    return y


@pytest.mark.parametrize(("pairs", "interleaved", "cache"), [(32, False, "bf16"), (8, True, "e4m3")])
def test_it_turns_and_appends(check, rng, pairs, interleaved, cache):
    """The third token is padding. The last two have a slot and a position outside."""
    positions, slots = np.int32([7, 0, 3, 1, 9]), np.int32([5, 0, -1, 8, 2])
    q, (k, v), (q_gain, k_gain) = normal(rng, (5, 3, 64)), normal(rng, (2, 5, 2, 64)), normal(rng, (2, 64))
    (cosines, sines), (k_cache, v_cache) = (
        normal(rng, (2, 9, pairs), "f32"),
        normal(rng, (2, 2, 4, 2, 64), cache),
    )
    inputs = {
        "q": q,
        "k": k,
        "v": v,
        "cosines": cosines,
        "sines": sines,
        "positions": positions,
        "slots": slots,
    }
    inputs |= {"k_cache": k_cache, "v_cache": v_cache, "q_gain": q_gain, "k_gain": k_gain}

    angles = [np.vstack([table, np.full(pairs, np.nan)])[positions, None] for table in (cosines, sines)]
    q, k = (
        turned(x / np.sqrt((f64(x) ** 2).mean(2, keepdims=True) + 1e-6) * gain, *angles, interleaved)
        for x, gain in ((q, q_gain), (k, k_gain))
    )
    q[3] = np.nan
    expected = {"turned": q, "k_cache": k_cache.copy(), "v_cache": v_cache.copy()}
    for name, new in ("k_cache", k / 2), ("v_cache", v * 4):
        expected[name].reshape(8, 2, 64)[slots[[0, 1, 4]]] = ROUND[cache](new[[0, 1, 4]])
    defines = {"F": "bf16", "C": cache, "INTERLEAVED": interleaved}
    inputs |= {"k_scale": f32([2]), "v_scale": f32([0.25])}
    check("rotary.tk", "rotary_append", defines, inputs, expected)
