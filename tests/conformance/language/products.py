import numpy as np

from numerics import Cases, Rng, bf16, dequantize, f32, f64, normal, small_integers


def cases(rng: Rng) -> Cases:
    for left, right, (n, r, k, c) in [
        ("bf16", "bf16", (7, 64, 32, 24)),
        ("f32", "f32", (2, 5, 3, 9)),
        ("tf32", "tf32", (4, 16, 8, 8)),
        ("e4m3", "e5m2", (3, 16, 64, 16)),
        ("i8", "i8", (5, 17, 32, 8)),
    ]:
        a, b = small_integers(rng, (n, r, k)), small_integers(rng, (n, c, k))
        if left == "i8":
            a, b = np.int8(40 * a), np.int8(40 * b)
        yield {
            "kernel": "batched",
            "defines": {"A": left, "B": right, "SUM": "i32" if left == "i8" else "f32"},
            "inputs": {"a": a, "b": b},
            "expected": {"c": f64(a) @ f64(b).swapaxes(1, 2)},
            "tolerance": 0,
        }

    x, scales = normal(rng, (21, 32), "e2m1", std=2.5), f32(2.0 ** rng.integers(-20, 20, (11, 4)))
    yield {
        "kernel": "expand",
        "inputs": {"x": x, "scales": scales},
        "expected": {"y": dequantize(x, scales, 2, 8)},
        "tolerance": 0,
    }

    for defines in [{"ON": True}, {"ON": False, "STAGES": 2}]:
        a, b, w = (
            small_integers(rng, (264, 264)),
            small_integers(rng, (128, 264)),
            small_integers(rng, (64, 64)),
        )
        blocks = f64(bf16(f64(a) @ f64(b).T)).reshape(264, 2, 64)
        yield {
            "kernel": "hinted",
            "defines": defines,
            "inputs": {"a": a, "b": b, "w": w},
            "expected": {"c": (blocks @ f64(w)).reshape(264, 128)},
            "tolerance": 0,
        }
