import numpy as np

from numerics import Cases, Rng, f32, f64, normal


def cases(rng: Rng) -> Cases:
    for m, d, dtype in [(27, 768, "bf16"), (2500, 24, "f32"), (2, 5120, "bf16"), (0, 40, "f32")]:
        x, dy = normal(rng, (m, d), dtype, mean=-2.3), normal(rng, (m, d), dtype)
        weight = normal(rng, d, dtype, mean=1)
        mu, rstd = f64(x).mean(1), 1 / np.sqrt(f64(x).var(1) + 1e-5)
        unit, h = (x - mu[:, None]) * rstd[:, None], f64(dy) * weight
        dx = rstd[:, None] * (h - h.mean(1, keepdims=True) - unit * (h * unit).mean(1, keepdims=True))
        yield {
            "defines": {"F": dtype},
            "inputs": {"x": x, "dy": dy, "weight": weight, "mu": f32(mu), "rstd": f32(rstd)},
            "expected": {"dx": dx, "dweight": (dy * unit).sum(0), "dbias": f64(dy).sum(0)},
            "tolerance": 4e-3 if dtype == "bf16" else 2e-5,
        }
