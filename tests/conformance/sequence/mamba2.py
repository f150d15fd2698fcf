import numpy as np

from numerics import Cases, Rng, f64, normal, uniform


def cases(rng: Rng) -> Cases:
    # In the last case a chunk decays by far more than exp(-88).
    for batch, n, heads, groups, s, rate, optional in [
        (1, 150, 4, 2, 64, 0.5, True),
        (2, 3, 2, 1, 128, 2, True),
        (1, 390, 1, 1, 128, 0.1, False),
        (1, 100, 2, 1, 64, 60, False),
    ]:
        x = normal(rng, (batch, n, heads, 64))
        q, k = (normal(rng, (batch, n, groups, s)) for _ in range(2))
        dt, a = uniform(rng, (batch, n, heads), 0.01, 0.2), uniform(rng, heads, -rate, -rate / 2)
        inputs = {"x": x, "dt": dt, "a": a, "q": q, "k": k}
        state, y = np.zeros((batch, heads, s, 64)), np.zeros(x.shape)
        if optional:
            inputs |= {"skip": normal(rng, heads, "f32"), "initial": normal(rng, state.shape, "f32")}
            state, y = f64(inputs["initial"]), f64(x) * inputs["skip"][:, None]
        queries, keys = (f64(z).repeat(heads // groups, 2) for z in (q, k))
        for t in range(n):
            step = f64(dt[:, t, :, None, None])
            state = np.exp(step * a[:, None, None]) * state + step * keys[:, t, :, :, None] * x[:, t, :, None]
            y[:, t] += np.einsum("bhs,bhsp->bhp", queries[:, t], state)
        yield {"inputs": inputs, "expected": {"y": y, "final": state}, "tolerance": 8e-3}
