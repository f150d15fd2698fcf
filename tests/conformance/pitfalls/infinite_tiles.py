import numpy as np

from numerics import Cases, Rng


def cases(rng: Rng) -> Cases:
    for n in 5000, 3:
        x = np.full((5, n), -np.inf, np.float32)
        x[0, n // 2], x[1, 0], x[2, -1], x[4, n // 2] = 7, -300, 200, np.nan
        yield {
            "inputs": {"x": x},
            "expected": {"lse": np.array([7, -300, 200, -np.inf, np.nan])},
            "tolerance": 1e-6,
        }
