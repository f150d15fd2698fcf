import numpy as np

from numerics import Cases, Rng, f64, gelu, normal

ACTIVATIONS = {
    None: lambda a: a,
    "gelu": gelu,
    "gelu_tanh": lambda a: a / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (a + 0.044715 * a**3))),
    "squared_relu": lambda a: np.maximum(a, 0) ** 2,
}


def cases(rng: Rng) -> Cases:
    for m, n, k, activation, biased in [
        (130, 136, 200, "gelu", True),
        (9, 263, 40, "gelu_tanh", True),
        (70, 24, 390, "squared_relu", False),
        (4, 12, 0, None, True),
    ]:
        inputs = {"x": normal(rng, (m, k)), "w": normal(rng, (n, k), std=0.125)}
        if biased:
            inputs["bias"] = normal(rng, n, "f32")
        sums = f64(inputs["x"]) @ f64(inputs["w"]).T + inputs.get("bias", 0)
        yield {
            "defines": {"ACTIVATION": activation} if activation else {},
            "inputs": inputs,
            "expected": {"y": ACTIVATIONS[activation](sums)},
            "tolerance": 4e-3,
        }
