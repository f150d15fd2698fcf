import numpy as np

from numerics import Cases, Rng, bf16, f64, normal, uniform


def unit_rows(rng: Rng, shape: tuple[int, ...]) -> np.ndarray:
    x = rng.normal(size=shape)
    return bf16(x / np.linalg.norm(x, axis=-1, keepdims=True))


def cases(rng: Rng) -> Cases:
    for batch, n, heads, d, dv, repeated_keys in [
        (1, 100, 1, 128, 128, False),
        (2, 7, 2, 64, 64, False),
        (1, 260, 1, 64, 48, False),
        (1, 70, 1, 64, 64, True),  # The powers of the chunk's matrix reach 1e17.
    ]:
        q, k = (unit_rows(rng, (batch, n, 1, d)) for _ in range(2))
        v = normal(rng, (batch, n, heads, dv))
        g = uniform(rng, (batch, n, heads), -0.05, 0)
        beta = uniform(rng, (batch, n, heads), 0.9 if repeated_keys else 0.1, 1)
        if repeated_keys:
            k[:] = k[:, :1]
        state, o = np.zeros((batch, heads, d, dv)), np.zeros(v.shape)
        for t in range(n):
            state *= np.exp(f64(g[:, t, :, None, None]))
            key = f64(k[:, t, :, :, None])
            correction = beta[:, t, :, None] * (v[:, t] - (key * state).sum(2))
            state += key * correction[:, :, None]
            o[:, t] = d**-0.5 * (q[:, t, :, :, None] * state).sum(2)
        yield {
            "defines": {"scale": d**-0.5},
            "inputs": {"q": q, "k": k, "v": v, "g": g, "beta": beta},
            "expected": {"o": o, "final": state},
            "tolerance": 5e-2 if repeated_keys else 1e-2,
        }
