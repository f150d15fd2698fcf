import numpy as np

from numerics import Cases, Rng


def cases(rng: Rng) -> Cases:
    for a, b in [(5, 9), (-7, -8), (12, 1)]:
        x = rng.integers(-99, 100, (6, 12)).astype(np.int32)
        woven = x.copy()
        woven[:, 0::2] = x[:, 1::2] - x[:, 0::2]
        facts = [
            b,
            a - b,
            -(a**2),
            (a & 6) == 4,
            1 << (2 + b % 3),
            (not a < b) or (a == 4 and b == 0),
            1 if a < 0 else (2 if a < b else 3),
            ((a - b - 1) ^ ~b) | (a >> 1),
        ]
        yield {
            "defines": {"a": a, "b": b},
            "inputs": {"x": x},
            "expected": {
                "picked": x[1::2, 2:12:3],
                "woven": woven[[0, 0, 1, 2, 3, 4]],
                "facts": np.int32(facts),
            },
            "tolerance": 0,
        }
