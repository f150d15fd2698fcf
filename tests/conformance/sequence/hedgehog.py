import numpy as np

from numerics import Cases, Rng, f64, normal, softmax, uniform


def features(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    z = f64(x) @ f64(weights)
    return np.maximum(np.concatenate((softmax(z), softmax(-z)), 3), 1e-6)


def cases(rng: Rng) -> Cases:
    for batch, heads, n in [(1, 1, 256), (1, 2, 70), (2, 1, 9), (1, 1, 161)]:
        q, k, v = (normal(rng, (batch, heads, n, 128)) for _ in range(3))
        q_map, k_map = (normal(rng, (heads, 128, 64), std=0.125) for _ in range(2))
        alpha, beta = uniform(rng, heads, 1, 4), uniform(rng, heads, 0.25, 1)
        block = np.arange(n) // 64
        linear = block[None, :] <= block[:, None] - 2
        s = np.where(np.tri(n, dtype=bool) & ~linear, f64(q) @ f64(k).swapaxes(2, 3), -np.inf)
        q_features, k_features = features(q, q_map), features(k, k_map)
        weights = beta[:, None, None] * np.exp((s - s.max(3, keepdims=True)) / np.sqrt(128))
        weights += alpha[:, None, None] * linear * (q_features @ k_features.swapaxes(2, 3))
        old = k_features * (block < block[-1])[:, None]
        yield {
            "inputs": {"q": q, "k": k, "v": v, "q_map": q_map, "k_map": k_map, "alpha": alpha, "beta": beta},
            "expected": {
                "o": weights @ v / (weights.sum(3, keepdims=True) + 1e-6),
                "kv": old.swapaxes(2, 3) @ v,
                "ks": old.sum(2),
            },
            "tolerance": 8e-3,
        }
