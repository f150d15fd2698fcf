import numpy as np

from numerics import Cases, Rng, f32, f64, normal


def cases(rng: Rng) -> Cases:
    for heads, n, d, pairs, interleaved, offsets in [
        (3, 45, 128, 64, False, None),
        (6, 33, 64, 32, True, None),
        (2, 1, 80, 10, False, [0, 299]),
        (1, 7, 96, 24, True, [41, 5]),
    ]:
        x = normal(rng, (2, heads, n, d))
        angles = np.arange(300)[:, None] * 10000.0 ** (-np.arange(pairs) / pairs)
        inputs = {"x": x, "cosines": f32(np.cos(angles)), "sines": f32(np.sin(angles))}
        if offsets:
            inputs["offsets"] = np.int32(offsets)
        turns = np.exp(1j * angles[np.add.outer(offsets or [0, 0], np.arange(n))])[:, None]
        real = np.arange(pairs) * (2 if interleaved else 1)
        imaginary = real + (1 if interleaved else pairs)
        y = f64(x)
        rotated = (y[..., real] + 1j * y[..., imaginary]) * turns
        y[..., real], y[..., imaginary] = rotated.real, rotated.imag
        yield {
            "defines": {"F": "bf16", "INTERLEAVED": interleaved},
            "inputs": inputs,
            "expected": {"x": y},
            "tolerance": 4e-3,
        }
