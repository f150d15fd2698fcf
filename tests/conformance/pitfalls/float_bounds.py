import itertools

import numpy as np

from numerics import Cases, Rng


def cases(rng: Rng) -> Cases:
    numbers = np.float32([-np.inf, -2, -1, 0, 1, 2, np.inf, np.nan, -np.nan])
    triples = np.float32(list(itertools.product(numbers, repeat=3)))  # A start, and two updates of it.
    order = rng.permutation(2 * len(triples))
    values, buckets = triples[:, 1:].flatten()[order], np.int32(order // 2)
    start = np.stack([triples[:, 0]] * 2)
    yield {
        "inputs": {"values": np.stack([values] * 2), "buckets": buckets, "least": start, "greatest": start},
        "expected": {"least": np.stack([triples.min(1)] * 2), "greatest": np.stack([triples.max(1)] * 2)},
        "tolerance": 0,
    }
