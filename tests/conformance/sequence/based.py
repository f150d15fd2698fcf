import numpy as np

from numerics import Cases, Rng, f64, normal


def cases(rng: Rng) -> Cases:
    for batch, heads, n in [(1, 2, 150), (2, 2, 5), (1, 1, 384), (1, 1, 0)]:
        q, k, v = (normal(rng, (batch, heads, n, d)) for d in (16, 16, 64))
        s = f64(q) @ f64(k).swapaxes(2, 3) / 4
        squares = (f64(k)[..., :, None] * k[..., None, :]).reshape(batch, heads, n, 256)
        features = np.concatenate((np.ones((batch, heads, n, 1)), k / 2, squares / np.sqrt(32)), 3)
        yield {
            "inputs": {"q": q, "k": k, "v": v},
            "expected": {"o": np.tril(1 + s + s * s / 2) @ v, "state": features.swapaxes(2, 3) @ v},
            "tolerance": 8e-3,
        }
