import numpy as np

from numerics import Cases, Rng, small_integers


def cases(rng: Rng) -> Cases:
    # The last windows hang over the edges of their tensors.
    for dtype, m, n, source, target, width in [
        ("f32", 33, 250, 0, 0, 250),
        ("bf16", 5, 256, 3, 9, 131),
        ("f16", 40, 77, 1, 8, 64),
        ("bf16", 3, 72, -5, 30, 70),
    ]:
        x, y = small_integers(rng, (m, n), 100), np.zeros((m, n))
        for j in range(min(width, n - target)):
            y[:, target + j] = 1 + (x[:, source + j] if 0 <= source + j < n else 0)
        yield {
            "defines": {"F": dtype, "source": source, "target": target, "width": width},
            "inputs": {"x": x},
            "expected": {"y": y},
            "tolerance": 0,
        }
