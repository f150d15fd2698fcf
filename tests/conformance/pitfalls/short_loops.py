import numpy as np

from numerics import Cases, Rng, f64, small_integers


def cases(rng: Rng) -> Cases:
    crowd = rng.choice([0, 0, 0, 0, 0, 1, 2], 160)  # More items than a GPU has SMs.
    for stages, trips in [(4, [1, 0, 9, 2, 3, 0, 4, 5, 1]), (2, [0, 1, 2, 3, 5]), (3, [1]), (3, crowd)]:
        a, b = small_integers(rng, (64, 576)), small_integers(rng, (64, 576))
        yield {
            "defines": {"STAGES": stages},
            "inputs": {"a": a, "b": b, "trips": np.int32(trips)},
            "expected": {"c": np.stack([f64(a[:, : 64 * t]) @ f64(b[:, : 64 * t]).T for t in trips])},
            "tolerance": 0,
        }
