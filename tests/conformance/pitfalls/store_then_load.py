import numpy as np

from numerics import Cases, Rng, f32, f64, small_integers


def cases(rng: Rng) -> Cases:
    for batch, steps, lag in [(2, 7, 1), (1, 9, 2), (3, 1, 1)]:
        chain, mixer = small_integers(rng, (batch, steps, 64, 64)), f32(rng.permutation(np.eye(64)))
        expected = f64(chain)
        for step in range(lag, steps):
            expected[:, step] += mixer @ expected[:, step - lag].swapaxes(1, 2)
        yield {
            "defines": {"lag": lag},
            "inputs": {"chain": chain, "mixer": mixer},
            "expected": {"chain": expected},
            "tolerance": 0,
        }
