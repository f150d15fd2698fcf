import math

import numpy as np

from numerics import Cases, Rng, f64, gelu, sigmoid, uniform


def general(x: np.ndarray) -> np.ndarray:
    functions = np.exp, np.exp2, np.expm1, np.tanh, np.vectorize(math.erf), np.sin, np.cos
    return np.stack([f(x) for f in (*functions, np.abs, np.floor, np.ceil, np.rint)])


def positive(x: np.ndarray) -> np.ndarray:
    return np.stack([np.log(x), np.log2(x), np.log1p(x), np.sqrt(x), x**-0.5])


def activated(x: np.ndarray) -> np.ndarray:
    gelu_tanh = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return np.stack([x, np.maximum(x, 0), sigmoid(x), x * sigmoid(x), np.logaddexp(0, x), gelu(x), gelu_tanh])


def cases(rng: Rng) -> Cases:
    x, y = uniform(rng, 130, -3, 3), uniform(rng, 130, -3, 3)
    x[:7], y[5::9] = [-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5], np.nan
    a, b, inputs = f64(x), f64(y), {"x": x, "y": y}
    paired = [
        np.maximum(a, b),
        np.minimum(a, b),
        np.maximum(a, 1) + np.minimum(a, -1),
        np.clip(a, -0.5, 2),
        np.where((a < b) ^ (a == 0.5), a**3, a / 3),
        np.ceil((np.arange(130) - 50) / 7),
    ]
    yield {
        "inputs": inputs,
        "expected": {
            "general": general(a),
            "positive": positive(np.abs(a) + 0.125),
            "activated": activated(a),
            "folded": np.concatenate([f(f64(2.5)) for f in (general, positive, activated)]),
            "paired": np.stack(paired),
            "missing": np.isnan(b),
        },
        "tolerance": 5e-6,
    }
    yield {"inputs": inputs, "expected": {"rough": np.tanh(a)}, "tolerance": 1e-3}
