import numpy as np

from numerics import Cases, Rng, f32, f64, normal


def cases(rng: Rng) -> Cases:
    for batch, heads, radix in [(2, 2, 64), (6, 1, 32), (1, 3, 16)]:
        n = radix * radix
        u, filters = normal(rng, (batch, heads, n)), rng.normal(size=(heads, n)) / radix
        y = sum(f64(u[:, :, j, None]) * np.roll(filters, j, 1) for j in range(n))
        spectrum = np.fft.fft(filters)
        yield {
            "defines": {"R": radix},
            "inputs": {"u": u, "spectrum": f32(np.stack((spectrum.real, spectrum.imag), 1))},
            "expected": {"y": y},
            "tolerance": 1.5e-2,
        }
