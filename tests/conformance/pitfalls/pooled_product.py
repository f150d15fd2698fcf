import numpy as np

from numerics import Cases, Rng, small_integers


def cases(rng: Rng) -> Cases:
    # The sums are exact in f32, but not in bf16.
    x, w = small_integers(rng, (100, 128), 9), small_integers(rng, (64, 128), 9)
    sums = x @ w.T
    expected = {"y": np.tanh(sums / 64), "peak": sums.max(0, keepdims=True)}
    yield {"inputs": {"x": x, "w": w}, "expected": expected, "tolerance": 0.005}
