import numpy as np

from numerics import Cases, Rng


def cases(rng: Rng) -> Cases:
    numerators = np.int32([*range(-20, 21), 2**31 - 1, -(2**31) + 1])
    for x, y in [(-13, 2), (13, -4), (-13, -7), (21, 7)]:
        yield {
            "defines": {"X": x, "Y": y, "x": x, "y": y},
            "inputs": {"numerators": numerators},
            "expected": {
                "scalars": np.int32([[x // y, x % y, -(-x // y)]] * 3),
                "lanes": np.stack([numerators // y, numerators % y] * 2),
            },
            "tolerance": 0,
        }
