import numpy as np

from numerics import Cases, Rng, small_integers


def cases(rng: Rng) -> Cases:
    x, bias = small_integers(rng, (21, 24)), small_integers(rng, 24)
    yield {
        "kernel": "chain",
        "inputs": {"x": x, "bias": bias},
        "expected": {
            "y": np.pad(9 * x + bias, ((2, 0), (0, 0)), constant_values=7),
            "totals": np.stack((2 * x.sum(0), x.sum(0))) + 1,
            "rows": np.full(3, 21),
        },
        "tolerance": 0,
    }

    x = small_integers(rng, (70, 8))
    for keep in rng.random(70) < 0.4, np.zeros(70, bool):
        kept = int(keep.sum())
        yield {
            "kernel": "compact",
            "inputs": {"x": x, "keep": keep},
            "expected": {
                "y": np.pad(x[keep], ((0, 70 - kept), (0, 0))),
                "items": np.int32([kept, -(-kept // 4) - (-(kept // 2) // 4)]),
            },
            "tolerance": 0,
        }
