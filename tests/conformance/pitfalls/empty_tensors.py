import numpy as np

from numerics import Cases, Rng, normal


def cases(rng: Rng) -> Cases:
    for m, n, k, items in [(70, 8, 0, 2), (0, 8, 16, 0), (8, 0, 16, 0), (0, 0, 0, 0)]:
        yield {
            "inputs": {"a": normal(rng, (m, k)), "b": normal(rng, (n, k))},
            "expected": {"c": np.zeros((m, n)), "items": np.int32([items])},
            "tolerance": 0,
        }
