import numpy as np

from numerics import Cases, Rng, f64, normal


def cases(rng: Rng) -> Cases:
    for m, d, dtype, mean, optional in [
        (23, 768, "bf16", -2.3, ["bias", "residual"]),
        (3, 5120, "bf16", 0, []),
        (70, 13, "f32", 100, ["bias"]),
    ]:
        inputs = {"x": normal(rng, (m, d), dtype, mean), "weight": normal(rng, d, dtype, 1)}
        for name in optional:
            inputs[name] = normal(rng, d if name == "bias" else (m, d), dtype)
        z = f64(inputs["x"]) + inputs.get("residual", 0)
        mu, rstd = z.mean(1), 1 / np.sqrt(z.var(1) + 1e-5)
        y = (z - mu[:, None]) * rstd[:, None] * inputs["weight"] + inputs.get("bias", 0)
        yield {
            "defines": {"F": dtype},
            "inputs": inputs,
            "expected": {"y": y, "mu": mu, "rstd": rstd},
            "tolerance": 4e-3 if dtype == "bf16" else 1e-4,
        }
