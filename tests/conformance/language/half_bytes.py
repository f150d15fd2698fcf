import numpy as np

from numerics import Cases, Rng, e2m1, f32, f64, normal, small_integers


def cases(rng: Rng) -> Cases:
    shape = (18, 70)
    signed, unsigned = rng.integers(-8, 8, shape, np.int8), rng.integers(0, 16, shape, np.uint8)
    x = normal(rng, shape, "f32", std=6)
    x[0, :3] = [np.nan, np.inf, -np.inf]
    total = signed + np.pad(unsigned[:, 1:], ((0, 0), (0, 1)), constant_values=15).astype(np.int32)
    yield {
        "kernel": "casts",
        "inputs": {"signed": signed, "unsigned": unsigned, "x": x},
        "expected": {
            "sum": total,
            "wrapped": total % 16,
            "saturated": np.clip(np.trunc(np.nan_to_num(x)), -8, 7),
            "turned": np.where(x > 0, signed, -8).T,
            "filled": np.full(shape, 9),
        },
        "tolerance": 0,
    }

    x, scales = small_integers(rng, (5, 192)), f32(2.0 ** rng.integers(-2, 3, (70, 3)))
    for real, code, w in [
        ("bf16", "i4", rng.integers(-8, 8, (70, 192), np.int8)),
        ("f16", "u4", rng.integers(0, 16, (70, 192), np.uint8)),
        ("bf16", "e2m1", e2m1(rng.normal(0, 3, (70, 192)))),
    ]:
        yield {
            "kernel": "weights",
            "defines": {"F": real, "Q": code},
            "inputs": {"x": x, "w": w, "scales": scales},
            "expected": {"y": x @ ((f64(w) - 3) * scales.repeat(64, 1)).T},
            "tolerance": 0,
        }

    a, b = rng.integers(-8, 8, (70, 64), np.int8), rng.integers(-8, 8, (32, 64), np.int8)
    yield {
        "kernel": "integers",
        "inputs": {"a": a, "b": b},
        "expected": {"c": a.astype(np.int32) @ b.T},
        "tolerance": 0,
    }
