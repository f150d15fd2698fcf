import numpy as np

from numerics import Cases, Rng, normal


def cases(rng: Rng) -> Cases:
    for dtype, x in [
        ("bf16", normal(rng, (136, 72))),
        ("f32", normal(rng, (65, 131), "f32")),
        ("e4m3", normal(rng, (80, 144), "e4m3")),
        ("i64", rng.integers(-(2**62), 2**62, (1, 70), np.int64)),
    ]:
        yield {"defines": {"T": dtype}, "inputs": {"x": x}, "expected": {"y": x.T}, "tolerance": 0}
