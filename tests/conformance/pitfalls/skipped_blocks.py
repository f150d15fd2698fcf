import numpy as np

from numerics import Cases, Rng, f64, small_integers


def cases(rng: Rng) -> Cases:
    for blocks in 9, 2:
        a, b = small_integers(rng, (64, 64 * blocks)), small_integers(rng, (64 * blocks, 64))
        i = np.arange(blocks)
        wanted = np.stack((i < 0, i >= 0, i % 2 == 0, i == blocks - 1, i == 0, i % 4 == 1))
        yield {
            "inputs": {"a": a, "b": b, "wanted": wanted},
            "expected": {"c": (f64(a) * wanted.repeat(64, 1)[:, None]) @ b},
            "tolerance": 0,
        }
