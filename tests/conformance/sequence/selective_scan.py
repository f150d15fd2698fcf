import numpy as np

from numerics import Cases, Rng, f64, normal, uniform


def cases(rng: Rng) -> Cases:
    for batch, d, n, s in [(2, 6, 131, 16), (1, 1, 1, 16), (1, 4, 648, 8)]:
        x, dt = normal(rng, (batch, d, n)), uniform(rng, (batch, d, n), 0.001, 0.2)
        q, k = (normal(rng, (batch, s, n)) for _ in range(2))
        a, skip = uniform(rng, (d, s), -2, -0.02), normal(rng, d, "f32")
        state, y = np.zeros((batch, d, s)), f64(x) * skip[:, None]
        for t in range(n):
            step = f64(dt[:, :, t, None])
            state = np.exp(step * a) * state + step * x[:, :, t, None] * k[:, None, :, t]
            y[:, :, t] += (state * q[:, None, :, t]).sum(2)
        yield {
            "inputs": {"x": x, "dt": dt, "a": a, "q": q, "k": k, "skip": skip},
            "expected": {"y": y, "final": state},
            "tolerance": 5e-3,
        }
