import numpy as np

from numerics import Cases, Rng, f64, small_integers


def cases(rng: Rng) -> Cases:
    for n, defines in [(2500, {}), (2500, {"BN": 96}), (1, {"BN": 1024})]:
        x = small_integers(rng, n, 100)
        yield {
            "defines": defines,
            "inputs": {"x": x, "calls": np.int32([41])},
            "expected": {"x": f64(x) + 1, "calls": np.int32([42]), "total": f64(x).sum(keepdims=True)},
            "tolerance": 0,
        }
