import numpy as np

from numerics import Cases, Rng, e2m1, e4m3, f64, normal


def quantize(blocks: np.ndarray, tensor_scale: float, nudge: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    scales = e4m3(nudge * np.abs(f64(blocks)).max(1, keepdims=True) / (6 * tensor_scale))
    step = np.where(scales > 0, f64(scales) * tensor_scale, np.inf)
    return e2m1(nudge * f64(blocks) / step), scales


def blocks_without_ties(rng: Rng, count: int, tensor_scale: float) -> np.ndarray:
    """Keeps the blocks whose result does not hang on the last bit of a division."""
    blocks = normal(rng, (4 * count + 64, 16), std=3)
    blocks[1] = 0
    below, above = (np.hstack(quantize(blocks, tensor_scale, nudge)) for nudge in (0.99999, 1.00001))
    return blocks[(below == above).all(1)][:count]


def cases(rng: Rng) -> Cases:
    # With the last tensor scale, scales and elements saturate.
    for m, k, tensor_scale in [(130, 80, 1.0), (3, 16, 0.25), (17, 336, 2.0**-9)]:
        blocks = blocks_without_ties(rng, m * k // 16, tensor_scale)
        q, scales = quantize(blocks, tensor_scale)
        yield {
            "defines": {"tensor_scale": tensor_scale},
            "inputs": {"x": blocks.reshape(m, k)},
            "expected": {"q": q.reshape(m, k), "scales": scales.reshape(m, k // 16)},
            "tolerance": 0,
        }
