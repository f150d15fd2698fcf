import numpy as np

from numerics import Cases, Rng, bf16, e2m1, e5m2, e8m0, f16, f32, f64, normal, tf32


def cases(rng: Rng) -> Cases:
    h, k, u = normal(rng, 75), rng.integers(-70000, 70000, 75, np.int32), rng.integers(0, 256, 75, np.uint8)
    x = f32(rng.normal(size=75) * 10.0 ** rng.integers(-2, 6, 75))
    x[:9] = [np.nan, np.inf, -np.inf, 1 + 2**-11, -1 - 2**-11, 2.5, -0.75, 65520, 4]
    whole, byte, truncated = np.int64(k), np.int64(u), np.trunc(np.nan_to_num(f64(x)))
    floats = [
        f32(f64(h) + k),
        tf32(x),
        f16(x),
        e5m2(x),
        e8m0(np.where(np.abs(x) >= f32(1e-3), np.abs(x), 1)),
        np.where(np.isnan(x), 6, e2m1(x)),
        -h,
    ]
    integers = [
        whole << 32,
        np.clip(truncated, -32768, 32767),
        np.clip(truncated, 0, 255),
        k.astype(np.int8),
        (byte * 3 + 200) % 256,
        (whole << 24).astype(np.int32),
        whole >> 3,
        2 * (byte > 127),
        whole & 5 != 0,
    ]
    yield {
        "inputs": {"h": h, "x": x, "k": k, "u": u},
        "expected": {
            "tenth": bf16(h * f32(0.1)),
            "floats": f32(floats),
            "integers": np.stack([row.astype(np.int64) for row in integers]),
            "hashed": np.uint32(whole * 0x9E3779B9 % 2**32 >> 3),
            "wide": np.uint64([-15 * int(value) % 2**64 for value in u]),
        },
        "tolerance": 0,
    }
